"""JSON rows that pyarrow cannot read: a list of them, or a key that holds both 3 and "NA".

Unlike pyarrow, this also keeps each number as it is written, which an answer such as 1.50 needs.
"""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from normscope.data.column_names import Namer
from normscope.data.typed_tables import FileColumn, NoTextError, as_texts, trimmed
from normscope.errors import UserError
from normscope.interface import Array

# An object is decoded as its pairs, so that a key that is there twice shows.
_DECODER = json.JSONDecoder(
    parse_int=str, parse_float=str, parse_constant=str, object_pairs_hook=tuple
)
_WRAPPED = re.compile(r'(\s*\{\s*"\w+"\s*:\s*)(\[\s*\{.*\])\s*\}\s*', re.DOTALL)  # {"data": [...]}
_BETWEEN = re.compile(r"[\s,]*")
_ROWS_AT_ONCE = 256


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
                parts[name].append(as_texts(row.get(name) for row in rows))
            except NoTextError as error:
                problems[name] = error.message(path, batch[error.row][0], name)
    return np.array(lines), [
        FileColumn(name, label, None, problems[name])
        if name in problems
        else FileColumn(name, label, trimmed(parts[name]))
        for name, label in labels.items()
    ]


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
