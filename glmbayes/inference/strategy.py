"""The interface of a method for sampling a model's posterior."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from ..model import Model
from .optimize.mode import Mode
from .result import Posterior, Rejection, accept_first
from .samplers.budget import WorkBudget

APPROXIMATION_TOLERANCE = 0.03
"""The largest error that an approximation may put in an interval's endpoint, in posterior sds."""


@dataclass(frozen=True)
class SamplingOptions:
    draw_count: int
    rng: np.random.Generator
    tolerance: float = APPROXIMATION_TOLERANCE
    budget: WorkBudget = field(default_factory=WorkBudget)
    """Shared by every strategy that is tried."""


@dataclass(frozen=True)
class Strategy(ABC):
    """A way to sample the posterior around `mode`."""

    mode: Mode

    def supports(self, model: Model) -> bool:
        """A cheap test of the model's structure."""
        return True

    @abstractmethod
    def sample(self, model: Model, options: SamplingOptions) -> Posterior | Rejection:
        """Draws that have passed the strategy's own accuracy check, or the reason for none."""


def run_strategies(
    strategies: Iterable[Strategy], model: Model, options: SamplingOptions
) -> Posterior | Rejection:
    """Try in turn those that support the model."""
    return accept_first(each.sample(model, options) for each in strategies if each.supports(model))
