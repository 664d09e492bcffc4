"""The influence of each group on the posterior, or of each row if a latent model has no groups."""

from typing import Unpack

import numpy as np
import pandas as pd

from ...analysis.leave_out import MAX_PARETO_K
from ...analysis.mixed.cross_validation import compute_influence
from ...analysis.sandwich import compute_sandwich_influence
from ...errors import format_list
from ...names import Name, Text
from ...presentation.table import Table, format_number
from ..estimates import compute_normal_limit_sd
from ..sandwich import find_units, name_unit
from ..state import FitState, computation, get_exact, memoize
from ..tables import TableOptions
from .components import RESIDUAL_SD, get_component_draws
from .grouping import find_grouping, find_sets, list_group_terms

SHOWN_COUNT_RANGE = (5, 15)  # of units; between these, every flagged one is printed
MIN_JOINT_CHANGE = 0.5  # in posterior sds; with many units, Cook's 4 / n flags trivial changes
MAX_DFBETAS = 1.0  # the usual 2 / sqrt(n) is passed by chance when there are many parameters
_HEADINGS = {
    "verdict": ("", "Verdict"),
    "cooks_d": ("Coefficients", "Cook's D"),
    "coefficient": ("Coefficients", "Largest"),
    "coefficient_dfbetas": ("Coefficients", "In SDs"),
    "component": ("Variance components", "Largest"),
    "component_dfbetas": ("Variance components", "In SDs"),
    "kl": ("", "KL"),
    "pareto_k": ("", "Pareto k"),
}


class GroupInfluence(Table):
    """What `influence` returns by group, and for any model with group terms, smooths or `Ridge()`.

    `to_frame()` has a row for each group, with the columns `cooks_d` (of the fixed coefficients),
    the `coefficient` and variance `component` that move most, their `coefficient_dfbetas` and
    `component_dfbetas`, the divergence `kl`, `pareto_k` and the flag `influential`.

    Attributes:
        influence_function: For each group, the posterior mean of each coefficient and variance
            component less that without the group (DFBETA).
        dfbetas: The same in posterior standard deviations.
    """

    def __init__(
        self,
        frame: pd.DataFrame,
        changes: pd.DataFrame,
        dfbetas: pd.DataFrame,
        **options: Unpack[TableOptions],
    ) -> None:
        super().__init__(frame, **options)
        self.influence_function, self.dfbetas = changes, dfbetas


def _draw_parameters(state: FitState) -> pd.DataFrame:
    """The coefficients and then any variance components, paired with the effects' draws."""
    model, latent = state.model, state.latent
    theta = latent.joint.theta if latent else state.estimation.posterior.points
    coefficients = pd.DataFrame(model.compute_coefficients(theta).T, columns=model.names)
    if not latent:
        return coefficients
    parameters = latent.result.effect_parameters
    values = np.hstack([*map(latent.select_draws, (*parameters.sds, *parameters.correlations))])
    components = pd.DataFrame(values, columns=latent.component_labels)
    if state.family.linear_normal:
        components[RESIDUAL_SD] = np.exp(theta[:, -1] / 2)
    return pd.concat([coefficients, components[get_component_draws(latent).columns]], axis=1)


def _find_largest(name: str, dfbetas: pd.DataFrame) -> dict[str, object]:
    if dfbetas.empty:
        return {}
    values = dfbetas.to_numpy()
    indices = np.abs(values).argmax(1)
    largest = values[np.arange(len(values)), indices]
    return {
        name: dfbetas.columns[indices].where(~np.isnan(largest), ""),
        f"{name}_dfbetas": largest,
    }


