"""Plots with a point for each row. Each takes `ax=` and returns it."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from ...errors import check_choice, check_count, check_level
from ...families.conditional import refuse_rows
from ...presentation.labels import Labeller, Labels
from ...presentation.plots import canvas
from ...presentation.plots.canvas import BLUE, GREY, ORANGE, draw_points, find_largest, label_points
from ...presentation.plots.text_layout import arrange_text
from ...presentation.table import check_digits
from ..influence import get_measures, tabulate_measures
from ..inputs.types import Axes, AxesGrid
from ..leave_out import get_refitted_pointwise
from ..mixed.influence import build_group_influence
from ..mixed.random_effects import list_group_specs
from ..residuals import compute_quantile_residuals
from ..state import FitState
from ..tables import format_percent

MEASURES = {
    "gen_cooks_d": "Generalized Cook's distance",
    "cooks_d": "Cook's distance at the mode",
    "modified_cooks_d": "Modified Cook's distance",
    "leverage": "Leverage",
    "resid_epsilon": "Epsilon residual",
    "resid_chi": "Chi residual",
    "resid_standardized": "Standardized residual",
    "resid_studentized": "Studentized residual",
    "dffits": "DFFITS",
    "covratio": "COVRATIO",
    "andrews_pregibon": "Andrews-Pregibon",
    "hadi": "Hadi's measure",
}
ONE_STEP_MEASURES = {
    "gen_cooks_d": MEASURES["cooks_d"],
    "resid_epsilon": "Deviance residual",
    "resid_chi": "Pearson residual",
}
"""What those columns hold for a family without a closed form."""
COOKS_DISTANCES = ("gen_cooks_d", "cooks_d")
DIVERGENCES = {
    "kl": "Kullback-Leibler divergence",
    "hellinger": "Hellinger distance",
    "l1": "L1 distance",
}


def _name_measure(state: FitState, measure: str) -> str:
    names = MEASURES | DIVERGENCES | ({} if state.family.has_closed_form else ONE_STEP_MEASURES)
    return names[measure]


def _finish_axes(ax: Axes, labeller: Labeller, x_name: str, y_name: str) -> Axes:
    xlabel, ylabel = (canvas.escape_label(labeller.apply(name)) for name in (x_name, y_name))
    ax.set(xlabel=xlabel, ylabel=ylabel)
    arrange_text(ax)
    return ax


def _get_row_measures(state: FitState, level: float = 0.95) -> pd.DataFrame:
    state.require_memory("A plot of the rows")
    if state.matched:
        refuse_rows("A plot of residuals or leverages", "Use plot_check() and plot_influence().")
    check_level(level)
    return tabulate_measures(state, level)


def plot_residuals(
    state: FitState, kind: str, ax: Axes | None = None, labels: Labels = None
) -> Axes:
    check_choice("kind", kind, ("epsilon", "chi", "quantile"))
    state.require_memory("A plot of the rows")
    if kind == "quantile":
        residuals, name = compute_quantile_residuals(state), "Quantile residual"
    else:
        column = f"resid_{kind}"
        residuals, name = _get_row_measures(state)[column], _name_measure(state, column)
    residuals = residuals[np.isfinite(residuals.to_numpy())].sort_values()
    y, n, labeller = residuals.to_numpy(), len(residuals), Labeller(labels)
    x = special.ndtri((np.arange(n) + 0.5) / n)
    draw_points(ax := canvas.prepare_axes(ax), x, y, "Rows")
    if n:  # the line passes through the quartiles, which are known for quantile residuals
        q1, q3 = (-0.6745, 0.6745) if kind == "quantile" else np.quantile(y, [0.25, 0.75])
        centre, slope = (q1 + q3) / 2, (q3 - q1) / 1.349
        ax.axline((0, centre), slope=slope, color=GREY, lw=0.8, label="Expected if normal")
        label_points(ax, x, y, residuals.index, find_largest(y, 4), labeller)
    ax.margins(0.08)
    return _finish_axes(ax, labeller, "Normal quantile", name)


def plot_influence(
    state: FitState,
    measure: str | pd.Series = "gen_cooks_d",
    top: int = 5,
    ax: Axes | None = None,
    labels: Labels = None,
) -> Axes:
    check_count("top", top, 0, 2**63)
    baseline, group, labeller = 0.0, None, Labeller(labels)
    if isinstance(measure, pd.Series):
        values, name = measure, str(measure.name or "")
    elif (state.latent or state.matched or state.sandwich) and measure in COOKS_DISTANCES:
        values, name = build_group_influence(state, None)["cooks_d"], "Cook's distance"
        if specs := list_group_specs(state):
            group = specs[0].group
            values = (
                values.rename(partial(canvas.label_level, labeller, group)) if labels else values
            )
    else:
        check_choice("measure", measure, MEASURES | DIVERGENCES)
        state.require_no_sandwich(f"The measure {measure!r}", "Use 'cooks_d'.")
        is_divergence = measure in DIVERGENCES
        frame = get_refitted_pointwise(state) if is_divergence else _get_row_measures(state)
        values, name = frame[measure], _name_measure(state, measure)
        baseline = float(measure in ("covratio", "andrews_pregibon"))
    if state.matched and len(values) < state.row_count:
        group = values.index.name
    ax, x, y = canvas.prepare_axes(ax), np.arange(1.0, len(values) + 1), values.to_numpy(float)
    if len(y) <= 300:
        is_finite = np.isfinite(y)
        ax.vlines(x[is_finite], baseline, y[is_finite], color=BLUE, lw=0.8, alpha=0.5)
    if group:  # its levels have their labels already
        group, labeller = labeller.apply(group), Labeller()
    draw_points(ax, x, y, canvas.escape_label(f"Levels of {group}" if group else "Rows"))
    ax.axhline(baseline, color=GREY, lw=0.8)
    label_points(ax, x, y, values.index, find_largest(y - baseline, top), labeller)
    ax.margins(y=0.1)
    ax.locator_params("x", nbins=5, integer=True)
    x_name = f"Position {'among the groups' if group else 'in the data'}"
    return _finish_axes(ax, labeller, x_name, name)


def plot_residual_density(
    state: FitState, level: float = 0.95, ax: Axes | None = None, labels: Labels = None
) -> Axes:
    residuals = _get_row_measures(state, level)["resid_epsilon"]
    (lower, upper), copies = get_measures(state, level).interval, state.design.arrays.rows.copies
    ax, values, labeller = canvas.prepare_axes(ax), residuals.to_numpy(), Labeller(labels)
    x, densities = canvas.estimate_density(values, copies if np.ndim(copies) else None)
    is_inside, label = (x >= lower) & (x <= upper), f"Shortest {format_percent(level)} interval"
    ax.plot(x, densities, color=BLUE)
    ax.fill_between(x, densities, where=is_inside, color=BLUE, alpha=0.2, lw=0, label=label)
    distances = np.abs(values - values.clip(lower, upper))
    outliers, margin = values[distances > 0], 0.04 * densities.max()
    rug_values = outliers[canvas.thin_points(outliers, max_count=300)]
    ax.plot(rug_values, 0 * rug_values, "|", color=ORANGE, ms=12, label="Rows outside it")
    ax.set_ylim(-margin, 1.05 * densities.max())
    labelled = find_largest(distances, min(3, len(outliers)))
    label_points(ax, values, np.full(len(values), margin), residuals.index, labelled, labeller)
    return _finish_axes(ax, labeller, "Residual", "Density")


def plot_leverage(
    state: FitState, ax: Axes | None = None, labels: Labels = None, digits: int | None = None
) -> Axes:
    """With the contour where Cook's distance equals its threshold."""
    check_digits(digits)
    rows, rank = _get_row_measures(state), state.family.n_predictors * state.model.rank
    threshold, labeller = get_measures(state, 0.95).threshold, Labeller(labels)
    x, y = rows["leverage"].to_numpy(), rows["resid_standardized"].to_numpy()
    draw_points(ax := canvas.prepare_axes(ax), x, y, "Rows")
    ax.axhline(0, color=GREY, lw=0.8)
    ax.margins(y=0.1)
    ax.set(xlim=(0, 1.1 * x.max()), ylim=ax.get_ylim())
    grid = np.linspace(0, min(1.1 * x.max(), 1), 200)[1:]
    contour = np.sqrt(threshold * rank * (1 - grid) / grid)
    if contour[-1] < np.abs(ax.get_ylim()).max():
        text = format(threshold, ".2g" if digits is None else f".{digits}f")
        ax.plot(grid, contour, "--", color=ORANGE, lw=1, label=f"Cook's distance of {text}")
        ax.plot(grid, -contour, "--", color=ORANGE, lw=1)
    label_points(ax, x, y, rows.index, find_largest(rows["gen_cooks_d"].to_numpy(), 5), labeller)
    ax.locator_params("x", nbins=5)
    return _finish_axes(ax, labeller, "Leverage", "Standardized residual")


def plot_diagnostics(
    state: FitState, ax: AxesGrid, labels: Labels = None, digits: int | None = None
) -> AxesGrid:
    state.require_memory("A plot of the rows")
    state.require_no_latent_terms("plot_diagnostics()", "Use plot_check() and plot_influence().")
    (first, second, third, fourth), ax = canvas.create_panels(ax, 4, 2, (4.6, 3.5))
    plot_residuals(state, "quantile", first, labels)
    plot_residual_density(state, ax=second, labels=labels)
    plot_leverage(state, third, labels, digits)
    plot_influence(state, ax=fourth, labels=labels)
    return ax
