"""Link functions. Both tails of a probability are carried as logs, so neither rounds away."""

import math
from abc import ABC, abstractmethod

import numpy as np
from scipy import special

from ..arrays import Array, PerRow
from .numerics import clipped_exp, log1mexp, log1p_in_place, scaled_normal_tail, softplus

_SQRT_2PI = math.sqrt(2 * math.pi)
_LOG_SQRT_2PI = math.log(_SQRT_2PI)


class Link(ABC):
    """Maps a linear predictor to a mean."""

    name: str
    ratio_name: str | None = None
    """What an exponentiated coefficient is called, where it has a meaning."""
    bounded = False
    """Whether only linear predictors strictly within `bounds` are valid."""
    bounds = (0.0, math.inf)
    has_moments = True
    """Whether a Beta variable has a finite variance on this link's scale."""
    width = 1.0
    """The scale on which the inverse link curves, relative to the logistic."""

    @property
    def is_plain(self) -> bool:
        """Whether it has neither a boundary nor power-law tails."""
        return self.has_moments and not self.bounded

    @abstractmethod
    def inverse(self, eta: Array) -> Array:
        """The mean."""

    def reach(self, eta: Array) -> PerRow:
        """How far `eta` can move before the log density's curvature changes materially."""
        return 1.0

    def compute_margin(self, eta: Array) -> Array:
        """The distance to the nearer of `bounds`, which is negative outside them."""
        return np.minimum(eta - self.bounds[0], self.bounds[1] - eta)

    def __repr__(self) -> str:
        return repr(self.name)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(self.name)


class Identity(Link):
    name = "identity"

    def inverse(self, eta: Array) -> Array:
        return eta

    def reach(self, eta: Array) -> PerRow:
        return np.inf


class ProbabilityLink(Link):
    """A link whose inverse is a distribution function F, with density f."""

    @abstractmethod
    def log_tails(self, eta: Array) -> tuple[Array, Array]:
        """log F and log(1 - F)."""

    @abstractmethod
    def log_density(self, eta: Array) -> Array:
        """log f."""

    @abstractmethod
    def density_slopes(self, eta: Array) -> tuple[Array, PerRow]:
        """The first and second derivatives of log f."""

    @abstractmethod
    def from_logit(self, logit: Array) -> Array:
        """The linear predictor of the probability with this logit."""

    def inverse(self, eta: Array) -> Array:
        return self.tails(eta)[0]

    def tails(self, eta: Array) -> tuple[Array, Array]:
        """F and 1 - F, each to its own relative precision."""
        lower, upper = self.log_tails(eta)
        return np.exp(lower), np.exp(upper)

    def hazards(self, eta: Array) -> tuple[Array, Array]:
        """f / F and f / (1 - F)."""
        log_f = self.log_density(eta)
        lower, upper = self.log_tails(eta)
        return np.exp(log_f - lower), np.exp(log_f - upper)

    def reach(self, eta: Array) -> PerRow:
        # Far in a tail, the curvature is negligible until the predictor has about halved.
        return (np.abs(eta) / 2 - 5 * self.width).clip(self.width, np.inf)


class Logit(ProbabilityLink):
    name = "logit"
    ratio_name = "odds ratio"

    def log_tails(self, eta: Array) -> tuple[Array, Array]:
        shared_term = log1p_in_place(np.exp(-np.abs(eta)))
        return np.minimum(eta, 0) - shared_term, np.minimum(-eta, 0) - shared_term

    def tails(self, eta: Array) -> tuple[Array, Array]:
        return self.hazards(eta)[::-1]

    def log_density(self, eta: Array) -> Array:
        return eta - 2 * softplus(eta)

    def density_slopes(self, eta: Array) -> tuple[Array, PerRow]:
        q, p = self.hazards(eta)
        return q - p, -2 * p * q

    def from_logit(self, logit: Array) -> Array:
        return logit

    def hazards(self, eta: Array) -> tuple[Array, Array]:
        odds = clipped_exp(eta)
        q = 1 / (odds + 1)
        return q, odds * q


