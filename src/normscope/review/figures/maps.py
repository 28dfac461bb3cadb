"""Layer-by-step maps of one collection, with the same rows and colours for all series."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize, to_rgba
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from normscope.diagnosis.curves import Curve
from normscope.interface import Array
from normscope.review.figures.lettering import CountFormatter, wrapped
from normscope.review.figures.lines import Scale, label_layers
from normscope.review.figures.series import Series, aligned
from normscope.review.layer_names import LINEAR, MEANINGS

_ZERO, _NOT_FINITE, _NOT_LOGGED = "zero", "not finite", "not logged"
_COLOURS = {_ZERO: "#c9ced8", _NOT_FINITE: "#e5202e", _NOT_LOGGED: "white"}
_KEPT_SHARES = (2, 99.5)  # Percentiles. A few extreme cells would take all the contrast.
_ARROWS = {(0, 0): "neither", (0, 1): "max", (1, 0): "min", (1, 1): "both"}  # By the ends cut off.
_COLUMNS_PER_INCH = 80  # Fewer than a picture has pixels, so that none is lost when it is shown.


def map_width(series: Sequence[Series]) -> float:
    """In inches."""
    return 2.0 if len(series) > 1 else 3.6


def map_titles(series: Sequence[Series]) -> list[str]:
    return [wrapped(one.label, map_width(series) - 0.3) for one in series]


def draw_maps(
    figure: Any, series: Sequence[Series], collection: str, names: list[str], scale: Scale
) -> str:
    """Returns a sentence for the caption if there are more steps than columns."""
    tables = [_table(one, collection, names) for one in series]
    finite = np.concatenate([v[logged & np.isfinite(v)] for _, v, logged in tables])
    is_log = scale == "log" or not (scale or collection in LINEAR or (finite < 0).any())
    norm, extend = _colour_scale(finite[finite > 0] if is_log else finite, is_log)
    panels, special = figure.subplots(1, len(series), sharey=True, squeeze=False)[0], set()
    most = int(_COLUMNS_PER_INCH * map_width(series))
    for axes, title, table in zip(panels, map_titles(series), tables, strict=True):
        steps, values, logged = _narrowed(*table, most, is_log)
        masks = {_NOT_FINITE: logged & ~np.isfinite(values), _NOT_LOGGED: ~logged}
        masks[_ZERO] = logged & is_log & (values <= 0) & np.isfinite(values)
        cells = colormaps["viridis"](norm(np.ma.masked_invalid(values)))
        for meaning in (meaning for meaning, mask in masks.items() if mask.any()):
            cells[masks[meaning]] = to_rgba(_COLOURS[meaning])
            special.add(meaning)
        axes.imshow(cells, aspect="auto", interpolation="none")
        _label_steps(axes, steps, 4 if len(series) > 1 else 7)
        axes.set_xlabel("logged step")
        axes.set_title(title)
        axes.grid(False)
    label_layers(panels[0], names)
    label = wrapped(MEANINGS.get(collection, collection), 1.9)
    bar = {"label": label, "extend": extend, "shrink": min(1, 24 / len(names)), "anchor": (0, 1)}
    figure.colorbar(ScalarMappable(norm, "viridis"), ax=panels, pad=0.02, **bar)
    keys = [Patch(fc=c, ec="grey", label=name) for name, c in _COLOURS.items() if name in special]
    if keys:
        figure.legend(handles=keys, loc="outside lower center", ncols=len(keys))
    is_narrowed = any(len(steps) > most for steps, _, _ in tables)
    return "A column shows the most extreme of its logged steps." if is_narrowed else ""


def _label_steps(axes: Any, steps: Array, count: int) -> None:
    """At round numbers. The columns are equally wide, however far apart their steps are."""
    ticks = np.asarray(MaxNLocator(count, integer=True).tick_values(steps[0], steps[-1]))
    ticks = np.union1d(steps[:1], ticks[(ticks >= steps[0]) & (ticks <= steps[-1])])
    if len(steps) <= count:  # A round number between so few would look like a logged step.
        ticks = steps
    places = np.interp(ticks, steps, np.arange(len(steps)))
    if len(places) > 2 and places[1] < places[2] / 3:  # No room for the first step.
        ticks, places = ticks[1:], places[1:]
    axes.set_xticks(places, list(map(CountFormatter(), ticks)))


def _table(one: Series, collection: str, names: Sequence[str]) -> tuple[Array, Array, Array]:
    """The steps, the means over seeds [layers, steps], and which of those were logged."""
    bands = [one.band(f"{collection}/{name}") for name in names]
    return aligned([Curve(band.steps, band.mean) for band in bands])


def _narrowed(
    steps: Array, values: Array, logged: Array, most: int, is_log: bool
) -> tuple[Array, Array, Array]:
    """At most `most` columns. Each cell keeps the value farthest from the cells around it."""
    width = -(-len(steps) // most)
    if width < 2:
        return steps, values, logged
    padding, shape = ((0, 0), (0, -len(steps) % width)), (len(values), -1, width)
    values, logged = (np.pad(part, padding).reshape(shape) for part in (values, logged))
    count = values.shape[1]
    around = (np.arange(count)[:, None] + np.arange(-2, 3)).clip(0, count - 1)
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):  # Of empty cells.
        levels = np.where(logged, np.log(values) if is_log else values, np.nan)
        medians = np.nanmedian(levels, axis=2)  # A spike may fill most of its own cell.
        distances = abs(levels - np.nanmedian(medians[:, around], axis=2, keepdims=True))
    # A zero is very far on a log scale, and a value that is not finite is farther still.
    distances = np.where(np.isfinite(values), np.nan_to_num(distances), np.inf)
    kept = np.where(logged, distances, -1).argmax(axis=2, keepdims=True)
    values, logged = (np.take_along_axis(part, kept, 2)[..., 0] for part in (values, logged))
    return steps[::width], values, logged


def _colour_scale(values: Array, is_log: bool) -> tuple[Normalize, str]:
    """With the ends of the colour bar that get an arrow, because values lie beyond them."""
    if not len(values):
        return Normalize(0, 1), "neither"
    low, high = np.percentile(values, _KEPT_SHARES, method="nearest")
    if low == high:
        low, high = values.min(), values.max()
    if low == high:
        high = 10 * low if is_log else low + 1
    is_cut = values.min() < low, values.max() > high
    return (LogNorm if is_log else Normalize)(low, high), _ARROWS[is_cut]
