"""The outcome's mean at many draws, with the closed forms that make it fast."""

import numpy as np

from ..arrays import Array
from ..families import Family, Ordinal, Rows
from ..families.links import Identity, Logit
from ..families.rows import RowParameters
from .mixed.population import average_over_groups

MAX_LOG_ODDS = 40.0
"""For a predictor or a threshold. The product of two such odds is finite in float32."""


def has_linear_mean(family: Family) -> bool:
    """Whether the mean is the exposure times the linear predictor."""
    return type(family.link) is Identity and type(family).mean is Family.mean and not family.part


def compute_row_means(family: Family, u: RowParameters, rows: Rows) -> Array:
    """An entry of `u` past the family's own is a variance between groups, to average over."""
    if len(u) > family.n_predictors + family.n_extras:
        return average_over_groups(_compute_conditional_means, family, u[:-1], u[-1], rows)
    return _compute_conditional_means(family, u, rows)


def _compute_conditional_means(family: Family, u: RowParameters, rows: Rows) -> Array:
    """`family.mean(u, rows)`. A cumulative logit takes one exponential for all of its levels."""
    if family.part:
        return family.compute_parts(u, rows)[family.part]
    if type(family) is not Ordinal or type(family.link) is not Logit or not family.n_extras:
        return family.mean(u, rows)
    eta, gaps = u[0], np.array(u[1:])
    thresholds = np.tensordot(family.coefficient_map(["Intercept"])[:, 1:], gaps, 1)
    if not (max(eta.max(), -eta.min(), np.abs(thresholds).max()) < MAX_LOG_ODDS and gaps.min() > 0):
        return family.mean(u, rows)
    # P(level) = F(upper cut) S(lower cut) (1 - exp(-gap)), which has no cancellation.
    row_odds, gap_factors = np.exp(-eta), -np.expm1(-gaps).astype(eta.dtype)
    probabilities, survival = np.empty((len(thresholds) + 1, *eta.shape), eta.dtype), None
    for k, threshold_odds in enumerate(np.exp(thresholds).astype(eta.dtype)):
        odds = np.multiply(row_odds, threshold_odds, out=probabilities[k])
        previous, survival = survival, odds + 1
        odds *= np.divide(1, survival, out=survival)
        if previous is not None:
            odds *= previous
            odds *= gap_factors[k - 1]
    probabilities[-1] = survival
    return probabilities
