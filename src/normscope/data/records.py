"""JSON and Parquet files as columns of text. Their cells have types, and may be nested."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from normscope.data import accounting
from normscope.data.column_names import column_name
from normscope.errors import UserError
from normscope.interface import Array

# Each column's label, and its texts, or else a message on why it cannot be read.
Columns = list[tuple[str, Any]]

# pyarrow's own JSON reader refuses a key that holds both 3 and "NA", and does not keep a number as
# it was written. An object is decoded as its pairs, so that a key that is there twice shows.
_DECODER = json.JSONDecoder(
    parse_int=str, parse_float=str, parse_constant=str, object_pairs_hook=tuple
)
_WRAPPED = re.compile(r'(\s*\{\s*"\w+"\s*:\s*)(\[\s*\{.*\])\s*\}\s*', re.DOTALL)  # {"data": [...]}
_BETWEEN = re.compile(r"[\s,]*")
_ROWS_AT_ONCE = 4096


def json_columns(path: Path, text: str) -> tuple[Array, Columns]:
    """Of a list of objects, or of JSON Lines. A key may be in only some rows."""
    lines: list[int] = []
    labels: dict[str, str] = {}  # These three are by name.
    parts: dict[str, list[pa.Array]] = defaultdict(list)
    unreadable: dict[str, str] = {}
    objects = _json_objects(path, text)
    while batch := list(islice(objects, _ROWS_AT_ONCE)):
        rows = [{column_name(key): value for key, value in pairs} for _, pairs in batch]
        for row, (line, pairs) in zip(rows, batch, strict=True):
            if len(row) < len(pairs) or not row.keys() <= labels.keys():
                names = [column_name(key) for key, _ in pairs]
                labels |= {n: labels.get(n, key) for n, (key, _) in zip(names, pairs, strict=True)}
                for name in (name for name in row if names.count(name) > 1):
                    unreadable[name] = f"{path}, line {line}: has two columns called {name}."
        for name in labels.keys() - unreadable.keys():
            values = [None] * (0 if parts[name] else len(lines)) + [row.get(name) for row in rows]
            try:
                parts[name].append(_texts(values))
            except _NoTextError as error:
                unreadable[name] = error.message(path, batch[error.row - len(values)][0], name)
        lines += (line for line, _ in batch)
    found = [(label, unreadable.get(n) or _joined(parts[n])) for n, label in labels.items()]
    return np.array(lines), found


def parquet_columns(path: Path) -> tuple[Array, Columns]:
    """A column of lists or images is read only as far as its first."""
    accounting.use_files([path])

    def column(file: parquet.ParquetFile, label: str) -> pa.Array | str:
        parts = []
        try:
            for batch in file.iter_batches(_ROWS_AT_ONCE, columns=[label]):
                parts.append(_typed_texts(batch.column(batch.schema.names.index(label))))
        except _NoTextError as error:
            return error.message(path, sum(map(len, parts)) + error.row + 1, column_name(label))
        return _joined(parts)

    try:
        with path.open("rb") as opened:
            file = parquet.ParquetFile(opened, buffer_size=2**20, pre_buffer=False)
            found = [(label, column(file, label)) for label in file.schema_arrow.names]
            return np.arange(file.metadata.num_rows) + 1, found
    except (OSError, pa.ArrowException) as error:
        raise UserError(f"{path} should be a Parquet file, but cannot be read: {error}") from None


class _NoTextError(Exception):
    def __init__(self, row: int, found: str) -> None:
        self.row, self.found = row, found

    def message(self, path: Path, line: int, name: str) -> str:
        return f"{path}, line {line}: {name} {self.found}, but should be one text or number."


def _typed_texts(values: pa.Array) -> pa.Array:
    """As Python spells them, which pyarrow does too for texts, whole numbers and most floats."""
    if pa.types.is_floating(values.type):
        values = values.cast(pa.float64())
        size = abs(values.fill_null(0).to_numpy())
        if ((size == 0) | ((size >= 1e-4) & (size < 1e10))).all():
            ends = pa.array(np.where(size % 1 == 0, ".0", ""))
            return pc.binary_join_element_wise(values.cast(pa.string()), ends, "")
    is_plain = pa.types.is_integer(values.type) or values.type in (pa.string(), pa.large_string())
    return values if is_plain else _texts(values.to_pylist())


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


def _joined(parts: Iterable[pa.Array]) -> pa.Array:
    return trimmed(pa.chunked_array([part.cast(pa.string()) for part in parts], pa.string()))


def trimmed(texts: pa.ChunkedArray) -> pa.Array:
    """In one piece. The usual type of texts needs less memory, but holds only 2 GB."""
    texts = texts if texts.nbytes < 2**31 else texts.cast(pa.large_string())
    return pc.utf8_trim_whitespace(texts.fill_null("")).combine_chunks()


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
