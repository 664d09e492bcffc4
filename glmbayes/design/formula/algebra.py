"""Expand `a * b`, `(a + b)^2` and the other formula operators into terms, by R's rules."""

from collections.abc import Collection, Iterable, Sequence
from itertools import chain
from typing import NamedTuple

from ...errors import FormulaError

MAX_COEFFICIENTS = 5000
MAX_INTERACTION_ORDER = 30
MAX_PRODUCT_COUNT = 20 * MAX_COEFFICIENTS
"""Products of two sets of terms may coincide, so there may be more of them than terms."""

# R's precedence. A sign binds between ^ and the colon.
_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "%in%": 3, ":": 4, "^": 6, "**": 6}
_SIGN_PRECEDENCE = 5


class Operand(NamedTuple):
    """A variable or a call, as Python source."""

    expression: str


type Token = Operand | str
type Factors = tuple[str, ...]
type TermSet = dict[frozenset[str], Factors]
"""Terms in order of appearance, each with its factors as they were first written."""


def build_syntax_error(text: str, reason: str) -> FormulaError:
    return FormulaError(
        f"Cannot read the formula {text!r}: {reason}. Arithmetic goes inside I(), and a name "
        "with spaces or symbols in backticks."
    )


def _check_term_count(count: int, limit: int = MAX_COEFFICIENTS) -> None:
    if count > limit:
        raise FormulaError(f"The formula expands past the limit of {MAX_COEFFICIENTS:,} terms.")


def _add_terms(terms: TermSet, additions: Iterable[Factors]) -> TermSet:
    for factors in additions:
        terms.setdefault(frozenset(factors), factors)
        if len(factors) > (limit := MAX_INTERACTION_ORDER):
            raise FormulaError(f"An interaction passes the limit of {limit} variables.")
    _check_term_count(len(terms))
    return terms


def _merge_factors(terms: Iterable[Factors]) -> Factors:
    return tuple(dict.fromkeys(chain.from_iterable(terms)))


def _multiply_terms(left: Collection[Factors], right: Collection[Factors]) -> list[Factors]:
    _check_term_count(len(left) * len(right), MAX_PRODUCT_COUNT)
    return [_merge_factors((a, b)) for a in left for b in right]


class _Parser:
    """Precedence climbing. As in R, 0 and 1 are not terms: the last one sets the intercept."""

    def __init__(self, tokens: Sequence[Token], text: str) -> None:
        self.remaining = ["", *reversed(tokens)]
        self.text = text
        self.has_intercept = True

    def parse_expression(self, min_precedence: int = 0, negated: bool = False) -> TermSet:
        terms = self._parse_operand(negated)
        while isinstance(operator := self.remaining[-1], str):
            precedence = _PRECEDENCE.get(operator, 0)
            if precedence <= min_precedence:
                break
            self.remaining.pop()
            if operator in ("^", "**"):
                terms = self._expand_power(terms)
            else:
                right = self.parse_expression(precedence, negated != (operator == "-"))
                terms = self._combine_terms(operator, terms, right)
        return terms

    def expect_token(self, expected: str) -> None:
        if self.remaining.pop() != expected:
            raise build_syntax_error(self.text, "an operator or a bracket is missing")

    def _parse_operand(self, negated: bool) -> TermSet:
        match token := self.remaining.pop():
            case Operand(expression):
                return _add_terms({}, [(expression,)])
            case "0" | "1":
                self.has_intercept = (token == "1") != negated
                return {}
            case "+" | "-":
                terms = self.parse_expression(_SIGN_PRECEDENCE, negated != (token == "-"))
                return terms if token == "+" else {}
            case "(":
                terms = self.parse_expression(0, negated)
                self.expect_token(")")
                return terms
        raise build_syntax_error(self.text, f"expected a term, not {token or 'the end'}")

    def _expand_power(self, base: TermSet) -> TermSet:
        degree = self.remaining.pop()
        if not isinstance(degree, str) or not degree.isdecimal() or not float(degree):
            raise FormulaError("Outside I(), ^ takes a whole number, as in (a + b + c)^2.")
        terms = base
        for _ in range(int(min(float(degree), len(base))) - 1):
            terms = _add_terms({}, _multiply_terms(terms.values(), base.values()))
        return terms

    def _combine_terms(self, operator: str, left: TermSet, right: TermSet) -> TermSet:
        match operator:
            case "+":
                return _add_terms(left, right.values())
            case "-":
                for key in right:
                    left.pop(key, None)
                return left
            case "*":
                products = _multiply_terms(left.values(), right.values())
                return _add_terms(left, [*right.values(), *products])
            case "/":
                outer = [_merge_factors(left.values())]
                return _add_terms(left, _multiply_terms(outer, right.values()))
        if not left or not right:
            raise build_syntax_error(self.text, f"{operator} needs a variable on each side")
        others = right.values() if operator == ":" else [_merge_factors(right.values())]
        return _add_terms({}, _multiply_terms(left.values(), others))


def expand_terms(tokens: Sequence[Token], text: str) -> list[Factors]:
    """The factors of each term on the right side of `text`; the intercept has none."""
    parser = _Parser(tokens, text)
    terms = parser.parse_expression()
    parser.expect_token("")
    return [()] * parser.has_intercept + list(terms.values())
