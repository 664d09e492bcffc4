"""Rewrite a formula's text into tokens, and its expressions into Python that acts as R would.

Every variable becomes a placeholder. So a column may be named `log`, `class`,
`Sepal.Length` or `weight (kg)`, and it lists the columns in use without running anything.
"""

import builtins
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal

import numpy as np

from ...errors import FormulaError, suggest_name
from ...hints import find_hint
from ..data.frames import describe_missing_column, normalize_column_name
from ..data.levels import quote_name
from .algebra import Operand, Token, build_syntax_error
from .functions import FUNCTIONS, REPLACEABLE
from .precedence import normalize_expression, translate_operators

_TOKEN = re.compile(
    r"""Q\(\s*(?P<quote>["'])(?P<patsy>(?:(?!(?P=quote)).)*+)(?P=quote)\s*\)
    | `(?P<quoted>[^`]*)`
    | (?P<text>"[^"]*"|'[^']*')
    | (?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)L?
    | (?P<name>[^\W\d][\w.\u0300-\u036f]*)
    | (?P<symbol>\*\*|//|[=!<>]=|%in%|%/?%|&&|\|\||\S)""",
    re.VERBOSE,
)
_PLACEHOLDER = re.compile(r"\b_v(\d+)_\b")
_R_SPELLINGS = {name.replace("_", "."): name for name in FUNCTIONS if name.startswith("as_")}
KEYWORD_DOT = "_dot_"
"""Stands for the dot in an R argument such as `Boundary.knots=`."""
_ORIGINAL_SPELLINGS = {" and ": " & ", " or ": " | ", "not ": "!", " in ": " %in% ", " @ ": ":"}
_ORIGINAL_SPELLINGS |= {f"{ours}(": f"{r_spelling}(" for r_spelling, ours in _R_SPELLINGS.items()}
_ORIGINAL_SPELLINGS[KEYWORD_DOT] = "."
_REWRITTEN = re.compile(
    r"""'[^']*'|"[^"]*"| (?:not in|and|or|in|@) |\bnot |\bas_\w+\(|\b_v(\d+)_\b|_dot_(?=\w+=)"""
)
_CLOSING_BRACKETS = {"(": ")", "[": "]", "{": "}"}
_PYTHON_WORDS = {"True", "False", "None", "and", "or", "not", "in", "is", "if", "else"}
_MISSING_VALUE_FUNCTION = re.compile(
    r"(?:^|\.)(?:is\.?na|isnan|isnull|notna|notnull|fillna|nan_to_num)$"
)
DOT = "_every_other_column_"

type Stack = list[re.Match[str]]
"""The tokens that remain, in reverse order."""
type NameKind = Literal["array", "table", "own function", "function", "constant"]


def classify_name(name: str, namespace: Mapping[str, object], row_count: int | None) -> NameKind:
    """The kind of object that a name has in the caller's scope."""
    value = namespace[name]
    if callable(value):
        is_local = getattr(value, "__module__", "") == namespace.get("__name__")
        return "own function" if is_local else "function"
    shape = getattr(value, "shape", ())
    if isinstance(shape, tuple) and len(shape) == 1:
        return "array" if shape[0] == row_count or hasattr(value, "index") else "constant"
    return "table" if hasattr(value, "columns") else "constant"


@lru_cache(maxsize=256)
def find_root_names(text: str) -> tuple[str, ...]:
    """Every name that `text` could take from the caller."""
    roots = (t["name"].partition(".")[0] for t in _TOKEN.finditer(text) if t["name"])
    return tuple(dict.fromkeys(roots))


