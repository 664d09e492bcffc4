"""Least squares over row blocks: the base of the closed form and the generalized ANOVA."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ...arrays import Array, PerRow
from ...blocks import Block, Source
from ...blocks.solve import compute_inverse_factor, solve
from ...families import Family
from ...model import Model
from ...model.model import get_projection_weights

MAX_REFINEMENT_PASSES = 8

type Response = Callable[[Block], tuple[Array, PerRow]]
"""A block's values, (m, n), and weights. The first k values are regressed; the rest averaged."""


@dataclass(frozen=True)
class Projection:
    """Sums of squares are k x k matrices; `pool_squares` makes one number of each."""

    coefficients: Array
    """(k, p), in the model's basis."""
    extras: Array
    gram: Array
    """X'WX, where W holds frequency weights, and variance weights if they are precisions."""
    factor: Array
    """L with L L' the (pseudo-)inverse of `gram`."""
    error: Array
    total: Array
    centred_total: Array
    count: float
    """Observations, with frequency weights."""
    metric: Array

    @property
    def theta(self) -> Array:
        return np.concatenate([self.coefficients.ravel(), self.extras])

    def pool_squares(self, matrix: Array) -> float:
        return max(float(np.vdot(self.metric, matrix)), 0.0)


def compute_row_modes(family: Family, block: Block) -> tuple[Array, PerRow]:
    """h(y) less any offset, (m, n), with each row's weight."""
    modes = np.atleast_2d(family.row_mode(block.rows))
    if isinstance(block.offset, np.ndarray):
        modes = np.concatenate([modes[:1] - block.offset, modes[1:]])
    return modes, get_projection_weights(family, block)


def solve_block_least_squares(block: Block, values: Array, weights: PerRow) -> Array:
    """(k, p)."""
    return solve(block.X.gram(weights), block.X.tdot(values * weights).T).T


class _Sums(NamedTuple):
    """Weighted sums of residuals from a guess, and of deviations from a provisional mean."""

    gram: Array
    score: Array
    residual_squares: Array
    deviations: Array
    deviation_squares: Array
    weight: float
    observation_count: float


def _sum_block(response: Response, guess: Array, provisional_mean: Array, block: Block) -> _Sums:
    values, weights = response(block)
    k, row_weights = len(guess), np.broadcast_to(weights, block.n)
    residuals, deviations = values[:k] - block.X.dot(guess), values - provisional_mean[:, None]
    weighted = residuals * weights
    return _Sums(
        block.X.gram(weights),
        block.X.tdot(weighted),
        weighted @ residuals.T,
        deviations @ row_weights,
        (deviations[:k] * weights) @ deviations[:k].T,
        row_weights.sum(),
        block.rows.count,
    )


def project(
    model: Model, response: Response | None = None, source: Source | None = None
) -> Projection:
    """Regress h(y), or another response, on X in one pass.

    The pass sums residuals from a fit to the pilot rows, so that a close fit loses no digits to
    cancellation. It is repeated if that fit proves poor, as it is when they lack an outlier.
    """
    response = response or partial(compute_row_modes, model.family)
    k, (values, weights) = model.family.n_predictors, response(model.pilot_rows)
    guess, mean = solve_block_least_squares(model.pilot_rows, values[:k], weights), values.mean(1)
    for _ in range(MAX_REFINEMENT_PASSES):
        sums = (source or model.source).sum(partial(_sum_block, response, guess, mean))
        explained = sums.score @ (factor := compute_inverse_factor(sums.gram))
        guess, error = guess + explained @ factor.T, sums.residual_squares - explained @ explained.T
        floor = 1e-28 * sums.deviation_squares.trace()
        if not sums.residual_squares.trace() > 1e4 * max(error.trace(), floor):
            break
    mean = mean + sums.deviations / sums.weight
    deviations, count = sums.deviations[:k], sums.observation_count
    centred = sums.deviation_squares - np.outer(deviations, deviations) / sums.weight
    total = centred + sums.weight * np.outer(mean[:k], mean[:k])
    metric = model.family.predictor_metric
    return Projection(guess, mean[k:], sums.gram, factor, error, total, centred, count, metric)
