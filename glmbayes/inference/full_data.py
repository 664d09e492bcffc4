"""The general strategies, which evaluate every row at every draw."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..arrays import Array
from ..blocks.block import join_blocks
from ..blocks.solve import invert
from ..blocks.source import BlockSource
from ..errors import UnsupportedError
from ..model import Model
from ..model.whitened import RowDensity, WhiteningTransform
from .optimize.multistart import estimate_masses
from .optimize.newton import OptimizeResult
from .optimize.restarts import MIN_MODE_MASS
from .power_tails import add_tail_transform, find_recession, plan_power_link, plan_recession
from .problem import SamplingProblem
from .result import Draws, Posterior, Rejection, accept_first
from .samplers.bijectors import IDENTITY, Bijector, TransformedDensity
from .samplers.cascade import SamplingPlan, sample_by_hmc, sample_by_mixtures
from .samplers.mixture import (
    COMPONENT_DF,
    MAX_MIXTURE_DIMENSION,
    StudentMixture,
    select_chain_starts,
)
from .strategy import SamplingOptions, Strategy, run_strategies

MAX_GATHERED_ROWS = 200_000
"""The most rows of a distributed source that are brought into memory."""
MAX_MIXTURE_ROWS = 5000
"""Beyond this, a mixture over several modes is so slow that the other strategies come first."""


def _build_in_memory_density(problem: SamplingProblem) -> RowDensity:
    source = problem.mode.source
    if source.in_memory:
        return problem.build_density()
    if source.n > MAX_GATHERED_ROWS:
        raise UnsupportedError(
            "This posterior is too far from normal to sample in a few passes over distributed "
            "data. Remove sparse terms, state a coef_prior, or fit it in memory."
        )
    return problem.build_density(BlockSource(join_blocks(source.sum(lambda block: [block]))))


def _finalize(problem: SamplingProblem, result: Draws | Rejection) -> Posterior | Rejection:
    if isinstance(result, Rejection):
        return replace(result, is_final=True)
    suffix = "" if problem.mode.source.in_memory else " on all rows, gathered in memory"
    return problem.build_posterior(result.with_diagnostics(route=result.diagnostics.route + suffix))


def sample_all_rows(
    problem: SamplingProblem, build_plan: Callable[[RowDensity], SamplingPlan]
) -> Posterior | Rejection:
    density = _build_in_memory_density(problem).select_value_dtype(problem.rng)
    plan = plan_power_link(problem, density) or build_plan(density)
    return _finalize(problem, problem.sample(density, plan))


class FullDataStrategy(Strategy):
    """Importance sampling, and then HMC, on the exact posterior of any model."""

    def sample(self, model: Model, options: SamplingOptions) -> Posterior | Rejection:
        problem = SamplingProblem.from_mode(model, self.mode, options)
        if recession := find_recession(problem):
            return sample_all_rows(problem, partial(plan_recession, problem, recession))
        bijector = add_tail_transform(problem, IDENTITY)
        return sample_all_rows(problem, partial(problem.select_plan, bijector=bijector))


class MixtureStrategy(Strategy):
    """Sampling from a mixture over the local modes, between which chains may not move."""

    def sample(self, model: Model, options: SamplingOptions) -> Posterior | Rejection:
        problem = SamplingProblem.from_mode(model, self.mode, options)
        start = build_spanning_mixture(self.mode.local_modes, problem.whitening)
        return sample_from_mixture(problem, IDENTITY, start)


def sample_from_mixture(
    problem: SamplingProblem, bijector: Bijector, start: StudentMixture
) -> Posterior | Rejection:
    """Importance sampling from an adaptation of `start`; then HMC from each of its regions."""
    density, rng = problem.meter(_build_in_memory_density(problem)), problem.rng
    request = replace(problem.request, has_power_tails=True)
    scales = start.factors @ start.factors.mT

    def generate_attempts() -> Iterator[Draws | Rejection]:
        max_spent = (request.budget.spent + request.budget.limit) / 2  # the rest is for HMC
        yield from sample_by_mixtures(density, bijector, request, max_spent, lambda: start, scales)
        starts, factor = select_chain_starts(TransformedDensity(density, bijector), rng, start)
        yield sample_by_hmc(density, bijector, starts, factor, request)

    return _finalize(problem, accept_first(generate_attempts()))


def build_spanning_mixture(
    modes: Sequence[OptimizeResult], whitening: WhiteningTransform
) -> StudentMixture:
    """Three components of increasing width at each mode, and one for the region between."""
    to_z = np.linalg.inv(whitening.factor)
    means = np.array([to_z @ (mode.theta - whitening.centre) for mode in modes])
    scales = np.array([to_z @ invert(mode.quadratic.curvature) @ to_z.T for mode in modes])
    overall = scales.mean(0) + np.atleast_2d(np.cov(means.T, bias=True))
    masses = 0.8 * estimate_masses(modes) + 0.2 / len(modes)
    return StudentMixture(
        np.r_[0.45 * masses, 0.25 * masses, 0.15 * masses, 0.15],
        np.vstack([means, means, means, means.mean(0)]),
        np.linalg.cholesky(np.concatenate([scales, 3 * scales, 20 * scales, overall[None]])),
        np.append(np.repeat([COMPONENT_DF, COMPONENT_DF, 2.0], len(modes)), 1.0),
    )


@dataclass(frozen=True)
class DominantModeStrategy(Strategy):
    """The unimodal strategies, for a large model, accepted if their draws cover every mode."""

    strategies: Sequence[Strategy]

    def supports(self, model: Model) -> bool:
        return model.dimension > MAX_MIXTURE_DIMENSION or model.source.n > MAX_MIXTURE_ROWS

    def sample(self, model: Model, options: SamplingOptions) -> Posterior | Rejection:
        # The other half of the work budget is kept for the mixture.
        options = replace(options, budget=replace(options.budget, limit=options.budget.limit / 2))
        result, modes = run_strategies(self.strategies, model, options), self.mode.local_modes
        if isinstance(result, Rejection):
            return replace(result, is_final=False)
        for mode, mass in zip(modes[1:], estimate_masses(modes)[1:], strict=True):
            fraction = _compute_fraction_near(result.points, mode, modes[0].theta)
            if mass > 5 * MIN_MODE_MASS and fraction < mass / 3:
                reason = f"a second mode has {mass:.1%} of the mass but {fraction:.1%} of the draws"
                return Rejection(result.diagnostics.route, reason)
        return result


def _compute_fraction_near(draws: Array, mode: OptimizeResult, reference: Array) -> float:
    """Of the draws, within two sds of `mode` along its line to `reference`."""
    difference = mode.theta - reference
    direction = mode.quadratic.curvature @ difference
    distances = (draws - mode.theta) @ direction / np.sqrt(difference @ direction)
    return float(np.mean(np.abs(distances) < 2))
