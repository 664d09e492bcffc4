"""What every plot shares: its axes, its colours, and labels that stay text."""

from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from ...arrays import Array
from ...errors import InputError
from ...extras import import_extra
from ..labels import Labeller

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

# Okabe & Ito's colours, which most colour-blind readers can distinguish.
BLUE, ORANGE, GREEN, RED, GREY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#777777"
COLOURS = (BLUE, ORANGE, GREEN, RED, "#CC79A7", "#56B4E9", GREY)
POINT_LABEL = "point-label"
"""The id of an annotation that `arrange_text` may move."""
MAX_POINT_LABELS = 100


def import_pyplot() -> ModuleType:
    return import_extra("matplotlib.pyplot", "plot")


def prepare_axes(ax: Axes | None = None, size: tuple[float, float] = (6.4, 4.0)) -> Axes:
    """The caller's axes, or those of a new figure."""
    if ax is None:
        ax = import_pyplot().subplots(figsize=size, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def escape_label(label: object) -> str:
    """A user's name or label, which matplotlib will neither read as maths nor hide in a legend."""
    text = str(label).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def label_level(labeller: Labeller, variable: str, level: object) -> str:
    label = labeller.find_level_label(variable, str(level))
    return str(level) if label is None else label


def select_colours(count: int) -> Sequence[str]:
    if count <= len(COLOURS):
        return COLOURS
    from matplotlib import colormaps, colors

    return [colors.to_hex(rgba) for rgba in colormaps["turbo"](np.linspace(0.03, 0.97, count))]


def set_categories(axis: Axis, ticks: Iterable[float], texts: Iterable[str]) -> None:
    """`texts` are escaped. `arrange_text` recognizes the axis by its formatter."""
    from matplotlib.ticker import FixedFormatter

    axis.set_ticks(list(ticks))
    axis.set_major_formatter(FixedFormatter(list(texts)))


def set_date_axis(ax: Axes) -> None:
    from matplotlib.dates import ConciseDateFormatter

    ax.xaxis_date()
    ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))


def set_log_axis(
    ax: Axes, linear_threshold: float | None = None, name: Literal["x", "y"] = "x"
) -> None:
    """With plain numbers as ticks. Call it after drawing. A threshold makes room for x = 0."""
    axis = getattr(ax, f"{name}axis")
    if linear_threshold is None:
        ax.set(**{f"{name}scale": "log"})
    else:
        ax.set_xscale("symlog", linthresh=linear_threshold, linscale=0.5)
    ax.autoscale(axis=name)
    low, high = axis.get_view_interval()
    low = linear_threshold or low
    decades = np.log10(high) - np.log10(low)
    if decades < 0.7:
        from matplotlib.ticker import MaxNLocator

        candidates = np.array(MaxNLocator(8, steps=[1, 2, 5, 10]).tick_values(low, high))
    else:
        exponents = np.arange(np.floor(np.log10(low)), np.log10(high) + 1)
        candidates = np.outer(10**exponents, (1, 2, 5) if decades < 3 else (1,)).ravel()
    ticks = [tick for tick in candidates if low <= tick <= high]
    axis.set_ticks([0.0] * bool(linear_threshold) + ticks)
    axis.set_ticks([], minor=True)
    axis.set_major_formatter("{x:,g}")


