"""Read one column as numbers, booleans, times or labels, with a mask of its missing rows."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from math import isfinite
from typing import Literal

import numpy as np
import pandas as pd
from pandas.io.stata import StataMissingValue

from ...arrays import Array
from ...errors import DataError
from .identifiers import (
    check_exact_identifiers,
    check_group_count,
    match_identifiers,
    merge_identifiers,
)
from .levels import (
    count_codes,
    factorize_labels,
    is_default_order,
    match_levels,
    merge_spellings,
    normalize_label,
    quote_name,
    remap_codes,
    sort_labels,
)
from .numeric import Value, is_narrow_float, is_period, restore_decimals, to_temporal
from .text import (
    are_numbers_with_blanks,
    is_blank_number,
    parse_numbers,
    reject_missing_marks,
    reject_numbers_as_text,
)

MAX_LABELS = 50_000
MAX_EXACT_INTEGER = 2**53
"""Larger integers, such as identifiers, would merge if they were converted to doubles."""

_NUMERIC_TYPES = "f", "i", "u", "integer", "floating", "mixed-integer-float", "decimal", "empty"
_TEMPORAL_TYPES = "M", "m", "date", "datetime", "datetime64", "timedelta", "timedelta64", "period"
_KIND_NAMES = dict.fromkeys(_NUMERIC_TYPES, "number") | dict.fromkeys(_TEMPORAL_TYPES, "date")
_KIND_NAMES |= {"b": "boolean", "boolean": "boolean"}

type Usage = Literal["plain", "computed", "explicit", "outcome", "identifier", "bound"]
"""How a model uses a variable: only as it is; in expressions; only in calls such as `factor(zip)`
that say how to read it; as an outcome whose values are labels; only as a grouping factor; or only
as a bound in `Surv`, which is open where it is missing."""


@dataclass(frozen=True)
class VariableKind:
    """A variable's type in the fitted data."""

    name: str  # "number", "boolean", "date" or "label"
    levels: tuple[Hashable, ...] = ()
    is_categorical: bool = False
    """Whether the column was a Categorical, which gives the order of the levels."""
    notes: tuple[str, ...] = ()
    has_default_order: bool = False
    """Whether the order is that of words in an unordered Categorical, as `astype` leaves them."""
    dtype: np.dtype | pd.DatetimeTZDtype | pd.PeriodDtype | None = None
    """Of dates, durations and periods, and of floats that are narrower than a double."""


_PLAIN_KINDS = {name: VariableKind(name) for name in ("number", "boolean")}


@dataclass(frozen=True, slots=True)
class Variable:
    values: Value
    """An array, or a pandas Categorical for labels."""
    missing: Array | None
    kind: VariableKind
    source: pd.Series | None = None
    """The owner of `values`. While it is referenced, pandas copies on the user's next write."""
    finite: bool = False
    """Whether the values are known to be doubles whose squares have a finite sum."""
    unshifted: Variable | None = None
    """The variable before a scenario shifted it for a slope. Grouping factors read this one."""

    def take(self, indices: Array | None) -> Variable:
        if indices is None:
            return self
        unshifted = self.unshifted and self.unshifted.take(indices)
        return Variable(self.values[indices], None, self.kind, None, self.finite, unshifted)

    def to_double(self, usage: Usage) -> Variable:
        """Numbers as doubles, in which products do not overflow."""
        if self.kind.name != "number":
            return self
        dtype = self.values.dtype if is_narrow_float(self.values.dtype) else self.kind.dtype
        if dtype is not None and usage != "plain":
            return Variable(restore_decimals(self.values, dtype), self.missing, self.kind)
        is_integer = self.values.dtype.kind in "iu"
        if self.values.dtype == float or usage in ("explicit", "outcome", "identifier"):
            return self
        if is_integer and usage == "computed" and self.values.max(initial=0) > MAX_EXACT_INTEGER:
            return self
        return Variable(self.values.astype(float), self.missing, self.kind, None, is_integer)

    def __reduce__(self) -> tuple[object, ...]:
        return Variable, (self.values, self.missing, self.kind, None, self.finite, self.unshifted)


class Column(pd.Series):
    """A variable as an expression receives it. Anything computed from it is a plain Series."""

    _metadata = ["_name", "kind", "quoted_name"]  # noqa: RUF012

    def __init__(self, variable: Variable, name: str) -> None:
        values = variable.values
        if isinstance(values, np.ndarray):
            values = values.view()
            values.flags.writeable = False
        super().__init__(values, copy=False)
        self.kind, self.quoted_name = variable.kind, quote_name(name)


def match_precision(values: Value, column: object) -> Value:
    """Values as `column` would have stored them, if it is a variable of narrow floats."""
    if not isinstance(column, Column) or not is_narrow_float(dtype := column.kind.dtype):
        return values
    return restore_decimals(np.asarray(values, dtype), dtype)


def infer_kind_name(column: pd.Series) -> str:
    dtype = column.dtype
    if dtype.type is np.object_:
        return _KIND_NAMES.get(pd.api.types.infer_dtype(column), "label")
    if is_period(column):
        return "date"
    return "number" if dtype.type is Decimal else _KIND_NAMES.get(dtype.kind, "label")


