"""The outcome's mean, averaged over rows whose variables have been set to other values."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter

import numpy as np
import pandas as pd

from ..arrays import Array, PerRow
from ..blocks import Block, MemorySource, Source
from ..blocks.source import apply_basis
from ..caching import Cacheable, cached
from ..design import Design
from ..design.data.variables import Variable
from ..design.latent_terms import GroupArrays, GroupSpec
from ..design.scenarios import assign_values, compute_slope_steps
from ..families import Family, ProbabilityLink, Rows
from ..families.rows import map_rows
from ..model import compute_predictors
from ..model.likelihood import map_draw_chunks, sum_gradients
from .mixed.predictor import Predictor
from .prediction import compute_mean_quantiles
from .row_means import compute_row_means, has_linear_mean

PILOT_ROWS = 400
"""Past this many rows, only so many are evaluated at every draw."""
VARIANCE_DRAWS = 8
"""From so many draws, each row's uncertainty is estimated for the pilot's sampling design."""
NULL_STEP = 0.01
"""The step along the null space of X that tests estimability, relative to the linear predictor."""
SD_TOLERANCE, VALUE_TOLERANCE = 1e-7, 1e-10
"""The change in an estimable average under that step, relative to its sd and to its value."""


def build_scenario_source(
    design: Design,
    predictor: Predictor,
    variables: Mapping[str, Variable],
    labels: pd.Index,
    weights: PerRow = 1.0,
    null_step: float = np.nan,
) -> Source:
    """Rows with these variables. Their weights are stored in `copies`.

    The coefficients move by `null_step` along the null space of the fitted X. That changes only
    the rows that are not estimable, which by default become NaN.
    """
    model, rows = predictor.estimation.model, Rows(np.zeros(len(labels)), copies=weights)
    design_arrays = design.spec.build_arrays(variables, labels, rows, predictor.uses_groups)
    if aliasing := model.aliasing:
        if null_step and (violations := aliasing.compute_violations(design_arrays)).any():
            shift = np.where(violations == 0, 0, violations * null_step)
            design_arrays = replace(design_arrays, offset=design_arrays.offset + shift)
        design_arrays = aliasing.reduce_arrays(design_arrays)
    source = apply_basis(model.basis, MemorySource(design_arrays))
    return predictor.extend_source(source, design_arrays.latent)


def compute_curve(
    design: Design, predictor: Predictor, variables: Mapping[str, Variable], level: float
) -> Array:
    """(levels, 3, points): the median and the interval's bounds, per unit exposure."""
    size, family = len(next(iter(variables.values())).values), predictor.family
    block = build_scenario_source(design, predictor, variables, pd.RangeIndex(size)).sample(size)
    probabilities = [0.5, (1 - level) / 2, (1 + level) / 2]
    quantiles = compute_mean_quantiles(family, predictor.draws, probabilities, block)
    return quantiles.reshape(-1, size, 3).swapaxes(1, 2) / block.rows.exposure


def _sum_means(family: Family, points: Array, block: Block) -> Array:
    """Weighted totals of the mean: (levels, points)."""
    if has_linear_mean(family):
        weights = block.rows.copies * block.rows.exposure
        totals = points[:, : block.X.width] @ block.X.tdot(weights)
        return totals[None] + np.sum(weights * block.offset)

    def sum_chunk(chunk: slice) -> Array:
        u = compute_predictors(family, block, points[chunk])
        return compute_row_means(family, u, block.rows) @ block.rows.copies

    return np.atleast_2d(np.concatenate(map_draw_chunks(sum_chunk, len(points), block), -1))


def _linearize_mean(family: Family, theta: Array, block: Block) -> tuple[Array, Array]:
    """The total at one point, (levels, 1), and its gradient, (levels, parameters)."""
    u, weights, k = compute_predictors(family, block, theta), block.rows.copies, family.n_predictors

    def evaluate_mean(j: int, shift: PerRow) -> Array:
        shifted = [*u[:j], u[j] + shift, *u[j + 1 :]]
        return np.atleast_2d(compute_row_means(family, shifted, block.rows))

    centre, derivatives = evaluate_mean(0, 0.0), []
    for j in range(len(u)):
        step = 1e-4 * (np.minimum(family.link.reach(u[j]), 1) if j < k else 1)
        difference = evaluate_mean(j, step) - evaluate_mean(j, -step)
        derivatives.append(difference * (weights / (2 * step)))
    return (centre @ weights)[:, None], sum_gradients(family, block, derivatives)


