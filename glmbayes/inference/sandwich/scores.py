"""The scores and leverages of the independent units, which are clusters or single observations."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import linalg

from ...arrays import Array, PerRow
from ...blocks import Block, Matrix
from ...blocks.solve import compute_inverse_factor
from ...caching import Cacheable, cached
from ...families import Family
from ...families.curvature import Curvature, map_curvature
from ...model import Model
from ...model.leverage import LeverageWeights
from ...model.likelihood import compute_predictors, get_designs, sum_curvatures, sum_gradients
from ..estimation import Estimation

MAX_LEVERAGE = 0.75
"""The bound of Fay & Graubard (2001). Near 1, a unit's score is zero whatever its variance."""
MAX_DELETED_LEVERAGE = 0.9
MIN_DECOMPOSED_LEVERAGE = 0.01
DECOMPOSED_UNITS_PER_COEFFICIENT = 20
"""Leverages sum to the number of coefficients, so that of any other unit is under 0.05."""


@dataclass(frozen=True)
class Units:
    codes: Array | None
    """Each row's cluster, or None if the observations are independent."""
    frequencies: PerRow = 1.0
    """Each row's frequency weight. `Rows.copies` is this times its sampling weight."""

    @property
    def counts(self) -> PerRow:
        """How many identical units each row or cluster stands for."""
        return self.frequencies if self.codes is None else 1.0

    def count_observations(self, row_count: int) -> float:
        return float(np.sum(np.broadcast_to(self.frequencies, row_count)))

    def sum_rows(self, values: Array) -> Array:
        return values if self.codes is None else np.bincount(self.codes, values)


class HatMatrix(NamedTuple):
    """One unit's share of the information, in whitened coordinates."""

    unit: int
    leverages: Array
    """The eigenvalues, in decreasing order."""
    axes: Array
    """(dimension, eigenvector)."""
    score: Array

    def scale_score(self, factors: Array) -> Array:
        """The score, with its component along each axis multiplied by a factor."""
        return self.score + self.axes @ ((factors - 1) * (self.score @ self.axes))


