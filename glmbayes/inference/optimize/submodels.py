"""Maximum likelihood on some of the columns, for deviances that carry no prior."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import linalg

from ...arrays import Array
from ...blocks import Block
from ...blocks.solve import solve
from ...families import Family
from ...model import Model
from ...model.layout import DISPERSION
from ...model.likelihood import build_objective, compute_predictors
from ..analytic.projection import compute_row_modes
from .barrier import MAX_STEPS_BEFORE_BARRIER, maximize_with_barrier
from .mode import COSTLY_PASS, MODE_TOLERANCE, Mode
from .newton import OptimizeResult, maximize_newton, stop_below


def compute_column_span(model: Model, columns: Array) -> Array:
    """A basis, in the model's coefficients, for the span of X times the (p, m) `columns`."""
    if model.basis is None or not columns.size:
        return columns
    columns = linalg.solve_triangular(model.basis, columns)
    columns[list(model.aliased)] = 0
    return linalg.orth(columns / np.abs(columns).max(0, initial=1e-300), 1e-14)


def build_free_directions(model: Model, span: Array, fixes_dispersion: bool = False) -> Array:
    """Directions in `theta`: each predictor within `span`, and extras but a GLM's dispersion.

    A fixed dispersion also fixes the shape parameters that follow it.
    """
    family, layout = model.family, model.layout
    extras = np.eye(model.dimension - layout.extras.start)
    if family.has_dispersion and (family.has_closed_form or fixes_dispersion):
        extras = extras[:, : layout[DISPERSION].indices.start - layout.extras.start]
    return linalg.block_diag(np.kron(np.eye(family.n_predictors), span), extras)


def _propose_starts(
    model: Model, span: Array, directions: Array, mode: Mode, origin: Array
) -> Iterator[Array]:
    """The maximum of the mode's quadratic; the closed form; and a constant predictor."""
    family, block, k = model.family, model.pilot_rows, model.family.n_predictors
    curvature = mode.row_sum.curvature
    gradient = mode.row_sum.gradient + curvature @ (mode.centre - origin)
    yield origin + directions @ solve(directions.T @ curvature @ directions, gradient @ directions)
    modes, weights = compute_row_modes(family, block)
    gram = span.T @ block.X.gram(weights) @ span
    for values in (modes[:k], modes[:k].mean(1, keepdims=True) * np.ones(block.n)):
        coefficients = span @ solve(gram, (block.X.tdot(values * weights) @ span).T)
        yield np.concatenate([coefficients.T.ravel(), mode.theta[model.layout.extras]])


def maximize_likelihood(
    model: Model,
    span: Array,
    mode: Mode,
    min_gain: float | None = None,
    fixes_dispersion: bool = False,
) -> OptimizeResult:
    """The MLE when each predictor's coefficients lie in the span of the (p, m) matrix `span`.

    A GLM's dispersion is fixed at the posterior mode's, as in R's analysis of deviance. Under
    separation there is no maximum, and the search ends when a step predicts under `min_gain` in
    deviance. Without `min_gain`, a supremum on the boundary of the link's range has converged.
    """
    family, objective = model.family, build_objective(model.family, model.source)
    origin, directions = mode.theta.copy(), build_free_directions(model, span, fixes_dispersion)
    origin[model.layout.coefficients] = 0
    starts = (
        list(_propose_starts(model, span, directions, mode, origin)) if span.shape[1] else [origin]
    )
    # A sub-model can lie far from the mode, so the pilot rows choose the start.
    starts.sort(key=lambda start: -_sum_log_likelihood(family, start, model.pilot_rows))
    for theta in starts:
        if (initial := objective(theta)).is_finite:
            break
    if not directions.shape[1]:
        return OptimizeResult(theta, initial, 0 * theta, 0.0, True)
    is_costly = model.source.n * model.dimension**2 > COSTLY_PASS
    should_stop = stop_below(min_gain or (MODE_TOLERANCE if is_costly else 1e-9))
    allows_boundary = family.link.bounded and not min_gain
    limit = MAX_STEPS_BEFORE_BARRIER if allows_boundary else 100
    result = maximize_newton(objective, theta, should_stop, directions, limit, initial)
    if not result.converged and allows_boundary:
        return maximize_with_barrier(model, span, directions, theta)
    return result


def _sum_log_likelihood(family: Family, theta: Array, block: Block) -> float:
    values = family.log_likelihood(compute_predictors(family, block, theta), block.rows)
    return float(np.sum(block.rows.copies * values))


def _sum_deviance(family: Family, theta: Array, block: Block) -> float:
    values = family.deviance(compute_predictors(family, block, theta), block.rows)
    return float(np.sum(block.rows.copies * values))


def compute_null_deviance(model: Model, mode: Mode, has_intercept: bool) -> float:
    span = compute_column_span(model, np.eye(len(model.columns))[:, : int(has_intercept)])
    # Deviances are comparable only at the same dispersion.
    result = maximize_likelihood(model, span, mode, fixes_dispersion=True)
    return model.source.sum(partial(_sum_deviance, model.family, result.theta + result.step))
