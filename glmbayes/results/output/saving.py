"""From a state to the document of a saved fit, and back. docs/storage.md specifies the document."""

import io
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from ...analysis.goodness import Totals
from ...design import Design, DroppedRows
from ...design.build import parse_request
from ...design.data.frames import (
    align_values,
    get_column_names,
    is_dask,
    locate_columns,
    normalize_column_name,
    select_columns,
)
from ...errors import (
    ConvergenceError,
    DataError,
    FormulaError,
    InputError,
    UnsupportedError,
    format_list,
)
from ...families import Family, Link, as_family
from ...presentation.files import write_atomically
from ...storage import arguments, designs, formulas, posteriors, rows
from ...storage.archive import FilePath, build_archive, explain_errors, read_archive
from ...storage.values import Record
from .. import estimates, residuals, summary
from ..fitting import fit_model
from ..inputs.call import Call, copy_data
from ..inputs.types import DataFrameLike
from ..state import FitState, computation, get_memo_key, memoize
from .counts import count_observations

FORMULAS = ("formula", "zero_formula", "dispersion_formula")
_PRIORS = ("coef_prior", "sd_prior", "correlation_prior")
_OPTIONS = ("method", "draws", "seed", "missing", "robust")


@dataclass(frozen=True)
class Supplied:
    """What the caller of `load` provides, since a file holds no code and by default no rows."""

    data: DataFrameLike = None
    family: Family | str | None = None
    link: Link | None = None
    namespace: Mapping[str, object] = field(default_factory=dict)
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """Formulas that the caller trusts, and arrays such as `offset`."""


def _list_arrays(state: FitState) -> dict[str, object]:
    """The variables that were given as values, by their names in the design."""
    names, roles = state.design.spec.roles, state.call.roles.items()
    given = {names[role]: value for role, value in roles if not isinstance(value, str)}
    return {**given, **state.design.external_arrays}


@memoize
@computation("Checksums")
def _compute_checksums(state: FitState) -> dict[str, int]:
    spec = state.design.spec
    names = spec.list_variables(include_outcome=True)
    return rows.compute_checksums(spec.schema, names, _list_arrays(state), state.call.data)


@memoize
def _list_columns(state: FitState) -> list[str]:
    """Those that the model names, in the table's order, which is also the order of a dot's."""
    spec, arrays = state.design.spec, _list_arrays(state)
    names = [*spec.formula.variables, *spec.list_variables(include_outcome=True)]
    order = {normalize_column_name(c): j for j, c in enumerate(get_column_names(state.call.data))}
    return sorted(dict.fromkeys(n for n in names if n not in arrays), key=lambda n: order.get(n, 0))


_STATISTICS: dict[str, Callable[[FitState], Any]] = {
    "columns": _list_columns,
    "checksums": _compute_checksums,
    "facts": summary.describe_facts,
    "prior": summary.describe_fixed_prior,
    "warnings": summary.collect_warnings,
    "counts": count_observations,
    "totals": residuals.get_totals,
    "df_resid": residuals.compute_residual_df,
    "gr2": residuals.compute_gr2,
    "gr2_uncentered": partial(residuals.compute_gr2, centred=False),
    "gpress": residuals.compute_gpress,
    "normal_limit_sd": estimates.compute_normal_limit_sd,
}
"""The memoized results that need the rows, and that a loaded fit has without them."""


def _encode_statistics(state: FitState) -> Record:
    record = {}
    for name, compute in _STATISTICS.items():
        with suppress(ConvergenceError, UnsupportedError):
            record[name] = compute(state)
    facts = [list(fact) for fact in record["facts"]]
    return record | {"facts": facts, "totals": record["totals"]._asdict()}


def _restore_statistics(state: FitState, record: Record) -> None:
    facts = [tuple(fact) for fact in record["facts"]]
    for name, value in (record | {"facts": facts, "totals": Totals(**record["totals"])}).items():
        if name in _STATISTICS:
            state.cache[get_memo_key(_STATISTICS[name])] = value


def _encode_rows(state: FitState) -> Record:
    state.require_memory("include_data=True")
    columns, index = select_columns(state.call.data, state.call.locate_used_columns(state.design))
    arrays = {name: value for name, value in _list_arrays(state).items() if is_list_like(value)}
    return {
        "index": rows.encode_index(index),
        "columns": {name: rows.encode_column(column) for name, column in columns.items()},
        "arrays": {n: rows.encode_column(align_values(v, index, n)) for n, v in arrays.items()},
    }


