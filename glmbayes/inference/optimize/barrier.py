"""Maximum likelihood where the linear predictor must stay in a range: a log-barrier method."""

from functools import partial

import numpy as np

from ...arrays import Array, PerRow
from ...blocks import Block
from ...blocks.solve import solve
from ...blocks.source import MaxAccumulator
from ...families.links import Link
from ...model import Model
from ...model.likelihood import build_objective
from ...model.quadratic import Quadratic
from .newton import OptimizeResult, maximize_newton

MAX_STEPS_BEFORE_BARRIER = 15
"""A Newton search that takes more steps has probably stalled on the boundary."""
BARRIER_WEIGHTS = 10.0 ** -np.arange(0, 11)
"""Each row on the boundary leaves the log likelihood about the last weight below its supremum."""


def _compute_predictor(theta: Array, block: Block) -> Array:
    return block.X.dot(theta[: block.X.width]) + block.offset


def expand_log_barrier(link: Link, weights: PerRow, theta: Array, block: Block) -> Quadratic:
    """The weighted sum of the logs of the rows' distances from each finite bound."""
    eta, padding = _compute_predictor(theta, block), (0, len(theta) - block.X.width)
    inverses = 1 / np.array([eta - bound for bound in link.bounds if np.isfinite(bound)])
    gradient = block.X.tdot(weights * inverses.sum(0))
    curvature = block.X.gram(weights * np.square(inverses).sum(0))
    is_inside = link.compute_margin(eta).min() > 0
    value = -np.sum(weights * np.log(np.abs(inverses))) if is_inside else -np.inf
    return Quadratic(value, np.pad(gradient, padding), np.pad(curvature, padding))


def _find_violations(link: Link, theta: Array, block: Block) -> tuple[MaxAccumulator, ...]:
    """How far the predictors pass the lower bound, and the upper."""
    eta, (lower, upper) = _compute_predictor(theta, block), link.bounds
    return MaxAccumulator(max(lower - eta.min(), 0)), MaxAccumulator(max(eta.max() - upper, 0))


def _move_inside(model: Model, span: Array, theta: Array) -> Array:
    """Add to the predictors a constant, as nearly as `span` allows, that brings them in range."""
    below, above = model.source.sum(partial(_find_violations, model.family.link, theta))
    X = model.pilot_rows.X
    constant = span @ solve(span.T @ X.gram() @ span, X.tdot(np.ones(X.n)) @ span)
    return theta + np.pad(2 * (below.value - above.value) * constant, (0, len(theta) - X.width))


def maximize_with_barrier(
    model: Model, span: Array, directions: Array, start: Array
) -> OptimizeResult:
    """The likelihood's supremum along `directions`, with the coefficients in `span`.

    Newton's method stalls at the first row that reaches the boundary. The barrier lets it move
    along the boundary (Boyd & Vandenberghe 2004, section 11.3).
    """
    likelihood = build_objective(model.family, model.source)

    def expand(weight: float, theta: Array) -> Quadratic:
        barrier = model.source.sum(partial(expand_log_barrier, model.family.link, weight, theta))
        return likelihood(theta).plus(barrier)

    theta = _move_inside(model, span, start)
    for weight in BARRIER_WEIGHTS:
        result = maximize_newton(partial(expand, weight), theta, directions=directions)
        theta = result.theta
    return OptimizeResult(theta, likelihood(theta), np.zeros(len(theta)), 0.0, result.converged)
