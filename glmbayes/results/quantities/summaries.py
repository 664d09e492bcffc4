"""Posterior summaries of many quantities at once."""

import numpy as np

from ...analysis.quantiles import select_quantiles
from ...arrays import Array


def summarize_draws(draws: Array, level: float) -> dict[str, Array]:
    """`draws` is (quantity, draw). It is overwritten."""
    mean = draws.mean(1)
    lower, median, upper = select_quantiles(draws, [(1 - level) / 2, 0.5, (1 + level) / 2]).T
    draws -= mean[:, None]
    sd = np.sqrt(np.vecdot(draws, draws) / (draws.shape[1] - 1))
    median = np.where(np.isnan(mean), np.nan, median)
    return {"mean": mean, "median": median, "sd": sd, "lower": lower, "upper": upper}


def summarize_estimands(values: Array, level: float, null: int | None) -> dict[str, Array]:
    """`values` is (quantity, estimate and draws). It is overwritten."""
    mode, draws = values[:, 0].copy(), values[:, 1:]
    probabilities = {}
    if null is not None:
        counts = np.bitwise_count(np.packbits(draws > null, axis=1)).sum(1)
        probabilities["prob_positive"] = np.where(np.isnan(mode), np.nan, counts / draws.shape[1])
    return {"mode": mode} | summarize_draws(draws, level) | probabilities
