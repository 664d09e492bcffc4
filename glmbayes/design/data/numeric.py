"""Convert values to doubles: booleans, narrow integers and floats, dates and durations."""

import datetime
from typing import Any, TypeGuard

import numpy as np
import pandas as pd

from ...arrays import Array

type Value = Any
"""What a formula's expression may hold: a Series, an array, a scalar or a caller's object."""

TEMPORAL_SCALARS = (datetime.date, datetime.timedelta, pd.Period)


def get_dtype_kind(values: object) -> str:
    """NumPy's one-letter code for the dtype, or "?" for an object that has none."""
    return getattr(getattr(values, "dtype", None), "kind", "?")


def is_temporal(values: object) -> bool:
    """Whether these are dates, durations or periods."""
    if isinstance(values, list | tuple):
        return bool(values) and all(map(is_temporal, values))
    is_temporal_array = get_dtype_kind(values) in "Mm" or is_period(values)
    return is_temporal_array or isinstance(values, TEMPORAL_SCALARS)


def is_period(values: object) -> bool:
    return isinstance(getattr(values, "dtype", None), pd.PeriodDtype)


def to_temporal(column: pd.Series) -> pd.Series:
    """Dates, durations or periods of any storage, in the one pandas dtype for each."""
    column = column.infer_objects()
    if is_period(column):
        return column
    return (pd.to_datetime(column) if column.dtype.kind == "O" else column).dt.as_unit("us")


def _count_days(values: Value) -> Value:
    """A duration in days, or the days from 1970-01-01 UTC to a date or the start of a period."""
    if np.ndim(values) == 0:
        return float(_count_days([values]).iloc[0])
    column = to_temporal(pd.Series(values))
    if is_period(column):
        column = column.dt.start_time
    if column.dtype.kind == "M":
        column = column - pd.Timestamp(0, unit="s", tz=column.dt.tz)
    return column / pd.Timedelta(days=1)


def to_number(values: Value) -> Value:
    """Times as days, and booleans and integers as doubles, so that + is never OR or overflows."""
    if get_dtype_kind(values) in "biu":
        return values.astype(float)
    return _count_days(values) if is_temporal(values) else values


def is_narrow_float(dtype: object) -> TypeGuard[np.dtype]:
    return isinstance(dtype, np.dtype) and dtype.kind == "f" and dtype.itemsize < 8


def restore_decimals(values: Array, dtype: np.dtype) -> Array:
    """As doubles, with each value that `dtype` holds exactly as the decimal that it was stored for.

    The float32 nearest to 0.2 is 0.20000000298, which would be on the wrong side of `x > 0.2`.
    """
    exact = result = values.astype(float)
    precision = np.finfo(dtype).precision
    with np.errstate(all="ignore"):
        exponent = np.floor(np.log10(np.abs(exact)))
        for digits in (precision + 1, precision):
            scale = 10.0 ** np.maximum(digits - 1 - exponent, 0)  # whole numbers stay as they are
            decimal = np.rint(exact * scale) / scale
            result = np.where(decimal.astype(dtype) == exact, decimal, result)
    return result
