"""Replicas and accumulation: the result of the whole batch, however the batch is cut up.

A batch is cut into one shard per replica, and a shard into `optimizer.accumulate` slices. Each
slice yields its share of every loss value and of the gradient, and the shares simply add up.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from normscope.interface import Tensor, Tensors
from normscope.measuring.aggregates import merge
from normscope.measuring.summary import Aggregates
from normscope.runtime.devices import (
    Devices,
    gather,
    merge_over_replicas,
    replica_id,
    sum_over_replicas,
)
from normscope.runtime.network import Network
from normscope.runtime.objective import Objective
from normscope.training.updates import Purpose, random_key


class Slice(NamedTuple):
    """Some examples, and what their loss must know of the others. Unused parts are empty."""

    batch: Tensors
    number: Tensor  # Among the slices of all replicas.
    counts: Tensors  # Of each term over the whole batch, for a loss that sums over examples.
    whole_batch: Tensors  # These two are for a loss that compares examples.
    whole_outputs: Tensors


class PassResult(NamedTuple):
    """What a forward and backward pass yields."""

    gradients: Tensors  # By variable name.
    losses: Tensors
    aggregates: Aggregates
    # Under `optimizer.like_fit`, an embedding's gradient once more: a row and its index per lookup.
    lookups: Mapping[str, tuple[Tensor, Tensor]] = {}

    def plus(self, other: "PassResult") -> "PassResult":
        return PassResult(
            tf.nest.map_structure(tf.add, self.gradients, other.gradients),
            tf.nest.map_structure(tf.add, self.losses, other.losses),
            merge(self.aggregates, other.aggregates),
            tf.nest.map_structure(lambda *both: tf.concat(both, 0), self.lookups, other.lookups),
        )


class Sharding:
    """`forward` maps a slice's batch, the step and the slice's number to the model's outputs."""

    def __init__(
        self,
        network: Network,
        objective: Objective,
        devices: Devices,
        forward: Callable[[Tensors, Tensor, Tensor], Tensors],
    ) -> None:
        self._network, self._objective, self._devices = network, objective, devices
        self._forward = devices.compiled(forward)
        self._per_replica = network.config.optimizer.accumulate
        self.slices = devices.replicas * self._per_replica
        self._slice_size = network.config.trainer.batch_size // self.slices
        # Synchronized batch norm talks to the other replicas, which a graph loop cannot do.
        is_synchronized = devices.replicas > 1 and network.batch_norms
        self._unrolled = devices.config.eager or is_synchronized or self._per_replica <= 2

    def sum_over_slices(
        self,
        function: Callable[[Slice, Tensor, Tensor], PassResult],
        shards: Any,
        step: Tensor,
        loss_scale: Tensor,
        then: Callable[[PassResult], PassResult] | None = None,
    ) -> PassResult:
        """Calls `function` on each slice of each replica, and gives every replica the sum.

        `then` adds to a slice's result. It is not compiled, so it cannot change how XLA rounds.
        """
        function = self._devices.compiled(function)

        def on_replica(shard: Tensors) -> PassResult:
            rest, first_number = self.rest_of_batch(shard, step), replica_id() * self._per_replica

            def of_slice(index: Tensor) -> PassResult:
                part = Slice(self.cut(shard, index), first_number + index, *rest)
                result = function(part, step, loss_scale)
                return then(result) if then else result

            total = self._accumulate(of_slice)
            gradients, losses = sum_over_replicas((total.gradients, total.losses))
            lookups = tf.nest.map_structure(gather, total.lookups)
            return PassResult(gradients, losses, merge_over_replicas(total.aggregates), lookups)

        return self._devices.strategy.run(on_replica, (shards,))

    def rows(self, batch: Tensors, number: Tensor) -> Tensor:
        """Where the examples of the slice with this number are in the whole batch."""
        size = next(iter(batch.values())).shape[0]
        replica, index = number // self._per_replica, number % self._per_replica
        return (replica * size + tf.range(size)) * self._per_replica + index

    def as_the_loss_sees(self, part: Slice, outputs: Tensors) -> tuple[Tensors, Tensors, Tensor]:
        """A batch, outputs and rows: the slice's, or the whole with the slice's live outputs."""
        rows = self.rows(part.batch, part.number)
        if not part.whole_outputs:
            return part.batch, outputs, rows
        spliced = {
            key: tf.tensor_scatter_nd_update(part.whole_outputs[key], rows[:, None], own)
            for key, own in outputs.items()
        }
        return part.whole_batch, spliced, tf.range(self._slice_size * self.slices)

    def _accumulate(self, of_slice: Callable[[Tensor], PassResult]) -> PassResult:
        def add_next(index: Tensor, so_far: PassResult) -> tuple[Tensor, PassResult]:
            # Waiting for the last slice keeps only one slice's activations in memory.
            with tf.control_dependencies(tf.nest.flatten(so_far)):
                new = of_slice(tf.identity(index))
            return index + 1, so_far.plus(new)

        index, total = tf.constant(1), of_slice(tf.constant(0))
        if self._unrolled or total.lookups:  # Those grow with each slice.
            for _ in range(1, self._per_replica):
                index, total = add_next(index, total)
            return total
        return tf.while_loop(
            lambda index, _: index < self._per_replica,
            add_next,
            (index, total),
            parallel_iterations=1,
        )[1]

    def cut(self, shard: Tensors, index: Tensor) -> Tensors:
        """Every n-th example, so that a slice holds the same examples on any number of replicas."""
        n = self._per_replica
        if n == 1:
            return shard
        return {
            key: tf.reshape(value, [value.shape[0] // n, n, *value.shape[1:]])[:, index]
            for key, value in shard.items()
        }

    def rest_of_batch(self, shard: Tensors, step: Tensor) -> tuple[Tensors, Tensors, Tensors]:
        """A slice's `counts`, `whole_batch` and `whole_outputs`."""
        if self.slices == 1:
            return {}, {}, {}
        if not self._objective.loss.compares_examples:
            # The counts depend on the batch alone, so this forward pass is pruned from the graph.
            # A loss that is a layer may keep statistics, which must not see the batch twice.
            statistics = self._network.read_statistics() if self._network.loss_is_a_layer else []
            size = self._slice_size * self._per_replica
            rows = replica_id() * size + tf.range(size)
            number = replica_id() * self._per_replica  # A count may depend on the loss's noise.
            self._network.reseed(random_key(self._network.config.seed, step, Purpose.MODEL, number))
            with self._network.running(shard, training=True, step=step, rows=rows):
                outputs = self._network(shard, training=False)
                terms = self._objective.terms(shard, outputs, training=True)
            if statistics:
                self._network.restore_statistics(statistics)
            return sum_over_replicas({name: term.count for name, term in terms.items()}), {}, {}
        statistics = self._network.read_statistics()
        previews: list[Tensors] = []
        for index in range(self._per_replica):
            with tf.control_dependencies(tf.nest.flatten(previews)):
                number = replica_id() * self._per_replica + index
                previews.append(self._forward(self.cut(shard, tf.constant(index)), step, number))
        self._network.restore_statistics(statistics)
        outputs = tf.nest.map_structure(_interleave, *previews)
        batch, outputs = tf.nest.map_structure(gather, (self._objective.inputs(shard), outputs))
        return {}, batch, outputs


def _interleave(*slices: Tensor) -> Tensor:
    """Undoes the cutting of a shard into slices."""
    return tf.reshape(tf.stack(slices, axis=1), [-1, *slices[0].shape[1:]])
