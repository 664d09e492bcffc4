"""`LogDensity`, which samplers take, and the posterior as one in whitened coordinates z."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol, Self

import numpy as np

from ..arrays import Array, Broadcastable, FloatType
from ..blocks import Source
from ..blocks.precision import select_dtype
from ..families import Family
from .likelihood import evaluate_block, sum_over_tiles
from .quadratic import Objective, Quadratic

MAX_LOG_RATIO_ERROR = 5e-3
"""The error that float32 may put in the log ratio of the densities at two points."""
MAX_GRADIENT_ERROR = 3e-3
"""The error that float32 may put in a gradient in z, which is a shift in posterior sds."""

type Evaluation = tuple[Array, Broadcastable]


@dataclass(frozen=True)
class WhiteningTransform:
    """theta = centre + factor z, where factor factor' approximates the posterior covariance."""

    centre: Array
    factor: Array
    """A SciPy sparse array serves too."""

    def forward(self, z: Array) -> Array:
        theta = (self.factor @ z.T).T
        theta += self.centre
        return theta

    def whiten(self, quadratic: Quadratic) -> tuple[Array, Array]:
        """The gradient and the curvature in z."""
        return quadratic.gradient @ self.factor, self.factor.T @ quadratic.curvature @ self.factor


def mask_overflow(values: Array) -> Array:
    """Log densities, with no density at a point so distant that its value is NaN or infinite."""
    return np.where(values < np.inf, values, -np.inf)


class LogDensity(Protocol):
    """An unnormalized log density. Points are the rows of a (batch, dimension) array.

    A point outside the support has the value minus infinity, and any gradient.
    """

    @property
    def dimension(self) -> int: ...

    def evaluate(self, points: Array) -> Array:
        """The log density of each point: (batch,)."""

    def evaluate_gradient(self, points: Array) -> Array:
        """The gradient alone, for callers that do not need the value: (batch, dimension)."""

    def evaluate_with_gradient(self, points: Array) -> tuple[Array, Array]:
        """The log density and its gradient."""


class FusedDensity(ABC):
    """A `LogDensity` whose value and gradient share their intermediate results."""

    @abstractmethod
    def compute(self, z: Array, with_value: bool, with_gradient: bool) -> Evaluation:
        """Log densities and gradients. One that is not requested may be 0."""

    def evaluate(self, points: Array) -> Array:
        return self.compute(points, True, False)[0]

    def evaluate_gradient(self, points: Array) -> Array:
        return self.compute(points, False, True)[1]

    def evaluate_with_gradient(self, points: Array) -> tuple[Array, Array]:
        return self.compute(points, True, True)


@dataclass(frozen=True)
class RowDensity(FusedDensity):
    """The exact log density of the rows of `source`, with their shares, plus `prior`."""

    family: Family
    source: Source
    whitening: WhiteningTransform
    prior: Objective | None = None
    dtype: FloatType = np.float64

    @property
    def dimension(self) -> int:
        return len(self.whitening.centre)

    def compute(self, z: Array, with_value: bool, with_gradient: bool) -> Evaluation:
        theta = self.whitening.forward(z)
        arguments = self.family, self.whitening.centre, theta, self.dtype, with_value, with_gradient
        evaluate = partial(evaluate_block, *arguments)
        values, gradients = self.source.sum(partial(sum_over_tiles, evaluate))
        if self.prior:
            prior = self.prior(theta)
            values, gradients = values + prior.value, gradients + prior.gradient
        return mask_overflow(values), gradients @ self.whitening.factor if with_gradient else 0.0

    def select_value_dtype(self, rng: np.random.Generator) -> Self:
        """The same density in float32, if its ratios are then accurate enough to sample."""
        points = rng.standard_normal((8, self.dimension))

        def compute_log_ratios(dtype: FloatType) -> Array:
            values = replace(self, prior=None, dtype=dtype).evaluate(points)
            return values - values.max()

        return replace(self, dtype=select_dtype(compute_log_ratios, MAX_LOG_RATIO_ERROR))

    def select_gradient_dtype(self, points: Array, gradient_at_centre: Array) -> tuple[Self, Array]:
        """The density in float32 if that reproduces its known gradient at z = 0, and its gradients
        at `points`, which share the pass."""
        extended, gradients = np.vstack([points, 0 * points[:1]]), {}

        def compute_gradient(dtype: FloatType) -> Array:
            gradients[dtype] = replace(self, dtype=dtype).evaluate_gradient(extended)
            return gradients[dtype][-1]

        if select_dtype(compute_gradient, MAX_GRADIENT_ERROR, gradient_at_centre) is np.float32:
            return replace(self, dtype=np.float32), gradients[np.float32][:-1]
        return self, self.evaluate_gradient(points)