@dataclass
class Scanner:
    """Collects the variables and the caller's names that the pieces of one formula use."""

    columns: Collection[str]
    namespace: Mapping[str, NameKind]
    variables: dict[str, int] = field(default_factory=dict)
    captured: dict[str, str] = field(default_factory=dict)
    """The caller's functions, modules and constants, by their names in the rewritten text."""
    external_arrays: set[str] = field(default_factory=set)
    """Variables that are arrays in the caller's scope, not columns."""
    smooths: set[str] = field(default_factory=set)
    """The operands that call the built-in `s`."""
    strata: set[str] = field(default_factory=set)
    """The operands that call `strata`."""

    def add_placeholder(self, name: str) -> str:
        return f"_v{self.variables.setdefault(name, len(self.variables))}_"

    def scan_expression(self, text: str) -> str:
        """Python source for text that is all one expression, such as the outcome."""
        return normalize_expression(self._scan_python(self._split_tokens(text), "", text))

    def scan_terms(self, text: str) -> list[Token]:
        """The operators and operands of formula algebra."""
        remaining = self._split_tokens(text)
        tokens: list[Token] = []
        group_starts: list[int] = []
        operand_start = 0
        while remaining:
            token = remaining.pop()
            word, following = token[0], remaining[-1][0] if remaining else ""
            if token.lastgroup in ("name", "quoted", "patsy") or word in ("{", "."):
                operand_start = len(tokens)
                tokens.append(Operand(self._scan_operand(token, remaining, text)))
                continue
            if word == "(":
                group_starts.append(len(tokens))
            elif word == ")" and group_starts:
                operand_start = group_starts.pop()
            elif token.lastgroup == "number":
                if following in ("*", ":", "/") and tokens[-1:] not in (["^"], ["**"]):
                    raise FormulaError(f"Arithmetic with {word} goes inside I().")
            else:
                self._check_operator(word, following, tokens[operand_start:])
            tokens.append(word)
        return tokens

    def _split_tokens(self, text: str) -> Stack:
        tokens = list(_TOKEN.finditer(text))
        for token, following in zip(tokens, [*tokens[1:], None], strict=False):
            word = token[0]
            if word in ("#", "$", "@", ";"):
                raise FormulaError(
                    f"Cannot read the {word} in {text!r}. A name with symbols goes in backticks."
                )
            if following and following[0] == "(" and _MISSING_VALUE_FUNCTION.search(word):
                raise FormulaError(
                    f"Rows with missing values are dropped before a formula runs, so {word}() "
                    "would never receive one. Compute that term as a column of the data."
                )
        return tokens[::-1]

    def _scan_operand(self, token: re.Match[str], remaining: Stack, text: str) -> str:
        """A variable, a call or an expression in braces, with any subscripts."""
        if token[0] == ".":
            return DOT
        called = token[0] if remaining and remaining[-1][0] == "(" else None
        # A function named `s` in the caller's scope overrides the built-in one.
        is_smooth = called == "s" and self.namespace.get("s") not in ("function", "own function")
        is_strata = called == "strata"
        if is_smooth or is_strata:
            source = token[0]
        elif token[0] == "{":
            source = self._scan_python(remaining, "}", text)
        else:
            source = self._resolve_token(token, remaining, in_python=False)
        while remaining and (bracket := remaining[-1][0]) in ("(", "["):
            remaining.pop()
            source += self._scan_bracket(bracket, remaining, text)
        try:
            source = source if _PLACEHOLDER.fullmatch(source) else normalize_expression(source)
        except SyntaxError:
            raise build_syntax_error(text, "invalid syntax") from None
        if is_smooth:
            self.smooths.add(source)
        if is_strata:
            self.strata.add(source)
        return source

    def _scan_bracket(self, bracket: str, remaining: Stack, text: str) -> str:
        closing = _CLOSING_BRACKETS[bracket]
        return bracket + self._scan_python(remaining, closing, text, bracket == "(") + closing

    def _scan_python(
        self, remaining: Stack, closing: str, text: str, allow_ranges: bool = True
    ) -> str:
        """Python source for the tokens up to `closing`, which is "" for the end of the text."""
        words: list[str] = []
        while remaining:
            token = remaining.pop()
            if token[0] == closing:
                return translate_operators(words, allow_ranges)
            if token[0] in _CLOSING_BRACKETS:
                words.append(self._scan_bracket(token[0], remaining, text))
            elif token.lastgroup == "name" and words[-1:] == ["."]:
                words.append(token[0])
            else:
                words.append(self._resolve_token(token, remaining, in_python=True))
        if closing:
            raise build_syntax_error(text, f"a {closing} is missing")
        return translate_operators(words)

    def _resolve_token(self, token: re.Match[str], remaining: Stack, in_python: bool) -> str:
        kind, following = token.lastgroup or "", remaining[-1][0] if remaining else ""
        if kind in ("quoted", "patsy"):
            return self._resolve_variable(normalize_column_name(token[kind]))
        if kind != "name":
            return token[kind]
        if following == "=" and in_python:
            return token[0].replace(".", KEYWORD_DOT)
        return self._resolve_name(token[0], following == "(", in_python)

    def _check_operator(self, word: str, following: str, operand: list[Token]) -> None:
        """Explain an operator that is meant as arithmetic, or that formulas lack."""
        if word in ("<", ">", "<=", ">=", "==", "!=", "&", "!"):
            raise FormulaError(f"A condition with {word} goes inside I().")
        is_power = word in ("^", "**") and not {"+", "*", "/", Operand(DOT)} & set(operand)
        if not is_power and not (word in ("/", "*", ":") and re.match(r"\.?\d", following)):
            return
        source = " ".join(each if isinstance(each, str) else each.expression for each in operand)
        operand_text = re.sub(r" (?=\))|(?<=\() ", "", restore_source(source, [*self.variables]))
        if is_power:
            raise FormulaError(
                f"In a formula, {operand_text}{word}{following} means just {operand_text}. "
                f"For the power, write I({operand_text}^{following})."
            )
        arithmetic = f"{operand_text} {word.replace(':', '*')} {following}"
        raise FormulaError(f"Arithmetic goes inside I(): write I({arithmetic}).")

    def _resolve_variable(self, name: str) -> str:
        if name not in self.columns and name not in self.external_arrays:
            raise FormulaError(describe_missing_column(name, self.columns))
        return self.add_placeholder(name)

    def _resolve_name(self, name: str, is_called: bool, in_python: bool) -> str:
        root, dot, attributes = name.partition(".")
        if not is_called and name in self.columns:
            return self.add_placeholder(name)
        if (is_called and name in _R_SPELLINGS) or (in_python and name in _PYTHON_WORDS):
            return _R_SPELLINGS.get(name, name)
        if dot and root in self.columns and root not in ("np", "pd", "contr"):
            if is_called or in_python:
                return f"{self.add_placeholder(root)}.{attributes}"
            return self._resolve_variable(name)
        name_kind = self.namespace.get(root)
        if name_kind == "array" and (root not in FUNCTIONS or not (is_called or dot)):
            self.external_arrays.add(root)
            return self.add_placeholder(root) + dot + attributes
        if not (is_called or in_python):
            return self._resolve_variable(name)
        if root in FUNCTIONS:
            if name_kind == "constant" and not (is_called or dot):
                self.captured[f"{root}_"] = root  # the function remains callable
                return f"{root}_"
            if not (name_kind == "own function" and root in REPLACEABLE):
                return name
        if name_kind == "table":
            raise FormulaError(f"Name the column alone in a formula, without the table {root!r}.")
        if name_kind:
            self.captured[root] = root
            return name
        if is_called and not hasattr(builtins, name):
            raise FormulaError(f"There is no function {name!r}. {_suggest_function(name)}")
        is_builtin = is_called or name in ("int", "float", "str", "bool")
        return name if is_builtin else self._resolve_variable(name)


def _suggest_function(name: str) -> str:
    calls = (f"{key}(" for key, value in FUNCTIONS.items() if callable(value))
    names = [restore_source(call, [])[:-1] for call in calls]
    if isinstance(getattr(np, name, None), np.ufunc) and not find_hint(name, names):
        return f"NumPy's is np.{name}."
    return suggest_name(name, names)


@lru_cache(maxsize=1024)
def find_placeholders(text: str) -> tuple[int, ...]:
    """The positions, in `Scanner.variables`, of the variables that rewritten text uses."""
    return tuple(dict.fromkeys(map(int, _PLACEHOLDER.findall(text))))


def restore_source(text: str, variables: Sequence[str]) -> str:
    """Rewritten text in the user's own names and operators."""

    def restore_match(match: re.Match[str]) -> str:
        if match[1] is None:
            return _ORIGINAL_SPELLINGS.get(match[0], match[0])
        return quote_name(variables[int(match[1])])

    return _REWRITTEN.sub(restore_match, text)
