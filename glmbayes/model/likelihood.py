"""Between parameters and rows: each row's predictors, and sums over rows of its derivatives.

A family's `u` has one entry for each distributional parameter: a linear predictor, or an extra that
all rows share. A leading axis of `theta`, where there is one, is draws.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import accumulate, pairwise

import numpy as np

from ..arrays import Array, FloatType, PerRow
from ..blocks import Block, Matrix, Source, parallel_map
from ..blocks.block import split_evenly
from ..blocks.source import combine_results
from ..families import Family
from ..families.curvature import Curvature, FactoredCurvature, apply_matrix
from ..families.rows import sum_over_rows
from .quadratic import Objective, Quadratic

CHUNK_CELLS = 2**16
"""Draws times rows in one array, small enough to stay in the CPU cache."""
TILE_ROWS = 2**14
"""The most rows that are evaluated at many points at once."""
MIN_PLAUSIBLE_LOG_LIKELIHOOD = -1e3
"""For one row. Below it, Newton's method cannot recover in a useful number of steps."""


def get_designs(family: Family, block: Block) -> Sequence[Matrix | None]:
    """The design matrix of each entry of `u`; None for an extra that all rows share."""
    return (block.X,) * family.n_predictors + (block.extra_designs or (None,) * family.n_extras)


def get_parameter_slices(designs: Sequence[Matrix | None]) -> list[slice]:
    """The part of `theta` for each of `get_designs`."""
    bounds = accumulate((X.width if X else 1 for X in designs), initial=0)
    return [slice(*pair) for pair in pairwise(bounds)]


def compute_predictors(family: Family, block: Block, theta: Array) -> list[Array]:
    """The family's `u`, offset included. It stops early if `theta` lacks the extras."""
    u: list[Array] = []
    start = 0
    for X in get_designs(family, block):
        if start == theta.shape[-1]:
            break
        values = theta[..., start : (start := start + (X.width if X else 1))]
        u.append(X.dot(values) if X else values.astype(u[0].dtype, copy=False))
    if isinstance(offset := block.offset, np.ndarray):
        for j in range(family.n_predictors):
            u[j] += offset[j] if offset.ndim > 1 else offset
    return u


def compute_relative_changes(family: Family, block: Block, theta: Array, step: Array) -> Array:
    """How far `step` moves each row, in units of its curvature's length scale."""
    k, p = family.n_predictors, block.X.width
    changes = np.abs(block.X.dot(step[: k * p].reshape(k, p)))
    changes /= family.compute_reach(compute_predictors(family, block, theta))
    return changes.max(0).clip(np.abs(step[k * p :]).max(initial=0), np.inf)


def is_plausible(family: Family, theta: Array, block: Block) -> bool:
    values = family.log_likelihood(compute_predictors(family, block, theta), block.rows)
    return bool(np.all(values > MIN_PLAUSIBLE_LOG_LIKELIHOOD))


def _broadcast_rows(values: PerRow, row_count: int) -> Array:
    return values if np.shape(values)[-1:] == (row_count,) else values * np.ones(row_count)


def _sum_rows(values: PerRow, row_count: int) -> Array:
    """The sum over the last axis, which is kept. One value there stands for every row."""
    values = np.atleast_1d(values)
    return values.sum(-1, keepdims=True) if values.shape[-1] == row_count else values * row_count


def sum_gradients(family: Family, block: Block, gradients: Sequence[PerRow]) -> Array:
    """The chain rule from each row's derivatives in `u` to the gradient in `theta`."""
    n = block.n
    parts = [
        X.tdot(_broadcast_rows(values, n)) if X else _sum_rows(values, n)
        for X, values in zip(get_designs(family, block), gradients, strict=False)
    ]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, -1)


def _cross_product(left: Matrix | None, right: Matrix | None, weights: Array) -> Array:
    """left' diag(weights) right, where None is a column of ones."""
    if left is None:
        return right.tdot(weights) if right else weights.sum()
    if right is None:
        return left.tdot(weights)[:, None]
    return left.gram(weights) if left is right else right.tdot(left.columns() * weights)


def _sum_factored_curvatures(X: Matrix, curvatures: FactoredCurvature) -> Array:
    """The extras' block is linear in the terms, so they are summed over rows first."""
    weights, terms, p = curvatures.weights, curvatures.terms, X.width
    first_column = apply_matrix(weights[0], terms)
    total = np.empty((p + len(weights) - 1,) * 2)
    total[:p, :p], total[p:, :p] = X.gram(first_column[0]), X.tdot(first_column[1:])
    total[:p, p:], total[p:, p:] = total[p:, :p].T, weights[1:, 1:] @ terms.sum(1, float)
    return total


def sum_curvatures(family: Family, block: Block, curvatures: Curvature) -> Array:
    """The same for a symmetric matrix on each row, of which only the lower triangle is read."""
    if len(curvatures) == 1:
        return block.X.gram(curvatures[0][0])
    if isinstance(curvatures, FactoredCurvature):
        return _sum_factored_curvatures(block.X, curvatures)
    designs = get_designs(family, block)[: len(curvatures)]
    slices = get_parameter_slices(designs)
    total = np.empty((slices[-1].stop,) * 2)
    for i, rows in enumerate(slices):
        for j, columns in enumerate(slices[: i + 1]):
            weights = _broadcast_rows(curvatures[i][j], block.n)
            total[rows, columns] = _cross_product(designs[i], designs[j], weights)
            total[columns, rows] = total[rows, columns].T
    return total


