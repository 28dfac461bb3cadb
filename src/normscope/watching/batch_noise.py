"""Where `watch` gets its measurements of the gradient noise: from replicas, or from the tape.

On one device, the gradient that arrives at the model's outputs goes through the tape once more,
with its sign flipped for every other example. That gives the difference between the gradients of
two half batches. It needs neither the targets nor the loss, and the model does not run again.
"""

import threading
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from normscope.interface import Tensor, Tensors
from normscope.internals.keras import logits_for_losses, own_added_losses
from normscope.internals.tensorflow import (
    allow_second_use,
    creation_order,
    current_graph,
    for_second_use,
    is_reachable,
    is_under_tape,
)
from normscope.loggers.failures import Failures
from normscope.measuring.gradient_noise import Measurement, say_unmeasured
from normscope.measuring.taps import Method
from normscope.measuring.variables import squared_norm
from normscope.watching.accumulator import Gate, Means, replicas

_SUBJECT = "Measuring the gradient noise"
_MOST_OUTPUTS = 8  # Each takes a backward pass.


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.passes: list[tuple[Any, Tensor, list[Tensor]]] = []  # A graph, a size and outputs.
        self.is_in_backward_pass = False


class BatchNoise:
    """`name_of` gives a variable's name in the watched model, or None."""

    def __init__(
        self, model: keras.Layer, failures: Failures, name_of: Callable[[Any], str | None]
    ) -> None:
        self._model, self._failures, self._name_of = model, failures, name_of
        self.gate = Gate()  # Of its own, since few of the measured steps need a backward pass.
        self.optimizers: Sequence[keras.Optimizer] = ()
        self._thread, self._found = _ThreadState(), Means()
        self.has_given_up = self._has_measured = False

    def note_pass(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        if self._is_measured() and (inputs or outputs):
            size = tf.shape((*inputs, *outputs)[0])[0]
            self._thread.passes.append((current_graph(), size, [*map(logits_for_losses, outputs)]))

    def note_tape(self, tape: tf.GradientTape, *_: Any) -> None:
        """Of a new tape. The reference to it is weak, so that its tensors are freed as ever."""
        if self._thread.is_in_backward_pass:
            self.give_up("the backward pass runs a layer again, as under rematerialisation")
        if self._is_measured() and replicas() == 1:
            allow_second_use(tape)
            weak = weakref.proxy(tape)
            guarded = self._failures.tolerated_around(_SUBJECT, partial(self._gradient, weak))
            gradient = partial(guarded, partial(type(tape).gradient, weak))
            tape.gradient = tf.autograph.experimental.do_not_convert(gradient)

    def add_replica(self, own: Tensors, summed: Tensors, scale: float) -> None:
        """This replica's gradients, and the sum of all replicas'."""
        sizes = [size for graph, size, _ in self._thread.passes if is_reachable(graph)]
        count = replicas()

        def measure() -> None:
            square, share = (squared_norm(each.values()) / scale**2 for each in (summed, own))
            # The mean over the replicas turns `count * share` into the sum of their shares.
            self._add(Measurement.of_shares(square, count * share, count, count * sizes[0]))

        if count > 1 and sizes and own:
            self.gate.if_open(measure)

    def read(self, *, has_gradients: bool) -> Measurement | None:
        """After a step. The mean of what was measured since the last call."""
        self._thread.passes.clear()
        if not self.gate.is_open:
            return None
        means = self._found.drain()
        if means.get("inverse_size") and not self.has_given_up:
            self._has_measured = True
            examples = means["count"] / means["inverse_size"]  # 0 if a replica had no example.
            return Measurement(means["square"], means["variance"], examples) if examples else None
        if means and not self._has_measured:
            self.give_up("it takes a batch of 2 or more, and outputs with one row per example")
        elif has_gradients and not self._has_measured:
            self.give_up("the model's gradients do not come from a gradient tape")
        return None

    def give_up(self, reason: str) -> None:
        if not self.has_given_up:
            self.has_given_up = True
            say_unmeasured(reason)

    def _is_measured(self) -> bool:
        return not self.has_given_up and (self.gate.is_open or not tf.executing_eagerly())

    def _add(self, new: Measurement, is_valid: Tensor = True) -> None:
        inverse_size = 1 / tf.cast(new.examples, tf.float32)
        values = {"square": new.square, "variance": new.variance, "inverse_size": inverse_size}
        values["count"] = 1.0
        self._found.add(
            {key: tf.where(is_valid, tf.cast(v, tf.float32), 0.0) for key, v in values.items()}
        )

    def _gradient(
        self, tape: Any, own: Method, /, target: Any, sources: Any, *args: Any, **kwargs: Any
    ) -> Any:
        """The step's own call, which gives the gradients at the outputs on its way."""
        passes = [each for each in self._thread.passes if each[0] is current_graph()]
        by_id = {id(output): output for _, _, outputs in passes for output in outputs}
        outputs, second_tape = sorted(by_id.values(), key=creation_order), for_second_use(tape)
        self._thread.is_in_backward_pass = bool(outputs)
        try:
            gradients, arrived = own(target, (sources, outputs), *args, **kwargs)
        finally:
            self._thread.is_in_backward_pass = False
        with self._failures.tolerated(_SUBJECT):
            pairs = zip(tf.nest.flatten(sources), tf.nest.flatten(gradients), strict=True)
            trained = [(v, g) for v, g in pairs if _is_variable(v) and self._name_of(v)]
            trained = [(v, g) for v, g in trained if g is not None]
            ends = [(o, g) for o, g in zip(outputs, arrived, strict=True) if g is not None]
            if outputs and is_under_tape():
                self.give_up("the step takes a gradient under a tape, as for a gradient penalty")
            elif trained and own_added_losses(self._model):
                self.give_up("on one device, the noise of what layers give to add_loss is not seen")
            elif trained and not (0 < len(ends) <= _MOST_OUTPUTS and second_tape):
                self.give_up(f"the tape does not show 1 to {_MOST_OUTPUTS} outputs of the model")
            elif trained and self._is_measured():
                size = next(n for _, n, some in passes if any(o is ends[0][0] for o in some))
                self.gate.if_open(partial(self._measure, second_tape, trained, ends, size))
        return gradients

    def _measure(
        self,
        tape: tf.GradientTape,
        trained: list[tuple[Any, Any]],
        ends: list[tuple[Tensor, Any]],
        size: Tensor,
    ) -> None:
        """`trained` and `ends` pair variables and outputs with their gradients."""
        variables, gradients = zip(*trained, strict=True)
        differences = _flipped_gradients(tape, ends, variables)
        for variable, difference in zip(variables, differences, strict=True):
            if difference is None and getattr(variable, "regularizer", None) is None:
                self.give_up(f"the loss uses {self._name_of(variable)} past the model's outputs")
                return
        scale = self.optimizers[0].scale_loss(tf.constant(1.0)) if self.optimizers else 1.0
        square, variance = (
            squared_norm(g for g in each if g is not None) / tf.cast(scale, tf.float64) ** 2
            for each in (gradients, differences)
        )
        has_rows = [tf.shape(output)[0] == size for output, _ in ends]
        self._add(Measurement(square, variance, size), tf.reduce_all([size > 1, *has_rows]))


def _flipped_gradients(
    tape: tf.GradientTape, ends: list[tuple[Tensor, Any]], variables: Sequence[Any]
) -> list[Any]:
    """Their squared norm is an unbiased estimate of tr(Sigma) / examples."""
    outputs: list[Tensor] = []
    sent: list[Tensor] = []
    for output, gradient in reversed(ends):
        flipped = _with_signs(tf.convert_to_tensor(gradient))
        # An output may feed a later one, and what arrives from there must not count twice.
        arriving = tape.gradient(outputs, output, sent) if outputs else None
        outputs.append(output)
        sent.append(flipped if arriving is None else flipped - tf.convert_to_tensor(arriving))
    return list(tape.gradient(outputs, variables, sent))


def _with_signs(gradient: Tensor) -> Tensor:
    """The factors are 1 and -1 in turn. For an odd batch, they are adjusted to add up to 0."""
    size = tf.shape(gradient)[0]
    factor = tf.sqrt(tf.cast(size // 2, tf.float32) / tf.cast(size - size // 2, tf.float32))
    signs = tf.where(tf.range(size) % 2 == 0, factor, -1 / factor)
    shape = [-1] + [1] * (gradient.shape.rank - 1)
    return gradient * tf.cast(tf.reshape(signs, shape), gradient.dtype)


def _is_variable(source: Any) -> bool:
    return isinstance(source, keras.Variable | tf.Variable)
