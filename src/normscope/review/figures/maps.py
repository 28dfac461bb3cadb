"""Layer-by-step maps of one collection, with the same rows and colours for all series."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize, to_rgba
from matplotlib.patches import Patch

from normscope.diagnosis.curves import Curve
from normscope.interface import Array
from normscope.review.figures.lines import Scale, label_layers
from normscope.review.figures.series import Series, aligned
from normscope.review.layer_names import LINEAR, MEANINGS

_ZERO, _NOT_FINITE, _NOT_LOGGED = "zero", "not finite", "not logged"
_COLOURS = {_ZERO: "#c9ced8", _NOT_FINITE: "#e5202e", _NOT_LOGGED: "white"}
_KEPT_SHARES = (2, 99.5)  # Percentiles. A few extreme cells would take all the contrast.
_ARROWS = {(0, 0): "neither", (0, 1): "max", (1, 0): "min", (1, 1): "both"}  # By the ends cut off.


def draw_maps(
    figure: Any, series: Sequence[Series], collection: str, names: list[str], scale: Scale
) -> None:
    tables = [_table(one, collection, names) for one in series]
    finite = np.concatenate([v[logged & np.isfinite(v)] for _, v, logged in tables])
    is_log = scale == "log" or not (scale or collection in LINEAR or (finite < 0).any())
    norm, extend = _colour_scale(finite[finite > 0] if is_log else finite, is_log)
    panels, special = figure.subplots(1, len(series), sharey=True, squeeze=False)[0], set()
    for axes, one, (steps, values, logged) in zip(panels, series, tables, strict=True):
        masks = {_NOT_FINITE: logged & ~np.isfinite(values), _NOT_LOGGED: ~logged}
        masks[_ZERO] = logged & is_log & (values <= 0) & np.isfinite(values)
        cells = colormaps["viridis"](norm(np.ma.masked_invalid(values)))
        for meaning in (meaning for meaning, mask in masks.items() if mask.any()):
            cells[masks[meaning]] = to_rgba(_COLOURS[meaning])
            special.add(meaning)
        axes.imshow(cells, aspect="auto", interpolation="none")
        columns = range(0, len(steps), -(-len(steps) // (5 if len(series) > 1 else 8)))
        axes.set_xticks(columns, [f"{steps[column]:.0f}" for column in columns])
        axes.set_xlabel("logged step")
        axes.set_title(one.label.replace(" ", "\n") if len(series) > 1 else one.label, fontsize=8)
        axes.grid(False)
    label_layers(panels[0], names)
    label = MEANINGS.get(collection, collection)
    bar = {"label": label, "extend": extend, "shrink": min(1, 24 / len(names)), "anchor": (0, 1)}
    figure.colorbar(ScalarMappable(norm, "viridis"), ax=panels, pad=0.02, **bar)
    keys = [Patch(fc=c, ec="grey", label=name) for name, c in _COLOURS.items() if name in special]
    if keys:
        figure.legend(handles=keys, loc="outside lower center", ncols=len(keys))


def _table(one: Series, collection: str, names: Sequence[str]) -> tuple[Array, Array, Array]:
    """The steps, the means over seeds [layers, steps], and which of those were logged."""
    bands = [one.band(f"{collection}/{name}") for name in names]
    return aligned([Curve(band.steps, band.mean) for band in bands])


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
