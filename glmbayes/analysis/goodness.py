"""Goodness of fit: deviance, Pearson's chi-square, GR2 and GPRESS."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from ..arrays import Array, PerRow
from ..blocks import Block
from ..families import Family
from ..inference.analytic.projection import Projection, compute_row_modes, project
from ..model import Model, compute_predictors

FULL_LEVERAGE = 1 - 1e-9
"""From this leverage, a row's deletion measures are undefined."""
CONSTANT_TOLERANCE = 1e-16
"""The columns span a constant if they leave less than this fraction of its sum of squares."""


class Totals(NamedTuple):
    deviance: float
    pearson: float
    log_likelihood: float
    count: float  # type: ignore[assignment]
    pearson_variance: float
    """The sum of (squared Pearson residual - 1)^2."""
    non_binary_count: float
    """The rows whose outcome is not binary. Only those can be over-dispersed."""


def _sum_totals(family: Family, theta: Array, block: Block) -> Totals:
    u, rows = compute_predictors(family, block, theta), block.rows
    copies, squares = np.broadcast_to(rows.copies, block.n), family.pearson_residual(u, rows) ** 2
    row_values = family.deviance(u, rows), squares, family.log_likelihood(u, rows)
    events = np.rint(rows.weight * rows.y)
    is_non_binary = events > 1 if family.takes_exposure else (rows.weight > 1) | (events > 1)
    non_binary_count = np.count_nonzero(is_non_binary)
    sums = (float(copies @ values) for values in row_values)
    return Totals(*sums, rows.count, copies @ (squares - 1) ** 2, non_binary_count)  # type: ignore[call-arg]


def compute_totals(model: Model, theta: Array) -> Totals:
    return model.source.sum(partial(_sum_totals, model.family, theta))


def can_be_overdispersed(family: Family) -> bool:
    return family.discrete and not family.categorical and not family.has_dispersion


def is_overdispersed(sums: Totals, df: float) -> bool:
    """By a clear margin, and not through a few rows with tiny fitted means."""
    if not sums.non_binary_count or df <= 0 or not sums.pearson > 1.25 * df:
        return False
    robust_z = (sums.pearson - df) / np.sqrt(sums.pearson_variance)
    return bool(special.chdtrc(df, sums.pearson) < 1e-3 and robust_z > 1.6)


def compute_projection_residuals(
    family: Family, projection: Projection, block: Block
) -> tuple[Array, Array, PerRow]:
    """For one copy of each row: e = (I - P) h(y), shaped (k, n); its leverage; and its weight."""
    modes, weights = compute_row_modes(family, block)
    weight = weights / block.rows.copies
    residuals = modes[: family.n_predictors] - block.X.dot(projection.coefficients)
    covariance = projection.factor @ projection.factor.T
    return residuals, weight * block.X.compute_quadratic_forms(covariance), weight


def compute_row_squares(metric: Array, residuals: Array) -> Array:
    """e'Me for each row's residuals, (k, n)."""
    return np.einsum("kn,kn->n", metric @ residuals, residuals)


def compute_leverage_complement(leverage: Array) -> Array:
    """One less the leverage, or NaN where it is 1."""
    return np.where(leverage < FULL_LEVERAGE, 1 - leverage, np.nan)


def compute_press(metric: Array, residuals: Array, leverage: Array, weights: PerRow) -> float:
    squares = compute_row_squares(metric, residuals) / compute_leverage_complement(leverage) ** 2
    return float(np.sum(weights * squares))


def _sum_press(family: Family, projection: Projection, block: Block) -> float:
    residuals, leverage, weight = compute_projection_residuals(family, projection, block)
    return compute_press(projection.metric, residuals, leverage, block.rows.copies * weight)


def compute_gpress(model: Model, projection: Projection) -> float:
    """NaN if a row has leverage 1, since the other rows cannot predict it."""
    return model.source.sum(partial(_sum_press, model.family, projection))


def project_constant(model: Model) -> Array | None:
    """The coefficients that make X b = 1, or None if the columns span no constant."""
    predictor_count = model.family.n_predictors
    projection = project(model, lambda block: (np.ones((predictor_count, block.n)), 1.0))
    is_spanned = projection.error[0, 0] < CONSTANT_TOLERANCE * projection.total[0, 0]
    return projection.coefficients[0] if is_spanned else None


def compute_gr2(projection: Projection, centred: bool, error: PerRow = None) -> PerRow:
    """NaN if h(y) does not vary. `error` is the GSSE of a sub-model."""
    total = projection.pool_squares(projection.centred_total if centred else projection.total)
    error = projection.pool_squares(projection.error) if error is None else error
    if total <= 1e-24 * projection.pool_squares(projection.total):
        return np.nan * error
    fraction = 1 - error / total
    fraction = np.where(fraction < 1e-13, 0.0, fraction)  # rounding, as with an intercept alone
    return fraction if np.ndim(fraction) else float(fraction)
