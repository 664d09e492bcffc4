"""Which aliased columns may be omitted: those on which there is no proper prior."""

from typing import Never

import numpy as np

from ..arrays import Array
from ..blocks.basis import Basis
from ..errors import DataError, PriorError, format_list
from ..families import Family
from .prior_matching import TermColumns, build_coefficient_priors, get_term_coefficients


def _reject_g_prior() -> Never:
    raise PriorError("GPrior is improper on aliased columns.")


def find_columns_without_prior(
    family: Family,
    columns: list[str],
    terms: TermColumns,
    coef_prior: object,
    names: list[str],
    other_terms: TermColumns,
) -> Array:
    """The indices of the columns for which `coef_prior` covers none of the coefficients `names`."""
    groups = {**get_term_coefficients(family, columns, terms), **other_terms}
    try:
        priors = build_coefficient_priors(
            coef_prior, names, groups, np.zeros((len(names), 0)), None, _reject_g_prior
        )
    except PriorError:
        # It may suit the reduced model, as an earlier fit's posterior does, and is checked there.
        return np.arange(len(columns))
    by_column = get_term_coefficients(family, columns, {c: [j] for j, c in enumerate(columns)})
    return np.flatnonzero([priors.covered.isdisjoint(own) for own in by_column.values()])


def is_identified_by_prior(
    family: Family, columns: list[str], basis: Basis, covered: frozenset[int]
) -> bool:
    """Whether every direction in the null space of X changes some coefficient that has a prior."""
    assert basis.matrix is not None and basis.norms is not None
    norms = np.where(basis.norms > 0, basis.norms, 1)[:, None]
    null_space = np.kron(np.eye(family.n_predictors), basis.matrix[:, basis.aliased] * norms)
    null_space /= np.abs(null_space).max(0)
    if (family_map := family.coefficient_map(columns)) is not None:
        null_space = family_map[:, : len(null_space)] @ null_space
    return bool(np.linalg.matrix_rank(null_space[sorted(covered)], tol=1e-7) == null_space.shape[1])


def build_aliasing_error(columns: list[str], basis: Basis, row_count: int) -> DataError:
    def explain(j: int) -> str:
        assert basis.matrix is not None and basis.norms is not None
        sizes = np.abs(basis.matrix[:j, j]) * basis.norms[:j]
        others = [columns[i] for i in np.flatnonzero(sizes > 1e-7 * sizes.max(initial=0))]
        if not others:
            return f"{columns[j]} is zero in every row"
        return f"{columns[j]} is a linear combination of {format_list(others, max_count=4)}"

    causes = "; ".join(map(explain, basis.aliased[:5]))
    if remaining := basis.aliased[5:]:
        causes += f"; likewise {format_list(columns[j] for j in remaining)}"
    if row_count < len(columns):
        causes += f". There are {len(columns)} columns and only {row_count} rows"
    return DataError(
        "Some columns are aliased (collinear), so their coefficients are not identified: "
        f"{causes}. Remove a term, or give a proper prior such as coef_prior=Normal(0, 1)."
    )
