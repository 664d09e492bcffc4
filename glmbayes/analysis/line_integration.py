"""Leave one row out by importance sampling, with the row's linear predictor integrated out.

The ratio of the two posteriors depends mostly on that predictor. Each draw is therefore replaced
by a lattice of points on the line along which deleting the row moves a normal posterior. This
Rao-Blackwellization is unbiased at any spacing, and costs a small fraction of a Markov chain refit.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from ..arrays import Array
from ..blocks import Block
from ..blocks.solve import compute_inverse_factor, invert
from ..inference import Estimation
from ..model import compute_predictors
from ..model.whitened import RowDensity, WhiteningTransform
from .psis import compute_smoothed_weights

LINE_COUNT = 500  # the Monte Carlo error of a row's elpd is then about 0.02
LATTICE = np.arange(-9.0, 9.0)  # in posterior sds
MAX_END_MASS = 0.005  # of the posterior without the row; with more, the lattice truncates it


@dataclass(frozen=True)
class LineIntegrator:
    density: RowDensity
    points: Array
    """Draws in the density's whitened coordinates."""

    @classmethod
    def from_estimation(cls, estimation: Estimation) -> Self:
        draws, mode = estimation.posterior.points, estimation.mode
        factor = compute_inverse_factor(invert(np.atleast_2d(np.cov(draws.T))))
        whitening = WhiteningTransform(draws.mean(0), factor)
        model = mode.complete_model(estimation.model)
        density = RowDensity(model.family, mode.source, whitening, model.expand_prior)
        deviations = draws[:: max(len(draws) // LINE_COUNT, 1)] - whitening.centre
        points = np.linalg.solve(factor, deviations.T).T
        return cls(density.select_value_dtype(estimation.create_rng("lines")), points)

    def estimate(self, row: Block) -> Array:
        """The elpd, the KL, Hellinger and L1 divergences, and Pareto k: infinite on failure."""
        family, whitening = self.density.family, self.density.whitening
        direction = row.X.dot(whitening.factor[: row.X.width].T)[:, 0]
        direction /= np.linalg.norm(direction)
        steps = LATTICE - np.floor(self.points @ direction)[:, None]
        points = (self.points[:, None] + steps[..., None] * direction).reshape(steps.size, -1)
        predictors = compute_predictors(family, row, whitening.forward(points))
        log_likelihoods = family.log_likelihood(predictors, row.rows).reshape(steps.shape)
        log_full = special.log_softmax(self.density.evaluate(points).reshape(steps.shape), axis=1)
        log_full -= np.log(len(steps))
        log_ratios = special.logsumexp(log_full - log_likelihoods, axis=1)
        elpd = -special.logsumexp(log_ratios)
        full, deleted = np.exp(log_full), np.exp(log_full - log_likelihoods + elpd)
        if not deleted[:, [0, -1]].sum() < MAX_END_MASS:
            return np.full(5, np.inf)
        kl = np.sum(full * log_likelihoods) - elpd
        hellinger = np.sqrt(max(1 - np.sqrt(full * deleted).sum(), 0))
        _, (pareto_k,) = compute_smoothed_weights(log_ratios[None])
        return np.array([elpd, kl, hellinger, np.abs(full - deleted).sum() / 2, pareto_k])
