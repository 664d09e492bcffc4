"""The posterior of a model with latent terms, behind the interface of `Estimation`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Never

import numpy as np

from ...arrays import Array, FloatArray
from ...caching import cached
from ...design.latent_terms import LatentSpec
from ...errors import ConvergenceError, UnsupportedError
from ...families.links import Link
from ...priors import LKJ
from ..estimation import Estimation
from ..result import Posterior, Sampling
from ..samplers.trace import MAX_RHAT, HMCOptions
from .components import ComponentPrior, list_correlation_labels
from .degrees_of_freedom import compute_effective_df
from .level_algebra import build_covariance_factors
from .model import LatentModel, LatentTerm
from .results import LatentResult
from .sampling import DEFAULT_OPTIONS, sample_latent

MIN_ESS_FRACTION = 0.25
ROW_GRADIENTS_PER_DRAW = 5_000_000  # the work budget, in gradient evaluations times rows
GRADIENTS_PER_DRAW_RANGE = (60, 250)  # its bounds; most models need 5 to 30


class JointDraws(NamedTuple):
    """Paired draws, thinned if there are many effects. Tuples have one entry for each term."""

    theta: FloatArray
    """(draw, dimension)."""
    effects: tuple[FloatArray, ...]
    """(draw, level, component). A smooth's levels are its basis functions."""
    factors: tuple[FloatArray, ...]
    """(draw, component, component): Cholesky factors of the covariance of one level's effects."""


@dataclass(frozen=True)
class LatentPriors:
    """The priors as they were applied, for reporting."""

    sds: tuple[ComponentPrior, ...]
    """In the order of the terms, and then that of any ridge."""
    correlation: LKJ
    root_dispersion_mean: float | None
    """Of the exponential prior on the dispersion's square root, where the default is improper."""


