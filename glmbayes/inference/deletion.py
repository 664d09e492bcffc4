"""Refit without some observations. Their likelihood goes, and the prior stays as it was."""

from dataclasses import replace
from functools import partial

import numpy as np

from ..arrays import Array
from ..blocks import Block
from ..blocks.solve import estimate_reciprocal_condition
from ..errors import ConvergenceError
from .estimation import Estimation
from .optimize.mode import MIN_RECIPROCAL_CONDITION


def _remove_copies(positions: Array, max_copies: float, block: Block) -> Block:
    own = block.position_array
    is_deleted = own is not None and np.isin(own, positions)
    copies = np.broadcast_to(block.rows.copies, block.n)
    remaining = copies - is_deleted * np.minimum(copies, max_copies)
    return replace(block, rows=replace(block.rows, copies=remaining))


def refit_without(
    estimation: Estimation, positions: Array, max_copies: float = np.inf
) -> Estimation:
    """The fit less up to `max_copies` copies of each of these rows, which must be in memory.

    Raises `ConvergenceError` if the remaining rows do not determine some coefficient.
    """
    remove = partial(_remove_copies, positions, max_copies)
    model = estimation.model.transform_rows(remove)
    if estimation.method == "closed_form":
        refit = replace(estimation, model=model, base_mode=None)
        precision = refit.closed_form.squares.precision
    else:
        base_mode = replace(estimation.mode, source=estimation.source_with_shares.transform(remove))
        refit = replace(estimation, model=model, base_mode=base_mode)
        precision = refit.precision
    if not estimate_reciprocal_condition(precision) > MIN_RECIPROCAL_CONDITION:
        raise ConvergenceError("The other rows do not determine every coefficient.")
    return refit
