"""Compile an expression so that its operators act on columns as R's do."""

import ast
import datetime
import operator
from functools import lru_cache, reduce
from types import CodeType

import numpy as np
import pandas as pd

from ...arrays import Array
from ...errors import InvalidRowsError, format_list
from ..data.levels import factorize_labels, match_levels
from ..data.numeric import Value, get_dtype_kind, is_period, is_temporal, to_number
from ..data.variables import match_precision
from .factor_functions import FactorValue, to_categorical
from .scanner import KEYWORD_DOT

MAX_RANGE_LENGTH = 1_000_000
"""Of `a:b` in an expression, where it lists levels, knots or breaks."""


def _build_range(start: float, stop: float) -> Array:
    if np.ndim(start) or np.ndim(stop):
        raise TypeError("inside a call, a:b is the range between two numbers; a product is a * b")
    if not abs(stop - start) < MAX_RANGE_LENGTH:
        raise ValueError(f"the range passes the limit of {MAX_RANGE_LENGTH:,} values")
    return start + np.arange(int(abs(stop - start) + 1e-10) + 1) * (1 if stop > start else -1)


_OPERATORS: dict[str, Value] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mult": operator.mul,
    "Div": operator.truediv,
    "FloorDiv": operator.floordiv,
    "Mod": operator.mod,
    "Pow": operator.pow,
    "MatMult": _build_range,
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
}


def _build_call(name: str, *arguments: ast.AST) -> ast.Call:
    """An operator among `arguments` is passed as the name of its class."""
    args = [x if isinstance(x, ast.expr) else ast.Constant(type(x).__name__) for x in arguments]
    return ast.Call(ast.Name(name), args)


class _OperatorRewriter(ast.NodeTransformer):
    """Route calls through `_call_`, and operators through `OPERATOR_FUNCTIONS`."""

    def visit_Call(self, node: ast.Call) -> ast.Call:
        key = ast.Constant(ast.unparse(node))
        # Incomplete rows are dropped before any call, so na.rm= has nothing to remove.
        node.keywords = [each for each in node.keywords if each.arg != f"na{KEYWORD_DOT}rm"]
        for keyword in node.keywords:
            keyword.arg = keyword.arg and keyword.arg.replace(KEYWORD_DOT, "_")
        self.generic_visit(node)
        return ast.Call(ast.Name("_call_"), [key, node.func, *node.args], node.keywords)

    def visit_BinOp(self, node: ast.BinOp) -> ast.Call:
        self.generic_visit(node)
        return _build_call("_arithmetic_", node.op, node.left, node.right)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.op, ast.Not | ast.Invert):
            return _build_call("_not_", node.operand)
        node.operand = _build_call("_number_", node.operand)
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.Call:
        self.generic_visit(node)
        return _build_call("_all_" if isinstance(node.op, ast.And) else "_any_", *node.values)

    def visit_Compare(self, node: ast.Compare) -> ast.Call:
        self.generic_visit(node)
        steps = zip(node.ops, [node.left, *node.comparators], node.comparators, strict=False)
        tests = (_build_call("_compare_", op, a, b) for op, a, b in steps)
        return _build_call("_all_", *tests)


@lru_cache(maxsize=4096)
def compile_expression(expression: str) -> CodeType:
    tree = _OperatorRewriter().visit(ast.parse(expression, mode="eval"))
    return compile(ast.fix_missing_locations(tree), "<formula>", "eval")


def _is_number(values: object) -> bool:
    return isinstance(values, int | float) or get_dtype_kind(values) in "biuf"


def _is_duration(values: object) -> bool:
    return isinstance(values, datetime.timedelta) or get_dtype_kind(values) == "m"


def _to_timestamp(value: object) -> Value:
    return pd.Timestamp(value) if type(value) is datetime.date else value


def _apply_arithmetic(kind: str, left: object, right: object) -> Value:
    """Times count days, except where the result is itself a time, so that `.dt` applies to it."""
    gives_time = kind in ("Mult", "Div") and _is_duration(left) and _is_number(right)
    gives_time |= kind == "Mult" and _is_number(left) and _is_duration(right)
    if kind in ("Add", "Sub"):
        gives_time = not any(_is_number(side) or is_period(side) for side in (left, right))
    sides = (x if gives_time and is_temporal(x) else to_number(x) for x in (left, right))
    return _OPERATORS[kind](*map(_to_timestamp, sides))


def _check_condition(values: object) -> Value:
    if np.asarray(values).dtype.kind not in "biuf":
        raise TypeError("&, | and ! need conditions on both sides")
    return values


def _is_categorical(values: object) -> bool:
    return isinstance(getattr(values, "dtype", None), pd.CategoricalDtype)


def _match_constants(column: Value, constants: list[Value]) -> list[Value]:
    """Constants in the spelling and precision of `column`. An unknown label is an error."""
    dtype = getattr(column, "dtype", None)
    if _is_categorical(column):
        levels = factorize_labels(column)[1]
        positions = match_levels(constants, levels)
        if (positions < 0).any():
            unknown, listed = constants[positions.argmin()], format_list(map(repr, levels))
            raise ValueError(f"{unknown!r} is not among the labels {listed}")
        return [levels[i] for i in positions]
    if dtype is not None and dtype.kind in "biuf" and any(isinstance(x, str) for x in constants):
        raise TypeError("numbers are compared with text; remove the quotes")
    if is_temporal(column):
        return list(pd.array([_to_timestamp(x) for x in constants], dtype))
    return list(match_precision(constants, column))


def _unwrap_factor(value: object) -> object:
    """Unstated levels are not applied, since a batch of new rows may lack some of them."""
    if not isinstance(value, FactorValue):
        return value
    return value.values if value.levels is None else to_categorical(value)


def _compare(kind: str, left: Value, right: Value) -> pd.Series | Array | bool:
    left, right = (_to_timestamp(_unwrap_factor(side)) for side in (left, right))
    if (is_temporal(left) and _is_number(right)) or (is_temporal(right) and _is_number(left)):
        left, right = to_number(left), to_number(right)
    for side in (left, right):
        is_double = np.ndim(side) == 1 and getattr(side, "dtype", None) is np.dtype(float)
        if is_double and (is_undefined := np.isnan(np.asarray(side))).any():
            raise InvalidRowsError(is_undefined, "compares a value that is nan")
    if kind in ("In", "NotIn"):
        constants = [right] if pd.api.types.is_scalar(right) else list(right)
        is_member = pd.Series(match_precision(left, left)).isin(_match_constants(left, constants))
        return is_member if kind == "In" else ~is_member
    if np.isscalar(right):
        left, (right,) = match_precision(left, left), _match_constants(left, [right])
    elif np.isscalar(left):
        (left,), right = _match_constants(right, [left]), match_precision(right, right)
    elif kind in ("Eq", "NotEq") and _is_categorical(left) and _is_categorical(right):
        left, right = left.astype(object), right.astype(object)  # their levels may differ
    return _OPERATORS[kind](left, right)


OPERATOR_FUNCTIONS = {
    "_number_": to_number,
    "_arithmetic_": _apply_arithmetic,
    "_compare_": _compare,
    "_not_": lambda values: np.logical_not(_check_condition(values)),
    "_all_": lambda *tests: reduce(np.logical_and, map(_check_condition, tests)),
    "_any_": lambda *tests: reduce(np.logical_or, map(_check_condition, tests)),
}
