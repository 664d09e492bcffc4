"""Whether a finite maximum likelihood estimate exists, by linear programming (Konis 2007)."""

import numpy as np

from ...arrays import Array
from ...blocks import build_block
from ...design import DesignArrays
from ...families import Binomial, Family, Multinomial, Ordinal, Poisson

MAX_CELLS = 200_000  # of the constraint matrix: under a second of linear programming
MAX_CONDITION_NUMBER = 1e5  # the solver's feasibility tolerance is 1e-7


def _standardize(X: Array, has_intercept: bool) -> Array:
    """By medians, so that a covariate outlier does not compress the other rows."""
    if has_intercept:
        X = np.column_stack([X[:, 0], X[:, 1:] - np.median(X[:, 1:], 0)])
    return X / [np.median(np.abs(column[column != 0])) for column in X.T]


def _build_constraints(family: Family, X: Array, y: Array) -> Array | None:
    """A matrix A such that no row's likelihood falls along a direction d if A d >= 0."""
    match family:
        case Binomial() if not family.link.bounded:
            return np.vstack([X[y > 0], -X[y < 1]])
        case Poisson() if not family.link.bounded:
            return np.vstack([X[y > 0], -X])
        case Ordinal():
            level, cuts = y.astype(np.intp), np.eye(len(family.levels) - 1)
            has_upper, has_lower = level < len(cuts), level > 0
            upper = np.hstack([cuts[level[has_upper]], -X[has_upper, 1:]])
            return np.vstack([upper, np.hstack([-cuts[level[has_lower] - 1], X[has_lower, 1:]])])
        case Multinomial():
            levels = np.eye(len(family.levels))[:, 1:]
            row, other = np.nonzero(y[:, None] != np.arange(len(levels)))
            contrasts = levels[y.astype(np.intp)[row]] - levels[other]
            return (contrasts[:, :, None] * X[row, None]).reshape(len(row), -1)
    return None


def check_mle_exists(
    family: Family, design_arrays: DesignArrays, has_intercept: bool
) -> bool | None:
    """None if the family's constraints are unknown, or X is too large or ill-conditioned."""
    row_count = len(design_arrays.labels)
    if row_count * family.n_predictors**2 * (design_arrays.width + family.n_extras) > MAX_CELLS:
        return None
    from scipy.optimize import linprog

    block = build_block(design_arrays, slice(0, row_count))
    X = _standardize(block.X.columns().T, has_intercept)
    if (constraints := _build_constraints(family, X, block.rows.y)) is None:
        return None
    constraints = constraints[constraints.any(1)]
    constraints /= np.linalg.norm(constraints, axis=1, keepdims=True)
    if not np.linalg.cond(constraints) < MAX_CONDITION_NUMBER:
        return None
    # Stiemke's lemma: no recession direction exists exactly when positive weights cancel the rows.
    costs, zeros = np.zeros(len(constraints)), np.zeros(constraints.shape[1])
    result = linprog(costs, A_eq=constraints.T, b_eq=zeros, bounds=(1, None))
    return {0: True, 2: False}.get(result.status)
