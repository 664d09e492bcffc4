"""Changes of variables z = f(w) that make a density closer to a normal. It stays exact."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from scipy import special

from ...arrays import Array, to_float32
from ...model import LogDensity
from .splines import QuadraticSplines

MAX_DISTANCE = 1e6
"""In sds. Beyond it float32 loses the other coordinates, which would create a false mode."""
SOFTPLUS_RATE = 8.0
"""Of the softplus that keeps a cube root positive. It acts on values below 1% of their mode."""


class Transformed(NamedTuple):
    z: Array
    log_det_jacobian: Array
    vector_jacobian_product: Callable[[Array], Array]
    """From a log density's gradients in z to its gradients in w, the Jacobian's included."""


class Bijector(Protocol):
    def forward(self, w: Array) -> Transformed:
        """The points are the rows of `w`."""


@dataclass(frozen=True)
class TransformedDensity:
    """The distribution of `base`, as a `LogDensity` of w."""

    base: LogDensity
    bijector: Bijector

    @property
    def dimension(self) -> int:
        return self.base.dimension

    def evaluate(self, points: Array) -> Array:
        z, log_det_jacobian, _ = self.bijector.forward(points)
        return self.base.evaluate(z) + log_det_jacobian

    def evaluate_gradient(self, points: Array) -> Array:
        z, _, pull_back = self.bijector.forward(points)
        return pull_back(self.base.evaluate_gradient(z))

    def evaluate_with_gradient(self, points: Array) -> tuple[Array, Array]:
        z, log_det_jacobian, pull_back = self.bijector.forward(points)
        values, gradients = self.base.evaluate_with_gradient(z)
        return values + log_det_jacobian, pull_back(gradients)


class Identity:
    def forward(self, w: Array) -> Transformed:
        return Transformed(w, np.zeros(1), lambda gradients: gradients)


IDENTITY = Identity()


@dataclass(frozen=True)
class Composition:
    first: Bijector
    second: Bijector

    def forward(self, w: Array) -> Transformed:
        inner = self.first.forward(w)
        outer = self.second.forward(inner.z)

        def pull_back(gradients: Array) -> Array:
            return inner.vector_jacobian_product(outer.vector_jacobian_product(gradients))

        return Transformed(outer.z, inner.log_det_jacobian + outer.log_det_jacobian, pull_back)


@dataclass(frozen=True)
class QuantileTransform:
    """Along each of some orthonormal axes, z is a tabulated quantile at the normal score w."""

    axes: Array
    quantiles: QuadraticSplines

    def forward(self, w: Array) -> Transformed:
        axes, columns = self.axes, to_float32(w.T)
        scores = axes @ columns
        shifts, first_derivatives, second_derivatives = self.quantiles.evaluate(scores)
        shifts -= scores

        def pull_back(gradients: Array) -> Array:
            along_axes = (axes @ gradients.T) * (first_derivatives - 1)
            return gradients + (along_axes + second_derivatives / first_derivatives).T @ axes

        log_det_jacobian = np.log(first_derivatives).sum(0)
        log_det_jacobian[np.abs(shifts).max(0) > MAX_DISTANCE] = -np.inf
        return Transformed((columns + axes.T @ shifts).T, log_det_jacobian, pull_back)


@dataclass(frozen=True)
class AxisTransform(ABC):
    """Each linear function `rates @ z` is a function f of `rates @ w`, with f(c) = c near zero."""

    rates: Array
    axes: Array
    """For each function, a direction in z that changes it by 1 and leaves the others fixed."""

    @abstractmethod
    def apply_function(self, changes: Array) -> tuple[Array, Array, Array]:
        """f, its derivative, and the derivative of that derivative's log."""

    def forward(self, w: Array) -> Transformed:
        values, derivatives, log_slopes = self.apply_function(changes := w @ self.rates.T)
        z, log_det_jacobian = w + (values - changes) @ self.axes, np.log(derivatives).sum(1)
        log_det_jacobian[~(np.abs(z).max(1) < MAX_DISTANCE)] = -np.inf

        def pull_back(gradients: Array) -> Array:
            along_axes = (gradients @ self.axes.T) * (derivatives - 1) + log_slopes
            return gradients + along_axes @ self.rates

        return Transformed(z, log_det_jacobian, pull_back)


