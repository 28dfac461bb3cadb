"""One training step: forward, loss, gradient, update. docs/step.md walks through it."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from normscope.config.schema import Config
from normscope.interface import Arrays, Tensor, Tensors
from normscope.layers.fast_cpu.fusion import is_on_cpu
from normscope.measuring.aggregates import packed, summarize, unpacked
from normscope.measuring.gradient_noise import Measurement
from normscope.measuring.measurer import Measurer, PassObserver
from normscope.measuring.summary import Summary
from normscope.measuring.variables import joint_norm
from normscope.runs import tags
from normscope.runs.batch_advice import ADVICE_TAGS
from normscope.runtime.devices import Devices
from normscope.runtime.network import Network
from normscope.runtime.noise import warn_of_hidden_state
from normscope.runtime.objective import Objective
from normscope.training.batch_noise import BatchNoise
from normscope.training.sharding import PassResult, Sharding, Slice
from normscope.training.updates import Purpose, Updater, random_key


@dataclass(frozen=True)
class StepResult:
    loss: float
    losses: dict[str, float]  # By term.
    gradient_norm: float | None  # Of all gradients together, if that collection is on.
    diverged: bool
    stop: bool  # Whether any worker was asked to stop.
    summary: Summary
    noise: Measurement | None  # Of the gradient, at a recording step with that collection on.
    earlier: Sequence[list[float]] = ()  # The loss and gradient norm of the call's other steps.


class TrainStep:
    """The step has two graphs: a recording one with the collections, and a quiet one without.

    A shard is one replica's part of the batch, and a slice is a shard's part under accumulation.
    Aggregates are the sums and maxima of what was collected, which add up over both.
    """

    def __init__(self, config: Config, network: Network, devices: Devices) -> None:
        self.config, self.network, self.devices = config, network, devices
        self.updater = Updater(network, devices)
        self.objective = Objective(config, network)
        self.sharding = Sharding(network, self.objective, devices, self._forward)
        self.noise = BatchNoise(network, devices, self.sharding.slices, self._gradients_alone)
        self._measurer = Measurer(config.collections, network, signals=True)
        self.measurers = {True: self._measurer, False: self._measurer}  # By `recording`.
        graph = devices.graph(partial(self._step, self._measurer))
        self.graphs: dict[bool, Any] = {True: graph, False: graph}
        if self._measurer.costs_anything and config.collections.every > 1:
            self.measurers[False] = Measurer(config.collections, network, active=False)
            self.graphs[False] = devices.graph(partial(self._step, self.measurers[False]))

    # The graph.

    def _step(
        self, measurer: Measurer, shards: Any, step: Tensor, learning_rate: Tensor, stop: Tensor
    ) -> dict[str, Any]:
        loss_scale = self.updater.current_scale()  # 1, unless the loss is scaled.
        statistics = self.updater.statistics_to_restore()
        on_replicas = self.gradients(
            measurer.forward_pass, shards, step, loss_scale, with_shares=self.has_shares(measurer)
        )
        before = self._read_weights() if "updates" in measurer.names else {}
        was_taken = self.updater.apply(
            on_replicas.gradients, statistics, step, learning_rate, on_replicas.lookups
        )
        after = self._read_weights() if measurer.costs_anything else {}
        result = self.devices.first(on_replicas)
        measured = self.measure(measurer, result, after, (before, after), loss_scale)
        return measured | {"was_taken": was_taken, "stop": self.devices.on_any_worker(stop)}

    def gradients(
        self,
        observe: PassObserver,
        shards: Any,
        step: Tensor,
        loss_scale: Tensor,
        *,
        with_shares: bool = False,
    ) -> PassResult:
        """The gradients, losses and aggregates of the whole batch. Every replica gets the same."""
        of_slice = partial(self._unscaled, observe)
        then = self.noise.with_share if with_shares else None
        # With one device and no accumulation, this is one call, on the whole batch. With
        # `hardware.xla`, that call is what gets compiled.
        return self.sharding.sum_over_slices(of_slice, shards, step, loss_scale, then)

    def has_shares(self, measurer: Measurer) -> bool:
        """Whether each slice tells the size of its gradient, for the noise scale."""
        return self.noise.from_slices and tags.GRADIENT_NOISE in measurer.names

    def _unscaled(
        self, observe: PassObserver, part: Slice, step: Tensor, loss_scale: Tensor
    ) -> PassResult:
        variables = {name: weight.value for name, weight in self.network.trainable.items()}
        found = self.forward_and_backward(observe, variables, part, step, loss_scale)
        # Dense, because the norm of a sparse gradient is wrong where an index repeats.
        gradients = {name: tf.convert_to_tensor(g) for name, g in found.gradients.items()}
        if self.updater.scales_loss:
            gradients = {name: value / loss_scale for name, value in gradients.items()}
        lookups = {
            name: (g.values / tf.cast(loss_scale, g.dtype), g.indices)
            for name, g in found.gradients.items()
            if isinstance(g, tf.IndexedSlices) and name in self.updater.takes_lookups
        }
        return found._replace(gradients=gradients, lookups=lookups)

    def _gradients_alone(self, part: Slice, step: Tensor) -> Tensors:
        loss_scale = self.updater.current_scale()
        return self._unscaled(lambda: nullcontext(dict), part, step, loss_scale).gradients

    def forward_and_backward(
        self,
        observe: PassObserver,
        variables: Tensors,
        part: Slice,
        step: Tensor,
        loss_scale: Tensor,
    ) -> PassResult:
        """One slice's share of the losses, and of their gradients by `variables`."""
        has_several_goals = any(group.minimizes for group in self.network.groups)
        with tf.GradientTape(persistent=has_several_goals) as tape, observe() as aggregate:
            outputs = self._forward(part.batch, step, part.number)
            # Unchanged, unless the loss compares examples across slices.
            batch, outputs, rows = self.sharding.as_the_loss_sees(part, outputs)
            with self.network.running(batch, training=True, step=step, rows=rows):
                losses = self.objective.losses(
                    batch, outputs, training=True, counts=part.counts, slices=self.sharding.slices
                )
            goals = [(loss * loss_scale, names) for loss, names in self.objective.goals(losses)]
        gradients: Tensors = {}
        # A layer that is rematerialised runs again here.
        with self._running(part.batch, step, part.number):
            for scaled_loss, names in goals:
                own = {name: variables[name] for name in names}
                gradients |= tape.gradient(scaled_loss, own)
        for name, each in gradients.items():  # On parameter servers, a list with one per shard.
            if any(gradient is not None for gradient in tf.nest.flatten(each)):
                self.updater.reached.add(name)
            gradients[name] = tf.nest.map_structure(_or_zeros, each, variables[name])
        return PassResult(gradients, losses, aggregate())

    def _forward(self, batch: Tensors, step: Tensor, slice_number: Tensor) -> Tensors:
        """All noise follows from the seed, the step and the slice, so it needs no saved state."""
        self.network.reseed(random_key(self.config.seed, step, Purpose.MODEL, slice_number))
        with self._running(batch, step, slice_number):
            return self.network(batch, training=True)

    def _running(self, batch: Tensors, step: Tensor, slice_number: Tensor) -> Any:
        rows = self.sharding.rows(batch, slice_number)
        return self.network.running(batch, training=True, step=step, rows=rows)

    def measure(
        self,
        measurer: Measurer,
        result: PassResult,
        weights: Tensors,
        before_and_after: tuple[Tensors, Tensors],
        loss_scale: Tensor,
    ) -> dict[str, Any]:
        """Adds the norms of the gradients, of the weights after the update, and of the update."""
        scalars, histograms = measurer.variables(result.gradients, weights, *before_and_after)
        if "weights" in measurer.names:
            spreads = self.network.variational.scalars()
            scalars |= {tag: value for tag, value in spreads.items() if measurer.keeps(tag)}
        # As one tensor, because fetching a tensor has a fixed cost. The key lists its tags.
        stacked = tf.stack([tf.cast(value, tf.float32) for value in scalars.values()])
        scaling = {}  # Apart from the scalars, since a quiet step needs these too.
        if self.updater.scales_loss:
            scaling["optimizer/loss_scale"] = loss_scale
            scaling["optimizer/skipped_steps"] = tf.identity(self.updater.skipped_steps.value)
        # Also in a quiet step, so that a spike between two logged steps is not lost.
        follows_gradients = "gradients" in self._measurer.names
        follows_gradients &= self.config.collections.keeps("gradients/global")
        # A choice between two branches would make the host wait for a GPU.
        norm_of = partial(joint_norm, branching=is_on_cpu())
        noise_squares = self.noise.take_squares(result)
        return {
            "noise_squares": noise_squares,
            "losses": result.losses,
            "gradient_norm": [norm_of(result.gradients.values())] if follows_gradients else [],
            "aggregates": packed(result.aggregates | histograms),
            "scalars": {tuple(scalars): stacked} if scalars else {},
            "scaling": scaling,
        }

    def _read_weights(self) -> Tensors:
        return {name: w.value.value() for name, w in self.network.trainable.items()}

    # The host.

    def __call__(
        self, shards: dict[int, Arrays], step: int, learning_rate: float, *, recording: bool
    ) -> StepResult:
        return self.launch(shards, step, learning_rate, recording=recording, stop=False)()

    def launch(
        self, shards: dict[int, Arrays], step: int, rate: float, *, recording: bool, stop: bool
    ) -> Callable[[], StepResult]:
        """Starts the graph on this worker's `shards` of the batch.

        What it returns waits for the device, and turns the step's numbers into tags.
        """
        batch, number, *others = self._arguments(shards, step, rate, stop)
        of_halves = self.noise.squares_of_halves(batch, number) if recording else []
        found = self.graphs[recording](batch, number, *others)
        found["noise_squares"] += of_halves
        if step == 1 and not self.devices.config.eager:
            warn_of_hidden_state(self.graph_def(shards, recording=recording))
        return partial(self.result_of, found, step, rate)

    def result_of(self, found: dict[str, Any], step: int, learning_rate: float) -> StepResult:
        losses = {name: float(value) for name, value in found["losses"].items()}
        summary = summarize(unpacked(found["aggregates"]))
        for names, values in found["scalars"].items():
            summary.scalars.update(zip(names, values.numpy().tolist(), strict=True))
        summary.scalars.update({tag: float(value) for tag, value in found["scaling"].items()})
        for name, value in losses.items():
            if self._measurer.logs_loss(name):
                summary.scalars[f"losses/{name}"] = value
        summary.scalars.update(self.updater.rate_tags(step, learning_rate))
        skipped = int(summary.scalars.get("optimizer/skipped_steps", 0))
        is_waiting = not self.updater.updates_at(step - skipped)
        for group in self.network.groups:
            if step < group.start_step or is_waiting:
                for name in group.variables:  # A zero would read as a layer that is stuck.
                    summary.scalars.pop(f"updates/{name}", None)
        if step == 1 and tags.GRADIENT_NOISE in self._measurer.names:
            for tag in ADVICE_TAGS:  # So that a pattern for one does not count as idle.
                self._measurer.keeps(tag)
        if self.updater.scales_loss:
            # An overflow is routine while a smaller scale can cure it.
            diverged = summary.scalars["optimizer/loss_scale"] <= 1 and not found["was_taken"]
        else:
            diverged = not np.isfinite(losses["total"])
        stop = bool(found["stop"])
        gradient_norm = float(found["gradient_norm"][0]) if found["gradient_norm"] else None
        noise = self.noise.measurement(found["noise_squares"])
        return StepResult(losses["total"], losses, gradient_norm, diverged, stop, summary, noise)

    def layer_order(self) -> dict[str, list[str]]:
        """The content of layers.json, which is complete after the first recording step."""
        activations = self._measurer.activation_order()
        return {"activations": activations, "variables": self.network.variable_order}

    def graph_def(self, shards: dict[int, Arrays], *, recording: bool = False) -> Any:
        """The step's graph, or None when it runs eagerly."""
        if self.devices.config.eager:
            return None
        return self.graph(shards, recording=recording).as_graph_def()

    def graph(self, shards: dict[int, Arrays], *, recording: bool = False) -> Any:
        arguments = self._arguments(shards, 0, 0.0, False)
        return self.graphs[recording].get_concrete_function(*arguments).graph

    def _arguments(
        self, shards: dict[int, Arrays], step: int, learning_rate: float, stop: bool
    ) -> tuple[Any, ...]:
        numbers = (np.int32(step), np.float32(learning_rate), np.float32(stop))
        return (self.devices.distribute(shards), *map(tf.constant, numbers))


def _or_zeros(gradient: Tensor | None, variable: Tensor) -> Tensor:
    return tf.zeros(variable.shape, variable.dtype) if gradient is None else gradient
