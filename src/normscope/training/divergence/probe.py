"""A forward and backward pass that looks at what enters and leaves every layer.

It is the training step's own gradient code with a recorder of its own, so it runs under the same
strategy, accumulation, precision and compiler. Training itself never pays for it.
"""

from contextlib import closing
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from normscope.interface import Arrays, Tensor
from normscope.internals.keras import copy_logits, copy_mask
from normscope.measuring.summary import Aggregate
from normscope.measuring.taps import LayerRecorder, Method, Taps
from normscope.training.step import TrainStep


class Reading(NamedTuple):
    non_finite: int = 0
    size: int = 0
    largest: float = 0.0  # Among the finite magnitudes.


class Boundary(NamedTuple):
    """The inputs or the outputs of one call of a layer. The model itself is the layer ""."""

    layer: str
    caller: str | None
    is_input: bool
    values: Reading = Reading()
    gradients: Reading = Reading()


class ProbeResult(NamedTuple):
    boundaries: list[Boundary]  # In the order of the forward pass.
    losses: dict[str, float]
    gradients: dict[str, Reading]  # By variable.


def probe(step: TrainStep, shards: dict[int, Arrays], number: int) -> ProbeResult:
    devices, recorders = step.devices, []

    def new_recorder() -> _FiniteChecks:
        recorders.append(_FiniteChecks(taps))
        return recorders[-1]

    def run(batch: Any, number: Tensor) -> tuple[Any, ...]:
        on_replicas = step.gradients(new_recorder, batch, number, step.updater.current_scale())
        gradients, losses, aggregates = devices.first(on_replicas)
        return {name: _read([value]) for name, value in gradients.items()}, losses, aggregates

    with closing(Taps(step.network.model)) as taps:
        gradients, losses, aggregates = devices.graph(run)(
            devices.distribute(shards), tf.constant(number)
        )
    boundaries = [
        boundary._replace(
            values=_reading(aggregates.get(f"values/{index}")),
            gradients=_reading(aggregates.get(f"gradients/{index}")),
        )
        for index, boundary in enumerate(recorders[-1].boundaries)  # All slices have the same.
    ]
    return ProbeResult(
        boundaries,
        {name: float(value) for name, value in losses.items()},
        {name: _reading(aggregate) for name, aggregate in gradients.items()},
    )


class _FiniteChecks(LayerRecorder):
    """Hands its readings over as aggregates, which add up over slices and replicas."""

    def __init__(self, taps: Taps) -> None:
        super().__init__(taps)
        self.boundaries: list[Boundary] = []
        self._callers: list[str] = []

    def around_call(self, layer: keras.Layer, call: Method, args: Any, kwargs: Any) -> Any:
        path = self.taps.paths()[id(layer)]
        caller = self._callers[-1] if self._callers else None
        if caller is not None:
            args, kwargs = self._check(Boundary(path, caller, is_input=True), (args, kwargs))
        self._callers.append(path)
        try:
            outputs = call(*args, **kwargs)
        finally:
            self._callers.pop()
        return self._check(Boundary(path, caller, is_input=False), outputs)

    def _check(self, boundary: Boundary, structure: Any) -> Any:
        """Reads the floats in `structure`, and returns them such that their gradients are too."""
        index, leaves = len(self.boundaries), tf.nest.flatten(structure)
        self.boundaries.append(boundary)
        floats = {
            i: x for i, x in enumerate(leaves) if isinstance(x, tf.Tensor) and x.dtype.is_floating
        }
        if not floats:
            return structure
        self.aggregates[f"values/{index}"] = _read(list(floats.values()))
        gradients: list[Tensor] = []

        def read_gradient(gradient: Tensor) -> Tensor:
            gradients.append(tf.convert_to_tensor(gradient))
            self.aggregates[f"gradients/{index}"] = _read(gradients)
            return gradient

        for place, tensor in floats.items():
            leaves[place] = tf.custom_gradient(lambda x: (tf.identity(x), read_gradient))(tensor)
            copy_mask(tensor, leaves[place])
            copy_logits(tensor, leaves[place])
        return tf.nest.pack_sequence_as(structure, leaves)


def _read(tensors: list[Tensor]) -> Aggregate:
    flat = [tf.reshape(tf.cast(tf.stop_gradient(t), tf.float32), [-1]) for t in tensors]
    sizes = tf.abs(tf.concat(flat, axis=0))
    finite = tf.math.is_finite(sizes)
    counts = tf.stack([tf.reduce_sum(tf.cast(~finite, tf.int32)), tf.size(sizes)])
    return Aggregate(tf.cast(counts, tf.float32), tf.reduce_max(tf.where(finite, sizes, 0.0))[None])


def _reading(aggregate: Aggregate | None) -> Reading:
    if aggregate is None:
        return Reading()
    non_finite, size = np.asarray(aggregate.sums)
    return Reading(int(non_finite), int(size), max(float(aggregate.maxima[0]), 0.0))
