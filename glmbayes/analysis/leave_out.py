"""Leave each observation out of the exact posterior: its predictive density, and the divergence."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from ..arrays import Array
from ..blocks import Block, parallel_map, track_progress
from ..blocks.source import ColumnFunction
from ..errors import ConvergenceError, DataError
from ..families import Family
from ..inference import Estimation
from ..inference.deletion import refit_without
from ..model import compute_predictors
from ..model.likelihood import split_draws
from .goodness import FULL_LEVERAGE, compute_projection_residuals
from .line_integration import LineIntegrator
from .one_step import RowFit
from .psis import compute_smoothed_weights

COLUMNS = ("lppd", "p_waic", "elpd_loo", "kl", "hellinger", "l1", "pareto_k")
MAX_PARETO_K = 0.7
MAX_WAIC_PENALTY = 0.4
"""For one row. Above it, WAIC is unreliable (Vehtari, Gelman & Gabry 2017)."""
SKETCH_SIZE = 2**13  # in buckets: a standard error is then accurate to about 1%
MAX_EXACT_VALUES = 2_000_000
"""Up to this many rows times draws, every row is evaluated at every draw."""
MAX_EXPANDED_VARIANCE, MAX_EXPANDED_SD = 0.01, 0.25
"""Above that, a row's log likelihood is expanded if it and its predictor vary less than this."""


def compute_log_likelihoods(family: Family, draws: Array, block: Block) -> Array:
    """For one copy of each row: (rows, draws)."""
    u = compute_predictors(family, block, draws)
    return np.ascontiguousarray(family.log_likelihood(u, block.rows).T)


def estimate_by_importance_sampling(log_likelihoods: Array) -> Array:
    """`COLUMNS`, from rows of log likelihoods."""
    weights, shape = compute_smoothed_weights(-log_likelihoods)
    maximum, mean = log_likelihoods.max(1), log_likelihoods.mean(1)
    likelihood = np.exp(log_likelihoods - maximum[:, None])
    elpd = maximum + np.log(np.einsum("ns,ns->n", weights, likelihood))
    # Smoothing thickens a light tail, which would add a few percent to a small divergence.
    lower = log_likelihoods.min(1)
    ratios = np.exp(lower[:, None] - log_likelihoods)
    ratios /= (scale := ratios.mean(1))[:, None]
    divergences = (
        np.maximum(mean - lower + np.log(scale), 0),
        np.sqrt(np.maximum(1 - np.sqrt(ratios).mean(1), 0)),
        np.abs(ratios - 1).mean(1) / 2,
    )
    lppd = maximum + np.log(likelihood.mean(1))
    return np.array([lppd, log_likelihoods.var(1, ddof=1), elpd, *divergences, shape])


def _estimate_by_expansion(mean: Array, variance: Array) -> Array:
    """The same where the log likelihood is normal over the posterior. There is no Pareto k."""
    half = variance / 2
    distances = np.sqrt(-np.expm1(-half / 4)), special.erf(np.sqrt(half) / 2)
    return np.array([mean + half, variance, mean - half, half, *distances, np.nan * half])


