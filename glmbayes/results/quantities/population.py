"""The rows that an effect is averaged over: the fitted rows or the user's, with their weights."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from ...analysis.effects import Averages
from ...analysis.mixed.predictor import Predictor
from ...arrays import Array
from ...design.data.frames import align_values, is_dask, select_columns
from ...design.data.model_frame import DroppedRows, ModelFrame, check_not_empty, get_display_name
from ...design.data.variables import Variable, read_variable
from ...design.outcome import read_in_range
from ...design.scenarios import assign_values
from ...errors import DataError, InputError, UnsupportedError, format_list, format_rows
from ...priors.rows import NON_NEGATIVE
from ..inputs.types import Column, DataFrameLike
from ..state import FitState

MAX_GROUPS = 1000


@dataclass(frozen=True)
class Population:
    """The arguments that select, weight and group the rows."""

    by: Sequence[str] = ()
    fixed: Mapping[str, object] = field(default_factory=dict)
    data: DataFrameLike = None
    weights: Column = None

    def read_frame(self, state: FitState, assigned: Sequence[str], with_groups: bool) -> ModelFrame:
        """`data` needs no column for a variable that is `fixed`, or `assigned` in every mean."""
        if self.data is None:
            return state.design.frame
        if is_dask(self.data):
            raise UnsupportedError("data= must be in memory. Pass data.compute(), or a sample.")
        spec, fitted = state.design.spec, state.design.frame.variables
        needed = {*self.by, self.weights} if isinstance(self.weights, str) else {*self.by}
        unread = {*assigned, *self.fixed} - needed
        names = [name for name in spec.list_variables(False, with_groups) if name not in unread]
        if arrays := [get_display_name(name) for name in names if get_display_name(name) != name]:
            raise InputError(
                f"The model was fitted with an array as {arrays[0]}, which data= cannot supply. "
                f"Fit it with a column's name as {arrays[0]}=."
            )
        frame = spec.schema.read_frame(self.data, names, {}, state.call.missing)
        check_not_empty(len(frame.labels), frame.dropped)
        first_row = np.zeros(len(frame.labels), np.intp)
        placeholders = {name: fitted[name].take(first_row) for name in unread}
        return replace(frame, variables=placeholders | frame.variables)

    def _read_column(
        self, state: FitState, frame: ModelFrame, role: str, column: Column
    ) -> Variable:
        """A column of the table, or an array as long as the table, in the rows of `frame`."""
        if not isinstance(column, str):
            name, values = role, align_values(column, frame.all_labels, role)
        elif column in frame.variables:
            return frame.variables[column]
        elif self.data is None:
            with state.call.explain_pruned_columns():
                name, values = column, select_columns(state.call.data, [column])[0][column]
        else:
            name, values = column, select_columns(self.data, [column])[0][column]
        variable = read_variable(name, values if frame.row_mask is None else values[frame.row_mask])
        if variable.missing is not None:
            raise DataError(
                f"{role}={repr(column) * isinstance(column, str)} is missing in "
                f"{format_rows(frame.labels, variable.missing)}. Fill or remove those rows."
            )
        return variable

    def replaces_exposure(self, state: FitState) -> bool:
        spec = state.design.spec
        names = {spec.roles.get("exposure"), spec.roles.get("offset")}
        names |= {*spec.formula.find_variables(spec.formula.offsets)}
        return np.ndim(state.design.arrays.rows.exposure) > 0 and not names.isdisjoint(self.fixed)

    def _compute_weights(self, state: FitState, frame: ModelFrame) -> Array:
        if self.weights is not None:
            variable = self._read_column(state, frame, "weights", self.weights)
            weights = read_in_range("weights", variable, NON_NEGATIVE, frame.labels)
            if not weights.any():
                raise DataError("weights is zero in every row; at least one must be positive.")
            return weights / weights.max()
        rows, row_count = state.design.arrays.rows, len(frame.labels)
        # Trials are observations, so grouped and single rows give one answer.
        counts = rows.copies * (1.0 if state.family.weights_are_precisions else rows.weight)
        if self.data is not None:
            if np.ptp(counts) > 0 or self.replaces_exposure(state):
                raise InputError(
                    "The fitted rows count by their weights, trials or exposure, so data= needs "
                    "weights=. Name a column of data, or pass weights=1 to count each row once."
                )
            return np.ones(row_count)
        if self.replaces_exposure(state):
            # A row whose exposure is replaced is still weighted by its own person-time.
            variables = assign_values(frame.variables, self.fixed, row_count)
            exposure = state.design.spec.build_arrays(variables, frame.labels).rows.exposure
            counts = counts * (rows.exposure / exposure)
        return np.broadcast_to(counts, row_count)

    def generate_averages(
        self, state: FitState, frame: ModelFrame, predictor: Predictor
    ) -> Iterator[tuple[tuple[object, ...], Averages]]:
        """For each group that has any weight, its values of `by` and the averages over its rows."""
        weights = self._compute_weights(state, frame)
        columns = {name: self._read_column(state, frame, "by", name).values for name in self.by}
        groups: dict[tuple[object, ...], Array | None] = {(): None}
        if columns:
            grouped = pd.DataFrame(columns)[weights > 0].groupby(list(columns), observed=True)
            if grouped.ngroups > MAX_GROUPS:
                raise InputError(
                    f"by= makes {grouped.ngroups:,} groups; the limit is {MAX_GROUPS:,}."
                )
            groups = {key: rows.index.to_numpy() for key, rows in grouped}
        elif not weights.all():
            groups = {(): np.flatnonzero(weights)}
        names = state.design.spec.list_variables(False, predictor.uses_groups)
        for key, indices in groups.items():
            selection = slice(None) if indices is None else indices
            labels, own = frame.labels[selection], weights[selection]
            variables = {name: frame.variables[name].take(indices) for name in names}
            fixed = {name: value for name, value in self.fixed.items() if name in variables}
            variables = assign_values(variables, fixed, len(labels))
            yield key, Averages(state.design, predictor, variables, labels, own / own.sum())

    def describe_rows(self, state: FitState, dropped: DroppedRows) -> str:
        rows = "fitted rows" if self.data is None else "rows of data="
        text = f"Averaged over the {rows}" + " in each group" * bool(self.by)
        if self.data is not None and dropped.total:
            text += f" (less {dropped.total:,} with missing {format_list(dropped.columns)})"
        if isinstance(self.weights, str):
            return f"{text}, weighted by {self.weights}"
        if self.weights is not None:
            return text + ", with the given weights" * (np.ndim(self.weights) > 0)
        if self.data is None and "sampling_weights" in state.design.spec.roles:
            text += " with their sampling weights"
        return text + " in proportion to their exposure" * self.replaces_exposure(state)
