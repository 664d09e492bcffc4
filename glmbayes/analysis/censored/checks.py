"""Checks for a censored outcome, from residuals whose mean is zero however rows are censored.

Replicated outcomes would need a model of the censoring. Instead, at each posterior draw, a sum of
residuals is replicated by giving each a standard normal multiplier (Lin, Wei & Ying 1993).
"""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from ...arrays import Array
from ...blocks import Block, combine_results
from ...families import RowParameters, Rows
from ...families.censored import CensoredFamily
from ...inference import Estimation
from ...model import compute_predictors
from ...model.likelihood import split_draws
from ..checks import (
    GROUP_COUNT,
    MAX_REPLICATES,
    MIN_REPLICATES,
    REPLICATED_VALUES,
    Discrepancy,
    compare_discrepancies,
)
from ..mixed.predictor import build_predictor

NAMES = ("calibration", "spread", "distribution")
MIN_GROUP_EVENTS = 10
OPEN_BOUND_WEIGHT = 1e-3
"""In the quantiles that divide time. Such rows decide them only if there are hardly any others."""


def _compute_martingale_residuals(
    family: CensoredFamily, u: RowParameters, rows: Rows, edges: Array
) -> Array:
    """(range, draw, row): events less exposure in each range of the cumulative hazard.

    For a row with two bounds, it is the expectation given those bounds.
    """
    lower, upper = (-family.compute_log_survival(u, bound) for bound in family.get_bounds(rows))
    starts, ends = np.append(0, edges)[:, None, None], np.append(edges, np.inf)[:, None, None]
    at_lower, at_upper = (starts - hazard.clip(starts, ends) for hazard in (lower, upper))
    gap = upper - lower
    is_exact = gap < 1e-9
    odds = np.exp(-gap) / -np.expm1(-np.maximum(gap, 1e-9))
    has_event = (lower >= starts) & (lower < ends)
    return at_lower + np.where(is_exact, has_event, odds * (at_lower - at_upper))


@dataclass(frozen=True)
class _ResidualSums:
    family: CensoredFamily
    draws: Array
    key_theta: Array
    predictor_edges: Array
    hazard_edges: Array
    seed: int

    def __call__(self, block: Block) -> tuple[Array, ...]:
        """For each of `NAMES`, (3, group, draw): the sums, their replicates and their variances."""
        rng, block = block.create_rng(self.seed), replace(block, positions=None)
        chunks = split_draws(block.n, len(self.draws))
        return reduce(combine_results, (self._sum_rows(block.take(rows), rng) for rows in chunks))

    def _sum_rows(self, block: Block, rng: np.random.Generator) -> tuple[Array, ...]:
        family, rows, count = self.family, block.rows.single(), len(self.predictor_edges) + 1
        u = compute_predictors(family, block, self.draws)
        keys = compute_predictors(family, block, self.key_theta)[0]
        groups = np.searchsorted(self.predictor_edges, keys)
        location, scale = family.derivatives(u, rows, 0.0, False)[0]
        residuals = (
            location * np.exp(u[1]) * (groups == np.arange(count)[:, None, None]),
            scale[None] * np.where(groups < count // 2, -1, 1),
            _compute_martingale_residuals(family, u, rows, self.hazard_edges),
        )
        copies = np.broadcast_to(block.rows.copies, block.n)
        multipliers = np.sqrt(copies) * rng.standard_normal(location.shape)
        return tuple(
            np.array([r @ copies, np.vecdot(r, multipliers), r**2 @ copies]) for r in residuals
        )


def compute_censored_discrepancies(
    family: CensoredFamily, estimation: Estimation
) -> tuple[dict[str, Discrepancy], int]:
    """Chi-square statistics over groups of equal information, and the number of replicates."""
    model, rng = estimation.model, estimation.create_rng("check")
    predictor = build_predictor(estimation)
    size = int(np.clip(REPLICATED_VALUES // model.source.n, MIN_REPLICATES, MAX_REPLICATES))
    draws = predictor.draws[rng.permutation(len(predictor.draws))[:size]]
    block = predictor.extend_block(model.pilot_rows)
    u, rows = compute_predictors(family, block, predictor.theta), block.rows
    information = family.information(u, rows)[0][0] * np.exp(2 * u[1]) * rows.copies
    event_count = information.sum() * model.source.n / block.n
    count = int(np.clip(event_count // MIN_GROUP_EVENTS, 2, GROUP_COUNT))

    def compute_edges(values: Array, weights: Array) -> Array:
        edges = np.quantile(
            values, np.arange(1, count) / count, method="inverted_cdf", weights=weights
        )
        return edges + 1e-9 * np.abs(edges)

    sum_residuals = _ResidualSums(
        family,
        draws,
        predictor.typical_theta,
        compute_edges(compute_predictors(family, block, predictor.typical_theta)[0], information),
        compute_edges(
            -family.compute_log_survival(u, family.row_mode(rows)),
            np.where(rows.censoring[0], OPEN_BOUND_WEIGHT, 1) * rows.copies,
        ),
        int(rng.integers(2**63)),
    )
    sums = predictor.extend_source(model.source).sum(sum_residuals)
    return {
        name: compare_discrepancies((each[:2] ** 2).sum(1) / each[2].mean(0), is_skewed=True)
        for name, each in zip(NAMES, sums, strict=True)
    }, len(draws)
