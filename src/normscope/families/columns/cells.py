"""A table's cells by column."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from normscope.data import accounting
from normscope.data.column_names import column_name
from normscope.data.tables import Table, read_columns
from normscope.errors import UserError, suggest
from normscope.families.columns.notation import Notation
from normscope.families.columns.numbers import plain_decimal_mark, read_numbers
from normscope.families.columns.texts import Texts
from normscope.interface import Array

_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt|totale|totaal):?", re.IGNORECASE)


@dataclass(frozen=True)
class Cells:
    """A table's texts by column, and the line that each row starts on. See `Table`."""

    path: str
    lines: Array
    columns: dict[str, Texts]
    labels: dict[str, str] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)
    row_names: Texts | None = None
    keys: dict[str, Array] = field(default_factory=dict)  # Those that `cell_keys` has made.

    @classmethod
    def read(
        cls, path: Path, required: Sequence[str], header: bool | None = None, plain: bool = False
    ) -> Self:
        """Without a last row of totals. See `read_columns`."""
        table = read_columns(path, required, header=header, plain=plain, by_value=not plain)
        cells = cls.of_table(path, table)
        if not _ends_in_totals(cells.columns.values(), plain):
            return cells
        accounting.leave_out("rows", "of totals", [f"{path}, line {cells.lines[-1]}"])
        return cells.only(np.arange(len(cells.lines) - 1))

    @classmethod
    def of_table(cls, path: Path, table: Table) -> Self:
        cells = cls.of(str(path), table.lines, table.columns)
        row_names = None if table.row_names is None else Texts(table.row_names)
        return replace(cells, labels=table.labels, unreadable=table.unreadable, row_names=row_names)

    @classmethod
    def of(cls, path: str, lines: Iterable[int], columns: Mapping[str, Iterable[str]]) -> Self:
        texts = {name: Texts.of(cells) for name, cells in columns.items()}
        return cls(path, np.asarray(lines), texts, {name: name for name in columns})

    def only(self, rows: Array) -> Self:
        columns = {name: texts.only(rows) for name, texts in self.columns.items()}
        row_names = self.row_names and self.row_names.only(rows)
        return replace(self, lines=self.lines[rows], columns=columns, row_names=row_names, keys={})

    def by_label(self, names: Iterable[str]) -> dict[str, Texts]:
        """Those columns and any row names, as they go with predictions."""
        row_names = {"row_name": self.row_names} if self.row_names else {}
        return row_names | {self.labels[name]: self[name] for name in names}

    def renamed(self, names: Sequence[str]) -> Self:
        """`names` has one for each column."""
        new = dict(zip(self.labels, names, strict=True))
        columns = {new[name]: texts for name, texts in self.columns.items()}
        return replace(self, columns=columns, labels={name: name for name in names}, keys={})

    def __getitem__(self, name: str) -> Texts:
        if name in self.unreadable:
            raise UserError(self.unreadable[name])
        return self.columns[name]

    def free_memory(self) -> None:
        """Forgets what has been worked out from the texts."""
        self.columns.update({name: Texts(texts.cells) for name, texts in self.columns.items()})
        self.keys.clear()
        pa.default_memory_pool().release_unused()

    def where(self, name: str) -> str:
        return f"{self.path}, column {name}"

    def named(self, key: str, given: str) -> str:
        """The column that the setting `key` means by `given`."""
        name = column_name(str(given))
        if name not in self.labels:
            raise UserError(f"{key} has {name}, no column. {suggest(name, self.labels)}")
        return name

    def decimal_mark(self) -> str | None:
        """That of the columns of plain numbers, if they agree."""
        marks = set(filter(None, map(plain_decimal_mark, self.columns.values())))
        return marks.pop() if len(marks) == 1 else None


def _ends_in_totals(columns: Iterable[Texts], plain: bool) -> bool:
    """The last row alone is called a total and holds a column's sum, or it holds several sums.

    With `plain`, only the first counts, and only in plain numbers.
    """
    lasts = [(texts, texts[-1]) for texts in columns]
    with_digits = [texts for texts, last in lasts if re.search(r"\d", last)]
    numbers = [texts.plain_numbers for texts in with_digits if texts.plain_numbers is not None]
    if any(_TOTAL.fullmatch(last) and texts.is_in([last]).sum() == 1 for texts, last in lasts):
        others = [] if plain else [read_numbers(texts, Notation()).values for texts in with_digits]
        return any(map(_ends_in_its_sum, [*numbers, *others]))
    # Among small numbers of either sign, a row could hold sums by chance.
    large = (own for own in numbers if np.count_nonzero(own > 0) > 3 and not (own < 0).any())
    return not plain and sum(map(_ends_in_its_sum, large)) > 1


def _ends_in_its_sum(numbers: Array) -> bool:
    return bool(numbers[-1]) and math.isclose(np.nansum(numbers[:-1]), numbers[-1], rel_tol=1e-3)
