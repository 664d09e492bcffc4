"""What a design learned from the fitted rows. All else comes from parsing the formula again."""

import ast
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import contrasts
from formulaic.utils.sentinels import UNSET

from ..design import DesignSpec
from ..design.build import ParsedRequest
from ..design.censoring import EventCoding
from ..design.coding import Term, assign_columns
from ..design.data.variables import VariableKind
from ..design.factors import CategoricalFactor, Factor, NumericFactor
from ..design.formula import Formula
from ..design.formula.algebra import Factors
from ..design.formula.latent import SmoothSyntax
from ..design.latent_terms import GroupSpec, LatentSpec, SmoothSpec
from ..design.outcome import OutcomeSpec
from ..design.parameters import ParameterDesign
from ..design.penalized_spline import PenalizedSpline
from ..design.smooths import locate_fixed_columns
from ..errors import UnsupportedError
from ..families.censored import CensoredFamily, as_censored
from .values import Record

_CONTRASTS = {
    "treatment": contrasts.TreatmentContrasts,
    "SAS": contrasts.SASContrasts,
    "sum": contrasts.SumContrasts,
    "helmert": contrasts.HelmertContrasts,
    "diff": contrasts.DiffContrasts,
    "poly": contrasts.PolyContrasts,
    "custom": contrasts.CustomContrasts,
}


def encode_outcome(outcome: OutcomeSpec) -> Record:
    family, coding = outcome.family, outcome.event_coding
    record: Record = {"levels": list(family.levels), "counts_successes": outcome.counts_successes}
    if isinstance(family, CensoredFamily) and family.is_censored:
        events = coding and {"levels": list(coding.levels), "event": coding.event}
        record["censoring"] = {"scale_unit": family.scale_unit, "event_coding": events}
    return record


def decode_outcome(record: Record, outcome: OutcomeSpec) -> OutcomeSpec:
    family, levels = outcome.family, tuple(record["levels"])
    family = family.with_levels(levels, True) if levels else family
    if censoring := record.get("censoring"):
        family = as_censored(family)
        family = family if family.is_time else family.replace(scale_unit=censoring["scale_unit"])
        if events := censoring["event_coding"]:
            coding = EventCoding(tuple(events["levels"]), events["event"])
            outcome = replace(outcome, event_coding=coding)
    return replace(outcome, family=family, counts_successes=record["counts_successes"])


def encode_design(spec: DesignSpec) -> Record:
    formula, evaluator, kinds = spec.formula, spec.evaluator, spec.schema.kinds
    label = formula.format_expression
    # Prediction reads no labels of clusters or matched sets, so they are not stored.
    names = {
        *spec.list_variables(include_outcome=False),
        *formula.find_variables([formula.response]),
    }
    names -= set(formula.find_variables(formula.strata)) - set(formula.predictors)
    return {
        "columns": spec.columns,
        "variables": {
            name: _encode_kind(kind)
            for name, kind in kinds.items()
            if name in names or kind.name != "label"
        },
        "factors": _encode_factors(spec.factors, formula),
        "transforms": {label(key): state for key, state in evaluator.state.items()},
        "summaries": {label(key): value for key, value in evaluator.summaries.items()},
        "terms": [_encode_term(term, formula) for term in spec.latent_terms],
        "parameters": {p.name: {"columns": p.columns, "basis": p.basis} for p in spec.parameters},
    }


def decode_design(record: Record, outcome: OutcomeSpec, parsed: ParsedRequest) -> DesignSpec:
    evaluator, formula = parsed.evaluator, parsed.evaluator.formula
    trees = map(ast.parse, (*formula.expressions, *formula.factors))
    calls = (ast.unparse(n) for tree in trees for n in ast.walk(tree) if isinstance(n, ast.Call))
    keys = _index_by_label(calls, formula)
    evaluator = replace(
        evaluator,
        state={keys[label]: state for label, state in record["transforms"].items()},
        summaries={keys[label]: value for label, value in record["summaries"].items()},
    )
    kinds = {name: _decode_kind(kind) for name, kind in record["variables"].items()}
    factors = _decode_factors(record["factors"], formula)

    def assign_stored(
        terms: Sequence[Factors], stored: Record
    ) -> tuple[tuple[Term, ...], list[str]]:
        assigned, columns = assign_columns(terms, factors)
        if columns != stored["columns"]:
            raise ValueError("the formula does not give the stored columns")
        return assigned, columns

    def decode_parameter(name: str) -> ParameterDesign:
        stored, unused = record["parameters"][name], np.empty(0)  # the rest is for the prior
        assigned = assign_stored(formula.parameter_terms[name], stored)
        return ParameterDesign(name, *assigned, stored["basis"], unused, unused)

    terms, columns = assign_stored(formula.terms, record)
    latent = [_decode_term(term, formula) for term in record["terms"]]
    return DesignSpec(
        evaluator=evaluator,
        schema=replace(parsed.schema, kinds=kinds),
        factors=factors,
        terms=terms,
        columns=columns,
        binary_columns={},
        outcome=outcome,
        latent_terms=tuple(
            locate_fixed_columns(s, terms) if isinstance(s, SmoothSpec) else s for s in latent
        ),
        parameters=tuple(map(decode_parameter, formula.parameter_terms)),
    )


def _index_by_label(keys: Iterable[str], formula: Formula) -> dict[str, str]:
    return {formula.format_expression(key): key for key in keys}


def _encode_kind(kind: VariableKind) -> Record:
    return {
        "type": kind.name,
        "dtype": None if kind.dtype is None else str(kind.dtype),
        "levels": list(kind.levels),
        "is_categorical": kind.is_categorical,
        "has_default_order": kind.has_default_order,
    }


