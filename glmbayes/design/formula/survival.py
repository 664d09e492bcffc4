"""R's `Surv`, which marks an outcome as censored."""

from dataclasses import dataclass

import numpy as np

from ...arrays import Array
from ...errors import FormulaError, check_choice
from ..data.numeric import Value, get_dtype_kind, to_number
from .factor_functions import is_labels


@dataclass(frozen=True)
class SurvValue:
    """Each row's bounds if it had no event; an open one is infinite."""

    lower: Array
    upper: Array
    event: Value = None
    """The column as it was given. Its coding is found from all rows, not from one partition."""

    def get_statuses(self) -> Value:
        """The event or, without one, a code for which of the row's bounds are open."""
        if self.event is not None:
            return self.event
        return np.isinf(self.lower) + 2 * np.isinf(self.upper)


def _read_times(values: Value) -> Array:
    if is_labels(values) or get_dtype_kind(values) == "M":
        raise TypeError("its times must be numbers or durations, as end - start is")
    return np.asarray(to_number(values), dtype=float)


def surv(time: Value, time2: Value = None, event: Value = None, type: str = "right") -> SurvValue:
    if type in ("counting", "interval") or (time2 is not None and event is not None):
        raise FormulaError(
            "Surv() with two times and an event is not supported. For interval censoring, write "
            'Surv(lower, upper, type="interval2"). Delayed entry and time-varying covariates '
            "need a Poisson model of the events, with each period's length as exposure=."
        )
    check_choice("type", type, ("right", "left", "interval2"))
    times = _read_times(time)
    if type == "interval2":
        if time2 is None:
            raise FormulaError('Surv(lower, upper, type="interval2") needs both bounds.')
        lower, upper = np.broadcast_arrays(times, _read_times(time2))
        return SurvValue(
            np.where(np.isnan(lower), -np.inf, lower), np.where(np.isnan(upper), np.inf, upper)
        )
    if (event := time2 if event is None else event) is None:
        return SurvValue(times, times)
    if np.shape(event) != times.shape:
        raise TypeError("it needs a time and an event for each row")
    limit = np.full(times.shape, np.inf)
    return SurvValue(times, limit, event) if type == "right" else SurvValue(-limit, times, event)
