"""Delimited text. This finds the header and each row's line, and pyarrow reads the cells."""

import csv
import io
import re
from collections.abc import Sequence
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from normscope.data import accounting
from normscope.data.column_names import MissingColumnError, Namer, column_name
from normscope.data.records import FileColumn, trimmed
from normscope.errors import UserError, some_of
from normscope.interface import Array

_DELIMITERS = ",\t;|"
_HEADER_SEARCH_LINES = 30
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)
_LONGEST_ROW = 2**25  # Bytes.


class NoHeaderError(MissingColumnError):
    def __init__(self, message: str, width: int) -> None:
        super().__init__(message)
        self.width = width  # Of the rows.


class _Header(NamedTuple):
    labels: list[str]
    delimiter: str
    start: int  # These two count lines from 0.
    end: int


def delimited_columns(
    path: Path, file: io.BytesIO, required: Sequence[str], named: Namer, has_header: bool | None
) -> tuple[Array, list[FileColumn]]:
    """`file` holds the text as UTF-8. It is closed as soon as it has been read."""
    csv.field_size_limit(_LONGEST_ROW)
    top = [line.decode() for line in islice(file, _HEADER_SEARCH_LINES)]
    if has_header is False:
        header = _numbered_header(top)
    else:
        header = _found_header(path, top, required, named, has_header)
    titles = (n for n in range(header.start) if top[n].strip(f"{header.delimiter} \n"))
    accounting.leave_out("lines", "above the header", (f"{path}, line {n + 1}" for n in titles))
    with file:
        start = len("".join(top[: header.end]).encode())
        columns, counts, spans = _rows_from(path, file.getvalue(), start, header)
    lines = header.end + 1 + np.cumsum(spans) - spans
    last_filled = np.zeros(len(lines), int)  # Counted from 1.
    for place, cells in enumerate(columns):
        columns[place] = trimmed(cells.chunks)
        last_filled[pc.binary_length(columns[place]).to_numpy() > 0] = place + 1
        pa.default_memory_pool().release_unused()
    width = len(np.trim_zeros([len(column_name(label)) for label in header.labels], "b"))
    if (last_filled > width).any():
        row = np.argmax(last_filled > width)
        raise UserError(
            f"{path}, line {lines[row]}: has {counts[row]} cells, but the header has {width}. Put "
            f"double quotes around a cell that contains {header.delimiter!r}."
        )
    is_kept = last_filled > 0
    if has_header is not False:
        is_kept[_header_again(columns, header.labels)] = False
    short = (f"{path}, line {line}" for line in lines[is_kept & (counts < width)])
    accounting.remark("rows", "with fewer cells than the header, filled up with empty ones", short)
    kept = (cells if is_kept.all() else cells.filter(is_kept) for cells in columns[:width])
    return lines[is_kept], list(map(FileColumn, named(header.labels), header.labels, kept))


def _rows_from(
    path: Path, text: bytes, start: int, header: _Header
) -> tuple[list[pa.ChunkedArray], Array, Array]:
    """The columns, and how many cells and lines each row has. Only quotes can span lines."""
    body, has_quotes = pa.py_buffer(text)[start:], text.find(b'"', start) >= 0
    body = _with_standard_quotes(path, body, header) if has_quotes else body
    try:
        columns, counts = _cells(body, header.delimiter, len(header.labels))
    except pa.ArrowInvalid as error:
        raise UserError(f"{path} cannot be read as a table: {error}") from None
    breaks = (pc.count_substring(cells, "\n").to_numpy() for cells in columns if has_quotes)
    return columns, counts, sum(breaks, np.ones_like(counts))


def _cells(body: pa.Buffer, delimiter: str, width: int) -> tuple[list[pa.ChunkedArray], Array]:
    """At least `width` columns, with blank lines as rows. Also how many cells each row had."""
    uneven: list[pyarrow.csv.InvalidRow] = []

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        uneven.append(row)
        return "skip"

    names = list(map(str, range(width)))
    table = pyarrow.csv.read_csv(
        body if body.size else pa.py_buffer(b"\n"),
        # Only on one thread does pyarrow know the number of a row that is set aside.
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=_LONGEST_ROW),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    counts = np.full(len(table) + len(uneven), width)
    if not uneven:
        return table.columns, counts
    counts[[row.number - 1 for row in uneven]] = [row.actual_columns for row in uneven]
    widest = max(counts.max(), width)
    padded = "".join(f"{row.text}{delimiter * (widest - row.actual_columns)}\n" for row in uneven)
    others, _ = _cells(pa.py_buffer(padded.encode()), delimiter, widest)
    empty = pa.chunked_array([pa.repeat("", len(table))])
    even = [*table.columns, *[empty] * (widest - width)]
    is_even = counts == width
    order = np.where(is_even, is_even.cumsum(), len(table) + (~is_even).cumsum()) - 1
    joined = (pa.chunked_array(a.chunks + b.chunks) for a, b in zip(even, others, strict=True))
    return [cells.take(order) for cells in joined], counts


