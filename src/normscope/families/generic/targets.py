"""What the targets are: classes, several labels at once, or amounts."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from normscope.data.folders import natural_key
from normscope.errors import UserError, some_of
from normscope.interface import Array

KEYS = {"classification": "label", "multilabel": "labels", "regression": "vector"}  # In a batch.
_MOST_CLASSES = 100_000


@dataclass
class Target:
    task: str
    shape: list[int]  # Of a prediction.
    classes: list[str] = field(default_factory=list)  # Empty if the targets are their numbers.
    is_one_hot: bool = False
    mean: list[float] = field(default_factory=list)  # Of amounts that are standardised.
    std: list[float] = field(default_factory=list)

    @classmethod
    def of(cls, parts: Sequence[Array], task: str | None, origin: str) -> Self:
        """`parts` are the targets of the splits. Whole numbers are classes, unless `task` says."""
        values = np.concatenate([_squeezed(part) for part in parts])
        if values.dtype.kind == "U":
            if task not in (None, "classification"):
                raise UserError(f"data.task is {task}, but {origin} holds text: {values.flat[0]}.")
            names = sorted(np.unique(values).tolist(), key=natural_key)
            return cls("classification", [*values.shape[1:], len(names)], names)
        is_whole = values.dtype.kind != "f" or bool((values == np.round(values)).all())
        are_flags = values.ndim > 1 and bool(np.isin(values, (0, 1)).all())
        is_one_hot = are_flags and bool((values.sum(axis=-1) == 1).all())
        is_inferred = task is None
        if task is None:
            task = "multilabel" if are_flags and not is_one_hot else "classification"
            task = task if is_whole else "regression"
        if task != "classification":
            return cls(task, list(values.shape[1:]) or [1])
        if is_one_hot:
            return cls(task, list(values.shape[1:]), is_one_hot=True)
        if not is_whole or values.min() < 0 or values.max() >= _MOST_CLASSES:
            raise UserError(
                f"{origin} runs from {values.min():g} to {values.max():g}, but classes should be "
                "whole numbers from 0. Number them so, or for amounts set data.task=regression."
            )
        classes, found = max(int(values.max()) + 1, 2), len(np.unique(values))
        if is_inferred and values.ndim == 1 and classes > max(100, 4 * found):
            raise UserError(
                f"{origin} holds whole numbers up to {classes - 1:,}, but only {found:,} different "
                "ones. Set data.task=regression for amounts, or data.task=classification."
            )
        return cls(task, [*values.shape[1:], classes])

    @property
    def key(self) -> str:
        return KEYS[self.task]

    @property
    def names(self) -> list[str]:
        return self.classes or [str(number) for number in range(self.shape[-1])]

    def standardize_by(self, values: Array) -> None:
        rows = values.reshape(-1, self.shape[-1]).astype(float)
        self.mean = rows.mean(axis=0).tolist()
        self.std = np.where(rows.std(axis=0) > 0, rows.std(axis=0), 1).tolist()

    def encoded(self, values: Array, origin: str) -> Array:
        """As a batch holds them."""
        values = _squeezed(values)
        if self.task == "classification":
            labels = self._labels(values, origin)
            self._require_shape(labels, self.shape[:-1], origin)
            return labels
        values = values[:, None] if values.ndim == 1 else values
        self._require_shape(values, self.shape, origin)
        if self.task == "multilabel" and not 0 <= values.min() <= values.max() <= 1:
            raise UserError(f"{origin} should be from 0 to 1, since data.task is multilabel.")
        return np.asarray((values - self.mean) / self.std if self.mean else values, np.float32)

    def restored(self, amounts: Any) -> Any:
        """Undoes any standardising, of arrays and tensors alike."""
        std, mean = np.array([self.std, self.mean], np.float32)
        return amounts * std + mean if self.mean else amounts

    def _labels(self, values: Array, origin: str) -> Array:
        if self.is_one_hot:
            return np.asarray(values.argmax(axis=-1), np.int32)
        if self.classes:
            found, places = np.unique(values.astype(str), return_inverse=True)
            numbers = {name: number for number, name in enumerate(self.classes)}
            unknown = [name for name in found.tolist() if name not in numbers]
            if not unknown:
                return np.array([numbers[n] for n in found], np.int32)[places].reshape(values.shape)
        else:
            unknown = np.setdiff1d(values, np.arange(self.shape[-1])).astype(str).tolist()
        if unknown:
            raise UserError(
                f"{origin} has the classes {some_of(unknown)}, but the run knows only "
                f"{some_of(self.names)}."
            )
        return values.astype(np.int32)

    def _require_shape(self, values: Array, shape: list[int], origin: str) -> None:
        if list(values.shape[1:]) != shape:
            raise UserError(f"{origin} has rows of shape {list(values.shape[1:])}, not {shape}.")


def _squeezed(values: Array) -> Array:
    """A column of labels, [examples, 1], is as good as a list of them."""
    values = values.astype(str) if values.dtype.kind in "SO" else values
    values = values.astype(np.uint8) if values.dtype == bool else values
    return values[:, 0] if values.shape[1:] == (1,) else values
