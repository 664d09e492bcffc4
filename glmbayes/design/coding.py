"""Assign columns to terms, with formulaic's names and order. Wide factors stay as codes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from ..arrays import Array, FloatArray, FloatType, PerRow, map_rows, take_rows
from ..errors import FormulaError
from .factors import CategoricalFactor, Factor, FactorValues, NumericFactor, count_levels
from .formula import MAX_COEFFICIENTS

CODED_MIN_SHAPES = ((2000, 13), (30_000, 10))
"""The (rows, indicator columns) from which codes are faster than dense columns."""
BINARY_SAMPLE_SIZE = 256
"""The number of rows that decide whether a column has two values."""

type Scope = tuple[tuple[str, bool], ...]
"""Factors to multiply, each with whether its levels lose one column."""


@dataclass(frozen=True)
class Term:
    name: str
    factors: tuple[str, ...]
    """Its factors' expressions, which are the keys of `DesignSpec.factors`."""
    columns: range
    scopes: tuple[Scope, ...]


class CodedColumns(NamedTuple):
    """Indicator columns: row i has `values[i]` in column `columns[codes[i]]`, unless that is -1."""

    codes: Array
    columns: Array
    values: PerRow

    def take(self, indices: slice | Array) -> CodedColumns:
        return CodedColumns(self.codes[indices], self.columns, take_rows(self.values, indices))

    def astype(self, dtype: FloatType) -> CodedColumns:
        return self._replace(values=map_rows(lambda values: values.astype(dtype), self.values))


def assign_columns(
    terms: Sequence[tuple[str, ...]], factors: Mapping[str, Factor]
) -> tuple[tuple[Term, ...], list[str]]:
    """Each term with its columns, and the columns' names."""
    assigned, names = [], list[str]()
    spanned: set[frozenset[str]] = set()
    for term in terms:
        start = len(names)
        _check_column_count(math.prod(count_levels(factors[key]) or 1 for key in term))
        scopes = _find_scopes(term, factors, spanned)
        for scope in scopes:
            parts = [_get_column_names(factors[key], reduced) for key, reduced in scope]
            _check_column_count(len(names) + math.prod(map(len, parts)))
            names += [":".join(each[::-1]) or "Intercept" for each in product(*parts[::-1])]
        name = ":".join(factors[key].label for key in term) or "Intercept"
        assigned.append(Term(name, term, range(start, len(names)), scopes))
    _check_column_count(len(names))
    if len(set(names)) < len(names) or ("Intercept" in names and () not in terms):
        duplicate = max(names, key=lambda name: (names.count(name), name == "Intercept"))
        raise FormulaError(
            f"The name {duplicate!r} is taken by another coefficient; rename the column."
        )
    return tuple(assigned), names


def _check_column_count(width: int) -> None:
    if width > MAX_COEFFICIENTS:
        raise FormulaError(f"The model passes the limit of {MAX_COEFFICIENTS:,} coefficients.")


def _get_column_names(factor: Factor, reduced: bool) -> Sequence[str]:
    if isinstance(factor, CategoricalFactor):
        return factor.get_column_names(reduced)
    if factor.is_boolean and not reduced:
        return f"{factor.label}[False]", f"{factor.label}[True]"
    return factor.names


def _find_scopes(
    term: tuple[str, ...], factors: Mapping[str, Factor], spanned: set[frozenset[str]]
) -> tuple[Scope, ...]:
    """The products that span what `term` adds to the terms before it, at full rank."""
    discrete = [key for key in term if count_levels(factors[key])]
    numeric = frozenset(term) - set(discrete)
    scopes: list[dict[str, bool]] = []
    for size in range(len(discrete) + 1):
        for subset in combinations(discrete, size):
            if numeric | set(subset) not in spanned:
                spanned.add(numeric | set(subset))
                scope = {key: key in subset for key in term if key in numeric or key in subset}
                _merge_scope(scope, scopes)
    return tuple(tuple(scope.items()) for scope in scopes)


def _merge_scope(scope: dict[str, bool], scopes: list[dict[str, bool]]) -> None:
    """A, together with A times a reduced factor, is A times that factor in full."""
    for smaller in scopes:
        match [*scope.items() - smaller.items()]:
            case [(key, True)] if len(scope) == len(smaller) + 1:
                scopes.remove(smaller)
                return _merge_scope({**scope, key: False}, scopes)
    scopes.append(scope)


