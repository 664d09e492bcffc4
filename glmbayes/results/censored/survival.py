"""Event counts, hazard ratios and survival curves."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from ...analysis.censored import curves
from ...analysis.mixed.predictor import Predictor, build_predictor
from ...arrays import Array
from ...blocks import Block
from ...design import scenarios
from ...design.data.frames import count_rows, is_dask
from ...design.data.numeric import to_number
from ...errors import InputError, UnsupportedError, check_level
from ...families.censored import CensoredFamily, Weibull
from ...presentation.labels import Labeller, Labels
from ...presentation.plots.canvas import COLOURS, GREY, escape_label, label_level, prepare_axes
from ...presentation.plots.estimates import draw_curve
from ...presentation.plots.text_layout import arrange_text
from .. import estimates, prediction
from ..effects import format_value
from ..inputs.types import Axes, DataFrameLike, Roles
from ..mixed.components import summarize_draws
from ..mixed.random_effects import list_group_specs, list_grouping_variables, resolve_random_effects
from ..state import FitState, computation, memoize
from ..tables import DrawsTable, build_estimate_headings, format_percent

MAX_SURVIVAL_VALUES = 2_000_000
"""Rows times times. Each is a quantile of every draw, so that this many take about two minutes."""
GRID_SIZE, MAX_PLOTTED_DRAWS = 80, 1000


def _require_family(state: FitState, operation: str) -> CensoredFamily:
    if not isinstance(state.family, CensoredFamily):
        raise UnsupportedError(
            f"{operation} needs the Weibull family, or a Surv() outcome with LogNormal or "
            f"Gaussian; this is a {state.family.name} model. Surv(time) has no censoring."
        )
    return state.family


def _count_rows(block: Block) -> Array:
    side, width = block.rows.censoring
    masks = np.array([(side == 0) & (width == 0), side > 0, side < 0, width > 0])
    return masks @ np.broadcast_to(block.rows.copies, block.n)


@memoize
def describe_censoring(state: FitState) -> list[tuple[str, str]]:
    """The summary's line on how a `Surv` outcome was read; none for another outcome."""
    family, outcome = state.family, state.design.spec.outcome
    if not (outcome and isinstance(family, CensoredFamily) and family.is_censored):
        return []
    exact, *censored = state.model.source.sum(_count_rows)
    text = f"{exact:,.0f} {'events' if family.is_time else 'observed'}"
    if outcome.event_coding:
        text += f" (coded {outcome.event_coding.event})"
    kinds = zip(censored, ("right", "left", "interval"), strict=True)
    parts = [f"{count:,.0f} {kind}-censored" for count, kind in kinds if count]
    weighted = ", weighted" * ("sampling_weights" in outcome.roles)
    return [("Censoring", ", ".join([text, *(parts or ["0 censored"])]) + weighted)]


@computation("Summarising", reads_rows=False)
def build_hazard_ratios(state: FitState, level: float) -> DrawsTable:
    check_level(level)
    if not (isinstance(state.family, Weibull) and state.family.dispersion_name):
        raise UnsupportedError(
            "hazard_ratios() needs the Weibull family without dispersion_formula=, since in this "
            "model the ratio of two hazards changes with time. summary(exponentiate=True) gives "
            "time ratios, and predict_survival() gives survival probabilities."
        )
    logs = -estimates.get_draws(state) / estimates.get_dispersion_draws(state).to_numpy()
    draws = pd.DataFrame(np.exp(logs.T), columns=state.coefficient_index)
    if not state.design.spec.has_intercept:
        raise UnsupportedError(
            "hazard_ratios() needs an intercept, without which a factor's coefficients are "
            "baselines and not ratios. Remove 0 or -1 from the formula."
        )
    if (draws := draws.drop(columns="Intercept")).empty:
        raise InputError(f"{state.formula} has no covariate, so it has no hazard ratio.")
    frame = summarize_draws(draws, level).astype(float).assign(prob_positive=(draws > 1).mean())
    headings, formats = build_estimate_headings(level, 1)
    shown = frame[["median", "lower", "upper", "prob_positive"]]
    within = " They compare rows of the same group." * bool(list_group_specs(state))
    return DrawsTable(
        frame,
        draws,
        title="Hazard ratios",
        notes=[f"Each is exp(-coefficient / scale); above 1, the event comes sooner.{within}"],
        shown=shown.rename(columns=headings | {"median": "Hazard ratio"}),
        formats=formats | {"Hazard ratio": "estimate"},
    )


def _read_times(family: CensoredFamily, times: object) -> tuple[pd.Index, Array]:
    """The times as they were given, and on the link's scale. Durations count as days."""
    try:
        index = pd.Index(times if pd.api.types.is_list_like(times) else [times], name="time")
        values = np.asarray(to_number(index.to_series()), dtype=float)
    except TypeError, ValueError:
        index, values = pd.Index([]), np.empty(0)
    is_valid = values >= (0 if family.is_time else -np.inf)
    if not (len(values) and is_valid.all()) or index.dtype.kind == "M":
        raise InputError(
            "times must be one or more numbers or durations, in the outcome's units and not "
            f"missing{' or negative' * family.is_time}; got {str(times)[:60]!r}."
        )
    return index, np.log(values) if family.is_time else values


