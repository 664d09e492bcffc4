"""Markov chain Monte Carlo on the hyperparameters and coefficients of a latent model, jointly.

Warm-up by Hamiltonian Monte Carlo starts from the Laplace approximation, and refits the
parametrization to the chains' own draws until they are stationary. The parametrization is then
fixed, and Hamiltonian Monte Carlo continues with the exact posterior as its target.

With a normal outcome and one term, the effects integrate out exactly. The few other parameters are
then drawn by independence Metropolis-Hastings, and the effects from their exact conditional.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from ...arrays import FloatArray
from ..samplers.adaptation import (
    MAX_INITIAL_WINDOWS,
    Window,
    run_initial_window,
    tune_stationary_chains,
)
from ..samplers.hmc import HMCOptions, sample_until_converged
from ..samplers.independence import SplitProposal, sample_independence
from ..samplers.kernel import Chains, initialize_state
from ..samplers.metric import Metric
from .approximation import (
    NormalApproximation,
    approximate_posterior,
    find_conditional_mode,
    fit_sites,
)
from .density import LatentDensity
from .elimination import decompose_fixed_variance, eliminate_terms
from .hyperparameters import HyperparameterBijector
from .layout import Layout, build_layout
from .likelihood import FixedPrior, Likelihood, NormalLikelihood, RowSum
from .model import LatentModel, compute_row_extras
from .parametrization import Parametrization
from .results import LatentResult, Recorder

DEFAULT_OPTIONS = HMCOptions(target_ess_fraction=0.25)
INITIAL_SD_FRACTION = 0.5  # of the working residuals' sd or the prior's scale, whichever is less
MAX_REFERENCE_SHIFT = 0.25  # of an unconstrained hyperparameter, beyond its posterior sd
MAX_BATCH_SIZE = 250_000  # coordinates in one evaluation, which keeps arrays in the cache
MAX_ROUNDING_ERROR = 0.02  # in the log density or a whitened gradient, to use single precision


def sample_latent(
    model: LatentModel,
    rng: np.random.Generator,
    options: HMCOptions = DEFAULT_OPTIONS,
    monitored: FloatArray | None = None,
) -> LatentResult:
    """Draw from the exact posterior of `model`.

    The run continues until every fixed parameter, sd and correlation meets `options`, or the work
    budget is spent. The caller must check `result.sampler.converged`. The rows of the matrix
    `monitored` are combinations of the fixed parameters, which are diagnosed instead of them.
    """
    with np.errstate(all="ignore"):  # a trajectory that overflows is rejected by its value
        chains, density, reference = _adapt_parametrization(model, rng, options)
        density = _select_precision(chains, density)
        recorder = Recorder(model, density, options, monitored)
        if model.family.linear_normal and len(model.terms) == 1:
            center = np.pad(reference, (0, model.design.shape[1]))
            proposal = SplitProposal(center, chains.metric.dense_factor, chains.state.points.dtype)
            batch_size = max(MAX_BATCH_SIZE // density.dimension, chains.count)
            trace = recorder.start_trace()
            if result := sample_independence(density, proposal, rng, trace, batch_size):
                result = replace(
                    result, gradient_count=result.gradient_count + chains.gradient_count
                )
                return recorder.build_result(result, "independence Metropolis-Hastings")

        tune_stationary_chains(chains, options.adaptation_target, options.max_gradient_count // 2)
        result = sample_until_converged(chains, recorder.start_trace)
        return recorder.build_result(result, "Hamiltonian Monte Carlo")


def _adapt_parametrization(
    model: LatentModel, rng: np.random.Generator, options: HMCOptions
) -> tuple[Chains, LatentDensity, FloatArray]:
    """Stationary chains, their density, and its reference hyperparameters."""
    builder, density, reference, mode = initialize_density(model)
    chains = _start_chains(density, reference, mode, rng, options.chain_count)
    for _ in range(MAX_INITIAL_WINDOWS):
        window, is_stationary = run_initial_window(chains, options.adaptation_target)
        recent = np.concatenate(window.points[len(window.points) // 2 :, :, : len(reference)])
        previous, reference = reference, np.median(recent, axis=0)
        density = _reparametrize(chains, density, builder.refit(density, window, reference))
        is_close = np.all(np.abs(reference - previous) < MAX_REFERENCE_SHIFT + recent.std(0))
        if (is_stationary and is_close) or 2 * chains.gradient_count >= options.max_gradient_count:
            break
    return chains, density, reference


@dataclass(frozen=True)
class DensityBuilder:
    """The parts of a model's density that do not depend on its parametrization."""

    layout: Layout
    bijector: HyperparameterBijector
    prior: FixedPrior
    rows: RowSum
    likelihood: Likelihood

    def build(self, approximation: NormalApproximation, reference: FloatArray) -> LatentDensity:
        """The density standardized by an `approximation` at the hyperparameters `reference`."""
        values, family = self.bijector.constrain(reference[None]), self.rows.family
        parametrization = Parametrization(
            self.layout,
            decompose_fixed_variance(self.layout, approximation, values.factor[0]),
            eliminate_terms(self.layout, approximation),
        )
        has_dispersion = family.weights_are_precisions and family.dispersion_name
        return LatentDensity(
            self.bijector,
            parametrization,
            self.prior,
            self.likelihood,
            values.extras[0, 0] if has_dispersion else None,
        )

    def refit(self, density: LatentDensity, window: Window, reference: FloatArray) -> LatentDensity:
        """The density standardized for the draws of `window`, which are points of `density`."""
        values = self.bijector.constrain(reference[None])
        batches = (
            (density.constrain(points)[1].coefficients, values.extras.repeat(len(points), 0))
            for points in window.points[1:]
        )
        sites = fit_sites(self.rows, self.layout.fixed_count, batches)
        approximation = approximate_posterior(
            self.layout, self.prior, sites, values.factor[0], values.extras[0]
        )
        return self.build(approximation, reference)


