"""Examples for training, validation and the test."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Data:
    x: Array
    y: Array
    x_validation: Array
    y_validation: Array
    x_test: Array
    y_test: Array

    @property
    def validation(self) -> tuple[Array, Array]:
        return self.x_validation, self.y_validation

    def with_inputs(self, change: Callable[[Array], Any]) -> Self:
        x, validation, test = map(change, (self.x, self.x_validation, self.x_test))
        return replace(self, x=x, x_validation=validation, x_test=test)

    def with_targets(self, change: Callable[[Array], Any]) -> Self:
        y, validation, test = map(change, (self.y, self.y_validation, self.y_test))
        return replace(self, y=y, y_validation=validation, y_test=test)

    def standardized(self) -> Self:
        """The inputs, by the columns of the training examples."""
        mean, deviation = self.x.mean(0), self.x.std(0)
        return self.with_inputs(lambda x: (x - mean) / np.where(deviation > 0, deviation, 1))

    def with_standard_targets(self) -> Self:
        return self.with_targets(lambda y: (y - self.y.mean(0)) / self.y.std(0))


def split(x: Array, y: Array, random: np.random.Generator | None, most: int | None = None) -> Data:
    """60%, 20% and 20% of at `most` so many examples. Without `random`, they keep their order."""
    rows = (random.permutation(len(x)) if random else np.arange(len(x)))[:most]
    parts = np.split(rows, [len(rows) * 3 // 5, len(rows) * 4 // 5])
    return Data(*(values[part] for part in parts for values in (x, y)))
