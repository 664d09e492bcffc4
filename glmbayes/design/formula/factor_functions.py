"""R's functions that make factors or take them apart, for use in a formula."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd
from formulaic.transforms import stateful_transform
from formulaic.transforms.contrasts import Contrasts
from numpy.typing import ArrayLike

from ...arrays import Array
from ...errors import FormulaError, InvalidRowsError, format_list, suggest_name
from ..data.levels import (
    count_codes,
    factorize_labels,
    is_default_order,
    match_levels,
    normalize_label,
    remap_codes,
    sort_labels,
)
from ..data.numeric import Value, get_dtype_kind, is_period, to_number
from ..data.text import parse_numbers
from ..data.variables import Column, check_label_count, match_precision
from .algebra import MAX_COEFFICIENTS
from .contrasts import SizedContrasts, to_contrasts
from .splines import TransformState


@dataclass(frozen=True)
class FactorValue:
    """Values that are to be coded as levels."""

    values: Value
    contrasts: Contrasts | SizedContrasts | None = None
    levels: tuple[Hashable, ...] | None = None
    reference: Hashable = None


def as_factor(values: object) -> FactorValue:
    return values if isinstance(values, FactorValue) else FactorValue(values)


def is_labels(value: object) -> bool:
    """Whether an expression's value is to be coded as a factor."""
    dtype = getattr(value, "dtype", None)
    if dtype is np.dtype(object):
        return pd.api.types.infer_dtype(value) in ("string", "mixed", "mixed-integer")
    has_label_dtype = get_dtype_kind(value) in "OUS" and not is_period(value)
    return has_label_dtype or isinstance(value, FactorValue)


def set_contrasts(
    values: object, contrasts: object = None, *, levels: Iterable[Hashable] | None = None
) -> FactorValue:
    """`C`, as in R and patsy."""
    factor = as_factor(values)
    if contrasts is not None:
        factor = replace(factor, contrasts=to_contrasts(contrasts))
    return factor if levels is None else replace(factor, levels=tuple(levels))


def factor(
    values: object,
    levels: Iterable[Hashable] | None = None,
    labels: Iterable[Hashable] | None = None,
    contrasts: object = None,
    ordered: bool = False,
) -> FactorValue:
    """R's `factor`. An ordered factor is coded as any other, so `ordered` changes nothing."""
    if labels is not None:
        if levels is None:
            raise ValueError("labels= needs levels=, to say which value takes which label")
        names = dict(zip(levels, labels, strict=True))
        column = pd.Series(as_factor(values).values).astype(object)
        values, levels = column.map(lambda value: names.get(value, value)), dict.fromkeys(labels)
    return set_contrasts(values, contrasts, levels=levels)


def relevel(values: object, ref: Hashable) -> FactorValue:
    if isinstance(values, FactorValue) and values.reference is not None:
        raise ValueError("use relevel once, or give the whole order with factor(levels=)")
    return replace(as_factor(values), reference=ref)


def _find_reference(label: str, reference: Value, levels: list[Hashable]) -> Hashable:
    """R reads a whole number as a position among the levels, where a user may mean a label."""
    index = match_levels([reference], levels)[0]
    is_integer = isinstance(reference, int | np.integer) and not isinstance(reference, bool)
    if is_integer and 1 <= reference <= len(levels):
        if index not in (-1, reference - 1):
            at_position = str(levels[reference - 1])
            raise FormulaError(
                f"{label} is ambiguous: R reads {reference} as a position, which is the level "
                f"{at_position}. For that level write ref={at_position!r}; for the level "
                f"{reference}, write ref='{reference}'."
            )
        index = reference - 1
    if index < 0:
        raise FormulaError(f"{label}: no level {reference!r}. {suggest_name(reference, levels)}")
    return levels[index]


def find_levels(
    label: str,
    value: object,
    keep_unused: bool = False,
    check_count: Callable[[str, Array], None] = check_label_count,
) -> tuple[tuple[Hashable, ...], bool]:
    """The levels in order, and whether the order is the user's or that of numbers."""
    factor_value = as_factor(value)
    codes, distinct, is_categorical = factorize_labels(factor_value.values)
    counts = count_codes(codes, len(distinct))
    check_count(label, counts)
    declared = [normalize_label(x) for x in distinct]
    used = [x for x, count in zip(declared, counts, strict=True) if count or keep_unused]
    used = [x for x in used if x not in (np.inf, -np.inf)]  # log(0) is an error, not a level
    levels = list(dict.fromkeys(used if is_categorical else sort_labels(used)))
    if factor_value.levels is not None:
        declared = list(map(normalize_label, factor_value.levels))
        seen = match_levels(levels, factor_value.levels)
        levels, ordered = [declared[i] for i in np.unique(seen) if i >= 0], True
    elif is_categorical:
        ordered = factor_value.values.dtype.ordered or not is_default_order(declared)
    else:
        declared, ordered = levels, not any(isinstance(level, str) for level in levels)
    if factor_value.reference is not None:
        reference = _find_reference(label, factor_value.reference, declared)
        if reference not in levels:
            raise FormulaError(f"{label}: the level {reference!r} is in none of the rows used.")
        levels.insert(0, levels.pop(levels.index(reference)))
    return tuple(levels), ordered


