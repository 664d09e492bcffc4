"""Array types and small array helpers that every layer uses."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type FloatArray = NDArray[np.floating]
type FloatType = type[np.floating]
type PerRow = Any
"""An array with the rows on its last axis, or one number that stands for every row."""
type Broadcastable = Any
"""An array, or a scalar that stands for an array of any shape."""


def to_float32(values: Array) -> Array:
    """Single precision is ample for anything measured in posterior sds."""
    return values.astype(np.float32, copy=False)


def normalize_rows(vectors: Array) -> Array:
    """Each row scaled to unit length. A row of zeros stays zero."""
    return vectors / np.maximum(np.sqrt(np.vecdot(vectors, vectors))[:, None], 1e-300)


def map_rows(function: Callable[[Array], PerRow], values: PerRow) -> PerRow:
    """Apply `function` to an array, and leave a number that stands for every row as it is."""
    return function(values) if isinstance(values, np.ndarray) else values


def take_rows(values: PerRow, indices: slice | Array) -> PerRow:
    return values[indices] if isinstance(values, np.ndarray) else values


def equals_scalar(values: PerRow, number: float) -> bool:
    """Whether `values` is this one number for every row."""
    return not isinstance(values, np.ndarray) and values == number


def multiply(values: PerRow, factor: PerRow) -> PerRow:
    """The product, without a pass over the rows where the factor is 1."""
    return values if equals_scalar(factor, 1) else values * factor
