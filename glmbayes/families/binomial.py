"""Binary outcomes, and successes out of trials."""

from collections.abc import Hashable, Iterable
from typing import ClassVar, Self

import numpy as np
from scipy import special

from ..arrays import Array, PerRow, equals_scalar, multiply
from ..errors import DataError, PriorError, format_list
from ..priors import Beta
from .base import DISPERSION_REMEDY, Family, Gradient, is_integer_valued, require
from .curvature import Curvature
from .links import RISK_LINKS, Link, Logit, ProbabilityLink, RiskLink
from .numerics import get_exp_limit, is_exp_safe, unguarded_softplus
from .row_posteriors import BetaRows
from .rows import Piece, RowParameters, Rows, add_prior_share, find_distinct_rows

_EVENTS = {"1", "true", "t", "yes", "y", "success", "positive", "present", "event"}
_NON_EVENTS = {"0", "false", "f", "no", "n", "failure", "negative", "absent", "no event"}
_JEFFREYS = Beta(0.5, 0.5)
_UNBOUNDED_LINKS = "logit", "probit", "cloglog", "loglog", "cauchit"


def _list_event_choices(levels: Iterable[object]) -> str:
    """Both levels are offered, since the wrong one would invert every odds ratio."""
    return " or ".join(f"Binomial(success={level!r})" for level in levels)


