"""Das & Dey's estimator: each row's own conjugate posterior, projected on X."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ...arrays import Array, Broadcastable
from ...blocks import Block
from ...blocks.solve import compute_inverse_factor, invert
from ...caching import Cacheable, cached
from ...errors import PriorError
from ...families import Family
from ...model import Model
from ...model.layout import DISPERSION
from ...model.likelihood import compute_predictors, split_draws, sum_curvatures, sum_gradients
from ...model.model import get_projection_weights
from ..optimize.initialization import compute_starting_points
from ..result import MultivariateT, Posterior
from ..strategy import SamplingOptions
from .conjugate import SumOfSquares
from .projection import Projection

MAX_SIMULATED_OBSERVATIONS = 200
"""Up to here, every row is simulated."""
SIMULATION_THRESHOLDS = (np.inf, 0.02, 0.005, 0.001)
"""In turn, the fraction of a coefficient's variance above which a row is simulated."""
MAX_SKEWNESS, MAX_KURTOSIS = 0.04, 0.15
"""Together, these move the endpoint of a 95% interval by under 0.03 sd."""
SIMULATION_BATCH_ROWS = 4096


class _Totals(NamedTuple):
    """The rows' weighted totals X'W eta: the moments of some rows, and draws of the others."""

    mean: Broadcastable = 0.0
    covariance: Broadcastable = 0.0
    variance: Broadcastable = 0.0
    """This and the next two are each coefficient's cumulants."""
    third_cumulant: Broadcastable = 0.0
    fourth_cumulant: Broadcastable = 0.0
    simulated: Broadcastable = 0.0


@dataclass(frozen=True)
class _Simulation:
    family: Family
    influence: Array
    """From the rows' weighted totals to the coefficients."""
    variances: Broadcastable = np.inf
    threshold: float = np.inf
    draw_count: int = 0
    seed: int = 0


def _sum_row_totals(family: Family, block: Block, values: Array) -> Array:
    weights = get_projection_weights(family, block)
    weighted = [(values[0] - block.offset) * weights, *(v * weights for v in values[1:])]
    return sum_gradients(family, block, weighted)


def _sum_covariances(family: Family, block: Block, covariance: Array) -> Array:
    weights = get_projection_weights(family, block) ** 2 / np.maximum(block.rows.copies, 1)
    return sum_curvatures(family, block, list(covariance * weights))


def _simulate_totals(simulation: _Simulation, block: Block, indices: Array) -> Array:
    family, rng = simulation.family, block.create_rng(simulation.seed)
    copies = np.broadcast_to(block.rows.copies, block.n)
    indices = np.repeat(indices, copies[indices].astype(np.intp))
    totals = np.zeros((simulation.draw_count, simulation.influence.shape[1]))
    for start in range(0, len(indices), SIMULATION_BATCH_ROWS):
        batch = block.take(indices[start : start + SIMULATION_BATCH_ROWS])
        batch = replace(batch, rows=batch.rows.single())
        posterior = family.row_posterior(batch.rows)
        assert posterior is not None
        for chunk in split_draws(simulation.draw_count, batch.n):
            totals[chunk] += _sum_row_totals(family, batch, posterior.draw(rng, len(totals[chunk])))
    return totals


def _compute_block_totals(simulation: _Simulation, block: Block) -> _Totals:
    family, copies = simulation.family, block.rows.copies
    if simulation.threshold == 0:
        return _Totals(simulated=_simulate_totals(simulation, block, np.arange(block.n)))
    posterior = family.row_posterior(block.rows)
    assert posterior is not None
    mean, covariance, skewness = posterior.moments()
    k, m = family.n_predictors, len(mean)
    effects = compute_predictors(family, replace(block, offset=0.0), simulation.influence)
    effects[k:] = [np.broadcast_to(effect, effects[0].shape) for effect in effects[k:]]
    scaled = covariance * (get_projection_weights(family, block) / np.maximum(copies, 1)) ** 2
    if m == 1:
        sd = effects[0] * np.sqrt(scaled[0, 0])
    else:
        terms = (effects[i] * effects[j] * scaled[i, j] for i in range(m) for j in range(m))
        sd = np.sqrt(np.abs(sum(terms)))
    variance, counts = sd * sd, np.broadcast_to(copies, block.n)
    simulated: Broadcastable = 0.0
    if simulation.threshold < np.inf:
        is_simulated = (variance > simulation.threshold * simulation.variances[:, None]).any(0)
        counts, covariance = counts * ~is_simulated, covariance * ~is_simulated
        mean = np.where(is_simulated, 0, mean)
        mean[0] += block.offset * is_simulated
        if simulation.draw_count and is_simulated.any():
            simulated = _simulate_totals(simulation, block, np.flatnonzero(is_simulated))
    sd *= variance
    # A log-gamma variable, the most skewed here, has an excess kurtosis of at most 6.
    third, fourth = sd @ (counts * skewness), (variance * variance) @ (4 * counts)
    moments = _sum_row_totals(family, block, mean), _sum_covariances(family, block, covariance)
    return _Totals(*moments, variance @ counts, third, fourth, simulated)


