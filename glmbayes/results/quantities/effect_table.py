"""The table of effects, means or contrasts, whose draws are computed when they are read."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple, Self, Unpack

import numpy as np
import pandas as pd
from scipy import special

from ...arrays import Array
from ...errors import InputError
from ...names import Text
from ...presentation.labels import Labeller, Labels
from ...presentation.plots.canvas import escape_label, label_level, prepare_axes
from ...presentation.plots.estimates import compute_forest_size, draw_forest
from ...presentation.plots.text_layout import arrange_text
from ...presentation.table import Table, format_number
from ..inputs.types import Axes
from ..prediction import MAX_RETURNED_DRAWS
from ..tables import TableOptions, format_percent

MAX_STORED_DRAWS = 20_000_000
"""The limit on the draws of the means that a table keeps, from which its contrasts follow."""
MAX_PLOTTED_ROWS = 100
AXIS_TITLES = {
    "mean": "Adjusted {}",
    "difference": "Difference in the {}",
    "ratio": "Ratio of the {}",
    "exp_difference": "Ratio of the {}",
    "odds_ratio": "Odds ratio for {}",
}


def format_value(value: object) -> str:
    if isinstance(value, float):
        return format_number(value, 6)
    return str(value).removesuffix(" 00:00:00")


def format_contrast(kind: str, values: Sequence[str]) -> str:
    return (" - " if kind == "difference" else " / ").join(values)


class Subject(NamedTuple):
    """What a mean is of, in parts that can be labelled: "the probability of", "low = 1"."""

    phrase: str
    outcome: Text

    def describe(self, labeller: Labeller) -> str:
        return f"{self.phrase} {labeller.render(self.outcome)}"


class Estimand(NamedTuple):
    """A table row, or one for each outcome level. Arrays are (level, estimate and draws)."""

    label: str
    contrast: str | None
    variable: str
    values: tuple[str, ...]
    """The variable's value in `mean` and any in `reference`; none for a change of one unit."""
    mean: Array
    reference: Array | None = None
    """The mean that `mean` is compared with. Contrasts share these arrays."""

    def compute_values(self, kind: str) -> Array:
        if self.reference is None:
            return self.mean
        if kind == "exp_difference":
            return np.exp(self.mean - self.reference)
        if kind == "odds_ratio":
            return np.exp(special.logit(self.mean) - special.logit(self.reference))
        return self.mean / self.reference if kind == "ratio" else self.mean - self.reference


