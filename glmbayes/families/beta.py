"""Outcomes built on Beta(a, b), where a = mean / dispersion and b = (1 - mean) / dispersion."""

from abc import abstractmethod
from dataclasses import replace
from typing import ClassVar

import numpy as np
from scipy import special

from ..arrays import Array, PerRow, equals_scalar, multiply
from ..errors import DataError
from ..priors import Beta
from .base import Family, Gradient, expand_root_exponential, require
from .binomial import Binomial
from .curvature import Curvature
from .links import Link
from .numerics import compute_log_rising, trigamma
from .rows import Piece, RowParameters, Rows

MAX_LOGIT = 30.0
"""Of a saturated model's mean, for an outcome of 0 or 1."""
MIN_LOG_SHAPE = -100.0
"""Below it f and g are linear, so they are continued without the shape, which would underflow."""
MAX_SUMMED_TERMS = 100
"""Of a beta-binomial tail. Beyond it both betas of the identity are near logit-normal."""
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(15)


class _BetaShapes(Family):
    """The log likelihood is the binomial's, if any, plus f(log a) + g(log b) + h(log(a + b))."""

    links: ClassVar[tuple[str, ...]] = ("logit", "probit", "cloglog", "loglog", "cauchit")
    n_extras = 1
    dispersion_name = "dispersion"
    has_closed_form = False

    @abstractmethod
    def _expand_shapes(
        self, a: Array, b: Array, total: Array, rows: Rows, order: int
    ) -> list[list[Array]]:
        """For each of f, g and h: its value and `order` derivatives."""

    @abstractmethod
    def _get_binomial_rows(self, rows: Rows) -> Rows | None:
        """Those whose binomial likelihood and row prior complete the log density."""

    def _compute_shapes(self, u: RowParameters) -> tuple[Array, Array, Array]:
        """In double precision, since their log gammas are large and cancel."""
        log_total = -u[1].astype(float)
        a, b = (
            np.exp(np.maximum(log + log_total, MIN_LOG_SHAPE))
            for log in self.link.log_tails(u[0].astype(float))
        )
        return a, b, np.exp(log_total)

    def pieces(self, u: RowParameters, rows: Rows, share: PerRow) -> list[Piece]:
        shapes = self._compute_shapes(u)
        is_clipped = any((shape <= np.exp(MIN_LOG_SHAPE)).any() for shape in shapes[:2])
        terms = self._expand_shapes(*shapes, rows, int(is_clipped))
        values = terms[0][0] + terms[1][0] + terms[2][0]
        for term, log in zip(terms, self.link.log_tails(u[0]) if is_clipped else (), strict=False):
            values += term[1] * np.minimum(log - u[1] - MIN_LOG_SHAPE, 0)
        pieces = [Piece(values.astype(u[0].dtype, copy=False), rows.copies)]
        if binomial_rows := self._get_binomial_rows(rows):
            pieces += Binomial(link=self.link).pieces(u, binomial_rows, share)
        return pieces

    def derivatives(
        self, u: RowParameters, rows: Rows, share: PerRow, second: bool = True
    ) -> tuple[Gradient, Curvature]:
        terms = self._expand_shapes(*self._compute_shapes(u), rows, 1 + second)
        f, g, h = ([multiply(d.astype(u[0].dtype), rows.copies) for d in t[1:]] for t in terms)
        lower, upper = self.link.hazards(u[0])  # the derivatives of log a and -log b
        gradient, curvature = [f[0] * lower - g[0] * upper, -(f[0] + g[0] + h[0])], []
        if second:
            slope = self.link.density_slopes(u[0])[0]
            own = lower * (f[0] * (lower - slope) - f[1] * lower)
            own += upper * (g[0] * (upper + slope) - g[1] * upper)
            curvature = [[own], [f[1] * lower - g[1] * upper, -(f[1] + g[1] + h[1])]]
        if binomial_rows := self._get_binomial_rows(rows):
            (score,), added = Binomial(link=self.link).derivatives(u, binomial_rows, share, second)
            gradient[0] += score
            if second:
                curvature[0][0] += added[0][0]
        return gradient, curvature

    def initial_extras(self, eta: RowParameters, rows: Rows) -> Array:
        p, q = self.link.tails(eta[0])
        ratio = np.sum(rows.copies * (rows.y - p) ** 2) / np.sum(rows.copies * p * q)
        return np.array([special.logit(np.clip(ratio, 1e-12, 0.5))])

    def deviance(self, u: RowParameters, rows: Rows) -> Array:
        """Against the model whose means are the outcomes (Ferrari & Cribari-Neto 2004)."""
        eta = self.link.from_logit(special.logit(rows.y).clip(-MAX_LOGIT, MAX_LOGIT))
        return 2 * np.abs(self.log_likelihood([eta, u[1]], rows) - self.log_likelihood(u, rows))


