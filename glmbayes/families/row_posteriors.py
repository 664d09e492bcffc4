"""Each row's own conjugate posterior on the link scale, which the closed form projects."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from ..arrays import Array, PerRow
from .links import MeanLink, ProbabilityLink
from .rows import find_distinct_rows

# Gauss-Hermite quadrature; a quantile function is smooth in the normal score.
_SCORES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(24)
_LOWER_TAILS, _UPPER_TAILS = special.ndtr([_SCORES[:, None], -_SCORES[:, None]])


class Moments(NamedTuple):
    """Of m row parameters on n rows. An infinite variance rules out the normal limit."""

    mean: Array  # (m, n)
    covariance: Array  # (m, m, n)
    skewness: Array  # (n,), signed where m is 1


class RowPosterior(ABC):
    @abstractmethod
    def draw(self, rng: np.random.Generator, size: int) -> Array:
        """Independent draws, shaped (m, size, n)."""

    @abstractmethod
    def moments(self) -> Moments: ...


def draw_log_gamma(rng: np.random.Generator, shape: Array, size: int) -> Array:
    """Logs of Gamma(shape) draws. A small shape would underflow, so it is raised by one first."""
    is_small = shape < 1
    logs = np.log(rng.standard_gamma(shape + is_small, (size, len(shape))))
    if is_small.any():
        logs[:, is_small] -= rng.standard_exponential((size, is_small.sum())) / shape[is_small]
    return logs


def _integrate_moments(values: Array, index: Array | slice) -> Moments:
    """From the quantiles at `_LOWER_TAILS`, one to a row."""
    weights = _WEIGHTS / _WEIGHTS.sum()
    mean = weights @ values
    centred = values - mean
    squares = centred * centred
    variance = weights @ squares
    skewness = weights @ (squares * centred) / variance**1.5
    return Moments(mean[None, index], variance[None, None, index], skewness[index])


def _compute_log_beta_quantile(a: Array, b: Array, level: Array) -> Array:
    leading_term = (np.log(level * a) + special.betaln(a, b)) / a  # exact where betaincinv is 0
    return np.where(leading_term < -100, leading_term, np.log(special.betaincinv(a, b, level)))


@dataclass(frozen=True)
class BetaRows(RowPosterior):
    a: Array
    b: Array
    link: ProbabilityLink

    def draw(self, rng: np.random.Generator, size: int) -> Array:
        logit = draw_log_gamma(rng, self.a, size) - draw_log_gamma(rng, self.b, size)
        return self.link.from_logit(logit)[None]

    def moments(self) -> Moments:
        (a, b), index = find_distinct_rows(self.a, self.b)
        log_p = _compute_log_beta_quantile(a, b, _LOWER_TAILS)
        log_q = _compute_log_beta_quantile(b, a, _UPPER_TAILS)
        moments = _integrate_moments(self.link.from_logit(log_p - log_q), index)
        if not self.link.has_moments:
            moments.covariance[..., np.minimum(self.a, self.b) <= 4] = np.inf
        return moments


@dataclass(frozen=True)
class GammaRows(RowPosterior):
    shape: Array
    rate: PerRow
    link: MeanLink

    def draw(self, rng: np.random.Generator, size: int) -> Array:
        logs = draw_log_gamma(rng, self.shape, size) - np.log(self.rate)
        return self.link.from_log_mean(logs)[None]

    def moments(self) -> Moments:
        (shape,), index = find_distinct_rows(self.shape)
        lower = special.gammaincinv(shape, _LOWER_TAILS)
        quantile = np.where(_LOWER_TAILS < 0.5, lower, special.gammainccinv(shape, _UPPER_TAILS))
        leading_term = (np.log(_LOWER_TAILS) + special.gammaln(shape + 1)) / shape
        logs = np.where(leading_term < -100, leading_term, np.log(quantile))
        if np.ndim(self.rate):
            row_values = self.link.from_log_mean(logs[:, index] - np.log(self.rate))
            return _integrate_moments(row_values, slice(None))
        return _integrate_moments(self.link.from_log_mean(logs - np.log(self.rate)), index)


@dataclass(frozen=True)
class StudentRows(RowPosterior):
    df: float
    location: Array
    scale: Array

    def draw(self, rng: np.random.Generator, size: int) -> Array:
        return self.location + self.scale * rng.standard_t(self.df, (1, size, len(self.location)))

    def moments(self) -> Moments:
        # With 3 or fewer degrees of freedom a sum approaches the normal too slowly to use.
        inflation = self.df / (self.df - 2) if self.df > 3 else np.inf
        variance = inflation * self.scale**2
        return Moments(self.location[None], variance[None, None], np.zeros(len(self.location)))
