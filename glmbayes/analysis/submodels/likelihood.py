"""Maximum likelihood for many sub-models at once. They share each pass over the rows."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg

from ...arrays import Array
from ...blocks import Block
from ...blocks.solve import compute_inverse_factor
from ...families import Family
from ...families.rows import sum_over_rows
from ...inference.analytic.projection import Projection
from ...inference.optimize.initialization import compute_starting_points
from ...model import Model, compute_predictors
from ...model.layout import DISPERSION
from ...model.likelihood import expand_block
from .anova import whiten_columns
from .subsets import SubModels, normalize_columns, orthonormalize

MAX_PASSES = 80  # under separation, each Newton step divides the remaining deviance by about e
DEVIANCE_TOLERANCE = 1e-6
MIN_STEP_LENGTH = 1e-9  # as a fraction of the Newton step
MAX_DISPERSION_STEP = 2.0  # on the log scale, where the likelihood is not concave
BARRIER_WEIGHTS = (10.0, 0.1, 1e-3, 1e-5)
"""Total weights of the row prior, in rows, on the path to a maximum on the link's boundary."""


class Maximum(NamedTuple):
    theta: Array
    log_likelihood: float
    """Without the constant that all sub-models share."""
    curvature: Array
    converged: bool


def _evaluate_points(
    family: Family, thetas: list[Array], share: float, block: Block
) -> tuple[Array, ...]:
    block = replace(block, share=share * block.rows.copies) if share else block
    points = [expand_block(family, theta, block) for theta in thetas]
    return tuple(map(np.array, zip(*points, strict=True)))


def _compute_restricted_factor(curvature: Array, free: Array) -> Array:
    """A factor of the inverse curvature along the columns of `free`."""
    return free @ compute_inverse_factor(free.T @ curvature @ free, 1e-10) if free.size else free


def maximize_newton(
    model: Model, starts: list[Array], directions: list[Array], share: float = 0.0
) -> list[Maximum]:
    """Damped Newton ascent from each start, along the columns of its `directions`.

    `share` is each observation's weight of the row prior.
    """
    maxima = [Maximum(theta, -np.inf, np.eye(model.dimension), False) for theta in starts]
    trials, step_lengths = dict(enumerate(starts)), np.ones(len(starts))
    for _ in range(MAX_PASSES):
        sums = model.source.sum(partial(_evaluate_points, model.family, [*trials.values()], share))
        for (i, theta), value, gradient, curvature in zip([*trials.items()], *sums, strict=True):
            previous, free = maxima[i], directions[i]
            is_better = value >= previous.log_likelihood - 1e-13 * abs(value)
            if is_better and np.isfinite(value + curvature.trace()):
                factor = _compute_restricted_factor(curvature, free)
                score = gradient @ factor
                decrement, step = score @ score, factor @ score
                maxima[i] = Maximum(theta, value, curvature, decrement < DEVIANCE_TOLERANCE)
                if model.family.dispersion_name:
                    change = abs(step[model.layout.get_index(DISPERSION)])
                    step /= max(change / MAX_DISPERSION_STEP, 1)
                trials[i], step_lengths[i] = theta + step, 1.0
            else:
                trials[i] = previous.theta + (theta - previous.theta) / 4
                step_lengths[i] *= np.isfinite(previous.log_likelihood) / 4
            if maxima[i].converged or step_lengths[i] < MIN_STEP_LENGTH:
                del trials[i]
        if not trials:
            break
    return maxima


@dataclass(frozen=True)
class SubModelLikelihood:
    """It does not use the posterior, so it is the same for every prior and either method."""

    model: Model
    projection: Projection
    submodels: SubModels
    columns: Array
    """The columns of X, whitened by the projection and of unit length."""
    initial_points: Array
    """Least squares of h(y), and a constant predictor, which every link allows."""

    @classmethod
    def build(cls, model: Model, projection: Projection, submodels: SubModels) -> Self:
        columns = normalize_columns(whiten_columns(model, projection)[0])
        return cls(model, projection, submodels, columns, np.array(compute_starting_points(model)))

    def _expand_span(self, span: Array) -> Array:
        """The directions of `theta` in which each predictor stays in `span`; extras are free."""
        family = self.model.family
        return linalg.block_diag(*[span] * family.n_predictors, np.eye(family.n_extras))

    def _select_start(self, span: Array, directions: Array, full: Maximum | None) -> Array:
        """The best on the sample: an initial point, or the quadratic's constrained maximum."""
        family, block = self.model.family, self.model.pilot_rows
        starts, size = self.initial_points.copy(), self.model.dimension - family.n_extras
        coefficients = starts[:, :size].reshape(-1, len(span))
        starts[:, :size] = (coefficients @ self.projection.gram @ span @ span.T).reshape(-1, size)
        if full:
            factor = _compute_restricted_factor(full.curvature, directions)
            starts = np.vstack([starts, full.theta @ full.curvature @ factor @ factor.T])
        u = compute_predictors(family, block, starts)
        values = sum_over_rows(family.pieces(u, block.rows, 0.0), block.n)
        return starts[np.argmax(values)]

    def maximize(self, indices: list[int], full: Maximum | None = None) -> list[Maximum]:
        """Fit these sub-models, with warm starts from the `full` model's maximum."""
        model, submodels, starts, directions = self.model, self.submodels, [], []
        for index in indices:
            columns = self.columns[:, submodels.get_columns(submodels.get_terms(index))]
            span = self.projection.factor @ orthonormalize(columns)
            directions.append(self._expand_span(span))
            starts.append(self._select_start(span, directions[-1], full))
        maxima = maximize_newton(model, starts, directions)
        if failed := [i for i, maximum in enumerate(maxima) if not maximum.converged]:
            starts, directions = [starts[i] for i in failed], [directions[i] for i in failed]
            for weight in BARRIER_WEIGHTS:
                retried = maximize_newton(model, starts, directions, weight / self.projection.count)
                starts = [maximum.theta for maximum in retried]
            for i, maximum in zip(failed, retried, strict=True):
                maxima[i] = maximum if maximum.converged else maxima[i]
        return maxima

    def approximate(self, full: Maximum) -> Array:
        """Each sub-model's maximum of the quadratic about `full` (Lawless & Singhal 1978)."""
        family, width = self.model.family, self.columns.shape[1]
        values, vectors = linalg.eigh(full.curvature)
        factor = (vectors * np.sqrt(np.abs(values))).T
        columns = factor @ self._expand_span(self.projection.factor @ self.columns)
        size, target = family.n_predictors * width, factor @ full.theta
        bases = self.submodels.iterate_bases(
            columns[:, :size].reshape(len(factor), -1, width),
            orthonormalize(normalize_columns(columns[:, size:])),
        )
        residuals = (target - basis @ (target @ basis) for basis, _ in bases)
        return full.log_likelihood - np.array([residual @ residual for residual in residuals]) / 2
