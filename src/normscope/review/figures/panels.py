"""A grid of panels with one tag each, and what all figures share: their style and their files."""

import io
import logging
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from normscope.review.figures.lettering import (
    FONT_SIZE,
    height_of,
    thin_tick_labels,
    width_of,
    wrapped,
)

log = logging.getLogger(__name__)

STYLE: dict[Any, Any] = {
    "text.usetex": False,
    "pdf.fonttype": 42,  # Journals refuse the default, Type 3.
    "svg.fonttype": "none",  # Text stays text, which an editor can change.
    "figure.constrained_layout.h_pad": 0.06,  # Inches, with room for the marks on an edge.
    "agg.path.chunksize": 20_000,  # A PNG of a noisy curve with a million steps fails in one piece.
    "font.size": FONT_SIZE,
    "axes.titlesize": FONT_SIZE,
    "axes.formatter.min_exponent": 3,  # 60, rather than 6 times 10 to the first.
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e8eaf0",
    "axes.axisbelow": True,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 2.5,
}
# In inches.
_AXES_WIDTH, _WIDEST_TITLE, _LONGEST_UPRIGHT = 2.8, 5.8, 2.0
_BESIDE_AXES, _PANEL_HEIGHT = 0.7, 2.8
_MOST_COLUMNS = 3


def tag_panels(
    tags: Sequence[str], *, least_width: float = 0, added_height: float = 0
) -> tuple[Figure, list[Any]]:
    """Tags label the y axes. If one is too long for that, they all stand above their panels."""
    longest = max(map(width_of, tags))
    titles = [wrapped(tag, _WIDEST_TITLE) for tag in tags] if longest > _LONGEST_UPRIGHT else []
    rows = math.ceil(len(tags) / _MOST_COLUMNS)
    columns = math.ceil(len(tags) / rows)
    width = _BESIDE_AXES + max(_AXES_WIDTH, least_width, *map(width_of, titles))
    height = _PANEL_HEIGHT + added_height + max(map(height_of, titles), default=0)
    figure = Figure((max(columns * width, 4.8), rows * height), layout="constrained")
    panels = [figure.add_subplot(rows, columns, 1 + place) for place in range(len(tags))]
    for place, axes in enumerate(panels):
        if titles:
            axes.set_title(titles[place], pad=8)
        else:
            axes.set_ylabel(tags[place])
    return figure, panels


def laid_out(figure: Figure) -> Figure:
    """The last step of drawing, since only then is it known which tick labels collide."""
    for axes in figure.axes:
        # A `$` in a name is a dollar sign. The numbers on a log axis are still set as formulas.
        for text in (axes.title, axes.xaxis.label, axes.yaxis.label):
            text.set_parse_math(False)
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    for axes in figure.axes:
        thin_tick_labels(axes.xaxis)
        thin_tick_labels(axes.yaxis)
    return figure


def file_content(draw: Callable[[], Figure], kind: str, dpi: int = 300) -> bytes:
    """`kind` is `pdf`, `svg` or `png`."""
    content = io.BytesIO()
    with matplotlib.rc_context(STYLE), warnings.catch_warnings(record=True) as caught:
        draw().savefig(content, format=kind, dpi=dpi)
    if kind != "svg" and any("missing from font" in str(one.message) for one in caught):
        log.warning("Matplotlib's font lacks some letters, and draws boxes. An SVG keeps them.")
    return content.getvalue()
