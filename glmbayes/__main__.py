"""`python -m glmbayes`: Finney's data, analysed beside statsmodels' fit."""

from . import Beta, Binomial, datasets, glm_bayes


def main() -> None:
    family = Binomial(prior=Beta(0.5, 0.5))
    fit = glm_bayes("y ~ log(Rate) + log(Volume)", datasets.finney(), family=family)
    print(fit.summary(), fit.compare_glm(), sep="\n\n")


if __name__ == "__main__":
    main()
