"""Max pooling, in a form whose gradient is deterministic under XLA where that is asked for."""

from functools import reduce

import numpy as np
import tensorflow as tf

from normscope.interface import Tensor
from normscope.internals.tensorflow import is_deterministic


def max_pool(x: Tensor, side: int, stride: int, padding: str) -> Tensor:
    """As `tf.nn.max_pool2d`, whose gradient has no deterministic form in XLA."""
    if is_deterministic():
        return maximum_of_slices(x, side, stride, padding)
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
