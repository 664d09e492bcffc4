"""Sampling importance resampling, continued until nearly all of the draws are distinct."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ...arrays import Array
from ...blocks import parallel_map
from ...model import LogDensity
from ..intervals import compute_equal_tailed
from ..result import Draws, Rejection, Sampling
from .bijectors import Bijector
from .budget import MeteredDensity, WorkBudget
from .pilot import Pilot, compute_efficiency, normalize_weights
from .proposals import Proposal, ProposalBatches

ROUTE = "importance sampling"
TARGET_ESS_FRACTION = 0.85
"""Of the number of draws, for every monitored quantity."""
MIN_ESS_FRACTION = 0.5
"""The same, for a run that has exceeded the budget's target. HMC is tried if it falls short."""
MAX_WORK_RATIO = 5
"""To the budget's target: the work after which a run is abandoned."""
MAX_STRETCHED_TAILS = 3
"""In one batch."""
CHUNK_SIZE = 2**18
"""The coordinates of the points that one thread transforms and evaluates at a time."""


@dataclass(frozen=True)
class DrawRequest:
    rng: np.random.Generator
    draw_count: int
    monitored: Array
    """Directions in z, as rows, along which the ESS must meet its target."""
    names: Sequence[str]
    """Of the monitored quantities."""
    budget: WorkBudget
    has_power_tails: bool = False


def draw_resampling_counts(rng: np.random.Generator, weights: Array, total: int) -> Array:
    """How often each point is taken: its expected count, rounded up or down at random.

    Those rounded up are a Pareto sample (Rosén 1997). Systematic resampling would accumulate the
    weights' rounding errors, which vary with the processor, and so often take other points.
    """
    expected = weights * total
    counts = expected.astype(np.intp)
    if remaining := total - counts.sum():
        fractions, uniforms = expected - counts, rng.random(len(weights))
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            odds = uniforms * (1 - fractions) / (fractions * (1 - uniforms))
        counts[np.argpartition(odds, remaining - 1)[:remaining]] += 1
    return counts


@lru_cache(maxsize=4)
def _get_permutation(size: int) -> Array:
    """It separates a point's repeats, and mixes the proposal's components. Each use rotates it."""
    return np.random.default_rng(0).permutation(size)


def _evaluate_batch(density: LogDensity, bijector: Bijector, w: Array) -> tuple[Array, Array]:
    """The points in z, and their log densities in w."""

    def evaluate_chunk(chunk: Array) -> tuple[Array, Array]:
        z, log_det_jacobian, _ = bijector.forward(chunk)
        return z, density.evaluate(z) + log_det_jacobian

    if w.size <= CHUNK_SIZE:
        return evaluate_chunk(w)
    chunks = np.array_split(w, 2 * (w.size // CHUNK_SIZE))
    points, values = zip(*parallel_map(evaluate_chunk, chunks), strict=True)
    return np.concatenate(points), np.concatenate(values)


def sample_by_importance[P: Proposal](
    density: MeteredDensity,
    bijector: Bijector,
    pilot: Pilot[P],
    request: DrawRequest,
    min_efficiency: float,
) -> Draws | Rejection:
    """The pilot's proposal is for the points w that `bijector` maps to those of `density`."""
    rng, draw_count, monitored = request.rng, request.draw_count, request.monitored
    batches, tail_directions = ProposalBatches(pilot.proposal), monitored[:0]
    z, values = np.empty((0, density.dimension)), np.empty(0)
    target_ess, base_count = TARGET_ESS_FRACTION * draw_count, max(draw_count, 1000)
    count = int(base_count * min(1.1 / max(pilot.efficiency, 0.1) ** 0.5, 1.7))
    budget, target_work = density.budget, density.target_work
    initial_work = budget.spent
    while True:
        w = batches.draw(rng, count, tail_directions)
        new_z, new_values = _evaluate_batch(density, bijector, w)
        z, values = np.concatenate([z, new_z]) if len(z) else new_z, np.append(values, new_values)
        weights = normalize_weights(values - batches.compute_log_densities())
        if not (efficiency := compute_efficiency(weights)) > min_efficiency:
            reason = f"the weights' efficiency is {efficiency:.2g}, below {min_efficiency}"
            return Rejection(ROUTE, reason)
        counts = draw_resampling_counts(rng, weights, draw_count)
        order = _get_permutation(draw_count) - rng.integers(draw_count)
        indices = np.repeat(np.arange(len(z)), counts).take(order)
        draws = z.T.take(indices, 1).T
        series, spent = monitored.astype(draws.dtype) @ draws.T, budget.spent
        ess = _compute_ess(series, counts[indices], request.has_power_tails)
        is_exhausted = len(z) > 2.5 * base_count / min_efficiency
        is_exhausted |= spent - initial_work > MAX_WORK_RATIO * target_work
        if is_exhausted and spent > target_work / 2:  # another sampler would exceed it
            target_ess = MIN_ESS_FRACTION * draw_count
        elif spent > target_work:
            fraction = max(TARGET_ESS_FRACTION * target_work / spent, MIN_ESS_FRACTION)
            target_ess = fraction * draw_count
        if min(ess.min(), np.count_nonzero(counts)) >= target_ess:
            return Draws(draws, Sampling(ROUTE, ess))
        if is_exhausted:
            reason = f"{len(z):,} points gave an ESS of {ess.min():,.0f}, below {target_ess:,.0f}"
            return Rejection(ROUTE, reason)
        count = int(len(z) * np.clip(3 * (0.9 - ess.min() / draw_count), 0.25, 1))
        if spent > target_work / 2:  # the required ESS is about to fall
            count = min(count, len(z) // 3)
        # A quantity has a long tail if its ESS is below what the repeats alone would give.
        expected_ess = draw_count**2 / (counts @ counts)
        worst = np.argsort(ess)[:MAX_STRETCHED_TAILS]
        tail_directions = monitored[worst[ess[worst] < min(0.95 * expected_ess, target_ess)]]


def _compute_ess(series: Array, repeats: Array, has_power_tails: bool) -> Array:
    """A point that is taken c times adds c^2 squared deviations to a mean's variance, not c."""
    if has_power_tails:  # with an infinite variance, the most distant draw would decide it
        series = series.clip(*compute_equal_tailed(series, 0.998).T[..., None])
    weights = np.array([np.ones(len(repeats)), repeats], series.dtype)
    series -= (series @ weights[0] / len(repeats))[:, None]
    series *= series
    independent, repeated = weights @ series.T
    return len(repeats) * independent.astype(float) / repeated
