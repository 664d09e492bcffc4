"""Turn an expression's value into numeric columns, or into codes for a set of levels."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import Contrasts, TreatmentContrasts

from ..arrays import Array
from ..errors import DataError, FormulaError, format_list, format_rows
from .data.levels import factorize_labels, match_levels, normalize_label, quote_name, remap_codes
from .data.numeric import Value, get_dtype_kind, is_period, to_number
from .data.text import MAX_QUANTITY_LABELS
from .data.variables import Variable, has_finite_norm
from .formula import Evaluator
from .formula.algebra import MAX_COEFFICIENTS
from .formula.contrasts import resolve_contrasts
from .formula.factor_functions import FactorValue, as_factor, find_levels, is_labels

MAX_DISTINCT_SHARE = 0.8
"""Text with more distinct labels per row than this is a factor only inside factor()."""


@dataclass(frozen=True)
class NumericFactor:
    """A factor with one or more numeric columns."""

    label: str
    names: tuple[str, ...]
    is_boolean: bool = False
    """As in R, a boolean has a column for False too, in a term whose margin the model lacks."""


@dataclass(frozen=True)
class CategoricalFactor:
    label: str
    levels: tuple[Hashable, ...]
    contrasts: Contrasts | None = None

    def get_column_names(self, reduced: bool) -> list[str]:
        contrasts = self.contrasts or TreatmentContrasts()
        template = contrasts.get_factor_format(self.levels, reduced_rank=reduced)
        fields = contrasts.get_coding_column_names(list(self.levels), reduced_rank=reduced)
        return [template.format(name=self.label, field=each) for each in fields]

    @property
    def reference(self) -> Hashable:
        """The level that has no column, under indicator coding."""
        return self.levels[int(np.argmin(self.get_coding(True)))]

    def get_coding(self, reduced: bool) -> Array:
        """Each level's indicator column (-1 for none), or else a matrix with a row per level."""
        positions = np.arange(len(self.levels))
        if not reduced:
            return positions
        if self.contrasts is None:
            return positions - 1
        if isinstance(self.contrasts, TreatmentContrasts):
            base = self.levels.index(self.contrasts.get_drop_field(self.levels, reduced_rank=False))
            return np.where(positions == base, -1, positions - (positions > base))
        return np.asarray(self.contrasts.get_coding_matrix(list(self.levels)), dtype=float)


type Factor = NumericFactor | CategoricalFactor
type FactorValues = Mapping[str, Any]
"""For each factor, an array of level codes or a list of numeric columns."""


def count_levels(factor: Factor) -> int:
    """Zero unless the factor's full set of columns sums to one."""
    return len(factor.levels) if isinstance(factor, CategoricalFactor) else 2 * factor.is_boolean


def to_numeric_columns(label: str, value: Value, labels: pd.Index) -> dict[str, Array]:
    """A numeric value's named columns, each checked to be finite."""
    if type(value) in (np.ndarray, pd.Series) and value.dtype.kind in "biuf":
        column = np.asarray(value.values if isinstance(value, pd.Series) else value, dtype=float)
        if column.shape == (len(labels),):  # fast path for one plain column
            check_finite(label, column, labels)
            return {label: column}
    metadata = getattr(value, "__formulaic_metadata__", None)
    value = getattr(value, "__wrapped__", value)
    if is_labels(value):
        raise DataError(f"{label} holds labels, where numbers are needed. Convert it first.")
    if is_period(value):
        raise DataError(
            f"{label} holds periods. For a level each, write factor({quote_name(label)}); for a "
            f"trend by day, as.numeric({quote_name(label)})."
        )
    if isinstance(value, dict | pd.DataFrame):
        fields = {key: value[key] for key in value if not str(key).startswith("__")}
    elif isinstance(value, list | tuple):
        raise FormulaError(f"{label} is a list. For several columns, write cbind(a, b).")
    elif np.ndim(value) == 2:
        keys = (metadata and metadata.column_names) or range(value.shape[1])
        fields = dict(zip(keys, value.T, strict=True))
    else:
        fields = {None: value}
    columns = {}
    for key, values in fields.items():
        try:
            column = np.broadcast_to(np.asarray(to_number(values), dtype=float), len(labels))
        except TypeError, ValueError:
            raise FormulaError(
                f"{label} does not give one number for each row. For several columns, use cbind()."
            ) from None
        check_finite(label, column, labels)
        columns[label if key is None else f"{label}[{key}]"] = column
    return columns