def initialize_density(
    model: LatentModel,
) -> tuple[DensityBuilder, LatentDensity, FloatArray, FloatArray]:
    """The builder, a first density, its reference hyperparameters, and the coefficients' mode."""
    family, rows = model.family, model.rows
    fixed, extras = np.split(model.initial_point.astype(float), [model.design.shape[1]])
    local = [model.design @ fixed + model.offset, *compute_row_extras(model.extra_designs, extras)]
    weights = np.broadcast_to(family.information(local, rows)[0][0] * rows.copies, rows.y.shape)
    score = family.derivatives(local, rows, 0.0, False)[0][0]
    if not np.isfinite(score + weights).all():
        raise ValueError(f"The likelihood is not finite at initial_point={model.initial_point}.")
    layout = build_layout(model, weights)

    prior = FixedPrior(model)
    prior_scales = np.array([each.scale for each in layout.sd_priors])
    factor = np.diag(
        INITIAL_SD_FRACTION * np.fmin(_bound_sds(layout, score, weights), prior_scales)
    )

    row_sum = RowSum(
        family, rows, layout.design, model.offset, model.conditional_share, model.extra_designs
    )
    start = np.pad(fixed, (0, layout.size - len(fixed)))
    mode, approximation = find_conditional_mode(layout, row_sum, prior, start, factor, extras)
    informations = [each.information.diagonal() for each in eliminate_terms(layout, approximation)]
    errors = np.concatenate([np.mean(each**2, axis=0) ** -0.25 for each in informations])
    bijector = HyperparameterBijector(model, layout, np.fmin(errors, prior_scales))
    reference = bijector.unconstrain(factor.diagonal(), extras)
    likelihood = NormalLikelihood.from_rows(row_sum, mode) if family.linear_normal else row_sum
    builder = DensityBuilder(layout, bijector, prior, row_sum, likelihood)
    return builder, builder.build(approximation, reference), reference, mode


def _bound_sds(layout: Layout, score: FloatArray, weights: FloatArray) -> FloatArray:
    """The sd at which each component alone would explain all of the working residuals' variance."""
    pearson_statistic = max(np.sum(score**2 / weights, where=weights > 0), 1)
    information = layout.design.compute_gram(weights).diagonal()[None]
    totals = np.concatenate([block.view(information).sum((1, 2)) for block in layout.blocks])
    return np.sqrt(pearson_statistic / totals)


def _start_chains(
    density: LatentDensity,
    reference: FloatArray,
    mode: FloatArray,
    rng: np.random.Generator,
    chain_count: int,
) -> Chains:
    """Start from normal draws about the mode, or from the mode if they are outside the support."""
    bijector, layout = density.bijector, density.parametrization.layout
    sizes = layout.level_counts
    scales = np.full(bijector.size, density.likelihood.observation_count**-0.5)
    scales[bijector.sds], scales[bijector.pairs] = sizes**-0.25, sizes[bijector.pair_rows] ** -0.5
    metric = _build_metric(np.diag(scales), layout)
    noise = metric.multiply(rng.standard_normal((chain_count + 1, density.dimension)))
    noise[-1] = 0
    points = density.unconstrain(reference[None], mode[None]) + noise
    return Chains(density, rng, initialize_state(density, points, chain_count), metric)


def _build_metric(hyperparameter_factor: FloatArray, layout: Layout) -> Metric:
    """Dense on the hyperparameters and fixed coefficients; the coefficients have unit scale."""
    dense = linalg.block_diag(hyperparameter_factor, np.eye(layout.fixed_count))
    return Metric(dense, np.ones(layout.size - layout.fixed_count))


def _reparametrize(chains: Chains, old: LatentDensity, new: LatentDensity) -> LatentDensity:
    """Express the state of `chains` in the coordinates of `new`, and return `new`."""
    size, points = old.bijector.size, chains.state.points
    points = new.unconstrain(points[:, :size], old.constrain(points)[1].coefficients)
    chains.density, chains.state = new, initialize_state(new, points, chains.count)
    factor = chains.metric.dense_factor[:size, :size]
    chains.metric = _build_metric(factor, new.parametrization.layout)
    return new


def _select_precision(chains: Chains, density: LatentDensity) -> LatentDensity:
    """Switch `chains` to single precision if it reproduces their log densities and gradients."""
    single, points = density.astype(np.float32), chains.state.points.astype(np.float32)
    values, gradients = single.evaluate_with_gradient(points)
    gradient_error = chains.metric.multiply_transposed(gradients - chains.state.gradients)
    errors = np.column_stack([values - chains.state.values, gradient_error])
    if not np.abs(errors).max() < MAX_ROUNDING_ERROR:
        return density
    chains.density, chains.state = single, initialize_state(single, points, chains.count)
    chains.metric = replace(
        chains.metric, diagonal_factor=chains.metric.diagonal_factor.astype(np.float32)
    )
    return single
