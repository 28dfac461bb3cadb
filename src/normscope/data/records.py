"""JSON and Parquet files as columns of text. Their cells have types, and may be nested."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from normscope.data import accounting
from normscope.data.column_names import Namer
from normscope.errors import UserError
from normscope.interface import Array

# pyarrow's own JSON reader refuses a key that holds both 3 and "NA", and does not keep a number as
# it was written. An object is decoded as its pairs, so that a key that is there twice shows.
_DECODER = json.JSONDecoder(
    parse_int=str, parse_float=str, parse_constant=str, object_pairs_hook=tuple
)
_WRAPPED = re.compile(r'(\s*\{\s*"\w+"\s*:\s*)(\[\s*\{.*\])\s*\}\s*', re.DOTALL)  # {"data": [...]}
_BETWEEN = re.compile(r"[\s,]*")
_ROWS_AT_ONCE = 4096


class FileColumn(NamedTuple):
    name: str
    label: str  # The name as the file spells it.
    texts: pa.Array | None
    problem: str = ""  # Why it has no texts.


def json_columns(path: Path, text: str, named: Namer) -> tuple[Array, list[FileColumn]]:
    """Of a list of objects, or of JSON Lines. A key may be in only some rows."""
    lines: list[int] = []
    labels: dict[str, str] = {}  # These three are by name.
    parts: dict[str, list[pa.Array]] = {}
    problems: dict[str, str] = {}

    @lru_cache(1024)
    def names_for(keys: tuple[str, ...]) -> list[str]:
        names = named(keys)
        for name, key in zip(names, keys, strict=True):
            labels.setdefault(name, key)
            if names.count(name) > 1:
                problems[name] = f"{path} has two columns called {name}. Keep one."
        return names

    objects = _json_objects(path, text)
    while batch := list(islice(objects, _ROWS_AT_ONCE)):
        rows = []
        for line, pairs in batch:
            keys, values = zip(*pairs, strict=True) if pairs else ((), ())
            rows.append(dict(zip(names_for(keys), values, strict=True)))
            lines.append(line)
        for name in labels.keys() - problems.keys():
            parts.setdefault(name, [pa.repeat("", len(lines) - len(rows))])
            try:
                parts[name].append(_texts(row.get(name) for row in rows))
            except _NoTextError as error:
                problems[name] = error.message(path, batch[error.row][0], name)
    return np.array(lines), [
        FileColumn(name, label, None, problems[name])
        if name in problems
        else FileColumn(name, label, trimmed(parts[name]))
        for name, label in labels.items()
    ]


def parquet_columns(path: Path, named: Namer, plain: bool) -> tuple[Array, list[FileColumn]]:
    """A column of lists or images is read only as far as its first. `plain` spells bytes b'a'."""
    accounting.use_files([path])

    def column(file: parquet.ParquetFile, name: str, label: str) -> FileColumn:
        parts: list[pa.Array] = []
        try:
            for batch in file.iter_batches(_ROWS_AT_ONCE, columns=[label]):
                parts.append(_typed_texts(batch.column(batch.schema.names.index(label)), plain))
        except _NoTextError as error:
            line = sum(map(len, parts)) + error.row + 1
            return FileColumn(name, label, None, error.message(path, line, name))
        except (ValueError, OverflowError, KeyError) as error:  # Such as an unknown time zone.
            return FileColumn(name, label, None, f"{path}: {name} cannot be read: {error}.")
        return FileColumn(name, label, trimmed(parts))

    try:
        with path.open("rb") as opened:
            file = parquet.ParquetFile(opened, buffer_size=2**20, pre_buffer=False)
            labels = file.schema_arrow.names
            found = [column(file, *own) for own in zip(named(labels), labels, strict=True)]
            return np.arange(file.metadata.num_rows) + 1, found
    except (OSError, pa.ArrowException) as error:
        raise UserError(f"{path} should be a Parquet file, but cannot be read: {error}") from None


def trimmed(parts: list[pa.Array]) -> pa.Array:
    """As one array of texts. It uses up `parts`, so that they are not in memory twice."""
    kind = pa.string() if sum(part.nbytes for part in parts) < 2**30 else pa.large_string()
    for place in range(len(parts)):
        parts[place] = pc.utf8_trim_whitespace(parts[place].cast(kind).fill_null(""))
    return pa.chunked_array(parts, kind).combine_chunks()


class _NoTextError(Exception):
    def __init__(self, row: int, found: str) -> None:
        self.row, self.found = row, found

    def message(self, path: Path, line: int, name: str) -> str:
        return f"{path}, line {line}: {name} {self.found}, but should be one text or number."


def _typed_texts(values: pa.Array, plain: bool) -> pa.Array:
    """As Python spells them, which pyarrow does too for texts, whole numbers and most floats."""
    if pa.types.is_duration(values.type) and not plain:
        values = pc.divide(values, pa.scalar(1, pa.duration("s")))  # Seconds.
    if pa.types.is_floating(values.type):
        values = values.cast(pa.float64())
        size = abs(values.fill_null(0).to_numpy())
        if ((size == 0) | ((size >= 1e-4) & (size < 1e10))).all():
            ends = pa.array(np.where(size % 1 == 0, ".0", ""))
            return pc.binary_join_element_wise(values.cast(pa.string()), ends, "")
    if pa.types.is_integer(values.type) or values.type in (pa.string(), pa.large_string()):
        return values
    return _texts(str(v) if plain and isinstance(v, bytes) else v for v in values.to_pylist())


def _texts(values: Iterable[Any]) -> pa.Array:
    return pa.array(
        [
            value if type(value) is str and value.isascii() else _text(value, row)
            for row, value in enumerate(values)
        ],
        pa.large_string(),
    )


def _text(value: Any, row: int) -> str:
    if isinstance(value, dict | tuple) and not dict(value).get("bytes"):
        value = dict(value).get("path") or value  # An image, as Hugging Face's sets hold one.
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], str | bytes):
        value = value[0]
    if isinstance(value, list | dict | tuple):
        raise _NoTextError(row, "is a list or an object")
    if isinstance(value, bool | None):
        return {True: "true", False: "false", None: ""}[value]
    try:  # Some writers of Parquet do not mark their texts as such. JSON may hold half a sign.
        return (value if isinstance(value, bytes) else str(value).encode(errors="replace")).decode()
    except UnicodeDecodeError:
        raise _NoTextError(row, "holds bytes that are no UTF-8 text") from None


def _json_objects(path: Path, text: str) -> Iterator[tuple[int, tuple[tuple[str, Any], ...]]]:
    """Each with the line that it starts on."""
    wrapped = _WRAPPED.fullmatch(text)
    if wrapped:  # Its lines keep their numbers.
        text = "\n" * wrapped[1].count("\n") + wrapped[2]
    is_list = text.lstrip().startswith("[")
    if is_list and not text.rstrip().endswith("]"):
        raise UserError(f"{path} begins a JSON list, but does not end with ]. Is it cut short?")
    text = text.rstrip()[:-1].replace("[", " ", 1) if is_list else text
    line, counted, start = 1, 0, _next_value(text, 0)
    while start < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            pairs, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            pairs, reason = None, f" ({error.msg})"
        except RecursionError:
            pairs, reason = None, " (nested too deeply)"
        else:
            reason = ""
        if not isinstance(pairs, tuple):
            shown = text[start : start + 60].partition("\n")[0]
            raise UserError(
                f"{path}, line {line}: should be one whole JSON object, as in a list of rows or in "
                f"JSON Lines, but is {shown!r}{reason}."
            )
        yield line, pairs
        start = _next_value(text, end)


def _next_value(text: str, start: int) -> int:
    between = _BETWEEN.match(text, start)
    return between.end() if between else start
