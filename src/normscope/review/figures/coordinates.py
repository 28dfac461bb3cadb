"""A figure of coordinate checks: each layer against the size, and beside that its slope."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from normscope.errors import UserError
from normscope.review.against_setting import value_text
from normscope.review.coordinate_check import STEADY, Check, Layer
from normscope.review.coordinate_summary import HOW_TO_READ, titled_verdict
from normscope.review.figures.legend import add_legend
from normscope.review.figures.lettering import height_of, width_of, wrapped
from normscope.review.figures.lines import LAYER_FONT_SIZE, label_layers
from normscope.review.figures.panels import laid_out
from normscope.review.figures.series import PALETTE
from normscope.review.layer_names import MEANINGS

_MOST_CHECKS, _MOST_LABELS = 12, 20
_PANELS_WIDTH, _PANEL_HEIGHT = 6.4, 2.7  # Inches.
_BY_TREND = {"rises": PALETTE[3], "falls": PALETTE[0], "unclear": PALETTE[1], "steady": PALETTE[8]}


def draw_checks(checks: Sequence[Check], remark: str = "") -> Figure:
    """A row for each check, below its verdict. The rows share their axes, for comparing."""
    if len(checks) > _MOST_CHECKS:
        raise UserError(
            f"That would be {len(checks)} coordinate checks, and at most {_MOST_CHECKS} fit in a "
            "figure. Choose some with --filter, or write the page or a table."
        )
    names = {layer.name for check in checks for layer in check.layers}
    width = _PANELS_WIDTH + max(width_of(name, LAYER_FONT_SIZE) for name in names)
    titles = [wrapped(titled_verdict(check), width - 0.3) for check in checks]
    heights = [_PANEL_HEIGHT + height_of(title) for title in titles]
    figure = Figure((width, sum(heights)), layout="constrained")
    parts = figure.subfigures(len(checks), 1, squeeze=False, height_ratios=heights)[:, 0]
    first_rows: dict[str, Any] = {}
    for part, check, title in zip(parts, checks, titles, strict=True):
        part.suptitle(title, x=0.01, ha="left", fontsize="medium", parse_math=False)
        values, slopes = part.subplots(1, 2, width_ratios=(3, 2))
        if (first := first_rows.setdefault(check.collection, (values, slopes)))[0] is not values:
            values.sharey(first[0])
            slopes.sharex(first[1])
        _draw_values(values, check, check.fitted)
        _draw_slopes(slopes, check.fitted)
    for values, _ in first_rows.values():  # A narrow axis would make steady layers look steep.
        low, high = values.get_ylim()
        widening = max(10 * low / high, 1) ** 0.5
        values.set_ylim(low / widening, high * widening)
    has_seeds = any(len(check.runs) > len(check.sizes) for check in checks)
    mean = "A point is the geometric mean of the runs of one size." if has_seeds else ""
    add_legend(figure, [], [mean, HOW_TO_READ, remark])
    return laid_out(figure)


def _colour(layers: Sequence[Layer], row: int) -> str:
    """With more layers than colours, a colour tells the trend."""
    return PALETTE[row] if len(layers) <= len(PALETTE) else _BY_TREND[layers[row].trend]


def _draw_values(axes: Any, check: Check, layers: Sequence[Layer]) -> None:
    thin = {"lw": 0.6, "ms": 1.5, "alpha": 0.7} if len(layers) > _MOST_LABELS else {}
    for row, layer in enumerate(layers):
        means = np.array(layer.means, float)
        sizes, means = np.array(check.sizes)[means > 0], means[means > 0]
        style = {"color": _colour(layers, row), "zorder": 2 + (layer.trend != "steady"), **thin}
        axes.plot(sizes, means, marker="o", gid=layer.name, **style)
    axes.set(xscale="log", yscale="log", xlabel=wrapped(check.key, 2.8))
    axes.set_ylabel(wrapped(f"{MEANINGS[check.collection]} at step {check.step}", 2.2))
    axes.set_xticks(check.sizes, list(map(value_text, check.sizes)))
    axes.xaxis.set_minor_locator(NullLocator())


def _draw_slopes(axes: Any, layers: Sequence[Layer]) -> None:
    axes.axvspan(-STEADY, STEADY, color="#e8eaf0", lw=0)
    axes.axvline(0, color="black", lw=0.6)
    size = 4 if len(layers) <= _MOST_LABELS else 2
    for row, layer in enumerate(layers):
        axes.plot(layer.slope, row, "o", ms=size, color=_colour(layers, row))
        if layer.low is not None:
            axes.plot([layer.low, layer.high], [row, row], lw=size / 4, color=_colour(layers, row))
    axes.set_xlabel("slope")
    if layers:
        label_layers(axes, [layer.name for layer in layers], _MOST_LABELS)
        margin = max(0.5, len(layers) / 50)
        axes.set_ylim(len(layers) - 1 + margin, -margin)
