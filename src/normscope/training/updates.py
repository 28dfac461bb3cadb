"""From gradients to new weights: noise, clipping, the optimizer, the EMA and the loss scale.

Keras has options for most of these, but on several replicas it clips before summing and looks
for overflow on the first replica only. So the Keras optimizer does just its own update rule.
"""

from typing import Any

import keras
import tensorflow as tf

from normscope.config.components import build
from normscope.config.schema import Config
from normscope.errors import UserError
from normscope.interface import Tensor, Tensors
from normscope.internals.keras import slot_prefix
from normscope.internals.tensorflow import replica_copy
from normscope.patterns import matches
from normscope.runtime.devices import Devices
from normscope.runtime.network import Network
from normscope.training.fused_adam import fuse_update
from normscope.training.randomness import Purpose, random_key

_MAX_LOSS_SCALE = 2.0**24
_WEIGHT_NOISE_UNIT = 0.001  # tensor2tensor's, so that its settings carry over.


class Updater:
    def __init__(self, config: Config, network: Network, devices: Devices) -> None:
        self._config, self._hardware, self._seed = config.optimizer, config.hardware, config.seed
        self._network, self._devices = network, devices
        self.scales_loss = config.hardware.precision == "mixed_float16"
        with devices.strategy.scope():
            self.optimizer = _build_optimizer(config, network)
            self.averages = {
                name: keras.Variable(weight.numpy(), trainable=False, aggregation="none")
                for name, weight in network.trainable.items()
                if config.optimizer.ema_decay
            }
        self.loss_scale = keras.Variable(config.hardware.loss_scale, dtype="float32")
        self.skipped_steps = keras.Variable(0, dtype="int64", trainable=False)
        self._finite_streak = keras.Variable(0, dtype="int64", trainable=False)

    def state(self) -> dict[str, keras.Variable]:
        """Every variable that a checkpoint needs, by its name there."""
        return {
            **{f"model/{name}": weight for name, weight in self._network.weights.items()},
            **{f"ema/{name}": average for name, average in self.averages.items()},
            **{f"optimizer/{name}": slot for name, slot in self._named_slots().items()},
            "loop/loss_scale": self.loss_scale,
            "loop/skipped_steps": self.skipped_steps,
            "loop/finite_streak": self._finite_streak,
        }

    def statistics_to_restore(self) -> Any:
        """Each replica's batch-norm statistics, if this step might be skipped."""
        return self._devices.strategy.run(self._network.read_statistics) if self.scales_loss else []

    def current_scale(self) -> Tensor:
        return tf.identity(self.loss_scale.value) if self.scales_loss else tf.constant(1.0)

    def apply(self, gradients: Any, statistics: Any, step: Tensor, learning_rate: Tensor) -> Tensor:
        """Updates from true gradients, across replicas. Returns whether the step was taken.

        `statistics` are those from before the forward pass, which a skipped step puts back.
        """
        strategy = self._devices.strategy
        self.optimizer.learning_rate = learning_rate

        def take_step() -> Tensor:
            strategy.run(self._update_replica, (gradients, step, learning_rate))
            return tf.constant(True)

        def skip_step() -> Tensor:
            strategy.run(self._network.restore_statistics, (statistics,))
            return tf.constant(False)

        if not self.scales_loss:
            return take_step()
        # The gradients are already summed, so one replica's overflow shows in every copy.
        checks = [
            tf.reduce_all(tf.math.is_finite(g)) for g in self._devices.first(gradients).values()
        ]
        taken = tf.cond(tf.reduce_all(checks), take_step, skip_step)
        self._adapt_loss_scale(taken)
        return taken

    def _update_replica(self, named: Tensors, step: Tensor, learning_rate: Tensor) -> None:
        """Gradient noise, clipping, the optimizer's rule, weight noise, and the moving average."""
        config, weights = self._config, self._network.trainable
        gradients = [named[name] for name in weights]
        if config.gradient_noise:
            gradients = [
                gradient
                + config.gradient_noise * self._noise(gradient, step, Purpose.GRADIENT_NOISE, i)
                for i, gradient in enumerate(gradients)
            ]
        if config.clip_variable_norm:
            gradients = [tf.clip_by_norm(g, config.clip_variable_norm) for g in gradients]
        if config.clip_global_norm:
            gradients, _ = tf.clip_by_global_norm(gradients, config.clip_global_norm)
        if self._devices.replicas > 1:  # Keras sums over the replicas once more.
            gradients = [gradient / self._devices.replicas for gradient in gradients]
        self.optimizer.apply(gradients, list(weights.values()))
        for index, (name, weight) in enumerate(weights.items()):
            if config.weight_noise and not matches(name, config.weight_noise_exclude):
                size = _WEIGHT_NOISE_UNIT * config.weight_noise * learning_rate
                noise = size * self._noise(weight, step, Purpose.WEIGHT_NOISE, index)
                replica_copy(weight.value).assign_add(noise)
            if config.ema_decay:
                average = replica_copy(self.averages[name].value)
                average.assign_sub((1 - config.ema_decay) * (average - weight.value))

    def _noise(self, like: Tensor, step: Tensor, purpose: Purpose, index: int) -> Tensor:
        """The same on every replica, so that their weights stay equal."""
        key = random_key(self._seed, step, purpose, index)
        return tf.random.stateless_truncated_normal(like.shape, key, alg="philox")

    def _adapt_loss_scale(self, taken: Tensor) -> None:
        scale = self.loss_scale.value
        streak = tf.where(taken, self._finite_streak.value + 1, 0)
        grows = streak >= self._hardware.loss_scale_growth_every
        factor = tf.where(taken, tf.where(grows, 2.0, 1.0), 0.5)
        # It does not grow past the limit, but a first scale above that stays.
        scale.assign(tf.minimum(scale * factor, tf.maximum(scale, _MAX_LOSS_SCALE)))
        self._finite_streak.value.assign(tf.where(grows, tf.zeros_like(streak), streak))
        self.skipped_steps.value.assign_add(tf.cast(~taken, tf.int64))

    def _named_slots(self) -> dict[str, keras.Variable]:
        """Names slots `<variable>/<slot>`, which Keras spells `<its path, flattened>_<slot>`."""
        owners: dict[str, list[str]] = {}
        for name, weight in self._network.trainable.items():
            owners.setdefault(slot_prefix(weight), []).append(name)
        slots: dict[str, keras.Variable] = {}
        for slot in self.optimizer.variables:
            if slot is self.optimizer.learning_rate:
                continue  # The schedule sets it at every step.
            # Paths and slot names both hold underscores, so the longest path that fits is taken.
            words, names = slot.name.split("_"), []
            for length in range(len(words), 0, -1):
                path, kind = "_".join(words[:length]), "_".join(words[length:]) or "slot"
                names += [f"{owner}/{kind}" for owner in owners.get(path, ())]
            names += [slot.name, f"{slot.name}_{len(slots)}"]  # Such as `iteration`.
            slots[next(name for name in names if name not in slots)] = slot
        return slots


def _build_optimizer(config: Config, network: Network) -> keras.optimizers.Optimizer:
    component = config.optimizer.component
    try:
        optimizer = build("optimizer", component, learning_rate=config.optimizer.learning_rate)
    except (TypeError, ValueError) as error:
        raise UserError(f"optimizer: {component['_target_']} refuses: {error}") from None
    if not isinstance(optimizer, keras.optimizers.Optimizer):
        raise UserError(
            f"optimizer._target_ is {component['_target_']}, but should be a Keras optimizer."
        )
    weights = list(network.trainable.values())
    # Biases and norm scales are the variables with fewer than two axes.
    vectors = [weight for weight in weights if len(weight.shape) < 2]
    if vectors:
        optimizer.exclude_from_weight_decay(var_list=vectors)
    optimizer.build(weights)
    fuse_update(optimizer)
    return optimizer