def _header_again(columns: Sequence[pa.Array], labels: Sequence[str]) -> Array:
    """The rows that repeat it, where files were joined."""
    rows = np.arange(len(columns[0]))
    for cells, label in zip(columns, labels, strict=False):
        name = re.escape(column_name(label)).replace("_", r"[\s_-]+")
        is_name = pc.match_substring_regex(cells.take(rows), rf"(?i)^[\"'#\s]*{name}[\"'#\s]*$")
        rows = rows[np.asarray(is_name)]
    return rows


def _with_standard_quotes(path: Path, body: pa.Buffer, header: _Header) -> pa.Buffer:
    """Quotes a cell such as `"Stop" means what?`, whose own quotes any CSV reader would drop."""

    def standard(cell: re.Match[str]) -> str:
        if cell["open"]:
            line = header.end + 1 + cell.string.count("\n", 0, cell.start())
            raise UserError(
                f"{path}, line {line}: a double quote opens a cell and is not closed properly. "
                "Write a quote inside a quoted cell as two."
            )
        return cell["quoted"] or '"' + cell["plain"].replace('"', '""') + '"'

    ends = rf"\n{header.delimiter}"
    all_standard = rf'^(?:(?:"(?:[^"]|"")*"| *(?:[^" {ends}][^{ends}]*)?)(?:[{ends}]|$))*$'
    limits = pa.py_buffer(np.array([0, body.size], np.int64))
    whole = pa.Array.from_buffers(pa.large_binary(), 1, [None, limits, body])
    if pc.match_substring_regex(whole, all_standard)[0].as_py():
        return body
    cell = rf"""(?<![^{ends}])[ ]*+(?:
        (?P<quoted> "(?:[^"]|"")*+" ) [ ]* (?![^{ends}])
        | (?P<plain> "(?:[^"\n]|"")*+"[^{ends}]* | "[^{ends}]*+(?=.*\Z) )  # Or open at the end.
        | (?P<open> " )
    )"""
    return pa.py_buffer(re.sub(cell, standard, str(body, "utf-8"), flags=re.VERBOSE).encode())


def _found_header(
    path: Path, top: list[str], required: Sequence[str], named: Namer, has_header: bool | None
) -> _Header:
    """The first line that names the required columns, with whichever delimiter."""

    def rank(line: _Header) -> tuple[int, int]:
        """Failing that, the nearest line is the widest of those that name the most."""
        count = len({*required} & {*named(line.labels)})
        return count, 0 if count == len({*required}) else len(line.labels)

    lines = [_line(top, n, delimiter) for n in range(len(top)) for delimiter in _DELIMITERS]
    best = max(lines, key=rank, default=_Header([], ",", 0, 0))
    is_found = rank(best)[0] == len({*required})
    # That a line has a certain number does not make it a header.
    if not (has_header or (is_found and not all(map(_NUMBER.fullmatch, required)))):
        _refuse_a_row_as_header(path, top)
    if not is_found:
        found = some_of((repr(cell.strip()[:40]) for cell in best.labels), 20) or "nothing"
        raise MissingColumnError(
            f"{path} needs a header with the columns {', '.join(required)}, separated by commas, "
            f"tabs or semicolons. The nearest line has: {found}."
        )
    return best


def _refuse_a_row_as_header(path: Path, top: list[str]) -> None:
    """A first line is a row if it has numbers, and no word above one. pandas writes 0,1,2."""
    numbered = _numbered_header(top)
    first = _line(top, numbered.start, numbered.delimiter)
    cells = [cell.strip() for cell in first.labels]
    below = _line(top, first.end, first.delimiter).labels
    above_numbers = [a for a, b in zip(cells, below, strict=False) if _NUMBER.fullmatch(b.strip())]
    is_a_row = sum(bool(_NUMBER.fullmatch(cell)) for cell in above_numbers) > len(above_numbers) / 2
    if is_a_row and list(filter(None, cells)) != numbered.labels[: sum(map(bool, cells))]:
        raise NoHeaderError(
            f"{path} has no header: line {first.start + 1} holds {some_of(cells, 4)}, like the "
            "rows below it.",
            len(cells),
        )


def _numbered_header(top: list[str]) -> _Header:
    """For a table without one. Its delimiter is the one under which most cells are numbers."""
    filled = [number for number, line in enumerate(top) if line.strip()] or [0]

    def with_rank(delimiter: str) -> tuple[tuple[bool, float], _Header]:
        rows = [_line(top, number, delimiter).labels for number in filled]
        widths = list(map(len, rows))
        width = max(widths, key=widths.count)
        are_numbers = [bool(_NUMBER.fullmatch(cell.strip())) for row in rows for cell in row]
        start = filled[widths.index(width)]
        header = _Header(list(map(str, range(width))), delimiter, start, start)
        return (width > 1, sum(are_numbers) / max(len(are_numbers), 1)), header

    return max(map(with_rank, "\t;,|"), key=itemgetter(0))[1]


def _line(top: list[str], number: int, delimiter: str) -> _Header:
    reader = csv.reader(top[number:], delimiter=delimiter, skipinitialspace=True)
    return _Header(next(reader, []), delimiter, number, number + reader.line_num)
