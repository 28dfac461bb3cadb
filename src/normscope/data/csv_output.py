"""Writing CSV in which numbers keep their digits, and users' text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

_FORMULA = re.compile(r"[\t\r]|\s*[=+@-]")
_NEGATIVE_NUMBER = re.compile(r"-(([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?|inf)")


def csv_text(rows: Iterable[Sequence[Any]]) -> str:
    """A whole file, to be saved as UTF-8."""
    return for_spreadsheets("".join(f"{csv_line(row)}\n" for row in rows))


def csv_of_predictions(rows: Iterable[Sequence[Any]]) -> bytes:
    """A model's float32 has become a Python float on the way, with digits that it never had."""
    with np.errstate(over="ignore"):
        text = csv_text([_narrowed(cell) for cell in row] for row in rows)
    return text.encode(errors="replace")


def csv_line(cells: Sequence[Any]) -> str:
    """Without its end."""
    line = io.StringIO()
    csv.writer(line).writerow(map(_cell_text, cells))  # It quotes the characters of its own end.
    return line.getvalue().removesuffix("\r\n")


def for_spreadsheets(text: str) -> str:
    """Without the byte-order mark, Excel reads UTF-8 as the system's code page."""
    return text if text.isascii() else f"\ufeff{text}"


def as_given(cell: str) -> str:
    """A cell's text without the apostrophe that it got for starting like a formula."""
    return cell[1:] if cell.startswith("'") and _cell_text(cell[1:]) == cell else cell


def number_text(number: Any) -> str:
    """The shortest that gives the number back, in its own precision."""
    if isinstance(number, Integral):
        return f"{number:d}"
    return repr(float(str(number))).removesuffix(".0")  # NumPy would write 1.2345679e+06.


def _narrowed(cell: Any) -> Any:
    is_float32 = isinstance(cell, float) and float(np.float32(cell)) == cell
    return np.float32(cell) if is_float32 else cell


def _cell_text(cell: Any) -> str:
    """A spreadsheet would run text that starts like a formula. The apostrophe prevents it."""
    if isinstance(cell, Real):
        return number_text(cell)
    text = "" if cell is None else str(cell)
    return f"'{text}" if _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text) else text
