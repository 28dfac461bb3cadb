"""Reading a column of dates, and telling whether a table is in their order."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import product

import numpy as np

from normscope.families.columns.cells import is_missing
from normscope.interface import Array

_DAYS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y-%m", "%Y/%m", "%m/%Y", "%b %Y", "%B %Y"),
    *(f"%d{mark}%m{mark}{year}" for mark in "./-" for year in ("%Y", "%y")),
    *(f"%m{mark}%d{mark}{year}" for mark in "/-" for year in ("%Y", "%y")),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y", "%a, %d %b %Y"),
)
_HOURS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p", " %H:%M:%S %Z")
_LIKE_A_DATE = re.compile(
    r"\d[-/.]\d{1,2}[-/.]\d|\d{4}[-/ ]?[wq]\d|\d{4}[-/]\d|\d/\d{4}|[a-z]{3}[ -]\d{2}|[a-z] \d,"
)
_QUARTER = re.compile(r"[- ]?Q([1-4])$")
_FEWEST_TIMES = 10
_SHARE_IN_ORDER = 0.9  # Files are joined and rows are added, so the order need not be perfect.


def readings_as_dates(texts: Array) -> list[Array]:
    """Seconds, with NaN for a gap. There are two readings if the day could also be the month."""
    filled = [text for text in dict.fromkeys(texts.tolist()) if not is_missing(text)]
    if not any(_LIKE_A_DATE.search(text.lower()) for text in filled[:2]):
        return []
    dated = [text for text in filled if _LIKE_A_DATE.search(text.lower())]
    if len(filled) - len(dated) > 1:  # One other word, such as "unknown", stands for a gap.
        return []
    readings: list[Array] = []
    for parse in _parsers():
        with suppress(ValueError):
            seconds = {text: _seconds(parse(text)) for text in dated}
            readings.append(np.array([seconds.get(text, np.nan) for text in texts]))
            if parse == datetime.fromisoformat:
                break
    return readings


def is_in_order(times: Array, share: float = _SHARE_IN_ORDER) -> bool:
    """From early to late, or from late to early."""
    known = times[~np.isnan(times)]
    steps = np.diff(known)
    rising, falling = (steps > 0).sum(), (steps < 0).sum()
    is_enough = len(np.unique(known)) >= _FEWEST_TIMES and len(known) > len(times) / 2
    return bool(is_enough and max(rising, falling) >= share * (rising + falling))


def _parsers() -> Iterator[Callable[[str], datetime]]:
    def parser(form: str) -> Callable[[str], datetime]:
        return lambda text: datetime.strptime(text, form)

    yield datetime.fromisoformat
    yield lambda text: datetime.strptime(_QUARTER.sub(_first_month, text), "%Y quarter %m")
    yield from (parser(day + hour) for day, hour in product(_DAYS, _HOURS))


def _first_month(quarter: re.Match[str]) -> str:
    return f" quarter {3 * int(quarter[1]) - 2}"


def _seconds(moment: datetime) -> float:
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
