"""Reading CSV, TSV, JSON and Parquet files as rows of text, by column name.

The CSV writers are imported here as well, which is where released programs look for them.
"""

import csv
import io
import json
import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from normscope.data import accounting
from normscope.data.csv_output import as_plain_text, csv_text, spreadsheet_bytes  # noqa: F401
from normscope.data.json_rows import json_rows
from normscope.data.text import LONGEST_LINE, read_text
from normscope.errors import UserError, some_of

log = logging.getLogger(__name__)

_DELIMITERS = ",\t;|"
_HEADER_SEARCH_LINES = 30
_QUOTED_CELL = re.compile(r' *"(?:[^"]|"")*+" *')
_OPEN_QUOTE = (
    "a double quote opens a cell and is not closed properly. Write a quote inside a quoted cell "
    "as two."
)


OtherNames = Mapping[str, Sequence[str]]  # For a column that is not there, in order of preference.


class MissingColumnError(UserError):
    pass


class Row(NamedTuple):
    line: int
    cells: dict[str, str]  # Never converted, so that `None`, `NA` and `007` stay what they are.


def read_table(
    path: Path,
    required: Sequence[str],
    optional: Sequence[str] = (),
    other_names: OtherNames | None = None,
) -> list[Row]:
    """Returns the named columns. A required cell must be filled; an optional one may be ""."""
    wanted = [*required, *optional]
    rows = []
    for line, pairs in _rows(path, required, other_names or {}):
        cells = dict.fromkeys(wanted, "")
        seen = set()
        for name, value in pairs:
            if name in cells:
                if name in seen:
                    raise UserError(f"{path} has two columns called {name}. Keep one.")
                seen.add(name)
                cells[name] = _cell_text(value, f"{path}, line {line}: {name}")
        for name in required:
            if not cells[name]:
                found = some_of((repr(label) for label, _ in pairs), 20) or "nothing"
                raise UserError(
                    f"{path}, line {line}: {name} is {'empty' if name in seen else 'missing'}, "
                    f"but every row needs {', '.join(required)}."
                    + ("" if name in seen else f" It has: {found}.")
                )
        rows.append(Row(line, cells))
    if not rows:
        raise UserError(f"{path} has no rows, but should list {', '.join(required)}.")
    return rows


def read_columns(
    path: Path, required: Sequence[str], other_names: OtherNames | None = None
) -> tuple[list[int], dict[str, list[str]]]:
    """Each row's line, and the cells of every column that has a name. Any cell may be ""."""
    lines: list[int] = []
    columns: dict[str, list[str]] = {}
    for line, pairs in _rows(path, required, other_names or {}):
        for name, value in pairs:
            cells = columns.setdefault(name, [])
            if len(cells) > len(lines) and name:
                raise UserError(f"{path} has two columns called {name}. Keep one.")
            cells += [""] * (len(lines) - len(cells))
            cells.append(_cell_text(value, f"{path}, line {line}: {name}"))
        lines.append(line)
    if not lines:
        raise UserError(f"{path} has no rows, but should list {', '.join(required)}.")
    missing = [name for name in required if name not in columns]
    if missing:
        raise MissingColumnError(
            f"{path} has no column {missing[0]}, only: {some_of(filter(None, columns), 20)}."
        )
    filled = {name: cells + [""] * (len(lines) - len(cells)) for name, cells in columns.items()}
    return lines, {name: cells for name, cells in filled.items() if not _is_an_index(name)}


def _is_an_index(name: str) -> bool:
    """The row numbers that pandas saves, under the names that they get."""
    return bool(re.fullmatch(r"|unnamed:_\d+|_index_level_\d+_", name))


def _rows(
    path: Path, required: Sequence[str], other_names: OtherNames
) -> Iterator[tuple[int, list[tuple[str, Any]]]]:
    """Each row's line, and its cells with the names of their columns."""

    @cache
    def names_of(labels: tuple[str, ...]) -> list[str]:
        names = _names(labels, other_names)
        for label, name in zip(labels, names, strict=True):
            if name != column_name(label) and name in required:
                log.info("%s: the column %s is taken for %s.", path, label, name)
        return names

    suffix = path.suffix.lower()
    rows: Iterable[tuple[int, Sequence[tuple[str, Any]]]]
    if suffix in (".parquet", ".pq"):
        rows = _parquet_rows(path)
    else:
        text = read_text(path, in_lines=suffix != ".json")
        if suffix in (".jsonl", ".ndjson", ".json") or re.match(r"\s*(\[\s*)?\{", text):
            rows = json_rows(path, text)
        else:
            rows = _delimited_rows(path, text, required, other_names)
    for line, pairs in rows:
        names = names_of(tuple(label for label, _ in pairs))
        yield line, [(name, value) for name, (_, value) in zip(names, pairs, strict=True)]


def _names(labels: Iterable[str], other_names: OtherNames) -> list[str]:
    names = [column_name(label) for label in labels]
    for name, others in other_names.items():
        found = next((other for other in (name, *others) if other in names), name)
        names = [name if each == found else each for each in names]
    return names


