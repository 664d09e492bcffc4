"""A block of rows: built from the design arrays, subsetted, or concatenated."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from operator import methodcaller

import numpy as np
import pandas as pd

from ..arrays import Array, FloatType, PerRow, map_rows, take_rows, to_float32
from ..design import CodedColumns, DesignArrays
from ..families import Rows
from .matrix import Matrix
from .precision import Centring

BLOCK_CELLS = 2**18
"""The cells of X in one block. Smaller arrays do not repay threads; larger ones miss the cache."""


@dataclass(frozen=True, slots=True)
class Block:
    X: Matrix
    rows: Rows
    offset: PerRow = 0.0
    share: PerRow = 0.0
    """Each row's share of the row prior."""
    groupings: Sequence[tuple[Array, int]] = ()
    """Each row's cell, and the number of cells, for indicators and terms of factors alone."""
    index: pd.Index | None = None
    positions: slice | Array | None = None
    """The positions of these rows' labels in `index`."""
    partition: int = 0
    """Which part of a distributed table `index` belongs to."""
    extra_designs: tuple[Matrix | None, ...] = ()
    """For each of the family's extras: its own design matrix, or None if all rows share it."""

    @property
    def n(self) -> int:
        return len(self.rows.y)

    @property
    def labels(self) -> pd.Index:
        assert self.index is not None
        return self.index[self.positions]

    def create_rng(self, seed: int) -> np.random.Generator:
        """A stream that depends on the block, and not on the thread or process that runs it."""
        return np.random.default_rng([seed, self.partition, getattr(self.positions, "start", 0)])

    def get_uniforms(self) -> Array:
        """A reproducible uniform in (0, 1] for each row, at a tenth of the cost of a draw."""
        shift = (getattr(self.positions, "start", 0) * 5**0.5 + self.partition * 2**0.5) % 1
        values = get_uniform_table(self.n.bit_length())[: self.n] + shift
        return np.floor(values) + 1 - values

    @property
    def position_array(self) -> Array | None:
        """`positions` as an array."""
        current = self.positions
        return np.arange(current.start, current.stop) if isinstance(current, slice) else current

    def select_own_values(self, values: Array) -> Array:
        """The block's part of an array with a value for every row of its source."""
        return values if self.positions is None else values[self.positions]

    def cast_observations(self, dtype: FloatType) -> tuple[Rows, PerRow]:
        """`rows` and `share`, in this precision."""
        cast = methodcaller("astype", dtype, copy=False)
        return self.rows.map(cast), map_rows(cast, self.share)

    def reweight(self, factors: Array) -> Block:
        """With each row's copies and share multiplied by its factor."""
        return replace(self, rows=self.rows.repeated(factors), share=self.share * factors)

    def gather(self, indices: Array) -> list[Block]:
        """The rows at `indices`, if any, without labels, as a pass's result for `join_blocks`."""
        return [replace(self.take(indices), index=None)] if len(indices) else []

    def take(self, indices: slice | Array) -> Block:
        return Block(
            self.X.take(indices),
            self.rows.take(indices),
            map_rows(lambda v: v[..., indices], self.offset),
            take_rows(self.share, indices),
            [(codes[indices], size) for codes, size in self.groupings],
            self.index,
            take_rows(self.position_array, indices),
            self.partition,
            tuple(X and X.take(indices) for X in self.extra_designs),
        )


@cache
def get_uniform_table(bits: int) -> Array:
    """Not from a small seed, whose stream may be the one that simulated the data."""
    return np.random.default_rng(list(b"glmbayes")).random(2**bits, np.float32)


def build_block(
    arrays: DesignArrays, indices: slice | Array, centring: Centring | None = None
) -> Block:
    """Gather some rows of the design arrays. This is the only copy that is ever made of X."""
    rows, order = arrays.rows.take(indices), sorted(arrays.dense)
    columns = [take_rows(arrays.dense[j], indices) for j in order]
    coded = [part.take(indices) for part in arrays.coded]
    coded = [part._replace(codes=part.codes.astype(np.intp)) for part in coded]
    positions = np.array(order, np.intp) if coded else None
    if centring:
        X: Matrix = centring.build_matrix(columns, len(rows.y), positions, coded)
        rows = rows.map(to_float32)
    else:
        X = Matrix(np.empty((len(columns), len(rows.y))), arrays.width, positions, coded)
        for out, column in zip(X.dense, columns, strict=True):
            out[:] = column
    groupings = [(codes[indices], size) for codes, size in arrays.groupings]
    offset = take_rows(arrays.offset, indices)
    extras = tuple(Z if Z is None else Matrix.from_columns(Z[:, indices]) for Z in arrays.extras)
    return Block(X, rows, offset, 0.0, groupings, arrays.labels, indices, extra_designs=extras)


def cast_to_float32(centring: Centring, block: Block) -> Block:
    X = block.X
    X = centring.build_matrix(list(X.dense), block.n, X.positions, X.coded)
    return replace(block, X=X, rows=block.rows.map(to_float32))


def split_into_blocks(
    arrays: DesignArrays, dense: bool = False, is_float32: bool = False
) -> list[slice]:
    """Row ranges of equal size. `dense` means that coded columns will be densified."""
    n = len(arrays.labels)
    if arrays.coded and not dense:  # each block also pays for a width x width result
        min_size = BLOCK_CELLS * (1 + is_float32) // max(len(arrays.dense), 4)
        size = min(max(arrays.width**2, min(min_size, 2**16), 2048), 2**18)
    else:
        size = min(max(BLOCK_CELLS // arrays.width, 2048), 2**15) * (1 + is_float32)
    count = -(-n // size)
    count += count % 2 * (count > 1)  # so that two threads finish together
    return split_evenly(n, count)


def split_evenly(n: int, count: int) -> list[slice]:
    return [slice(n * i // count, n * (i + 1) // count) for i in range(count)]


def join_blocks(blocks: Sequence[Block]) -> Block:
    """Several blocks of one source as a single block, without labels."""

    def join(values: Iterable[PerRow]) -> PerRow:
        values = list(values)
        if isinstance(values[0], tuple):
            return tuple(map(join, zip(*values, strict=True)))
        if not any(isinstance(value, np.ndarray) for value in values):
            return values[0]
        arrays = (v if np.ndim(v) else np.full(b.n, v) for v, b in zip(values, blocks, strict=True))
        return np.concatenate(list(arrays), -1)

    if len(blocks) == 1:
        return blocks[0]
    first = blocks[0].X
    if any(len(block.X.coded) != len(first.coded) for block in blocks):
        X = Matrix.from_columns(join(block.X.columns() for block in blocks))
    else:
        by_factor = join(tuple((c.codes, c.values) for c in block.X.coded) for block in blocks)
        pairs = zip(first.coded, by_factor, strict=True)
        coded = [CodedColumns(codes, part.columns, values) for part, (codes, values) in pairs]
        X = Matrix(join(block.X.dense for block in blocks), first.width, first.positions, coded)
    rows = Rows(*(join(getattr(b.rows, f.name) for b in blocks) for f in fields(Rows) if f.init))
    offset, share = join(b.offset for b in blocks), join(b.share for b in blocks)
    groupings = list(join(tuple(block.groupings) for block in blocks))
    by_extra = zip(*(block.extra_designs for block in blocks), strict=True)
    extra_designs = tuple(
        parts[0] and Matrix.from_columns(join(part.columns() for part in parts))
        for parts in by_extra
    )
    return Block(X, rows, offset, share, groupings, extra_designs=extra_designs)
