"""Fit the levels and components of a term such as `(x | g)`, and code any rows with them."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pandas as pd

from ..arrays import Array
from ..errors import DataError, FormulaError, format_list, format_rows
from .coding import assign_columns, materialize_dense
from .data.identifiers import check_exact_identifiers, check_group_count, match_identifiers
from .data.levels import factorize_labels, normalize_label
from .data.model_frame import ModelFrame
from .data.numeric import Value
from .data.variables import Variable
from .factors import check_finite, evaluate_factors
from .formula import Evaluator
from .formula.factor_functions import as_factor, find_levels
from .formula.latent import GroupSyntax
from .latent_terms import GroupArrays, GroupSpec

MAX_COMPONENTS = 20
"""Of one term. That many have 190 correlations."""


def _evaluate_key(
    evaluator: Evaluator, key: str, variables: Mapping[str, Variable], labels: pd.Index
) -> Value:
    label, value = evaluator.formula.get_label(key), evaluator.evaluate(key, variables, labels)
    values = as_factor(value).values
    if np.shape(values) != (len(labels),):
        raise FormulaError(f"The grouping factor {label} does not give one label for each row.")
    if (is_missing := np.asarray(pd.isna(values))).any():
        raise DataError(
            f"The grouping factor {label} has no value in {format_rows(labels, is_missing)}. "
            "Correct or remove those rows."
        )
    check_exact_identifiers(f"The grouping factor {label}", values)
    return value


def _encode_key(value: Value, levels: Sequence[Hashable]) -> Array:
    """Each row's index in `levels`. Each other label has its own index past their end."""
    codes, distinct, _ = factorize_labels(as_factor(value).values)
    indices = match_identifiers(distinct, levels)
    unseen: dict[Hashable, int] = {}
    for i in np.flatnonzero(indices < 0):
        indices[i] = len(levels) + unseen.setdefault(normalize_label(distinct[i]), len(unseen))
    return indices[codes]


def _combine_codes(key_codes: Array, sort: bool) -> Array:
    """A code for each distinct column of `key_codes`, in lexical order or in that of appearance."""
    combined = np.zeros(key_codes.shape[1], np.int64)
    for codes in key_codes:  # renumbering after each key prevents overflow
        combined = pd.factorize(combined * (codes.max(initial=0) + 1) + codes, sort=sort)[0]
    return combined


def _name_cells(key_levels: Sequence[Sequence[Hashable]], cells: Array) -> tuple[Hashable, ...]:
    if len(key_levels) == 1:
        return tuple(key_levels[0])
    parts = []
    for levels, indices in zip(key_levels, cells, strict=True):
        # Quotes distinguish ("a:b", "c") from ("a", "b:c").
        texts = [repr(x) if isinstance(x, str) and ":" in x else str(x) for x in levels]
        parts.append(np.array(texts, object)[indices])
    return tuple(map(":".join, zip(*parts, strict=True)))


def encode_strata(evaluator: Evaluator, frame: ModelFrame) -> tuple[Array, pd.Index]:
    """Each row's matched set, and the sets' labels. Only these rows define the sets."""
    keys = evaluator.formula.strata
    values = (_evaluate_key(evaluator, key, frame.variables, frame.labels) for key in keys)
    key_codes, key_levels = zip(
        *(pd.factorize(as_factor(v).values, True) for v in values), strict=True
    )
    codes = _combine_codes(np.array(key_codes), sort=True)
    cells = np.array(key_codes)[:, np.unique(codes, return_index=True)[1]]
    labels = _name_cells([np.asarray(levels).tolist() for levels in key_levels], cells)
    return codes, pd.Index(labels, name=":".join(map(evaluator.formula.get_label, keys)))


def fit_group(evaluator: Evaluator, syntax: GroupSyntax, frame: ModelFrame) -> GroupSpec:
    formula, variables, labels = evaluator.formula, frame.variables, frame.labels
    label, group = formula.format_group(syntax), ":".join(map(formula.get_label, syntax.keys))
    factors, _ = evaluate_factors(evaluator, syntax.slopes, {}, variables, labels)
    terms, components = assign_columns(syntax.terms, factors)
    if len(components) > MAX_COMPONENTS:
        raise FormulaError(
            f"{label} has {len(components):,} components, and the limit is {MAX_COMPONENTS}. For "
            f"a factor f with many levels, write (1 | {group}/f)."
        )
    key_levels, key_codes = [], np.empty((len(syntax.keys), len(labels)), np.intp)
    for key, codes in zip(syntax.keys, key_codes, strict=True):
        value, name = _evaluate_key(evaluator, key, variables, labels), formula.get_label(key)
        levels = find_levels(name, value, check_count=check_group_count)[0]
        codes[:] = _encode_key(value, levels)
        if (is_unlisted := codes >= len(levels)).any():
            raise DataError(
                f"The grouping factor {name} is outside its levels in "
                f"{format_rows(labels, is_unlisted)}. Correct or remove those rows."
            )
        key_levels.append(levels)
    combined = _combine_codes(key_codes, sort=True)
    check_group_count(group, np.bincount(combined))
    cells = key_codes[:, np.unique(combined, return_index=True)[1]]
    levels = _name_cells(key_levels, cells)
    if len(levels) < 2:
        raise DataError(
            f"The grouping factor {group} has only one level, {format_list(map(repr, levels))}, in "
            f"the rows used, so it has no variance to estimate. Remove {label} from the formula."
        )
    return GroupSpec(
        group=group,
        levels=levels,
        components=tuple(components),
        correlated=syntax.correlated and len(components) > 1,
        label=label,
        variables=tuple(formula.find_variables(syntax.keys)),
        keys=syntax.keys,
        key_levels=tuple(key_levels),
        cells=cells,
        terms=terms,
        factors=factors,
    )


def build_group_arrays(
    evaluator: Evaluator,
    spec: GroupSpec,
    variables: Mapping[str, Variable],
    labels: pd.Index,
    with_groups: bool,
) -> GroupArrays:
    _, slopes = evaluate_factors(evaluator, spec.factors, spec.factors, variables, labels)
    values = materialize_dense(spec.terms, spec.factors, slopes, len(labels))
    for component, column in zip(spec.components, values.T, strict=True):
        check_finite(component, column, labels)
    if not with_groups:
        return GroupArrays(np.full(len(labels), -1, np.intp), values)
    unshifted = {name: variables[name].unshifted or variables[name] for name in spec.variables}
    key_codes = [
        _encode_key(_evaluate_key(evaluator, key, unshifted, labels), levels)
        for key, levels in zip(spec.keys, spec.key_levels, strict=True)
    ]
    # The fitted cells come first, so they keep their codes, and unseen cells get the next ones.
    codes = _combine_codes(np.hstack([spec.cells, np.array(key_codes)]), sort=False)
    return GroupArrays(codes[len(spec.levels) :], values)
