"""The legend below a figure's panels, with the sentences that say what is drawn."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from normscope.review.figures.lettering import height_of, width_of, wrapped

CAPTION_SIZE = 7
_HANDLE_WIDTH = 0.55  # In inches, with the space around it.


def mark_keys(figure: Figure, meanings: Mapping[str, str]) -> list[Line2D]:
    """For those of the markers that the figure has."""
    used = {line.get_marker() for axes in figure.axes for line in axes.get_lines()}
    return [
        Line2D([], [], color="grey", ls="", ms=5, marker=marker, label=meaning)
        for marker, meaning in meanings.items()
        if marker in used
    ]


def add_legend(figure: Figure, keys: Sequence[Any], sentences: Sequence[str]) -> None:
    """In room that is added for it."""
    width, height = figure.get_size_inches()
    labels = [wrapped(str(key.get_label()), width - _HANDLE_WIDTH - 0.2) for key in keys]
    caption = wrapped(" ".join(filter(None, sentences)), width - 0.4, CAPTION_SIZE)
    if not (labels or caption):
        return
    needed = _HANDLE_WIDTH + max(map(width_of, labels), default=0)
    columns = max(1, min(len(keys), int(width / needed)))
    rows = math.ceil(len(keys) / columns)
    added = height_of(caption) + rows * (0.03 + max(map(height_of, labels), default=0))
    figure.set_size_inches(width, height + added)
    if not keys:
        figure.supxlabel(caption, fontsize=CAPTION_SIZE, parse_math=False)
        return
    options = {"ncols": columns, "title": caption, "title_fontsize": CAPTION_SIZE}
    legend = figure.legend(keys, labels, loc="outside lower center", **options)
    legend.get_title().set_multialignment("center")
    for text in (legend.get_title(), *legend.get_texts()):
        text.set_parse_math(False)
