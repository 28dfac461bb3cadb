"""The functions that a learned optimizer is trained to minimise.

A problem's parameters are one flat vector. Its `inputs` and `targets` are constants.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import tensorflow as tf

from normscope.interface import Tensor


class Problem(ABC):
    @abstractmethod
    def losses(self, x: Tensor, inputs: Tensor, targets: Tensor, step: Tensor) -> Tensor:
        """[problems], at the parameters `x` [problems, parameters] after `step` steps."""

    def with_gradient(
        self, x: Tensor, inputs: Tensor, targets: Tensor, step: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The losses, and each problem's own gradient."""
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(x)
            losses = self.losses(x, inputs, targets, step)
        return losses, tape.gradient(losses, x)


@dataclass(frozen=True)
class Quadratic(Problem):
    """The mean over a group of |W x - y|². W is [problems, group, size, size]."""

    def losses(self, x: Tensor, inputs: Tensor, targets: Tensor, step: Tensor) -> Tensor:
        group, size = targets.shape[1:]
        errors = tf.reduce_sum(inputs * tf.reshape(x, [-1, group, 1, size]), axis=-1) - targets
        return tf.reduce_sum(tf.square(errors), axis=[1, 2]) / group


@dataclass(frozen=True)
class Classifier(Problem):
    """The cross-entropy of a net with one hidden layer. Each step takes the next of its batches.

    The inputs are [problems, batches, examples, features].
    """

    features: int
    hidden: int
    classes: int
    activation: str

    def shapes(self) -> list[tuple[int, int]]:
        """Of the parameters: each layer's kernel, and then its bias."""
        features, hidden, classes = self.features, self.hidden, self.classes
        return [(features, hidden), (1, hidden), (hidden, classes), (1, classes)]

    def losses(self, x: Tensor, inputs: Tensor, targets: Tensor, step: Tensor) -> Tensor:
        kernel, bias, last_kernel, last_bias = unflattened(x, self.shapes())
        turn = step % inputs.shape[1]
        activation = {"sigmoid": tf.sigmoid, "relu": tf.nn.relu}[self.activation]
        hidden = activation(tf.gather(inputs, turn, axis=1) @ kernel + bias)
        logarithms = tf.nn.log_softmax(hidden @ last_kernel + last_bias)
        chosen = tf.one_hot(tf.gather(targets, turn, axis=1), self.classes) * logarithms
        return -tf.reduce_mean(tf.reduce_sum(chosen, axis=-1), axis=-1)


def unflattened(flat: Tensor, shapes: Sequence[Sequence[int]]) -> list[Tensor]:
    """Cuts a vector, or each of a batch of vectors, into tensors of these shapes."""
    parts, batch = tf.split(flat, list(map(prod, shapes)), axis=-1), [-1][: flat.shape.rank - 1]
    return [tf.reshape(part, [*batch, *shape]) for part, shape in zip(parts, shapes, strict=True)]


def problem_of(description: Mapping[str, Any]) -> Problem:
    """From the data's `sizes()["problem"]`."""
    settings = dict(description)
    return {"quadratic": Quadratic, "classifier": Classifier}[settings.pop("kind")](**settings)
