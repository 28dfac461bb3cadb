"""Finding the header and the delimiter among the first lines of delimited text."""

import csv
import re
from collections.abc import Sequence
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from normscope.data.column_names import MissingColumnError, Namer
from normscope.errors import some_of, suggest

_DELIMITERS = ",\t;|"
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)


class Header(NamedTuple):
    labels: list[str]
    delimiter: str
    start: int  # These two count lines from 0.
    end: int


class NoHeaderError(MissingColumnError):
    def __init__(self, path: Path, first: Header) -> None:
        self.cells = [cell.strip() for cell in first.labels]
        super().__init__(
            f"{path} seems to have no header: line {first.start + 1} holds "
            f"{some_of((cell[:40] for cell in self.cells), 4)}, like the rows below it."
        )


def found_header(
    path: Path, top: list[str], required: Sequence[str], named: Namer, is_known: bool
) -> Header:
    """The first line that names the required columns. One that `is_known` may look like a row."""

    def rank(line: Header) -> tuple[int, int]:
        """Failing that, the nearest line is the widest of those that name the most."""
        count = len({*required} & {*named(line.labels)})
        return count, 0 if count == len({*required}) else len(line.labels)

    lines = [_line(top, n, delimiter) for n in range(len(top)) for delimiter in _DELIMITERS]
    best = max(lines, key=rank, default=Header([], ",", 0, 0))
    missing = [name for name in required if name not in named(best.labels)]
    if not is_known:
        numbered = numbered_header(top)
        first = _line(top, numbered.start, numbered.delimiter)
        # A word that is asked for may well stand in a header beside years or wavelengths.
        is_in_doubt = missing or all(map(_NUMBER.fullmatch, required))
        if _recurs(top, first if missing else best) or (is_in_doubt and _has_numbers(top, first)):
            raise NoHeaderError(path, first)
    if missing and len(best.labels) > 1:
        raise MissingColumnError(
            f"{path} has no column {some_of(missing)}. {suggest(missing[0], named(best.labels))}"
        )
    if missing:
        raise MissingColumnError(
            f"{path} needs a header with the columns {', '.join(required)}, separated by commas, "
            "tabs, semicolons or bars."
        )
    return best


def numbered_header(top: list[str]) -> Header:
    """For a table without one. Its delimiter is the one under which most cells are numbers."""
    filled = [number for number, line in enumerate(top) if line.strip()] or [0]

    def with_rank(delimiter: str) -> tuple[tuple[bool, float], Header]:
        rows = [_line(top, number, delimiter).labels for number in filled]
        widths = list(map(len, rows))
        width = max(widths, key=widths.count)
        are_numbers = [bool(_NUMBER.fullmatch(cell.strip())) for row in rows for cell in row]
        start = filled[widths.index(width)]
        header = Header(list(map(str, range(width))), delimiter, start, start)
        return (width > 1, sum(are_numbers) / max(len(are_numbers), 1)), header

    return max(map(with_rank, "\t;,|"), key=itemgetter(0))[1]


def _has_numbers(top: list[str], line: Header) -> bool:
    """Above most of the next line's numbers. But pandas writes the header 0,1,2."""
    cells = [cell.strip() for cell in line.labels]
    below = _line(top, line.end, line.delimiter).labels
    above = [
        cell for cell, own in zip(cells, below, strict=False) if _NUMBER.fullmatch(own.strip())
    ]
    filled = list(filter(None, cells))
    is_a_count = filled == list(map(str, range(len(filled))))
    return sum(map(bool, map(_NUMBER.fullmatch, above))) > len(above) / 2 and not is_a_count


def _recurs(top: list[str], line: Header) -> bool:
    """Whether most of its words are values of their columns too. A copy of it does not count."""
    rows = [_line(top, number, line.delimiter).labels for number in range(len(top))]
    rows = [row for row in rows if len(row) == len(line.labels) and row != line.labels]
    words = [
        (place, cell)
        for place, cell in enumerate(line.labels)
        if cell.strip() and not _NUMBER.fullmatch(cell.strip())
    ]
    return sum(any(row[place] == cell for row in rows) for place, cell in words) > len(words) / 2


def _line(top: list[str], number: int, delimiter: str) -> Header:
    reader = csv.reader(top[number:], delimiter=delimiter, skipinitialspace=True)
    return Header(next(reader, []), delimiter, number, number + reader.line_num)
