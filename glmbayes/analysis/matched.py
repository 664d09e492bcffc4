"""statsmodels' fit, the odds ratios and the predictive checks of a model with `strata()`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Array
from ..blocks import build_block
from ..design import Design, DesignArrays
from ..design.data.variables import Variable
from ..families import Family, Gaussian
from ..inference.conditional.estimation import ConditionalEstimation
from ..inference.conditional.likelihood import centre_block
from ..model.likelihood import split_draws
from . import checks
from .effects import build_scenario_source
from .frequentist.warning_filters import ignore_warnings, import_without_filters
from .mixed.predictor import Predictor

MAX_STATSMODELS_WORK = 1_000_000
"""In states of the recursion times coefficients. statsmodels takes some seconds for that."""


def fit_conditional_logit(estimation: ConditionalEstimation, arrays: DesignArrays) -> Any:
    """statsmodels' result, started at the maximum; None unless it confirms that in seconds."""
    (estimates, se), likelihood = estimation.mle, estimation.likelihood
    work = likelihood.case_counts @ np.bincount(likelihood.codes) * len(se)
    if work > MAX_STATSMODELS_WORK or np.isnan(se).any():
        return None
    import_without_filters("statsmodels.discrete.conditional_models")
    from statsmodels.discrete.conditional_models import ConditionalLogit

    block = build_block(arrays, slice(0, len(arrays.labels)))
    *X, offset = centre_block(block, likelihood.codes)  # or its exponentials may overflow
    exog = pd.DataFrame(dict(zip(estimation.model.names, X, strict=True)))
    with ignore_warnings():
        model = ConditionalLogit(block.rows.y, exog, groups=likelihood.codes, offset=offset)
        try:
            result = model.fit(start_params=estimates)
            errors = np.abs([result.params - estimates, result.bse - se]) / se
        except ValueError:  # its numerical Hessian is not definite
            return None
    return result if errors.max() < 1e-3 else None


class LogOddsPredictor(Predictor):
    """Its means are log odds, less the sets' intercepts. Only their differences are estimable."""

    @property
    def family(self) -> Family:
        return Gaussian()


def compute_odds_ratio_curve(
    design: Design,
    predictor: Predictor,
    variables: Mapping[str, Variable],
    level: float,
    reference: int,
) -> Array:
    """(1, 3, points): the median and the interval, against the point at the index `reference`."""
    size = len(next(iter(variables.values())).values)
    block, shifted = (
        build_scenario_source(design, predictor, variables, pd.RangeIndex(size), 1.0, step).sample(
            size
        )
        for step in (0.0, 1.0)
    )
    eta, violations = block.X.dot(predictor.draws) + block.offset, shifted.offset - block.offset
    probabilities = [0.5, (1 - level) / 2, (1 + level) / 2]
    bands = np.exp(np.quantile(eta - eta[:, [reference]], probabilities, 0))
    return np.where(np.isclose(violations, violations[reference], 1e-9), bands, np.nan)[None]


def _get_rows(estimation: ConditionalEstimation) -> tuple[Array, Array, Array]:
    """The outcomes, and their means and variances at the mode."""
    fitted = estimation.likelihood.compute_means(estimation.theta[None])[:, 0]
    return estimation.model.source.sample(len(fitted)).rows.y, fitted, fitted * (1 - fitted)


def _group_by_deciles(key: Array, variances: Array) -> Array:
    """(row, group) indicators. A row whose outcome is certain is in no group."""
    is_random, probabilities = variances > 0, np.arange(1, checks.GROUP_COUNT) / checks.GROUP_COUNT
    edges = np.quantile(key[is_random], probabilities, method="inverted_cdf")
    groups = np.searchsorted(edges, key)
    return (groups[:, None] == np.unique(groups[is_random])) * is_random[:, None].astype(np.float32)


def compute_set_calibration(estimation: ConditionalEstimation) -> Array:
    """Each group's fitted mean, observed mean and standard error."""
    y, fitted, variances = _get_rows(estimation)
    membership = _group_by_deciles(fitted.round(9), variances)
    totals = [fitted @ membership, y @ membership, np.sqrt(variances @ membership)]
    return np.array(totals) / membership.sum(0)


def compute_set_discrepancies(
    estimation: ConditionalEstimation, covariates: Mapping[str, Array]
) -> tuple[dict[str, checks.Discrepancy], int]:
    """Chi-squares over tenths of the fitted values, and of each covariate; and the replicate count.

    In pairs, a wrong shape can leave the fitted values calibrated, so each covariate has its own.
    """
    likelihood, rng = estimation.likelihood, estimation.create_rng("check")
    y, fitted, variances = _get_rows(estimation)
    limits = checks.MIN_REPLICATES, checks.MAX_REPLICATES
    draws = rng.permutation(estimation.posterior.points)
    draws = draws[: np.clip(checks.REPLICATED_VALUES // len(y), *limits)]
    residuals = np.empty((2, len(draws), len(y)), np.float32)
    for chunk in split_draws(len(draws), len(y), checks.REPLICATED_VALUES):
        means = likelihood.compute_means(draws[chunk]).T
        residuals[:, chunk] = y - means, likelihood.compute_means(draws[chunk], rng).T - means
    results = {}
    for name, key in {"calibration": fitted.round(9), **covariates}.items():
        membership = _group_by_deciles(key, variances)
        statistics = ((residuals @ membership) ** 2 / (variances @ membership)).sum(-1)
        results[name] = checks.compare_discrepancies(statistics, is_skewed=True)
    return results, len(draws)
