"""One block of the design matrix: dense columns, and wide factors stored as codes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csc_array

from ..arrays import Array, FloatType, PerRow, multiply
from ..design import CodedColumns

MAX_DENSIFIED_FACTOR_WIDTH = 24
"""In columns per factor, on average. Up to this width, BLAS is faster than indexing by codes."""


@dataclass(frozen=True, slots=True)
class Matrix:
    """X, with n rows and `width` columns. Vectors have the rows on their last axis."""

    dense: Array
    """The dense columns, stored one to a row: (d, n)."""
    width: int
    positions: Array | None = None
    """The indices of the dense columns in X, if there are coded columns too."""
    coded: Sequence[CodedColumns] = ()

    @classmethod
    def from_columns(cls, columns: Array) -> Matrix:
        return cls(columns, len(columns))

    @property
    def n(self) -> int:
        return self.dense.shape[1]

    @property
    def dense_positions(self) -> Array:
        return np.arange(self.width) if self.positions is None else self.positions

    def dot(self, coefficients: Array) -> Array:
        """X b, for b shaped (..., width)."""
        if not self.coded:
            return coefficients @ self.dense
        # The column index -1 selects an appended zero.
        padded = np.concatenate([coefficients, np.zeros_like(coefficients[..., :1])], -1)
        total = coefficients[..., self.positions] @ self.dense
        for codes, columns, values in self.coded:
            total += multiply(padded[..., columns].take(codes, axis=-1), values)
        return total

    def tdot(self, vectors: Array) -> Array:
        """X'v, for v shaped (..., n)."""
        if not self.coded:
            return vectors @ self.dense.T
        flat = vectors.reshape(math.prod(vectors.shape[:-1]), self.n)
        total = np.zeros((len(flat), self.width + 1))
        total[:, self.positions] = flat @ self.dense.T
        for codes, columns, values in self.coded:
            total[:, columns] = _sum_by_group(codes, len(columns), values, flat)
        return total[:, :-1].reshape(*vectors.shape[:-1], self.width)

    def gram(self, weights: PerRow = 1.0) -> Array:
        """X'WX."""
        dense_gram = _compute_weighted_gram(self.dense, weights)
        if not self.coded:
            return dense_gram
        assert self.positions is not None
        # Coded columns come second, and the extra last row and column absorb the index -1.
        total = np.zeros((self.width + 1, self.width + 1))
        total[self.positions[:, None], self.positions] = dense_gram
        for i, (codes, columns, values) in enumerate(self.coded):
            scaled = np.broadcast_to(multiply(weights, values), self.n)
            for targets, sums in self._sum_columns(codes, len(columns), scaled, self.coded[:i]):
                total[columns[:, None], targets] = total[targets, columns[:, None]] = sums
            total[columns, columns] = np.bincount(codes, multiply(scaled, values), len(columns))
        return total[:-1, :-1]

    def group_sums(self, codes: Array, size: int, weights: Array) -> Array:
        """The weighted sum of the rows of X in each of `size` groups: (size, width)."""
        total = np.zeros((size, self.width + 1))
        for columns, sums in self._sum_columns(codes, size, weights, self.coded):
            total[:, columns] = sums
        return total[:, :-1]

    def _sum_columns(
        self, codes: Array, size: int, weights: Array, parts: Sequence[CodedColumns]
    ) -> list[tuple[Array, Array]]:
        sums = [(self.dense_positions, _sum_by_group(codes, size, weights, self.dense).T)]
        for other, columns, values in parts:
            scaled = multiply(weights, values)
            table = np.bincount(codes * len(columns) + other, scaled, size * len(columns))
            sums.append((columns, table.reshape(size, -1)))
        return sums

    def compute_quadratic_forms(self, matrix: Array) -> Array:
        """x'Mx for each row x, where M is symmetric."""
        if not self.coded:
            return np.einsum("jn,jn->n", matrix @ self.dense, self.dense)
        padded = np.pad(matrix, (0, 1))
        dense_rows = padded[self.positions]
        product = dense_rows[:, self.positions] @ self.dense
        total = np.zeros(self.n, matrix.dtype)
        for i, (codes, columns, values) in enumerate(self.coded):
            product += multiply((2 * dense_rows[:, columns]).take(codes, axis=1), values)
            diagonal = multiply(padded[columns, columns].take(codes), values)
            for other, other_columns, other_values in self.coded[:i]:
                table = 2 * padded[np.ix_(columns, other_columns)]
                diagonal += multiply(table.take(codes * len(other_columns) + other), other_values)
            total += multiply(diagonal, values)
        return total + np.einsum("jn,jn->n", product, self.dense)

    def columns(self) -> Array:
        """Every column, dense: (width, n)."""
        if not self.coded:
            return self.dense
        full = np.zeros((self.width + 1, self.n), self.dense.dtype)
        full[self.positions] = self.dense
        for codes, columns, values in self.coded:
            full[columns[codes], np.arange(self.n)] = values
        return full[:-1]

    def densify_narrow_factors(self) -> Matrix:
        """The matrix with every column dense, if its factors are narrow."""
        if 0 < self.width - len(self.dense) <= MAX_DENSIFIED_FACTOR_WIDTH * len(self.coded):
            return Matrix.from_columns(self.columns())
        return self

    def take(self, indices: slice | Array) -> Matrix:
        coded = [part.take(indices) for part in self.coded]
        if isinstance(indices, np.ndarray) and indices.dtype != bool:
            dense = self.dense.take(indices, axis=1)  # much faster than indexing
        else:
            dense = self.dense[:, indices]
        return Matrix(dense, self.width, self.positions, coded)

    def astype(self, dtype: FloatType) -> Matrix:
        coded = [part.astype(dtype) for part in self.coded]
        return Matrix(self.dense.astype(dtype), self.width, self.positions, coded)


def _compute_weighted_gram(columns: Array, weights: PerRow) -> Array:
    if not isinstance(weights, np.ndarray):
        return weights * (columns @ columns.T)
    width, n = columns.shape
    if width <= 12 and n >= 400 * width:  # BLAS would spend longer in packing so few columns
        gram = np.empty((width, width), columns.dtype)
        for j, column in enumerate(columns):
            gram[j, : j + 1] = gram[: j + 1, j] = columns[: j + 1] @ (column * weights)
        return gram
    if columns.size > 20_000 and weights.min() >= 0:  # BLAS halves the work for A A'
        scaled = columns * np.sqrt(weights)
        return scaled @ scaled.T
    return (columns * weights) @ columns.T


def _sum_by_group(codes: Array, size: int, weights: PerRow, vectors: Array) -> Array:
    """Weighted sums of each vector within groups: (vectors, size)."""
    if len(vectors) <= (3 if len(codes) > 8000 else 6):
        scaled = multiply(vectors, weights)
        return np.array([np.bincount(codes, vector, size) for vector in scaled]).reshape(-1, size)
    n = len(codes)
    data = np.broadcast_to(weights, n).astype(float)  # a long running sum needs float64
    return (csc_array((data, codes, np.arange(n + 1)), (size, n)) @ vectors.T).T
