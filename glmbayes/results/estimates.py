"""Summaries of the coefficients' posterior. Each call returns a new pandas object."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ..arrays import Array
from ..errors import UnsupportedError, check_choice, check_level
from ..inference import MultivariateT, Sampling
from ..inference.intervals import compute_equal_tailed, compute_hpd, compute_quantiles
from ..model.layout import DISPERSION
from .state import FitState, build_index, computation, memoize


def _build_series(state: FitState, values: Array, name: str) -> pd.Series:
    return pd.Series(values, state.coefficient_index, name=name, copy=True)


@memoize
@computation("Sampling", reads_rows=False)
def get_draws(state: FitState) -> Array:
    """(coefficient, draw)."""
    return state.model.compute_coefficients(state.estimation.posterior.points)


@memoize
@computation("Fitting", reads_rows=False)
def get_student_t(state: FitState) -> MultivariateT | None:
    """The coefficients' posterior, where it is a multivariate t."""
    student_t = state.estimation.student_t
    return student_t and student_t.transform(state.model.coefficient_map)


def get_mode(state: FitState) -> pd.Series:
    return _build_series(state, state.model.coefficient_map @ state.estimation.theta, "mode")


def get_estimate(state: FitState) -> pd.Series:
    """A latent model's joint mode is degenerate, so its `theta` is the median."""
    return compute_median(state) if state.latent else get_mode(state)


def compute_mean(state: FitState) -> pd.Series:
    student_t = get_student_t(state)
    mean = student_t.location if student_t else get_draws(state).mean(1)
    return _build_series(state, mean, "mean")


def compute_median(state: FitState) -> pd.Series:
    student_t = get_student_t(state)
    median = student_t.location if student_t else compute_quantiles(get_draws(state), [0.5])[:, 0]
    return _build_series(state, median, "median")


def compute_sd(state: FitState) -> pd.Series:
    if student_t := get_student_t(state):
        return _build_series(state, student_t.scale * np.sqrt(student_t.variance_ratio), "sd")
    return _build_series(state, get_draws(state).std(1, ddof=1), "sd")


def tabulate_estimates(state: FitState) -> pd.DataFrame:
    """The columns `mode`, `mean`, `median` and `sd`."""
    columns = [compute(state) for compute in (get_mode, compute_mean, compute_median, compute_sd)]
    return pd.concat(columns, axis=1)


def compute_covariance(state: FitState) -> pd.DataFrame:
    student_t = get_student_t(state)
    matrix = student_t.covariance if student_t else np.atleast_2d(np.cov(get_draws(state)))
    return pd.DataFrame(matrix, state.coefficient_index, state.coefficient_index)


def tabulate_draws(state: FitState) -> pd.DataFrame:
    return pd.DataFrame(get_draws(state).T, columns=state.coefficient_index, copy=True)


@computation("Sampling", reads_rows=False)
def get_sampling(state: FitState) -> Sampling:
    sampling = state.estimation.posterior.diagnostics
    by_coefficient = {
        name: _build_series(state, values, name)
        for name in ("ess", "rhat", "tail_ess")
        if (values := getattr(sampling, name)) is not None
    }
    return replace(sampling, **by_coefficient)


def _require_shared_dispersion(state: FitState) -> None:
    if state.family.with_shared_dispersion:
        raise UnsupportedError(
            "With dispersion_formula=, each row has its own dispersion. "
            'Use predict(which="dispersion").'
        )


def get_dispersion(state: FitState) -> float:
    _require_shared_dispersion(state)
    if not state.family.dispersion_name:
        return 1.0
    return float(state.model.layout.extract(DISPERSION, state.estimation.theta).item())


@computation("Sampling", reads_rows=False)
def get_dispersion_draws(state: FitState) -> pd.Series:
    _require_shared_dispersion(state)
    if not (name := state.family.dispersion_name):
        raise UnsupportedError(f"The {state.family.name} family has no dispersion parameter.")
    draws = state.model.layout.extract(DISPERSION, state.estimation.posterior.points)
    return pd.Series(draws.ravel(), name=name)


@memoize
@computation("Fitting")
def compute_normal_limit_sd(state: FitState) -> Array:
    """The coefficients' sds under the asymptotic normal at the estimate."""
    covariance = state.estimation.clt_covariance
    matrix = state.model.coefficient_map[:, : len(covariance)]
    return np.sqrt(((matrix @ covariance) * matrix).sum(1))


@computation("Sampling", reads_rows=False)
def compute_interval(
    state: FitState, level: float, kind: str = "equal-tailed", exponentiate: bool = False
) -> Array:
    """(coefficient, 2)."""
    check_level(level)
    check_choice("kind", kind, ("equal-tailed", "hpd", "clt"))
    if kind == "clt":
        sds = compute_normal_limit_sd(state)[:, None]
        bounds = MultivariateT(get_mode(state).to_numpy(), sds, 1.0, np.inf).compute_interval(level)
    elif kind == "hpd" and (exponentiate or not get_student_t(state)):
        draws = get_draws(state)
        return compute_hpd(np.exp(draws) if exponentiate else draws, level)
    elif student_t := get_student_t(state):
        bounds = student_t.compute_interval(level)
    else:
        bounds = compute_equal_tailed(get_draws(state), level)
    return np.exp(bounds) if exponentiate else bounds


def tabulate_interval(
    state: FitState, level: float, kind: str = "equal-tailed", exponentiate: bool = False
) -> pd.DataFrame:
    bounds = compute_interval(state, level, kind, exponentiate)
    columns = build_index(("lower", "upper")).copy()
    return pd.DataFrame(bounds, state.coefficient_index, columns, copy=False)
