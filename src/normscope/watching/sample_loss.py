"""Calling the user's loss on the host, on a sample of a batch or on made-up outputs for it."""

import math
from collections import Counter
from collections.abc import Hashable

import keras
import numpy as np
import tensorflow as tf

from normscope.interface import Array, Arrays, Tensor, Tensors
from normscope.internals.keras import loss_arguments, with_keras_attributes
from normscope.internals.tensorflow import tapes_paused
from normscope.runtime.graphs import Graph

_HARMLESS_OPS = ("ReadVariableOp", "ResourceGather", "Assert", "CheckNumerics")
EAGER_CALLS: float = 50  # That many take about as long as a trace.


class SampleLoss:
    """It gives NaN if the loss must not be called. A textbook loss is a function of Keras."""

    def __init__(
        self, loss: keras.Loss, targets: Array, outputs: Array, *, is_textbook: bool
    ) -> None:
        self._loss = loss
        self._can_call = is_textbook or _is_pure(loss, targets, outputs)
        # A trace would not follow the Python state of a class of the user's.
        self._can_trace = is_textbook and type(loss).__module__.startswith("keras.")
        self._calls: Counter[Hashable] = Counter()  # By the shapes of the arguments.
        self._traced = Graph(self._computed)

    def __call__(self, data: Arrays, outputs: Array, logits: Array | None) -> float:
        """`data` has the `targets`, which may be out of range, and any `weights` and `mask`."""
        if not self._can_call:
            return math.nan
        given = data | {"targets": self._within_range(data["targets"], outputs), "outputs": outputs}
        if logits is not None:
            given["logits"] = logits
        tensors = {role: tf.constant(values) for role, values in given.items()}
        shapes = tuple(values.shape for values in given.values())
        self._calls[shapes] += 1
        is_traced = self._can_trace and self._calls[shapes] > EAGER_CALLS
        with tapes_paused():
            try:
                return float(
                    (self._traced if is_traced else self._computed)(tensors).numpy().mean()
                )
            except tf.errors.InvalidArgumentError:  # It may refuse outputs that no model gives.
                return math.nan

    def _computed(self, given: Tensors) -> Tensor:
        mask = given["mask"] > 0 if "mask" in given else None
        outputs = with_keras_attributes(given["outputs"], mask=mask, logits=given.get("logits"))
        return tf.convert_to_tensor(self._loss(given["targets"], outputs, given.get("weights")))

    def _within_range(self, targets: Array, outputs: Array) -> Array:
        """On a CPU, TensorFlow raises an error for such a label, where XLA and a GPU give NaN."""
        if getattr(self._loss, "fn", None) is not keras.losses.sparse_categorical_crossentropy:
            return targets
        is_ignored = targets == loss_arguments(self._loss).get("ignore_class")
        return np.where(is_ignored, targets, targets.clip(0, outputs.shape[-1] - 1))


def _is_pure(loss: keras.Loss, targets: Array, outputs: Array) -> bool:
    """A further call of a loss that keeps state or draws random numbers would change training."""
    try:
        with tapes_paused():
            traced = tf.function(lambda: loss(tf.constant(targets), tf.constant(outputs)))
            ops = traced.get_concrete_function().graph.get_operations()
    except Exception:  # It runs only eagerly, where its effects cannot be seen.
        return False
    return all(op.type in _HARMLESS_OPS for op in ops if op.op_def.is_stateful)
