"""Split the rows into those that a Taylor surrogate approximates and those that stay exact."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...arrays import Array
from ...blocks import Block, Source
from ...blocks.block import join_blocks
from ...families import Family
from ...model.leverage import compute_relative_sd
from ...model.likelihood import (
    compute_predictor_covariance,
    compute_predictors,
    expand_block,
    get_designs,
    get_parameter_slices,
)
from ...model.quadratic import Quadratic
from ..problem import SamplingProblem
from .cells import SkewedCells
from .control_variate import SubsampledModel
from .subsample import get_max_subset_size

EXACT_ROW_THRESHOLDS = (0.7, 0.4, 0.22, 0.12)
"""In turn, the relative sd above which a row stays exact."""
MIN_EXACT_ROWS = 50
"""Once any row must be exact, this many cost little more."""


@dataclass(frozen=True)
class RowSplit:
    approximated: Source
    row_sum: Quadratic
    """The sum over the approximated rows at the centre."""
    exact: Block | None = None


@dataclass(frozen=True)
class _RowUncertainty:
    """Each row's relative sd, apart from what a profiled cell accounts for."""

    family: Family
    centre: Array
    covariance: Array
    cells: SkewedCells
    precomputed: Array | None = None
    """For every row, if they are in memory."""

    def get_sds(self, block: Block) -> Array:
        if self.precomputed is None:
            return self._compute_sds(block)
        return block.select_own_values(self.precomputed)

    def precompute(self, source: Source) -> _RowUncertainty:
        if not source.in_memory:
            return self
        parts = source.sum(lambda block: [self._compute_sds(block)])
        return replace(self, precomputed=np.concatenate(parts))

    def _compute_sds(self, block: Block, min_fraction: float = 0.1) -> Array:
        """A profile fits a very sparse cell poorly, so `min_fraction` of its variance stays."""
        family = self.family
        covariance = compute_predictor_covariance(block.X, family.n_predictors, self.covariance)
        variance, explained = covariance[0][0], self.cells.compute_explained_variance(block)
        covariance[0][0] = np.maximum(np.abs(variance - explained), min_fraction * variance)
        u = compute_predictors(family, block, self.centre)
        sds = compute_relative_sd(family, u, covariance)
        designs = get_designs(family, block)
        for X, indices in [*zip(designs, get_parameter_slices(designs), strict=True)][
            len(covariance) :
        ]:
            if X:  # a log dispersion or a log odds, whose length scale is 1
                sds = np.fmax(
                    sds, X.compute_quadratic_forms(self.covariance[indices, indices]) ** 0.5
                )
        return sds

    def count_above_thresholds(self, block: Block) -> Array:
        return np.count_nonzero(np.less.outer(EXACT_ROW_THRESHOLDS, self.get_sds(block)), axis=1)

    def count_isolated(self, block: Block) -> int:
        """The rows that are very uncertain by themselves, and not through their cells."""
        return int(np.count_nonzero(self._compute_sds(block, 0) > EXACT_ROW_THRESHOLDS[0]))

    def gather_above(self, threshold: float, block: Block) -> list[Block]:
        return block.gather(np.flatnonzero(self.get_sds(block) > threshold))

    def remove_above(self, threshold: float, block: Block) -> Block:
        if len(kept := np.flatnonzero(~(self.get_sds(block) > threshold))):
            return block if len(kept) == block.n else block.take(kept)
        return block.take(np.zeros(1, np.intp)).reweight(np.zeros(1))  # a block cannot be empty


def _discount_exact_rows(
    problem: SamplingProblem, uncertainty: _RowUncertainty
) -> _RowUncertainty | None:
    """Under a link with power tails, uncertain rows hardly constrain the posterior.

    So rows are judged by the covariance that the others give, until few more become exact.
    """
    source, whitening, previous_count = problem.mode.source, problem.whitening, 0
    while (count := source.sum(uncertainty.count_above_thresholds)[1]) > 1.1 * previous_count:
        if count > get_max_subset_size(source):
            return None
        exact = join_blocks(source.sum(partial(uncertainty.gather_above, EXACT_ROW_THRESHOLDS[1])))
        _, curvature = whitening.whiten(expand_block(uncertainty.family, whitening.centre, exact))
        fractions, axes = np.linalg.eigh(curvature)
        factor = whitening.factor @ axes / np.sqrt((1 - fractions).clip(1e-8, 1))
        uncertainty, previous_count = replace(uncertainty, covariance=factor @ factor.T), count
    return uncertainty


def generate_splits(
    problem: SamplingProblem, cells: SkewedCells, coreset_size: float
) -> Iterator[RowSplit | None]:
    """Splits with more and more exact rows. None says that a coreset would now be quicker."""
    model, mode, factor = problem.model, problem.mode, problem.whitening.factor
    family, source, previous_count = model.family, mode.source, -1
    if (mode.max_relative_sd or np.inf) <= EXACT_ROW_THRESHOLDS[0]:
        yield RowSplit(source, mode.row_sum)
        previous_count = 0
    uncertainty = _RowUncertainty(family, mode.centre, factor @ factor.T, cells)
    if not family.link.has_moments and source.sum(uncertainty.count_isolated):
        # A subsample chose its rows by the narrower covariance.
        is_subsampled = isinstance(model, SubsampledModel)
        if is_subsampled or not (discounted := _discount_exact_rows(problem, uncertainty)):
            return
        uncertainty = discounted
    uncertainty = uncertainty.precompute(source)
    counts, max_count = source.sum(uncertainty.count_above_thresholds), get_max_subset_size(source)
    min_count = min(max(MIN_EXACT_ROWS, source.n / 200), max_count)
    # So many very uncertain rows mean a poor surrogate. The bound was fitted to timings.
    if counts[0] > model.dimension**2.5 / 9:
        yield None
    next_counts = [*counts[1:], source.n]
    for threshold, count, next_count in zip(EXACT_ROW_THRESHOLDS, counts, next_counts, strict=True):
        if count and next_count <= min_count:
            continue
        if count > coreset_size:
            yield None
        if count > max_count:
            break
        if count == 0 and previous_count < 0:
            yield RowSplit(source, mode.row_sum)
        elif count > max(previous_count, 0):
            exact = join_blocks(source.sum(partial(uncertainty.gather_above, threshold)))
            row_sum = mode.row_sum.minus(expand_block(family, mode.centre, exact))
            approximated = source.transform(partial(uncertainty.remove_above, threshold))
            yield RowSplit(approximated, row_sum, exact)
        previous_count = max(previous_count, count)
    yield None