def materialize_terms(
    terms: Sequence[Term], factors: Mapping[str, Factor], values: FactorValues, row_count: int
) -> tuple[dict[int, PerRow], list[CodedColumns]]:
    """The dense columns by position, and the coded ones."""
    dense: dict[int, PerRow] = {}
    coded: list[CodedColumns] = []
    for term in terms:
        start = term.columns.start
        factor = factors[term.factors[0]] if len(term.factors) == 1 else None
        if isinstance(factor, NumericFactor) and len(factor.names) == len(term.columns):
            dense.update(enumerate(values[term.factors[0]], start))
            continue
        for scope in term.scopes:
            cells, positions, multipliers, width = _cross_factors(scope, factors, values)
            for shift, multiplier in multipliers:
                columns = np.where(positions < 0, -1, start + shift + positions)
                if cells is None:
                    dense[start + shift] = multiplier
                elif any(row_count >= n and len(columns) >= p for n, p in CODED_MIN_SHAPES):
                    coded.append(CodedColumns(cells, columns, multiplier))
                else:
                    for cell in np.flatnonzero(columns >= 0):
                        dense[int(columns[cell])] = _multiply(cells == cell, multiplier)
            start += width
    return dense, coded


def materialize_dense(
    terms: Sequence[Term], factors: Mapping[str, Factor], values: FactorValues, row_count: int
) -> FloatArray:
    """The (row, column) matrix, with no factor left as codes."""
    matrix = np.empty((row_count, terms[-1].columns.stop))
    for j, column in materialize_terms(terms, factors, values, 0)[0].items():
        matrix[:, j] = column
    return matrix


def _multiply(left: PerRow, right: PerRow) -> PerRow:
    """A number in place of an array is always 1."""
    if isinstance(left, float) or isinstance(right, float):
        return right if isinstance(left, float) else left
    with np.errstate(over="ignore"):  # products are checked afterwards
        return left * right


def _cross_factors(
    scope: Scope, factors: Mapping[str, Factor], values: FactorValues
) -> tuple[Array | None, Array, list[tuple[int, PerRow]], int]:
    """Each row's cell among the indicator factors, each cell's column, and the numeric products.

    The first factor's columns vary fastest.
    """
    indicators: list[tuple[Array, int]] = []
    positions, multipliers, stride = np.zeros(1, np.intp), [(0, 1.0)], 1
    for key, reduced in scope:
        factor, columns = factors[key], values[key]
        if isinstance(factor, CategoricalFactor):
            coding = factor.get_coding(reduced)
            if coding.ndim == 1:
                indicators.append((columns, len(coding)))
                absent = (coding[:, None] < 0) | (positions < 0)
                positions = np.where(absent, -1, stride * coding[:, None] + positions).ravel()
                stride *= int(coding.max()) + 1
                continue
            columns = [contrast[columns] for contrast in coding.T]
        elif factor.is_boolean and not reduced:
            columns = [1 - columns[0], columns[0]]
        multipliers = [
            (shift + stride * j, _multiply(multiplier, column))
            for j, column in enumerate(columns)
            for shift, multiplier in multipliers
        ]
        stride *= len(columns)
    return _combine_codes(indicators)[0] if indicators else None, positions, multipliers, stride


def _combine_codes(factors: list[tuple[Array, int]]) -> tuple[Array, int]:
    return reduce(lambda a, b: (a[0] + a[1] * b[0].astype(np.intp), a[1] * b[1]), factors)


def iterate_groupings(
    terms: Sequence[Term], factors: Mapping[str, Factor], values: FactorValues
) -> Iterator[tuple[Array, int]]:
    """Each row's cell, and the number of cells, for each largest term made of factors alone."""
    sizes = {key: len(f.levels) for key, f in factors.items() if isinstance(f, CategoricalFactor)}
    crossings = [set(t.factors) for t in terms if t.factors and all(map(sizes.get, t.factors))]
    for keys in crossings:
        if not any(keys < other for other in crossings):
            yield _combine_codes([(values[key], sizes[key]) for key in sorted(keys)])


def find_binary_columns(
    terms: Sequence[Term], factors: Mapping[str, Factor], values: FactorValues
) -> dict[int, float]:
    """The numeric columns that appear to have two values, each with one of them.

    A sample of the rows suffices: the result only guides the sampler, which verifies its draws.
    """
    numeric = {(key,) for key, factor in factors.items() if isinstance(factor, NumericFactor)}
    numeric_terms = [term for term in terms if term.factors in numeric]
    binary = {}
    for j, column in materialize_terms(numeric_terms, factors, values, 0)[0].items():
        samples = (column[:3], column[:: len(column) // BINARY_SAMPLE_SIZE + 1])
        if all(len(set(sample.tolist())) < 3 for sample in samples):
            binary[j] = float(column[0])
    return binary
