"""The files of millions of views, held as arrays. A `Path` each would take gigabytes."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from normscope.data.folders import names_in, natural_key
from normscope.interface import Array

T = TypeVar("T")

_VIEW = re.compile(r"point_(\d{1,12})_view_(\d{1,6})(?:_domain_\w+)?\.(?:png|jpe?g|json|npy)", re.I)
VIEWS_OF_A_POINT = 10**6


class Listing(NamedTuple):
    """One domain's folder of one building."""

    keys: Array  # Sorted. A key is point * VIEWS_OF_A_POINT + view.
    names: Array  # As bytes.
    others: list[str]

    def only(self, keys: Array) -> "Listing":
        """With exactly these `keys`. A view without a file gets an empty name."""
        is_wanted = np.isin(self.keys, keys)
        names = np.zeros(len(keys), self.names.dtype)
        names[np.isin(keys, self.keys)] = self.names[is_wanted]
        return Listing(keys, names, [*self.others, *map(os.fsdecode, self.names[~is_wanted])])


def list_views(folder: Path) -> Listing:
    """Of several files of one view, the last in natural order counts."""
    found: dict[int, str] = {}
    others = []
    for name in names_in(folder) if folder.is_dir() else ():
        match = _VIEW.fullmatch(name)
        if not match:
            others.append(name)
            continue
        key = int(match[1]) * VIEWS_OF_A_POINT + int(match[2])
        if key in found:
            other, name = sorted([found[key], name], key=natural_key)
            others.append(other)
        found[key] = name
    keys = sorted(found)
    names = np.array([os.fsencode(found[key]) for key in keys], np.bytes_)
    return Listing(np.array(keys, np.int64), names, sorted(others))


class ByRow(Sequence[T]):
    """A list whose items are made when they are asked for."""

    def __init__(self, length: int, item: Callable[[int], T]) -> None:
        self._rows, self._item = range(length), item

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self._item(row) for row in self._rows[index]]
        return self._item(self._rows[index])
