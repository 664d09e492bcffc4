"""Special functions for the samplers' inner loop. Each keeps its argument's precision."""

from functools import cache

import numpy as np
from numpy.lib.introspect import opt_func_info
from scipy import special

from ..arrays import Array, PerRow

_PIVOT = 5.0  # the middle of the range over which the normal tail is interpolated
_VECTOR_LOG1P = any(
    not loop["current"].startswith("baseline")
    for loop in opt_func_info("^log1p$").get("log1p", {}).values()
)
"""NumPy's log1p uses the vector units only with AVX-512. Its log does on most processors."""


def get_exp_limit(x: Array) -> float:
    """Up to here exp is finite, with room to add or scale its values."""
    return 80.0 if x.dtype == np.float32 else 700.0


def is_exp_safe(x: Array) -> bool:
    """Whether exp(x) cannot overflow. Testing is several times cheaper than clipping."""
    return np.maximum.reduce(x, None, initial=0) < get_exp_limit(x)


def clipped_exp(x: Array) -> Array:
    return np.exp(x if is_exp_safe(x) else np.minimum(x, get_exp_limit(x)))


def log1mexp(x: Array) -> Array:
    """log(1 - exp(x)) for x < 0, to absolute precision."""
    return np.log(-np.expm1(x))


def log1p_in_place(x: Array) -> Array:
    """log(1 + x), for finite x > -1."""
    if _VECTOR_LOG1P or x.size < 1000:
        return np.log1p(x, out=x)
    # The log of the rounded sum, and a first-order term for what the rounding lost.
    total = x + 1
    x -= total - 1
    x /= total
    x += np.log(total, out=total)
    return x


def softplus(x: Array) -> Array:
    """log(1 + exp(x))."""
    if not is_exp_safe(x):
        return np.maximum(x, 0) + unguarded_softplus(-np.abs(x))
    return unguarded_softplus(x)


def unguarded_softplus(x: Array, relative: bool = True) -> Array:
    """The same, for x that is known not to overflow; to `relative` precision, or else absolute."""
    return log1p_in_place(np.exp(x)) if relative else np.log(np.exp(x) + 1)


def scaled_normal_tail(z: Array) -> Array:
    """P(Z > z) exp(z^2 / 2) for z >= 0, which never underflows."""
    if z.size < 1200:
        return special.erfcx(z * 0.5**0.5) / 2
    # scipy works one value at a time; a polynomial runs on the processor's vector units.
    leading, *coefficients = _fit_tail_polynomial(9 if z.dtype == np.float32 else 20)
    shifted = z + _PIVOT
    position = 1 - 2 * _PIVOT / shifted
    out = position * leading
    for coefficient in coefficients[:-1]:
        out += coefficient
        out *= position
    return (out + coefficients[-1]) / shifted


@cache
def _fit_tail_polynomial(degree: int) -> list[float]:
    """(z + pivot) times the scaled tail, in powers of (z - pivot) / (z + pivot), highest first."""

    def compute_target(position: PerRow) -> PerRow:
        shifted = 2 * _PIVOT / (1 - position)
        return shifted * special.erfcx((shifted - _PIVOT) * 0.5**0.5) / 2

    chebyshev = np.polynomial.chebyshev
    return chebyshev.cheb2poly(chebyshev.chebinterpolate(compute_target, degree))[::-1].tolist()


def trigamma(x: Array) -> Array:
    if x.size < 200:
        return special.zeta(2, x)
    # Ten steps of the recurrence, then the asymptotic series; scipy takes 15 times as long.
    inverse = 1 / (x + 10)
    bernoulli = [7 / 6, -691 / 2730, 5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6]
    series = 1 + inverse * (0.5 + inverse * np.polyval(bernoulli, inverse * inverse))
    return inverse * series + sum(1 / (x + k) ** 2 for k in range(10))


def compute_log_rising(y: Array, size: Array, order: int) -> list[Array]:
    """log[Gamma(y + size) / (Gamma(size) size^y)], and `order` derivatives in -log(size).

    Differences of log gammas cancel for a large size, where Stirling's series is used.
    """
    is_large, ratio, total = size > 1e3, np.log1p(y / size), y + size
    series = (total - 0.5) * ratio - y - y / (12 * size * total)
    direct = special.gammaln(total) - special.gammaln(size) - y * np.log(size)
    results = [np.where(is_large, series, direct)]
    if order >= 1:
        series = ratio + y / (2 * size * total) + (size**-2 - total**-2) / 12
        first = size * np.where(is_large, series, special.digamma(total) - special.digamma(size))
        results.append(y - first)
    if order >= 2:
        series = -y / (size * total) + (total**-2 - size**-2) / 2 + (total**-3 - size**-3) / 6
        trigamma_difference = np.where(is_large, series, trigamma(total) - trigamma(size))
        results.append(first + size * size * trigamma_difference)
    return results
