"""Sources of row blocks. Every pass over the data is a function of one block, mapped or summed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache, partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Array, PerRow
from ..design import DesignArrays
from .block import Block, build_block, cast_to_float32, get_uniform_table, split_into_blocks
from .matrix import Matrix
from .precision import Centring
from .runtime import parallel_map

type ColumnFunction = Callable[[Block], Mapping[Any, PerRow]]
"""Computes a block's values for each column of a table, by column label."""

MAX_CACHED_CELLS = 2**20
"""A design up to this size caches its blocks; a larger one builds each as it is needed."""


@dataclass(frozen=True)
class MaxAccumulator:
    """A part of a pass's result that combines by maximum, not by sum."""

    value: float

    def __add__(self, other: MaxAccumulator) -> MaxAccumulator:
        return self if not other.value > self.value else other


@dataclass(frozen=True)
class BoundedRows:
    """Rows that a pass gathers. Above `max_rows`, all are discarded and `blocks` is None."""

    blocks: list[Block] | None
    max_rows: float

    @classmethod
    def from_blocks(cls, blocks: list[Block], max_rows: float) -> BoundedRows:
        return cls(blocks if sum(block.n for block in blocks) <= max_rows else None, max_rows)

    def __add__(self, other: BoundedRows) -> BoundedRows:
        if self.blocks is None or other.blocks is None:
            return BoundedRows(None, self.max_rows)
        return BoundedRows.from_blocks(self.blocks + other.blocks, self.max_rows)


def combine_results(left: Any, right: Any) -> Any:
    """Combine two blocks' results: tuples elementwise, and other values by +."""
    if isinstance(left, tuple):
        parts = map(combine_results, left, right, strict=True)
        return type(left)(*parts) if hasattr(left, "_fields") else tuple(parts)
    return None if left is None else left + right


class Source(ABC):
    """The rows of a model, as blocks.

    A function that is given to a source may be sent to other processes, so it should capture
    only small objects: never the source, the model or the fit.
    """

    n: int
    """The number of rows, whatever their frequency weights."""
    width: int
    in_memory = True

    @abstractmethod
    def sum[T](self, function: Callable[[Block], T]) -> T:
        """One pass: the blocks' results, combined in order by `combine_results`."""

    @abstractmethod
    def frame(self, function: ColumnFunction) -> pd.DataFrame:
        """A table with a row for each row of the data, under the data's own labels."""

    @abstractmethod
    def transform(self, function: Callable[[Block], Block], densifies: bool = False) -> Source:
        """The same rows, with `function` applied to each block."""

    @abstractmethod
    def sample(self, size: int) -> Block:
        """About `size` rows spread over the data, reproducibly; every row if there are few."""

    def with_small_blocks(self) -> Source:
        """For a pass that makes an array with a value for every row and column."""
        return self.transform(_identity, densifies=True)

    def cast_to_float32(self, centring: Centring) -> Source:
        """For passes for which float32 is accurate enough."""
        return self.transform(partial(cast_to_float32, centring))


def _identity(block: Block) -> Block:
    return block


_read_hook: ContextVar[Callable[[], None]] = ContextVar("read_hook", default=lambda: None)


@contextmanager
def call_before_reading(hook: Callable[[], None]) -> Iterator[None]:
    """Within this context, call `hook` once, if a `MemorySource` is about to be read."""
    with _read_hook.set(cache(hook)):
        yield


class MemorySource(Source):
    slices: list[slice]

    def __init__(
        self,
        arrays: DesignArrays,
        steps: tuple[Callable[[Block], Block], ...] = (),
        dense: bool = False,
        parent: MemorySource | None = None,
        centring: Centring | None = None,
    ) -> None:
        self.design_arrays, self.steps, self.dense, self.parent = arrays, steps, dense, parent
        self.n, self.width, self.centring = len(arrays.labels), arrays.width, centring
        is_float32 = centring is not None
        self.slices = parent.slices if parent else split_into_blocks(arrays, dense, is_float32)
        stored_width = self.width if dense else len(arrays.dense) + len(arrays.coded)
        self.use_cache = self.n * stored_width <= MAX_CACHED_CELLS * (2 if is_float32 else 1)
        self._cached_blocks: list[Block] | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return MemorySource, (self.design_arrays, self.steps, self.dense, None, self.centring)

    def _build_block(self, indices: slice | Array) -> Block:
        _read_hook.get()()
        initial = build_block(self.design_arrays, indices, self.centring)
        return reduce(lambda block, step: step(block), self.steps, initial)

    def _get_blocks(self) -> list[Block]:
        _read_hook.get()()
        if self._cached_blocks is None:
            self._cached_blocks = list(
                parallel_map(self.steps[-1], self.parent._get_blocks())
                if self.parent
                else map(self._build_block, self.slices)
            )
        return self._cached_blocks

    def map[T](self, function: Callable[[Block], T]) -> Iterator[T]:
        if self.use_cache:
            return parallel_map(function, self._get_blocks())
        return parallel_map(lambda indices: function(self._build_block(indices)), self.slices)

    def sum[T](self, function: Callable[[Block], T]) -> T:
        if self.use_cache and len(self.slices) == 1:
            return function(self._get_blocks()[0])
        return reduce(combine_results, self.map(function))

    def frame(self, function: ColumnFunction) -> pd.DataFrame:
        columns: dict[Hashable, Array] = {}
        for indices, part in zip(self.slices, self.map(function), strict=True):
            for name, values in part.items():
                if name not in columns:
                    columns[name] = np.empty(self.n, np.asarray(values).dtype)
                columns[name][indices] = values
        return pd.DataFrame(columns, index=self.design_arrays.labels, copy=False)

    def transform(self, function: Callable[[Block], Block], densifies: bool = False) -> Source:
        dense = self.dense or densifies
        parent = self if dense == self.dense or not self.design_arrays.coded else None
        steps = (*self.steps, function)
        return MemorySource(self.design_arrays, steps, dense, parent, self.centring)

    def cast_to_float32(self, centring: Centring) -> Source:
        if self.steps:
            return super().cast_to_float32(centring)
        return MemorySource(self.design_arrays, centring=centring)

    def sample(self, size: int) -> Block:
        if size < self.n:  # stratified by position, so that sorted data give no bias
            jitter = get_uniform_table(size.bit_length())[:size]
            return self._build_block(((np.arange(size) + jitter) * (self.n / size)).astype(np.intp))
        if self.use_cache and len(self.slices) == 1:
            return self._get_blocks()[0]
        return self._build_block(slice(0, self.n))


class BlockSource(Source):
    """One block that is already in memory, such as a sample."""

    def __init__(self, block: Block) -> None:
        self.block, self.n, self.width = block, block.n, block.X.width

    def sum[T](self, function: Callable[[Block], T]) -> T:
        return function(self.block)

    def frame(self, function: ColumnFunction) -> pd.DataFrame:
        return pd.DataFrame(function(self.block), index=self.block.labels)

    def transform(self, function: Callable[[Block], Block], densifies: bool = False) -> Source:
        return BlockSource(function(self.block))

    def sample(self, size: int) -> Block:
        return self.block


def change_basis(basis: Array, block: Block) -> Block:
    """The block with X T in place of X."""
    return replace(block, X=Matrix.from_columns(block.X.dot(basis.T)))


def apply_basis(basis: Array | None, source: Source) -> Source:
    return source if basis is None else source.transform(partial(change_basis, basis), True)


def build_empty_frame(function: ColumnFunction, example: Block) -> pd.DataFrame:
    """An empty table with the columns and types that `function` gives."""
    return pd.DataFrame(function(example)).iloc[:0]
