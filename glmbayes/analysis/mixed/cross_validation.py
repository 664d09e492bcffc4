"""Leave out one row of a latent model, or one group of any model, by importance sampling.

Integrating a unit's own effects out of its likelihood keeps the weights stable (Li et al. 2016;
Merkle, Furr & Rabe-Hesketh 2019).
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ...arrays import Array
from ...blocks import track_progress
from ...blocks.solve import compute_inverse_factor
from ...inference import Estimation
from ...inference.conditional.estimation import ConditionalEstimation
from ...inference.latent.estimation import LatentEstimation
from ..leave_out import (
    COLUMNS,
    MAX_PARETO_K,
    MAX_WAIC_PENALTY,
    estimate_by_importance_sampling,
    estimate_by_refitting,
)
from ..psis import compute_smoothed_weights
from .unit_likelihood import UnitLikelihood, Units

MAX_CONDITIONAL_PARETO_K = 0.5  # above it, the weights' variance is infinite
MAX_INTEGRATED_GROUP_SIZE = 100  # in rows; each integrated row costs two passes over its group


def compute_row_pointwise(estimation: LatentEstimation) -> pd.DataFrame:
    """`COLUMNS` and `copies` for each row, given the effects."""
    likelihood = UnitLikelihood.from_estimation(estimation)
    units = Units.from_rows(likelihood.block.n)
    values = likelihood.map_units(estimate_by_importance_sampling, units)
    return pd.DataFrame(values.T, columns=COLUMNS).assign(copies=likelihood.copies)


def integrate_unreliable_rows(estimation: LatentEstimation, rows: pd.DataFrame) -> pd.DataFrame:
    """`compute_row_pointwise`, with the effects of the finest groups integrated out where needed.

    A row's likelihood is then the ratio of its group's integrals with and without it.
    """
    likelihood = UnitLikelihood.from_estimation(estimation)
    rows = rows.assign(refitted=False, integrated=False)
    if not likelihood.group_terms:
        return rows
    *_, term = likelihood.group_terms.values()
    sizes = np.bincount(term.codes)[term.codes]
    # Pareto k is often underestimated where one observation alone determines an effect.
    is_alone = (sizes == 1) & (likelihood.copies == 1)
    is_unreliable = (rows["pareto_k"].to_numpy() > MAX_CONDITIONAL_PARETO_K) | is_alone
    indices = np.flatnonzero(is_unreliable & (sizes <= MAX_INTEGRATED_GROUP_SIZE))
    if len(indices):
        pairs = _pair_groups(likelihood.build_groups(term.codes), term.codes, indices)
        values = likelihood.map_units(_estimate_from_pairs, pairs, step=2)
        rows.iloc[indices, 2:7], rows.iloc[indices, -1] = values[2:].T, True
    return rows


def _pair_groups(groups: Units, codes: Array, indices: Array) -> Units:
    """For each row in `indices`: its group, and then its group less one copy of the row."""
    repeated = codes[indices].repeat(2)
    sizes = np.diff(groups.bounds)[repeated]
    bounds = np.append(0, sizes.cumsum())
    entries = np.arange(bounds[-1]) + (groups.bounds[repeated] - bounds[:-1]).repeat(sizes)
    deleted = np.column_stack([np.full(len(indices), -1), indices]).ravel().repeat(sizes)
    rows = groups.rows[entries]
    return Units(rows, groups.copies[entries] - (rows == deleted), bounds, groups.integrated)


def _estimate_from_pairs(log_likelihoods: Array) -> Array:
    return estimate_by_importance_sampling(log_likelihoods[::2] - log_likelihoods[1::2])


def compute_group_pointwise(estimation: Estimation, codes: Array) -> pd.DataFrame:
    """`COLUMNS` for each group of rows. A model with latent terms or strata is not refitted."""
    likelihood = UnitLikelihood.from_estimation(estimation)
    units = likelihood.build_groups(codes)
    values = likelihood.map_units(estimate_by_importance_sampling, units)
    groups = pd.DataFrame(values.T, columns=COLUMNS).assign(copies=1.0, refitted=False)
    if isinstance(estimation, LatentEstimation | ConditionalEstimation):
        return groups
    # Pareto k can miss a group that alone determines a coefficient, but its p is then about 0.5.
    groups["refitted"] = (groups["pareto_k"] > MAX_PARETO_K) | (groups["p_waic"] > MAX_WAIC_PENALTY)
    for index in track_progress(np.flatnonzero(groups["refitted"]).tolist()):
        positions = units.select(index, index + 1).rows
        block = likelihood.block.take(positions)
        groups.iloc[index, 2:6] = estimate_by_refitting(estimation, positions, block, np.inf)
    return groups


class UnitInfluence(NamedTuple):
    """The last axis of each array is the units."""

    changes: Array
    """Each parameter's posterior mean, less that without the unit."""
    cooks_distance: Array
    kl: Array
    pareto_k: Array


def compute_influence(
    estimation: Estimation, codes: Array | None, parameters: Array, coefficient_count: int
) -> UnitInfluence:
    """The effect of deleting each group, or one copy of each row if `codes` is None.

    `parameters` is (draw, parameter), paired with the joint draws. Cook's distance is for the
    first `coefficient_count`, in the metric of their posterior covariance.
    """
    likelihood = UnitLikelihood.from_estimation(estimation)
    units = Units.from_rows(likelihood.block.n) if codes is None else likelihood.build_groups(codes)
    deviations = parameters[:: likelihood.thinning]
    deviations = deviations - deviations.mean(0)

    def measure(log_likelihoods: Array) -> Array:
        weights, shape = compute_smoothed_weights(-log_likelihoods)
        log_ratios = log_likelihoods.min(1, keepdims=True) - log_likelihoods
        kl = np.log(np.exp(log_ratios).mean(1)) - log_ratios.mean(1)
        return np.vstack([kl, shape, -deviations.T @ weights.T])

    values = likelihood.map_units(measure, units)
    changes, coefficients = values[2:], deviations[:, :coefficient_count]
    whitening = compute_inverse_factor(coefficients.T @ coefficients / (len(deviations) - 1))
    distances = np.square(whitening.T @ changes[:coefficient_count]).mean(0)
    return UnitInfluence(changes, distances, values[0], values[1])
