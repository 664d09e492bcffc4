"""Whether fits have the same rows and outcome, so that they can be compared."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from ..arrays import Array, PerRow
from ..blocks import Block
from ..errors import DataError
from ..families import Family
from ..families.censored import CensoredFamily
from .state import FitState


def _hash_rows(family: Family, block: Block) -> Array:
    """Hashes of the row labels, the outcome with its weights, and the row prior. Order counts."""
    rows, multipliers = block.rows, 2 * np.asarray(block.position_array, np.uint64) + 1

    def hash_columns(*columns: PerRow) -> int:
        # float32 ignores the rounding error between, say, two ways of writing a proportion.
        arrays = (np.broadcast_to(column, block.n).astype(np.float32) for column in columns)
        return sum(int(pd.util.hash_array(array) @ multipliers) for array in arrays)

    side, width = rows.censoring or (0.0, 0.0)
    if isinstance(family, CensoredFamily) and family.is_time:  # from the log scale to the outcome's
        width = rows.y * np.expm1(width)
    hashes = (
        int(pd.util.hash_pandas_object(block.labels).to_numpy() @ multipliers),
        hash_columns(rows.y, rows.weight, rows.copies, side, width),
        hash_columns(rows.exposure, *rows.prior),
    )
    return np.array([value % 2**64 for value in hashes], np.uint64)


def _list_sets(state: FitState) -> Array:
    """Each row's matched set, numbered in order of appearance; empty without `strata()`."""
    return pd.factorize(state.matched.codes)[0] if state.matched else np.empty(0)


def require_comparable(states: Sequence[FitState]) -> bool:
    """Raise for different rows or outcomes. Returns whether the row priors' values agree too."""
    hashes = np.array([s.model.source.sum(partial(_hash_rows, s.family)) for s in states])
    first, matches = states[0], hashes == hashes[0]
    for state, (same_labels, same_outcome, _) in zip(states, matches, strict=True):
        pair = f"{first.formula!r} and {state.formula!r}"
        same_count = state.row_count == first.row_count
        if not (same_count and same_labels):
            counts = "" if same_count else f" ({first.row_count:,} and {state.row_count:,})"
            raise DataError(
                f"{pair} were fitted to different rows{counts}. Fit both to the same rows, in the "
                "same order, as with data.dropna(subset=[every column that either uses])."
            )
        if not same_outcome:
            raise DataError(
                f"{pair} have different responses or weights, so they cannot be compared. To "
                "compare y with log(y), fit y with the LogNormal family."
            )
        if not np.array_equal(_list_sets(state), _list_sets(first)):
            raise DataError(
                f"{pair} do not have the same strata(), so their likelihoods are conditional on "
                "different things and cannot be compared."
            )
        if state.family.discrete != first.family.discrete:
            raise DataError(
                f"The {first.family.name} and {state.family.name} families cannot be compared: one "
                "gives the outcome a probability, and the other a density."
            )
    return bool(matches.all())