class Probit(ProbabilityLink):
    name = "probit"
    width = 0.6

    def log_tails(self, eta: Array) -> tuple[Array, Array]:
        scaled, exponent = scaled_normal_tail(np.abs(eta)), eta * eta * -0.5
        larger = log1p_in_place(-np.exp(exponent) * scaled)
        return _order_tails(eta, exponent + np.log(scaled), larger)

    def hazards(self, eta: Array) -> tuple[Array, Array]:
        mills_ratio = scaled_normal_tail(np.abs(eta)) * _SQRT_2PI
        density = np.exp(self.log_density(eta))
        return _order_tails(eta, 1 / mills_ratio, density / (1 - density * mills_ratio))

    def log_density(self, eta: Array) -> Array:
        return eta * eta * -0.5 - _LOG_SQRT_2PI

    def density_slopes(self, eta: Array) -> tuple[Array, PerRow]:
        return -eta, -1.0

    def from_logit(self, logit: Array) -> Array:
        return -np.sign(logit) * special.ndtri_exp(-softplus(np.abs(logit)))


def _order_tails(eta: Array, smaller: Array, larger: Array) -> tuple[Array, Array]:
    """Values for the smaller and larger tail, as those for the lower and upper.

    Arithmetic is much faster than `np.where`, and exact while `smaller` is larger in magnitude.
    """
    excess = smaller - larger
    lower_excess = (eta < 0).astype(excess.dtype) * excess
    return lower_excess + larger, excess - lower_excess + larger


class CLogLog(ProbabilityLink):
    name = "cloglog"
    ratio_name = "hazard ratio"

    @staticmethod
    def _compute_hazard(eta: Array) -> Array:
        # Beyond these bounds the tails are exactly linear, or smaller than any float.
        return np.exp(eta.clip(-60, 30))

    def log_tails(self, eta: Array) -> tuple[Array, Array]:
        upper = -self._compute_hazard(eta)
        return log1mexp(upper) + np.minimum(eta + 60, 0), upper

    def log_density(self, eta: Array) -> Array:
        return np.minimum(eta, 30) - self._compute_hazard(eta)

    def density_slopes(self, eta: Array) -> tuple[Array, PerRow]:
        hazard = self._compute_hazard(eta)
        return 1 - hazard, -hazard

    def from_logit(self, logit: Array) -> Array:
        return np.log(softplus(np.maximum(logit, -60))) + np.minimum(logit + 60, 0)

    def hazards(self, eta: Array) -> tuple[Array, Array]:
        hazard = self._compute_hazard(eta)
        return hazard * np.exp(-hazard) / -np.expm1(-hazard), hazard


class LogLog(ProbabilityLink):
    """F(eta) = exp(-exp(-eta)), the reflection of the complementary log-log."""

    name = "loglog"
    _reflection = CLogLog()

    def log_tails(self, eta: Array) -> tuple[Array, Array]:
        return self._reflection.log_tails(-eta)[::-1]

    def log_density(self, eta: Array) -> Array:
        return self._reflection.log_density(-eta)

    def density_slopes(self, eta: Array) -> tuple[Array, PerRow]:
        first, second = self._reflection.density_slopes(-eta)
        return -first, second

    def from_logit(self, logit: Array) -> Array:
        return -self._reflection.from_logit(-logit)

    def hazards(self, eta: Array) -> tuple[Array, Array]:
        return self._reflection.hazards(-eta)[::-1]


class Cauchit(ProbabilityLink):
    name = "cauchit"
    width = 0.6
    has_moments = False

    @staticmethod
    def _compute_angles(eta: Array) -> tuple[Array, Array]:
        """Pi times each tail, from the one arctangent that is accurate for large |eta|."""
        smaller = np.arctan(1 / np.maximum(np.abs(eta), 1e-30))
        excess = np.pi - 2 * smaller
        above = excess * (eta > 0)
        return smaller + above, smaller + (excess - above)

    def log_tails(self, eta: Array) -> tuple[Array, Array]:
        lower, upper = self._compute_angles(eta)
        return np.log(lower / np.pi), np.log(upper / np.pi)

    def log_density(self, eta: Array) -> Array:
        return -np.log(np.pi * (1 + eta * eta))

    def density_slopes(self, eta: Array) -> tuple[Array, PerRow]:
        kernel = 1 / (1 + eta * eta)
        return -2 * eta * kernel, 2 * kernel * (1 - 2 * kernel)

    def hazards(self, eta: Array) -> tuple[Array, Array]:
        denominator, (lower, upper) = 1 + eta * eta, self._compute_angles(eta)
        return 1 / (denominator * lower), 1 / (denominator * upper)

    def from_logit(self, logit: Array) -> Array:
        return np.sign(logit) / np.tan(np.pi * special.expit(-np.abs(logit)))

    def reach(self, eta: Array) -> PerRow:
        return np.maximum(self.width, np.abs(eta) / 3)


