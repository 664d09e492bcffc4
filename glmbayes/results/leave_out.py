"""Leave-one-out cross-validation, WAIC, and the divergence on deleting each row."""

from collections.abc import Sequence

import pandas as pd

from ..analysis import leave_out
from ..analysis.leave_out import MAX_PARETO_K, MAX_WAIC_PENALTY
from ..analysis.mixed import cross_validation
from ..arrays import Array
from ..errors import format_list, format_rows
from ..names import Name, Text, format_names
from ..presentation.table import Table
from .mixed.grouping import Grouping, find_grouping, find_sets, list_group_terms
from .sandwich import cross_validate_units, name_unit
from .state import FitState, computation, get_exact, memoize
from .tables import PredictiveAccuracy

SHOWN_DIVERGENCE_COUNT = 8


def describe_exact_only(state: FitState) -> list[str]:
    return [] if state.is_exact else ["This is for the exact posterior, not the closed form."]


@memoize
@computation("Leaving rows out")
def get_pointwise(state: FitState) -> pd.DataFrame:
    state.require_memory("Leaving each row out")
    if state.sandwich:
        return cross_validate_units(state)
    if state.matched:
        return compute_group_pointwise(state, find_sets(state))
    if state.latent:
        rows = cross_validation.compute_row_pointwise(state.latent)
        return rows.set_axis(state.design.arrays.labels)
    return leave_out.compute_pointwise(get_exact(state).estimation)


@memoize
@computation("Refitting")
def get_refitted_pointwise(state: FitState) -> pd.DataFrame:
    rows = get_pointwise(state)
    if state.matched or state.sandwich:  # neither is refitted
        return rows
    if state.latent:
        with state.computing("Integrating"):
            return cross_validation.integrate_unreliable_rows(state.latent, rows)
    return leave_out.refit_unreliable_rows(get_exact(state).estimation, rows)


@computation("Leaving groups out")
def compute_group_pointwise(state: FitState, grouping: Grouping) -> pd.DataFrame:
    if state.sandwich:
        return cross_validate_units(state, grouping)
    groups = cross_validation.compute_group_pointwise(get_exact(state).estimation, grouping.codes)
    return groups.set_axis(grouping.levels)


def _format_units(units: pd.DataFrame, mask: Array, group: str | None) -> str:
    if group is None:
        return format_rows(units.index, mask)
    return f"{group} {format_list(units.index[mask], int(mask.sum()))}"


def _describe_refits(units: pd.DataFrame, group: str | None = None) -> list[str]:
    notes, failed = [], units["elpd_loo"].isna().to_numpy()
    if (refitted := units["refitted"].to_numpy() & ~failed).any():
        listed = _format_units(units, refitted, group)
        notes.append(f"Refitted exactly, as the importance weights were unreliable: {listed}.")
    if failed.any():
        listed = _format_units(units, failed, group)
        notes.append(f"NaN for {listed}, without which the posterior is improper.")
    return notes


def describe_unreliable(units: pd.DataFrame, group: str | None, subject: str) -> list[str]:
    """For a model with latent terms or strata, which is never refitted."""
    mask = units["pareto_k"].to_numpy() > MAX_PARETO_K
    if not mask.any():
        return []
    listed = _format_units(units, mask, group)
    return [f"Pareto k is over {MAX_PARETO_K} for {listed}, so {subject} may be too high."]


def describe_target(states: Sequence[FitState], group: str | None) -> list[str]:
    """What is predicted from what, where groups make that a choice."""
    if group is not None:
        note = "All rows of a level of {} are predicted together, from the other levels."
        return [format_names(note, [group])]
    if sandwich := states[0].sandwich:
        return [f"Each {name_unit(sandwich)} is predicted from the others, by one Newton step."]
    if states[0].matched:
        return ["Each matched set is predicted as a whole, given its number of cases."]
    factors = [spec.group for state in states for spec, _ in list_group_terms(state)]
    return [
        "Each row is predicted given the other rows of its groups. For the prediction of a new "
        f"group, pass group={factor!r} to loo() or compare()."
        for factor in factors[:1]
    ]


