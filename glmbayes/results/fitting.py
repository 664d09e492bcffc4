"""From a call to a state: the first fit, and refits with changed arguments."""

from collections.abc import Mapping, Set
from dataclasses import replace

import numpy as np

from ..blocks import computation_context
from ..design import DesignSpec
from ..design.data.frames import count_rows, is_dask
from ..design.formula import update_formula
from ..design.outcome import check_subset_coding
from ..errors import InputError, suggest_name
from ..families import Family, as_family
from .inputs.call import Call
from .inputs.prior_update import remove_unused_priors
from .inputs.types import DataFrameLike
from .state import FitState

LARGE_ROW_COUNT = 200_000
"""From this many rows, reading the data may take seconds."""


def fit_model(
    call: Call,
    caller: Mapping[str, object],
    previous_spec: DesignSpec | None = None,
    changed: Set[str] = frozenset(),
    is_lazy: bool = False,
) -> FitState:
    """In a refit, the priors that were not `changed` are those stated for `previous_spec`.

    Unless `is_lazy`, the estimate is computed so that any failure comes now. Draws come on first
    use, unless the estimate is their median.
    """
    is_large = not is_dask(call.data) and (count_rows(call.data) or 0) > LARGE_ROW_COUNT
    with computation_context("Fitting", call.progress, is_large):
        with call.explain_pruned_columns():
            design, source = call.read_data(caller)
        label, previous_outcome = design.spec.formula.get_label(design.spec.formula.response), None
        if previous_spec:
            if label == previous_spec.formula.get_label(previous_spec.formula.response):
                previous_outcome = previous_spec.outcome
            call = remove_unused_priors(call, changed, previous_spec, design.spec)
        check_subset_coding(label, design.dropped, previous_outcome, design.spec.outcome)
        call = call.add_checksums(design)
        estimation = call.build_estimation(design, source)
        if not is_lazy:
            _ = estimation.theta
    if aliasing := estimation.model.aliasing:
        # The design spec still codes every column of new rows.
        design = replace(design, arrays=aliasing.reduce_arrays(design.arrays))
    return FitState(call, design, estimation)


def refit_model(
    state: FitState,
    changes: Mapping[str, object],
    caller: Mapping[str, object] | None = None,
    formula: str | None = None,
    data: DataFrameLike = None,
    family: Family | str | None = None,
) -> FitState:
    """`changes` holds other arguments of `glm_bayes`, and `caller` the caller's namespace."""
    design_spec, is_pruned = state.design.spec, state.call.is_pruned and data is None
    if data is None:
        state.require_rows()
        state.call.checksums.verify()
    arguments = state.call.to_arguments()
    for name in (name for name in changes if name not in arguments):
        raise InputError(f"update has no argument {name}=. {suggest_name(name, sorted(arguments))}")
    arguments |= changes
    namespace = state.design.namespace
    if data is not None:
        for role, value in state.call.roles.items():
            if role not in changes and not isinstance(value, str | None) and np.ndim(value):
                raise InputError(f"The old {role} was an array for the old rows; pass {role}=.")
        namespace = {k: v for k, v in namespace.items() if k not in state.design.external_arrays}
        arguments["data"] = data
    if family is not None:  # the new family may lack a parameter that had a formula
        arguments["family"], extra_names = family, as_family(family).extra_names
        for name in ("zero", "dispersion"):
            if name not in extra_names and f"{name}_formula" not in changes:
                arguments[f"{name}_formula"] = None
    old, used = design_spec.formula, design_spec.list_variables(include_outcome=True)
    if is_pruned and not set(old.variables) <= set(used):
        old = replace(old, text=old.format_with_terms(old.terms))  # as in `y ~ . - id`, without id
        arguments["formula"] = old.text
    if formula is not None:
        arguments["formula"] = update_formula(old, formula)
    call = replace(Call.from_arguments(arguments), is_pruned=is_pruned)
    refit = fit_model(call, {**(caller or {}), **namespace}, design_spec, changes.keys())
    if formula is not None and "-" in formula:  # name the model by the terms that remain
        return replace(refit, design=refit.design.expand_formula())
    return refit
