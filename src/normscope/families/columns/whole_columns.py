"""Columns that a model takes as they are, each as an input of its own."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from normscope.data import accounting
from normscope.data.tables import column_name
from normscope.errors import UserError, some_of
from normscope.families.columns.cells import Cells, holds_numbers
from normscope.interface import Array, Arrays

LONE_INPUT = "input"  # A model gets this one as a tensor, and not in a dict.
_TYPES = {"text": "string", "number": "float32", "integer": "int64"}
_FLAGS = {"true": "1", "false": "0"}


@dataclass
class WholeColumn:
    """What a run stores. `name` is the model's input, and `source` the column that it reads."""

    name: str
    source: str
    dtype: str

    def read(self, cells: Cells) -> Array:
        texts = cells.columns[self.source]
        if self.dtype == "string":
            return np.array([text.encode() for text in texts], object)
        texts = np.array([_FLAGS.get(text.lower(), text) for text in texts], object)
        values = Cells(cells.path, cells.lines, {self.source: texts}).numbers(self.source)
        is_bad = ~np.isfinite(values)
        if self.dtype == "int64":
            is_bad |= (values != np.round(values)) | (abs(values) >= 2**53)
        if is_bad.any():
            row, wanted = is_bad.argmax(), "a number" if self.dtype != "int64" else "an integer"
            raise UserError(
                f"{cells.where(self.source)}: line {cells.lines[row]} has {texts[row]!r}, but the "
                f"model's input {self.name} takes {wanted}. Mend or drop such rows: there are "
                f"{is_bad.sum():,}."
            )
        return values.astype(self.dtype)


def whole_columns(
    cells: Cells, inputs: Mapping[str, str], free: Collection[str]
) -> list[WholeColumn]:
    """`inputs` is `data.inputs`, and `free` are the columns that may be inputs.

    A lone input of texts needs no matching name, if only one column holds texts.
    """
    for name, kind in inputs.items():
        if kind not in _TYPES:
            raise UserError(f"data.inputs.{name} is {kind}, but should be {' or '.join(_TYPES)}.")
    sources = {name: column_name(name) for name in inputs}
    missing = [name for name, source in sources.items() if source not in free]
    if missing and list(inputs.values()) == ["text"]:
        texts = [name for name in free if not holds_numbers(cells.columns[name])]
        if len(texts) == 1:
            sources, missing = {missing[0]: texts[0]}, []
    if missing:
        raise UserError(
            f"The model takes {some_of(missing)}, but {cells.path} has the input columns "
            f"{some_of(free, 20)}. Give each keras.Input the name of its column."
        )
    if inputs:
        untaken = [name for name in free if name not in sources.values()]
        accounting.leave_out("columns", "that the model does not take", untaken)
    return [
        WholeColumn("" if list(inputs) == [LONE_INPUT] else name, sources[name], _TYPES[kind])
        for name, kind in inputs.items()
    ]


def read_whole(columns: Sequence[WholeColumn], tables: Sequence[Cells]) -> Arrays:
    """By input, the rows of all tables, one after the other."""
    for cells in tables:
        if missing := [column.source for column in columns if column.source not in cells.columns]:
            raise UserError(f"{cells.path} lacks {some_of(missing)}, which the model takes.")
    return {column.name: np.concatenate([*map(column.read, tables)]) for column in columns}
