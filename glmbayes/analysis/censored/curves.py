"""Survival curves: the model's, and the nonparametric estimate that it is compared with."""

from dataclasses import replace

import numpy as np

from ...arrays import Array
from ...blocks import Block
from ...families import RowParameters
from ...families.censored import CensoredFamily
from ...model import compute_predictors
from ...model.likelihood import split_draws
from ..mixed.population import build_trapezoid_rule
from ..prediction import Columns
from ..quantiles import select_quantiles

STATISTICS = ("survival", "lower", "upper")
MAX_GROUP_STEP = 0.6
"""The spacing of the nodes in an average over groups, in units of sigma."""
MAX_AVERAGED_ROWS = 300
MAX_EM_STEPS, EM_TOLERANCE = 2000, 1e-6


def compute_survival(family: CensoredFamily, u: RowParameters, value: float) -> Array:
    """P(link(Y) > value). A third entry of `u` is a variance between groups, to average over."""
    if len(u) < 3 or not (sd := np.sqrt(np.maximum(u[2], 0))).any():
        return np.exp(family.compute_log_survival(u, value))
    nodes, weights = build_trapezoid_rule(float(np.max(sd * np.exp(-u[1]))), MAX_GROUP_STEP)
    terms = (
        weight * np.exp(family.compute_log_survival(u, value + node * sd))
        for node, weight in zip(nodes, weights, strict=True)
    )
    return sum(terms, next(terms))


def _summarize_draws(draws: Array, level: float) -> Array:
    """`STATISTICS`, on a new first axis, over the last axis of `draws`."""
    return np.moveaxis(select_quantiles(draws, [0.5, (1 - level) / 2, (1 + level) / 2]), -1, 0)


def compute_row_bands(
    family: CensoredFamily, draws: Array, values: Array, level: float, block: Block
) -> Columns:
    """A column for each of `values`, which are on the link's scale, and each of `STATISTICS`."""
    bands, block = np.empty((len(values), 3, block.n)), replace(block, positions=None)
    for rows in split_draws(block.n, len(draws)):
        u = [each.T for each in compute_predictors(family, block.take(rows), draws)]
        for band, value in zip(bands, values, strict=True):
            band[:, rows] = _summarize_draws(compute_survival(family, u, value).copy(), level)
    return dict(enumerate(bands.reshape(-1, block.n)))


def compute_average_band(
    family: CensoredFamily, points: Array, values: Array, level: float, block: Block
) -> Array:
    """(3, values): the average curve of the block's rows. `points` is the estimate, then draws."""
    weights = np.broadcast_to(block.rows.copies, block.n)
    if block.n > MAX_AVERAGED_ROWS:  # a systematic sample, in the order of the linear predictor
        order = np.argsort(compute_predictors(family, block, points[0])[0])
        targets = (np.arange(MAX_AVERAGED_ROWS) + 0.5) * weights.sum() / MAX_AVERAGED_ROWS
        block = block.take(order[np.searchsorted(weights[order].cumsum(), targets)])
        weights = np.ones(block.n)
    u, weights = compute_predictors(family, block, points[1:]), weights / weights.sum()
    return _summarize_draws(
        np.array([compute_survival(family, u, v) @ weights for v in values]), level
    )


def estimate_turnbull(lower: Array, upper: Array, weights: Array) -> tuple[Array, Array]:
    """Turnbull's (1974) estimate: the times at which it may step, and the survival after each.

    Each step divides the events among the times within their bounds, and takes the product limit.
    Under right censoring alone, the first step gives Kaplan & Meier's estimate.
    """
    is_open = upper == np.inf
    times, last = np.unique(upper[~is_open], return_inverse=True)
    size, first = len(times), np.searchsorted(times, lower, "right")
    withdrawn = np.bincount(first[is_open], weights[is_open], size + 1)[1:]
    first, weights = np.minimum(first[~is_open], last), weights[~is_open]
    cumulative = np.linspace(0, 1, size + 2)[:-1]
    for _ in range(MAX_EM_STEPS):
        ratios = weights / np.maximum(cumulative[last + 1] - cumulative[first], 1e-300)
        changes = np.bincount(first, ratios, size + 1) - np.bincount(last + 1, ratios, size + 1)
        events = changes.cumsum()[:-1] * np.diff(cumulative)
        at_risk = (events + withdrawn)[::-1].cumsum()[::-1]
        survival = np.cumprod(1 - events / np.maximum(at_risk, 1e-300))
        previous, cumulative = cumulative, np.append(0, 1 - survival)
        if np.abs(cumulative - previous).max() < EM_TOLERANCE:
            break
    return times, survival
