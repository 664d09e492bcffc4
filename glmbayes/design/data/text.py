"""Recognize text that is not labels: numbers, dates and markers of missing values."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
from pandas.io.stata import StataMissingValue

from ...arrays import Array
from ...errors import DataError
from .levels import normalize_label, quote_name

_NUMBER_LIKE = re.compile(
    r"[-+\u2212(<>]?\s*[$€£]?\s*[.,]?\d[\d\s.,']*(?:[eE][-+]?\d+)?\s*[%$€£)]?"
)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_DATE_LIKE = re.compile(
    rf"""(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,\ ]+)?
    (?: \d{{1,4}}[-/.年](?:\d{{1,2}}|[a-z]{{3}})[-/.月]\d{{1,4}}日?
      | {_DAY}\.?\ [^\W\d]{{3,10}}\.?\ \d{{4}}
      | (?:(?:{_DAY}|\d{{4}})[-/.\ ]*(?:of\ )?)?{_MONTH}
        [-/,\ ]*(?:{_DAY}[-/,\ ]+)?(?:{_DAY}|\d{{4}})
      | (?:{_DAY}|\d{{4}})[-/.\ ]*{_MONTH}
      | \d{{4}}[-/](?:0[1-9]|1[0-2]) | (?:0?[1-9]|1[0-2])/\d{{4}}
    )(?:[\ T,:].*)?""",
    re.VERBOSE | re.IGNORECASE,
)
_STATA_MISSING = re.compile(r"\.[a-z]?")
_MISSING_MARK = re.compile(r"\?+|\.+|\.[a-z]")
_DASHES = re.compile("[-\u2013\u2014]+")
_WITH_UNIT = re.compile(r"[-+]?\d[\d.,]*\s*(\D{1,12})")
MAX_QUANTITY_LABELS = 30
"""Up to this many dates or amounts, such as "10 mg", are accepted as labels."""
MAX_INSPECTED_LABELS = 2000
"""Enough to classify a column, in bounded time."""


def parse_numbers(labels: Sequence[Hashable]) -> Array:
    """NaN for a label that is not a number."""
    texts = np.array([str(label).strip() for label in labels], object)
    return pd.to_numeric(texts, errors="coerce").astype(float)


def is_blank_number(label: object) -> bool:
    """Whether a cell among numbers is missing: spaces, or one of Stata's codes `.` to `.z`."""
    if isinstance(label, str):
        return normalize_label(label) is None or bool(_STATA_MISSING.fullmatch(label.strip()))
    return isinstance(label, StataMissingValue)


def are_numbers_with_blanks(labels: Sequence[Hashable]) -> bool:
    """Whether the labels are numbers and blank cells, with at least one of each."""
    if not all(_NUMBER_LIKE.fullmatch(str(x).strip()) or is_blank_number(x) for x in labels[:20]):
        return False
    present = [label for label in labels if not is_blank_number(label)]
    return 0 < len(present) < len(labels) and not np.isnan(parse_numbers(present)).any()


def reject_missing_marks(
    name: str, labels: Sequence[Hashable], counts: Array, is_grouping: bool = False
) -> None:
    """A dash is a valid label in a column that also has a plus sign."""
    texts = {x.strip(): n for x, n in zip(labels, counts, strict=True) if isinstance(x, str) and n}
    has_signs = any("+" in text for text in texts)
    for text, count in texts.items():
        if _MISSING_MARK.fullmatch(text) or (_DASHES.fullmatch(text) and not has_signs):
            remedy = "rename it" if is_grouping else f"write factor({quote_name(name)})"
            raise DataError(
                f"Column {name!r} has the label {text!r} in {count:,} of its rows. If it marks a "
                f"missing value, read the file with na_values={text!r} or replace it with None. "
                f"If it is a level, {remedy}."
            )


def reject_numbers_as_text(name: str, labels: Sequence[Hashable], counts: Array) -> None:
    texts = [str(label).strip() for label in labels[:MAX_INSPECTED_LABELS]]
    is_number_like = np.array([bool(_NUMBER_LIKE.fullmatch(text)) for text in texts], dtype=bool)
    if all(texts[i][0] in "<>" for i in np.flatnonzero(is_number_like)):
        is_number_like[:] = False  # bands such as <25, not measurements beyond a detection limit
    if len(texts) > MAX_QUANTITY_LABELS:
        if sum(bool(_DATE_LIKE.fullmatch(text)) for text in texts) > len(texts) / 2:
            raise DataError(
                f"Column {name!r} holds dates stored as text, such as {texts[0]!r}. Convert it "
                f"with pd.to_datetime, or write factor({quote_name(name)}) for a level each."
            )
        units = [match and match[1] for match in map(_WITH_UNIT.fullmatch, texts)]
        most_common = Counter(filter(None, units)).most_common(1)
        is_number_like |= np.array([bool(unit) and unit == most_common[0][0] for unit in units])
    counts = counts[: len(texts)]
    if is_number_like.mean() <= 0.5 and counts[is_number_like].sum() <= 0.5 * counts.sum():
        return
    example = labels[int(np.argmax(np.isnan(parse_numbers(texts))))]
    raise DataError(
        f"Column {name!r} holds numbers stored as text, such as {example!r}. Convert it with "
        "pd.to_numeric, or read the file with the right decimal=, thousands= or na_values=. "
        f"If the values are labels, write factor({quote_name(name)})."
    )
