"""The observations that a family receives, and the log density terms that it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, PerRow, equals_scalar, map_rows, multiply

type RowParameters = Sequence[Array]
"""A row's own parameters: its linear predictors, then the extras that all rows share.

Predictors have the rows on the last axis. Extras have length 1 there. Any leading axis is draws.
"""


def add_prior_share(values: PerRow, share: PerRow, prior: PerRow) -> PerRow:
    """Data plus a share of the prior's pseudo-data, without a pass where there is none."""
    return values if equals_scalar(share, 0) or equals_scalar(prior, 0) else values + share * prior


@dataclass(frozen=True, slots=True)
class Rows:
    """The observations of some rows: outcome, weights and row prior."""

    y: Array
    """The outcome: a proportion for binomial rows, and a level's index for categories."""
    weight: PerRow = 1.0
    """Trials, or variance weights: the row is an average of this many observations."""
    exposure: PerRow = 1.0
    copies: PerRow = 1.0
    """Frequency weights: the row stands for this many identical rows."""
    prior: tuple[PerRow, ...] = ()
    """The row prior's parameters."""
    censoring: tuple[Array, ...] = ()
    """For a `Surv` outcome, `side` and `width`. `side` is 1 where the outcome exceeds `y`, and -1
    where it is below `y`. `width` is the distance to an upper bound on the link's scale, or 0."""
    _cache: dict[object, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    def remember[T](self, function: Callable[[Rows], T]) -> T:
        """`function(self)`, computed once: inference evaluates the same rows many times."""
        if function not in self._cache:
            self._cache[function] = function(self)
        return self._cache[function]

    def __reduce__(self) -> tuple[object, ...]:
        return Rows, (self.y, self.weight, self.exposure, self.copies, self.prior, self.censoring)

    def map(self, function: Callable[[Array], Array]) -> Rows:
        return Rows(
            function(self.y),
            map_rows(function, self.weight),
            map_rows(function, self.exposure),
            map_rows(function, self.copies),
            tuple(map_rows(function, values) for values in self.prior),
            tuple(map(function, self.censoring)),
        )

    def take(self, which: slice | Array) -> Rows:
        return self.map(lambda values: values[which])

    def repeated(self, factor: PerRow) -> Rows:
        return replace(self, copies=self.copies * factor)

    def single(self) -> Rows:
        """The same rows, once each."""
        return self if equals_scalar(self.copies, 1) else replace(self, copies=1.0)

    @property
    def count(self) -> float:
        """The number of observations, copies included."""
        return float(np.sum(np.broadcast_to(self.copies, self.y.shape)))


class Piece(NamedTuple):
    """One additive part of a log density: `factor * values[..., index]` for each row.

    Keeping the factor apart makes the sum over rows one matrix product. With `index`, a costly
    function is evaluated once for each distinct input.
    """

    values: Array
    factor: PerRow = 1.0
    index: Array | None = None  # type: ignore[assignment]


def sum_pieces(pieces: Sequence[Piece]) -> Array:
    first, *others = (
        multiply(values if index is None else values.take(index, -1), factor)
        for values, factor, index in pieces
    )
    return sum(others, first) if others else first.copy()


def sum_over_rows(pieces: Sequence[Piece], n: int) -> Array:
    """The sum over `n` rows, in double precision. Outside a link's range it is minus infinity."""
    total: PerRow = np.float64(0)
    for values, factor, index in pieces:
        is_per_row = isinstance(factor, np.ndarray)
        if index is not None:
            counts = np.bincount(index, factor if is_per_row else None, values.shape[-1])
            factor = counts if is_per_row else factor * counts
        elif values.shape[-1] != n:
            total = total + values[..., 0] * np.float64(factor.sum() if is_per_row else factor * n)
            continue
        elif not is_per_row:
            factor = np.full(n, factor, values.dtype)
        total = total + values @ factor.astype(values.dtype, copy=False)
    return np.where(total < np.inf, total, -np.inf)


def find_distinct_rows(*columns: PerRow) -> tuple[list[Array], Array]:
    """The distinct rows of some columns, and each row's index among them."""
    arrays = np.broadcast_arrays(*columns)
    index = np.zeros(arrays[0].shape, np.intp)
    for column in columns:
        if isinstance(column, np.ndarray):
            codes, size = _encode_values(column)
            index = _encode_values(index * size + codes)[0] if index.any() else codes
    exemplars = np.empty(index.max(initial=-1) + 1, np.intp)
    exemplars[index] = np.arange(len(index))
    return [array[exemplars] for array in arrays], index


def _encode_values(values: Array) -> tuple[Array, int]:
    integers = values.astype(np.intp)
    is_bounded = len(integers) and integers.min() >= 0 and integers.max() <= 4 * len(integers)
    if is_bounded and (integers == values).all():
        rank = np.cumsum(np.bincount(integers) > 0)  # counts need no sort
        return rank[integers] - 1, int(rank[-1])
    unique, codes = np.unique(values, return_inverse=True)
    return codes, len(unique)