class RiskLink(ProbabilityLink):
    """A link that reaches a probability of 0 or 1 at a finite predictor.

    Beyond it the likelihood is NaN, and a predicted probability stays at 0 or 1.
    """

    bounded = True
    jacobian_power: float
    """The density f is the probability to this power."""

    def log_density(self, eta: Array) -> Array:
        return self.jacobian_power * eta

    def density_slopes(self, eta: Array) -> tuple[Array, PerRow]:
        return np.full_like(eta, self.jacobian_power), 0.0

    def reach(self, eta: Array) -> PerRow:
        return np.minimum(np.abs(self.compute_margin(eta)) / 2, 1)


class LogRisk(RiskLink):
    name = "log"
    ratio_name = "risk ratio"
    bounds = (-math.inf, 0.0)
    jacobian_power = 1.0

    def log_tails(self, eta: Array) -> tuple[Array, Array]:
        return eta, log1mexp(eta)

    def tails(self, eta: Array) -> tuple[Array, Array]:
        eta = np.minimum(eta, 0)
        return np.exp(eta), -np.expm1(eta)

    def hazards(self, eta: Array) -> tuple[Array, Array]:
        return np.ones_like(eta), np.exp(eta) / -np.expm1(eta)

    def from_logit(self, logit: Array) -> Array:
        return -np.logaddexp(0, -logit)


class IdentityRisk(RiskLink):
    name = "identity"
    bounds = (0.0, 1.0)
    jacobian_power = 0.0

    def log_tails(self, eta: Array) -> tuple[Array, Array]:
        return np.log(eta), np.log(1 - eta)

    def tails(self, eta: Array) -> tuple[Array, Array]:
        eta = eta.clip(0, 1)
        return eta, 1 - eta

    def hazards(self, eta: Array) -> tuple[Array, Array]:
        return 1 / eta, 1 / (1 - eta)

    def from_logit(self, logit: Array) -> Array:
        return special.expit(logit)


class MeanLink(Link):
    """A link for a positive mean. Families work in log(mean), and the link does the chain rule."""

    jacobian_power: float
    """`abs(d mean / d eta)` is proportional to the mean to this power."""

    @abstractmethod
    def log_mean(self, eta: Array) -> Array:
        """log(mean), or NaN outside the link's range."""

    @abstractmethod
    def from_log_mean(self, log_mean: Array) -> Array:
        """The linear predictor."""

    @abstractmethod
    def slopes(self, eta: Array) -> tuple[PerRow, PerRow]:
        """The first and second derivatives of log(mean)."""

    def inverse(self, eta: Array) -> Array:
        return np.exp(self.log_mean(eta))


class Log(MeanLink):
    name = "log"
    ratio_name = "ratio of means"
    jacobian_power = 1.0

    def log_mean(self, eta: Array) -> Array:
        return eta

    def from_log_mean(self, log_mean: Array) -> Array:
        return log_mean

    def slopes(self, eta: Array) -> tuple[PerRow, PerRow]:
        return 1.0, 0.0


class Power(MeanLink):
    """eta = mean ** `exponent`, for positive eta."""

    bounded = True

    def __init__(self, exponent: float, name: str | None = None) -> None:
        self.exponent = float(exponent)
        self.jacobian_power = 1 - self.exponent
        self.name = name or f"power {exponent:g}"

    def log_mean(self, eta: Array) -> Array:
        return np.log(eta) / self.exponent

    def from_log_mean(self, log_mean: Array) -> Array:
        return np.exp(self.exponent * log_mean)

    def slopes(self, eta: Array) -> tuple[PerRow, PerRow]:
        first = 1 / (self.exponent * eta)
        return first, -first / eta

    def reach(self, eta: Array) -> PerRow:
        return np.abs(eta) / 2


_PROBABILITY_LINKS = Logit(), Probit(), CLogLog(), LogLog(), Cauchit()
_MEAN_LINKS = Log(), Power(0.5, "sqrt"), Power(-1, "inverse"), Power(-2, "inverse_squared")
LINKS: dict[str, Link] = {x.name: x for x in (Identity(), *_PROBABILITY_LINKS, *_MEAN_LINKS)}
RISK_LINKS: dict[str, Link] = {link.name: link for link in (LogRisk(), IdentityRisk())}
"""What those two names mean for a probability."""
