"""The sampling problem that a model and its mode define, in whitened coordinates z."""

from dataclasses import dataclass, replace

import numpy as np

from ..arrays import Array, normalize_rows
from ..blocks import Source
from ..blocks.solve import compute_inverse_factor
from ..model import LogDensity, Model
from ..model.whitened import RowDensity, WhiteningTransform
from .optimize.boundary import move_off_boundary
from .optimize.mode import Mode
from .result import Draws, MultivariateT, Posterior, Rejection
from .samplers.bijectors import IDENTITY, Bijector, Funnel, LogScale, TransformedDensity
from .samplers.budget import GradientCost, MeteredDensity
from .samplers.cascade import SamplingPlan, sample_density
from .samplers.importance import DrawRequest
from .samplers.pilot import run_pilot
from .strategy import SamplingOptions

VANISHING_LOG_SD = 0.1
"""The sd of its log from which a dispersion that may vanish has a long tail toward zero."""
MAX_LIGHT_TAIL_SD = 2.0
"""The relative sd of any row below which a pilot run is sure to see the posterior's tails."""
GOOD_EFFICIENCY = 0.6
"""A pilot's efficiency above which no other bijector is tried."""


@dataclass(frozen=True)
class SamplingProblem:
    model: Model
    mode: Mode
    whitening: WhiteningTransform
    request: DrawRequest
    """It monitors the reported coefficients."""
    tolerance: float

    @classmethod
    def from_mode(cls, model: Model, mode: Mode, options: SamplingOptions) -> SamplingProblem:
        model = mode.complete_model(model)
        mode, added_curvature = move_off_boundary(model, mode)
        curvature = mode.row_sum.plus(model.expand_prior(mode.centre)).curvature + added_curvature
        coefficients, extras = model.layout.coefficients, model.layout.extras
        may_vanish = model.family.dispersion_may_vanish
        if may_vanish and curvature[extras, extras].max() < VANISHING_LOG_SD**-2:
            # In the long tail toward zero, the coefficients are independent of the dispersion.
            curvature[extras, coefficients] = curvature[coefficients, extras] = 0
        whitening = WhiteningTransform(mode.centre, compute_inverse_factor(curvature, floor=1e-6))
        monitored = normalize_rows(model.coefficient_map @ whitening.factor)
        has_power_tails = model.coefficient_priors.student is not None
        request = DrawRequest(
            options.rng, options.draw_count, monitored, model.names, options.budget, has_power_tails
        )
        return cls(model, mode, whitening, request, options.tolerance)

    @property
    def rng(self) -> np.random.Generator:
        return self.request.rng

    @property
    def has_light_tails(self) -> bool:
        family, max_sd = self.model.family, self.mode.max_relative_sd or np.inf
        return max_sd < MAX_LIGHT_TAIL_SD and family.link.is_plain and not family.n_extras

    def compute_parameter_directions(self) -> Array:
        """Unit directions in z: those of the reported coefficients, and then of the extras."""
        extras = normalize_rows(self.whitening.factor[self.model.layout.extras])
        return np.vstack([self.request.monitored, extras])

    def with_factor(self, factor: Array) -> SamplingProblem:
        """The same problem in other coordinates z, with this covariance factor."""
        monitored = normalize_rows(self.model.coefficient_map @ factor)
        request = replace(self.request, monitored=monitored)
        return replace(self, whitening=replace(self.whitening, factor=factor), request=request)

    def compute_gap_axes(self) -> tuple[Array, Array]:
        """The rates and axes of an `AxisTransform` for the gaps between ordered thresholds."""
        gaps = self.model.layout.extras
        rates = self.whitening.factor[gaps] / self.whitening.centre[gaps, None]
        return rates, np.linalg.pinv(rates).T

    def build_density(self, source: Source | None = None) -> RowDensity:
        """The log posterior, on the mode's rows unless `source` replaces them."""
        rows = source or self.mode.source
        return RowDensity(self.model.family, rows, self.whitening, self.model.expand_prior)

    def meter(self, density: LogDensity) -> MeteredDensity:
        """`density`, charged to the work budget for the rows that it evaluates exactly."""
        match density:
            case (RowDensity() as rows) | object(exact=RowDensity() as rows):
                row_count = rows.source.n * (2 if rows.dtype is np.float64 else 1)
            case _:
                row_count = 0
        cost = GradientCost.estimate(self.model.family, density.dimension, row_count)
        return MeteredDensity(density, cost, self.request.budget)

    def build_plan(
        self, density: LogDensity, bijector: Bijector, start: Array | None = None
    ) -> SamplingPlan:
        start = np.zeros(density.dimension) if start is None else start
        transformed = TransformedDensity(self.meter(density), bijector)
        return SamplingPlan(bijector, run_pilot(transformed, self.rng, start, self.has_light_tails))

    def select_plan(self, density: LogDensity, bijector: Bijector) -> SamplingPlan:
        """Begin with `bijector`, and try others for as long as the pilot's weights are uneven."""
        plan, alternatives = self.build_plan(density, bijector), list[Bijector]()
        if bijector is not IDENTITY:
            alternatives.append(IDENTITY)
            if plan.pilot.efficiency < GOOD_EFFICIENCY:  # it may only have had a poor start
                plan = self.build_plan(density, bijector, plan.pilot.proposal.mean)
        if self.model.family.n_ordered > 1:
            alternatives.append(LogScale(*self.compute_gap_axes()))
        for alternative in alternatives:
            if plan.pilot.efficiency < GOOD_EFFICIENCY:
                other = self.build_plan(density, alternative)
                plan = other if other.pilot.efficiency > plan.pilot.efficiency else plan
        efficiency, mean = plan.pilot.efficiency, plan.pilot.proposal.mean
        if plan.bijector is not IDENTITY or efficiency >= (0.92 if self.has_light_tails else 0.85):
            return plan
        funnel = self.build_plan(density, Funnel.from_mean(mean), mean)
        return funnel if funnel.pilot.efficiency > 0.8 * efficiency else plan

    def sample(
        self, density: LogDensity, plan: SamplingPlan, budget_fraction: float = 1.0
    ) -> Draws | Rejection:
        return sample_density(self.meter(density), plan, self.request, budget_fraction)

    def build_posterior(self, draws: Draws, normal: MultivariateT | None = None) -> Posterior:
        """From draws of z."""
        theta = self.whitening.forward(draws.points)
        return Posterior(theta, draws.diagnostics, self.model.layout, normal)
