"""A starting point for a fit to many rows, from a fit to a few of them."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ...arrays import Array, FloatType
from ...blocks import Block, Source
from ...blocks.block import cast_to_float32
from ...blocks.precision import Centring, select_dtype, select_gram_dtype
from ...blocks.solve import compute_inverse_factor, invert
from ...blocks.source import BlockSource, MaxAccumulator
from ...families import Family
from ...model import Model
from ...model.leverage import LeverageWeights
from ...model.likelihood import compute_predictors, compute_score
from ...model.quadratic import Quadratic
from ..optimize.initialization import compute_starting_points, find_initial_point
from ..optimize.mode import solve_leverage_fixed_point
from ..optimize.newton import compute_newton_step
from .subsample import compute_inclusion_rates

MAX_ROUNDING_ERROR = 4e-4
"""The most that float32 may move the mode, in posterior sds."""


class WarmStart(NamedTuple):
    """The sample's mode, and its estimates for all rows."""

    theta: Array
    curvature: Array
    typical_relative_sd: float
    subsample_size: float
    curvature_noise: float
    """The squared relative error of `curvature`; infinite if few rows inform some coefficient."""
    squared_distance: float
    """From `theta` to the mode of all rows, in posterior sds."""
    prior_gradient: Array
    """Of the row prior, which does not grow with the number of rows."""


def substitute_information(curvature: Array, leverage: LeverageWeights) -> Array:
    """With the expected information for the coefficients, which no single row can dominate."""
    curvature, size = curvature.copy(), len(leverage.covariance)
    curvature[:size, :size] = invert(leverage.covariance)
    return curvature


def compute_warm_start(model: Model) -> WarmStart:
    family, block, scale = model.family, model.pilot_rows, model.source.n / model.pilot_rows.n
    sampled_model = replace(model, source=BlockSource(block))
    mode = solve_leverage_fixed_point(sampled_model, find_initial_point(sampled_model), 0.3, 20)
    leverage, curvature = mode.get_leverage(sampled_model), mode.row_sum.curvature
    _, leverages, _, relative_sds = leverage.compute_rows(block)
    is_sparse = leverages @ (relative_sds > 0.7) > 0.5 or leverages.sum() < model.rank - 0.5
    relative_sds = relative_sds / np.sqrt(scale)
    return WarmStart(
        mode.theta,
        scale * (substitute_information(curvature, leverage) if family.link.bounded else curvature),
        np.sqrt(np.average(relative_sds.clip(0, 0.3) ** 2, weights=leverages + 1e-300)),
        compute_inclusion_rates(leverages, relative_sds).clip(0, scale).sum(),
        np.inf if is_sparse else leverages @ leverages / model.rank,
        scale * model.dimension,
        mode.row_sum.gradient - compute_score(family, mode.centre, block),
    )


def _find_required_fraction(
    family: Family, theta: Array, step: Array, block: Block
) -> MaxAccumulator:
    """Of `step`, to bring every predictor within the link's bounds; -1 if all are."""
    eta = compute_predictors(family, block, theta)[0]
    fractions = (eta.clip(*family.link.bounds) - eta) / block.X.dot(step[: block.X.width])
    return MaxAccumulator(np.max(fractions, where=family.link.compute_margin(eta) <= 0, initial=-1))


def move_into_range(model: Model, theta: Array) -> Array:
    """The point, moved toward a constant predictor until a bounded link allows every row."""
    if not model.family.link.bounded:
        return theta
    step = compute_starting_points(model)[1] - theta
    step[model.layout.extras] = 0
    fraction = model.source.sum(partial(_find_required_fraction, model.family, theta, step)).value
    return theta if fraction < 0 else theta + (fraction + 0.002) * step


def select_source_precision(model: Model, theta: Array, curvature: Array) -> Source:
    """The rows for passes near `theta`: centred and in float32, if that is accurate enough."""
    family, block, width = model.family, model.pilot_rows, model.source.width
    gram = curvature[:width, :width]
    centring = Centring.from_gram(block.X, gram, model.has_intercept and model.basis is None)
    to_centred = 2 * np.eye(width) - centring.inverse_map  # inverts `inverse_map`
    # The pilot rows' rounding error is scaled up as if none of it would average out.
    scale = model.source.n / block.n * model.dimension**0.5
    to_sds = scale * compute_inverse_factor(curvature, floor=1e-10)

    def compute_step(dtype: FloatType) -> Array:
        rows = cast_to_float32(centring, block) if dtype is np.float32 else block
        return compute_score(family, theta, rows) @ to_sds

    # Under a bounded link, rounding could put a row outside the range.
    if family.link.bounded or select_gram_dtype(to_centred.T @ gram @ to_centred) is np.float64:
        return model.source
    is_accurate = select_dtype(compute_step, 2 * MAX_ROUNDING_ERROR) is np.float32
    return model.source.cast_to_float32(centring) if is_accurate else model.source


def take_quasi_newton_steps(model: Model, source: Source, start: WarmStart) -> tuple[Array, Array]:
    """BFGS from the sample's curvature, whose passes cost a fraction of Newton's.

    It stops at the first sign that the sample is unrepresentative. Returns a point and a curvature.
    """
    theta, curvature = start.theta, start.curvature
    if not start.curvature_noise < 0.1 or not model.source.in_memory:
        return theta, curvature
    # These are squared distances from the mode, in posterior sds.
    predicted = start.squared_distance
    tolerance = 0.02 * model.dimension**0.75 / start.typical_relative_sd
    previous_decrement, step, previous_score = 100 * predicted, 0 * theta, None
    while predicted > tolerance:
        score = source.sum(partial(compute_score, model.family, theta))
        if previous_score is not None and (change := previous_score - score) @ step > 0:
            expected = curvature @ step
            curvature = curvature - np.outer(expected, expected / (expected @ step))
            curvature += np.outer(change, change / (change @ step))
        rows = Quadratic(0.0, score + start.prior_gradient, curvature)
        next_step, decrement = compute_newton_step(rows.plus(model.expand_mode_prior(theta)))
        if not decrement < previous_decrement:
            return theta - step, start.curvature
        if decrement > previous_decrement / 3:
            break
        predicted = decrement * max(2 * start.curvature_noise, decrement / previous_decrement)
        theta, step = theta + next_step, next_step
        previous_decrement, previous_score = decrement, score
    return theta, curvature
