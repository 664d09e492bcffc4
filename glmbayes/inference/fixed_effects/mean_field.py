"""Importance sampling for a model with one wide factor, at a cost linear in its levels.

Given the few other parameters, the levels' effects are independent. So the coordinates that an
arrowhead factor whitens are nearly independent, however skewed each one is, and the product of
their tabulated densities is a proposal whose efficiency does not fall with the number of levels.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from ...arrays import Array, to_float32
from ...blocks.arrowhead import ArrowheadFactor, factorize_arrowhead
from ...model import Model
from ...model.likelihood import split_draws
from ...model.whitened import RowDensity, WhiteningTransform
from ..optimize.mode import Mode
from ..result import Posterior, Rejection
from ..samplers.bijectors import IDENTITY
from ..samplers.budget import GradientCost, MeteredDensity
from ..samplers.importance import DrawRequest, sample_by_importance
from ..samplers.pilot import Pilot, compute_efficiency, normalize_weights
from ..samplers.proposals import draw_standard_normal
from ..samplers.splines import (
    CENTRE_INDEX,
    KNOTS,
    QuadraticSplines,
    clip_derivatives,
    tabulate_quantiles,
)
from ..strategy import SamplingOptions, Strategy

ROUTE = "importance sampling with a mean-field proposal"
MIN_DIMENSION = 24
"""Below it, a normal proposal is efficient enough, and quicker to adapt."""
MIN_WIDE_DIMENSION, MAX_ROWS_PER_SQUARED_DIMENSION = 150, 0.15
"""With fewer parameters or more rows, a Taylor surrogate costs less than evaluating every row."""
MIN_UNCERTAIN_SD = 0.7
"""In link widths: the median sd of the levels' effects from which no surrogate is accurate."""
MAX_BORDER_SIZE = 40
"""Each border parameter costs a table of its own, and lowers the efficiency."""
PILOT_SIZE = 128
MAX_ROUNDS = 8
MAX_CONVERGED_SHIFT = 0.5
"""In posterior sds. If no coordinate's mode is further from the centre, the tables are final."""
MIN_EFFICIENCY = 0.1


@dataclass(frozen=True)
class MeanFieldProposal:
    """Independent coordinates, each a tabulated quantile function of a standard normal score."""

    quantiles: QuadraticSplines

    @classmethod
    def from_derivatives(cls, derivatives: Array) -> MeanFieldProposal:
        """`derivatives` are those of each coordinate's log density at `KNOTS`."""
        remainders = QuadraticSplines(derivatives + KNOTS)
        return cls(tabulate_quantiles(remainders, np.arange(len(derivatives))))

    def draw(self, rng: np.random.Generator, count: int) -> tuple[Array, Array]:
        dimension = len(self.quantiles.values)
        points, log_densities = np.empty((dimension, count), np.float32), np.empty(count)
        for chunk in split_draws(count, dimension):
            scores = draw_standard_normal(rng, len(log_densities[chunk]), dimension).T
            points[:, chunk], derivatives, _ = self.quantiles.evaluate(scores)
            log_densities[chunk] = -np.sum(scores * scores / 2 + np.log(derivatives), 0, float)
        return points.T, log_densities


def _tabulate_derivatives(density: RowDensity, border: Array) -> Array:
    """Of the log density along each axis, at `KNOTS`, less the derivative at the centre."""
    # The levels do not interact, so the same points tabulate all of them.
    points = np.tile(KNOTS[:, None], density.dimension)
    points[:, border] = 0
    table = density.evaluate_gradient(points).T
    for index in border:
        points = np.outer(KNOTS, np.arange(density.dimension) == index)
        table[index] = density.evaluate_gradient(points)[:, index]
    return clip_derivatives(table - table[:, CENTRE_INDEX, None])


def _regress_gradients(table: Array, points: Array, gradients: Array) -> tuple[Array, Array]:
    """Each coordinate's intercept and slope, in a regression on its tabulated derivative.

    They turn a density conditional on the centre into one averaged over the other coordinates.
    """
    predicted = QuadraticSplines(table).evaluate(to_float32(points.T))[1].T
    centred = predicted - predicted.mean(0)
    slopes = np.vecdot(centred, gradients, axis=0) / np.vecdot(centred, centred, axis=0)
    return gradients.mean(0) - slopes * predicted.mean(0), slopes


