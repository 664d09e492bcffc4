"""The log likelihood of units, which are sets of rows, at each draw of a fitted model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ...arrays import Array
from ...blocks import Block, parallel_map
from ...families import Family
from ...inference import Estimation
from ...inference.conditional.estimation import ConditionalEstimation
from ...inference.conditional.likelihood import SetLikelihood
from ...inference.latent.estimation import JointDraws, LatentEstimation
from ...inference.latent.model import GroupTerm, LatentTerm
from ...model import compute_predictors
from ...model.likelihood import split_draws
from .nested_quadrature import Dimension, NestedIntegral, sum_segments

CHUNK_CELLS = 2**16  # draws times rows in one array, small enough to stay in the CPU cache
MAX_VALUES = 4_000_000  # draws times rows; beyond it, the draws are thinned
MIN_DRAW_COUNT = 1000  # after thinning; with fewer, a Pareto k of 0.7 would be too lenient


def is_nested(inner: Array, outer: Array) -> bool:
    """Whether all rows with the same `inner` code have the same `outer` code."""
    parents = np.empty(inner.max() + 1, outer.dtype)
    parents[inner] = outer
    return bool((parents[inner] == outer).all())


class Units(NamedTuple):
    """Sets of rows, one after another. A row may be in several."""

    rows: Array
    copies: Array
    """For each entry of `rows`."""
    bounds: Array
    """Unit i has the entries from `bounds[i]` to `bounds[i + 1]`."""
    integrated: tuple[int, ...] = ()
    """The terms whose effects are integrated out, each nested in the one before it. Within a
    unit, the entries are sorted by their levels."""

    @classmethod
    def from_rows(cls, row_count: int) -> Self:
        """One copy of each row."""
        return cls(np.arange(row_count), np.ones(row_count), np.arange(row_count + 1))

    def select(self, start: int, stop: int) -> Units:
        bounds = self.bounds[start : stop + 1]
        entries = slice(bounds[0], bounds[-1])
        return Units(self.rows[entries], self.copies[entries], bounds - bounds[0], self.integrated)


@dataclass(frozen=True)
class UnitLikelihood:
    family: Family
    block: Block
    terms: Mapping[int, LatentTerm]
    draws: JointDraws
    thinning: int
    """`draws` holds every `thinning`th draw of the estimation."""
    sets: Array | None = None
    """Each row's matched set, under `strata()`. Units then consist of whole sets."""

    @classmethod
    def from_estimation(cls, estimation: Estimation) -> Self:
        """The rows must be in memory. A model without latent terms is the case of no terms."""
        source = estimation.model.source
        block = replace(source.sample(source.n), groupings=(), index=None, positions=None)
        if isinstance(estimation, LatentEstimation):
            terms, (theta, effects, factors) = dict(enumerate(estimation.terms)), estimation.joint
        else:
            terms, theta, effects, factors = {}, estimation.posterior.points, (), ()
        step = max(len(theta) // max(MAX_VALUES // source.n, MIN_DRAW_COUNT), 1)
        draws = JointDraws(
            theta[::step],
            tuple(each[::step] for each in effects),
            tuple(each[::step] for each in factors),
        )
        sets = estimation.codes if isinstance(estimation, ConditionalEstimation) else None
        return cls(estimation.model.family, block, terms, draws, step, sets)

    @property
    def copies(self) -> Array:
        return np.broadcast_to(self.block.rows.copies, self.block.n).astype(float)

    @property
    def group_terms(self) -> dict[int, GroupTerm]:
        """By index, in increasing order of their number of levels."""
        terms = [(i, term) for i, term in self.terms.items() if isinstance(term, GroupTerm)]
        return dict(sorted(terms, key=lambda item: item[1].level_count))

    def build_groups(self, codes: Array) -> Units:
        """One unit for each code. Terms that are nested in the units are integrated out.

        Of such terms that are crossed with one another, only the coarsest is.
        """
        integrated, keys = [], [codes]
        for index, term in self.group_terms.items():
            if is_nested(term.codes, keys[-1]):
                integrated.append(index)
                keys.append(term.codes)
        rows, bounds = np.lexsort(keys[::-1]), np.append(0, np.bincount(codes).cumsum())
        return Units(rows, self.copies[rows], bounds, tuple(integrated))

    def map_units(self, function: Callable[[Array], Array], units: Units, step: int = 1) -> Array:
        """Apply `function` to chunks of log likelihoods, (unit, draw), and join the last axes.

        The number of units in a chunk is a multiple of `step`.
        """
        size, starts = max(CHUNK_CELLS // len(self.draws.theta), 1), units.bounds[:-1:step]
        firsts = (step * np.unique(starts // size, return_index=True)[1]).tolist()

        def evaluate_chunk(limits: tuple[int, int]) -> Array:
            chunk = units.select(*limits)
            block = self.block.take(chunk.rows)
            parts = split_draws(len(self.draws.theta), block.n, 2 * CHUNK_CELLS)
            values = np.concatenate([self._evaluate(chunk, block, part) for part in parts])
            return function(np.ascontiguousarray(values.T))

        chunks = zip(firsts, [*firsts[1:], len(units.bounds) - 1], strict=True)
        return np.concatenate(list(parallel_map(evaluate_chunk, chunks)), axis=-1)

    def _evaluate(self, units: Units, block: Block, draws: slice) -> Array:
        """(draw, unit)."""
        if self.sets is not None:
            sets = SetLikelihood.from_block(block, self.sets[units.rows])
            # Each of a set's rows takes an equal part of its log likelihood.
            by_set = sets.evaluate_sets(self.draws.theta[draws]).T / np.bincount(sets.codes)
            return sum_segments(by_set[:, sets.codes], units.bounds[:-1])
        u = compute_predictors(self.family, block, self.draws.theta[draws])
        for index in sorted(self.terms.keys() - units.integrated):
            term, effects = self.terms[index], self.draws.effects[index][draws]
            if isinstance(term, GroupTerm):
                selected = effects.take(term.codes[units.rows], 1)
                u[0] += np.einsum("snq,nq->sn", selected, term.values[units.rows])
            else:
                u[0] += effects[..., 0] @ term.basis[units.rows].T
        dimensions, initial_effects = self._build_dimensions(units, draws)
        rows = replace(block.rows, copies=1.0 if (units.copies == 1).all() else units.copies)
        values = NestedIntegral(self.family, rows, u, dimensions).integrate(initial_effects)
        starts = units.bounds[:-1]
        return sum_segments(values, dimensions[0].codes[starts] if dimensions else starts)

    def _build_dimensions(self, units: Units, draws: slice) -> tuple[list[Dimension], list[Array]]:
        """With the drawn effects, standardized. They are near the mode, and in the link's range."""
        dimensions, effects = [], []
        is_first = np.zeros(len(units.rows), bool)
        is_first[units.bounds[:-1]] = True
        for index in units.integrated:
            term, factors = self.group_terms[index], self.draws.factors[index][draws]
            levels = term.codes[units.rows]
            is_first[1:] |= levels[1:] != levels[:-1]
            codes, starts = is_first.cumsum() - 1, np.flatnonzero(is_first)
            drawn = self.draws.effects[index][draws].take(levels[starts], 1)
            effects += list(np.linalg.solve(factors, drawn.mT).swapaxes(0, 1))
            loadings = factors.transpose(2, 0, 1) @ term.values[units.rows].T
            dimensions += [Dimension(each, codes, starts) for each in loadings]
        return dimensions, effects
