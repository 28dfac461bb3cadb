"""The axes of a result against a setting. As in page/setting_axes.js."""

import math
import statistics
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from normscope.review.against_setting import Point

Kind = Literal["log", "linear", "categories"]
MOST_TICKS = 12  # Up to this many values each get a tick.
_CROWDED = 0.03  # Of the axis, between two values.
_HUGE = 10  # Times the next smaller value.


class ValueAxis(NamedTuple):
    is_log: bool
    low: float
    high: float


def kind_of_axis(values: Sequence[Any], is_scatter: bool = False) -> Kind:
    """For the distinct values of a setting, in order.

    A few numbers that crowd on either axis are categories, such as 0, 0.001, 0.01 and 0.1.
    """
    if any(isinstance(value, str) or not math.isfinite(value) for value in values):
        return "categories"
    is_log = _are_spread_by_factors(values)
    places = list(map(math.log, values)) if is_log else values
    least_gap = _CROWDED * (places[-1] - places[0])
    is_crowded = any(after - before < least_gap for before, after in pairwise(places))
    if is_crowded and not is_scatter and len(values) <= MOST_TICKS:
        return "categories"
    return "log" if is_log else "linear"


def value_axis(points: Sequence[Point], scale: str | None) -> ValueAxis:
    """It fits all runs and error bars, but for the few whose values are huge."""
    values = [value for point in points for _, value in (*point.averaged, *point.unfinished)]
    largest = _largest_ordinary(values)
    ends = [value for value in values if abs(value) <= largest]
    is_wide = min(ends) > 0 and max(ends) > 100 * min(ends)
    is_log = max(ends) > 0 and (scale == "log" if scale else is_wide)
    for point in points:
        if point.spread is not None and max(map(abs, point.values)) <= largest:
            ends += error_bar(point)
    if is_log:
        ends = [math.log10(value) for value in ends if value > 0]
    margin = 0.1 * (max(ends) - min(ends) or abs(ends[0]) or 1)
    low, high = min(ends) - margin, max(ends) + margin
    return ValueAxis(True, 10**low, 10**high) if is_log else ValueAxis(False, low, high)


def error_bar(point: Point) -> list[float]:
    """Like a curve's band, it ends at the smallest of positive values rather than pass zero."""
    mean, spread, least = point.mean or 0.0, point.spread or 0.0, min(point.values)
    return [least if mean <= spread and least > 0 else mean - spread, mean + spread]


def _are_spread_by_factors(values: Sequence[float]) -> bool:
    """Their median lies nearer to the middle of a log axis than to that of a linear one."""
    if len(values) < 3 or values[0] <= 0 or values[-1] < 4 * values[0]:
        return False
    low, middle, high = values[0], statistics.median(values), values[-1]
    on_log = math.log(middle / low) / math.log(high / low)
    return abs(on_log - 0.5) < abs((middle - low) / (high - low) - 0.5)


def _largest_ordinary(values: Sequence[float]) -> float:
    """The size before a tenfold jump that is wider than all below it. Shares are never huge."""
    sizes = sorted(abs(value) for value in values if value)
    for count in range(max(2, math.ceil(len(sizes) / 2)), len(sizes)):
        last, following = sizes[count - 1], sizes[count]
        if following > 1 and following / last > max(_HUGE, last / sizes[0]):
            return last
    return math.inf
