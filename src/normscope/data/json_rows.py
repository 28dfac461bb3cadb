"""The objects of a JSON list or of JSON Lines, with the line that each starts on."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from normscope.errors import UserError

Pairs = tuple[tuple[str, Any], ...]  # An object. A key that is there twice stays visible.

# Numbers stay as they were written.
_DECODER = json.JSONDecoder(
    parse_int=str, parse_float=str, parse_constant=str, object_pairs_hook=tuple
)
_WRAPPED = re.compile(r'(\s*\{\s*"\w+"\s*:\s*)(\[\s*\{.*\])\s*\}\s*', re.DOTALL)  # {"data": [...]}
_BETWEEN = re.compile(r"[\s,]*")


def json_rows(path: Path, text: str) -> Iterator[tuple[int, Pairs]]:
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
