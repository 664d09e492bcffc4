"""The joint posterior of a latent model, as a `LogDensity` in the sampler's coordinates."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from ...arrays import FloatArray
from .hyperparameters import HyperparameterBijector, Hyperparameters
from .likelihood import FixedPrior, Likelihood
from .parametrization import ForwardPass, Parametrization


@dataclass(frozen=True)
class LatentDensity:
    """A point holds the unconstrained hyperparameters, then the standardized coefficients `z`."""

    bijector: HyperparameterBijector
    parametrization: Parametrization
    prior: FixedPrior
    likelihood: Likelihood
    reference_log_dispersion: float | None
    """Where the first extra is the log of a dispersion that divides every row's information."""

    @property
    def dimension(self) -> int:
        return self.bijector.size + self.parametrization.layout.size

    def astype(self, dtype: DTypeLike) -> Self:
        """The same density for points of another precision."""
        return replace(
            self,
            parametrization=self.parametrization.astype(dtype),
            likelihood=self.likelihood.astype(dtype),
        )

    def constrain(self, points: FloatArray) -> tuple[Hyperparameters, ForwardPass]:
        """The model's parameters at `points`."""
        size = self.bijector.size
        values = self.bijector.constrain(points[:, :size].astype(float))
        precision = self._compute_relative_precision(values)
        return values, self.parametrization.forward(points[:, size:], values.factor, precision)

    def unconstrain(self, hyperparameters: FloatArray, coefficients: FloatArray) -> FloatArray:
        """The points with these unconstrained `hyperparameters` and these coefficients `x`."""
        values = self.bijector.constrain(hyperparameters)
        precision = self._compute_relative_precision(values)
        standardized = self.parametrization.inverse(coefficients, values.factor, precision)
        return np.hstack([hyperparameters, standardized])

    def evaluate(self, points: FloatArray) -> FloatArray:
        return self._compute_value(points, *self.constrain(points))

    def evaluate_gradient(self, points: FloatArray) -> FloatArray:
        return self._compute_gradient(*self.constrain(points))

    def evaluate_with_gradient(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        values, forward = self.constrain(points)
        return self._compute_value(points, values, forward), self._compute_gradient(values, forward)

    def _compute_relative_precision(self, values: Hyperparameters) -> FloatArray:
        if self.reference_log_dispersion is None:
            return np.ones((len(values.extras), 1))
        return np.exp(self.reference_log_dispersion - values.extras[:, :1])

    def _compute_value(
        self, points: FloatArray, values: Hyperparameters, forward: ForwardPass
    ) -> FloatArray:
        total = (
            self.likelihood.evaluate(forward.coefficients, values.extras)
            + self.prior.evaluate(forward.fixed, values.extras)
            + self.parametrization.compute_log_density(forward)
            + self.bijector.compute_log_prior(points[:, : self.bijector.size].astype(float), values)
        )
        return np.where(np.isfinite(total), total, -np.inf)

    def _compute_gradient(self, values: Hyperparameters, forward: ForwardPass) -> FloatArray:
        gradient, extras_gradient = self.likelihood.compute_gradients(
            forward.coefficients, values.extras
        )
        fixed_gradient, prior_gradient = self.prior.compute_gradients(forward.fixed, values.extras)
        gradient[:, : fixed_gradient.shape[1]] += fixed_gradient
        extras_gradient += prior_gradient
        gradient, factor_gradient, precision_gradient = self.parametrization.backward(
            forward, gradient
        )
        if self.reference_log_dispersion is not None:
            extras_gradient[:, 0] -= precision_gradient
        leading = self.bijector.compute_gradient(values, factor_gradient, extras_gradient)
        return np.concatenate([leading, gradient], axis=1, dtype=gradient.dtype)
