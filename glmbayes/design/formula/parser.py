"""Parse a formula into its outcome, fixed terms, latent terms and offsets."""

import ast
import re
import unicodedata
from collections.abc import Hashable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain

from ...errors import FormulaError
from ..data.frames import group_columns_by_name
from .algebra import MAX_COEFFICIENTS, Factors, Operand, Token, expand_terms
from .latent import GroupSyntax, LatentParser, LatentSyntax, SmoothSyntax
from .scanner import (
    DOT,
    NameKind,
    Scanner,
    classify_name,
    find_placeholders,
    find_root_names,
    restore_source,
)

MAX_FORMULA_LENGTH = 200_000

_TILDE = re.compile(r"""((?:`[^`]*`|"[^"]*"|'[^']*'|[^~`"'])*)~(.*)""", re.DOTALL)
_ONE_SIDED = re.compile(r"\s*~?\s*([^~\s][^~]*)")
_LONE_DOT = re.compile(r"""`[^`]*`|"[^"]*"|'[^']*'|(?<![\w.)\]])\.(?![\w.])""")
_UNNAMED = re.compile(r"|Unnamed: .*|__index_level_\d+__|__null_dask_index__")
"""What pandas, pyarrow and Dask call a saved index or a spreadsheet's empty margin."""
_EXPLICIT_USE = re.compile(
    r"""\b(?:C|factor|ordered|relevel|as_\w+|to_numeric|to_datetime|to_timedelta)\(_v\d+_(?=[,)])
    | \binteraction\(_v\d+_(?:,\ _v\d+_)*(?=[,)])
    | _v\d+_(?:\.str\b|\.astype\b|\.isin\b|\.map\b|\ [=!]=\ '|\ in\ )""",
    re.VERBOSE,
)
_DIRECT_GROUPING = re.compile(r"_v\d+_|(?:C|factor|as_factor|ordered)\(_v\d+_\)")


