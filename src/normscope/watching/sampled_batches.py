"""What `watch` shows the task probe: samples of the batches that pass through the user's step."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from normscope.interface import Array, Arrays, Tensors
from normscope.internals.keras import loss_arguments, with_mask
from normscope.internals.tensorflow import tapes_paused
from normscope.measuring.best_constant import LOSS_KINDS, Labelled
from normscope.measuring.excerpts import coordinates
from normscope.measuring.naming import named_layers
from normscope.measuring.output_tracker import Output
from normscope.measuring.task_probe import FEATURES, Head, TaskProbe, describe_optimizer
from normscope.runs.task import TaskDescription
from normscope.watching.accumulator import Gate, Samples

_VALIDATION_BATCHES = 16
_HARMLESS_OPS = ("ReadVariableOp", "ResourceGather", "Assert", "CheckNumerics")

Counts = Callable[[Array, Array | None], bool]
"""Says whether a sample of a term's targets and weights is to be used."""


class SampledBatches:
    """The `keep` methods run inside the step, and the `read` methods on the host after it."""

    def __init__(self, model: keras.Layer, gate: Gate) -> None:
        self.probe, self.training = TaskProbe(), Samples()
        self._model, self._gate = model, gate
        self._validation, self._validation_gate, self._validation_batches = Samples(), Gate(), 0
        self._terms: dict[str, tuple[Head, keras.Loss]] = {}
        self._counts: dict[str, Counts] = {}
        self._can_call: dict[keras.Loss, bool] = {}

    def keep_inputs(self, inputs: Tensors) -> None:
        """Call this behind the gate."""
        _keep_inputs(self.training, inputs)

    def keep_term(
        self,
        name: str,
        loss: keras.Loss,
        output: Output,
        tensors: Tensors,
        counts: Counts = lambda targets, weights: True,
    ) -> None:
        """`tensors` holds the `targets`, and the `weights` and the `mask` if there are any."""
        self._counts[name] = counts

        def keep() -> None:
            for role, tensor in (tensors | {"outputs": output.tensor}).items():
                self.training.keep(f"{role}:{name}", tf.convert_to_tensor(tensor))

        self._terms[name] = _head(loss, output), loss
        self._gate.if_open(keep)

    def keep_validation_inputs(self, inputs: Tensors) -> None:
        self._validation_gate.if_open(lambda: _keep_inputs(self._validation, inputs))

    def keep_validation_targets(self, targets: Any) -> None:
        """Among several terms, it would not be known whose targets these are."""
        if len(self._terms) == 1:
            (name,) = self._terms
            self._validation_gate.if_open(lambda: self._validation.keep(f"targets:{name}", targets))

    def read_training(self) -> dict[str, float]:
        """Returns the tags that set each term's loss on the sample beside the constant's."""
        samples = self.training.drain()
        inputs = _of_role("inputs", samples)
        self.probe.add_inputs(inputs)
        scores: dict[str, float] = {}
        for name, (head, loss) in self._terms.items():
            if f"targets:{name}" not in samples or f"outputs:{name}" not in samples:
                continue
            if not self._counts[name](samples[f"targets:{name}"], samples.get(f"weights:{name}")):
                continue
            batch, outputs = _labelled(name, samples, loss)
            if loss not in self._can_call:
                self._can_call[loss] = head.kind != "other" or _is_pure(loss, batch, outputs)
            if not self._can_call[loss]:
                batch = replace(batch, loss_of=lambda outputs: math.nan)
            self.probe.add_head(name, head, outputs, batch)
            scores |= self.probe.scores(name, batch, batch.loss_of(outputs))
            self.probe.add_targets(name, batch, inputs)
        return scores

    def read_validation(self) -> None:
        samples = self._validation.drain() if self._validation_gate.is_open else {}
        if not samples:
            return
        self.probe.add_inputs(_of_role("inputs", samples), validation=True)
        for name, targets in _of_role("targets", samples).items():
            self.probe.add_validation_targets(name, targets)
        self._validation_batches += 1
        self._validation_gate.set(self._validation_batches < _VALIDATION_BATCHES)

    def describe(self, optimizers: Sequence[keras.Optimizer]) -> TaskDescription:
        layers = named_layers(self._model, numbering=True)
        return self.probe.describe(self._model, layers, list(map(describe_optimizer, optimizers)))


def _keep_inputs(samples: Samples, inputs: Tensors) -> None:
    for name, tensor in inputs.items():
        is_sequence = tensor.shape.rank == 2 and tensor.shape[1] is None
        samples.keep(f"inputs:{name}", tensor if is_sequence else coordinates(tensor, FEATURES))


def _head(loss: keras.Loss, output: Output) -> Head:
    function = getattr(loss, "fn", type(loss))
    name = getattr(function, "__name__", loss.name)
    is_from_keras = (getattr(function, "__module__", None) or "").startswith("keras.")
    has_classes_last = loss_arguments(loss).get("axis", -1) in (-1, len(output.tensor.shape) - 1)
    kind = LOSS_KINDS.get(name, "other") if is_from_keras and has_classes_last else "other"
    from_logits = bool(loss_arguments(loss).get("from_logits"))
    return Head(name, kind, from_logits, output.layer or "model", output.functions)


def _of_role(role: str, samples: Arrays) -> Arrays:
    prefix = f"{role}:"
    return {name.removeprefix(prefix): v for name, v in samples.items() if name.startswith(prefix)}


def _labelled(name: str, samples: Arrays, loss: keras.Loss) -> tuple[Labelled, Array]:
    keys = {role: f"{role}:{name}" for role in ("targets", "outputs", "weights", "mask")}
    count = min(len(samples[key]) for key in keys.values() if key in samples)
    kept = {role: samples[key][:count] for role, key in keys.items() if key in samples}
    targets, weights, mask = kept["targets"], kept.get("weights"), kept.get("mask")
    ignored = loss_arguments(loss).get("ignore_class")

    def loss_of(outputs: Array) -> float:
        """The user's own loss. Its labels may be out of range, which the diagnosis will tell."""
        with tapes_paused():
            predicted = outputs if mask is None else with_mask(tf.constant(outputs), mask > 0)
            return float(np.mean(loss(_within_range(targets, outputs, loss), predicted, weights)))

    factors = [f for f in (weights, mask) if f is not None]
    factors += [] if ignored is None else [targets != ignored]
    # They cover the leading axes, and broadcasting goes by the last ones.
    counted = reduce(np.multiply, [factor.T for factor in factors]).T if factors else None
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