def _encode_state(state: FitState, include_data: bool) -> Record:
    call, design = state.call, state.design
    spec = design.spec
    assert spec.outcome
    return {
        "call": {
            **{name: getattr(call, name) for name in (*FORMULAS, *_OPTIONS)},
            **{n: arguments.encode_argument(getattr(call, n)) for n in ("family", *_PRIORS)},
            "roles": {role: None if is_list_like(v) else v for role, v in call.roles.items()},
            "array_names": list(design.external_arrays),
            **formulas.encode_names(spec.evaluator, include_data),
        },
        "lists_terms": state.formula != " ".join(normalize("NFC", call.formula).split()),
        "outcome": designs.encode_outcome(spec.outcome),
        "design": designs.encode_design(spec),
        "whole_column_terms": design.whole_column_terms,
        "dropped": {
            "incomplete": design.dropped.incomplete_count,
            "zero_weight": design.dropped.zero_weight_count,
            "columns": list(design.dropped.columns),
        },
        "model": posteriors.encode_model(state.model),
        "posterior": posteriors.encode_posterior(state.estimation),
        "statistics": _encode_statistics(state),
        "data": _encode_rows(state) if include_data else None,
    }


@computation("Saving")
def save_state(state: FitState, path: FilePath, include_data: bool) -> Path:
    if not isinstance(include_data, bool | np.bool_):
        raise InputError(f"include_data must be True or False; got {type(include_data).__name__}.")
    content = build_archive(_encode_state(state, include_data))
    # Read it back now, while the fit exists: a file that does not open would be found too late.
    document, call = read_archive(io.BytesIO(content)), state.call
    texts = {name: getattr(call, name) for name in FORMULAS}
    supplied = Supplied(family=call.family, namespace=state.design.namespace, arguments=texts)
    restored = _restore_without_rows(document, *_decode_call(document, supplied), os.fspath(path))
    if type(restored.family) is not type(state.family):
        raise UnsupportedError(
            f"The {state.family.name} family came from a fit with another kind of outcome, and "
            f"cannot be saved. Fit this model with family={restored.family!r}."
        )
    write_atomically(path, content)
    return Path(path)


def load_state(path: FilePath, supplied: Supplied) -> FitState:
    with explain_errors(path):
        document = read_archive(path)
        call, namespace = _decode_call(document, supplied)
        if supplied.data is None and document["data"]:
            supplied = _decode_rows(document["data"], supplied)
            call = replace(call, is_pruned=True)
        if supplied.data is None:
            return _restore_without_rows(document, call, namespace, os.fspath(path))
        return _restore_with_rows(document, call, namespace, supplied)


def _decode_call(document: Record, supplied: Supplied) -> tuple[Call, dict[str, object]]:
    """The call without its rows, and its namespace. Its formulas are safe to evaluate."""
    record, no_rows = document["call"], pd.Series([], dtype=float)
    namespace = formulas.decode_names(record, supplied.namespace)
    namespace |= dict.fromkeys(record["array_names"], no_rows)
    for name in FORMULAS:
        text, trusted = record[name], supplied.arguments.get(name)
        if trusted is not None and trusted != text:
            raise FormulaError(f"{name}= is {trusted!r}, and the file has {text!r}.")
        columns = document["statistics"]["columns"]
        if text != trusted and (
            code := formulas.find_disallowed_code(text, columns, namespace, name == "formula")
        ):
            raise FormulaError(
                f"Its {name} has {code!r}, which is not among glmbayes' own functions and syntax, "
                f"and a formula runs as Python. If you trust it, pass {name}={text!r} to load()."
            )
    family = None if supplied.family is None else as_family(supplied.family)
    call = Call(
        data=None,
        family=arguments.decode_family(record["family"], family, supplied.link),
        roles={role: no_rows if v is None else v for role, v in record["roles"].items()},
        progress=None,
        **{name: record[name] for name in (*FORMULAS, *_OPTIONS)},
        **{name: arguments.decode_argument(record[name]) for name in _PRIORS},
    )
    return call, namespace


