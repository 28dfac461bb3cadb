"""The loss of each example of a batch under a network's present weights, with its name."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from normscope.interface import Array, Arrays, DataSource, LossTerm, Tensor, Tensors
from normscope.measuring.example_losses import ExampleLosses, Losses
from normscope.measuring.ranking import finite_or_none
from normscope.runs.examples import Example
from normscope.runtime.devices import Devices, as_tensors
from normscope.runtime.network import Network
from normscope.runtime.objective import Objective


class Scored(NamedTuple):
    batch: Arrays
    outputs: Arrays
    losses: Array


class ExampleScorer:
    """It runs on one device and as in evaluation, so batch norm and dropout mix no examples.

    Penalties and the terms that a model adds are left out, unless they are the whole loss.
    """

    def __init__(
        self, network: Network, objective: Objective, devices: Devices, *, in_turn: bool = False
    ) -> None:
        self._network, self._objective = network, objective
        self._forward = devices.graph(self._outputs)
        self._losses = ExampleLosses(
            self._terms,
            devices.graph,
            may_compare=objective.loss.compares_examples,
            in_turn=in_turn,
        )
        # Accumulation is there because a whole batch does not fit in memory.
        slices = network.config.optimizer.accumulate * devices.replicas
        self._slice_size = max(network.config.trainer.batch_size // slices, 1)
        self._largest = 0  # Of the batches so far.

    def __call__(self, batch: Arrays) -> Scored:
        count, size = len(next(iter(batch.values()))), self._slice_size
        step, parts = np.int32(self._network.trained_steps), []
        for start in range(0, count, size):
            part = {key: values[start : start + size] for key, values in batch.items()}
            parts.append(self._forward(*as_tensors((part, step))))
        outputs = tf.nest.map_structure(lambda *own: np.concatenate(own), *parts)
        return Scored(batch, outputs, self.losses(batch, outputs, np.zeros(count, np.int32)).values)

    def losses(self, batch: Arrays, outputs: Arrays, rows: Array) -> Losses:
        """For `outputs` that are known already. `rows` tell the examples' random keys apart."""
        count = len(rows)
        given = self._given(batch, outputs, rows)
        if count < self._largest and not self._objective.loss.compares_examples:
            filled = np.arange(self._largest) % count  # This spares a trace.
            given = tf.nest.map_structure(lambda values: values[filled], given)
        self._largest = max(self._largest, count)
        found = self._losses.with_counts(as_tensors(given))
        return Losses(found.values[:count], found.is_counted[:count])

    def is_pure(self, batch: Arrays, outputs: Arrays, rows: Array) -> bool:
        """Whether `losses` is sure to change nothing that the model or the loss keeps."""
        has_terms = bool(self._objective.term_names)  # Otherwise the model has to run.
        return has_terms and self._losses.is_pure(as_tensors(self._given(batch, outputs, rows)))

    def _given(self, batch: Arrays, outputs: Arrays, rows: Array) -> tuple[Any, ...]:
        return batch, outputs, np.full(len(rows), self._network.trained_steps, np.int32), rows

    def _outputs(self, batch: Tensors, step: Tensor) -> Tensors:
        network = self._network
        network.reseed(tf.constant([network.config.seed, 0]))
        with network.running(batch, training=False, step=step):
            outputs = network(batch, training=False)
        network.added.clear()
        return outputs

    def _terms(self, given: tuple[Tensors, Tensors, Tensor, Tensor]) -> dict[str, LossTerm]:
        (batch, outputs, steps, rows), network = given, self._network
        with network.running(batch, training=False, step=steps[0], rows=tf.cast(rows, tf.int32)):
            terms = self._objective.terms(batch, outputs, training=False)
            if not terms:
                network(batch, training=False)
                terms = {name: LossTerm(v, 1) for name, v in self._objective.auxiliary().items()}
        network.added.clear()
        return terms


def names_in_batch(data: DataSource, step: int, indices: Array | None, size: int) -> list[str]:
    """`indices` are those of a step's examples in the training split, if they have any."""
    if indices is None or data.splits["train"].is_drawn:
        return [f"place {place} in the batch of step {step}" for place in range(size)]
    return data.example_names("train", indices)


def described(data: DataSource, names: list[str], scored: Scored) -> list[Example]:
    with np.errstate(all="ignore"):
        answers = data.example_answers(scored.batch, scored.outputs) or [{}] * len(names)
    return [
        Example(name, finite_or_none(loss), fields)
        for name, loss, fields in zip(names, scored.losses, answers, strict=True)
    ]
