"""A table's columns as a model's inputs: numbers are standardised, and categories made one-hot."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Self
from unicodedata import normalize

import numpy as np

from normscope.errors import UserError
from normscope.interface import Array

_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "?")
_NUMBER = re.compile(r"[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)(e[-+]?[0-9]+)?", re.IGNORECASE)
_WITH_A_COMMA = re.compile(r"[-+]?[0-9]+,[0-9]+(e[-+]?[0-9]+)?", re.IGNORECASE)
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")
# Also with grouping marks, a currency or a unit: 1,234.5, $12 and 70 kg.
_LIKE_A_NUMBER = re.compile(r"[^\w\s]{0,2} ?\d[\d.,' ]*(e[-+]?\d+)? ?[^\d\s]{0,4}", re.IGNORECASE)
_MOST_CATEGORIES = 200


@dataclass
class Column:
    """A number that was ever missing in training gets a second input, which is 1 where it is."""

    name: str
    categories: list[str] | None = None
    mean: float = 0.0
    std: float = 1.0
    has_gaps: bool = False

    @classmethod
    def of_numbers(cls, name: str, values: Array) -> Self:
        """These two take the training rows."""
        known = values[~np.isnan(values)] if not np.isnan(values).all() else np.zeros(1)
        has_gaps = bool(np.isnan(values).any())
        return cls(name, None, float(known.mean()), float(known.std()) or 1.0, has_gaps)

    @classmethod
    def of_categories(cls, name: str, cells: Array, where: str) -> Self:
        counts = Counter(cells.tolist())
        if len(counts) > min(_MOST_CATEGORIES, max(len(cells) / 2, 10)):
            raise UserError(
                f"{where}: has {len(counts):,} different texts, such as {cells[0]!r}, which is too "
                f"many for categories. Leave it out with data.ignore=[{name}]."
            )
        return cls(name, sorted(counts))

    def values(self, cells: Array, lines: Array, path: str) -> Array:
        """What an exported model is given: texts, or numbers with NaN where one is missing."""
        is_text = self.categories is not None
        return cells if is_text else numbers(cells, lines, f"{path}, column {self.name}")

    def encoded(self, values: Array) -> Array:
        """float32 [rows, width]. A category that training never saw is all zeros."""
        if self.categories is not None:
            return np.asarray(values[:, None] == np.array(self.categories, object), np.float32)
        is_missing = np.isnan(values)
        scaled = np.where(is_missing, 0, (values - self.mean) / self.std)
        return np.stack([scaled, is_missing][: 1 + self.has_gaps], axis=1).astype(np.float32)


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING


def holds_numbers(cells: Array) -> bool:
    """Also if some cells are no plain numbers, which `numbers` then refuses."""
    filled = [cell for cell in cells.tolist() if not is_missing(cell)]
    count = sum(bool(_LIKE_A_NUMBER.fullmatch(normalize("NFKC", cell))) for cell in filled)
    return count >= len(filled) / 2


def numbers(cells: Array, lines: Array, where: str) -> Array:
    """A decimal comma is read as a point, unless every comma could also mark thousands."""
    texts = [normalize("NFKC", cell).replace("\u2212", "-") for cell in cells.tolist()]
    with_commas = [text for text in texts if _WITH_A_COMMA.fullmatch(text)]
    if with_commas and all(map(_MAY_BE_THOUSANDS.fullmatch, with_commas)):
        raise UserError(
            f"{where}: the comma in {with_commas[0]} could mark decimals or thousands. Save the "
            "numbers without grouping, and with a decimal point."
        )
    with_points = [text for text in texts if "." in text]
    if with_commas and with_points:
        raise UserError(
            f"{where}: has both {with_commas[0]} and {with_points[0]}, so one of the marks may be "
            "for thousands. Save the numbers without grouping."
        )
    values = np.full(len(texts), np.nan)
    for row, text in enumerate(texts):
        if _NUMBER.fullmatch(text) or _WITH_A_COMMA.fullmatch(text):
            values[row] = float(text.replace(",", "."))
        elif not is_missing(text):
            raise UserError(
                f"{where}: holds numbers, but line {lines[row]} has {text!r}. Write plain numbers, "
                "without units or grouping, or list the column in data.categories."
            )
    return values
