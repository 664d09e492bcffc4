"""Posterior predictive checks: discrepancies of the data beside those of replicated data."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import special

from ..arrays import Array
from ..blocks import Block, combine_results, parallel_map
from ..errors import InputError
from ..families import Family, Rows
from ..inference import Estimation
from ..inference.intervals import compute_equal_tailed
from ..model import compute_predictors
from ..model.likelihood import CHUNK_CELLS
from .mixed.predictor import build_predictor

GROUP_COUNT = 10
MIN_SCALED_COUNT = 5 * GROUP_COUNT
"""With fewer observations, the groups cannot separate over-dispersion from misfit in the mean."""
MAX_REPLICATES, MIN_REPLICATES, REPLICATED_VALUES = 1000, 20, 1_500_000
MAX_OBSERVATIONS = 1_000_000_000
CALIBRATION_DRAW_COUNT = 200


class Discrepancy(NamedTuple):
    observed: float
    replicated: float
    lower: float
    upper: float
    p_value: float
    """The probability that a replicate's discrepancy is at least the data's."""


def compute_fitted_means(family: Family, theta: Array, block: Block) -> Array:
    """(levels, n) for a categorical outcome, and otherwise (1, n)."""
    return np.atleast_2d(family.mean(compute_predictors(family, block, theta), block.rows))


def compute_grouping_values(family: Family, theta: Array, block: Block, is_label: bool) -> Array:
    """The fitted values that order the rows into calibration groups.

    An event shortens its own follow-up time, so with `is_label` the groups must ignore exposure.
    """
    means = compute_fitted_means(family, theta, block)
    return means / block.rows.exposure if is_label else means


def encode_outcome(family: Family, y: Array) -> Array:
    """The outcome in the shape of `compute_fitted_means`."""
    if not family.categorical:
        return y[None]
    return np.arange(len(family.levels)).reshape(-1, *[1] * y.ndim) == y


def _compute_group_edges(means: Array, block: Block) -> Array:
    """Between deciles of the observations, for each row of `means`. Ties share a group."""
    weights = np.broadcast_to(block.rows.copies, block.n)
    probabilities = np.arange(1, GROUP_COUNT) / GROUP_COUNT
    edges = np.quantile(means, probabilities, 1, method="inverted_cdf", weights=weights).T
    return edges + 1e-9 * np.abs(edges)


def compute_calibration(estimation: Estimation, block: Block, is_label: bool) -> list[Array]:
    """For each level, the calibration groups' fitted means, observed means and standard errors."""
    predictor = build_predictor(estimation)
    family, theta, block = predictor.family, predictor.theta, predictor.extend_block(block)
    rows, means = block.rows, compute_fitted_means(family, theta, block)
    if not np.array_equal(theta, predictor.typical_theta):
        # The mean at each group's average effect is biased by Jensen's inequality.
        draws = predictor.draws[:: max(len(predictor.draws) // CALIBRATION_DRAW_COUNT, 1)]
        means = reduce(np.add, (compute_fitted_means(family, d, block) for d in draws)) / len(draws)
    variances = np.atleast_2d(family.variance(compute_predictors(family, block, theta), rows))
    weights, results = np.broadcast_to(rows.copies * rows.weight, block.n), []
    keys = compute_grouping_values(family, predictor.typical_theta, block, is_label)
    outcomes, all_edges = encode_outcome(family, rows.y), _compute_group_edges(keys, block)
    by_level = all_edges, keys, means, outcomes, variances * rows.weight
    for edges, key, *values in zip(*by_level, strict=True):
        groups = np.unique(np.searchsorted(edges, key), return_inverse=True)[1]
        total = np.bincount(groups, weights)
        expected, observed, variance = (np.bincount(groups, weights * v) / total for v in values)
        results.append(np.array([expected, observed, np.sqrt(variance / total)]))
    return results


@dataclass(frozen=True)
class _Replication:
    family: Family
    theta: Array
    key_theta: Array
    """It orders the rows. A group's effect depends on its rows' outcomes, so it is omitted."""
    draws: Array
    edges: Array
    """Of the groups of similar fitted values, for each level."""
    is_label: bool
    seed: int

    def __call__(self, block: Block) -> tuple[Array, Array, Array]:
        """Sums of powers, (2, 6, draws), then of residuals and variances by group; data first."""
        ends = np.cumsum(np.broadcast_to(block.rows.copies, block.n)).astype(np.int64)
        size, unindexed = max(2 * CHUNK_CELLS // len(self.draws), 1), replace(block, positions=None)
        seed, total = int(block.create_rng(self.seed).integers(2**63)), int(ends[-1])

        def sum_chunk(start: int) -> tuple[Array, Array, Array]:
            indices = np.searchsorted(ends, np.arange(start, min(start + size, total)), "right")
            return self._sum_rows(unindexed.take(indices), np.random.default_rng([seed, start]))

        return reduce(combine_results, parallel_map(sum_chunk, range(0, total, size)))

    def _sum_rows(self, block: Block, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        family, rows = self.family, block.rows.single()
        u = compute_predictors(family, block, self.draws)
        at_mode = compute_predictors(family, block, self.theta)
        keys = compute_grouping_values(family, self.key_theta, block, self.is_label)
        groups = np.array([*map(np.searchsorted, self.edges, keys, strict=True)])
        # Each row counts by its precision, so that grouped and single rows agree.
        row_weights = np.reshape(rows.weight, (-1, 1))
        membership = (groups[..., None] == np.arange(GROUP_COUNT)) * row_weights
        means = family.mean(u, rows).reshape(len(keys), len(self.draws), -1)
        variance = np.atleast_2d(family.variance(at_mode, rows)) * rows.weight
        powers, residual_sums = [], []
        for y in (rows.y[None], family.sample(rng, u, rows)):
            residual_sums.append((encode_outcome(family, y) - means) @ membership)
            powers.append(self._sum_powers(u, replace(rows, y=y), groups[0] >= GROUP_COUNT // 2))
        variance_sums = np.einsum("ln,lng->lg", variance, membership)
        return np.array(powers), np.array(residual_sums), variance_sums

    def _sum_powers(self, u: list[Array], rows: Rows, upper: Array) -> Array:
        family, sums = self.family, np.zeros((6, len(self.draws)))
        if family.categorical:
            return sums
        if family.discrete:
            squares = family.pearson_residual(u, rows) ** 2
            weights = rows.weight**2 * family.variance(u, rows)
            sums[1:4] = squares.sum(-1), (weights * squares).sum(-1), weights.sum(-1)
            sums[4] = np.count_nonzero(rows.y == 0, axis=-1)
            return sums
        r = family.deviance_residual(u, rows) / np.sqrt(family.pearson_scale(u))
        square = r * r
        sums[:4] = [power.sum(-1) for power in (r, square, square * r, square * square)]
        sums[4], sums[5] = square @ upper, np.count_nonzero(upper)
        return sums


def _compute_shape_statistics(powers: Array, count: float) -> dict[str, Array]:
    """Of the residuals, for the data and the replicates: each (2, draws)."""
    mean, second, third, fourth, upper, above = powers.swapaxes(0, 1) / count
    variance = second - mean**2
    return {
        "skewness": (third - 3 * mean * second + 2 * mean**3) / variance**1.5,
        "kurtosis": (fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4) / variance**2,
        "spread": np.sqrt(upper / above / ((second - upper) / (1 - above))),
    }


def compare_discrepancies(pair: Array, is_skewed: bool = False) -> Discrepancy:
    observed, replicated = pair
    differences, bounds = replicated - observed, compute_equal_tailed(replicated, 0.95)
    p_value = np.mean(differences > 0) + np.mean(differences == 0) / 2
    if len(differences) < 200 and differences.any():  # too few to count, but each sums many rows
        differences = np.cbrt(replicated) - np.cbrt(observed) if is_skewed else differences
        p_value = special.stdtr(len(differences) - 1, differences.mean() / differences.std(ddof=1))
    return Discrepancy(np.median(observed), np.median(replicated), *bounds, p_value)  # type: ignore[call-arg]


def compute_discrepancies(
    estimation: Estimation, count: float, is_label: bool
) -> tuple[dict[str, Discrepancy], int]:
    """The checks that suit the family, and the number of replicates. `count` is observations."""
    if count > MAX_OBSERVATIONS:
        raise InputError(
            f"check() replicates each observation, and its limit is {MAX_OBSERVATIONS:,}."
        )
    model, family, rng = estimation.model, estimation.model.family, estimation.create_rng("check")
    size = int(np.clip(REPLICATED_VALUES // count, MIN_REPLICATES, MAX_REPLICATES))
    predictor = build_predictor(estimation)
    draws = predictor.draws[rng.permutation(len(predictor.draws))[:size]]
    pilot_rows, key_theta = predictor.extend_block(model.pilot_rows), predictor.typical_theta
    keys = compute_grouping_values(family, key_theta, pilot_rows, is_label)
    edges, seed = _compute_group_edges(keys, pilot_rows), int(rng.integers(2**63))
    replication = _Replication(family, predictor.theta, key_theta, draws, edges, is_label, seed)
    powers, residual_sums, variances = predictor.extend_source(model.source).sum(replication)
    squares = residual_sums**2 / np.where(variances > 0, variances, np.inf)[:, None]
    results = {"calibration": squares.sum((1, 3))}
    if not family.discrete:
        results |= _compute_shape_statistics(powers, count)
    elif not is_label:
        dispersion, calibration = powers[:, 1] / count, results["calibration"]
        if count >= MIN_SCALED_COUNT:  # so that over-dispersion is not reported as a wrong mean
            # A wrong mean inflates Pearson's estimate through the rows of least variance, which
            # the variance-weighted estimate discounts.
            scale = np.fmin(dispersion, powers[:, 2] / powers[:, 3])
            calibration = calibration / np.maximum(scale, 1)
        zeros = powers[:, 4] / count
        results = {"dispersion": dispersion, "zeros": zeros, "calibration": calibration}
    usable = {name: pair for name, pair in results.items() if not np.isnan(pair).all()}
    compared = {k: compare_discrepancies(pair, k == "calibration") for k, pair in usable.items()}
    return compared, len(draws)


def replicate_outcomes(estimation: Estimation, block: Block, max_count: int) -> tuple[Rows, Array]:
    """Up to `max_count` of the block's observations, and 100 replicates of their outcomes."""
    family, rng = estimation.model.family, estimation.create_rng("plot")
    copies = np.broadcast_to(block.rows.copies, block.n)
    if copies.sum() > max_count:
        copies = rng.multinomial(max_count, copies / copies.sum())
    predictor = build_predictor(estimation)
    indices = np.repeat(np.arange(block.n), copies.astype(np.intp))
    block = predictor.extend_block(block).take(indices)
    predictors = compute_predictors(family, block, predictor.draws[:100])
    return block.rows, family.sample(rng, predictors, block.rows)