def mask_blank_cells(column: pd.Series) -> pd.Series:
    """A spreadsheet's blank cells and Stata's missing values come as objects among numbers."""
    if column.dtype.type is not np.object_:
        return column
    if not pd.api.types.infer_dtype(column).startswith(("mixed", "unknown")):
        return column
    masked = column.mask([is_blank_number(cell) for cell in column.tolist()])
    if infer_kind_name(masked) == "label":
        return column
    masked = masked.infer_objects()
    # With convert_missing=True, read_stata turns a float32 column into Python floats.
    if masked.dtype == float and any(isinstance(cell, StataMissingValue) for cell in column):
        with np.errstate(over="ignore"):
            narrow = masked.astype(np.float32)
        return narrow if narrow.astype(float).equals(masked) else masked
    return masked


def read_variable(
    name: str, column: pd.Series, known: VariableKind | None = None, usage: Usage = "plain"
) -> Variable:
    """With `known`, the column is read as it was in the fitted data.

    Numbers keep their width, so that they are copied once: widen them after any rows are dropped.
    """
    if column.dtype.kind == "c":
        raise DataError(f"Column {name!r} holds complex numbers.")
    column = mask_blank_cells(column)
    kind = infer_kind_name(column)
    if usage == "identifier":  # before narrow floats are widened
        check_exact_identifiers(f"The grouping column {name!r}", column)
    if known and known.name not in (kind, "label") and {known.name, kind} != {"number", "boolean"}:
        if column.isna().all():
            placeholder = np.zeros(len(column), "M8[s]" if known.name == "date" else float)
            return Variable(placeholder, np.ones(len(column), bool), known)
        if kind == "label" and known.name != "date" and _has_numeric_categories(column):
            return read_variable(name, column.astype(object), known)
        is_text_for_number = kind == "label" and known.name == "number"
        if is_text_for_number and usage not in ("explicit", "identifier"):
            return _parse_text(name, column, known)
        if not is_text_for_number and usage not in ("explicit", "outcome"):
            raise _build_kind_error(name, f"{known.name}s", column, kind)
        known = None
    if kind == "label" or (known and known.name == "label"):
        return _read_labels(name, column, known, usage)
    if kind == "date":
        return _read_times(name, column, known)
    return _read_numbers(column, _PLAIN_KINDS[kind], known)


def _build_kind_error(name: str, expected: str, column: pd.Series, kind: str) -> DataError:
    return DataError(
        f"Column {name!r} held {expected} when the model was fitted, but here it holds "
        f"{'text' if kind == 'label' else kind + 's'}, such as {column.dropna().tolist()[0]!r}."
    )


def _read_numbers(column: pd.Series, kind: VariableKind, known: VariableKind | None) -> Variable:
    if column.dtype == object and pd.api.types.infer_dtype(column) == "integer":
        with suppress(OverflowError, TypeError):  # wider than 64 bits: read as doubles
            column = column.astype("Int64")
    dtype, missing = column.dtype, None
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        values = column.values
    elif dtype.kind in "iu":  # an identifier may be too long for a double
        values = column.to_numpy(f"{dtype.kind}8", na_value=0)
        missing = _drop_empty_mask(column.isna().to_numpy())
    else:
        stored = getattr(dtype, "numpy_dtype", None)
        values = column.to_numpy(stored if is_narrow_float(stored) else float, na_value=np.nan)
    if known and known.name == kind.name:
        kind = known
    elif is_narrow_float(values.dtype):
        kind = VariableKind("number", dtype=values.dtype)
    if values.dtype.kind != "f":
        return Variable(values, missing, kind, column)
    if values.dtype == float and has_finite_norm(values) and kind.name == "number":
        return Variable(values, None, kind, column, True)
    missing = _drop_empty_mask(np.isnan(values))
    return Variable(values == 1 if kind.name == "boolean" else values, missing, kind, column)


def _parse_text(name: str, column: pd.Series, known: VariableKind) -> Variable:
    """Numbers that are text because some of their cells are blank."""
    codes, labels = _factorize(name, column)[:2]
    numbers = parse_numbers(labels)
    for i in np.flatnonzero(np.isnan(numbers)):
        if not is_blank_number(labels[i]):
            raise _build_kind_error(name, "numbers", pd.Series([labels[i]]), "label")
    return _read_numbers(pd.Series(np.append(numbers, np.nan)[codes]), known, known)


def _describe_times(dtype: np.dtype | pd.DatetimeTZDtype | pd.PeriodDtype) -> str:
    if isinstance(dtype, pd.PeriodDtype):
        return f"{dtype} value"
    return "duration" if dtype.kind == "m" else "zoned time" if hasattr(dtype, "tz") else "date"


