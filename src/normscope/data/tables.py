"""Reading CSV, TSV, JSON and Parquet files as rows of text, by column name."""

import csv
import io
import json
import logging
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from normscope.data import accounting
from normscope.data.json_rows import json_rows
from normscope.data.text import read_text
from normscope.errors import UserError, some_of

log = logging.getLogger(__name__)

_DELIMITERS = ",\t;|"
_HEADER_SEARCH_LINES = 30
_LONGEST_CELL = 2**31 - 1  # The reader's own limit is 128 KiB.

OtherNames = Mapping[str, Sequence[str]]  # For a column that is not there, in order of preference.
Records = Iterator[tuple[int, Sequence[tuple[str, Any]]]]  # A row's line, and its labelled values.


class MissingColumnError(UserError):
    pass


class Row(NamedTuple):
    line: int
    cells: dict[str, str]  # Never converted, so that `None`, `NA` and `007` stay what they are.
    others: dict[str, str]  # The further cells that hold one text or number.


def read_table(
    path: Path,
    required: Sequence[str],
    optional: Sequence[str] = (),
    other_names: OtherNames | None = None,
) -> list[Row]:
    """Returns the named columns. A required cell must be filled; an optional one may be ""."""
    blank = dict.fromkeys([*required, *optional], "")
    rows = []
    for line, cells, pairs in _rows(path, required, other_names or {}, blank):
        for name in required:
            if not cells.get(name):
                found = some_of((repr(label) for label, _ in pairs), 20) or "nothing"
                raise UserError(
                    f"{path}, line {line}: {name} is {'empty' if name in cells else 'missing'}, "
                    f"but every row needs {', '.join(required)}."
                    + ("" if name in cells else f" It has: {found}.")
                )
        others = {column_name(k): v.strip() for k, v in pairs if isinstance(v, str)}
        rows.append(Row(line, blank | cells, others))
    return rows


def read_columns(
    path: Path, required: Sequence[str], other_names: OtherNames | None = None
) -> tuple[list[int], dict[str, list[str]]]:
    """Each row's line, and the cells of every column that has a name. Any cell may be ""."""
    lines: list[int] = []
    columns: dict[str, list[str]] = {}
    for line, cells, _ in _rows(path, required, other_names or {}):
        for name in cells:
            if name not in columns:  # In JSON, a key may first appear in any row.
                columns[name] = [""] * len(lines)
        for name, column in columns.items():
            column.append(cells.get(name, ""))
        lines.append(line)
    missing = [name for name in required if name not in columns]
    if missing:
        raise MissingColumnError(
            f"{path} has no column {missing[0]}, only: {some_of(columns, 20)}."
        )
    return lines, {name: cells for name, cells in columns.items() if not _is_an_index(name)}


@lru_cache(1024)
def column_name(label: str) -> str:
    return re.sub(r"[\s_-]+", "_", label.strip().strip("\"'#").strip().lower())


def _is_an_index(name: str) -> bool:
    """The row numbers that pandas saves, under the names that they get."""
    return bool(re.fullmatch(r"unnamed:_\d+|_index_level_\d+_", name))


def _rows(
    path: Path,
    required: Sequence[str],
    other_names: OtherNames,
    wanted: Collection[str] | None = None,
) -> Iterator[tuple[int, dict[str, str], Sequence[tuple[str, Any]]]]:
    """Each row's line, its `wanted` cells or else all that have a name, and all its values."""

    @cache
    def places_of(labels: tuple[str, ...]) -> dict[str, int]:
        places: dict[str, int] = {}
        for place, name in enumerate(_names(labels, other_names)):
            if name != column_name(labels[place]) and name in required:
                log.info("%s: the column %s is taken for %s.", path, labels[place], name)
            if name in places:
                raise UserError(f"{path} has two columns called {name}. Keep one.")
            if name and (wanted is None or name in wanted):
                places[name] = place
        return places

    line = 0
    for line, pairs in _records(path, required, other_names):
        labels = tuple(label for label, _ in pairs)
        places = places_of(labels).items()
        yield line, {name: _text(pairs[i][1], path, line, name) for name, i in places}, pairs
    if not line:
        raise UserError(f"{path} has no rows, but should list {', '.join(required)}.")


def _names(labels: Iterable[str], other_names: OtherNames) -> list[str]:
    names = [column_name(label) for label in labels]
    for name, others in other_names.items():
        found = next((other for other in (name, *others) if other in names), name)
        names = [name if each == found else each for each in names]
    return names


