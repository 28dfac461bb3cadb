"""Where `train` gets its measurements of the gradient noise: from slices, or from two halves."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from normscope.interface import Tensor, Tensors
from normscope.internals.tensorflow import owner_of
from normscope.measuring import gradient_noise
from normscope.measuring.gradient_noise import Measurement
from normscope.measuring.summary import Aggregate
from normscope.measuring.variables import squared_norm, values_restored
from normscope.runtime.devices import Devices
from normscope.runtime.network import Network
from normscope.training.sharding import PassResult, Slice

_SHARES = "gradient_noise:shares"  # Among the aggregates, which add up over slices and replicas.


class BatchNoise:
    """`gradients_of` takes a slice as a batch of its own, and the step."""

    def __init__(
        self,
        network: Network,
        devices: Devices,
        slices: int,
        gradients_of: Callable[[Slice, Tensor], Tensors],
    ) -> None:
        self._network, self._devices, self._slices = network, devices, slices
        self._size = network.config.trainer.batch_size
        self._gradients_of: Any = (
            devices.compiled(gradients_of) if devices.xla else devices.graph(gradients_of)
        )
        self._halves_graph = devices.graph(self._squares_of_halves)
        is_on = gradient_noise.is_logged(network.config.collections)
        if is_on and (obstacle := self._obstacle()):
            gradient_noise.say_unmeasured(obstacle)
            is_on = False
        self.from_slices, self._from_halves = is_on and slices > 1, is_on and slices == 1

    def with_share(self, result: PassResult) -> PassResult:
        """In the graph: a slice's result, with the size of its gradient."""
        gradients = tf.nest.flatten(result.gradients)  # On parameter servers, one for each shard.
        share = Aggregate(squared_norm(gradients)[None], tf.zeros(2))
        return result._replace(aggregates=result.aggregates | {_SHARES: share})

    def take_squares(self, whole: PassResult) -> list[Tensor]:
        """In the graph: takes out what `with_share` has added, if it has, for `measurement`."""
        if _SHARES not in whole.aggregates:
            return []
        return [squared_norm(whole.gradients.values()), whole.aggregates.pop(_SHARES).sums[0]]

    def squares_of_halves(self, shards: Any, step: Tensor) -> list[Tensor]:
        """Before the step, and in a graph of its own, so that the step's graph stays as it is."""
        if not self._from_halves:
            return []
        try:
            return list(self._halves_graph(shards, step))
        except ValueError as error:  # As from a model that is built for one batch size.
            gradient_noise.say_unmeasured(f"half a batch fails with {error!r}")
            self._from_halves = False
            return []

    def measurement(self, squares: Sequence[Tensor]) -> Measurement | None:
        if not squares:
            return None
        parts = max(self._slices, 2)
        whole, shares = map(float, squares)
        return Measurement.of_shares(whole, shares, parts, self._size // parts * parts)

    def _squares_of_halves(self, shards: Any, step: Tensor) -> list[Tensor]:
        first, second = (self._gradient_of_half(shards, step, tf.constant(n)) for n in (0, 1))
        return [squared_norm([first + second]), squared_norm([first, second])]

    def _gradient_of_half(self, shards: Any, step: Tensor, number: Tensor) -> Tensor:
        """Its share of the batch's, as one vector. An odd batch's last example is left out."""

        def on_replica(shard: Tensors) -> Tensor:
            rows = 2 * tf.range(self._size // 2) + number
            half = {key: tf.gather(value, rows) for key, value in shard.items()}
            part = Slice(half, number, {}, {}, {})
            with values_restored(self._variables_used(part, step)):
                gradients = self._gradients_of(part, step).values()
            return tf.concat([tf.cast(tf.reshape(g, [-1]), tf.float32) for g in gradients], 0) / 2

        return self._devices.first(self._devices.strategy.run(on_replica, (shards,)))

    def _variables_used(self, part: Slice, step: Tensor) -> list[tf.Variable]:
        """A graph also knows those that no layer holds, such as a counter in a loss."""
        if self._devices.config.eager:
            return [weight.value for weight in self._network.weights.values()]
        traced = self._gradients_of.get_concrete_function(part, step)
        owners = map(owner_of, traced.captured_inputs)
        return [owner for owner in owners if isinstance(owner, tf.Variable)]

    def _obstacle(self) -> str | None:
        network, config = self._network, self._network.config
        if config.trainer.overfit_batch:
            return "with trainer.overfit_batch, every step has the same examples"
        if self._slices > 1:
            return None
        if config.hardware.devices == "parameter_server":
            return "on parameter servers it needs an optimizer.accumulate of 2 or more"
        fewest = 4 if network.batch_norms else 2
        if self._size < fewest:
            return f"trainer.batch_size is {self._size}, and it takes {fewest} to split a batch"
        return None
