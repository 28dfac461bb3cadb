"""One column's cells. pyarrow works on all of them at once, so a million take a moment."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, wraps
from typing import Self, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from normscope.data.example_keys import text_keys
from normscope.interface import Array

T = TypeVar("T")

# How programs write a gap. Among texts, only these very spellings count: `None` and `Na` are words.
GAPS = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "\\N", "?")
_GAPS_AMONG_VALUES = ("none", *(gap.lower() for gap in GAPS))
_SAMPLE = 2000  # Cells.
_LONG = 200  # Bytes in a cell, on average.
SHORTEST_WORD = 3  # Signs. In a shorter code case counts, as in CO and Co.


class Texts:
    def __init__(self, cells: pa.Array) -> None:
        self.cells = cells

    @classmethod
    def of(cls, cells: Iterable[str]) -> Self:
        """An accent is one character, however it was typed."""
        array = cells if isinstance(cells, pa.Array) else pa.array(cells, pa.large_string())
        return cls(in_form(array, "NFC"))

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, row: int | np.integer) -> str:
        return self.cells[int(row)].as_py()

    def tolist(self) -> list[str]:
        return self.cells.to_pylist()

    def only(self, rows: Array) -> "Texts":
        return Texts(self.cells.take(rows))

    @cached_property
    def _dictionary(self) -> pa.DictionaryArray:
        if self.cells.nbytes <= _LONG * len(self):
            return self.cells.dictionary_encode()
        # pyarrow would need twice their size again. Long texts seldom repeat, and need no copy.
        keys = np.concatenate([text_keys(part.to_pylist()) for part in self.in_parts()])
        _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
        rows, codes = np.unique(firsts[places], return_inverse=True)
        once = self.cells if len(rows) == len(self) else self.cells.take(rows)
        return pa.DictionaryArray.from_arrays(codes, once)

    def in_parts(self) -> Iterator[pa.Array]:
        """Of about a megabyte each."""
        step = 2**20 * len(self) // (self.cells.nbytes + 1) + 1
        return (self.cells.slice(start, step) for start in range(0, len(self), step))

    @cached_property
    def distinct(self) -> "Texts":
        """Each text once, in the order in which they first occur."""
        return Texts(self._dictionary.dictionary)

    @property
    def codes(self) -> Array:
        """Each cell's place in `distinct`."""
        return self._dictionary.indices.to_numpy()

    def matches(self, pattern: str) -> Array:
        """Whether each cell matches as a whole."""
        return np.asarray(pc.match_substring_regex(self.cells, f"^(?:{pattern})$"))

    def is_in(self, texts: Iterable[str]) -> Array:
        return np.asarray(pc.is_in(self.cells, pa.array(list(texts), self.cells.type)))

    def lower(self) -> "Texts":
        return Texts(pc.utf8_lower(self.cells))

    def sample(self) -> "Texts":
        """Evenly spread cells. They tell what a column is not, which spares reading it that way."""
        return self.only(np.arange(0, len(self), len(self) // _SAMPLE + 1))

    @cached_property
    def is_missing(self) -> Array:
        """Among numbers, dates or identifiers."""
        is_missing = pc.binary_length(self.cells).to_numpy() <= max(map(len, _GAPS_AMONG_VALUES))
        short = Texts(self.cells.filter(is_missing))
        is_missing[is_missing] = short.lower().is_in(_GAPS_AMONG_VALUES)
        return is_missing

    @cached_property
    def plain_numbers(self) -> Array | None:
        """With NaN for a gap, and a comma read as a point. None if a cell holds anything else."""
        return None if self.sample()._as_floats() is None else self._as_floats()

    def _as_floats(self) -> Array | None:
        texts = with_plain_signs(self.cells)
        texts = pc.replace_substring(texts, ",", ".")
        texts = pc.if_else(self.is_missing, None, texts) if self.is_missing.any() else texts
        try:
            numbers = np.asarray(texts.cast(pa.float64()))
        except pa.ArrowInvalid:
            return None
        return numbers if (np.isfinite(numbers) | self.is_missing).all() else None


def once_per_column(function: Callable[[Texts], T]) -> Callable[[Texts], T]:
    """A column is read for its kind, its keys, its scale and its inputs."""
    results = WeakKeyDictionary[Texts, T]()

    @wraps(function)
    def remembered(texts: Texts) -> T:
        if texts not in results:
            results[texts] = function(texts)
        return results[texts]

    return remembered


def in_form(cells: pa.Array, form: str) -> pa.Array:
    """Unicode's normal `form`. Most columns are ASCII, and need no copy."""
    return cells if pc.all(pc.string_is_ascii(cells)).as_py() else pc.utf8_normalize(cells, form)


def with_plain_signs(cells: pa.Array) -> pa.Array:
    """Wide digits, spaces that do not break and the typographer's minus become ASCII's."""
    plain = in_form(cells, "NFKC")
    return cells if plain is cells else pc.replace_substring(plain, "\u2212", "-")
