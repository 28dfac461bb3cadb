"""Splits whose examples are drawn when they are asked for."""

import zlib
from collections.abc import Callable

import numpy as np

from normscope.interface import Array, Arrays, Split

EPOCH = 100_000  # Training never meets an example twice. This is what `trainer.epochs` counts in.


class DrawnSplit(Split):
    """Training draws from the step's seeds. Evaluation draws the same, whatever the run's seed."""

    def __init__(self, name: str, size: int, draw: Callable[[np.random.Generator], Arrays]) -> None:
        self._key, self._size, self._draw = zlib.crc32(name.encode()), size, draw

    def __len__(self) -> int:
        return self._size

    def generator(self, number: int) -> np.random.Generator:
        return np.random.default_rng([self._key, number])

    def load(self, indices: Array, seeds: Array | None) -> Arrays:
        numbers = indices if seeds is None else seeds
        examples = [self._draw(self.generator(number)) for number in numbers.tolist()]
        return {key: np.array([example[key] for example in examples]) for key in examples[0]}


def drawn_splits(draw: Callable[[np.random.Generator], Arrays], size: int) -> dict[str, DrawnSplit]:
    """`size` is that of the validation and of the test split."""
    sizes = {"train": EPOCH, "validation": size, "test": size}
    return {name: DrawnSplit(name, count, draw) for name, count in sizes.items()}
