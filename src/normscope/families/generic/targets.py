"""What the targets are: classes, several labels at once, or amounts."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from normscope.data.folders import natural_key
from normscope.errors import UserError, some_of
from normscope.families.generic.class_values import (
    class_name,
    distinct,
    factorized,
    places_among,
    plain_task,
)
from normscope.families.generic.scales import scale_of
from normscope.interface import Array, Arrays

# In a batch. A task is `other` if only the model's own loss knows what its targets mean.
KEYS = {"classification": "label", "multilabel": "labels", "regression": "vector", "other": "y"}
_MOST_CLASSES = 100_000


@dataclass
class Target:
    """Of one output. A run stores it."""

    task: str
    shape: list[int]  # Of a prediction.
    classes: list[str] = field(default_factory=list)  # Empty if the targets are their numbers.
    is_renumbered: bool = False  # Whether the `classes` are numbers, such as -1 and 1.
    is_one_hot: bool = False  # Or a row of shares, whose largest is taken for the class.
    mean: list[float] = field(default_factory=list)  # Of amounts that are learnt standardised.
    std: list[float] = field(default_factory=list)
    # With these, the model's outputs are scaled up to the amounts, and their gradients by these
    # factors. Without, the amounts are scaled down.
    gradient_factors: list[float] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)  # The data's targets, if it is not all.
    ignored: int | None = None  # The label that stands for no label.
    spare_factors: list[float] = field(default_factory=list)  # In case a warm start scales it.
    is_column: bool = True  # False gives `y` as [rows], where a table has it as [rows, 1].
    keeps_given: bool = False  # Whether a batch also has the targets as they were given, as `y`.
    is_probability: bool = False  # Whether the loss takes the model's output for one.
    gives_probabilities: bool = (
        False  # By that, by its activation, or by a loss that aims at 0 and 1.
    )

    @classmethod
    def of(cls, values: Array, task: str | None, origin: str) -> Self:
        """From the targets alone. Raises if they leave the task open, and `task` does too."""
        values = squeezed(values)
        if values.dtype.kind == "U":
            if task not in (None, "classification"):
                raise UserError(
                    f"data.task is {task}, but {origin} holds text: {values.flat[0]}. Set "
                    "data.task=classification."
                )
            names = sorted(distinct(values).tolist(), key=natural_key)
            return cls("classification", [*values.shape[1:], len(names)], names)
        are_rows_of_flags = values.ndim > 1 and are_flags(values)
        is_one_hot = are_rows_of_flags and bool((values.sum(axis=-1) == 1).all())
        if task is None and not are_whole(values):
            task = "regression"
        elif task is None and values.ndim > 1:
            task = "multilabel" if are_rows_of_flags and not is_one_hot else "classification"
        elif not (task := task or plain_task(values)):
            raise UserError(
                f"{origin} holds {len(distinct(values)):,} different whole numbers from "
                f"{int(values.min())} to {int(values.max())}, which could be amounts or classes. "
                "Set data.task=regression for amounts, or data.task=classification for classes."
            )
        if task != "classification":
            return cls(task, list(values.shape[1:]) or [1])
        if is_one_hot:
            return cls(task, list(values.shape[1:]), is_one_hot=True)
        if values.ndim > 1 or are_flags(values) or not are_whole(values):
            return cls.of_class_numbers(values, origin)
        found = distinct(values)
        if found[0] == 0 and found[-1] == len(found) - 1:
            return cls(task, [len(found)])
        return cls(task, [len(found)], list(map(class_name, found.tolist())), is_renumbered=True)

    @classmethod
    def of_class_numbers(cls, values: Array, origin: str, ignored: int | None = None) -> Self:
        """Each number is its class's place in the output, whether or not all of those occur."""
        labels = values if ignored is None else np.where(values == ignored, 0, values)
        if not are_whole(labels) or labels.min() < 0 or labels.max() >= _MOST_CLASSES:
            raise UserError(
                f"{origin} runs from {values.min():g} to {values.max():g}, but classes should be "
                "whole numbers from 0. Number them so, or for amounts set data.task=regression."
            )
        classes = max(int(labels.max()) + 1, 2)
        return cls("classification", [*values.shape[1:], classes], ignored=ignored)

    @property
    def key(self) -> str:
        return KEYS[self.task]

    @property
    def names(self) -> list[str]:
        return self.classes or [str(number) for number in range(self.shape[-1])]

    def name_of(self, place: int) -> str:
        """Of the class at a place in the output, which may have units to spare."""
        if 0 <= place < len(self.classes):
            return self.classes[place]
        return f"unit {place}" if self.is_renumbered else str(place)

    def numbered_from_zero(self, most: int = _MOST_CLASSES) -> Self:
        """With a class for every number up to the highest, if those are at `most` so many."""
        if not self.is_renumbered or int(self.classes[0]) < 0 or int(self.classes[-1]) >= most:
            return self
        return replace(self, shape=[int(self.classes[-1]) + 1], classes=[], is_renumbered=False)

    def standardize_by(self, values: Array) -> None:
        self.mean, self.std = scale_of(values)

    def sizes(self) -> dict[str, Any]:
        """What a model and a loss are told of it."""
        sizes: dict[str, Any] = {"kind": self.key, "shape": self.shape}
        if self.mean:
            sizes["scale"] = [self.mean, self.std]
        if self.ignored is not None:
            sizes["ignored"] = self.ignored
        if self.is_renumbered:
            sizes["classes"] = self.classes
        flags = ("gradient_factors", "sources", "keeps_given", "is_probability")
        return sizes | {name: getattr(self, name) for name in flags if getattr(self, name)}

    def entries(self, values: Array, origin: str) -> Arrays:
        """As a batch holds them, by the kind of entry."""
        found = {} if self.task == "other" else {self.key: self.encoded(values, origin)}
        if self.keeps_given:
            values = values.astype(np.uint8) if values.dtype == bool else values
            values = values if self.is_column else values[:, 0]
            found["y"] = (
                values.astype(np.float32, copy=False) if values.dtype.kind == "f" else values
            )
        return found

    def encoded(self, values: Array, origin: str) -> Array:
        values = squeezed(values)
        if self.task == "classification":
            labels = self._labels(values, origin)
            labels = labels[..., 0] if labels.shape[1:] == (*self.shape[:-1], 1) else labels
            self._require_shape(labels, self.shape[:-1], origin)
            return labels
        values = values[:, None] if values.ndim == 1 else values
        self._require_shape(values, self.shape, origin)
        if self.task == "multilabel" and not 0 <= values.min() <= values.max() <= 1:
            raise UserError(f"{origin} should be from 0 to 1, since data.task is multilabel.")
        return np.asarray((values - self.mean) / self.std if self._is_scaled else values, "f4")

    def restored(self, amounts: Any) -> Any:
        """Undoes any standardising, of arrays and tensors alike."""
        std, mean = np.array([self.std, self.mean], np.float32)
        return amounts * std + mean if self._is_scaled else amounts

    @property
    def _is_scaled(self) -> bool:
        return bool(self.mean) and not self.gradient_factors

    def _labels(self, values: Array, origin: str) -> Array:
        if self.is_one_hot:
            return np.asarray(values.argmax(axis=-1), np.int32)
        if not self.classes and values.dtype.kind != "U":
            labels = values if self.ignored is None else np.where(values == self.ignored, 0, values)
            if are_whole(labels) and 0 <= labels.min() <= labels.max() < self.shape[-1]:
                return values.astype(np.int32)
        found, places = factorized(values)
        names = list(map(class_name, found.tolist()))
        numbers = dict(zip(names, places_among(self.names, names), strict=True))
        if unknown := [n for n in names if numbers[n] is None and n != str(self.ignored)]:
            raise UserError(
                f"{origin} has the classes {some_of(unknown)}, but the run knows only "
                f"{some_of(self.names)}."
            )
        return np.array([self.ignored if n is None else n for n in numbers.values()], "i4")[places]

    def _require_shape(self, values: Array, shape: list[int], origin: str) -> None:
        if list(values.shape[1:]) != shape:
            raise UserError(f"{origin} has rows of shape {list(values.shape[1:])}, not {shape}.")


def fits(kind: str, wanted: Sequence[int], found: Sequence[int]) -> bool:
    """Whether outputs of the `found` shape can be a prediction of the `wanted` one.

    Spare classes are allowed, and one unit may stand for two.
    """
    *places, width = wanted
    if kind != "label":
        return [size for size in found if size != 1] == [size for size in wanted if size != 1]
    is_one_unit = width == 2 and list(found) in (places, [*places, 1])
    return is_one_unit or (bool(found) and list(found[:-1]) == places and found[-1] >= width)


def are_whole(values: Array) -> bool:
    if values.dtype.kind != "f":
        return True
    return bool((values == np.round(values)).all() and np.isfinite(values).all())


def are_flags(values: Array) -> bool:
    return bool(((values == 0) | (values == 1)).all())


def squeezed(values: Array) -> Array:
    """A column of labels, [examples, 1], is as good as a list of them."""
    if values.dtype.kind in "SO":
        found, places = factorized(values.astype(bytes, copy=False))
        values = np.char.decode(found, "utf-8", "backslashreplace")[places]
    values = values.astype(np.uint8) if values.dtype == bool else values
    return values[:, 0] if values.shape[1:] == (1,) else values
