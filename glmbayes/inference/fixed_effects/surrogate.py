"""A Taylor surrogate for the many rows whose log likelihood is nearly quadratic.

Their sum is replaced by its expansion at the mode: to second order, or with the cubic terms that
matter. Rows whose predictors are uncertain stay exact.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...arrays import Array, Broadcastable, to_float32
from ...blocks import Block
from ...families import Family
from ...families.curvature import map_curvature
from ...model.likelihood import compute_predictors, split_draws, sum_curvatures, sum_over_tiles
from ...model.whitened import Evaluation, FusedDensity, RowDensity, mask_overflow
from .profiles import Profiles

DIFFERENCE_STEP = 1e-3
"""In posterior sds, for the finite differences that give third derivatives."""
MIN_DROP = 0.5
"""Cubic terms are taken relative to the drop in log density, or to this where that is smaller."""
MAX_INCREASE = 10.0
"""In log density. A surrogate may be convex, which must not dominate the tails."""


@dataclass(frozen=True)
class CubicTerms:
    """Every cubic term that involves one of a few axes: -sum_j (axis_j z) z' matrix_j z."""

    axes: Array
    matrices: Array

    def evaluate(self, z: Array, with_gradient: bool) -> Evaluation:
        positions, products = self.axes @ z.T, self.matrices @ z.T
        forms = np.einsum("qds,ds->qs", products, z.T)
        values = -np.einsum("qs,qs->s", positions, forms)
        if not with_gradient:
            return values, 0.0
        return values, -(self.axes.T @ forms + 2 * np.einsum("qs,qds->ds", positions, products)).T

    def compute_curvature(self, z: Array) -> Array:
        cross = self.axes.T @ (self.matrices @ z)
        return 2 * (self.matrices.T @ (self.axes @ z) + cross + cross.T)


@dataclass(frozen=True)
class TaylorSurrogate(FusedDensity):
    gradient: Array
    curvature: Array
    profiles: Profiles | None = None
    cubic: CubicTerms | None = None
    exact: RowDensity | None = None

    @property
    def dimension(self) -> int:
        return len(self.gradient)

    @property
    def is_quadratic(self) -> bool:
        return not (self.profiles or self.cubic or self.exact)

    def evaluate_expansion(self, z: Array, with_gradient: bool) -> Evaluation:
        """The part that replaces rows."""
        z, linear = to_float32(z), to_float32(self.gradient)
        product = (to_float32(self.curvature) @ z.T).T
        drop = quadratic = np.einsum("sd,sd->s", product, z) / 2
        gradients: Broadcastable = -product if with_gradient else 0.0
        if self.profiles:
            remainders, remainder_gradients = self.profiles.evaluate(z, with_gradient)
            drop, gradients = drop - remainders, gradients + remainder_gradients
        if self.cubic:
            cubic = self.cubic.evaluate(z, with_gradient)
            factor, factor_gradients = _compute_cubic_factor(quadratic, product, *cubic)
            # With exact rows set apart, these rows may have little drop of their own, or none.
            floored = drop.clip(MIN_DROP, np.inf)
            if with_gradient:
                gradients *= np.where(drop > MIN_DROP, factor, 1)[:, None]
                gradients -= floored[:, None] * factor_gradients
            drop = drop + floored * (factor - 1)
        values = z @ linear - drop.clip(-MAX_INCREASE, np.inf)
        return values, gradients + linear if with_gradient else 0.0

    def compute(self, z: Array, with_value: bool, with_gradient: bool) -> Evaluation:
        values, gradients = self.evaluate_expansion(z, with_gradient)
        if self.exact is None:
            return values, gradients
        exact_values, exact_gradients = self.exact.compute(z, with_value, with_gradient)
        return mask_overflow(values + exact_values), gradients + exact_gradients


def _compute_cubic_factor(
    quadratic: Array, quadratic_gradients: Array, cubic: Array, cubic_gradients: Broadcastable
) -> Evaluation:
    """The factor by which cubic terms multiply a quadratic drop, and its gradient.

    A plain cubic would make a long tail far too heavy. This rational form continues as an
    exponential's series does, which is how the rows of a skewed posterior behave.
    """
    floored = quadratic.clip(MIN_DROP, np.inf)
    ratio = (cubic / floored).clip(-1, 2)
    base = 2 / (2 + ratio)
    if not np.ndim(cubic_gradients):
        return base * base, 0.0
    derivative = base**3 / floored * (np.abs(ratio - 0.5) < 1.5)
    through_quadratic = (ratio * (quadratic > MIN_DROP))[:, None] * quadratic_gradients
    return base * base, derivative[:, None] * (through_quadratic - cubic_gradients)


def _add_weighted_sum(
    weights: Array, shape: tuple[int, ...], total: Array, values: Broadcastable
) -> Array:
    return total + weights @ np.broadcast_to(values, shape)


def _sum_curvature_changes(family: Family, centre: Array, groups: Array, block: Block) -> Array:
    """For each group of points, the mean curvature there less that at the centre."""
    u = compute_predictors(family, block, centre)
    baseline = family.derivatives(u, block.rows, block.share)[1]
    changes = []
    for points in groups:
        sums = map_curvature(np.negative, baseline)
        for chunk in split_draws(len(points), block.n):
            u = compute_predictors(family, block, points[chunk])
            add = partial(_add_weighted_sum, np.full(len(u[0]), 1 / len(points)), u[0].shape)
            sums = map_curvature(add, sums, family.derivatives(u, block.rows, block.share)[1])
        changes.append(sum_curvatures(family, block, sums))
    return np.array(changes)


def _compute_curvature_changes(rows: RowDensity, groups: Array) -> Array:
    """The same in z, where `groups` is (group, point, dimension)."""
    whitening = rows.whitening
    points = whitening.forward(groups.reshape(-1, rows.dimension)).reshape(groups.shape)
    compute = partial(_sum_curvature_changes, rows.family, whitening.centre, points)
    changes = rows.source.sum(partial(sum_over_tiles, compute))
    return whitening.factor.T @ changes @ whitening.factor


def add_cubic_terms(surrogate: TaylorSurrogate, rows: RowDensity, axes: Array) -> TaylorSurrogate:
    """Those of `rows` along orthonormal `axes`, less what the profiles already hold."""
    thirds = _compute_curvature_changes(rows, DIFFERENCE_STEP * axes[:, None]) / DIFFERENCE_STEP
    if surrogate.profiles:
        thirds -= np.array([surrogate.profiles.differentiate_curvature(axis) for axis in axes])
    # With z = a + w, a along the axes: T(z,z,z) - T(w,w,w) = T(a,z,z) + T(a,z,w) + T(a,w,w).
    complement = np.eye(axes.shape[1]) - axes.T @ axes
    mixed = thirds @ complement
    matrices = (thirds + (mixed + mixed.mT) / 2 + complement @ mixed) / 6
    return replace(surrogate, cubic=CubicTerms(to_float32(axes), to_float32(matrices)))


def match_mean_curvature(surrogate: TaylorSurrogate, rows: RowDensity, z: Array) -> TaylorSurrogate:
    """Match the rows' mean curvature over the points `z`, which absorbs their quartic terms."""
    assert surrogate.cubic
    change = _compute_curvature_changes(rows, z[None])[0]
    change -= surrogate.cubic.compute_curvature(z.mean(0))
    if surrogate.profiles:
        change -= surrogate.profiles.compute_mean_curvature(z)
    return replace(surrogate, curvature=surrogate.curvature + change)
