"""Counts with their own model for zeros. `u` is the count's predictor, the log odds of a zero,
and then any dispersion of the count."""

from abc import abstractmethod
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np
from scipy import special

from ..arrays import Array, PerRow, equals_scalar, multiply
from ..errors import DataError, InputError
from ..priors import Gamma, RowPrior
from .base import Family, Gradient
from .curvature import Curvature
from .links import Logit
from .numerics import log1mexp, softplus, unguarded_softplus
from .poisson import Poisson, draw_poisson
from .rows import Piece, RowParameters, Rows

_LOGIT = Logit()
LOG_ODDS_SD = 4.0
"""Of the prior on the mean log odds of a zero."""


def _split_rows(rows: Rows) -> tuple[Array, Rows, Rows]:
    """The weights of the zeros; the rows with the weights of the others; and every row at zero."""
    zero_weights = multiply((rows.y == 0).astype(rows.y.dtype), rows.copies)
    positive = replace(rows, copies=rows.copies - zero_weights)
    return zero_weights, positive, replace(rows, y=0 * rows.y, copies=1.0)


def _get_count_parameters(u: RowParameters) -> list[Array]:
    return [u[0], *u[2:]]


class ZeroModel(Family):
    """With zeta the log odds and L the count's log probability of 0, a row's log likelihood is
    -softplus(zeta), plus zeta or the count's log likelihood, plus a term G(L, zeta)."""

    links = ("log",)
    prior_type = Gamma
    prior_subject = "rate"
    takes_exposure = True
    discrete = True
    has_closed_form = False
    has_proper_dispersion = True
    default_formulas: ClassVar = {"zero": "~ 1"}
    kind: ClassVar[str]
    default_scale = 1.0
    """The factor on the default row prior's strength, which `prior_sensitivity()` varies."""
    zero_name: ClassVar[str]

    def __init__(self, count: Poisson | type[Poisson] = Poisson) -> None:
        count = count() if isinstance(count, type) and issubclass(count, Poisson) else count
        if not isinstance(count, Poisson) or count.link.name != "log":
            raise InputError(
                f"{type(self).__name__} takes Poisson() or NegativeBinomial(), with the log link; "
                f"got {count!r}."
            )
        super().__init__(count.stated_prior)
        self.count, self.n_extras = count, 1 + count.n_extras
        self.dispersion_name = count.dispersion_name

    @abstractmethod
    def _compute_coupling(self, log_zero: Array, zeta: Array, rows: Rows) -> list[Piece]:
        """G, plus zeta for a zero. Apart, they may cancel."""

    @abstractmethod
    def _differentiate_coupling(self, log_zero: Array, zeta: Array, rows: Rows) -> list[PerRow]:
        """G's derivatives in L and zeta, and its second derivatives in LL, L zeta and zeta zeta."""

    @abstractmethod
    def _compute_scale(self, u: RowParameters, rows: Rows) -> Array:
        """A positive outcome's probability, over its probability under the count alone."""

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{self.kind} {self.count.name}"

    @property
    def extra_names(self) -> list[str]:
        return ["zero", *self.count.extra_names]

    @property
    def ratio_name(self) -> str:
        return "rate ratio"

    def default_prior(self) -> RowPrior | None:
        return self.count.default_prior()

    def describe_prior(self) -> str:
        if self.stated_prior:
            return super().describe_prior()
        shape, default = self.default_scale / 2, " (the default)" * (self.default_scale == 1)
        return (
            f"Beta({shape:g}, {shape:g}) on each row's m / (1 + m), for the count's mean m{default}"
        )

    def scale_prior(self, prior: RowPrior, factor: float) -> Self:
        if self.stated_prior:
            return super().scale_prior(prior, factor)
        return self.replace(default_scale=factor * self.default_scale)

    def describe_extra_prior(self) -> str:
        parts = (
            f"Normal(0, {LOG_ODDS_SD:g}) on the mean log odds of a zero",
            self.count.describe_extra_prior(),
        )
        return "; ".join(filter(None, parts))

    def extra_prior(self, extras: Array) -> tuple[PerRow, PerRow, PerRow]:
        zeta, others = extras[..., :1], extras[..., 1:]
        precision = np.full(zeta.shape, LOG_ODDS_SD**-2)
        own = -precision * zeta**2 / 2, -precision * zeta, precision
        value, gradient, curvature = (
            np.concatenate([first, rest + 0 * others], -1)
            for first, rest in zip(own, self.count.extra_prior(others), strict=True)
        )
        return value, gradient, curvature

    def initial_extras(self, eta: RowParameters, rows: Rows) -> Array:
        zero_weights, positive, _ = rows.remember(_split_rows)
        fraction = (zero_weights.sum() / 2 + 0.5) / (rows.count + 1)
        extras = self.count.initial_extras(eta, positive if positive.count else rows)
        return np.append(special.logit(fraction), extras)

    def suggest_remedy(self, check_name: str) -> str | None:
        if check_name == "dispersion" and not self.count.n_extras:
            return f"Try family={type(self).__name__}(NegativeBinomial())"
        return (
            self.count.suggest_remedy(check_name)
            if check_name in ("dispersion", "low zeros")
            else None
        )

    def read(self, values: Array, weight: PerRow) -> tuple[Array, PerRow]:
        if not equals_scalar(weight, 1):
            raise DataError(
                f"has var_weights=, and an average of {self.name} counts has no such distribution. "
                "Use exposure= or freq_weights="
            )
        return self.count.read(values, weight)

    def _split_share(self, share: PerRow) -> tuple[PerRow, PerRow]:
        """The shares of a stated prior, and of the default. A zero allows any rate, so the default
        must be proper in both tails, as the count's own is not."""
        return (share, 0.0) if self.stated_prior else (0.0, multiply(share, self.default_scale))

    def pieces(self, u: RowParameters, rows: Rows, share: PerRow) -> list[Piece]:
        positive, count_u = rows.remember(_split_rows)[1], _get_count_parameters(u)
        stated_share, default_share = self._split_share(share)
        pieces = [
            *self.count.pieces(count_u, positive, stated_share),
            Piece(softplus(u[1]), -rows.copies),
            *self._compute_coupling(
                self.count.compute_log_zero_probability(count_u, rows), u[1], rows
            ),
        ]
        if not equals_scalar(default_share, 0):
            log_mean = u[0] if equals_scalar(rows.exposure, 1) else u[0] + np.log(rows.exposure)
            pieces += [
                Piece(log_mean, default_share / 2),
                Piece(softplus(log_mean), -default_share),
            ]
        return pieces

    def derivatives(
        self, u: RowParameters, rows: Rows, share: PerRow, second: bool = True
    ) -> tuple[Gradient, Curvature]:
        (zero_weights, positive, at_zero), count = rows.remember(_split_rows), self.count
        (stated_share, default_share), count_u = self._split_share(share), _get_count_parameters(u)
        scores, curvatures = count.derivatives(count_u, positive, stated_share, second)
        slopes, zero_curvatures = count.derivatives(count_u, at_zero, 0.0, second)  # of L
        log_zero = count.compute_log_zero_probability(count_u, rows)
        g_l, g_z, g_ll, g_lz, g_zz = self._differentiate_coupling(log_zero, u[1], rows)
        q, p = _LOGIT.hazards(u[1])
        gradient = [score + g_l * slope for score, slope in zip(scores, slopes, strict=True)]
        gradient.insert(1, zero_weights - multiply(p, rows.copies) + g_z)
        curvature = []
        if second:
            curvature = [
                [
                    own + g_l * zero - g_ll * slopes[i] * slopes[j]
                    for j, (own, zero) in enumerate(zip(*pair, strict=True))
                ]
                for i, pair in enumerate(zip(curvatures, zero_curvatures, strict=True))
            ]
            curvature.insert(1, [-g_lz * slopes[0], multiply(p * q, rows.copies) - g_zz])
            for row in curvature[2:]:
                row.insert(1, -g_lz * slopes[1])
        if not equals_scalar(default_share, 0):
            complement = 1 / (1 + count.mean(count_u, rows))
            gradient[0] += default_share * (complement - 0.5)
            if second:
                curvature[0][0] += default_share * complement * (1 - complement)
        return gradient, curvature

    def information(self, u: RowParameters, rows: Rows) -> Curvature:
        """The squared score, summed over the positive outcomes and then over zero."""
        count_u, at_zero = _get_count_parameters(u), rows.single().remember(_split_rows)[2]
        slope = self.count.derivatives(count_u, at_zero, 0.0, False)[0][0]
        zero_probability = np.exp(self.count.compute_log_zero_probability(count_u, rows))
        fraction = self._compute_lost_fraction(zero_probability, u[1])
        information = self.count.information(count_u, rows)[0][0] - slope**2 * fraction
        return [[self._compute_scale(u, rows) * np.maximum(information, 0)]]

    @abstractmethod
    def _compute_lost_fraction(self, zero_probability: Array, zeta: Array) -> Array:
        """The count's information that is lost, in squared scores of a zero."""

    def row_mode(self, rows: Rows) -> Array:
        return self.count.row_mode(rows)

    def mean(self, u: RowParameters, rows: Rows) -> Array:
        return self._compute_scale(u, rows) * self.count.mean(_get_count_parameters(u), rows)

    def describe_part(self) -> str:
        phrases = {
            "zero": f"the probability of {self.zero_name} in",
            "count": "the count part's mean of",
        }
        return phrases.get(str(self.part)) or super().describe_part()

    def compute_parts(self, u: RowParameters, rows: Rows) -> dict[str, Array]:
        count = self.count.mean(_get_count_parameters(u), rows)
        zero = _LOGIT.inverse(u[1]) + 0 * count
        return {"count": count, "zero": zero} | super().compute_parts(u, rows)

    def variance(self, u: RowParameters, rows: Rows) -> Array:
        count_u, scale = _get_count_parameters(u), self._compute_scale(u, rows)
        squared_mean = self.count.mean(count_u, rows) ** 2
        return scale * (self.count.variance(count_u, rows) + (1 - scale) * squared_mean)

    def log_constant(self, rows: Rows) -> PerRow:
        return self.count.log_constant(rows)

    def deviance(self, u: RowParameters, rows: Rows) -> Array:
        """Against a model that predicts each zero with certainty, and each other count's rate."""
        eta = np.log((rows.y + (rows.y == 0)) / rows.exposure) + 0 * u[0]
        saturated = self.log_likelihood([eta, 0 * u[1] - 50, *u[2:]], rows) * (rows.y > 0)
        return 2 * np.maximum(saturated - self.log_likelihood(u, rows), 0)

    def cdf(self, u: RowParameters, rows: Rows) -> tuple[Array, Array]:
        scale, bounds = self._compute_scale(u, rows), self.count.cdf(_get_count_parameters(u), rows)
        below, at_or_below = (np.clip(1 - scale * (1 - bound), 0, 1) for bound in bounds)
        return below * (rows.y > 0), at_or_below

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.count!r})"


