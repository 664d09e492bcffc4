"""The sub-models of a formula, and least squares on each by incremental Gram-Schmidt."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...blocks import Block, track_progress
from ...design import DesignSpec
from ...design.marginality import find_required_terms
from ...errors import InputError
from ...families import Family
from ...inference.analytic.projection import Projection, compute_row_modes
from ...model import Model
from ..goodness import CONSTANT_TOLERANCE, compute_press, project_constant
from .anova import whiten_columns

MAX_SUBSETS = 2**15
RANK_TOLERANCE = 1e-10  # of a column's length; NIST's Filip, which has full rank, reaches 1e-8


@dataclass(frozen=True)
class SubModels:
    """In depth-first order: each comes after the model that lacks its last optional term."""

    required_terms: list[int]
    optional_terms: list[tuple[int, ...]]
    """For each model, indices into the design spec's terms."""
    term_columns: list[Sequence[int]]

    def get_terms(self, index: int) -> list[int]:
        return sorted([*self.required_terms, *self.optional_terms[index]])

    def get_columns(self, terms: Sequence[int]) -> list[int]:
        return [column for term in terms for column in self.term_columns[term]]

    def iterate_bases(self, columns: Array, fixed: Array) -> Iterator[tuple[Array, Array]]:
        """Each model's orthonormal basis, and the part of it that its parent lacks.

        `columns` is (dimensions, predictors, columns of X). Every model includes the orthonormal
        columns of `fixed`.
        """
        columns = normalize_columns(columns)
        by_term = [columns[..., indices].reshape(len(columns), -1) for indices in self.term_columns]
        required = np.hstack([fixed[:, :0], *(by_term[term] for term in self.required_terms)])
        path = [fixed]
        for terms in track_progress(self.optional_terms):
            del path[len(terms) + 1 :]
            parent, added = path[-1], by_term[terms[-1]] if terms else required
            for _ in range(2):  # the second sweep removes the first one's rounding error
                added = added - parent @ (parent.T @ added)
            added = orthonormalize(added)
            path.append(np.concatenate([parent, added], 1))
            yield path[-1], added


def normalize_columns(columns: Array) -> Array:
    lengths = np.linalg.norm(columns, axis=0)
    return columns / np.where(lengths > 0, lengths, 1)


def orthonormalize(columns: Array) -> Array:
    """A basis for the span of columns of at most unit length, without aliased directions."""
    basis, singular_values, _ = np.linalg.svd(columns, full_matrices=False)
    return basis[:, singular_values > RANK_TOLERANCE]


def enumerate_submodels(design_spec: DesignSpec, keep: Sequence[int]) -> SubModels:
    """Those that respect marginality, and have the intercept and the terms in `keep`."""
    prerequisites = find_required_terms(design_spec.terms, design_spec.factors)
    required = {*keep, *([0] if design_spec.has_intercept else [])}
    for j in reversed(range(len(prerequisites))):
        required |= prerequisites[j] if j in required else set()
    optional = [j for j in range(len(prerequisites)) if j not in required]
    subsets: list[tuple[int, ...]] = []
    stack: list[tuple[int, ...]] = [()]
    while stack:
        subsets.append(subset := stack.pop())
        present, last = required.union(subset), subset[-1] if subset else -1
        stack += [(*subset, j) for j in optional[::-1] if j > last and prerequisites[j] <= present]
        if len(subsets) + len(stack) > MAX_SUBSETS:
            raise InputError(
                f"The formula has more than the limit of {MAX_SUBSETS:,} sub-models, which is 15 "
                "free terms. Name terms that every model must have in keep=, or remove some."
            )
    return SubModels(sorted(required), subsets, [term.columns for term in design_spec.terms])


class LeastSquares(NamedTuple):
    """Of h(y), with a value for each sub-model."""

    rank: Array
    error: Array
    press: Array
    spans_constant: Array


class _Step(NamedTuple):
    """Columns that join the latest model that has `depth` steps."""

    depth: int
    directions: Array
    """Combinations of X's columns that are orthonormal, and orthogonal to that model."""
    effects: Array


def _sum_press(family: Family, metric: Array, steps: list[_Step], block: Block) -> Array:
    modes, weights = compute_row_modes(family, block)
    weight, sums = weights / block.rows.copies, np.empty(len(steps))
    path = [(modes[: family.n_predictors], np.zeros(block.n))]
    for i, (depth, directions, effects) in enumerate(steps):
        del path[depth + 1 :]
        values, (residuals, variance) = block.X.dot(directions), path[depth]
        added_variance = np.einsum("mn,mn->n", values, values)
        path.append((residuals - effects @ values, variance + added_variance))
        sums[i] = compute_press(metric, path[-1][0], weight * path[-1][1], weights)
    return sums


def fit_least_squares(model: Model, projection: Projection, submodels: SubModels) -> LeastSquares:
    """From the full model's projection and one more pass."""
    columns, fitted = whiten_columns(model, projection)
    constant = None if model.has_intercept else project_constant(model)
    if constant is not None:
        constant = normalize_columns(constant @ projection.gram @ projection.factor)
    steps, ranks, errors, spans_constant = [], [], [], []
    bases = submodels.iterate_bases(columns[:, None], np.zeros((len(columns), 0)))
    for terms, (basis, added) in zip(submodels.optional_terms, bases, strict=True):
        steps.append(_Step(len(terms), (projection.factor @ added).T, fitted @ added))
        residual = fitted - fitted @ basis @ basis.T
        errors.append(projection.pool_squares(projection.error + residual @ residual.T))
        ranks.append(basis.shape[1])
        remainder = np.inf if constant is None else constant - constant @ basis @ basis.T
        spans_constant.append(model.has_intercept or np.sum(remainder**2) < CONSTANT_TOLERANCE)
    presses = model.source.sum(partial(_sum_press, model.family, projection.metric, steps))
    return LeastSquares(np.array(ranks), np.array(errors), presses, np.array(spans_constant))
