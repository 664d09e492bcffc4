"""Aliased columns of X: omitting them, and testing new rows for estimability."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..arrays import Array, take_rows
from ..caching import Cacheable, cached
from ..design import CodedColumns, DesignArrays
from .block import Block
from .matrix import Matrix
from .source import MemorySource, Source

ALIASED_RESIDUAL = 1e-11
"""The largest residual of an aliased column, relative to its norm. NIST's Filip has 1e-8."""
ROUNDING_RESIDUAL = 1e-14
"""The residual that rounding leaves, relative to the summed norms of the terms that cancel."""
ESTIMABILITY_MARGIN = 1e3
"""A new row's residual may be this many times the tolerance for a whole column's."""


def get_residual_tolerance(coefficients: Array) -> Array:
    """For unit columns regressed on unit columns, with `coefficients` on the first axis."""
    return np.maximum(ALIASED_RESIDUAL, ROUNDING_RESIDUAL * np.abs(coefficients).sum(0))


@dataclass(frozen=True)
class Aliasing(Cacheable):
    """The columns of X that are linear combinations of earlier ones."""

    aliased: list[int]
    null_vectors: Array
    """(width, aliased): each is 1 at its aliased column, and 0 at the other aliased columns."""
    norms: Array
    """Of the columns of X."""
    row_count: int

    @cached
    def retained(self) -> Array:
        return np.delete(np.arange(len(self.norms)), self.aliased)

    @cached
    def new_indices(self) -> Array:
        """Each column's index among the retained, or -1. The last entry maps -1 to itself."""
        indices = np.full(len(self.norms) + 1, -1)
        indices[self.retained] = np.arange(len(self.retained))
        return indices

    @property
    def expansion(self) -> Array:
        """(retained, width): X is its retained columns times this matrix."""
        matrix = np.eye(len(self.norms))[self.retained]
        matrix[:, self.aliased] = -self.null_vectors[self.retained]
        return matrix

    def reduce_arrays(self, arrays: DesignArrays) -> DesignArrays:
        indices = self.new_indices
        dense = {int(indices[j]): column for j, column in arrays.dense.items() if indices[j] >= 0}
        coded = _renumber_coded(arrays.coded, indices)
        return replace(arrays, width=len(self.retained), dense=dense, coded=coded)

    def reduce_terms(self, terms: Mapping[str, Sequence[int]]) -> dict[str, list[int]]:
        """Each term's column indices, among the retained columns."""
        indices = self.new_indices.tolist()
        return {name: [indices[j] for j in own if indices[j] >= 0] for name, own in terms.items()}

    def reduce_source(self, source: Source) -> Source:
        if isinstance(source, MemorySource):
            return MemorySource(self.reduce_arrays(source.design_arrays))
        transform = partial(_reduce_block, self.new_indices, len(self.retained))
        return replace(source.transform(transform), width=len(self.retained))  # type: ignore[type-var]

    def compute_violations(self, arrays: DesignArrays) -> Array:
        """Each row's product with a generic null vector: exactly zero if the row is estimable."""
        if not len(arrays.labels):
            return np.zeros(0)
        scales = self.norms[self.aliased] / np.sqrt(self.row_count)
        weights = np.random.default_rng(0).uniform(1, 2, len(scales))
        is_zero = scales == 0  # such a column has no scale, so any value in it is a violation
        combinations = np.array([~is_zero, is_zero]) * weights / np.where(is_zero, 1, scales)
        compute = partial(_compute_violations, combinations @ self.null_vectors.T)
        return np.concatenate(list(MemorySource(arrays).map(compute)))


def _compute_violations(null_vectors: Array, block: Block) -> Array:
    X = block.X
    coded = [coded_term._replace(values=abs(coded_term.values)) for coded_term in X.coded]
    magnitudes = Matrix(np.abs(X.dense), X.width, X.positions, coded).dot(np.abs(null_vectors[0]))
    tolerance = ESTIMABILITY_MARGIN * get_residual_tolerance(magnitudes[None])
    dependent, zero = X.dot(null_vectors)
    return np.where(np.abs(dependent) > tolerance, dependent, 0) + zero


def take_design_rows(arrays: DesignArrays, indices: Array) -> DesignArrays:
    return replace(
        arrays,
        labels=arrays.labels[indices],
        dense={j: take_rows(column, indices) for j, column in arrays.dense.items()},
        coded=[part.take(indices) for part in arrays.coded],
        groupings=[(codes[indices], size) for codes, size in arrays.groupings],
        offset=take_rows(arrays.offset, indices),
        rows=arrays.rows.take(indices),
        latent=tuple(term.take(indices) for term in arrays.latent),
        extras=tuple(Z if Z is None else Z[:, indices] for Z in arrays.extras),
    )


def _renumber_coded(coded: Sequence[CodedColumns], indices: Array) -> list[CodedColumns]:
    return [coded_term._replace(columns=indices[coded_term.columns]) for coded_term in coded]


def _reduce_block(indices: Array, width: int, block: Block) -> Block:
    positions, coded = indices[block.X.dense_positions], _renumber_coded(block.X.coded, indices)
    is_retained = positions >= 0
    X = Matrix(block.X.dense[is_retained], width, positions[is_retained] if coded else None, coded)
    return replace(block, X=X)


def zero_columns(columns: list[int], block: Block) -> Block:
    """The block with these columns of X set to zero, and its factors still coded."""
    X = block.X
    indices = np.append(np.arange(X.width), -1)
    indices[columns] = -1
    dense = X.dense * (indices[X.dense_positions] >= 0)[:, None]
    return replace(block, X=Matrix(dense, X.width, X.positions, _renumber_coded(X.coded, indices)))