@dataclass(frozen=True, eq=False, kw_only=True)
class LatentEstimation(Estimation):
    """`model` describes X alone, and `posterior` holds the fixed parameters in its coordinates."""

    specs: Sequence[LatentSpec]
    latent_model: LatentModel
    """Under `Ridge()`, its design is the intercept and its last term the standardized slopes."""
    priors: LatentPriors
    theta_map: FloatArray | None = None
    """Under `Ridge()`, the matrix from the engine's fixed parameters to `theta`."""

    @property
    def terms(self) -> Sequence[LatentTerm]:
        """One for each of `specs`."""
        return self.latent_model.terms[: len(self.specs)]

    @property
    def component_labels(self) -> list[str]:
        """Every sd, then every correlation, as the sampler orders them."""
        correlations = [label for spec in self.specs for label in list_correlation_labels(spec)]
        return [each.label for each in self.priors.sds] + correlations

    @cached
    def without_latent_terms(self) -> Estimation:
        """Under `Ridge()`, the slopes' sd is fixed at its prior's scale."""
        return Estimation(self.model, "exact", self.draw_count, self.seed)

    @property
    def options(self) -> HMCOptions:
        options = replace(
            DEFAULT_OPTIONS, draw_count=self.draw_count, min_ess_fraction=MIN_ESS_FRACTION
        )
        per_draw = np.clip(ROW_GRADIENTS_PER_DRAW / self.model.source.n, *GRADIENTS_PER_DRAW_RANGE)
        budget = int(per_draw * options.chain_count * options.chain_length)
        return replace(options, max_gradient_count=budget)

    @cached
    def result(self) -> LatentResult:
        """It diagnoses the reported coefficients, the other extras, then `component_labels`."""
        model, family = self.model, self.model.family
        unreported = np.eye(model.dimension)[len(model.names) :]
        monitored = np.vstack([model.coefficient_map, unreported])
        if self.theta_map is not None:
            monitored = monitored @ self.theta_map
        result = sample_latent(self.latent_model, self.create_rng("draws"), self.options, monitored)
        if not result.sampler.converged:
            extras = [
                f"the {name}" for name in family.extra_names[family.n_extras - len(unreported) :]
            ]
            labels = [*model.names, *extras, *self.component_labels]
            raise _build_convergence_error(result, labels, model.family.link)
        return result

    def convert_to_theta(self, fixed: FloatArray) -> FloatArray:
        """From the engine's fixed parameters, on the last axis."""
        return fixed if self.theta_map is None else fixed @ self.theta_map.T

    def select_draws(self, by_chain: FloatArray) -> FloatArray:
        """At most `draw_count` evenly spaced draws of a (chain, draw, ...) array, by chain."""
        chain_count, length = by_chain.shape[:2]
        if (needed := -(-self.draw_count // chain_count)) < length:
            by_chain = by_chain[:, np.linspace(0, length - 1, needed).round().astype(np.intp)]
        count = chain_count * by_chain.shape[1]
        return by_chain.reshape(count, *by_chain.shape[2:])[: self.draw_count]

    @property
    def max_ess(self) -> float:
        """The ESS is that of the whole run, of which `select_draws` may keep only a part."""
        is_whole_run = self.result.sampler.draws[..., 0].size == self.draw_count
        return np.inf if is_whole_run else self.draw_count

    @cached
    def posterior(self) -> Posterior:
        sampler, count = self.result.sampler, len(self.model.names)
        chain_count = len(sampler.draws)
        diagnostics = Sampling(
            self.result.algorithm,
            np.minimum(sampler.bulk_ess[:count], self.max_ess),
            rhat=sampler.rhat[:count],
            tail_ess=sampler.tail_ess[:count],
            divergences=sampler.divergence_count,
            chains=1 if self.draw_count % chain_count else chain_count,
        )
        points = self.convert_to_theta(self.select_draws(self.result.parameters.fixed))
        return Posterior(points, diagnostics, self.model.layout)

    @cached
    def theta(self) -> Array:  # type: ignore[override]
        """The point at which each reported coefficient, and any dispersion, is at its median."""
        model, points = self.model, self.posterior.points
        theta, size = np.median(points, axis=0), len(model.names)
        medians = np.median(model.compute_coefficients(points), axis=1)
        matrix = model.coefficient_map[:, :size]
        theta[:size] += np.linalg.solve(matrix, medians - matrix @ theta[:size])
        return theta

    @cached
    def joint(self) -> JointDraws:
        parameters, count = self.result.effect_parameters, len(self.specs)
        pairs = zip(parameters.sds[:count], parameters.correlations[:count], strict=True)
        return JointDraws(
            self.convert_to_theta(self.select_draws(parameters.fixed)),
            tuple(map(self.select_draws, self.result.effects[:count])),
            tuple(build_covariance_factors(*map(self.select_draws, pair)) for pair in pairs),
        )

    @property
    def effect_estimates(self) -> tuple[FloatArray, ...]:
        """For each term, the (level, component) posterior means."""
        return self.result.effect_means[: len(self.specs)]

    @cached
    def effective_df(self) -> dict[int, float]:
        """Of each smooth's penalized part and of any ridge, by index in `latent_model.terms`."""
        return compute_effective_df(self.latent_model, self.result)

    def with_method(self, method: str) -> Estimation:
        return self if method == self.method else _refuse("closed form")

    @property
    def conjugate(self) -> None:  # type: ignore[override]
        return None

    @property
    def mode(self) -> Never:  # type: ignore[override]
        _refuse("joint posterior mode")

    @property
    def projection(self) -> Never:  # type: ignore[override]
        _refuse("closed-form projection")

    @property
    def closed_form(self) -> Never:  # type: ignore[override]
        _refuse("closed form")

    @property
    def clt_covariance(self) -> Never:  # type: ignore[override]
        _refuse("normal limit at a mode")


def _refuse(subject: str) -> Never:
    raise UnsupportedError(
        f"This needs the model's {subject}, and a model with group terms, smooths or Ridge() has "
        "none. Use the posterior draws, or fit the model without those terms."
    )


def _build_convergence_error(
    result: LatentResult, labels: Sequence[str], link: Link
) -> ConvergenceError:
    sampler = result.sampler
    rhat, draw_count = np.nan_to_num(sampler.rhat, nan=np.inf), sampler.draws[..., 0].size
    ess = np.nan_to_num(sampler.bulk_ess)
    worst_rhat, worst_ess = int(rhat.argmax()), int(ess.argmin())
    link_advice = f" Effects can reach the boundary of the {link.name} link. Try an unbounded one."
    return ConvergenceError(
        f"The chains did not converge in {sampler.gradient_count:,} gradient evaluations. The "
        f"largest R-hat is {rhat.max():.3f}, for {labels[worst_rhat]} (limit {MAX_RHAT}). The "
        f"smallest ESS is {ess.min():,.0f}, for {labels[worst_ess]} (required "
        f"{MIN_ESS_FRACTION * draw_count:,.0f}); the smallest tail ESS is "
        f"{np.nan_to_num(sampler.tail_ess).min():,.0f}; {sampler.divergence_count:,} transitions "
        "diverged. The data may say little about those parameters, or the model may fit them "
        "exactly. Centre the covariates of random slopes, remove terms, or state tighter priors, "
        "such as sd_prior=HalfNormal(1) and coef_prior=Normal(0, 2.5) on a log or logit scale."
        + (link_advice if link.bounded else "")
    )
