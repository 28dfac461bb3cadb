"""A forward and backward pass that looks at what enters and leaves every layer.

It is the training step's own gradient code with taps added, so it runs under the same strategy,
accumulation, precision and compiler. Training itself never pays for it.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from normscope.config.schema import Config
from normscope.interface import Arrays, Tensor, Tensors
from normscope.recording.recorder import Recorder, current_graph
from normscope.recording.tallies import Tallies, Tally
from normscope.recording.taps import intercepted
from normscope.runtime.collector import Collector
from normscope.runtime.devices import Devices
from normscope.runtime.network import Network
from normscope.runtime.objective import Objective
from normscope.training.sharding import Gradients


class Reading(NamedTuple):
    non_finite: int = 0
    size: int = 0
    largest: float = 0.0  # Among the finite magnitudes.


class Crossing(NamedTuple):
    """Tensors on their way into or out of a layer. The model itself is the layer ""."""

    layer: str
    caller: str | None
    entering: bool
    values: Reading = Reading()
    gradients: Reading = Reading()


class Probed(NamedTuple):
    crossings: list[Crossing]  # In the order of the forward pass.
    losses: dict[str, float]
    gradients: dict[str, Reading]  # By variable.


class Probe:
    def __init__(
        self, config: Config, network: Network, objective: Objective, devices: Devices
    ) -> None:
        self._network, self._devices = network, devices
        self._taps = _Taps(config.collections, active=False)
        gradients = Gradients(config, network, objective, devices, self._taps)

        def on_replica(shard: Tensors, step: Tensor, scale: Tensor) -> tuple[Any, ...]:
            share = gradients(shard, step, scale)
            return share.tallies, share.losses, {k: _read([g]) for k, g in share.gradients.items()}

        self._run = devices.graph(lambda *a: devices.first(devices.strategy.run(on_replica, a)))

    def __call__(self, shards: dict[int, Arrays], step: int, loss_scale: Tensor) -> Probed:
        with intercepted({"": self._network.model, **self._network.layers}, self._taps.around):
            batch = self._devices.distribute(shards)
            tallies, losses, gradients = self._run(batch, tf.constant(step), loss_scale)
        crossings = [
            crossing._replace(
                values=_reading(tallies.get(f"values/{index}")),
                gradients=_reading(tallies.get(f"gradients/{index}")),
            )
            for index, crossing in enumerate(self._taps.crossings)
        ]
        return Probed(
            crossings,
            {name: float(value) for name, value in losses.items()},
            {name: _reading(tally) for name, tally in gradients.items()},
        )


class _Pass(threading.local):
    """Each replica traces its pass in a thread of its own."""

    def __init__(self) -> None:
        self.open = False
        self.graph: Any = None
        self.callers: list[str] = []
        self.crossings: list[Crossing] = []
        self.tallies: Tallies = {}


class _Taps(Collector):
    """Hands its readings over as tallies, which add up over slices and replicas."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._pass = _Pass()
        self.crossings: list[Crossing] = []

    @contextmanager
    def forward_recorder(self) -> Iterator[Recorder]:  # type: ignore[override]
        own = self._pass
        own.open, own.graph, own.crossings, own.tallies = True, current_graph(), [], {}
        try:
            yield Recorder(())
        finally:
            own.open, self.crossings = False, own.crossings

    def tally(self, recorder: Recorder) -> Tallies:
        return dict(self._pass.tallies)

    def around(self, path: str, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        own = self._pass
        # A tensor cannot leave a graph loop, so the layer that owns the loop answers for it.
        if not own.open or current_graph() is not own.graph:
            return call(*args, **kwargs)
        caller = own.callers[-1] if own.callers else None
        if caller is not None:
            args, kwargs = self._tap(Crossing(path, caller, entering=True), (args, kwargs))
        own.callers.append(path)
        try:
            outputs = call(*args, **kwargs)
        finally:
            own.callers.pop()
        return self._tap(Crossing(path, caller, entering=False), outputs)

    def _tap(self, crossing: Crossing, structure: Any) -> Any:
        leaves, tallies = tf.nest.flatten(structure), self._pass.tallies
        places = [
            i for i, x in enumerate(leaves) if isinstance(x, tf.Tensor) and x.dtype.is_floating
        ]
        index = len(self._pass.crossings)
        self._pass.crossings.append(crossing)
        if places:
            tallies[f"values/{index}"] = _read([leaves[place] for place in places])
        gradients: list[Tensor] = []

        def note(gradient: Tensor) -> Tensor:
            gradients.append(tf.convert_to_tensor(gradient))
            tallies[f"gradients/{index}"] = _read(gradients)
            return gradient

        for place in places:
            tapped = tf.custom_gradient(lambda x: (tf.identity(x), note))(leaves[place])
            if (mask := getattr(leaves[place], "_keras_mask", None)) is not None:
                tapped._keras_mask = mask
            leaves[place] = tapped
        return tf.nest.pack_sequence_as(structure, leaves) if places else structure


def _read(tensors: list[Tensor]) -> Tally:
    flat = [tf.reshape(tf.cast(tf.stop_gradient(t), tf.float32), [-1]) for t in tensors]
    sizes = tf.abs(tf.concat(flat, axis=0))
    finite = tf.math.is_finite(sizes)
    counts = tf.stack([tf.reduce_sum(tf.cast(~finite, tf.int32)), tf.size(sizes)])
    return Tally(tf.cast(counts, tf.float32), tf.reduce_max(tf.where(finite, sizes, 0.0))[None])


def _reading(tally: Tally | None) -> Reading:
    if tally is None:
        return Reading()
    non_finite, size = np.asarray(tally.sums)
    return Reading(int(non_finite), int(size), max(float(tally.peaks[0]), 0.0))
