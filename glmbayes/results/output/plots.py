"""Plots of coefficients and checks. Each takes `ax=` and returns it."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from ...analysis import checks
from ...analysis.matched import compute_set_calibration
from ...arrays import Array
from ...errors import UnsupportedError, check_choice
from ...families.conditional import refuse_rows
from ...inference.intervals import compute_equal_tailed
from ...names import find_names
from ...presentation.labels import Labeller, Labels
from ...presentation.plots import canvas, estimates
from ...presentation.plots.canvas import create_panels, escape_label, label_level, prepare_axes
from ...presentation.plots.estimates import compute_forest_size
from ...presentation.plots.text_layout import arrange_text
from ...presentation.table import check_digits
from ..censored.survival import plot_survival
from ..effects import describe_mean
from ..estimates import compute_interval, get_draws
from ..glm_comparison import get_mle
from ..inputs.types import Axes, AxesGrid, Names
from ..mixed.components import build_random_effects, get_component_draws
from ..priors import get_prior_draws
from ..residuals import has_label_outcome
from ..state import FitState, computation, get_exact
from ..summary import tabulate_coefficients
from ..tables import format_percent
from .row_plots import plot_residuals

MAX_DENSITIES, MAX_INTERVALS = 24, 60
MAX_CHECK_ROWS = 20_000


def _find_coefficients(known: list[str], names: Names, default_count: int) -> list[int]:
    if names is None:
        return list(range(min(len(known), default_count)))
    return find_names(names, known, "{} is not a coefficient.")


def plot_posterior(
    state: FitState,
    names: Names,
    level: float,
    ax: AxesGrid,
    labels: Labels = None,
    prior_draws: Array | None = None,
) -> AxesGrid:
    labeller = Labeller(labels)
    known, draws, bounds = state.model.names, get_draws(state), compute_interval(state, level)
    if state.latent:
        components = get_component_draws(state.latent)
        known, draws = [*known, *components], np.vstack([draws, components.T])
        bounds = compute_equal_tailed(draws, level)
    indices = _find_coefficients(known, names, MAX_DENSITIES)
    subplots, ax = create_panels(ax, len(indices), 3, (3.0, 2.3) if len(indices) > 1 else (6.4, 4))
    for subplot, j in zip(subplots, indices, strict=True):
        prior = None if prior_draws is None else prior_draws[j]
        support = (-np.inf, np.inf)
        if j >= len(state.model.names):
            support = (-1, 1) if known[j].startswith("cor(") else (0, np.inf)
        name = labeller.apply(known[j])
        legend = f"{format_percent(level)} interval" if subplot is subplots[-1] else None
        estimates.draw_posterior_density(subplot, name, draws[j], bounds[j], prior, support, legend)
    arrange_text(*subplots)
    return ax


def plot_prior(
    state: FitState, names: Names, level: float, ax: AxesGrid, labels: Labels = None
) -> AxesGrid:
    prior_draws = state.model.compute_coefficients(get_prior_draws(state))
    return plot_posterior(get_exact(state), names, level, ax, labels, prior_draws)


def plot_forest(
    state: FitState,
    names: Names = None,
    mle: bool = True,
    exponentiate: bool = False,
    level: float = 0.95,
    ax: Axes | None = None,
    labels: Labels = None,
    digits: int | None = None,
) -> Axes:
    known, family = state.model.names, state.family
    mean_names = known[: len(family.coefficient_names(state.model.columns)) - family.n_ordered]
    ratios = [j for j, name in enumerate(mean_names) if name.rpartition(":")[2] != "Intercept"]
    indices = _find_coefficients(known, names, MAX_INTERVALS)
    if exponentiate and names is None:
        indices = ratios[:MAX_INTERVALS] or indices
    table = tabulate_coefficients(state, exponentiate, level)[["median", "lower", "upper"]]
    shown = table.iloc[indices].rename(Labeller(labels).apply)
    frames = {"Posterior median" if state.is_exact else "Closed form": shown}
    if mle and state.model.source.in_memory and not state.latent:
        centres, se, *_ = get_mle(state)
        z_scores = special.ndtri((1 + level) / 2) * np.array([0, -1, 1])
        values = centres[:, None] + np.outer(se, z_scores)
        frame = pd.DataFrame(np.exp(values) if exponentiate else values, table.index)
        frames["Maximum likelihood"] = frame.iloc[indices]
    quantity = "Exponentiated coefficient" if exponentiate else "Coefficient"
    if exponentiate and {*indices} <= {*ratios}:
        quantity = str(family.ratio_name).capitalize()
    label = f"{quantity}, with {format_percent(level)} interval"
    ax = prepare_axes(ax, compute_forest_size(len(shown), max(map(len, shown.index))))
    estimates.draw_forest(ax, frames, float(exponentiate), label, check_digits(digits))
    arrange_text(ax)
    return ax


def compute_caterpillar_height(level_count: int) -> float:
    """In inches."""
    return max(1.4 + 0.15 * level_count * (level_count <= estimates.MAX_LABELLED_LEVELS), 3.8)


def plot_random_effects(
    state: FitState, group: str | None, level: float, ax: AxesGrid, labels: Labels = None
) -> AxesGrid:
    labeller = Labeller(labels)
    frame = build_random_effects(state, group, level).to_frame()[["median", "lower", "upper"]]
    panels = []
    for name, effects in [(group, frame)] if group else frame.groupby("group", sort=False):
        order = None
        for component, rows_of_component in effects.groupby("component", sort=False):
            values = rows_of_component.set_axis(rows_of_component.index.get_level_values("level"))
            order = np.argsort(values["median"].to_numpy()) if order is None else order
            if len(values) <= estimates.MAX_LABELLED_LEVELS:
                values = values.rename(partial(label_level, labeller, str(name)))
            names = labeller.apply(str(component)), labeller.apply(str(name))
            panels.append((values.iloc[order], *names))
    height = max(compute_caterpillar_height(len(values)) for values, *_ in panels)
    subplots, ax = create_panels(ax, len(panels), 3, (6.4 if len(panels) == 1 else 3.6, height))
    for subplot, panel in zip(subplots, panels, strict=True):
        legend = f"Median and {format_percent(level)} interval" if subplot is subplots[-1] else None
        estimates.draw_caterpillar(subplot, *panel, legend)
    arrange_text(*subplots)
    return ax


@computation("Checking")
def plot_check(
    state: FitState, kind: str | None, ax: Axes | None = None, labels: Labels = None
) -> Axes:
    state.require_memory("A plot of the rows")
    state.require_no_sandwich("plot_check()", "Use check().")
    family, exact, is_label = state.family, get_exact(state), has_label_outcome(state)
    kind = kind or ("calibration" if is_label else "distribution")
    check_choice("kind", kind, ("distribution", "calibration", "residuals"))
    if kind == "residuals":
        return plot_residuals(exact, "quantile", ax, labels)
    if state.matched and kind == "distribution":
        refuse_rows('kind="distribution"', 'The numbers of cases are given; use "calibration".')
    labeller, outcome = Labeller(labels), state.outcome_label
    levels = [label_level(labeller, outcome, level) for level in family.levels]
    if state.design.arrays.rows.censoring:
        if kind == "distribution":
            return plot_survival(exact, None, 0.95, ax, labels)
        raise UnsupportedError(
            'kind="calibration" compares means, and a censored outcome has no observed mean. Use '
            'plot_survival(by=), or kind="residuals".'
        )
    block, ax = state.model.source.sample(MAX_CHECK_ROWS), prepare_axes(ax)
    if kind == "calibration":
        if state.matched:
            groups = [compute_set_calibration(state.matched)]
        else:
            groups = checks.compute_calibration(exact.estimation, block, is_label)
        title = "Observed in each tenth of the fitted values"
        subject = describe_mean(state, labeller).removeprefix("the ")
        estimates.draw_calibration(ax, groups, levels if family.categorical else [title], subject)
        arrange_text(ax, legend_title=title if family.categorical else None)
        return ax
    observed, replicates = checks.replicate_outcomes(exact.estimation, block, MAX_CHECK_ROWS)
    is_integer = family.discrete and not np.any(observed.weight != 1)
    estimates.draw_replicated_distribution(
        ax, labeller.apply(outcome), observed.y, replicates, is_integer, family.discrete
    )
    if family.categorical:
        canvas.set_categories(ax.xaxis, range(len(levels)), map(escape_label, levels))
    arrange_text(ax)
    return ax
