"""Posteriors that are normal given a variance: the linear model, solved without iteration."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from ...arrays import Array, PerRow
from ...blocks import Block
from ...blocks.solve import compute_inverse_factor
from ...errors import DataError, PriorError
from ...model import Model
from ...model.model import get_projection_weights
from ...model.priors import NormalTerm
from ..result import MultivariateT, Posterior
from ..strategy import SamplingOptions
from .projection import Projection, project


@dataclass(frozen=True)
class SumOfSquares:
    """`minimum + (theta - centre)' precision (theta - centre)`, on `df` degrees of freedom."""

    centre: Array
    precision: Array
    minimum: float
    df: float

    @classmethod
    def from_projection(cls, projection: Projection) -> SumOfSquares:
        k, extra_count = len(projection.metric), len(projection.extras)
        precision = projection.gram if k == 1 else np.kron(projection.metric, projection.gram)
        if extra_count:
            precision = linalg.block_diag(precision, projection.count * np.eye(extra_count))
        df = k * (projection.count - len(projection.gram))
        return cls(projection.theta, precision, projection.pool_squares(projection.error), df)

    def add_prior(self, prior: NormalTerm | None) -> SumOfSquares:
        """With a conjugate prior's squares added, as if they were observations."""
        if prior is None:
            return self
        matrix = prior.matrix[:, : len(self.centre)]
        precision = self.precision + matrix.T @ matrix
        residuals = prior.target - matrix @ self.centre
        factor = compute_inverse_factor(precision)
        step = factor @ (factor.T @ (residuals @ matrix))
        added = step @ self.precision @ step + np.sum((residuals - matrix @ step) ** 2)
        minimum, df = self.minimum + added, self.df + len(residuals)
        return SumOfSquares(self.centre + step, precision, minimum, df)

    def marginalize_variance(self) -> MultivariateT:
        """The coefficients' posterior under the prior 1/sigma^2."""
        if self.df <= 0:
            raise DataError(
                "The model has as many coefficients as observations, so nothing is left to "
                "estimate the variance. Remove terms, or give a proper prior, such as "
                "coef_prior=Normal(0, 1)."
            )
        variance = max(self.minimum / self.df, 1e-300)
        return MultivariateT(self.centre, compute_inverse_factor(self.precision), variance, self.df)


def _sum_squares_with_row_prior(model: Model) -> SumOfSquares:
    """Of the data and a normal-inverse-gamma prior."""
    family = model.family

    def pool(block: Block) -> tuple[Array, PerRow, float]:
        """Each row's average with its share of the prior mean; its weight; the squares between."""
        observed, (mean, variance) = family.observed_predictor(block.rows), block.rows.prior[:2]
        weights, prior_weights = get_projection_weights(family, block), block.share / variance
        total = weights + prior_weights
        pooled = (weights * observed + prior_weights * mean) / total
        conflict = np.sum((observed - mean) ** 2 * weights * prior_weights / total)
        return (pooled - block.offset)[None], total, float(conflict)

    squares = SumOfSquares.from_projection(project(model, lambda block: pool(block)[:2]))
    a, b = family.variance_prior  # type: ignore[attr-defined]
    minimum = squares.minimum + model.source.sum(lambda block: pool(block)[2]) + 2 * b
    return replace(squares, minimum=minimum, df=squares.df + model.rank + 2 * a)


