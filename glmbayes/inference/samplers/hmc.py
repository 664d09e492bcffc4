"""Adaptive Hamiltonian Monte Carlo on any log density, run until its diagnostics pass."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...arrays import FloatArray
from ...blocks.runtime import get_progress_reporter
from ...model import LogDensity
from .adaptation import MAX_STEP_COUNT, tune_stationary_chains, warm_up
from .kernel import Chains, initialize_state
from .metric import Metric
from .trace import HMCOptions, HMCResult, PointMap, Trace

__all__ = ["HMCOptions", "HMCResult", "sample_hmc", "sample_until_converged"]

MAX_DENSE_DIMENSION = 500  # beyond it, the metric's cubic cost exceeds that of the density
EXTENSION_RANGE = (1.25, 2.0)  # factors by which a run grows between two checks
MAX_RUN_FACTOR = 8  # a run that needs this many transitions per draw indicates poor tuning
RETUNING_FACTOR = 4  # by which retuning lengthens the windows, and is assumed to multiply the work
MAX_ACCEPTANCE = 0.95
MAX_CONVERGED_WORK_RATIO = 4  # to `target_gradient_count`; beyond it, a converged run stops


def sample_hmc(
    density: LogDensity,
    initial_points: FloatArray,
    rng: np.random.Generator,
    options: HMCOptions,
    *,
    covariance_factor: FloatArray | None = None,
    monitor: PointMap | None = None,
) -> HMCResult:
    """Warm up, then sample until R-hat and the ESS meet `options` or the work budget is spent.

    Args:
        density: The target.
        initial_points: One or more points, (count, dimension), which the chains take in rotation.
            Those outside the support are skipped; at least one must be inside.
        rng: The only source of randomness, so that a seed determines the draws.
        options: The draw count, ESS targets and work budget.
        covariance_factor: F such that F F' approximates the covariance. It may be far off.
        monitor: Maps points to the quantities that are diagnosed; by default the coordinates.
    """
    factor = np.eye(density.dimension) if covariance_factor is None else covariance_factor
    metric = Metric.from_covariance_factor(factor, MAX_DENSE_DIMENSION)
    with np.errstate(all="ignore"):  # a trajectory that overflows is rejected by its value
        points = np.atleast_2d(initial_points).astype(float)
        state = initialize_state(density, points, options.chain_count)
        chains = Chains(density, rng, state, metric)
        warm_up(chains, options.adaptation_target, options.max_gradient_count // 2)
        return sample_until_converged(chains, lambda: Trace(options, monitor=monitor or np.asarray))


def sample_until_converged(chains: Chains, start_trace: Callable[[], Trace]) -> HMCResult:
    """Sample from tuned chains. A run that mixes poorly is discarded, and the chains are retuned.

    `start_trace` returns an empty trace for each run, whose options decide when to stop.
    """
    trace, length_factor = start_trace(), 1
    options = trace.options
    target, length = options.adaptation_target, options.chain_length
    while True:
        _extend_trace(chains, trace, length)
        result, shortfall = trace.diagnose(chains.gradient_count)
        if shortfall <= 1 or chains.gradient_count >= options.max_gradient_count:
            return result
        work_ratio = chains.gradient_count / options.target_gradient_count
        if result.converged and work_ratio > MAX_CONVERGED_WORK_RATIO:
            return result
        is_slow = length * shortfall > MAX_RUN_FACTOR * length_factor * options.chain_length
        is_slow &= not (result.converged and work_ratio > 1)
        if is_slow and RETUNING_FACTOR * chains.gradient_count < options.max_gradient_count:
            length_factor *= RETUNING_FACTOR
            target = replace(target, acceptance=min((1 + target.acceptance) / 2, MAX_ACCEPTANCE))
            tune_stationary_chains(chains, target, options.max_gradient_count // 2, length_factor)
            trace, length = start_trace(), options.chain_length
        else:
            if shortfall * work_ratio > 1:
                shortfall **= 0.5  # the target falls while the ESS rises
            length = int(length * np.clip(shortfall, *EXTENSION_RANGE))


def _extend_trace(chains: Chains, trace: Trace, length: int) -> None:
    """Advance until each chain has made `length` transitions or the work budget is spent."""
    options, report_progress = trace.options, get_progress_reporter()
    while trace.length < length:
        remaining = (options.max_gradient_count - chains.gradient_count) / chains.count
        missing_count = options.chain_length - trace.length
        if remaining <= 0 and missing_count <= 0:
            return
        affordable = np.ceil(remaining / max(missing_count, 1))
        divergence_count = chains.advance(int(np.clip(affordable, 1, MAX_STEP_COUNT)))
        report_progress(trace.length, length)
        trace.append(chains.state.points, divergence_count)
