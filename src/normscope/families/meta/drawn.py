"""Splits whose examples are drawn when they are asked for."""

import zlib
from collections.abc import Callable

import numpy as np

from normscope.data.batches import stacked
from normscope.interface import Array, Arrays, Split

_EPOCH = 100_000  # Training never meets an example twice. This is what `trainer.epochs` counts in.


class DrawnSplit(Split):
    """Training draws from the step's seeds. Evaluation draws the same, whatever the run's seed.

    `size` is that of a validation or test split.
    """

    is_drawn = True

    def __init__(self, name: str, size: int, draw: Callable[[np.random.Generator], Arrays]) -> None:
        self._key, self._draw = zlib.crc32(name.encode()), draw
        self._size = _EPOCH if name == "train" else size

    def __len__(self) -> int:
        return self._size

    def generator(self, number: int) -> np.random.Generator:
        return np.random.default_rng([self._key, number])

    def load(self, indices: Array, seeds: Array | None) -> Arrays:
        numbers = indices if seeds is None else seeds
        return stacked([self._draw(self.generator(number)) for number in numbers.tolist()])


def drawn_splits(draw: Callable[[np.random.Generator], Arrays], size: int) -> dict[str, DrawnSplit]:
    return {name: DrawnSplit(name, size, draw) for name in ("train", "validation", "test")}
