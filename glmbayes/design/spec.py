"""`DesignSpec`: all that is needed to code any rows as the fitted rows were coded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from ..arrays import Array, PerRow
from ..errors import FormulaError, InputError
from ..families import Family, Rows
from .coding import (
    CodedColumns,
    Term,
    assign_columns,
    find_binary_columns,
    iterate_groupings,
    materialize_dense,
    materialize_terms,
)
from .data.frames import Table
from .data.model_frame import ModelFrame, Schema, name_array_argument
from .data.variables import Variable
from .factors import Factor, FactorValues, check_finite, evaluate_factors, to_numeric_columns
from .formula import MAX_COEFFICIENTS, Evaluator, Formula, RecordingEvaluator
from .formula.latent import GroupSyntax
from .groups import build_group_arrays, fit_group
from .identifiability import check_group_terms
from .latent_terms import GroupArrays, GroupSpec, LatentArrays, LatentSpec, SmoothSpec
from .outcome import OutcomeSpec
from .parameters import ParameterDesign, fit_parameter_design
from .smooths import build_fixed_factors, build_smooth_arrays, fit_smooth, locate_fixed_columns

MAX_EXCESS_INTERACTION_COLUMNS = 2000
"""The limit on interaction columns that outnumber the rows. More would take minutes to fit."""


@dataclass(frozen=True)
class DesignArrays:
    """Some rows of a model as arrays, most of them views of the user's own columns."""

    labels: pd.Index
    width: int
    dense: dict[int, PerRow]
    coded: list[CodedColumns]
    groupings: list[tuple[Array, int]]
    offset: PerRow
    rows: Rows
    """Without an outcome, as for prediction, `rows.y` is zero."""
    latent: tuple[LatentArrays, ...] = ()
    """For each of `DesignSpec.latent_terms`. The other fields describe the fixed terms alone."""
    extras: tuple[Array | None, ...] = ()
    """If any has a design: for each of the family's extras, its (column, row) matrix or None."""


@dataclass(frozen=True)
class DesignSpec:
    """The design of a model. It holds no rows; `fit_design_spec` builds it."""

    evaluator: Evaluator
    schema: Schema
    factors: Mapping[str, Factor]
    terms: tuple[Term, ...]
    columns: list[str]
    binary_columns: Mapping[int, float]
    """The numeric columns that group the rows as a factor would, each with one of its values."""
    outcome: OutcomeSpec | None
    latent_terms: tuple[LatentSpec, ...] = ()
    """The group terms and the curves of smooths, in formula order."""
    parameters: tuple[ParameterDesign, ...] = ()
    """Of the distributional parameters that have formulas, in the order of the family's extras."""

    @property
    def formula(self) -> Formula:
        return self.evaluator.formula

    @property
    def has_intercept(self) -> bool:
        return () in self.formula.terms

    @property
    def family(self) -> Family:
        assert self.outcome, "a design without an outcome has no family"
        return self.outcome.family

    @property
    def roles(self) -> Mapping[str, str]:
        return self.outcome.roles if self.outcome else {}

    @property
    def counts_successes(self) -> bool:
        return self.outcome is not None and self.outcome.counts_successes

    def list_variables(self, include_outcome: bool, with_groups: bool = True) -> list[str]:
        return list_variables(self.formula, self.outcome, include_outcome, with_groups)

    def build_arrays(
        self,
        variables: Mapping[str, Variable],
        labels: pd.Index,
        rows: Rows | None = None,
        with_groups: bool = True,
    ) -> DesignArrays:
        """The arrays for complete rows. Without `with_groups`, every group code is -1."""
        evaluator, keys = self.evaluator, self.formula.fixed_factors
        _, values = evaluate_factors(evaluator, keys, self.factors, variables, labels)
        latent, smooths = _evaluate_latent_terms(
            evaluator, self.latent_terms, variables, labels, with_groups
        )
        offsets = _evaluate_offsets(evaluator, variables, labels)
        values = {**values, **smooths}
        return self._assemble_arrays(values, latent, offsets, variables, labels, rows)

    def _assemble_arrays(
        self,
        values: FactorValues,
        latent: tuple[LatentArrays, ...],
        offsets: list[PerRow],
        variables: Mapping[str, Variable],
        labels: pd.Index,
        rows: Rows | None,
    ) -> DesignArrays:
        dense, coded = materialize_terms(self.terms, self.factors, values, len(labels))
        for term in self.terms:
            for j in term.columns if len(term.factors) > 1 else ():
                if j in dense and dense[j].dtype == float:
                    check_finite(term.name, dense[j], labels)
        offset, exposure = sum(offsets, 0.0), 1.0
        if self.outcome:
            offset = sum(offsets, self.outcome.read_role("offset", variables, labels))
            offset, exposure = self.outcome.split_offset(offset, variables, labels)
        rows = replace(rows or Rows(np.zeros(len(labels))), exposure=exposure)
        groupings = list(iterate_groupings(self.terms, self.factors, values))
        groupings += [(dense[j] != value, 2) for j, value in self.binary_columns.items()]
        matrices = {
            p.name: p.build_matrix(self.factors, values, len(labels)) for p in self.parameters
        }
        extras = tuple(map(matrices.get, self.family.extra_names)) if matrices else ()
        return DesignArrays(
            labels, len(self.columns), dense, coded, groupings, offset, rows, latent, extras
        )