def _text(value: Any, path: Path, line: int, name: str) -> str:
    if isinstance(value, dict | tuple) and not dict(value).get("bytes"):
        value = dict(value).get("path") or value  # An image, as Hugging Face's sets hold one.
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], str | bytes):
        value = value[0]
    if isinstance(value, bytes):  # Some writers of Parquet do not mark their texts as such.
        try:
            value = value.decode()
        except UnicodeDecodeError:
            raise UserError(
                f"{path}, line {line}: {name} holds bytes that are no UTF-8 text, but should be "
                "one text or number."
            ) from None
    if not isinstance(value, str | bool | None):
        raise UserError(
            f"{path}, line {line}: {name} is a list or an object, but should be one text or number."
        )
    return json.dumps(value) if isinstance(value, bool) else (value or "").strip()


def _records(path: Path, required: Sequence[str], other_names: OtherNames) -> Records:
    suffix = path.suffix.lower()
    if suffix in (".parquet", ".pq"):
        return _parquet_records(path)
    text = read_text(path)
    if suffix in (".jsonl", ".ndjson", ".json") or re.match(r"\s*(\[\s*)?\{", text):
        return json_rows(path, text)
    return _delimited_records(path, text, required, other_names)


def _parquet_records(path: Path) -> Records:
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
        kept = (bool, bytes, list, dict, type(None))
        yield number, [(k, v if isinstance(v, kept) else str(v)) for k, v in row.items()]


def _delimited_records(
    path: Path, text: str, required: Sequence[str], other_names: OtherNames
) -> Records:
    csv.field_size_limit(_LONGEST_CELL)
    top = list(islice(io.StringIO(text), _HEADER_SEARCH_LINES))
    skipped, delimiter, header = _find_header(path, top, required, other_names)
    titles = (f"{path}, line {n + 1}" for n in range(skipped) if top[n].strip(f"{delimiter} \n"))
    accounting.leave_out("lines", "above the header", titles)
    names = [column_name(label) for label in header]
    width = max(index for index, name in enumerate(names) if name) + 1
    body = _with_standard_quotes(text.removeprefix("".join(top[: skipped + 1])), delimiter)
    reader = csv.reader(io.StringIO(body), delimiter=delimiter, skipinitialspace=True, strict=True)
    short = []
    first_line = next_line = skipped + 2
    try:
        for cells in reader:
            line, next_line = next_line, first_line + reader.line_num
            if not any(map(str.strip, cells)) or list(map(column_name, cells)) == names:
                continue  # A blank row, or the header again where files were joined.
            if any(map(str.strip, cells[width:])):
                raise UserError(
                    f"{path}, line {line}: has {len(cells)} cells, but the header has {width}. Put "
                    f"double quotes around a cell that contains {delimiter!r}."
                )
            if len(cells) < width:
                short.append(f"{path}, line {line}")
            yield line, list(zip(header, [*cells, *[""] * len(header)], strict=False))
    except csv.Error:
        raise UserError(
            f"{path}, line {next_line}: a double quote opens a cell and is not closed properly. "
            "Write a quote inside a quoted cell as two."
        ) from None
    accounting.remark("rows", "with fewer cells than the header, filled up with empty ones", short)


def _with_standard_quotes(text: str, delimiter: str) -> str:
    """Quotes a cell such as `"Stop" means what?`, whose own quotes any CSV reader would drop."""

    def standard(cell: re.Match[str]) -> str:
        return cell["quoted"] or '"' + cell["plain"].replace('"', '""') + '"'

    ends = rf"\n{re.escape(delimiter)}"
    cell = rf"""(?<![^{ends}])[ ]*+(?:
        (?P<quoted> "(?:[^"]|"")*+" ) [ ]* (?![^{ends}])
        | (?P<plain> "(?:[^"\n]|"")*+"[^{ends}]* | "[^{ends}]*+(?=.*\Z) )  # Or open at the end.
    )"""
    return re.sub(cell, standard, text, flags=re.VERBOSE) if '"' in text else text


def _find_header(
    path: Path, lines: list[str], required: Sequence[str], other_names: OtherNames
) -> tuple[int, str, list[str]]:
    """The header is the first line that names the required columns, with whichever delimiter."""
    closest: list[str] = []
    most = (0, 0)
    for number, line in enumerate(lines):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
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
