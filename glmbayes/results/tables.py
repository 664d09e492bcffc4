"""Tables that carry further results as attributes, and the headings that they share."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, Unpack

import numpy as np
import pandas as pd

from ..presentation.table import Table

MIN_TAIL_PROBABILITY = 0.01
"""Below it, a check fails."""


class TableOptions(TypedDict, total=False):
    """The keyword arguments of `Table`."""

    title: str
    facts: Sequence[tuple[str, str]]
    notes: Sequence[str]
    shown: pd.DataFrame
    formats: Mapping[str, str]
    digits: int


def format_percent(level: float) -> str:
    return f"{100 * level:.6g}%"


def build_estimate_headings(
    level: float, null: int | None = None
) -> tuple[dict[str, str], dict[str, str]]:
    """Each column's heading, and each heading's format. `null` adds P(value > null)."""
    lower, upper = f"{format_percent(level)} lower", f"{format_percent(level)} upper"
    headings = {"mode": "Mode", "mean": "Mean", "median": "Median", "sd": "SD"}
    headings |= {"lower": lower, "upper": upper}
    formats = dict.fromkeys(headings.values(), "estimate") | {"SD": "spread"}
    if null is not None:
        headings["prob_positive"] = f"P(> {null})"
        formats[f"P(> {null})"] = "probability"
    return headings, formats


class DrawsTable(Table):
    """What `hypothesis`, `variance_components`, `random_effects` and `icc` return.

    Attributes:
        draws: Posterior draws, one to a row, with a column for each row of the table.
    """

    def __init__(
        self, frame: pd.DataFrame, draws: pd.DataFrame, **options: Unpack[TableOptions]
    ) -> None:
        super().__init__(frame, **options)
        self.draws = draws


class InducedPrior(DrawsTable):
    """What `induced_prior` returns.

    Attributes:
        draws: Prior draws, one to a row, with a column for each coefficient.
    """


class GLMComparison(Table):
    """What `compare_glm` returns.

    Attributes:
        result: The statsmodels result, or None if statsmodels has no matching model.
        mle_exists: Whether every coefficient has one finite maximum likelihood estimate.
    """

    def __init__(self, frame: pd.DataFrame, result: Any, **options: Unpack[TableOptions]) -> None:
        super().__init__(frame, **options)
        self.result, self.mle_exists = result, bool(np.isfinite(frame["mle"]).all())


class Check(Table):
    """What `check` returns.

    Attributes:
        passed: Whether every check passed.
    """

    def __init__(self, frame: pd.DataFrame, **options: Unpack[TableOptions]) -> None:
        super().__init__(frame, **options)
        self.passed = bool(frame["passed"].all())


class PredictiveAccuracy(Table):
    """What `loo` and `waic` return.

    Attributes:
        elpd: The expected log predictive density, summed over observations. Higher is better.
        se: Its standard error.
        p: The effective number of parameters.
        pointwise: For one copy of each row, its `elpd` and `p`; from `loo`, also its `pareto_k`
            and whether it was `refitted`, or its group's effects `integrated` out. With `group=`,
            it has a row for each group.
    """

    def __init__(
        self, frame: pd.DataFrame, pointwise: pd.DataFrame, **options: Unpack[TableOptions]
    ) -> None:
        super().__init__(frame, **options)
        (self.elpd, self.se), (self.p, _) = frame.to_numpy().tolist()
        self.pointwise = pointwise


class Evidence(Table):
    """What `marginal_likelihood` and `bayes_factor` return.

    Attributes:
        log: The natural log of the marginal likelihood or of the Bayes factor.
        error: The Monte Carlo standard error of `log`.
    """

    def __init__(
        self, label: str, log: float, error: float, **options: Unpack[TableOptions]
    ) -> None:
        frame = pd.DataFrame([(log, error)], [label], ["estimate", "mc_error"])
        options |= {"shown": frame.set_axis(["Estimate", "Monte Carlo error"], axis=1), "digits": 3}
        super().__init__(frame, **options)
        self.log, self.error = log, error

    @property
    def value(self) -> float:
        """The exponential of `log`."""
        with np.errstate(over="ignore"):
            return float(np.exp(self.log))
