"""The Hamiltonian Monte Carlo transition, for many chains at once.

See Neal (2011), "MCMC using Hamiltonian dynamics". All chains take the same number of leapfrog
steps, so that each step is one batched evaluation of the density (Hoffman, Radul and Sountsov
2021, "An adaptive MCMC scheme for setting trajectory lengths in Hamiltonian Monte Carlo").

The leapfrog coefficients are trigonometrically fitted (Gautschi 1961): a step h moves the position
by sin(h) and each half kick is tan(h / 2). The map is still reversible and preserves volume, and it
is exact for a standard normal. Only a target's departure from its metric then limits the step size.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...arrays import FloatArray
from ...model import LogDensity
from .metric import Metric

DIVERGENCE_THRESHOLD = 1000.0  # energy error, in log density units; Stan's value
LENGTH_JITTER = 0.4  # relative half-width of the trajectory length, against periodic orbits
STEP_JITTER = 0.15  # relative half-width of each chain's step size
SMALL_STEP_PROBABILITY = 0.05  # a chain leaves a region of high curvature only by a small step
SMALL_STEP_RANGE = (0.05, 0.5)  # relative to the step size
QUARTER_PERIOD = np.pi / 2  # the trajectory length that decorrelates a standard normal


class ChainState(NamedTuple):
    """Each chain's point, log density and gradient, with the chains on the first axis."""

    points: FloatArray
    values: FloatArray
    gradients: FloatArray


class Proposal(NamedTuple):
    """A point on each chain's trajectory."""

    state: ChainState
    acceptance: FloatArray
    """The Metropolis acceptance probability."""
    is_divergent: NDArray[np.bool_]
    """Whether the integrator was unstable. Leaving the support is only a rejection."""


@dataclass
class Chains:
    """Markov chains and their shared tuning parameters, which adaptation changes in place."""

    density: LogDensity
    rng: np.random.Generator
    state: ChainState
    metric: Metric
    step_size: float = 1.0
    trajectory_length: float = QUARTER_PERIOD
    gradient_count: int = 0
    """The work so far: one for each point at which the gradient was evaluated."""

    @property
    def count(self) -> int:
        return len(self.state.points)

    def integrate(
        self, step_size: float, step_count: int, *, every_step: bool = False
    ) -> Iterator[Proposal]:
        """Draw momenta and run the leapfrog integrator. Yield the last step, or `every_step`."""
        points, values, gradients = self.state
        step_sizes = self._jitter_step_size(step_size).astype(points.dtype)
        drifts, kicks = np.sin(step_sizes), 2 * np.tan(step_sizes / 2)
        momenta = self.rng.standard_normal(points.shape).astype(points.dtype, copy=False)
        initial_kinetic = _compute_kinetic_energy(momenta)
        momenta += kicks / 2 * self.metric.multiply_transposed(gradients)
        for step in range(1, step_count + 1):
            points = points + self.metric.multiply(drifts * momenta)
            is_proposed = every_step or step == step_count
            if is_proposed:
                values, gradients = self.density.evaluate_with_gradient(points)
            else:
                gradients = self.density.evaluate_gradient(points)
            self.gradient_count += len(points)
            if not np.isfinite(gradients).all():
                # Any force that depends on the point alone keeps the integrator reversible.
                gradients = np.where(np.isfinite(gradients), gradients, 0)
            impulses = self.metric.multiply_transposed(gradients)
            impulses *= kicks
            if is_proposed:
                kinetic_change = _compute_kinetic_energy(momenta + impulses / 2) - initial_kinetic
                yield self._build_proposal(ChainState(points, values, gradients), kinetic_change)
            momenta += impulses

    def apply_metropolis(self, proposal: Proposal) -> NDArray[np.bool_]:
        """Accept or reject each chain's proposal, and return which were accepted."""
        is_accepted = self.rng.random(self.count) < proposal.acceptance
        new, old = proposal.state, self.state
        self.state = ChainState(
            np.where(is_accepted[:, None], new.points, old.points),
            np.where(is_accepted, new.values, old.values),
            np.where(is_accepted[:, None], new.gradients, old.gradients),
        )
        return is_accepted

    def advance(self, max_step_count: int) -> int:
        """Make one transition with a jittered trajectory length; return the divergence count."""
        length = self.trajectory_length * self.rng.uniform(1 - LENGTH_JITTER, 1 + LENGTH_JITTER)
        step_count = int(np.clip(np.ceil(length / self.step_size), 1, max_step_count))
        (proposal,) = self.integrate(min(self.step_size, length / step_count), step_count)
        self.apply_metropolis(proposal)
        return int(proposal.is_divergent.sum())

    def _jitter_step_size(self, step_size: float) -> FloatArray:
        selector, uniform = self.rng.random((2, self.count, 1))
        low, high = SMALL_STEP_RANGE
        small, regular = low * (high / low) ** uniform, 1 + STEP_JITTER * (2 * uniform - 1)
        return step_size * np.where(selector < SMALL_STEP_PROBABILITY, small, regular)

    def _build_proposal(self, state: ChainState, kinetic_change: FloatArray) -> Proposal:
        in_support = np.isfinite(state.values)
        error = kinetic_change + np.where(in_support, self.state.values - state.values, 0)
        is_stable = error < DIVERGENCE_THRESHOLD
        acceptance = np.where(in_support & is_stable, np.exp(-np.maximum(error, 0)), 0)
        return Proposal(state, acceptance, ~is_stable)


def _compute_kinetic_energy(momenta: FloatArray) -> FloatArray:
    return np.square(momenta).sum(1, dtype=float) / 2


def initialize_state(density: LogDensity, points: FloatArray, chain_count: int) -> ChainState:
    """Start `chain_count` chains from those `points` that are in the support, in rotation."""
    values, gradients = density.evaluate_with_gradient(points)
    valid = np.flatnonzero(np.isfinite(values) & np.isfinite(gradients).all(1))
    if not len(valid):
        raise ValueError(
            f"None of the {len(points)} initial points has a finite log density and gradient."
        )
    indices = np.resize(valid, chain_count)
    return ChainState(points[indices], values[indices], gradients[indices])