@dataclass(frozen=True)
class Formula:
    """Expressions are Python, with `_v0_`, `_v1_`, ... in place of `variables`."""

    text: str
    response: str
    terms: tuple[Factors, ...]
    """The factors of each fixed term; the intercept has none. A smooth is one such term."""
    offsets: tuple[str, ...]
    variables: tuple[str, ...]
    factors: tuple[str, ...]
    """The operands of the fixed terms and of the group terms."""
    fixed_factors: tuple[str, ...]
    """The operands of the fixed terms, except smooths."""
    latent_terms: tuple[LatentSyntax, ...]
    expressions: tuple[str, ...]
    """All that is evaluated on rows. For a smooth, that is its arguments."""
    plain_variables: Mapping[str, str]
    """The variable for each expression that is a variable alone."""
    explicit_variables: frozenset[str]
    """Variables whose every use, as in `factor(zip)`, says how they are to be read."""
    identifier_variables: frozenset[str]
    """Variables that are used only as the labels of groups."""
    parameter_terms: Mapping[str, tuple[Factors, ...]]
    """The terms of each distributional parameter that has a formula. `factors` includes theirs."""
    strata: Factors = ()
    """The arguments of `strata()`, whose combinations are the matched sets."""

    @classmethod
    def from_terms(
        cls,
        text: str,
        response: str,
        terms: list[Factors],
        offsets: list[str],
        variables: list[str],
        latent_terms: list[LatentSyntax],
        parameter_terms: Mapping[str, tuple[Factors, ...]],
        strata: Factors = (),
    ) -> Formula:
        terms = sorted(terms, key=len)
        fixed = list(dict.fromkeys(chain(*terms, *chain(*parameter_terms.values()))))
        groups = [term for term in latent_terms if isinstance(term, GroupSyntax)]
        smooths = {t.key: t.expressions for t in latent_terms if isinstance(t, SmoothSyntax)}
        slopes = [key for group in groups for key in group.slopes]
        keys = [*(key for group in groups for key in group.keys), *strata]
        factors = tuple(dict.fromkeys([*fixed, *slopes, *keys]))
        evaluated = dict.fromkeys(x for key in factors for x in smooths.get(key, (key,)))
        computed_keys = [key for key in keys if not _DIRECT_GROUPING.fullmatch(key)]
        uses = ";".join([response, *fixed, *slopes, *computed_keys, *offsets])

        def find_names(source: str) -> frozenset[str]:
            return frozenset(variables[i] for i in find_placeholders(source))

        return cls(
            text=text,
            response=response,
            terms=tuple(terms),
            offsets=tuple(offsets),
            variables=tuple(variables),
            factors=factors,
            fixed_factors=tuple(key for key in fixed if key not in smooths),
            latent_terms=tuple(latent_terms),
            expressions=(response, *evaluated, *offsets),
            plain_variables={f"_v{i}_": name for i, name in enumerate(variables)},
            explicit_variables=frozenset(variables) - find_names(_EXPLICIT_USE.sub("", uses)),
            identifier_variables=find_names(";".join(keys)) - find_names(uses),
            parameter_terms=parameter_terms,
            strata=strata,
        )

    @property
    def groups(self) -> list[GroupSyntax]:
        return [term for term in self.latent_terms if isinstance(term, GroupSyntax)]

    @property
    def computed_expressions(self) -> list[str]:
        """Those that are more than a variable alone."""
        return [key for key in self.expressions if key not in self.plain_variables]

    def format_term(self, term: Factors) -> str:
        """As it would be typed in a formula, with braces around a factor that is no call."""
        trees = (ast.parse(key, mode="eval").body for key in term)
        pairs = zip(map(self.format_expression, term), trees, strict=True)
        return ":".join(x if isinstance(t, ast.Name | ast.Call) else f"{{{x}}}" for x, t in pairs)

    def format_group(self, group: GroupSyntax) -> str:
        parts = [] if () in group.terms else ["0"]
        parts += [self.format_term(term) for term in group.terms if term]
        bar = "|" if group.correlated else "||"
        return f"({' + '.join(parts) or 1} {bar} {self.format_term(group.keys)})"

    def format_strata(self) -> str:
        return f"strata({', '.join(map(self.format_expression, self.strata))})"

    def format_groupings(self) -> list[str]:
        """The group terms and any strata."""
        return [*map(self.format_group, self.groups), *[self.format_strata()] * bool(self.strata)]

    def get_label(self, expression: str) -> str:
        return self.plain_variables.get(expression) or self.format_expression(expression)

    def format_expression(self, expression: str) -> str:
        """As it would be typed in a formula, with any backticks."""
        return restore_source(expression, self.variables)

    def format_with_terms(self, terms: Iterable[Factors]) -> str:
        """The text of the formula with only these of its fixed terms, and all its group terms."""
        parts = [] if () in self.terms else ["0"]
        parts += [self.format_term(term) for term in terms if term]
        parts += self.format_groupings()
        parts += map(self.format_expression, self.offsets)
        return f"{split_formula(self.text)[0]} ~ {' + '.join(parts) or 1}"

    def find_variables(self, expressions: Iterable[str]) -> list[str]:
        return [self.variables[i] for i in find_placeholders(" ".join(expressions))]

    @property
    def predictors(self) -> list[str]:
        """The variables on the right-hand side, excluding offsets and grouping factors."""
        slopes = (key for group in self.groups for key in group.slopes)
        terms = chain(self.terms, *self.parameter_terms.values())
        return self.find_variables([*chain(*terms), *slopes])


def split_formula(text: object) -> tuple[str, str]:
    """The two sides of `outcome ~ terms`."""
    if isinstance(text, str) and len(text) > MAX_FORMULA_LENGTH:
        raise FormulaError(f"The formula passes the limit of {MAX_FORMULA_LENGTH:,} characters.")
    match = _TILDE.fullmatch(text) if isinstance(text, str) else None
    if not match or not match[1].strip() or not match[2].strip():
        description = repr(text) if isinstance(text, str) else f"a {type(text).__name__}"
        raise FormulaError(f"The formula must be text such as 'y ~ x + z'; got {description}.")
    return match[1].strip(), match[2].strip()


