"""Plain splits: exact shares of a fixed set, by name or by position, whatever the content.

Public benchmarks, generated data and `data.plain_split` use these. Other data goes to `splitter`.
"""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from normscope.interface import Array

SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}


def held_out(groups: Iterable[str], fraction: float, purpose: str) -> set[str]:
    """Picks a share of the distinct groups, at least one, and all only if `fraction` is 1.

    The choice depends on the names alone, not on their order or the run's seed, so that runs with
    different seeds are scored on the same examples.
    """

    def rank(name: str) -> bytes:
        return hashlib.sha256(f"{purpose}/{name}".encode(errors="surrogateescape")).digest()

    ranked = sorted(set(groups), key=rank)
    count = max(round(fraction * len(ranked)), 1) if fraction else 0
    return set(ranked if fraction == 1 else ranked[: min(count, len(ranked) - 1)])


def split_by_group(
    groups: Sequence[str], validation: float, test: float, assigned: Mapping[str, str] | None = None
) -> dict[str, Array]:
    """Each split's positions in `groups`. A split that `assigned` lacks is carved from `train`."""
    splits = {group: (assigned or {}).get(group, "train") for group in groups}
    for name, fraction in (("test", test), ("validation", validation)):
        if name not in splits.values():
            training = [group for group, split in splits.items() if split == "train"]
            splits |= dict.fromkeys(held_out(training, fraction, name), name)
    named = np.array([splits[group] for group in groups])
    found = {name: np.flatnonzero(named == name) for name in ("train", "validation", "test")}
    return {name: rows for name, rows in found.items() if len(rows)}


def split_by_position(
    given: Mapping[str, Array], validation: float, test: float
) -> dict[str, Array]:
    """A split that is missing is taken from `train`, at random but the same for every seed."""
    splits = dict(given)
    for name, fraction in (("test", test), ("validation", validation)):
        if name not in splits and len(splits.get("train", ())) and fraction:
            train = splits["train"]
            order = np.random.default_rng(0).permutation(len(train))
            count = max(round(fraction * len(order)), 1)
            splits[name], splits["train"] = (train[np.sort(p)] for p in np.split(order, [count]))
    return splits


def split_named(name: str) -> str | None:
    """The split that a folder or list stands for, from names like `val` or `seg_train`."""
    found = {SPLIT_WORDS[w] for w in re.findall("[a-z]+", name.lower()) if w in SPLIT_WORDS}
    return found.pop() if len(found) == 1 else None
