"""One training step, traced twice: with the collections, and without for the steps in between."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from normscope.config.schema import Config
from normscope.interface import Arrays, Tensor, Tensors
from normscope.recording.tallies import Summary, summarize, variable_scalars
from normscope.recording.variables import collect_gradients, collect_updates, collect_weights
from normscope.runtime.collector import Collector
from normscope.runtime.devices import Devices, sum_over_replicas
from normscope.runtime.network import Network
from normscope.runtime.objective import Objective
from normscope.training.sharding import Gradients
from normscope.training.updates import Updater

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StepResult:
    loss: float
    diverged: bool
    stop: bool  # Whether any worker was asked to stop.
    summary: Summary


class TrainStep:
    def __init__(
        self,
        config: Config,
        network: Network,
        objective: Objective,
        updater: Updater,
        devices: Devices,
    ) -> None:
        self._network, self._updater, self._devices = network, updater, devices
        self._watched = Collector(config.collections)

        def traced(watched: Collector) -> Callable[..., Any]:
            gradients = Gradients(config, network, objective, devices, watched)
            return devices.graph(lambda *arguments: self._step(gradients, watched, *arguments))

        self._quiet = self._recording = traced(self._watched)
        if self._watched.costs_anything and config.collections.every > 1:
            self._quiet = traced(Collector(config.collections, active=False))

    def __call__(
        self,
        shards: dict[int, Arrays],
        step: int,
        learning_rate: float,
        *,
        recording: bool,
        stop: bool = False,
    ) -> StepResult:
        function = self._recording if recording else self._quiet
        found = function(*self._arguments(shards, step, learning_rate, stop))
        losses = {name: float(value) for name, value in found["losses"].items()}
        summary = summarize(found["tallies"])
        for tags, values in found["scalars"].items():
            summary.scalars.update(zip(tags, values.numpy().tolist(), strict=True))
        summary.scalars.update(
            {f"losses/{name}": v for name, v in losses.items() if self._watched.logs_loss(name)}
        )
        if step == 1 and (idle := self._watched.idle_patterns()):
            log.warning("These patterns in `collections` match nothing: %s", ", ".join(idle))
        summary.scalars["optimizer/learning_rate"] = learning_rate
        if self._updater.scales_loss:
            # An overflow is routine while a smaller scale can cure it.
            diverged = summary.scalars["optimizer/loss_scale"] <= 1 and not found["taken"]
        else:
            diverged = not np.isfinite(losses["total"])
        return StepResult(losses["total"], diverged, bool(found["stop"]), summary)

    def layer_order(self) -> dict[str, list[str]]:
        """The content of layers.json, which is complete after the first recording step."""
        activations = self._watched.activation_order()
        return {"activations": activations, "variables": self._network.variable_order}

    def graph_def(self, shards: dict[int, Arrays], *, recording: bool = False) -> Any:
        """The step's graph, or None when it runs eagerly."""
        function: Any = self._recording if recording else self._quiet
        if self._devices.config.eager:
            return None
        arguments = self._arguments(shards, 0, 0.0, False)
        return function.get_concrete_function(*arguments).graph.as_graph_def()

    def _arguments(
        self, shards: dict[int, Arrays], step: int, learning_rate: float, stop: bool
    ) -> tuple[Any, ...]:
        numbers = (np.int32(step), np.float32(learning_rate), np.float32(stop))
        return (self._devices.distribute(shards), *map(tf.convert_to_tensor, numbers))

    def _step(
        self,
        gradients_of: Gradients,
        watched: Collector,
        shards: Any,
        step: Tensor,
        learning_rate: Tensor,
        stop: Tensor,
    ) -> dict[str, Any]:
        network, updater, devices = self._network, self._updater, self._devices
        scale = updater.current_scale()

        def on_replica(shard: Tensors) -> tuple[Any, ...]:
            statistics = network.read_statistics() if updater.scales_loss else []
            gradients, losses, tallies = gradients_of(shard, step, scale)
            if updater.scales_loss:
                gradients = {name: gradient / scale for name, gradient in gradients.items()}
            return gradients, statistics, (losses, tallies, sum_over_replicas(tf.identity(stop)))

        gradients, statistics, reduced = devices.strategy.run(on_replica, (shards,))
        losses, tallies, stops = devices.first(reduced)
        before = self._read_weights() if "updates" in watched.names else {}
        taken = updater.apply(gradients, statistics, step, learning_rate)
        with watched.variable_recorder() as recorder:
            if watched.costs_anything:
                after = self._read_weights()
                collect_gradients(devices.first(gradients))
                collect_weights(after)
                collect_updates(before, {name: after[name] for name in before})
        scalars = variable_scalars(recorder)
        if updater.scales_loss:
            scalars["optimizer/loss_scale"] = scale
            scalars["optimizer/skipped_steps"] = tf.identity(updater.skipped_steps.value)
        return {
            "losses": losses,
            "tallies": {**tallies, **watched.tally(recorder)},
            # As one tensor, since each that the host fetches has a fixed cost.
            "scalars": {tuple(scalars): _stacked(scalars)} if scalars else {},
            "taken": taken,
            "stop": stops > 0,
        }

    def _read_weights(self) -> Tensors:
        return {name: w.value.read_value() for name, w in self._network.trainable.items()}


def _stacked(scalars: Tensors) -> Tensor:
    return tf.stack([tf.cast(value, tf.float32) for value in scalars.values()])
