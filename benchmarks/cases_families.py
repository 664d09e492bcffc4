"""Simulated studies with proportions, excess zeros, heavy tails and unequal variances."""

from functools import partial

import numpy as np
from common import simulate_covariates
from scipy import special
from study_case import Case

from glmbayes import Hurdle, NegativeBinomial, Poisson, ZeroInflated

TERMS = "x0 + x1 + x2 + x3 + x4"
SLOPES = np.array([0.4, -0.3, 0.2, 0.0, 0.1])
SECOND_SLOPE = 0.7
"""Of x1, in the log odds of a zero or in the log dispersion."""


def simulate_predictors(rng, row_count):
    data = simulate_covariates(rng, row_count, len(SLOPES))[0]
    return data, data.to_numpy() @ SLOPES, SECOND_SLOPE * data["x1"].to_numpy()


def fit_statsmodels(kind, data, second_design=None, **options):
    """`second_design` is the keyword under which the model takes the design of x1."""
    if second_design:
        options[second_design] = data[["x1"]].assign(Intercept=1.0)
    return kind.from_formula(f"y ~ {TERMS}", data, **options).fit(maxiter=500, disp=False).bse


def simulate_counts(kind, count, rng, row_count):
    from statsmodels.discrete import count_model, truncated_model

    data, eta, second = simulate_predictors(rng, row_count)
    is_poisson, y = count is Poisson, np.zeros(row_count)
    is_pending = rng.random(row_count) > special.expit(second - 0.8)
    while is_pending.any():
        frailty = 1 if is_poisson else rng.gamma(3, 1 / 3, is_pending.sum())
        y[is_pending] = rng.poisson(np.exp(1.2 + eta[is_pending]) * frailty)
        is_pending &= (y == 0) & (kind is Hurdle)
    data["y"] = y
    if kind is Hurdle:  # its zeros are those of a second count model, on all of the covariates
        model = truncated_model.HurdleCountModel
        fit_mle = partial(fit_statsmodels, model, data, dist="poisson" if is_poisson else "negbin")
    else:
        model = getattr(
            count_model, f"ZeroInflated{'Poisson' if is_poisson else 'NegativeBinomialP'}"
        )
        fit_mle = partial(fit_statsmodels, model, data, "exog_infl")
    arguments = {"family": kind(count()), "zero_formula": "~ x1"}
    return Case(
        f"y ~ {TERMS}", data, arguments, {"x0": SLOPES[0], "zero:x1": SECOND_SLOPE}, fit_mle
    )


def simulate_proportions(has_formula, rng, row_count):
    from statsmodels.othermod.betareg import BetaModel

    data, eta, second = simulate_predictors(rng, row_count)
    precision = 20 * np.exp(-second * has_formula)
    data["y"] = rng.beta(special.expit(eta) * precision, special.expit(-eta) * precision)
    data["y"] = data["y"].clip(upper=1 - 1e-15)
    arguments, truth = {"family": "beta"}, {"x0": SLOPES[0]}
    if has_formula:
        arguments["dispersion_formula"], truth["dispersion:x1"] = "~ x1", SECOND_SLOPE
    fit_mle = partial(fit_statsmodels, BetaModel, data, "exog_precision" if has_formula else None)
    return Case(f"y ~ {TERMS}", data, arguments, truth, fit_mle)


def simulate_litters(rng, row_count):
    data, eta, _ = simulate_predictors(rng, row_count)
    data["n"] = rng.integers(5, 20, row_count)
    data["y"] = rng.binomial(data["n"], rng.beta(6 * special.expit(eta), 6 * special.expit(-eta)))
    return Case(f"cbind(y, n - y) ~ {TERMS}", data, {"family": "beta_binomial"}, {"x0": SLOPES[0]})


def simulate_heavy_tails(rng, row_count):
    from statsmodels.miscmodels.tmodel import TLinearModel

    data, eta, _ = simulate_predictors(rng, row_count)
    data["y"] = eta + rng.standard_t(4, row_count)
    fit_mle = partial(fit_statsmodels, TLinearModel, data)
    return Case(f"y ~ {TERMS}", data, {"family": "student_t"}, {"x0": SLOPES[0]}, fit_mle)


def simulate_dispersions(family, rng, row_count):
    data, eta, second = simulate_predictors(rng, row_count)
    dispersion = np.exp(second - 1)
    frailty = rng.gamma(1 / dispersion, dispersion)
    data["y"] = {
        "gaussian": eta + np.sqrt(dispersion) * rng.standard_normal(row_count),
        "gamma": np.exp(eta) * frailty,
        "negative_binomial": rng.poisson(np.exp(1.5 + eta) * frailty),
    }[family]
    arguments = {"family": family, "dispersion_formula": "~ x1"}
    return Case(f"y ~ {TERMS}", data, arguments, {"x0": SLOPES[0], "dispersion:x1": SECOND_SLOPE})


def build_cases():
    return {
        "beta-binomial": simulate_litters,
        "beta": partial(simulate_proportions, False),
        "beta, dispersion formula": partial(simulate_proportions, True),
        "zero-inflated Poisson": partial(simulate_counts, ZeroInflated, Poisson),
        "zero-inflated negative binomial": partial(simulate_counts, ZeroInflated, NegativeBinomial),
        "hurdle Poisson": partial(simulate_counts, Hurdle, Poisson),
        "hurdle negative binomial": partial(simulate_counts, Hurdle, NegativeBinomial),
        "Student t": simulate_heavy_tails,
        "Gaussian, dispersion formula": partial(simulate_dispersions, "gaussian"),
        "gamma, dispersion formula": partial(simulate_dispersions, "gamma"),
        "negative binomial, dispersion formula": partial(simulate_dispersions, "negative_binomial"),
    }
