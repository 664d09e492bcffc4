"""A weighted subsample that, with a quadratic control variate, represents very many rows.

One pass gives the exact gradient and curvature of all rows. Only the terms beyond second order are
left to the subsample, which includes each row with a probability proportional to its part in them.
"""

from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from ...arrays import Array, PerRow, multiply
from ...blocks import Block, Source
from ...blocks.block import join_blocks
from ...blocks.solve import cholesky, compute_inverse_factor, solve
from ...blocks.source import BlockSource, BoundedRows, MaxAccumulator
from ...families.curvature import map_curvature
from ...model import Model
from ...model.leverage import LeverageWeights, sum_information
from ...model.likelihood import (
    compute_predictors,
    compute_relative_changes,
    expand_block,
    sum_curvatures,
    sum_gradients,
)
from ...model.quadratic import Quadratic
from ..full_data import MAX_GATHERED_ROWS
from .control_variate import ControlVariate, SubsampledModel

BASE_RATE, SKEWNESS_RATE = 100, 10_000
"""A row's inclusion probability is its leverage times BASE_RATE + SKEWNESS_RATE (relative sd)^2.

The subsample then gives any direction's skewness to within 1 / sqrt(SKEWNESS_RATE).
"""
CERTAIN_INCLUSION_SD, LIKELY_INCLUSION_SD = 0.7, 0.45
"""From the first relative sd a row is always included, and from the second if few are like it."""
MAX_PREDICTOR_CHANGE = 2.0
"""The trust region of the control variate, in curvature length scales."""


def get_max_subset_size(source: Source) -> float:
    """The most rows that are worth separating from the others."""
    return source.n / 3 if source.in_memory else min(source.n / 3, MAX_GATHERED_ROWS)


def compute_inclusion_rates(leverages: Array, relative_sds: Array) -> Array:
    """Inclusion probabilities, before they are capped at 1."""
    return leverages * (BASE_RATE + SKEWNESS_RATE * relative_sds * relative_sds)


@dataclass(frozen=True)
class Subsample:
    model: SubsampledModel
    """Each row's frequency weight is divided by its inclusion probability."""
    probabilities: Array
    leverage: LeverageWeights
    """At the point where the subsample was drawn; `model.pilot_rows` holds these shares."""
    row_sum: Quadratic
    """Over all rows."""
    max_relative_sd: float
    max_sampled_sd: float
    """The largest relative sd of the rows whose inclusion was not certain."""

    @property
    def centre(self) -> Array:
        return self.leverage.theta

    def _compute_changes(self, theta: Array) -> Array:
        family, block, step = self.model.family, self.model.pilot_rows, theta - self.centre
        if not family.dispersion_may_vanish:
            return compute_relative_changes(family, block, self.centre, step)
        u = compute_predictors(family, block, self.centre)
        sensitivity = family.dispersion_pull(u, block.rows)
        by_dispersion = np.abs(np.log1p(np.expm1(step[-1]) * sensitivity))
        by_predictor = compute_relative_changes(family, block, self.centre, np.append(step[:-1], 0))
        return np.maximum(by_predictor, by_dispersion)

    def is_outside_trust_region(self, theta: Array) -> bool:
        """Whether rows that represent others have moved too far for the control variate."""
        has_moved = self._compute_changes(theta) > MAX_PREDICTOR_CHANGE
        has_moved &= self.probabilities < 0.5
        if not has_moved.any():
            return False
        block = self.model.pilot_rows.take(np.flatnonzero(has_moved))
        return bool(self.leverage.compute_rows(block).leverages.sum() > 0.3)

    def is_near(self, theta: Array) -> bool:
        """Whether no omitted row can have moved by a length scale."""
        step = (theta - self.centre)[: len(self.leverage.covariance)]
        squared_distance = step @ solve(self.leverage.covariance, step)
        return min(self.max_sampled_sd, CERTAIN_INCLUSION_SD) ** 2 * squared_distance < 1

    def estimate_errors(self, at_mode: LeverageWeights) -> tuple[float, float]:
        """In posterior sds: that of the subsample's mode, and that of its intervals."""
        family, block, omitted = self.model.family, self.model.pilot_rows, 1 - self.probabilities
        if cholesky(2 * self.leverage.covariance - at_mode.covariance) is None:
            return np.inf, np.inf  # some rows are more uncertain than the pass assumed
        u, shares, covariance, relative_sds = at_mode.compute_rows(block)
        # What each row adds to the gradient beyond the quadratic, by its cubic term and its share.
        min_sd = block.rows.count**-0.5 if family.n_extras else 1e-300  # that of an extra
        changes = self._compute_changes(at_mode.theta)
        remainders = shares * changes**2 / (2 * relative_sds.clip(min_sd, np.inf))
        if family.has_row_prior:
            new = family.derivatives(u, block.rows, shares, False)[0]
            old = family.derivatives(u, block.rows, block.share, False)[0]
            for j, row in enumerate(covariance):
                remainders += np.abs(new[j] - old[j]) * np.sqrt(row[j])
        mode_error = np.sqrt(omitted @ remainders**2 / np.sqrt(self.model.dimension))
        return float(mode_error), float(np.sqrt(np.max(omitted * shares * relative_sds**2)))

    def estimate_dispersion_error(self, theta: Array, variance: float) -> float:
        """Rows' derivatives in a dispersion cancel in the whole, but less so in a subsample."""
        family, block = self.model.family, self.model.pilot_rows
        u = compute_predictors(family, block, theta)
        gradients = family.derivatives(u, block.rows, 0.0, False)[0][-1]
        sensitivity = family.dispersion_pull(u, block.rows)
        remainders = variance * (sensitivity * (1 + np.sqrt(variance))) ** 2
        return float(np.sqrt(variance * (1 - self.probabilities) @ (gradients * remainders) ** 2))


