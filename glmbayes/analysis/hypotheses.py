"""Parse a statement about coefficients, and evaluate it on their draws."""

import ast
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import special

from ..arrays import Array
from ..errors import InputError, format_list, suggest_name
from ..names import normalize_name

MAX_LENGTH = 5000

FUNCTIONS: dict[str, Callable[..., Array]] = {
    "exp": np.exp,
    "log": np.log,
    "log10": np.log10,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "min": lambda *values: reduce(np.minimum, values),
    "max": lambda *values: reduce(np.maximum, values),
    "expit": special.expit,
    "plogis": special.expit,
    "logit": special.logit,
    "pnorm": special.ndtr,
    "qnorm": special.ndtri,
    "qlogis": special.logit,
}
_OPERATORS: dict[type, Callable[..., Array]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: np.logical_not,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
}
_SPELLINGS = {r"\^": "**", "&+": " and ", r"\|+": " or ", r"(?<![<>=!])=(?!=)": "==", r"\bnp\.": ""}
_DIFFERENCE_NOTE = "Where both sides have parameters, the estimates are of the left less the right."
_LEVEL = re.compile(r"\[.*?\](?=:|$)")


class Statement(NamedTuple):
    quantity: Array | None
    """The side that is compared with a constant, or else the left side less the right. A compound
    statement has none."""
    holds: Array | None
    """For each draw. An equality or a bare expression has none."""
    notes: list[str]
    """How the statement was read, where that is not plain."""


def _group_by_term(names: Sequence[str]) -> dict[str, list[str]]:
    """The coefficients of each term whose own name is not that of a coefficient."""
    terms: dict[str, list[str]] = {}
    for name in names:
        terms.setdefault(_LEVEL.sub("", name), []).append(name)
    return {term: terms[term] for term in terms.keys() - {*names, ""}}


def _build_name_pattern(name: str) -> str:
    """A coefficient's name, whatever its spacing, and with or without the `T.` of a level."""
    if name == "Intercept":
        return r"(?<![\w.:])(?:\(Intercept\)|Intercept(?![\w.]))"
    pattern = r"\s*".join(map(re.escape, "".join(name.split())))
    pattern = pattern.replace(r"\[\s*T\s*\.", r"\[(?:\s*T\.)?").replace(r"\*\s*\*", r"(?:\*\*|\^)")
    return rf"`{pattern}`|(?<![\w.:]){pattern}(?![\w.\[(:])"


def _parse_statement(text: str, names: Sequence[str]) -> ast.expr:
    """`names[j]` becomes the identifier `_bj`."""
    characters = set(normalize_name(text)) | set("T.")
    candidates = [j for j, name in enumerate(names) if set(normalize_name(name)) <= characters]
    candidates.sort(key=lambda j: -len(names[j]))
    alternatives = "|".join(f"(?P<_b{j}>{_build_name_pattern(names[j])})" for j in candidates)
    code = re.sub(alternatives or "(?!)", lambda match: f" {match.lastgroup} ", text)
    if unknown := re.search(r"`[^`]*`|[^\s+*/<>=&|(-]*[\[:][^\s+*/<>=&|)-]*", code):
        name = re.sub(r"_b(\d+)", lambda match: names[int(match[1])], unknown[0])
        raise _build_name_error(name, text, names)
    for spelling, python in _SPELLINGS.items():
        code = re.sub(spelling, python, code)
    try:
        return ast.parse(code.strip(), mode="eval").body
    except SyntaxError, ValueError:
        raise _build_syntax_error(text, names) from None


def _build_name_error(name: str, text: str, names: Sequence[str]) -> InputError:
    return InputError(f"In {text!r}, {name} is not a coefficient. {suggest_name(name, names)}")


def _build_syntax_error(text: str, names: Sequence[str]) -> InputError:
    return InputError(
        f"Cannot read the hypothesis {text!r}. Use numbers, + - * / ^, < and >, and, or, the "
        f"functions {format_list(FUNCTIONS, max_count=20)}, and the coefficients "
        f"{format_list(names)}."
    )


def evaluate_statement(
    text: object, parameters: Mapping[str, Array], aliased: Sequence[str] = ()
) -> Statement:
    """`parameters` holds draws by name. The `aliased` coefficients have none."""
    if not isinstance(text, str) or len(text) > MAX_LENGTH:
        raise InputError(
            f"A hypothesis is text such as 'a > b', of up to {MAX_LENGTH:,} characters."
        )

    names, notes = list(parameters), []
    terms = _group_by_term([*names, *aliased])
    known, draw_count = [*names, *aliased, *terms], len(parameters[names[0]])

    def get_parameter(name: str) -> Array:
        if name in terms:
            if len(terms[name]) > 1:
                raise InputError(
                    f"In {text!r}, {name} is a term with {len(terms[name]):,} coefficients. Name "
                    f"one of {format_list(terms[name])}, or test the term with anova()."
                )
            notes.append(f"{name} is the coefficient {terms[name][0]}.")
            name = terms[name][0]
        if name not in parameters:
            raise InputError(
                f"In {text!r}, {name} has no estimate: its column is aliased with earlier ones, "
                "and was left out. See fit.aliased."
            )
        return parameters[name]

    def evaluate_node(node: ast.expr) -> Array:
        match node:
            case ast.Name(name) if re.fullmatch(r"_b\d+", name) and name not in text:
                return get_parameter(known[int(name[2:])])
            case ast.Name(name):
                raise _build_name_error(name, text, names)
            case ast.Constant(int() | float() as number):
                return np.full(draw_count, float(number))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](1.0 * evaluate_node(left), 1.0 * evaluate_node(right))
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](1.0 * evaluate_node(operand))
            case ast.BoolOp(op, parts):
                return reduce(_OPERATORS[type(op)], map(evaluate_node, parts))
            case ast.Compare(left, ops, rest) if all(type(op) in _OPERATORS for op in ops):
                pairs = zip(ops, pairwise(map(evaluate_defined, [left, *rest])), strict=True)
                return reduce(np.logical_and, (_OPERATORS[type(op)](*pair) for op, pair in pairs))
            case ast.Call(ast.Name(name), arguments, []) if name in FUNCTIONS and (
                len(arguments) == 1 or (arguments and name in ("min", "max"))
            ):
                return FUNCTIONS[name](*map(evaluate_node, arguments))
        raise _build_syntax_error(text, names)

    def evaluate_defined(node: ast.expr) -> Array:
        values = evaluate_node(node)
        if (fraction := np.isnan(values).mean()) > 0:
            raise InputError(
                f"{text!r} is undefined in {fraction:.1%} of the draws, as the log or root of a "
                "negative number is."
            )
        return values

    try:
        match tree := _parse_statement(text, known):
            case ast.Compare(left, [op], [right]) if not isinstance(op, ast.NotEq):
                sides = [1.0 * evaluate_defined(side) for side in (left, right)]
                varying = [values for values in sides if (values != values[0]).any()]
                if len(varying) != 1:
                    notes.append(_DIFFERENCE_NOTE)
                holds = None if isinstance(op, ast.Eq) else evaluate_node(tree)
                quantity = varying[0] if len(varying) == 1 else sides[0] - sides[1]
                return Statement(quantity, holds, notes)
            case ast.Compare(_, [_, _], [middle, _]):
                return Statement(1.0 * evaluate_defined(middle), evaluate_node(tree), notes)
        values = evaluate_defined(tree)
    except RecursionError:
        raise InputError("The hypothesis is nested too deeply.") from None
    is_compound = values.dtype == bool
    return Statement(None, values, notes) if is_compound else Statement(values, None, notes)
