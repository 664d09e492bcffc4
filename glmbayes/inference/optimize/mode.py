"""The posterior mode, found together with the rows' shares of the prior as a fixed point."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...arrays import Array
from ...blocks import Block, Source
from ...blocks.solve import estimate_reciprocal_condition, solve
from ...blocks.source import BlockSource, MaxAccumulator
from ...errors import ConvergenceError
from ...families import Family
from ...model import Model
from ...model.default_prior import PriorCorrection, build_correction, is_corrected
from ...model.leverage import LeverageWeights
from ...model.likelihood import build_objective, expand_block
from ...model.quadratic import Quadratic
from .initialization import find_initial_point, needs_barrier, set_uniform_share
from .newton import OptimizeResult, compute_newton_step, maximize_newton, stop_below

MODE_TOLERANCE = 2e-3
"""The accuracy of the mode when passes are costly, in posterior sds."""
COSTLY_PASS = 3e6
"""The floating-point operations from which a pass counts as costly."""
MIN_RECIPROCAL_CONDITION = 1e-13
"""Of the curvature at a mode. Below it, some coefficient is not determined."""
BARRIER_FRACTIONS = (1, 0.03, 1e-3, 3e-5, 1e-6)
"""The decreasing fractions of the row prior that act as an interior-point barrier."""
MAX_CORRECTED_TOLERANCE = 0.1
"""A less accurate mode is only a starting point, and gets no correction."""
MAX_UNGUARDED_STEPS = 6
"""Short Newton steps toward the corrected mode, which need no line search."""
ANDERSON_MEMORY = 6


@dataclass(frozen=True)
class Mode:
    theta: Array
    source: Source
    """The model's rows, each with its share of the row prior."""
    centre: Array
    """A point beside `theta`: the last one that was evaluated."""
    row_sum: Quadratic
    """The sum over `source` at `centre`. Only its derivatives are reliable."""
    max_relative_sd: float | None = None
    """Over the rows, if it was computed. It measures how far the posterior is from normal."""
    leverage: LeverageWeights | None = None
    """What gave `source` its shares, if they were computed for this mode."""
    prior_correction: PriorCorrection | None = None
    """Like the shares, a part of the default prior that is fixed at the mode."""
    local_modes: tuple[OptimizeResult, ...] = ()
    """This mode and the others, if several have posterior mass."""

    def complete_model(self, model: Model) -> Model:
        """The model whose prior has this mode's correction."""
        correction = self.prior_correction
        return replace(model, prior_correction=correction) if correction else model

    def compute_precision(self, model: Model) -> Array:
        """The posterior's curvature at `centre`."""
        prior = self.complete_model(model).expand_mode_prior(self.centre)
        return self.row_sum.plus(prior).curvature

    def get_leverage(self, model: Model) -> LeverageWeights:
        """The leverages at `centre`, even where there is no row prior to share."""
        if self.leverage and self.leverage.theta is self.centre:
            return self.leverage
        return model.compute_leverage(self.centre)


def find_mode(model: Model) -> Mode:
    is_costly = model.source.n * model.dimension**2 > 3 * COSTLY_PASS
    tolerance = MODE_TOLERANCE if is_costly else 1e-8
    return solve_leverage_fixed_point(model, find_initial_point(model), tolerance)


def find_mode_with_fixed_prior(model: Model, base: Mode, start: Array) -> Mode:
    """The mode when the shares of the row prior, and any correction, are those of `base`."""
    if needs_barrier(model.family):
        return _find_mode_with_barrier(model, start)
    model, source = base.complete_model(model), base.source
    result = maximize_newton(build_objective(model.family, source, model.expand_mode_prior), start)
    if not estimate_reciprocal_condition(result.quadratic.curvature) > MIN_RECIPROCAL_CONDITION:
        raise _build_search_error(result.decrement)
    return _build_mode(model, source, result)


def _build_mode(model: Model, source: Source, result: OptimizeResult) -> Mode:
    if not result.converged:
        raise _build_search_error(result.decrement)
    row_sum = result.quadratic.minus(model.expand_mode_prior(result.theta))
    estimate = result.theta + result.step
    return Mode(estimate, source, result.theta, row_sum, prior_correction=model.prior_correction)


def _find_mode_with_barrier(model: Model, theta: Array) -> Mode:
    """Newton steps alone would stall on the boundary of the link's range."""
    family, source = model.family, model.source
    for fraction in BARRIER_FRACTIONS:
        rows = source.transform(partial(set_uniform_share, fraction * model.rank / source.n, None))
        result = maximize_newton(build_objective(family, rows, model.expand_mode_prior), theta)
        theta = result.theta
    if not result.converged:
        raise _build_search_error(result.decrement)
    return Mode(theta, source, theta, build_objective(family, source)(theta))


def _expand_with_shares(
    family: Family, leverage: LeverageWeights, block: Block
) -> tuple[Quadratic, MaxAccumulator, float]:
    """Only a bounded link needs the value, which shows whether `theta` is within its range."""
    share, max_relative_sd = leverage.compute_shares(block)
    block = replace(block, share=share)
    quadratic = expand_block(family, leverage.theta, block, with_value=family.link.bounded)
    return quadratic, MaxAccumulator(max_relative_sd), share.sum()


