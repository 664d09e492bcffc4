"""The likelihood of link(y) = eta + sigma z, where y may be known only by its bounds.

An exact row contributes its density, and a censored row the probability of its bounds. The one
extra is log(sigma).
"""

from typing import ClassVar, NamedTuple

import numpy as np

from ...arrays import Array, PerRow, equals_scalar
from ...errors import DataError, PriorError
from ...priors import RowPrior
from ..base import Family, Gradient, require
from ..curvature import Curvature
from ..links import Link, Log
from ..rows import Piece, RowParameters, Rows, sum_pieces
from .distributions import ErrorDistribution, Expansion

MIN_RELATIVE_WIDTH = 1e-9
"""Bounds that are closer than this differ by rounding error, and the row is exact."""
MAX_INTERVAL_WIDTH = 40.0
"""In units of sigma, past the mode. No probability lies beyond, so the far bound is clipped."""
SCALE_LIMIT = 10.0
"""From about this sigma, in units of `scale_unit`, the flat prior on log(sigma) falls off."""


class _Subset(NamedTuple):
    """The rows with one kind of censoring."""

    indices: Array
    mask: Array
    """1 for these rows, and 0 for the others."""
    positions: Array
    """Each row's position in `indices`, or 0."""


class _Censoring(NamedTuple):
    is_exact: PerRow
    is_one_sided: PerRow
    subsets: dict[str, _Subset]


def _classify_rows(rows: Rows) -> _Censoring:
    if not rows.censoring:
        return _Censoring(1.0, 0.0, {})
    side, width = rows.censoring
    masks, dtype = {"right": side > 0, "left": side < 0, "interval": width > 0}, rows.y.dtype
    subsets = {
        kind: _Subset(np.flatnonzero(mask), mask.astype(dtype), (mask.cumsum() - 1).clip(0))
        for kind, mask in masks.items()
        if mask.any()
    }
    return _Censoring(((side == 0) & (width == 0)).astype(dtype), np.abs(side), subsets)


def _log_outcome(rows: Rows) -> Array:
    return np.log(rows.y)


def _differentiate(z: Array, terms: Expansion) -> list[Array]:
    """For a function of z: its value, and its derivatives under a shift and a scaling of z.

    The order is value, shift, scaling, shift-shift, shift-scaling and scaling-scaling.
    """
    if len(terms) == 1:
        return terms
    value, first, second = terms
    cross = z * second + first
    return [value, first, z * first, second, cross, z * cross]


def _expand_interval(
    errors: ErrorDistribution, lower: Array, width: Array, with_derivatives: bool
) -> list[Array]:
    """`_differentiate` of log(S(lower) - S(upper)), where S is the upper tail."""
    near = np.minimum(lower, errors.max_lower_bound)
    far = near + width
    if errors.is_symmetric:  # reflected, so that the tail is the smaller one and cannot round to 1
        sign = np.where(near + far < 0, -1.0, 1.0)
        near, far = np.maximum(near, -far), np.maximum(far, -near)
    far = np.minimum(far, np.maximum(near, 0) + MAX_INTERVAL_WIDTH)
    a, b = (_differentiate(z, errors.expand_upper_tail(z, with_derivatives)) for z in (near, far))
    log_ratio = np.minimum(b[0] - a[0], -1e-300)
    fraction = -np.expm1(log_ratio)
    value = a[0] + np.log(fraction)
    if not with_derivatives:
        return [value]
    odds = np.exp(log_ratio) / fraction
    changes = [x - y for x, y in zip(a[1:], b[1:], strict=True)]
    terms = [x + odds * change for x, change in zip(a[1:], changes, strict=True)]
    for k, (i, j) in enumerate([(0, 0), (0, 1), (1, 1)], 2):
        terms[k] -= (odds * changes[i]) * (changes[j] / fraction)
    if errors.is_symmetric:
        terms[0] *= sign
        terms[3] *= sign
    return [value, *terms]


