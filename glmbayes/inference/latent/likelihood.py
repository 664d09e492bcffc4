"""The likelihood of the coefficients `x = (beta, u)`, and the prior of the fixed parameters.

Each takes a batch of coefficients and a batch of extras. Rows are evaluated in the precision
of the coefficients, and log densities are summed in double precision.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Self

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from ...arrays import FloatArray, PerRow, equals_scalar, map_rows
from ...families import Family
from ...families.rows import RowParameters, Rows, sum_pieces
from ...model.priors import ExtraTerm, expand_terms
from .matrix import SplitMatrix
from .model import LatentModel, compute_row_extras

PRIOR_ROWS_PER_COEFFICIENT = 50  # in the subsample that gives the row prior's gradient

type Gradients = tuple[FloatArray, FloatArray]
"""In the coefficients, and in the extras."""


@dataclass(frozen=True)
class RowSum:
    """A family's log density summed over rows, with the linear predictor `offset + design x`."""

    family: Family
    rows: Rows
    design: SplitMatrix
    offset: PerRow
    share: PerRow = 0.0
    extra_designs: Sequence[FloatArray | None] = ()

    @property
    def observation_count(self) -> float:
        return self.rows.count

    def astype(self, dtype: DTypeLike) -> Self:
        def convert(values: PerRow) -> PerRow:
            return map_rows(lambda array: array.astype(dtype), values)

        rows, design = self.rows.map(convert), self.design.astype(dtype)
        offset, share, *extra_designs = map(convert, (self.offset, self.share, *self.extra_designs))
        return type(self)(self.family, rows, design, offset, share, extra_designs)

    def compute_local(self, coefficients: FloatArray, extras: FloatArray) -> RowParameters:
        """The linear predictors and extras, as the family takes them."""
        predictor = self.design.multiply(coefficients)
        if not equals_scalar(self.offset, 0):
            predictor += self.offset
        return [predictor, *compute_row_extras(self.extra_designs, extras.astype(predictor.dtype))]

    def evaluate(self, coefficients: FloatArray, extras: FloatArray) -> FloatArray:
        pieces = self.family.pieces(self.compute_local(coefficients, extras), self.rows, self.share)
        return sum_pieces(pieces).sum(1, dtype=float)

    def compute_gradients(self, coefficients: FloatArray, extras: FloatArray) -> Gradients:
        local = self.compute_local(coefficients, extras)
        score, *extra_scores = self.family.derivatives(local, self.rows, self.share, False)[0]
        parts: list[FloatArray] = [np.empty((len(extras), 0))]
        for each, Z in zip_longest(extra_scores, self.extra_designs):
            each = np.broadcast_to(each, score.shape)
            parts.append(each.sum(1, keepdims=True) if Z is None else each @ Z.T)
        score = score.astype(coefficients.dtype, copy=False)
        return self.design.multiply_transposed(score), np.concatenate(parts, 1)


@dataclass(frozen=True)
class NormalLikelihood:
    """The likelihood of a `linear_normal` family, from its sufficient statistics.

    The residual sum of squares is expanded about `center`, which avoids cancellation.
    """

    center: FloatArray
    sum_of_squares: float
    score: FloatArray
    """A'W r, for the design A, the weights W and the residuals r at `center`."""
    triangle: SplitMatrix
    """T, lower triangular, with T + T' = A'WA."""
    observation_count: float

    @classmethod
    def from_rows(cls, source: RowSum, center: FloatArray) -> Self:
        rows, design = source.rows, source.design
        weights = np.broadcast_to(rows.weight * rows.copies, rows.y.shape).astype(float)
        residuals = source.family.observed_predictor(rows) - source.offset
        residuals = residuals - design.multiply(center[None])[0]
        gram = design.compute_gram(weights)
        triangle = sparse.tril(gram, -1) + sparse.diags_array(gram.diagonal() / 2)
        score = design.multiply_transposed((weights * residuals)[None])[0]
        sum_of_squares = float(weights @ residuals**2)
        return cls(center, sum_of_squares, score, SplitMatrix.from_sparse(triangle), rows.count)

    def astype(self, dtype: DTypeLike) -> Self:
        center, score = self.center.astype(dtype), self.score.astype(dtype)
        return replace(self, center=center, score=score, triangle=self.triangle.astype(dtype))

    def evaluate(self, coefficients: FloatArray, extras: FloatArray) -> FloatArray:
        shift, log_variance = coefficients - self.center, extras[:, 0]
        change = 2 * np.sum(shift * (self.triangle.multiply(shift) - self.score), 1, dtype=float)
        deviance = (self.sum_of_squares + change) * np.exp(-log_variance)
        return -(deviance + self.observation_count * log_variance) / 2

    def compute_gradients(self, coefficients: FloatArray, extras: FloatArray) -> Gradients:
        shift, precision = coefficients - self.center, np.exp(-extras)
        score = self.score - self.triangle.multiply(shift)
        score -= self.triangle.multiply_transposed(shift)
        change = np.vecdot(shift, score + self.score).astype(float)
        deviance = (self.sum_of_squares - change[:, None]) * precision
        score *= precision.astype(score.dtype)
        return score, (deviance - self.observation_count) / 2


