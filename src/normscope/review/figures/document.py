"""A whole figure of curves, of maps or against depth: its panels, its legend and its file."""

from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from normscope.errors import UserError, suggest
from normscope.review.figures.legend import add_legend, mark_keys
from normscope.review.figures.lettering import height_of, width_of
from normscope.review.figures.lines import (
    LAYER_FONT_SIZE,
    LEAVING,
    Scale,
    depth_names,
    draw_curves,
    draw_depth,
)
from normscope.review.figures.maps import draw_maps, map_titles, map_width
from normscope.review.figures.panels import file_content, laid_out, tag_panels
from normscope.review.figures.series import Series
from normscope.review.layer_names import merged

_MOST_MAPS = 12
_MARKS = LEAVING | {"x": "diverges", "<": "zero"}


@dataclass(frozen=True)
class FigureRequest:
    """Each of `tags` is a panel: a logged tag, or a collection with a value for each layer."""

    tags: Sequence[str]
    step: int | None = None  # For a collection: against depth at this step, in place of a map.
    smoothing: float = 0.0
    x: str = "step"
    scale: Scale = None
    x_scale: Scale = None
    averaged: str = "seeds"  # What a mean is over.


def figure_bytes(series: Sequence[Series], request: FigureRequest, kind: str, dpi: int) -> bytes:
    """`kind` is `pdf`, `svg` or `png`."""
    return file_content(lambda: draw_figure(series, request), kind, dpi)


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
            raise UserError(
                "--step needs a collection as --tag, such as norms, or a setting as --x."
            )
        return _curves(series, request)
    if len(by_layer) < len(request.tags):
        raise UserError(
            f"--tag has the collection {by_layer[0]!r} beside single tags. Draw two figures."
        )
    if request.smoothing or request.x != "step" or request.x_scale:
        raise UserError(
            f"--smoothing, --x and --x-scale are for curves, but {by_layer[0]!r} is a collection."
        )
    return (
        _maps(series, request) if request.step is None else _depths(series, request, request.step)
    )


def _curves(series: Sequence[Series], request: FigureRequest) -> Figure:
    figure, panels = tag_panels(request.tags)
    for axes, tag in zip(panels, request.tags, strict=True):
        axes.set_xscale(request.x_scale or "linear")
        draw_curves(
            axes, series, tag, smoothing=request.smoothing, x=request.x, scale=request.scale
        )
    smoothed = f"Smoothed by an exponential moving average of weight {request.smoothing:g}."
    return _with_legend(figure, series, request, smoothed if request.smoothing else "")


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
    return _with_legend(figure, series, request)


def _maps(series: Sequence[Series], request: FigureRequest) -> Figure:
    """A row of maps for each collection."""
    if len(series) > _MOST_MAPS:
        raise UserError(
            f"That would be {len(series)} maps side by side, and at most {_MOST_MAPS} fit. Name "
            "fewer runs, or compare them at one --step."
        )
    runs = [run for one in series for run in one.runs]
    rows = [merged(run.layers.get(collection, ()) for run in runs) for collection in request.tags]
    above = 0.3 + max(map(height_of, map_titles(series)))
    heights = [above + _height(names) for names in rows]
    width = 1 + max(map(_label_width, rows)) + len(series) * map_width(series)
    figure = Figure((width, sum(heights)), layout="constrained")
    parts = figure.subfigures(len(rows), 1, squeeze=False, height_ratios=heights)[:, 0]
    sentences = []
    if any(len(one.runs) > 1 for one in series):
        sentences.append(f"A cell is the mean over {request.averaged}.")
    for part, collection, names in zip(parts, request.tags, rows, strict=True):
        having = [one for one in series if any(collection in run.layers for run in one.runs)]
        sentences.append(draw_maps(part, having, collection, names, request.scale))
    add_legend(figure, [], list(dict.fromkeys(sentences)))
    return laid_out(figure)


def _with_legend(
    figure: Figure, series: Sequence[Series], request: FigureRequest, remark: str = ""
) -> Figure:
    """It also names the series with no line."""
    drawn = {line.get_gid() for axes in figure.axes for line in axes.get_lines()}
    keys = [
        Line2D([], [], color=one.colour, ls=one.dash, label=one.label)
        if one.label in drawn
        else Line2D([], [], ls="", label=f"{one.label}: not logged")
        for one in series
    ]
    band = f"A line is the mean over {request.averaged}, and its band ± 1 standard deviation."
    has_band = any(len(one.runs) > 1 and one.label in drawn for one in series)
    if any(one.ends_unevenly(tag) for one in series for tag in request.tags):
        band += " Where a run ends early, the mean goes on with the others."
    add_legend(figure, keys + mark_keys(figure, _MARKS), [band if has_band else "", remark])
    return laid_out(figure)


def _height(names: Sequence[str]) -> float:
    """In inches."""
    return max(2.4, 0.7 + 0.115 * min(len(names), 100))


def _label_width(names: Sequence[str]) -> float:
    return 0.3 + max(width_of(name, LAYER_FONT_SIZE) for name in names)
