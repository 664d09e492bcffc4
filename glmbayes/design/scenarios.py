"""The fitted rows with some variables set to other values, for effects and curves."""

import ast
import re
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real

import numpy as np
import pandas as pd

from ..arrays import Array
from ..errors import InputError, suggest_name
from .build import Design
from .data.frames import normalize_column_name
from .data.levels import match_levels, normalize_label
from .data.variables import Variable
from .factors import CategoricalFactor, Factor
from .formula import find_placeholders
from .latent_terms import GroupSpec

MAX_DISTINCT_VALUES = 30
"""A number that enters only through step functions is contrasted by value, up to this many."""

_STEP_FUNCTIONS = re.compile(
    r"[<>%]|[=!]=|//|\b(?:floor|ceil|ceiling|round|sign|isin|map|in|astype)\b"
)
_LOG_CALL = re.compile(
    r"(?<![\w.])(?:np\.)?log(?:2|10|1p)?\(\w+(?: [+*/] [\d.e-]+)?(?:, [\w=.]+)?\)"
)
_SCALE_PRESERVING = re.compile(
    r"(?:.*\.)?(?:as[_.]numeric|to_numeric|astype|abs|round|floor|ceil|ceiling|clip|fillna"
    r"|p?m(?:in|ax)(?:imum)?|ifelse|where)"
)


def is_transformed(expression: str) -> bool:
    """Whether an outcome is on a nonlinear scale, as `log(y)` is and `I(y / 1000)` is not."""

    def is_nonlinear(node: ast.expr) -> bool:
        if not find_placeholders(ast.unparse(node)):
            return False
        match node:
            case ast.Call(ast.Name("I"), [operand]) | ast.UnaryOp(_, operand):
                return is_nonlinear(operand)
            case ast.Call(ast.Name("Surv"), [time, *_]):
                return is_nonlinear(time)
            case ast.Call(function, arguments):
                preserves_scale = _SCALE_PRESERVING.fullmatch(ast.unparse(function))
                return not preserves_scale or any(map(is_nonlinear, arguments))
            case ast.BinOp(left, ast.Div(), _):  # a quotient of variables is a measurement itself
                return is_nonlinear(left) or not find_placeholders(ast.unparse(left))
            case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult(), right):
                return is_nonlinear(left) or is_nonlinear(right)
        return isinstance(node, ast.BinOp)

    return is_nonlinear(ast.parse(expression, mode="eval").body)


def find_variable(design: Design, name: object, candidates: list[str] | None = None) -> str:
    """The variable with this name, which is a predictor unless `candidates` lists others."""
    known = design.spec.formula.predictors if candidates is None else candidates
    if normalize_column_name(name) not in known:
        hint = suggest_name(name, known) if known else "It has none."
        raise InputError(f"{name!r} is not a variable among the model's predictors. {hint}")
    return normalize_column_name(name)


def build_constant(name: str, variable: Variable, value: object, row_count: int) -> Variable:
    """`row_count` rows of the variable, all with this value."""
    kind, values = variable.kind, variable.values
    if kind.name == "label":
        levels = values.categories.tolist()
        code = match_levels([value], levels)[0]
        if code < 0:
            raise InputError(f"{name} has no level {value!r}. {suggest_name(value, levels)}")
        constant = pd.Categorical.from_codes(np.full(row_count, code), dtype=values.dtype)
        return Variable(constant, None, kind)
    if kind.name == "date":
        return Variable(pd.array([value], values.dtype).repeat(row_count), None, kind)
    if not isinstance(value, Real | np.bool_) or not np.isfinite(float(value)):
        raise InputError(f"{name} holds {kind.name}s, so it cannot be set to {value!r}.")
    dtype = values.dtype if values.dtype.type(value) == value else float
    return Variable(np.full(row_count, value, dtype), None, kind, None, variable.finite)


def assign_values(
    variables: Mapping[str, Variable], values: Mapping[str, object], row_count: int
) -> dict[str, Variable]:
    """Each of `values` is one value for every row, or an array of shifted numbers.

    A shift leaves each row in its group, as the slope of `year + (1 | year)` requires.
    """
    return {**variables} | {
        name: replace(variables[name], values=value, source=None, unshifted=variables[name])
        if isinstance(value, np.ndarray)
        else build_constant(name, variables[name], value, row_count)
        for name, value in values.items()
    }


