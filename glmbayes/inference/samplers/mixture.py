"""A proposal for irregular densities in few dimensions: a mixture of t distributions.

It is fitted by population Monte Carlo (Cappé et al. 2008): weight its own draws, refit, repeat.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from ...arrays import Array
from ...model import LogDensity
from .importance import draw_resampling_counts
from .pilot import Pilot, compute_efficiency, normalize_weights, temper_weights
from .proposals import NormalProposal

MAX_MIXTURE_DIMENSION = 16
MAX_MIXTURE_ATTEMPTS = 4
"""Under heavy tails, one distant point can spoil a run."""
COMPONENT_COUNT, COMPONENT_DF = 6, 5.0
DEFENSIVE_FRACTION = 0.1
"""Of a last, Cauchy component that spans the others, so that no tail is left uncovered."""
START_PROBE_COUNT = 4000
MIN_COMPONENT_MASS = 0.005
"""The estimated fraction of the mass from which a component gets a Markov chain."""
START_COUNT = 16


@dataclass(frozen=True)
class StudentMixture:
    fractions: Array
    means: Array
    factors: Array
    dfs: Array

    @classmethod
    def from_normal(cls, normal: NormalProposal, rng: np.random.Generator) -> StudentMixture:
        """Components of the normal's scale, at random points within it."""
        count = COMPONENT_COUNT + 1
        means = normal.transform(0.7 * rng.standard_normal((count, len(normal.mean))))
        dfs = np.append(np.full(COMPONENT_COUNT, COMPONENT_DF), 1.0)
        return cls(np.full(count, 1 / count), means, np.array([normal.factor] * count), dfs)

    def evaluate_components(self, points: Array) -> tuple[Array, Array]:
        """Each component's weighted log density, and its squared distances: (component, point)."""
        d, dfs = points.shape[1], self.dfs[:, None]
        centred = np.ascontiguousarray(points.T) - self.means[:, :, None]
        whitened = np.linalg.inv(self.factors) @ centred
        squares = np.einsum("kds,kds->ks", whitened, whitened)
        constants = special.gammaln((dfs + d) / 2) - special.gammaln(dfs / 2) - d / 2 * np.log(dfs)
        constants += (np.log(self.fractions) - np.linalg.slogdet(self.factors)[1])[:, None]
        return constants - (dfs + d) / 2 * np.log1p(squares / dfs), squares

    def draw(self, rng: np.random.Generator, count: int) -> tuple[Array, Array]:
        parts, counts = [], draw_resampling_counts(rng, self.fractions, count)
        for size, mean, factor, df in zip(counts, self.means, self.factors, self.dfs, strict=True):
            scales = np.sqrt(df / rng.chisquare(df, (size, 1)))
            parts.append(mean + scales * (rng.standard_normal((size, len(mean))) @ factor.T))
        points = np.vstack(parts)
        logs = self.evaluate_components(points)[0]
        largest = logs.max(0)
        return points, largest + np.log(np.exp(logs - largest).sum(0))


def _take_em_step(
    mixture: StudentMixture, points: Array, prior_scales: Array | None
) -> StudentMixture:
    """The defensive component is fitted to every point.

    Each scale matrix is shrunk toward its prior scale, or else the defensive component's, which
    keeps it from collapsing.
    """
    d, (logs, squares) = points.shape[1], mixture.evaluate_components(points)
    responsibilities: Array = np.ones(logs.shape)
    responsibilities[:-1] = special.softmax(logs[:-1], axis=0) + 1e-6
    weights = responsibilities * (mixture.dfs[:, None] + d) / (mixture.dfs[:, None] + squares)
    means = weights @ points / weights.sum(1, keepdims=True)
    centred = points.T - means[:, :, None]
    scatter, counts = (centred * weights[:, None]) @ centred.mT, responsibilities.sum(1)
    if prior_scales is None:
        prior_scales = scatter[-1] / counts[-1] + 1e-10 * np.eye(d)
    scales = (scatter + d * prior_scales) / (counts + d)[:, None, None]
    fractions = (1 - DEFENSIVE_FRACTION) * counts / counts[:-1].sum()
    fractions[-1] = DEFENSIVE_FRACTION
    return StudentMixture(fractions, means, np.linalg.cholesky(scales), mixture.dfs)


def adapt_mixture(
    density: LogDensity,
    rng: np.random.Generator,
    mixture: StudentMixture,
    prior_scales: Array | None = None,
) -> Pilot[StudentMixture]:
    dimension, previous = density.dimension, 0.0
    for iteration in range(10):
        points, log_proposal = mixture.draw(rng, max(800 * dimension, 3000))
        log_weights = density.evaluate(points) - log_proposal
        is_valid, weights = np.isfinite(log_weights), normalize_weights(log_weights)
        if is_valid.sum() < 20 * dimension:
            return Pilot(mixture, 0.0, points, weights)
        efficiency = compute_efficiency(weights)
        tempered = temper_weights(log_weights[is_valid], 0.1)
        counts = draw_resampling_counts(rng, tempered, len(points) // 2)
        resampled = np.repeat(points[is_valid], counts, axis=0)
        for _ in range(4):
            mixture = _take_em_step(mixture, resampled, prior_scales)
        if iteration and (efficiency > 0.5 or (iteration > 3 and efficiency < 1.1 * previous)):
            break
        previous = efficiency
    return Pilot(mixture, efficiency, points, weights)


def select_chain_starts(
    density: LogDensity, rng: np.random.Generator, mixture: StudentMixture
) -> tuple[Array, Array]:
    """Points from each component that has some mass, and the covariance factor of the largest.

    The components alternate, so that R-hat shows whether chains move between them.
    """
    points, log_proposal = mixture.draw(rng, START_PROBE_COUNT)
    log_weights = np.nan_to_num(density.evaluate(points) - log_proposal, nan=-np.inf)
    labels = mixture.evaluate_components(points)[0].argmax(0)
    masses = np.bincount(labels, normalize_weights(log_weights))
    # The largest of the log weights plus Gumbel noise are a weighted sample without replacement.
    order = np.argsort(-(log_weights + rng.gumbel(size=len(points))))
    columns = [
        np.resize(order[labels[order] == label], START_COUNT)
        for label in np.flatnonzero(masses > MIN_COMPONENT_MASS)
    ]
    return points[np.column_stack(columns).ravel()], mixture.factors[masses.argmax()]
