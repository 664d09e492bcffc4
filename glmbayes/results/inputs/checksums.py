"""Detect a change to the arrays under a fitted table, of which the fit holds views.

Copy-on-write protects a fit from edits through pandas or polars, but not from writes to a NumPy
array that the table wraps. A copy would triple a large fit's memory, so checksums are kept instead.
"""

import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from ...arrays import Array
from ...errors import DataError, format_list
from .types import DataFrameLike

_CHUNK_WEIGHTS = np.random.default_rng(0).uniform(1, 2, 1024)
"""Each chunk of doubles is first reduced to a weighted sum, at a seventh of the cost of its CRC."""

_verified: ContextVar[Checksums | None] = ContextVar("verified", default=None)


def _get_shared_values(column: DataFrameLike) -> Array | None:
    """The values of a column that may wrap the caller's array; None if it cannot."""
    if isinstance(column, pd.Series | ExtensionArray):
        if isinstance(column.dtype, pd.DatetimeTZDtype | pd.PeriodDtype):  # NumPy has neither
            return None
        values: DataFrameLike = getattr(column, "values", column)
        values = values.codes if isinstance(values, pd.Categorical) else values
        if isinstance(values, np.ndarray):
            return values
        return values.to_numpy(float, na_value=np.nan) if values.dtype.kind in "biuf" else None
    is_arrow = hasattr(column, "null_count")  # pyarrow or polars
    return np.asarray(column) if is_arrow and np.asarray(column[:0]).dtype != object else None


def _compute_checksum(column: DataFrameLike) -> int | None:
    if (values := _get_shared_values(column)) is None or values.dtype == object:
        return None
    if values.dtype == float and (end := len(values) - len(values) % len(_CHUNK_WEIGHTS)):
        # Unlike BLAS, einsum adds in the same order whatever the alignment and the thread count.
        sums = np.einsum("ij,j->i", values[:end].reshape(-1, len(_CHUNK_WEIGHTS)), _CHUNK_WEIGHTS)
        if np.isfinite(sums).all():
            values = np.concatenate([sums, values[end:]])
    return zlib.crc32(values.tobytes())


@dataclass(frozen=True)
class Checksums:
    columns: Mapping[str, DataFrameLike]
    expected: Mapping[str, int | None]

    @classmethod
    def from_columns(cls, columns: Mapping[str, DataFrameLike]) -> Checksums:
        return cls(columns, {name: _compute_checksum(column) for name, column in columns.items()})

    def verify(self) -> None:
        if _verified.get() is self:
            return
        actual = Checksums.from_columns(self.columns).expected
        if changed := [repr(name) for name in actual if actual[name] != self.expected[name]]:
            raise DataError(
                f"The data changed after the fit: the array under {format_list(changed)} was "
                "written to. Fit the model again, and copy an array that you will reuse."
            )

    @contextmanager
    def verify_once(self) -> Iterator[None]:
        """Verify now, and not again within this context."""
        self.verify()
        token = _verified.set(self)
        try:
            yield
        finally:
            _verified.reset(token)


NO_CHECKSUMS = Checksums({}, {})