def _compute_predictor_moments(family: Family, points: Array, block: Block) -> list[Array]:
    """`u` at the first point, and its mean square about that at the others: (2, entries, rows)."""
    u = np.array(np.broadcast_arrays(*compute_predictors(family, block, points)))
    return [np.array([u[:, 0], np.square(u[:, 1:] - u[:, :1]).mean(1)])]


def has_probability_mean(family: Family) -> bool:
    if family.part:
        return family.part == "zero"
    return family.categorical or isinstance(family.link, ProbabilityLink)


def _rescale_pilot(
    values: Array, full: tuple[Array, Array], pilot: tuple[Array, Array], deviations: Array
) -> Array:
    """The pilot's `values`, with the total and the log's gradient of the full rows."""
    (total, gradient), (pilot_total, pilot_gradient) = full, pilot
    slopes = gradient / total - pilot_gradient / pilot_total
    return values * (total / pilot_total) * np.exp(slopes @ deviations)


@dataclass(frozen=True, eq=False)
class Averages(Cacheable):
    """Averages over some rows: (levels, 1 + draws), with the estimate first."""

    design: Design
    predictor: Predictor
    variables: Mapping[str, Variable]
    labels: pd.Index
    weights: Array
    """Positive, with a sum of 1."""
    null_step: float | None = None
    """If given, only the estimate is evaluated, after this step as in `build_scenario_source`."""

    @property
    def points(self) -> Array:
        return self.predictor.points if self.null_step is None else self.predictor.theta[None]

    def _build_source(
        self, variables: Mapping[str, Variable], labels: pd.Index, weights: PerRow = 1.0
    ) -> Source:
        step = self.null_step or 0.0
        return build_scenario_source(self.design, self.predictor, variables, labels, weights, step)

    def find_estimable(self, compute: Callable[[Averages], Array], sds: Array) -> Array:
        """Whether each row of `compute(self)`, whose posterior sds are `sds`, is estimable.

        An estimable function is constant on the null space of X. A contrast can be so where the
        two means are not.
        """
        model, theta = self.predictor.estimation.model, self.predictor.estimation.theta
        if not model.aliasing:
            return np.ones(len(sds), bool)
        points = np.array([theta, self.predictor.estimation.posterior.points[0]])
        predictors = compute_predictors(model.family, model.pilot_rows, points)[0]
        step = NULL_STEP * (float(np.abs(predictors).mean()) or 1.0)
        before, after = (compute(replace(self, null_step=s))[:, 0] for s in (0.0, step))
        tolerance = SD_TOLERANCE * sds + VALUE_TOLERANCE * np.abs(before)
        return (after == before) | (np.abs(after - before) < tolerance)

    @cached
    def _is_in_fitted_group(self) -> Array:
        """For each row, whether its mean depends on the effects of some fitted group."""
        is_fitted = np.zeros(len(self.labels), bool)
        if self.predictor.uses_groups:
            latent = self.design.spec.build_arrays(self.variables, self.labels).latent
            for spec, arrays in zip(self.design.spec.latent_terms, latent, strict=True):
                if isinstance(spec, GroupSpec) and isinstance(arrays, GroupArrays):
                    is_fitted |= arrays.codes < len(spec.levels)
        return is_fitted

    @cached
    def _parts(self) -> list[tuple[Array, Averages]]:
        """The rows of fitted groups and those of new groups, with their indices; if both occur.

        A new group's mean needs quadrature, which is too slow for every row at every draw.
        """
        mask, parts = self._is_in_fitted_group, []
        for rows in map(np.flatnonzero, (mask, ~mask)) if mask.any() and not mask.all() else ():
            variables = {name: variable.take(rows) for name, variable in self.variables.items()}
            weights = self.weights[rows] / self.weights[rows].sum()
            part = replace(self, variables=variables, labels=self.labels[rows], weights=weights)
            parts.append((rows, part))
        return parts

    @cached
    def _pilot(self) -> tuple[Array, Array]:
        """Rows spread along the fitted predictors, and how many times each row's weight.

        An uncertain row, as of a rare level, is sampled more often, since its remainder is larger.
        """
        family, points = self.predictor.family, self.predictor.points[: 1 + VARIANCE_DRAWS]
        source, k = self._build_source(self.variables, self.labels), family.n_predictors
        parts = source.sum(partial(_compute_predictor_moments, family, points))
        predictors, variances = np.concatenate(parts, -1)
        relative_variances = variances / (variances @ self.weights).clip(1e-300)[:, None]
        probabilities = self.weights * (1 + relative_variances.mean(0))
        probabilities /= probabilities.sum()
        order = np.argsort(predictors[0])
        if k > 1:  # strips across the first predictor, each in the order of the last
            strips = (np.cumsum(probabilities[order]) * PILOT_ROWS**0.5).astype(int)
            order = order[np.lexsort((predictors[k - 1, order], strips))]
        quantiles = (np.arange(PILOT_ROWS) + 0.5) / PILOT_ROWS
        selected = order[np.searchsorted(np.cumsum(probabilities[order]), quantiles)]
        rows = np.unique(selected)
        return rows, 1 / np.minimum(PILOT_ROWS * probabilities[rows], 1)  # Horvitz-Thompson

    def compute_mean(self, values: Mapping[str, object], factor: PerRow = 1.0) -> Array:
        """With these variables set, and each row's mean times `factor`."""
        if self._parts:
            totals = []
            for rows, part in self._parts:
                own = {k: v[rows] if isinstance(v, np.ndarray) else v for k, v in values.items()}
                mean = part.compute_mean(own, map_rows(itemgetter(rows), factor))
                totals.append(self.weights[rows].sum() * mean)
            return np.add(*totals)
        family, weights = self.predictor.family, self.weights * factor
        variables = assign_values(self.variables, values, len(self.labels))
        source = self._build_source(variables, self.labels, weights)
        sum_means = partial(_sum_means, family, self.points)
        # A pilot cannot represent the uncertainty in the effects of the groups that it omits.
        is_direct = has_linear_mean(family) or self._is_in_fitted_group.any()
        if is_direct or source.n <= PILOT_ROWS or len(self.points) == 1:
            return source.sum(sum_means)
        # Every row gives the value and the gradient at the estimate; the pilot gives the remainder.
        rows, inflation = self._pilot
        pilot_variables = {name: variable.take(rows) for name, variable in variables.items()}
        pilot = self._build_source(pilot_variables, self.labels[rows], weights[rows] * inflation)
        linearize = partial(_linearize_mean, family, self.points[0])
        total, gradient = source.sum(linearize)
        pilot_total, pilot_gradient = pilot.sum(linearize)
        pilot_values, deviations = pilot.sum(sum_means), (self.points - self.points[0]).T
        if family.link.inverse(-np.ones(1))[0] < 0 or not (pilot_total > 0).all():
            return pilot_values + (total - pilot_total) + (gradient - pilot_gradient) @ deviations
        expansions = (total, gradient), (pilot_total, pilot_gradient)
        means = _rescale_pilot(pilot_values, *expansions, deviations)
        # A probability's complement is rescaled too, so that its odds are as accurate near 1.
        upper, pilot_upper = weights.sum(), weights[rows] @ inflation
        is_interior = (total < upper).all() and (pilot_total < pilot_upper).all()
        if not (has_probability_mean(family) and is_interior):
            return means
        expansions = (upper - total, -gradient), (pilot_upper - pilot_total, -pilot_gradient)
        complements = _rescale_pilot(pilot_upper - pilot_values, *expansions, deviations)
        return upper * means / (means + complements)

    def compute_slope(self, name: str) -> Array:
        values = np.asarray(self.variables[name].values, dtype=float)
        step = compute_slope_steps(self.design, name, values)
        above, below = values + step, values - step
        factor = 1 / (above - below)
        return self.compute_mean({name: above}, factor) - self.compute_mean({name: below}, factor)