class CensoredFamily(Family):
    """Its default prior is flat, except on the rows with one open bound.

    Each of those has the density f(z)^(1/2) / sigma at its bound: half an exact observation. That
    is Jeffreys' prior in the limit of a level with no events, where a flat prior is improper.
    """

    n_extras = 1
    dispersion_name: str | None = "scale"
    has_closed_form = False
    has_orthogonal_dispersion = False
    errors: ClassVar[ErrorDistribution]
    alternative: ClassVar[str]
    """The family to try when this one's shape does not fit."""

    is_censored = False
    """Whether the outcome was written with `Surv`."""
    scale_unit = 1.0
    """The recorded values' range, if the link leaves them with units."""

    def __init__(self, prior: RowPrior | None = None, link: str | Link | None = None) -> None:
        if prior is not None:
            raise PriorError(
                f"The {self.name} family takes no row prior; got {prior!r}. A prior on the "
                "coefficients goes in coef_prior=."
            )
        super().__init__(None, link)

    @property
    def is_time(self) -> bool:
        """Whether the outcome is positive, and the linear predictor is on its log scale."""
        return isinstance(self.link, Log)

    @property
    def ratio_name(self) -> str | None:
        return "time ratio" if self.is_time else None

    def suggest_remedy(self, check_name: str) -> str | None:
        if check_name == "distribution":
            return f"Try family={self.alternative}"
        return super().suggest_remedy(check_name)

    # The prior

    @property
    def has_row_prior(self) -> bool:
        return self.is_censored and not self.flat

    def describe_prior(self) -> str:
        if not self.is_censored:
            return super().describe_prior()
        return "half an observation at each censoring limit, by leverage (the default)"

    def describe_extra_prior(self) -> str:
        return f"flat on the log of the scale, up to about {SCALE_LIMIT * self.scale_unit:,.3g}"

    def extra_prior(self, extras: Array) -> tuple[PerRow, PerRow, PerRow]:
        # With few events, or only open bounds, the likelihood does not vanish as sigma grows.
        square = np.exp(2 * extras) / (SCALE_LIMIT * self.scale_unit) ** 2
        return -square / 2, -square, 2 * square

    # Reading the outcome

    def read(self, values: Array, weight: PerRow) -> tuple[Array, PerRow]:
        if values.ndim > 1:
            raise DataError("has several columns. For a time and an event, write Surv(time, event)")
        if not equals_scalar(weight, 1):
            raise DataError(
                f"has var_weights=, which the {self.name} family does not take, since its rows "
                "are not averages. Use freq_weights= or sampling_weights="
            )
        if self.is_time:
            require(values > 0, "is not positive", f"A {self.name} outcome must be above zero.")
        return values, weight

    def read_bounds(self, lower: Array, upper: Array) -> tuple[Array, tuple[Array, Array]]:
        """`Rows.y` and `Rows.censoring`, from bounds that are infinite where they are open."""
        require(lower <= upper, "has a lower bound above its upper bound")
        if self.is_time:
            lower = np.where((lower == 0) & (upper > 0) & (upper < np.inf), -np.inf, lower)
        is_left, is_right = lower == -np.inf, upper == np.inf
        y = np.where(is_left, upper, lower)
        require(np.isfinite(y), "has no finite bound", "Correct or remove those rows.")
        with np.errstate(all="ignore"):  # `read` refuses a time that is not positive
            gap = np.where(is_left | is_right, 0, upper - y)
            gap[gap < MIN_RELATIVE_WIDTH * np.abs(y)] = 0
            return y, (1.0 * is_right - is_left, np.log1p(gap / y) if self.is_time else gap)

    def get_bounds(self, rows: Rows) -> tuple[Array, Array]:
        """On the link's scale."""
        y, (side, width) = self.row_mode(rows), rows.censoring or (0.0, 0.0)
        return np.where(side < 0, -np.inf, y), np.where(side > 0, np.inf, y + width)

    def row_mode(self, rows: Rows) -> Array:
        return rows.remember(_log_outcome) if self.is_time else rows.y

    # The likelihood

    def _standardize(self, u: RowParameters, rows: Rows) -> Array:
        return (self.row_mode(rows) - u[0]) * np.exp(-u[1])

    def _expand_subset(
        self, kind: str, z: Array, u: RowParameters, rows: Rows, with_derivatives: bool
    ) -> list[Array]:
        """`_differentiate` of the log probability, for the rows with this kind of censoring."""
        indices, errors = rows.remember(_classify_rows).subsets[kind].indices, self.errors
        z = z.take(indices, -1)
        if kind != "interval":
            expand = errors.expand_upper_tail if kind == "right" else errors.expand_lower_tail
            return _differentiate(z, expand(z, with_derivatives))
        log_scale = u[1].take(indices, -1) if np.shape(u[1])[-1:] > (1,) else u[1]
        # In float32, the two tails of a narrow interval would cancel.
        width = rows.censoring[1][indices] * np.exp(-log_scale, dtype=float)
        terms = _expand_interval(errors, z.astype(float, copy=False), width, with_derivatives)
        return [term.astype(z.dtype, copy=False) for term in terms]

    @staticmethod
    def _compute_factors(rows: Rows, share: PerRow) -> tuple[PerRow, PerRow]:
        """Each row's factor on log f(z), and on -log(sigma)."""
        is_exact, is_one_sided, _ = rows.remember(_classify_rows)
        exact, prior = is_exact * rows.copies, is_one_sided * share
        return exact + prior / 2, exact + prior

    def pieces(self, u: RowParameters, rows: Rows, share: PerRow) -> list[Piece]:
        z, (density, jacobian) = self._standardize(u, rows), self._compute_factors(rows, share)
        pieces = [Piece(self.errors.expand_density(z)[0], density), Piece(u[1], -jacobian)]
        for kind, subset in rows.remember(_classify_rows).subsets.items():
            (values,) = self._expand_subset(kind, z, u, rows, False)
            pieces.append(Piece(values, subset.mask * rows.copies, subset.positions))
        return pieces

    def derivatives(
        self, u: RowParameters, rows: Rows, share: PerRow, second: bool = True
    ) -> tuple[Gradient, Curvature]:
        z, (density, jacobian) = self._standardize(u, rows), self._compute_factors(rows, share)
        used = slice(1, 6 if second else 3)
        terms = [density * t for t in _differentiate(z, self.errors.expand_density(z, True))[used]]
        for kind, (indices, _, _) in rows.remember(_classify_rows).subsets.items():
            copies = rows.copies[indices] if np.ndim(rows.copies) else rows.copies
            parts = self._expand_subset(kind, z, u, rows, True)[used]
            for total, part in zip(terms, parts, strict=True):
                total[..., indices] += part * copies
        factor = -np.exp(-u[1])  # the derivative of z in eta
        gradient = [terms[0] * factor, -terms[1] - jacobian]
        if not second:
            return gradient, []
        return gradient, [[terms[2] * -(factor * factor)], [terms[3] * factor, -terms[4]]]

    def information(self, u: RowParameters, rows: Rows) -> Curvature:
        if not rows.censoring:
            return [[np.exp(-2 * u[1]) + np.zeros_like(u[0])]]
        # The observed one, since it is not recorded when an exact row would have been censored.
        return [[np.maximum(self.derivatives(u, rows.single(), 0.0)[1][0][0], 0)]]

    def compute_reach(self, u: RowParameters, index: int = 0) -> PerRow:
        return np.exp(u[1])

    def initial_extras(self, eta: RowParameters, rows: Rows) -> Array:
        residuals = np.abs(self.row_mode(rows) - eta[0])
        rms = np.sqrt(np.sum(rows.copies * residuals**2) / max(rows.count, 1e-300))
        # Newton's method descends an exponential tail by only one unit of z at a time.
        return np.log([max(rms, residuals.max() / 5, 1e-8 * self.scale_unit)])

    def log_constant(self, rows: Rows) -> PerRow:
        jacobian = self.row_mode(rows) if self.is_time else 0.0
        return rows.remember(_classify_rows).is_exact * (self.errors.log_constant - jacobian)

    def deviance(self, u: RowParameters, rows: Rows) -> Array:
        """As R's `survreg` defines it: the saturated model has the same sigma."""
        rows, scale = rows.single(), np.exp(u[1])
        side, width = rows.censoring or (0.0, 0.0)
        best = np.where(width > 0, self.errors.locate_best_interval(width / scale + 1e-300), 0)
        saturated, fitted = (
            sum_pieces(self.pieces([eta, u[1]], rows, 0.0))
            for eta in (self.row_mode(rows) - best * scale, u[0])
        )
        return np.maximum(2 * (saturated * (side == 0) - fitted), 0)

    # The outcome's distribution, before any censoring

    def compute_log_survival(self, u: RowParameters, values: PerRow) -> Array:
        """log P(link(Y) > values), which may be infinite."""
        z = np.clip((values - u[0]) * np.exp(-u[1]), -1e6, 1e6)
        return self.errors.expand_upper_tail(z)[0]

    def cdf(self, u: RowParameters, rows: Rows) -> tuple[Array, Array]:
        """At the row's two bounds, so that a randomized quantile residual respects censoring."""
        lower, upper = (-np.expm1(self.compute_log_survival(u, b)) for b in self.get_bounds(rows))
        return lower, upper

    def _compute_quantiles(self, u: RowParameters, log_survival: Array) -> Array:
        return self.link.inverse(u[0] + np.exp(u[1]) * self.errors.invert_upper_tail(log_survival))

    def sample(self, rng: np.random.Generator, u: RowParameters, rows: Rows) -> Array:
        return self._compute_quantiles(u, -rng.standard_exponential(u[0].shape))

    def impute_outcomes(self, rng: np.random.Generator, u: RowParameters, rows: Rows) -> Array:
        """Outcomes drawn within each row's bounds."""
        lower, upper = (self.compute_log_survival(u, bound) for bound in self.get_bounds(rows))
        log_survival = lower + np.log1p(rng.random(lower.shape) * np.expm1(upper - lower))
        return self._compute_quantiles(u, np.minimum(log_survival, -1e-300))

    def response_residual(self, u: RowParameters, rows: Rows) -> Array:
        is_exact = rows.remember(_classify_rows).is_exact
        return np.where(is_exact, super().response_residual(u, rows), np.nan)

    def pearson_residual(self, u: RowParameters, rows: Rows) -> Array:
        """The generalized residual: sigma times the score, whose mean is 0 under censoring too."""
        return self.derivatives(u, rows.single(), 0.0, False)[0][0] * np.exp(u[1])
