"""Telling the columns that only say which row it is, or whose, from those that describe it."""

import re
from collections.abc import Sequence

import numpy as np

from normscope.data.example_keys import distinct, mixed
from normscope.families.columns.cell_keys import cell_keys
from normscope.families.columns.cells import Cells
from normscope.families.columns.dates import possible_readings
from normscope.families.columns.notation import Notation
from normscope.families.columns.numbers import may_hold_numbers, read_numbers
from normscope.families.columns.texts import Texts
from normscope.interface import Array

_INDIVIDUAL = re.compile(
    r"(patient|subject|participant|person|user|customer|client|student|speaker|author|writer"
    r"|household|donor|animal|mouse|specimen)_?(u?id|no|nr|num|number|name|code|key)?\.?"
)
_IDENTIFIER = re.compile(
    r"(^|[_.])(id|uid|uuid|guid|identifier)($|[_.])"
    r"|(passenger|record|row|sample|case|item|product|order|store|session|device|image|group)id$"
)
_ROW_NUMBER = re.compile(r"index|idx|row|row_?(no|nr|num|number)|no\.?|nr\.?|s\.?_?no\.?")
_FRACTION = r"[-+]?\d*[.,]\d*[1-9]\d*"
_FEWEST_INDIVIDUALS, _FEWEST_NAMED, _FEWEST_VALUES = 3, 10, 20
_SHARE_OF_SLIPS = 0.01  # The cells of a counter that may be empty or mistyped.
_ENOUGH_ROWS, _MOST_OTHERS = 100_000, 100  # Of a larger table, a part tells as much.
_PAIRS = 500  # Of rows with one value, by which to judge whether such rows are alike.
_ALIKE = 0.25  # Their distance, as a share of that between any two rows.


def is_named_as_an_individual(name: str) -> bool:
    return bool(_INDIVIDUAL.fullmatch(name))


def is_named_as_an_identifier(name: str) -> bool:
    return bool(_IDENTIFIER.search(name) or _INDIVIDUAL.fullmatch(name))


def is_a_counter(cells: Cells, name: str, rows: Array) -> bool:
    """It has another value in each of the `rows`, and its name or steps say that it only counts."""
    texts = cells[name]
    if len(rows) < _FEWEST_NAMED or _has_fractions(texts):
        return False
    is_distinct = len(distinct(cell_keys(cells, name)[rows])) == len(rows)
    if is_distinct and is_named_as_an_identifier(name):
        return True
    if not may_hold_numbers(texts):
        return False
    numbers = read_numbers(texts, Notation(unit="")).values[rows]
    if np.isnan(numbers).mean() > _SHARE_OF_SLIPS:
        return False
    numbers = numbers[~np.isnan(numbers)]
    steps = np.diff(numbers)
    has_one_step = np.median(steps) != 0 and np.mean(steps == np.median(steps)) >= 0.9
    if _ROW_NUMBER.fullmatch(name):  # It starts again where tables were joined.
        return is_distinct or bool(has_one_step)
    if not is_distinct or len(rows) < _FEWEST_VALUES:
        return False
    is_sorted = (steps > 0).all() or (steps < 0).all()
    has_few_gaps = np.ptp(numbers) < 2 * len(rows)
    return bool(has_one_step or (has_few_gaps and (is_sorted or numbers.min() in (0, 1))))


def repeating_identifier(
    cells: Cells, names: Sequence[str], rows: Array, targets: Sequence[str]
) -> str | None:
    """The one of `names` that tells whose each of the `rows` is."""
    found, shuffled = {}, rows[np.argsort(mixed(rows.astype(np.uint64), "pairs"))]
    for name in names:
        texts = cells[name]
        if _has_fractions(texts):
            continue
        filled = shuffled[~texts.is_missing[shuffled]]
        count = len(distinct(cell_keys(cells, name)[filled]))
        if count == len(filled):
            continue
        is_named = is_named_as_an_identifier(name)
        is_numbered = _INDIVIDUAL.fullmatch(name) and re.search(r"\d", texts[filled.min()])
        if is_named and count >= (_FEWEST_INDIVIDUALS if is_numbered else _FEWEST_VALUES):
            found[name] = count
        elif count >= (_FEWEST_NAMED if is_named else _FEWEST_VALUES):
            others = [other for other in names if other != name][:: len(names) // _MOST_OTHERS + 1]
            some = filled[: max(_ENOUGH_ROWS, 10 * count)]  # Each value still recurs among these.
            if _gives_away(cells, name, some, others, targets) and not _holds_dates(texts):
                found[name] = count
    if not found:
        return None

    def rank(name: str) -> tuple[bool, bool, int]:
        return bool(_INDIVIDUAL.fullmatch(name)), is_named_as_an_identifier(name), found[name]

    # A scan's slices share their patient, so the patient is the group.
    first = max(found, key=rank)
    wider = [
        name
        for name, count in found.items()
        if rank(name)[:2] == rank(first)[:2] and count >= _FEWEST_VALUES
        if len(distinct(cell_keys(cells, name) + cell_keys(cells, first))) == found[first]
    ]
    return min(wider, key=found.__getitem__, default=first)


def _has_fractions(texts: Texts) -> bool:
    numbers = texts.plain_numbers
    found = texts.distinct.matches(_FRACTION) if numbers is None else np.floor(numbers) < numbers
    return bool(found.any())


def _holds_dates(texts: Texts) -> bool:
    return any(np.isfinite(times).mean() > 0.5 for times in possible_readings(texts).values())


def _gives_away(
    cells: Cells, name: str, shuffled: Array, inputs: Sequence[str], targets: Sequence[str]
) -> bool:
    """Whether rows with one value have the same target, or are alike in half of their inputs."""
    keys = cell_keys(cells, name)
    ordered = shuffled[np.argsort(keys[shuffled], kind="stable")]
    pairs = np.stack([ordered[:-1], ordered[1:]])[:, keys[ordered[:-1]] == keys[ordered[1:]]]
    if pairs.shape[1] < len(shuffled) / 3:  # Such as names, of which a few happen to recur.
        return False
    pairs = pairs[:, :: pairs.shape[1] // _PAIRS + 1]
    any_two = np.stack([pairs[0], np.resize(shuffled, pairs.shape[1])])

    def closeness(other: str) -> float:
        rows, numbers = np.stack([pairs, any_two]), cells[other].plain_numbers
        if numbers is None:
            distances = np.diff(cell_keys(cells, other)[rows], axis=1)[:, 0] != 0
        else:
            distances = np.nan_to_num(abs(np.diff(numbers[rows], axis=1)))[:, 0]
        own, usual = distances.mean(axis=1)
        # A column that hardly ever varies is the same in a pair by chance.
        return float(own / usual) if np.count_nonzero(distances[1]) >= _FEWEST_NAMED else 1.0

    if targets and all(closeness(target) == 0 for target in targets):
        return True
    return sum(closeness(other) < _ALIKE for other in inputs) >= max(len(inputs) / 2, 2)
