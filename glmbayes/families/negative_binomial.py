"""Over-dispersed counts."""

import numpy as np
from scipy import special

from ..arrays import Array, PerRow, equals_scalar, multiply
from .base import Gradient, apply_link_chain_rule, expand_root_exponential
from .curvature import Curvature
from .numerics import clipped_exp, compute_log_rising, is_exp_safe, log1p_in_place, softplus
from .poisson import Poisson, draw_poisson
from .rows import Piece, RowParameters, Rows, add_prior_share, find_distinct_rows


class NegativeBinomial(Poisson):
    """Counts with variance mean + alpha * mean^2. R's theta is 1 / alpha.

    The square root of alpha has an Exponential(1) prior, which lets it shrink to the Poisson.

    Args:
        prior: A `Gamma` prior on each row's rate per unit exposure. The default is
            `Gamma(0.5, rate=0)`. A rate of zero would leave the posterior improper, so it is
            then damped by (1 + mean)^-shape.
        link: `"log"`.
    """

    name = "negative binomial"
    links = ("log",)
    n_extras = 1
    dispersion_name = "alpha"
    has_proper_dispersion = True
    dispersion_may_vanish = True

    def describe_extra_prior(self) -> str:
        return "Exponential(1) on the square root of alpha"

    def extra_prior(self, extras: Array) -> tuple[PerRow, PerRow, PerRow]:
        return expand_root_exponential(extras)

    def initial_extras(self, eta: RowParameters, rows: Rows) -> Array:
        mean = self.mean(eta, rows)
        excess = np.sum(rows.copies * ((rows.y - mean) ** 2 - mean / rows.weight))
        return np.log([np.clip(excess / np.sum(rows.copies * mean**2 / rows.weight), 0.02, 2)])

    def _compute_log_mean(self, u: RowParameters, rows: Rows) -> Array:
        log_rate = self.link.log_mean(u[0])
        return log_rate if equals_scalar(rows.exposure, 1) else log_rate + np.log(rows.exposure)

    @staticmethod
    def _compute_prior_factors(rows: Rows, share: PerRow) -> tuple[PerRow, PerRow]:
        """The log prior's factors on -log(1 + mean) and on -mean; each is 0.0 if absent."""
        shape, rate = rows.prior
        if equals_scalar(share, 0):
            return 0.0, 0.0
        if equals_scalar(rate, 0):
            return share * shape, 0.0
        damping = share * shape * (rate == 0) if isinstance(rate, np.ndarray) else 0.0
        return damping, share * rate / rows.exposure

    def pieces(self, u: RowParameters, rows: Rows, share: PerRow) -> list[Piece]:
        log_mean, log_alpha = self._compute_log_mean(u, rows), u[1]
        weight = multiply(rows.weight, rows.copies)
        events = multiply(rows.y, weight)
        (log_rising,), index = _tabulate_log_rising(rows, log_alpha, order=0)
        log_term = softplus(log_mean + log_alpha)
        pieces = [
            Piece(log_mean, add_prior_share(events, share, rows.prior[0])),
            Piece(log_term, -events),
            Piece(log_term * np.exp(-log_alpha), -weight),
            Piece(log_rising, rows.copies, index),
        ]
        damping, decay = self._compute_prior_factors(rows, share)
        if not equals_scalar(damping, 0):
            pieces.append(Piece(softplus(log_mean), -damping))
        if not equals_scalar(decay, 0):
            pieces.append(Piece(np.exp(log_mean), -decay))
        return pieces

    def derivatives(
        self, u: RowParameters, rows: Rows, share: PerRow, second: bool = True
    ) -> tuple[Gradient, Curvature]:
        log_mean = self._compute_log_mean(u, rows)
        is_safe = is_exp_safe(log_mean)
        mean, alpha = np.exp(log_mean) if is_safe else clipped_exp(log_mean), np.exp(u[1])
        weight = multiply(rows.weight, rows.copies)
        tables, index = _tabulate_log_rising(rows, u[1], order=1 + second)
        log_rising = [table.astype(mean.dtype).take(index, -1) for table in tables[1:]]
        log_rising = [multiply(values, rows.copies) for values in log_rising]
        odds = alpha * mean
        # An outlying row has so small a penalty here that its mean can exceed the clip.
        log_term = log1p_in_place(odds.copy()) if is_safe else softplus(log_mean + u[1])
        log_term *= weight / alpha
        shrinkage = 1 / (1 + odds)
        shrunk_mean = multiply(mean * shrinkage, weight)
        score = multiply(rows.y, weight) * shrinkage - shrunk_mean
        eta_curvature = (1 + alpha * rows.y) * shrunk_mean
        alpha_gradient = log_term - eta_curvature + log_rising[0]
        gradient = [add_prior_share(score, share, rows.prior[0]), alpha_gradient]
        curvature = []
        if second:
            eta_curvature *= shrinkage
            alpha_curvature = log_term - 2 * shrunk_mean + eta_curvature - log_rising[1]
            curvature = [[eta_curvature], [score * (odds * shrinkage), alpha_curvature]]
        damping, decay = self._compute_prior_factors(rows, share)
        if not equals_scalar(damping, 0):
            damping_ratio = 1 / (1 + mean)
            damped = damping * (mean * damping_ratio)
            gradient[0] -= damped
            if second:
                eta_curvature += damped * damping_ratio
        if not equals_scalar(decay, 0):
            gradient[0] -= mean * decay
            eta_curvature += mean * decay
        return apply_link_chain_rule(self.link, u[0], gradient, curvature)

    def information(self, u: RowParameters, rows: Rows) -> Curvature:
        mean = clipped_exp(self._compute_log_mean(u, rows))
        return [[rows.weight * self.link.slopes(u[0])[0] ** 2 * mean / (1 + np.exp(u[1]) * mean)]]

    def dispersion_pull(self, u: RowParameters, rows: Rows) -> PerRow:
        mean = clipped_exp(self._compute_log_mean(u, rows))
        odds = np.exp(u[1]) * np.maximum(mean, rows.y - 1 / rows.weight)
        return odds / (1 + odds)

    def compute_log_zero_probability(self, u: RowParameters, rows: Rows) -> Array:
        return softplus(self._compute_log_mean(u, rows) + u[1]) * -np.exp(-u[1])

    def row_posterior(self, rows: Rows) -> None:
        return None

    def log_constant(self, rows: Rows) -> PerRow:
        events = rows.weight * rows.y
        return events * np.log(rows.weight) - special.gammaln(events + 1)

    def variance(self, u: RowParameters, rows: Rows) -> Array:
        mean = self.mean(u, rows)
        return mean * (1 + np.exp(u[1]) * mean) / rows.weight

    def deviance(self, u: RowParameters, rows: Rows) -> Array:
        y, log_mean, alpha = rows.y, self._compute_log_mean(u, rows), np.exp(u[1])
        ratio = np.log1p(alpha * y) - softplus(log_mean + u[1])
        return 2 * rows.weight * (y * (np.log(y + (y == 0)) - log_mean) - (y + 1 / alpha) * ratio)

    def sample(self, rng: np.random.Generator, u: RowParameters, rows: Rows) -> Array:
        alpha, mean = np.exp(u[1]), self.mean(u, rows)
        frailty = rng.standard_gamma(rows.weight / alpha, mean.shape)
        return draw_poisson(rng, frailty * alpha * mean) / rows.weight

    def cdf(self, u: RowParameters, rows: Rows) -> tuple[Array, Array]:
        events, size = np.rint(rows.weight * rows.y), rows.weight * np.exp(-u[1])
        p = special.expit(self._compute_log_mean(u, rows) + u[1])
        cumulative = 1 - special.betainc(events + 1, size, p)
        mass = np.exp(self.log_likelihood(u, rows))
        return np.where(events > 0, np.maximum(cumulative - mass, 0), 0.0), cumulative


