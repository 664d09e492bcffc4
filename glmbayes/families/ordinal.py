"""Outcomes with several levels in order."""

from collections.abc import Hashable
from functools import cache
from itertools import pairwise
from typing import Self

import numpy as np

from ..arrays import Array, PerRow, equals_scalar, multiply
from ..errors import DataError, FormulaError, format_list
from ..priors import Dirichlet
from .base import Gradient
from .binomial import Binomial, compute_link_derivatives, compute_logit_derivatives
from .categorical import CategoricalFamily
from .curvature import Curvature, FactoredCurvature, apply_matrix
from .links import Logit
from .numerics import log1mexp, softplus
from .row_posteriors import BetaRows, draw_log_gamma
from .rows import Piece, RowParameters, Rows

_EFFECTIVE_INFINITY = 1e30
_MAX_GAPS_FOR_ALL_CUTS = 6
"""Up to here, evaluating every cut for each row is quicker than selecting the row's own two."""


class Ordinal(CategoricalFamily):
    """The cumulative model link(P(Y <= k)) = threshold_k - x'beta, as in R's `polr`.

    The outcome is a pandas Categorical, whose order is used, or numbers. The thresholds replace the
    intercept, and are named like `Low|Medium`.

    Args:
        prior: A `Dirichlet` prior on each row's probabilities. The default shares one
            observation equally among the levels.
        link: `"logit"` or `"probit"`.
    """

    # Internally the intercept is minus the mean threshold, and the extras are the gaps
    # between thresholds. The closed form and the ANOVA then see an ordinary linear predictor.

    name = "ordinal"
    links = ("logit", "probit")

    def default_prior(self) -> Dirichlet:
        return Dirichlet(1 / max(len(self.levels), 2))

    @property
    def default_prior_strength(self) -> float | None:
        # Two levels are the binomial. With more, the gaps between thresholds are biased too.
        return 2.5 if self.n_extras else Binomial(link=self.link).default_prior_strength

    def compute_jeffreys_information(self, u: RowParameters, rows: Rows) -> Array:
        # That of each cut as a binary outcome. The information on the predictor alone hardly
        # changes when slopes and thresholds grow together, which is the direction of the bias.
        by_cut = [np.multiply(*self.link.hazards(cut)) for cut in self._compute_cuts(u)]
        return np.sum(by_cut, axis=0)

    def with_levels(self, levels: tuple[Hashable, ...], ordered: bool) -> Self:
        if not ordered:
            raise DataError(
                f"has the labels {format_list(map(repr, levels))} in no stated order. Give it one "
                "with pd.Categorical(values, categories=[lowest, ..., highest], ordered=True)"
            )
        family = super().with_levels(levels, ordered)
        return family.replace(n_extras=len(levels) - 2, n_ordered=len(levels) - 1)

    def describe_outcome(self, name: str, counted: bool) -> tuple[str, str]:
        return "Levels", " < ".join(map(str, self.levels))

    def coefficient_names(self, columns: list[str]) -> list[str]:
        if columns[0] != "Intercept":
            raise FormulaError(
                "An ordinal model's thresholds are its intercept; remove '0 +' or '- 1'."
            )
        return columns[1:] + [f"{low}|{high}" for low, high in pairwise(self.levels)]

    def coefficient_map(self, columns: list[str]) -> Array:
        p = len(columns)
        matrix = np.eye(p + self.n_extras, k=1)
        matrix[p - 1 :] = 0
        matrix[p - 1 :, [0, *range(p, p + self.n_extras)]] = _build_cut_map(self.n_extras)
        return matrix

    def _compute_thresholds(self, u: RowParameters) -> Array:
        """Centred on zero, on a new first axis. They are NaN unless every gap is positive."""
        if not self.n_extras:
            return np.zeros((1, 1), u[0].dtype)
        gaps = np.array(u[1:])
        valid_gaps = np.where(gaps > 0, gaps, np.nan)
        thresholds = apply_matrix(_build_cut_map(self.n_extras)[:, 1:], valid_gaps)
        return thresholds.astype(u[0].dtype, copy=False)

    def _compute_cuts(self, u: RowParameters) -> list[Array]:
        return [threshold - u[0] for threshold in self._compute_thresholds(u)]

    def _compute_log_probabilities(self, cuts: list[Array]) -> list[Array]:
        tails = [self.link.log_tails(cut) for cut in cuts]
        return [tails[0][0], *(_compute_log_mass(a, b) for a, b in pairwise(tails)), tails[-1][1]]

    def _compute_own_cuts(self, u: RowParameters, level: Array) -> list[Array]:
        """The cuts below and above each row's level. The outer levels repeat their only one."""
        thresholds = np.moveaxis(self._compute_thresholds(u).squeeze(-1), 0, -1)
        return [thresholds.take(k.clip(0, self.n_extras), -1) - u[0] for k in (level - 1, level)]

    def log_likelihood(self, u: RowParameters, rows: Rows) -> Array:
        # Only the two cuts around a row's own level matter, however many levels there are.
        level, last = rows.y.astype(np.intp), self.n_extras
        low, high = self._compute_own_cuts(u, level)
        (below_low, above_low), (below_high, above_high) = map(self.link.log_tails, (low, high))
        # The lowest level's lower cut is in effect minus infinity, and likewise at the top.
        is_lowest, is_highest = ((level == k).astype(low.dtype) for k in (0, last + 1))
        values = _compute_log_mass(
            (below_low - _EFFECTIVE_INFINITY * is_lowest, above_low * (1 - is_lowest)),
            (below_high * (1 - is_highest), above_high - _EFFECTIVE_INFINITY * is_highest),
        )
        return np.fmax(values, -np.inf)  # NaN, from a gap out of range, means no density

    def log_probabilities(self, u: RowParameters) -> Array:
        return np.array(self._compute_log_probabilities(self._compute_cuts(u)))

    # Each row's prior is the Dirichlet as a density on the predictor and the *log* gaps. On the
    # gaps themselves, many coefficients' worth of it would concentrate at zero and be improper.
    # `extra_prior` then converts back, once.

    def extra_prior(self, extras: Array) -> tuple[PerRow, PerRow, PerRow]:
        if not self.has_row_prior:
            return np.where(extras > 0, 0.0, -np.inf), 0.0, 0.0
        return -np.log(extras), -1 / extras, -1 / extras**2

    # Under the logit, P(level) = F(upper cut) S(lower cut) (1 - exp(-gap)) exactly. Each cut is
    # then a binomial between its two neighbouring levels, and the last factor has no predictor.

    def pieces(self, u: RowParameters, rows: Rows, share: PerRow) -> list[Piece]:
        is_logit, is_flat = type(self.link) is Logit, equals_scalar(share, 0)
        if is_flat and self.n_extras > (_MAX_GAPS_FOR_ALL_CUTS if is_logit else 1):
            return [Piece(self.log_likelihood(u, rows), rows.copies)]
        counts = self._compute_counts(rows, share)
        pieces = [] if is_flat else [Piece(np.log(gap), share) for gap in u[1:]]
        if is_logit:
            pieces.append(Piece(u[0], -counts[:-1].sum(0)))
            for k, threshold in enumerate(self._compute_thresholds(u)):
                pieces.append(Piece(threshold, counts[k]))
                pieces.append(Piece(softplus(threshold - u[0]), -(counts[k] + counts[k + 1])))
            interior = zip(u[1:], counts[1:-1], strict=True)
            return pieces + [Piece(log1mexp(-gap), count - share) for gap, count in interior]
        cuts = self._compute_cuts(u)
        pieces += map(Piece, self._compute_log_probabilities(cuts), counts - share, strict=True)
        return pieces + [Piece(self.link.log_density(cut), share) for cut in cuts if not is_flat]

    def _compute_hazards(self, cuts: list[Array]) -> tuple[list[Array], list[Array], list[Array]]:
        """Each cut's density over the probability of the level below, and of the level above."""
        log_p = self._compute_log_probabilities(cuts)
        log_f = [self.link.log_density(cut) for cut in cuts]
        below = [np.exp(f - p) for f, p in zip(log_f, log_p, strict=False)]
        return below, [np.exp(f - p) for f, p in zip(log_f, log_p[1:], strict=True)], log_p

    def derivatives(
        self, u: RowParameters, rows: Rows, share: PerRow, second: bool = True
    ) -> tuple[Gradient, Curvature]:
        cuts, counts = self._compute_cuts(u), self._compute_counts(rows, share)
        gap_gradients = [share / gap for gap in u[1:]]
        gap_curvatures = [share / gap**2 for gap in u[1:] if second]
        off_diagonal = []  # the curvature between neighbouring cuts
        if type(self.link) is Logit:
            by_cut = [
                compute_logit_derivatives(counts[k], counts[k + 1], *self.link.hazards(cut), second)
                for k, cut in enumerate(cuts)
            ]
            for j, gap in enumerate(u[1:]):
                ratio = 1 / np.expm1(gap)
                gap_gradient = (counts[j + 1] - share) * ratio
                gap_gradients[j] = gap_gradients[j] + gap_gradient
                if second:
                    gap_curvatures[j] = gap_curvatures[j] + gap_gradient * (1 + ratio)
        else:
            below, above, _ = self._compute_hazards(cuts)
            counts -= share
            if second:
                off_diagonal = [-counts[k] * above[k - 1] * below[k] for k in range(1, len(cuts))]
            by_cut = [
                compute_link_derivatives(
                    counts[k], counts[k + 1], below[k], above[k], self.link, cut, share, second
                )
                for k, cut in enumerate(cuts)
            ]
        cut_gradients, cut_curvatures = zip(*by_cut, strict=True)
        gradient = list(apply_matrix(_build_cut_map(self.n_extras).T, np.array(cut_gradients)))
        for j, gap_gradient in enumerate(gap_gradients, 1):
            gradient[j] += gap_gradient
        if not second:
            return gradient, []
        terms = np.array(np.broadcast_arrays(*gap_curvatures, *cut_curvatures, *off_diagonal))
        weights = _build_curvature_map(self.n_extras)[..., : len(terms)]
        return gradient, FactoredCurvature(weights, terms)

    def compute_pooled_gradient(self, u: RowParameters, rows: Rows, share: PerRow) -> Gradient:
        if not (equals_scalar(share, 0) and self.n_extras > _MAX_GAPS_FOR_ALL_CUTS):
            return super().compute_pooled_gradient(u, rows, share)
        level, log_p = rows.y.astype(np.intp), self.log_likelihood(u, rows)
        cuts = self._compute_own_cuts(u, level)
        low, high = (np.exp(self.link.log_density(cut) - log_p) for cut in cuts)
        low = low * multiply(level > 0, rows.copies)
        high = high * multiply(level <= self.n_extras, rows.copies)
        # Each level's row of `padded` is for its lower cut, and the next row for its upper cut.
        padded = np.pad(_build_cut_map(self.n_extras)[:, 1:], [(1, 1), (0, 0)]).astype(low.dtype)
        means = (high @ padded[level + 1] - low @ padded[level]) / len(level)
        return [low - high, *np.moveaxis(means, -1, 0)[..., None]]

    def information(self, u: RowParameters, rows: Rows) -> Curvature:
        below, above, log_p = self._compute_hazards(self._compute_cuts(u))
        scores = [below[0], *map(np.subtract, below[1:], above[:-1], strict=True), above[-1]]
        return [[np.sum(np.square(scores) * np.exp(log_p), axis=0)]]

    def initial_extras(self, eta: RowParameters, rows: Rows) -> Array:
        totals = self._compute_counts(rows, 0.0).sum(1, keepdims=True) + 0.5
        return self.from_log_masses(np.log(totals))[1:, 0]

    def _convert_cuts(self, cuts: Array) -> Array:
        return np.concatenate([-cuts.mean(0, keepdims=True), np.diff(cuts, axis=0)])

    def from_log_masses(self, log_masses: Array) -> Array:
        below = np.logaddexp.accumulate(log_masses[:-1], axis=0)
        above = np.logaddexp.accumulate(log_masses[:0:-1], axis=0)[::-1]
        return self._convert_cuts(self.link.from_logit(below - above))

    def dirichlet_moments(self, shapes: Array) -> tuple[Array, Array]:
        # Each cut alone is a Beta variable, with exact moments. Only their correlations are
        # simulated, which affects the sd by under 1%.
        below = np.cumsum(shapes, axis=0)
        cuts = [BetaRows(a, below[-1] - a, self.link).moments() for a in below[:-1]]
        sd = np.sqrt([cut.covariance[0, 0] for cut in cuts])
        rng, to_cuts = np.random.default_rng(0), _build_cut_map(self.n_extras)
        size = int(np.clip(200_000 // shapes.shape[1], 200, 8000))
        parameters = self.from_log_masses(np.array([draw_log_gamma(rng, s, size) for s in shapes]))
        draws = np.tensordot(to_cuts, parameters, 1)
        scaled = (draws - draws.mean(1, keepdims=True)) * (sd / draws.std(1))[:, None]
        scaled = self._convert_cuts(scaled)
        mean = self._convert_cuts(np.array([cut.mean[0] for cut in cuts]))
        return mean, np.einsum("isn,jsn->ijn", scaled, scaled) / size

    def cdf(self, u: RowParameters, rows: Rows) -> tuple[Array, Array]:
        probabilities = self.mean(u, rows)
        cumulative = np.minimum(self.observed(np.cumsum(probabilities, axis=0), rows), 1)
        return np.maximum(cumulative - self.observed(probabilities, rows), 0), cumulative

    def pearson_residual(self, u: RowParameters, rows: Rows) -> Array:
        """Positive where more of the fitted distribution lies below the outcome than above."""
        return np.copysign(super().pearson_residual(u, rows), sum(self.cdf(u, rows)) - 1)


def _compute_log_mass(low: tuple[Array, Array], high: tuple[Array, Array]) -> Array:
    """log[F(b) - F(a)] from the log tails at a and b.

    It is F(b) S(a) (1 - odds(a) / odds(b)), which is accurate in both tails.
    """
    (below_a, above_a), (below_b, above_b) = low, high
    log_probability = below_b + above_a
    return log_probability + log1mexp(below_a + above_b - log_probability)


@cache
def _build_cut_map(gap_count: int) -> Array:
    """The matrix from (predictor, gaps) to the cut points, threshold_k - x'beta."""
    steps = np.tri(gap_count + 1, gap_count, -1)
    return np.column_stack([-np.ones(len(steps)), steps - steps.mean(0)])


@cache
def _build_curvature_map(gap_count: int) -> Array:
    """The weights of a `FactoredCurvature`, which is tridiagonal in the cuts.

    Its terms are the gaps' own curvatures, then the cuts' diagonal and off-diagonal ones.
    """
    gaps, cuts = np.eye(gap_count + 1)[:, 1:], _build_cut_map(gap_count).T
    neighbours = cuts[:, None, 1:] * cuts[:, :-1]
    off_diagonal = neighbours + neighbours.swapaxes(0, 1)
    return np.dstack([gaps[:, None] * gaps, cuts[:, None] * cuts, off_diagonal])
