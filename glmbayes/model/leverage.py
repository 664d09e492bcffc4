"""Each row's share of the row prior: its leverage under the expected information."""

from dataclasses import dataclass, field, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from ..arrays import Array, multiply
from ..blocks import Block
from ..families import Family, Rows
from .likelihood import compute_predictor_covariance, compute_predictors, sum_curvatures


def sum_information(family: Family, theta: Array, block: Block) -> Array:
    """The rows' expected information on the mean's coefficients."""
    weights = family.information(compute_predictors(family, block, theta), block.rows)
    if isinstance(copies := block.rows.copies, np.ndarray):
        weights = [[entry * copies for entry in row] for row in weights]
    return sum_curvatures(family, block, weights)


def compute_relative_sd(family: Family, u: list[Array], covariance: list[list[Array]]) -> Array:
    """The sd of each row's predictor, in units of its curvature's length scale.

    A row's log likelihood is nearly quadratic over the posterior if this is well below 1.
    """
    ratios = (np.sqrt(row[-1]) / family.compute_reach(u, j) for j, row in enumerate(covariance))
    return reduce(np.fmax, ratios)


class RowLeverage(NamedTuple):
    """Some rows at one point."""

    u: list[Array]
    leverages: Array
    covariance: list[list[Array]]
    """Of each row's predictors."""
    relative_sds: Array


@dataclass(frozen=True)
class LeverageWeights:
    """A block transform that sets each row's share to its leverage. The shares sum to rank(X)."""

    family: Family
    theta: Array
    covariance: Array
    """The inverse of the expected information at `theta`."""
    use_cache: bool = False
    """For rows in memory. Their leverages cost as much as the rest of a pass."""
    _by_range: dict[range, tuple[Array, float]] = field(default_factory=dict, init=False)
    _last_sample: list[tuple[Rows, RowLeverage]] = field(default_factory=list, init=False)

    def compute_rows(self, block: Block) -> RowLeverage:
        for rows, result in self._last_sample:
            if rows is block.rows:
                return result
        family, k = self.family, self.family.n_predictors
        u = compute_predictors(family, block, self.theta)
        weights = family.information(u, block.rows)
        covariance = compute_predictor_covariance(block.X, k, self.covariance)
        traces = weights[0][0] * covariance[0][0]
        for i in range(1, k):
            traces += sum((1 + (j < i)) * weights[i][j] * covariance[i][j] for j in range(i + 1))
        leverages = multiply(traces, block.rows.copies / k)
        result = RowLeverage(u, leverages, covariance, compute_relative_sd(family, u, covariance))
        if self.use_cache and not isinstance(block.positions, slice):
            self._last_sample[:] = [(block.rows, result)]
        return result

    def compute_shares(self, block: Block) -> tuple[Array, float]:
        """The block's shares, and its largest relative sd."""
        positions = block.positions
        key = range(positions.start, positions.stop) if isinstance(positions, slice) else None
        if key in self._by_range:
            return self._by_range[key]
        rows = self.compute_rows(block)
        result = rows.leverages, float(np.fmax.reduce(rows.relative_sds))
        if self.use_cache and key:
            self._by_range[key] = result
        return result

    def __call__(self, block: Block) -> Block:
        return replace(block, share=self.compute_shares(block)[0])
