"""A whole figure from a report: its panels, its legend and its file."""

import io
import logging
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from normscope.errors import UserError, suggest
from normscope.review.figures.lines import Scale, depth_names, draw_curves, draw_depth
from normscope.review.figures.maps import draw_maps
from normscope.review.figures.series import Series
from normscope.review.layer_names import merged

log = logging.getLogger(__name__)

_MOST_MAPS = 12
_STYLE: dict[Any, Any] = {
    "text.usetex": False,
    "pdf.fonttype": 42,  # Journals refuse the default, Type 3.
    "svg.fonttype": "none",  # Text stays text, which an editor can change.
    "font.size": 8,
    "axes.formatter.min_exponent": 3,  # 60, rather than 6 times 10 to the first.
    "axes.grid": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e8eaf0",
    "axes.axisbelow": True,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 2.5,
}
_MARKS = {"^": "leaves the chart", "x": "diverges", "<": "zero"}


@dataclass(frozen=True)
class FigureRequest:
    """Each of `tags` is a panel: a logged tag, or a collection with a value for each layer."""

    tags: Sequence[str]
    step: int | None = None  # For a collection: against depth at this step, in place of a map.
    smoothing: float = 0.0
    x: str = "step"
    scale: Scale = None


def figure_bytes(series: Sequence[Series], request: FigureRequest, kind: str, dpi: int) -> bytes:
    """`kind` is `pdf`, `svg` or `png`."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(record=True) as caught:
        figure, content = draw_figure(series, request), io.BytesIO()
        _keep_names_as_text(figure)
        figure.savefig(content, format=kind, dpi=dpi)
    if kind != "svg" and any("missing from font" in str(one.message) for one in caught):
        log.warning("Matplotlib's font lacks some letters, and draws boxes. An SVG keeps them.")
    return content.getvalue()


def draw_figure(series: Sequence[Series], request: FigureRequest) -> Figure:
    runs = [run for one in series for run in one.runs]
    logged = {tag for run in runs for tag in run.curves}
    collections = {name for run in runs for name in run.layers}
    for tag in request.tags:
        if tag not in logged | collections:
            known = sorted(logged | collections)
            raise UserError(f"--tag is {tag!r}, which no run logged. {suggest(tag, known)}")
    by_layer = [tag for tag in request.tags if tag not in logged]
    if not by_layer:
        if request.step is not None:
            raise UserError("--step needs a collection as --tag, such as norms or gradients.")
        return _curves(series, request)
    if len(by_layer) < len(request.tags):
        raise UserError(
            f"--tag has the collection {by_layer[0]!r} beside single tags. Draw two figures."
        )
    if request.smoothing or request.x != "step":
        raise UserError(f"--smoothing and --x are for curves, but {by_layer[0]!r} is a collection.")
    return (
        _maps(series, request) if request.step is None else _depths(series, request, request.step)
    )


def _curves(series: Sequence[Series], request: FigureRequest) -> Figure:
    figure = Figure((1.4 + 3.4 * len(request.tags), 2.8), layout="constrained")
    panels = figure.subplots(1, len(request.tags), squeeze=False)[0]
    for axes, tag in zip(panels, request.tags, strict=True):
        draw_curves(
            axes, series, tag, smoothing=request.smoothing, x=request.x, scale=request.scale
        )
    return _with_legend(figure, series)


def _depths(series: Sequence[Series], request: FigureRequest, step: int) -> Figure:
    runs = [run for one in series for run in one.runs]
    rows = [depth_names(runs, collection) for collection in request.tags]
    width = sum(3.4 + _label_width(names) for names in rows)
    figure = Figure((width, max(map(_height, rows))), layout="constrained")
    panels = figure.subplots(1, len(rows), squeeze=False)[0]
    for axes, collection, names in zip(panels, request.tags, rows, strict=True):
        draw_depth(axes, series, collection, names, step, request.scale)
        if not axes.lines:
            last = max(run.entry.step or 0 for run in runs)
            raise UserError(
                f"--step is {step}, where no run logged {collection}. The last step is {last}."
            )
    return _with_legend(figure, series)


def _maps(series: Sequence[Series], request: FigureRequest) -> Figure:
    """A row of maps for each collection."""
    if len(series) > _MOST_MAPS:
        raise UserError(
            f"That would be {len(series)} maps side by side, and at most {_MOST_MAPS} fit. Name "
            "fewer runs, or compare them at one --step."
        )
    runs = [run for one in series for run in one.runs]
    rows = [merged(run.layers.get(collection, ()) for run in runs) for collection in request.tags]
    heights = [0.4 + _height(names) for names in rows]
    width = 1 + max(map(_label_width, rows)) + max(2.0 * len(series), 3.6)
    figure = Figure((width, sum(heights)), layout="constrained")
    parts = figure.subfigures(len(rows), 1, squeeze=False, height_ratios=heights)[:, 0]
    for part, collection, names in zip(parts, request.tags, rows, strict=True):
        having = [one for one in series if any(collection in run.layers for run in one.runs)]
        draw_maps(part, having, collection, names, request.scale)
    return figure


def _with_legend(figure: Figure, series: Sequence[Series]) -> Figure:
    """Below the panels, in room that is added for it. It also names the series with no line."""
    lines = [line for axes in figure.axes for line in axes.get_lines()]
    drawn, marks = {line.get_gid() for line in lines}, {line.get_marker() for line in lines}
    keys = [
        Line2D([], [], color=one.colour, ls=one.dash, label=one.label)
        if one.label in drawn
        else Line2D([], [], ls="", label=f"{one.label}: not logged")
        for one in series
    ]
    for marker in (marker for marker in _MARKS if marker in marks):
        keys.append(Line2D([], [], color="grey", ls="", ms=5, marker=marker, label=_MARKS[marker]))
    labels = [str(key.get_label()) for key in keys]
    width, height = figure.get_size_inches()
    needed = 0.6 + 0.066 * max(map(len, labels))  # Inches, for one entry.
    columns = max(1, min(len(keys), int(width / needed)))
    figure.set_size_inches(max(width, needed), height + 0.17 * math.ceil(len(keys) / columns))
    figure.legend(keys, labels, loc="outside lower center", ncols=columns)
    return figure


def _keep_names_as_text(figure: Figure) -> None:
    """A `$` in a name is a dollar sign. The numbers on a log axis are still set as formulas."""
    texts = [text for legend in figure.legends for text in legend.get_texts()]
    for axes in figure.axes:
        texts += [axes.title, axes.xaxis.label, axes.yaxis.label]
    for text in texts:
        text.set_parse_math(False)


def _height(names: Sequence[str]) -> float:
    """In inches."""
    return max(2.4, 0.7 + 0.115 * min(len(names), 100))


def _label_width(names: Sequence[str]) -> float:
    return 0.3 + 0.053 * max(map(len, names))
