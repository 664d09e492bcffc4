"""The fitted curve in one variable, over the data."""

from collections.abc import Mapping
from itertools import repeat

import numpy as np
import pandas as pd

from ...analysis.checks import encode_outcome
from ...analysis.effects import compute_curve
from ...analysis.matched import compute_odds_ratio_curve
from ...analysis.mixed.predictor import build_predictor
from ...arrays import Array
from ...design import scenarios
from ...design.data.variables import Variable
from ...errors import InputError, check_choice, check_level, format_list
from ...presentation.labels import Labeller, Labels
from ...presentation.plots import canvas, estimates
from ...presentation.plots.canvas import COLOURS, GREY, escape_label, label_level
from ...presentation.plots.text_layout import arrange_text
from ...presentation.table import check_digits, format_number
from ..effects import describe_mean, format_value
from ..inputs.types import Axes, Settings
from ..mixed.random_effects import (
    describe_random_effects,
    list_grouping_variables,
    resolve_for_effects,
)
from ..residuals import has_label_outcome
from ..state import FitState, computation
from ..tables import format_percent

GRID_SIZE, MAX_LEVELS, BIN_COUNT = 100, 60, 12


@computation("Plotting")
def plot_curve(
    state: FitState,
    variable: str,
    by: str | None,
    at: Settings,
    level: float,
    ax: Axes | None,
    random_effects: str | None = None,
    labels: Labels = None,
    digits: int | None = None,
    log_x: bool | None = None,
) -> Axes:
    check_level(level)
    check_digits(digits)
    check_choice("log_x", log_x, (None, True, False))
    state.require_memory("plot_curve()")
    state.design.require_row_wise()
    design, family, labeller = state.design, state.family, Labeller(labels)
    grouping, known = list_grouping_variables(state), design.spec.list_variables(False)
    candidates = [*design.spec.formula.predictors, *grouping]
    name = scenarios.find_variable(design, variable, candidates)
    data = design.frame.variables
    typical = {k: scenarios.compute_typical_value(design, k) for k in known}
    stated = {scenarios.find_variable(design, k, known): v for k, v in (at or {}).items()}
    stated.pop(name, None)
    fixed = {k: v for k, v in (typical | stated).items() if k != name}
    exposure = _find_stated_exposure(state, typical, stated)
    scale = 1.0 if exposure is None else exposure
    settings: dict[object, dict[str, object]] = {None: {}}
    if by is not None:
        if family.categorical:
            raise InputError("Each level of the outcome has a curve already; use at=, not by=.")
        by = scenarios.find_variable(design, by, candidates)
        values = scenarios.get_distinct_values(data[by], len(COLOURS))
        settings = {v: {by: v} for v in scenarios.require_few_values(by, values, len(COLOURS))}
    assigned_names = [name, *stated, *([by] if by else [])]
    random_effects = resolve_for_effects(state, random_effects, assigned_names)
    predictor = build_predictor(state.estimation, random_effects, "average")
    is_in_stated_groups = np.ones(state.row_count, bool)
    for key in stated.keys() & {*grouping} - {by}:
        constant = scenarios.build_constant(key, data[key], stated[key], state.row_count)
        is_in_stated_groups &= np.asarray(data[key].values == constant.values)
    ax, rows = canvas.prepare_axes(ax, (6.4, 4.5)), design.arrays.rows
    grid, x, data_x = _build_grid(state, name, ax, labeller, log_x)
    is_continuous, is_log = len(x) == GRID_SIZE, ax.get_xscale() != "linear"
    reference = int(np.abs(x - np.median(data_x)).argmin()) if is_continuous else 0
    outcome = encode_outcome(family, rows.y / rows.exposure * scale)
    is_censored = np.any(rows.censoring, axis=0)
    curves: list[tuple[object, Array, Array, Array]] = []
    for value, setting in settings.items():
        assigned = scenarios.assign_values(data, fixed | setting, len(x))
        variables = {k: assigned[k] for k in known} | {name: grid}
        if state.matched:
            bands = compute_odds_ratio_curve(design, predictor, variables, level, reference)
        else:
            bands = scale * compute_curve(design, predictor, variables, level)
        mask = is_in_stated_groups & (by is None or np.asarray(data[by].values == value))
        curve_names = family.levels if family.categorical else [value]
        curves += zip(curve_names, bands, outcome[:, mask], repeat(mask))
    weights = np.broadcast_to(rows.copies * rows.weight * rows.exposure, state.row_count)
    curve_text = f"Median and {format_percent(level)} interval"
    series, is_single = by or state.outcome_label, by is None and not family.categorical
    is_small_binary = state.row_count <= 100 and is_continuous and not family.categorical
    is_binned = has_label_outcome(state) and not is_small_binary
    points_text = "Observed proportions" if is_binned else "Observed values"
    points_text += " in bins" * (is_binned and is_continuous and len(np.unique(data_x)) > BIN_COUNT)
    colours = canvas.select_colours(len(curves))
    for i, ((value, bands, y, mask), colour) in enumerate(zip(curves, colours, strict=False)):
        text = curve_text if is_single else label_level(labeller, series, format_value(value))
        shift = 0 if is_continuous else 0.5 * (i + 0.5) / len(curves) - 0.25
        estimates.draw_curve(ax, x + shift, bands, colour, escape_label(text), is_continuous)
        if state.matched:  # the design sets the observed share of cases
            continue
        points = data_x[mask] + shift + 0.08 * (not is_continuous), y.astype(float)
        point_colour = GREY if is_single else colour
        if is_censored.any():  # a bound must not be read as an observed value
            is_bound = is_censored[mask]
            x_bounds, y_bounds = (values[is_bound] for values in points)
            kept = canvas.thin_points(x_bounds, y_bounds)
            ax.plot(x_bounds[kept], y_bounds[kept], "+", color=point_colour, ms=5, mew=0.7)
            points = points[0][~is_bound], points[1][~is_bound]
        if is_binned:
            points = _bin_points(*points, weights[mask], is_continuous)
        canvas.draw_points(ax, *points, points_text if is_single else None, point_colour)
    if not (is_single or state.matched):
        ax.scatter([], [], 16, GREY, lw=0, label=points_text)
    if is_censored.any():
        ax.plot([], [], "+", color=GREY, ms=5, mew=0.7, label="Censored, at a bound")
    if is_log:
        canvas.set_log_axis(ax, None if x[0] else data_x[data_x > 0].min())
    shown = {k: v for k, v in fixed.items() if k != by and k in candidates}
    title = _build_title(state, shown, random_effects, labeller, digits)
    ax.set_title(escape_label(title), size=9, loc="left")
    y_label = describe_mean(state, labeller).removeprefix("the ")
    if state.matched:
        value = label_level(labeller, name, format_value(np.asarray(grid.values)[reference]))
        y_label = f"Odds ratio, against {labeller.apply(name)} = {value}"
        canvas.set_log_axis(ax, name="y")
    elif exposure is not None:
        y_label += f" at an exposure of {exposure:,.8g}"
    elif np.ndim(rows.exposure):
        y_label += " per unit exposure"
    x_label = labeller.apply(name) + " (log scale)" * is_log
    ax.set(xlabel=escape_label(x_label), ylabel=escape_label(y_label[0].upper() + y_label[1:]))
    legend_title = escape_label(f"{curve_text}, by {labeller.apply(series)}")
    arrange_text(ax, legend_title=None if is_single else legend_title)
    return ax