@dataclass(frozen=True, eq=False)
class ClosedForm(Cacheable):
    model: Model
    projection: Projection
    squares: SumOfSquares
    """With those of a conjugate prior."""
    student_t: MultivariateT | None
    """The posterior, for a family whose rows share an unknown dispersion."""

    @classmethod
    def from_projection(cls, model: Model, projection: Projection) -> ClosedForm:
        priors = model.coefficient_priors
        if priors.normal or priors.student:
            raise PriorError(
                "The closed form is a projection, so its coef_prior must be GPrior or "
                'ConjugateNormal. Normal and StudentT need method="exact".'
            )
        squares = SumOfSquares.from_projection(projection).add_prior(priors.conjugate)
        is_pooled = model.family.row_posterior(model.pilot_rows.rows.take(slice(1))) is None
        student_t = squares.marginalize_variance() if is_pooled else None
        return cls(model, projection, squares, student_t)

    @cached
    def theta(self) -> Array:
        family, centre, block = self.model.family, self.squares.centre, self.model.pilot_rows
        if not family.dispersion_name:
            return centre
        if self.student_t and family.linear_normal:
            return np.append(centre, np.log(self.student_t.variance))
        extras = family.initial_extras(compute_predictors(family, block, centre), block.rows)
        if not extras[0] < np.inf:  # outside a link's range, the deviance gives no dispersion
            extras = compute_starting_points(self.model)[1][self.model.layout.extras]
        return np.append(centre, extras)

    @cached
    def _totals_map(self) -> Array:
        """The matrix from the rows' weighted totals, X'W eta, to the estimate."""
        matrix, metric = invert(self.squares.precision), self.projection.metric
        width = self.model.source.width
        return matrix @ np.kron(metric, np.eye(width)) if len(metric) > 1 else matrix

    @cached
    def _prior_map(self) -> Array:
        """The matrix from the conjugate prior's targets to the estimate."""
        prior, size = self.model.coefficient_priors.conjugate, len(self.squares.centre)
        if prior is None:
            return np.zeros((size, 0))
        return invert(self.squares.precision) @ prior.matrix[:, :size].T

    @property
    def _prior_sd(self) -> float:
        if not self.model.coefficient_priors.is_scaled:
            return 1.0
        return float(np.sqrt(self.model.layout.extract(DISPERSION, self.theta)[0]))

    def compute_clt_covariance(self) -> Array:
        """The Bayesian central limit theorem's covariance, for the parameters but a dispersion."""
        if student_t := self.student_t:
            return student_t.variance * student_t.factor @ student_t.factor.T
        family, sum_rows = self.model.family, self.model.source.sum
        covariance = sum_rows(lambda b: _sum_covariances(family, b, family.row_covariance(b.rows)))
        prior = self._prior_sd * self._prior_map
        return self._totals_map @ covariance @ self._totals_map.T + prior @ prior.T

    def sample(self, model: Model, options: SamplingOptions) -> Posterior:
        rng, count, route = options.rng, options.draw_count, "independent draws"
        extras = np.tile(self.theta[len(self.squares.centre) :], (count, 1))
        if self.student_t:
            draws, variances = self.student_t.draw(rng, count)
            extras = np.log(variances) if model.family.linear_normal else extras
        else:
            totals, threshold = self._draw_totals(rng, count)
            draws = totals @ self._totals_map.T
            if prior := model.coefficient_priors.conjugate:
                noise = self._prior_sd * rng.standard_normal((count, len(prior.target)))
                draws += (prior.target + noise) @ self._prior_map.T
            route += " with a verified normal limit" if threshold else ""
        draws = np.column_stack([draws, extras]) if extras.size else draws
        return Posterior.from_independent_draws(model, draws, route)

    def _draw_totals(self, rng: np.random.Generator, count: int) -> tuple[Array, float]:
        """Draws of the rows' weighted totals, and the threshold above which rows were simulated."""
        model, size = self.model, len(self.squares.centre)
        source = model.source.with_small_blocks()
        simulation = _Simulation(model.family, model.coefficient_map[:, :size] @ self._totals_map)
        seed = int(rng.integers(2**63))
        is_small = self.projection.count <= MAX_SIMULATED_OBSERVATIONS
        for threshold in () if is_small else SIMULATION_THRESHOLDS:
            simulation = replace(simulation, threshold=threshold)
            totals = source.sum(partial(_compute_block_totals, simulation))
            if threshold == np.inf:
                simulation = replace(simulation, variances=totals.variance)
            if not np.isfinite(variances := simulation.variances).all():
                break
            is_skewed = np.abs(totals.third_cumulant) > MAX_SKEWNESS * variances**1.5
            if not np.any(is_skewed | (totals.fourth_cumulant > MAX_KURTOSIS * variances**2)):
                if threshold < np.inf:
                    simulation = replace(simulation, draw_count=count, seed=seed)
                    totals = source.sum(partial(_compute_block_totals, simulation))
                factor = totals.covariance @ compute_inverse_factor(totals.covariance)
                normal_part = totals.mean + rng.standard_normal((count, size)) @ factor.T
                return normal_part + totals.simulated, threshold
        simulation = replace(simulation, threshold=0.0, draw_count=count, seed=seed)
        return source.sum(partial(_compute_block_totals, simulation)).simulated, 0.0
