"""The norms of a watched model's weights and of their updates."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from normscope.interface import Tensors
from normscope.measuring.aggregates import summarize
from normscope.measuring.measurer import Measurer
from normscope.measuring.summary import Summary
from normscope.runs import tags
from normscope.runtime.graphs import Graph


class WeightChanges:
    """`remember` copies the weights, and `measure` compares with the copy and drops it."""

    def __init__(self, measurer: Measurer) -> None:
        self._measurer = measurer
        self.before: Tensors = {}
        self._counts: dict[int, int] = {}  # Each optimizer's updates so far, by its id.
        self._step = 0
        self._traces: dict[Hashable, Graph] = {}  # By the names and ids of the variables.

    @property
    def has_copy(self) -> bool:
        return bool(self.before)

    def forget(self) -> None:
        self.before = {}

    def remember(
        self, step: int, weights: dict[str, keras.Variable], optimizers: Sequence[keras.Optimizer]
    ) -> None:
        self.before = _values(weights)
        self._step, self._counts = step, _counts(optimizers)

    def measure(
        self, step: int, weights: dict[str, keras.Variable], optimizers: Sequence[keras.Optimizer]
    ) -> Summary:
        """Updates are per update. If there was none since the copy, the copy stays for later."""
        if not weights:
            return Summary({}, {})
        updates = step - self._step
        if optimizers:
            made = [n - self._counts.get(key, 0) for key, n in _counts(optimizers).items()]
            updates = min(updates, max(made))
        before = {name: old for name, old in self.before.items() if updates and name in weights}
        key = tuple((name, id(weight)) for name, weight in weights.items())
        if key not in self._traces:
            self._traces[key] = Graph(partial(self._compared, weights))
        stacked, aggregates = self._traces[key](before)
        summary = summarize(aggregates)
        for names, values in stacked.items():
            for tag, value in zip(names, values.numpy().tolist(), strict=True):
                summary.scalars[tag] = value / updates if tag.startswith(tags.UPDATES) else value
        if updates:
            self.forget()
        return summary

    def _compared(self, weights: dict[str, keras.Variable], before: Tensors) -> tuple[Any, Any]:
        after = _values(weights)
        scalars, histograms = self._measurer.variables({}, after, before, after)
        # As one tensor, because fetching a tensor has a fixed cost. The key lists its tags.
        return {tuple(scalars): tf.stack(list(scalars.values()))}, histograms


def _values(weights: dict[str, keras.Variable]) -> Tensors:
    """TensorFlow copies a value only when the variable is next changed."""
    return {name: weight.value.value() for name, weight in weights.items()}


def _counts(optimizers: Sequence[keras.Optimizer]) -> dict[int, int]:
    return {id(optimizer): int(optimizer.iterations.numpy()) for optimizer in optimizers}