def get_distinct_values(variable: Variable, limit: int | None = None) -> list[object] | None:
    """In order; None if there are more than `limit`."""
    values = variable.values
    if variable.kind.name == "label":
        return values.categories[np.flatnonzero(np.bincount(values.codes))].tolist()
    if limit and any(len(pd.unique(part)) > limit for part in (values[:1000], values)):
        return None
    return [normalize_label(value) for value in pd.Series(pd.unique(values)).sort_values()]


def _find_factors(design: Design, name: str) -> dict[str, Factor]:
    """The factors that use this variable, in the fixed terms or as slopes of group terms."""
    spec = design.spec
    groups = [term for term in spec.latent_terms if isinstance(term, GroupSpec)]
    return {
        key: factor
        for factors in (spec.factors, *(group.factors for group in groups))
        for key, factor in factors.items()
        if name in spec.formula.find_variables([key])
    }


def is_smooth(design: Design, name: str) -> bool:
    """Whether the model has a slope in this variable, and no steps."""
    if name in design.spec.formula.identifier_variables:
        return False
    return design.frame.variables[name].kind.name == "number" and not any(
        isinstance(factor, CategoricalFactor) or _STEP_FUNCTIONS.search(key)
        for key, factor in _find_factors(design, name).items()
    )


def select_contrast_values(design: Design, name: str) -> list[object] | None:
    """The values to contrast, the reference first; None for a slope."""
    variable, has_slope = design.frame.variables[name], is_smooth(design, name)
    values = get_distinct_values(variable, 2 if has_slope else MAX_DISTINCT_VALUES)
    if has_slope:
        return values if values == [0, 1] else None
    if values is None:
        return compute_quartiles(variable)
    for factor in _find_factors(design, name).values():
        if isinstance(factor, CategoricalFactor) and factor.get_coding(True).ndim == 1:
            reference = factor.reference
            if set(factor.levels) == set(values):
                return [reference, *(value for value in factor.levels if value != reference)]
    return values


def compute_quartiles(variable: Variable) -> list[object]:
    series = pd.Series(variable.values)
    low, high = series.quantile([0.25, 0.75], interpolation="nearest")
    values = (low, high) if low < high else (series.min(), series.max())
    return list(map(normalize_label, values))


def compute_slope_steps(design: Design, name: str, values: Array) -> Array | float:
    """Half of the step of a central difference. Under a transform, it keeps a positive sign."""
    step = 1e-4 * (float(np.std(design.frame.variables[name].values[:100_000])) or 1.0)
    plain_variables = design.spec.formula.plain_variables
    is_untransformed = _find_factors(design, name).keys() <= plain_variables.keys()
    return step if is_untransformed or values.min() <= 0 else np.minimum(step, 1e-4 * values)


def is_factor(design: Design, name: str) -> bool:
    """Whether each of the variable's values is a level, as for a number in `factor(x)`."""
    variable, factors = design.frame.variables[name], _find_factors(design, name).values()
    if variable.kind.name == "label" or name not in design.spec.formula.predictors:
        return variable.kind.name == "label" or name in design.spec.formula.identifier_variables
    counts = [len(factor.levels) for factor in factors if isinstance(factor, CategoricalFactor)]
    return any(get_distinct_values(variable, count) is not None for count in counts)


def is_logged(design: Design, name: str) -> bool:
    """Whether the variable enters only through logs, as in `log(dose)` or `s(log2(dose + 1))`."""
    remainders = [_LOG_CALL.sub("1", key) for key in _find_factors(design, name)]
    return bool(remainders) and name not in design.spec.formula.find_variables(remainders)


def compute_typical_value(design: Design, name: str) -> object:
    """A measurement's median, or else the most frequent value, under any frequency weights."""
    variable, copies = design.frame.variables[name], design.arrays.rows.copies
    series = pd.Series(variable.values)
    is_measurement = get_distinct_values(variable, 2) is None and not is_factor(design, name)
    if not np.ndim(copies):
        return series.quantile(0.5, "nearest") if is_measurement else series.mode().iloc[0]
    counts = pd.Series(copies).groupby(series, observed=True).sum()
    return (counts.cumsum() >= counts.sum() / 2).idxmax() if is_measurement else counts.idxmax()


def require_few_values(name: str, values: list[object] | None, limit: int) -> list[object]:
    if values is None or len(values) > limit:
        raise InputError(
            f"{name} has more than {limit:,} distinct values. Select some in "
            "values= or at=, or cut it into intervals."
        )
    return values
