"""The values that occur among targets, and whether whole numbers are classes or amounts."""

import math
from collections.abc import Sequence

import numpy as np

from normscope.interface import Array

FEW, MANY = 10, 100  # Different values.


def plain_task(values: Array) -> str | None:
    """Of whole numbers, or None if they could be either. docs/own_model.md states the rules."""
    found, counts = np.unique(values, return_counts=True)
    low, high = int(found[0]), int(found[-1])
    span = high + 1 - min(low, 1)
    # So many of the numbers up to the highest would occur, if each were a class as likely as any.
    by_chance = -span * math.expm1(-values.size / span)
    are_numbered = low >= 0 and len(found) >= 0.95 * by_chance
    if len(found) <= 2 or high - low + 1 == len(found) <= FEW:
        return "classification"
    if len(found) > values.size / 2 or (len(found) > MANY and not are_numbered):
        return "regression"
    # Twice the variance that chance gives, and a deviation of a quarter besides.
    are_balanced = counts.var() <= 2 * counts.mean() + (counts.mean() / 4) ** 2
    if len(found) <= FEW or (are_numbered and are_balanced and low <= 1 and len(found) <= MANY):
        return "classification"
    return None


def distinct(values: Array) -> Array:
    """As `np.unique`, which takes a second to sort a million texts."""
    first = np.unique(values.flat[:1000])
    is_later = first[np.searchsorted(first[:-1], values)] != values
    return np.union1d(first, values[is_later])


def factorized(values: Array) -> tuple[Array, Array]:
    """The distinct values, and each value's place among them."""
    found = distinct(values)
    return found, np.searchsorted(found, values)


def class_name(value: str | float) -> str:
    return value if isinstance(value, str) else str(int(value) if value % 1 == 0 else value)


def places_among(classes: Sequence[str], names: Sequence[str]) -> list[int | None]:
    """3 and 3.0 are one class, unless the `classes` tell them apart."""
    places = {name: place for place, name in enumerate(classes)}
    if not places.keys() >= set(names):
        places = {_as_a_number(name): place for name, place in places.items()} | places
    return [places.get(name, places.get(_as_a_number(name))) for name in names]


def _as_a_number(name: str) -> str:
    whole, _, decimals = name.partition(".")
    return whole if whole.removeprefix("-").isdecimal() and not decimals.strip("0") else name
