"""The network of a learned optimizer (Andrychowicz et al., 2016), as a function of its weights.

It maps one number of a gradient to that parameter's step. All parameters share its weights, and
each has its own state. `model=learned_optimizer` trains it, and `optimizer=learned` uses it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import exp

import tensorflow as tf

from normscope.interface import Tensor
from normscope.layers.lstm import lstm_step

_LOG_RANGE, _EPSILON = 5.0, 2.0**-23


@dataclass(frozen=True)
class UpdateRule:
    widths: tuple[int, ...]  # Of the LSTM layers.
    log_sign: bool
    scale: float

    def kernel_shapes(self) -> dict[str, tuple[int, int]]:
        """By layer."""
        shapes, inputs = {}, 2 if self.log_sign else 1
        for number, width in enumerate(self.widths, start=1):
            shapes[f"lstm_{number}"], inputs = (inputs + width, 4 * width), width
        return shapes | {"linear": (inputs, 1)}

    def weight_shapes(self) -> list[tuple[int, ...]]:
        """The weights are each layer's kernel and then its bias."""
        return [shape for kernel in self.kernel_shapes().values() for shape in (kernel, kernel[1:])]

    def state_widths(self) -> list[int]:
        """The state is each layer's cell and then its output, as [parameters, width]."""
        return [width for width in self.widths for _ in range(2)]

    def __call__(
        self,
        weights: Sequence[Tensor],
        gradient: Tensor,
        state: Sequence[Tensor],
        output_mask: Tensor = None,
    ) -> tuple[Tensor, list[Tensor]]:
        """Returns the step, which is to be added, and the new state. It has the weights' type."""
        x = tf.reshape(gradient, [-1, 1])
        if self.log_sign:
            size = tf.maximum(tf.math.log(tf.abs(x) + _EPSILON) / _LOG_RANGE, -1)
            x = tf.concat([size, tf.clip_by_value(x * exp(_LOG_RANGE), -1, 1)], axis=1)
        x, new_state = tf.cast(x, weights[0].dtype), []
        for first in range(0, len(state), 2):
            (kernel, bias), (cell, output) = weights[first : first + 2], state[first : first + 2]
            cell, x = lstm_step(tf.concat([x, output], axis=1) @ kernel + bias, cell)
            new_state += [cell, x]
        if output_mask is not None:
            x *= output_mask
        step = self.scale * tf.cast(x @ weights[-2] + weights[-1], gradient.dtype)
        return tf.reshape(step, tf.shape(gradient)), new_state
