"""The layout of a publication's regression table: sections, terms and their levels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from .escape import sanitize_text
from .labels import Labeller, strip_factor_call
from .layout import Cell, Layout
from .table import Table

_TIMES = " \N{MULTIPLICATION SIGN} "


class RowName(NamedTuple):
    section: str
    factors: tuple[str, ...] = ()
    """The term's. Without any, the row is the section's heading."""
    levels: tuple[str | None, ...] = ()
    """For each factor; None for a number. Without any, the row is the term's heading."""
    is_auxiliary: bool = False
    """Whether its section follows those of the linear predictors."""


class RegressionTable(Table):
    """What `regression_table` returns. It always prints every row."""

    def __init__(
        self,
        frame: pd.DataFrame,
        rows: Mapping[RowName, str],
        columns: Mapping[tuple[str, str], Mapping[RowName, object]],
        title: str,
        notes: Sequence[str] = (),
        formats: Mapping[str, str] | None = None,
    ) -> None:
        """`rows` has any column of the design for each row, and `columns` have two headings."""
        self._rows = _insert_headings(rows)
        cells = {key: [*map(column.get, self._rows)] for key, column in columns.items()}
        shown = pd.DataFrame(cells, dtype=object).rename_axis("Variable")
        shown = shown.rename_axis(columns=["model", None]) if cells else shown
        super().__init__(frame, title=title, notes=notes, shown=shown, formats=formats)

    def _layout(self, *, brief: bool = False) -> Layout:
        layout = super()._layout()
        cells = (_build_label(self._labeller, *name) for name in self._rows.items())
        rows = [[cell, *row[1:]] for cell, row in zip(cells, layout.rows, strict=True)]
        return replace(layout, rows=rows)


def _insert_headings(rows: Mapping[RowName, str]) -> dict[RowName, str]:
    """The rows by section and by term, each after its heading."""
    sections: dict[str, dict[RowName, dict[RowName, str]]] = {"": {}}
    for name in sorted(rows, key=lambda name: name.is_auxiliary):
        section, term = name._replace(factors=(), levels=()), name._replace(levels=())
        terms = sections.setdefault(name.section, {section: {section: ""}})
        terms.setdefault(term, {term: ""})[name] = rows[name]
    groups = (group for terms in sections.values() for group in terms.values())
    return {name: column for group in groups for name, column in group.items()}


def _build_label(labeller: Labeller, name: RowName, column: str) -> Cell:
    if not name.factors:
        return Cell(sanitize_text(labeller.apply(name.section)), is_bold=True, is_section=True)
    term = ":".join(name.factors)
    parts = [
        strip_factor_call(label) if (label := labeller.apply(factor)) == factor else label
        for factor in name.factors
    ]
    for i, (factor, level) in enumerate(zip(name.factors, name.levels, strict=False)):
        if level is not None:
            parts[i] = labeller.find_level_label(factor, level) or level
    # A 0/1 variable's column has its term's name, whose label belongs to the heading.
    key = term if not name.levels else column if column != term else ""
    whole_label = labeller.get_label(key) if key else None
    indent = bool(name.section) + bool(name.levels)
    return Cell(sanitize_text(whole_label or _TIMES.join(parts)), indent=indent)
