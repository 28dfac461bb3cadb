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
from normscope.data.column_names import MissingColumnError, Namer, OtherNames, column_name, names_of
from normscope.data.delimited import delimited_columns
from normscope.data.json_rows import json_columns
from normscope.data.text import read_text
from normscope.data.typed_tables import FileColumn, json_lines_columns, parquet_columns
from normscope.errors import UserError, some_of, suggest
from normscope.interface import Array

log = logging.getLogger(__name__)

_INDEX = re.compile(r"unnamed:_\d+|_index_level_\d+_")  # The row numbers that pandas saves.


@dataclass
class Table:
    lines: Array  # The line that each row starts on. In Parquet, that is its number, from 1.
    columns: dict[str, pa.Array]  # Texts without outer spaces. An empty cell is "".
    labels: dict[str, str]  # The names as the file spells them.
    unreadable: dict[str, str]  # The other columns, each with a message for whoever needs it.
    row_names: pa.Array | None = None  # The first column without a name, as R and pandas save.

    def require_readable(self, names: Sequence[str]) -> None:
        if problems := [self.unreadable[name] for name in names if name in self.unreadable]:
            raise UserError(" ".join(problems))


class Row(NamedTuple):
    line: int
    cells: dict[str, str]


def read_columns(
    path: Path,
    required: Sequence[str],
    other_names: OtherNames | None = None,
    *,
    header: bool | None = True,
    plain: bool = False,
    by_value: bool = False,
) -> Table:
    """`header` and `plain` are the settings `data.header` and `data.plain_columns`.

    `by_value` allows a JSON number to be spelled otherwise than in the file.
    """
    named = partial(names_of, other_names=other_names or {})
    if is_parquet(path):
        lines, found = parquet_columns(path, named, plain)
    else:
        lines, found = _text_columns(path, required, named, header, plain, by_value)
    if not len(lines):
        raise UserError(f"{path} has no rows, but should list {', '.join(required)}.")

    table = Table(lines, {}, {}, {})
    for place, (name, label, texts, problem) in enumerate(found, start=1):
        if not name or _INDEX.fullmatch(name):
            accounting.say(f"Column {place} of {path.name} has no name, and is no input.")
            table.row_names = texts if table.row_names is None else table.row_names
            continue
        if name in table.labels:
            table.columns.pop(name, None)
            problem = f"{path} has two columns called {name}. Keep one."
        elif name in required and name != column_name(label):
            log.info("%s: the column %s is taken for %s.", path, label, name)
        table.labels[name] = label.strip()
        if problem:
            table.unreadable[name] = problem
        else:
            table.columns[name] = texts
    if missing := [name for name in required if name not in table.labels]:
        hint = suggest(missing[0], table.labels)
        raise MissingColumnError(f"{path} has no column {some_of(missing)}. {hint}")
    table.require_readable(required)
    return table


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def _text_columns(
    path: Path,
    required: Sequence[str],
    named: Namer,
    header: bool | None,
    plain: bool,
    by_value: bool,
) -> tuple[Array, list[FileColumn]]:
    text = read_text(path).encode()
    if path.suffix.lower() in (".jsonl", ".ndjson", ".json") or re.match(rb"\s*(\[\s*)?\{", text):
        found = json_lines_columns(path, text, named) if by_value else None
        return found or json_columns(path, text.decode(), named)
    file = io.BytesIO(text)
    del text  # So that closing the file frees it.
    return delimited_columns(path, file, required, named, header, plain)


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
    table.require_readable(optional)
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
