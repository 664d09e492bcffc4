"""A Bayesian coreset: a few weighted rows whose terms beyond the quadratic match those of all.

With few events among many rows, most rows are uncertain though none matters by itself. The weights
are fitted to the exact gradients at points across the posterior (Campbell & Broderick 2019).
"""

from functools import partial, reduce
from itertools import product
from typing import NamedTuple

import numpy as np

from ...arrays import Array, map_rows, to_float32
from ...blocks import Block
from ...blocks.block import join_blocks
from ...blocks.solve import solve_nonnegative
from ...blocks.source import combine_results
from ...families import Family
from ...model.likelihood import (
    compute_predictor_covariance,
    compute_predictors,
    map_draw_chunks,
    sum_gradients,
    sum_over_tiles,
)
from ...model.whitened import WhiteningTransform
from ..problem import SamplingProblem

RIDGE_PENALTY = 1e-4
"""How strongly the fitted weights are shrunk toward the sampling weights."""
MIN_POINT_WEIGHT = 1e-6
"""Below it a point is dropped, since its terms may have overflowed."""


class RemainderGradients(NamedTuple):
    """What all rows add to the gradient beyond their quadratic, at some points in z."""

    z: Array
    gradients: Array
    row_squares: Array
    """Each row's sum of squares of its own contribution."""

    def merge(self, other: RemainderGradients) -> RemainderGradients:
        z, gradients = np.vstack([self.z, other.z]), np.vstack([self.gradients, other.gradients])
        return RemainderGradients(z, gradients, self.row_squares + other.row_squares)


class _RowRemainders:
    """Some rows' derivatives in each of `u`, less those of their quadratics, in float32."""

    def __init__(self, family: Family, whitening: WhiteningTransform, block: Block) -> None:
        u = compute_predictors(family, block, whitening.centre)
        gradients, curvatures = family.derivatives(u, block.rows, block.share)
        self.family, self.factor = family, whitening.factor
        self.u, self.gradients, *self.curvatures = (
            [map_rows(to_float32, entry) for entry in row] for row in (u, gradients, *curvatures)
        )
        rows, share = block.cast_observations(np.float32)
        self.block = Block(block.X.astype(np.float32).densify_narrow_factors(), rows, share=share)

    def evaluate(self, z: Array) -> list[Array]:
        block = self.block
        steps = compute_predictors(self.family, block, to_float32(z @ self.factor.T))
        u = list(map(np.add, steps, self.u, strict=True))
        gradients = self.family.derivatives(u, block.rows, block.share, False)[0]
        remainders = list(map(np.subtract, gradients, self.gradients, strict=True))
        for i, j in product(range(len(steps)), repeat=2):
            remainders[i] += self.curvatures[max(i, j)][min(i, j)] * steps[j]
        return remainders


def _compute_point_weights(z: Array, remainders: Array) -> Array:
    """A point with a huge gradient has no posterior mass, and must not dominate the fit."""
    gradients = remainders - z
    return np.nan_to_num(1 / (1 + np.vecdot(gradients, gradients) / (2 * z.shape[1])))


def _sum_block_remainders(
    family: Family, whitening: WhiteningTransform, z: Array, row_count: int, block: Block
) -> tuple[Array, list[Array]]:
    """The block's own gradient, scaled up to `row_count` rows, gives the points' weights."""
    k, covariance = family.n_predictors, whitening.factor @ whitening.factor.T
    rows = _RowRemainders(family, whitening, block)

    def sum_chunk(chunk: slice) -> tuple[list[Array], Array]:
        remainders = rows.evaluate(z[chunk])
        gradients = sum_gradients(family, rows.block, remainders) @ whitening.factor
        weights = to_float32(_compute_point_weights(z[chunk], gradients * (row_count / block.n)))
        for values in remainders:
            values *= values
            values[weights < MIN_POINT_WEIGHT] = 0
        return [gradients], np.array([weights @ values for values in remainders])

    gradients, squares = reduce(combine_results, map_draw_chunks(sum_chunk, len(z), block))
    variances = [row[-1] for row in compute_predictor_covariance(block.X, k, covariance)]
    variances += covariance.diagonal()[k * block.X.width :].tolist()
    return np.vstack(gradients), [sum(map(np.multiply, squares, variances, strict=True))]


def compute_remainder_gradients(problem: SamplingProblem, z: Array) -> RemainderGradients:
    """One pass."""
    source = problem.mode.source
    compute = partial(_sum_block_remainders, problem.model.family, problem.whitening, z, source.n)
    gradients, row_squares = source.sum(partial(sum_over_tiles, compute))
    is_kept = _compute_point_weights(z, gradients) > MIN_POINT_WEIGHT
    return RemainderGradients(z[is_kept], gradients[is_kept], np.concatenate(row_squares))


def compute_inclusion_probabilities(size: int, scores: Array) -> Array:
    """Proportional to the scores, but at most 1, and with a sum of about `size`."""
    rate = size / scores.sum()
    for _ in range(8):  # items that are certain leave more of the sum for the others
        is_uncertain = rate * scores < 1
        rate, previous = (size - np.count_nonzero(~is_uncertain)) / (scores @ is_uncertain), rate
        if rate < 1.002 * previous:
            break
    return np.fmin(rate * scores, 1)


def select_systematic(probabilities: Array) -> Array:
    """A mask of the items in a systematic sample."""
    return (np.diff(np.floor(np.cumsum(probabilities) + 0.5), prepend=0) > 0) | (probabilities == 1)


def _gather_selected(is_selected: Array, block: Block) -> list[Block]:
    return block.gather(np.flatnonzero(block.select_own_values(is_selected)))


def _build_normal_equations(
    problem: SamplingProblem, target: RemainderGradients, block: Block
) -> tuple[Array, Array]:
    """For the weights with which the block's rows best match the target gradients."""
    family, factor = problem.model.family, problem.whitening.factor
    k, p = family.n_predictors, block.X.width
    scale = np.sqrt(_compute_point_weights(target.z, target.gradients))[:, None]
    rows = _RowRemainders(family, problem.whitening, block)
    remainders = [values * scale for values in rows.evaluate(target.z)]
    directions = [block.X.dot(factor[j * p : (j + 1) * p].T) for j in range(k)]
    directions += [np.outer(row, np.ones(block.n)) for row in factor[k * p :]]
    pairs = list(zip(remainders, directions, strict=True))
    products = ((a.T @ b) * (x.T @ y) for (a, x), (b, y) in product(pairs, repeat=2))
    gram: Array = reduce(np.add, products)
    return gram, np.sum([np.vecdot(scale * target.gradients @ x, a, axis=0) for a, x in pairs], 0)


def build_coreset(problem: SamplingProblem, target: RemainderGradients, size: int) -> Block:
    """Up to `size` rows. Weights are positive, since a negative one could leave no upper bound."""
    scores = np.fmin(np.sqrt(target.row_squares) + 1e-12, 1e6)
    probabilities = compute_inclusion_probabilities(size, scores)
    is_selected = select_systematic(probabilities)
    block = join_blocks(problem.mode.source.sum(partial(_gather_selected, is_selected)))
    block = block.reweight(1 / (probabilities := probabilities[is_selected]))
    gram, moments = _build_normal_equations(problem, target, block)
    # Each weight's factor is shrunk toward 1, by about the inverse of its sampling variance.
    ridge = RIDGE_PENALTY * gram.trace() / block.n / (1 - probabilities + 0.1 * probabilities**2)
    gram[np.diag_indices(block.n)] += ridge
    kept, factors = solve_nonnegative(gram, moments + ridge)
    return block.take(kept).reweight(factors) if len(kept) else block
