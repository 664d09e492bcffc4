"""Tabulated functions of one variable, and the quantile functions of tabulated densities."""

import numpy as np
from scipy import special

from ...arrays import Array, PerRow, to_float32

CENTRE_INDEX, KNOT_SPACING = 28, 0.16
KNOTS = np.sinh(KNOT_SPACING * np.arange(-CENTRE_INDEX, CENTRE_INDEX + 1))
"""In posterior sds: dense near the mode, and out to 44."""
MAX_DERIVATIVE = 1e4

_HALF_GRID = np.sinh(np.append(np.linspace(0, 8, 121), np.linspace(8.3, 14, 20)))
_QUADRATURE_GRID = np.append(-_HALF_GRID[:0:-1], _HALF_GRID)
_QUADRATURE_WEIGHTS = np.gradient(_QUADRATURE_GRID)


def _approximate_arcsinh(t: Array) -> Array:
    """To absolute precision. NumPy's own uses SIMD instructions only with AVX-512."""
    out = t * t
    out += 1
    np.sqrt(out, out=out)
    out += np.abs(t)
    return np.copysign(np.log(out, out=out), t, out=out)


def clip_derivatives(table: Array) -> Array:
    """Of log densities at `KNOTS`. A huge derivative, or an overflow, stands for zero density."""
    return np.where(np.abs(table) < MAX_DERIVATIVE, table, -MAX_DERIVATIVE * np.sign(KNOTS))


class QuadraticSplines:
    """Functions whose derivatives are linear between `KNOTS`, and beyond the outermost ones."""

    def __init__(self, derivatives: Array, values_at_zero: PerRow = 0.0) -> None:
        """`derivatives` is (function, knot)."""
        self.derivatives, widths = derivatives, np.diff(KNOTS)
        self.second_derivatives, self.values = np.zeros((2, *derivatives.shape))
        self.second_derivatives[:, :-1] = np.diff(derivatives) / widths
        self.values[:, 1:] = np.cumsum((derivatives[:, 1:] + derivatives[:, :-1]) * widths / 2, 1)
        self.values += (values_at_zero - self.values[:, CENTRE_INDEX])[:, None]
        linear = derivatives - self.second_derivatives * KNOTS
        constant = self.values - KNOTS * (derivatives + linear) / 2
        self._coefficients = to_float32(np.array([constant, linear, self.second_derivatives / 2]))
        self._row_offsets = len(KNOTS) * np.arange(len(derivatives))[:, None]

    def evaluate(self, t: Array) -> tuple[Array, Array, Array]:
        """Values and two derivatives, at points with a row for each function."""
        position = _approximate_arcsinh(t)
        position *= 1 / KNOT_SPACING
        position += CENTRE_INDEX
        index = position.clip(0, 2 * CENTRE_INDEX - 1, out=position).astype(np.intp)
        index += self._row_offsets
        values, first, second = (part.take(index, mode="clip") for part in self._coefficients)
        product = np.multiply(second, t, out=position)
        first += product
        values += first * t
        first += product
        second *= 2
        return values, first, second


def _compute_log_densities(remainders: QuadraticSplines) -> Array:
    """On the quadrature grid. Beyond the knots, a tail continues as a power."""
    t = np.clip(_QUADRATURE_GRID, KNOTS[0], KNOTS[-1])
    points = np.tile(to_float32(t), (len(remainders.values), 1))
    values, derivatives, _ = remainders.evaluate(points)
    log_excess = np.log(np.maximum(np.abs(_QUADRATURE_GRID) / KNOTS[-1], 1))
    return values - t**2 / 2 + np.minimum((derivatives - t) * t, -1.5) * log_excess


def tabulate_quantiles(remainders: QuadraticSplines, indices: Array) -> QuadraticSplines:
    """The maps from a standard normal to the log densities `remainders[indices](t) - t^2 / 2`."""
    logs = _compute_log_densities(remainders)[indices]
    logs = (logs - logs[:, len(_QUADRATURE_GRID) // 2, None]).clip(-200, 1)
    masses = np.exp(logs) * _QUADRATURE_WEIGHTS
    totals = masses.sum(1, keepdims=True)
    cdf = (np.cumsum(masses, 1) - masses / 2) / totals
    is_resolved = np.abs(cdf - 0.5) < 0.5 - special.ndtr(-4.5)
    scores = special.ndtri(cdf[is_resolved])
    log_derivatives = (np.log(totals / np.sqrt(2 * np.pi)) - logs)[is_resolved] - scores**2 / 2
    # Each density's scores get a large offset, so that one call interpolates in them all.
    offsets = 1e6 * np.arange(len(logs))
    scores += np.repeat(offsets, is_resolved.sum(1))
    derivatives = np.exp(np.interp(KNOTS + offsets[:, None], scores, log_derivatives))
    medians = np.interp(offsets, scores, np.broadcast_to(_QUADRATURE_GRID, cdf.shape)[is_resolved])
    # With its derivative bounded below, a map passes a boundary and leaves no mass uncovered.
    floor = 0.1 * derivatives[:, CENTRE_INDEX, None]
    return QuadraticSplines(np.maximum(derivatives, floor), medians)