type Likelihood = RowSum | NormalLikelihood


class FixedPrior:
    """The row prior, the family's prior on its extras and the model's `log_prior`, together.

    The row prior is worth one row per coefficient, yet would cost as much as the likelihood. Its
    gradient therefore comes from a fixed subsample of the rows. Its value comes from all of them,
    so the Metropolis correction keeps the posterior exact (Neal 2011, section 5.5).
    """

    def __init__(self, model: LatentModel) -> None:
        self.log_prior, width = model.log_prior, model.design.shape[1]
        selection = np.eye(model.extra_count, len(model.initial_point), width)
        shared = [ExtraTerm(model.family, selection)] if model.extra_count else []
        self.extra_priors = model.parameter_priors or shared
        self.row_prior: RowSum | None = None
        self.row_subsample: RowSum | None = None
        share = np.broadcast_to(model.share, model.rows.y.shape)
        if share.any():
            self.row_prior = _build_row_prior(model, share)
            size = PRIOR_ROWS_PER_COEFFICIENT * len(model.initial_point)
            self.row_subsample = _build_row_prior(model, _subsample_weights(share, size))

    def evaluate(self, coefficients: FloatArray, extras: FloatArray) -> FloatArray:
        points = np.concatenate([coefficients, extras], axis=1)
        total = expand_terms(self.extra_priors, points).value + np.zeros(len(points))
        if self.log_prior:
            total += self.log_prior(points)[0]
        if self.row_prior:
            total += self.row_prior.evaluate(coefficients, extras)
        return total

    def compute_gradients(self, coefficients: FloatArray, extras: FloatArray) -> Gradients:
        gradient, extras_gradient = (
            self.row_subsample.compute_gradients(coefficients, extras)
            if self.row_subsample
            else (np.zeros(coefficients.shape), np.zeros(extras.shape))
        )
        if self.extra_priors or self.log_prior:
            points = np.concatenate([coefficients, extras], axis=1)
            total = expand_terms(self.extra_priors, points).gradient
            total = total + self.log_prior(points)[1] if self.log_prior else total
            gradient += total[:, : gradient.shape[1]]
            extras_gradient += total[:, gradient.shape[1] :]
        return gradient, extras_gradient


def _build_row_prior(model: LatentModel, share: FloatArray) -> RowSum:
    indices = np.flatnonzero(share)
    rows = replace(model.rows.take(indices), copies=0.0)
    design = SplitMatrix.from_sparse(model.design[indices])
    offset = map_rows(lambda values: values[indices], model.offset)
    extra_designs = [Z if Z is None else Z[:, indices] for Z in model.extra_designs]
    return RowSum(model.family, rows, design, offset, share[indices], extra_designs)


def _subsample_weights(weights: FloatArray, size: int) -> FloatArray:
    """Horvitz-Thompson weights of a systematic sample of at most `size` rows; zero for the rest."""
    if len(weights) <= size:
        return weights
    # A fixed permutation, since a systematic sample of a periodic design can miss whole columns.
    order = np.random.default_rng(0).permutation(len(weights))
    spacing = weights.sum() / size
    inclusion = np.minimum(weights[order] / spacing, 1)
    is_sampled = np.empty(len(weights), bool)
    is_sampled[order] = np.diff(np.floor(inclusion.cumsum() + 0.5), prepend=0) > 0
    return np.where(is_sampled, np.maximum(weights, spacing), 0)
