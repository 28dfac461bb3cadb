"""A figure of results against a setting, such as the loss against the learning rate."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

from normscope.errors import UserError, some_of
from normscope.review.against_setting import Line, Plot, Point, in_order, value_text
from normscope.review.figures.legend import add_legend, mark_keys
from normscope.review.figures.lettering import NAMES, height_of, width_of, wrapped
from normscope.review.figures.lines import EDGE_MARK, LEAVING, Scale
from normscope.review.figures.panels import laid_out, tag_panels
from normscope.review.figures.series import DASHES, PALETTE
from normscope.review.figures.setting_axes import (
    MOST_TICKS,
    Kind,
    ValueAxis,
    error_bar,
    kind_of_axis,
    value_axis,
)

_MARKERS = ("o", "s", "D", "P", "*")
_MARKS = LEAVING | {".": "a single run", "h": "not finished", "x": "failed or diverged"}
_MARKS["8"] = "the best of its line"
_BACKING = {"fc": "white", "ec": "none", "pad": 0.5}
_NUMBER = {"fontsize": 6, "ha": "center", "va": "center", "bbox": _BACKING, "zorder": 4}
_LEVEL_NAMES_WIDTH = 6.0  # In inches. Names that would need more room stand upright.


def draw_against_setting(
    plots: Sequence[Plot], averaged: str, *, scale: Scale = None, x_scale: Scale = None
) -> Figure:
    """A panel for each plot. `averaged` says what a mean is over, such as `seeds`."""
    key = plots[0].key
    values = in_order(point.x for plot in plots for point in plot.points)
    _check_scale(key, values, x_scale)
    kind = x_scale or kind_of_axis(values, plots[0].is_scatter)
    names = [wrapped(value_text(value), 1.3) for value in values] if kind == "categories" else []
    needed = len(names) * (0.12 + max(map(width_of, names), default=0))
    is_upright = needed > _LEVEL_NAMES_WIDTH
    across, below = (height_of, width_of) if is_upright else (width_of, height_of)
    figure, panels = tag_panels(
        [plot.tag if plot.step is None else f"{plot.tag} at step {plot.step}" for plot in plots],
        least_width=len(names) * (0.12 + max(map(across, names), default=0)),
        added_height=max(map(below, names), default=0),
    )
    # A tag that some runs lack has fewer lines, and they keep the colours of the other panels.
    styles: dict[str, dict[str, Any]] = {}
    for plot in sorted(plots, key=lambda plot: -len(plot.lines)):
        styles = {line.label: _style_of(line, plot) for line in plot.lines} | styles
    for axes, plot in zip(panels, plots, strict=True):
        alike = [point for other in plots if other.tag == plot.tag for point in _in_view(other)]
        _draw_panel(axes, plot, styles, kind, values, value_axis(alike, scale))
        if plot.title:
            axes.set_title(
                "\n".join(filter(None, [axes.get_title(), wrapped(plot.title, 3.2)])), pad=8
            )
        axes.set_xlabel(wrapped(key, 2.8))
        if kind == "categories":
            axes.set_xticks(range(len(names)), names, rotation=90 * is_upright, parse_math=False)
            axes.set_xlim(-0.5, len(names) - 0.5)
            axes.xaxis.set_gid(NAMES)
        else:
            _set_number_axis(axes, kind, values, has_own_ticks=not plot.is_scatter)
    labels = dict.fromkeys(line.label for plot in plots for line in plot.lines if line.label)
    keys = [Line2D([], [], label=label, **styles[label]) for label in labels]
    marks = mark_keys(figure, _MARKS)
    for mark in (mark for mark in marks if mark.get_marker() in ("h", "8")):
        mark.set_markerfacecolor("none")
    add_legend(figure, keys + marks, _sentences(plots, averaged))
    return laid_out(figure)


def _in_view(plot: Plot) -> list[Point]:
    """Where the best points are marked, the axis fits them and two neighbours on each side."""
    near = [
        line.points[max(place - 2, 0) : place + 3]
        for line in plot.lines
        for place, point in enumerate(line.points)
        if any(point is best for best in plot.best)
    ]
    return [point for points in near for point in points] or plot.points


def _check_scale(key: str, values: list[Any], x_scale: Scale) -> None:
    unfit = [v for v in values if isinstance(v, str) or (x_scale == "log" and v <= 0)]
    if x_scale and unfit:
        raise UserError(
            f"--x-scale is {x_scale}, but {key} is {unfit[0]!r} in some runs, which such an axis "
            "cannot show."
        )


def _style_of(line: Line, plot: Plot) -> dict[str, Any]:
    turn = line.variant + line.colour // len(PALETTE)
    return {
        "color": PALETTE[line.colour % len(PALETTE)],
        "ls": "" if plot.is_scatter else DASHES[turn % len(DASHES)],
        "marker": _MARKERS[turn % len(_MARKERS)],
        "ms": 4,
    }


def _placing(kind: Kind, values: list[Any]) -> Callable[[Any, float], float]:
    """Where a value lies, when it is moved by a share of the axis' length."""

    def place(value: Any, shift: float) -> float:
        if kind == "categories":
            return values.index(value) + shift * len(values)
        if kind == "log":
            return float(value * (values[-1] / values[0]) ** shift)
        return float(value + shift * (values[-1] - values[0]))

    return place


