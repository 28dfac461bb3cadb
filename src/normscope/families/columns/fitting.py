"""From the user's entries to columns: first their kinds, and then what the training rows give."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from unicodedata import normalize

import numpy as np

from normscope.data.example_keys import distinct
from normscope.errors import Problems, UserError
from normscope.families.columns.cells import Cells
from normscope.families.columns.column import CYCLES, DAY, ZERO_DECIMALS, Column, Kind
from normscope.families.columns.kinds import are_constant, kind_of, plainly
from normscope.families.columns.settings import Entry, Settings
from normscope.families.columns.spellings import usual_spellings
from normscope.families.columns.texts import Texts
from normscope.families.columns.values import KINDS_WITH_VALUES, read_values
from normscope.families.columns.words import words_by_cell
from normscope.interface import Array

WIDEST_ONE_HOT, MOST_WORDS = 1000, 2000

_QUANTILES = 10
_FLOAT32_STEP = 1e-4  # The most, in deviations, by which float32 may round a number.


def fitted_columns(
    cells: Cells, entries: Mapping[str, Any], train: Array, plain: bool = False
) -> list[Column]:
    """Of columns that are all asked for. `train` has the training rows' places."""
    problems, columns = Problems(), []
    for name, given in entries.items():
        with problems.noting():
            entry = replace(Entry.of(cells, name, given), is_listed=True)
            entry = plainly(cells, entry) if plain else entry
            columns.append(fitted_column(cells, entry, kind_of(cells, entry), train))
    problems.refuse_if_any()
    return columns


def fitted_column(cells: Cells, entry: Entry, kind: Kind | Any, train: Array) -> Column:
    entry.require_use_of_keys(kind)
    settings, texts = entry.settings, cells[entry.source]
    of_ids = settings.model_dump(include={"separator", "embedding", "combiner"})
    column = Column(entry.name, entry.source, kind, settings.notation, **of_ids)
    if kind in KINDS_WITH_VALUES:
        reading = read_values(cells, entry.source, kind, settings.notation, entry)
        column.notation = reading.notation
        _fit_values(column, settings, reading.values[train])
    elif kind in ("category", "text"):
        column.categories = _vocabulary(column, entry, texts, train) or [""]
        column.ids = len(column.categories)
    elif settings.buckets:
        column.ids = settings.buckets
    else:
        raise UserError(
            f"{entry.key}.buckets is not set, but should be the number of ids, as in "
            f"{entry.override({'buckets': 100})}."
        )
    if column.ids > WIDEST_ONE_HOT and kind != "text" and not settings.embedding:
        raise UserError(
            f"{entry.key} has {column.ids:,} ids, too many for a one-hot vector. Give it a width, "
            f"as in {entry.override({'embedding': 16})}."
        )
    return column


def is_constant(column: Column, cells: Cells, train: Array) -> bool:
    """Whether all training rows give the model the same."""
    if column.kind in KINDS_WITH_VALUES:
        values = read_values(cells, column.source, column.kind, column.notation).values[train]
        return are_constant(values)
    return column.kind == "category" and column.ids == 1


def _vocabulary(column: Column, entry: Entry, texts: Texts, train: Array) -> list[str]:
    """Without an embedding, only the commonest fit."""
    settings = entry.settings
    if settings.categories:
        column.notation.exact = True
        named = [re.sub(ZERO_DECIMALS, r"\1", normalize("NFC", c)) for c in settings.categories]
        column.notation.missing = [g for g in column.notation.text_gaps if g not in ("", *named)]
        return list(dict.fromkeys(named))
    rows = np.bincount(texts.codes[train], minlength=len(texts.distinct))  # Of each distinct cell.
    counts = Counter[str]()
    if column.kind == "text":
        words, by_cell = words_by_cell(texts.distinct, column.notation.text_gaps)
        counts.update(dict(zip(words, (rows.astype(np.int32) @ by_cell).tolist(), strict=True)))
    else:
        spelled = Counter[str]()
        for text, count in zip(texts.distinct.tolist(), rows.tolist(), strict=True):
            spelled.update(dict.fromkeys(parts_of(column, text), count))
        for text, usual in usual_spellings(+spelled, entry).items():
            counts[usual] += spelled[text]
    most = None if settings.embedding else MOST_WORDS if column.kind == "text" else WIDEST_ONE_HOT
    return sorted(sorted(+counts, key=lambda text: (-counts[text], text))[:most])


def parts_of(column: Column, text: str) -> list[str]:
    """The categories in a cell. Each spelling of a gap is the one category ""."""
    parts = ["" if text in column.notation.text_gaps else text]
    if column.separator is not None:
        parts = [part.strip() for part in parts[0].split(column.separator) if part.strip()]
    return [re.sub(ZERO_DECIMALS, r"\1", part) for part in parts]


def _fit_values(column: Column, settings: Settings, values: Array) -> None:
    is_known = ~np.isnan(values)
    known = values[is_known] if is_known.any() else np.zeros(1)
    if column.kind == "buckets":
        shares = np.linspace(0, 1, (settings.buckets or _QUANTILES) + 1)[1:-1]
        column.boundaries = settings.boundaries or np.unique(np.quantile(known, shares)).tolist()
        column.ids = len(column.boundaries) + 1
        return
    column.has_gaps = not is_known.all()
    if column.kind == "boolean":
        column.fill = float(known.mean())
    elif settings.standardize:
        # Rounding gives a constant such as 0.1 a deviation of 1e-17.
        column.mean, column.std = float(known.mean()), float(known.std() if np.ptp(known) else 1)
        column.needs_float64 = bool(abs(known).max() * 2**-24 > _FLOAT32_STEP * column.std)
    if column.kind == "date":
        column.cycles = _cycles(known, bool(column.notation.has_days))


def _cycles(seconds: Array, has_days: bool) -> list[str]:
    """Those that the training rows go through, at steps that are shorter than the cycle."""
    if not has_days:
        return ["day"] if seconds.max() < DAY else []  # Longer times are durations.
    step = np.diff(distinct(seconds)).min(initial=np.inf)
    return [name for name, length in CYCLES.items() if step < 0.9 * length < np.ptp(seconds)]