def expand_block(
    family: Family, theta: Array, block: Block, with_curvature: bool = True, with_value: bool = True
) -> Quadratic:
    """The rows' log likelihood, plus any shares of the row prior that they hold, at one point."""
    u, value = compute_predictors(family, block, theta), 0.0
    if with_value:
        value = float(sum_over_rows(family.pieces(u, block.rows, block.share), block.n))
    gradients, curvatures = family.derivatives(u, block.rows, block.share, with_curvature)
    curvature = sum_curvatures(family, block, curvatures) if with_curvature else 0.0
    return Quadratic(value, sum_gradients(family, block, gradients), curvature)


def compute_score(family: Family, theta: Array, block: Block) -> Array:
    """The gradient of the rows' log likelihood alone."""
    u = compute_predictors(family, block, theta)
    return sum_gradients(family, block, family.derivatives(u, block.rows, 0.0, False)[0])


def build_objective(family: Family, source: Source, prior: Objective | None = None) -> Objective:
    """The sum of `expand_block` over `source`, plus `prior`."""

    def expand(theta: Array) -> Quadratic:
        quadratic = source.sum(partial(expand_block, family, theta))
        return quadratic.plus(prior(theta)) if prior else quadratic

    return expand


def compute_predictor_covariance(X: Matrix, k: int, covariance: Array) -> list[list[Array]]:
    """The lower triangle of each row's covariance matrix of the mean's `k` predictors."""
    p = X.width

    def compute_entry(i: int, j: int) -> Array:
        part = covariance[i * p : (i + 1) * p, j * p : (j + 1) * p]
        return X.compute_quadratic_forms(part if i == j else (part + part.T) / 2)

    return [[compute_entry(i, j) for j in range(i + 1)] for i in range(k)]


def compute_parameter_covariance(
    family: Family, block: Block, covariance: Array
) -> list[list[PerRow]]:
    """The same for every entry of `u` whose parameters `covariance` covers."""
    k, designs = family.n_predictors, get_designs(family, block)
    lower: list[list[PerRow]] = list(compute_predictor_covariance(block.X, k, covariance))
    slices = get_parameter_slices(designs)
    for X, rows in zip(designs[k:], slices[k:], strict=True):
        if rows.stop <= len(covariance):
            columns = X.columns() if X else np.ones((1, 1))
            parts = (covariance[rows, own] for own in slices[: len(lower) + 1])
            products = (Z.dot(part) if Z else part for Z, part in zip(designs, parts, strict=False))
            lower.append([(columns * product).sum(0) for product in products])
    return lower


def split_draws(draw_count: int, row_count: int, cells: int = CHUNK_CELLS) -> list[slice]:
    """Chunks of draws whose values on `row_count` rows fit in the CPU cache."""
    size = max(cells // max(row_count, 1), 8)
    return [slice(start, start + size) for start in range(0, draw_count, size)]


def sum_over_tiles[T](function: Callable[[Block], T], block: Block) -> T:
    """The sum over parts of a block, for work on many points that would otherwise fill memory."""
    if block.n <= TILE_ROWS:
        return function(block)
    unlabelled = replace(block, groupings=(), index=None, positions=None)
    tiles = (unlabelled.take(rows) for rows in split_evenly(block.n, -(-block.n // TILE_ROWS)))
    return reduce(combine_results, map(function, tiles))


def map_draw_chunks[T](
    function: Callable[[slice], T], draw_count: int, block: Block, is_light: bool = False
) -> list[T]:
    """The results for chunks of draws, in order. Light work leaves more room in the cache."""
    cells = CHUNK_CELLS * (4 if is_light else 2)  # threads gain only on longer chunks
    # BLAS packs X anew for each chunk, which would take most of the time of a very short one.
    min_cells = min(min(block.X.width, 32) * block.n, 16 * CHUNK_CELLS)
    chunks = split_draws(draw_count, block.n, max(cells, min_cells))
    return list((map if len(chunks) < 6 else parallel_map)(function, chunks))


def evaluate_block(
    family: Family,
    centre: Array,
    points: Array,
    dtype: FloatType,
    with_value: bool,
    with_gradient: bool,
    block: Block,
) -> tuple[Array, Array]:
    """The value and gradient of `expand_block` at many points; each is 0 unless requested.

    Predictors are computed as differences from those at `centre`, so that float32 is accurate.
    """
    size = family.n_predictors * block.X.width
    offset = np.array(compute_predictors(family, block, centre[:size]), dtype)
    X = (block.X if dtype is np.float64 else block.X.astype(dtype)).densify_narrow_factors()
    extra_designs = tuple(design and design.astype(dtype) for design in block.extra_designs)
    block = replace(block, X=X, offset=offset, extra_designs=extra_designs)
    rows, share = block.cast_observations(dtype)
    differences = points - centre
    differences[:, size:] = points[:, size:]
    differences = differences.astype(dtype, copy=False)
    values = np.empty(len(points)) if with_value else np.zeros(1)
    gradients = np.empty(points.shape) if with_gradient else np.zeros(1)

    def evaluate_chunk(chunk: slice) -> None:
        u = compute_predictors(family, block, differences[chunk])
        if with_value:
            values[chunk] = sum_over_rows(family.pieces(u, rows, share), block.n)
        if with_gradient:
            row_gradients = family.compute_pooled_gradient(u, rows, share)
            gradients[chunk] = sum_gradients(family, block, row_gradients)

    is_light = dtype is np.float32 and not with_gradient
    map_draw_chunks(evaluate_chunk, len(points), block, is_light)
    return values, gradients
