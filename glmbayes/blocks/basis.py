"""Determine the rank of X, and give an ill-conditioned X a well-conditioned basis."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from scipy.linalg import solve_triangular

from ..arrays import Array
from .aliasing import ALIASED_RESIDUAL, ROUNDING_RESIDUAL, Aliasing, get_residual_tolerance
from .block import Block, join_blocks
from .solve import cholesky, estimate_reciprocal_condition
from .source import Source

MAX_QR_WIDTH = 100
"""Past this many columns, or with coded ones, aliasing is first tested without a QR."""
MAX_CHEAP_QR_COST = 1e7
"""In rows times squared columns. A smaller QR factorization takes a negligible time."""
MIN_FULL_PRECISION_CONDITION = 1e-4
"""The reciprocal condition number at which the normal equations keep about 12 digits."""
MIN_RECIPROCAL_CONDITION = 1e-9
"""Of a scaled Gram matrix whose normal equations keep enough digits."""
GRAM_RIDGE = 1e-13
"""Lets Cholesky factorize a singular Gram matrix of unit diagonal, despite rounding."""
MAX_CANDIDATE_PIVOT = 1e-3
"""A smaller Cholesky pivot marks a column as possibly aliased. The ridge alone gives 3e-7."""
NULL_VECTOR_BATCH = 32
"""How many null vectors multiply a block at once, which bounds the memory of a pass."""


@dataclass(frozen=True)
class Basis:
    matrix: Array | None = None
    """Upper-triangular T such that X T is well conditioned; None if X already is."""
    aliased: list[int] = field(default_factory=list)
    """The columns of X that earlier ones determine. Those columns of T span the null space."""
    norms: Array | None = None
    """Of the columns of X."""
    is_sparse: bool = False
    """Whether X T is just X with its aliased columns set to zero."""


@dataclass(frozen=True)
class _TriangularFactor:
    """The R of a QR factorisation; adding two stacks their rows."""

    factor: Array

    def __add__(self, other: _TriangularFactor) -> _TriangularFactor:
        return _TriangularFactor(np.linalg.qr(np.vstack([self.factor, other.factor]), mode="r"))


def _factorize_block(block: Block) -> _TriangularFactor:
    return _TriangularFactor(np.linalg.qr(block.X.columns().T, mode="r"))


def sum_gram(block: Block) -> Array:
    return block.X.gram()


def select_basis(
    source: Source, sample: Block, needs_full_precision: bool, find_omittable: Callable[[], Array]
) -> Basis | Aliasing:
    """The identity basis, unless the normal equations would lose too many digits.

    If the columns that `find_omittable` lists are aliased among themselves, return that aliasing.
    """
    is_cheap = needs_full_precision and source.n * source.width**2 < MAX_CHEAP_QR_COST
    threshold = MIN_FULL_PRECISION_CONDITION if is_cheap else MIN_RECIPROCAL_CONDITION
    if estimate_reciprocal_condition(gram := sample.X.gram()) > threshold:
        return Basis()
    gram = source.sum(sum_gram) if sample.n < source.n else gram
    if estimate_reciprocal_condition(gram) > threshold:
        return Basis()
    if not is_cheap and (sample.X.coded or source.width > MAX_QR_WIDTH):
        aliasing = find_aliasing_by_gram(source, gram, np.arange(source.width))
        if aliasing and aliasing.aliased:
            if len(omittable := find_omittable()) == source.width:
                return aliasing
            restricted = find_aliasing_by_gram(source, gram, omittable)
            if restricted and restricted.aliased:
                return restricted
            if restricted or not len(omittable):
                return _build_sparse_basis(aliasing)
    factor = source.with_small_blocks().sum(_factorize_block).factor
    norms = np.linalg.norm(factor, axis=0)
    factor = factor / (scales := np.where(norms > 0, norms, 1))
    inverse, aliased = _orthogonalise(factor)
    if aliased and len(omittable := find_omittable()):
        restricted_inverse, omitted = _orthogonalise(factor[:, omittable])
        retained = np.delete(np.arange(len(omittable)), omitted)
        if omitted and len(omitted) < source.width:
            coefficients = -restricted_inverse[np.ix_(retained, omitted)]
            dependent, predictors = omittable[omitted], omittable[retained]
            return build_aliasing(dependent, predictors, coefficients, norms, source.n)
    return Basis(inverse / scales[:, None], aliased, norms)


def _build_sparse_basis(aliasing: Aliasing) -> Basis:
    matrix, norms = np.eye(len(aliasing.norms)), aliasing.norms[aliasing.aliased]
    matrix[:, aliasing.aliased] = aliasing.null_vectors / np.where(norms > 0, norms, 1)
    return Basis(matrix, aliasing.aliased, aliasing.norms, is_sparse=True)


def _gather_extremes(directions: Array, block: Block) -> list[Block]:
    magnitudes = np.abs(block.X.dot(directions))
    return block.gather(np.unique(magnitudes.argmax(1)[magnitudes.max(1) > 1e-3]))


def cover_missing_directions(source: Source, sample: Block, rank: int) -> Block:
    """The sample, with rows added for any direction that it misses, as it may a rare level's.

    `source` has orthonormal columns. The sample alone would not identify those directions.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(sample.X.gram())
    is_missing = eigenvalues < 1e-6 * sample.n / source.n
    if np.count_nonzero(~is_missing) >= rank:
        return sample
    return join_blocks([sample, *source.sum(partial(_gather_extremes, eigenvectors.T[is_missing]))])