def _adapt_proposal(
    model: Model, mode: Mode, factor: ArrowheadFactor, rng: np.random.Generator
) -> tuple[RowDensity, MeanFieldProposal] | None:
    """Move the centre to the marginal modes, and tabulate there. None if that does not converge."""
    whitening = WhiteningTransform(mode.centre, factor.to_sparse())
    for _ in range(MAX_ROUNDS):
        density = RowDensity(model.family, mode.source, whitening, model.expand_prior)
        # The default prior's correction couples the levels, but is nearly linear.
        separable = replace(density, prior=replace(model, prior_correction=None).expand_prior)
        table = _tabulate_derivatives(separable, factor.border)
        points, _ = MeanFieldProposal.from_derivatives(table).draw(rng, PILOT_SIZE)
        intercepts, slopes = _regress_gradients(table, points, density.evaluate_gradient(points))
        if not (slopes > 0).all():
            break
        if np.abs(shifts := intercepts / slopes).max() < MAX_CONVERGED_SHIFT:
            table = intercepts[:, None] + slopes[:, None] * table
            return density, MeanFieldProposal.from_derivatives(table)
        whitening = replace(whitening, centre=whitening.forward(shifts))
    return None


@dataclass(frozen=True)
class MeanFieldStrategy(Strategy):
    """The exact posterior, where its curvature is an arrowhead matrix."""

    factor: ArrowheadFactor

    def supports(self, model: Model) -> bool:
        max_rows = MAX_ROWS_PER_SQUARED_DIMENSION * model.dimension**2
        is_wide = model.dimension >= MIN_WIDE_DIMENSION and self.mode.source.n < max_rows
        is_uncertain = np.median(self.factor.diagonal) > MIN_UNCERTAIN_SD * model.family.link.width
        return len(self.factor.border) <= MAX_BORDER_SIZE and bool(is_wide or is_uncertain)

    def sample(self, model: Model, options: SamplingOptions) -> Posterior | Rejection:
        rng = options.rng
        adapted = _adapt_proposal(self.mode.complete_model(model), self.mode, self.factor, rng)
        if adapted is None:
            return Rejection(ROUTE, f"the proposal did not converge in {MAX_ROUNDS} rounds")
        density, proposal = adapted[0].select_value_dtype(rng), adapted[1]
        points, log_densities = proposal.draw(rng, 2 * PILOT_SIZE)
        weights = normalize_weights(density.evaluate(points) - log_densities)
        if not (efficiency := compute_efficiency(weights)) > MIN_EFFICIENCY:
            reason = f"the pilot's efficiency is {efficiency:.2g}, below {MIN_EFFICIENCY}"
            return Rejection(ROUTE, reason)
        monitored = csr_array(model.coefficient_map) @ density.whitening.factor
        request = DrawRequest(rng, options.draw_count, monitored, model.names, options.budget)
        # Only the border's columns are dense, and each level costs about as much as a row.
        row_count = self.mode.source.n + model.dimension
        cost = GradientCost.estimate(model.family, len(self.factor.border), row_count)
        metered = MeteredDensity(density, cost, options.budget)
        pilot = Pilot(proposal, efficiency, points, weights)
        draws = sample_by_importance(metered, IDENTITY, pilot, request, MIN_EFFICIENCY)
        if isinstance(draws, Rejection):
            return replace(draws, strategy=ROUTE)
        diagnostics = replace(draws.diagnostics, route=ROUTE)
        return Posterior(density.whitening.forward(draws.points), diagnostics, model.layout)


def select_mean_field_strategies(model: Model, mode: Mode) -> list[MeanFieldStrategy]:
    """The strategy, if the model has the structure, and no boundary or power tails."""
    has_light_tails = model.family.link.is_plain and not model.coefficient_priors.student
    if model.dimension < MIN_DIMENSION or not (has_light_tails and mode.source.in_memory):
        return []
    prior = replace(model, prior_correction=None).expand_prior(mode.centre)
    factor = factorize_arrowhead(mode.row_sum.plus(prior).curvature)
    return [MeanFieldStrategy(mode, factor)] if factor else []