def _evaluate_rows(
    family: Family, draws: Array, normal: tuple[Array, Array] | None, block: Block
) -> dict[str, Array]:
    """`normal` is the draws' mean and covariance, if rows may be expanded."""
    values, exact_indices = np.empty((len(COLUMNS), block.n)), np.arange(block.n)
    if normal:
        fit = RowFit(family, *normal, block)
        mean, variance = fit.compute_log_likelihood_moments()
        values = _estimate_by_expansion(mean, variance)
        is_expanded = (variance < MAX_EXPANDED_VARIANCE) & (fit.relative_sd < MAX_EXPANDED_SD)
        exact_indices = np.flatnonzero(~is_expanded)
    size, unindexed = max(2**18 // len(draws), 1), replace(block, positions=None)
    chunks = [exact_indices[i : i + size] for i in range(0, len(exact_indices), size)]

    def evaluate_exactly(chunk: Array) -> Array:
        rows = unindexed.take(chunk)
        return estimate_by_importance_sampling(compute_log_likelihoods(family, draws, rows))

    for chunk, part in zip(chunks, parallel_map(evaluate_exactly, chunks), strict=True):
        values[:, chunk] = part
    return dict(zip(COLUMNS, values, strict=True)) | {"copies": block.rows.copies}


def _estimate_by_bridge_sampling(full: Array, deleted: Array) -> list[float]:
    """The predictive density and divergences, from a row's log likelihoods under both posteriors.

    The two samples are bridged (Meng & Wong 1996), which needs no importance weights to be stable.
    """
    pooled = np.concatenate([full, deleted])
    lower, upper = full.min() - 750, pooled.max()
    for _ in range(60):  # at the right constant, half of the pool seems to be from each posterior
        elpd = (lower + upper) / 2
        membership = special.expit(pooled - elpd)
        lower, upper = (elpd, upper) if membership.mean() > 0.5 else (lower, elpd)
    overlap = 2 * np.sqrt(membership * (1 - membership)).mean()
    hellinger, l1 = np.sqrt(max(1 - overlap, 0)), np.abs(2 * membership - 1).mean()
    return [elpd, full.mean() - elpd, hellinger, l1]


def _gather_row(position: int, block: Block) -> list[Block]:
    return block.gather(np.flatnonzero(block.position_array == position))


def estimate_by_refitting(
    estimation: Estimation, positions: Array, block: Block, max_copies: float
) -> list[float]:
    """The elpd and divergences of up to `max_copies` copies of each row of `block`, together.

    They are NaN if the other rows leave the posterior improper.
    """
    try:
        draws = refit_without(estimation, positions, max_copies).posterior.points
    except ConvergenceError, DataError:
        return [np.nan] * 4
    family, copies = estimation.model.family, np.minimum(block.rows.copies, max_copies)

    def sum_log_likelihoods(points: Array) -> Array:
        chunks = (points[chunk] for chunk in split_draws(len(points), block.n))
        parts = (compute_log_likelihoods(family, each, block).T * copies for each in chunks)
        return np.concatenate([part.sum(1) for part in parts])

    full, deleted = map(sum_log_likelihoods, (estimation.posterior.points, draws))
    return _estimate_by_bridge_sampling(full, deleted)


def _build_pointwise(estimation: Estimation) -> ColumnFunction:
    model, posterior, normal = estimation.model, estimation.posterior, None
    if model.source.n * estimation.draw_count > MAX_EXACT_VALUES:
        if posterior.normal:
            normal = posterior.normal.location, posterior.normal.covariance
        else:
            normal = posterior.points.mean(0), np.atleast_2d(np.cov(posterior.points.T))
    return partial(_evaluate_rows, model.family, posterior.points, normal)


def compute_pointwise(estimation: Estimation) -> pd.DataFrame:
    """`COLUMNS` by importance sampling, and each row's `copies`."""
    return estimation.model.source.frame(_build_pointwise(estimation))


class PredictiveSums(NamedTuple):
    """For rows that are not in memory. Each array has a row for LOO, WAIC, lppd and the count."""

    totals: Array
    sketches: Array
    """Count sketches (Charikar et al. 2002). They are linear, so fits of the same rows subtract."""
    unreliable_count: int
    """Rows whose Pareto k is too high."""

    def estimate_se(self, row: int, baseline: PredictiveSums | None = None) -> float:
        """The standard error of a total, or of its difference from `baseline`'s."""
        total, sketch = self.totals[row], self.sketches[row]
        if baseline:
            total, sketch = total - baseline.totals[row], sketch - baseline.sketches[row]
        count = self.totals[-1]
        centred = sketch - total / count * self.sketches[-1]
        return float(np.sqrt(centred @ centred * count / (count - 1)))


def _sum_block(evaluate: ColumnFunction, block: Block) -> PredictiveSums:
    rows, copies = evaluate(block), np.broadcast_to(block.rows.copies, block.n)
    values = np.array([rows["elpd_loo"], rows["lppd"] - rows["p_waic"], rows["lppd"], copies**0])
    row_keys = np.asarray(block.position_array, np.int64) + (block.partition << 40)
    hashes = pd.util.hash_array(row_keys)
    buckets = (hashes % SKETCH_SIZE).astype(np.intp)
    signed = values * np.where(hashes >> 63, 1, -1) * np.sqrt(copies)
    sketches = np.array([np.bincount(buckets, row, SKETCH_SIZE) for row in signed])
    return PredictiveSums(values @ copies, sketches, int(np.sum(rows["pareto_k"] > MAX_PARETO_K)))


def sum_pointwise(estimation: Estimation) -> PredictiveSums:
    """In one pass, with no refits."""
    return estimation.model.source.sum(partial(_sum_block, _build_pointwise(estimation)))


def refit_unreliable_rows(estimation: Estimation, rows: pd.DataFrame) -> pd.DataFrame:
    """`compute_pointwise`, with each row whose weights are unreliable estimated again."""
    family, projection = estimation.model.family, estimation.projection
    source = estimation.model.source
    # Weights cannot show that a row alone determines a coefficient, but its leverage does.
    leverages = source.sum(lambda b: [compute_projection_residuals(family, projection, b)[1]])
    has_full_leverage = np.concatenate(leverages) > FULL_LEVERAGE
    is_unreliable = (rows["pareto_k"].to_numpy() > MAX_PARETO_K) | has_full_leverage
    rows = rows.assign(refitted=is_unreliable)
    # A refit takes milliseconds, unless it needs Markov chains.
    is_costly = estimation.posterior.diagnostics.rhat is not None
    can_integrate = is_costly and is_unreliable.any() and family.n_predictors == 1
    integrator = LineIntegrator.from_estimation(estimation) if can_integrate else None
    for position in track_progress(np.flatnonzero(is_unreliable).tolist()):
        (row,) = source.sum(partial(_gather_row, position))
        if integrator:
            estimates = integrator.estimate(row)
            if estimates[-1] <= MAX_PARETO_K:
                rows.iloc[position, 2:7], rows.iloc[position, -1] = estimates, False
                continue
        rows.iloc[position, 2:6] = estimate_by_refitting(estimation, np.array([position]), row, 1)
    return rows


def sum_with_se(values: Array, copies: Array) -> tuple[float, float]:
    """A sum over the observations that have a value, and its standard error."""
    is_defined = ~np.isnan(values)
    values, copies = values[is_defined], copies[is_defined]
    count, summed = copies.sum(), copies @ values
    if count < 2:
        return float(summed) if count else np.nan, np.nan
    return float(summed), float(np.sqrt(copies @ (values - summed / count) ** 2 / (1 - 1 / count)))
