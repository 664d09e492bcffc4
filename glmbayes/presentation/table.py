"""The one table type that every result uses."""

import os
from collections.abc import Hashable, Iterator, Mapping, Sequence
from copy import copy
from pathlib import Path
from typing import Any, Self

import pandas as pd

from glmbayes.errors import check_choice, check_count
from glmbayes.presentation.html import write_html
from glmbayes.presentation.labels import Labeller, Labels
from glmbayes.presentation.latex import write_latex
from glmbayes.presentation.layout import FORMATS, Layout, build_layout
from glmbayes.presentation.numbers import format_number
from glmbayes.presentation.text import write_markdown, write_text
from glmbayes.presentation.word import check_size, save_document

__all__ = ["Table", "format_number"]

_MAX_DISPLAY_ROWS = 60
_PREVIEW_ROWS = 10


class Table:
    """A result that prints well, shows in a notebook, and exports to a report.

    Printing or displaying more than 60 rows shows the first and last few. The `to_*` methods
    write them all, and take `digits` and `labels` as `format` does.

    Args:
        frame: The numbers, unrounded.
        title: A heading.
        facts: Label and value pairs, listed above the table.
        notes: Sentences below the table.
        shown: What to print, if not all of `frame`. Any cell may hold text.
        formats: For each shown column, one of `"number"` (the default), `"estimate"`,
            `"spread"`, `"integer"`, `"probability"`, `"percent"` (of a fraction),
            `"hundredths"` and `"text"`. A row's estimates and spreads share their decimals, which
            show two or three digits of its smallest spread. Under several levels of headings, a
            key is either the whole tuple or its last part.
        digits: Decimals for numbers, estimates, spreads and probabilities. By default they are
            chosen from the values. Columns of integers never get any.
    """

    _digits: int | None = None
    _labeller = Labeller()

    def __init__(
        self,
        frame: pd.DataFrame,
        *,
        title: str = "",
        facts: Sequence[tuple[str, str]] = (),
        notes: Sequence[str] = (),
        shown: pd.DataFrame | None = None,
        formats: Mapping[Any, str] | None = None,
        digits: int | None = None,
    ) -> None:
        self._formats = dict(formats or {})
        for column, style in self._formats.items():
            check_choice(f"formats[{column!r}]", style, FORMATS)
        self._digits = check_digits(digits)
        # pandas copies on write, so shallow copies are independent and cost nothing.
        self._frame = frame.copy(deep=False)
        self._shown = self._frame if shown is None else shown.copy(deep=False)
        self.title = title
        self.facts = tuple(facts)
        self.notes = tuple(notes)

    def to_frame(self) -> pd.DataFrame:
        """A copy of every row and column, unrounded."""
        return self._frame.copy(deep=False)

    def format(self, digits: int | None = None, *, labels: Labels = None) -> Self:
        """A copy that prints differently. `to_frame()` keeps its names and its numbers.

        Args:
            digits: The number of decimals. By default they follow each row's uncertainty.
            labels: Text in place of the names of variables, levels, terms and coefficients, such
                as `{"lwt": "Weight, lb", "black": "Black"}`. Names that do not occur are ignored.
        """
        table = copy(self)
        table._digits = self._digits if digits is None else check_digits(digits)
        table._labeller = Labeller(self._labeller.labels | Labeller(labels).labels)
        return table

    def to_text(self, digits: int | None = None, *, labels: Labels = None) -> str:
        """Plain text, for a fixed-width font."""
        return write_text(self.format(digits, labels=labels)._layout())

    def to_markdown(self, digits: int | None = None, *, labels: Labels = None) -> str:
        """A Markdown pipe table."""
        return write_markdown(self.format(digits, labels=labels)._layout())

    def to_latex(self, digits: int | None = None, *, labels: Labels = None) -> str:
        """LaTeX that needs `booktabs`, and past 40 rows `longtable`. It is not a float."""
        return write_latex(self.format(digits, labels=labels)._layout())

    def to_html(self, digits: int | None = None, *, labels: Labels = None) -> str:
        """An HTML fragment that carries its own style, for light and dark pages."""
        return write_html(self.format(digits, labels=labels)._layout())

    def to_docx(
        self, path: str | os.PathLike[str], digits: int | None = None, *, labels: Labels = None
    ) -> Path:
        """Write a Word document, and return its path. If that fails, an earlier file is whole.

        It needs the extra `docx`. The limits are 10,000 rows and 63 columns.
        """
        check_size(*self._get_printed()._shown.shape)
        return save_document(path, self.format(digits, labels=labels)._layout())

    @property
    def loc(self) -> Any:
        """Look up values by label, as in `to_frame().loc`."""
        return self.to_frame().loc

    def __getitem__(self, column: object) -> Any:
        return self.to_frame()[column]

    def __iter__(self) -> Iterator[Hashable]:
        # Without this, `name in table` would try table[0], table[1], ...
        return iter(self.to_frame())

    def __repr__(self) -> str:
        return write_text(self._layout(brief=True))

    def _repr_html_(self) -> str:
        return write_html(self._layout(brief=True))

    def _repr_markdown_(self) -> str:
        return write_markdown(self._layout(brief=True))

    def _repr_latex_(self) -> str:
        return write_latex(self._layout(brief=True))

    def _get_printed(self) -> Table:
        """The table whose `shown` frame is printed, which a subclass may build on demand."""
        return self

    def _layout(self, *, brief: bool = False) -> Layout:
        printed = self._get_printed()
        is_preview = brief and len(printed._shown) > _MAX_DISPLAY_ROWS
        return build_layout(
            printed._shown,
            title=self.title,
            facts=self.facts,
            notes=self.notes,
            formats=printed._formats,
            digits=self._digits,
            labeller=self._labeller,
            preview_rows=_PREVIEW_ROWS if is_preview else None,
        )


def check_digits(digits: int | None) -> int | None:
    if digits is not None:
        check_count("digits", digits, 0, 17)
    return digits
