"""Plots of coefficients and of fitted values."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ...arrays import Array, Broadcastable
from ..numbers import format_interval
from . import canvas
from .canvas import BLUE, COLOURS, GREY, ORANGE, escape_label, estimate_density

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_COUNT_BARS = 60  # past this, bars of single counts are too narrow to read
MAX_LABELLED_LEVELS = 60  # in a caterpillar plot
MAX_DRAWN_LEVELS = 400  # evenly spaced in rank; more would overlap


def _reflect_density(
    x: Array, densities: Array, support: tuple[float, float]
) -> tuple[Array, Array]:
    """Move a kernel estimate's mass from outside `support` to its mirror image inside."""
    mirrored = sum(np.interp(2 * bound - x, x, densities, 0, 0) for bound in support)
    is_inside = (x >= support[0]) & (x <= support[1])
    return x[is_inside], (densities + mirrored)[is_inside]


def draw_posterior_density(
    ax: Axes,
    name: str,
    draws: Array,
    interval: Array,
    prior: Array | None = None,
    support: tuple[float, float] = (-np.inf, np.inf),
    label: str | None = None,
) -> None:
    """Only a panel with a `label` for its interval has a legend."""
    x, densities = _reflect_density(*estimate_density(draws, trim=0.001), support)
    ax.plot(x, densities, color=BLUE, label=label and "Posterior")
    is_inside = (x >= interval[0]) & (x <= interval[1])
    ax.fill_between(x, densities, where=is_inside, color=BLUE, alpha=0.2, lw=0, label=label)
    if prior is not None:
        ax.plot(*estimate_density(prior, trim=0.01), "--", color=ORANGE, label=label and "Prior")
        # A vague prior must not compress the posterior to a line.
        low, high = np.clip(ax.get_xlim(), x[0] - 4 * np.ptp(x), x[-1] + 4 * np.ptp(x))
        ax.set_xlim(low, high)
    elif x[0] < 0 < x[-1]:
        ax.axvline(0, color=GREY, lw=0.8)
    ax.spines["left"].set_visible(False)
    ax.locator_params("x", nbins=5)
    ax.set(xlabel=escape_label(name), yticks=[], ylim=(0, None))


def compute_forest_size(row_count: int, max_label_length: int = 0) -> tuple[float, float]:
    """In inches."""
    return 6.4 + 0.05 * min(max(max_label_length - 25, 0), 50), 1.4 + 0.36 * row_count


def draw_forest(
    ax: Axes,
    estimates: Mapping[str, pd.DataFrame],
    null: float | None,
    xlabel: str,
    digits: int | None,
) -> None:
    """Each frame has an estimate and the limits of its interval, for the same rows.

    The first frame's numbers are printed. A row whose label ends in a colon is a heading.
    """
    first = next(iter(estimates.values()))
    for i, (label, frame) in enumerate(estimates.items()):
        values = frame.to_numpy(float)
        is_drawable = np.isfinite(values) & ((values > 0) | (null != 1))
        estimate, lower, upper = np.where(is_drawable, values, np.nan).T
        y = np.arange(len(frame)) + 0.26 * (i - (len(estimates) - 1) / 2)
        ax.hlines(y, lower, upper, color=COLOURS[i], lw=1.6)
        ax.plot(estimate, y, "os"[i], color=COLOURS[i], ms=5, label=label)
    if null is not None:
        ax.axvline(null, color=GREY, lw=0.8, zorder=0)
    for row, (name, estimate, lower, upper) in enumerate(first.itertuples()):
        text = format_interval(estimate, lower, upper, digits).replace("-", "\N{MINUS SIGN}")
        if np.isnan(estimate):
            text = "" if name.endswith(":") else "not estimable"
        ax.annotate(text, (1, row), (6, 0), ax.get_yaxis_transform(), "offset points", va="center")
    canvas.set_categories(ax.yaxis, range(len(first)), map(escape_label, first.index))
    ax.tick_params("y", length=0)
    ax.spines["left"].set_visible(False)
    ax.set(xlabel=escape_label(xlabel), ylim=(len(first) - 0.4, -0.6))
    if null:
        canvas.set_log_axis(ax)


def draw_caterpillar(
    ax: Axes, frame: pd.DataFrame, xlabel: str, ylabel: str, label: str | None
) -> None:
    """`frame` has each level's estimate and the limits of its interval, from bottom to top."""
    count = len(frame)
    ranks = np.linspace(1, count, min(count, MAX_DRAWN_LEVELS)).round().astype(int)
    estimate, lower, upper = frame.to_numpy()[ranks - 1].T
    is_labelled = count <= MAX_LABELLED_LEVELS
    ax.hlines(ranks, lower, upper, color=BLUE, lw=1.3 if is_labelled else 0.7, alpha=0.55)
    ax.plot(estimate, ranks, "o", color=BLUE, ms=4 if is_labelled else 1.5, label=label)
    ax.axvline(0, color=GREY, lw=0.8, zorder=0)
    if is_labelled:
        canvas.set_categories(ax.yaxis, ranks, map(escape_label, frame.index))
    else:
        ylabel += ", by rank" + f" ({len(ranks)} of {count:,} shown)" * (len(ranks) < count)
    margin = max(0.7, count / 100)
    ax.set(xlabel=escape_label(xlabel), ylabel=escape_label(ylabel))
    ax.set_ylim(1 - margin, count + margin)


