"""Max pooling, in the forms that determinism under XLA and a CPU's speed call for."""

from functools import reduce
from typing import Any

import numpy as np
import tensorflow as tf

from normscope.interface import Tensor
from normscope.internals.tensorflow import is_deterministic
from normscope.layers.fast_cpu.fusion import fused, is_training_graph_on_cpu

FEWEST_POOLED = 2**19  # Elements that repay the compile time.


def max_pool(x: Tensor, side: int, stride: int, padding: str) -> Tensor:
    """As `tf.nn.max_pool2d`, whose gradient has no deterministic form in XLA."""
    if is_deterministic():
        return maximum_of_slices(x, side, stride, padding)
    if (side, stride) == (2, 2) and is_training_graph_on_cpu() and _is_large_and_even(x):
        return _pooled_pairs(x)
    return tf.nn.max_pool2d(x, side, stride, padding)


def maximum_of_slices(x: Tensor, side: int, stride: int, padding: str) -> Tensor:
    """Of equal values in a window, the first gets the gradient, as in TensorFlow's own op."""
    if padding == "SAME":
        lacking = [max((n - 1) // stride * stride + side - n, 0) for n in x.shape[1:3]]
        margins = [[n // 2, n - n // 2] for n in lacking]
        x = tf.pad(x, [[0, 0], *margins, [0, 0]], constant_values=-np.inf)
    rows, columns = (n - side + 1 for n in x.shape[1:3])  # Where a window may start.
    slices = [
        x[:, top : top + rows : stride, left : left + columns : stride]
        for top in range(side)
        for left in range(side)
    ]
    return reduce(tf.maximum, slices)


def _is_large_and_even(x: Tensor) -> bool:
    return (x.shape.num_elements() or 0) >= FEWEST_POOLED and not (x.shape[1] % 2 or x.shape[2] % 2)


@fused()
def _pooled_pairs(x: Tensor) -> Tensor:
    """2 x 2 windows. The gradient is written out, so that it is one pass without any padding."""
    count, height, width, channels = x.shape

    @tf.custom_gradient
    def pooled(x: Tensor) -> tuple[Tensor, Any]:
        windows = tf.reshape(x, [count, height // 2, 2, width // 2, 2, channels])
        a, b, c, d = (windows[:, :, row, :, column] for row in (0, 1) for column in (0, 1))
        top = tf.maximum(tf.maximum(a, b), tf.maximum(c, d))

        def gradient(upstream: Tensor) -> Tensor:
            first = tf.where(a == top, 0.0, tf.where(b == top, 1.0, tf.where(c == top, 2.0, 3.0)))
            is_first = first[:, :, None, :, None] == tf.reshape(tf.range(4.0), [2, 1, 2, 1])
            spread = tf.where(is_first, upstream[:, :, None, :, None], tf.zeros([], x.dtype))
            return tf.reshape(spread, x.shape)

        return top, gradient

    return pooled(x)
