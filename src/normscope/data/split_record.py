"""Which examples a run trained on and held out, so that none is later scored by mistake.

Readers pass their splits through `recorded` while a `SplitKeeper` is open.
"""

import json
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from normscope.data import accounting
from normscope.data.example_keys import ExampleKeys, distinct
from normscope.data.splitter import SPLITS, Splits, without_empty
from normscope.errors import UserError
from normscope.files import replacing
from normscope.interface import Array


@dataclass(frozen=True)
class SplitRecord:
    """The content of a run's splits.npz. It holds keys, and nothing of the examples themselves."""

    ids: dict[str, Array]  # By split.
    trained: Array  # The content and the groups that the weights have learnt from.
    columns: dict[str, Any]  # A table's columns that the keys are made from.

    @classmethod
    def read(cls, path: Path) -> Self | None:
        if not path.exists():
            return None
        try:
            with np.load(path) as stored:
                ids = {name: stored[name] for name in SPLITS if name in stored}
                return cls(ids, stored["trained"], json.loads(str(stored["columns"])))
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise UserError(f"{path} cannot be read: {error}. Put it back, or delete it.") from None

    @classmethod
    def joined(cls, records: Iterable[Self | None]) -> Self | None:
        """The first, with all that any of them was trained on."""
        found = [record for record in records if record]
        trained = [record.trained for record in found]
        return replace(found[0], trained=np.concatenate(trained)) if found else None

    def write(self, path: Path) -> None:
        arrays: dict[str, Any] = {**self.ids, "trained": self.trained}
        with replacing(path) as scratch, scratch.open("wb") as file:
            np.savez(file, columns=json.dumps(self.columns), **arrays)


@dataclass
class SplitKeeper:
    earlier: SplitRecord | None = None  # Of the run whose weights are used.
    restores: bool = False  # Whether the splits are to be that run's own.
    record: SplitRecord | None = None  # Of the data that was read, if its reader makes one.
    # By split, how many of the earlier run's examples are gone, and how many it has trained on.
    gone: dict[str, int] = field(default_factory=dict)
    seen: dict[str, int] = field(default_factory=dict)


_OPEN: ContextVar[SplitKeeper | None] = ContextVar("split_keeper", default=None)


@contextmanager
def keeping_splits(
    earlier: SplitRecord | None = None, *, restores: bool = False
) -> Iterator[SplitKeeper]:
    keeper = SplitKeeper(earlier, restores)
    token = _OPEN.set(keeper)
    try:
        yield keeper
    finally:
        _OPEN.reset(token)


def earlier_columns() -> dict[str, Any]:
    keeper = _OPEN.get()
    return keeper.earlier.columns if keeper and keeper.earlier else {}


def recorded(
    examples: ExampleKeys,
    splits: Mapping[str, Array],
    *,
    trained_split: str = "train",
    columns: Mapping[str, Any] | None = None,
) -> Splits:
    """The `splits`, made to agree with the earlier run's if there is one."""
    keeper, found = _OPEN.get(), without_empty(splits)
    if keeper is None:
        return found
    ids, earlier = examples.ids(), keeper.earlier
    if earlier:
        keeper.gone = {name: len(np.setdiff1d(own, ids)) for name, own in earlier.ids.items()}
    if earlier and keeper.restores:
        found = _restored(examples, ids, found, earlier)
    elif earlier and not _are_the_same(ids, found, earlier):
        found = _without_seen(examples, found, earlier, keeper, trained_split)
    rows = found.get(trained_split, np.zeros(0, int))
    is_rare = slice(None) if examples.is_common is None else ~examples.is_common[rows]
    trained = [examples.content[rows][is_rare]]
    trained += [] if examples.groups is None else [examples.groups[rows]]
    keeper.record = SplitRecord(
        {name: ids[rows] for name, rows in found.items()},
        distinct(np.concatenate([*trained, *([earlier.trained] if earlier else [])])),
        dict(columns or {}),
    )
    return found


def _are_the_same(ids: Array, splits: Splits, earlier: SplitRecord) -> bool:
    return splits.keys() == earlier.ids.keys() and all(
        np.array_equal(ids[rows], earlier.ids[name]) for name, rows in splits.items()
    )


def _restored(examples: ExampleKeys, ids: Array, splits: Splits, earlier: SplitRecord) -> Splits:
    own = {name: np.flatnonzero(np.isin(ids, stored)) for name, stored in earlier.ids.items()}
    new = np.setdiff1d(np.concatenate([*splits.values()]), np.concatenate([*own.values()]))
    names = map(examples.name, new.tolist())
    accounting.leave_out(examples.what, "in none of the run's own splits", names)
    return without_empty(own)


def _without_seen(
    examples: ExampleKeys,
    splits: Splits,
    earlier: SplitRecord,
    keeper: SplitKeeper,
    trained_split: str,
) -> Splits:
    is_seen = np.isin(examples.content, earlier.trained)
    if examples.is_common is not None:
        # Common inputs are in any data set. They are the run's only if all of its data is here.
        is_seen &= ~examples.is_common
        if not keeper.gone.get("train"):
            is_seen |= np.isin(examples.ids(), earlier.ids.get("train", ()))
    kinds = {"that the weights were trained on": is_seen}
    if examples.groups is not None:
        reason = f"whose {examples.group_name} the weights were trained on"
        kinds[reason] = np.isin(examples.groups, earlier.trained)
    kept = dict(splits)
    for name in splits.keys() - {"train", trained_split}:
        for reason, is_known in kinds.items():
            names = map(examples.name, kept[name][is_known[kept[name]]].tolist())
            accounting.leave_out(examples.what, f"of {name} {reason}", names)
            kept[name] = kept[name][~is_known[kept[name]]]
        keeper.seen[name] = len(splits[name]) - len(kept[name])
    return without_empty(kept)
