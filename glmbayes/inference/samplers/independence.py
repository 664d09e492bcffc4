"""The independence Metropolis-Hastings sampler (Tierney 1994), for a nearly normal target.

Its proposals do not depend on the state, so thousands are evaluated in one batch. On small models
that is several times faster than Hamiltonian Monte Carlo, whose time is the fixed cost per call.

All but the leading coordinates must be exactly standard normal under the target. Where they are
only nearly so, the importance weights are unbounded, and a tail can be missed without any
diagnostic failing.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
from scipy import special

from ...arrays import FloatArray
from ...model import LogDensity
from .trace import HMCResult, Trace

PROPOSAL_DF = 7.0  # heavier tails than the target's keep the importance weights bounded
ADAPTATION_ROUNDS = ((256, 0.03), (512, 0.15), (768, 0.35))
"""Each round's draw count, and the fraction that its importance ESS must reach to continue."""
MAX_BATCH_LENGTH = 64  # transitions proposed at once; bounds the proposals left unused
BURN_IN = 20  # transitions; about half of them are accepted
TRANSITIONS_PER_DRAW = (1.4, 2.0, 3.0, 4.0)  # the run lengths at which the draws are diagnosed


@dataclass(frozen=True)
class SplitProposal:
    """Multivariate t on the leading coordinates, and standard normal on the others."""

    center: FloatArray
    factor: FloatArray
    dtype: np.dtype
    """The precision of the points."""

    def whiten(self, leading: FloatArray) -> FloatArray:
        return (leading - self.center) @ np.linalg.inv(self.factor).T

    def draw(self, rng: np.random.Generator, count: int, dimension: int) -> FloatArray:
        points, size = rng.standard_normal((count, dimension)), len(self.center)
        scales = np.sqrt(PROPOSAL_DF / rng.chisquare(PROPOSAL_DF, (count, 1)))
        points[:, :size] = self.center + (scales * points[:, :size]) @ self.factor.T
        return points.astype(self.dtype, copy=False)

    def evaluate(self, points: FloatArray) -> FloatArray:
        """The log density, less a constant."""
        size = len(self.center)
        distance = np.square(self.whiten(points[:, :size])).sum(1)
        normal = np.square(points[:, size:]).sum(1, dtype=float) / 2
        return -(PROPOSAL_DF + size) / 2 * np.log1p(distance / PROPOSAL_DF) - normal


def sample_independence(
    density: LogDensity,
    proposal: SplitProposal,
    rng: np.random.Generator,
    trace: Trace,
    batch_size: int,
) -> HMCResult | None:
    """Adapt `proposal` and fill the empty `trace`; None if the proposal or the draws fail a check.

    The density is evaluated at about `batch_size` points at a time, and at fewer than 3,000 plus
    four per draw in all. The result's `gradient_count` is the number of these points.
    """
    for count, min_ess_fraction in ADAPTATION_ROUNDS:
        leading, log_weights = [], []
        for start in range(0, count, batch_size):
            points, batch_weights = _propose(density, proposal, rng, min(batch_size, count - start))
            leading.append(points[:, : len(proposal.center)].copy())
            log_weights.append(batch_weights)
        weights = special.softmax(np.concatenate(log_weights))
        if not 1 / (weights @ weights) > min_ess_fraction * count:
            return None
        proposal = _refit(proposal, np.concatenate(leading), weights)

    options = trace.options
    batch_length = min(max(batch_size // options.chain_count, 1), MAX_BATCH_LENGTH)
    transitions = _generate_states(density, proposal, rng, options.chain_count, batch_length)
    states = islice(transitions, BURN_IN, None)
    adaptation_count = sum(count for count, _ in ADAPTATION_ROUNDS)
    for factor in TRANSITIONS_PER_DRAW:
        for points in islice(states, int(factor * options.chain_length) - trace.length):
            trace.append(points)
        work = adaptation_count + (BURN_IN + trace.length) * options.chain_count
        result, shortfall = trace.diagnose(work)
        if shortfall <= 1:
            return result
        if factor * shortfall > TRANSITIONS_PER_DRAW[-1]:
            break
    return None


def _generate_states(
    density: LogDensity,
    proposal: SplitProposal,
    rng: np.random.Generator,
    chain_count: int,
    batch_length: int,
) -> Iterator[FloatArray]:
    """Yield the chains' points after each transition, without end."""
    current, current_weights = _propose(density, proposal, rng, chain_count)
    while True:
        points, log_weights = _propose(density, proposal, rng, batch_length * chain_count)
        thresholds = log_weights + rng.exponential(size=len(points))
        for rows in np.arange(len(points)).reshape(batch_length, chain_count):
            is_accepted = thresholds[rows] > current_weights
            current = np.where(is_accepted[:, None], points[rows], current)
            current_weights = np.where(is_accepted, log_weights[rows], current_weights)
            yield current


def _propose(
    density: LogDensity, proposal: SplitProposal, rng: np.random.Generator, count: int
) -> tuple[FloatArray, FloatArray]:
    """Proposed points and their log importance weights."""
    points = proposal.draw(rng, count, density.dimension)
    return points, density.evaluate(points) - proposal.evaluate(points)


def _refit(proposal: SplitProposal, leading: FloatArray, weights: FloatArray) -> SplitProposal:
    """Match the weighted moments, shrunk toward `proposal` by one effective draw per coordinate."""
    center = weights @ leading
    whitened = proposal.whiten(leading) - proposal.whiten(center)
    shrinkage = 1 / (1 + 1 / (weights @ weights * len(center)))
    scatter = (whitened.T * weights) @ whitened
    covariance = (1 - shrinkage) * scatter + shrinkage * np.eye(len(center))
    return SplitProposal(center, proposal.factor @ np.linalg.cholesky(covariance), proposal.dtype)
