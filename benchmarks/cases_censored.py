"""Simulated studies with censored outcomes. statsmodels has no matching model."""

from functools import partial

import numpy as np
import pandas as pd
from study_case import Case

from glmbayes import Gaussian, LogNormal, Weibull

TRUTH = {"Intercept": 1.0, "treated": 0.4, "x1": 0.3, "x2": -0.2, "x3": 0.1, "x4": 0.0}
TERMS = " + ".join(list(TRUTH)[1:])
SCALE = 0.7


def _simulate_covariates(rng, row_count):
    data = pd.DataFrame(rng.standard_normal((row_count, 4)), columns=["x1", "x2", "x3", "x4"])
    data["treated"] = rng.integers(0, 2, row_count)
    return data, data.assign(Intercept=1.0)[list(TRUTH)].to_numpy() @ list(TRUTH.values())


def _simulate_times(family, rng, row_count):
    data, predictor = _simulate_covariates(rng, row_count)
    is_weibull = isinstance(family, Weibull)
    errors = -rng.gumbel(size=row_count) if is_weibull else rng.standard_normal(row_count)
    return data, np.exp(predictor + SCALE * errors)


def simulate_right_censored(family, rng, row_count):
    """Follow-up ends at a uniform time, which censors about 40% of the rows."""
    data, times = _simulate_times(family, rng, row_count)
    limits = rng.uniform(0.5, 8, row_count)
    data = data.assign(time=np.minimum(times, limits), event=1 * (times <= limits))
    return Case(f"Surv(time, event) ~ {TERMS}", data, {"family": family}, TRUTH)


def simulate_tobit(rng, row_count):
    """A detection limit censors about 40% of the rows."""
    data, predictor = _simulate_covariates(rng, row_count)
    data["y"] = np.maximum(predictor + SCALE * rng.standard_normal(row_count), 1)
    return Case(f'Surv(y, y > 1, type="left") ~ {TERMS}', data, {"family": Gaussian()}, TRUTH)


def simulate_interval_censored(rng, row_count):
    """Each row is inspected four times, at its own spacing."""
    data, times = _simulate_times(Weibull(), rng, row_count)
    spacing = rng.uniform(0.7, 1.5, row_count)
    visits = np.minimum(times // spacing, 4)
    data["lower"] = np.where(visits > 0, visits * spacing, np.nan)
    data["upper"] = np.where(visits < 4, (visits + 1) * spacing, np.nan)
    formula = f'Surv(lower, upper, type="interval2") ~ {TERMS}'
    return Case(formula, data, {"family": Weibull()}, TRUTH)


def build_cases():
    return {
        "Weibull, right-censored": partial(simulate_right_censored, Weibull()),
        "Log-normal, right-censored": partial(simulate_right_censored, LogNormal()),
        "Tobit": simulate_tobit,
        "Weibull, interval-censored": simulate_interval_censored,
    }
