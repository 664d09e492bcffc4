"""The exceptions that glmbayes raises, and helpers for their messages."""

from collections.abc import Iterable
from difflib import get_close_matches
from itertools import islice
from numbers import Integral, Real
from typing import cast

import pandas as pd

from .arrays import Array
from .hints import correct_spelling, find_hint

MAX_LISTED_ITEMS = 8
MAX_LISTED_CHOICES = 12


class InputError(ValueError):
    """Something in the call, the formula, the prior or the data cannot be used."""


class FormulaError(InputError):
    """The formula cannot be read or evaluated."""


class DataError(InputError):
    """The data do not suit the model."""


class PriorError(InputError):
    """The prior is invalid, or does not suit the model or the request."""


class UnsupportedError(InputError):
    """The request has no meaning for this family, method or kind of data."""


class ConvergenceError(InputError):
    """The posterior of this model and data could not be computed to the promised accuracy."""


class StorageError(InputError):
    """A file is not a saved fit that this version can read."""


class InvalidRowsError(DataError):
    """Raised by per-row checks; the design layer adds the column's name and the rows' labels."""

    def __init__(self, mask: Array, problem: str, remedy: str = "") -> None:
        super().__init__(mask, problem, remedy)
        self.mask, self.problem, self.remedy = mask, problem, remedy


def format_list(
    items: Iterable[object], total: int | None = None, max_count: int = MAX_LISTED_ITEMS
) -> str:
    """`a, b, c and 12 more`. With `total` given, `items` need only hold the first few."""
    if total is None:
        items = list(items)
        total = len(items)
    texts = [str(item) for item in islice(items, max_count)]
    omitted_count = total - len(texts)
    return ", ".join(texts) + (f" and {omitted_count:,} more" if omitted_count else "")


def format_rows(labels: pd.Index, mask: Array) -> str:
    """`row 4` or `rows 4, 9 and 12 more`, in the data's own labels."""
    positions = mask.nonzero()[0]
    noun = "row" if len(positions) == 1 else "rows"
    return f"{noun} {format_list(labels[positions[:MAX_LISTED_ITEMS]].tolist(), len(positions))}"


def suggest_name(name: object, known: Iterable[object]) -> str:
    """Advice on `name`, or its corrected spelling, or else a list of the known names."""
    name, names = str(name), [str(each) for each in known]
    if hint := find_hint(name, names):
        return hint
    if corrected := correct_spelling(name, names):
        return f"Did you mean {corrected!r}?"
    if len(names) > MAX_LISTED_CHOICES:
        names = list(dict.fromkeys(get_close_matches(name, names, MAX_LISTED_CHOICES) + names))
    return f"Choose from {format_list(map(repr, names), max_count=MAX_LISTED_CHOICES)}."


def check_choice(argument: str, value: object, choices: Iterable[object]) -> None:
    choices = list(choices)
    if value not in choices:
        raise InputError(f"{argument}={value!r} is not known. {suggest_name(value, choices)}")


def check_level(level: object) -> None:
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise InputError(f"level must be between 0 and 1, such as 0.95; got {level!r}.")


def check_count(argument: str, value: object, min_count: int, max_count: int) -> None:
    is_integer = isinstance(value, Integral) and not isinstance(value, bool)
    if not is_integer or not min_count <= cast(int, value) <= max_count:
        raise InputError(
            f"{argument} must be a whole number from {min_count:,} to {max_count:,}; got {value!r}."
        )
