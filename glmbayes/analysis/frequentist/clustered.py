"""Frequentist fits of grouped rows: statsmodels' `MixedLM`, and cluster-robust standard errors."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...arrays import Array
from ...blocks import Block
from ...design.latent_terms import GroupSpec
from ...families import Family
from ...inference.latent import GroupTerm
from ...inference.sandwich.scores import Units, UnitScores
from ...model import Model
from ...model.likelihood import build_objective
from ..mixed.unit_likelihood import is_nested
from .warning_filters import ignore_warnings, import_without_filters

# MixedLM loops over the groups in Python and is dense within each. At a limit it takes 5 s or more.
MAX_MIXED_LM_GROUPS = 3000
MAX_MIXED_LM_ROWS = 1_000_000  # copies included
MAX_MIXED_LM_COST = 300_000_000  # the sum over its groups of rows times squared effects

type GroupTerms = Sequence[tuple[GroupSpec, GroupTerm]]


class MixedFit(NamedTuple):
    result: object
    estimates: Array
    se: Array
    sds: dict[str, float]
    """By the label of the variance component."""
    residual_sd: float
    omitted_correlations: list[str]
    """The terms whose components had to be made independent."""
    converged: bool


def find_outermost(terms: GroupTerms) -> GroupTerms:
    """One term for each grouping factor that is not nested in another, the coarsest first."""
    outermost: list[tuple[GroupSpec, GroupTerm]] = []
    for spec, term in sorted(terms, key=lambda pair: pair[1].level_count):
        if not any(is_nested(term.codes, outer.codes) for _, outer in outermost):
            outermost.append((spec, term))
    return outermost


def fit_mixed_lm(
    family: Family, block: Block, columns: list[str], terms: GroupTerms
) -> MixedFit | None:
    """The REML fit of a `linear_normal` family; None if it would be too slow, or if it fails.

    Scaling each row by the root of its variance weight gives the weighted model's estimates.
    """
    (_, outer), *crossed = find_outermost(terms)
    groups = np.zeros(block.n, np.intp) if crossed else outer.codes
    if not _is_affordable(block, groups, terms):
        return None
    import_without_filters("statsmodels.regression.mixed_linear_model")
    from statsmodels.regression.mixed_linear_model import MixedLM, VCSpec

    rows = np.argsort(groups, kind="stable")
    rows = rows.repeat(np.broadcast_to(block.rows.copies, block.n)[rows].astype(np.intp))
    scales = np.sqrt(np.broadcast_to(block.rows.weight, block.n))
    by_group = np.split(rows, np.flatnonzero(np.diff(groups[rows])) + 1)
    # MixedLM takes one term of correlated effects, whose levels must be its groups.
    candidates = [
        pair for pair in terms if not crossed and pair[1].level_count == outer.level_count
    ]
    main = max(candidates, key=lambda pair: pair[0].correlated, default=None)
    if main and len(main[0].components) > 1 and not main[0].correlated:
        main = None
    effects, components = None, VCSpec([], [], [])
    for spec, term in terms:
        labels = [f"{name} | {spec.group}" for name in spec.components]
        values = term.values * scales[:, None]
        if main and term is main[1]:
            effects = pd.DataFrame(values[rows], columns=labels)
            continue
        for label, column in zip(labels, values.T, strict=True):
            matrices = [_build_indicators(term.codes[each], column[each]) for each in by_group]
            components.names.append(label)
            components.colnames.append([list(map(str, range(m.shape[1]))) for m in matrices])
            components.mats.append(matrices)
    y = pd.Series(((family.observed_predictor(block.rows) - block.offset) * scales)[rows], name="y")
    X = pd.DataFrame((block.X.columns() * scales).T[rows], columns=columns)
    with ignore_warnings():  # convergence is reported in the result
        try:
            model = MixedLM(y, X, groups[rows], effects, components if components.names else None)
            result = model.fit(reml=True, method=["bfgs", "lbfgs", "powell"])  # until one converges
            se = np.sqrt(np.diag(result.cov_params()))[: len(columns)]
        except ValueError, np.linalg.LinAlgError:
            return None
    names = [*([] if effects is None else effects.columns), *components.names]
    sds = np.sqrt(np.append(np.diag(result.cov_re), result.vcomp))
    return MixedFit(
        result,
        np.asarray(result.fe_params),
        se,
        {f"sd({name})": sd for name, sd in zip(names, sds.tolist(), strict=True)},
        float(np.sqrt(result.scale)),
        [spec.label for spec, term in terms if spec.correlated and not (main and term is main[1])],
        bool(result.converged),
    )


def _is_affordable(block: Block, groups: Array, terms: GroupTerms) -> bool:
    row_counts = np.bincount(groups, np.broadcast_to(block.rows.copies, block.n))
    effect_counts = sum(
        np.bincount(groups[np.unique(term.codes, return_index=True)[1]]) * term.values.shape[1]
        for _, term in terms
    )
    return bool(
        len(row_counts) <= MAX_MIXED_LM_GROUPS
        and row_counts.sum() <= MAX_MIXED_LM_ROWS
        and row_counts @ np.square(effect_counts) <= MAX_MIXED_LM_COST
    )


def _build_indicators(codes: Array, values: Array) -> Array:
    """(row, level present in `codes`), with each row's value in its level's column."""
    return (codes[:, None] == np.unique(codes)) * values[:, None]


def compute_sandwich_variances(model: Model, theta: Array, units: Units) -> Array:
    """Of the coefficients at the MLE `theta`: HC0, or for clusters with Stata's factor."""
    curvature = build_objective(model.family, model.source)(theta).curvature
    scores = UnitScores.from_model(model, theta, curvature, units)
    matrix = model.coefficient_map @ scores.factor
    variances = np.vecdot(matrix @ scores.sum_score_products(1.0), matrix)
    if units.codes is None:
        return variances
    count, cluster_count = units.count_observations(model.source.n), units.codes.max() + 1
    return variances * np.divide(count - 1, count - len(matrix)) / (1 - 1 / cluster_count)


def compute_cluster_robust_se(model: Model, theta: Array, clusterings: Sequence[Array]) -> Array:
    """Crossed clusterings are combined by inclusion and exclusion (Cameron, Gelbach & Miller 2011).

    That can give a negative variance, so none is taken to be below the largest one-way variance.
    """
    frequencies = model.source.sample(model.source.n).rows.copies

    def compute_variances(*factors: Array) -> Array:
        codes = np.unique(factors, axis=1, return_inverse=True)[1].ravel()
        return compute_sandwich_variances(model, theta, Units(codes, frequencies))

    total = sum(
        (-1) ** (order + 1) * compute_variances(*subset)
        for order in range(1, len(clusterings) + 1)
        for subset in combinations(clusterings, order)
    )
    return np.sqrt(np.max([total, *map(compute_variances, clusterings)], axis=0))
