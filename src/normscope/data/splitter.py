"""Dividing a user's examples into train, validation and test. docs/splits.md gives the rules."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from math import ceil
from typing import Any, NamedTuple, Self

import numpy as np

from normscope.data import accounting
from normscope.data.example_keys import ExampleKeys, mixed
from normscope.errors import UserError
from normscope.interface import Array

SPLITS = ("train", "validation", "test")
Splits = dict[str, Array]  # Each split's examples, by their places. No split is empty.


class Fold(NamedTuple):
    number: int
    folds: int


@dataclass(frozen=True)
class SplitOptions:
    """The keys of `data` that say what is held out."""

    validation_fraction: float
    test_fraction: float
    folds: int | None = None
    fold: int | None = None
    plain_split: bool = False  # The reader then divides by name or position, as a benchmark's does.

    def __post_init__(self) -> None:
        if self.folds is None and self.fold is not None:
            raise UserError("data.fold is set, but data.folds is not. Set it, as in data.folds=5.")
        if self.folds and (self.fold or 0) >= self.folds:
            raise UserError(f"data.fold is {self.fold}, but should be 0 to {self.folds - 1}.")
        if self.folds and self.plain_split:
            raise UserError("data.folds needs data.plain_split=false.")

    @classmethod
    def taken_from(cls, options: dict[str, Any]) -> Self:
        """Removes its keys from a reader's `options`."""
        return cls(**{f.name: options.pop(f.name) for f in fields(cls) if f.name in options})

    @property
    def fractions(self) -> tuple[float, float]:
        return self.validation_fraction, self.test_fraction

    def fraction_of(self, split: str) -> float:
        return self.test_fraction if split == "test" else self.validation_fraction

    def fold_among(self, missing: Sequence[str]) -> Fold | None:
        """The fold that takes the place of the first of the `missing` splits."""
        if not self.folds or self.test_fraction == 1:
            return None
        if not missing:
            raise UserError(
                "data.folds is set, but the data has its own validation and test splits. Make the "
                "validation examples training examples, or set data.folds=null."
            )
        return Fold(self.fold or 0, self.folds)


def divide(examples: ExampleKeys, given: Mapping[str, Array], options: SplitOptions) -> Splits:
    """Takes the splits that the user has not `given` from `train`. A fold is the first of those."""
    splits = _without_shared(examples, given)
    missing = [name for name in ("test", "validation") if name not in splits]
    fold = options.fold_among(missing) if "train" in splits else None
    for name in missing:
        train, fraction = splits.get("train"), options.fraction_of(name)
        if train is None or not (fraction or fold):
            continue
        if fraction == 1:
            kept, held = train[:0], train
        elif examples.times is not None:
            kept, held = _by_time(examples, examples.times, train, fraction, fold)
        else:
            units = _units(examples)
            classes = None if examples.classes is None else examples.classes[train]
            is_held = held_out(units[train], classes, name, fraction, fold)
            kept, held = train[~is_held], train[is_held]
            if not len(held) and examples.groups is not None:
                raise UserError(
                    f"The training data has only one {examples.group_name}, so none can be held "
                    f"out for {name}. Set data.{name}_fraction=0, or another data.group."
                )
        splits = without_empty(splits | {"train": kept, name: held})
        fold = None
    return _without_shared(examples, splits)


def held_out(
    keys: Array,
    classes: Array | None,
    split: str,
    fraction: float,
    fold: Fold | None = None,
) -> Array:
    """Whether each example goes to `split`. The examples with one key are a unit, and go together.

    A `fold` replaces the `fraction`.
    """
    classes = np.zeros(len(keys)) if classes is None else classes
    units, unit_of = np.unique(mixed(keys, split), return_inverse=True)
    strata = _rarest_class_of_units(unit_of, classes, len(units))
    if fold:
        return (_folds(strata, fold.folds) == fold.number)[unit_of]
    draws = units / 2.0**64  # From 0 to 1, and in increasing order.
    is_held = np.zeros(len(units), bool)
    for members in _members(strata):
        share = fraction * len(members)
        count = int(np.searchsorted(draws[members], fraction))
        # Only in a small class can chance give none, or more than twice the share.
        count = min(max(count, share >= 0.5), ceil(2 * share), len(members) - 1)
        is_held[members[:count]] = True
    if len(units) > 1 and not is_held.any():
        is_held[np.bincount(strata)[strata].argmax()] = True  # Of the largest class.
    return is_held[unit_of]


def without_empty(splits: Mapping[str, Array]) -> Splits:
    return {name: splits[name] for name in SPLITS if len(splits.get(name, ()))}


