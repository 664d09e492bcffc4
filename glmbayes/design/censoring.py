"""Read a `Surv` outcome: the coding of its events, and each row's bounds."""

import ast
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..arrays import Array
from ..errors import DataError, format_list
from ..families import Family
from ..families.censored import CensoredFamily, as_censored
from .factors import encode_levels
from .formula import Formula
from .formula.factor_functions import find_levels
from .formula.survival import SurvValue

_EVENTS = {"1", "true", "t", "yes", "y", "event", "dead", "death", "died", "deceased", "failed"}
_NON_EVENTS = {"0", "false", "f", "no", "n", "no event", "censored", "alive"}


@dataclass(frozen=True)
class EventCoding:
    levels: tuple[Hashable, ...]
    """The values of the event column in the fitted data."""
    event: Hashable


def find_event_coding(label: str, value: SurvValue) -> EventCoding:
    """As in R, the event is 1, or 2 where the codes are 1 and 2. A label must say what it is."""
    levels, _ = find_levels(label, value.event)
    names = {str(level).casefold(): level for level in levels}
    events = [level for name, level in names.items() if name not in _NON_EVENTS]
    if "2" in names and names.keys() <= {"1", "2"}:
        return EventCoding(levels, names["2"])
    if len(events) == 1 and (names.keys() & _EVENTS or "censored" in names):
        return EventCoding(levels, events[0])
    if not events:
        return EventCoding(levels, None)
    raise DataError(
        f"The event in {label} has the values {format_list(map(repr, levels))}, and it must be "
        "coded 0/1, 1/2 (2 is the event) or as booleans. Name the event, as in "
        f'Surv(time, status == {levels[-1]!r}). For bounds, add type="interval2".'
    )


def compute_bounds(
    label: str, value: SurvValue, coding: EventCoding | None, labels: pd.Index
) -> tuple[Array, Array]:
    if coding is None:
        return value.lower, value.upper
    codes = encode_levels(label, value.event, coding.levels, labels)
    is_event = np.array([level == coding.event for level in coding.levels])[codes]
    time = np.where(value.lower == -np.inf, value.upper, value.lower)
    return np.where(is_event, time, value.lower), np.where(is_event, time, value.upper)


def fit_censored_family(label: str, family: Family, lower: Array, upper: Array) -> CensoredFamily:
    """The censored counterpart of `family`, for an outcome with these bounds."""
    family = as_censored(family)
    if np.all(upper == np.inf) or np.all(lower == -np.inf):
        raise DataError(
            f"The outcome {label} is censored on the same side in every row, so there are no "
            "events from which to estimate its distribution. Check the coding of the event."
        )
    if family.is_time:
        return family
    bounds = np.concatenate([lower[np.isfinite(lower)], upper[np.isfinite(upper)]])
    return family.replace(scale_unit=float(np.ptp(bounds)) or 1.0)


def find_bound_variables(formula: Formula) -> list[str]:
    """Those whose missing values are open bounds, in `Surv(lower, upper, type="interval2")`."""
    call = ast.parse(formula.response, mode="eval").body
    if not (isinstance(call, ast.Call) and "interval2" in formula.response):
        return []
    arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
    used = [formula.find_variables([ast.unparse(argument)]) for argument in arguments]
    used.append(formula.find_variables(set(formula.expressions) - {formula.response}))
    return [
        name
        for argument, names in zip(arguments, used, strict=False)
        if not any(isinstance(node, ast.Compare) for node in ast.walk(argument))
        for name in names
        if sum(name in each for each in used) == 1
    ]
