"""The design of a distributional parameter other than the mean, as `zero_formula` gives it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from ..arrays import Array, PerRow
from ..errors import DataError, FormulaError, format_list
from .coding import Term, assign_columns, find_binary_columns, iterate_groupings, materialize_dense
from .factors import Factor, FactorValues
from .formula.algebra import Factors

MAX_COLUMNS = 200
"""Its matrix is dense, whatever its factors."""
ALIASING_TOLERANCE = 1e-11
"""The fraction of a column's norm that must be independent of the earlier columns."""


@dataclass(frozen=True)
class ParameterDesign:
    """Its matrix Z is held as Z T, whose columns are orthonormal over the fitted rows."""

    name: str
    terms: tuple[Term, ...]
    columns: list[str]
    basis: Array
    """T, which is upper triangular."""
    mean_row: Array
    """Of Z T."""
    deviation_factor: Array
    """R, with R'R the covariance of the rows of Z T, plus the squares of its cells' mean rows.

    A cell is a level of a factor or of a binary column. Its mean is taken about `mean_row`.
    """

    @property
    def coefficient_names(self) -> list[str]:
        return [f"{self.name}:{column}" for column in self.columns]

    def build_matrix(
        self, factors: Mapping[str, Factor], values: FactorValues, row_count: int
    ) -> Array:
        """Z T, with the rows on the last axis."""
        return self.basis.T @ materialize_dense(self.terms, factors, values, row_count).T


def fit_parameter_design(
    name: str,
    formula_terms: tuple[Factors, ...],
    factors: Mapping[str, Factor],
    values: FactorValues,
    row_count: int,
    copies: PerRow,
) -> ParameterDesign:
    terms, columns = assign_columns(formula_terms, factors)
    if len(columns) > min(MAX_COLUMNS, row_count):
        raise FormulaError(
            f"{name}_formula has {len(columns):,} columns for {row_count:,} rows. The limit is "
            f"{MAX_COLUMNS}, and one for each row. Remove terms or merge levels."
        )
    weights = np.broadcast_to(copies, row_count)
    weights = weights / weights.sum()
    matrix = materialize_dense(terms, factors, values, row_count)
    triangle = np.linalg.qr(matrix * np.sqrt(weights)[:, None], mode="r")
    is_independent = abs(triangle.diagonal()) > ALIASING_TOLERANCE * linalg.norm(triangle, axis=0)
    if not is_independent.all():
        raise DataError(
            f"In {name}_formula, {format_list(np.compress(~is_independent, columns).tolist())} is "
            "a linear combination of earlier columns, or an empty cell. Remove that term there."
        )
    basis = linalg.solve_triangular(triangle, np.diag(np.sign(triangle.diagonal())))
    cells = [codes for codes, _ in iterate_groupings(terms, factors, values)]
    cells += [
        matrix[:, j] == value
        for j, value in find_binary_columns(terms, factors, values).items()
        if len(np.unique(matrix[:, j])) == 2
    ]
    matrix = matrix @ basis
    mean_row = weights @ matrix
    weighted = (matrix - mean_row) * weights[:, None]
    deviations = [weighted / np.sqrt(weights)[:, None]]
    for codes in cells:
        totals = np.bincount(codes, weights)
        sums = np.column_stack([np.bincount(codes, column) for column in weighted.T])
        deviations.append(sums[totals > 0] / totals[totals > 0, None])
    factor = np.linalg.qr(np.vstack(deviations), mode="r")
    return ParameterDesign(name, terms, columns, basis, mean_row, factor)
