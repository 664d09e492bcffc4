"""A centre and scale for sampling, when the mode lies on the boundary of a link's range.

The posterior then decays exponentially from the boundary, and its curvature at the mode says
nothing of its width. The mode on the scale of the boundary rows' log distances does.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from ...arrays import Array
from ...blocks import Block
from ...blocks.block import join_blocks
from ...blocks.solve import invert
from ...model import Model
from ...model.leverage import LeverageWeights
from ...model.likelihood import build_objective, expand_block
from ...model.quadratic import Quadratic
from .barrier import expand_log_barrier
from .mode import Mode
from .newton import maximize_newton

BOUNDARY_RELATIVE_SD = 4.0
"""From this relative sd, a row's predictor is within half of its sd from a bound."""


def _gather_boundary_rows(leverage: LeverageWeights, block: Block) -> list[Block]:
    relative_sds = leverage.compute_rows(block).relative_sds
    return block.gather(np.flatnonzero(relative_sds > BOUNDARY_RELATIVE_SD))


def move_off_boundary(model: Model, mode: Mode) -> tuple[Mode, Array | float]:
    """The mode with its centre moved into the interior, and the curvature to add there."""
    family, source = model.family, mode.source
    if not family.link.bounded or (mode.max_relative_sd or np.inf) < BOUNDARY_RELATIVE_SD:
        return mode, 0.0
    gather = partial(_gather_boundary_rows, model.compute_leverage(mode.centre))
    if not (parts := source.sum(gather)):
        return mode, 0.0
    boundary = join_blocks(parts)
    interior = mode.row_sum.minus(expand_block(family, mode.centre, boundary))
    weights = boundary.X.compute_quadratic_forms(invert(boundary.X.gram()))  # equal rows count once

    def expand(theta: Array) -> Quadratic:
        rows = interior.extrapolate(theta - mode.centre).plus(expand_block(family, theta, boundary))
        barrier = expand_log_barrier(family.link, weights, theta, boundary)
        return rows.plus(model.expand_prior(theta)).plus(barrier)

    centre = maximize_newton(expand, mode.centre).theta
    row_sum = build_objective(family, source)(centre)
    if not np.isfinite(row_sum.value):
        return mode, 0.0
    curvature = expand_log_barrier(family.link, weights, centre, boundary).curvature
    return replace(mode, centre=centre, row_sum=row_sum), curvature
