"""Outcomes with several levels in no order."""

from collections.abc import Hashable, Sequence
from functools import reduce
from typing import Any, Self

import numpy as np
from scipy import special

from ..arrays import Array, PerRow, equals_scalar
from ..errors import DataError, format_list
from ..priors import Dirichlet
from .base import Gradient
from .categorical import CategoricalFamily
from .curvature import Curvature
from .links import Link
from .numerics import is_exp_safe
from .rows import Piece, RowParameters, Rows


class Multinomial(CategoricalFamily):
    """The log odds of each level against a reference level, named like `High:x`.

    Args:
        prior: A `Dirichlet` prior on each row's probabilities, in the order of the outcome's
            levels. The default is `Dirichlet(0.5)`.
        link: `"logit"`.
        reference: The level that the others are compared with; by default the first. It changes
            how the coefficients are written, and not the inference.
    """

    name = "multinomial"
    links = ("logit",)

    def __init__(
        self,
        prior: Dirichlet | None = None,
        link: str | Link | None = None,
        reference: Hashable = None,
    ) -> None:
        super().__init__(prior, link)
        self.reference = reference

    def default_prior(self) -> Dirichlet:
        return Dirichlet(0.5)

    def with_levels(self, levels: tuple[Hashable, ...], ordered: bool) -> Self:
        if self.reference is not None and self.reference not in levels:
            listed = format_list(map(repr, levels))
            raise DataError(f"has the levels {listed}; reference={self.reference!r} is not one")
        return super().with_levels(levels, ordered).replace(n_predictors=len(levels) - 1)

    @property
    def base(self) -> int:
        """The index of the reference level."""
        return 0 if self.reference is None else self.levels.index(self.reference)

    def _drop_reference(self, by_level: Sequence[Hashable] | Array) -> list[Any]:
        return [*by_level[: self.base], *by_level[self.base + 1 :]]

    def describe_outcome(self, name: str, counted: bool) -> tuple[str, str]:
        others = format_list(self._drop_reference(self.levels))
        return "Levels", f"{others} against {self.levels[self.base]}"

    def coefficient_names(self, columns: list[str]) -> list[str]:
        levels = self._drop_reference(self.levels)
        return [f"{level}:{column}" for level in levels for column in columns]

    @property
    def predictor_metric(self) -> Array:
        # The sum of squares of the levels' logs about their mean, whichever level is the reference;
        # doubled, so that two levels give the binomial's sums of squares.
        return 2 * (np.eye(self.n_predictors) - 1 / len(self.levels))

    @staticmethod
    def _compute_softmax_terms(u: RowParameters) -> tuple[list[Array], Array, PerRow]:
        """Each predictor's odds and their total with the reference's, all divided by exp(shift)."""
        shift: PerRow = 0.0
        if not all(map(is_exp_safe, u)):
            shift = reduce(np.maximum, u, shift)
            u = [eta - shift for eta in u]
        odds = [np.exp(eta) for eta in u]
        reference_odds = 1 if equals_scalar(shift, 0) else np.exp(-shift)
        return odds, sum(odds[1:], odds[0] + reference_odds), shift

    def _compute_log_normaliser(self, u: RowParameters) -> Array:
        _, total, shift = self._compute_softmax_terms(u)
        return np.log(total) if equals_scalar(shift, 0) else np.log(total) + shift

    def log_probabilities(self, u: RowParameters) -> Array:
        return np.insert(np.array(u), self.base, 0, axis=0) - self._compute_log_normaliser(u)

    def pieces(self, u: RowParameters, rows: Rows, share: PerRow) -> list[Piece]:
        counts = self._compute_counts(rows, share)
        linear = map(Piece, u, self._drop_reference(counts), strict=True)
        return [*linear, Piece(self._compute_log_normaliser(u), -counts.sum(0))]

    def _compute_probabilities(self, u: RowParameters) -> list[Array]:
        odds, total, _ = self._compute_softmax_terms(u)
        return [values / total for values in odds]

    @staticmethod
    def _compute_covariance(p: list[Array], expected: list[Array]) -> Curvature:
        return [[*(-m * other for other in p[:i]), m * (1 - p[i])] for i, m in enumerate(expected)]

    def derivatives(
        self, u: RowParameters, rows: Rows, share: PerRow, second: bool = True
    ) -> tuple[Gradient, Curvature]:
        counts, p = self._compute_counts(rows, share), self._compute_probabilities(u)
        case_counts = counts.sum(0)
        expected = [case_counts * values for values in p]
        curvature = self._compute_covariance(p, expected) if second else []
        pairs = zip(self._drop_reference(counts), expected, strict=True)
        return [count - values for count, values in pairs], curvature

    def information(self, u: RowParameters, rows: Rows) -> Curvature:
        p = self._compute_probabilities(u)
        return self._compute_covariance(p, p)

    def cdf(self, u: RowParameters, rows: Rows) -> tuple[Array, Array]:
        """With each row's levels in decreasing probability, so the upper tail is improbable."""
        probabilities = self.mean(u, rows)
        observed = self.observed(probabilities, rows)
        is_earlier = np.arange(len(self.levels)).reshape(-1, *[1] * observed.ndim) < rows.y
        precedes = (probabilities > observed) | ((probabilities == observed) & is_earlier)
        below = (probabilities * precedes).sum(0)
        return below, np.minimum(below + observed, 1)

    def from_log_masses(self, log_masses: Array) -> Array:
        return np.delete(log_masses, self.base, axis=0) - log_masses[self.base]

    def dirichlet_moments(self, shapes: Array) -> tuple[Array, Array]:
        variances = special.zeta(2, shapes)
        diagonal = np.eye(self.n_predictors)[:, :, None] * np.delete(variances, self.base, axis=0)
        return self.from_log_masses(special.digamma(shapes)), diagonal + variances[self.base]