@dataclass(frozen=True)
class VarianceMixture:
    """The posterior under a normal prior that is not scaled by the variance.

    Along the columns of `axes`, the coefficients are independent given the variance. That leaves
    one dimension, which is integrated on a grid.
    """

    squares: SumOfSquares
    axes: Array
    data_precision: Array
    """Along each axis, at unit variance."""
    prior_precision: Array
    prior_gradient: Array
    """Along each axis, at the least squares estimate."""
    sd_rate: float
    """The rate of an exponential prior on sigma; zero for 1/sigma^2."""
    typical_variance: float

    @classmethod
    def from_prior(
        cls, squares: SumOfSquares, prior: NormalTerm, typical_variance: float, sd_rate: float
    ) -> VarianceMixture:
        matrix = prior.matrix[:, : len(squares.centre)]
        factor = compute_inverse_factor(squares.precision / typical_variance + matrix.T @ matrix)
        values, vectors = np.linalg.eigh(factor.T @ squares.precision @ factor)
        axes = factor @ vectors
        rotated = matrix @ axes
        gradient = (prior.target - matrix @ squares.centre) @ rotated
        values[values < 1e-13 * typical_variance] = 0
        return cls(squares, axes, values, (rotated**2).sum(0), gradient, sd_rate, typical_variance)

    def _compute_precision(self, log_variance: Array) -> Array:
        return self.data_precision * np.exp(-log_variance)[:, None] + self.prior_precision

    def _evaluate(self, log_variance: Array) -> Array:
        """The marginal log density of the log variance."""
        precision = self._compute_precision(log_variance)
        count = self.squares.df + len(self.prior_gradient)
        total = np.sum(self.prior_gradient**2 / precision - np.log(precision), axis=1)
        total = total - count * log_variance - self.squares.minimum * np.exp(-log_variance)
        if self.sd_rate:
            total += log_variance - 2 * self.sd_rate * np.exp(log_variance / 2)
        return total / 2

    def tabulate_variance(self) -> tuple[Array, Array]:
        """Log variances that span the posterior, and the density at each."""
        grid = np.log(self.typical_variance) + np.linspace(-80, 60, 1025)
        for _ in range(4):
            logs = self._evaluate(grid)
            support = np.flatnonzero(logs > logs.max() - 25)
            if len(support) > 500:
                break
            low, high = grid[np.clip([support[0] - 1, support[-1] + 1], 0, len(grid) - 1)]
            grid = np.linspace(low, high, len(grid))
        logs = self._evaluate(grid)
        return grid, np.exp(logs - logs.max())

    def compute_theta(self, log_variance: Array, noise: PerRow = 0.0) -> Array:
        """The conditional mean at each log variance, plus standard normal `noise` in its sds."""
        precision = self._compute_precision(log_variance)
        steps = self.prior_gradient / precision + noise / np.sqrt(precision)
        return np.column_stack([self.squares.centre + steps @ self.axes.T, log_variance])


@dataclass(frozen=True)
class ConjugatePosterior:
    theta: Array
    """The variance is at the mode of its log, and the coefficients at their mode given it."""
    student_t: MultivariateT | None = None
    mixture: VarianceMixture | None = None
    variance_table: tuple[Array, ...] = ()

    def sample(self, model: Model, options: SamplingOptions) -> Posterior:
        rng, count = options.rng, options.draw_count
        if self.student_t:
            coefficients, variances = self.student_t.draw(rng, count)
            draws = np.column_stack([coefficients, np.log(variances)])
        else:
            assert self.mixture
            grid, density = self.variance_table
            cdf = (density.cumsum() - density / 2) / density.sum()
            logs = np.interp(rng.random(count), cdf, grid)
            noise = rng.standard_normal((count, len(self.theta) - 1))
            draws = self.mixture.compute_theta(logs, noise)
        return Posterior.from_independent_draws(model, draws, "analytic")


def needs_variance_prior(model: Model, observation_count: float) -> bool:
    """Whether the data can be fitted exactly, so that 1/sigma^2 gives an improper posterior."""
    has_prior = model.family.stated_prior or model.coefficient_priors.conjugate
    return observation_count <= model.rank and not has_prior


def solve_conjugate(model: Model, projection: Projection) -> ConjugatePosterior | None:
    """None under a t prior. The rows of `model` hold their shares of any row prior."""
    priors, is_saturated = model.coefficient_priors, needs_variance_prior(model, projection.count)
    if priors.student and is_saturated:
        raise PriorError(
            "With as many coefficients as observations, StudentT leaves the variance "
            "undetermined. Use Normal, or add a NormalInverseGamma prior to the family."
        )
    if priors.student:
        return None
    if model.family.has_row_prior:
        squares = _sum_squares_with_row_prior(model)
    else:
        squares = SumOfSquares.from_projection(projection)
    squares = squares.add_prior(priors.conjugate)
    if priors.normal is None:
        student_t = squares.marginalize_variance()
        theta = np.append(student_t.location, np.log(student_t.variance))
        return ConjugatePosterior(theta, student_t)
    outcome_variance = projection.pool_squares(projection.centred_total) / projection.count or 1.0
    residual_variance = max(squares.minimum / max(squares.df, 1), 1e-28 * outcome_variance)
    variance = outcome_variance if is_saturated else residual_variance
    sd_rate = outcome_variance**-0.5 if is_saturated else 0.0
    mixture = VarianceMixture.from_prior(squares, priors.normal, variance, sd_rate)
    grid, density = mixture.tabulate_variance()
    index = int(np.clip(density.argmax(), 1, len(grid) - 2))
    below, at, above = np.log(density[index - 1 : index + 2])
    vertex = np.clip(np.nan_to_num((above - below) / (2 * (2 * at - above - below))), -1, 1)
    log_variance = grid[index : index + 1] + vertex * (grid[1] - grid[0])
    (theta,) = mixture.compute_theta(log_variance)
    return ConjugatePosterior(theta, None, mixture, (grid, density))
