"""Keras' batch and layer norm, in fewer passes over memory. Variables and results are the same."""

from typing import Any

import keras
import tensorflow as tf

from normscope.interface import Tensor


class BatchNorm(keras.layers.BatchNormalization):
    """Trains with TensorFlow's fused kernel on feature maps, unless replicas share statistics."""

    def call(self, inputs: Tensor, training: bool | None = None, mask: Any = None) -> Tensor:
        is_plain = inputs.shape.rank == 4 and self.scale and self.center and mask is None
        if not (training and self.trainable and is_plain) or self.synchronized:
            return super().call(inputs, training=training, mask=mask)
        wide = tf.cast(inputs, tf.float32)
        outputs, mean, unbiased = tf.compat.v1.nn.fused_batch_norm(
            wide, self.gamma, self.beta, epsilon=self.epsilon
        )
        count = tf.cast(tf.size(wide) // wide.shape[-1], tf.float32)
        variance = unbiased * (count - 1) / count  # Keras averages the biased one.
        for average, value in ((self.moving_mean, mean), (self.moving_variance, variance)):
            average.assign(self.momentum * average + (1 - self.momentum) * value)
        return tf.cast(outputs, inputs.dtype)


class LayerNorm(keras.layers.LayerNormalization):
    """Over the last axis, with the gradient written out."""

    def call(self, inputs: Tensor) -> Tensor:
        @tf.custom_gradient
        def standardized(x: Tensor) -> tuple[Tensor, Any]:
            centred = x - _mean(x)
            scale = tf.math.rsqrt(_mean(tf.square(centred)) + self.epsilon)
            y = centred * scale
            return y, lambda dy: (dy - _mean(dy) - y * _mean(dy * y)) * scale

        normed = standardized(tf.cast(inputs, tf.float32))
        return tf.cast(tf.nn.bias_add(normed * self.gamma, self.beta), inputs.dtype)


def _mean(x: Tensor) -> Tensor:
    return tf.reduce_mean(x, axis=-1, keepdims=True)
