"""Tables of variance components, group effects and intraclass correlations."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ...analysis.mixed.icc import compute_group_variances, compute_residual_variance
from ...analysis.mixed.predictor import build_predictor
from ...arrays import Array
from ...design.latent_terms import GroupSpec
from ...errors import UnsupportedError, check_choice, check_level
from ...inference.intervals import compute_equal_tailed, compute_hpd
from ...inference.latent.components import list_correlation_labels
from ...inference.latent.estimation import LatentEstimation
from ...model.layout import DISPERSION
from ...names import Name, Text
from ..state import FitState, computation
from ..tables import DrawsTable, build_estimate_headings
from .description import describe_variance_priors

RESIDUAL_SD = "sd(Residual)"
ALL_GROUPS = "All groups"
SHOWN_COLUMNS = ["median", "sd", "lower", "upper"]


class GroupEffects(NamedTuple):
    """The effects of one grouping factor, from all of its terms."""

    levels: pd.Index
    components: list[str]
    draws: Array
    """(draw, level, component)."""
    means: Array
    """(level, component), over every transition of the chains."""
    sds: Array


def require_latent(state: FitState, operation: str) -> LatentEstimation:
    if not state.latent:
        raise UnsupportedError(
            f"{operation} needs a group term such as (1 | g), a smooth or Ridge(), and "
            f"{state.formula} has none."
        )
    return state.latent


def require_groups(state: FitState, operation: str) -> LatentEstimation:
    if not (state.latent and any(isinstance(spec, GroupSpec) for spec in state.latent.specs)):
        raise UnsupportedError(
            f"{operation} needs a group term such as (1 | g), and {state.formula} has none."
        )
    return state.latent


def get_component_draws(latent: LatentEstimation) -> pd.DataFrame:
    """Each term's sds and correlations, then any residual sd. Rows pair with the fit's draws."""
    parameters, sd_labels = latent.result.parameters, (each.label for each in latent.priors.sds)
    correlation_labels = [*map(list_correlation_labels, latent.specs), []]  # a ridge has none
    columns: dict[str, Array] = {}
    for sds, correlations, labels in zip(
        parameters.sds, parameters.correlations, correlation_labels, strict=False
    ):
        columns |= {next(sd_labels): draws for draws in latent.select_draws(sds).T}
        columns |= zip(labels, latent.select_draws(correlations).T, strict=True)
    if latent.model.family.linear_normal:
        variances = latent.model.layout.extract(DISPERSION, latent.posterior.points)
        columns[RESIDUAL_SD] = np.sqrt(variances[:, 0])
    return pd.DataFrame(columns)


def summarize_draws(draws: pd.DataFrame, level: float, kind: str = "equal-tailed") -> pd.DataFrame:
    """A row for each column of `draws`."""
    check_level(level)
    values = draws.to_numpy().T
    lower, upper = (compute_hpd if kind == "hpd" else compute_equal_tailed)(values, level).T
    columns = {"mean": values.mean(1), "median": np.median(values, 1), "sd": values.std(1, ddof=1)}
    return pd.DataFrame(columns | {"lower": lower, "upper": upper}, draws.columns)


def _build_table(
    frame: pd.DataFrame, draws: pd.DataFrame, level: float, title: str, notes: list[str]
) -> DrawsTable:
    headings, formats = build_estimate_headings(level)
    shown = frame[SHOWN_COLUMNS].rename(columns=headings)
    shown = shown.rename_axis([name and str(name).capitalize() for name in shown.index.names])
    return DrawsTable(frame, draws, title=title, notes=notes, shown=shown, formats=formats)


def describe_scale(state: FitState) -> str:
    name = state.family.link.name
    return "on the outcome's scale" if name == "identity" else f"on the {name} scale"


@computation("Summarising", reads_rows=False)
def build_variance_components(state: FitState, level: float) -> DrawsTable:
    latent = require_latent(state, "variance_components()")
    draws, sampler = get_component_draws(latent), latent.result.sampler
    labels = [RESIDUAL_SD] * state.family.linear_normal + latent.component_labels
    ess = np.minimum(sampler.bulk_ess[-len(labels) :], latent.max_ess)
    diagnostics = pd.DataFrame({"rhat": sampler.rhat[-len(labels) :], "ess": ess}, labels)
    priors = "; ".join(text for _, text in describe_variance_priors(latent))
    notes = [f"Standard deviations are {describe_scale(state)}. Priors: {priors}."]
    frame = summarize_draws(draws, level).join(diagnostics)
    return _build_table(frame, draws, level, "Variance components", notes)


def collect_group_effects(latent: LatentEstimation, group: str | None) -> dict[str, GroupEffects]:
    """By grouping factor, in formula order; or for `group` alone."""
    terms: dict[str, dict[int, GroupSpec]] = {}
    for index, spec in enumerate(latent.specs):
        if isinstance(spec, GroupSpec):
            terms.setdefault(spec.group, {})[index] = spec
    if group is not None:
        check_choice("group", group, terms)
        terms = {group: terms[group]}
    sources = latent.joint.effects, latent.result.effect_means, latent.result.effect_sds
    return {
        name: GroupEffects(
            pd.Index(next(iter(specs.values())).levels, tupleize_cols=False),
            [component for spec in specs.values() for component in spec.components],
            *(np.concatenate([source[index] for index in specs], axis=-1) for source in sources),
        )
        for name, specs in terms.items()
    }


def _build_effect_index(effects: dict[str, GroupEffects]) -> pd.MultiIndex:
    """Each grouping factor keeps its own labels, in their own order."""
    labels = [
        (name, component, level)
        for name, each in effects.items()
        for component in each.components
        for level in each.levels
    ]
    codes, levels = zip(
        *(
            pd.factorize(pd.Index(column, tupleize_cols=False))
            for column in zip(*labels, strict=True)
        ),
        strict=True,
    )
    return pd.MultiIndex(levels, codes, names=["group", "component", "level"])


@computation("Summarising", reads_rows=False)
def build_random_effects(state: FitState, group: str | None, level: float) -> DrawsTable:
    latent = require_groups(state, "random_effects()")
    effects = collect_group_effects(latent, group)
    index = _build_effect_index(effects)
    values = np.hstack([each.draws.mT.reshape(len(each.draws), -1) for each in effects.values()])
    columns = index if group is None else index.droplevel(0)
    draws = pd.DataFrame(
        values, build_predictor(latent, latent=()).draw_indices, columns, copy=False
    )
    frame = summarize_draws(draws, level).astype(float)
    frame["mean"] = np.concatenate([each.means.T.ravel() for each in effects.values()], dtype=float)
    frame["sd"] = np.concatenate([each.sds.T.ravel() for each in effects.values()], dtype=float)
    notes = [f"Deviations from the fixed coefficients, {describe_scale(state)}."]
    if len(draws) < latent.draw_count:
        notes.append(
            f"To limit memory, medians and intervals are from {len(draws):,} of the "
            f"{latent.draw_count:,} draws. Means and SDs are from all of them."
        )
    title = Text("Group effects of ", Name(group)) if group else "Group effects"
    return _build_table(frame, draws, level, title, notes)


@computation("Summarising")
def build_icc(state: FitState, level: float) -> DrawsTable:
    latent = require_groups(state, "icc()")
    variances = pd.DataFrame(compute_group_variances(latent))
    residual, definition = compute_residual_variance(latent)
    between = variances.sum(axis=1)
    if variances.shape[1] > 1:
        variances.insert(variances.shape[1], ALL_GROUPS, between, allow_duplicates=True)
    draws = variances.div(between + residual, axis=0)
    notes = [
        "Each grouping factor's variance over the sum of all group variances and the residual "
        f"variance, {describe_scale(state)}. The residual variance is {definition}."
    ]
    if any(isinstance(s, GroupSpec) and s.components != ("Intercept",) for s in latent.specs):
        notes.append("With random slopes the variance differs by row; this uses its average.")
    return _build_table(
        summarize_draws(draws, level), draws, level, "Intraclass correlation", notes
    )
