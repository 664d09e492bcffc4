"""Interval endpoints of skewed and heavy-tailed posteriors."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from posterior_checks import (
    assert_matches,
    compute_importance_reference,
    fit_jeffreys,
    inflate_draws,
    simulated,
    summarize_weighted_points,
)
from sampler_cases import simulate_cauchit_empty_level, simulate_counts, simulate_skewed_counts
from scipy import special, stats

from glmbayes import Binomial, Normal, datasets


@pytest.mark.parametrize("seed", [0, 1])
def test_interval_endpoints_with_three_events_per_coefficient(seed):
    formula, data, X = simulated(500, 8, "binomial", intercept=-3, seed=seed)
    fit = fit_jeffreys(formula, data, "binomial", draws=400_000)
    proposal_draws = inflate_draws(fit.draws, 1.15)
    expected = compute_importance_reference(
        X, data.y.to_numpy(), "binomial", 500_000, proposal_draws
    )
    # The stated 0.03, and three times the Monte Carlo error of the endpoints' difference.
    assert_matches(fit.draws, expected, mean=0.02, sd=0.015, ends=0.03 + 3 * 0.007)


def test_interval_endpoints_with_skewed_covariates_and_a_factor():
    formula, data, X = simulate_skewed_counts()
    fit = fit_jeffreys(formula, data, "poisson", draws=400_000)
    expected = compute_importance_reference(
        X, data.y.to_numpy(), "poisson", 300_000, inflate_draws(fit.draws, 1.1)
    )
    assert_matches(fit.draws, expected, mean=0.02, sd=0.015, ends=0.03 + 3 * 0.007)


def integrate_negative_binomial(data, fit):
    """Marginals of both coefficients and log alpha, under flat priors on the coefficients."""
    x, y = data.x.to_numpy(), data.y.to_numpy()
    grid = np.stack(np.meshgrid(*[np.linspace(-4.4, 4.4, 9)] * 2), -1).reshape(-1, 2)
    betas = fit.mean.to_numpy() + grid @ np.linalg.cholesky(fit.cov_params()).T
    eta = betas[:, :1] + betas[:, 1:] * x
    means, levels = np.exp(eta), np.bincount(y)
    max_log_alpha = np.log(fit.dispersion_draws.max()) + 0.2
    points, log_densities = [], []
    for log_alpha in max_log_alpha - np.linspace(0, 5.5, 260) ** 2:
        alpha = np.exp(log_alpha)
        rising = np.log1p(alpha * np.arange(len(levels) - 1)).cumsum() @ levels[1:]
        likelihood = rising + eta @ y - np.log1p(alpha * means) @ (y + 1 / alpha)
        width = np.sqrt(max_log_alpha - log_alpha + 1e-12)
        log_densities.append(likelihood + log_alpha / 2 - np.sqrt(alpha) + np.log(width))
        points.append(np.column_stack([betas, np.full(len(betas), log_alpha)]))
    return summarize_weighted_points(np.vstack(points), np.concatenate(log_densities))


@pytest.mark.parametrize(
    ("rows", "intercept", "alpha"), [(1000, 0.5, 0), (8001, 0.5, 0), (3000, -3, 1), (9000, -3, 0.5)]
)
def test_dispersion_near_zero_matches_quadrature(rows, intercept, alpha):
    data = simulate_counts(rows, intercept, alpha)
    fit = fit_jeffreys("y ~ x", data, "negative_binomial", coef_prior=Normal(0, 1e3), draws=100_000)
    expected = integrate_negative_binomial(data, fit)
    log_alpha = np.log(fit.dispersion_draws)
    draws = np.column_stack([fit.draws, log_alpha])
    assert np.abs((draws.mean(0) - expected.mean) / expected.sd).max() < 0.03
    assert_allclose(draws.std(0), expected.sd, rtol=0.03)
    tails = np.mean(log_alpha < expected.lower[2]), np.mean(log_alpha > expected.upper[2])
    # 0.03 sd moves a normal's 2.5% by 0.0018, and the Monte Carlo error is 0.0005.
    assert_allclose(tails, 0.025, atol=0.0018 + 3 * 0.0005)


def test_dispersion_tail_toward_zero_is_sampled_under_every_seed():
    data = simulate_counts(9000, -3, 0.5)
    fits = [
        fit_jeffreys("y ~ x", data, "negative_binomial", coef_prior=Normal(0, 1e3), seed=seed)
        for seed in range(14)
    ]
    # Quadrature gives 0.99. Draws that miss the tail give about 0.65.
    assert_allclose([np.log(fit.dispersion_draws).std() for fit in fits], 0.99, rtol=0.2)


@pytest.mark.parametrize("seed", [31, 32, 33])
def test_cauchit_link_with_heavy_tailed_covariate_matches_quadrature(seed):
    rng = np.random.default_rng(seed)
    x, y = np.exp(2 * rng.standard_normal(400)), 1 * (rng.random(400) < 0.4)
    fit = fit_jeffreys("y ~ 0 + x", {"x": x, "y": y}, Binomial(link="cauchit"), draws=20_000)
    slopes = np.sinh(np.linspace(-9, 9, 4001)) / x.max()
    at_mode = x * fit.params.x
    weights = stats.cauchy.pdf(at_mode) ** 2 / stats.cauchy.cdf(at_mode) / stats.cauchy.sf(at_mode)
    leverages, eta = weights * x**2 / (weights @ x**2), np.outer(slopes, x)
    log_densities = (
        stats.cauchy.logcdf(eta) @ (y + leverages / 2) + stats.cauchy.logpdf(eta) @ leverages
    )
    log_densities += stats.cauchy.logsf(eta) @ (1 - y + leverages / 2) + np.log(np.gradient(slopes))
    mass = special.softmax(log_densities)
    levels = np.interp(fit.credible_interval().to_numpy()[0], slopes, mass.cumsum() - mass / 2)
    assert_allclose(levels, [0.025, 0.975], atol=0.0018 + 3 * 0.0012)


def test_cauchit_link_with_an_empty_level_has_conjugate_posterior():
    fit = fit_jeffreys(*simulate_cauchit_empty_level(), Binomial(link="cauchit"))
    levels = stats.beta(1.5, 6.5).cdf(stats.cauchy.cdf(fit.draws.few + fit.draws.Intercept))
    assert stats.kstest(levels, "uniform").statistic < 2 / np.sqrt(3400)


def test_infinite_variance_posterior_has_a_stable_median_across_seeds():
    x = np.array([0.0, 0.1, 0.15, 0.3, 0.4, 0.55, 0.6, 0.8, 0.9, 1.0])
    data = pd.DataFrame({"x": x, "g": list("aabbbbbbbb"), "y": 4 * (x > 0.5)})
    medians = [
        fit_jeffreys(
            "cbind(y, 4 - y) ~ x + g", data, Binomial(link="cauchit"), draws=1000, seed=seed
        ).draws.x.median()
        for seed in range(25)
    ]
    assert np.ptp(medians) < 0.25 * np.median(medians)


def test_an_indicator_with_only_events_keeps_its_long_tail():
    """Short runs are averaged, since they are the most likely to miss the tail."""
    data = datasets.endometrial()
    fits = [
        fit_jeffreys("HG ~ NV + PI + EH", data, "binomial", draws=1000, seed=s) for s in range(80)
    ]
    draws = pd.concat([fit.draws for fit in fits])
    X = np.column_stack([np.ones(len(data)), data[["NV", "PI", "EH"]]])
    expected = compute_importance_reference(
        X, data.HG.to_numpy(), "binomial", 200_000, 1.5 * draws - draws.mean() / 2
    )
    assert_matches(draws, expected, mean=0.015, sd=0.02)
