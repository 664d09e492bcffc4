"""The conditional likelihood of all sets, with Firth's penalty, and the posterior as a density."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ...arrays import Array
from ...blocks import Block
from ...blocks.solve import invert
from ...errors import DataError
from ...model.likelihood import split_draws
from ...model.quadratic import Objective, Quadratic
from ...model.whitened import Evaluation, FusedDensity, WhiteningTransform, mask_overflow
from .recursion import Innovations, SetBatch

MAX_SET_SIZE = 500
"""In rows. A set's work is its rows times the lesser of its cases and controls."""
BATCH_CELLS = 2**13
"""Rows times states in a batch of sets."""
CHUNK_CELLS = 2**16
"""The values in one array over a batch and some points, which then stays in the CPU cache."""


def centre_within_sets(values: Array, codes: Array) -> Array:
    """(column, row). What is constant within a set, up to rounding, becomes exactly zero."""
    first_rows, sizes = np.unique(codes, return_index=True, return_counts=True)[1:]
    changes = values - values[:, first_rows[codes]]
    changes[np.abs(changes) < 1e-14 * np.abs(values)] = 0
    return changes - np.array([np.bincount(codes, each) / sizes for each in changes])[:, codes]


def centre_block(block: Block, codes: Array) -> Array:
    """The columns of X and then the offset, centred within sets."""
    offset = np.broadcast_to(block.offset, block.n)
    return centre_within_sets(np.vstack([block.X.columns(), offset]), codes)


def count_choices(y: Array, codes: Array) -> Array:
    """For each set, the lesser of its numbers of cases and controls."""
    sizes = np.bincount(codes)
    counts = np.minimum(cases := np.bincount(codes, y).astype(np.intp), sizes - cases)
    if (largest := sizes[counts > 0].max(initial=0)) > MAX_SET_SIZE:
        raise DataError(
            f"A set of strata() has {largest:,} rows, and the limit is {MAX_SET_SIZE}. Sets with "
            "many cases need no conditioning: write factor() in place of strata(). Otherwise, "
            "sample the controls."
        )
    return counts


class Penalty(NamedTuple):
    """Firth's penalty near one point, as pseudo-sets: fractional copies of the sets."""

    copies: Array
    """For each set."""
    statistic: Array
    """The pseudo-sets' sum of X over their cases."""


