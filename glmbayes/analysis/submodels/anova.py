"""Sums of squares and deviances by term, of types 1, 2 and 3."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from ...arrays import Array, PerRow
from ...blocks import Block, track_progress
from ...design import DesignSpec, Term
from ...design.marginality import compute_sum_to_zero_map
from ...families import Family
from ...inference import Estimation
from ...inference.analytic.projection import Projection, project
from ...inference.conditional.estimation import ConditionalEstimation
from ...inference.optimize.submodels import compute_column_span, maximize_likelihood
from ...model import Model
from ...model.model import get_projection_weights
from ..goodness import compute_totals
from .column_space import ColumnSpace, is_rank_deficient


class Tests(NamedTuple):
    """Each term's columns are tested in the model that lacks its `absent` columns.

    The indices are of the formula's columns. Those that remain in a test are independent.
    """

    names: list[str]
    columns: list[list[int]]
    absent: list[list[int]]
    coding: Array
    """The columns are those of X times this matrix."""
    sequential: bool


def list_absent_columns(terms: Sequence[Term], width: int, typ: int) -> list[list[int]]:
    """For each term, the columns that are left out of the models in which it is tested."""
    if typ == 1:
        return [list(range(term.columns.stop, width)) for term in terms]
    crossed = [term for term in terms if len(term.factors) > 1 and typ == 2]
    return [
        [j for other in crossed if set(term.factors) < set(other.factors) for j in other.columns]
        for term in terms
    ]


def plan_tests(model: Model, design_spec: DesignSpec, typ: int) -> Tests:
    terms, p = [term for term in design_spec.terms if term.factors], len(design_spec.columns)
    absent = list_absent_columns(terms, p, typ)
    recoding = compute_sum_to_zero_map(design_spec.terms, design_spec.factors) if typ == 3 else None
    space = ColumnSpace.from_model(model, recoding)
    columns = [list(term.columns) for term in terms]
    if is_rank_deficient(model):
        for i, tested in enumerate(columns):
            given = space.select_independent(sorted(set(range(p)) - {*absent[i], *tested}))
            columns[i] = space.select_independent(tested, given)
            absent[i] = sorted(set(range(p)) - {*given, *columns[i]})
    return Tests([term.name for term in terms], columns, absent, space.coding, typ == 1)


def whiten_columns(model: Model, projection: Projection) -> tuple[Array, Array]:
    """The formula's columns, aliased ones included, and the fitted values (k, p).

    Both are in coordinates that keep inner products.
    """
    columns, fitted = _whiten_model_columns(model, projection)
    return columns @ model.aliasing.expansion if model.aliasing else columns, fitted


def _whiten_model_columns(model: Model, projection: Projection) -> tuple[Array, Array]:
    columns = projection.factor.T @ projection.gram
    fitted = projection.coefficients @ columns.T
    if model.basis is not None:
        columns = linalg.solve_triangular(model.basis, columns.T, trans="T").T
    return columns, fitted


def find_added_directions(columns: Array, tests: Tests) -> Iterator[Array]:
    """For each term, an orthonormal basis of what its whitened columns add to its sub-model."""
    for tested, absent in zip(tests.columns, tests.absent, strict=True):
        given = np.delete(columns, absent + tested, 1)
        yield np.linalg.qr(np.hstack([given, columns[:, tested]]))[0][:, given.shape[1] :]


def compute_sums_of_squares(model: Model, projection: Projection, tests: Tests) -> Array:
    """From the projection alone, with no pass over the rows."""
    columns, fitted = _whiten_model_columns(model, projection)
    if is_rank_deficient(model):
        parts = [fitted @ each for each in find_added_directions(columns @ tests.coding, tests)]
    elif tests.sequential:
        effects = fitted @ np.linalg.qr(columns)[0]
        parts = [effects[:, tested] for tested in tests.columns]
    else:
        # What a sub-model loses is spanned by the duals of the columns that it lacks.
        directions, triangle = np.linalg.qr(columns @ tests.coding)
        duals = linalg.solve_triangular(triangle, directions.T).T
        parts = [
            fitted @ np.linalg.qr(duals[:, absent + tested])[0][:, len(absent) :]
            for tested, absent in zip(tests.columns, tests.absent, strict=True)
        ]
    return np.array([projection.pool_squares(part @ part.T) for part in parts])


class Deviances(NamedTuple):
    """Between maximum likelihood fits, so no prior enters."""

    by_term: Array
    residual: float
    p_values: Array


def _get_observed_predictor(family: Family, block: Block) -> tuple[Array, PerRow]:
    observed = family.observed_predictor(block.rows) - block.offset
    return observed[None], get_projection_weights(family, block)


def compute_deviances(
    estimation: Estimation, tests: Tests, df: Array, df_resid: float
) -> Deviances:
    model, family = estimation.model, estimation.model.family
    if family.linear_normal:
        has_default_prior = family.stated_prior is None
        response = partial(_get_observed_predictor, family)
        projection = estimation.projection if has_default_prior else project(model, response)
        by_term = compute_sums_of_squares(model, projection, tests)
        residual = pearson = projection.pool_squares(projection.error)
    else:
        by_term, theta = compute_likelihood_ratios(estimation, tests)
        totals = compute_totals(model, theta)
        residual, pearson = totals.deviance, totals.pearson
        by_term *= family.pearson_scale([theta[0], theta[-1]])
    if family.weights_are_precisions and family.dispersion_name:
        p_values = special.fdtrc(df, df_resid, by_term / df / np.divide(pearson, df_resid))
    else:
        p_values = special.chdtrc(df, by_term)
    return Deviances(by_term, residual, np.where(df > 0, p_values, np.nan))


def compute_likelihood_ratios(estimation: Estimation, tests: Tests) -> tuple[Array, Array]:
    """Twice each term's gain in log likelihood, and the full model's MLE."""
    model, maxima = estimation.model, {}

    def find_maximum(absent: Sequence[int]) -> tuple[float, Array]:
        coding, key = np.delete(tests.coding, absent, 1), tuple(sorted(absent))
        key = () if coding.shape[1] >= model.rank else key  # the full model, however it is coded
        if key not in maxima:
            coding = coding if key else np.delete(np.eye(len(model.columns)), model.aliased, 1)
            span = compute_column_span(model, coding)
            if isinstance(estimation, ConditionalEstimation):
                result = estimation.maximize_likelihood(span)
            else:
                result = maximize_likelihood(model, span, estimation.mode)
            value = 2 * result.quadratic.value + result.decrement if result.converged else np.nan
            maxima[key] = value, result.theta + result.step * result.converged
        return maxima[key]

    pairs = track_progress(list(zip(tests.columns, tests.absent, strict=True)))
    gains = [
        find_maximum(absent)[0] - find_maximum(absent + tested)[0] if tested else 0.0
        for tested, absent in pairs
    ]
    return np.maximum(gains, 0), find_maximum([])[1]
