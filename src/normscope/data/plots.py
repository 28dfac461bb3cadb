"""A small line plot, as a panel of a sample's picture."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from normscope.data.pictures import PANEL_HEIGHT
from normscope.interface import Array

BLUE, ORANGE, GREEN, GREY = "#1f6fd0", "#f07c10", "#1a9850", "#a0a0a0"

_WIDTH, _MARGIN, _DOT = 2 * PANEL_HEIGHT, 8, 3
_ZOOM = 3  # Pillow draws no smooth lines, so the plot is drawn larger and shrunk.


class Series(NamedTuple):
    x: Array
    y: Array
    colour: str
    as_dots: bool = False


def plotted(series: Sequence[Series], low: float, high: float) -> Array:
    """The first series sets the range of x. Values beyond `low` and `high` lie on the edge."""
    canvas = Image.new("RGB", (_ZOOM * _WIDTH, _ZOOM * PANEL_HEIGHT), "#f6f6f6")
    draw, reach = ImageDraw.Draw(canvas), (series[0].x.min(), series[0].x.max())
    for x, y, colour, as_dots in series:
        order = np.argsort(x.ravel())
        columns = np.interp(x.ravel()[order], reach, (_MARGIN, _WIDTH - _MARGIN))
        heights = np.nan_to_num(y.ravel()[order], nan=high)
        rows = np.interp(heights, (low, high), (PANEL_HEIGHT - _MARGIN, _MARGIN))
        points = list(zip((_ZOOM * columns).tolist(), (_ZOOM * rows).tolist(), strict=True))
        if as_dots:
            for point in points:
                draw.circle(point, _ZOOM * _DOT, colour)
        else:
            draw.line(points, colour, 2 * _ZOOM, "curve")
    return np.asarray(canvas.reduce(_ZOOM))
