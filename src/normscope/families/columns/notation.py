"""How a column spells its values, and what reading it has found."""

import re
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from normscope.families.columns.texts import GAPS, Texts
from normscope.interface import Array

Meaning = Literal["decimal", "thousands", "unclear"]


@dataclass
class Notation:
    """It settles what a file's own cells leave open. A run stores that of its training table."""

    marks: dict[str, Meaning] = field(default_factory=dict)  # Of "." and ",", as in 1.250.
    unit: str | None = None  # Or currency. "" is none, and None any that all cells share.
    day_first: bool | None = None
    has_days: bool | None = None  # False is for times alone, such as 17:45.
    exact: bool = False  # Whether `Right` and `right.` are two categories.
    missing: list[str] | Literal["any"] | None = None  # The user's spellings of a gap.

    @property
    def missing_numbers(self) -> list[float]:
        """Such as -999, which is also written -999.0."""
        texts = self.missing if isinstance(self.missing, list) else []
        return [float(text) for text in texts if re.fullmatch(r"-?\d+\.?\d*", text)]

    @property
    def text_gaps(self) -> list[str]:
        """Among texts, the user's spellings replace the usual ones."""
        return ["", *self.missing] if isinstance(self.missing, list) else list(GAPS)


@dataclass
class Reading:
    """A column read as numbers, booleans or dates."""

    values: Array  # float64, with NaN for a gap or a stray.
    is_stray: Array  # The cells that are neither a value nor a gap.
    notation: Notation  # As it was found.
    unclear: str | None = None  # A cell that could be read in two ways.
    units: int = 0  # How many different ones the cells have.

    @classmethod
    def of(cls, texts: Texts, values: Array, notation: Notation) -> "Reading":
        is_gap = texts.is_missing
        if isinstance(notation.missing, list):
            is_gap = (
                is_gap | texts.is_in(notation.missing) | np.isin(values, notation.missing_numbers)
            )
            values = np.where(is_gap, np.nan, values)
        is_stray = np.isnan(values) & ~is_gap & (notation.missing != "any")
        return cls(values, is_stray, notation)

    @property
    def is_clean(self) -> bool:
        return not (self.is_stray.any() or self.unclear)