def _draw_panel(
    axes: Any,
    plot: Plot,
    styles: dict[str, dict[str, Any]],
    kind: Kind,
    values: list[Any],
    axis: ValueAxis,
) -> None:
    place = _placing(kind, values)
    axes.set(yscale="log" if axis.is_log else "linear", ylim=(axis.low, axis.high))
    gap = 0 if plot.is_scatter else min(0.025, 0.1 / len(plot.lines))
    written = Counter[Any]()  # How many numbers stand at each x value and edge.
    for rank, line in enumerate(plot.lines):
        style, colour = styles[line.label], styles[line.label]["color"]
        # The lines' marks would hide each other. Among categories, their points can move too.
        aside = gap * (rank - (len(plot.lines) - 1) / 2)
        shift = aside if kind == "categories" else 0
        joined = [point for point in line.points if point.averaged]
        means = np.array([point.mean for point in joined], float)
        # A line to a huge mean would rise straight up from its neighbour, so it ends on the edge.
        drawn = means.clip(axis.low, axis.high)
        places = [place(point.x, shift) for point in joined]
        axes.plot(places, drawn, gid=line.label, zorder=3, markevery=drawn == means, **style)
        for point in line.points:
            _draw_runs(axes, point, place(point.x, shift), axis, colour)
            if any(point is best for best in plot.best):
                axes.plot(place(point.x, shift), point.mean, "8", color=colour, mfc="none", ms=10)
            for marker, y, text in _edge_marks(point, axis):
                x, edge = place(point.x, aside), axes.get_xaxis_transform()
                axes.plot(x, y, marker=marker, color=colour, transform=edge, **EDGE_MARK)
                written[point.x, marker] += 1
                inwards = (1 - 2 * y) * (2 + 8 * written[point.x, marker])
                offset = (0, 8 if marker == "x" else inwards)
                axes.annotate(text, (x, y), offset, edge, "offset points", color=colour, **_NUMBER)


def _draw_runs(axes: Any, point: Point, x: float, axis: ValueAxis, colour: str) -> None:
    if point.spread is not None:
        if axis.low <= (point.mean or 0) <= axis.high:
            axes.plot([x, x], error_bar(point), color=colour, lw=0.9, marker="_", ms=5)
        faint = {"color": colour, "alpha": 0.35, "ms": 7, "mew": 0}
        axes.plot([x] * len(point.values), point.values, ".", **faint)
    for _, value in point.unfinished:
        axes.plot(x, value, "h", color=colour, mfc="none", ms=5)


def _edge_marks(point: Point, axis: ValueAxis) -> Iterator[tuple[str, int, str]]:
    """Each marker, its edge (0 is the bottom), and the farthest value or the number of failures."""
    values = [value for _, value in (*point.averaged, *point.unfinished)]
    if values and max(values) > axis.high:
        yield "^", 1, f"{max(values):.3g}"
    if values and min(values) < axis.low:
        yield "v", 0, f"{min(values):.3g}"
    if point.failed:
        yield "x", 1, str(len(point.failed)) if len(point.failed) > 1 else ""


def _set_number_axis(axes: Any, kind: Kind, values: list[Any], *, has_own_ticks: bool) -> None:
    axes.set_xscale(kind)
    if has_own_ticks and len(values) <= MOST_TICKS:
        axes.set_xticks(values, list(map(value_text, values)))
        axes.xaxis.set_minor_locator(NullLocator())
    if len(values) > 1:
        place = _placing(kind, values)
        axes.set_xlim(place(values[0], -0.08), place(values[-1], 0.08))


def _sentences(plots: Sequence[Plot], averaged: str) -> list[str]:
    counts = sorted({len(point.averaged) for plot in plots for point in plot.points} - {0})
    sentences = []
    if counts and counts[-1] > 1:
        count = counts[0] if len(counts) == 1 else f"{counts[0]} to {counts[-1]}"
        sentences.append(f"Mean ± 1 standard deviation over {averaged} (n={count}).")
    if any(plot.is_scatter for plot in plots):
        sentences.append("The points differ in sampled or in many settings, so no line joins them.")
    if coupled := dict.fromkeys(key for plot in plots for key in plot.coupled):
        sentences.append(f"Also changing along the x axis: {some_of(coupled, 6)}.")
    if left_out := dict.fromkeys(run.entry.name for plot in plots for run in plot.left_out):
        sentences.append(
            f"Runs left out, with no value or a repeated seed: {some_of(left_out, 6)}."
        )
    return sentences
