"""Conditional profiles: the log density along directions in which it is far from normal.

They are the effects of sparse cells, uncertain extras and the predictors of covariate outliers.
A profile costs one pass. It then replaces its rows in a surrogate, and gives a quantile transform.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...arrays import Array, Broadcastable, normalize_rows, to_float32
from ...blocks import Block, Source
from ...blocks.basis import sum_gram
from ...blocks.block import join_blocks
from ...blocks.solve import invert, orthonormalize_rows
from ...model import LogDensity
from ...model.whitened import RowDensity
from ..power_tails import add_tail_transform
from ..problem import VANISHING_LOG_SD, SamplingProblem
from ..samplers.bijectors import IDENTITY, Bijector, QuantileTransform
from ..samplers.cascade import SamplingPlan
from ..samplers.splines import (
    CENTRE_INDEX,
    KNOTS,
    QuadraticSplines,
    clip_derivatives,
    tabulate_quantiles,
)
from .cells import SkewedCells, find_skewed_cells

LONG_TAIL_SD = 0.5
"""The relative sd from which a row's predictor may have an exponential tail that matters."""
UNCERTAIN_LOG_SD = 0.2
"""The sd of its log from which an extra is profiled."""
MIN_OUTLIER_LEVERAGE, MAX_OUTLIER_PROFILES = 0.2, 6
"""The unweighted leverage from which a row is an outlier, and how many of those are profiled."""
MIN_ROWS_FOR_OUTLIERS = 120
"""Up to this many rows, none counts as an outlier."""
MIN_TOTAL_SKEWNESS = 0.12
"""The sum of squared third derivatives below which a quantile transform is not worthwhile."""


@dataclass(frozen=True)
class Profiles:
    directions: Array
    """Unit vectors in z, as rows."""
    remainders: QuadraticSplines
    """Along each, the log density less its quadratic expansion."""

    def evaluate(self, z: Array, with_gradient: bool) -> tuple[Array, Broadcastable]:
        values, derivatives, _ = self._evaluate_splines(z)
        return values.sum(0), derivatives.T @ self.directions if with_gradient else 0.0

    def plus(self, other: Profiles) -> Profiles:
        """With the profiles of other rows, which lie along the first of these directions."""
        derivatives = self.remainders.derivatives.copy()
        derivatives[: len(other.directions)] += other.remainders.derivatives
        return Profiles(self.directions, QuadraticSplines(derivatives))

    def _evaluate_splines(self, z: Array) -> tuple[Array, Array, Array]:
        # Beyond its knots a remainder is constant, and the quadratic ends the tail.
        positions, limit = self.directions @ to_float32(z.T), float(KNOTS[-1])
        return self.remainders.evaluate(positions.clip(-limit, limit, out=positions))

    @property
    def third_derivatives(self) -> Array:
        """At the mode."""
        second = self.remainders.second_derivatives
        return (second[:, CENTRE_INDEX] - second[:, CENTRE_INDEX - 1]) / KNOTS[CENTRE_INDEX + 1]

    def is_truncated(self, total: Profiles) -> bool:
        """Whether the `total` posterior has mass beyond the knots, where these rows matter."""
        own = self.remainders.values[:, [0, -1]]
        log_densities = total.remainders.values[: len(own), [0, -1]] - KNOTS[0] ** 2 / 2
        return bool(np.any((log_densities > -10) & (np.abs(own) > 1)))

    def compute_mean_curvature(self, z: Array) -> Array:
        return -(self.directions.T * self._evaluate_splines(z)[2].mean(1)) @ self.directions

    def differentiate_curvature(self, axis: Array) -> Array:
        changes = self.third_derivatives * (self.directions @ axis)
        return -(self.directions.T * changes) @ self.directions


def find_uncertain_extras(problem: SamplingProblem) -> Array:
    """The directions in z of the extras whose sd is large, on a log scale."""
    family, extras = problem.model.family, problem.model.layout.extras
    if not len(rows := problem.whitening.factor[extras]):
        return rows
    sds = np.linalg.norm(rows, axis=1)
    min_sd = VANISHING_LOG_SD if family.dispersion_may_vanish else UNCERTAIN_LOG_SD
    scales = np.abs(problem.whitening.centre[extras]) if family.n_ordered else 1
    is_uncertain = sds > min_sd * scales
    return rows[is_uncertain] / sds[is_uncertain, None]


