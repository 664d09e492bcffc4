"""The one induced distribution that scipy lacks. Importing this module imports scipy.stats."""

from functools import partial

import numpy as np
from scipy import special, stats

from ..arrays import Array


class _SkewLogistic(stats.rv_continuous):
    """The logit of a Beta(a, b) variable, also called the generalized logistic of type IV."""

    def _logpdf(self, x: Array, a: Array, b: Array) -> Array:
        return a * special.log_expit(x) + b * special.log_expit(-x) - special.betaln(a, b)

    def _pdf(self, x: Array, a: Array, b: Array) -> Array:
        return np.exp(self._logpdf(x, a, b))

    def _cdf(self, x: Array, a: Array, b: Array) -> Array:
        # Compute the nearer tail, where the probability has not rounded to 1.
        near, far, point = np.where(x < 0, a, b), np.where(x < 0, b, a), -np.abs(x)
        leading = np.exp(near * np.minimum(point, -100) - np.log(near) - special.betaln(a, b))
        arguments = near, far, special.expit(point)
        tail = np.where(point < -100, leading, special.betainc(*arguments))
        complement = np.where(point < -100, 1 - leading, special.betaincc(*arguments))
        return np.where(x < 0, tail, complement)

    def _sf(self, x: Array, a: Array, b: Array) -> Array:
        return self._cdf(-x, b, a)

    def _ppf(self, q: Array, a: Array, b: Array) -> Array:
        with np.errstate(divide="ignore"):
            log_p, log_q = np.log(special.betaincinv(a, b, q)), np.log(special.betainccinv(b, a, q))
            series_p = (np.log(q * a) + special.betaln(a, b)) / a
            series_q = (np.log1p(-q) + np.log(b) + special.betaln(a, b)) / b
        # Where a quantile underflows, the series' leading term is exact.
        log_p = np.where(series_p < -100, series_p, log_p)
        return log_p - np.where(series_q < -100, series_q, log_q)

    def _isf(self, q: Array, a: Array, b: Array) -> Array:
        return -self._ppf(q, b, a)

    def _rvs(
        self,
        a: Array,
        b: Array,
        size: tuple[int, ...] | None = None,
        random_state: np.random.Generator | None = None,
    ) -> Array:
        log_gamma = partial(stats.loggamma.rvs, size=size, random_state=random_state)
        return log_gamma(a) - log_gamma(b)

    def _stats(self, a: Array, b: Array) -> tuple[Array, Array, Array, Array]:
        mean, variance, third, fourth = (
            special.polygamma(k, a) - (-1) ** k * special.polygamma(k, b) for k in range(4)
        )
        return mean, variance, third / variance**1.5, fourth / variance**2


distribution = _SkewLogistic(name="skew_logistic", shapes="a, b")
