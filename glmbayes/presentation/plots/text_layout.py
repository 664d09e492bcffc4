"""Fit a plot's text to its axes by measuring it, so that nothing is clipped or overlaps.

Lengths are in points. Texts arrive with their dollar signs escaped.
"""

import math
import textwrap
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise, product
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ...arrays import Array
from .canvas import POINT_LABEL, set_categories

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure
    from matplotlib.font_manager import FontProperties
    from matplotlib.text import Annotation, Text

FONT_SIZES = (10, 9, 8, 7, 6)
LINE_SPACING = 1.25
MAX_TICK_LABEL_FRACTION = 0.36
"""Of a panel's width or height, for the names of categories."""
MAX_LEGEND_ENTRIES, LEGEND_FONT_SIZE = 20, 8.5
LABEL_DISTANCES = (4, 14, 26, 40, 56)
"""Between a point and its label. A line joins them at all but the first."""
LABEL_DIRECTIONS = ((0, 1), (1, 0), (-1, 0), (1, 1), (-1, 1), (0, -1), (1, -1), (-1, -1))


@lru_cache(maxsize=4096)
def _measure_character(character: str, font: FontProperties) -> float:
    """Its advance, in ems. Laying out whole strings would take most of a plot's time."""
    from matplotlib.textpath import text_to_path

    outer, inner = (
        text_to_path.get_text_width_height_descent(text, font, False)[0]
        for text in (f"|{character}|", "||")
    )
    return (outer - inner) / font.get_size_in_points()


def measure_text(text: str, size: float) -> float:
    """The width of the longest line, with a margin for hinting."""
    from matplotlib.font_manager import FontProperties

    font, lines = FontProperties(), text.replace(r"\$", "$").split("\n")
    widths = {character: _measure_character(character, font) for character in set("".join(lines))}
    return 1.05 * size * max(sum(map(widths.__getitem__, line)) for line in lines)


def wrap_text(text: str, size: float, width: float, max_lines: int = 3) -> str:
    """Past `max_lines`, the middle is elided, since names often differ only at their ends."""
    plain, wrapped = text.replace(r"\$", "$"), text
    length = min(max(map(len, plain.split("\n"))), 400)
    while length > 3 and (actual := measure_text(wrapped[:2000], size)) > width:
        length = max(min(length - 1, math.ceil(length * (width / actual) ** 0.5)), 3)
        lines = [x for line in plain.split("\n") for x in textwrap.wrap(line, length)]
        if len(lines) > max_lines:
            tail_length = length - 1 if max_lines > 1 else length // 2
            head = "\n".join([*lines[: max_lines - 1], ""]) or plain[: length - tail_length - 1]
            lines = [f"{head}…{plain[-tail_length:]}"]
        wrapped = "\n".join(lines).replace("$", r"\$")
    return wrapped


def _get_figure(ax: Axes) -> Figure:
    return cast("Figure", ax.get_figure(root=True))


def _get_size(ax: Axes) -> Array:
    return np.array(ax.bbox.size) * 72 / _get_figure(ax).dpi


def _get_tick_coordinates(ax: Axes, axis: Axis, ticks: Array) -> Array:
    """Along the axis."""
    j, points = int(axis is ax.yaxis), np.column_stack([ticks, ticks])
    transform = ax.get_yaxis_transform() if j else ax.get_xaxis_transform()
    return transform.transform(points)[:, j] * 72 / _get_figure(ax).dpi


def _fit_categories(ax: Axes, axis: Axis, ticks: Array, texts: list[str], max_width: float) -> None:
    """In order of preference: wrap, shrink, rotate, elide, and label only some of the ticks."""
    coordinates = _get_tick_coordinates(ax, axis, ticks)
    spacing = np.abs(np.diff(coordinates)).min(initial=_get_size(ax)[int(axis is ax.yaxis)])
    sizes = FONT_SIZES[2 * (len(ticks) > 20) :]
    options = [(90 * (axis is ax.xaxis), size) for size in sizes]
    if axis is ax.xaxis:
        options = [(0, size) for size in FONT_SIZES[:3]] + options
    for rotation, size in options:
        is_across = axis is ax.xaxis and not rotation
        max_lines = 3 if is_across else min(int(spacing / (LINE_SPACING * size)), 4)
        width = spacing - 4 if is_across else max_width
        if not max_lines and size > FONT_SIZES[-1]:
            continue
        fitted = [wrap_text(text, size, width, max(max_lines, 1)) for text in texts]
        # Beside each other, words must stay whole. Otherwise it is enough that none is elided.
        split = str.split if is_across else lambda text: "".join(text.split())
        if [*map(split, fitted)] == [*map(split, texts)]:
            break
    step = 1 if is_across else math.ceil(LINE_SPACING * size / spacing)
    set_categories(axis, ticks[::step], fitted[::step])
    axis.set_tick_params(labelsize=size, labelrotation=rotation)
    for label in axis.get_ticklabels():
        label.set_fontweight("bold" if label.get_text().endswith(":") else "normal")
    for annotation in ax.texts if axis is ax.yaxis else ():  # a forest's column of numbers
        annotation.set_fontsize(min(size, 9))