@computation("Predicting")
def predict_survival(
    state: FitState,
    times: float | Sequence[float],
    new: DataFrameLike,
    roles: Roles,
    level: float,
    random_effects: str | None,
) -> pd.DataFrame:
    family = _require_family(state, "predict_survival()")
    check_level(level)
    index, values = _read_times(family, times)
    random_effects = resolve_random_effects(state, random_effects)
    if new is None:
        state.require_memory("predict_survival() for the fitted rows")
    elif is_dask(new):
        raise UnsupportedError("predict_survival() needs the rows in memory. Pass new.compute().")
    if not family.is_time and random_effects not in (None, "zero"):
        raise UnsupportedError(
            'For a Gaussian model with group terms, predict_survival() needs random_effects="zero".'
            " simulate() gives outcomes for other groups."
        )
    row_count = state.row_count if new is None else count_rows(new) or 0
    if row_count * len(values) > MAX_SURVIVAL_VALUES:
        raise InputError(
            f"{row_count:,} rows at {len(values):,} times pass the limit of "
            f"{MAX_SURVIVAL_VALUES:,} probabilities. Pass fewer rows as new, or fewer times."
        )

    def build_function(predictor: Predictor) -> prediction.BlockFunction:
        return partial(curves.compute_row_bands, family, predictor.draws, values, level)

    request = prediction._Request(build_function, random_effects, "average")
    wide = prediction._evaluate_rows(state, request, new, roles)
    frame = pd.DataFrame(
        wide.to_numpy().reshape(-1, 3), wide.index.repeat(len(index)), curves.STATISTICS
    )
    frame = frame.set_index(index[np.tile(np.arange(len(index)), len(wide))], append=True)
    return prediction.record_random_effects(frame, random_effects)


def _name_axis(state: FitState, family: CensoredFamily) -> str:
    """The outcome's time, if that is one plain variable."""
    formula = state.design.spec.formula
    match = re.match(r"(?:Surv\()?(_v\d+_)(?:$|[,)])", formula.response)
    if match and "interval2" not in formula.response:
        return formula.find_variables([match[1]])[0]
    return "Time" if family.is_time else "Outcome"


@computation("Plotting")
def plot_survival(
    state: FitState, by: str | None, level: float, ax: Axes | None = None, labels: Labels = None
) -> Axes:
    family, design = _require_family(state, "plot_survival()"), state.design
    check_level(level)
    state.require_memory("plot_survival()")
    masks: dict[object, Array] = {None: np.ones(state.row_count, bool)}
    if by is not None:
        candidates = [*design.spec.formula.predictors, *list_grouping_variables(state)]
        variable = design.frame.variables[by := scenarios.find_variable(design, by, candidates)]
        if len(values := scenarios.get_distinct_values(variable) or []) > len(COLOURS):
            raise InputError(
                f"by={by!r} has {len(values):,} distinct values, and the limit is {len(COLOURS)}. "
                "predict_survival() gives the curves at chosen values."
            )
        masks = {value: np.asarray(variable.values == value) for value in values}
    predictor, ax = build_predictor(state.estimation), prepare_axes(ax)
    block = replace(
        predictor.extend_block(state.model.source.sample(state.row_count)), positions=None
    )
    draws = predictor.sample_draws(MAX_PLOTTED_DRAWS, state.estimation.create_rng("plot"))
    points, bounds = np.vstack([predictor.theta, draws]), np.array(family.get_bounds(block.rows))
    # An upper bound is a sum, whose rounding error would break its ties with other rows' bounds.
    bounds = np.round(bounds / family.scale_unit, 10) * family.scale_unit
    recorded = family.link.inverse(bounds[np.isfinite(bounds)])
    start, end = 0 if family.is_time else recorded.min(), recorded.max()
    grid = start + (end - start) * np.linspace(0, 1, GRID_SIZE) ** (1 + family.is_time)
    labeller, curve_text = Labeller(labels), f"Model's median and {format_percent(level)} interval"
    for (value, mask), colour in zip(masks.items(), COLOURS, strict=False):
        rows, own = block.take(np.flatnonzero(mask)), bounds[:, mask]
        band = curves.compute_average_band(
            family, points, _read_times(family, grid)[1], level, rows
        )
        text = curve_text if by is None else label_level(labeller, by, format_value(value))
        draw_curve(ax, grid, band, colour, escape_label(text), True)
        weights = np.broadcast_to(rows.rows.copies, rows.n)
        times, survival = curves.estimate_turnbull(own[0], own[1], weights)
        x = np.append(start, family.link.inverse(np.append(times, own[np.isfinite(own)].max())))
        y = np.append(1, survival)
        ax.step(x, np.append(y, y[-1]), where="post", color=colour if by else GREY, lw=0.9)
    is_right_censored = np.all((bounds[0] == bounds[1]) | (bounds[1] == np.inf))
    estimator = "Kaplan-Meier" if is_right_censored else "Turnbull"
    ax.plot([], [], color=GREY, lw=0.9, label=f"{estimator} estimate")
    x_label = labeller.apply(_name_axis(state, family))
    y_label = "Survival probability" if family.is_time else "Probability of a larger outcome"
    ax.set(xlabel=escape_label(x_label), ylabel=y_label, ylim=(0, 1.02))
    arrange_text(ax, legend_title=by and escape_label(f"{curve_text}, by {labeller.apply(by)}"))
    return ax
