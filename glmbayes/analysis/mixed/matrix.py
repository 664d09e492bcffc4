"""The matrix [X, Z] of a model with latent terms, in which group terms are stored as codes."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...blocks import Block, Matrix


class GroupColumn(NamedTuple):
    """One component of a group term: row i has `values[i]` in column `columns[i]`."""

    columns: Array
    values: Array


@dataclass(frozen=True, slots=True, kw_only=True)
class LatentMatrix(Matrix):
    """Its columns are those of `fixed`, then the smooths' bases in `dense`, then the groups'.

    It supports `dot`, `tdot` and `take`, whose costs do not grow with the number of groups
    beyond the size of their results.
    """

    fixed: Matrix
    groups: tuple[GroupColumn, ...]

    def dot(self, coefficients: Array) -> Array:
        start = self.fixed.width
        total = self.fixed.dot(coefficients[..., :start])
        if len(self.dense):
            total += coefficients[..., start : start + len(self.dense)] @ self.dense
        for columns, values in self.groups:
            total += coefficients[..., columns] * values
        return total

    def tdot(self, vectors: Array) -> Array:
        total = np.zeros((*vectors.shape[:-1], self.width))
        products = np.concatenate([self.fixed.tdot(vectors), vectors @ self.dense.T], -1)
        total[..., : products.shape[-1]] = products
        for columns, values in self.groups:
            np.add.at(total, (..., columns), vectors * values)
        return total

    def take(self, indices: slice | Array) -> LatentMatrix:
        groups = tuple(GroupColumn(c[indices], values[indices]) for c, values in self.groups)
        return replace(
            self, dense=self.dense[:, indices], fixed=self.fixed.take(indices), groups=groups
        )


@dataclass(frozen=True)
class LatentColumns:
    """A step that appends the latent terms' columns to X. It holds them for a whole source."""

    width: int
    basis: Array
    """(function, row)"""
    groups: tuple[GroupColumn, ...]
    variance_design: Array | None
    """(entry, row): a row's variance over the population is linear in the covariances' entries."""
    extra_count: int

    def __call__(self, block: Block) -> Block:
        rows = slice(None) if block.positions is None else block.positions
        groups = tuple(GroupColumn(columns[rows], values[rows]) for columns, values in self.groups)
        X = LatentMatrix(self.basis[:, rows], self.width, fixed=block.X, groups=groups)
        if self.variance_design is None:
            return replace(block, X=X)
        variance = Matrix.from_columns(self.variance_design[:, rows])
        designs = block.extra_designs or [None] * self.extra_count
        return replace(block, X=X, extra_designs=(*designs, variance))