def check_finite(label: str, column: Array, labels: pd.Index) -> None:
    if has_finite_norm(column):
        return
    if (is_invalid := ~np.isfinite(column)).any():
        raise DataError(
            f"{label} is {column[is_invalid][0]} in {format_rows(labels, is_invalid)}. Correct "
            "or remove those rows, or use a transform that is finite there, such as log1p."
        )
    raise DataError(f"{label} has values as large as {np.abs(column).max():.3g}; rescale it.")


def build_categorical_factor(label: str, value: Value, row_count: int) -> CategoricalFactor:
    if np.ndim(as_factor(value).values) != 1 or len(as_factor(value).values) != row_count:
        raise FormulaError(f"{label} does not give one label for each row.")
    levels, _ = find_levels(label, value)
    is_explicit = isinstance(value, FactorValue)
    is_like_identifier = len(levels) > max(MAX_QUANTITY_LABELS, MAX_DISTINCT_SHARE * row_count)
    if len(levels) > MAX_COEFFICIENTS or (is_like_identifier and not is_explicit):
        raise DataError(
            f"{label} has {len(levels):,} distinct labels in {row_count:,} rows "
            f"({format_list(map(repr, levels), max_count=3)}), like an identifier, a date or "
            "free text. Remove it or convert it. "
            f"factor() allows up to {MAX_COEFFICIENTS:,} levels."
        )
    if len(levels) < 2:
        raise DataError(
            f"{label} has only the level {format_list(map(repr, levels))} in the rows used, so it "
            "has no effect to estimate. Remove it from the formula."
        )
    if not is_explicit or value.contrasts is None:
        return CategoricalFactor(label, levels)
    try:
        factor = CategoricalFactor(label, levels, resolve_contrasts(value.contrasts, levels))
        factor.get_coding(True), factor.get_column_names(True)
    except (ValueError, TypeError, IndexError) as error:
        problem = f"do not fit its levels, {format_list(map(repr, levels))}"
        raise FormulaError(f"The contrasts of {label} {problem}: {error}") from None
    return factor


def encode_levels(
    label: str, value: Value, levels: tuple[Hashable, ...], labels: pd.Index
) -> Array:
    """Each row's position in `levels`."""
    raw_codes, values_seen, _ = factorize_labels(as_factor(value).values)
    if len(raw_codes) != len(labels):
        raise FormulaError(f"{label} does not give one label for each row.")
    codes = remap_codes(raw_codes, match_levels(values_seen, levels))
    if (is_invalid := codes < 0).any():
        labels_seen = [*map(normalize_label, values_seen), np.nan]  # the code -1 is missing
        unknown = [labels_seen[i] for i in np.unique(raw_codes[is_invalid])]
        raise DataError(
            f"{label} is {format_list(map(repr, unknown), max_count=3)} in "
            f"{format_rows(labels, is_invalid)}, which is not among the model's levels: "
            f"{format_list(map(repr, levels))}."
        )
    return codes


def evaluate_factors(
    evaluator: Evaluator,
    keys: Iterable[str],
    known: Mapping[str, Factor],
    variables: Mapping[str, Variable],
    labels: pd.Index,
) -> tuple[dict[str, Factor], FactorValues]:
    """Each factor, which is inferred unless `known` has it, and its codes or columns."""
    formula, factors = evaluator.formula, dict(known)
    values: dict[str, Array | list[Array]] = {}
    for key in keys:
        label, factor = formula.get_label(key), known.get(key)
        is_plain = key in formula.plain_variables and type(factor) is not CategoricalFactor
        if is_plain and variables[label].finite:
            factors[key] = factor or NumericFactor(label, (label,))
            values[key] = [variables[label].values]
            continue
        value = evaluator.evaluate(key, variables, labels)
        if factor is None and is_labels(value):
            factor = factors[key] = build_categorical_factor(label, value, len(labels))
        if isinstance(factor, CategoricalFactor):
            values[key] = encode_levels(label, value, factor.levels, labels)
        else:
            columns = to_numeric_columns(label, value, labels)
            is_boolean = get_dtype_kind(value) == "b" and np.ndim(value) == 1
            factors[key] = factor or NumericFactor(label, tuple(columns), is_boolean)
            values[key] = list(columns.values())
    return factors, values