def solve_leverage_fixed_point(
    model: Model, start: OptimizeResult, tolerance: float, max_iterations: int = 500
) -> Mode:
    """Alternate between the leverages and a Newton step, to `tolerance` in posterior sds."""
    family, source, prior = model.family, model.source, model.expand_mode_prior
    theta = start.theta + start.step * (start.converged and not family.link.bounded)
    if needs_barrier(family):
        return _find_mode_with_barrier(model, theta)
    if not family.has_row_prior:
        objective = build_objective(family, source, prior)
        result = maximize_newton(objective, theta, stop_below(tolerance))
        if tolerance < 1e-3:
            result = maximize_newton(objective, result.theta, initial=result.quadratic)
        return _build_mode(model, source, result)
    history: list[tuple[Array, Array]] = []
    last_valid, previous_decrement, is_near_boundary = start.theta, 0.0, False
    for iteration in range(max_iterations):
        leverage = model.compute_leverage(theta)
        row_sum, largest, total_share = source.sum(partial(_expand_with_shares, family, leverage))
        current, max_sd = row_sum.plus(prior(theta)), largest.value
        if not current.is_finite:
            theta, history, is_near_boundary = last_valid, [], True
            continue
        step, decrement = compute_newton_step(current)
        if family.dispersion_may_vanish and (change := step[model.layout.extras].max()) > 1:
            step /= change  # the log of a dispersion near zero has almost no curvature
        # The step is taken, so the error that remains is its length times the rate of convergence.
        predicted_rate = (max_sd * (model.dimension * max_sd + np.sqrt(decrement))) ** 2
        rate = decrement / previous_decrement if previous_decrement else predicted_rate
        has_stalled = 0 < previous_decrement <= decrement < 1e-10
        has_stalled |= iteration > 200 and decrement < 1e-4
        if decrement * min(max(rate, 1e-3), 1) < tolerance**2 or has_stalled:
            if total_share < model.rank - 0.5 and not isinstance(source, BlockSource):
                break  # some rows are so far in a tail that they have no information, and no share
            estimate = theta + step * (not is_near_boundary)
            mode = Mode(estimate, source.transform(leverage), theta, row_sum, max_sd, leverage)
            return _correct_prior(model, mode, current.curvature, tolerance)
        if decrement > previous_decrement:
            history.clear()
        last_valid, previous_decrement = theta, decrement
        # A step that moves some row by over two length scales needs a line search.
        if is_near_boundary or decrement * min(max_sd, 30) ** 2 > 4:
            objective = build_objective(family, source.transform(leverage), prior)
            initial = current if family.link.bounded else None
            limit = 20 if is_near_boundary else 2
            theta = maximize_newton(objective, theta, max_iterations=limit, initial=initial).theta
            history, previous_decrement = [], previous_decrement * is_near_boundary
        else:
            history = [*history[1 - ANDERSON_MEMORY :], (theta + step, step)]
            theta = _accelerate_anderson(history, current.curvature)
    raise _build_search_error(previous_decrement)


def _correct_prior(model: Model, mode: Mode, curvature: Array, tolerance: float) -> Mode:
    """Add the default prior's correction, and find the mode again. The shares stay fixed."""
    family, max_sd = model.family, mode.max_relative_sd or 1.0
    if not is_corrected(family, model.rank) or tolerance > MAX_CORRECTED_TOLERANCE:
        return mode
    term = build_correction(
        family, model.rank, mode.source, model.pilot_rows, mode.theta, curvature
    )
    mode, model = replace(mode, prior_correction=term), replace(model, prior_correction=term)
    # The error of a Newton step is about its decrement times the rows' relative sd.
    theta, row_sum, max_decrement = mode.centre, mode.row_sum, tolerance / min(max_sd, 1)
    for _ in range(MAX_UNGUARDED_STEPS):
        step, decrement = compute_newton_step(row_sum.plus(model.expand_mode_prior(theta)))
        if decrement < max_decrement:
            return replace(mode, theta=theta + step, centre=theta, row_sum=row_sum)
        theta = theta + step / max(abs(step @ term.level_direction), 1)
        if not decrement * max_sd**2 < 1 or family.link.bounded:  # it needs a line search
            break
        row_sum = mode.source.sum(partial(expand_block, family, theta, with_value=False))
    objective = build_objective(family, mode.source, model.expand_mode_prior)
    result = maximize_newton(objective, theta, stop_below(max_decrement))
    corrected = _build_mode(model, mode.source, result)
    return replace(corrected, max_relative_sd=mode.max_relative_sd, leverage=mode.leverage)


def _accelerate_anderson(history: list[tuple[Array, Array]], metric: Array) -> Array:
    """Anderson (1965): the combination of recent iterates whose steps most nearly cancel."""
    iterate, step = history[-1]
    if len(history) == 1:
        return iterate
    changes: Array = np.array(history[-1 - len(step) : -1]) - history[-1]
    scaled = changes[:, 1] @ metric
    correction = solve(scaled @ changes[:, 1].T, scaled @ step) @ changes[:, 0]
    is_moderate = correction @ metric @ correction < 25 * (step @ metric @ step)
    return iterate - correction if is_moderate else iterate


def _build_search_error(decrement: float) -> ConvergenceError:
    return ConvergenceError(
        f"The search found no mode of the posterior (last Newton decrement {decrement:.3g}). The "
        "model may fit the data exactly, or its maximum may lie on the boundary of the link's "
        "range. Remove terms, use another link, or state a prior."
    )