def _find_distinct_counts(rows: Rows) -> tuple[Array, Array, Array, bool]:
    """Distinct events and weights, each row's index, and whether to use the recurrence."""
    (y, weight), index = find_distinct_rows(rows.y, rows.weight)
    is_unweighted_integer = equals_scalar(rows.weight, 1) and np.array_equal(y, np.rint(y))
    if is_unweighted_integer and y.max(initial=0) <= 8 * len(y):
        return y.astype(np.intp), weight, index, True
    # One shared weight stays a number, so that functions of the size alone are evaluated once.
    return y * weight.astype(float), weight if np.ndim(rows.weight) else rows.weight, index, False


def _tabulate_log_rising(rows: Rows, log_alpha: Array, order: int) -> tuple[list[Array], Array]:
    """log[(1 + alpha) (1 + 2 alpha) ... (1 + (y - 1) alpha)], and its derivatives in log(alpha).

    They are tabulated over the distinct rows; the second result is each row's index.
    """
    alpha = np.exp(log_alpha, dtype=float)
    if alpha.shape[-1] > 1:  # each row has its own
        tables = compute_log_rising(rows.y * np.float64(rows.weight), rows.weight / alpha, order)
        return tables, np.arange(len(rows.y))
    events, weight, index, use_recurrence = rows.remember(_find_distinct_counts)
    if not use_recurrence:
        return compute_log_rising(events, weight / alpha, order), index
    steps = alpha * np.maximum(np.arange(-1.0, events.max(initial=0)), 0)
    terms = [np.log1p(steps), *(steps / (1 + steps) ** k for k in range(1, order + 1))]
    return [term.cumsum(-1).take(events, -1) for term in terms], index