def _units(examples: ExampleKeys) -> Array:
    """Keys that the examples share which must go to one split."""
    if examples.groups is not None:
        return examples.groups
    return examples.unless_common(
        examples.content if examples.drawn_by is None else examples.drawn_by
    )


def _rarest_class_of_units(unit_of: Array, classes: Array, count: int) -> Array:
    """As numbers from 0, with the rarest class first."""
    _, class_of, sizes = np.unique(classes, return_inverse=True, return_counts=True)
    rank = np.argsort(np.argsort(sizes, kind="stable"))
    strata = np.full(count, len(sizes))
    np.minimum.at(strata, unit_of, rank[class_of])
    return strata


def _members(strata: Array) -> list[Array]:
    order = np.argsort(strata, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(strata[order])) + 1)


def _folds(strata: Array, folds: int) -> Array:
    """Each unit's fold. A class is cut into equal parts, so a new unit moves those at a cut."""
    if len(strata) < folds:
        raise UserError(
            f"data.folds is {folds}, but only {len(strata)} examples or groups can be held out."
        )
    fold_of = np.empty(len(strata), int)
    is_small = np.bincount(strata)[strata] < folds
    # These are dealt out in turn, so that training never loses all of a class that has two.
    small = np.flatnonzero(is_small)[np.argsort(strata[is_small], kind="stable")]
    fold_of[small] = np.arange(len(small)) % folds
    for members in _members(strata):
        if len(members) >= folds:
            fold_of[members] = np.arange(len(members)) * folds // len(members)
    return fold_of


def _by_time(
    examples: ExampleKeys, times: Array, rows: Array, fraction: float, fold: Fold | None
) -> tuple[Array, Array]:
    """The earlier `rows` and the later ones. Folds follow each other, after a first period."""
    start, end = 1 - fraction, 1.0
    if fold:
        start, end = (fold.number + 1) / (fold.folds + 1), (fold.number + 2) / (fold.folds + 1)
    own = times[rows]
    ordered = np.append(np.sort(own), np.inf)
    second = ordered[np.searchsorted(ordered, ordered[0], "right")]
    first_held = max(ordered[min(round(start * len(own)), len(own) - 1)], second)
    after = ordered[round(end * len(own))]
    early, late = rows[own < first_held], rows[(own >= first_held) & (own < after)]
    if not len(late):
        raise UserError(
            f"data.order_by has {len(np.unique(own))} different times, too few to hold out a "
            "later period. Set data.order_by=null, or use fewer splits."
        )
    _leave_out(examples, "that are later than the fold", rows[own >= after])
    if examples.groups is None:
        return early, late

    # Scored examples must be both later and of other groups. The groups that cost the fewest
    # earlier examples are held out, as long as no more of those are lost than are gained.
    groups, group_of = np.unique(examples.groups, return_inverse=True)
    costs = np.bincount(group_of[early], minlength=len(groups))
    candidates = np.unique(group_of[late])
    candidates = candidates[np.argsort(costs[candidates], kind="stable")]
    most_lost = min(len(late), len(early) // 3)
    count = max(np.searchsorted(costs[candidates].cumsum(), most_lost, "right"), 1)
    is_held = np.isin(group_of, candidates[:count])
    lost = np.concatenate([early[is_held[early]], late[~is_held[late]]])
    _leave_out(examples, f"whose time and {examples.group_name} belong to different splits", lost)
    return early[~is_held[early]], late[is_held[late]]


def _without_shared(examples: ExampleKeys, given: Mapping[str, Array]) -> Splits:
    """What two splits share stays in the one that is scored last."""
    splits = without_empty(given)
    copies = examples.content
    if examples.times is not None and examples.targets is not None:
        copies = copies + examples.targets  # The same inputs may well recur, with another outcome.
    kinds = [
        (examples.unless_common(copies), examples.content_name),
        (examples.groups, examples.group_name),
    ]
    for name, other in (("validation", "test"), ("train", "test"), ("train", "validation")):
        for keys, kind in kinds:
            if keys is None or name not in splits or other not in splits:
                continue
            is_shared = np.isin(keys[splits[name]], keys[splits[other]])
            if name == "train" and is_shared.all():
                way = "data.group=null" if keys is examples.groups else "data.plain_split=true"
                raise UserError(
                    f"All {examples.what} of the training split have the same {kind} as one of the "
                    f"{other} split, so its scores would mean nothing. Give other splits, or "
                    f"accept these with {way}."
                )
            reason = f"of {name} with the same {kind} as one of {other}"
            _leave_out(examples, reason, splits[name][is_shared])
            splits[name] = splits[name][~is_shared]
    return without_empty(splits)


def _leave_out(examples: ExampleKeys, reason: str, rows: Array) -> None:
    accounting.leave_out(examples.what, reason, map(examples.name, rows.tolist()))
