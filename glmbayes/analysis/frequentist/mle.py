"""The maximum likelihood estimate by our own Newton steps, and whether there is one."""

from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...blocks.solve import compute_inverse_factor, invert
from ...design import DesignArrays
from ...inference import Estimation
from ...inference.optimize import submodels
from ...inference.optimize.newton import compute_newton_step, maximize_newton
from ...model.layout import DISPERSION
from ...model.likelihood import build_objective
from ...model.quadratic import Objective
from .separation import check_mle_exists

MAX_SE_INFLATION = 20
"""A standard error of more than this many posterior sds suggests an infinite estimate."""
MAX_REFINEMENT_STEPS = 100


class LikelihoodMaximum(NamedTuple):
    dispersion: Array
    """Empty if the family has none."""
    estimates: Array
    se: Array
    is_infinite: Array
    """Which coefficients have no finite estimate."""
    is_nearly_separated: bool
    """Whether the maximum lies so far into a tail that the likelihood barely rises to it."""
    is_flat: bool
    """Whether the maximum exists, but rounding error hides its position."""
    theta: Array


def _refine_maximum(objective: Objective, theta: Array, free: Array) -> tuple[Array, bool]:
    """Newton steps through a nearly flat tail, and whether the curvature converged.

    A maximum there gains too little likelihood for a test on the decrement to wait for it.
    """
    point = objective(theta)
    for _ in range(MAX_REFINEMENT_STEPS):
        step = compute_newton_step(point, free)[0]
        candidate = objective(theta + step)
        if not candidate.value >= point.value - 1e-13 * max(abs(point.value), 1):
            break
        retained = _compute_retained_curvature(point.curvature, candidate.curvature, free)
        if retained < 1e-3:  # a step in an exponential tail retains 1/e, so this is rounding error
            break
        theta, point = theta + step, candidate
        if abs(retained - 1) < 1e-4:
            return theta, True
    return theta, False


def _compute_retained_curvature(before: Array, after: Array, free: Array) -> float:
    """The smallest ratio of `after` to `before` in any free direction."""
    unit = free @ compute_inverse_factor(free.T @ before @ free, 1e-16)
    return float(np.linalg.eigvalsh(unit.T @ after @ unit)[0])


def find_mle(estimation: Estimation, design_arrays: DesignArrays) -> LikelihoodMaximum:
    model, family = estimation.model, estimation.model.family
    span = submodels.compute_column_span(model, np.eye(len(model.columns)))
    free = submodels.build_free_directions(model, span)
    objective, min_gain = build_objective(family, model.source), 1e-12 * max(model.source.n, 100)
    result = submodels.maximize_likelihood(model, span, estimation.mode, min_gain)
    theta = result.theta + result.step * result.converged
    point = objective(theta)

    def compute_se(curvature: Array) -> Array:
        factor = free @ compute_inverse_factor(free.T @ curvature @ free, 1e-16)
        return np.linalg.norm(model.coefficient_map @ factor, axis=1)

    # At a maximum the curvature has converged. On the way to infinity, each step loses most of it.
    # Only the coefficients count, since a dispersion may vanish and leave them finite.
    curvatures = (result.quadratic.curvature, point.curvature)
    reported = free[:, : len(model.names)]
    exists = result.converged and _compute_retained_curvature(*curvatures, reported) > 0.9
    if family.weights_are_precisions and not exists:
        # In an exact fit the dispersion is rounding error, so no step is small in standard errors.
        exists = np.abs(result.step).max() <= 1e-10 * np.abs(theta @ free).max()
    variances = (model.coefficient_map @ invert(estimation.precision)) * model.coefficient_map
    inflation = compute_se(point.curvature) / np.sqrt(variances.sum(1))
    is_nearly_separated = is_flat = False
    if family.discrete and not (exists and inflation.max() < MAX_SE_INFLATION):
        proven = check_mle_exists(family, design_arrays, model.has_intercept)
        if is_nearly_separated := bool(proven and not exists and result.converged):
            theta, has_converged = _refine_maximum(objective, theta, free)
            point, exists, is_flat = objective(theta), True, not has_converged
        exists = exists and proven is not False
    is_joint = family.dispersion_name and not family.has_orthogonal_dispersion
    if is_joint:
        free = np.column_stack([free, np.eye(model.dimension)[model.layout.get_index(DISPERSION)]])
    if is_joint or (exists and family.dispersion_name and not family.weights_are_precisions):
        result = maximize_newton(objective, theta, lambda _, __, gain: gain < 1e-9, initial=point)
        theta, point = result.theta, result.quadratic
    is_infinite = np.full(len(inflation), not result.converged and not exists)
    if result.converged and not exists:
        is_infinite = ~(inflation < min(MAX_SE_INFLATION, inflation.max()))
    estimates = model.coefficient_map @ theta
    dispersion = model.layout.extract(DISPERSION, theta) if family.dispersion_name else np.empty(0)
    se, flags = compute_se(point.curvature), (is_infinite, is_nearly_separated, is_flat)
    return LikelihoodMaximum(dispersion, estimates, se, *flags, theta)
