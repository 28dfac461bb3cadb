"""The step, with its slices on the workers and its update on the servers.

The chief adds the slices up in their order, so it does not matter which worker took which. A worker
changes no variable, so a slice that was lost with its worker is simply taken again.
"""

import logging
from collections.abc import Callable
from functools import cache, reduce
from typing import Any

import numpy as np
import tensorflow as tf

from normscope.errors import UserError, some_of
from normscope.interface import Arrays, Tensor, Tensors
from normscope.measuring.measurer import Measurer
from normscope.measuring.recorder import l2_norm
from normscope.runtime.devices import as_tensors
from normscope.training.servers.coordinator import Coordinator
from normscope.training.servers.variables import ServerVariables, copy_state
from normscope.training.sharding import PassResult, Slice
from normscope.training.step import StepResult, TrainStep
from normscope.training.updates import Updater

log = logging.getLogger(__name__)

_ASSIGNMENTS = ("AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp")


class ServerStep:
    """Is launched like the chief's own `step`, whose state is out of date until `fetch`."""

    def __init__(self, step: TrainStep, coordinator: Coordinator) -> None:
        self._step, self._coordinator = step, coordinator
        servers = len(coordinator.cluster.addresses["ps"])
        shards = step.config.hardware.table_shards or servers
        self._variables = ServerVariables(step.network, servers, shards)
        self._updater = Updater(self._variables.network, step.devices)
        self._updater.reached = step.updater.reached
        self._is_ahead = False
        self._graphs = cache(self._trace)
        self._rest = tf.function(self._rest_of_batch, autograph=False)

    def start(self, batch: Arrays) -> None:
        """Hands the chief's state to the servers, and refuses a model that cannot train there."""
        copy_state(self._step.updater.state(), self._updater.state(), up=True)
        self._example = as_tensors(batch)
        self._graphs(self._step.measurers[True])
        whole = [name for name, table in self._variables.tables.items() if table.is_read_whole]
        if whole:
            log.warning(
                "%s is also read whole, as by a regularizer, optimizer.weight_decay_loss or tied "
                "weights. So all of it travels at every step.",
                some_of(whole),
            )

    def fetch(self) -> None:
        if self._is_ahead:
            with self._coordinator.noticing_lost_servers():
                copy_state(self._step.updater.state(), self._updater.state(), up=False)
        self._is_ahead = False

    def launch(
        self, shards: dict[int, Arrays], step: int, rate: float, *, recording: bool, stop: bool
    ) -> Callable[[], StepResult]:
        of_slice, update = self._graphs(self._step.measurers[recording])
        batch, number, self._is_ahead = as_tensors(shards[0]), tf.constant(step), True
        with self._coordinator.noticing_lost_servers():
            calls = [(part, number) for part in self._slices(batch, number)]
            results = self._coordinator.run(of_slice, calls)
            found = update(tf.stack(results), number, tf.constant(np.float32(rate)))
            result = self._step.result_of(found | {"stop": stop}, step, rate)
        return lambda: result

    def _slices(self, batch: Tensors, step: Tensor) -> list[Slice]:
        sharding = self._step.sharding
        if self._step.objective.loss.compares_examples:  # That takes the servers' weights.
            traced = self._rest.get_concrete_function(batch, step)
            (rest,) = self._coordinator.run(traced, [(batch, step)])
        else:
            rest = self._rest(batch, step)
        return [
            Slice(sharding.cut(batch, n), tf.constant(n), *rest) for n in range(sharding.slices)
        ]

    def _rest_of_batch(self, batch: Tensors, step: Tensor) -> tuple[Tensors, ...]:
        if not self._step.objective.loss.compares_examples:
            return self._step.sharding.rest_of_batch(batch, step)
        with self._variables.standing_in():
            return self._step.sharding.rest_of_batch(batch, step)

    def _trace(self, measurer: Measurer) -> tuple[Any, Any]:
        """A slice's result travels as one tensor of strings, since each tensor costs a message."""
        stored, layouts = self._variables.network.trainable, list[Any]()
        variables = {
            name: [stored[part].value for part in self._variables.parts[name]]
            for name in self._step.network.trainable
        }

        def of_slice(part: Slice, step: Tensor) -> Tensor:
            with self._variables.standing_in():
                result = self._step.forward_and_backward(
                    measurer.forward_pass, variables, part, step, tf.constant(1.0)
                )
            if self._step.has_shares(measurer):
                result = self._step.noise.with_share(result)
            gradients = {
                name: _for_sending(gradient, is_table=whole in self._variables.tables)
                for whole, each in result.gradients.items()
                for name, gradient in zip(self._variables.parts[whole], each, strict=True)
            }
            sent = tf.nest.map_structure(tf.convert_to_tensor, result._replace(gradients=gradients))
            layouts.append(tf.nest.map_structure(tf.TensorSpec.from_tensor, sent))
            return tf.stack([tf.io.serialize_tensor(tensor) for tensor in tf.nest.flatten(sent)])

        def update(packed: Tensor, step: Tensor, rate: Tensor) -> dict[str, Any]:
            results = [_unpacked(row, layouts[-1]) for row in tf.unstack(packed)]
            with self._variables.standing_in(), _near_the_variables(self._updater):
                return self._update(measurer, results, step, rate)

        one = tf.constant(1)
        part = self._slices(self._example, one)[0]
        traced = tf.function(of_slice, autograph=False).get_concrete_function(part, one)
        self._require_no_assignments(traced.graph)
        return traced, tf.function(update, autograph=False)

    def _update(
        self, measurer: Measurer, results: list[PassResult], step: Tensor, rate: Tensor
    ) -> dict[str, Any]:
        stored, gradients = self._variables.network.trainable, {}
        for name, variable in stored.items():
            each = [result.gradients[name] for result in results]
            if not isinstance(each[0], tuple):
                gradients[name] = reduce(tf.add, each)
                continue
            values, rows = (tf.concat(parts, axis=0) for parts in zip(*each, strict=True))
            with tf.device(variable.value.device):  # Dense only there, for the rule of one device.
                gradients[name] = tf.math.unsorted_segment_sum(values, rows, variable.shape[0])

        def read() -> Tensors:
            wanted = stored if measurer.costs_anything else {}
            return {name: variable.value.read_value() for name, variable in wanted.items()}

        before = read()
        was_taken = self._updater.apply(gradients, [], step, rate)
        after = read()
        total = reduce(PassResult.plus, [result._replace(gradients={}) for result in results])
        binned = self._step.config.collections.histograms if measurer.costs_anything else ()
        total = total._replace(gradients=self._joined(gradients, whole="gradients" in binned))
        weights = self._joined(after, whole="weights" in binned)
        ends = self._before_and_after(before, after)
        measured = self._step.measure(measurer, total, weights, ends, tf.constant(1.0))
        return measured | {"was_taken": was_taken}

    def _joined(self, tensors: Tensors, *, whole: bool = False) -> Tensors:
        """By variable. Its shards' norms stand for a table, unless a histogram needs all of it."""
        joined = {name: tensors[name] for name in self._step.network.trainable if tensors}
        for name in joined.keys() & self._variables.tables.keys():
            parts = [tensors[part] for part in self._variables.parts[name]]
            if whole:
                joined[name] = tf.concat(parts, axis=0)
            else:
                joined[name] = tf.stack([l2_norm(part) for part in parts])
        return joined

    def _before_and_after(self, before: Tensors, after: Tensors) -> tuple[Tensors, Tensors]:
        """For a table, two short vectors of the same norm and distance."""
        starts, ends = (self._joined(weights) for weights in (before, after))
        for name in starts.keys() & self._variables.tables.keys():
            moves = [l2_norm(after[part] - before[part]) for part in self._variables.parts[name]]
            ends[name] = tf.concat([starts[name], moves], axis=0)
            starts[name] = tf.pad(starts[name], [[0, len(moves)]])
        return starts, ends

    def _require_no_assignments(self, graph: Any) -> None:
        stored = self._variables.network.weights
        names = {id(variable.value.handle): name for name, variable in stored.items()}
        handles = {inner.name: names.get(id(outer)) for outer, inner in graph.captures}
        targets = [op.inputs[0].name for op in graph.get_operations() if op.type in _ASSIGNMENTS]
        changed = list(filter(None, map(handles.get, targets)))
        if changed:
            raise UserError(
                f"The model changes {some_of(changed, 2)} in its forward pass, as batch norm does, "
                "and the workers of hardware=parameter_server cannot share that. Freeze those "
                "layers, with model.backbone.frozen=true or trainer.freeze, or use "
                "hardware=multi_worker."
            )