def create_panels(
    ax: Any, count: int, column_count: int, size: tuple[float, float]
) -> tuple[list[Axes], Any]:
    """Axes for `count` plots of this size each, and the value for the plot method to return.

    `ax` may hold enough axes. A single Axes is subdivided, and None creates a figure.
    """
    column_count = min(column_count, count)
    row_count = -(-count // column_count)
    if ax is None:
        figure_size = size[0] * column_count, size[1] * row_count
        figure = import_pyplot().figure(figsize=figure_size, layout="constrained")
        created = [figure.add_subplot(row_count, column_count, i + 1) for i in range(count)]
        ax = created[0] if count == 1 else np.array(created)
    elif np.ndim(ax) == 0 and count > 1:
        ax.set_axis_off()
        grid = ax.get_subplotspec().subgridspec(row_count, column_count)
        return [prepare_axes(ax.figure.add_subplot(grid[i])) for i in range(count)], ax
    if np.size(ax) < count:
        raise InputError(f"This plot needs {count} axes, and ax= holds {np.size(ax)}.")
    return [prepare_axes(panel) for panel in np.ravel(ax)[:count]], ax


def estimate_density(
    values: Array, weights: Array | None = None, trim: float = 0.0
) -> tuple[Array, Array]:
    """A kernel estimate on a grid, in time that is linear in the values."""
    low, q1, q3, high = np.quantile(values, [trim, 0.25, 0.75, 1 - trim])
    scale = min(values.std(), (q3 - q1) / 1.34) or values.std() or 1.0
    bandwidth = max(scale * len(values) ** -0.2, (high - low) / 400, 1e-12 * abs(high))
    limits = low - 3 * bandwidth, high + 3 * bandwidth
    counts, edges = np.histogram(values, 512, limits, weights=weights)
    step = edges[1] - edges[0]
    kernel = np.exp(-0.5 * (np.arange(-255, 256) * step / bandwidth) ** 2)
    total = len(values) if weights is None else weights.sum()
    return edges[:-1] + step / 2, np.convolve(counts, kernel / kernel.sum(), "same") / step / total


def thin_points(*coordinates: Array, max_count: int = 3000) -> Array:
    """Indices of a representative subset: a systematic sample, and one point per grid cell."""
    finite = np.flatnonzero(np.isfinite(sum(coordinates)))
    if len(finite) <= max_count:
        return finite
    cells = np.zeros(len(finite), np.intp)
    for values in (coordinate[finite] for coordinate in coordinates):
        cells = 101 * cells + (100 * (values - values.min()) / (np.ptp(values) or 1)).astype(int)
    exemplars = np.full(cells.max() + 1, -1)
    exemplars[cells] = finite
    return np.union1d(exemplars[exemplars >= 0], finite[:: len(finite) // max_count + 1])


def draw_points(ax: Axes, x: Array, y: Array, label: str | None, colour: str = BLUE) -> None:
    indices = thin_points(x, y)
    if label and len(indices) < np.isfinite(x + y).sum():
        label += f" ({len(indices):,} of {len(x):,} shown)"
    size, alpha = (2.2, 0.45) if (is_dense := len(x) > 300) else (4.5, 0.85)
    x, y = x[indices], y[indices]
    ax.plot(x, y, "o", color=colour, ms=size, mew=0, alpha=alpha, rasterized=is_dense, label=label)


def label_points(
    ax: Axes, x: Array, y: Array, index: pd.Index, indices: Array, labeller: Labeller
) -> None:
    """Name some points, the most important first. A row's number is never relabelled."""
    line = {"arrowstyle": "-", "color": GREY, "lw": 0.5, "shrinkA": 0, "shrinkB": 2}
    for i in indices[:MAX_POINT_LABELS]:
        name = index[i : i + 1].tolist()[0]
        text = escape_label(labeller.apply(name) if isinstance(name, str) else name)
        label = ax.annotate(text, (x[i], y[i]), (0, 0), textcoords="offset points", arrowprops=line)
        label.set(size=8, ha="center", va="center", gid=POINT_LABEL, in_layout=False)


def find_largest(values: Array, count: int) -> Array:
    """Indices of the `count` finite values of largest magnitude, in decreasing order."""
    magnitudes = np.where(np.isfinite(values), np.abs(values), -1)
    indices = np.argpartition(-magnitudes, min(count, len(magnitudes) - 1))[:count]
    return indices[np.argsort(-magnitudes[indices])][: np.count_nonzero(magnitudes[indices] >= 0)]
