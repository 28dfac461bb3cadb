"""Keras' batch and layer norm with their gradient written out, which takes fewer passes."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from normscope.interface import Tensor
from normscope.layers.fast_cpu.fusion import fused


class BatchNorm(keras.layers.BatchNormalization):
    """For vectors and feature maps in training. Keras handles inference, and all else.

    One device and many round alike here. TensorFlow's fused kernel and Keras' synchronized
    E[x²] - E[x]² each lose about two digits, enough to flip ReLUs and pull two runs apart.
    """

    def call(self, inputs: Tensor, training: bool | None = None, mask: Any = None) -> Tensor:
        is_plain = inputs.shape.rank in (2, 4) and self.center and mask is None
        if not (training and self.trainable and is_plain):
            return super().call(inputs, training=training, mask=mask)
        if self.synchronized or not self.scale:
            y, *moments = _standardize(inputs, self.batch_mean, self.epsilon)
            scaled = y * self.gamma if self.scale else y
            outputs = tf.cast(tf.nn.bias_add(scaled, self.beta), inputs.dtype)
        else:
            outputs, *moments = _batch_norm(inputs, self.gamma, self.beta, epsilon=self.epsilon)
        for average, value in zip((self.moving_mean, self.moving_variance), moments, strict=True):
            average.assign(self.momentum * average + (1 - self.momentum) * value)
        return outputs

    def batch_mean(self, x: Tensor) -> Tensor:
        """Per channel, over the batch that this layer normalises."""
        mean = _channel_mean(x)
        if not self.synchronized:
            return mean
        return tf.distribute.get_replica_context().all_reduce("MEAN", mean)


class LayerNorm(keras.layers.LayerNormalization):
    """Over the last axis, with a scale and an offset."""

    def call(self, inputs: Tensor) -> Tensor:
        return _layer_norm(inputs, self.gamma, self.beta, epsilon=self.epsilon)


@fused()
def _layer_norm(x: Tensor, gamma: Tensor, beta: Tensor, *, epsilon: float) -> Tensor:
    y = _standardize(x, lambda x: tf.reduce_mean(x, axis=-1, keepdims=True), epsilon)[0]
    return tf.cast(tf.nn.bias_add(y * gamma, beta), x.dtype)


@fused()
def _batch_norm(x: Tensor, gamma: Tensor, beta: Tensor, *, epsilon: float) -> tuple[Tensor, ...]:
    y, mean, variance = _standardize(x, _channel_mean, epsilon)
    return tf.cast(tf.nn.bias_add(y * gamma, beta), x.dtype), mean, variance


def _channel_mean(x: Tensor) -> Tensor:
    """Per example first, since one long float32 sum would be less precise."""
    return tf.reduce_mean(tf.reduce_mean(x, axis=list(range(1, x.shape.rank - 1))), axis=0)


def _standardize(
    inputs: Tensor, mean_of: Callable[[Tensor], Tensor], epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the result, and the mean and variance, which carry no gradient."""

    @tf.custom_gradient
    def standardize(x: Tensor) -> tuple[tuple[Tensor, Tensor, Tensor], Any]:
        mean = mean_of(x)
        centred = x - mean
        variance = mean_of(tf.square(centred))
        scale = tf.math.rsqrt(variance + epsilon)
        y = centred * scale
        return (y, mean, variance), lambda dy, *_: (dy - mean_of(dy) - y * mean_of(dy * y)) * scale

    return standardize(tf.cast(inputs, tf.float32))