def _for_sending(gradient: Any, *, is_table: bool) -> Any:
    """A table's gradient travels as its values and their rows."""
    if is_table and isinstance(gradient, tf.IndexedSlices):
        return gradient.values, tf.cast(gradient.indices, tf.int32)
    return gradient


def _unpacked(row: Tensor, layout: Any) -> Any:
    tensors = [
        tf.ensure_shape(tf.io.parse_tensor(text, spec.dtype), spec.shape)
        for text, spec in zip(tf.unstack(row), tf.nest.flatten(layout), strict=True)
    ]
    return tf.nest.pack_sequence_as(layout, tensors)


def _near_the_variables(updater: Updater) -> Any:
    """An op runs on the server that has its variable or array, so that only scalars leave it."""
    graph = tf.compat.v1.get_default_graph()
    variables = [variable.value for variable in updater.state().values()]
    homes = {graph.capture(variable.handle).name: variable.device for variable in variables}

    def home_of(tensor: Tensor) -> str:
        if not tensor.shape.rank:
            return homes.get(tensor.name, "")
        is_read = tensor.op.type == "ReadVariableOp"
        return home_of(tensor.op.inputs[0]) if is_read else tensor.op.device

    def device_of(op: Any) -> str:
        return op.device or next((h for h in map(home_of, op.inputs) if "/job:ps" in h), "")

    return graph.device(device_of)
