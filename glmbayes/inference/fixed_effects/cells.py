"""The cells of factors and indicators whose own effects have skewed posteriors."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from ...arrays import Array, FloatType, PerRow
from ...blocks import Block, Source
from ...blocks.precision import select_dtype
from ...families import Family
from ...model.likelihood import compute_predictors, split_draws
from ..problem import SamplingProblem
from ..samplers.splines import KNOTS

MAX_CELL_COUNT = 20_000
"""Of one grouping."""
MIN_SKEWED_SD = 0.035
"""A cell's relative sd, below which a normal distribution is accurate enough."""
BATCH_ROWS = 4096
"""How many of the cells' rows are copied at a time."""
MAX_PROFILE_ERROR = 1e-4
"""The error that float32 may put in a profile's derivative at the mode, in posterior sds."""


def get_small_groupings(block: Block) -> list[tuple[Array, int]]:
    return [(codes, size) for codes, size in block.groupings if size <= MAX_CELL_COUNT]


def _compute_information(family: Family, u: list[Array], block: Block) -> Array:
    return family.information(u, block.rows)[0][0] * block.rows.copies


@dataclass(frozen=True)
class SkewedCells:
    indices: tuple[Array, ...] = ()
    """For each grouping, each cell's index among the skewed cells of them all, or -1."""
    sds: Array = field(default_factory=lambda: np.empty(0))
    """Of each skewed cell's mean predictor."""
    directions: Array | None = None
    """Of those mean predictors, in z."""

    def _iterate_row_indices(self, block: Block) -> Iterator[Array]:
        for indices, (codes, _) in zip(self.indices, get_small_groupings(block), strict=False):
            if indices.max() >= 0:
                yield indices.take(codes)

    def _iterate_batches(self, block: Block) -> Iterator[tuple[Block, Array, Array]]:
        """The cells' rows, sorted by cell, with each row's cell and each cell's first index."""
        by_grouping = np.array(list(self._iterate_row_indices(block)))
        groupings, rows = np.nonzero(by_grouping >= 0)
        order = np.argsort(cells := by_grouping[groupings, rows], kind="stable")
        unlabelled = Block(block.X, block.rows, block.offset, block.share)
        for start in range(0, len(order), BATCH_ROWS):
            own = cells[batch := order[start : start + BATCH_ROWS]]
            yield unlabelled.take(rows[batch]), own, np.flatnonzero(np.diff(own, prepend=-1))

    def compute_explained_variance(self, block: Block) -> PerRow:
        """Of each row's predictor, the most that one of its cells accounts for."""
        variance: PerRow = 0.0
        for cells in self._iterate_row_indices(block):
            variance = np.maximum(variance, np.append(self.sds**2, 0)[cells])
        return variance

    def sum_weighted_rows(self, family: Family, centre: Array, count: int, block: Block) -> Array:
        """Each cell's sum of the rows of X, weighted by their information."""
        sums = np.zeros((count, block.X.width))
        for batch, cells, _ in self._iterate_batches(block):
            weights = _compute_information(family, compute_predictors(family, batch, centre), batch)
            low, high = int(cells[0]), int(cells[-1]) + 1
            sums[low:high] += batch.X.group_sums(cells.astype(np.intp) - low, high - low, weights)
        return sums

    def tabulate_remainders(self, family: Family, centre: Array, block: Block) -> Array:
        """Along each cell's effect, at `KNOTS`: the derivative less that of the quadratic."""
        table = np.zeros((len(KNOTS), len(self.sds)))
        for batch, cells, starts in self._iterate_batches(block):
            u, sds = compute_predictors(family, batch, centre), self.sds[cells]
            gradients, curvatures = family.derivatives(u, batch.rows, batch.share)
            gradient, curvature = np.add.reduceat([gradients[0], curvatures[0][0] * sds], starts, 1)
            compute = partial(_sum_shifted_gradients, family, batch, u, sds, starts)
            tolerance = MAX_PROFILE_ERROR / sds.max()
            dtype = select_dtype(partial(compute, np.zeros(1)), tolerance, expected=gradient[None])
            table[:, cells[starts]] += compute(KNOTS, dtype) + np.outer(KNOTS, curvature) - gradient
        return (table * self.sds).T


def _sum_shifted_gradients(
    family: Family,
    block: Block,
    u: list[Array],
    sds: Array,
    starts: Array,
    shifts: Array,
    dtype: FloatType,
) -> Array:
    """Each cell's gradient, when its rows' predictors are shifted by so many sds."""
    eta, *extras, shifts, sds = (values.astype(dtype) for values in (*u, shifts, sds))
    rows, share = block.cast_observations(dtype)
    gradients = (
        family.derivatives([eta + np.outer(shifts[chunk], sds), *extras], rows, share, False)[0][0]
        for chunk in split_draws(len(shifts), block.n)
    )
    return np.vstack([np.add.reduceat(values, starts, axis=1) for values in gradients])


def _sum_cell_information(family: Family, centre: Array, block: Block) -> tuple[Array, ...]:
    """For each grouping: its cells' information, and the same over the rows' length scales."""
    u = compute_predictors(family, block, centre)
    information = _compute_information(family, u, block)
    both = information, information / family.compute_reach(u)
    return tuple(
        np.array([np.bincount(codes, values, size) for values in both])
        for codes, size in get_small_groupings(block)
    )


def find_skewed_cells(
    problem: SamplingProblem, source: Source, min_sd: float = MIN_SKEWED_SD
) -> SkewedCells:
    """Those of `source` whose relative sd is above `min_sd`."""
    family, whitening = problem.model.family, problem.whitening
    if family.n_predictors > 1 or not get_small_groupings(problem.model.pilot_rows):
        return SkewedCells()
    totals = source.sum(partial(_sum_cell_information, family, whitening.centre))
    information, scaled_information = np.hstack(totals)
    # A cell with an effect of its own has the variance 1 / information, or less under a prior.
    is_skewed = scaled_information > min_sd * information**1.5
    # Large cells of crossed factors overlap, and would count their common rows twice.
    is_skewed &= information < 0.2 * totals[0][0].sum()
    if not (count := int(is_skewed.sum())):
        return SkewedCells()
    indices = np.where(is_skewed, np.cumsum(is_skewed) - 1, -1).astype(np.min_scalar_type(-count))
    boundaries = np.cumsum([each.shape[1] for each in totals[:-1]], dtype=int)
    cells = SkewedCells(tuple(np.split(indices, boundaries)))
    sums = source.sum(partial(cells.sum_weighted_rows, family, whitening.centre, count))
    means = (sums / information[is_skewed, None]) @ whitening.factor[: source.width]
    sds = np.linalg.norm(means, axis=1).clip(1e-300)
    return replace(cells, sds=sds, directions=means / sds[:, None])
