"""Columns that a model takes as they are, each as an input of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from normscope.data.column_names import column_name
from normscope.errors import Problems, UserError, some_of
from normscope.families.columns.cells import Cells
from normscope.families.columns.encoded_rows import require_columns
from normscope.families.columns.kinds import kind_of
from normscope.families.columns.notation import Notation, Reading
from normscope.families.columns.numbers import read_booleans
from normscope.families.columns.settings import Entry
from normscope.families.columns.values import read_values
from normscope.interface import Array, Arrays

LONE_INPUT = "input"  # A model gets this one as a tensor, and not in a dict.
_TYPES = {"text": "string", "number": "float32", "integer": "int64"}


@dataclass
class WholeColumn:
    """What a run stores. `name` is the model's input, and `source` the column that it reads."""

    name: str
    source: str
    dtype: str
    notation: Notation = field(default_factory=Notation)

    def __post_init__(self) -> None:
        if isinstance(self.notation, dict):  # As it is stored.
            self.notation = Notation(**self.notation)

    def read(self, cells: Cells) -> Array:
        if self.dtype == "string":
            return np.array([text.encode() for text in cells[self.source].tolist()], object)
        return self._numbers(cells).values.astype(self.dtype)

    def fit(self, cells: Cells, entry: Entry) -> None:
        """Takes on the notation of the training table."""
        if self.dtype != "string":
            self.notation = entry.settings.notation
            self.notation = self._numbers(cells, entry).notation

    def _numbers(self, cells: Cells, entry: Entry | None = None) -> Reading:
        texts = cells[self.source]
        reading = None if texts.plain_numbers is not None else read_booleans(texts, self.notation)
        if reading is None or np.isnan(reading.values).any():
            reading = read_values(cells, self.source, "number", self.notation, entry)
        is_bad = np.isnan(reading.values)
        if self.dtype == "int64":
            is_bad |= (reading.values % 1 != 0) | (abs(reading.values) >= 2**53)
        if is_bad.any():
            row, wanted = is_bad.argmax(), "a number" if self.dtype != "int64" else "an integer"
            raise UserError(
                f"{cells.where(self.source)}: line {cells.lines[row]} has {texts[row]!r}, but the "
                f"model's input {self.name} takes {wanted}. Mend or drop such rows: there are "
                f"{is_bad.sum():,}."
            )
        return reading


def whole_columns(
    cells: Cells, inputs: Mapping[str, str], free: Mapping[str, Entry]
) -> list[WholeColumn]:
    """`inputs` is `data.inputs`, and `free` has the columns that may be inputs, by source.

    A lone input of texts needs no matching name, if only one column holds sentences, or texts.
    """
    for name, kind in inputs.items():
        if kind not in _TYPES:
            raise UserError(f"data.inputs.{name} is {kind}, but should be {' or '.join(_TYPES)}.")
    sources = {name: column_name(name) for name in inputs}
    missing = [name for name, source in sources.items() if source not in free]
    if missing and list(inputs.values()) == ["text"]:
        kinds = {name: kind_of(cells, own) for name, own in free.items() if name in cells.columns}
        for wanted in (["text"], ["text", "category"], ["text", "category", "identifier"]):
            texts = [name for name, kind in kinds.items() if kind in wanted]
            if missing and len(texts) == 1:
                sources, missing = {missing[0]: texts[0]}, []
    if missing:
        raise UserError(
            f"The model takes {some_of(missing)}, but {cells.path} has the input columns "
            f"{some_of(free, 20)}. Give each keras.Input the name of its column."
        )
    return [
        WholeColumn("" if list(inputs) == [LONE_INPUT] else name, sources[name], _TYPES[kind])
        for name, kind in inputs.items()
    ]


def read_whole(columns: Sequence[WholeColumn], cells: Cells) -> Arrays:
    """By input."""
    require_columns(cells, [column.source for column in columns])
    problems, found = Problems(), {}
    for column in columns:
        with problems.noting():
            found[column.name] = column.read(cells)
    problems.refuse_if_any()
    return found