def update_formula(old: Formula, text: object) -> str:
    """As in R's `update`, a dot on either side of `text` stands for that side of the old one."""
    is_one_sided = isinstance(text, str) and text.lstrip().startswith("~")
    left, right = split_formula(f". {text}" if is_one_sided else text)
    outcome, terms = split_formula(old.text)

    def replace_dot(side: str, value: str) -> str:
        return _LONE_DOT.sub(lambda match: value if match[0] == "." else match[0], side)

    if re.fullmatch(r"\.\s*(?:[-+](?!.*\s\.).*)?", right):
        right = terms + right[1:]
    elif replace_dot(right, "") != right:
        listed = " + ".join(old.format_term(term) for term in old.terms if term)
        offsets = "".join(f" + {old.format_expression(key)}" for key in old.offsets)
        # Group terms stay outside any product, and precede the terms that may remove them.
        parts = old.format_groupings()
        index = len(parts) if "|" in right or "strata(" in right else 0
        parts.insert(index, replace_dot(right, f"({listed or 1})"))
        right = " + ".join(parts) + offsets + " - 1" * (() not in old.terms)
    return f"{replace_dot(left, outcome)} ~ {right}"


def parse_formula(
    text: str,
    columns: Sequence[Hashable],
    namespace: Mapping[str, object],
    row_count: int | None,
    reserved: Iterable[str],
    parameter_formulas: Mapping[str, str],
) -> tuple[Formula, dict[str, object], dict[str, object]]:
    """The formula, the caller's functions and constants that it captures, and the caller's arrays.

    `reserved` columns, such as the weights, are excluded from `.`. `parameter_formulas` are
    one-sided, and by the name of a distributional parameter.
    """
    split_formula(text)
    text = unicodedata.normalize("NFC", text)
    sides = {name: _get_right_side(name, side) for name, side in parameter_formulas.items()}
    names = find_root_names(" + ".join([text, *sides.values()]))
    name_kinds = tuple((n, classify_name(n, namespace, row_count)) for n in names if n in namespace)
    try:
        formula, scanner = _parse_cached(
            text, tuple(columns), name_kinds, tuple(reserved), tuple(sides.items())
        )
    except RecursionError:
        raise FormulaError(
            "An expression in the formula is too long for Python. Make it a column of the data."
        ) from None
    captured = {key: _copy_if_mutable(namespace[name]) for key, name in scanner.captured.items()}
    return formula, captured, {name: namespace[name] for name in scanner.external_arrays}


def _get_right_side(name: str, text: object) -> str:
    if not isinstance(text, str) or not (match := _ONE_SIDED.fullmatch(text)):
        raise FormulaError(f"{name}_formula must be text such as '~ x + z'; got {text!r}.")
    return unicodedata.normalize("NFC", split_formula(f"y ~ {match[1]}")[1])


def _replace_dot(tokens: list[Token], terms: Iterable[Factors]) -> list[Token]:
    """The tokens with the bracketed sum of `terms` in place of each dot."""
    dot: list[Token] = []
    for term in terms:
        for i, key in enumerate(term):
            dot += [":" if i else "+", Operand(key)]
    dot = ["(", *dot[1:], ")"]
    return [x for token in tokens for x in (dot if token == Operand(DOT) else [token])]


def _parse_parameter_terms(
    scanner: Scanner, name: str, side: str, mean_terms: list[Factors]
) -> tuple[Factors, ...]:
    """A dot stands for the mean's fixed terms."""
    parser, text = LatentParser(scanner, side), f"~ {side}"
    tokens = parser.replace_group_terms(scanner.scan_terms(side))
    if Operand(DOT) in tokens and not any(mean_terms):
        raise FormulaError(f"In {name}_formula, '.' stands for the mean's terms, but it has none.")
    offsets, terms = _split_offsets(expand_terms(_replace_dot(tokens, mean_terms), text))
    terms, latent_terms = parser.split_terms(terms)
    if offsets or latent_terms or not terms:
        raise FormulaError(
            f"{name}_formula takes one or more fixed terms, as in '~ 1' or '~ x + z', and no "
            f"offset, group term or smooth; got {text!r}. For a curve, use ns(x, 3)."
        )
    return tuple(sorted(terms, key=len))