def _decode_kind(record: Record) -> VariableKind:
    return VariableKind(
        name=record["type"],
        dtype=record["dtype"] and pd.api.types.pandas_dtype(record["dtype"]),
        levels=tuple(record["levels"]),
        is_categorical=record["is_categorical"],
        has_default_order=record["has_default_order"],
    )


def _encode_factors(factors: Mapping[str, Factor], formula: Formula) -> Record:
    return {
        formula.format_expression(key): {"label": factor.label}
        | (
            {"levels": list(factor.levels), "contrasts": _encode_contrasts(factor)}
            if isinstance(factor, CategoricalFactor)
            else {"columns": list(factor.names), "is_boolean": factor.is_boolean}
        )
        for key, factor in factors.items()
    }


def _encode_contrasts(factor: CategoricalFactor) -> Record | None:
    stated: Any = factor.contrasts
    if stated is None:
        return None
    names = {contrasts_type: name for name, contrasts_type in _CONTRASTS.items()}
    if type(stated) not in names:
        raise UnsupportedError(
            f"A saved fit cannot hold the contrasts of {factor.label}, which are a class of your "
            "own. Give them as a matrix, and fit the model again."
        )
    values = {field.name: getattr(stated, field.name, None) for field in fields(stated)}
    values["names"] = getattr(stated, "contrast_names", None)
    arguments = {k: v for k, v in values.items() if v is not UNSET and v is not None}
    return {"type": names[type(stated)], "arguments": arguments}


def _decode_factors(records: Record, formula: Formula) -> dict[str, Factor]:
    def decode(record: Record) -> Factor:
        if "levels" not in record:
            return NumericFactor(record["label"], tuple(record["columns"]), record["is_boolean"])
        stated = record["contrasts"]
        coding = stated and _CONTRASTS[stated["type"]](**stated["arguments"])
        return CategoricalFactor(record["label"], tuple(record["levels"]), coding)

    keys = _index_by_label(formula.factors, formula)
    return {keys[label]: decode(record) for label, record in records.items()}


def _encode_term(spec: LatentSpec, formula: Formula) -> Record:
    if isinstance(spec, GroupSpec):
        is_crossed = len(spec.keys) > 1
        return {
            "type": "group",
            "term": spec.label,
            "group": spec.group,
            "levels": list(spec.levels),
            "key_levels": list(map(list, spec.key_levels)) if is_crossed else None,
            "cells": spec.cells if is_crossed else None,
            "factors": _encode_factors(spec.factors, formula),
        }
    return {
        "type": "smooth",
        "term": spec.term,
        "label": spec.label,
        "center": spec.center,
        "scale": spec.scale,
        "knots": spec.spline.knots,
        "second_derivatives": spec.spline.second_derivatives,
        "linear_parts": spec.spline.linear_parts,
        "by_levels": list(spec.by_levels),
        "by_index": spec.by_index,
        "by_scale": spec.by_scale,
    }


def _decode_term(record: Record, formula: Formula) -> LatentSpec:
    if record["type"] == "group":
        group = {formula.format_group(each): each for each in formula.groups}[record["term"]]
        factors, levels = _decode_factors(record["factors"], formula), tuple(record["levels"])
        terms, components = assign_columns(group.terms, factors)
        return GroupSpec(
            group=record["group"],
            levels=levels,
            components=tuple(components),
            correlated=group.correlated and len(components) > 1,
            label=record["term"],
            variables=tuple(formula.find_variables(group.keys)),
            keys=group.keys,
            key_levels=tuple(map(tuple, record["key_levels"] or [levels])),
            cells=record["cells"] if record["key_levels"] else np.arange(len(levels))[None],
            terms=terms,
            factors=factors,
        )
    smooths = (each for each in formula.latent_terms if isinstance(each, SmoothSyntax))
    smooth = {formula.get_label(each.key): each for each in smooths}[record["term"]]
    return SmoothSpec(
        label=record["label"],
        term=record["term"],
        variable=formula.get_label(smooth.covariate),
        by=smooth.by and formula.get_label(smooth.by),
        fixed_columns=(),
        syntax=smooth,
        center=record["center"],
        scale=record["scale"],
        spline=PenalizedSpline(
            record["knots"], record["second_derivatives"], record["linear_parts"]
        ),
        by_levels=tuple(record["by_levels"]),
        by_index=record["by_index"],
        by_scale=record["by_scale"],
    )


def find_design_difference(spec: DesignSpec, record: Record) -> str | None:
    """Where a design that was learned again differs from the one that the draws belong to."""
    learned = encode_design(spec)
    keys = ("columns", "factors", "transforms", "summaries", "terms")
    return next(filter(None, (_find_difference(learned[k], record[k], k) for k in keys)), None)


def _find_difference(actual: Any, expected: Any, path: str) -> str | None:
    """The first key at which two values differ by more than rounding error."""
    if isinstance(expected, dict) and isinstance(actual, dict) and actual.keys() == expected.keys():
        differences = (_find_difference(actual[k], expected[k], f"{path}/{k}") for k in expected)
    elif isinstance(expected, list) and isinstance(actual, list) and len(actual) == len(expected):
        differences = (_find_difference(*pair, path) for pair in zip(actual, expected, strict=True))
    elif isinstance(expected, np.ndarray | float) and np.shape(actual) == np.shape(expected):
        scale = np.abs(np.nan_to_num(expected, posinf=0, neginf=0)).max(initial=0)
        return None if np.allclose(actual, expected, 0, 1e-7 * scale + 1e-12) else path
    else:
        return None if np.array_equal(actual, expected) else path
    return next(filter(None, differences), None)
