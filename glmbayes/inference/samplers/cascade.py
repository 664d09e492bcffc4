"""Draws from any density: importance sampling where its weights are even, and otherwise HMC."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ..result import Draws, Rejection, Sampling, accept_first
from .bijectors import Bijector, TransformedDensity
from .budget import MeteredDensity
from .hmc import sample_hmc
from .importance import (
    TARGET_ESS_FRACTION,
    DrawRequest,
    draw_resampling_counts,
    sample_by_importance,
)
from .mixture import MAX_MIXTURE_ATTEMPTS, MAX_MIXTURE_DIMENSION, StudentMixture, adapt_mixture
from .pilot import Pilot
from .proposals import NormalProposal
from .trace import MAX_RHAT, MIN_CHAIN_COUNT, HMCOptions, HMCResult

HMC_ROUTE = "Hamiltonian Monte Carlo"
HMC_OVERHEAD = 1.2
"""The cost of a leapfrog step relative to its gradient, since some steps need the value too."""
MIN_GRADIENT_COUNT = 10_000
"""HMC cannot warm up and converge on a smaller budget."""


class SamplingPlan(NamedTuple):
    bijector: Bijector
    pilot: Pilot[NormalProposal]
    """For the density after `bijector`."""
    needs_mixture: bool = False
    """Whether a normal proposal would miss the tails, whatever the pilot's efficiency."""


def sample_density(
    density: MeteredDensity, plan: SamplingPlan, request: DrawRequest, budget_fraction: float
) -> Draws | Rejection:
    """HMC, which is the last resort, may use `budget_fraction` of the work that remains."""

    def generate_attempts() -> Iterator[Draws | Rejection]:
        (bijector, pilot, needs_mixture), budget = plan, request.budget
        if density.dimension > MAX_MIXTURE_DIMENSION:
            if pilot.efficiency > 0.15:
                yield sample_by_importance(density, bijector, pilot, request, min_efficiency=0.2)
        elif pilot.efficiency > 0.35 and not needs_mixture:
            yield sample_by_importance(density, bijector, pilot, request, min_efficiency=0.25)
        draw_start = partial(StudentMixture.from_normal, pilot.proposal, request.rng)
        max_spent = budget.spent + density.target_work
        yield from sample_by_mixtures(density, bijector, request, max_spent, draw_start)
        chain_count = HMCOptions(request.draw_count).chain_count
        counts = draw_resampling_counts(request.rng, pilot.weights, chain_count)
        starts, factor = np.repeat(pilot.points, counts, axis=0), pilot.proposal.factor
        yield sample_by_hmc(density, bijector, starts, factor, request, budget_fraction)

    return accept_first(generate_attempts())


def sample_by_mixtures(
    density: MeteredDensity,
    bijector: Bijector,
    request: DrawRequest,
    max_spent: float,
    get_start: Callable[[], StudentMixture],
    mode_scales: Array | None = None,
) -> Iterator[Draws | Rejection]:
    """Attempts with adapted mixtures, in few dimensions. `mode_scales` are for several modes."""
    transformed = TransformedDensity(density, bijector)
    min_efficiency = 0.04 if mode_scales is None else 0.02
    for _ in range(MAX_MIXTURE_ATTEMPTS if density.dimension <= MAX_MIXTURE_DIMENSION else 0):
        pilot = adapt_mixture(transformed, request.rng, get_start(), mode_scales)
        yield sample_by_importance(density, bijector, pilot, request, min_efficiency)
        if request.budget.spent > max_spent:
            break


def _build_hmc_options(
    density: MeteredDensity, request: DrawRequest, budget_fraction: float
) -> HMCOptions:
    """Convert the work that remains to numbers of gradients."""
    options, budget = HMCOptions(request.draw_count, TARGET_ESS_FRACTION), request.budget
    cost = HMC_OVERHEAD * (density.cost.per_point + density.cost.per_call / options.chain_count)
    remaining = budget_fraction * (budget.limit - budget.spent) / cost
    return replace(
        options,
        max_gradient_count=int(min(remaining, 2**62)),
        target_gradient_count=density.target_work / cost,
        # At a given total ESS, R-hat - 1 is proportional to the number of chains.
        max_final_rhat=1 + (MAX_RHAT - 1) * options.chain_count / MIN_CHAIN_COUNT,
    )


def sample_by_hmc(
    density: MeteredDensity,
    bijector: Bijector,
    starts: Array,
    factor: Array,
    request: DrawRequest,
    budget_fraction: float = 1.0,
) -> Draws | Rejection:
    """`starts` and the covariance `factor` are for the points w that `bijector` maps to z."""
    options, draw_count = _build_hmc_options(density, request, budget_fraction), request.draw_count
    if options.max_gradient_count < MIN_GRADIENT_COUNT:
        return Rejection(HMC_ROUTE, "too little of the work budget remained")

    def monitor(w: Array) -> Array:
        return bijector.forward(w).z @ request.monitored.T

    target, rng = TransformedDensity(density, bijector), request.rng
    result = sample_hmc(target, starts, rng, options, covariance_factor=factor, monitor=monitor)
    if not result.converged:
        return Rejection(HMC_ROUTE, _describe_failure(result, options, request.names))
    chain_count, length, _ = result.draws.shape
    kept = np.linspace(0, length - 1, -(-draw_count // chain_count)).round().astype(np.intp)
    points = np.concatenate(result.draws[:, kept])[:draw_count]
    diagnostics = Sampling(
        HMC_ROUTE,
        result.bulk_ess if len(kept) == length else np.minimum(result.bulk_ess, draw_count),
        rhat=result.rhat,
        tail_ess=result.tail_ess,
        divergences=result.divergence_count,
        chains=1 if draw_count % chain_count else chain_count,
    )
    return Draws(bijector.forward(points).z, diagnostics)


def _describe_failure(result: HMCResult, options: HMCOptions, names: Sequence[str]) -> str:
    ess, (chain_count, length, _) = np.minimum(result.bulk_ess, result.tail_ess), result.draws.shape
    rhat_name, ess_name = names[int(result.rhat.argmax())], names[int(ess.argmin())]
    return (
        f"after its work budget of {result.gradient_count:,} gradient evaluations, the R-hat of "
        f"{rhat_name!r} is {result.rhat.max():.3f} (limit {options.max_final_rhat:.3g}), the ESS "
        f"of {ess_name!r} is {ess.min():,.0f} of {chain_count * length:,} draws, and "
        f"{result.divergence_count:,} of {result.transition_count:,} transitions diverged"
    )
