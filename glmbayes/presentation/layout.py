"""Turning a frame into cells of plain text, which every writer then only has to mark up."""

import math
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby
from numbers import Real
from typing import NamedTuple

import pandas as pd
from wcwidth import width

from glmbayes.presentation import numbers
from glmbayes.presentation.escape import sanitize_text
from glmbayes.presentation.labels import Labeller

FORMATS = (
    "number",
    "estimate",
    "spread",
    "integer",
    "probability",
    "percent",
    "hundredths",
    "text",
)

_FIXED_NOTATION = re.compile(r"[<>-]?[\d,]+(\.\d+)?")


class Cell(NamedTuple):
    text: str
    is_number: bool = False
    padding: str = ""  # to be set invisibly after the text, so that decimal points line up
    indent: int = 0
    is_bold: bool = False
    is_section: bool = False  # a heading that spans its row, whose other cells are empty

    def measure(self, measure_text: Callable[[str], int]) -> int:
        return 2 * self.indent + measure_text(self.text) + len(self.padding)


class Interval(NamedTuple):
    """A value in a frame that is printed as `0.47 (0.28 to 0.76)`."""

    estimate: float
    lower: float
    upper: float


class Span(NamedTuple):
    """A heading over `width` columns, from column `start`."""

    text: str
    start: int
    width: int


@dataclass(frozen=True)
class Layout:
    title: str
    facts: list[tuple[str, str]]
    spans: list[list[Span]]  # a list for each line above the header, covering every column
    header: list[str]
    rows: list[list[Cell]]
    index_depth: int  # how many of the columns hold row labels
    align_right: list[bool]  # whether each column is aligned right
    notes: list[str]

    def measure_columns(self, measure: Callable[[str], int] = width) -> list[int]:
        """Each column's width in characters, with room for the headings above it."""
        rows = [row for row in self.rows if not row[0].is_section]
        widths = [
            max([measure(text), *(row[j].measure(measure) for row in rows)])
            for j, text in enumerate(self.header)
        ]
        for text, start, count in (span for spans in reversed(self.spans) for span in spans):
            covered_width = sum(widths[start : start + count]) + 2 * (count - 1)
            widths[start] += max(width(text) - covered_width, 0)
        return widths


def build_layout(
    frame: pd.DataFrame,
    *,
    title: str,
    facts: Sequence[tuple[str, str]],
    notes: Sequence[str],
    formats: Mapping[Hashable, str],
    digits: int | None,
    labeller: Labeller,
    preview_rows: int | None = None,
) -> Layout:
    """Lay out every row, or only the first and last `preview_rows`. Empty columns are omitted."""
    if (has_values := (frame.notna() & ~frame.isin([""])).any().to_numpy()).any():
        frame = frame.loc[:, has_values]
    if preview_rows is not None:
        total = len(frame)
        note = f"Showing the first {preview_rows} and last {preview_rows} of {total:,} rows."
        notes = [note, *notes]
        frame = frame.iloc[[*range(preview_rows), *range(total - preview_rows, total)]]
    index_depth = frame.index.nlevels
    styles = [_get_format(label, formats) for label in frame.columns]
    if labeller.labels:
        frame = _label_frame(frame, styles, labeller)
    columns = _format_columns(frame, styles, digits)
    rows = [
        [*labels, *(column[row] for column in columns)]
        for row, labels in enumerate(_build_row_labels(frame.index, restart_index=preview_rows))
    ]
    if preview_rows is not None:
        rows.insert(preview_rows, [Cell("...")] * (index_depth + len(columns)))
    spans, header = _build_headings(frame)
    align_right = [False] * index_depth + [any(cell.is_number for cell in c) for c in columns]

    def render(text: str) -> str:
        return sanitize_text(labeller.render(text))

    facts = [(sanitize_text(label), render(value)) for label, value in facts]
    notes = [text for text in map(render, notes) if text]
    return Layout(render(title), facts, spans, header, rows, index_depth, align_right, notes)


