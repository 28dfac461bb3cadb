"""Keeping a run's tags when its model is built anew, and Keras calls `dense` now `dense_2`."""

import re
from collections.abc import Mapping
from typing import TypeVar

import keras

from normscope.measuring.naming import named_layers
from normscope.runs.task import TaskDescription

T = TypeVar("T")


class Renaming:
    """From the layers' present names to those in `task`, if they are of the same kinds in turn."""

    def __init__(self, model: keras.Layer, task: TaskDescription) -> None:
        present = named_layers(model, numbering=True)
        stored = {path: layer.kind for path, layer in task.layers.items() if path != "model"}
        self._names: dict[str, str] = {}
        kinds = [type(layer).__name__ for layer in present.values()]
        if present.keys() != stored.keys() and kinds == list(stored.values()):
            pairs = zip(present, stored, strict=True)
            self._names = {new.rpartition("/")[2]: old.rpartition("/")[2] for new, old in pairs}
        # A name is a whole part of a tag, or begins one such as `dense_2_loss`.
        names = "|".join(map(re.escape, sorted(self._names, key=len, reverse=True)))
        self._pattern = re.compile(rf"(?<![^/])({names})(?=/|_[a-z]|$)")

    def __call__(self, name: str) -> str:
        """Of a layer, a variable or a loss term."""
        return self._pattern.sub(lambda m: self._names[m[0]], name) if self._names else name

    def tags(self, by_tag: Mapping[str, T]) -> dict[str, T]:
        parts = ((tag.partition("/"), value) for tag, value in by_tag.items())
        return {head + slash + self(name): value for (head, slash, name), value in parts}

    def task(self, task: TaskDescription) -> TaskDescription:
        for term in task.terms.values():
            term.layer = self(term.layer)
        task.terms = {self(name): term for name, term in task.terms.items()}
        task.layers = {self(path): layer for path, layer in task.layers.items()}
        task.output_layers = list(map(self, task.output_layers))
        return task
