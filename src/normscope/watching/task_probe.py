"""Describing a watched model's task from samples of its batches."""

import math
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace

import keras
import numpy as np
import tensorflow as tf

from normscope.interface import Array, Arrays
from normscope.internals.keras import loss_arguments
from normscope.internals.tensorflow import tapes_paused
from normscope.measuring.best_constant import Labelled
from normscope.measuring.descriptions import describe_layers, describe_optimizer
from normscope.measuring.naming import named_layers
from normscope.measuring.task_probe import Profile
from normscope.runs.task import TaskDescription
from normscope.watching.measurements import Measurements

_AVERAGED_STEPS = 4
_VALIDATION_BATCHES = 16
_HARMLESS_OPS = ("ReadVariableOp", "ResourceGather", "Assert", "CheckNumerics")


class TaskProbe:
    def __init__(self, model: keras.Layer, measurements: Measurements) -> None:
        self._model, self._measurements, self._profile = model, measurements, Profile()
        self._losses: dict[str, deque[tuple[float, float]]] = defaultdict(
            lambda: deque(maxlen=_AVERAGED_STEPS)
        )
        self._validation_batches = 0
        self._can_call: dict[keras.Loss, bool] = {}

    @property
    def is_stale(self) -> bool:
        return self._profile.is_stale

    def read_training(self) -> None:
        samples = self._measurements.samples.drain()
        inputs = _of_role("inputs", samples)
        self._profile.add_inputs(inputs)
        for name, (head, loss) in self._measurements.losses.heads.items():
            if f"targets:{name}" not in samples or f"outputs:{name}" not in samples:
                continue
            batch, outputs = _labelled(name, samples, loss)
            if loss not in self._can_call:
                self._can_call[loss] = head.kind != "other" or _is_pure(loss, batch, outputs)
            if not self._can_call[loss]:
                batch = replace(batch, loss_of=lambda outputs: math.nan)
            self._profile.add_head(name, head, outputs, batch)
            constant = self._profile.constant_loss(name, batch)
            self._profile.add_targets(name, batch, inputs)
            if constant is not None:
                self._losses[name].append((batch.loss_of(outputs), constant))

    def read_validation(self) -> None:
        switch = self._measurements.validation_switch
        samples = self._measurements.validation_samples.drain() if switch.is_on else {}
        if not samples:
            return
        self._profile.add_inputs(_of_role("inputs", samples), validation=True)
        for name, targets in _of_role("targets", samples).items():
            self._profile.add_validation_targets(name, targets)
        self._validation_batches += 1
        switch.set(self._validation_batches < _VALIDATION_BATCHES)

    def scores(self) -> dict[str, float]:
        """The model's loss and the constant's, on the last few samples since the last call."""
        scalars: dict[str, float] = {}
        for name, pairs in self._losses.items():
            own, constant = np.mean(pairs, axis=0).tolist()
            scalars |= {f"losses_sampled/{name}": own, f"losses_constant/{name}": constant}
        self._losses.clear()
        return scalars

    def describe(self, optimizers: Sequence[keras.Optimizer]) -> TaskDescription:
        task = self._profile.task()
        task.layers = describe_layers(self._model, named_layers(self._model, numbering=True))
        task.optimizers = [describe_optimizer(optimizer) for optimizer in optimizers]
        return task


def _of_role(role: str, samples: Arrays) -> Arrays:
    prefix = f"{role}:"
    return {name.removeprefix(prefix): v for name, v in samples.items() if name.startswith(prefix)}


def _labelled(name: str, samples: Arrays, loss: keras.Loss) -> tuple[Labelled, Array]:
    roles = {
        role: samples.get(f"{role}:{name}") for role in ("targets", "outputs", "weights", "mask")
    }
    count = min(len(array) for array in roles.values() if array is not None)
    kept = {role: array[:count] for role, array in roles.items() if array is not None}
    targets, weights = kept["targets"], kept.get("weights")
    if "mask" in kept:
        mask = kept["mask"]
        weights = (
            mask if weights is None else (mask.T * weights.reshape(mask.shape[: weights.ndim]).T).T
        )

    def loss_of(outputs: Array) -> float:
        """The user's own loss. Its labels may be out of range, which the diagnosis will tell."""
        with tapes_paused():
            return float(np.mean(loss(_within_range(targets, outputs, loss), outputs, weights)))

    ignored = loss_arguments(loss).get("ignore_class")
    counted = weights if ignored is None else targets != ignored
    return Labelled(targets, counted, kept["outputs"].shape, loss_of), kept["outputs"]


def _is_pure(loss: keras.Loss, batch: Labelled, outputs: Array) -> bool:
    """A further call of a loss that keeps state or draws random numbers would change training."""
    try:
        with tapes_paused():
            traced = tf.function(lambda: loss(tf.constant(batch.targets), tf.constant(outputs)))
            ops = traced.get_concrete_function().graph.get_operations()
    except Exception:  # It runs only eagerly, where its effects cannot be seen.
        return False
    return all(op.type in _HARMLESS_OPS for op in ops if op.op_def.is_stateful)


def _within_range(targets: Array, outputs: Array, loss: keras.Loss) -> Array:
    """On a CPU, TensorFlow raises an error for such a label, where XLA and a GPU give NaN."""
    if getattr(loss, "fn", None) is not keras.losses.sparse_categorical_crossentropy:
        return targets
    is_ignored = targets == loss_arguments(loss).get("ignore_class")
    return np.where(is_ignored, targets, targets.clip(0, outputs.shape[-1] - 1))
