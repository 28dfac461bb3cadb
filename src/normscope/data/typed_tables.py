"""Parquet and JSON Lines as columns of text. Their cells have types, and may be nested."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from pyarrow import parquet

from normscope.data import accounting
from normscope.data.column_names import Namer
from normscope.errors import UserError
from normscope.interface import Array

_ROWS_AT_ONCE = 4096
_SPELLED_ALIKE = (pa.string(), pa.large_string(), pa.bool_(), pa.date32())  # By pyarrow and here.


class FileColumn(NamedTuple):
    name: str
    label: str  # The name as the file spells it.
    texts: pa.Array | None
    problem: str = ""  # Why it has no texts.


class NoTextError(Exception):
    def __init__(self, row: int, found: str) -> None:
        self.row, self.found = row, found

    def message(self, path: Path, line: int, name: str) -> str:
        return f"{path}, line {line}: {name} {self.found}, but should be one text or number."


def parquet_columns(path: Path, named: Namer, plain: bool) -> tuple[Array, list[FileColumn]]:
    """A column of lists or images is read only as far as its first. `plain` spells bytes b'a'."""
    accounting.use_files([path])
    try:
        with path.open("rb") as opened:
            file = parquet.ParquetFile(opened, buffer_size=2**20, pre_buffer=False)
            labels, found = file.schema_arrow.names, []
            for name, label in zip(named(labels), labels, strict=True):
                batches = file.iter_batches(_ROWS_AT_ONCE, columns=[label])
                parts = (batch.column(batch.schema.names.index(label)) for batch in batches)
                found.append(_column(path, name, label, parts, plain))
            return np.arange(file.metadata.num_rows) + 1, found
    except (OSError, pa.ArrowException) as error:
        raise UserError(f"{path} should be a Parquet file, but cannot be read: {error}") from None


def json_lines_columns(
    path: Path, text: bytes, named: Namer
) -> tuple[Array, list[FileColumn]] | None:
    """None unless each line is a row, and each key has one spelling and one type."""
    try:
        # pyarrow would turn a text such as 2024-03-31 into a moment, and so change its spelling.
        first = pyarrow.json.open_json(pa.py_buffer(text)).schema
        texts = pa.schema((f.name, pa.string()) for f in first if pa.types.is_timestamp(f.type))
        options = pyarrow.json.ParseOptions(explicit_schema=texts)
        table = pyarrow.json.read_json(pa.py_buffer(text), parse_options=options)
    except pa.ArrowException:
        return None
    labels = list(dict.fromkeys([*first.names, *table.column_names]))
    floats = (own for own in table.columns if pa.types.is_floating(own.type))
    has_lost_digits = any(pc.any(pc.greater(pc.abs(own), 2.0**53)).as_py() for own in floats)
    lines = text.count(b"\n") + (not text.endswith(b"\n"))
    if has_lost_digits or len(table) != lines or len({*named(labels)}) < len(labels):
        return None
    pairs = zip(named(labels), labels, strict=True)
    return np.arange(lines) + 1, [_column(path, *own, table[own[1]].chunks) for own in pairs]


def trimmed(parts: list[pa.Array]) -> pa.Array:
    """As one array of texts. It uses up `parts`, so that they are not in memory twice."""
    kind = pa.string() if sum(part.nbytes for part in parts) < 2**30 else pa.large_string()
    for place in range(len(parts)):
        parts[place] = pc.utf8_trim_whitespace(parts[place].cast(kind).fill_null(""))
    return pa.chunked_array(parts, kind).combine_chunks()


def _column(
    path: Path, name: str, label: str, values: Iterable[pa.Array], plain: bool = False
) -> FileColumn:
    parts: list[pa.Array] = []
    try:
        for part in values:
            parts.append(_typed_texts(part, plain))
    except NoTextError as error:
        line = sum(map(len, parts)) + error.row + 1
        return FileColumn(name, label, None, error.message(path, line, name))
    except (ValueError, OverflowError, KeyError) as error:  # Such as an unknown time zone.
        return FileColumn(name, label, None, f"{path}: {name} cannot be read: {error}.")
    return FileColumn(name, label, trimmed(parts))


def _typed_texts(values: pa.Array, plain: bool) -> pa.Array:
    """As Python spells them. pyarrow is many times as fast, where it spells them alike."""
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if pa.types.is_duration(values.type) and not plain:
        values = pc.divide(values, pa.scalar(1, pa.duration("s")))  # Seconds.
    if pa.types.is_floating(values.type):
        return _float_texts(values.cast(pa.float64()))
    if pa.types.is_timestamp(values.type) and values.type.tz is None:
        with suppress(pa.ArrowInvalid):  # It has fractions of seconds.
            return values.cast(pa.timestamp("s"))
    if pa.types.is_integer(values.type) or values.type in _SPELLED_ALIKE:
        return values
    return as_texts(str(v) if plain and isinstance(v, bytes) else v for v in values.to_pylist())


def _float_texts(values: pa.Array) -> pa.Array:
    """Python ends a whole number in .0, and changes to an exponent at other sizes."""
    size = abs(values.fill_null(0).to_numpy())
    ends = pc.if_else(size == np.floor(size), ".0", "")
    texts = pc.binary_join_element_wise(values.cast(pa.string()), ends, "")
    is_odd = (size != 0) & ~((size >= 1e-4) & (size < 1e10))
    odd = pa.array(map(str, values.filter(is_odd).to_pylist()), pa.string())
    return pc.replace_with_mask(texts, is_odd, odd)


def as_texts(values: Iterable[Any]) -> pa.Array:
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
        raise NoTextError(row, "is a list or an object")
    if isinstance(value, bool | None):
        return {True: "true", False: "false", None: ""}[value]
    try:  # Some writers of Parquet do not mark their texts as such. JSON may hold half a sign.
        return (value if isinstance(value, bytes) else str(value).encode(errors="replace")).decode()
    except UnicodeDecodeError:
        raise NoTextError(row, "holds bytes that are no UTF-8 text") from None