@dataclass(frozen=True)
class SetLikelihood:
    batches: Sequence[SetBatch]
    """Of the sets that have both a case and a control."""
    codes: Array
    case_counts: Array

    @classmethod
    def from_block(cls, block: Block, codes: Array) -> Self:
        """The sets are renumbered from zero, in the order of `codes`."""
        y, codes = block.rows.y, np.unique(codes, return_inverse=True)[1]
        sizes, case_counts = np.bincount(codes), np.bincount(codes, y).astype(np.intp)
        counts, centred, batches = count_choices(y, codes), centre_block(block, codes).T, []
        order, starts = np.argsort(codes, kind="stable"), sizes.cumsum() - sizes
        keys = np.where(counts > 0, 64 * counts + np.frexp(sizes - 1)[1], 0)  # pads under 2-fold
        for key in np.unique(keys[keys > 0]):
            similar, count = np.flatnonzero(keys == key), int(key) // 64
            ranks = np.arange(sizes[similar].max())[:, None]
            for part in split_draws(len(similar), len(ranks) * count, BATCH_CELLS):
                sets = similar[part]
                rows = order.take(starts[sets] + ranks, mode="clip")
                rows[ranks >= sizes[sets]] = -1
                is_flipped = case_counts[sets] > count
                batches.append(SetBatch.from_rows(sets, rows, is_flipped, centred, y))
        return cls(batches, codes, case_counts)

    def iterate_chunks(
        self, point_count: int, with_states: bool = True
    ) -> Iterator[tuple[SetBatch, slice]]:
        for batch in self.batches:
            cells = batch.rows.size * (batch.case_count if with_states else 1)
            for chunk in split_draws(point_count, cells, CHUNK_CELLS):
                yield batch, chunk

    def evaluate_sets(self, theta: Array) -> Array:
        """Each set's log likelihood: (set, point)."""
        values = np.zeros((len(self.case_counts), len(theta)))
        for batch, chunk in self.iterate_chunks(len(theta), with_states=False):
            values[batch.sets, chunk] -= batch.sum_choices(theta[chunk])
        return values

    def compute_means(self, theta: Array, rng: np.random.Generator | None = None) -> Array:
        """The probability that each row is a case or, with `rng`, a new outcome: (row, point)."""
        values = np.empty((len(self.codes) + 1, len(theta)))  # the last row takes the padding
        values[:-1] = self.case_counts[self.codes, None] > 0
        for batch, chunk in self.iterate_chunks(len(theta)):
            points = theta[chunk]
            chosen = batch.sample(points, rng) if rng else batch.compute_probabilities(points)[1]
            values[batch.rows, chunk] = np.abs(batch.is_flipped[:, None] - 1.0 * chosen)
        return values[:-1]

    def _decompose(self, theta: Array) -> Iterator[tuple[SetBatch, Array, Innovations]]:
        return ((batch, *batch.decompose(theta)) for batch in self.batches)

    def expand(self, theta: Array) -> Quadratic:
        total = Quadratic()
        for _, log_sums, steps in self._decompose(theta):
            total = total.plus(
                Quadratic(-log_sums.sum(), -steps.mean.sum(0), steps.sum_covariance())
            )
        return total

    def penalize(
        self, theta: Array, power: float, free: Array, copy_factor: float
    ) -> tuple[Quadratic, Penalty]:
        """The likelihood times Jeffreys' prior to this power, on the `free` columns.

        The pseudo-sets have that prior's gradient at `theta`, and supply the curvature. Each set is
        copied in proportion to its leverage. With a `copy_factor` of 1, that is exactly Jeffreys'
        prior for one 0/1 exposure in 1:M sets that are exposed alike.
        """
        total, copies = self.expand(theta), np.zeros(len(self.case_counts))
        information, metric = total.curvature[np.ix_(free, free)], np.zeros(total.curvature.shape)
        metric[np.ix_(free, free)], statistic = power * invert(information), np.zeros(len(theta))
        total = total.plus(Quadratic(power * np.linalg.slogdet(information)[1] / 2))
        for batch, _, steps in self._decompose(theta) if power else ():
            leverages, third_moment = steps.measure(metric)
            copies[batch.sets] = weights = copy_factor * leverages / batch.case_count
            total = total.plus(Quadratic(0.0, third_moment / 2, steps.sum_covariance(weights)))
            statistic += third_moment / 2 + weights @ steps.mean
        return total, Penalty(copies, statistic)


@dataclass(frozen=True)
class SetDensity(FusedDensity):
    """The log density of the sets and the pseudo-sets, plus `prior`."""

    likelihood: SetLikelihood
    penalty: Penalty
    prior: Objective
    whitening: WhiteningTransform

    @property
    def dimension(self) -> int:
        return len(self.whitening.centre)

    def compute(self, z: Array, with_value: bool, with_gradient: bool) -> Evaluation:
        theta, likelihood = self.whitening.forward(z), self.likelihood
        statistic, prior = self.penalty.statistic, self.prior(theta)
        values = theta @ statistic + prior.value
        gradients = np.broadcast_to(statistic + prior.gradient, theta.shape).copy()
        for batch, chunk in likelihood.iterate_chunks(len(theta), with_gradient):
            copies = 1 + self.penalty.copies[batch.sets]
            if with_gradient:
                log_sums, chosen = batch.compute_probabilities(theta[chunk])
                gradients[chunk] -= np.tensordot(
                    chosen * copies[:, None], batch.X, ((0, 1), (0, 1))
                )
            else:
                log_sums = batch.sum_choices(theta[chunk])
            values[chunk] -= copies @ log_sums
        return mask_overflow(values), gradients @ self.whitening.factor
