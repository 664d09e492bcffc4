"""What a file may make glmbayes evaluate, and which of the caller's values a file holds."""

import ast
import builtins
import datetime
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real

import numpy as np
import pandas as pd

from ..design.data.frames import group_columns_by_name
from ..design.formula import Evaluator
from ..design.formula.algebra import Operand
from ..design.formula.contrasts import CONTR
from ..design.formula.functions import FUNCTIONS, REPLACEABLE
from ..design.formula.parser import split_formula
from ..design.formula.scanner import (
    DOT,
    Scanner,
    classify_name,
    find_placeholders,
    find_root_names,
    restore_source,
)
from ..errors import InputError, format_list
from .values import Record

_MODULES = {"np", "pd", "contr"}
_ALLOWED_NAMES = {
    *FUNCTIONS.keys() - _MODULES,
    *("s", "strata", DOT),
    *(f"contr.{name}" for name in vars(CONTR)),
    *(f"np.{name}" for name, value in vars(np).items() if isinstance(value, np.ufunc)),
    *(f"np.{name}" for name in ("where", "clip", "round", "mean", "median", "std", "min", "max")),
    *("np.pi", "np.e", "np.inf"),
}
_ALLOWED_NODES = (
    *(ast.Constant, ast.List, ast.Tuple, ast.Dict, ast.Set, ast.Load),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare),
    *(ast.operator, ast.unaryop, ast.boolop, ast.cmpop),
)
_DESIGN_FUNCTIONS = {"bs", "cc", "cr", "ns", "cut", "C", "factor", "ordered"}
"""After their first argument come knots, breaks, levels, labels and contrasts, never rows."""
_SCALARS = Real | str | np.bool_ | datetime.date | datetime.timedelta | None


def find_disallowed_code(
    text: str, columns: Sequence[str], namespace: Mapping[str, object], has_outcome: bool
) -> str | None:
    """The first part of a formula that is outside the allow-list. Nothing is evaluated."""
    text = unicodedata.normalize("NFC", text)  # as the parser does
    for name in columns:  # on a table without such a column, the name would access attributes
        if "._" in name or ("." in name and name.partition(".")[0] in _MODULES):
            return name
    roots = filter(namespace.__contains__, find_root_names(text))
    kinds = {name: classify_name(name, namespace, 0) for name in roots}
    scanner = Scanner(group_columns_by_name(tuple(columns)), kinds)
    left, right = split_formula(text) if has_outcome else ("", text.strip().removeprefix("~"))
    expressions = [scanner.scan_expression(left)] if has_outcome else []
    expressions += [t.expression for t in scanner.scan_terms(right) if isinstance(t, Operand)]
    # On another table, a stored constant may be read as a column and no longer shadow a builtin.
    allowed = _ALLOWED_NAMES | {
        alias
        for alias, name in scanner.captured.items()
        if callable(namespace[name]) or not (alias.startswith("_") or hasattr(builtins, alias))
    }
    for expression in expressions:
        for node in _find_disallowed_nodes(ast.parse(expression, mode="eval").body, allowed):
            return restore_source(ast.unparse(node), list(scanner.variables))
    return None


def _find_disallowed_nodes(node: ast.AST, allowed: set[str]) -> Iterator[ast.AST]:
    match node:
        case ast.Name(name) if name in allowed or find_placeholders(name):
            return
        case ast.Attribute(ast.Name(module), name) if f"{module}.{name}" in allowed:
            return
        case ast.Call(ast.Name() | ast.Attribute()) | ast.Subscript(slice=ast.Constant()):
            pass
        case ast.keyword(str(name)) if not name.startswith("_"):
            pass
        case _ if not isinstance(node, _ALLOWED_NODES):
            yield node
    for child in ast.iter_child_nodes(node):
        yield from _find_disallowed_nodes(child, allowed)


def encode_names(evaluator: Evaluator, include_data: bool) -> Record:
    """The caller's constants that the formula uses, and the names that `load` must be given."""
    constants, required = {}, []
    for alias, value in evaluator.captured.items():
        name = alias[:-1] if alias[:-1] in FUNCTIONS and alias[-1] == "_" else alias
        is_sequence = isinstance(value, list | tuple | range | np.ndarray | pd.Index)
        if isinstance(value, _SCALARS) or (
            is_sequence and (include_data or _is_design_argument(alias, evaluator))
        ):
            constants[name] = value.tolist() if isinstance(value, pd.Index) else value
        else:
            required.append(name)
    return {"constants": constants, "required_names": required}


def _is_design_argument(name: str, evaluator: Evaluator) -> bool:
    """Whether every use of `name` is as in `ns(x, knots=name)`."""
    nodes = [node for key in evaluator.formula.expressions for node in ast.walk(ast.parse(key))]
    arguments = {
        argument
        for node in nodes
        if isinstance(node, ast.Call)
        and ast.unparse(node.func) in _DESIGN_FUNCTIONS - evaluator.captured.keys()
        and node.args
        for argument in (*node.args[1:], *(keyword.value for keyword in node.keywords))
    }
    return all(n in arguments for n in nodes if isinstance(n, ast.Name) and n.id == name)


def decode_names(record: Record, supplied: Mapping[str, object]) -> dict[str, object]:
    """The namespace for the formulas. It takes from `supplied` only the required names."""
    if absent := [name for name in record["required_names"] if name not in supplied]:
        raise InputError(
            f"The formula uses your own {format_list(absent)}, and a file holds no code and no "
            f"arrays of yours. Pass namespace={{{absent[0]!r}: {absent[0]}}} to load()."
        )
    namespace = {**record["constants"], **{n: supplied[n] for n in record["required_names"]}}
    for name in REPLACEABLE & namespace.keys():  # only a script's own function replaces a built-in
        namespace["__name__"] = getattr(namespace[name], "__module__", None)
    return namespace
