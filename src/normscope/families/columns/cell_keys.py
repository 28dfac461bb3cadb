"""Keys for a table's cells and rows, which do not depend on how the table was saved."""

from collections.abc import Iterable

import numpy as np

from normscope.data.example_keys import mixed, text_keys
from normscope.families.columns.cells import Cells, is_missing
from normscope.families.columns.column import WHOLE_NUMBER
from normscope.interface import Array


def cell_keys(cells: Cells, name: str) -> Array:
    if name not in cells.keys:
        places: dict[str, int] = {}
        place_of = [places.setdefault(text, len(places)) for text in cells.columns[name].tolist()]
        cells.keys[name] = mixed(text_keys(map(_plain, places)), name)[place_of]
    return cells.keys[name]


def joint_keys(cells: Cells, names: Iterable[str]) -> Array:
    """Each row's key over some columns, in whichever order those are."""
    keys = np.zeros(len(cells.lines), np.uint64)
    for name in names:
        keys += cell_keys(cells, name)
    return keys


def plain_numbers(texts: Array) -> Array | None:
    """With NaN where one is missing. None if a cell holds anything else."""
    try:
        return np.array([np.nan if is_missing(t) else float(t.replace(",", ".")) for t in texts])
    except ValueError:
        return None


def _plain(text: str) -> str:
    if WHOLE_NUMBER.fullmatch(text):  # A float could not tell long identifiers apart.
        return str(int(text.partition(".")[0]))
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        return "" if is_missing(text) else text
    if np.isinf(number):  # Such as the hexadecimal 12e4567.
        return text
    return "" if np.isnan(number) else f"{number:.17g}"