def to_categorical(value: object, levels: tuple[Hashable, ...] | None = None) -> pd.Series:
    """A factor's values with its levels as categories; by default all that it states or holds."""
    factor_value = as_factor(value)
    ordered = True
    if levels is None and factor_value.levels is not None and factor_value.reference is None:
        levels = tuple(map(normalize_label, factor_value.levels))
    elif levels is None:
        levels, ordered = find_levels("The factor", factor_value, keep_unused=True)
    codes, distinct, _ = factorize_labels(factor_value.values)
    codes = remap_codes(codes, match_levels(distinct, levels))
    if (codes < 0).any():
        listed = format_list(map(repr, levels))
        raise InvalidRowsError(codes < 0, f"has a value outside the levels {listed}")
    return pd.Series(pd.Categorical.from_codes(codes, pd.Index(levels, object), ordered))


def _format_level(level: Hashable) -> str:
    return str(level).upper() if isinstance(level, bool) else str(level)


def as_character(values: object) -> pd.Series:
    return to_categorical(values).cat.rename_categories(_format_level).astype(object)


def interaction(*factors: object, sep: str = ".", drop: bool = True) -> pd.Series:
    """A level for each combination that occurs, with the first factor varying fastest."""
    columns = [to_categorical(each).array for each in factors]
    cells, codes = np.unique([c.codes for c in columns[::-1]], axis=1, return_inverse=True)
    parts = [c.categories[row] for c, row in zip(columns, cells[::-1], strict=True)]
    names = [sep.join(map(_format_level, cell)) for cell in zip(*parts, strict=True)]
    if len(set(names)) < len(names):
        raise ValueError(f"two combinations have the same name with sep={sep!r}; give another")
    return pd.Series(pd.Categorical.from_codes(codes, names))


def as_numeric(values: Value, _state: TransformState | None = None) -> pd.Series | Array | float:
    """R's `as.numeric`: text is parsed, a time counts days, and a factor gives its positions."""
    if isinstance(values, FactorValue):
        if _state is not None and not _state:
            _state["levels"] = find_levels("The factor", values)[0]
        return to_categorical(values, _state["levels"] if _state else None).cat.codes + 1.0
    if get_dtype_kind(values) not in "OUS?" or get_dtype_kind(to_number(values)) == "f":
        return to_number(values)
    if np.ndim(values) == 0:
        return float(to_number(values))
    codes, labels, is_categorical = factorize_labels(values)
    numbers = parse_numbers(labels)
    if isinstance(values, Column) and values.kind.is_categorical:
        levels = values.kind.levels
        stated = parse_numbers(levels)
        if np.isfinite(stated).all() and (stated != np.arange(1, len(levels) + 1)).any():
            raise ValueError(
                "R would give the positions of the categories, not the numbers that they show. "
                f"For positions write as.numeric(factor({values.quoted_name})); for the numbers, "
                f"as.numeric(as.character({values.quoted_name}))"
            )
        return to_categorical(values, levels).cat.codes + 1.0
    if is_categorical and not isinstance(values, Column) and np.isnan(numbers).any():
        if not values.dtype.ordered:
            raise ValueError("its labels have no stated order; give one with factor(levels=)")
        return pd.Series(np.where(codes < 0, np.nan, codes + 1.0))
    if len(unreadable := np.intersect1d(codes, np.flatnonzero(np.isnan(numbers)))):
        raise ValueError(
            f"{labels[unreadable[0]]!r} is not a number; for the positions of labels, give their "
            "order with factor(levels=) inside as.numeric()"
        )
    return pd.Series(np.append(numbers, np.nan)[codes])


def _name_intervals(edges: list[float], right: bool, include_lowest: bool) -> list[str]:
    digits = next(d for d in range(6, 18) if len({f"{x:.{d}g}" for x in edges}) == len(edges))
    opening, closing = "(]" if right else "[)"
    names = [f"{opening}{a:.{digits}g},{b:.{digits}g}{closing}" for a, b in pairwise(edges)]
    if include_lowest:
        outer = 0 if right else -1
        names[outer] = f"[{names[outer][1:-1]}]"
    return names


@stateful_transform
def cut(
    values: object,
    breaks: ArrayLike,
    labels: Value = None,
    include_lowest: bool = False,
    right: bool = True,
    ordered_result: bool = False,
    *,
    _state: TransformState,
) -> pd.Categorical | Array:
    """R's `cut`, whose `breaks` are the edges or the number of equal bins."""
    x = np.asarray(match_precision(values, values), dtype=float)
    breaks = np.asarray(to_number(breaks), dtype=float)
    bin_count = breaks.item() if breaks.size == 1 else breaks.size - 1
    if not 1 <= bin_count <= MAX_COEFFICIENTS:
        raise ValueError(
            f"{bin_count:,.0f} bins are outside the limit of 1 to {MAX_COEFFICIENTS:,}"
        )
    if not _state and breaks.size == 1:
        _state["edges"] = pd.cut(x, int(bin_count), right, retbins=True)[1]
    elif not _state:
        _state["edges"] = np.sort(match_precision(breaks, values))
    edges = _state["edges"]
    if include_lowest:
        outer, inner = edges[:2] if right else edges[:-3:-1]
        x = np.where(x == outer, inner, x)
    bins = pd.cut(x, edges, right)
    if labels is False:
        return np.where(bins.codes < 0, np.nan, bins.codes + 1.0)
    if labels is None:
        rounded_edges = [*bins.categories.left, bins.categories.right[-1]]
        labels = _name_intervals(rounded_edges, right, include_lowest)
    if len(labels) != len(bins.categories):
        raise ValueError(f"it has {len(labels)} labels for {len(bins.categories)} bins")
    positions, levels = pd.factorize(pd.Index(labels))
    return pd.Categorical.from_codes(remap_codes(bins.codes, positions), levels, ordered=True)