def _copy_if_mutable(value: object) -> object:
    """A later change to the caller's list of knots or levels must not change the model."""
    return copy(value) if isinstance(value, list | dict) or hasattr(value, "flat") else value


@lru_cache(maxsize=256)
def _parse_cached(
    text: str,
    columns: tuple[Hashable, ...],
    namespace: tuple[tuple[str, NameKind], ...],
    reserved: tuple[str, ...],
    parameter_sides: tuple[tuple[str, str], ...],
) -> tuple[Formula, Scanner]:
    """A pure function of names, so that a script which refits a model parses it once."""
    left, right = split_formula(text)
    scanner = Scanner(group_columns_by_name(columns), dict(namespace))
    response = _parse_response(scanner, left)
    latent_parser = LatentParser(scanner, text)
    tokens = latent_parser.replace_group_terms(scanner.scan_terms(right))
    if Operand(DOT) in tokens:
        offsets, _ = _split_offsets(expand_terms(tokens, text))
        names = list(scanner.variables)
        used = find_placeholders(f"{response}{offsets}{scanner.strata}")
        excluded = {*reserved, *(names[i] for i in used)}
        excluded |= set(filter(_UNNAMED.fullmatch, scanner.columns))
        dot_columns = [name for name in scanner.columns if name not in excluded]
        if len(dot_columns) > MAX_COEFFICIENTS:
            raise FormulaError(f"'.' stands for more than the limit of {MAX_COEFFICIENTS:,} terms.")
        if not dot_columns:
            raise FormulaError(f"'.' stands for no column. For an intercept, write '{left} ~ 1'.")
        tokens = _replace_dot(tokens, [(scanner.add_placeholder(name),) for name in dot_columns])
    offsets, terms = _split_offsets(expand_terms(tokens, text))
    terms, strata = latent_parser.split_strata(terms)
    terms, latent_terms = latent_parser.split_terms(terms)
    parameter_terms = {
        name: _parse_parameter_terms(scanner, name, side, terms) for name, side in parameter_sides
    }
    text, variables = " ".join(text.split()), list(scanner.variables)
    formula = Formula.from_terms(
        text, response, terms, offsets, variables, latent_terms, parameter_terms, strata
    )
    if response in formula.expressions[1:]:
        raise FormulaError(f"The outcome {left!r} is also on the right-hand side; remove it there.")
    if not terms and latent_terms:
        raise FormulaError(f"{text!r} has no fixed term. Keep the intercept, or add a term.")
    if not terms:
        raise FormulaError(f"{text!r} has no terms. For an intercept alone, write '{left} ~ 1'.")
    for key in formula.factors:
        if not find_placeholders(key):
            raise FormulaError(f"The term {formula.get_label(key)} names no column of the data.")
    return formula, scanner


def _parse_response(scanner: Scanner, left: str) -> str:
    try:
        source = scanner.scan_expression(left)
    except SyntaxError:
        raise FormulaError(
            f"Cannot read the outcome {left!r}. Put a name with spaces or symbols in backticks."
        ) from None
    tree = ast.parse(source, mode="eval").body
    if isinstance(tree, ast.BoolOp) and not any(isinstance(v, ast.Compare) for v in tree.values):
        raise FormulaError(
            "For successes out of trials, write cbind(successes, failures) ~ ...; "
            f"for a condition, write I({left})."
        )
    if isinstance(tree, ast.Tuple) or (isinstance(tree, ast.BinOp) and type(tree.op) is ast.Add):
        raise FormulaError(
            f"The outcome {left!r} is ambiguous. For successes and failures write "
            f"cbind(successes, failures); for a sum write I({left.replace(',', ' +')})."
        )
    if not scanner.variables:
        raise FormulaError(f"The outcome {left!r} names no column of the data.")
    return source


def _split_offsets(terms: list[Factors]) -> tuple[list[str], list[Factors]]:
    offsets = [term for term in terms if any(factor.startswith("offset(") for factor in term)]
    if any(len(term) > 1 for term in offsets):
        raise FormulaError("offset() cannot be part of an interaction; add it with +.")
    return [term[0] for term in offsets], [term for term in terms if term not in offsets]
