"""Muon (Jordan et al., 2024): a kernel moves along its momentum, made nearly orthogonal.

Adam's step for a kernel is dominated by a few directions. Here the weak ones count as much as the
strong, which shortens the plateaus on which a model has yet to find how two inputs interact.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from normscope.interface import Tensor
from normscope.internals.keras import adam_moments, variable_index
from normscope.measuring.kernels import TRANSPOSED_CONVOLUTIONS, Layout, cut, layout_of
from normscope.patterns import matches, require_matches
from normscope.runtime.groups import Group
from normscope.runtime.network import Network

# Of the odd polynomial that each Newton-Schulz iteration applies to the singular values.
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.7750, 2.0315


class Muon(keras.optimizers.Adam):
    """Hidden kernels take Muon's step, unless `adam_variables` matches them. All else takes Adam's.

    A kernel's step has a root mean square of up to about `gain` times the learning rate.
    `plain_layouts` is for stored runs that cut each kernel as squarely as it goes, and knew an
    output layer only by `adam_variables`.
    """

    def __init__(
        self,
        *,
        gain: float = 0.25,
        orthogonal_steps: int = 3,
        adam_variables: Sequence[str] = (),
        plain_layouts: bool = False,
        name: str = "muon",
        **adam: Any,
    ) -> None:
        super().__init__(name=name, **adam)
        self.gain, self.orthogonal_steps = gain, orthogonal_steps
        self.adam_variables, self.plain_layouts = list(adam_variables), plain_layouts
        self._kernel_step = tf.function(self._momentum_and_direction, autograph=False)

    def build(self, var_list: Sequence[keras.Variable]) -> None:
        super().build(var_list)
        self._layouts = [self._layout_for(v.path, v.shape, None) for v in var_list]

    def choose_kernels(self, group: Group, network: Network) -> None:
        """After `build`, which knows neither the variables' layers nor the model's outputs."""
        if not self.plain_layouts:
            require_matches(f"{group.key}.adam_variables", self.adam_variables, network.trainable)
        self._layouts = [self.layout_in(network, name) for name in group.variables]

    def layout_in(self, network: Network, name: str) -> Layout | None:
        """None for a variable that takes Adam's step."""
        outputs = () if self.plain_layouts else network.wiring.last.values()
        if any(name in weights for weights in outputs):
            return None
        return self._layout_for(name, network.trainable[name].shape, network.layer_of(name))

    def matrix_of(self, name: str, shape: Sequence[int], layer: keras.Layer | None) -> Layout:
        if self.plain_layouts:
            return _most_nearly_square(shape)
        if isinstance(layer, TRANSPOSED_CONVOLUTIONS):  # The reference cuts it like a plain one.
            return cut(shape, range(len(shape) - 1))
        return layout_of(name, shape, layer)

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        layout = self._layouts[variable_index(self, variable)]
        if layout is None:
            self.adam_step(gradient, variable, learning_rate)
            return
        momentum, _ = adam_moments(self, variable)
        gradient = tf.cast(tf.convert_to_tensor(gradient), variable.dtype)
        arguments = (tf.convert_to_tensor(momentum), gradient)
        # Asked for by shape, since TensorFlow warns of a function that calls have traced often.
        kernel_step = self._kernel_step.get_concrete_function(*arguments, layout)
        moved, direction = kernel_step(*arguments, layout)
        self.assign(momentum, moved)
        self.assign_sub(variable, tf.cast(learning_rate, variable.dtype) * direction)

    def adam_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        super().update_step(gradient, variable, learning_rate)

    def get_config(self) -> dict[str, Any]:
        own = ("gain", "orthogonal_steps", "adam_variables", "plain_layouts")
        return super().get_config() | {key: getattr(self, key) for key in own}

    def _layout_for(
        self, name: str, shape: Sequence[int], layer: keras.Layer | None
    ) -> Layout | None:
        if not name.endswith("kernel") or matches(name, self.adam_variables):
            return None
        layout = self.matrix_of(name, shape, layer)
        return layout if min(layout.shape[-2:]) > 1 else None

    def _momentum_and_direction(
        self, momentum: Tensor, gradient: Tensor, layout: Layout
    ) -> tuple[Tensor, Tensor]:
        fresh = (1 - self.beta_1) * gradient
        momentum = self.beta_1 * momentum + fresh
        ahead = self.beta_1 * momentum + fresh  # Nesterov's.
        ordered = layout.ordered(ahead)
        matrices = tf.reshape(ordered, layout.shape)
        of_one = partial(orthogonalized, steps=self.orthogonal_steps, epsilon=self.epsilon)
        direction = of_one(matrices) if len(layout.shape) == 2 else tf.map_fn(of_one, matrices)
        direction = tf.reshape(direction, ordered.shape)
        if not layout.is_in_order:
            direction = tf.transpose(direction, tf.math.invert_permutation(layout.axes))
        return momentum, direction * (self.gain * max(layout.shape[-2:]) ** 0.5)


def _most_nearly_square(shape: Sequence[int]) -> Layout:
    cuts = [cut(shape, range(count)) for count in range(len(shape), -1, -1)]
    return max(cuts, key=lambda layout: min(layout.shape))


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
