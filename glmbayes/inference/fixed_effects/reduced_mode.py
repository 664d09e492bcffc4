"""The mode of very many rows, found on their distinct rows or on a subsample where possible."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...blocks import single_threaded
from ...blocks.block import join_blocks
from ...blocks.solve import invert
from ...errors import ConvergenceError
from ...model import Model
from ...model.likelihood import is_plausible
from ...model.quadratic import Quadratic
from ..optimize import mode as general
from ..optimize.annealing import select_fixed_point
from ..optimize.initialization import approach_maximum, find_initial_point
from ..optimize.mode import COSTLY_PASS, MODE_TOLERANCE, Mode, solve_leverage_fixed_point
from ..optimize.newton import OptimizeResult, compute_newton_step
from ..optimize.outliers import OutlierFences
from .aggregation import aggregate_duplicate_rows
from .control_variate import separate_control_variate
from .subsample import Subsample, draw_subsample, get_max_subset_size
from .warm_start import (
    WarmStart,
    compute_warm_start,
    move_into_range,
    select_source_precision,
    substitute_information,
    take_quasi_newton_steps,
)

MIN_THREADED_PASS = 3e7
"""Below this many operations in a pass, threads would spend longer waiting than working."""
MAX_SUBSAMPLES = 5


class Reduction(NamedTuple):
    """The same posterior on a subsample of the rows, or on the distinct ones."""

    model: Model
    mode: Mode
    error: float
    """What it may add to an interval's endpoint, in posterior sds."""


@dataclass(frozen=True, kw_only=True)
class ReducedMode(Mode):
    """The mode of all rows, with the reduction on which it was found."""

    reduction: Reduction

    @classmethod
    def from_reduction(cls, model: Model, reduction: Reduction) -> ReducedMode:
        (reduced, mode, _), source = reduction, model.source
        if model.family.has_row_prior:
            leverage = mode.leverage or mode.get_leverage(reduced)
            source = source.transform(replace(leverage, use_cache=source.in_memory))
        return cls(
            mode.theta,
            source,
            mode.centre,
            _sum_all_rows(reduced, mode),
            mode.max_relative_sd,
            prior_correction=mode.prior_correction,
            reduction=reduction,
        )


def _sum_all_rows(reduced: Model, mode: Mode) -> Quadratic:
    return mode.row_sum.plus(separate_control_variate(reduced)[0](mode.centre))


def find_mode(model: Model) -> Mode:
    source, operation_count = model.source, model.source.n * model.dimension**2
    if model.pilot_rows.n == source.n and source.in_memory:
        return select_fixed_point(model, general.find_mode(model), MODE_TOLERANCE / 20)
    is_small = operation_count < MIN_THREADED_PASS and source.n < 500_000 and source.in_memory
    with single_threaded(is_small):
        if aggregated := aggregate_duplicate_rows(model):
            exact = Reduction(aggregated, find_mode(aggregated), 0.0)
            return ReducedMode.from_reduction(model, exact)
        start = None
        with suppress(ConvergenceError):  # a sample may have no mode where all rows have one
            start = compute_warm_start(model)
            if reduction := _iterate_subsamples(model, start):
                return ReducedMode.from_reduction(model, reduction)
        is_costly = operation_count > COSTLY_PASS or not source.in_memory
        return _find_mode_on_all_rows(model, start, MODE_TOLERANCE / (1 if is_costly else 20))


def _find_mode_on_all_rows(model: Model, start: WarmStart | None, tolerance: float) -> Mode:
    # An outlier that the pilot rows lack can invalidate the start, or constrain a coefficient.
    typical_count, result = model.pilot_rows.n, None
    fences = OutlierFences.from_rows(model.pilot_rows)
    outliers = model.source.sum(fences.gather_extremes) if typical_count < model.source.n else []
    model = replace(model, pilot_rows=join_blocks([model.pilot_rows, *outliers]))
    if start and all(is_plausible(model.family, start.theta, block) for block in outliers):
        result = approach_maximum(model, start.theta, typical_count)
    # A huge predicted gain means that some row outside the pilot rows is far from fitted.
    if result is None or not result.converged or result.decrement > 1e6 * model.source.n:
        result = find_initial_point(model)
    mode = solve_leverage_fixed_point(model, result, tolerance)
    return select_fixed_point(model, mode, tolerance)


