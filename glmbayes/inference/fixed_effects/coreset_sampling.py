"""Sample on a coreset, and then validate the draws against the exact density."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...arrays import Array, to_float32
from ...blocks.source import BlockSource
from ...model import Model
from ...model.likelihood import expand_block
from ..intervals import compute_equal_tailed
from ..power_tails import add_tail_transform
from ..problem import SamplingProblem
from ..result import Posterior, Rejection, accept_first
from ..samplers.cascade import SamplingPlan
from .cells import SkewedCells
from .coreset import (
    RemainderGradients,
    build_coreset,
    compute_inclusion_probabilities,
    compute_remainder_gradients,
    select_systematic,
)
from .profiles import build_quantile_transform, plan_with_profiles, tabulate_profiles
from .surrogate import TaylorSurrogate
from .surrogate_sampling import HMC_BUDGET_FRACTION
from .validation import draw_antithetic_points

MAX_CORESET_SIZE = 3000
OVERDISPERSION = 1.4
"""The fitting points spread so many times wider than the posterior, whose tails set an interval."""
MAX_COVERED_SD = 1.5
"""In z. A wider posterior needs a second set of fitting points."""
TOLERANCE_FRACTION = 0.7
"""Coresets are used for the longest tails, where an estimate of the error is least certain."""
MAX_VALIDATED_DRAWS = 256
SDS_PER_TAIL_ERROR = 0.4
"""How far a normal's 2.5% point moves, for a relative change in the mass beyond it."""


