"""Values that JSON lacks, each as an object whose one key names its type: `{"$date": "..."}`."""

import datetime
from collections.abc import Callable, Hashable, Mapping
from decimal import Decimal
from math import isfinite
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd

from ..arrays import Array
from ..errors import UnsupportedError
from ..names import Name, Text

type Record = dict[str, Any]
"""An object of the format, with its arrays and tagged values as Python objects."""

ARRAY_KINDS = "biufMm"
"""The kinds of NumPy dtype that are stored as arrays: booleans, numbers and times."""


def _parse_timestamp(parts: list[Any]) -> pd.Timestamp:
    text, zone = parts
    return pd.Timestamp(text).tz_convert(zone) if zone else pd.Timestamp(text)


_TAGS: dict[str, tuple[Any, Callable[[Any], object], Callable[[Any], object]]] = {
    # The tag: its types, encoder and decoder. A subclass precedes its base.
    "$float": (float, str, float),
    "$text": (Text, lambda value: list(value.parts), lambda parts: Text(*parts)),
    "$name": (Name, list, lambda parts: Name(*parts)),
    "$tuple": (tuple, list, tuple),
    "$mapping": (Mapping, lambda value: [list(item) for item in value.items()], dict),
    "$timestamp": (
        datetime.datetime,
        lambda value: [value.isoformat(), value.tzinfo and str(value.tzinfo)],
        _parse_timestamp,
    ),
    "$date": (datetime.date, str, datetime.date.fromisoformat),
    "$time": (datetime.time, str, datetime.time.fromisoformat),
    "$duration": (datetime.timedelta, lambda value: str(pd.Timedelta(value)), pd.Timedelta),
    "$period": (
        pd.Period,
        lambda value: [value.ordinal, value.freqstr],
        lambda parts: pd.Period(ordinal=parts[0], freq=parts[1]),
    ),
    "$interval": (
        pd.Interval,
        lambda value: [value.left, value.right, value.closed],
        lambda parts: pd.Interval(*parts),
    ),
    "$decimal": (Decimal, str, Decimal),
    "$uuid": (UUID, str, UUID),
    "$bytes": (bytes, bytes.hex, bytes.fromhex),
}


def encode_value(value: Any, path: str, arrays: dict[str, Array]) -> object:
    """`value` for `json.dumps`. Each array is added to `arrays`, under a name from its `path`."""
    if isinstance(value, np.ndarray) and value.dtype.kind in ARRAY_KINDS:
        arrays[name := f"{path.lstrip('/')}.npy"] = value
        return {"$array": name}
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = pd.array([value])[0]
    elif isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    is_plain = isinstance(value, str | int | None) and not isinstance(value, Text)
    if is_plain or (isinstance(value, float) and isfinite(value)):
        return value
    if isinstance(value, list | range):
        return [encode_value(item, f"{path}/{i}", arrays) for i, item in enumerate(value)]
    if isinstance(value, Mapping) and all(map(_is_plain_key, value)):
        return {
            key: encode_value(item, f"{path}/{key if _is_file_name(key) else i}", arrays)
            for i, (key, item) in enumerate(value.items())
        }
    for tag, (value_type, encode, _) in _TAGS.items():
        if isinstance(value, value_type):
            return {tag: encode_value(encode(value), path, arrays)}
    raise UnsupportedError(
        f"A saved fit cannot hold {value!r}, of type {type(value).__name__}, in {path}. Convert it "
        "to text or to a number, and fit the model again."
    )


def _is_plain_key(key: Hashable) -> bool:
    return isinstance(key, str) and not key.startswith("$")


def _is_file_name(key: str) -> bool:
    return key.isascii() and key.isidentifier() and key.islower()


def decode_object(read_array: Callable[[str], Array], record: Record) -> object:
    """An `object_hook` for `json.loads`."""
    tag = next(iter(record), "")
    if _is_plain_key(tag):
        return record
    return read_array(record[tag]) if tag == "$array" else _TAGS[tag][2](record[tag])