class Effects(Table):
    """What `marginal_effects`, `adjusted_means` and `pairwise_contrasts` return."""

    def __init__(
        self,
        frame: pd.DataFrame,
        estimands: Sequence[Estimand] | None,
        draw_indices: Array,
        kind: str,
        subject: Subject,
        level: float,
        heading: tuple[str, str],
        **options: Unpack[TableOptions],
    ) -> None:
        super().__init__(frame, **options)
        self._estimands, self._draw_indices, self._kind = estimands, draw_indices, kind
        self._subject, self._level, self._heading = subject, level, heading
        self.title = self._build_title()

    def _build_title(self) -> str:
        template, variable = self._heading
        subject = self._subject.describe(self._labeller)
        return f"{template.format(self._labeller.apply(variable))} {subject}"

    def format(self, digits: int | None = None, *, labels: Labels = None) -> Self:
        table = super().format(digits, labels=labels)
        if self.title == self._build_title():  # the user has not replaced it
            table.title = table._build_title()
        return table

    def _get_printed(self) -> Table:
        """With labels such as that of `smoke[1]`, which need the variable that a value is of."""
        if not self._labeller.labels or self._estimands is None:
            return self
        find_label, texts = partial(self._labeller.find_level_label, exact=True), []
        for each in self._estimands:
            values = [find_label(each.variable, value) or value for value in each.values]
            texts.append(format_contrast(self._kind, values) or each.contrast)
        shown, column = (
            self._shown.copy(),
            np.repeat(np.array(texts), len(self._shown) // len(texts)),
        )
        if "Contrast" in shown:
            shown["Contrast"] = column
        else:
            names, index = list(shown.index.names), shown.index.to_frame(index=False)
            index.isetitem(names.index(None), column)
            shown.index = pd.MultiIndex.from_frame(index, names=names)
        return Table(shown, formats=self._formats)

    @property
    def draws(self) -> pd.DataFrame:
        """Posterior draws, one to a row, with a column for each row of the table.

        Rows pair by their labels with those of the fit's `draws`. Each access builds a new frame.
        """
        frame, draw_count = self.to_frame(), len(self._draw_indices)
        if self._estimands is None or len(frame) * draw_count > MAX_RETURNED_DRAWS:
            raise InputError(
                f"This table has {len(frame):,} rows of {draw_count:,} draws. The limit of .draws "
                f"is {MAX_RETURNED_DRAWS:,} values, from means that have {MAX_STORED_DRAWS:,}. "
                "Request fewer values or groups."
            )
        values = np.empty((len(frame), draw_count))
        by_estimand = values.reshape(len(self._estimands), -1, draw_count)
        with np.errstate(all="ignore"):
            for rows, estimand in zip(by_estimand, self._estimands, strict=True):
                rows[:] = estimand.compute_values(self._kind)[:, 1:]
        values[frame["mean"].isna()] = np.nan
        return pd.DataFrame(values.T, self._draw_indices, frame.index, copy=False)

    def plot(
        self, *, labels: Labels = None, digits: int | None = None, ax: Axes | None = None
    ) -> Axes:
        """A forest plot of up to 100 rows, with their numbers. Ratios are on a log axis.

        Args:
            labels: As for `format`.
            digits: As for `format`.
            ax: The axes to draw on.
        """
        table, frame = self.format(digits, labels=labels), self.to_frame()
        if self._estimands is None or len(frame) > MAX_PLOTTED_ROWS:
            raise InputError(
                f"This table has {len(frame):,} rows, and plot() shows up to {MAX_PLOTTED_ROWS} "
                f"from {MAX_STORED_DRAWS:,} draws. Request fewer variables, values or groups."
            )
        parts = table._describe_rows(self._estimands)
        is_constant = parts.nunique() == 1
        title = ", ".join(parts.loc[0, is_constant]) if len(parts) > 1 else ""
        rows = _add_headings(parts.loc[:, ~is_constant] if title else parts, frame)
        ax = prepare_axes(ax, compute_forest_size(len(rows), max(map(len, rows.index))))
        subject = self._subject.describe(table._labeller).removeprefix("the ")
        subject = subject.removeprefix("probability of " * (self._kind == "odds_ratio"))
        series = {f"Median and {format_percent(self._level)} interval": rows}
        null = {"mean": None, "difference": 0}.get(self._kind, 1)
        draw_forest(ax, series, null, AXIS_TITLES[self._kind].format(subject), table._digits)
        ax.set_title(escape_label(title), loc="left")
        arrange_text(ax)
        return ax

    def _describe_rows(self, estimands: Sequence[Estimand]) -> pd.DataFrame:
        """Text for each row: a column for each `by`, the variable, its values and any outcome."""
        index, labeller, rows = self._frame.index, self._labeller, []
        for i, keys in enumerate(index.to_frame().itertuples(index=False)):
            estimand, row = estimands[i * len(estimands) // len(index)], []
            for name, key in zip(index.names, keys, strict=True):
                if name is None:
                    values = [label_level(labeller, estimand.variable, v) for v in estimand.values]
                    row += [labeller.apply(estimand.variable), " vs ".join(values) or "per unit"]
                else:
                    value = label_level(labeller, str(name), format_value(key))
                    row.append(f"{labeller.apply(str(name))} = {value}")
            rows.append(row)
        return pd.DataFrame(rows)


def _add_headings(parts: pd.DataFrame, frame: pd.DataFrame) -> pd.DataFrame:
    """The forest's rows. Those that share their first part are listed under it."""
    values, rows = frame[["median", "lower", "upper"]].to_numpy(), list[tuple[object, ...]]()
    for heading, group in groupby(zip(parts.to_numpy(), values, strict=True), lambda x: x[0][0]):
        members = list(group)
        has_heading = len(members) > 1 and parts.shape[1] > 1
        rows += [(f"{heading}:", np.nan, np.nan, np.nan)] * has_heading
        rows += [(", ".join(texts[has_heading:]), *numbers) for texts, numbers in members]
    return pd.DataFrame(rows).set_index(0)
