"""Windowed warm-up of Hamiltonian Monte Carlo: step size, metric and trajectory length.

The windows follow Stan's, but are short because the chains pool their draws, and the first phase
lasts only until the chains and the metric are stationary.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...arrays import Array, FloatArray
from .kernel import QUARTER_PERIOD, Chains, ChainState, Proposal
from .metric import update_metric

INITIAL_WINDOW = 6  # transitions; repeated until the chains are stationary
MAX_INITIAL_WINDOWS = 30
MAX_INITIAL_STEP_COUNT = 32  # while the metric is poor, updating it gains more than long paths do
METRIC_WINDOW = 16  # transitions
FINAL_WINDOW = 12  # transitions, with the metric fixed
MAX_WINDOW_SIZE = 10_000_000  # coordinates stored; a larger window keeps its last transitions
MAX_STEP_COUNT = 256
MAX_STATIONARY_SCALE_CHANGE = 3.0  # factor by which a window may change a scale of the metric
MAX_STEP_SIZE = QUARTER_PERIOD  # beyond it the integrator's position step shrinks again
MAX_STEP_SIZE_DOUBLINGS = 60
STEP_SIZE_GAIN = 1.2  # change in the log step size per unit of acceptance error, at first
DIVERGENCE_PENALTY = 5.0  # rejections that one divergence counts as, since divergences bias tails
LENGTH_SEARCH_FACTOR = 1.5  # how far past the current trajectory length warm-up integrates
MAX_BOUNDARY_FRACTION = 0.05  # of trajectories leaving the support; above it, density is truncated
MIN_FIRST_STEP_IN_SUPPORT = 0.6  # fraction of chains
OUTLIER_THRESHOLD = 10.0  # sds of the log density by which a chain may lie below the others
SLOW_MIXING_EXPONENT = 1.5  # an autocorrelation time from lag one is too low, more so if it is long
SQUARE_AUTOCORRELATION_TIME = 2.0  # in transitions; enough for the folded R-hat and the tail ESS
WINSORIZING_LIMIT = 3.0  # robust sds; keeps a heavy tail from deciding the trajectory length

type StepSummary = tuple[FloatArray, Array, Array]
"""For each chain at one leapfrog step: acceptance, whether in the support, whether divergent."""


@dataclass(frozen=True)
class AdaptationTarget:
    """What warm-up aims for."""

    acceptance: float = 0.8
    autocorrelation_time: float = 1.0
    """In transitions. Longer trajectories that bring it below this value gain nothing."""


@dataclass(frozen=True)
class Window:
    """The draws of one adaptation window, as (transition, chain, ...) arrays."""

    points: FloatArray
    values: FloatArray
    gradients: FloatArray
    boundary_fraction: float
    """The fraction of trajectories that left the support without diverging."""


def warm_up(
    chains: Chains, target: AdaptationTarget, max_gradient_count: int, length_factor: int = 1
) -> None:
    """Tune `chains` in place. No window starts once they have used `max_gradient_count`."""
    for _ in range(MAX_INITIAL_WINDOWS):
        if chains.gradient_count >= max_gradient_count:
            return
        _, is_stationary = run_initial_window(chains, target)
        if is_stationary:
            break
    tune_stationary_chains(chains, target, max_gradient_count, length_factor)


def run_initial_window(chains: Chains, target: AdaptationTarget) -> tuple[Window, bool]:
    """Adapt from a possibly poor state; also return whether chains and metric were stationary."""
    find_step_size(chains, target.acceptance)
    window = run_window(chains, target, INITIAL_WINDOW, MAX_INITIAL_STEP_COUNT)
    is_metric_stable = adapt_metric(chains, window) <= MAX_STATIONARY_SCALE_CHANGE
    if not is_metric_stable:
        chains.trajectory_length = QUARTER_PERIOD
    drift = abs(np.median(window.values[-1]) - np.median(window.values[0]))
    return window, bool(is_metric_stable and drift < _estimate_value_sd(chains))


def tune_stationary_chains(
    chains: Chains, target: AdaptationTarget, max_gradient_count: int, length_factor: int = 1
) -> None:
    """Refine the metric over `length_factor` times the usual windows, then the step and length."""
    for doubling in range(length_factor.bit_length()):
        if chains.gradient_count < max_gradient_count:
            adapt_metric(chains, run_window(chains, target, METRIC_WINDOW << doubling))
    find_step_size(chains, target.acceptance)
    if chains.gradient_count < max_gradient_count:
        run_window(chains, target, FINAL_WINDOW * length_factor)


def find_step_size(chains: Chains, acceptance: float) -> None:
    """Double or halve the step size until one step's mean acceptance crosses `acceptance`.

    This is algorithm 4 of Hoffman and Gelman (2014), "The No-U-Turn sampler".
    """

    def is_accurate(step_size: float) -> bool:
        (proposal,) = chains.integrate(step_size, 1)
        return _score_step_size([_summarize_step(proposal)], acceptance) > 0

    is_increasing = is_accurate(chains.step_size)
    for _ in range(MAX_STEP_SIZE_DOUBLINGS):
        doubled = 2 * chains.step_size
        if is_increasing and (doubled > MAX_STEP_SIZE or not is_accurate(doubled)):
            return
        chains.step_size *= 2 if is_increasing else 0.5
        if not is_increasing and is_accurate(chains.step_size):
            return


def run_window(
    chains: Chains,
    target: AdaptationTarget,
    transition_count: int,
    max_step_count: int = MAX_STEP_COUNT,
) -> Window:
    """Advance the chains and adapt the step size (Robbins-Monro), then the trajectory length."""
    search_length = LENGTH_SEARCH_FACTOR * chains.trajectory_length
    step_count = int(np.clip(np.ceil(search_length / chains.step_size), 2, max_step_count))
    size = chains.metric.dense_dimension
    states: deque[ChainState] = deque(maxlen=max(MAX_WINDOW_SIZE // chains.state.points.size, 2))
    paths, acceptances, step_sizes, boundary_fractions = [], [], [], []
    has_moved = np.zeros(chains.count, bool)
    for transition in range(transition_count):
        step_sizes.append(chains.step_size)
        selected_step = chains.rng.integers(step_count // 3, step_count)
        path, steps = [chains.state.points[:, :size].copy()], []
        trajectory = chains.integrate(chains.step_size, step_count, every_step=True)
        for step, proposal in enumerate(trajectory):
            path.append(proposal.state.points[:, :size].copy())
            steps.append(_summarize_step(proposal))
            if step == selected_step:
                selected = proposal
        has_moved |= chains.apply_metropolis(selected)
        acceptance, in_support, is_divergent = map(np.array, zip(*steps, strict=True))
        error = _score_step_size(steps, target.acceptance)
        change = np.exp(STEP_SIZE_GAIN * max(error, -0.5) / (1 + transition / 4))
        chains.step_size = min(float(chains.step_size * change), MAX_STEP_SIZE)
        states.append(chains.state)
        paths.append(path)
        acceptances.append(acceptance)
        boundary_fractions.append(np.mean(~in_support.all(0) & ~is_divergent.any(0)))

    best_count = select_step_count(np.array(paths), np.array(acceptances), target)
    chains.trajectory_length = best_count * float(np.mean(step_sizes))
    retained = _restart_stuck_chains(chains, has_moved)
    points, values, gradients = (np.array(each)[:, retained] for each in zip(*states, strict=True))
    return Window(points, values, gradients, float(np.mean(boundary_fractions)))


def _summarize_step(proposal: Proposal) -> StepSummary:
    return proposal.acceptance, np.isfinite(proposal.state.values), proposal.is_divergent


def _score_step_size(steps: Sequence[StepSummary], target_acceptance: float) -> float:
    """Positive if the step size of these trajectories could be larger, and negative if too large.

    Rejections at a boundary do not count against `target_acceptance`, because a smaller step size
    would not keep a trajectory of the same length inside. Only a single step must usually stay in.
    """
    acceptance, in_support, is_divergent = map(np.array, zip(*steps, strict=True))
    mean_acceptance = acceptance.sum() / max(np.sum(in_support | is_divergent), 1)
    penalty = DIVERGENCE_PENALTY * is_divergent.any(0).mean()
    first_step_margin = in_support[0].mean() - MIN_FIRST_STEP_IN_SUPPORT
    return float(min(mean_acceptance - penalty - target_acceptance, first_step_margin))


def select_step_count(paths: FloatArray, acceptance: FloatArray, target: AdaptationTarget) -> int:
    """The number of leapfrog steps with the least work per effective draw of the worst coordinate.

    `paths` is (transition, 1 + step, chain, coordinate). The expected squared jump of a coordinate
    gives its lag-one autocorrelation, and that of its square is the ChEES criterion of Hoffman,
    Radul and Sountsov (2021). They follow its gradient; comparing all step counts instead also
    accounts for the rejections at a boundary.
    """
    lower, median, upper = np.quantile(paths[:, 0], [0.16, 0.5, 0.84], axis=(0, 1))
    standardized = np.nan_to_num((paths - median) / ((upper - lower) / 2))
    standardized = standardized.clip(-WINSORIZING_LIMIT, WINSORIZING_LIMIT)

    def estimate_autocorrelation_time(values: FloatArray) -> FloatArray:
        jumps = np.einsum("tsc,tscd->sd", acceptance, (values[:, 1:] - values[:, :1]) ** 2)
        decorrelation = jumps / acceptance[:, 0].size / (2 * values[:, 0].var((0, 1)))
        return np.fmax.reduce(2 / decorrelation - 1, axis=1)

    transitions_per_draw = np.fmax(
        estimate_autocorrelation_time(standardized) / target.autocorrelation_time,
        estimate_autocorrelation_time(standardized**2) / SQUARE_AUTOCORRELATION_TIME,
    )
    step_counts = np.arange(1, len(transitions_per_draw) + 1)
    work = (step_counts + 1) * np.fmax(transitions_per_draw, 1) ** SLOW_MIXING_EXPONENT
    return int(step_counts[work.argmin()])


def adapt_metric(chains: Chains, window: Window) -> float:
    """Fit the metric to a window's draws; return the largest factor by which a scale changed."""
    points, gradients = np.concatenate(window.points), np.concatenate(window.gradients)
    scores = None if window.boundary_fraction > MAX_BOUNDARY_FRACTION else gradients
    chains.metric, scale_change = update_metric(chains.metric, points, scores)
    return scale_change


def _estimate_value_sd(chains: Chains) -> float:
    """The sd of the log density under a normal target, plus one for skewness in few dimensions."""
    return 1 + float(np.sqrt(chains.density.dimension / 2))


def _restart_stuck_chains(chains: Chains, has_moved: Array) -> Array:
    """Copy other chains over those that never moved or lie far below; return those others."""
    values, margin = chains.state.values, OUTLIER_THRESHOLD * _estimate_value_sd(chains)
    is_typical = values >= np.quantile(values, 0.75) - margin
    is_retained = is_typical & has_moved if np.any(is_typical & has_moved) else is_typical
    retained = np.flatnonzero(is_retained)
    sources = np.where(is_retained, np.arange(chains.count), np.resize(retained, chains.count))
    chains.state = ChainState(*(array[sources] for array in chains.state))
    return retained