def _parquet_rows(path: Path) -> Iterator[tuple[int, Sequence[tuple[str, Any]]]]:
    """A row's "line" is its number, from 1."""
    try:
        from pyarrow import ArrowException, parquet
    except ImportError:
        raise UserError(
            f"{path} needs pyarrow. Run `scripts/setup parquet`, or install normscope with its "
            "`parquet` extra."
        ) from None
    accounting.use_files([path])
    try:
        with path.open("rb") as file:
            table = parquet.read_table(file)
    except (OSError, ArrowException) as error:
        raise UserError(f"{path} should be a Parquet file, but cannot be read: {error}") from None
    rows = (row for batch in table.to_batches(10_000) for row in batch.to_pylist())
    for number, row in enumerate(rows, start=1):
        kept = (bool, list, dict, type(None))
        yield number, [(k, v if isinstance(v, kept) else str(v)) for k, v in row.items()]


def column_name(label: str) -> str:
    return re.sub(r"[\s_-]+", "_", label.strip().strip("\"'#").strip().lower())


def _cell_text(value: Any, where: str) -> str:
    if isinstance(value, dict | tuple) and not dict(value).get("bytes"):
        value = dict(value).get("path") or value  # An image, as Hugging Face's sets hold one.
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], str):
        value = value[0]
    if not isinstance(value, str | bool | None):
        raise UserError(f"{where} is a list or an object, but should be one text or number.")
    return json.dumps(value) if isinstance(value, bool) else (value or "").strip()


def _delimited_rows(
    path: Path, text: str, required: Sequence[str], other_names: OtherNames
) -> Iterator[tuple[int, Sequence[tuple[str, Any]]]]:
    lines = io.StringIO(text).readlines()
    skipped, delimiter, header = _find_header(path, lines, required, other_names)
    titles = (f"{path}, line {n + 1}" for n in range(skipped) if lines[n].strip(f"{delimiter} \n"))
    accounting.leave_out("lines", "above the header", titles)
    names = [column_name(label) for label in header]
    width = max(index for index, name in enumerate(names) if name) + 1
    short = []
    for line, cells in _records(path, lines, skipped + 1, delimiter):
        if not any(cell.strip() for cell in cells) or [column_name(c) for c in cells] == names:
            continue  # A blank row, or the header again where files were joined.
        if any(cell.strip() for cell in cells[width:]):
            raise UserError(
                f"{path}, line {line}: has {len(cells)} cells, but the header has {width}. Put "
                f"double quotes around a cell that contains {delimiter!r}."
            )
        if len(cells) < width:
            short.append(f"{path}, line {line}")
        yield line, list(zip(header, [*cells, *[""] * len(header)], strict=False))
    accounting.remark("rows", "with fewer cells than the header, filled up with empty ones", short)


def _records(
    path: Path, lines: list[str], start: int, delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    """Each record's first line number and its cells."""
    reader, first = _reader(lines[start:], delimiter), start
    try:
        for cells in reader:
            end = start + reader.line_num
            text = "".join(lines[first:end])
            if '"' in text:
                cells = _with_plain_quotes(cells, text, delimiter, f"{path}, line {first + 1}")
            yield first + 1, cells
            first = end
    except csv.Error as error:
        raise UserError(f"{path}, line {first + 1}: {_OPEN_QUOTE} ({error})") from None


def _with_plain_quotes(cells: list[str], text: str, delimiter: str, where: str) -> list[str]:
    """In a cell such as `"Hello" said he`, the quotes are text, and the reader has dropped them."""
    pieces, restored = iter(text.split(delimiter)), []
    for cell in cells:
        written = delimiter.join(islice(pieces, cell.count(delimiter) + 1)).removesuffix("\n")
        if not written.lstrip(" ").startswith('"') or _QUOTED_CELL.fullmatch(written):
            restored.append(cell)
        elif "\n" in cell:
            raise UserError(f"{where}: {_OPEN_QUOTE}")
        elif not _QUOTED_CELL.match(written):  # The file ends before the quote is closed.
            for piece in written.split(delimiter):
                is_quoted = _QUOTED_CELL.fullmatch(piece)
                restored += next(_reader([piece], delimiter)) if is_quoted else [piece]
        else:
            restored.append(written)
    return restored


def _reader(lines: Iterable[str], delimiter: str) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _find_header(
    path: Path, lines: list[str], required: Sequence[str], other_names: OtherNames
) -> tuple[int, str, list[str]]:
    """The header is the first line that names the required columns, with whichever delimiter."""
    closest: list[str] = []
    most = (0, 0)
    for number, line in enumerate(lines[:_HEADER_SEARCH_LINES]):
        for delimiter in _DELIMITERS:
            cells: list[str] = next(_reader([line], delimiter), [])
            named = len(set(required) & set(_names(cells, other_names)))
            if named == len(required):
                return number, delimiter, cells
            if (named, len(cells)) > most:
                closest, most = cells, (named, len(cells))
    found = some_of((repr(cell.strip()[:40]) for cell in closest), 20) or "nothing"
    raise MissingColumnError(
        f"{path} needs a header with the columns {', '.join(required)}, separated by commas, "
        f"tabs or semicolons. The nearest line has: {found}."
    )
