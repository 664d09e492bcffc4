"""Sampling for an outcome with many ordered levels.

A row's likelihood involves two cuts, but its share of the prior involves every cut. All shares
add up to a few observations, so a small weighted sample of the rows represents them accurately.
The gaps between thresholds are close to gamma variables, whose cube roots are nearly normal.
"""

from dataclasses import dataclass, replace

import numpy as np

from ...arrays import Array
from ...blocks import Block
from ...blocks.block import join_blocks
from ...blocks.solve import compute_inverse_factor
from ...blocks.source import BlockSource
from ...model import LogDensity, Model
from ...model.whitened import Evaluation, FusedDensity, RowDensity
from ..problem import SamplingProblem
from ..result import Posterior, Rejection
from ..samplers.bijectors import CubeRootScale
from .coreset import compute_inclusion_probabilities, select_systematic

MIN_THRESHOLD_COUNT = 20
"""From here, arrays with an entry for each row and each pair of thresholds are too costly."""
MIN_THINNED_ROWS, THINNED_ROWS_PER_COLUMN = 48, 12
VALIDATION_POINT_COUNT = 16


@dataclass(frozen=True)
class _ThinnedPriorDensity(FusedDensity):
    likelihood: RowDensity
    """With every prior term but the row prior."""
    row_prior: RowDensity
    correction: Array
    """The linear term in z that makes the gradient exact at the centre."""

    @property
    def dimension(self) -> int:
        return self.likelihood.dimension

    def compute(self, z: Array, with_value: bool, with_gradient: bool) -> Evaluation:
        values, gradients = self.likelihood.compute(z, with_value, with_gradient)
        prior_values, prior_gradients = self.row_prior.compute(z, with_value, with_gradient)
        values = values + prior_values + z @ self.correction
        return values, gradients + prior_gradients + self.correction


def has_many_thresholds(model: Model) -> bool:
    """It is false where `sample_many_thresholds` does not apply, as under a t prior."""
    is_supported = model.source.in_memory and model.coefficient_priors.student is None
    return model.family.n_ordered >= MIN_THRESHOLD_COUNT and is_supported


def _thin_prior(block: Block, size: int) -> Block:
    """About `size` rows without their likelihood, whose shares have the same sum as all."""
    probabilities = compute_inclusion_probabilities(size, np.asarray(block.share))
    indices = np.flatnonzero(select_systematic(probabilities))
    thinned = block.take(indices)
    shares = thinned.share / probabilities[indices]
    shares *= np.sum(block.share) / shares.sum()
    return replace(thinned, rows=thinned.rows.repeated(0.0), share=shares)


def _build_thinned_density(problem: SamplingProblem, size: int) -> _ThinnedPriorDensity:
    block = join_blocks(problem.mode.source.sum(lambda block: [block]))
    likelihood = problem.build_density(BlockSource(replace(block, share=0.0)))
    row_prior = replace(likelihood, source=BlockSource(_thin_prior(block, size)), prior=None)
    centre = np.zeros((1, likelihood.dimension))
    exact, *parts = (
        density.evaluate_gradient(centre)[0]
        for density in (problem.build_density(), likelihood, row_prior)
    )
    return _ThinnedPriorDensity(likelihood, row_prior, exact - sum(parts))


def sample_many_thresholds(problem: SamplingProblem) -> Posterior | Rejection:
    """The error of thinning is the root mean square length, in z, of the gradient's error."""
    model = problem.model
    # The curvature omits the gaps' Jacobian, which would leave a level with one row almost none.
    curvature = problem.mode.compute_precision(model)
    problem = problem.with_factor(compute_inverse_factor(curvature, floor=1e-6))
    exact = problem.build_density()
    bijector = CubeRootScale(*problem.compute_gap_axes())
    error = None
    size = max(MIN_THINNED_ROWS, THINNED_ROWS_PER_COLUMN * model.rank)
    is_thinned = model.family.has_row_prior and problem.mode.source.n > 2 * size
    density: LogDensity = _build_thinned_density(problem, size) if is_thinned else exact
    if is_thinned:
        z = bijector.forward(problem.rng.normal(size=(VALIDATION_POINT_COUNT, model.dimension))).z
        residuals = exact.evaluate_gradient(z) - density.evaluate_gradient(z)
        error = float(np.sqrt(np.vecdot(residuals, residuals).mean()))
        if not error <= problem.tolerance:
            density, error = exact, None
    draws = problem.sample(density, problem.build_plan(density, bijector))
    if isinstance(draws, Rejection):
        return replace(draws, is_final=True)
    route = draws.diagnostics.route + " with a thinned row prior" * (error is not None)
    return problem.build_posterior(draws.with_diagnostics(route=route, error=error))
