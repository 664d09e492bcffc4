"""Resolve the argument `group=` to a code for each fitted row."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ...analysis.mixed.unit_likelihood import is_nested
from ...arrays import Array
from ...design.data.frames import select_columns
from ...design.data.variables import read_variable
from ...design.groups import encode_strata
from ...design.latent_terms import GroupSpec
from ...errors import DataError, InputError, format_rows
from ...inference.latent import GroupTerm
from ...names import normalize_name
from ..state import FitState


class Grouping(NamedTuple):
    name: str
    codes: Array
    """Each fitted row's index in `levels`."""
    levels: pd.Index


def list_group_terms(state: FitState) -> list[tuple[GroupSpec, GroupTerm]]:
    """In formula order."""
    pairs = zip(state.latent.specs, state.latent.terms, strict=True) if state.latent else ()
    return [(s, t) for s, t in pairs if isinstance(s, GroupSpec) and isinstance(t, GroupTerm)]


def find_sets(state: FitState) -> Grouping:
    codes, levels = encode_strata(state.design.spec.evaluator, state.design.frame)
    return Grouping(levels.name, codes, levels)


def find_grouping(states: list[FitState], group: str) -> Grouping:
    """A grouping factor of any of these fits of the same rows, or else a column of their data."""
    if not isinstance(group, str):
        raise InputError(
            f"group must be the name of a grouping factor or a column; got {type(group).__name__}."
        )
    for state in states:
        state.require_memory("Leaving groups out")
        for spec, term in list_group_terms(state):
            if normalize_name(spec.group) == normalize_name(group):
                levels = pd.Index(spec.levels, name=spec.group, tupleize_cols=False)
                return Grouping(spec.group, term.codes, levels)
    if not states[0].matched:
        return _read_grouping(states[0], group)
    if normalize_name((sets := find_sets(states[0])).name) == normalize_name(group):
        return sets
    if not is_nested(sets.codes, (grouping := _read_grouping(states[0], group)).codes):
        raise DataError(
            f"The group column {group!r} varies within a set of {sets.name}, and a matched set can "
            "only be left out whole. Name a column that is constant within the sets."
        )
    return grouping


def _read_grouping(state: FitState, name: str) -> Grouping:
    frame = state.design.frame
    with state.call.explain_pruned_columns():
        column = select_columns(state.call.data, [name])[0][name]
    if frame.row_mask is not None:
        column = column[frame.row_mask]
    variable = read_variable(name, column, usage="identifier")
    if variable.missing is not None:
        raise DataError(
            f"The group column {name!r} has no value in "
            f"{format_rows(frame.labels, variable.missing)}. Fill them, or fit without those rows."
        )
    codes, levels = pd.factorize(variable.values, sort=True)
    if len(levels) < 2:
        raise DataError(
            f"The group column {name!r} has one level in the fitted rows, so leaving it out leaves "
            "no rows. Name a column with two or more levels."
        )
    return Grouping(name, codes, pd.Index(np.asarray(levels).tolist(), name=name))