def _iterate_subsamples(model: Model, start: WarmStart) -> Reduction | None:
    """Find the mode of a subsample and draw another there, until one was drawn near enough."""
    # Passes over factors' codes are cheap, so there a subsample must be smaller to be worthwhile.
    cost_ratio = 2 if model.pilot_rows.X.coded else 1
    if not cost_ratio * start.subsample_size < get_max_subset_size(model.source):
        return None
    source, is_refined = select_source_precision(model, start.theta, start.curvature), False
    theta, curvature = take_quasi_newton_steps(model, source, start)
    for _ in range(MAX_SUBSAMPLES):
        theta = move_into_range(model, theta)
        if not (subsample := draw_subsample(model, source, theta, curvature)):
            return None
        mode = _find_subsample_mode(subsample, model.expand_mode_prior(theta), is_refined)
        mode = mode and select_fixed_point(subsample.model, mode, MODE_TOLERANCE / 20)
        is_refined = mode is not None
        if mode and (reduction := _validate_reduction(subsample, mode)):
            return reduction
        # Far from where it was drawn, a subsample is more accurate without its control variate.
        reduced = subsample.model if mode else subsample.model.remove_control_variate()
        if not mode:
            mode = solve_leverage_fixed_point(reduced, approach_maximum(reduced, theta), 0.3, 30)
        theta, curvature = mode.theta, _sum_all_rows(reduced, mode).curvature
        curvature = substitute_information(curvature, mode.get_leverage(reduced))
        source = select_source_precision(model, theta, curvature)
        del subsample, reduced, mode  # so that two subsamples are never in memory at once
    return None


def _find_subsample_mode(subsample: Subsample, prior: Quadratic, is_refined: bool) -> Mode | None:
    """None if it lies outside the trust region. `prior` is at the subsample's centre."""
    model, theta, max_sd = subsample.model, subsample.centre, subsample.max_relative_sd
    step, decrement = compute_newton_step(subsample.row_sum.plus(prior))
    start = OptimizeResult(theta, subsample.row_sum, step, decrement, max_sd**2 * decrement < 0.25)
    if not is_refined and not (start.converged and max_sd < 0.35):
        is_outside = subsample.is_outside_trust_region
        start = approach_maximum(model, theta, should_abort=is_outside, max_iterations=20)
        if not start.converged or is_outside(start.theta):
            return None
    try:
        if not subsample.is_near(start.theta + start.step):
            mode = solve_leverage_fixed_point(model, start, 0.05, 30)
            if not subsample.is_near(mode.theta):
                return mode
            start = OptimizeResult(mode.theta, start.quadratic, 0 * theta, 0.0)
        # With rows of high leverage the steps shrink slowly, so a short one says less.
        tolerance = MODE_TOLERANCE / (2 if max_sd < 0.7 else 20)
        return solve_leverage_fixed_point(model, start, tolerance, 50)
    except ConvergenceError:
        return None


def _validate_reduction(subsample: Subsample, mode: Mode) -> Reduction | None:
    """None unless the subsample's mode is within `MODE_TOLERANCE` of that of all rows."""
    model = subsample.model
    if not subsample.is_near(mode.theta):
        return None
    mode_error, interval_error = subsample.estimate_errors(mode.get_leverage(model))
    if not mode_error < MODE_TOLERANCE:
        return None
    if model.family.dispersion_name:
        variance = np.diag(invert(mode.compute_precision(model)))[model.layout.extras][0]
        interval_error += subsample.estimate_dispersion_error(mode.theta, variance)
    return Reduction(model, mode, interval_error)
