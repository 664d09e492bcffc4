"""What the inference layer returns. Parameters are `theta`, unless a docstring says otherwise."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from ..arrays import Array, Broadcastable
from ..model import Model, ParameterLayout


@dataclass(frozen=True)
class Rejection:
    """Why a strategy gave no posterior."""

    strategy: str
    reason: str
    is_final: bool = False
    """Whether it spent the work budget on the exact posterior, so that no other is worth trying."""
    earlier: tuple[Rejection, ...] = ()

    def flatten(self) -> tuple[Rejection, ...]:
        return (*self.earlier, replace(self, earlier=()))

    def __str__(self) -> str:
        return f"{self.strategy}: {self.reason}"


@dataclass(frozen=True)
class Sampling:
    """How the draws were made.

    Attributes:
        route: The sampler's name.
        ess: Each coefficient's effective sample size; for Markov chains, the bulk ESS.
        error: Where the posterior was approximated, the estimated error in posterior sds.
        rhat: Each coefficient's rank-normalized split R-hat; None for independent draws.
        tail_ess: Each coefficient's tail ESS; None for independent draws.
        divergences: The number of divergent transitions; None for independent draws.
        chains: The number of Markov chains, whose draws follow one another in `fit.draws`.
        rejections: The strategies that were tried first, each with the reason why it failed.
    """

    route: str
    ess: Broadcastable
    error: float | None = None
    rhat: Broadcastable | None = None
    tail_ess: Broadcastable | None = None
    divergences: int | None = None
    chains: int = 1
    rejections: tuple[Rejection, ...] = ()


@dataclass(frozen=True)
class Draws:
    """A sampler's output, in the coordinates of its density."""

    points: Array
    """(draw, dimension), one chain after another."""
    diagnostics: Sampling

    def with_diagnostics(self, **changes: Broadcastable) -> Self:
        return replace(self, diagnostics=replace(self.diagnostics, **changes))


@dataclass(frozen=True)
class Posterior(Draws):
    """Draws of `theta`."""

    layout: ParameterLayout
    normal: MultivariateT | None = None
    """The distribution of the draws, where it is normal."""

    @classmethod
    def from_independent_draws(cls, model: Model, points: Array, route: str) -> Posterior:
        ess = np.full(len(model.names), float(len(points)))
        return cls(points, Sampling(route, ess), model.layout)

    @property
    def draws(self) -> Mapping[str, Array]:
        """Each parameter block on its reported scale: (chain, draw, size)."""
        by_chain = self.points.reshape(self.diagnostics.chains, -1, self.points.shape[1])
        return {
            block.name: self.layout.extract(block.name, by_chain) for block in self.layout.blocks
        }


def accept_first[T: Draws](attempts: Iterable[T | Rejection]) -> T | Rejection:
    """The first attempt that succeeds, or else the last. It records the rejections before it."""
    rejections: list[Rejection] = []
    for attempt in attempts:
        if not isinstance(attempt, Rejection):
            earlier = *rejections, *attempt.diagnostics.rejections
            return attempt.with_diagnostics(rejections=earlier)
        rejections += attempt.flatten()
        if attempt.is_final:
            break
    return replace(rejections[-1], earlier=tuple(rejections[:-1]))


@dataclass(frozen=True)
class MultivariateT:
    """For the leading parameters, with the scale matrix `variance * factor factor'`."""

    location: Array
    factor: Array
    variance: float
    df: float

    def draw(self, rng: np.random.Generator, count: int) -> tuple[Array, Array]:
        """Draws, and the variance that each was drawn with."""
        variances = self.variance * self.df / np.maximum(rng.chisquare(self.df, count), 1e-300)
        noise = rng.standard_normal((count, self.factor.shape[1])) @ self.factor.T
        return self.location + noise * np.sqrt(variances)[:, None], variances

    def transform(self, matrix: Array) -> MultivariateT:
        matrix = matrix[:, : len(self.location)]
        return MultivariateT(matrix @ self.location, matrix @ self.factor, self.variance, self.df)

    @property
    def variance_ratio(self) -> float:
        """The variance over the squared scale."""
        return 1 / (1 - 2 / self.df) if self.df > 2 else np.inf

    @property
    def covariance(self) -> Array:
        with np.errstate(invalid="ignore"):
            return self.variance_ratio * self.variance * (self.factor @ self.factor.T)

    @property
    def scale(self) -> Array:
        return np.sqrt(self.variance) * np.linalg.norm(self.factor, axis=1)

    def compute_critical_value(self, level: float) -> float:
        return float(special.stdtrit(self.df, (1 + level) / 2))

    def compute_interval(self, level: float) -> Array:
        """(parameter, 2)."""
        half_width = self.compute_critical_value(level) * self.scale
        return np.column_stack([self.location - half_width, self.location + half_width])