class _PassResult(NamedTuple):
    row_sum: Quadratic
    """This and `information` are over the rows whose inclusion is not certain."""
    information: Array | None
    max_relative_sd: MaxAccumulator
    max_sampled_sd: MaxAccumulator
    included: BoundedRows
    probabilities: list[Array]


@dataclass(frozen=True)
class _SubsamplingPass:
    leverage: LeverageWeights
    extra_variances: list[float]
    distance: float
    """Of the coefficients from zero, in posterior sds."""
    max_size: float

    def __call__(self, block: Block) -> _PassResult:
        family = self.leverage.family
        u, leverages, covariance, relative_sds = self.leverage.compute_rows(block)
        leverages.clip(0, 1, out=leverages)  # the covariance is only an estimate
        block = replace(block, share=leverages if family.has_row_prior else 0.0)
        gradients, curvatures = family.derivatives(u, block.rows, block.share)
        variances = [row[-1] for row in covariance]
        rates = self._compute_rates(block, u[0], gradients, leverages, variances, relative_sds)
        del u, covariance, variances  # they count toward the peak memory of a fit
        indices = np.flatnonzero(~(block.get_uniforms() > rates))
        probabilities = np.fmin(rates[indices], 1.0, dtype=float)
        parts = [
            replace(part, rows=part.cast_observations(np.float64)[0])
            for part in block.gather(indices)
        ]
        max_sampled_sd = max_sd = float(np.fmax.reduce(relative_sds))
        is_sampled: PerRow = 1.0
        if (probabilities == 1).any():  # beside their large terms, the rest would lose all digits
            is_sampled = rates < 1
            max_sampled_sd = float(np.fmax.reduce(relative_sds * is_sampled))
            gradients = [np.where(is_sampled, values, 0) for values in gradients]
            curvatures = map_curvature(lambda values: np.where(is_sampled, values, 0), curvatures)
        curvature = sum_curvatures(family, block, curvatures)
        row_sum = Quadratic(0.0, sum_gradients(family, block, gradients), curvature)
        information = None
        # The curvature can replace the information only if the prior adds little to it.
        if family.has_row_prior and (family.stated_prior or not family.canonical):
            sampled = replace(block, rows=block.rows.repeated(is_sampled))
            information = sum_information(family, self.leverage.theta, sampled)
        weighted = [part.reweight(1 / probabilities) for part in parts]
        included = BoundedRows.from_blocks(weighted, self.max_size)
        maxima = MaxAccumulator(max_sd), MaxAccumulator(max_sampled_sd)
        return _PassResult(row_sum, information, *maxima, included, [probabilities])

    def _compute_rates(
        self,
        block: Block,
        eta: Array,
        gradients: list[Array],
        leverages: Array,
        variances: list[Array],
        relative_sds: Array,
    ) -> Array:
        # A surprising row, such as a rare event, can weigh more than its expected information says.
        all_variances: list[PerRow] = [*variances, *self.extra_variances]
        weights = reduce(np.add, (g * g * v for g, v in zip(gradients, all_variances, strict=True)))
        weights = multiply(weights, 1 / (len(variances) * block.rows.copies))
        np.maximum(leverages, weights, out=weights)
        rates = compute_inclusion_rates(weights, relative_sds)
        if not np.fmax.reduce(relative_sds) < LIKELY_INCLUSION_SD:
            # Far in a tail, a row has no leverage, but it may still truncate the posterior.
            is_uncertain = reduce(np.fmax, variances) > CERTAIN_INCLUSION_SD**2
            uncertain = np.flatnonzero((relative_sds > LIKELY_INCLUSION_SD) & is_uncertain)
            rates[uncertain] += 200 / max(len(uncertain), 1)
            if self.distance < 5 and len(variances) == 1:
                # Separation leaves the scale of all coefficients uncertain, which reorders no rows.
                scale_variances = ((eta - block.offset) / self.distance) ** 2
                relative_sds = relative_sds * np.sqrt(1 - scale_variances / variances[0])
            rates[relative_sds > CERTAIN_INCLUSION_SD] = 1
        if (link := self.leverage.family.link).bounded:  # the outermost keep the others in range
            rates[
                np.argpartition(link.compute_margin(eta), count := block.n // 200)[: count + 1]
            ] = 1
        return rates


def draw_subsample(
    model: Model, source: Source, theta: Array, curvature: Array
) -> Subsample | None:
    """One pass at `theta`, where the rows have about this curvature. None if it would be too large.

    `source` holds the model's rows, in any precision that is accurate enough.
    """
    family, indices = model.family, model.layout.coefficients
    factor = compute_inverse_factor(curvature[indices, indices], floor=1e-10)
    leverage = LeverageWeights(family, theta, factor @ factor.T)
    distance = float(np.sqrt(abs(theta[indices] @ curvature[indices, indices] @ theta[indices])))
    extra_variances = (1 / np.abs(curvature.diagonal()[model.layout.extras])).tolist()
    max_size = 1.5 * get_max_subset_size(model.source)
    run_pass = _SubsamplingPass(leverage, extra_variances, distance, max_size)
    difference, information, max_sd, max_sampled_sd, included, parts = source.sum(run_pass)
    if not included.blocks:
        return None
    block = replace(join_blocks(included.blocks), index=None, positions=None)
    row_sum, probabilities = difference, np.concatenate(parts)
    del included  # it can hold half of the rows
    if (probabilities == 1).any():
        row_sum = difference.plus(expand_block(family, theta, block.take(probabilities == 1)))
    if (probabilities < 1).any():
        sampled = block if probabilities.max() < 1 else block.take(probabilities < 1)
        difference = difference.minus(expand_block(family, theta, sampled))._replace(value=0.0)
        if information is not None:
            information -= sum_information(family, theta, sampled)
    if not np.isfinite(row_sum.gradient.sum() + row_sum.curvature.trace()):
        return None
    information = difference.curvature[indices, indices] if information is None else information
    control = ControlVariate(theta, difference, information)
    if family.dispersion_may_vanish:
        sensitivity = family.dispersion_pull(compute_predictors(family, block, theta), block.rows)
        mean_sensitivity = np.average(sensitivity, weights=1 / probabilities)
        control = control._replace(max_dispersion_growth=0.5 / mean_sensitivity)
    model = replace(model, source=BlockSource(replace(block, share=0.0)), pilot_rows=block)
    subsampled = SubsampledModel(**vars(model), control_variate=control)
    maxima = max_sd.value, max_sampled_sd.value
    return Subsample(subsampled, probabilities, leverage, row_sum, *maxima)
