"""Making a figure's text fit: its width, where it may break, and ticks that do not collide."""

import re
from itertools import pairwise
from typing import Any

from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import Formatter

FONT_SIZE = 8
NAMES = "names"  # The gid of an axis that has room for each of its labels, and must keep all.
LINE_HEIGHT = 0.14  # In inches, like all lengths here.
_POINTS_PER_INCH = 72
_SPARE = 1.08  # A PNG's letters are fitted to its pixels, and can come out wider.
_TICK_GAP = 0.04


def width_of(text: str, size: float = FONT_SIZE) -> float:
    """Of its longest line."""
    font = FontProperties(size=size)
    measure = text_to_path.get_text_width_height_descent
    points = max(measure(line, font, ismath=False)[0] for line in text.split("\n"))
    return _SPARE * float(points) / _POINTS_PER_INCH


def wrapped(text: str, width: float, size: float = FONT_SIZE) -> str:
    """Breaks after a space, a slash or the like, and inside a word only if that is too long."""
    lines = [""]
    for word in re.findall(r"[^ /,]*[ /,]?", text):
        is_too_long = width_of(word, size) > width
        for piece in re.findall(r"[^_.=]{0,14}[_.=]?", word) if is_too_long else [word]:
            if lines[-1] and width_of((lines[-1] + piece).rstrip(), size) > width:
                lines.append("")
            lines[-1] += piece
    return "\n".join(line.rstrip() for line in lines if line)


def height_of(text: str) -> float:
    return LINE_HEIGHT * len(text.splitlines())


class CountFormatter(Formatter):
    """Steps and examples as 500, 20k and 1.5M, with no factor at the end of the axis."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        for size, letter in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
            if abs(x) >= size and x % (size / 10) == 0:
                return f"{x / size:g}{letter}"
        return f"{x:.12g}"


def thin_tick_labels(axis: Any) -> None:
    """Keeps every second label, or every third, until none touch. The figure must be laid out."""
    if axis.get_gid() == NAMES:
        return
    low, high = sorted(axis.get_view_interval())
    gap = _TICK_GAP * axis.get_figure().dpi if axis.axis_name == "x" else 0

    def labels_of(ticks: list[Any]) -> list[Any]:
        inside = (tick for tick in ticks if low <= tick.get_loc() <= high)
        labels = (label for tick in inside for label in (tick.label1, tick.label2))
        return [label for label in labels if label.get_visible() and label.get_text()]

    def collide(labels: list[Any]) -> bool:
        boxes = (label.get_window_extent() for label in labels)
        spans = sorted(tuple(getattr(box, f"interval{axis.axis_name}")) for box in boxes)
        return any(after[0] < before[1] + gap for before, after in pairwise(spans))

    major, minor = labels_of(axis.get_major_ticks()), labels_of(axis.get_minor_ticks())
    stride = next(n for n in range(1, len(major) + 2) if not collide(major[::n]))
    kept = major[::stride]
    # Those between the powers of a log axis lie unevenly, so each is kept if it has room.
    for label in minor:
        if not collide([*kept, label]):
            kept.append(label)
    for label in {*major, *minor} - {*kept}:
        label.set_visible(False)
