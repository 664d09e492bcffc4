"""A model with everything that the inference layer computes for it, each part on first use."""

from dataclasses import dataclass, replace

import numpy as np

from ..arrays import Array
from ..blocks import Source
from ..blocks.solve import invert
from ..caching import Cacheable, cached
from ..model import LogDensity, Model
from ..model.likelihood import build_objective
from ..model.whitened import RowDensity, WhiteningTransform
from .analytic.closed_form import ClosedForm
from .analytic.conjugate import ConjugatePosterior, solve_conjugate
from .analytic.projection import Projection, project
from .dispatch import find_posterior_mode, sample_posterior
from .optimize.mode import Mode, find_mode_with_fixed_prior
from .optimize.multistart import find_dominant_mode
from .result import MultivariateT, Posterior
from .strategy import SamplingOptions


@dataclass(frozen=True, eq=False)
class Estimation(Cacheable):
    """`theta`, `student_t`, `posterior` and `clt_covariance` follow `method`; the rest do not.

    Use it inside `blocks.computing()`.
    """

    model: Model
    method: str = "exact"
    draw_count: int = 4000
    seed: int = 0
    base_mode: Mode | None = None
    """Another fit's mode, whose shares and correction this one keeps."""

    def create_rng(self, purpose: str) -> np.random.Generator:
        """A stream for one purpose, so that results do not depend on the order of the calls."""
        return np.random.default_rng([self.seed, *purpose.encode()])

    def with_method(self, method: str) -> Estimation:
        """The same model by either method, with the work that they have in common."""
        if method == self.method:
            return self
        other = replace(self, method=method)
        for name in self.cache.keys() & {"projection", "closed_form", "conjugate", "mode"}:
            other.cache[name] = self.cache[name]
        return other

    @cached
    def projection(self) -> Projection:
        """Ordinary least squares of h(y) on X, whatever the coefficient prior."""
        return project(self.model)

    @cached
    def closed_form(self) -> ClosedForm:
        self.model.family.require_closed_form("The closed form", 'Use method="exact".')
        return ClosedForm.from_projection(self.model, self.projection)

    @cached
    def _normal_model_with_shares(self) -> Model:
        """A normal family's leverages do not depend on `theta`."""
        model = self.model
        if not model.family.has_row_prior:
            return model
        if self.base_mode:
            source = self.base_mode.source
            return replace(model, source=source, pilot_rows=source.sample(model.pilot_rows.n))
        return model.transform_rows(model.compute_leverage(np.zeros(model.dimension)))

    @cached
    def conjugate(self) -> ConjugatePosterior | None:
        """The exact posterior, where it needs no iteration."""
        if not self.model.family.linear_normal:
            return None
        return solve_conjugate(self._normal_model_with_shares, self.projection)

    @cached
    def mode(self) -> Mode:
        """The exact posterior's mode."""
        model = self.model
        if self.conjugate:
            theta, source = self.conjugate.theta, self.source_with_shares
            return Mode(theta, source, theta, build_objective(model.family, source)(theta))
        if base := self.base_mode:
            mode = find_mode_with_fixed_prior(model, base, base.theta)
            return find_dominant_mode(model, mode, keep_prior=True)
        return find_posterior_mode(model)

    @property
    def source_with_shares(self) -> Source:
        """The rows with their shares of the row prior, as in the exact posterior."""
        return self._normal_model_with_shares.source if self.conjugate else self.mode.source

    @cached
    def theta(self) -> Array:
        """The reported estimate."""
        if self.method == "closed_form":
            return self.closed_form.theta
        return self.conjugate.theta if self.conjugate else self.mode.theta

    @cached
    def student_t(self) -> MultivariateT | None:
        """The posterior of the coefficients, where it is a multivariate t."""
        if self.method == "closed_form":
            return self.closed_form.student_t
        return self.conjugate.student_t if self.conjugate else None

    @cached
    def posterior(self) -> Posterior:
        options = SamplingOptions(self.draw_count, self.create_rng("draws"))
        if analytic := self.closed_form if self.method == "closed_form" else self.conjugate:
            return analytic.sample(self.model, options)
        return sample_posterior(self.model, self.mode, options)

    def build_density(self, whitening: WhiteningTransform) -> LogDensity:
        """The exact posterior, unnormalized."""
        model = self.model
        return RowDensity(model.family, self.source_with_shares, whitening, model.expand_prior)

    @cached
    def clt_covariance(self) -> Array:
        """Of the normal limit at the estimate. It may omit a dispersion, which comes last."""
        if self.method == "closed_form":
            return self.closed_form.compute_clt_covariance()
        if student_t := self.student_t:
            return student_t.variance * student_t.factor @ student_t.factor.T
        return invert(self.precision)

    @property
    def precision(self) -> Array:
        """The exact posterior's curvature at its mode."""
        return self.mode.compute_precision(self.model)