class ZeroInflated(ZeroModel):
    """Counts of which some are zero whatever their rate, and the others follow `count`.

    `zero_formula=` gives the log odds of such a structural zero.

    Args:
        count: `Poisson()` or `NegativeBinomial()`, with any prior on the rate.
    """

    kind = "zero-inflated"
    zero_name = "a structural zero"

    def _compute_coupling(self, log_zero: Array, zeta: Array, rows: Rows) -> list[Piece]:
        log_sum = unguarded_softplus(-np.abs(log_zero - zeta), relative=False)
        return [Piece(log_sum + np.maximum(log_zero, zeta), rows.remember(_split_rows)[0])]

    def _differentiate_coupling(self, log_zero: Array, zeta: Array, rows: Rows) -> list[PerRow]:
        structural, sampled = _LOGIT.hazards(log_zero - zeta)  # the probabilities of each cause
        first = sampled * rows.remember(_split_rows)[0]
        second = first * structural
        return [first, -first, second, -second, second]

    def _compute_scale(self, u: RowParameters, rows: Rows) -> Array:
        return _LOGIT.inverse(-u[1])

    def _compute_lost_fraction(self, zero_probability: Array, zeta: Array) -> Array:
        return zero_probability / (1 + zero_probability * np.exp(-zeta))

    def sample(self, rng: np.random.Generator, u: RowParameters, rows: Rows) -> Array:
        counts = self.count.sample(rng, _get_count_parameters(u), rows)
        return counts * (rng.random(counts.shape) >= _LOGIT.inverse(u[1]))


