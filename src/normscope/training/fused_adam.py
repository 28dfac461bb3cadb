"""Keras' Adam and AdamW with TensorFlow's one kernel for the update, in place of a dozen ops."""

from typing import Any

import keras
import tensorflow as tf

from normscope.interface import Tensor
from normscope.internals.keras import adam_moments


def fuse_update(optimizer: keras.optimizers.Optimizer) -> None:
    """The formula and the slots stay Keras' own. Any other optimizer is left as it is."""
    if type(optimizer) not in (keras.optimizers.Adam, keras.optimizers.AdamW) or optimizer.amsgrad:
        return
    plain = optimizer.update_step

    def update_step(gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        if variable.dtype != tf.float32:
            plain(gradient, variable, learning_rate)
            return
        momentum, velocity = adam_moments(optimizer, variable)
        step = tf.cast(optimizer.iterations + 1, tf.float32)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=momentum.value.handle,
            v=velocity.value.handle,
            beta1_power=tf.pow(float(optimizer.beta_1), step),
            beta2_power=tf.pow(float(optimizer.beta_2), step),
            lr=tf.cast(learning_rate, tf.float32),
            beta1=float(optimizer.beta_1),
            beta2=float(optimizer.beta_2),
            epsilon=float(optimizer.epsilon),
            grad=gradient,
        )

    optimizer.update_step = update_step