def get_coreset_sizes(model: Model) -> list[int]:
    """The sizes to try. Under power tails or at a boundary, no row can represent another."""
    if not (model.source.in_memory and model.family.link.is_plain):
        return []
    d, n = model.dimension, model.source.n
    # Among many rows, a larger coreset costs less than the longer validation that it avoids.
    growth = min(max(n / 10_000, 1) ** (1 / 3), 2.5)
    preferred = min(int(growth * min(4 * d * d + 8, 20 * (d + 1))), MAX_CORESET_SIZE // 2)
    # Fitting the weights takes cubic time, which must stay well below that of using every row.
    limit = int(min(n / 2, (3e5 * n) ** (1 / 3), MAX_CORESET_SIZE))
    first, second = min(preferred, limit), min(3 * preferred, limit)
    return [first] * (first > 0.7 * preferred) + [second] * (second > 1.4 * preferred)


def _draw_fitting_points(problem: SamplingProblem, plan: SamplingPlan | None) -> Array:
    """Over the posterior as the plan has it, or else around the mode."""
    dimension = problem.model.dimension
    pair_count = 10 + 3 * dimension // 2
    scores = OVERDISPERSION * draw_antithetic_points(problem.rng, pair_count, dimension)
    if plan:
        return plan.bijector.forward(plan.pilot.proposal.transform(scores)).z
    profiles = None
    if problem.model.family.dispersion_may_vanish:  # the points must cover its tail toward zero
        density = problem.build_density()
        profiles = tabulate_profiles(problem, density, SkewedCells(), np.eye(dimension))
    return add_tail_transform(problem, build_quantile_transform(profiles)).forward(scores).z


def _extend_target(
    problem: SamplingProblem, plan: SamplingPlan | None, target: RemainderGradients | None
) -> RemainderGradients:
    added = compute_remainder_gradients(problem, _draw_fitting_points(problem, plan))
    return target.merge(added) if target else added


def _build_surrogate(
    problem: SamplingProblem, target: RemainderGradients, size: int
) -> TaylorSurrogate:
    """A coreset as the exact rows, with a quadratic for what they omit."""
    block, mode = build_coreset(problem, target, size), problem.mode
    included = expand_block(problem.model.family, mode.centre, block, with_value=False)
    rows = problem.build_density(BlockSource(block)).select_value_dtype(problem.rng)
    return TaylorSurrogate(*problem.whitening.whiten(mode.row_sum.minus(included)), exact=rows)


def sample_coreset(problem: SamplingProblem, sizes: Sequence[int]) -> Posterior | Rejection:
    def generate_attempts() -> Iterator[Posterior | Rejection]:
        target, plan = None, None
        for size in sizes:
            target = _extend_target(problem, plan, target)
            surrogate = _build_surrogate(problem, target, size)
            assert surrogate.exact
            plan = plan_with_profiles(
                problem, surrogate.exact, None, surrogate, surrogate.curvature
            )
            if size == sizes[0]:
                points = np.nan_to_num(_draw_fitting_points(problem, plan)).clip(-1e6, 1e6)
                if np.linalg.norm(points, 2) / len(points) ** 0.5 > OVERDISPERSION * MAX_COVERED_SD:
                    target = _extend_target(problem, plan, target)
                    surrogate = _build_surrogate(problem, target, size)
            yield _sample_and_validate(problem, surrogate, plan)

    return accept_first(generate_attempts())


def _sample_and_validate(
    problem: SamplingProblem, surrogate: TaylorSurrogate, plan: SamplingPlan
) -> Posterior | Rejection:
    if isinstance(draws := problem.sample(surrogate, plan, HMC_BUDGET_FRACTION), Rejection):
        return draws
    assert surrogate.exact
    z, tolerance = draws.points, TOLERANCE_FRACTION * problem.tolerance
    density = replace(problem.build_density(), dtype=surrogate.exact.dtype)

    def compute_log_ratios(indices: Array) -> Array:
        return density.evaluate(z[indices]) - surrogate.evaluate(z[indices])

    series = to_float32(problem.compute_parameter_directions()) @ z.T
    if not (error := estimate_interval_error(series, compute_log_ratios, tolerance)) <= tolerance:
        reason = f"with {surrogate.exact.source.n:,} rows, the error is about {error:.2g} sd"
        return Rejection("coreset", reason)
    route = f"{draws.diagnostics.route} on a coreset"
    return problem.build_posterior(draws.with_diagnostics(route=route, error=error))


def estimate_interval_error(
    series: Array, compute_log_ratios: Callable[[Array], Array], tolerance: float = 0.0
) -> float:
    """The largest error in an interval's endpoint, in posterior sds, from draws of some quantities.

    `compute_log_ratios` gives the exact log density less the approximate one, at the draws with
    these indices. Each costs a pass, so the first few suffice if they meet `tolerance`.
    """
    low, high = compute_equal_tailed(series, 0.95).T[..., None]
    is_in_tail = np.vstack([series <= low, series >= high])
    size = min(MAX_VALIDATED_DRAWS, series.shape[1] // 2)
    probabilities = compute_inclusion_probabilities(size, is_in_tail.sum(0) + 0.02)
    selected = np.flatnonzero(select_systematic(probabilities))
    series, is_in_tail = series[:, selected], is_in_tail[:, selected]

    # A tail's mass is no less accurate than its draws' densities, of which the extremes are worst.
    is_first = np.arange(len(selected)) < len(series) + 4  # the draws are in random order
    is_first[series.argmin(1)] = is_first[series.argmax(1)] = True
    log_ratios = np.empty(len(selected))
    log_ratios[is_first] = first = compute_log_ratios(selected[is_first])
    if (error := SDS_PER_TAIL_ERROR * np.abs(first - np.median(first)).max()) < tolerance:
        return float(error)
    if not is_first.all():
        log_ratios[~is_first] = compute_log_ratios(selected[~is_first])

    # Otherwise estimate the relative error in each tail's mass.
    ratios, weights = np.exp(log_ratios - np.median(log_ratios)), 1 / probabilities[selected]
    excess, tail_weights = ratios / np.average(ratios, weights=weights) - 1, is_in_tail * weights
    tail_weights /= tail_weights.sum(1, keepdims=True).clip(1, np.inf)
    errors = tail_weights @ excess
    # Most of the scatter among draws averages out in a tail, so two standard errors are discounted.
    scatter = 1.5 * np.median(np.abs(excess - errors[:, None])[is_in_tail])
    standard_errors = scatter * np.linalg.norm(tail_weights, axis=1)
    return SDS_PER_TAIL_ERROR * float((np.abs(errors) - 2 * standard_errors).clip(0).max())
