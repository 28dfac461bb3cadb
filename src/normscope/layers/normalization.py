"""Keras' batch and layer norm with their gradient written out, which takes fewer passes."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from normscope.interface import Tensor


class BatchNorm(keras.layers.BatchNormalization):
    """For vectors and feature maps in training. Keras handles inference, and all else.

    One device and many round alike here. TensorFlow's fused kernel and Keras' synchronized
    E[x²] - E[x]² each lose about two digits, enough to flip ReLUs and pull two runs apart.
    """

    def call(self, inputs: Tensor, training: bool | None = None, mask: Any = None) -> Tensor:
        is_plain = inputs.shape.rank in (2, 4) and self.center and mask is None
        if not (training and self.trainable and is_plain):
            return super().call(inputs, training=training, mask=mask)
        outputs, *moments = _normalize(self, inputs, self.batch_mean)
        for average, value in zip((self.moving_mean, self.moving_variance), moments, strict=True):
            average.assign(self.momentum * average + (1 - self.momentum) * value)
        return outputs

    def batch_mean(self, x: Tensor) -> Tensor:
        """Per channel, over the batch that this layer normalises."""
        # Per example first, since one long float32 sum would be less precise.
        mean = tf.reduce_mean(tf.reduce_mean(x, axis=list(range(1, x.shape.rank - 1))), axis=0)
        if not self.synchronized:
            return mean
        return tf.distribute.get_replica_context().all_reduce("MEAN", mean)


class LayerNorm(keras.layers.LayerNormalization):
    """Over the last axis."""

    def call(self, inputs: Tensor) -> Tensor:
        return _normalize(self, inputs, lambda x: tf.reduce_mean(x, axis=-1, keepdims=True))[0]


def _normalize(
    layer: keras.Layer, inputs: Tensor, mean_of: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the layer's output, and the mean and variance, which carry no gradient."""

    @tf.custom_gradient
    def standardize(x: Tensor) -> tuple[tuple[Tensor, Tensor, Tensor], Any]:
        mean = mean_of(x)
        variance = mean_of(tf.square(centred := x - mean))
        scale = tf.math.rsqrt(variance + layer.epsilon)
        y = centred * scale
        return (y, mean, variance), lambda dy, *_: (dy - mean_of(dy) - y * mean_of(dy * y)) * scale

    y, mean, variance = standardize(tf.cast(inputs, tf.float32))
    scaled = y * layer.gamma if layer.scale else y
    return tf.cast(tf.nn.bias_add(scaled, layer.beta), inputs.dtype), mean, variance