def _restore_without_rows(
    document: Record, call: Call, namespace: Mapping[str, object], path: str
) -> FitState:
    table = pd.DataFrame(columns=document["statistics"]["columns"])
    parsed = parse_request(call.build_request(namespace), table)
    outcome = designs.decode_outcome(document["outcome"], parsed.outcome)
    spec = designs.decode_design(document["design"], outcome, parsed)
    counts = document["dropped"]
    dropped = DroppedRows(counts["incomplete"], counts["zero_weight"], tuple(counts["columns"]))
    absent: Any = rows.AbsentRows(path, dropped=dropped)
    arrays = {name: namespace[name] for name in document["call"]["array_names"]}
    design = Design(spec, absent, absent, arrays)
    model = posteriors.decode_model(document["model"], spec, path)
    estimation = posteriors.build_estimation(
        document["posterior"], model, spec, call.method, call.seed, call.is_robust
    )
    return _restore_results(FitState(replace(call, data=absent), design, estimation), document)


def _restore_results(state: FitState, document: Record) -> FitState:
    if state.model.names != document["model"]["coefficients"]:
        raise DataError(f"The data give other coefficients: {format_list(state.model.names)}.")
    if document["lists_terms"]:
        state = replace(state, design=state.design.expand_formula())
    vars(state.design)["whole_column_terms"] = document["whole_column_terms"]
    posteriors.restore_posterior(state.estimation, document["posterior"], document["model"])
    _restore_statistics(state, document["statistics"])
    return state


def _decode_rows(record: Record, supplied: Supplied) -> Supplied:
    index = rows.decode_index(record["index"])
    columns, arrays = (
        {name: rows.decode_column(column).set_axis(index) for name, column in record[key].items()}
        for key in ("columns", "arrays")
    )
    roles = {name.strip("<>"): values for name, values in arrays.items()}
    data = pd.DataFrame(columns, index, copy=False)
    return replace(supplied, data=data, namespace=arrays, arguments=roles)


def _restore_with_rows(
    document: Record, call: Call, namespace: Mapping[str, object], supplied: Supplied
) -> FitState:
    """The model is built from the rows again, and takes the stored posterior."""
    record, expected = document["call"], document["statistics"]["checksums"]
    roles = {r: supplied.arguments.get(r) if v is None else v for r, v in record["roles"].items()}
    arrays = {name: supplied.namespace.get(name) for name in record["array_names"]}
    missing = [f"{role}=" for role, values in roles.items() if values is None]
    missing += [f"namespace={{{n!r}: {n}}}" for n, values in arrays.items() if values is None]
    if missing:
        raise InputError(f"The fit used arrays beside its data. Pass {format_list(missing)} too.")
    data, roles = copy_data(supplied.data), copy_data(roles)
    table = _select_stored_columns(data, document["statistics"]["columns"], expected)
    state = fit_model(replace(call, data=table, roles=roles), {**namespace, **arrays}, is_lazy=True)
    actual, row_count = _compute_checksums(state), document["model"]["row_count"]
    if state.row_count != row_count:
        raise DataError(f"data has {state.row_count:,} usable rows, and the fit had {row_count:,}.")
    if changed := [name for name in expected if actual.get(name) != expected[name]]:
        raise DataError(
            f"data is not the table that was fitted: the values or the order of the rows differ in "
            f"{format_list(map(repr, changed))}. For other rows, load without data= and use "
            "predict() or update()."
        )
    if key := designs.find_design_difference(state.design.spec, document["design"]):
        raise DataError(
            f"data has the fitted values, but gives another design, at {key}. Give each column "
            "the type and the order of categories that it had, and a Dask frame its partitions."
        )
    state = _restore_results(replace(state, call=replace(state.call, data=data)), document)
    if record["required_names"] or supplied.family or supplied.link:
        stored, computed = (residuals.get_totals(s).log_likelihood for s in (state, replace(state)))
        if not np.isclose(computed, stored, 1e-8):
            raise InputError(
                f"The log likelihood is {computed:.8g}, and was {stored:.8g} when saved. Pass the "
                "functions, values, family and link as they were defined for the fit."
            )
    return state


def _select_stored_columns(
    data: DataFrameLike, names: list[str], used: Mapping[str, int]
) -> DataFrameLike:
    """A table on which the formula is parsed as it was checked. In `. - id`, id may be absent."""
    if is_dask(data):
        locate_columns(names, get_column_names(data))
        return data
    table = pd.DataFrame(*select_columns(data, filter(used.__contains__, names)), copy=False)
    return table.assign(**{name: 0 for name in names if name not in used})[names]