def _build_title(
    state: FitState,
    fixed: Mapping[str, object],
    random_effects: str | None,
    labeller: Labeller,
    digits: int | None,
) -> str:
    def format_setting(name: str, value: object) -> str:
        if isinstance(value, float) and not value.is_integer():
            value = format_number(value, 4) if digits is None else f"{value:z,.{digits}f}"
        return f"{labeller.apply(name)} = {label_level(labeller, name, format_value(value))}"

    unused = [] if random_effects == "conditional" else list_grouping_variables(state)
    settings = [format_setting(*item) for item in fixed.items() if item[0] not in unused]
    lines = [f"At {format_list(settings, max_count=4)}"] if settings else []
    if random_effects:
        description = labeller.render(describe_random_effects(state, random_effects))
        description = description.replace("each row's own ", "")
        lines.append(description[0].upper() + description[1:])
    return "\n".join(lines)


def _find_stated_exposure(
    state: FitState, typical: Mapping[str, object], stated: Mapping[str, object]
) -> float | None:
    """The exposure at the `stated` values; None unless one of them enters it."""
    design_spec = state.design.spec
    names = [design_spec.roles.get("exposure")]
    if state.family.offset_is_exposure:
        formula = design_spec.formula
        names += [design_spec.roles.get("offset"), *formula.find_variables(formula.offsets)]
    if stated.keys().isdisjoint(names):
        return None
    variables = {name: state.design.frame.variables[name] for name in typical}
    variables = scenarios.assign_values(variables, {**typical, **stated}, 1)
    return float(np.mean(design_spec.build_arrays(variables, pd.RangeIndex(1)).rows.exposure))


