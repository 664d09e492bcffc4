"""The draws of a run of Markov chains, and the rule for when they suffice."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...arrays import FloatArray
from ..diagnostics import ChainDiagnostics, compute_diagnostics
from .adaptation import AdaptationTarget

type PointMap = Callable[[FloatArray], FloatArray]
"""A function from (batch, dimension) to (batch, quantity)."""

MAX_RHAT = 1.01
MIN_CHAIN_COUNT, MAX_CHAIN_COUNT = 4, 16
# Even for stationary chains, split R-hat is near 1 + (autocorrelation time - 1) / chain length.
MIN_CHAIN_LENGTH = 250
TAIL_ESS_RATIO = 0.5  # the tail ESS required, relative to the bulk ESS
MAX_PENDING_SIZE = 100_000  # coordinates; states are recorded in batches, to share the fixed cost


@dataclass(frozen=True)
class HMCOptions:
    """When to stop sampling. The ESS fractions are of the draws, and apply to the bulk ESS."""

    draw_count: int = 4000
    target_ess_fraction: float = 0.85
    min_ess_fraction: float = 0.1
    """The ESS that still counts as converged once `max_gradient_count` is spent."""
    max_gradient_count: int = 2_000_000
    """The work budget, warm-up included: one for each point at which the gradient is evaluated.

    A budget too small for one leapfrog step per draw is exceeded.
    """
    target_gradient_count: float = np.inf
    """Beyond this work, the target ESS falls in inverse proportion, to `min_ess_fraction`."""
    max_final_rhat: float = MAX_RHAT
    """The R-hat that counts as converged in a run that ends before it reaches its target."""

    @property
    def chain_count(self) -> int:
        return min(max(self.draw_count // MIN_CHAIN_LENGTH, MIN_CHAIN_COUNT), MAX_CHAIN_COUNT)

    @property
    def chain_length(self) -> int:
        return max(-(-self.draw_count // self.chain_count), MIN_CHAIN_LENGTH)

    @property
    def adaptation_target(self) -> AdaptationTarget:
        # Half of the autocorrelation time allowed, since warm-up sees only the first lag.
        return AdaptationTarget(autocorrelation_time=0.5 / self.target_ess_fraction)


@dataclass(frozen=True)
class HMCResult:
    """Draws, and the diagnostics of exactly those draws for each monitored quantity."""

    draws: FloatArray
    """(chain, draw, dimension). At least `draw_count` draws, and at least 1,000."""
    rhat: FloatArray
    bulk_ess: FloatArray
    tail_ess: FloatArray
    divergence_count: int
    """Among all `transition_count` transitions, including those that thinning discarded."""
    transition_count: int
    """After warm-up, summed over the chains."""
    gradient_count: int
    converged: bool
    """Whether every R-hat is at most `max_final_rhat` and every ESS meets `min_ess_fraction`."""


class ThinningBuffer:
    """Evenly spaced states of a growing run. It holds fewer than twice `draw_count` of them."""

    def __init__(self, draw_count: int) -> None:
        self.draw_count = draw_count
        self.states: list[FloatArray] = []
        self.offered_count, self.stride = 0, 1

    def extend(self, rows: FloatArray, chain_count: int) -> None:
        """Offer consecutive states, each of which is `chain_count` of the `rows`."""
        for state in rows.reshape(-1, chain_count, *rows.shape[1:]):
            self.offered_count += 1
            if self.offered_count % self.stride == 0:
                self.states.append(state.copy())  # a view would keep all of `rows` in memory
            if len(self.states) == 2 * self.draw_count:
                self.states, self.stride = self.states[1::2], 2 * self.stride

    def select_draws(self) -> FloatArray:
        """`draw_count` states that span the run, as (chain, draw, quantity)."""
        indices = np.linspace(0, len(self.states) - 1, self.draw_count).round().astype(int)
        return np.stack([self.states[index] for index in indices], axis=1)


class Trace:
    """The thinned states of one run.

    `record` is applied to every state, in batches of whole states in order, and its values are the
    draws. `monitor` maps draws to the quantities that are diagnosed.
    """

    def __init__(
        self, options: HMCOptions, record: PointMap = np.asarray, monitor: PointMap = np.asarray
    ) -> None:
        self.options, self.record, self.monitor = options, record, monitor
        self.buffer = ThinningBuffer(options.chain_length)
        self.pending: list[FloatArray] = []
        self.length, self.divergence_count = 0, 0

    def append(self, points: FloatArray, divergence_count: int = 0) -> None:
        """Add the chains' points after one more transition."""
        self.pending.append(points)
        self.length += 1
        self.divergence_count += divergence_count
        if len(self.pending) * points.size >= MAX_PENDING_SIZE:
            self._record_pending()

    def diagnose(self, gradient_count: int) -> tuple[HMCResult, float]:
        """Evenly thinned draws, and the factor by which the run is too short for the target."""
        self._record_pending()
        options, draws = self.options, self.buffer.select_draws()
        quantities = self.monitor(np.concatenate(draws))
        diagnostics = compute_diagnostics(quantities.reshape(*draws.shape[:2], -1))
        size = draws.shape[0] * draws.shape[1]
        attainable = _estimate_attainable_ess_fraction(size, len(diagnostics.rhat))
        target = min(options.target_ess_fraction, attainable)
        minimum = min(options.min_ess_fraction, target)
        target = max(target / max(gradient_count / options.target_gradient_count, 1), minimum)
        result = HMCResult(
            draws,
            diagnostics.rhat,
            diagnostics.bulk_ess,
            diagnostics.tail_ess,
            self.divergence_count,
            self.length * options.chain_count,
            gradient_count,
            converged=_compute_shortfall(diagnostics, minimum * size, options.max_final_rhat) <= 1,
        )
        return result, _compute_shortfall(diagnostics, target * size)

    def _record_pending(self) -> None:
        if self.pending:
            self.buffer.extend(self.record(np.concatenate(self.pending)), self.options.chain_count)
            self.pending = []


def _estimate_attainable_ess_fraction(draw_count: int, quantity_count: int) -> float:
    """The smallest estimated ESS over the quantities that independent draws usually exceed.

    The estimate is noisy, so no amount of thinning raises the minimum above this fraction. The
    constants fit simulated independent draws.
    """
    return float(1 / (1 + (3 + 2.3 * np.log(quantity_count)) / np.sqrt(draw_count)))


def _compute_shortfall(
    diagnostics: ChainDiagnostics, ess: float, max_rhat: float = MAX_RHAT
) -> float:
    """The largest ratio of required to achieved precision; at most 1 when all diagnostics pass."""
    ratios = [
        (diagnostics.rhat - 1) / (max_rhat - 1),
        ess / diagnostics.bulk_ess,
        TAIL_ESS_RATIO * ess / diagnostics.tail_ess,
    ]
    return float(np.nan_to_num(np.max(ratios), nan=np.inf))
