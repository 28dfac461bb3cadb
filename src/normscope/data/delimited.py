"""Delimited text. pyarrow reads the cells, and this keeps track of each row's line."""

import csv
import io
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from normscope.data import accounting
from normscope.data.column_names import Namer, column_name
from normscope.data.header import Header, found_header, numbered_header
from normscope.data.typed_tables import FileColumn, trimmed
from normscope.errors import UserError
from normscope.interface import Array

_HEADER_SEARCH_LINES = 30
_LONGEST_ROW = 2**25  # Bytes.


def delimited_columns(
    path: Path,
    file: io.BytesIO,
    required: Sequence[str],
    named: Namer,
    has_header: bool | None,
    plain: bool,
) -> tuple[Array, list[FileColumn]]:
    """`file` holds the text as UTF-8. It is closed as soon as it has been read."""
    csv.field_size_limit(_LONGEST_ROW)
    top = [line.decode() for line in islice(file, _HEADER_SEARCH_LINES)]
    if has_header is False:
        header = numbered_header(top)
    else:
        header = found_header(path, top, required, named, bool(has_header))
    titles = (n for n in range(header.start) if top[n].strip(f"{header.delimiter} \n"))
    accounting.leave_out("lines", "above the header", (f"{path}, line {n + 1}" for n in titles))
    with file:
        start = len("".join(top[: header.end]).encode())
        columns, counts, spans = _rows_from(path, file.getvalue(), start, header, plain)
    lines = header.end + 1 + np.cumsum(spans) - spans
    last_filled = np.zeros(len(lines), int)  # Counted from 1.
    for place in range(len(columns)):
        columns[place] = columns[place].chunks  # So that nothing else holds them.
        columns[place] = trimmed(columns[place])
        last_filled[pc.binary_length(columns[place]).to_numpy() > 0] = place + 1
        pa.default_memory_pool().release_unused()
    width = len(np.trim_zeros([len(column_name(label)) for label in header.labels], "b"))
    if (last_filled > width).any():
        row = np.argmax(last_filled > width)
        raise UserError(
            f"{path}, line {lines[row]}: has {last_filled[row]} cells, but the header names "
            f"{width}. Put double quotes around a cell that contains {header.delimiter!r}."
        )
    is_kept = last_filled > 0
    if has_header is not False:
        is_kept[_header_again(columns, header.labels)] = False
    short = (f"{path}, line {line}" for line in lines[is_kept & (counts < width)])
    accounting.remark("rows", "with fewer cells than the header, filled up with empty ones", short)
    kept = (cells if is_kept.all() else cells.filter(is_kept) for cells in columns[:width])
    return lines[is_kept], list(map(FileColumn, named(header.labels), header.labels, kept))


def _rows_from(
    path: Path, text: bytes, start: int, header: Header, plain: bool
) -> tuple[list[pa.ChunkedArray], Array, Array]:
    """The columns, and how many cells and lines each row has. Only quotes can span lines."""
    body, has_quotes = pa.py_buffer(text)[start:], text.find(b'"', start) >= 0
    try:
        if has_quotes:
            body = _with_standard_quotes(path, body, header, plain)
        columns, counts = _cells(body, header.delimiter, len(header.labels))
    except pa.ArrowInvalid as error:
        raise UserError(f"{path} cannot be read as a table: {error}") from None
    spans = np.ones_like(counts)
    if has_quotes and len(counts) < text.count(b"\n", start) + (not text.endswith(b"\n")):
        spans += sum(pc.count_substring(cells, "\n").to_numpy() for cells in columns)
    return columns, counts, spans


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


def _with_standard_quotes(path: Path, body: pa.Buffer, header: Header, plain: bool) -> pa.Buffer:
    """Quotes a cell such as `"Stop" means what?`, whose own quotes any CSV reader would drop."""

    def standard(cell: re.Match[str]) -> str:
        if cell["open"]:
            line = header.end + 1 + cell.string.count("\n", 0, cell.start())
            raise UserError(
                f"{path}, line {line}: a double quote opens a cell and is not closed properly. "
                "Write a quote inside a quoted cell as two."
            )
        return cell["quoted"] or '"' + cell["plain"].replace('"', '""') + '"'

    ends, inside = rf"\n{header.delimiter}", '[^"]'
    # TSV is often written without quoting. If each line has a row's tabs, no cell spans lines.
    row = r"\t".join([r"[^\t\n]*"] * len(header.labels))
    is_by_line = (
        header.delimiter == "\t" and not plain and _matches(body, rf"(?:(?:{row})?(?:\n|$))*")
    )
    if is_by_line:
        inside = r'[^"\n]'
    standard_cell = rf'"(?:{inside}|"")*"| *(?:[^" {ends}][^{ends}]*)?'
    if _matches(body, rf"(?:(?:{standard_cell})(?:[{ends}]|$))*"):
        return body
    may_stay_open = "" if is_by_line else r"(?=.*\Z)"  # In the last line.
    cell = rf"""(?<![^{ends}])[ ]*+(?:
        (?P<quoted> "(?:{inside}|"")*+" ) [ ]* (?![^{ends}])
        | (?P<plain> "(?:[^"\n]|"")*+"[^{ends}]* | "[^{ends}]*+{may_stay_open} )
        | (?P<open> " )
    )"""
    return pa.py_buffer(re.sub(cell, standard, str(body, "utf-8"), flags=re.VERBOSE).encode())


def _matches(text: pa.Buffer, pattern: str) -> bool:
    """As a whole, without a copy, and many times as fast as `re`."""
    limits = pa.py_buffer(np.array([0, text.size], np.int64))
    whole = pa.Array.from_buffers(pa.large_binary(), 1, [None, limits, text])
    return pc.match_substring_regex(whole, f"^{pattern}$")[0].as_py()