class Hurdle(ZeroModel):
    """A logistic model for whether a count is zero, and `count` truncated at zero for the others.

    `zero_formula=` gives the log odds of a zero. R's pscl models the opposite event.

    Args:
        count: `Poisson()` or `NegativeBinomial()`, with any prior on the rate.
    """

    kind = "hurdle"
    zero_name = "a zero"

    def _compute_coupling(self, log_zero: Array, zeta: Array, rows: Rows) -> list[Piece]:
        zero_weights, positive, _ = rows.remember(_split_rows)
        return [Piece(zeta, zero_weights), Piece(log1mexp(log_zero), -positive.copies)]

    def _differentiate_coupling(self, log_zero: Array, zeta: Array, rows: Rows) -> list[PerRow]:
        odds = np.exp(log_zero) / -np.expm1(log_zero)
        first = odds * rows.remember(_split_rows)[1].copies
        return [first, zero := np.zeros_like(first), first * (1 + odds), zero, zero]

    def _compute_scale(self, u: RowParameters, rows: Rows) -> Array:
        log_zero = self.count.compute_log_zero_probability(_get_count_parameters(u), rows)
        return _LOGIT.inverse(-u[1]) / -np.expm1(log_zero)

    def _compute_lost_fraction(self, zero_probability: Array, zeta: Array) -> Array:
        return zero_probability / np.maximum(1 - zero_probability, 1e-15)

    def sample(self, rng: np.random.Generator, u: RowParameters, rows: Rows) -> Array:
        """As in a Poisson process: the time of the first event, given that there is one, and then
        the count of the others. A negative binomial's rate is gamma, updated by that event."""
        count_u = _get_count_parameters(u)
        log_zero, mean = (
            self.count.compute_log_zero_probability(count_u, rows),
            self.count.mean(count_u, rows),
        )
        hazard = -np.log1p(rng.random(mean.shape) * np.expm1(log_zero))  # up to the first event
        remaining = mean - hazard
        if self.count.n_extras:
            alpha = np.exp(u[2])
            elapsed = np.expm1(alpha * hazard) / alpha
            rate = rng.standard_gamma(1 / alpha + 1, mean.shape) / (1 / alpha + elapsed)
            remaining = rate * (mean - elapsed)
        counts = 1 + draw_poisson(rng, np.maximum(remaining, 0))
        return counts * (rng.random(counts.shape) >= _LOGIT.inverse(u[1]))
