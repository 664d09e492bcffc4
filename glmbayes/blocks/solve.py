"""Symmetric systems, through LAPACK directly: its wrappers cost more than the arithmetic."""

import numpy as np
from scipy.linalg import lapack

from ..arrays import Array
from .arrowhead import MIN_RELATIVE_PIVOT, ArrowheadFactor, factorize_arrowhead

MIN_ARROWHEAD_SIZE = 150
"""In columns. A smaller matrix takes less time to factorize than to test for that structure."""


def _try_arrowhead(matrix: Array) -> ArrowheadFactor | None:
    return factorize_arrowhead(matrix) if len(matrix) >= MIN_ARROWHEAD_SIZE else None


def cholesky(matrix: Array) -> Array | None:
    """Upper-triangular R with R'R equal to the matrix, or None unless it is positive definite."""
    factor, status = lapack.dpotrf(matrix)
    return None if status or not factor[-1, -1] > 0 else factor


def is_positive_definite(matrix: Array) -> bool:
    return _try_arrowhead(matrix) is not None or cholesky(matrix) is not None


def _compute_scaled_eigh(matrix: Array) -> tuple[Array, Array]:
    """Eigenvalues of the matrix scaled to a unit diagonal, and eigenvectors scaled back."""
    scale = np.sqrt(np.abs(np.diag(matrix)))
    scale[~(scale > 0)] = 1
    values, vectors = np.linalg.eigh(np.nan_to_num(matrix / np.outer(scale, scale)))
    return values, vectors / scale[:, None]


def compute_inverse_factor(matrix: Array, floor: float | None = None) -> Array:
    """L with L L' equal to the inverse.

    Where the matrix is not positive definite, this is the pseudo-inverse. With `floor`, it is
    instead the inverse after each eigenvalue is made positive and at least that large.
    """
    if arrowhead := _try_arrowhead(matrix):
        return arrowhead.to_dense()
    factor, status = lapack.dpotrf(matrix)
    pivots = factor.diagonal()
    is_resolved = pivots * pivots > MIN_RELATIVE_PIVOT * matrix.diagonal()
    if not status and np.count_nonzero(is_resolved) == len(matrix):
        return lapack.dtrtri(factor)[0]
    values, vectors = _compute_scaled_eigh(matrix)
    if floor is not None:
        return vectors / np.sqrt(np.maximum(np.abs(values), floor))
    return vectors / np.sqrt(np.where(values > 1e-12, values, np.inf))


def invert(matrix: Array) -> Array:
    """The inverse or, if singular, a pseudo-inverse of a positive semi-definite matrix."""
    if arrowhead := _try_arrowhead(matrix):
        return arrowhead.compute_inverse()
    factor = compute_inverse_factor(matrix)
    return factor @ factor.T


def solve(matrix: Array, vector: Array) -> Array:
    """The same as `invert(matrix) @ vector`."""
    factor = compute_inverse_factor(matrix)
    return factor @ (factor.T @ vector)


def solve_nonnegative(matrix: Array, vector: Array) -> tuple[Array, Array]:
    """Drop negative unknowns and solve again, until none is negative: indices and values.

    Both are empty unless the matrix is positive definite.
    """
    active = np.arange(len(vector))
    while len(active):
        _, values, status = lapack.dposv(matrix.T, vector)
        if len(positive := np.flatnonzero((values > 0) & (not status))) == len(active):
            return active, values
        matrix = matrix.take(positive, 0).take(positive, 1)
        vector, active = vector[positive], active[positive]
    return active, vector


def orthonormalize_rows(vectors: Array) -> tuple[Array, Array]:
    """Gram-Schmidt on the rows of a wide or square matrix, and the norm of each residual."""
    packed, scales, _, _ = lapack.dgeqrf(vectors.T)
    norms = packed.diagonal()
    return (lapack.dorgqr(packed, scales)[0] * np.copysign(1, norms)).T, np.abs(norms)


def compute_leading_eigenvectors(matrix: Array, count: int) -> Array:
    """One eigenvector per row, in decreasing order of eigenvalue."""
    first = max(len(matrix) - count, 0) + 1
    return lapack.dsyevr(matrix, range="I", il=first, iu=len(matrix))[1].T[::-1]


def estimate_reciprocal_condition(gram: Array) -> float:
    """Of a Gram matrix scaled to a unit diagonal; zero if it is singular."""
    scale = np.sqrt(gram.diagonal())
    scaled = gram / scale / scale[:, None]
    factor = cholesky(scaled)
    return 0.0 if factor is None else float(lapack.dpocon(factor, np.abs(scaled).sum(0).max())[0])
