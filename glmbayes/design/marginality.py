"""How terms nest in one another, and the columns that contrasts summing to zero would give."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import combinations

import numpy as np

from ..arrays import Array
from .coding import Scope, Term
from .factors import CategoricalFactor, Factor, count_levels

type Part = frozenset[str]
"""The pure interaction of some factors, with every lower-order effect averaged out."""


def _iterate_parts(keys: Sequence[str], factors: Mapping[str, Factor]) -> Iterator[Part]:
    discrete = [key for key in keys if count_levels(factors[key])]
    for size in range(len(discrete) + 1):
        for averaged in combinations(discrete, size):
            yield frozenset(keys) - set(averaged)


def find_required_terms(terms: Sequence[Term], factors: Mapping[str, Factor]) -> list[set[int]]:
    """For each term, the earlier terms that its coding or the marginality principle requires."""
    owners: dict[Part, int] = {}
    required = []
    for j, term in enumerate(terms):
        marginal = {i for i in range(j) if set(terms[i].factors) < set(term.factors)}
        spanning = {owners.setdefault(part, j) for part in _iterate_parts(term.factors, factors)}
        required.append((marginal | spanning) - {j})
    return required


def _decompose_coding(factor: Factor, reduced: bool, centered: bool) -> tuple[Array, Array]:
    """A factor's columns as their mean over the levels, and their deviations from it."""
    if isinstance(factor, CategoricalFactor):
        coding = factor.get_coding(reduced)
    elif factor.is_boolean:
        coding = np.arange(2) - reduced
    else:
        return np.zeros((0, 0)), np.eye(len(factor.names))
    if coding.ndim == 1:
        coding = 1.0 * (coding[:, None] == np.arange(coding.max() + 1))
    mean = coding.mean(0, keepdims=True)
    return mean * (not (centered and reduced)), (coding - mean)[:-1]


def _expand_scope(scope: Scope, factors: Mapping[str, Factor], centered: bool) -> dict[Part, Array]:
    """A scope's columns in terms of its parts, whose own columns follow the sorted factors."""
    keys = [key for key, _ in scope][::-1]  # the first factor's columns vary fastest
    codings = {key: _decompose_coding(factors[key], reduced, centered) for key, reduced in scope}
    expanded = {}
    for part in _iterate_parts(keys, factors):
        matrices = [codings[key][key in part] for key in keys]
        product: Array = reduce(np.kron, matrices) if matrices else np.ones((1, 1))
        tensor = product.reshape(*map(len, matrices), -1)
        order = sorted(range(len(keys)), key=keys.__getitem__)
        expanded[part] = tensor.transpose(*order, -1).reshape(product.shape)
    return expanded


def _express_in_parts(
    terms: Sequence[Term], factors: Mapping[str, Factor], centered: bool
) -> Array:
    rows: dict[Part, Array] = {}
    start, width = 0, terms[-1].columns.stop
    for scope in (scope for term in terms for scope in term.scopes):
        for part, block in _expand_scope(scope, factors, centered).items():
            part_rows = rows.setdefault(part, np.zeros((len(block), width)))
            part_rows[:, start : start + block.shape[1]] = block
        start += block.shape[1]
    return np.vstack(list(rows.values()))


def compute_sum_to_zero_map(terms: Sequence[Term], factors: Mapping[str, Factor]) -> Array:
    """M such that X M is the design under contrasts that sum to zero, term for term."""
    crossed = {key for term in terms if len(term.factors) > 1 for key in term.factors}
    if not any(count_levels(factors[key]) for key in crossed):
        return np.eye(terms[-1].columns.stop)  # main effects are tested alike under any contrasts
    coded, centered = (_express_in_parts(terms, factors, flag) for flag in (False, True))
    matrix = np.linalg.lstsq(coded, centered)[0]
    # Rounding error must not mix columns whose units may differ by many powers of ten.
    return np.where(np.abs(matrix) < 1e-11, 0, matrix)