def _read_times(name: str, column: pd.Series, known: VariableKind | None) -> Variable:
    """New times are put in the fitted time zone, so that an hour or a day means the same."""
    try:
        column = to_temporal(column)
        if known and (zone := getattr(known.dtype, "tz", None)) and column.dtype.kind == "M":
            column = column.dt.tz_convert(zone) if column.dt.tz else column.dt.tz_localize(zone)
    except (ValueError, TypeError) as error:
        raise DataError(f"Cannot read the dates in column {name!r}: {error}") from None
    missing = column.isna().to_numpy()
    kind = known or VariableKind("date", dtype=column.dtype)
    expected, actual = map(_describe_times, (kind.dtype, column.dtype))
    if actual != expected and not missing.all():
        raise _build_kind_error(name, f"{expected}s", column, actual)
    return Variable(column.array, _drop_empty_mask(missing), kind, column)


def has_finite_norm(values: Array) -> bool:
    """One pass that excludes NaN, infinity, and values whose squares overflow."""
    return isfinite(np.vdot(values, values))  # unlike dot, vdot does not warn of overflow


def _has_numeric_categories(column: pd.Series) -> bool:
    dtype = column.dtype
    return isinstance(dtype, pd.CategoricalDtype) and dtype.categories.dtype.kind in "biuf"


def _drop_empty_mask(mask: Array) -> Array | None:
    return mask if mask.any() else None


def check_label_count(subject: str, counts: Array) -> None:
    if (distinct := np.count_nonzero(counts)) > MAX_LABELS:
        raise DataError(
            f"{subject} has {distinct:,} distinct values, like an identifier or a measurement, "
            f"and the limit for labels is {MAX_LABELS:,}. Remove it, or use it as a number."
        )


def infer_label_kind(
    name: str,
    labels: list[Hashable],
    counts: Array,
    is_categorical: bool,
    is_ordered: bool,
    usage: Usage,
) -> VariableKind:
    """The levels of a column, from its distinct labels and how often each occurs.

    `is_ordered` is the `ordered` flag of a Categorical.
    """
    if usage == "identifier":
        check_group_count(name, counts)
        reject_missing_marks(name, labels, counts, is_grouping=True)
        groups, notes = merge_identifiers(name, labels, counts)
        groups = groups if is_categorical else sort_labels(groups)
        return VariableKind("label", tuple(groups), is_categorical, tuple(notes))
    if not is_categorical and usage != "explicit" and are_numbers_with_blanks(labels):
        return _PLAIN_KINDS["number"]
    has_default_order = is_categorical and not is_ordered and is_default_order(labels)
    if len(labels) > MAX_LABELS and not is_categorical:
        reject_numbers_as_text(name, labels, counts)
    check_label_count(f"Column {name!r}", counts)
    present = np.array([normalize_label(label) is not None for label in labels], dtype=bool)
    labels = [x for x, is_kept in zip(labels, present, strict=True) if is_kept]
    counts = counts[present]
    is_text = not is_categorical and any(isinstance(x, str) for x in labels)
    if is_text and usage in ("plain", "computed", "bound"):
        reject_numbers_as_text(name, labels, counts)
    if usage != "explicit":
        reject_missing_marks(name, labels, counts)
    merged, notes = merge_spellings(name, labels, counts)
    levels = list(dict.fromkeys(merged))
    levels = levels if is_categorical else sort_labels(levels)
    return VariableKind("label", tuple(levels), is_categorical, tuple(notes), has_default_order)


@lru_cache(maxsize=32)
def _build_label_dtype(levels: tuple[Hashable, ...], is_ordered: bool) -> pd.CategoricalDtype:
    """Cached, since every refit, prediction and partition asks for the same one."""
    return pd.CategoricalDtype(pd.Index(levels, object, tupleize_cols=False), is_ordered)


def _factorize(name: str, column: pd.Series) -> tuple[Array, list[Hashable], bool]:
    try:
        return factorize_labels(column)
    except TypeError:
        raise DataError(f"Column {name!r} holds lists or other objects, not labels.") from None


def _read_labels(
    name: str, column: pd.Series, known: VariableKind | None, usage: Usage
) -> Variable:
    codes, labels, is_categorical = _factorize(name, column)
    is_ordered = getattr(column.dtype, "ordered", True)
    kind = known or infer_label_kind(
        name, labels, count_codes(codes, len(labels)), is_categorical, is_ordered, usage
    )
    if kind.name == "number":
        return _parse_text(name, column, kind)
    levels = {level: i for i, level in enumerate(kind.levels)}
    positions = (match_identifiers if usage == "identifier" else match_levels)(labels, kind.levels)
    for i in np.flatnonzero(positions < 0):  # only a factor rejects a new label
        if (label := normalize_label(labels[i])) is not None:
            positions[i] = levels.setdefault(label, len(levels))
    codes = remap_codes(codes, positions)
    has_new_levels = len(levels) > len(kind.levels)
    is_ordered = kind.is_categorical and not (kind.has_default_order or has_new_levels)
    # 1.0 and True equal 1, so other types would collide in the cache.
    is_cacheable = len(levels) <= MAX_LABELS and all(type(level) in (str, int) for level in levels)
    build_dtype = _build_label_dtype if is_cacheable else _build_label_dtype.__wrapped__
    dtype = build_dtype(tuple(levels), is_ordered)
    values = pd.Categorical.from_codes(codes, dtype=dtype, validate=False)
    return Variable(values, _drop_empty_mask(codes < 0), kind, column)
