"""The posteriors of families with several parameters, against densities written from scipy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from posterior_checks import assert_matches, of_distribution, summarize_weighted_points
from scipy import special, stats

from glmbayes import Hurdle, NegativeBinomial, Normal, Poisson, ZeroInflated, glm_bayes

PRIOR = Normal(0, 3)


def compute_log_prior(*coefficients):
    return sum(stats.norm(0, 3).logpdf(values) for values in coefficients)


def compute_root_prior(log_dispersion):
    return stats.expon.logpdf(np.exp(log_dispersion / 2)) + log_dispersion / 2


def assert_posterior(fit, log_density, *extra_draws):
    """By importance sampling from an overdispersed t. `log_density` takes (parameter, point, 1)."""
    draws = np.column_stack([fit.draws, *extra_draws])
    proposal = stats.multivariate_t(draws.mean(0), 1.5 * np.cov(draws.T), df=5, seed=1)
    points = proposal.rvs(40_000)
    with np.errstate(all="ignore"):
        parts = [log_density(*part.T[..., None]).ravel() for part in np.split(points, 20)]
    log_weights = np.nan_to_num(np.concatenate(parts), nan=-np.inf) - proposal.logpdf(points)
    assert_matches(draws, summarize_weighted_points(points, log_weights))


def sum_rows(values):
    return values.sum(1, keepdims=True)


@pytest.mark.parametrize("kind", [ZeroInflated, Hurdle])
@pytest.mark.parametrize(
    ("count", "row_count"), [(Poisson, 60), (Poisson, 400), (NegativeBinomial, 80)]
)
def test_models_of_zeros(kind, count, row_count):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(row_count)
    frailty = 1 if count is Poisson else rng.gamma(2, 0.5, row_count)
    y = rng.poisson(np.exp(1.3 + x / 2) * frailty) * (
        rng.random(row_count) > special.expit(x - 0.5)
    )
    options = {"zero_formula": "~ x", "coef_prior": PRIOR, "draws": 20_000}
    fit = glm_bayes("y ~ x", {"y": y, "x": x}, kind(count()), **options)

    def log_density(a, b, c, d, *log_alpha):
        mean, zero = np.exp(a + b * x), special.expit(c + d * x)
        distribution, prior = stats.poisson(mean), compute_log_prior(a, b, c, d)
        for value in log_alpha:
            distribution = stats.nbinom(np.exp(-value), 1 / (1 + np.exp(value) * mean))
            prior = prior + compute_root_prior(value)
        mass = (1 - zero) * distribution.pmf(y)
        if kind is Hurdle:
            mass = mass * (y > 0) / (1 - distribution.pmf(0))
        return sum_rows(np.log(mass + zero * (y == 0))) + prior

    assert_posterior(
        fit, log_density, *([] if count is Poisson else [np.log(fit.dispersion_draws)])
    )


def test_the_default_prior_of_zeros_is_as_documented():
    """One level has only zeros, and the other none, so the prior alone keeps it proper."""
    g, y = np.repeat([0, 1], 8), np.array([0] * 8 + [3, 1, 4, 1, 5, 2, 6, 2])
    fit = glm_bayes("y ~ g", {"y": y, "g": g}, Hurdle(Poisson()), zero_formula="~ g", draws=20_000)

    def log_density(a, b, c, d):
        mean, zero = np.exp(a + b * g), special.expit(c + d * g)
        mass = np.where(y, (1 - zero) * stats.poisson.pmf(y, mean) / -np.expm1(-mean), zero)
        # Each level has one share of Beta(0.5, 0.5). The rows and both levels deviate by d / 2.
        prior = (stats.logistic.logpdf(a) + stats.logistic.logpdf(a + b)) / 2
        prior += stats.norm(0, 4).logpdf(c + d / 2) + 3 * stats.norm(0, 4).logpdf(d / 2)
        return sum_rows(np.log(mass)) + prior

    assert_posterior(fit, log_density)


def test_beta_binomial():
    rng = np.random.default_rng(0)
    x, n = rng.standard_normal(25), rng.integers(4, 15, 25)
    y = rng.binomial(n, rng.beta(4 * special.expit(x), 4 * special.expit(-x)))
    data = {"x": x, "y": y, "n": n}
    fit = glm_bayes("cbind(y, n - y) ~ x", data, "beta_binomial", coef_prior=PRIOR, draws=20_000)

    def log_density(a, b, t):
        shapes = (special.expit(sign * (a + b * x)) / np.exp(t) for sign in (1, -1))
        prior = compute_log_prior(a, b) + compute_root_prior(t)
        return sum_rows(stats.betabinom.logpmf(y, n, *shapes)) + prior

    assert_posterior(fit, log_density, np.log(fit.dispersion_draws))


def test_beta():
    rng = np.random.default_rng(0)
    x = rng.standard_normal(15)
    y = rng.beta(6 * special.expit(x), 6 * special.expit(-x))
    fit = glm_bayes("y ~ x", {"x": x, "y": y}, "beta", draws=20_000)

    def log_density(a, b, t):
        shapes = (special.expit(sign * (a + b * x)) / np.exp(t) for sign in (1, -1))
        return sum_rows(stats.beta.logpdf(y, *shapes))

    assert_posterior(fit, log_density, np.log(fit.dispersion_draws))


@pytest.mark.parametrize("row_count", [30, 400])
def test_student_t(row_count):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(row_count)
    y = x + rng.standard_t(3, row_count)
    fit = glm_bayes("y ~ x", {"x": x, "y": y}, "student_t", draws=20_000)

    def log_density(a, b, t, v):
        likelihood = stats.t.logpdf(y, 2 + np.exp(v), a + b * x, np.exp(t / 2))
        return sum_rows(likelihood) + stats.gamma(2, scale=10).logpdf(np.exp(v)) + v

    df = fit.predict_draws({"x": [0.0]}, kind="df")
    assert_posterior(fit, log_density, np.log(fit.dispersion_draws), np.log(df - 2))


def test_outliers_of_high_leverage_do_not_hide_the_main_mode():
    """Least squares gives a slope near 0, and a local mode lies there."""
    rng = np.random.default_rng(0)
    x = np.append(rng.standard_normal(970), rng.normal(25, 0.3, 30))
    y = 2 * x * (x < 10) + rng.normal(0, 0.3, 1000)
    fit, residuals = (
        glm_bayes("y ~ x", {"x": x, "y": y}, "student_t"),
        y - stats.linregress(x, y).slope * x,
    )
    assert fit.llf > stats.t.logpdf(residuals, *stats.t.fit(residuals)).sum() + 100
    assert fit.params["x"] == pytest.approx(2, abs=3 * fit.bse["x"])


def test_group_variances_have_their_conjugate_posteriors():
    rng, groups = np.random.default_rng(0), np.repeat([0, 1], [12, 20])
    y, terms = rng.normal(groups, 1 + 2 * groups), "~ 0 + factor(g)"
    options = {"dispersion_formula": terms, "coef_prior": Normal(0, 1e4), "draws": 20_000}
    fit = glm_bayes(f"y {terms}", {"y": y, "g": groups}, **options)
    assert_allclose(np.exp(fit.params[2:]), [y[:12].var(), y[12:].var()], rtol=1e-5)
    for group, log_variances in enumerate(fit.draws.to_numpy().T[2:]):
        values = y[groups == group]
        expected = stats.invgamma((len(values) - 1) / 2, scale=len(values) * values.var() / 2)
        assert_matches(log_variances, of_distribution(expected, np.log))