def _orthogonalise(columns: Array) -> tuple[Array, list[int]]:
    """Gram-Schmidt on unit columns, in order: the inverse of R, and the aliased columns."""
    width = columns.shape[1]
    is_triangular = len(columns) == width and not np.tril(columns, -1).any()
    if is_triangular and np.abs(columns.diagonal()).min() > ALIASED_RESIDUAL:
        inverse = solve_triangular(columns, np.eye(width))
        if ROUNDING_RESIDUAL * np.abs(inverse).sum(0).max() < 1:
            return inverse, []
    directions, inverse = np.zeros((len(columns), len(columns))), np.eye(width)
    retained, aliased = list[int](), list[int]()
    retained_inverse = np.zeros(directions.shape)
    for j, column in enumerate(columns.T):
        rank, projections = len(retained), np.zeros(len(retained))
        for _ in range(2):  # the second sweep removes the first one's rounding error
            projection = directions[:rank] @ column
            column, projections = column - projection @ directions[:rank], projections + projection
        inverse[retained, j] = -retained_inverse[:rank, :rank] @ projections
        if (norm := np.linalg.norm(column)) > get_residual_tolerance(inverse[retained, j]):
            retained.append(j)
            inverse[:, j] /= norm
            directions[rank] = column / norm
            retained_inverse[: rank + 1, rank] = inverse[retained, j]
        else:
            aliased.append(j)
    return inverse, aliased


def build_aliasing(
    aliased: Array, predictors: Array, coefficients: Array, norms: Array, row_count: int
) -> Aliasing:
    """`coefficients` regress the `aliased` columns on the `predictors`, all at unit norm."""
    null_vectors = np.zeros((len(norms), len(aliased)))
    null_vectors[predictors] = -coefficients * norms[aliased] / norms[predictors, None]
    null_vectors[aliased, np.arange(len(aliased))] = 1
    return Aliasing(aliased.tolist(), null_vectors, norms, row_count)


def _sum_residuals(null_vectors: Array, block: Block) -> tuple[Array, Array]:
    """For each row v of `null_vectors`: the sum of squares of X v, and X'X v."""
    squares, products = np.zeros(len(null_vectors)), np.zeros(null_vectors.shape)
    for start in range(0, len(null_vectors), NULL_VECTOR_BATCH):
        batch = slice(start, start + NULL_VECTOR_BATCH)
        residuals = block.X.dot(null_vectors[batch])
        squares[batch], products[batch] = np.vecdot(residuals, residuals), block.X.tdot(residuals)
    return squares, products


def find_aliasing_by_gram(source: Source, gram: Array, columns: Array) -> Aliasing | None:
    """The aliasing among `columns`, from X'X and one pass that keeps factors coded.

    X'X has too few digits to distinguish aliasing from ill-conditioning, so it only proposes
    candidates, which their residuals confirm. None means that a QR factorization is needed.
    """
    norms = np.sqrt(gram.diagonal())
    nonzero = columns[norms[columns] > 0]
    if not len(nonzero):
        return None
    scaled = gram[np.ix_(nonzero, nonzero)] / norms[nonzero] / norms[nonzero, None]
    if (factor := cholesky(scaled + GRAM_RIDGE * np.eye(len(scaled)))) is None:
        return None
    is_retained = factor.diagonal() > MAX_CANDIDATE_PIVOT
    retained, candidates = nonzero[is_retained], nonzero[~is_retained]
    retained_gram = scaled[is_retained][:, is_retained]
    if not estimate_reciprocal_condition(retained_gram) > MIN_RECIPROCAL_CONDITION:
        return None
    retained_factor = np.linalg.cholesky(retained_gram).T
    is_earlier = retained[:, None] < candidates

    def regress_on_earlier(products: Array) -> tuple[Array, Array]:
        effects = solve_triangular(retained_factor, products, trans="T") * is_earlier
        return solve_triangular(retained_factor, effects), (effects**2).sum(0)

    coefficients, _ = regress_on_earlier(scaled[is_retained][:, ~is_retained])
    if len(candidates):
        proposed = build_aliasing(candidates, retained, coefficients, norms, source.n)
        null_vectors = (proposed.null_vectors / norms[candidates]).T
        squares, products = source.sum(partial(_sum_residuals, null_vectors))
        correction, explained = regress_on_earlier((products[:, retained] / norms[retained]).T)
        coefficients += correction  # one step of iterative refinement
        if (squares - explained > get_residual_tolerance(coefficients) ** 2).any():
            return None
    aliased = np.setdiff1d(columns, retained)
    padded = np.zeros((len(retained), len(aliased)))
    padded[:, norms[aliased] > 0] = coefficients
    return build_aliasing(aliased, retained, padded, norms, source.n)
