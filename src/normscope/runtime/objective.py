"""What is minimised: the loss's terms, the model's own `add_loss` values, and weight decay."""

from collections.abc import Mapping

import tensorflow as tf

from normscope.config.components import build, spec_of
from normscope.config.schema import Config
from normscope.interface import Loss, LossTerm, Tensor, Tensors
from normscope.patterns import matches
from normscope.runtime.network import Network

RESERVED_TERMS = {"total", "weight_decay", "auxiliary"}


class Objective:
    def __init__(self, config: Config, network: Network) -> None:
        self.loss: Loss = build("loss", config.loss)
        self._takes = {key for take in spec_of(config.loss).takes for key in take.split("|")}
        self._network, self._config = network, config.optimizer

    def losses(
        self,
        batch: Tensors,
        outputs: Tensors,
        *,
        training: bool,
        counts: Tensors | None = None,
        slices: int = 1,
    ) -> Tensors:
        """The mean of each term, `auxiliary`, `weight_decay`, and their sum as `total`.

        For one of several `slices` of a batch, these are its shares, which add up to the values of
        the whole batch. `counts` are then the terms' counts over the whole batch.
        """
        values = {
            name: tf.math.divide_no_nan(term.total, (counts or {}).get(name, term.count))
            for name, term in self.terms(batch, outputs, training=training).items()
        }
        if self.loss.compares_examples and slices > 1:
            # Each slice has the whole value, but the gradient through its own examples only.
            # So the value is divided by `slices`, and the gradient is left whole.
            surplus = 1 - 1 / slices
            values = {name: v - tf.stop_gradient(v * surplus) for name, v in values.items()}
        extras = {**self.auxiliary(), "weight_decay": self.weight_decay()}
        return self.with_total(values | {name: value / slices for name, value in extras.items()})

    def inputs(self, batch: Tensors) -> Tensors:
        """The part of a batch that the loss declares it reads."""
        return {k: v for k, v in batch.items() if k in self._takes or not self._takes}

    def terms(self, batch: Tensors, outputs: Tensors, *, training: bool) -> dict[str, LossTerm]:
        terms = self.loss(batch, outputs, training)
        clash = RESERVED_TERMS & terms.keys()
        if clash:
            raise ValueError(f"A loss term may not be called {clash.pop()}: the loop logs that.")
        return {
            name: LossTerm(tf.cast(total, tf.float32), tf.cast(count, tf.float32))
            for name, (total, count) in terms.items()
        }

    def auxiliary(self) -> Tensors:
        """What layers passed to `add_loss` in the last forward pass, if anything."""
        added = [tf.cast(loss, tf.float32) for loss in self._network.added_losses()]
        return {"auxiliary": tf.add_n([tf.reduce_sum(loss) for loss in added])} if added else {}

    def weight_decay(self) -> Tensor:
        """The configured L2 term, plus any Keras regularisers on the trained variables."""
        config, parts = self._config, [tf.constant(0.0)]
        for name, weight in self._network.trainable.items():
            if config.weight_decay_loss and not matches(name, config.weight_decay_loss_exclude):
                parts.append(config.weight_decay_loss * tf.nn.l2_loss(weight.value))
            if weight.regularizer is not None:
                parts.append(tf.cast(weight.regularizer(weight.value), tf.float32))
        return tf.add_n(parts)

    def with_total(self, values: Mapping[str, Tensor]) -> Tensors:
        left_out = () if self._config.weight_decay_in_total else ("weight_decay",)
        return {**values, "total": sum(v for name, v in values.items() if name not in left_out)}
