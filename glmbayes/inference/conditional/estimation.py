"""The posterior of a model with `strata()`, behind the interface of `Estimation`."""

from dataclasses import dataclass
from typing import Never

import numpy as np

from ...arrays import Array, normalize_rows
from ...blocks.solve import compute_inverse_factor
from ...caching import cached
from ...errors import ConvergenceError
from ...families.conditional import refuse_rows
from ...model.quadratic import Quadratic
from ...model.whitened import WhiteningTransform
from ..estimation import Estimation
from ..optimize.newton import OptimizeResult, maximize_newton, stop_below
from ..result import Posterior, Rejection
from ..samplers.bijectors import IDENTITY
from ..samplers.budget import GradientCost, MeteredDensity, WorkBudget
from ..samplers.cascade import SamplingPlan, sample_density
from ..samplers.importance import DrawRequest
from ..samplers.pilot import run_pilot
from .likelihood import Penalty, SetDensity, SetLikelihood

MAX_ITERATIONS = 1000  # the penalty's curvature is approximate, so convergence is linear
MAX_SD_GROWTH = 1.1  # in a step at a maximum; on the way to infinity, a step gives sqrt(e)


@dataclass(frozen=True, eq=False, kw_only=True)
class ConditionalEstimation(Estimation):
    """`model.source` is centred within sets, and its X is zero where a set has one outcome."""

    codes: Array
    """Each row's set."""

    @cached
    def likelihood(self) -> SetLikelihood:
        return SetLikelihood.from_block(self.model.source.sample(len(self.codes)), self.codes)

    @property
    def _identified(self) -> Array:
        return np.delete(np.arange(self.model.dimension), self.model.aliased)

    def maximize_likelihood(self, span: Array) -> OptimizeResult:
        """Within the span of these columns. Under separation, it stops near the supremum."""
        start, objective = np.zeros(self.model.dimension), self.likelihood.expand
        if not span.size:
            return OptimizeResult(start, objective(start), start, 0.0, True)
        return maximize_newton(objective, start, stop_below(1e-9), span)

    @cached
    def mle(self) -> tuple[Array, Array]:
        """The coefficients and their standard errors; NaN where they are infinite."""
        span, matrix = np.eye(self.model.dimension)[:, self._identified], self.model.coefficient_map
        result = self.maximize_likelihood(span)
        theta = result.theta + result.step
        before, after = (
            np.linalg.norm(matrix @ span @ compute_inverse_factor(span.T @ c @ span, 1e-16), axis=1)
            for c in (result.quadratic.curvature, self.likelihood.expand(theta).curvature)
        )
        is_finite = (after <= MAX_SD_GROWTH * before) & result.converged
        return np.where(is_finite, matrix @ theta, np.nan), np.where(is_finite, after, np.nan)

    def _penalize(self, theta: Array, copy_factor: float = 1.0) -> tuple[Quadratic, Penalty]:
        model, power = self.model, 0.0
        if (family := model.family).has_row_prior:
            power = 2 * family.prior.a  # type: ignore[union-attr]
            if not family.stated_prior:  # as in `model.default_prior`
                power += (family.default_prior_strength - 1) * (1 - 1 / model.rank)  # type: ignore[operator]
        total, penalty = self.likelihood.penalize(theta, power, self._identified, copy_factor)
        return total.plus(model.expand_prior(theta)), penalty

    @cached
    def maximum(self) -> OptimizeResult:
        # From zero, the search could stop at the narrow local mode that a covariate outlier makes.
        start = np.linalg.solve(self.model.coefficient_map, np.nan_to_num(self.mle[0]))
        result = maximize_newton(
            lambda theta: self._penalize(theta)[0], start, max_iterations=MAX_ITERATIONS
        )
        if not result.converged:
            raise _build_error("The search for the posterior mode did not converge")
        return result

    @cached
    def _expansion(self) -> tuple[Quadratic, Penalty]:
        """At the mode. Whole pseudo-sets would make many coefficients' intervals too narrow."""
        is_default = not self.model.family.stated_prior
        return self._penalize(self.theta, self.model.rank**-0.5 if is_default else 1.0)

    def build_density(self, whitening: WhiteningTransform) -> SetDensity:
        return SetDensity(self.likelihood, self._expansion[1], self.model.expand_prior, whitening)

    @cached
    def posterior(self) -> Posterior:
        model, rng = self.model, self.create_rng("draws")
        whitening = WhiteningTransform(self.theta, compute_inverse_factor(self.precision, 1e-6))
        cells = sum(batch.rows.size * batch.case_count for batch in self.likelihood.batches)
        cost = GradientCost.estimate(model.family, model.dimension, 2 * cells)
        budget = WorkBudget.from_cost(cost, self.draw_count)
        density = MeteredDensity(self.build_density(whitening), cost, budget)
        monitored = normalize_rows(model.coefficient_map @ whitening.factor)
        has_power_tails = model.coefficient_priors.student is not None
        request = DrawRequest(rng, self.draw_count, monitored, model.names, budget, has_power_tails)
        pilot = run_pilot(density, rng, np.zeros(model.dimension))
        # Exponential tails, as under separation, are beyond the reach of a normal proposal.
        plan = SamplingPlan(IDENTITY, pilot, has_power_tails or bool(np.isnan(self.mle[0]).any()))
        draws = sample_density(density, plan, request, 1.0)
        if isinstance(draws, Rejection):
            raise _build_error(f"The posterior could not be sampled. {draws}")
        return Posterior(whitening.forward(draws.points), draws.diagnostics, model.layout)

    @cached
    def max_case_count(self) -> int:
        return int(self.likelihood.case_counts.max())

    @cached
    def theta(self) -> Array:  # type: ignore[override]
        return self.maximum.theta

    @property
    def precision(self) -> Array:
        return self._expansion[0].curvature

    def with_method(self, method: str) -> Estimation:
        return self if method == self.method else refuse_rows("The closed form")

    @property
    def mode(self) -> Never:  # type: ignore[override]
        refuse_rows("This result")


def _build_error(problem: str) -> ConvergenceError:
    return ConvergenceError(
        f"{problem}. Remove terms that vary within few sets, or scale the variables and state a "
        "prior such as coef_prior=Normal(0, 2.5)."
    )
