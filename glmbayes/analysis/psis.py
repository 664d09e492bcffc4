"""Pareto-smoothed importance sampling (Vehtari et al. 2024), for many sets of weights at once."""

import numpy as np
from scipy import special

from ..arrays import Array, to_float32
from ..families.numerics import log1p_in_place


def _fit_pareto(excess: Array) -> tuple[Array, Array]:
    """Shape and scale for each sorted row, by Zhang & Stephens (2009) with a weak prior at 1/2."""
    size = excess.shape[1]
    grid_size = 30 + int(np.sqrt(size))
    steps = 1 - np.sqrt(grid_size / (np.arange(1, grid_size + 1) - 0.5))
    grid = 1 / excess[:, -1:] + steps / (3 * excess[:, [int(size / 4 + 0.5) - 1]])
    # The grid only weighs its own points, for which float32 is accurate enough.
    logs = (log1p_in_place(to_float32(-b[:, None] * excess)) for b in grid.T)
    shapes = np.column_stack([values.mean(1, dtype=float) for values in logs])
    weights = special.softmax(size * (np.log(-grid / shapes) - shapes - 1), axis=1)
    estimate = (weights * grid).sum(1)
    shape = np.log1p(-estimate[:, None] * excess).mean(1)
    return (size * shape + 5) / (size + 10), -shape / estimate


def compute_smoothed_weights(log_ratios: Array) -> tuple[Array, Array]:
    """Weights that sum to 1 along each row of (sets, draws), and each set's Pareto k."""
    draw_count = log_ratios.shape[1]
    size = int(np.ceil(min(draw_count / 5, 3 * np.sqrt(draw_count))))
    weights = np.exp(log_ratios - log_ratios.max(1, keepdims=True))
    tail_indices = np.argpartition(weights, -size - 1, axis=1)[:, -size - 1 :]
    order = np.take_along_axis(weights, tail_indices, 1).argsort(1)
    tail_indices = np.take_along_axis(tail_indices, order, 1)
    tail = np.take_along_axis(weights, tail_indices, 1)
    cutoff, tail = tail[:, :1], tail[:, 1:]
    shape, scale = _fit_pareto(tail - cutoff)
    levels = np.log1p(-(np.arange(size) + 0.5) / size)
    smooth = np.minimum(cutoff + np.expm1(-shape[:, None] * levels) * (scale / shape)[:, None], 1)
    is_fitted = np.isfinite(smooth).all(1)
    np.put_along_axis(weights, tail_indices[:, 1:], np.where(is_fitted[:, None], smooth, tail), 1)
    # The fit fails on ties, which are harmless if the tail weights are all near the largest.
    shape = np.where(is_fitted, shape, np.where(cutoff[:, 0] > 0.5, 0.0, np.inf))
    return weights / weights.sum(1, keepdims=True), shape
