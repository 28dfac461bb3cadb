"""Muon (Jordan et al., 2024): a kernel moves along its momentum, made nearly orthogonal.

Adam's step for a kernel is dominated by a few directions. Here the weak ones count as much as the
strong, which shortens the plateaus on which a model has yet to find how two inputs interact.
"""

from collections.abc import Sequence
from math import prod
from typing import Any

import keras
import tensorflow as tf

from normscope.interface import Tensor
from normscope.internals.keras import adam_moments, variable_index
from normscope.patterns import matches

# Of the odd polynomial that each Newton-Schulz iteration applies to the singular values.
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.7750, 2.0315


class Muon(keras.optimizers.Adam):
    """What is not a kernel, or matches a pattern of `adam_variables`, takes Adam's step.

    A kernel's step has a root mean square of up to about `gain` times the learning rate.
    """

    def __init__(
        self,
        *,
        gain: float = 0.25,
        orthogonal_steps: int = 3,
        adam_variables: Sequence[str] = (),
        name: str = "muon",
        **adam: Any,
    ) -> None:
        super().__init__(name=name, **adam)
        self.gain, self.orthogonal_steps = gain, orthogonal_steps
        self.adam_variables = list(adam_variables)
        self._kernel_step = tf.function(self._momentum_and_direction, autograph=False)

    def build(self, var_list: Sequence[keras.Variable]) -> None:
        super().build(var_list)
        self.variable_names = [variable.path for variable in var_list]  # The loop sets its own.

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        name = self.variable_names[variable_index(self, variable)]
        is_kernel = name.endswith("kernel") and min(matrix_shape(variable.shape)) > 1
        if not is_kernel or matches(name, self.adam_variables):
            self.adam_step(gradient, variable, learning_rate)
            return
        momentum, _ = adam_moments(self, variable)
        gradient = tf.cast(tf.convert_to_tensor(gradient), variable.dtype)
        arguments = (tf.convert_to_tensor(momentum), gradient)
        # Asked for by shape, since TensorFlow warns of a function that calls have traced often.
        moved, direction = self._kernel_step.get_concrete_function(*arguments)(*arguments)
        self.assign(momentum, moved)
        self.assign_sub(variable, tf.cast(learning_rate, variable.dtype) * direction)

    def adam_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        super().update_step(gradient, variable, learning_rate)

    def get_config(self) -> dict[str, Any]:
        own = ("gain", "orthogonal_steps", "adam_variables")
        return super().get_config() | {key: getattr(self, key) for key in own}

    def _momentum_and_direction(self, momentum: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
        fresh = (1 - self.beta_1) * gradient
        momentum = self.beta_1 * momentum + fresh
        ahead = self.beta_1 * momentum + fresh  # Nesterov's.
        matrix = tf.reshape(ahead, matrix_shape(gradient.shape))
        direction = orthogonalized(matrix, self.orthogonal_steps, self.epsilon)
        return momentum, tf.reshape(direction, gradient.shape) * (
            self.gain * max(matrix.shape) ** 0.5
        )


def matrix_shape(shape: Sequence[int]) -> tuple[int, int]:
    """The most nearly square of the ways to cut the axes into inputs and units.

    So [3, 3, 16, 32] of a convolution is [144, 32], and [64, 4, 16] of attention is [64, 64].
    """
    cuts = range(len(shape), -1, -1)
    return max(((prod(shape[:cut]), prod(shape[cut:])) for cut in cuts), key=min)


def orthogonalized(matrix: Tensor, steps: int, epsilon: float) -> Tensor:
    """Keeps the singular vectors. Each step about triples a small singular value, up to 1."""
    is_tall = matrix.shape[0] > matrix.shape[1]
    identity = tf.eye(min(matrix.shape), dtype=matrix.dtype)
    cubic, linear = _CUBIC * identity, _LINEAR * identity
    x = matrix / (tf.sqrt(2 * tf.nn.l2_loss(matrix)) + epsilon)
    for _ in range(steps):
        gram = tf.matmul(x, x, transpose_a=is_tall, transpose_b=not is_tall)  # The smaller of two.
        factor = (_QUINTIC * gram + cubic) @ gram + linear
        x = x @ factor if is_tall else factor @ x
    return x