def list_variables(
    formula: Formula, outcome: OutcomeSpec | None, include_outcome: bool, with_groups: bool = True
) -> list[str]:
    """The variables needed to predict or, with `include_outcome`, to fit."""
    if outcome and include_outcome:
        names = formula.find_variables(formula.expressions)
        return list(dict.fromkeys([*names, *outcome.roles.values(), *outcome.prior_columns]))
    names = formula.find_variables(formula.factors) if with_groups else formula.predictors
    names += formula.find_variables(formula.offsets)
    roles = outcome.roles.items() if outcome else ()
    return list(dict.fromkeys(names + [v for role, v in roles if role in ("offset", "exposure")]))


def _fit_latent_terms(
    evaluator: Evaluator, frame: ModelFrame, rows: Rows | None
) -> list[LatentSpec]:
    specs: list[LatentSpec] = []
    for syntax in evaluator.formula.latent_terms:
        if isinstance(syntax, GroupSyntax):
            specs.append(fit_group(evaluator, syntax, frame))
        else:
            specs += fit_smooth(evaluator, syntax, frame, 1.0 if rows is None else rows.copies)
    return specs


def _evaluate_latent_terms(
    evaluator: Evaluator,
    specs: Sequence[LatentSpec],
    variables: Mapping[str, Variable],
    labels: pd.Index,
    with_groups: bool = True,
) -> tuple[tuple[LatentArrays, ...], FactorValues]:
    """Each term's arrays, and the unpenalized columns of each smooth."""
    latent: list[LatentArrays] = []
    smooths: dict[str, list[Array]] = {}
    for spec in specs:
        if isinstance(spec, GroupSpec):
            latent.append(build_group_arrays(evaluator, spec, variables, labels, with_groups))
        else:
            columns, basis = build_smooth_arrays(evaluator, spec, variables, labels)
            smooths.setdefault(spec.syntax.key, []).extend(columns)
            latent.append(basis)
    return tuple(latent), smooths


def _evaluate_offsets(
    evaluator: Evaluator, variables: Mapping[str, Variable], labels: pd.Index
) -> list[PerRow]:
    values = {
        evaluator.formula.get_label(key): evaluator.evaluate(key, variables, labels)
        for key in evaluator.formula.offsets
    }
    return [sum(to_numeric_columns(*item, labels).values()) for item in values.items()]


def _check_size(terms: tuple[Term, ...], predictor_count: int, row_count: int) -> None:
    column_count = terms[-1].columns.stop
    if predictor_count * column_count > MAX_COEFFICIENTS:
        raise FormulaError(
            f"{predictor_count} linear predictors of {column_count:,} columns each pass the "
            f"limit of {MAX_COEFFICIENTS:,} coefficients. Remove terms or merge levels."
        )
    product_count = sum(len(term.columns) for term in terms if len(term.factors) > 1)
    if product_count > max(row_count, MAX_EXCESS_INTERACTION_COLUMNS):
        raise FormulaError(
            f"The interactions make {product_count:,} columns for only {row_count:,} rows. Where "
            f"they outnumber the rows, the limit is {MAX_EXCESS_INTERACTION_COLUMNS:,}. "
            "Remove terms."
        )