def _thin_ticks(ax: Axes) -> None:
    """Keep every n-th number on the horizontal axis, if they would overlap."""
    low, high = sorted(ax.get_xlim())
    ticks = np.array([tick for tick in ax.get_xticks() if low <= tick <= high])
    size = float(ax.xaxis.get_major_ticks(1)[0].label1.get_fontsize())
    null_index = int(np.abs(ticks - (ax.get_xscale() == "log")).argmin()) if len(ticks) else 0
    for step in range(1, len(ticks)):
        kept = ticks[null_index % step :: step]
        widths = [
            measure_text(x, size) for x in ax.xaxis.get_major_formatter().format_ticks([*kept])
        ]
        gaps = np.diff(_get_tick_coordinates(ax, ax.xaxis, kept))
        if all(
            gap > (a + b + size) / 2 for gap, (a, b) in zip(gaps, pairwise(widths), strict=True)
        ):
            if step > 1:
                ax.set_xticks(kept)
            return


def _wrap_in_place(text: Text, width: float, max_lines: int = 3) -> bool:
    """Whether it was too wide."""
    original, size = text.get_text(), float(text.get_fontsize())
    if is_too_wide := measure_text(original, size) > width:
        text.set_text(wrap_text(original.replace("\n", " "), size, width, max_lines))
    return is_too_wide


def _add_legend(ax: Axes, title: str | None) -> None:
    """Below the axes, where it covers no data and leaves room for the user's title."""
    from matplotlib.transforms import offset_copy

    handles, texts = ax.get_legend_handles_labels()
    if not handles:
        return
    if (omitted_count := len(handles) - MAX_LEGEND_ENTRIES) > 0:
        title = f"{title or ''} ({omitted_count:,} not listed)".strip()
        indices = np.linspace(0, len(handles) - 1, MAX_LEGEND_ENTRIES).round().astype(int)
        handles, texts = [handles[i] for i in indices], [texts[i] for i in indices]
    figure, width, handle_width = _get_figure(ax), _get_size(ax)[0], 3.2 * LEGEND_FONT_SIZE
    max_width = width / (1 + (len(texts) > 5)) - handle_width
    texts = [wrap_text(text, LEGEND_FONT_SIZE, max_width, 2) for text in texts]
    widths = np.array([measure_text(text, LEGEND_FONT_SIZE) + handle_width for text in texts])
    fits = [sum(map(max, np.array_split(widths, n + 1))) <= width for n in range(len(texts))]
    bottom = cast(Any, ax.xaxis.get_tightbbox() or ax.bbox).y0
    depth = (ax.bbox.y0 - bottom) * 72 / figure.dpi
    legend = ax.legend(
        handles,
        texts,
        title=title and wrap_text(title, LEGEND_FONT_SIZE, width, 2),
        ncols=1 + np.flatnonzero(fits).max(initial=0),
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=offset_copy(ax.transAxes, figure, y=-depth, units="points"),
        frameon=False,
        fontsize=LEGEND_FONT_SIZE,
        title_fontsize=LEGEND_FONT_SIZE,
        handlelength=1.4,
        handletextpad=0.5,
        columnspacing=1.2,
        borderpad=0,
    )
    for line in legend.get_lines():  # the markers of thousands of rows are small and faint
        line.set(markersize=max(line.get_markersize(), 4), alpha=None)


