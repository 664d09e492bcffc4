"""Select columns from a table of any supported library, without changing or copying it."""

import re
from collections.abc import Collection, Hashable, Iterable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ...arrays import Array
from ...errors import DataError, format_list, suggest_name
from .levels import normalize_text, quote_name
from .numeric import Value

if TYPE_CHECKING:
    import polars as pl
    import pyarrow as pa

type Table = Any
"""A pandas, polars, pyarrow or Dask table, a dict of columns, or one row as a Series."""


def is_dask(data: Table) -> bool:
    return hasattr(type(data), "map_partitions")


def get_column_names(data: Table) -> list[Hashable]:
    if isinstance(data, pd.DataFrame):
        return data.columns.tolist()
    if isinstance(data, Mapping | pd.Series):
        return list(data.keys())
    if hasattr(data, "collect_schema"):  # polars
        return data.collect_schema().names()
    if hasattr(data, "column_names"):  # pyarrow
        return list(data.column_names)
    if hasattr(data, "columns"):
        return list(data.columns)
    raise DataError(
        "data must be a pandas, polars, pyarrow or Dask table, or a dict of columns; "
        f"got {type(data).__name__}." + " Read a file with pd.read_csv." * isinstance(data, str)
    )


def count_rows(data: Table) -> int | None:
    """None where it is not known without reading the data."""
    if isinstance(data, Mapping):
        return next((len(column) for column in data.values() if hasattr(column, "__len__")), None)
    return getattr(data, "shape", [None])[0]


def normalize_column_name(column: Hashable) -> str:
    """A column's name as a formula has it: without extra spaces or line breaks."""
    return normalize_text(str(column))


@lru_cache(maxsize=64)
def group_columns_by_name(columns: tuple[Hashable, ...]) -> dict[str, list[Hashable]]:
    found: dict[str, list[Hashable]] = {}
    for column in columns:
        found.setdefault(normalize_column_name(column), []).append(column)
    return found


def describe_missing_column(name: str, known: Collection[str]) -> str:
    first = next(iter(known), "")
    extensions = [each for each in known if each != name and re.split(r"[^\w.]", each)[0] == name]
    if len(known) == 1 and not first.isidentifier():
        hint = f"Its one column is {first!r}: read the file with its own sep=, or skiprows=."
    elif extensions:
        hint = f"Put a name with spaces or symbols in backticks, as in {quote_name(extensions[0])}."
    else:
        hint = suggest_name(name, known) if known else "It has no columns at all."
    if known and sum(each.startswith("Unnamed: ") for each in known) * 2 >= len(known):
        hint += " If the file has lines above its header, read it with skiprows=."
    return f"The data have no column {name!r}. {hint}"


def locate_columns(names: Iterable[str], columns: list[Hashable]) -> dict[str, Hashable]:
    """The key in the table of each name."""
    known, found = group_columns_by_name(tuple(columns)), {}
    for name in names:
        matches = known.get(name) or known.get(normalize_column_name(name))
        if not matches:
            raise DataError(describe_missing_column(name, known))
        if len(matches) > 1:
            raise DataError(f"The data have {len(matches)} columns named {name!r}; keep one.")
        found[name] = matches[0]
    return found


def select_columns(data: Table, names: Iterable[str]) -> tuple[dict[str, pd.Series], pd.Index]:
    """The named columns as pandas Series, and the rows' labels."""
    columns = get_column_names(data)
    found = locate_columns(names, columns)
    if not isinstance(data, pd.DataFrame):
        data = _to_pandas(data, list(found.values()) or columns[:1])
    return {name: _unwrap_arrow(data[column]) for name, column in found.items()}, data.index


def get_index_columns(data: Table) -> list[str]:
    """The columns in which a pyarrow table keeps the index of the frame that it was made from."""
    if not hasattr(type(data), "column_names"):
        return []
    stored = (data.schema.pandas_metadata or {}).get("index_columns", ())
    return [name for name in stored if name in data.column_names]


def _unwrap_arrow(column: pd.Series) -> pd.Series:
    if not isinstance(column.dtype, pd.ArrowDtype):
        return column
    return _convert_arrow(column.array.__arrow_array__(), keep_order=False).set_axis(column.index)