class BetaFamily(_BetaShapes):
    """A continuous proportion, with variance mean (1 - mean) dispersion / (1 + dispersion).

    The precision that R's betareg calls phi is 1 / dispersion.

    Args:
        prior: A `Beta` prior on each row's mean. The default is flat on the coefficients and on
            the log dispersion.
        link: `"logit"`, `"probit"`, `"cloglog"`, `"loglog"` or `"cauchit"`.
    """

    name = "beta"
    prior_type = Beta

    @property
    def ratio_name(self) -> str | None:
        return self.link.ratio_name and "odds ratio of the mean"

    def read(self, values: Array, weight: PerRow) -> tuple[Array, PerRow]:
        if values.ndim > 1 or not equals_scalar(weight, 1):
            raise DataError("has counts or var_weights=. For successes in trials use BetaBinomial")
        require((values >= 0) & (values <= 1), "is outside 0 to 1", "Divide a percentage by 100.")
        require(
            (values > 0) & (values < 1),
            "is exactly 0 or 1",
            "A beta outcome lies strictly between them. For successes in trials use BetaBinomial; "
            "if the value is rounded, replace it by the limit of detection.",
        )
        return values, weight

    def _expand_shapes(
        self, a: Array, b: Array, total: Array, rows: Rows, order: int
    ) -> list[list[Array]]:
        def expand(shape: Array, log_outcome: PerRow) -> list[Array]:
            terms = [shape * log_outcome - special.gammaln(shape)]
            if order >= 1:
                terms.append(shape * (log_outcome - special.digamma(shape)))
            return [*terms, terms[1] - shape**2 * trigamma(shape)] if order == 2 else terms

        y = rows.y.astype(float)
        return [expand(a, np.log(y)), expand(b, np.log1p(-y)), [-t for t in expand(total, 0.0)]]

    def _get_binomial_rows(self, rows: Rows) -> Rows | None:
        return replace(rows, copies=0.0) if rows.prior else None

    def information(self, u: RowParameters, rows: Rows) -> Curvature:
        (a, b, _), (lower, upper) = self._compute_shapes(u), self.link.hazards(u[0])
        return [[(a * lower) ** 2 * trigamma(a) + (b * upper) ** 2 * trigamma(b)]]

    def row_mode(self, rows: Rows) -> Array:
        return self.link.from_logit(special.logit(rows.y))

    def log_constant(self, rows: Rows) -> PerRow:
        return -np.log(rows.y) - np.log1p(-rows.y)

    def variance(self, u: RowParameters, rows: Rows) -> Array:
        p, q = self.link.tails(u[0])
        return p * q * special.expit(u[1])

    def sample(self, rng: np.random.Generator, u: RowParameters, rows: Rows) -> Array:
        draws = rng.beta(*self._compute_shapes(u)[:2])
        return draws.clip(np.finfo(float).tiny, np.nextafter(1, 0))  # it may round to 0 or 1

    def cdf(self, u: RowParameters, rows: Rows) -> tuple[Array, Array]:
        cumulative = special.betainc(*self._compute_shapes(u)[:2], rows.y)
        return cumulative, cumulative


