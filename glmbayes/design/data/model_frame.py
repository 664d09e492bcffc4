"""The variables of a model in the usable rows of one table, like R's model frame."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np
import pandas as pd

from ...arrays import Array
from ...errors import DataError, format_list, format_rows
from .frames import Table, align_values, select_columns
from .variables import Usage, Variable, VariableKind, read_variable

_TOTAL = re.compile(r"(?:grand )?totals?:?|sum|all|overall", re.IGNORECASE)


def name_array_argument(argument: str) -> str:
    """The variable name for an argument, such as `offset`, that was given as an array."""
    return f"<{argument}>"


def get_display_name(name: str) -> str:
    return name[1:-1] if name == name_array_argument(name[1:-1]) else name


@dataclass(frozen=True)
class DroppedRows:
    incomplete_count: int = 0
    zero_weight_count: int = 0
    columns: tuple[str, ...] = ()
    """The variables with missing values."""

    def __add__(self, other: DroppedRows) -> DroppedRows:
        return DroppedRows(
            self.incomplete_count + other.incomplete_count,
            self.zero_weight_count + other.zero_weight_count,
            tuple(dict.fromkeys(self.columns + other.columns)),
        )

    @property
    def total(self) -> int:
        return self.incomplete_count + self.zero_weight_count


def check_not_empty(row_count: int, dropped: DroppedRows) -> None:
    if row_count:
        return
    if dropped.incomplete_count:
        columns = format_list(dropped.columns)
        raise DataError(f"No complete rows remain: values are missing in {columns}.")
    raise DataError("Every row has zero weight." if dropped.total else "The data have no rows.")


@dataclass(frozen=True)
class ModelFrame:
    variables: dict[str, Variable]
    labels: pd.Index
    all_labels: pd.Index
    """The table's index, with the dropped rows."""
    row_mask: Array | None = None
    """Which of the table's rows remain, or None if all do."""
    dropped: DroppedRows = DroppedRows()

    def filter_rows(self, mask: Array, dropped: DroppedRows) -> ModelFrame:
        """The rows in `mask`. `dropped` accounts for the others."""
        row_mask = mask
        if self.row_mask is not None:
            row_mask = self.row_mask.copy()
            row_mask[self.row_mask] = mask
        indices = np.flatnonzero(mask)
        variables = {name: variable.take(indices) for name, variable in self.variables.items()}
        labels = self.labels[indices]
        return ModelFrame(variables, labels, self.all_labels, row_mask, self.dropped + dropped)

    def reject_total_row(self, outcome_name: str) -> None:
        """A spreadsheet's row of totals is a total in the outcome and in another variable."""
        if len(self.labels) < 4 or not _ends_in_total(self.variables[outcome_name]):
            return
        totals = [name for name, variable in self.variables.items() if _ends_in_total(variable)]
        if len(totals) > 1:
            raise DataError(
                f"The last row, {self.labels[-1]}, is the total of the rows above it in "
                f"{format_list(totals)}. Remove it, as with data.iloc[:-1]; if it is an "
                "observation, move it further up."
            )


@dataclass(frozen=True)
class Schema:
    """How to read each variable."""

    usages: Mapping[str, Usage]
    """A variable that is not listed is a plain term."""
    kinds: Mapping[str, VariableKind] = field(default_factory=dict)
    """As in the fitted data. The kind of a variable that is not listed is inferred."""

    def get_usage(self, name: str) -> Usage:
        return self.usages.get(name, "plain")

    def read_frame(
        self, data: Table, names: Sequence[str], arrays: Mapping[str, object], missing: str = "drop"
    ) -> ModelFrame:
        """The named variables in the complete rows. Those in `arrays` are not columns of `data`."""
        columns, labels = select_columns(data, [name for name in names if name not in arrays])
        for name in filter(arrays.__contains__, names):
            columns[name] = align_values(arrays[name], labels, get_display_name(name))
        variables = {
            name: read_variable(name, columns[name], self.kinds.get(name), self.get_usage(name))
            for name in names
        }
        if bounds := [name for name in names if self.get_usage(name) == "bound"]:
            variables |= _keep_open_bounds({name: variables[name] for name in bounds})
        frame = _drop_incomplete_rows(ModelFrame(variables, labels, labels), missing)
        for name, variable in frame.variables.items():  # in place, to free each narrow copy at once
            frame.variables[name] = variable.to_double(self.get_usage(name))
        return frame


def _keep_open_bounds(bounds: Mapping[str, Variable]) -> dict[str, Variable]:
    """The same variables, in which a row counts as missing only if it has no bound at all."""
    masks = [variable.missing for variable in bounds.values() if variable.missing is not None]
    is_missing = np.all(masks, axis=0) & (len(masks) == len(bounds))
    result = {}
    for name, variable in bounds.items():
        values = variable.values
        if variable.missing is not None and variable.kind.name == "number":
            values = np.where(variable.missing, np.nan, values)  # a nullable integer holds 0 there
        result[name] = replace(
            variable, values=values, missing=is_missing if is_missing.any() else None
        )
    return result


def _drop_incomplete_rows(frame: ModelFrame, missing: str) -> ModelFrame:
    masks = {
        get_display_name(name): variable.missing
        for name, variable in frame.variables.items()
        if variable.missing is not None
    }
    if not masks:
        return frame
    is_incomplete = reduce(np.logical_or, masks.values())
    if missing == "raise":
        raise DataError(
            f"{format_list(masks)} has missing values in "
            f'{format_rows(frame.labels, is_incomplete)}. Fill them, or use missing="drop".'
        )
    return frame.filter_rows(~is_incomplete, DroppedRows(int(is_incomplete.sum()), 0, tuple(masks)))


def _ends_in_total(variable: Variable) -> bool:
    values = variable.values
    if variable.kind.name == "label":
        return bool(_TOTAL.fullmatch(str(values[-1])))
    # A total is over twice every row. That excludes coincidence, and needs only the first rows.
    if variable.kind.name != "number" or values[-1] <= 2 * values[:-1][:100].max():
        return False
    with np.errstate(all="ignore"):
        return values[-1] > 0 and math.isclose(values[:-1].sum(), values[-1], rel_tol=1e-4)
