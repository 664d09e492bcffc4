"""Validate a surrogate by its gradient residuals, at antithetic pairs of points.

Errors are those implied for the endpoint of a 95% interval, in posterior sds. The mean residual is
added to the surrogate, so it does not count. Of the rest, the even part is unmodelled skewness,
and the odd part is a wrong sd.
"""

from itertools import permutations
from typing import NamedTuple

import numpy as np

from ...arrays import Array, normalize_rows, to_float32
from ...blocks.solve import (
    compute_inverse_factor,
    compute_leading_eigenvectors,
    orthonormalize_rows,
    solve,
)
from ...model import LogDensity
from ..samplers.bijectors import Bijector, Transformed
from .surrogate import TaylorSurrogate

TAIL_DISTANCE = 3.0
"""In posterior sds: beyond the validation points, and near enough to move an interval."""


class ValidationSet(NamedTuple):
    """Points w in antithetic pairs, and the exact gradients there.

    The posterior of w is near normal, so a correction in w cannot diverge along a long tail.
    """

    w: Array
    transformed: Transformed
    gradients: Array

    @classmethod
    def from_points(cls, w: Array, density: LogDensity, bijector: Bijector) -> ValidationSet:
        transformed = bijector.forward(w)
        gradients = density.evaluate_gradient(transformed.z)
        return cls(w, transformed, transformed.vector_jacobian_product(gradients))

    @property
    def pair_count(self) -> int:
        return len(self.w) // 2

    def merge(self, other: ValidationSet, bijector: Bijector) -> ValidationSet:
        """Each point stays half of the rows from its opposite."""
        indices = np.repeat([self.pair_count, 2 * self.pair_count], other.pair_count)
        w = np.insert(self.w, indices, other.w, axis=0)
        gradients = np.insert(self.gradients, indices, other.gradients, axis=0)
        return ValidationSet(w, bijector.forward(w), gradients)

    def compute_residuals(self, surrogate: TaylorSurrogate) -> Array:
        z, _, pull_back = self.transformed
        return self.gradients - pull_back(surrogate.evaluate_expansion(z, True)[1])


def draw_antithetic_points(rng: np.random.Generator, pair_count: int, dimension: int) -> Array:
    """Pairs z and -z, orthogonalized so that few of them give a stable mean."""
    noise = rng.standard_normal((max(pair_count, dimension), min(pair_count, dimension)))
    half = noise @ compute_inverse_factor(noise.T @ noise / len(noise))
    half = half if pair_count >= dimension else half.T
    return np.vstack([half, -half])


def _split_even_and_odd(residuals: Array) -> tuple[Array, Array]:
    centred, half = residuals - residuals.mean(0), len(residuals) // 2
    first, second = centred[:half], centred[half:]
    return (first + second) / 2, (first - second) / 2


def _compute_principal_axes(vectors: Array, count: int) -> Array:
    if len(vectors) >= vectors.shape[1]:
        return compute_leading_eigenvectors(vectors.T @ vectors, count)
    return normalize_rows(compute_leading_eigenvectors(vectors @ vectors.T, count) @ vectors)


def compute_error_bound(residuals: Array, directions: Array) -> float:
    """The error if all of the residual along a direction were a function of that direction alone.

    It is taken along `directions` and along the worst direction of all. That is cross-validated,
    since in many dimensions some direction always fits a few points by chance.
    """
    even, odd = _split_even_and_odd(residuals)
    if not np.isfinite(errors := 2 / 3 * even + odd).all():
        return np.inf
    folds = permutations([errors[::2], errors[1::2]])
    held_out = np.concatenate(
        [test @ _compute_principal_axes(train, 1)[0] for test, train in folds]
    )
    along_directions = np.mean((errors @ directions.T) ** 2, axis=0)
    return float(np.sqrt(max(along_directions.max(), np.mean(held_out**2))))


def estimate_error(residuals: Array, points: Array, directions: Array) -> float:
    """The largest error along the unit `directions`. It needs many points.

    Only the residual that varies with a direction's own coordinate changes the shape of its
    marginal distribution. The rest averages out, apart from widening it by its variance.
    """
    positions = (points - points.mean(0)) @ directions.T
    sds = positions.std(0)
    t, scaled = positions / sds, (residuals - residuals.mean(0)) @ directions.T * sds
    products = scaled * t
    # Hermite coefficients of the residual, each times its effect on the 97.5% quantile.
    variance, skewness = products.mean(0), np.mean(products * t, axis=0) / 2
    kurtosis = np.mean(products * (t * t - 3), axis=0) / 6
    errors = np.abs(variance + 0.41 * kurtosis) + 0.95 * np.abs(skewness) + 1.5 * scaled.var(0)
    return float(errors.max())


def estimate_tail_error(residuals: Array, directions: Array) -> float:
    """From the residual at `TAIL_DISTANCE` along each direction, if it grows from two sds."""
    return 0.1 * float(np.abs(np.einsum("sd,sd->s", residuals, directions)).max())


def fit_linear_residual(residuals: Array, points: Array, directions: Array) -> tuple[Array, float]:
    """The symmetric S for which S z best matches the residuals, and the error from its noise.

    That is two standard errors, along the worst of the unit `directions`.
    """
    centred, (count, dimension) = (points - points.mean(0)).astype(float), points.shape
    slope = solve(centred.T @ centred, centred.T @ residuals)
    slope = (slope + slope.T) / 2
    odd = _split_even_and_odd(residuals - centred @ slope)[1]
    variance = np.mean((odd @ directions.T) ** 2, axis=0).max() * 2 / (count - dimension)
    return to_float32(slope), 2 * float(np.sqrt(variance))


def find_leading_axes(residuals: Array) -> Array:
    """The direction of the mean residual, and two along which half of the pairs vary most."""
    principal = _compute_principal_axes(_split_even_and_odd(residuals)[0][::2], 2)
    return orthonormalize_rows(np.vstack([residuals.mean(0), principal]))[0]