class BetaBinomial(_BetaShapes, Binomial):
    """Successes in trials, whose probability varies from row to row as a beta variable.

    Trials in a row have the correlation dispersion / (1 + dispersion). The square root of the
    dispersion has an Exponential(1) prior, which lets it shrink to the binomial.

    Args:
        prior: A `Beta` prior on each row's mean probability; by default as for `Binomial`.
        link: `"logit"`, `"probit"`, `"cloglog"`, `"loglog"` or `"cauchit"`.
    """

    name = "beta-binomial"
    has_proper_dispersion = True
    dispersion_may_vanish = True
    canonical = False
    default_prior_strength = None

    def __init__(self, prior: Beta | None = None, link: str | Link | None = None) -> None:
        super().__init__(prior, link)

    def describe_extra_prior(self) -> str:
        return "Exponential(1) on the square root of the dispersion"

    def extra_prior(self, extras: Array) -> tuple[PerRow, PerRow, PerRow]:
        return expand_root_exponential(extras)

    def initial_extras(self, eta: RowParameters, rows: Rows) -> Array:
        return np.maximum(super().initial_extras(eta, rows) - 1, -5)

    def read(self, values: Array, weight: PerRow) -> tuple[Array, PerRow]:
        values, weight = super().read(values, weight)
        if equals_scalar(weight, 1):
            raise DataError(
                "has one trial in each row, which shows no dispersion. Write cbind(successes, "
                "failures), or use Binomial with a group term such as (1 | litter)"
            )
        return values, weight

    def _expand_shapes(
        self, a: Array, b: Array, total: Array, rows: Rows, order: int
    ) -> list[list[Array]]:
        trials = np.float64(rows.weight)
        successes = np.rint(rows.y * trials) if rows.y.dtype != float else rows.y * trials
        terms = (successes, a, 1), (trials - successes, b, 1), (trials, total, -1)
        return [
            [sign * (-1) ** k * d for k, d in enumerate(compute_log_rising(count, shape, order))]
            for count, shape, sign in terms
        ]

    def _get_binomial_rows(self, rows: Rows) -> Rows:
        return rows

    def _compute_inflation(self, u: RowParameters, rows: Rows) -> Array:
        return 1 + (rows.weight - 1) * special.expit(u[1])

    def information(self, u: RowParameters, rows: Rows) -> Curvature:
        """That of the quasi-likelihood, since the exact one is a sum over every outcome."""
        return [[super().information(u, rows)[0][0] / self._compute_inflation(u, rows)]]

    def dispersion_pull(self, u: RowParameters, rows: Rows) -> PerRow:
        return 1 - 1 / self._compute_inflation(u, rows)

    def row_mode(self, rows: Rows) -> Array:
        return Binomial(link=self.link).row_mode(rows)

    def variance(self, u: RowParameters, rows: Rows) -> Array:
        return super().variance(u, rows) * self._compute_inflation(u, rows)

    def sample(self, rng: np.random.Generator, u: RowParameters, rows: Rows) -> Array:
        trials, (a, b, _) = self._get_trial_counts(rows), self._compute_shapes(u)
        return rng.binomial(trials.astype(np.int64), rng.beta(a + 1e-300, b + 1e-300)) / trials

    def cdf(self, u: RowParameters, rows: Rows) -> tuple[Array, Array]:
        trials = self._get_trial_counts(rows)
        a, b, successes, trials = np.broadcast_arrays(
            *self._compute_shapes(u)[:2], np.rint(rows.y * trials), trials
        )
        is_upper = successes > trials / 2  # the sum is over the shorter tail
        a, b = np.where(is_upper, b, a), np.where(is_upper, a, b)
        count = np.minimum(successes, trials - successes)
        inner = _compute_probability_below(count, trials, a, b)
        outer = np.minimum(inner + np.exp(self.log_likelihood(u, rows)), 1)
        return np.where(is_upper, 1 - outer, inner), np.where(is_upper, 1 - inner, outer)


def _compute_probability_below(count: Array, trials: Array, a: Array, b: Array) -> Array:
    """The beta-binomial P(Y < count), which is P(Beta(a, b) < Beta(count, trials - count + 1))."""
    total, is_long = np.zeros(count.shape), count > MAX_SUMMED_TERMS
    log_mass = special.betaln(a, b + trials) - special.betaln(a, b)
    for k in range(int(count.max(initial=0, where=~is_long))):
        total += np.exp(log_mass) * (k < count)
        failures = np.maximum(trials - k, 1)
        log_mass = log_mass + np.log(failures * (a + k) / ((k + 1) * (b + failures - 1)))
    if is_long.any():  # by quadrature over the narrower of the two betas
        pairs = np.array([[a, b], [count, trials - count + 1]])[..., is_long]
        is_first = pairs[0].min(0) > pairs[1].min(0)
        narrow, wide = np.where(is_first, pairs, pairs[::-1])
        mean, variance = np.subtract(*special.digamma(narrow)), trigamma(narrow).sum(0)
        points = special.expit(mean + _NODES[:, None] * np.sqrt(variance))
        probability = _WEIGHTS @ special.betainc(*wide, points) / _WEIGHTS.sum()
        total[is_long] = np.where(is_first, 1 - probability, probability)
    return np.minimum(total, 1)
