"""Drawing for the dashboards: colour maps, heat overlays, line plots, and captioned panels."""

import io
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from normscope.interface import Array

PANEL_HEIGHT = 192
BLUE, ORANGE, GREEN, GREY = "#1f6fd0", "#f07c10", "#1a9850", "#a0a0a0"
_PLOT_WIDTH, _PLOT_MARGIN, _DOT = 2 * PANEL_HEIGHT, 8, 3
_ZOOM = 3  # Pillow draws no smooth lines, so a plot is drawn larger and shrunk.
_LINE_HEIGHT, _MARGIN, _CHARACTER_WIDTH = 18, 6, 7
_HEAT_COLOUR = np.array([255, 80, 0])
# From dark to bright, so that it also reads in grey.
_RAMP = np.array([[10, 5, 40], [90, 20, 120], [190, 55, 115], [250, 140, 80], [252, 245, 180]])


def enlarged(image: Array) -> Array:
    height, width = image.shape[:2]
    size = (round(width * PANEL_HEIGHT / height), PANEL_HEIGHT)
    return np.asarray(Image.fromarray(image).resize(size, Image.Resampling.BICUBIC))


def coloured(values: Array, low: float, high: float) -> Array:
    shares = (np.nan_to_num(values) - low) / max(high - low, 1e-12)
    stops = np.linspace(0, 1, len(_RAMP))
    return np.stack([np.interp(shares, stops, ramp) for ramp in _RAMP.T], -1).astype(np.uint8)


def label_colours(labels: Array) -> Array:
    return np.random.default_rng(0).integers(50, 256, (256, 3), np.uint8)[labels % 256]


def with_heat(image: Array, heat: Array) -> Array:
    """Lays `heat` [rows, columns] in orange over a greyed image. Its maximum is the brightest."""
    share = np.nan_to_num(heat / max(float(heat.max()), 1e-12)).astype(np.float32)
    spread = Image.fromarray(share).resize(image.shape[1::-1], Image.Resampling.BILINEAR)
    opacity = 0.75 * np.asarray(spread).clip(0, 1)[..., None]
    grey = 0.7 * image.mean(axis=-1, keepdims=True)
    return (grey * (1 - opacity) + _HEAT_COLOUR * opacity).astype(np.uint8)


class Series(NamedTuple):
    x: Array
    y: Array
    colour: str
    as_dots: bool = False


def plotted(series: Sequence[Series], low: float, high: float) -> Array:
    """The first series sets the range of x. Values beyond `low` and `high` lie on the edge."""
    canvas = Image.new("RGB", (_ZOOM * _PLOT_WIDTH, _ZOOM * PANEL_HEIGHT), "#f6f6f6")
    draw, reach = ImageDraw.Draw(canvas), (series[0].x.min(), series[0].x.max())
    for x, y, colour, as_dots in series:
        order = np.argsort(x.ravel())
        columns = np.interp(x.ravel()[order], reach, (_PLOT_MARGIN, _PLOT_WIDTH - _PLOT_MARGIN))
        heights = np.nan_to_num(y.ravel()[order], nan=high)
        rows = np.interp(heights, (low, high), (PANEL_HEIGHT - _PLOT_MARGIN, _PLOT_MARGIN))
        points = list(zip((_ZOOM * columns).tolist(), (_ZOOM * rows).tolist(), strict=True))
        if as_dots:
            for point in points:
                draw.circle(point, _ZOOM * _DOT, colour)
        else:
            draw.line(points, colour, 2 * _ZOOM, "curve")
    return np.asarray(canvas.reduce(_ZOOM))


def captioned(panels: Sequence[Array], lines: Sequence[str], is_wrong: bool | None = None) -> Array:
    """Joins panels of one height from left to right, above the wrapped lines of text.

    A wrong prediction gets a red frame, and its last line says so.
    """
    if is_wrong:
        lines = [*lines[:-1], f"WRONG. {lines[-1]}"]
    strip = np.concatenate(panels, axis=1)
    height, width = strip.shape[:2]
    columns = max((width - 2 * _MARGIN) // _CHARACTER_WIDTH, 10)
    wrapped = [part for line in lines for part in textwrap.wrap(line, columns, max_lines=3)]
    canvas = Image.new("RGB", (width, height + 2 * _MARGIN + _LINE_HEIGHT * len(wrapped)), "white")
    canvas.paste(Image.fromarray(strip))
    draw, font = ImageDraw.Draw(canvas), ImageFont.load_default(14)
    for number, line in enumerate(wrapped):
        draw.text((_MARGIN, height + _MARGIN + number * _LINE_HEIGHT), line, "black", font)
    if is_wrong:
        draw.rectangle((0, 0, canvas.width - 1, canvas.height - 1), outline="#e5202e", width=3)
    return np.asarray(canvas)


def png_bytes(image: Array | Image.Image) -> bytes:
    buffer = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(buffer, format="PNG")
    return buffer.getvalue()
