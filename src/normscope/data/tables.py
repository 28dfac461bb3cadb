"""Reading CSV, TSV, JSON and Parquet files as columns of text, by name.

No cell is converted here, so that `None`, `NA` and `007` stay what they are.
"""

import io
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from normscope.data import accounting
from normscope.data.column_names import MissingColumnError, OtherNames, names_of
from normscope.data.delimited import Namer, delimited_columns
from normscope.data.records import Columns, json_columns, parquet_columns
from normscope.data.text import read_text
from normscope.errors import UserError, some_of
from normscope.interface import Array

log = logging.getLogger(__name__)

_INDEX = re.compile(r"unnamed:_\d+|_index_level_\d+_")  # The row numbers that pandas saves.


@dataclass(frozen=True)
class Table:
    lines: Array  # The line that each row starts on. In Parquet, that is its number, from 1.
    columns: dict[str, pa.Array]  # Texts without outer spaces. An empty cell is "".
    labels: dict[str, str]  # The names as the file spells them.
    unreadable: dict[str, str]  # The other columns, each with a message for whoever needs it.


class Row(NamedTuple):
    line: int
    cells: dict[str, str]


def read_columns(
    path: Path,
    required: Sequence[str],
    other_names: OtherNames | None = None,
    header: bool | None = None,
) -> Table:
    """`header` says whether delimited text has one. If it is None, one is looked for."""
    named = partial(names_of, other_names=other_names or {})
    lines, found = _read(path, required, named, header)
    if not len(lines):
        raise UserError(f"{path} has no rows, but should list {', '.join(required)}.")

    table, names = Table(lines, {}, {}, {}), named(label for label, _ in found)
    for name, (label, cells) in zip(names, found, strict=True):
        if not name or _INDEX.fullmatch(name):
            continue
        if name in table.labels:
            table.columns.pop(name, None)
            cells = f"{path} has two columns called {name}. Keep one."
        elif name in required and [name] != names_of([label], {}):
            log.info("%s: the column %s is taken for %s.", path, label, name)
        table.labels[name] = label.strip()
        (table.unreadable if isinstance(cells, str) else table.columns)[name] = cells
    if missing := [name for name in required if name not in table.labels]:
        shown = some_of(table.labels, 20)
        raise MissingColumnError(f"{path} has no column {some_of(missing)}, only: {shown}.")
    for name in table.unreadable.keys() & required:
        raise UserError(table.unreadable[name])
    if "" in names:
        accounting.say(f"Column {names.index('') + 1} of {path.name} has no name, and is not read.")
    return table


def _read(
    path: Path, required: Sequence[str], named: Namer, header: bool | None
) -> tuple[Array, Columns]:
    if path.suffix.lower() in (".parquet", ".pq"):
        return parquet_columns(path)
    text = read_text(path)
    if path.suffix.lower() in (".jsonl", ".ndjson", ".json") or re.match(r"\s*(\[\s*)?\{", text):
        return json_columns(path, text)
    file = io.BytesIO(text.encode())
    del text  # A large table would be in memory three times.
    return delimited_columns(path, file, required, named, header)


def read_table(
    path: Path,
    required: Sequence[str],
    optional: Sequence[str] = (),
    other_names: OtherNames | None = None,
) -> list[Row]:
    return rows_in(path, read_columns(path, required, other_names), required, optional)


def rows_in(
    path: Path, table: Table, required: Sequence[str], optional: Sequence[str] = ()
) -> list[Row]:
    """Returns the named columns. A required cell must be filled; an optional one may be ""."""
    for name in table.unreadable.keys() & optional:
        raise UserError(table.unreadable[name])
    names, empty = [*required, *optional], pa.repeat("", len(table.lines))
    columns = [table.columns.get(name, empty).to_pylist() for name in names]
    for name, cells in zip(required, columns, strict=False):
        if "" in cells:
            raise UserError(
                f"{path}, line {table.lines[cells.index('')]}: {name} is empty, but every row "
                f"needs {', '.join(required)}."
            )
    rows = zip(table.lines.tolist(), *columns, strict=True)
    return [Row(line, dict(zip(names, cells, strict=True))) for line, *cells in rows]