def _label_frame(frame: pd.DataFrame, styles: list[str], labeller: Labeller) -> pd.DataFrame:
    """Labels apply to the index, to named levels of headings, and to cells not of style "text"."""

    @cache
    def label_value(factor: Hashable, value: Hashable) -> Hashable:
        # A number is a level only under a variable's name. Otherwise it identifies a row.
        label = None if factor is None else labeller.find_level_label(str(factor), value)
        return label or (labeller.apply(value) if isinstance(value, str) else value)

    levels = []
    for i, name in enumerate(frame.index.names):
        values = [label_value(name, value) for value in frame.index.get_level_values(i)]
        levels.append(pd.Index(values, object, name=label_value(None, name), tupleize_cols=False))
    frame = frame.set_index(levels)
    for i, name in enumerate(frame.columns.names):
        if name is not None:
            frame = frame.rename(columns=partial(label_value, name), level=i)
    for j, style in enumerate(styles):
        if style != "text" and not pd.api.types.is_numeric_dtype(column := frame.iloc[:, j]):
            frame.isetitem(j, column.astype(object).map(partial(label_value, None)))
    return frame


def _get_format(label: Hashable, formats: Mapping[Hashable, str]) -> str:
    last = label[-1] if isinstance(label, tuple) and label else label
    return formats.get(label, formats.get(last, "number"))


def _format_label(value: object) -> str:
    if pd.isna(value) is True:
        return ""
    if isinstance(value, pd.Timestamp):
        return str(value).removesuffix(" 00:00:00")
    return sanitize_text(value)


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _format_columns(frame: pd.DataFrame, styles: list[str], digits: int | None) -> list[list[Cell]]:
    values = [frame.iloc[:, j].tolist() for j in range(len(styles))]
    floats = [[float(v) if _is_number(v) else math.nan for v in column] for column in values]

    indices = [j for j, style in enumerate(styles) if style in ("estimate", "spread")]
    rows = list(zip(*(floats[j] for j in indices), strict=True))
    estimates = numbers.format_estimates(rows, [styles[j] == "spread" for j in indices], digits)
    texts = [_format_column(*each, digits) for each in zip(floats, styles, strict=True)]
    for position, j in enumerate(indices):
        texts[j] = [row[position] for row in estimates]
    return [_align_decimals(*each, digits) for each in zip(values, texts, styles, strict=True)]


def _format_column(values: list[float], style: str, digits: int | None) -> list[str]:
    if style == "number":
        return numbers.format_numbers(values, digits)
    formatters: dict[str, Callable[[float], str]] = {
        "integer": numbers.format_integer,
        "probability": partial(numbers.format_probability, digits=digits),
        "hundredths": numbers.format_hundredths,
        "percent": numbers.format_percent,
    }
    return [formatters[style](value) if style in formatters else "" for value in values]


def _align_decimals(
    values: list[object], texts: list[str], style: str, digits: int | None
) -> list[Cell]:
    """Cells whose decimal points line up. Scientific notation and text are right-aligned."""
    matches = map(_FIXED_NOTATION.fullmatch, texts)
    fractions = [match and (match[1] or "") for match in matches]
    length = max((len(fraction) for fraction in fractions if fraction), default=0)
    full_padding = ".".ljust(length, "0") if length else ""
    return [
        Cell(text, True, "" if fraction is None else full_padding[len(fraction) :])
        if style != "text" and _is_number(value)
        else Cell(numbers.format_interval(*value, digits, style == "percent"), True)
        if isinstance(value, Interval)
        else Cell(_format_label(value))
        for value, text, fraction in zip(values, texts, fractions, strict=True)
    ]


def _format_index(index: pd.Index) -> list[list[str]]:
    labels = index if isinstance(index, pd.MultiIndex) else ((label,) for label in index)
    return [[_format_label(part) for part in label] for label in labels]


def _build_row_labels(index: pd.Index, restart_index: int | None) -> list[list[Cell]]:
    """Outer labels are given once for each run of rows, and again at row `restart_index`."""
    labels = _format_index(index)
    rows = []
    for row, parts in enumerate(labels):
        repeated = 0
        if row not in (0, restart_index):
            while repeated < len(parts) - 1 and parts[repeated] == labels[row - 1][repeated]:
                repeated += 1
        rows.append([Cell("")] * repeated + [Cell(part) for part in parts[repeated:]])
    return rows


def _build_headings(frame: pd.DataFrame) -> tuple[list[list[Span]], list[str]]:
    depth = frame.columns.nlevels
    labels = [[""] * (depth - 1) + [_format_label(name)] for name in frame.index.names]
    # Blanks go first, so that a heading such as ("n", "") is next to its column.
    labels += [sorted(parts, key=bool) for parts in _format_index(frame.columns)]
    lines = []
    for level in range(1, depth):
        line, start = [], 0
        for path, members in groupby(parts[:level] for parts in labels):
            count = len(list(members))
            line.append(Span(path[-1], start, count))
            start += count
        if any(span.text for span in line):
            lines.append(line)
    return lines, [parts[-1] for parts in labels]
