"""What the multinomial and ordinal families share: an outcome that is one of several levels."""

from abc import abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import cycle
from typing import Self

import numpy as np

from ..arrays import Array, PerRow, equals_scalar, multiply
from ..errors import DataError, UnsupportedError
from ..priors import Dirichlet
from .base import Family
from .row_posteriors import Moments, RowPosterior, draw_log_gamma
from .rows import RowParameters, Rows, find_distinct_rows

MAX_LEVELS = 100


class CategoricalFamily(Family):
    prior_type = Dirichlet
    prior_subject = "probabilities"
    discrete = True
    categorical = True

    @abstractmethod
    def log_probabilities(self, u: RowParameters) -> Array:
        """Of each level, on a new first axis."""

    @abstractmethod
    def from_log_masses(self, log_masses: Array) -> Array:
        """The row parameters that give the levels probabilities proportional to these masses."""

    @abstractmethod
    def dirichlet_moments(self, shapes: Array) -> tuple[Array, Array]:
        """The mean (m, n) and covariance (m, m, n) of the row parameters under a Dirichlet."""

    def with_levels(self, levels: tuple[Hashable, ...], ordered: bool) -> Self:
        if len(levels) > MAX_LEVELS:
            raise DataError(
                f"has {len(levels):,} distinct values, and the limit is {MAX_LEVELS} levels. "
                "A measured outcome needs a family such as Gaussian"
            )
        family = super().with_levels(levels, ordered)
        if isinstance(self.stated_prior, Dirichlet):
            return family.replace(stated_prior=self.stated_prior.for_levels(levels))
        return family

    def read(self, values: Array, weight: PerRow) -> tuple[Array, PerRow]:
        if np.ndim(weight):
            raise DataError("is a category, which has no variance to weight. Use freq_weights=")
        return values, weight

    def _compute_counts(self, rows: Rows, share: PerRow) -> Array:
        """The cases of each level, with the prior's share added as pseudo-data: (levels, n)."""
        dtype = np.result_type(rows.y, np.float32)
        levels = np.arange(len(self.levels), dtype=dtype)[:, None]
        counts = multiply((levels == rows.y).astype(dtype), rows.copies)
        if not equals_scalar(share, 0):
            for count, alpha in zip(counts, cycle(rows.prior)):  # one alpha may serve every level
                count += share * alpha
        return counts

    def row_mode(self, rows: Rows) -> Array:
        return self.from_log_masses(np.log(self._compute_counts(rows.single(), 1.0)))

    def row_posterior(self, rows: Rows) -> DirichletRows:
        return DirichletRows(self._compute_counts(rows.single(), 1.0), self)

    def row_covariance(self, rows: Rows) -> Array:
        # A log gamma variable has information equal to its shape; apply the chain rule to it.
        shapes, index = find_distinct_rows(*self._compute_counts(rows.single(), 1.0))
        logs = np.log(shapes)
        steps = 1e-5 * np.eye(len(logs))[:, :, None]
        changes = [self.from_log_masses(logs + s) - self.from_log_masses(logs - s) for s in steps]
        scaled = np.array(changes) / (2e-5 * np.sqrt(shapes)[:, None])
        return np.einsum("kin,kjn->ijn", scaled, scaled)[..., index]

    def mean(self, u: RowParameters, rows: Rows) -> Array:
        return np.exp(self.log_probabilities(u))

    def variance(self, u: RowParameters, rows: Rows) -> Array:
        probabilities = self.mean(u, rows)
        return probabilities * (1 - probabilities)

    @staticmethod
    def observed(by_level: Array, rows: Rows) -> Array:
        """Each row's entry for its observed level."""
        index = np.broadcast_to(rows.y.astype(np.intp), by_level.shape[1:])
        return np.take_along_axis(by_level, index[None], 0)[0]

    def log_likelihood(self, u: RowParameters, rows: Rows) -> Array:
        return self.observed(self.log_probabilities(u), rows)

    def deviance(self, u: RowParameters, rows: Rows) -> Array:
        return -2 * self.log_likelihood(u, rows)

    def response_residual(self, u: RowParameters, rows: Rows) -> Array:
        raise UnsupportedError(
            f"A {self.name} outcome is a label, so it has no response residual. "
            "Use resid_pearson or resid_deviance."
        )

    def pearson_residual(self, u: RowParameters, rows: Rows) -> Array:
        """The square root of the row's term in Pearson's chi-square; it has no sign."""
        return np.sqrt(np.expm1(-self.log_likelihood(u, rows)))

    def sample(self, rng: np.random.Generator, u: RowParameters, rows: Rows) -> Array:
        cumulative = np.cumsum(self.mean(u, rows)[:-1], axis=0)
        return (rng.random(cumulative.shape[1:]) > cumulative).sum(0, dtype=float)


@dataclass(frozen=True)
class DirichletRows(RowPosterior):
    shapes: Array  # (levels, n)
    family: CategoricalFamily

    def draw(self, rng: np.random.Generator, size: int) -> Array:
        logs = np.array([draw_log_gamma(rng, shape, size) for shape in self.shapes])
        return self.family.from_log_masses(logs)

    def moments(self) -> Moments:
        shapes, index = find_distinct_rows(*self.shapes)
        mean, covariance = self.family.dirichlet_moments(np.array(shapes))
        # The logs of the smallest shapes are the most skewed: |skewness| <= min(2, 1.2 / sqrt).
        bound = np.minimum(2, 1.2 / np.sqrt(np.min(shapes, axis=0)))
        return Moments(mean[:, index], covariance[..., index], bound[index])
