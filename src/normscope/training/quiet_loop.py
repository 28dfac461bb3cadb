"""Several quiet steps in one call. For a small model, a call costs more than the step itself."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby
from typing import Any

import numpy as np
import tensorflow as tf

from normscope.data.strings import size_in_bytes
from normscope.interface import Arrays, Tensor, Tensors
from normscope.internals.tensorflow import call_unchecked
from normscope.runtime.devices import as_tensors
from normscope.runtime.graphs import layout_of
from normscope.training.step import StepResult, TrainStep

_MOST_BATCH_BYTES, _MOST_WEIGHTS = 2**18, 2**20


def is_worth_looping(step: TrainStep) -> bool:
    """By sizes and not by a timing, so that one config always runs the same graphs."""
    config, devices = step.config, step.devices
    is_on_one_cpu = not devices.on_gpu and devices.strategy is tf.distribute.get_strategy()
    # Under loss scaling, the host has to see each overflow before it knows the next rate.
    if not is_on_one_cpu or config.hardware.eager or config.hardware.scales_loss:
        return False
    example_bytes = sum(size_in_bytes(values[:1]) for values in step.network.example.values())
    weights = sum(math.prod(weight.shape) for weight in step.network.weights.values())
    batch_bytes = example_bytes * config.trainer.batch_size
    return batch_bytes <= _MOST_BATCH_BYTES and weights <= _MOST_WEIGHTS


def in_stacks(steps: range, batches: Sequence[Arrays]) -> list[tuple[range, Tensors]]:
    """Each entry gets a first axis of steps. A new stack begins wherever the shapes change."""
    stacks, first = [], steps.start
    for _, group in groupby(batches, layout_of):
        alike = list(group)
        stack = {key: np.stack([batch[key] for batch in alike]) for key in alike[0]}
        stacks.append((range(first, first + len(alike)), as_tensors(stack)))
        first += len(alike)
    return stacks


class QuietLoop:
    """A graph loop around the step's quiet graph. It ends early at a loss that is not finite."""

    def __init__(self, step: TrainStep) -> None:
        self._step, self._graph_for = step, cache(self._trace)

    def launch(
        self, stack: Tensors, first: int, rates: Sequence[float], *, stop: bool
    ) -> Callable[[], StepResult]:
        """As `TrainStep.launch`. The result is that of the last step taken."""
        layout = tuple(
            (key, tuple(values.shape[1:]), values.dtype) for key, values in stack.items()
        )
        numbers = as_tensors((np.int32(first), np.array(rates, np.float32), np.float32(stop)))
        history, found = call_unchecked(self._graph_for(layout), tf.nest.flatten([stack, numbers]))
        earlier = history.numpy().tolist()[:-1]
        result = self._step.result_of(found, first + len(earlier), rates[len(earlier)])
        return lambda: replace(result, earlier=earlier)

    def _trace(self, layout: tuple[tuple[str, tuple[int, ...], tf.DType], ...]) -> Any:
        batch = {key: tf.TensorSpec(shape, dtype) for key, shape, dtype in layout}
        stack = {key: tf.TensorSpec([None, *shape], dtype) for key, shape, dtype in layout}
        integer, real = tf.TensorSpec([], tf.int32), tf.TensorSpec([], tf.float32)
        one_step = self._step.graphs[False].get_concrete_function(batch, integer, real, real)

        def take_steps(stack: Tensors, first: Tensor, rates: Tensor, stop: Tensor) -> Any:
            def goes_on(index: Tensor, history: tf.TensorArray, found: Any) -> Tensor:
                return (index < tf.size(rates)) & tf.math.is_finite(found["losses"]["total"])

            def take_next(index: Tensor, history: tf.TensorArray, found: Any) -> Any:
                batch = {key: values[index] for key, values in stack.items()}
                found = one_step(batch, first + index, rates[index], stop)
                # A loop must know its shapes, and one from `tf.py_function` is unknown.
                found["losses"] = {name: tf.reshape(v, []) for name, v in found["losses"].items()}
                row = [found["losses"]["total"], *found["gradient_norm"]]
                row = [tf.cast(number, tf.float64) for number in row]
                return index + 1, history.write(index, tf.stack(row)), found

            history = tf.TensorArray(tf.float64, 0, dynamic_size=True)
            outputs = one_step.structured_outputs
            losses = dict.fromkeys(outputs["losses"], real)
            nothing = tf.nest.map_structure(
                lambda output: tf.zeros(output.shape, output.dtype), outputs | {"losses": losses}
            )
            _, history, found = tf.while_loop(
                goes_on, take_next, (0, history, nothing), parallel_iterations=1
            )
            return history.stack(), found

        graph = tf.function(take_steps, autograph=False)
        return graph.get_concrete_function(stack, integer, tf.TensorSpec([None]), real)
