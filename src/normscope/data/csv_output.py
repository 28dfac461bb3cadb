"""Writing CSV, in which users' text stays text."""

import csv
import io
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def csv_text(rows: Iterable[Sequence[Any]], *, rounded: bool = True, line_end: str = "\n") -> str:
    """With `rounded`, floats have six significant digits."""
    if rounded:
        rows = ([_rounded(cell) for cell in row] for row in rows)
    text = io.StringIO()
    csv.writer(text, lineterminator=line_end).writerows(rows)
    return text.getvalue()


def _rounded(cell: Any) -> Any:
    if isinstance(cell, Integral):  # Such as a row's number, which needs every digit.
        return f"{cell:d}"
    return f"{cell:.6g}" if isinstance(cell, Real) else cell


def spreadsheet_bytes(rows: Iterable[Sequence[object]]) -> bytes:
    """CSV with users' text in it."""
    return for_spreadsheets(csv_text([list(map(as_plain_text, row)) for row in rows]))


def for_spreadsheets(text: str) -> bytes:
    """Without the byte-order mark, Excel reads UTF-8 as the system's code page."""
    return text.encode("ascii" if text.isascii() else "utf-8-sig", errors="replace")


def as_plain_text(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula. The apostrophe prevents it."""
    is_formula = isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{value}" if is_formula else value
