"""The functions that a formula may call: formulaic's, and those that R users expect."""

from functools import partial, reduce
from numbers import Real

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

from ...arrays import Array
from ..data.numeric import Value, is_temporal, to_number
from .contrasts import CONTR, build_treatment_contrasts
from .factor_functions import (
    as_character,
    as_numeric,
    cut,
    factor,
    interaction,
    relevel,
    set_contrasts,
)
from .splines import bs, ns, poly
from .survival import surv


def log(values: object, base: float | None = None) -> pd.Series | Array | float:
    logs = np.log(to_number(values))
    return logs if base is None else logs / np.log(to_number(base))


def round_decimal(
    values: object, digits: int = 0, *, decimals: int | None = None
) -> pd.Series | Array | float:
    """R's `round`: the nearer of the two candidates as doubles, or the even one of a tie."""
    x, scale = to_number(values), 10.0 ** (digits if decimals is None else decimals)
    below = np.floor(x * scale)
    excess = (x - below / scale) - ((below + 1) / scale - x)
    return (below + ((excess > 0) | ((excess == 0) & (below % 2 == 1)))) / scale


def concatenate(*values: Value) -> Array | list[object]:
    """R's `c`. Numbers make an array, so that arithmetic is by element."""
    items = [item for value in values for item in (value if np.ndim(value) else [value])]
    return np.array(items) if all(isinstance(item, Real) for item in items) else items


def cbind(*columns: object) -> Array:
    arrays = [np.asarray(to_number(column), dtype=float) for column in columns]
    return np.column_stack(np.broadcast_arrays(*arrays))


def ifelse(test: pd.Series | Array, yes: object, no: object) -> Array:
    if np.asarray(test).dtype.kind not in "biuf":
        raise TypeError("its first argument must be a condition")
    if_true, if_false = (to_number(x) if is_temporal(x) else np.asarray(x) for x in (yes, no))
    return np.where(test, if_true, if_false)


def _reduce_rows(function: np.ufunc, *columns: Value) -> pd.Series | Array | float:
    """R's `pmin` or `pmax`. The result is a time only if every argument is."""
    return reduce(function, columns if is_temporal(columns) else map(to_number, columns))


def _summarize(method: str, *columns: object) -> float | pd.Timestamp | pd.Timedelta:
    """One value from all the elements of all the arguments, as R's `min`, `max` and `sum` give."""
    values = columns if is_temporal(columns) else map(to_number, columns)
    return pd.concat([pd.Series(each) for each in values]).agg(method, skipna=False)


def as_date(values: pd.Series | str, format: str = "ISO8601") -> pd.Series | pd.Timestamp:
    text = values if isinstance(values, str) else values.astype(object)
    dates = pd.to_datetime(text, format=format)
    return dates.dt.normalize() if np.ndim(dates) else dates.normalize()


_FROM_FORMULAIC = ("cc", "cr", "center", "scale", "standardize", "Sum", "Helmert", "Diff")
_FROM_NUMPY = (
    *("exp", "expm1", "exp2", "log10", "log2", "log1p", "sqrt", "abs", "sign", "floor", "trunc"),
    *("sin", "cos", "tan", "tanh"),
)
_FACTOR_FUNCTIONS = as_numeric, as_character, relevel, interaction, cut

FUNCTIONS: dict[str, Value] = {
    **{name: TRANSFORMS[name] for name in _FROM_FORMULAIC},
    **{name: getattr(np, name) for name in _FROM_NUMPY},
    **{name: partial(_summarize, name) for name in ("min", "max", "sum")},
    **dict.fromkeys(("factor", "as_factor", "ordered", "as_ordered"), factor),
    **dict.fromkeys(("I", "offset"), lambda values: values),
    **{function.__name__: function for function in (log, ifelse, cbind, ns, bs, poly)},
    **{function.__name__: function for function in _FACTOR_FUNCTIONS},
    "C": set_contrasts,
    "contr": CONTR,
    "Poly": CONTR.poly,
    "as_integer": lambda values: np.trunc(as_numeric(values)),
    "as_Date": as_date,
    "Treatment": build_treatment_contrasts,
    "exp10": lambda values: 10.0 ** to_number(values),
    "ceiling": np.ceil,
    "round": round_decimal,
    "pmin": partial(_reduce_rows, np.minimum),
    "pmax": partial(_reduce_rows, np.maximum),
    "mean": lambda values: _summarize("mean", values),
    "median": lambda values: _summarize("median", values),
    "sd": lambda values: np.std(to_number(values), ddof=1),
    "c": concatenate,
    "Surv": surv,
    "np": np,
    "pd": pd,
    "TRUE": True,
    "FALSE": False,
    "T": True,
    "F": False,
    "Inf": np.inf,
    "pi": np.pi,
}

REPLACEABLE = {
    *("center", "scale", "standardize", "poly", "bs", "ns", "cc", "cr", "cut", "sd"),
    *("interaction", "ordered", "trunc"),
}
"""A function of such a name that the caller's own script defines overrides the built-in one."""