def draw_calibration(ax: Axes, groups: Sequence[Array], names: Sequence[str], subject: str) -> None:
    """Each array has rows of fitted means, observed means and their standard errors."""
    colours = canvas.select_colours(len(groups))
    for (fitted, observed, se), name, colour in zip(groups, names, colours, strict=False):
        ax.vlines(fitted, fitted - 2 * se, fitted + 2 * se, color=colour, lw=3, alpha=0.2)
        ax.plot(fitted, observed, "o", ms=4, color=colour, label=escape_label(name))
    colour = colour if len(groups) == 1 else GREY
    ax.vlines([], [], [], color=colour, lw=3, alpha=0.2, label="Expected range (2 SE)")
    ax.axline((fitted[0], fitted[0]), slope=1, color=GREY, lw=0.8, zorder=0)
    means = np.hstack([group[:2] for group in groups])
    margin = 0.15 * (np.ptp(means) or 1)
    ax.set_ylim(means.min() - margin, means.max() + margin)
    ax.set(xlabel=escape_label(f"Fitted {subject}"), ylabel="Observed")


def _select_bin_edges(values: Array, row_count: int, is_integer: bool, is_discrete: bool) -> Array:
    """A discrete outcome's zeros get their own bin, since zero inflation is common."""
    values = np.sort(values)
    trim_count = len(values) // 500  # none of a small sample, whose extremes are informative
    low, high = values[trim_count], values[-1 - trim_count]
    has_zeros = is_discrete and low == 0
    if is_integer:
        step = 1 if high - low <= MAX_COUNT_BARS else np.ceil((high - low) / 30)
        edges = np.arange(np.floor(low) - 0.5 + has_zeros, high + step, step)
    else:
        edges = np.histogram_bin_edges([low, high], int(np.clip(row_count**0.5, 6, 30)))
        step = edges[1] - edges[0]
        if has_zeros:
            first_edge = min(step / 4, values[values > 0].min(initial=np.inf) / 2)
            edges = np.append(first_edge, edges[edges > step / 2])
    # The zeros' bin extends to the left, where there are no values, so that its bar is visible.
    return np.append(edges[0] - max(step / 2, 1.0 * is_integer), edges) if has_zeros else edges


def draw_replicated_distribution(
    ax: Axes, name: str, observed: Array, replicated: Array, is_integer: bool, is_discrete: bool
) -> None:
    """The data's histogram under those of replicates, which are the rows of `replicated`."""
    values = np.append(observed, replicated[0])
    edges = _select_bin_edges(values, len(observed), is_integer, is_discrete)
    proportions = np.array([np.histogram(y, edges)[0] / len(y) for y in (observed, *replicated)])
    centres, widths = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
    if is_discrete and edges[0] < 0 and not np.any(observed[observed < edges[1]]):
        centres[0] = 0  # its bar is centred on zero, and the next bar is narrowed
        overlap = max(widths[0] / 2 - edges[1], 0)
        centres[1:2] += overlap / 2
        widths[1:2] -= overlap
    ax.bar(centres, proportions[0], 0.9 * widths, color=BLUE, alpha=0.4, label="Observed")
    lower, median, upper = np.quantile(proportions[1:], [0.05, 0.5, 0.95], axis=0)
    errors, label = (median - lower, upper - median), "Replicated: median and 90% interval"
    ax.errorbar(centres, median, errors, fmt="o", ms=3, lw=1, color=ORANGE, label=label)
    if is_integer:
        ax.locator_params("x", integer=True)
    ax.set(xlabel=escape_label(name), ylabel="Share of rows")


def draw_curve(
    ax: Axes, x: Broadcastable, bands: Array, colour: str, label: str | None, is_continuous: bool
) -> None:
    """`bands` has rows of estimates, lower limits and upper limits."""
    estimate, lower, upper = bands
    if is_continuous:
        ax.fill_between(x, lower, upper, color=colour, alpha=0.2, lw=0)
        ax.plot(x, estimate, color=colour, label=label, zorder=3)
    else:
        ax.vlines(x, lower, upper, color=colour, lw=2, zorder=3)
        ax.plot(x, estimate, "D", color=colour, mec="white", label=label, zorder=3)