def fit_design_spec(
    evaluator: Evaluator,
    schema: Schema,
    frame: ModelFrame,
    outcome: OutcomeSpec | None = None,
    rows: Rows | None = None,
) -> tuple[DesignSpec, DesignArrays]:
    """The spec whose levels and transforms come from `frame`, and the arrays of those rows."""
    recorder = RecordingEvaluator.from_evaluator(evaluator)
    variables, labels = frame.variables, frame.labels
    formula = recorder.formula
    factors, values = evaluate_factors(recorder, formula.fixed_factors, {}, variables, labels)
    specs = _fit_latent_terms(recorder, frame, rows)
    latent, smooths = _evaluate_latent_terms(recorder, specs, variables, labels)
    factors |= build_fixed_factors(formula, [s for s in specs if isinstance(s, SmoothSpec)])
    values = {**values, **smooths}
    terms, columns = assign_columns(formula.terms, factors)
    _check_size(terms, outcome.family.n_predictors if outcome else 1, len(labels))
    offsets = _evaluate_offsets(recorder, variables, labels)
    schema = Schema(schema.usages, {name: variable.kind for name, variable in variables.items()})
    binary_columns = find_binary_columns(terms, factors, values)
    located = tuple(
        locate_fixed_columns(s, terms) if isinstance(s, SmoothSpec) else s for s in specs
    )
    parameters = tuple(
        fit_parameter_design(*item, factors, values, len(labels), rows.copies if rows else 1.0)
        for item in formula.parameter_terms.items()
    )
    fitted = recorder.freeze()
    spec = DesignSpec(
        fitted, schema, factors, terms, columns, binary_columns, outcome, located, parameters
    )
    arrays = spec._assemble_arrays(values, latent, offsets, variables, labels, rows)
    groups = [
        (term, term_arrays)
        for term, term_arrays in zip(specs, latent, strict=True)
        if isinstance(term, GroupSpec) and isinstance(term_arrays, GroupArrays)
    ]
    if groups:
        build_matrix = partial(materialize_dense, terms, factors, values, len(labels))
        check_group_terms(groups, spec.family, arrays.rows, len(columns), build_matrix)
    return spec, arrays


def build_new_rows(
    spec: DesignSpec, data: Table, roles: Mapping[str, object], with_groups: bool = True
) -> tuple[ModelFrame, DesignArrays]:
    """The complete rows of `data`, coded as the fitted rows were, with no outcome.

    `roles` may give a new offset, exposure or variance weights, by name or as values. A mean does
    not depend on variance weights, so they are read only if `roles` has their key. Without
    `with_groups`, the grouping factors are not read, and every group code is -1.
    """
    role_names, arrays = dict(spec.roles), {}
    for role, value in roles.items():
        if isinstance(value, str):
            role_names[role] = value
        elif value is not None:
            role_names[role] = name_array_argument(role)
            arrays[role_names[role]] = value
    if spec.outcome:
        outcome = replace(spec.outcome, roles=role_names)
        outcome.check_roles(spec.formula)
        spec = replace(spec, outcome=outcome)
    names = spec.list_variables(include_outcome=False, with_groups=with_groups)
    reads_weights = "var_weights" in roles and "var_weights" in role_names
    names += [role_names["var_weights"]] if reads_weights else []
    for role, name in role_names.items():
        if name == name_array_argument(role) and name in names and name not in arrays:
            raise InputError(
                f"The model was fitted with an array as {role}; pass {role}= here too."
            )
    frame = spec.schema.read_frame(data, names, arrays)
    rows = Rows(np.zeros(len(frame.labels)))
    if spec.outcome and reads_weights:
        rows = Rows(rows.y, spec.outcome.read_role("var_weights", frame.variables, frame.labels))
    return frame, spec.build_arrays(frame.variables, frame.labels, rows, with_groups)
