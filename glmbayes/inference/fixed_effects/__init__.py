"""Accelerators for ordinary GLMs, behind one gate. New kinds of model do not extend them.

Each approximates the sum over rows, and is used only if its estimated error is within tolerance.
"""

from ...model import Model
from .reduced_mode import find_mode
from .strategies import SurrogateStrategy, select_strategies

__all__ = ["SurrogateStrategy", "find_mode", "select_strategies", "supports"]


def supports(model: Model) -> bool:
    """The gate: every linear predictor uses X, and the other parameters form one block."""
    return not model.pilot_rows.extra_designs and len(model.layout.blocks) <= 2
