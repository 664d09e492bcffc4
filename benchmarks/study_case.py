"""One simulated study, for the coverage and speed tables of `studies.py`."""

from collections.abc import Callable
from typing import NamedTuple

import pandas as pd


class Case(NamedTuple):
    """Simulate it with about five covariates. Coverage uses 200 rows, unless `row_count` is set."""

    formula: str
    data: pd.DataFrame
    arguments: dict
    """The other arguments of `glm_bayes`, `family` among them."""
    truth: dict[str, float]
    """The true values of the coefficients whose coverage is scored."""
    fit_mle: Callable[[], object] | None = None
    """statsmodels' matching fit, from the formula and the frame, with its standard errors."""
    row_count: int = 200
