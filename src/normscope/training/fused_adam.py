"""Keras' Adam and AdamW with TensorFlow's one kernel for the update, in place of a dozen ops."""

from typing import Any

import keras
import tensorflow as tf

from normscope.interface import Tensor
from normscope.internals.keras import adam_moments


def fuse_update(optimizer: keras.optimizers.Adam, method: str = "update_step") -> None:
    """Replaces the `method` that takes Adam's step. The formula and the slots stay Keras' own."""
    if optimizer.amsgrad:
        return
    plain = getattr(optimizer, method)

    def numbers(learning_rate: Tensor) -> dict[str, Tensor]:
        step = tf.cast(optimizer.iterations + 1, tf.float32)
        beta_1, beta_2 = tf.constant(float(optimizer.beta_1)), tf.constant(float(optimizer.beta_2))
        return {
            "beta1_power": tf.pow(beta_1, step),
            "beta2_power": tf.pow(beta_2, step),
            "lr": tf.cast(learning_rate, tf.float32),
            "beta1": beta_1,
            "beta2": beta_2,
            "epsilon": tf.constant(float(optimizer.epsilon)),
        }

    shared: dict[str, Tensor] = {}

    def update_step(gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        if variable.dtype != tf.float32 or isinstance(gradient, tf.IndexedSlices):
            plain(gradient, variable, learning_rate)
            return
        momentum, velocity = adam_moments(optimizer, variable)
        arguments = shared or numbers(learning_rate)
        if learning_rate is not optimizer.learning_rate:  # The variable has a rate of its own.
            arguments = arguments | {"lr": tf.cast(learning_rate, tf.float32)}
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=momentum.value.handle,
            v=velocity.value.handle,
            grad=gradient,
            **arguments,
        )

    def apply(gradients: Any, variables: Any = None) -> None:
        """On one device, all variables share the numbers, which spares a dozen ops for each."""
        if not tf.distribute.has_strategy():
            shared.update(numbers(optimizer.learning_rate))
        try:
            type(optimizer).apply(optimizer, gradients, variables)
        finally:
            shared.clear()

    setattr(optimizer, method, update_step)
    if not optimizer.gradient_accumulation_steps:  # Keras then updates inside a branch.
        optimizer.apply = apply
