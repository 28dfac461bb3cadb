"""From gradients to new weights: noise, clipping, the optimizer, the EMA and the loss scale.

Keras has options for most of these, but on several replicas it clips before summing and looks
for overflow on the first replica only. So the Keras optimizer does just its own update rule.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from normscope.interface import Tensor, Tensors
from normscope.internals.keras import steps_taken
from normscope.internals.tensorflow import replica_copy
from normscope.patterns import matches
from normscope.runtime.devices import Devices
from normscope.runtime.groups import DEFAULT, Group
from normscope.runtime.network import Network
from normscope.training.optimizers import (
    SHARD_MARK,
    build_optimizer,
    named_slots,
    rate_factor,
    undecayed,
)

_MAX_LOSS_SCALE = 2.0**24
_WEIGHT_NOISE_UNIT = 0.001  # tensor2tensor's, so that its settings carry over.


class Purpose(IntEnum):
    MODEL = 0
    GRADIENT_NOISE = 1
    WEIGHT_NOISE = 2


def random_key(seed: int, step: Tensor, purpose: Purpose, index: Tensor) -> Tensor:
    """An int32 [2] key, so that a checkpoint needs no RNG state. `index` tells draws apart."""
    key = tf.stack([tf.constant(seed, tf.int32), tf.cast(step, tf.int32)])
    part = tf.cast(index, tf.int32) * len(Purpose) + purpose.value
    return tf.random.fold_in(key, part, alg="philox")


class Updater:
    def __init__(self, network: Network, devices: Devices) -> None:
        config = network.config
        self._config, self._hardware, self._seed = config.optimizer, config.hardware, config.seed
        self._network, self._devices = network, devices
        self._indices = {name: index for index, name in enumerate(network.trainable)}
        self.scales_loss = config.hardware.scales_loss
        self.reached: set[str] = set()  # The variables that the step has found a gradient for.
        # Keras clips and squares an embedding's gradient per lookup, before it adds up the rows.
        self.takes_lookups = {
            name
            for group in network.groups
            for name in group.variables
            if self._config.like_fit and self._config.update_every == 1
            if group.settings.component["_target_"] == self._config.component["_target_"]
            if not group.settings.gradient_noise
        }
        with devices.strategy.scope():
            self.optimizers = {g.name: build_optimizer(g, network) for g in network.groups}
            self.averages = {
                name: self._beside(weight, weight.numpy())
                for name, weight in network.trainable.items()
                if config.optimizer.ema_decay
            }
            self._sums = {  # Of the gradients since the last update.
                name: self._beside(weight, np.zeros(weight.shape, weight.dtype))
                for name, weight in network.trainable.items()
                if config.optimizer.update_every > 1
            }
        self.loss_scale = keras.Variable(config.hardware.loss_scale, dtype="float32")
        self.skipped_steps = keras.Variable(0, dtype="int64", trainable=False)
        self._finite_streak = keras.Variable(0, dtype="int64", trainable=False)

    def state(self) -> dict[str, keras.Variable]:
        """Every variable that a checkpoint needs, by its name there."""
        slots = {f"{name}/gradient_accumulator": total for name, total in self._sums.items()}
        for group in self._network.groups:
            slots |= named_slots(group, self.optimizers[group.name], self._network.trainable)
        return {
            **{f"model/{name}": weight for name, weight in self._network.weights.items()},
            **{f"ema/{name}": average for name, average in self.averages.items()},
            **{f"optimizer/{name}": slot for name, slot in slots.items()},
            "loop/loss_scale": self.loss_scale,
            "loop/skipped_steps": self.skipped_steps,
            "loop/finite_streak": self._finite_streak,
        }

    def continue_from(self, saved: keras.Optimizer) -> None:
        """Takes over the state of a saved model's optimizer, as `fit` does."""
        weights, state = self._network.weights, self.state()
        whole = Group(DEFAULT, list(weights), self._config)
        theirs = named_slots(whole, saved, weights)
        for name, slot in theirs.items():
            owner, _, kind = name.rpartition("/")
            own = state.get(f"ema/{owner}" if kind == "average" else f"optimizer/{name}")
            if own is not None and own.shape == slot.shape:
                own.assign(slot.numpy())
        for optimizer in (o for o in self.optimizers.values() if type(o) is type(saved)):
            for own, slot in zip(_counters(optimizer), _counters(saved), strict=False):
                own.assign(slot.numpy())
            steps_taken(optimizer).assign(self._config.earlier_steps // self._config.update_every)

    def updates_at(self, steps: Any) -> Any:
        """Whether an update is due after so many steps, not counting those that overflowed."""
        return (steps + self._config.earlier_steps) % self._config.update_every == 0

    def rate_tags(self, step: int, learning_rate: float) -> dict[str, float]:
        """`learning_rate` is the default group's at this step."""
        tags = {"optimizer/learning_rate": learning_rate}
        for group in self._network.groups:
            rate = self._share_of(learning_rate, group) if step >= group.start_step else 0.0
            if group.name:
                tags[f"optimizer/learning_rate/{group.name}"] = rate
            for name in (name for name in group.variables if name in group.factors):
                tags[f"optimizer/learning_rate/{name}"] = rate * group.factors[name]
        return tags

    def statistics_to_restore(self) -> Any:
        """Each replica's batch-norm statistics, if this step might be skipped."""
        return self._devices.strategy.run(self._network.read_statistics) if self.scales_loss else []

    def current_scale(self) -> Tensor:
        return tf.identity(self.loss_scale.value) if self.scales_loss else tf.constant(1.0)

    def apply(
        self,
        gradients: Any,
        statistics: Any,
        step: Tensor,
        learning_rate: Tensor,
        lookups: Any = None,
    ) -> Tensor:
        """Updates from true gradients, across replicas. Returns whether the step was taken.

        `statistics` are those from before the forward pass, which a skipped step puts back.
        """
        strategy = self._devices.strategy
        for group in self._network.groups:
            self.optimizers[group.name].learning_rate = self._share_of(learning_rate, group)

        def update(group: Group, ready: Any) -> Tensor:
            strategy.run(partial(self._update_group, group), (ready, step, learning_rate))
            return tf.constant(True)

        def update_all(gradients: Any) -> Tensor:
            ready = strategy.run(self._noised_and_clipped, (gradients, step, lookups))
            for group in self._network.groups:
                if group.start_step == 1:
                    update(group, ready)
                else:
                    has_started = step >= group.start_step
                    tf.cond(has_started, partial(update, group, ready), lambda: tf.constant(False))
            return tf.constant(True)

        def take_step() -> Tensor:
            taken = step
            if self.scales_loss:
                taken -= tf.cast(self.skipped_steps.value, step.dtype)
            with self._constraints_last():
                if self._sums:
                    is_due = self.updates_at(taken)
                    means = strategy.run(self._accumulated, (gradients, is_due))
                    tf.cond(is_due, partial(update_all, means), lambda: tf.constant(False))
                else:
                    update_all(gradients)
                if self.averages:
                    strategy.run(self._update_averages, (taken,))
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

    def _beside(self, weight: keras.Variable, values: np.ndarray) -> keras.Variable:
        with self._devices.strategy.extended.colocate_vars_with(weight.value):
            return keras.Variable(values, trainable=False, aggregation="none")

    def _accumulated(self, gradients: Tensors, is_due: Tensor) -> Tensors:
        """The mean since the last update. If the next one is due, the sums start again."""
        means = {}
        for name, gradient in gradients.items():
            stored = replica_copy(self._sums[name].value)
            total = stored + gradient
            stored.assign(tf.where(is_due, tf.zeros_like(total), total))
            means[name] = total / self._config.update_every
        return means

    @contextmanager
    def _constraints_last(self) -> Iterator[None]:
        """`fit` applies them after the average, and also at a step without an update."""
        trained = self._network.trainable.items() if self._config.like_fit else ()
        held = [(w, w.constraint) for name, w in trained if w.constraint and name in self.reached]
        try:
            for weight, _ in held:
                weight.constraint = None
            yield
        finally:
            for weight, constraint in held:
                weight.constraint = constraint

        def constrain() -> None:
            for weight, constraint in held:
                replica_copy(weight.value).assign(constraint(weight))

        if held:
            self._devices.strategy.run(constrain)

    def _noised_and_clipped(
        self, true_gradients: Tensors, step: Tensor, lookups: Any = None
    ) -> Tensors:
        """Groups with the same terms share a global norm, unless one sets a limit of its own."""
        gradients = dict(true_gradients)
        for name, (rows, indices) in (lookups or {}).items():
            shape = tf.shape(gradients[name], indices.dtype)
            gradients[name] = tf.IndexedSlices(rows, indices, shape)
        together: dict[tuple[Any, ...], list[str]] = defaultdict(list)
        for group in self._network.groups:
            config = group.settings
            for name in group.variables:
                if config.gradient_noise:
                    noise = self._noise(name, step, Purpose.GRADIENT_NOISE)
                    gradients[name] += config.gradient_noise * noise
                if limit := config.clip_value:
                    gradients[name] = tf.clip_by_value(gradients[name], -limit, limit)
                if config.clip_variable_norm:
                    gradients[name] = tf.clip_by_norm(gradients[name], config.clip_variable_norm)
            if config.clip_global_norm:
                peers = (group.clips_alone and group.name, group.start_step, *group.minimizes)
                together[config.clip_global_norm, *peers] += group.variables
        for (limit, *_), names in together.items():
            clipped, _ = tf.clip_by_global_norm([gradients[name] for name in names], limit)
            gradients |= dict(zip(names, clipped, strict=True))
        return gradients

    def _update_group(self, group: Group, ready: Tensors, step: Tensor, rate: Tensor) -> None:
        """Weight decay through the gradient, the optimizer's rule, and weight noise."""
        config, weights = group.settings, {n: self._network.trainable[n] for n in group.variables}
        optimizer = self.optimizers[group.name]
        if decay := config.weight_decay_gradient:
            is_sgd = isinstance(optimizer, keras.optimizers.SGD)
            spared, ready = undecayed(group, self._network), dict(ready)
            for name in (name for name in weights if name not in spared):
                # SGD then shrinks a variable by the same share at any width.
                own = decay / rate_factor(group, name) if is_sgd else decay
                ready[name] = tf.convert_to_tensor(ready[name]) + own * weights[name].value
        if not self._config.like_fit:
            optimizer.apply([ready[name] for name in weights], list(weights.values()))
        elif reached := [name for name in weights if name.partition(SHARD_MARK)[0] in self.reached]:
            optimizer.apply_gradients([(ready[name], weights[name]) for name in reached])
        for name, weight in weights.items():
            if config.weight_noise and not matches(name, config.weight_noise_exclude):
                size = _WEIGHT_NOISE_UNIT * config.weight_noise * self._share_of(rate, group)
                noise = size * self._noise(name, step, Purpose.WEIGHT_NOISE)
                replica_copy(weight.value).assign_add(noise)

    def _update_averages(self, taken: Tensor) -> None:
        config = self._config
        assert config.ema_decay
        share = 1 - config.ema_decay
        earlier_updates = (taken + config.earlier_steps - 1) // config.update_every
        if config.like_fit:  # Keras' average begins with the weights after the first update.
            share = tf.where(earlier_updates == 0, 1.0, share)
        for name, weight in self._network.trainable.items():
            average, live = replica_copy(self.averages[name].value), replica_copy(weight.value)
            average.assign_sub(tf.cast(share, average.dtype) * (average - weight.value))
            if config.ema_overwrite_every:
                is_due = (earlier_updates + 1) % config.ema_overwrite_every == 0
                live.assign(tf.where(is_due, average, live))

    def _share_of(self, learning_rate: Any, group: Group) -> Any:
        """All groups follow one schedule."""
        own, whole = group.settings.learning_rate, self._config.learning_rate
        return learning_rate if own == whole else learning_rate * (own / whole)

    def _noise(self, name: str, step: Tensor, purpose: Purpose) -> Tensor:
        """The same on every replica, so that their weights stay equal."""
        key = random_key(self._seed, step, purpose, self._indices[name])
        shape = self._network.trainable[name].shape
        return tf.random.stateless_truncated_normal(shape, key, alg="philox")

    def _adapt_loss_scale(self, taken: Tensor) -> None:
        scale = self.loss_scale.value
        streak = tf.where(taken, self._finite_streak.value + 1, 0)
        grows = streak >= self._hardware.loss_scale_growth_every
        factor = tf.where(taken, tf.where(grows, 2.0, 1.0), 0.5)
        # It does not grow past the limit, but a first scale above that stays.
        scale.assign(tf.minimum(scale * factor, tf.maximum(scale, _MAX_LOSS_SCALE)))
        self._finite_streak.value.assign(tf.where(grows, tf.zeros_like(streak), streak))
        self.skipped_steps.value.assign_add(tf.cast(~taken, tf.int64))


def _counters(optimizer: keras.Optimizer) -> list[keras.Variable]:
    """The state that belongs to no weight, and may have no name, such as Nadam's product."""
    return [v for v in optimizer.variables if re.fullmatch(r"variable(_\d+)?", v.name)]
