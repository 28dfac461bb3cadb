"""A column's numbers, booleans or dates, or a refusal with the settings that would read them."""

import re
from typing import Any

import numpy as np

from normscope.errors import UserError, some_of
from normscope.families.columns.cells import Cells
from normscope.families.columns.dates import read_dates
from normscope.families.columns.notation import Notation, Reading
from normscope.families.columns.numbers import read_booleans, read_numbers
from normscope.families.columns.settings import Entry

KINDS_WITH_VALUES = ("number", "buckets", "boolean", "date")

Ways = dict[str, dict[str, Any]]  # By their purpose, settings that would read a column.

_FOR_UNCLEAR_DATES: Ways = {
    "if the day is first": {"day_first": True},
    "if the month is": {"day_first": False},
}
_FOR_UNCLEAR_NUMBERS: Ways = {
    "for a decimal comma": {"decimal": "comma"},
    "for a decimal point": {"decimal": "point"},
}
_EASY_TO_TYPE = re.compile(r"[\w .,:;<>=#!?*+/()%°`-]{1,30}")
_MOST_LISTED, _MOST_LOST = 4, 0.1


def read_values(
    cells: Cells, source: str, kind: str, notation: Notation, entry: Entry | None = None
) -> Reading:
    """Without an `entry`, the table is one for a trained model, and no setting can help."""
    texts = cells[source]
    if kind == "date":
        reading = read_dates(texts, notation)
    elif kind == "boolean":
        reading = read_booleans(texts, notation)
    else:
        reading = read_numbers(texts, notation, cells.decimal_mark)
    if entry:
        _require_agreement(cells, entry, reading.notation)
    if reading.is_clean:
        return reading

    found, changes = [], {}
    if reading.is_stray.any():
        rows = np.flatnonzero(reading.is_stray)
        strays = texts.only(rows).distinct.tolist()
        unit = reading.notation.unit
        held = {"date": "dates", "boolean": "true or false"}.get(kind, "numbers")
        found.append(
            f"should hold {held}{f' in {unit}' if unit else ''}, but line {cells.lines[rows[0]]} "
            f"has {strays[0][:40]!r}"
        )
        if len(rows) > 1:
            found[0] += f" ({len(rows):,} such cells: {some_of((repr(s[:40]) for s in strays), 3)})"
        strays += notation.missing or []
        are_listed = len(strays) <= _MOST_LISTED and all(map(_EASY_TO_TYPE.fullmatch, strays))
        changes["missing"] = strays if are_listed else "any"
    if reading.unclear and kind == "date":
        found.append(f"{reading.unclear} could have the day or the month first")
    elif reading.unclear:
        found.append(f"the mark in {reading.unclear} could be for decimals or for thousands")
    problem = f"{cells.where(source)}: {', and '.join(found)}."
    if entry is None:
        raise UserError(f"{problem} Write them as in training, and leave a missing one empty.")
    ways: Ways = {"to take that for a gap": {}}
    if reading.unclear:
        ways = _FOR_UNCLEAR_DATES if kind == "date" else _FOR_UNCLEAR_NUMBERS
    advice = [f"{entry.override(changes | own)} {purpose}" for purpose, own in ways.items()]
    if reading.units > 1 and reading.is_stray.mean() > _MOST_LOST and not entry.settings.given:
        advice = []  # They are values, in another unit.
    if changes and not entry.settings.given - {"missing"}:
        advice.append(f"{entry.override({'kind': 'category'})} to take each text for a category")
    raise UserError(f"{problem} Mend the file, or set {', or '.join(advice)}.")


def _require_agreement(cells: Cells, entry: Entry, found: Notation) -> None:
    """The cells go before a notation, but must not overrule a setting in silence."""
    wanted, where = entry.settings.notation, cells.where(entry.source)
    if wanted.day_first not in (None, found.day_first):
        first = "day" if found.day_first else "month"
        raise UserError(
            f"{where}: has dates that can only have the {first} first. Mend those, or set "
            f"{entry.override({'day_first': found.day_first})}."
        )
    if any(
        found.marks.get(mark) not in (None, "unclear", own) for mark, own in wanted.marks.items()
    ):
        other = "point" if entry.settings.decimal == "comma" else "comma"
        raise UserError(
            f"{where}: has numbers that can only have a decimal {other}. Mend those, or set "
            f"{entry.override({'decimal': other})}."
        )