class LogScale(AxisTransform):
    """Positive parameters, each its value at z = 0 times `1 + rates @ z`, have logs linear in w."""

    def apply_function(self, changes: Array) -> tuple[Array, Array, Array]:
        return np.expm1(changes), np.exp(changes), np.ones(1)


class CubeRootScale(AxisTransform):
    """The same for cube roots, which make gamma variables near normal (Wilson & Hilferty 1931)."""

    def apply_function(self, changes: Array) -> tuple[Array, Array, Array]:
        scaled = SOFTPLUS_RATE * (1 + changes / 3)
        roots, slopes = np.logaddexp(0, scaled) / SOFTPLUS_RATE, special.expit(scaled)
        log_slopes = (2 * slopes / roots + SOFTPLUS_RATE * (1 - slopes)) / 3
        return roots**3 - 1, roots * roots * slopes, log_slopes


@dataclass(frozen=True)
class SinhArcsinh(AxisTransform):
    """`origins + rates @ z` are the sinh of linear functions of w (Jones & Pewsey 2009).

    A power tail in z is an exponential tail in w.
    """

    origins: Array

    def apply_function(self, changes: Array) -> tuple[Array, Array, Array]:
        scales = np.hypot(1, self.origins)
        angles = np.arcsinh(self.origins) + changes / scales
        return np.sinh(angles) - self.origins, np.cosh(angles) / scales, np.tanh(angles) / scales

    def invert(self, z: Array) -> tuple[Array, Array]:
        """The points w, and the Jacobian matrix of w in z at each."""
        scales, changes = np.hypot(1, self.origins), z @ self.rates.T
        angles = np.arcsinh(self.origins + changes)
        w = z + (scales * (angles - np.arcsinh(self.origins)) - changes) @ self.axes
        excess = (scales / np.cosh(angles) - 1)[:, None]
        return w, np.eye(z.shape[1]) + (self.axes.T * excess) @ self.rates


@dataclass(frozen=True)
class Funnel:
    """Distances from a point behind the origin grow as exp(rate * w) along an axis.

    With few rows for each coefficient, larger coefficients are less well determined. That shifts
    the mean from the mode by rate * (dimension + 2), which gives the axis and the rate.
    """

    axis: Array
    rate: float

    @classmethod
    def from_mean(cls, mean: Array) -> Funnel:
        length = float(np.linalg.norm(mean))
        return cls(to_float32(mean / length), length / (len(mean) + 2))

    def forward(self, w: Array) -> Transformed:
        axis, rate = self.axis, self.rate
        position, volume_rate = w @ axis, len(axis) * rate
        scale = np.exp(rate * position)
        z = (w.T * scale + np.outer(axis, np.expm1(rate * position) / rate - position * scale)).T

        def pull_back(gradients: Array) -> Array:
            radial = rate * np.einsum("sd,sd->s", gradients, z) + volume_rate
            along_axis = (gradients @ axis) * (1 - scale) + radial
            return gradients * scale[:, None] + np.outer(along_axis, axis)

        return Transformed(z, volume_rate * position, pull_back)


@dataclass(frozen=True)
class Tilted:
    """Another bijector, with `intercept + slope @ w` added to the gradient of any density of w."""

    base: Bijector
    intercept: Array
    slope: Array | None = None

    def forward(self, w: Array) -> Transformed:
        z, log_det_jacobian, pull_back = self.base.forward(w)
        log_factor, correction = w @ self.intercept, self.intercept
        if self.slope is not None:
            linear = (self.slope @ w.T).T
            log_factor = log_factor + np.einsum("sd,sd->s", linear, w) / 2
            correction = correction + linear
        return Transformed(z, log_det_jacobian + log_factor, lambda g: pull_back(g) + correction)
