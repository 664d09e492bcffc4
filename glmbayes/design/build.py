"""From the arguments of `glm_bayes` to a `Design`."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property

from ..errors import FormulaError, format_list
from ..families import Family
from .censoring import find_bound_variables
from .data.frames import (
    Table,
    count_rows,
    get_column_names,
    get_index_columns,
    is_dask,
    normalize_column_name,
)
from .data.model_frame import DroppedRows, ModelFrame, Schema, check_not_empty, name_array_argument
from .data.variables import Usage
from .formula import Evaluator, RecordingEvaluator, parse_formula
from .outcome import OutcomeSpec
from .row_dependence import find_order_dependent_terms, find_whole_column_terms
from .spec import DesignArrays, DesignSpec, fit_design_spec, list_variables


@dataclass(frozen=True)
class DesignRequest:
    """The arguments that determine a design."""

    formula: str
    family: Family
    roles: Mapping[str, object] = field(default_factory=dict)
    """The offset, exposure and weights that were given: each a column's name or an array."""
    missing: str = "drop"
    namespace: Mapping[str, object] = field(default_factory=dict)
    """The caller's names, which the formula may use."""
    parameter_formulas: Mapping[str, str] = field(default_factory=dict)
    """By the name of a distributional parameter, such as `"zero"`."""


@dataclass(frozen=True)
class ParsedRequest:
    """A request whose names are resolved, before any row is read."""

    evaluator: Evaluator
    outcome: OutcomeSpec
    schema: Schema
    arrays: Mapping[str, object]
    """The variables that were given as values, not as columns."""
    missing: str

    @property
    def variable_names(self) -> list[str]:
        return list_variables(self.evaluator.formula, self.outcome, include_outcome=True)

    def read_frame(self, data: Table) -> ModelFrame:
        return self.schema.read_frame(data, self.variable_names, self.arrays, self.missing)


@dataclass(frozen=True)
class Design:
    """A spec with the rows that it was fitted to."""

    spec: DesignSpec
    frame: ModelFrame
    arrays: DesignArrays
    external_arrays: Mapping[str, object]
    """The caller's arrays that the formula names."""

    @property
    def namespace(self) -> dict[str, object]:
        """The caller's names that the formula uses, with their values at the time of the fit."""
        captured = self.spec.evaluator.load_captured()
        unsuffixed = {name.removesuffix("_"): value for name, value in captured.items()}
        return {**unsuffixed, **captured, **self.external_arrays}

    @property
    def dropped(self) -> DroppedRows:
        return self.frame.dropped

    @cached_property
    def whole_column_terms(self) -> list[str]:
        return find_whole_column_terms(self.spec.evaluator, self.frame)

    def require_row_wise(self) -> None:
        if self.whole_column_terms:
            raise FormulaError(
                f"{format_list(self.whole_column_terms)} depends on other rows or on the whole "
                "column, so it cannot be computed for new rows. Make it a column of the data."
            )

    def expand_formula(self) -> Design:
        """The same design, with a formula text that lists its terms one by one."""
        formula = self.spec.formula
        formula = replace(formula, text=formula.format_with_terms(formula.terms))
        evaluator = replace(self.spec.evaluator, formula=formula)
        return replace(self, spec=replace(self.spec, evaluator=evaluator))


def parse_request(request: DesignRequest, data: Table) -> ParsedRequest:
    family, parameter_formulas = request.family.with_formulas(request.parameter_formulas)
    roles = {
        role: normalize_column_name(value) if isinstance(value, str) else name_array_argument(role)
        for role, value in request.roles.items()
    }
    outcome, columns = OutcomeSpec(family, roles), get_column_names(data)
    reserved = [*roles.values(), *outcome.prior_columns, *get_index_columns(data)]
    row_count = None if is_dask(data) else count_rows(data)
    formula, captured, arrays = parse_formula(
        request.formula, columns, request.namespace, row_count, reserved, parameter_formulas
    )
    arrays |= {roles[role]: v for role, v in request.roles.items() if not isinstance(v, str)}
    computed = formula.find_variables(formula.computed_expressions)
    usages: dict[str, Usage] = dict.fromkeys(computed, "computed")
    usages |= dict.fromkeys(formula.explicit_variables, "explicit")
    usages |= dict.fromkeys(formula.identifier_variables, "identifier")
    if (cluster := roles.get("cluster")) and cluster not in formula.variables:
        usages[cluster] = "identifier"
    usages |= {name: "bound" for name in find_bound_variables(formula) if name not in reserved}
    if family.categorical or getattr(family, "success", None) is not None:
        usages[formula.get_label(formula.response)] = "outcome"
    evaluator = Evaluator.from_formula(formula, captured)
    return ParsedRequest(evaluator, outcome, Schema(usages), arrays, request.missing)


def fit_design(parsed: ParsedRequest, frame: ModelFrame) -> Design:
    """The design whose levels and transforms come from the rows of `frame` that have weight."""
    recorder = RecordingEvaluator.from_evaluator(parsed.evaluator)
    check_not_empty(len(frame.labels), frame.dropped)
    frame = parsed.outcome.drop_zero_weights(frame)  # first, so that their levels count as unused
    check_not_empty(len(frame.labels), frame.dropped)
    outcome = parsed.outcome.fit_levels(recorder, frame)
    outcome.check_roles(recorder.formula)
    frame, rows = outcome.read_rows(recorder, frame)
    check_not_empty(len(frame.labels), frame.dropped)
    spec, arrays = fit_design_spec(recorder, parsed.schema, frame, outcome, rows)
    names = filter(parsed.arrays.__contains__, spec.formula.variables)
    return Design(spec, frame, arrays, {name: copy(parsed.arrays[name]) for name in names})


def build_design(request: DesignRequest, data: Table) -> Design:
    parsed = parse_request(request, data)
    frame = parsed.read_frame(data)
    frame.reject_total_row(parsed.evaluator.formula.variables[0])
    design = fit_design(parsed, frame)
    evaluator, dropped_count = design.spec.evaluator, design.dropped.total
    if dropped_count and (terms := find_order_dependent_terms(evaluator, design.frame)):
        raise FormulaError(
            f"{format_list(terms)} depends on the order of the rows, and would skip over the "
            f"{dropped_count:,} that are dropped for missing values or zero weight. "
            "Compute it as a column of the data."
        )
    return design
