"""A column's kind, from all of its cells. docs/columns.md states these rules."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from normscope.families.columns.cells import Cells
from normscope.families.columns.dates import read_dates
from normscope.families.columns.notation import Notation, Reading
from normscope.families.columns.numbers import holds_booleans, may_hold_numbers, read_numbers
from normscope.families.columns.settings import Entry
from normscope.families.columns.texts import Texts, once_per_column
from normscope.interface import Array

LEFT_OUT = ("constant", "identifier")
WITHOUT_SPACES = r"[\p{Han}\p{Hiragana}\p{Katakana}]"  # Each of these signs counts as a word.

_FEW = 10  # So many different values can always be categories.
_SENTENCE, _FEW_SENTENCES = 4, 50  # Words in a cell, and different cells.


def kind_of(cells: Cells, entry: Entry) -> str:
    """The kind that is set, or that the other settings imply, or else that of the cells."""
    settings, texts = entry.settings, cells[entry.source]
    if settings.kind:
        return settings.kind
    if settings.boundaries:
        return "buckets"
    if settings.separator or settings.categories or settings.exact:
        return "hash" if settings.buckets else "category"
    if settings.given & {"standardize", "decimal"} and not settings.buckets:
        return "number"
    if settings.day_first is not None:
        return "date"
    kind = _kind_of_cells(texts, settings.notation)
    if settings.buckets:
        return "buckets" if kind == "number" else "hash"
    if settings.embedding:
        return "text" if kind == "text" else "category"
    if entry.is_listed and kind in LEFT_OUT:
        return plain_kind(texts)
    return kind


def plainly(cells: Cells, entry: Entry) -> Entry:
    """For `data.plain_columns`: a number or a category, unless the user has chosen otherwise."""
    if entry.source not in cells.columns:
        return entry
    kind = kind_of(cells, entry) if entry.settings.given else plain_kind(cells[entry.source])
    kind = entry.settings.kind or ("category" if kind == "text" else kind)
    usual: dict[str, Any] = {}
    if kind in ("number", "buckets"):
        usual = {"decimal": "comma" if cells[entry.source].matches(".*,.*").any() else "point"}
    elif kind == "category":
        usual = {"missing": [], "exact": True}
    changes = {key: value for key, value in usual.items() if key not in entry.settings.given}
    return replace(entry, settings=entry.settings.model_copy(update={"kind": kind, **changes}))


def plain_kind(texts: Texts) -> str:
    return "category" if texts.plain_numbers is None else "number"


def _kind_of_cells(texts: Texts, notation: Notation) -> str:
    strict = notation if notation.missing != "any" else Notation()
    has_powers = texts.sample().matches(r".*\d[¹²³⁰⁴-⁹].*").any()  # 10³ would be read as 103.
    if may_hold_numbers(texts) and not has_powers:
        numbers = read_numbers(texts, strict)
        if not numbers.is_stray.any():
            return "constant" if are_constant(numbers.values) else _kind_of_numbers(texts, numbers)
        if _holds_values(texts, numbers) or _has_mixed_units(texts, numbers):
            return "number"
    if texts.distinct.is_in(strict.text_gaps).all() or len(texts.distinct) == 1:
        return "constant"
    if holds_booleans(texts, strict):
        return "boolean"
    if _holds_values(texts, read_dates(texts, strict)):
        return "date"
    if has_sentences(texts) or (differs_by_row(texts) and _words_in_a_cell(texts) >= 2):
        return "text"
    return "identifier" if differs_by_row(texts) else "category"


def differs_by_row(texts: Texts) -> bool:
    return len(texts.distinct) > max(_FEW, len(texts) / 2)


def has_sentences(texts: Texts) -> bool:
    return len(texts.distinct) > _FEW_SENTENCES and _words_in_a_cell(texts) >= _SENTENCE


@once_per_column
def _words_in_a_cell(texts: Texts) -> float:
    """On average, over some thousands of the different cells."""
    some = texts.distinct.sample()
    return 1 + pc.mean(pc.count_substring_regex(some.cells, rf"\s+|{WITHOUT_SPACES}")).as_py()


def _kind_of_numbers(texts: Texts, numbers: Reading) -> str:
    """A few values that end in letters, such as 1Story and 2Story, are names."""
    are_few = numbers.notation.unit and len(texts.distinct) <= _FEW
    are_names = are_few and (texts.matches(r".*\pL") & ~texts.is_missing).any()
    return "category" if are_names else "number"


def are_constant(values: Array) -> bool:
    """One value beside gaps is no constant, since the gaps tell rows apart."""
    return bool(np.isnan(values).all() or (values == values[0]).all())


def _holds_values(texts: Texts, reading: Reading) -> bool:
    """Also if it has strays, which are then refused: a tenth of its different cells, or two."""
    strays, values = reading.is_stray, ~np.isnan(reading.values)
    if not (values.any() and strays.any()):
        return bool(values.any())
    different = [np.count_nonzero(np.bincount(texts.codes[own])) for own in (strays, values)]
    are_slips = strays.sum() <= min(2, values.sum() / _FEW)
    return bool(are_slips or different[0] * _FEW < sum(different))


def _has_mixed_units(texts: Texts, reading: Reading) -> bool:
    """Such as 70 kg and 154 lb. More units, as in the seats 12A to 12F, make codes."""
    filled = np.count_nonzero(reading.is_stray | ~np.isnan(reading.values))
    is_usual = bool(np.count_nonzero(~np.isnan(reading.values)) >= filled / 3)
    return 2 <= reading.units <= 3 and is_usual and len(texts.distinct) > 2 * _FEW
