"""Multistart optimization: find the local modes, and make the one with most mass the mode."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from ...arrays import Array
from ...model import Model
from ...model.likelihood import build_objective
from .mode import MODE_TOLERANCE, Mode, find_mode_with_fixed_prior, solve_leverage_fixed_point
from .newton import OptimizeResult, maximize_newton
from .restarts import MIN_MODE_MASS, propose_restarts

MIN_SEPARATION, MIN_OWN_SEPARATION = 3.5, 25.0
"""Any sampler finds a smaller mode this near a larger one: in the larger's sds, and in its own."""
MAX_ROUNDS = 8


def estimate_masses(modes: Sequence[OptimizeResult]) -> Array:
    """Each mode's fraction of the posterior mass, by Laplace's approximation."""
    expansions = [mode.quadratic for mode in modes]
    return special.softmax([q.value - np.linalg.slogdet(q.curvature)[1] / 2 for q in expansions])


def _compute_distance(theta: Array, mode: OptimizeResult) -> float:
    """The Mahalanobis distance under the mode's curvature."""
    return float(np.sqrt((theta - mode.theta) @ mode.quadratic.curvature @ (theta - mode.theta)))


def _is_distinct(smaller: OptimizeResult, larger: OptimizeResult) -> bool:
    return (
        _compute_distance(smaller.theta, larger) > MIN_SEPARATION
        or _compute_distance(larger.theta, smaller) > MIN_OWN_SEPARATION
    )


def _select_distinct_modes(results: list[OptimizeResult]) -> list[OptimizeResult]:
    """The local modes that have some mass, in decreasing order of it."""
    maxima = [
        r for r in results if r.converged and np.linalg.eigvalsh(r.quadratic.curvature)[0] > 0
    ]
    if not maxima:
        return []
    modes: list[OptimizeResult] = []
    for index in np.argsort(-estimate_masses(maxima)):
        if all(_is_distinct(maxima[index], mode) for mode in modes):
            modes.append(maxima[index])
    masses = estimate_masses(modes)
    return [mode for mode, mass in zip(modes, masses, strict=True) if mass > MIN_MODE_MASS]


def find_dominant_mode(model: Model, mode: Mode, keep_prior: bool = False) -> Mode:
    """The mode with the most mass. If others have some too, it lists them all.

    The rows' shares and the correction follow it, unless `keep_prior`.
    """
    modes: list[OptimizeResult] = []
    for _ in range(MAX_ROUNDS):
        if not (restarts := propose_restarts(model, mode)):
            break
        prior = mode.complete_model(model).expand_mode_prior
        objective = build_objective(model.family, mode.source, prior)
        starts = [mode.theta, *(other.theta for other in modes[1:])]
        for theta, directions in restarts:
            if directions.size:
                theta = maximize_newton(objective, theta, None, directions).theta
            starts.append(theta)
        modes = _select_distinct_modes([maximize_newton(objective, theta) for theta in starts])
        if not modes or _compute_distance(mode.theta, modes[0]) < 0.5:
            break
        if keep_prior:
            mode = find_mode_with_fixed_prior(model, mode, modes[0].theta)
        else:
            mode = solve_leverage_fixed_point(model, modes[0], MODE_TOLERANCE / 20)
    return replace(mode, local_modes=tuple(modes)) if len(modes) > 1 else mode
