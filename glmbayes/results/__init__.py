"""The entry points, and `Fit`, whose methods delegate to functions of an immutable `FitState`."""

from .api import compare, glm_bayes, load, regression_table, side_by_side
from .fit import Fit

__all__ = ["Fit", "compare", "glm_bayes", "load", "regression_table", "side_by_side"]
