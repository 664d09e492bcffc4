"""Newton's method with a backtracking line search."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...blocks.solve import compute_inverse_factor, is_positive_definite
from ...model.quadratic import Objective, Quadratic

MIN_CURVATURE_RATIO = 1e-5
"""A step is shortened if it leaves less than this fraction of the curvature in some direction."""

type StoppingRule = Callable[[Array, Array, float], bool]
"""A function of `theta`, the next step and the Newton decrement."""


class OptimizeResult(NamedTuple):
    theta: Array
    quadratic: Quadratic
    """The objective at `theta`."""
    step: Array
    """The next Newton step, which has not been taken."""
    decrement: float
    """The step's squared length in posterior sds, which is twice its predicted gain."""
    converged: bool = False


def compute_newton_step(
    quadratic: Quadratic, directions: Array | None = None
) -> tuple[Array, float]:
    """An ascent direction, even where the objective is not concave, and its decrement."""
    if directions is None:
        factor = compute_inverse_factor(quadratic.curvature, floor=1e-10)
    else:
        restricted = directions.T @ quadratic.curvature @ directions
        factor = directions @ compute_inverse_factor(restricted, floor=1e-10)
    whitened = quadratic.gradient @ factor
    return factor @ whitened, float(whitened @ whitened)


def stop_below(max_decrement: float) -> StoppingRule:
    return lambda theta, step, decrement: decrement < max_decrement


def _has_lost_curvature(before: Quadratic, after: Quadratic) -> bool:
    """Whether a step has moved some rows so far into a flat tail that no later step recovers."""
    curvature, margin = after.curvature, MIN_CURVATURE_RATIO * before.curvature
    return not is_positive_definite(curvature - margin) and is_positive_definite(curvature + margin)


def maximize_newton(
    objective: Objective,
    theta: Array,
    should_stop: StoppingRule | None = None,
    directions: Array | None = None,
    max_iterations: int = 100,
    initial: Quadratic | None = None,
) -> OptimizeResult:
    """Maximize from `theta`, along the columns of `directions` if given.

    `should_stop` may end the search before the decrement is negligible. `initial` is the
    objective at `theta`, if it is already known.
    """
    current = initial or objective(theta)
    if not current.is_finite:
        return OptimizeResult(theta, current, np.zeros(len(theta)), np.inf)
    for remaining in range(max_iterations, -1, -1):
        step, decrement = compute_newton_step(current, directions)
        if decrement < 1e-12 or (should_stop and should_stop(theta, step, decrement)):
            return OptimizeResult(theta, current, step, decrement, True)
        length, rounding = 1.0, 1e-13 * abs(current.value) + 1e-12
        for attempt in range(30 if remaining else 0):
            trial = objective(theta + length * step)
            is_better = trial.value >= current.value - rounding and trial.is_finite
            if is_better and (attempt > 8 or not _has_lost_curvature(current, trial)):
                break
            length *= max(0.5 ** (1 + attempt // 2), 0.1)
        else:
            break
        theta, current = theta + length * step, trial
    return OptimizeResult(theta, current, step, decrement, decrement < 1e-6)
