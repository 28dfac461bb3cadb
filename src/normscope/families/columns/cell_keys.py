"""Keys for a table's cells and rows, which do not depend on how the table was saved."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from normscope.data.example_keys import byte_keys, mixed
from normscope.families.columns.cells import Cells
from normscope.families.columns.dates import read_dates
from normscope.families.columns.notation import Notation
from normscope.families.columns.numbers import (
    holds_booleans,
    may_hold_numbers,
    read_booleans,
    read_numbers,
)
from normscope.families.columns.texts import GAPS, SHORTEST_WORD, Texts
from normscope.interface import Array

_NUMBER = r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d\d?)?"


def cell_keys(cells: Cells, name: str) -> Array:
    """No setting changes them, so that runs with other inputs have the same splits."""
    if name in cells.keys:
        return cells.keys[name]
    texts = cells[name]
    values = _values(texts, cells)
    keys = np.where(np.isnan(values), np.inf, values + 0.0).view(np.uint64)  # That makes -0 a 0.
    is_text = abs(values) >= 2**53  # A float could not tell long identifiers apart.
    if texts.plain_numbers is None:
        is_text |= np.isnan(values) & ~texts.is_in(GAPS)
    if is_text.any():
        keys[is_text] = _text_keys(texts.distinct)[texts.codes[is_text]]
    keys = mixed(keys, name)
    if is_text.any() or texts.plain_numbers is None:  # The others are quickly made again.
        cells.keys[name] = keys
    return keys


def joint_keys(cells: Cells, names: Iterable[str]) -> Array:
    """Each row's key over some columns, in whichever order those are."""
    keys = np.zeros(len(cells.lines), np.uint64)
    for name in names:
        keys += cell_keys(cells, name)
    return keys


def _values(texts: Texts, cells: Cells) -> Array:
    """A number among words has the key that it would have among numbers."""
    if may_hold_numbers(texts):
        numbers = read_numbers(texts, Notation(), cells.decimal_mark)
        if numbers.is_clean:
            return numbers.values
    if (dates := read_dates(texts, Notation())).is_clean:
        return dates.values
    if holds_booleans(texts, Notation()):
        return read_booleans(texts, Notation()).values
    values, rows = np.full(len(texts), np.nan), np.flatnonzero(texts.matches(_NUMBER))
    values[rows] = texts.only(rows).plain_numbers
    return values


def _text_keys(texts: Texts) -> Array:
    """Words that differ only in case, or in a full stop at the end, are one to a model too."""
    keys = []
    for part in texts.in_parts():
        is_a_word = pc.greater_equal(pc.utf8_length(part), SHORTEST_WORD)
        part = pc.if_else(is_a_word, pc.utf8_lower(pc.utf8_rtrim(part, ".")), part)
        keys.append(byte_keys(part.cast(pa.large_binary()).to_pylist()))
    return np.concatenate(keys)
