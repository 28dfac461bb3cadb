"""What is minimised: the loss's terms, those that the model adds, and weight decay."""

from collections.abc import Mapping

import keras
import tensorflow as tf

from normscope.config.components import spec_of
from normscope.config.schema import Config
from normscope.errors import UserError
from normscope.interface import Loss, LossTerm, Tensor, Tensors
from normscope.measuring.context import context
from normscope.patterns import is_taken, matches
from normscope.runtime.groups import variables_by_terms
from normscope.runtime.network import Network

RESERVED_TERMS = {"total", "weight_decay", "auxiliary"}


class Objective:
    def __init__(self, config: Config, network: Network) -> None:
        self.loss: Loss = network.loss
        self.term_names: set[str] = set()  # Of the loss itself, once it has been called.
        self._takes = spec_of(config.loss).takes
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
        decay, start = self.weight_decay(), self._config.weight_decay_start_step
        if training and start > 1:
            decay *= tf.cast(context().step >= start, tf.float32)
        extras = {**self.auxiliary(), "weight_decay": decay}
        return self.with_total(values | {name: value / slices for name, value in extras.items()})

    def goals(self, losses: Tensors) -> list[tuple[Tensor, list[str]]]:
        """Each value that is minimised, with the variables that minimise it. Mostly just one."""
        terms = [name for name in losses if name not in ("total", "weight_decay")]
        found = variables_by_terms(self._network.groups, terms)
        if list(found) == [tuple(terms)]:
            return [(losses["total"], list(self._network.trainable))]
        return [
            (self.with_total({n: losses[n] for n in (*names, "weight_decay")})["total"], variables)
            for names, variables in found.items()
        ]

    def inputs(self, batch: Tensors) -> Tensors:
        """The part of a batch that the loss declares it reads."""
        return {k: v for k, v in batch.items() if is_taken(k, self._takes) or not self._takes}

    def terms(self, batch: Tensors, outputs: Tensors, *, training: bool) -> dict[str, LossTerm]:
        with self._network.in_a_pass(batch, training=training):
            if isinstance(self.loss, keras.Layer):  # Keras takes only tensors by position.
                terms = self.loss(batch, outputs, training=training)
            else:
                terms = self.loss(batch, outputs, training)
        self.term_names |= terms.keys()
        clash = RESERVED_TERMS & terms.keys()
        if clash:
            raise ValueError(f"A loss term may not be called {clash.pop()}: the loop logs that.")
        return {
            name: LossTerm(tf.cast(total, tf.float32), tf.cast(count, tf.float32))
            for name, (total, count) in terms.items()
        }

    def auxiliary(self) -> Tensors:
        """What the last forward pass gave to `context().add_term`, and to `add_loss`."""
        terms = dict(self._network.added.terms)
        clashes = terms.keys() & (RESERVED_TERMS | self.term_names)
        if clashes:
            raise UserError(f"add_term was given the name {min(clashes)}, which another term has.")
        added = [tf.cast(loss, tf.float32) for loss in self._network.added.losses]
        if added and not self.loss.includes_penalties:
            terms["auxiliary"] = tf.add_n([tf.reduce_sum(loss) for loss in added])
        return terms

    def weight_decay(self) -> Tensor:
        """The configured L2 term, plus any Keras regularisers on the trained variables."""
        parts = [tf.constant(0.0)]
        settings = {name: g.settings for g in self._network.groups for name in g.variables}
        for name, weight in self._network.trainable.items():
            if name in self._network.variational:
                continue  # Its prior does that.
            config = settings[name]
            if config.weight_decay_loss and not matches(name, config.weight_decay_loss_exclude):
                parts.append(config.weight_decay_loss * tf.nn.l2_loss(weight.value))
            if weight.regularizer is not None and not self.loss.includes_penalties:
                parts.append(tf.cast(weight.regularizer(weight.value), tf.float32))
        return tf.add_n(parts)

    def with_total(self, values: Mapping[str, Tensor]) -> Tensors:
        left_out = () if self._config.weight_decay_in_total else ("weight_decay",)
        return {**values, "total": sum(v for name, v in values.items() if name not in left_out)}
