"""The fitted rows: their checksums, their columns, and what replaces them when they are absent."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Never

import numpy as np
import pandas as pd

from ..arrays import Array
from ..design.data.frames import Table, is_dask
from ..design.data.model_frame import Schema
from ..design.data.numeric import to_number
from ..errors import DataError
from .values import ARRAY_KINDS, Record

CHECKSUM_BASE = 0x9E3779B97F4A7C15
DISCARDED_BITS = 20
"""Of a double's mantissa, so that a column which another processor computed still matches."""


class AbsentRows:
    """Replaces an object that holds rows. Any attribute but the given ones asks for the data."""

    def __init__(self, path: str, **attributes: object) -> None:
        vars(self).update(attributes, _path=path)

    def __getattr__(self, name: str) -> Never:
        if name.startswith("_"):  # pickle and copy probe for such names
            raise AttributeError(name)
        self.raise_error()

    def raise_error(self) -> Never:
        raise DataError(
            f"This needs the rows that were fitted, and {self._path} holds none. Pass them as "
            f"load({self._path!r}, data=...), or save the fit with include_data=True."
        )


@dataclass(frozen=True)
class _PolynomialHashes:
    """For each variable, the sum of `value[i] * CHECKSUM_BASE ** (i + 1)` modulo 2^64.

    Adding two concatenates their rows, so the result does not depend on a table's partitions.
    """

    row_count: int
    sums: Mapping[str, int]

    def __add__(self, other: _PolynomialHashes) -> _PolynomialHashes:
        shift = pow(CHECKSUM_BASE, self.row_count, 2**64)
        sums = {name: (x + shift * other.sums[name]) % 2**64 for name, x in self.sums.items()}
        return _PolynomialHashes(self.row_count + other.row_count, sums)


def _convert_to_integers(values: Any) -> Array:
    if isinstance(values, pd.Categorical):
        texts = (str(label).encode(errors="replace") for label in values.categories)
        return np.fromiter(map(zlib.crc32, texts), np.uint64)[values.codes]
    numbers = np.asarray(to_number(values), float) + 0.0  # -0.0 becomes 0.0
    numbers[np.isnan(numbers)] = np.nan  # an open bound, whose sign bit depends on its origin
    bits = numbers.view(np.uint64)
    return (bits + 2 ** (DISCARDED_BITS - 1)) >> DISCARDED_BITS


def _hash_rows(
    schema: Schema, names: Sequence[str], arrays: Mapping[str, object], data: Table, _: int = 0
) -> _PolynomialHashes:
    frame = schema.read_frame(data, names, arrays)
    powers = np.full(len(frame.labels), CHECKSUM_BASE, np.uint64).cumprod()
    sums = {n: int(powers @ _convert_to_integers(v.values)) for n, v in frame.variables.items()}
    return _PolynomialHashes(len(powers), sums)


def compute_checksums(
    schema: Schema, names: Sequence[str], arrays: Mapping[str, object], data: Table
) -> dict[str, int]:
    """Of each variable in the complete rows, after cleaning, so that its dtype does not matter."""
    hash_rows = partial(_hash_rows, schema, names, arrays)
    if is_dask(data):
        from ..partitions.source import split_partitions
        from ..partitions.tasks import sum_partitions

        columns = [name for name in names if name not in arrays]
        hashes = sum_partitions(split_partitions(data, columns), hash_rows)
    else:
        hashes = hash_rows(data)
    assert hashes
    return {name: total >> 32 for name, total in hashes.sums.items()}


def encode_column(column: pd.Series | pd.Index) -> Record:
    dtype, values = column.dtype, column.array
    if isinstance(dtype, np.dtype) and dtype.kind in ARRAY_KINDS:
        return {"values": column.to_numpy()}
    if isinstance(dtype, pd.DatetimeTZDtype):
        return {"values": values.tz_convert(None).to_numpy(), "time_zone": str(dtype.tz)}
    if isinstance(dtype, pd.CategoricalDtype):
        categories = encode_column(dtype.categories)
        return {"codes": values.codes, "categories": categories, "ordered": dtype.ordered}
    codes, labels = pd.factorize(values)
    return {"codes": codes, "labels": labels.tolist(), "dtype": str(dtype)}


def decode_column(record: Record) -> pd.Series:
    if "time_zone" in record:
        return pd.Series(record["values"]).dt.tz_localize("UTC").dt.tz_convert(record["time_zone"])
    if "values" in record:
        return pd.Series(record["values"], copy=False)
    if "categories" in record:
        categories = pd.Index(decode_column(record["categories"]))
        return pd.Series(pd.Categorical.from_codes(record["codes"], categories, record["ordered"]))
    labels = pd.Series(record["labels"], dtype=record["dtype"])
    return pd.Series(labels.array.take(record["codes"], allow_fill=True), dtype=labels.dtype)


def encode_index(index: pd.Index) -> list[Record]:
    levels = map(index.get_level_values, range(index.nlevels))
    return [{"name": level.name, **encode_column(level)} for level in levels]


def decode_index(records: list[Record]) -> pd.Index:
    levels = [pd.Index(decode_column(record), name=record["name"]) for record in records]
    return pd.MultiIndex.from_arrays(levels) if levels[1:] else levels[0]
