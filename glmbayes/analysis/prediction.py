"""Predictions, their intervals and simulated outcomes, for one block of rows at a time."""

from collections.abc import Hashable
from dataclasses import replace
from itertools import product

import numpy as np

from ..arrays import Array
from ..blocks import Block, parallel_map
from ..families import Family, Rows
from ..inference import MultivariateT
from ..model import compute_predictors
from ..model.likelihood import CHUNK_CELLS
from .quantiles import select_quantiles
from .row_means import compute_row_means

BOUNDS = ("lower", "upper")
MIN_FLOAT32_VALUES = 10_000_000
"""From this many probabilities, float32 halves the time. Its error is far below Monte Carlo's."""
MAX_MIXTURE_SD, MAX_MIXTURE_VARIANCE_RATIO = 0.5, 0.05
"""Limits on a predictor's posterior sd, in curvature length scales, and on the variance that it
adds to the outcome's. Within them, two moments give a tail probability better than simulation."""

type Columns = dict[Hashable, Array]


def compute_means(family: Family, theta: Array, name: str, block: Block) -> Columns:
    """One column, or one for each level of a categorical outcome."""
    means = compute_row_means(family, compute_predictors(family, block, theta), block.rows)
    return dict(zip(family.levels, means, strict=True)) if family.categorical else {name: means}


def mean_follows_predictor(family: Family, theta: Array, block: Block) -> bool:
    """Whether the mean depends on one predictor and on nothing else that is uncertain."""
    if family.categorical or family.n_predictors > 1 or family.link.bounded or family.part:
        return False
    block = block.take(slice(1))
    u = [np.ones(1), *compute_predictors(family, block, theta)[1:]]
    variants = [u[0], *(extra * 0 + 1 for extra in u[1:])], [u[0], *(extra * 0 for extra in u[1:])]
    first, second = (family.mean(variant, block.rows) for variant in variants)
    return np.array_equal(first, second)


def compute_student_interval(
    family: Family, student_t: MultivariateT, level: float, is_observation: bool, block: Block
) -> Columns:
    """Exact where the predictor is t or normal. `is_observation` needs `linear_normal`."""
    p = block.X.width
    centre = block.X.dot(student_t.location[:p]) + block.offset
    variance_factor = block.X.compute_quadratic_forms(student_t.factor[:p] @ student_t.factor[:p].T)
    variance = student_t.variance * (variance_factor + is_observation / block.rows.weight)
    half_width = student_t.compute_critical_value(level) * np.sqrt(variance)
    bounds = centre - half_width, centre + half_width
    extras = [np.zeros(1)] * family.n_extras
    if is_observation:
        return dict(zip(BOUNDS, map(family.link.inverse, bounds), strict=True))
    return dict(zip(BOUNDS, (family.mean([e, *extras], block.rows) for e in bounds), strict=True))