def _place_point_labels(ax: Axes) -> None:
    """Each takes the nearest free position inside the axes, in order. One with none is removed."""
    labels = [cast("Annotation", text) for text in ax.texts if text.get_gid() == POINT_LABEL]
    if not labels:
        return
    size, scale = _get_size(ax), 72 / _get_figure(ax).dpi
    points = (ax.transData.transform([label.xy for label in labels]) - ax.bbox.p0) * scale
    centres, half_sizes = points, np.full(points.shape, 2.5)  # the points are obstacles too
    markers = np.vstack([line.get_xydata() for line in ax.lines if line.get_linestyle() == "None"])
    markers = (ax.transData.transform(markers) - ax.bbox.p0) * scale
    distances, directions = map(
        np.array, zip(*product(LABEL_DISTANCES, LABEL_DIRECTIONS), strict=True)
    )
    for label, point in zip(labels, points, strict=True):
        _wrap_in_place(label, size[0] / 2, max_lines=1)
        font_size = float(label.get_fontsize())
        half_size = np.array([measure_text(label.get_text(), font_size) + 2, 1.2 * font_size]) / 2
        candidates = point + directions * (distances[:, None] + half_size)
        candidates = candidates.clip(half_size, size - half_size)
        overlaps = np.abs(candidates[:, None] - centres) < half_size + half_sizes
        if not len(free := np.flatnonzero(~overlaps.all(2).any(1))):
            label.remove()
            continue
        is_covered = np.abs(candidates[free, None] - markers) < half_size + 1.5
        best = free[is_covered.all(2).any(1).argmin()]  # if possible, it covers no other point
        label.xyann = tuple(candidates[best] - point)
        cast(Any, label.arrow_patch).set_visible(distances[best] > LABEL_DISTANCES[0])
        centres = np.vstack([centres, candidates[best]])
        half_sizes = np.vstack([half_sizes, half_size])


def _shrink_into_cell(ax: Axes) -> None:
    """For a figure without a layout engine: make room for the text within the axes' own cell."""
    if not (spec := ax.get_subplotspec()):
        return
    position, parameters = (
        spec.get_position(cast("Figure", ax.figure)),
        spec.get_gridspec().get_subplot_params(),
    )
    gap = np.array([parameters.wspace, parameters.hspace]) * position.size / 2
    spec = spec.get_topmost_subplotspec()
    is_outer = [
        [spec.is_first_col(), spec.is_last_row()],
        [spec.is_last_col(), spec.is_first_row()],
    ]
    is_own = spec is ax.get_subplotspec()
    cell = np.where(
        np.array(is_outer) & is_own, [[0.02], [0.98]], position.get_points() + np.array([-gap, gap])
    )
    to_figure = ax.figure.transSubfigure.inverted()
    extent = cast(Any, ax.get_tightbbox(for_layout_only=True)).transformed(to_figure)
    (low, high), margins = (
        position.get_points(),
        extent.get_points() - ax.get_position().get_points(),
    )
    low, high = np.maximum(low, cell[0] - margins[0]), np.minimum(high, cell[1] - margins[1])
    if (high - low > np.array(position.size) / 5).all():
        ax.set_position((*low, *(high - low)))
        ax.set_in_layout(True)  # so that the user's tight_layout() still applies


def _update_layout(panels: Sequence[Axes]) -> None:
    if engine := (figure := _get_figure(panels[0])).get_layout_engine():
        engine.execute(figure)
    else:
        for ax in panels:
            _shrink_into_cell(ax)


def arrange_text(*panels: Axes, legend_title: str | None = None) -> None:
    """The last step of every plot. It adds a legend of any labelled artists."""
    from matplotlib.ticker import FixedFormatter

    categories = []
    for ax in panels:
        if legend := ax.get_legend():
            legend.remove()
        for j, axis in enumerate((ax.xaxis, ax.yaxis)):
            if isinstance(formatter := axis.get_major_formatter(), FixedFormatter):
                max_width = MAX_TICK_LABEL_FRACTION * _get_size(ax)[1 - j] / 0.775
                categories.append((ax, axis, axis.get_ticklocs(), list(formatter.seq), max_width))
                _fit_categories(*categories[-1])
    _update_layout(panels)
    for category in categories:
        _fit_categories(*category)
    for ax in panels:
        width, height = _get_size(ax)
        if not any(axis is ax.xaxis for _, axis, *_ in categories):
            _thin_ticks(ax)
        offset_width = measure_text(ax.xaxis.get_offset_text().get_text(), 10)
        _wrap_in_place(ax.xaxis.label, width - 2 * offset_width)
        _wrap_in_place(ax.yaxis.label, 0.85 * height)
        if title := ax.get_title("left"):
            ax.set_title(wrap_text(title, 9, width, 4), size=9, loc="left")
        _add_legend(ax, legend_title)
    _update_layout(panels)
    if sum(_wrap_in_place(ax.yaxis.label, _get_size(ax)[1]) for ax in panels):
        _update_layout(panels)  # a tall legend has shortened the axes
    for ax in panels:
        _place_point_labels(ax)
