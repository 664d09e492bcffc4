"""The rows of a Dask frame as a `Source`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import cast

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.dataframe.dask_expr import new_collection
from dask.delayed import Delayed

from ..blocks import Block, MemorySource, Source
from ..blocks.source import ColumnFunction, build_empty_frame
from ..design import DesignArrays, DesignSpec
from ..design.data.frames import get_column_names, locate_columns, normalize_column_name
from ..errors import InputError
from .tasks import delay_tasks, sum_partitions

type Step = Callable[[Block], Block]


def split_partitions(data: dd.DataFrame, names: Sequence[str]) -> list[Delayed]:
    """The named columns of each partition. Selecting them first leaves the others unread."""
    columns = get_column_names(data)
    used = list(locate_columns(names, columns).values()) or columns[:1]
    # Dask's optimizer fails on a selection of columns after categorize().
    is_categorized = any(type(step).__name__ == "Categorize" for step in data.expr.walk())
    selected = data.map_partitions(itemgetter(used)) if is_categorized else data[used]
    # Dask's optimizer without its tuning stage, which would renumber the partitions.
    expression = selected.expr.simplify().lower_completely().simplify().fuse()
    return new_collection(expression).to_delayed(optimize_graph=False)


def reject_arrays(values: Mapping[str, object]) -> None:
    for name, value in values.items():
        if not (value is None or np.isscalar(value)):
            raise InputError(
                f"With a Dask frame, {name} must be one of its columns, and given by name."
            )


def _set_partition_number(number: int, block: Block) -> Block:
    return replace(block, partition=number)


@dataclass(frozen=True)
class PartitionReader:
    """All that a worker needs to turn a partition into blocks."""

    spec: DesignSpec
    constants: Mapping[str, object]
    """The offset, exposure or weights that were given as one number."""
    steps: tuple[Step, ...] = ()
    dense: bool = False

    def _read_source(self, partition: pd.DataFrame, number: int) -> MemorySource | None:
        """None if no row of the partition is usable."""
        spec = self.spec
        assert spec.outcome
        if not len(partition):
            return None
        names = spec.list_variables(include_outcome=True)
        frame = spec.schema.read_frame(partition, names, self.constants)
        frame = spec.outcome.drop_zero_weights(frame)
        if not len(frame.labels):
            return None
        frame, rows = spec.outcome.read_rows(spec.evaluator, frame)
        if not len(frame.labels):
            return None
        arrays = spec.build_arrays(frame.variables, frame.labels, rows)
        steps: tuple[Step, ...] = (partial(_set_partition_number, number), *self.steps)
        return MemorySource(arrays, steps, self.dense)

    def sum_blocks[T](
        self, function: Callable[[Block], T], partition: pd.DataFrame, number: int
    ) -> T | None:
        source = self._read_source(partition, number)
        return source.sum(function) if source else None

    def tabulate_blocks(
        self, function: ColumnFunction, empty: pd.DataFrame, partition: pd.DataFrame, number: int
    ) -> pd.DataFrame:
        source = self._read_source(partition, number)
        return source.frame(function) if source else empty


def _build_lazy_frame(
    data: dd.DataFrame,
    partitions: Sequence[Delayed],
    function: Callable[[pd.DataFrame, int], pd.DataFrame],
    empty: pd.DataFrame,
) -> dd.DataFrame:
    """Each task holds its partition's number, which `map_partitions` would reset on a subset."""
    divisions = data.divisions if len(data.divisions) == len(partitions) + 1 else None
    return dd.from_delayed(delay_tasks(partitions, function), empty, divisions, verify_meta=False)


@dataclass(frozen=True)
class PartitionSource(Source):
    data: dd.DataFrame
    partitions: Sequence[Delayed]
    reader: PartitionReader
    sample_arrays: DesignArrays
    """A uniform sample of the rows, in their order."""
    n: int
    width: int
    in_memory = False

    def sum[T](self, function: Callable[[Block], T]) -> T:
        total = sum_partitions(self.partitions, partial(self.reader.sum_blocks, function))
        return cast(T, total)  # None only if no row is usable, which the scan has excluded

    def frame(self, function: ColumnFunction) -> dd.DataFrame:
        empty = build_empty_frame(function, self.sample(1)).set_axis(self.data._meta.index)
        tabulate = partial(self.reader.tabulate_blocks, function, empty)
        return _build_lazy_frame(self.data, self.partitions, tabulate, empty)

    def transform(self, function: Step, densifies: bool = False) -> Source:
        steps, dense = (*self.reader.steps, function), self.reader.dense or densifies
        return replace(self, reader=replace(self.reader, steps=steps, dense=dense))

    def sample(self, size: int) -> Block:
        return MemorySource(self.sample_arrays, self.reader.steps).sample(size)


def _map_nonempty(
    tabulate: Callable[..., pd.DataFrame], empty: pd.DataFrame, frame: pd.DataFrame, number: int
) -> pd.DataFrame:
    return tabulate(frame, (partial(_set_partition_number, number),)) if len(frame) else empty


def map_new_rows(
    tabulate: Callable[..., pd.DataFrame],
    new: dd.DataFrame,
    spec: DesignSpec,
    roles: Mapping[str, object],
    empty: pd.DataFrame,
) -> dd.DataFrame:
    """A lazy table of `tabulate(partition, steps)`. The steps seed each partition separately."""
    reject_arrays(roles)
    present = set(map(normalize_column_name, get_column_names(new)))
    named = [*spec.roles.values(), *(v for v in roles.values() if isinstance(v, str))]
    names = spec.formula.find_variables([*spec.formula.factors, *spec.formula.offsets])
    names = list(dict.fromkeys(names + [name for name in named if name in present]))
    empty = empty.set_axis(new._meta.index)
    partitions = split_partitions(new, names)
    return _build_lazy_frame(new, partitions, partial(_map_nonempty, tabulate, empty), empty)
