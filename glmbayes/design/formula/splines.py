"""Polynomial and spline bases, with R's arguments. Each stores its state for new rows."""

from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS, stateful_transform
from numpy.typing import ArrayLike

from ...arrays import Array
from ..data.numeric import Value, to_number
from .algebra import MAX_COEFFICIENTS

type TransformState = dict[str, Any]
"""Empty at the first call of a transform, which stores its centres, knots or edges there."""

TIED_KNOT_SHIFT = 1 / 8
"""As in R, a quantile knot on a boundary moves this fraction of the way to the next knot."""


def _check_column_count(values: Array, count: object) -> None:
    """With too few distinct values, a basis's last columns would be rounding error."""
    if not isinstance(count, int | np.integer) or count < 1:
        raise ValueError("its degree or df must be a whole number, 1 or more")
    if count > MAX_COEFFICIENTS or all(count >= len(pd.unique(v)) for v in (values[:1000], values)):
        distinct_count = len(pd.unique(values))
        raise ValueError(f"{count} columns are too many for {distinct_count} distinct values")


def _sort_numbers(values: object) -> Array:
    return np.sort(np.asarray(to_number(values), dtype=float), axis=None)


def _place_knots(values: Array, count: int, knots: object, boundary: object) -> list[float]:
    """The boundary knots around the interior ones, which are `knots` or `count` quantiles."""
    low, high = (values.min(), values.max()) if boundary is None else _sort_numbers(boundary)
    if knots is not None:
        interior = _sort_numbers(knots)
    elif count < 0:
        raise ValueError(f"its df must be at least {-count} more")
    else:
        inside = values[(values >= low) & (values <= high)]
        interior = np.quantile(inside, np.linspace(0, 1, count + 2)[1:-1])
        for end in (low, high):
            if len(others := interior[interior != end]):
                nearest = others[np.abs(others - end).argmin()]
                interior[interior == end] += (nearest - end) * TIED_KNOT_SHIFT
    if len(interior) > MAX_COEFFICIENTS:
        raise ValueError(f"{len(interior):,} knots pass the limit of {MAX_COEFFICIENTS:,}")
    if not ((low <= interior) & (interior <= high)).all():
        raise ValueError(f"a knot is outside the range {low:g} to {high:g}")
    return [low, *interior, high]


@stateful_transform
def poly(values: ArrayLike, degree: int = 1, raw: bool = False, *, _state: TransformState) -> Value:
    x = np.asarray(values, dtype=float)
    if not _state:
        _check_column_count(x, degree)
    if raw:
        _state["raw"] = True
        return {power: x**power for power in range(1, degree + 1)}
    return TRANSFORMS["poly"](x, degree, _state=_state)


@stateful_transform
def bs(
    values: ArrayLike,
    df: int | None = None,
    knots: object = None,
    degree: int = 3,
    intercept: bool = False,
    Boundary_knots: object = None,
    *,
    _state: TransformState,
    **options: Value,
) -> Value:
    """R's B-spline basis, which extrapolates its end pieces. `options` are formulaic's."""
    x = np.asarray(values, dtype=float)
    options = {"extrapolation": "extend", "include_intercept": intercept, **options}
    if not _state:
        if df is not None or degree:
            _check_column_count(x, degree if df is None else df)
        if "lower_bound" in options or "upper_bound" in options:
            knots = None if knots is None else _sort_numbers(knots)
            options |= {"df": df, "knots": knots}
        else:
            count = 0 if df is None else df - degree - options["include_intercept"]
            low, *interior, high = _place_knots(x, count, knots, Boundary_knots)
            options |= {"knots": interior, "lower_bound": low, "upper_bound": high}
    return TRANSFORMS["bs"](x, degree=degree, _state=_state, **options)


@stateful_transform
def ns(
    values: ArrayLike,
    df: int | None = None,
    knots: object = None,
    intercept: bool = False,
    Boundary_knots: object = None,
    *,
    _state: TransformState,
) -> dict[int, Array]:
    """R's natural cubic spline basis, which is linear beyond the boundary knots."""
    from scipy.interpolate import BSpline

    x = np.asarray(values, dtype=float)
    if not _state:
        _check_column_count(x, 1 if df is None else df)
        count = 0 if df is None else df - 1 - intercept
        _state["knots"] = _place_knots(x, count, knots, Boundary_knots)
    low, *interior, high = _state["knots"]
    if low in interior or high in interior:
        raise ValueError("a knot falls on the boundary; use fewer, or give knots=")
    padded = np.array([low] * 4 + interior + [high] * 4)
    basis = np.eye(len(padded) - 4)[:, 0 if intercept else 1 :]
    curvature_at_ends = BSpline(padded, basis, 3)([low, high], nu=2)
    spline = BSpline(padded, basis @ np.linalg.qr(curvature_at_ends.T, "complete")[0][:, 2:], 3)
    inside = np.clip(x, low, high)
    columns = spline(inside) + (x - inside)[:, None] * spline(inside, nu=1)
    return dict(enumerate(columns.T, 1))