def _split_block(block: Block, values_per_row: int) -> list[Block]:
    size = max(4 * CHUNK_CELLS // values_per_row, 1)
    block = replace(block, positions=None)
    return [block.take(slice(start, start + size)) for start in range(0, block.n, size)]


def compute_mean_quantiles(
    family: Family, draws: Array, probabilities: list[float], block: Block
) -> Array:
    """(rows, probabilities), with a leading axis of levels for a categorical outcome."""
    values_per_row = len(draws) * (len(family.levels) if family.categorical else 1)
    is_large = family.categorical and values_per_row * block.n >= MIN_FLOAT32_VALUES
    dtype = np.float32 if is_large else np.float64

    def compute_chunk(chunk: Block) -> Array:
        u = compute_predictors(family, chunk, draws)
        if family.categorical:  # transposed first, since there are fewer predictors than levels
            u = [np.ascontiguousarray(values.T, dtype) for values in u]
            means = compute_row_means(family, u, chunk.rows)
        else:
            means = np.ascontiguousarray(compute_row_means(family, u, chunk.rows).T)
        return select_quantiles(means, probabilities)

    chunks = _split_block(block, values_per_row // (1 + is_large))
    return np.concatenate(list(parallel_map(compute_chunk, chunks)), -2)


def compute_mean_interval(family: Family, draws: Array, level: float, block: Block) -> Columns:
    bounds = compute_mean_quantiles(family, draws, [(1 - level) / 2, (1 + level) / 2], block)
    if not family.categorical:
        return dict(zip(BOUNDS, bounds.T, strict=True))
    by_column = bounds.swapaxes(1, 2).reshape(-1, block.n)
    return dict(zip(product(family.levels, BOUNDS), by_column, strict=True))


def _compute_predictor_moments(family: Family, draws: Array, block: Block) -> tuple[Array, Array]:
    """The posterior mean and sd of each row's one linear predictor."""
    centres, sds = [], []
    for chunk in _split_block(block, len(draws)):
        eta = compute_predictors(family, chunk, draws)[0]
        centres.append(eta.mean(0))
        eta -= centres[-1]
        sds.append(np.sqrt(np.einsum("dn,dn->n", eta, eta) / len(draws)))
    return np.concatenate(centres), np.concatenate(sds)


def _find_count_quantiles(family: Family, eta: Array, rows: Rows, probability: float) -> Array:
    """By bisection, for the equal mixture over the first axis of `eta`."""
    means = family.mean([eta], rows) * rows.weight
    variance = (family.variance([eta], rows) * rows.weight**2).mean(0) + means.var(0)
    # Cantelli's inequality brackets the quantile.
    odds = probability / (1 - probability)
    low = np.maximum(np.floor(means.mean(0) - np.sqrt(variance / odds)) - 1, -1)
    high = np.ceil(means.mean(0) + np.sqrt(variance * odds))
    while len(active := np.flatnonzero(high - low > np.spacing(high).clip(1))):
        middle, active_rows = np.floor((low[active] + high[active]) / 2), rows.take(active)
        active_rows = replace(active_rows, y=middle / active_rows.weight)
        is_above = family.cdf([eta[:, active]], active_rows)[1].mean(0) >= probability
        high[active[is_above]], low[active[~is_above]] = middle[is_above], middle[~is_above]
    return high / rows.weight


def _compute_count_bounds(family: Family, draws: Array, level: float, block: Block) -> Array:
    """(2, rows), from a two-point mixture; NaN for the rows where that is not accurate."""
    bounds, rows = np.full((2, block.n), np.nan), block.rows
    if not family.counts_events or family.n_extras or type(family).cdf is Family.cdf:
        return bounds
    centre, sd = _compute_predictor_moments(family, draws, block)
    eta = np.array([centre - sd, centre + sd])
    variance_ratio = family.mean([eta], rows).var(0) / family.variance([centre], rows)
    is_accurate = sd < MAX_MIXTURE_SD * np.minimum(family.link.reach(centre), 1)
    is_accurate &= (variance_ratio < MAX_MIXTURE_VARIANCE_RATIO) & (rows.weight % 1 == 0)
    eta, rows = eta[:, is_accurate], rows.take(is_accurate)
    for bound, probability in zip(bounds, [(1 - level) / 2, (1 + level) / 2], strict=True):
        bound[is_accurate] = _find_count_quantiles(family, eta, rows, probability)
    return bounds


def _simulate_bounds(family: Family, draws: Array, level: float, seed: int, block: Block) -> Array:
    """Every row takes the same random numbers, so its interval does not depend on the others."""
    rng = np.random.default_rng(seed)
    start, bounds = rng.bit_generator.state, []
    tail = int((1 - level) / 2 * (len(draws) - 1))
    for chunk in _split_block(block, len(draws)):
        u = compute_predictors(family, chunk, draws)
        for i in range(chunk.n):
            rng.bit_generator.state = start
            row_predictors = [each[:, [i]] if each.shape[1] > 1 else each for each in u]
            row = chunk.rows.take(slice(i, i + 1))
            outcomes = np.sort(family.sample(rng, row_predictors, row), axis=None)
            bounds.append((outcomes[tail], outcomes[-1 - tail]))
    return np.array(bounds).T


def compute_observation_interval(
    family: Family, draws: Array, level: float, seed: int, as_counts: bool, block: Block
) -> Columns:
    bounds = _compute_count_bounds(family, draws, level, block)
    if len(remaining := np.flatnonzero(np.isnan(bounds).any(0))):
        bounds[:, remaining] = _simulate_bounds(family, draws, level, seed, block.take(remaining))
    bounds = np.rint(bounds * block.rows.weight) if as_counts else bounds
    return dict(zip(BOUNDS, bounds, strict=True))


def evaluate_draws(
    family: Family, draws: Array, kind: str, as_counts: bool, rng: np.random.Generator, block: Block
) -> Array:
    """(component, draw, row): means, linear predictors or new outcomes.

    The components are a categorical outcome's levels for means, or its predictors.
    """
    values, start = np.empty(0), 0
    for chunk in _split_block(block, len(draws)):
        u = compute_predictors(family, chunk, draws)
        if kind == "observation":
            part = family.sample(rng, u, chunk.rows)
            part = np.rint(part * chunk.rows.weight) if as_counts else part
        elif kind == "linear":
            part = np.array(u[: family.n_predictors])
        else:
            part = compute_row_means(family, u, chunk.rows)
        part = part.reshape(-1, len(draws), chunk.n)
        if not start:
            values = np.empty((*part.shape[:2], block.n), part.dtype)
        values[..., start : (start := start + chunk.n)] = part
    return values


def decode_outcomes(family: Family, values: Array) -> Array:
    return np.array(family.levels, object)[values.astype(np.intp)] if family.categorical else values


def simulate_outcomes(
    family: Family, draws: Array, seed: int, as_counts: bool, block: Block
) -> Columns:
    """One new outcome for each row and draw."""
    values = evaluate_draws(family, draws, "observation", as_counts, block.create_rng(seed), block)
    columns = decode_outcomes(family, values[0])
    return {f"sim_{i}": column for i, column in enumerate(columns, 1)}
