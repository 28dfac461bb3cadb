"""How one column becomes numbers, as a run stores it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from normscope.families.columns.notation import Notation

Kind = Literal["number", "buckets", "boolean", "date", "category", "text", "hash", "integer"]
Combiner = Literal["mean", "sum", "sqrtn"]

WHOLE_NUMBER = r"-?[0-9]{1,18}([.]0*)?"  # pandas writes 3.0 in a column with gaps.
ZERO_DECIMALS = r"^(-?[0-9]+)[.]0+$"  # As a category, 3.0 is 3.
DAY = 86_400  # Seconds.
CYCLES = {"day": DAY, "week": 7 * DAY, "year": 365.2425 * DAY}


@dataclass
class Column:
    """`name` is that of its entry in `data.columns`, and `source` the column that it reads."""

    name: str
    source: str
    kind: Kind
    notation: Notation = field(default_factory=Notation)
    mean: float = 0.0
    std: float = 1.0
    fill: float = 0.0  # What a missing value becomes.
    has_gaps: bool = False  # Then it gets a further input, which is 1 where it is missing.
    needs_float64: bool = False  # Its numbers are too close together for float32.
    cycles: list[str] = field(default_factory=list)  # Of a date. Each gives a sine and a cosine.
    boundaries: list[float] = field(default_factory=list)
    categories: list[str] = field(default_factory=list)  # Or a text's words.
    ids: int = 0  # How many there are. A number, a boolean and a date have none.
    separator: str | None = None
    embedding: int | None = None
    combiner: Combiner = "mean"

    def __post_init__(self) -> None:
        if isinstance(self.notation, dict):  # As it is stored.
            self.notation = Notation(**self.notation)

    @property
    def width(self) -> int:
        return self.embedding or self.ids or 1 + 2 * len(self.cycles) + self.has_gaps

    def in_own_units(self) -> "Column":
        if self.kind != "number":
            return self
        return replace(self, mean=0.0, std=1.0, fill=self.mean or self.fill)


def layout_of(columns: Sequence[Column]) -> list[dict[str, Any]]:
    """The arguments of `FeatureColumns`: each column's width, and how it is embedded."""
    layout: list[dict[str, Any]] = []
    for column in columns:
        layout.append({"width": column.width})
        if column.embedding:
            name = plain_name(column.name)
            layout[-1] |= {"name": name, "ids": column.ids, "combiner": column.combiner}
    return layout


def scales_of(columns: Sequence[Column]) -> list[list[float]]:
    """The means and the deviations of the numbers in the joined vector. The rest have 0 and 1."""
    pairs: list[tuple[float, float]] = []
    for column in columns:
        own = [(column.mean, column.std)] * (column.kind == "number")
        pairs += own + [(0, 1)] * (column.width - len(own))
    return [list(part) for part in zip(*pairs, strict=True)]


def plain_name(name: str) -> str:
    """One that a layer and a SavedModel's input can have. Other signs become their code points."""
    plain = "".join(
        c if c.isascii() and (c.isalnum() or c == "_") else f"_{ord(c):x}_" for c in name
    )
    return plain if plain[0].isalpha() else f"column_{plain}"