def _gather_uncertain_rows(covariance: Array, cells: SkewedCells, block: Block) -> list[Block]:
    min_variance = np.maximum(2 * cells.compute_explained_variance(block), 1)
    return block.gather(np.flatnonzero(block.X.compute_quadratic_forms(covariance) > min_variance))


def find_outlier_directions(problem: SamplingProblem, source: Source, cells: SkewedCells) -> Array:
    """Those of the predictors of a few uncertain rows of `source` that lie far from all others."""
    model, factor = problem.model, problem.whitening.factor[: source.width]
    gather = partial(_gather_uncertain_rows, factor @ factor.T, cells)
    is_eligible = model.source.n > MIN_ROWS_FOR_OUTLIERS and model.family.n_predictors == 1
    if not (is_eligible and (uncertain := source.sum(gather))):
        return np.empty((0, model.dimension))
    X = join_blocks(uncertain).X
    leverages = X.compute_quadratic_forms(invert(model.source.sum(sum_gram)))
    indices = np.argsort(-leverages)[:MAX_OUTLIER_PROFILES]
    outliers = X.take(indices[leverages[indices] > MIN_OUTLIER_LEVERAGE])
    return normalize_rows(outliers.columns().T @ factor)


def tabulate_profiles(
    problem: SamplingProblem,
    density: RowDensity,
    cells: SkewedCells,
    curvature: Array,
    outlier_directions: Array | None = None,
) -> Profiles | None:
    """`curvature` is that of `density`, in z. The outliers' profiles come last."""
    directions, tables = [], []
    if cells.directions is not None:
        directions.append(cells.directions)
        tabulate = partial(cells.tabulate_remainders, density.family, density.whitening.centre)
        tables.append(density.source.sum(tabulate))
    lines = find_uncertain_extras(problem)
    if outlier_directions is not None:
        lines = np.vstack([lines, outlier_directions])
    if len(lines):
        points = lines[:, None] * KNOTS[:, None]
        gradients = density.evaluate_gradient(points.reshape(-1, density.dimension))
        remainders = gradients.reshape(points.shape) + points @ curvature
        derivatives = np.einsum("mkd,md->mk", remainders, lines)
        directions.append(lines)
        tables.append(derivatives - derivatives[:, CENTRE_INDEX, None])
    if not tables:
        return None
    table = clip_derivatives(np.vstack(tables))
    return Profiles(to_float32(np.vstack(directions)), QuadraticSplines(table))


def build_quantile_transform(profiles: Profiles | None) -> Bijector:
    """Along the most skewed directions that are nearly orthogonal."""
    if profiles is None or np.sum(profiles.third_derivatives**2) < MIN_TOTAL_SKEWNESS:
        return IDENTITY
    skewness = np.abs(profiles.third_derivatives)
    order = np.argsort(-skewness)[: profiles.directions.shape[1]]
    if not len(order := order[skewness[order] > 0.03]):
        return IDENTITY
    axes, residual_norms = orthonormalize_rows(profiles.directions[order])
    if not (is_orthogonal := residual_norms > 0.8).all():
        axes = orthonormalize_rows(profiles.directions[order := order[is_orthogonal]])[0]
    return QuantileTransform(to_float32(axes), tabulate_quantiles(profiles.remainders, order))


def plan_with_profiles(
    problem: SamplingProblem,
    rows: RowDensity,
    cells: SkewedCells | None = None,
    density: LogDensity | None = None,
    added_curvature: Array | float = 0.0,
) -> SamplingPlan:
    """For `rows`; or for `density`, which adds to them a quadratic with `added_curvature`."""
    profiles = None
    # A pilot run can miss a long tail, so any row that may have one calls for profiles.
    has_long_tail = (problem.mode.max_relative_sd or np.inf) > LONG_TAIL_SD
    if has_long_tail or len(find_uncertain_extras(problem)):
        cells = cells or find_skewed_cells(problem, rows.source, LONG_TAIL_SD)
        outliers = find_outlier_directions(problem, rows.source, cells)
        exact, curvature = replace(rows, dtype=np.float64), np.eye(rows.dimension) - added_curvature
        profiles = tabulate_profiles(problem, exact, cells, curvature, outliers)
    bijector = add_tail_transform(problem, build_quantile_transform(profiles))
    return problem.select_plan(density or rows, bijector)
