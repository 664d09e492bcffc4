"""The binomial family's log and identity links."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from posterior_checks import assert_matches, by_quadrature, of_distribution
from scipy import special, stats

from glmbayes import Beta, Binomial, Normal, datasets, glm_bayes
from glmbayes.errors import PriorError

INVERSES = {"log": np.exp, "identity": np.asarray}
DOSES = pd.DataFrame({"x": [0.0, 1, 2, 3], "s": [0, 3, 6, 8], "f": [8, 5, 2, 0]})
"""The likelihood's maximum is on the boundary under both links."""

# coef(summary(glm(low ~ smoke + ht + ui, binomial(link), birthwt, start = ...)))[-1, 1:2]
R_SLOPES = {
    "log": ([0.383435, 0.759662, 0.608617], [0.205847, 0.280083, 0.233909]),
    "identity": ([0.143628, 0.320807, 0.233690], [0.068191, 0.145330, 0.100390]),
}


@pytest.mark.parametrize(
    ("link", "label"), [("log", "Risk ratio"), ("identity", "risk difference")]
)
def test_birthwt_agrees_with_r(link, label):
    fit = glm_bayes("low ~ smoke + ht + ui", datasets.birthwt(), Binomial(link=link))
    table, (estimates, se) = fit.compare_glm(), R_SLOPES[link]
    assert table.result is not None
    assert_allclose(table.to_frame()[["mle", "mle_se"]][1:].T, [estimates, se], 1e-3)
    assert_allclose((fit.params[1:] - estimates) / se, 0, atol=0.25)
    assert label in str(fit.summary(exponentiate=link == "log"))
    assert fit.check().passed and np.isfinite(fit.loo()["estimate"]).all()


@pytest.mark.parametrize(
    ("link", "function", "shape"), [("log", np.log, 0.5), ("identity", np.asarray, 1.5)]
)
@pytest.mark.parametrize("event_count", [0, 4, 10])
def test_an_intercept_has_the_conjugate_posterior(link, function, shape, event_count):
    data = {"y": np.arange(10) < event_count}
    fit = glm_bayes("y ~ 1", data, Binomial(link=link), draws=20_000)
    expected = stats.beta(event_count + shape, 10 - event_count + 1.5)
    assert_matches(fit.draws, of_distribution(expected, function))
    assert_allclose(fit.fittedvalues, (event_count + 0.5) / 11, 1e-4)


@pytest.mark.parametrize(
    ("link", "ranges"), [("log", [(-5, 0), (0, 1.7)]), ("identity", [(0, 0.7), (0, 0.34)])]
)
def test_a_posterior_on_the_boundary_agrees_with_quadrature(link, ranges):
    def compute_log_density(theta):
        p = INVERSES[link](theta[:, :1] + theta[:, 1:] * DOSES.x.to_numpy())
        terms = special.xlogy(DOSES.s.to_numpy(), p) + special.xlogy(DOSES.f.to_numpy(), 1 - p)
        total = terms.sum(1) + stats.norm.logpdf(theta, 0, 2).sum(1)
        return np.where(((p > 0) & (p < 1)).all(1), total, -np.inf)

    family = Binomial(link=link)
    fit = glm_bayes("cbind(s, f) ~ x", DOSES, family, coef_prior=Normal(0, 2), draws=20_000)
    assert_matches(fit.draws, by_quadrature(compute_log_density, *ranges, size=801))


@pytest.mark.parametrize("link", INVERSES)
def test_anova_finds_a_maximum_on_the_boundary(link):
    def compute_log_likelihood(p):
        return stats.binom.logpmf(DOSES.s.to_numpy(), 8, p).sum(-1)

    lowest = np.linspace(0, 1, 10_001)[:, None]  # the risk at x = 0, when that at x = 3 is 1
    fractions = DOSES.x.to_numpy() / 3
    risks = lowest ** (1 - fractions) if link == "log" else lowest + (1 - lowest) * fractions
    gain = compute_log_likelihood(risks).max() - compute_log_likelihood(DOSES.s.sum() / 32)
    fit = glm_bayes("cbind(s, f) ~ x", DOSES, Binomial(link=link))
    assert_allclose(fit.anova()["deviance"]["x"], 2 * gain, 1e-5)
    assert "boundary" in str(fit.compare_glm())


@pytest.mark.parametrize("link", INVERSES)
def test_predictions_beyond_the_data_are_probabilities(link):
    fit = glm_bayes("cbind(s, f) ~ x", DOSES, Binomial(link=link))
    new = pd.DataFrame({"x": [-50.0, 1.5, 3.2, 50]})
    for values in fit.predict(new), fit.predict_interval(new), fit.simulate(5, new, var_weights=1):
        assert values.min(axis=None) >= 0 and values.max(axis=None) == 1
    assert fit.predict(new, which="linear").iloc[-1] > 1
    assert fit.adjusted_means("x", [3.2])["upper"].item() == 1


def test_a_prior_that_is_infinite_on_the_boundary_is_refused():
    for link, prior in ("log", Beta(2, 0.5)), ("identity", Beta(0.5, 2)):
        with pytest.raises(PriorError, match="infinite density"):
            Binomial(prior, link)
