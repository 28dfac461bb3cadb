"""The gradient of the global batch's loss, however the batch is cut up.

A batch is cut into one shard per replica, and a shard into `optimizer.accumulate` slices. Each
slice yields its share of every loss value and of the gradient, and the shares simply add up.
"""

from typing import NamedTuple

import tensorflow as tf

from normscope.config.schema import Config
from normscope.interface import Tensor, Tensors
from normscope.recording.tallies import Tallies, merge
from normscope.runtime.collector import Collector, merge_over_replicas
from normscope.runtime.devices import Devices, gather, replica_id, sum_over_replicas
from normscope.runtime.network import Network
from normscope.runtime.objective import Objective
from normscope.training.randomness import Stream, random_key


class Share(NamedTuple):
    gradients: Tensors  # By variable name.
    losses: Tensors
    tallies: Tallies


class Surroundings(NamedTuple):
    """What a slice must know of the rest of the global batch. Unused parts are empty."""

    counts: Tensors  # The global count of each term of a loss that sums over examples.
    batch: Tensors  # The global batch and its outputs, for a loss that compares examples.
    outputs: Tensors


class Gradients:
    """Called on every replica with its shard; returns the same global result on each."""

    def __init__(
        self,
        config: Config,
        network: Network,
        objective: Objective,
        devices: Devices,
        watched: Collector,
    ) -> None:
        self._network, self._objective, self._watched = network, objective, watched
        self._seed, self._slices = config.seed, config.optimizer.accumulate
        self._parts = devices.replicas * self._slices
        self._share = devices.compiled(self._slice_share)
        self._outputs = devices.compiled(self._slice_outputs)
        # Synchronized batch norm talks to the other replicas, which a graph loop cannot do.
        self._unrolled = config.hardware.eager or (devices.replicas > 1 and network.batch_norms)

    def __call__(self, shard: Tensors, step: Tensor, loss_scale: Tensor) -> Share:
        around = self._surroundings(shard, step)
        replica = replica_id()

        def share_of(index: Tensor) -> Share:
            part = replica * self._slices + index
            return self._share(self._slice(shard, index), around, step, part, loss_scale)

        def add_next(index: Tensor, so_far: Share) -> tuple[Tensor, Share]:
            # Waiting for the last slice keeps only one slice's activations in memory.
            with tf.control_dependencies(tf.nest.flatten(so_far)):
                share = share_of(tf.identity(index))
            sums = tf.nest.map_structure(tf.add, so_far[:2], share[:2])
            return index + 1, Share(sums[0], sums[1], merge(so_far.tallies, share.tallies))

        index, total = tf.constant(1), share_of(tf.constant(0))
        if self._unrolled or self._slices <= 2:
            for _ in range(1, self._slices):
                index, total = add_next(index, total)
        else:
            _, total = tf.while_loop(
                lambda index, _: index < self._slices,
                add_next,
                (index, total),
                parallel_iterations=1,
            )
        gradients, losses = sum_over_replicas((total.gradients, total.losses))
        return Share(gradients, losses, merge_over_replicas(total.tallies))

    def _slice(self, shard: Tensors, index: Tensor) -> Tensors:
        """Every n-th example, so that a slice holds the same examples on any number of replicas."""
        if self._slices == 1:
            return shard
        return {key: self._by_slice(value)[:, index] for key, value in shard.items()}

    def _by_slice(self, tensor: Tensor) -> Tensor:
        shape = [tensor.shape[0] // self._slices, self._slices, *tensor.shape[1:]]
        return tf.reshape(tensor, shape)

    def _surroundings(self, shard: Tensors, step: Tensor) -> Surroundings:
        if self._parts == 1:
            return Surroundings({}, {}, {})
        if not self._objective.loss.compares_examples:
            # The counts depend on the batch alone, so this forward pass is pruned from the graph.
            outputs = self._network(shard, training=False)
            terms = self._objective.terms(shard, outputs, training=True)
            return Surroundings(sum_over_replicas({k: t.count for k, t in terms.items()}), {}, {})
        statistics = self._network.read_statistics()
        previews: list[Tensors] = []
        for index in range(self._slices):
            with tf.control_dependencies(tf.nest.flatten(previews)):
                part = replica_id() * self._slices + index
                previews.append(self._outputs(self._slice(shard, tf.constant(index)), step, part))
        self._network.restore_statistics(statistics)
        outputs = tf.nest.map_structure(lambda *slices: _interleave(slices), *previews)
        joined = tf.nest.map_structure(gather, (self._objective.inputs(shard), outputs))
        return Surroundings({}, *joined)

    def _slice_outputs(self, batch: Tensors, step: Tensor, part: Tensor) -> Tensors:
        self._network.reseed(random_key(self._seed, step, Stream.MODEL, part))
        return self._network(batch, training=True)

    def _slice_share(
        self, batch: Tensors, around: Surroundings, step: Tensor, part: Tensor, loss_scale: Tensor
    ) -> Share:
        objective = self._objective
        variables = {name: weight.value for name, weight in self._network.trainable.items()}
        with tf.GradientTape() as tape, self._watched.forward_recorder() as recorder:
            outputs = self._slice_outputs(batch, step, part)
            if around.outputs:
                outputs = {
                    key: self._splice(around.outputs[key], value, part)
                    for key, value in outputs.items()
                }
            terms = objective.terms(around.batch or batch, outputs, training=True)
            values = {
                name: tf.math.divide_no_nan(term.total, around.counts.get(name, term.count))
                for name, term in terms.items()
            }
            if around.outputs:
                # Each slice has the whole value, but the gradient through its own examples only.
                surplus = 1 - 1 / self._parts
                values = {name: v - tf.stop_gradient(v * surplus) for name, v in values.items()}
            extras = {**objective.auxiliary(), "weight_decay": objective.weight_decay()}
            losses = objective.with_total(values | {k: v / self._parts for k, v in extras.items()})
            scaled = losses["total"] * loss_scale
        found = tape.gradient(scaled, variables, unconnected_gradients="zero")
        gradients = {
            # Dense, because the norm of a sparse gradient is wrong where an index repeats.
            name: tf.convert_to_tensor(gradient)
            for name, gradient in found.items()
        }
        return Share(gradients, losses, self._watched.tally(recorder))

    def _splice(self, everyone: Tensor, own: Tensor, part: Tensor) -> Tensor:
        """The global outputs with this slice's live ones in their rows."""
        replica, index = part // self._slices, part % self._slices
        rows = (replica * own.shape[0] + tf.range(own.shape[0])) * self._slices + index
        return tf.tensor_scatter_nd_update(everyone, rows[:, None], own)


def _interleave(slices: tuple[Tensor, ...]) -> Tensor:
    """Undoes the cutting of a shard into slices."""
    return tf.reshape(tf.stack(slices, axis=1), [-1, *slices[0].shape[1:]])