@dataclass(frozen=True, eq=False)
class UnitScores(Cacheable):
    """At the mode, in coordinates in which the unadjusted posterior has unit precision."""

    family: Family
    block: Block
    """Every row. Without clusters, its `copies` are those of one observation."""
    theta: Array
    factor: Array
    """Of the unadjusted covariance. It is triangular, so the mean's coordinates come first."""
    units: Units

    @classmethod
    def from_estimation(cls, estimation: Estimation, units: Units) -> UnitScores:
        return cls.from_model(estimation.model, estimation.theta, estimation.precision, units)

    @classmethod
    def from_model(cls, model: Model, theta: Array, precision: Array, units: Units) -> UnitScores:
        block = model.source.sample(model.source.n)
        block = replace(block, rows=block.rows.repeated(np.ones(block.n) / units.counts))
        factor = linalg.rq(compute_inverse_factor(precision, 1e-10))[0]
        return cls(model.family, block, theta, factor, units)

    @property
    def mean_size(self) -> int:
        return self.family.n_predictors * self.block.X.width

    @cached
    def weights(self) -> Array:
        """Each row's sampling weight."""
        return self.block.rows.copies * self.units.counts / self.units.frequencies

    @cached
    def u(self) -> list[Array]:
        return compute_predictors(self.family, self.block, self.theta)

    @cached
    def derivatives(self) -> tuple[list[Array], Curvature]:
        return self.family.derivatives(self.u, self.block.rows, 0.0)

    @cached
    def information(self) -> Curvature:
        copies = self.block.rows.copies
        return map_curvature(copies.__mul__, self.family.information(self.u, self.block.rows))

    def sum_matrices(self, matrices: Curvature, factors: PerRow = 1.0) -> Array:
        """The whitened sum of a matrix on each row's leading entries of `u`."""
        factors = factors * self.units.counts
        total = sum_curvatures(
            self.family, self.block, map_curvature(lambda entry: entry * factors, matrices)
        )
        return self.factor[: len(total)].T @ total @ self.factor[: len(total)]

    def sum_by_unit(self, X: Matrix | None, values: Array) -> Array:
        """The sums of the rows of X, times `values`: (unit, column)."""
        X, codes = X or Matrix.from_columns(np.ones((1, self.block.n))), self.units.codes
        values = np.broadcast_to(values, self.block.n)
        if codes is None:
            return (X.columns() * values).T
        return X.group_sums(codes, codes.max() + 1, values)

    def compute_scores(self) -> Array:
        """(unit, dimension)."""
        designs, gradients = get_designs(self.family, self.block), self.derivatives[0]
        return np.hstack([*map(self.sum_by_unit, designs, gradients, strict=True)]) @ self.factor

    def sum_score_products(self, factors: PerRow) -> Array:
        """The outer products of the scores, each times its unit's factor."""
        if self.units.codes is not None:
            scores = self.compute_scores()
            return scores.T * factors @ scores
        gradients = self.derivatives[0]  # without a dense copy of X
        products = [[a * b for b in gradients[: i + 1]] for i, a in enumerate(gradients)]
        return self.sum_matrices(products, factors)

    @cached
    def row_leverages(self) -> Array:
        factor = self.factor[: self.mean_size, : self.mean_size]
        rows = LeverageWeights(self.family, self.theta, factor @ factor.T).compute_rows(self.block)
        return rows.leverages * self.family.n_predictors

    @cached
    def mean_leverages(self) -> Array:
        """The mean of the nonzero eigenvalues of each unit's hat matrix, if it has full rank."""
        ranks = self.units.sum_rows(np.full(self.block.n, self.family.n_predictors))
        means = self.units.sum_rows(self.row_leverages) / np.minimum(ranks, self.mean_size)
        return np.minimum(means, MAX_LEVERAGE)

    @cached
    def hat_matrices(self) -> list[HatMatrix]:
        """Of the units with most leverage. For the others, `mean_leverages` is accurate enough."""
        traces, codes = self.units.sum_rows(self.row_leverages), self.units.codes
        selected = np.flatnonzero(traces > MIN_DECOMPOSED_LEVERAGE)
        max_count = DECOMPOSED_UNITS_PER_COEFFICIENT * self.mean_size
        selected = selected[np.argsort(-traces[selected])[:max_count]].tolist()
        if codes is None:
            return [self._decompose_unit(unit, np.array([unit])) for unit in selected]
        order, bounds = np.argsort(codes), np.append(0, np.bincount(codes).cumsum())
        return [self._decompose_unit(g, order[bounds[g] : bounds[g + 1]]) for g in selected]

    def _decompose_unit(self, unit: int, indices: Array) -> HatMatrix:
        """At a cost that grows with the unit's rank, and not with the square of the dimension."""
        family, block = self.family, self.block.take(indices)
        gradients = [np.broadcast_to(g, self.block.n)[indices] for g in self.derivatives[0]]
        information = map_curvature(lambda entry: entry[indices], self.information)
        if block.n > block.X.width:
            root = compute_matrix_root(sum_curvatures(family, block, information))
        else:
            stacked = np.zeros((block.n, family.n_predictors, family.n_predictors))
            for i, row in enumerate(information):
                stacked[:, i, : i + 1] = np.transpose(row)
            root = np.einsum("nab,jn->ajnb", compute_matrix_root(stacked), block.X.columns())
        root, gradient = root.reshape(self.mean_size, -1), sum_gradients(family, block, gradients)
        used, nonzero = np.flatnonzero(root.any(1)), np.flatnonzero(gradient)
        root = np.linalg.qr(root[used].T, "r").T if len(used) < root.shape[1] else root[used]
        axes, values, _ = np.linalg.svd(self.factor[used].T @ root, full_matrices=False)
        score = gradient[nonzero] @ self.factor[nonzero]
        return HatMatrix(unit, np.minimum(values**2, 1), axes, score)

    def compute_deletion_changes(self) -> Array:
        """`theta` less its estimate without each unit, by one Newton step: (unit, dimension).

        It is NaN for a unit without which some coefficient is not determined, or so weakly that
        one step would be a long extrapolation.
        """
        steps = self.compute_scores() / (1 - self.mean_leverages)[:, None]
        max_leverage = 1 - 1e-8 if self.family.linear_normal else MAX_DELETED_LEVERAGE
        for hat in self.hat_matrices:
            leverages = np.where(hat.leverages < max_leverage, hat.leverages, np.nan)
            steps[hat.unit] = hat.scale_score(1 / (1 - leverages))
        return steps @ self.factor.T


def compute_matrix_root(matrix: Array) -> Array:
    """The symmetric square root of the positive part, from the lower triangle."""
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.sqrt(values.clip(0))[..., None, :] @ vectors.mT