def _build_grid(
    state: FitState, name: str, ax: Axes, labeller: Labeller, log_x: bool | None
) -> tuple[Variable, Array, Array]:
    """The variable on a grid, the grid's x coordinates, and those of the data."""
    design, variable = state.design, state.design.frame.variables[name]
    limit = 2 if scenarios.is_smooth(design, name) else 12
    max_count = None if scenarios.is_factor(design, name) else limit
    values = scenarios.get_distinct_values(variable, max_count)
    allows_log = values is None and variable.kind.name == "number" and variable.values.min() >= 0
    if log_x and not allows_log:
        raise InputError(
            f"log_x=True needs a measurement that is never negative, and {name} is not one."
        )
    if values is not None:
        values = scenarios.require_few_values(name, values, MAX_LEVELS)
        texts = (label_level(labeller, name, format_value(value)) for value in values)
        canvas.set_categories(ax.xaxis, range(len(values)), map(escape_label, texts))
        ax.set_xlim(-0.5, len(values) - 0.5)
        codes = pd.Index(values).get_indexer(np.asarray(variable.values))
        return variable.take(np.unique(codes, return_index=True)[1]), np.arange(len(values)), codes
    if variable.kind.name == "date":
        ranks = np.linspace(0, state.row_count - 1, GRID_SIZE).astype(int)
        indices = np.argsort(variable.values)[ranks]
        canvas.set_date_axis(ax)
        days = np.asarray(variable.values, "M8[s]").astype(float) / 86_400
        return variable.take(indices), days[indices], days
    low, high = variable.values.min(), variable.values.max()
    x = np.linspace(low, high, GRID_SIZE)
    if allows_log and (scenarios.is_logged(design, name) if log_x is None else log_x):
        # The axis is linear between a dose of zero and the smallest positive one.
        smallest, count = variable.values[variable.values > 0].min(), 0 if low else GRID_SIZE // 10
        linear = np.linspace(0, smallest, count, endpoint=False)
        x = np.append(linear, np.geomspace(smallest, high, GRID_SIZE - count))
        ax.set_xscale("symlog" if count else "log")
    return Variable(x, None, variable.kind), x, variable.values


def _bin_points(x: Array, y: Array, weights: Array, is_continuous: bool) -> tuple[Array, Array]:
    """The mean of `x` and of `y` in bins of `x` that hold equal numbers of rows."""
    probabilities = np.linspace(0, 1, BIN_COUNT + 1)[1:-1]
    edges = np.unique(x)
    if is_continuous and len(edges) > BIN_COUNT:
        edges = np.quantile(x, probabilities)
    bins = np.unique(np.searchsorted(edges, x), return_inverse=True)[1]
    total = np.bincount(bins, weights)
    return np.bincount(bins, weights * x) / total, np.bincount(bins, weights * y) / total
