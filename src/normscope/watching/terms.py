"""The terms of a watched step: their names, their values, and whose targets are sampled."""

import threading
from collections import Counter, defaultdict
from typing import Any, Literal

import keras
import numpy as np
import tensorflow as tf

from normscope.interface import Array, Tensors
from normscope.internals.tensorflow import current_graph, tapes_paused
from normscope.measuring.output_tracker import Output
from normscope.watching.accumulator import Means
from normscope.watching.sampled_batches import Counts, SampledBatches

Origin = Literal["declared", "seen", "declared without a loss"]
"""How a term is known. Each of these gives way to those before it."""


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.graph: Any = None
        self.names: Counter[str] = Counter()  # Of the terms so far in this step.


class Terms:
    """The values of a traced step go to `traced`, which its owner reads."""

    def __init__(self, batches: SampledBatches, traced: Means) -> None:
        self._batches, self._thread = batches, _ThreadState()
        self._traced = traced
        self._eager: dict[str, list[float]] = defaultdict(list)  # Far cheaper than an op.
        self._layers: dict[Origin, set[str | None]] = defaultdict(set)

    def new_name(self, name: str) -> str:
        if self._thread.graph is not current_graph():  # The same step may be traced again.
            self._thread.graph = current_graph()
            self._thread.names.clear()
        self._thread.names[name] += 1
        count = self._thread.names[name]
        return name if count == 1 else f"{name}_{count - 1}"

    def end_step(self) -> None:
        self._thread.names.clear()

    def add(self, tag: str, value: Any, times: int = 1) -> None:
        """Adds the mean of `value`, at every step."""
        if tf.executing_eagerly():
            with np.errstate(all="ignore"):
                self._eager[tag].append(times * float(np.asarray(value, np.float32).mean()))
            return
        with tapes_paused():
            mean = tf.cast(value, tf.float32)
            if mean.shape.rank != 0:
                mean = tf.reduce_mean(mean)
            self._traced.add({tag: mean if times == 1 else times * mean})

    def read(self) -> dict[str, float]:
        """The means of the eager steps since the last call."""
        eager, self._eager = self._eager, defaultdict(list)
        return {tag: sum(some) / len(some) for tag, some in eager.items()}

    def keep(
        self,
        name: str,
        loss: keras.Loss,
        output: Output,
        tensors: Tensors,
        origin: Origin = "seen",
        is_plausible: Counts = lambda targets, weights: True,
    ) -> None:
        """Samples a term for the checks of its outputs and targets."""
        layer, layers = output.layer, self._layers

        def counts(targets: Array, weights: Array | None) -> bool:
            if origin == "declared without a loss":
                others = layers["declared"] | layers["seen"]
                return layer not in others if layer else not others
            return origin == "declared" or (
                not layers["declared"] and is_plausible(targets, weights)
            )

        layers[origin].add(layer)
        self._batches.keep_term(name, loss, output, tensors, counts)
