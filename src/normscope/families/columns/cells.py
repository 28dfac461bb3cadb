"""A table's cells, and reading them as numbers."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from unicodedata import normalize

import numpy as np

from normscope.data import accounting
from normscope.data.tables import OtherNames, column_name, read_columns
from normscope.errors import UserError, suggest
from normscope.interface import Array

_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "?")
_NUMBER = re.compile(r"[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)(e[-+]?[0-9]+)?", re.IGNORECASE)
_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt|totale|totaal):?", re.IGNORECASE)
_WITH_A_COMMA = re.compile(r"[-+]?[0-9]+,[0-9]+(e[-+]?[0-9]+)?", re.IGNORECASE)
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")
# Also with grouping marks, a currency or a unit: 1,234.5, $12 and 70 kg.
_LIKE_A_NUMBER = re.compile(r"[^\w\s]{0,2} ?\d[\d.,' ]*(e[-+]?\d+)? ?[^\d\s]{0,4}", re.IGNORECASE)


@dataclass(frozen=True)
class Cells:
    """A table's texts by column, and the line that each row starts on."""

    path: str
    lines: Array
    columns: dict[str, Array]
    keys: dict[str, Array] = field(default_factory=dict)  # Those that `cell_keys` has made.

    @classmethod
    def read(
        cls, path: Path, required: Sequence[str], other_names: OtherNames | None = None
    ) -> Self:
        lines, columns = read_columns(path, required, other_names)
        if _ends_in_totals(columns):
            accounting.leave_out("rows", "of totals", [f"{path}, line {lines[-1]}"])
            lines, columns = lines[:-1], {name: cells[:-1] for name, cells in columns.items()}
        return cls.of(str(path), lines, columns)

    @classmethod
    def of(cls, path: str, lines: Sequence[int], columns: Mapping[str, Sequence[str]]) -> Self:
        """An accent is one character, however it was typed."""
        texts = {k: np.array([normalize("NFC", c) for c in v], object) for k, v in columns.items()}
        return cls(path, np.array(lines), texts)

    def where(self, name: str) -> str:
        return f"{self.path}, column {name}"

    def numbers(self, name: str) -> Array:
        """float64, with NaN where one is missing.

        A decimal comma is read as a point, unless every comma could also mark thousands.
        """
        texts = [normalize("NFKC", cell).replace("\u2212", "-") for cell in self.columns[name]]
        where = self.where(name)
        with_commas = [text for text in texts if _WITH_A_COMMA.fullmatch(text)]
        if with_commas and all(map(_MAY_BE_THOUSANDS.fullmatch, with_commas)):
            raise UserError(
                f"{where}: the comma in {with_commas[0]} could mark decimals or thousands. Save "
                "the numbers without grouping, and with a decimal point."
            )
        with_points = [text for text in texts if "." in text]
        if with_commas and with_points:
            raise UserError(
                f"{where}: has both {with_commas[0]} and {with_points[0]}, so one of the marks may "
                "be for thousands. Save the numbers without grouping."
            )
        values = np.full(len(texts), np.nan)
        for row, text in enumerate(texts):
            if _NUMBER.fullmatch(text) or _WITH_A_COMMA.fullmatch(text):
                values[row] = float(text.replace(",", "."))
            elif not is_missing(text):
                raise UserError(
                    f"{where}: holds numbers, but line {self.lines[row]} has {text!r}. Write "
                    "plain numbers, without units or grouping, or make it a category with "
                    f"data.columns.{name}=category."
                )
        return values

    def named(self, key: str, given: str) -> str:
        """The column that the setting `key` means by `given`."""
        name = column_name(given)
        if name not in self.columns:
            raise UserError(f"{key} has {name}, no column. {suggest(name, self.columns)}")
        return name


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING


def holds_numbers(cells: Array) -> bool:
    """Also if some cells are no plain numbers, which `numbers` then refuses."""
    filled = [cell for cell in cells.tolist() if not is_missing(cell)]
    count = sum(bool(_LIKE_A_NUMBER.fullmatch(normalize("NFKC", cell))) for cell in filled)
    return count >= len(filled) / 2


def _ends_in_totals(columns: Mapping[str, Sequence[str]]) -> bool:
    """The last row alone is called a total and holds a column's sum, or it holds several sums."""
    is_called_so = any(_TOTAL.fullmatch(c[-1]) and c[-1] not in c[:-1] for c in columns.values())
    if is_called_so:
        return any(map(_ends_in_its_sum, columns.values()))
    return sum(_ends_in_its_sum(cells, least_terms=3) for cells in columns.values()) > 1


def _ends_in_its_sum(cells: Sequence[str], least_terms: int = 1) -> bool:
    with suppress(ValueError):
        *values, last = (0 if is_missing(c) else float(c.replace(",", ".")) for c in cells)
        has_enough = np.count_nonzero(values) >= least_terms
        return bool(last and has_enough) and math.isclose(sum(values), last, rel_tol=1e-3)
    return False
