"""Reading a column of dates, and telling whether a table is in their order."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from normscope.data.example_keys import distinct
from normscope.families.columns.notation import Notation, Reading
from normscope.families.columns.texts import Texts, once_per_column, with_plain_signs
from normscope.interface import Array

_DAYS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y", "%Y-%m", "%Y/%m", "%m/%Y"),
    *("%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%b %d %Y", "%a, %d %b %Y", "%b %Y"),
    *("%b-%Y", "%b-%y", "%Y quarter %m", "%Y%m%d", ""),  # The last is for a time without a day.
)
_DAY_FIRST = ("%d/%m/%Y", "%d/%m/%y", "%d-%m-%Y", "%d-%m-%y")
_MONTH_FIRST = ("%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y", "%m-%d-%y")
_HOURS = (
    "",
    " %H:%M:%S",
    " %H:%M",
    " %I:%M:%S %p",
    " %I:%M %p",
    " %H:%M:%S %z",
    " %H:%M %z",
    " %H%M%S",
)
_LIKE_A_DATE = (
    r"(?i).*(\d[-/]\d\d?[-/]\d\d|\d\d\.\d\d\.\d\d|\d\.\d\d?\.\d{4}|\d{4}([-/.]\d\d?[-/.]|[-/]\d\d"
    r"|[- ]?q\d)|\d/\d{4}|[a-z]{3}[ -]\d\d|[a-z] \d,|\d:\d\d|\d{8}T\d{6}).*"
)
_FRACTION = r"(?P<time>:\d\d:\d\d)(?P<fraction>\.\d+)"
_REWRITES = (  # What strptime has no code for.
    *((r"(\d)T(\d)", r"\1 \2"), (_FRACTION, r"\1"), (r" ?(UTC|GMT)$", "")),
    *((rf"[- ]?[Qq]{n}$", f" quarter {3 * n - 2}") for n in range(1, 5)),
)
_SAMPLE = 50  # Cells that a form is tried on, before it is tried on all.
_YEAR_1000 = -30_610_224_000  # strptime would read the 20 of 1/2/20 as a year of antiquity.
_YEAR_2040, _CENTURY = 2_208_988_800, 36_525 * 86_400
_FEWEST_TIMES = 10
_SHARE_IN_ORDER = 0.9  # Files are joined and rows are added, so the order need not be perfect.


def read_dates(texts: Texts, notation: Notation) -> Reading:
    """As seconds since 1970. A time with an offset becomes UTC."""
    readings = possible_readings(texts)
    if not readings:
        return Reading.of(texts, np.full(len(texts), np.nan), notation)
    day_first = notation.day_first if notation.day_first in readings else next(iter(readings))
    seconds, is_a_time = readings[day_first], texts.matches(r"\d+:.*")
    if notation.has_days is None:
        has_days = 2 * is_a_time.sum() <= np.isfinite(seconds).sum()
        notation = replace(notation, has_days=bool(has_days))
    reading = Reading.of(texts, np.where(is_a_time == notation.has_days, np.nan, seconds), notation)
    if len(readings) > 1 and notation.day_first is None:
        reading.unclear = texts[np.argmax(abs(readings[True] - readings[False]) > 0)]
    elif day_first is not None:
        reading.notation = replace(notation, day_first=day_first)
    return reading


@once_per_column
def possible_readings(texts: Texts) -> dict[bool | None, Array]:
    """Seconds, with NaN for what is no date, by whether the day comes before the month.

    That is None if it makes no difference. There are two readings if both fit equally well.
    """
    if texts.plain_numbers is not None or not texts.distinct.sample().matches(_LIKE_A_DATE).any():
        return {}
    cells, is_open = with_plain_signs(texts.distinct.cells), texts.distinct.matches(_LIKE_A_DATE)
    clear, fractions = _seconds(cells, is_open, _DAYS), np.zeros(len(cells))
    if (is_open := is_open & np.isnan(clear)).any():
        found = pc.struct_field(pc.extract_regex(cells, _FRACTION), "fraction")
        fractions = found.cast(pa.float64()).fill_null(0).to_numpy()
        for pattern, rewrite in _REWRITES:
            cells = pc.replace_substring_regex(cells, pattern, rewrite)
        clear = np.fmax(clear, np.fmax(_seconds(cells, is_open, _DAYS), _durations(cells)))
    readings: dict[bool | None, Array] = {}
    for day_first, forms in ((True, _DAY_FIRST), (False, _MONTH_FIRST)):
        seconds = np.fmax(clear, _seconds(cells, is_open & np.isnan(clear), forms))
        readings[day_first] = (seconds + fractions)[texts.codes]
    if np.array_equal(readings[True], readings[False], equal_nan=True):
        return {None: readings[True]}
    unread = {order: np.isnan(seconds).sum() for order, seconds in readings.items()}
    return {order: readings[order] for order in readings if unread[order] == min(unread.values())}


def is_in_order(times: Array, share: float = _SHARE_IN_ORDER) -> bool:
    """From early to late, or from late to early."""
    known = times[~np.isnan(times)]
    steps = np.diff(known)
    rising, falling = (steps > 0).sum(), (steps < 0).sum()
    if len(known) <= len(times) / 2 or max(rising, falling) < share * (rising + falling):
        return False
    return len(distinct(known)) >= _FEWEST_TIMES


def _seconds(cells: pa.Array, is_open: Array, days: Sequence[str]) -> Array:
    """Of the cells that are open. A column may mix forms, as where midnight is left out."""
    seconds, rows = np.full(len(cells), np.nan), np.flatnonzero(is_open)
    for form in filter(None, map("".join, product(days, _HOURS))):  # An empty one crashes pyarrow.
        if not len(rows):
            break
        sample = cells.take(rows[:: len(rows) // _SAMPLE + 1])
        if not np.isnan(_parsed(sample, form)).all():
            seconds[rows] = _parsed(cells.take(rows), form)
            rows = rows[np.isnan(seconds[rows])]
    if 0 < len(rows) < is_open.sum():  # A rare form may have been in no sample.
        seconds = np.fmax(seconds, _seconds(cells, is_open & np.isnan(seconds), days))
    return seconds


def _durations(cells: pa.Array) -> Array:
    """Such as 37:12, which is read like a time of day."""
    parts = pc.extract_regex(
        cells, r"^(?P<h>\d{1,4}):(?P<m>[0-5]\d):?(?P<s>(?:[0-5]\d)?)$"
    ).flatten()
    hours, minutes, seconds = (
        np.asarray(pc.utf8_lpad(p, 1, "0").cast(pa.float64())) for p in parts
    )
    return 3600 * hours + 60 * minutes + seconds


def _parsed(cells: pa.Array, form: str) -> Array:
    moments = pc.strptime(cells, form, "s", error_is_null=True)
    seconds = np.asarray(moments.cast(pa.int64()), float)
    if "%y" not in form.lower():
        return seconds % 86_400
    if "%y" in form:  # Two digits from 40 on are in the last century, as a birth's would be.
        return np.where(seconds >= _YEAR_2040, seconds - _CENTURY, seconds)
    return np.where(seconds < _YEAR_1000, np.nan, seconds)
