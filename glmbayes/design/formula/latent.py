"""Parse the latent terms: lme4's `(x | g)` and mgcv's `s(x)`; and survival's `strata(set)`."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass, field

from ...errors import FormulaError
from .algebra import Factors, Operand, Token, expand_terms
from .scanner import DOT, Scanner, find_placeholders, restore_source

BARS = ("|", "||")


@dataclass(frozen=True)
class GroupSyntax:
    """One grouping factor with the terms that vary over its levels."""

    terms: tuple[Factors, ...]
    """Left of the bar. The intercept has no factors."""
    keys: Factors
    """The expressions right of the bar, whose combinations are the levels."""
    correlated: bool

    @property
    def slopes(self) -> Factors:
        return tuple(dict.fromkeys(factor for term in self.terms for factor in term))


@dataclass(frozen=True)
class SmoothSyntax:
    """A call of `s`, and the expression of each argument."""

    key: str
    covariate: str
    by: str | None
    k: str | None

    @property
    def expressions(self) -> Factors:
        return (self.covariate, self.by) if self.by else (self.covariate,)


type LatentSyntax = GroupSyntax | SmoothSyntax


@dataclass
class LatentParser:
    """Makes each group term one operand, so that the formula's algebra can add and remove it."""

    scanner: Scanner
    text: str
    groups: dict[str, GroupSyntax] = field(default_factory=dict)
    """By the operand that stands for each."""

    def replace_group_terms(self, tokens: Sequence[Token]) -> list[Token]:
        output: list[Token] = []
        starts: list[int] = []
        for token in tokens:
            output.append(token)
            if token == "(":
                starts.append(len(output))
            elif token == ")" and starts:
                inside = slice(starts.pop(), -1)
                if any(each in BARS for each in output[inside]):
                    output[inside] = self._parse_group_term(output[inside])
        if any(token in BARS for token in output):
            raise FormulaError(
                f"In {self.text!r}, | is outside parentheses. Write a group term as (1 | g) or "
                "(x | g), and a logical or as I(a | b)."
            )
        return output

    def split_terms(self, terms: Sequence[Factors]) -> tuple[list[Factors], list[LatentSyntax]]:
        """The fixed terms, which include the smooths, and the latent terms."""
        fixed, latent = [], list[LatentSyntax]()
        for term in terms:
            for key in term:
                if key in self.groups:
                    if len(term) > 1:
                        raise FormulaError(
                            f"In {self.text!r}, a group term is part of an interaction. Add it "
                            "with +, and write a slope that varies by group as (x | g)."
                        )
                    latent.append(self.groups[key])
                elif key in self.scanner.smooths:
                    if len(term) > 1:
                        raise FormulaError(
                            f"{self._restore_source(key)} cannot be part of an interaction. For a "
                            "curve for each level of g, write g + s(x, by=g)."
                        )
                    latent.append(self._parse_smooth(key))
            if not (term and term[0] in self.groups):
                fixed.append(term)
        return fixed, latent

    def split_strata(self, terms: Sequence[Factors]) -> tuple[list[Factors], Factors]:
        """The other terms, and the expressions whose combinations are the matched sets."""
        calls, keys = [term for term in terms if self.scanner.strata & set(term)], list[str]()
        for term in calls:
            match [ast.parse(key, mode="eval").body for key in term]:
                case [ast.Call(ast.Name(), [_, *_] as arguments, [])]:
                    keys += map(ast.unparse, arguments)
                case _:
                    raise FormulaError(
                        f"In {self.text!r}, strata() takes only columns, as in strata(set) or "
                        "strata(site, pair), and cannot be part of an interaction. Add it with +."
                    )
        others = [term for term in terms if term not in calls]
        if keys and () not in others:  # each set has an intercept, so factors take contrasts
            others.insert(0, ())
        return others, tuple(dict.fromkeys(keys))

    def _restore_source(self, expression: str) -> str:
        return restore_source(expression, [*self.scanner.variables])

    def _parse_group_term(self, tokens: list[Token]) -> list[Token]:
        """A sum of operands, one for each grouping factor: `a/b` stands for `a` and `a:b`."""
        bar, *other_bars = (i for i, token in enumerate(tokens) if token in BARS)
        keys = [token.expression for token in tokens if isinstance(token, Operand)]
        if other_bars or any(key in self.groups for key in keys):
            raise FormulaError(
                f"In {self.text!r}, a group term has more than one |. Write nested factors as "
                "(1 | a/b), and crossed factors as (1 | a) + (1 | b)."
            )
        for key in keys:
            if key == DOT or key in self.scanner.smooths or key.startswith(("offset(", "strata(")):
                name = "'.'" if key == DOT else self._restore_source(key)
                raise FormulaError(f"{name} cannot be part of a group term, as in {self.text!r}.")
        left, right = tokens[:bar], tokens[bar + 1 :]
        terms = tuple(sorted(expand_terms(left, self.text), key=len)) if left else ()
        if not terms or not right or {"0", "1", "-"} & set(right):
            raise FormulaError(
                f"In {self.text!r}, a group term needs an intercept or a slope left of |, and a "
                "grouping factor right of it, as in (1 | g) or (0 + x | g)."
            )
        operands = [
            self._register_group(GroupSyntax(terms, factors, tokens[bar] == "|"))
            for factors in expand_terms(right, self.text)[1:]
        ]
        return [token for operand in operands for token in ("+", operand)][1:]

    def _register_group(self, group: GroupSyntax) -> Operand:
        """Terms that differ only in the order of their factors get the same operand."""
        key = f"|{sorted(map(sorted, group.terms)), sorted(group.keys), group.correlated}"
        self.groups.setdefault(key, group)
        return Operand(key)

    def _parse_smooth(self, key: str) -> SmoothSyntax:
        match ast.parse(key, mode="eval").body:
            case ast.Call(ast.Name(), [covariate], keywords):
                options = {each.arg: ast.unparse(each.value) for each in keywords}
                smooth = SmoothSyntax(
                    key, ast.unparse(covariate), options.pop("by", None), options.pop("k", None)
                )
                if not options and all(map(find_placeholders, smooth.expressions)):
                    return smooth
        raise FormulaError(
            f"{self._restore_source(key)} is not supported. s() is a cubic regression spline of "
            "one variable, and takes only k= (the basis dimension) and by= (a column), as in "
            "s(x, k=10, by=g). For random effects, write (1 | g)."
        )
