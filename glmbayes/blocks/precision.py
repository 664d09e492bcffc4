"""Float32, which halves the time of a pass: the one test of its accuracy, and X in it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..arrays import Array, FloatType, PerRow, map_rows, to_float32
from ..design import CodedColumns
from .matrix import Matrix
from .solve import compute_inverse_factor

MAX_GRAM_ERROR = 3e-4
"""The rounding error of a Gram matrix, relative to its smallest eigenvalues."""
GRAM_RANGE = (1e-16, 1e24)
"""Diagonal entries whose summands neither underflow nor overflow in float32."""


def select_dtype(
    compute: Callable[[FloatType], Array], tolerance: float, expected: Array | None = None
) -> FloatType:
    """float32 if `compute` then reproduces its float64 result within `tolerance`, else float64.

    `expected` is the float64 result, if it is known. Its infinite entries are not compared.
    """
    expected = compute(np.float64) if expected is None else expected
    errors = np.abs(compute(np.float32) - expected)[np.isfinite(expected)]
    return np.float32 if errors.size and errors.max() < tolerance else np.float64


def select_gram_dtype(gram: Array) -> FloatType:
    """For sums over rows that are close to `gram` and will be inverted."""
    diagonal, factor = gram.diagonal(), compute_inverse_factor(gram, floor=1e-10)
    if not GRAM_RANGE[0] < diagonal.min() <= diagonal.max() < GRAM_RANGE[1]:
        return np.float64

    def whiten(dtype: FloatType) -> Array:
        return factor.T @ gram.astype(dtype) @ factor

    return select_dtype(whiten, MAX_GRAM_ERROR, expected=np.eye(len(gram)))


@dataclass(frozen=True)
class Centring:
    """It keeps the digits of a column that vary."""

    centres: Array
    """For each column of X. Only dense ones beside an intercept, which comes first, are not 0."""
    inverse_map: Array
    """The matrix that maps the centred columns to X."""

    @classmethod
    def from_gram(cls, X: Matrix, gram: Array, has_intercept: bool) -> Centring:
        """`gram` is a weighted X'X. A column within two sds of zero stays as it is."""
        centres, inverse_map = np.zeros(X.width), np.eye(X.width)
        if has_intercept:
            dense = X.dense_positions[1:]
            means = gram[0, dense] / gram[0, 0]
            centres[dense] = means * (means * gram[0, dense] > 0.8 * gram[dense, dense])
            inverse_map[0] += centres
        return cls(centres, inverse_map)

    def build_matrix(
        self,
        columns: Sequence[PerRow],
        n: int,
        positions: Array | None,
        coded: Sequence[CodedColumns],
    ) -> Float32Matrix:
        """From the dense columns, which are at `positions` if there are coded columns."""
        dense = np.empty((len(columns), n), np.float32)
        centres = self.centres if positions is None else self.centres[positions]
        for out, column, centre in zip(dense, columns, centres.tolist(), strict=True):
            out[:] = column - centre if centre else column
        coded = [part.astype(np.float32) for part in coded]
        return Float32Matrix(dense, len(self.centres), positions, coded, centring=self)


@dataclass(frozen=True)
class Float32Matrix(Matrix):
    """Supports sums over the rows and `take`. Arguments and results are uncentred."""

    centring: Centring = field(kw_only=True)

    def dot(self, coefficients: Array) -> Array:
        return super().dot(to_float32(coefficients @ self.centring.inverse_map.T))

    def tdot(self, vectors: Array) -> Array:
        return super().tdot(to_float32(vectors)) @ self.centring.inverse_map

    def gram(self, weights: PerRow = 1.0) -> Array:
        inverse_map = self.centring.inverse_map
        return inverse_map.T @ super().gram(map_rows(to_float32, weights)) @ inverse_map

    def compute_quadratic_forms(self, matrix: Array) -> Array:
        inverse_map = self.centring.inverse_map
        return super().compute_quadratic_forms(to_float32(inverse_map @ matrix @ inverse_map.T))

    def take(self, indices: slice | Array) -> Matrix:
        """In double precision."""
        part = super().take(indices).astype(np.float64)
        part.dense[...] += self.centring.centres[self.dense_positions, None]
        return part
