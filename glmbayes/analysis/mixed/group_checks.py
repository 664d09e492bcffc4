"""Mixed predictive checks (Marshall & Spiegelhalter 2003): replicates have new group effects."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ...arrays import Array
from ...blocks import build_block
from ...design import Design
from ...design.latent_terms import GroupSpec, SmoothSpec
from ...families import Family, Rows
from ...families.censored import CensoredFamily
from ...inference.latent.estimation import LatentEstimation
from ...model import compute_predictors
from .predictor import build_predictor, get_fitted_arrays, select_indices

REPLICATE_COUNT = 400
MAX_OBSERVATIONS, MIN_SAMPLED_GROUPS = 10_000, 200
"""Larger data are sampled: first whole groups, and then rows if those groups are large."""
MAX_TERM_COLUMNS, MAX_CANDIDATES = 5, 30
"""Limits on the columns that are tried as random slopes: of one term, and in all."""
MIN_GROUPS = 3
"""Fewer groups have no skewness, and say little about a slope's variance."""
MAX_SKEWNESS_LEVELS = 5000


class SlopeStatistics(NamedTuple):
    values: Array
    """(2, replicate): the largest candidate's z score, for the data and then for the replicates."""
    term: str
    """The candidate that is largest in the data."""


def compute_skewness(estimation: LatentEstimation, terms: Sequence[int]) -> Array:
    """(2, replicate): the largest absolute skewness of a component's effects, fitted and new."""
    rng, joint = estimation.create_rng("group skewness"), estimation.joint
    indices = select_indices(len(joint.theta), REPLICATE_COUNT, rng)
    level_count = joint.effects[terms[0]].shape[1]
    levels = rng.permutation(level_count)[:MAX_SKEWNESS_LEVELS]
    fitted, new = [], []
    for term in terms:
        fitted.append(joint.effects[term][np.ix_(indices, levels)])
        new.append(rng.standard_normal(fitted[-1].shape) @ joint.factors[term][indices].mT)
    effects = np.array([np.concatenate(fitted, -1), np.concatenate(new, -1)])
    effects -= effects.mean(2, keepdims=True)
    squares = effects**2
    return np.abs((squares * effects).mean(2) / squares.mean(2) ** 1.5).max(-1)


def _sample_observations(codes: Array, copies: Array, rng: np.random.Generator) -> Array:
    """Row indices, with a row repeated for each of its copies."""
    sizes = np.bincount(codes, copies)
    order = rng.permutation(len(sizes))
    count = max(np.searchsorted(np.cumsum(sizes[order]), MAX_OBSERVATIONS), MIN_SAMPLED_GROUPS)
    ends = np.cumsum(copies * np.isin(codes, order[:count])).astype(np.int64)
    total = int(ends[-1])
    selected = rng.choice(total, min(total, MAX_OBSERVATIONS), replace=False)
    return np.searchsorted(ends, np.sort(selected), "right").astype(np.intp)


def _list_candidates(design: Design, specs: Sequence[GroupSpec]) -> list[tuple[str, int]]:
    """The term and the index of each column of X that has no random effect for this factor."""
    present = {term.factors for spec in specs for term in spec.terms}
    names = {term.name for spec in specs for term in spec.terms}
    smooths = [spec for spec in design.spec.latent_terms if isinstance(spec, SmoothSpec)]
    covariates = {j: spec.variable for spec in smooths for j in spec.fixed_columns}
    return [
        (name, j)
        for term in design.spec.terms
        if term.factors not in present and len(term.columns) <= MAX_TERM_COLUMNS
        for j in term.columns
        if (name := covariates.get(j, term.name) if term.factors else "1") not in names
    ]


def _compute_residuals(family: Family, u: list[Array], rows: Rows) -> Array:
    """(row, replicate). An ordinal outcome is scored by its level's index."""
    if family.categorical:
        residuals = rows.y - np.tensordot(np.arange(len(family.levels)), family.mean(u, rows), 1)
    else:
        residuals = family.pearson_residual(u, rows) * np.sqrt(rows.weight)
    return np.ascontiguousarray(residuals.T)


def _compute_z_scores(residuals: Array, weights: csr_array) -> Array:
    """A score test for a variance component, for each replicate. `weights` is (group, row).

    Each group's score is self-normalized, so that unequal variances do not imitate a slope.
    """
    scores, variances = weights @ residuals, weights.power(2) @ residuals**2
    ratios = np.divide(scores**2, variances, out=np.ones_like(scores), where=variances > 0)
    return (ratios - 1).sum(0) / np.sqrt(2 * len(ratios))


def compute_slope_statistics(
    design: Design, estimation: LatentEstimation, terms: Sequence[int]
) -> SlopeStatistics | None:
    """For the grouping factor of `terms`; None if no other column varies within its groups."""
    specs = [spec for i in terms if isinstance(spec := estimation.specs[i], GroupSpec)]
    rng = estimation.create_rng("group slopes")
    model = estimation.model
    latent = get_fitted_arrays(estimation)
    codes = latent[terms[0]].codes  # type: ignore[union-attr]
    indices = _sample_observations(
        codes, np.broadcast_to(design.arrays.rows.copies, len(codes)), rng
    )
    codes = np.unique(codes[indices], return_inverse=True)[1]
    X = build_block(design.arrays, indices).X
    candidates: list[tuple[str, csr_array]] = []
    for name, j in _list_candidates(design, specs):
        column = X.dot(np.eye(1, X.width, j)[0])
        if name != "1":
            column -= column[np.unique(codes, return_index=True)[1]][codes]  # exact if constant
            column -= (np.bincount(codes, column) / np.bincount(codes))[codes]
        if len(groups := np.unique(codes[column != 0])) >= MIN_GROUPS:
            candidates.append((name, csr_array((column, (codes, np.arange(len(codes)))))[groups]))
        if len(candidates) == MAX_CANDIDATES:
            break
    if not candidates:
        return None
    block = replace(model.source.sample(model.source.n).take(indices), positions=None)
    latent, family, z_scores = [arrays.take(indices) for arrays in latent], model.family, []
    for random_effects in ("conditional", "marginal"):
        # A bounded link has no population of groups, so its replicates keep the fitted effects.
        setting = "conditional" if family.link.bounded else random_effects
        predictor = build_predictor(estimation, setting, "distinct", latent)
        draws, rows = predictor.sample_draws(REPLICATE_COUNT, rng), block.rows.single()
        u = compute_predictors(family, predictor.extend_block(block), draws)
        y = rows.y if random_effects == "conditional" else family.sample(rng, u, rows)
        if isinstance(family, CensoredFamily) and random_effects == "conditional":
            y = family.impute_outcomes(rng, u, rows)  # since the replicates are not censored
        residuals = _compute_residuals(family, u, replace(rows, y=y, censoring=()))
        z_scores.append([_compute_z_scores(residuals, weights) for _, weights in candidates])
    largest = int(np.median(z_scores[0], axis=1).argmax())
    return SlopeStatistics(np.max(z_scores, axis=1), candidates[largest][0])
