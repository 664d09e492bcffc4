"""A model on a subsample, with a quadratic control variate for the rest (Quiroz et al. 2019)."""

from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...model import Model
from ...model.quadratic import Objective, Quadratic
from ..power_tails import PROBE_DISTANCE, compute_log_density_changes
from ..problem import SamplingProblem
from ..result import Rejection

MAX_INCREASE = 100.0
"""In log density. A control variate may be convex, which must not dominate the tails."""
TAIL_DISTANCES = np.array([10, PROBE_DISTANCE, 1e3])
"""In posterior sds: where a control variate is checked along a recession direction."""
MAX_TAIL_MASS_ERROR = 2e-3
"""The posterior mass that a control variate may add to such a tail, or remove from it."""


class ControlVariate(NamedTuple):
    """The sum over all rows less that over a weighted subsample, to second order."""

    centre: Array
    quadratic: Quadratic
    information: Array
    """The same difference in the expected information on the coefficients."""
    max_dispersion_growth: float = 0.0
    """If given, it is quadratic in the dispersion and not in its log, which is the last parameter,
    until the dispersion has grown by so many times its value."""

    def expand(self, theta: Array) -> Quadratic:
        step, quadratic, is_batch = theta - self.centre, self.quadratic, theta.ndim > 1
        if limit := self.max_dispersion_growth:
            jacobian, growth = np.ones(step.shape), np.expm1(step[..., -1])
            step[..., -1] = np.minimum(growth, limit) if is_batch else growth
            jacobian[..., -1] = (1 + growth) * (step[..., -1] == growth)
            quadratic = _add_dispersion_curvature(quadratic, quadratic.gradient[-1])
        value, gradient, curvature = quadratic.extrapolate(step)
        if is_batch:
            value = np.minimum(value, quadratic.value + step @ quadratic.gradient + MAX_INCREASE)
            return Quadratic(value, gradient * jacobian if limit else gradient)
        if not limit:
            return Quadratic(value, gradient, curvature)
        quadratic = Quadratic(value, gradient * jacobian, curvature * np.outer(jacobian, jacobian))
        return _add_dispersion_curvature(quadratic, -quadratic.gradient[-1])


def _add_dispersion_curvature(quadratic: Quadratic, added: float) -> Quadratic:
    curvature = quadratic.curvature.copy()
    curvature[-1, -1] += added
    return quadratic._replace(curvature=curvature)


@dataclass(frozen=True, kw_only=True)
class SubsampledModel(Model):
    """To every algorithm, the control variate is one more term of the prior."""

    control_variate: ControlVariate

    def expand_coefficient_prior(self, theta: Array) -> Quadratic:
        return super().expand_coefficient_prior(theta).plus(self.control_variate.expand(theta))

    def compute_information(self, theta: Array) -> Array:
        return super().compute_information(theta) + self.control_variate.information

    def remove_control_variate(self) -> Model:
        return Model(**{field.name: getattr(self, field.name) for field in fields(Model)})


def separate_control_variate(model: Model) -> tuple[Objective, Objective]:
    """The control variate, which is zero unless the model is subsampled, and the true prior."""
    if isinstance(model, SubsampledModel):
        return model.control_variate.expand, model.remove_control_variate().expand_prior
    return lambda theta: Quadratic(), model.expand_prior


def flatten_control_variate(problem: SamplingProblem, directions: Array) -> Model | Rejection:
    """The model, with any control variate made exactly constant along recession directions in z.

    Its rounding errors would otherwise decide the mass of tails that reach a million sds.
    """
    model, whitening = problem.model, problem.whitening
    if not isinstance(model, SubsampledModel):
        return model
    control, z = model.control_variate, np.kron(TAIL_DISTANCES[:, None], directions)
    distances = TAIL_DISTANCES.repeat(len(directions))
    masses = np.exp(compute_log_density_changes(problem, z)) * distances
    changes = control.expand(whitening.forward(z)).value - control.expand(whitening.centre).value
    error = np.max(masses * np.abs(np.expm1(changes)))
    if not (model.family.link.has_moments and error < MAX_TAIL_MASS_ERROR):
        reason = f"the control variate changes a power tail's mass by {error:.2g}"
        return Rejection("sampling", reason)
    factor = whitening.factor
    removed = factor @ np.linalg.pinv(directions) @ directions @ np.linalg.inv(factor)
    projection, (value, gradient, curvature) = np.eye(model.dimension) - removed, control.quadratic
    flattened = Quadratic(value, gradient @ projection, projection.T @ curvature @ projection)
    return replace(model, control_variate=control._replace(quadratic=flattened))
