"""Model-agnostic meta-learning (Finn et al., 2017). One example of a batch is one task."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from normscope.errors import UserError
from normscope.families.meta.learners import ConvLearner, DenseLearner, Weights
from normscope.interface import Tensor, Tensors
from normscope.layers.composite import Composite
from normscope.measuring.context import context
from normscope.measuring.recorder import collect, is_recording, scope

# The published settings, for regression and for images.
_WIDTHS = {False: (40, 40), True: (64, 64, 64, 64)}
_RATES = {"vector": 0.01, "label": 0.4}


class Maml(Composite):
    """Takes gradient steps on each task's support set, and then predicts for its queries.

    `prediction` is [tasks, queries, outputs]. `by_step` has one more axis after the first, for the
    predictions before any step and after each.
    """

    def __init__(
        self,
        *,
        widths: Sequence[int],
        inner_steps: int,
        eval_inner_steps: int | None,
        inner_rate: float | None,
        learn_rates: bool,
        first_order: bool,
        grey: bool,
        invert: bool,
        dropout: float,
        target: Mapping[str, Any],
        batch_shapes: Mapping[str, list[int]],
    ) -> None:
        super().__init__(name="model", autocast=False)  # Targets keep all their digits.
        self._target_key, self._first_order = target["kind"], first_order
        self._steps = {True: inner_steps, False: eval_inner_steps or inner_steps}
        shape, outputs = batch_shapes["query_inputs"][1:], target["shape"][-1]
        has_images = len(shape) == 3
        if (grey or invert) and not has_images:
            raise UserError(f"model.grey and model.invert are for images, but inputs are {shape}.")
        common = (shape, widths or _WIDTHS[has_images], outputs, dropout)
        self.learner = (
            ConvLearner(*common, grey=grey, invert=invert) if has_images else DenseLearner(*common)
        )
        rate = _RATES[self._target_key] if inner_rate is None else inner_rate
        self.rates = InnerRates(self.learner.adapted, rate, learnt=learn_rates)

    def call(self, batch: Tensors, training: bool = False) -> Tensors:
        tasks, steps = tf.shape(batch["query_inputs"])[0], self._steps[bool(training)]
        weights = [
            tuple(_for_each_task(variable, tasks) for variable in layer.weights)
            for layer in self.learner.adapted
        ]
        predictions = []
        for step in range(steps + 1):
            with scope(f"step_{step}"):
                predictions.append(self._predict(batch, weights, training))
                weights = self._adapt(batch, weights, training, is_last=step == steps)
        return {"prediction": predictions[-1], "by_step": tf.stack(predictions, axis=1)}

    def _predict(self, batch: Tensors, weights: Weights, training: bool) -> Tensor:
        with scope("query"):
            prediction = self.learner(batch["query_inputs"], weights, training=training)
        if self._target_key in batch and is_recording("losses"):
            self._loss("query", batch[self._target_key], prediction, training)
        return prediction

    def _adapt(self, batch: Tensors, weights: Weights, training: bool, *, is_last: bool) -> Weights:
        """One inner step. After the last, the support set's loss is only logged."""
        if is_last and not is_recording("losses"):
            return weights
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(weights)
            with scope("support"):
                prediction = self.learner(batch["support_inputs"], weights, training=training)
            loss = self._loss("support", batch["support_targets"], prediction, training)
        if is_last:
            return weights
        gradients = tape.gradient(loss, weights)
        if self._first_order:  # The gradient alone, so that a learned rate still gets one.
            gradients = tf.nest.map_structure(tf.stop_gradient, gradients)
        rows = [tf.reshape(g, [tf.shape(g)[0], -1]) for g in tf.nest.flatten(gradients)]
        collect("norms", "inner_gradient", tf.concat(rows, axis=1))
        return tf.nest.map_structure(
            lambda weight, rate, gradient: weight - rate * gradient,
            weights,
            self.rates.values(),
            gradients,
        )

    def _loss(self, name: str, targets: Tensor, prediction: Tensor, training: bool) -> Tensor:
        """The sum of the tasks' own losses, so that a task's step does not depend on the batch."""
        outputs = {"prediction": tf.cast(prediction, tf.float32)}
        terms = context().loss({self._target_key: targets}, outputs, training).values()
        mean = tf.add_n([total / tf.cast(count, tf.float32) for total, count in terms])
        return tf.reduce_sum(collect("losses", name, tf.fill(tf.shape(targets)[:1], mean)))


class InnerRates(keras.Layer):
    """One rate for each variable that adapts. A learnt one is free to turn negative."""

    def __init__(self, layers: Sequence[keras.Layer], rate: float, *, learnt: bool) -> None:
        super().__init__(name="inner_rates")
        self._rate, self._counts = rate, [len(layer.weights) for layer in layers]
        start = keras.initializers.Constant(rate)
        self.learnt = [
            self.add_weight((), start, autocast=False, name=f"{layer.name}_{variable.name}")
            for layer in layers
            for variable in layer.weights
            if learnt
        ]

    def values(self) -> Weights:
        rates = iter([*map(tf.convert_to_tensor, self.learnt)] or [self._rate] * sum(self._counts))
        return [tuple(next(rates) for _ in range(count)) for count in self._counts]


def _for_each_task(variable: keras.Variable, tasks: Tensor) -> Tensor:
    return tf.broadcast_to(tf.convert_to_tensor(variable), [tasks, *variable.shape])