@memoize
@computation("Influence")
def _measure_units(state: FitState, group: str | None) -> tuple[pd.DataFrame, ...]:
    """The measures, the changes and the dfbetas; by row if `group` is None."""
    if state.sandwich:
        units, labels = find_units(state, find_grouping([state], group) if group else None)
        values, distances = compute_sandwich_influence(state.sandwich, units)
        changes = pd.DataFrame(values, labels, state.model.names)
        dfbetas = changes / compute_normal_limit_sd(state)
        measures = {"cooks_d": distances, **_find_largest("coefficient", dfbetas)}
        return pd.DataFrame(measures, labels), changes, dfbetas
    codes, labels = None, state.design.arrays.labels
    if group is not None:
        _, codes, labels = find_grouping([state], group)
    parameters, count = _draw_parameters(state), len(state.model.names)
    influence = compute_influence(state.estimation, codes, parameters.to_numpy(), count)
    changes = pd.DataFrame(influence.changes.T, labels, parameters.columns)
    dfbetas = changes / parameters.std().to_numpy()
    columns = {
        "cooks_d": influence.cooks_distance,
        **_find_largest("coefficient", dfbetas.iloc[:, :count]),
        **_find_largest("component", dfbetas.iloc[:, count:]),
        "kl": influence.kl,
        "pareto_k": influence.pareto_k,
    }
    return pd.DataFrame(columns, labels), changes, dfbetas


def build_group_influence(state: FitState, group: str | None) -> GroupInfluence:
    """By default by the first grouping factor, or by row if there is none."""
    notes: list[str] = []
    factors = list(dict.fromkeys(spec.group for spec, _ in list_group_terms(state)))
    if group is None and factors:
        group = factors[0]
        choice = "the only" if len(factors) == 1 else "the first"
        notes.append(
            Text(Name(group), f" is {choice} grouping factor. To delete other groups, pass group=.")
        )
    if group is None and state.matched:
        group = find_sets(state).name
    frame, changes, dfbetas = (each.copy() for each in _measure_units(get_exact(state), group))
    unit = "row" if group is None else "group"
    if state.sandwich:
        unit = unit if group else name_unit(state.sandwich)
        notes.append("Changes are by one Newton step from the mode, and SDs are the sandwich's.")
        if len(undefined := frame.index[frame["cooks_d"].isna()]):
            notes.append(f"NaN for {format_list(undefined)}: each dominates some coefficient.")
    max_distance = max(4 / len(frame), MIN_JOINT_CHANGE**2 / len(state.model.names))
    frame["influential"] = ~(frame["cooks_d"] <= max_distance) | (
        dfbetas.abs().max(axis=1) > MAX_DFBETAS
    )
    is_unreliable = frame.get("pareto_k", 0 * frame["cooks_d"]) > MAX_PARETO_K
    verdicts = np.select([frame["influential"], is_unreliable], ["influential", "uncertain"], "")
    order = np.lexsort([-frame["cooks_d"].to_numpy(), verdicts == ""])
    ranked = frame.assign(verdict=verdicts).iloc[order]
    flagged = ranked.index[ranked["influential"]]
    verdict = f"No {unit} is influential"
    if len(flagged):
        verdict = f"Influential: {format_list(flagged)}, of {len(frame):,} {unit}s"
    notes[:0] = [
        f"{verdict}.",
        f"Deleting an influential {unit} gives a Cook's distance over "
        f"{format_number(max_distance)}, or moves a posterior mean by over "
        f"{MAX_DFBETAS:g} SD. A change is the estimate less that without the {unit}.",
    ]
    if is_unreliable.any():
        notes.append(
            f"Pareto k is over {MAX_PARETO_K} for {format_list(frame.index[is_unreliable])}, whose "
            "changes are unreliable, though probably large. Refit without each to measure them."
        )
    headings = {key: heading for key, heading in _HEADINGS.items() if key in ranked}
    shown = ranked[list(headings)].head(np.clip(np.sum(verdicts != ""), *SHOWN_COUNT_RANGE))
    formats = {"Verdict": "text"}
    return GroupInfluence(
        frame,
        changes,
        dfbetas,
        title=Text("Influence on the exact posterior, by ", Name(group) if group else unit),
        notes=notes,
        shown=shown.set_axis(pd.MultiIndex.from_tuples(headings.values()), axis=1),
        formats=formats | dict.fromkeys(("Cook's D", "In SDs", "KL", "Pareto k"), "hundredths"),
    )
