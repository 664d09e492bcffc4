"""A point near the likelihood's maximum, from which the leverage fixed point is sought."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ...arrays import Array
from ...blocks import Block, Source
from ...blocks.source import BlockSource
from ...errors import ConvergenceError
from ...families import Family
from ...model import Model
from ...model.likelihood import (
    build_objective,
    compute_predictors,
    compute_relative_changes,
    is_plausible,
)
from ..analytic.projection import compute_row_modes, solve_block_least_squares
from .newton import OptimizeResult, maximize_newton
from .outliers import OutlierFences

INITIAL_PRIOR_FRACTION = 1e-4
"""The fraction of the row prior that keeps the initial search finite under separation."""
MIN_SENTINEL_DISTANCE = 1e4
"""In outlier limits. A value this distant, such as the sentinel 1e20, can stall the search."""


def compute_starting_points(model: Model) -> list[Array]:
    """The closed form on the pilot rows; then a constant predictor, which every link allows."""
    family, block, k = model.family, model.pilot_rows, model.family.n_predictors
    modes, weights = compute_row_modes(family, block)
    values = np.concatenate([modes[:k], modes[:k]])
    values[k:] = values[k:].sum(1, keepdims=True) / block.n
    points = []
    for theta in solve_block_least_squares(block, values, weights).reshape(2, -1):
        if family.n_extras:
            extras = family.initial_extras(compute_predictors(family, block, theta), block.rows)
            theta = np.concatenate([theta, *_expand_extras(model, extras)])
        points.append(theta)
    return points


def _sum_extra_columns(block: Block) -> tuple[Array, ...]:
    copies = block.rows.copies * np.ones(block.n)
    return copies.sum(), *(
        X.tdot(copies) if X else copies.sum(keepdims=True) for X in block.extra_designs
    )


def _expand_extras(model: Model, extras: Array) -> list[Array]:
    """Each extra's parameters: the coefficients that make it constant, if it has a design.

    Its columns are orthonormal over all rows, of which the pilot rows may lack a rare level.
    """
    if not model.pilot_rows.extra_designs:
        return [extras]
    count, *totals = model.source.sum(_sum_extra_columns)
    return [value * total / count for value, total in zip(extras, totals, strict=True)]


def set_uniform_share(share: float, fences: OutlierFences | None, block: Block) -> Block:
    """An outlier gets less, since its share acts on a coefficient in proportion to its distance."""
    distances = fences.compute_row_distances(block) if fences else 1
    return replace(block, share=share / distances**2)


def needs_barrier(family: Family) -> bool:
    """Whether a `coef_prior` has replaced the row prior that kept the mode off the boundary."""
    return family.link.bounded and family.flat and family.replace(flat=False).has_row_prior


def _add_initial_shares(model: Model, fences: OutlierFences | None) -> Source:
    family, source = model.family, model.source
    fraction = 1 if needs_barrier(family) else INITIAL_PRIOR_FRACTION * family.has_row_prior
    share = fraction * model.rank / source.n
    return source.transform(partial(set_uniform_share, share, fences)) if share else source


def approach_maximum(
    model: Model,
    start: Array,
    typical_row_count: int = 0,
    should_abort: Callable[[Array], bool] = lambda theta: False,
    max_iterations: int = 100,
) -> OptimizeResult:
    """Maximize the likelihood until the next step hardly moves the pilot rows' predictors.

    Of the first `typical_row_count` pilot rows, only the mean change counts.
    """
    fences = OutlierFences.from_rows(model.pilot_rows)
    has_outliers = bool(fences.gather_extremes(model.pilot_rows))
    # Under a bounded link an outlier needs its share, which keeps it off the boundary.
    discounts_outliers = has_outliers and not model.family.link.bounded
    source = _add_initial_shares(model, fences if discounts_outliers else None)

    def should_stop(theta: Array, step: Array, decrement: float) -> bool:
        changes = compute_relative_changes(model.family, model.pilot_rows, theta, step)
        typical, others = changes[:typical_row_count], changes[typical_row_count:]
        # An outlier that constrains a coefficient moves along its tail in short steps.
        is_stable = others.max(initial=0) < (0.01 if has_outliers else 0.5)
        # The rows of a level with no events would go on moving, to no gain.
        is_stable &= typical.sum() <= 0.05 * len(typical) or decrement < model.dimension / 4
        return decrement < 1e-10 or is_stable or should_abort(theta)

    objective = build_objective(model.family, source, model.expand_mode_prior)
    return maximize_newton(objective, start, should_stop, max_iterations=max_iterations)


def _escape_sentinel_values(model: Model, result: OptimizeResult) -> OptimizeResult:
    """A sentinel value such as 1e20 stalls the search at a slope of zero, whatever its row favours.

    So for each column with such values, restart from the slope that the other rows would give it.
    """
    family, block, k = model.family, model.pilot_rows, model.family.n_predictors
    distances = OutlierFences.from_rows(block).compute_value_distances(block)
    is_sentinel = distances > MIN_SENTINEL_DISTANCE
    if not len(columns := block.X.dense_positions[is_sentinel.any(1)]):
        return result
    sentinel_rows, other_rows = block.take(is_sentinel.any(0)), block.take(~is_sentinel.any(0))
    objective = build_objective(family, BlockSource(other_rows), model.expand_mode_prior)
    fixed = set(columns.tolist())
    for column in columns.tolist():
        indices = [j + i * block.X.width for j in fixed - {column} for i in range(k)]
        directions = np.delete(np.eye(model.dimension), indices, axis=1)
        start = maximize_newton(objective, result.theta, directions=directions, max_iterations=3)
        if is_plausible(family, start.theta, sentinel_rows):
            candidate = approach_maximum(model, start.theta)
            if candidate.converged and candidate.quadratic.value > result.quadratic.value:
                result, fixed = candidate, fixed - {column}
    return result


def find_initial_point(model: Model) -> OptimizeResult:
    """With the row prior from the start, a covariate outlier could create a false mode."""
    for start in compute_starting_points(model):
        result = approach_maximum(model, start)
        if result.quadratic.is_finite:
            # A search that stalled on an outlier's tail ends with almost no predicted gain.
            return _escape_sentinel_values(model, result) if result.decrement < 1e-9 else result
    raise ConvergenceError(
        f"No coefficients were found that give every row a valid mean under the "
        f"{model.family.link.name} link. Check the offset, add an intercept, or use another link."
    )