def tabulate_divergences(state: FitState) -> Table:
    rows = get_refitted_pointwise(state)
    headings = {"kl": "Kullback-Leibler", "hellinger": "Hellinger", "l1": "L1"}
    shown = rows[list(headings)].nlargest(SHOWN_DIVERGENCE_COUNT, "kl").rename(columns=headings)
    title = f"Divergence of the exact posterior on deleting a row: the largest {len(shown)}"
    frame = rows[[*headings, "pareto_k", "refitted"]]
    return Table(frame, title=title, notes=_describe_refits(rows), shown=shown)


def select_accuracy(units: pd.DataFrame, criterion: str) -> pd.DataFrame:
    """Each unit's `elpd` and `p`, by `"loo"` or `"waic"`."""
    if criterion == "waic":
        return pd.DataFrame({"elpd": units["lppd"] - units["p_waic"], "p": units["p_waic"]})
    pointwise = units.filter(["pareto_k", "refitted", "integrated"])
    pointwise.insert(0, "elpd", units["elpd_loo"])
    pointwise.insert(1, "p", units["lppd"] - units["elpd_loo"])
    return pointwise


def _build_accuracy(
    state: FitState, name: str, units: pd.DataFrame, title: str, notes: list[str]
) -> PredictiveAccuracy:
    pointwise, copies = select_accuracy(units, name), units["copies"].to_numpy()
    totals = [leave_out.sum_with_se(pointwise[key].to_numpy(), copies) for key in ("elpd", "p")]
    frame = pd.DataFrame(totals, [f"elpd_{name}", f"p_{name}"], ["estimate", "se"])
    return PredictiveAccuracy(
        frame,
        pointwise,
        title=title,
        notes=[*notes, *describe_exact_only(state)],
        shown=frame.set_axis(["Estimate", "SE"], axis=1),
        formats={"Estimate": "estimate", "SE": "spread"},
    )


def compute_loo(state: FitState, group: str | None = None) -> PredictiveAccuracy:
    if group is None and state.matched:
        group = find_sets(state).name
    if group is None:
        unit, title, units = "row", "Leave-one-out cross-validation", get_refitted_pointwise(state)
    else:
        units = compute_group_pointwise(state, find_grouping([state], group))
        unit, title = "group", Text("Leave-one-group-out cross-validation, by ", Name(group))
    notes = describe_target([state], group)
    if state.sandwich:
        if count := units["elpd_loo"].isna().sum():
            notes.append(f"Left out, as each dominates some coefficient: {count:,}.")
    elif state.latent or state.matched:
        if count := int(units["integrated"].sum()) if "integrated" in units else 0:
            notes.append(f"Rows whose group's effects were integrated out: {count:,}.")
        unreliable = describe_unreliable(units, group, "elpd_loo")
        notes += unreliable or [f"Every Pareto k is at most {MAX_PARETO_K}."]
    else:
        notes += _describe_refits(units, group) or [f"No {unit} needed a refit."]
        notes += [f"The totals leave those {unit}s out."] * bool(units["elpd_loo"].isna().any())
    return _build_accuracy(state, "loo", units, title, notes)


def compute_waic(state: FitState) -> PredictiveAccuracy:
    state.require_no_sandwich("waic()", "Use loo().")
    rows = get_pointwise(state)
    count = int((rows["p_waic"] > MAX_WAIC_PENALTY).sum())
    note = (
        f"{'Sets' if state.matched else 'Rows'} whose p is over {MAX_WAIC_PENALTY}: {count:,}. "
        "WAIC is then optimistic, so prefer loo()."
    )
    notes = describe_target([state], None) + [note] * bool(count)
    return _build_accuracy(state, "waic", rows, "WAIC", notes)