def _convert_arrow(column: pa.ChunkedArray, keep_order: bool) -> pd.Series:
    """An unordered dictionary's order is arbitrary, unless it came from a Categorical."""
    import pyarrow as pa

    if pa.types.is_dictionary(column.type):
        ordered, value_type = column.type.ordered, column.type.value_type
        value_type = pa.large_string() if pa.types.is_string_view(value_type) else value_type
        series = column.cast(pa.dictionary(pa.int32(), value_type, ordered)).to_pandas()
        if ordered or keep_order:
            return series
        return series.cat.reorder_categories(sorted(series.cat.categories))
    if pa.types.is_string_view(column.type):
        column = column.cast(pa.large_string())
    # NumPy would hold integers with a null as doubles, in which long identifiers merge.
    nullable = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    mapper = nullable.get if column.null_count else None
    return column.to_pandas(date_as_object=False, types_mapper=mapper)


def _convert_polars(column: pl.Series) -> Array | pd.api.extensions.ExtensionArray:
    import polars as pl

    dtype = column.dtype
    # An Enum states an order; a polars Categorical only records which label came first.
    if isinstance(dtype, pl.Enum):
        return pd.Categorical(column.to_numpy(), dtype.categories.to_list())
    if dtype.is_integer() and column.null_count():
        return pd.arrays.IntegerArray(column.fill_null(0).to_numpy(), column.is_null().to_numpy())
    if zone := getattr(dtype, "time_zone", None):
        return pd.DatetimeIndex(column.to_numpy(), tz="UTC").tz_convert(zone).array
    return column.to_numpy()


def _preserve_integers(values: Value) -> Value:
    """pandas would read a list of integers and None as doubles, in which long identifiers merge."""
    is_integer_list = isinstance(values, list) and pd.api.types.infer_dtype(values) == "integer"
    return np.array(values, object) if is_integer_list and None in values else values


def _to_pandas(data: Table, columns: list[Hashable]) -> pd.DataFrame:
    if isinstance(data, pd.Series):  # one row of a frame
        return pd.DataFrame({column: [data[column]] for column in columns}, [data.name or 0])
    if isinstance(data, Mapping):
        selected = {column: _preserve_integers(data[column]) for column in columns}
        is_one_row = all(np.ndim(values) == 0 for values in selected.values())
        try:
            return pd.DataFrame(selected, index=[0] if is_one_row else None)
        except ValueError:
            sizes = format_list(f"{name!r}: {np.shape(each)}" for name, each in selected.items())
            raise DataError(f"The columns must be vectors of one length; got {sizes}.") from None
    if hasattr(data, "collect_schema"):
        table = data.select(columns).lazy().collect()
        return pd.DataFrame({column.name: _convert_polars(column) for column in table})
    described = (data.schema.pandas_metadata or {}).get("columns", ())
    categorical = {each["field_name"] for each in described if each["pandas_type"] == "categorical"}
    converted = {name: _convert_arrow(data[name], name in categorical) for name in columns}
    frame = pd.DataFrame(converted)
    if not described:
        return frame
    return frame.set_axis(data.select(get_index_columns(data) or columns[:1]).to_pandas().index)


def align_values(values: object, labels: pd.Index, name: str) -> pd.Series:
    """Values that are not a column. A Series is matched by label, anything else by position."""
    if isinstance(values, pd.Series):
        if values.index.equals(labels):
            return values.copy(deep=False)  # so that pandas copies before the user's next write
        if not (values.index.is_unique and labels.is_unique and labels.isin(values.index).all()):
            raise DataError(
                f"{name} is a Series whose index does not match the data's, label for label. "
                "Make it a column of the data, or pass .to_numpy() to match by position."
            )
        return values.reindex(labels)
    # pandas reads None and masked cells as NaN.
    may_have_missing = isinstance(values, list) or np.ma.isMA(values)
    array = pd.Series(values).to_numpy() if may_have_missing else np.array(values)
    if array.shape not in ((), (len(labels),)):
        raise DataError(f"{name} has shape {array.shape}, but the data have {len(labels):,} rows.")
    return pd.Series(array if array.ndim else np.full(len(labels), array), copy=False)
