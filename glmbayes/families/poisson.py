"""Counts of events in an exposure."""

from typing import ClassVar

import numpy as np
from scipy import special

from ..arrays import Array, PerRow, multiply
from ..errors import PriorError
from ..priors import Gamma
from .base import (
    DISPERSION_REMEDY,
    Family,
    Gradient,
    apply_link_chain_rule,
    is_integer_valued,
    require,
)
from .curvature import Curvature
from .links import Link
from .row_posteriors import GammaRows, RowPosterior
from .rows import Piece, RowParameters, Rows, add_prior_share

_JEFFREYS = Gamma(0.5, rate=0)


class Poisson(Family):
    """Counts whose variance equals their mean.

    Args:
        prior: A `Gamma` prior on each row's rate per unit exposure. The default,
            `Gamma(0.5, rate=0)`, makes the posterior mode Firth's estimate. Under the square root
            link it is `Gamma(1, rate=0)`, which likewise adds half an event.
        link: `"log"` or `"sqrt"`.
    """

    name = "Poisson"
    links: ClassVar[tuple[str, ...]] = ("log", "sqrt")
    prior_type = Gamma
    prior_subject = "rate"
    takes_exposure = True
    discrete = True
    models_risk = False
    """Whether the outcome is 0 or 1, and the likelihood only an estimating equation (Zou 2004)."""

    def __init__(self, prior: Gamma | None = None, link: str | Link | None = None) -> None:
        super().__init__(prior, link)
        min_shape = 1 - self.link.jacobian_power
        if prior is not None and not isinstance(prior.shape, str) and prior.shape < min_shape:
            raise PriorError(
                f"With the {self.link.name} link, a Gamma shape below {min_shape:g} has infinite "
                "density at a rate of zero. Raise the shape, or use the log link."
            )

    def default_prior(self) -> Gamma:
        # Under the square root link, Jeffreys' prior is flat and lets the mode reach a rate of
        # zero. Half an event, as under the log link, keeps it positive.
        shape = 1.5 - self.link.jacobian_power
        return Gamma(shape, rate=0) if shape > 0.5 else _JEFFREYS

    @property
    def default_prior_strength(self) -> float | None:
        # The slopes are calibrated as they are. Under the log link, the level is not.
        return 1.0 if self.canonical else None

    @property
    def ratio_name(self) -> str | None:
        return self.link.ratio_name and ("risk ratio" if self.models_risk else "rate ratio")

    def suggest_remedy(self, check_name: str) -> str | None:
        count = f"{type(self).__name__}()"
        return {
            "dispersion": DISPERSION_REMEDY if self.n_extras else "Try family=NegativeBinomial()",
            "zeros": f"Try family=ZeroInflated({count}) or Hurdle({count})",
            "low zeros": f"Try family=Hurdle({count})",
        }.get(check_name)

    def read(self, values: Array, weight: PerRow) -> tuple[Array, PerRow]:
        values, weight = super().read(values, weight)
        require(values >= 0, "is negative", "A count must be zero or more.")
        if not np.array_equal(values, np.rint(values)):
            require(
                is_integer_valued(values) | is_integer_valued(values * weight),
                "is not a whole number",
                "Model the count itself, and give what it was divided by as exposure=.",
            )
        return values, weight

    def _compute_totals(self, rows: Rows, share: PerRow) -> tuple[Array, PerRow]:
        """The factors of log(rate) and of -rate, with the prior's share added as pseudo-data."""
        shape, rate = rows.prior
        weight = multiply(rows.weight, rows.copies)
        prior_events = shape - 1 + self.link.jacobian_power
        events = add_prior_share(multiply(rows.y, weight), share, prior_events)
        if self.link.bounded:  # a weak log barrier keeps the mode off the link's boundary
            events = np.maximum(events, 1e-3 * share)
        return events, add_prior_share(multiply(rows.exposure, weight), share, rate)

    def pieces(self, u: RowParameters, rows: Rows, share: PerRow) -> list[Piece]:
        events, exposure = self._compute_totals(rows, share)
        log_rate = self.link.log_mean(u[0])
        return [Piece(log_rate, events), Piece(np.exp(log_rate), -exposure)]

    def derivatives(
        self, u: RowParameters, rows: Rows, share: PerRow, second: bool = True
    ) -> tuple[Gradient, Curvature]:
        events, exposure = self._compute_totals(rows, share)
        expected = multiply(self.link.inverse(u[0]), exposure)
        curvature = [[expected]] if second else []
        return apply_link_chain_rule(self.link, u[0], [events - expected], curvature)

    def information(self, u: RowParameters, rows: Rows) -> Curvature:
        return [[rows.weight * self.link.slopes(u[0])[0] ** 2 * self.mean(u, rows)]]

    @property
    def canonical(self) -> bool:
        return self.link.name == "log" and not self.n_extras

    def _update_prior(self, rows: Rows) -> tuple[Array, PerRow]:
        shape, rate = rows.prior
        return rows.weight * rows.y + shape, rows.weight * rows.exposure + rate

    def row_mode(self, rows: Rows) -> Array:
        shape, rate = self._update_prior(rows)
        return self.link.from_log_mean(np.log((shape - (1 - self.link.jacobian_power)) / rate))

    def row_posterior(self, rows: Rows) -> RowPosterior | None:
        return GammaRows(*self._update_prior(rows), self.link)

    def row_covariance(self, rows: Rows) -> Array:
        # Bounded away from zero, where the square root link has its mode and finite curvature.
        shape, rate = self._update_prior(rows)
        events = np.maximum(shape - (1 - self.link.jacobian_power), 1e-12)
        derivative = self.link.slopes(self.link.from_log_mean(np.log(events / rate)))[0]
        return 1 / (events * derivative**2)[None, None]

    def compute_log_zero_probability(self, u: RowParameters, rows: Rows) -> Array:
        return -self.mean(u, rows)

    def log_constant(self, rows: Rows) -> PerRow:
        events = rows.weight * rows.y
        return events * np.log(rows.weight * rows.exposure) - special.gammaln(events + 1)

    def variance(self, u: RowParameters, rows: Rows) -> Array:
        return self.mean(u, rows) / rows.weight

    def deviance(self, u: RowParameters, rows: Rows) -> Array:
        y, log_mean = rows.y, self.link.log_mean(u[0]) + np.log(rows.exposure)
        return 2 * rows.weight * (y * (np.log(y + (y == 0)) - log_mean) - y + np.exp(log_mean))

    def sample(self, rng: np.random.Generator, u: RowParameters, rows: Rows) -> Array:
        mean = self.mean(u, rows)
        if self.models_risk:
            return (rng.random(mean.shape) < mean).astype(float)
        return draw_poisson(rng, rows.weight * mean) / rows.weight

    def cdf(self, u: RowParameters, rows: Rows) -> tuple[Array, Array]:
        events, expected = np.rint(rows.weight * rows.y), rows.weight * self.mean(u, rows)
        if self.models_risk:
            failure = np.maximum(1 - expected, 0)
            return np.where(events > 0, failure, 0.0), np.where(events > 0, 1.0, failure)
        cumulative = special.gammaincc(events + 1, expected)
        mass = np.exp(events * np.log(expected + 1e-300) - expected - special.gammaln(events + 1))
        return np.where(events > 0, np.maximum(cumulative - mass, 0), 0.0), cumulative


def draw_poisson(rng: np.random.Generator, expected: Array) -> Array:
    """Poisson draws. A mean past the generator's range has negligible noise; NaN stays NaN."""
    is_in_range = expected < 1e15
    return np.where(is_in_range, rng.poisson(np.where(is_in_range, expected, 0)), expected)