class Binomial(Family):
    """A 0/1, boolean or two-label outcome; `cbind(successes, failures)`; or proportions.

    Args:
        prior: A `Beta` prior on each row's probability. The default, `Beta(0.5, 0.5)`, makes
            the posterior mode Firth's estimate. The heavy-tailed cauchit has `Beta(1.5, 1.5)`.
            So that it adds half an event and half a non-event, the log link has
            `Beta(0.5, 1.5)` and the identity link `Beta(1.5, 1.5)`.
        link: `"logit"`, `"probit"`, `"cloglog"`, `"loglog"` or `"cauchit"`; `"log"` for risk
            ratios, or `"identity"` for risk differences.
        success: The label or value that counts as the event.
    """

    name = "binomial"
    links: ClassVar[tuple[str, ...]] = (*_UNBOUNDED_LINKS, *RISK_LINKS)
    prior_type = Beta
    prior_subject = "probability"
    discrete = True

    def __init__(
        self, prior: Beta | None = None, link: str | Link | None = None, success: Hashable = None
    ) -> None:
        super().__init__(prior, link)
        self.success = success
        self.event: Hashable = None
        if prior is not None and isinstance(self.link, RiskLink):
            shapes = ("a", prior.a, 1 - self.link.jacobian_power), ("b", prior.b, 1)
            for name, shape, min_shape in shapes:
                if not isinstance(shape, str) and shape < min_shape:
                    raise PriorError(
                        f"With the {self.link.name} link, a Beta prior whose {name} is below 1 has "
                        "infinite density on the boundary of the link's range, so the posterior "
                        f"may have no mode. Raise {name}, or use the logit link."
                    )

    def _find_link(self, link: str | Link) -> Link:
        risk_link = RISK_LINKS.get(link.strip().lower()) if isinstance(link, str) else None
        return risk_link or super()._find_link(link)

    def default_prior(self) -> Beta:
        if isinstance(self.link, RiskLink):  # Jeffreys' prior is infinite on the boundary
            return Beta(1.5 - self.link.jacobian_power, 1.5)
        # On a heavy-tailed scale Jeffreys' prior has no mean, nor would a sparse posterior.
        return _JEFFREYS if self.link.has_moments else Beta(1.5, 1.5)

    @property
    def default_prior_strength(self) -> float | None:
        if self.link.bounded:
            return None
        return 1.85 if self.link.has_moments else 1.5

    def suggest_remedy(self, check_name: str) -> str | None:
        if check_name not in ("dispersion", "zeros"):
            return None
        if self.n_extras:
            return DISPERSION_REMEDY
        return "Try family=BetaBinomial()"

    def reads_labels(self, numeric: bool) -> bool:
        return not numeric or self.success is not None

    def with_levels(self, levels: tuple[Hashable, ...], ordered: bool) -> Self:
        listed = format_list(map(repr, levels))
        if len(levels) > 2:
            raise DataError(
                f"has {len(levels)} values ({listed}), and Binomial needs two. Use "
                "Multinomial or Ordinal, or name one event in the formula, as in "
                f"I(<outcome> == {levels[-1]!r})"
            )
        labels = [str(level).casefold() for level in levels]
        if self.success is not None:
            expected = str(self.success).strip().casefold()
            events = [level for level in levels if level == self.success] or [
                level for level, label in zip(levels, labels, strict=True) if label == expected
            ]
            if not events and not (expected in _EVENTS and set(labels) <= _NON_EVENTS):
                raise DataError(f"has the values {listed}; success={self.success!r} is not one")
            event = events[0] if events else self.success
        elif len(labels) == 1 and labels[0] in _NON_EVENTS:
            event = f"not {levels[0]}"
        elif len(set(labels) & _EVENTS) == 1 and len(set(labels) - _NON_EVENTS) == 1:
            event = levels[[label in _EVENTS for label in labels].index(True)]
        elif ordered and len(levels) == 2:
            event = levels[1]
        else:
            raise DataError(
                f"has the values {listed}, and it is not evident which is the event. "
                f"Say which: {_list_event_choices(levels)}"
            )
        return self.replace(levels=levels, event=event)

    def describe_outcome(self, name: str, counted: bool) -> tuple[str, str]:
        event = f"{name} = {self.event if self.levels else 1}"
        return "Event", f"the first count in {name}" if counted else event

    def read(self, values: Array, weight: PerRow) -> tuple[Array, PerRow]:
        if self.levels:
            is_event = np.array([level == self.event for level in self.levels], dtype=float)
            return is_event[values.astype(np.intp)], weight
        if values.ndim > 1:
            if len(values) != 2:
                raise DataError("must have two columns, as in cbind(successes, failures)")
            remedy = "Write cbind(successes, trials - successes), with successes at most trials."
            require((values >= 0).all(0), "has a negative count", remedy)
            require(is_integer_valued(values).all(0), "has a count that is not a whole number")
            trials = values.sum(0)
            return values[0] / np.maximum(trials, 1), trials * weight
        if (is_binary := (values == 0) | (values == 1)).all():
            return values, weight
        if not (in_range := (values >= 0) & (values <= 1)).all():
            codes = [int(x) if x.is_integer() else x for x in np.unique(values).tolist()]
            remedy = "For counts, write cbind(successes, failures)."
            if len(codes) <= 2:
                remedy = f"For codes, name the event: {_list_event_choices(codes)}. {remedy}"
            require(in_range, "is outside 0 to 1", remedy)
        successes = values * weight
        # A proportion that was saved to three decimals still determines its count.
        is_integer = np.abs(successes - np.rint(successes)) <= np.minimum(5.001e-4 * weight, 0.5)
        problem = "is a proportion that gives no whole number of successes"
        remedy = "Give each row's number of trials as var_weights=."
        require(is_integer | is_binary, problem, remedy)
        return np.where(is_binary, values, np.rint(successes) / np.maximum(weight, 1e-300)), weight

    def _compute_counts(self, rows: Rows, share: PerRow) -> tuple[Array, Array]:
        """Successes and failures, with the prior's share added as pseudo-data."""
        trials = multiply(rows.weight, rows.copies)
        successes = multiply(rows.y, trials)
        a, b = rows.prior
        return add_prior_share(successes, share, a), add_prior_share(trials - successes, share, b)

    def _compute_exponents(self, rows: Rows, share: PerRow) -> tuple[Array, Array, PerRow]:
        """The factors of log F, log(1 - F) and log f in a row's log posterior."""
        successes, failures = self._compute_counts(rows, share)
        if equals_scalar(share, 0):
            return successes, failures, share
        if not isinstance(self.link, RiskLink):
            return successes - share, failures - share, share
        successes = successes - (1 - self.link.jacobian_power) * share
        barrier = 1e-3 * share  # keeps the mode off the boundary under a flat prior
        return np.maximum(successes, barrier), np.maximum(failures - share, barrier), 0.0

    def pieces(self, u: RowParameters, rows: Rows, share: PerRow) -> list[Piece]:
        eta = u[0]
        if type(self.link) is Logit:  # the Jacobian is p(1 - p), so the prior is pseudo-data alone
            successes, failures = self._compute_counts(rows, share)
            is_float64 = eta.dtype == float  # float32 callers validate their results
            if is_exp_safe(eta):
                normaliser = Piece(unguarded_softplus(eta, is_float64), -(successes + failures))
                return [Piece(eta, successes), normaliser]
            # Those two sums would cancel, and lose every digit in float32.
            magnitude = np.abs(eta)
            tail = unguarded_softplus(-magnitude.clip(0, get_exp_limit(eta)), is_float64)
            normaliser = Piece(tail, -(successes + failures))
            linear = Piece(eta - magnitude, successes / 2), Piece(eta + magnitude, failures / -2)
            return [*linear, normaliser]
        successes, failures, share = self._compute_exponents(rows, share)
        pieces = [*map(Piece, self.link.log_tails(eta), (successes, failures), strict=True)]
        if not equals_scalar(share, 0):
            pieces.append(Piece(self.link.log_density(eta), share))
        return pieces

    def derivatives(
        self, u: RowParameters, rows: Rows, share: PerRow, second: bool = True
    ) -> tuple[Gradient, Curvature]:
        if type(self.link) is not Logit:
            successes, failures, share = self._compute_exponents(rows, share)
            lower_hazard, upper_hazard = self.link.hazards(u[0])
            gradient, curvature = compute_link_derivatives(
                successes, failures, lower_hazard, upper_hazard, self.link, u[0], share, second
            )
            return [gradient], [[curvature]] if second else []
        successes, failures = self._compute_counts(rows, share)
        if not second and u[0].dtype == np.float32:
            # Half the work, with errors that are small beside 1 but not beside a tiny 1 - p.
            return [successes - (successes + failures) / (1 + np.exp(-u[0]))], []
        q, p = self.link.hazards(u[0])
        gradient, curvature = compute_logit_derivatives(successes, failures, q, p, second)
        return [gradient], [[curvature]] if second else []

    def information(self, u: RowParameters, rows: Rows) -> Curvature:
        lower_hazard, upper_hazard = self.link.hazards(u[0])
        return [[rows.weight * lower_hazard * upper_hazard]]

    @property
    def canonical(self) -> bool:
        return type(self.link) is Logit

    def row_posterior(self, rows: Rows) -> BetaRows:
        return BetaRows(*self._compute_counts(rows.single(), 1.0), self.link)

    def row_mode(self, rows: Rows) -> Array:
        if isinstance(self.link, RiskLink):
            successes, failures, _ = self._compute_exponents(rows.single(), 1.0)
            return self.link.from_logit(np.log(successes / failures))
        successes, failures = self._compute_counts(rows.single(), 1.0)
        if type(self.link) is Logit:
            return np.log(successes / failures)
        prior, index = find_distinct_rows(successes, failures)
        return self._solve_mode(Rows(np.zeros(len(prior[0])), 0.0, prior=tuple(prior)))[index]

    def _solve_mode(self, rows: Rows) -> Array:
        """The root of Das & Dey's equation 2.7, by Newton's method safeguarded by bisection."""
        eta = self.link.from_logit(np.log(rows.prior[0] / rows.prior[1]))
        direction = np.copysign(1, self.derivatives([eta], rows, 1.0, False)[0][0])
        step = direction * self.link.reach(eta)
        for _ in range(200):
            is_unbracketed = direction * self.derivatives([eta + step], rows, 1.0, False)[0][0] > 0
            if not is_unbracketed.any():
                break
            step[is_unbracketed] *= 2
        low, high = np.minimum(eta, eta + step), np.maximum(eta, eta + step)
        for _ in range(200):
            (gradient,), ((curvature,),) = self.derivatives([eta], rows, 1.0)
            low, high = np.where(gradient > 0, eta, low), np.where(gradient > 0, high, eta)
            newton = eta + gradient / curvature
            next_eta = np.where((newton >= low) & (newton <= high), newton, (low + high) / 2)
            if np.all(np.abs(next_eta - eta) <= 1e-12 * (1 + np.abs(eta))):
                break
            eta = next_eta
        return next_eta

    def log_constant(self, rows: Rows) -> PerRow:
        if np.ndim(rows.weight) == 0 and rows.weight == 1:
            return 0.0
        successes = rows.weight * rows.y
        return -np.log1p(rows.weight) - special.betaln(successes + 1, rows.weight - successes + 1)

    def variance(self, u: RowParameters, rows: Rows) -> Array:
        p, q = self.link.tails(u[0])
        return p * q / rows.weight

    def response_residual(self, u: RowParameters, rows: Rows) -> Array:
        p, q = self.link.tails(u[0])
        return rows.y * q - (1 - rows.y) * p

    def deviance(self, u: RowParameters, rows: Rows) -> Array:
        lower, upper = self.link.log_tails(u[0])
        y, complement = rows.y, 1 - rows.y
        entropy = y * np.log(y + (y == 0)) + complement * np.log(complement + (complement == 0))
        return 2 * rows.weight * (entropy - y * lower - complement * upper)

    @staticmethod
    def _get_trial_counts(rows: Rows) -> PerRow:
        return np.maximum(np.rint(rows.weight), 1)

    def sample(self, rng: np.random.Generator, u: RowParameters, rows: Rows) -> Array:
        probability, trials = self.link.inverse(u[0]), self._get_trial_counts(rows)
        if np.all(trials == 1):
            return (rng.random(probability.shape) < probability).astype(float)
        return rng.binomial(trials.astype(np.int64), probability) / trials

    def cdf(self, u: RowParameters, rows: Rows) -> tuple[Array, Array]:
        failure, trials = self.link.tails(u[0])[1], self._get_trial_counts(rows)
        successes = np.rint(rows.y * trials)
        if np.all(trials == 1):
            return successes * failure, np.maximum(successes, failure)

        def compute_probability_below(count: Array) -> Array:
            a, b = np.maximum(trials - count + 1, 1), np.maximum(count, 1)
            probability = special.betainc(a, b, failure)
            return np.where(count <= 0, 0.0, np.where(count > trials, 1.0, probability))

        return compute_probability_below(successes), compute_probability_below(successes + 1)

    def __repr__(self) -> str:
        success = "" if self.success is None else f", success={self.success!r}"
        return f"{super().__repr__()[:-1]}{success})"


def compute_logit_derivatives(
    successes: Array, failures: Array, q: Array, p: Array, second: bool
) -> tuple[Array, PerRow]:
    """Gradient and curvature of successes log p + failures log q in the logit."""
    return successes * q - failures * p, p * q * (successes + failures) if second else None


def compute_link_derivatives(
    successes: Array,
    failures: Array,
    lower_hazard: Array,
    upper_hazard: Array,
    link: ProbabilityLink,
    eta: Array,
    share: PerRow,
    second: bool,
) -> tuple[Array, PerRow]:
    """The same under any link, with `share` log densities added.

    The hazards are the density over the probabilities of success and failure.
    """
    density_gradient, density_second_derivative = link.density_slopes(eta)
    success_term, failure_term = successes * lower_hazard, failures * upper_hazard
    gradient = add_prior_share(success_term - failure_term, share, density_gradient)
    if not second:
        return gradient, None
    curvature = success_term * (lower_hazard - density_gradient)
    curvature += failure_term * (upper_hazard + density_gradient)
    return gradient, add_prior_share(curvature, share, -density_second_derivative)
