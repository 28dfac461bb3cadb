"""Keras' convolutions, rearranged for the shapes on which a CPU's kernels waste their time.

Each form is the same linear map of the same variables. They apply only in training on a CPU.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from normscope.interface import Array, Tensor
from normscope.layers.fast_cpu.fusion import is_training_graph_on_cpu
from normscope.layers.fast_cpu.winograd import (
    STRIDED_SIDE,
    TILE,
    convolved,
    doubling,
    halving,
    winograd,
)

Form = Callable[[Tensor, Tensor], Tensor]  # Of the inputs and the kernel.

FEWEST_PRODUCTS, FEWEST_WEIGHTS, MANY_CHANNELS = 10**8, 2**18, 256
FEWEST_FOLDED = 2**18  # Elements of the input.

_MOST_PIXELS = 64
_VECTOR = 16  # Output channels that a kernel computes at once, whether or not they exist.
_FOLD = 4


class Conv2D(keras.layers.Conv2D):
    def convolution_op(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        is_usual = _may_rearrange(self, inputs)
        form = _faster_form(inputs, kernel, self.strides[0]) if is_usual else None
        if form is None:
            return super().convolution_op(inputs, kernel)
        return form(inputs, tf.convert_to_tensor(kernel))


class Conv2DTranspose(keras.layers.Conv2DTranspose):
    def call(self, inputs: Tensor) -> Tensor:
        is_usual = self.output_padding is None and _may_rearrange(self, inputs)
        form = _faster_transposed_form(inputs, self.kernel, self.strides[0]) if is_usual else None
        if form is None:
            return super().call(inputs)
        outputs = form(inputs, tf.convert_to_tensor(self.kernel))
        return self.activation(tf.nn.bias_add(outputs, self.bias) if self.use_bias else outputs)


def _faster_form(x: Tensor, kernel: Tensor, stride: int) -> Form | None:
    (side, _, inputs, outputs), (_, height, width, _) = kernel.shape, x.shape
    if _is_small_map(x, kernel, stride**2):
        return partial(_as_product, stride=stride)
    is_costly = x.shape.num_elements() * side**2 * outputs >= FEWEST_PRODUCTS * stride**2
    if stride == 2:
        fits = side == STRIDED_SIDE and not (height % (2 * TILE) or width % 2)
        return halving if is_costly and fits else None
    is_thin = outputs * _FOLD <= _VECTOR and outputs < inputs
    if is_thin and x.shape.num_elements() >= FEWEST_FOLDED and not width % _FOLD:
        return _folded
    if not is_costly:
        return None
    tiles = 2 if inputs >= MANY_CHANNELS else 4  # Two repay the transforms only with many channels.
    if outputs >= _VECTOR and height >= tiles * TILE and not height % TILE:
        return partial(winograd, before=side // 2)
    return partial(convolved, before=(side // 2, side // 2))


def _faster_transposed_form(x: Tensor, kernel: Tensor, stride: int) -> Form | None:
    side, _, outputs, _ = kernel.shape
    if _is_small_map(x, kernel, 1):
        return partial(_as_transposed_product, stride=stride)
    is_costly = x.shape.num_elements() * side**2 * outputs >= FEWEST_PRODUCTS
    fits = (side, stride) == (STRIDED_SIDE, 2) and not x.shape[1] % TILE
    return doubling if is_costly and fits else None


def _may_rearrange(layer: keras.Layer, x: Tensor) -> bool:
    return (
        layer.kernel_size in ((3, 3), (5, 5), (7, 7))
        and layer.strides in ((1, 1), (2, 2))
        and (layer.dilation_rate, layer.padding, getattr(layer, "groups", 1)) == ((1, 1), "same", 1)
        and layer.data_format == "channels_last"
        and x.dtype == tf.float32
        and x.shape.is_fully_defined()
        and is_training_graph_on_cpu()
    )


def _is_small_map(x: Tensor, kernel: Tensor, shrinkage: int) -> bool:
    """There, a convolution spends its time on laying the weights out anew."""
    is_heavy = tf.TensorShape(kernel.shape).num_elements() >= FEWEST_WEIGHTS
    return is_heavy and x.shape[1] * x.shape[2] <= _MOST_PIXELS * shrinkage


def _as_product(x: Tensor, kernel: Tensor, stride: int) -> Tensor:
    (count, height, width, inputs), (side, *_, outputs) = x.shape, kernel.shape
    picker = _patch_picker(height, width, side, stride)
    patches = tf.matmul(picker, tf.reshape(x, [count, -1, inputs]))
    y = _product(tf.reshape(patches, [-1, side**2 * inputs]), tf.reshape(kernel, [-1, outputs]))
    return tf.reshape(y, [count, -(-height // stride), -1, outputs])


def _as_transposed_product(x: Tensor, kernel: Tensor, stride: int) -> Tensor:
    (count, height, width, inputs), (side, _, outputs, _) = x.shape, kernel.shape
    picker = _patch_picker(stride * height, stride * width, side, stride)
    patches = _by_transposed(tf.reshape(x, [-1, inputs]), tf.reshape(kernel, [-1, inputs]))
    y = tf.matmul(picker.T, tf.reshape(patches, [count, -1, outputs]))
    return tf.reshape(y, [count, stride * height, stride * width, outputs])


@tf.custom_gradient
def _product(rows: Tensor, weights: Tensor) -> tuple[Tensor, Any]:
    def gradients(upstream: Tensor) -> tuple[Tensor, Tensor]:
        return _by_transposed(upstream, weights), tf.matmul(rows, upstream, transpose_a=True)

    return rows @ weights, gradients


def _by_transposed(rows: Tensor, weights: Tensor) -> Tensor:
    """rows @ weights^T, with the weights on the left, where a CPU reads them twice as fast."""
    return tf.transpose(tf.matmul(weights, rows, transpose_b=True))


def _patch_picker(height: int, width: int, side: int, stride: int) -> Array:
    """[patches * taps, pixels]: 1 where a patch's tap lies on a pixel, under SAME padding."""

    def along(length: int) -> Array:
        starts = np.arange(0, length, stride)
        before = max(starts[-1] + side - length, 0) // 2
        return (starts[:, None] + np.arange(side) - before)[..., None] == np.arange(length)

    picker = np.einsum("aih,bjw->abijhw", along(height), along(width))
    return picker.reshape(-1, height * width).astype(np.float32)


def _folded(x: Tensor, kernel: Tensor) -> Tensor:
    """For few output channels: four neighbouring pixels count as one with four times as many.

    It runs as a transposed convolution, which copies patches of the thin side, not of the thick.
    """
    (side, _, inputs, outputs), (count, height, width, _) = kernel.shape, x.shape
    pixels = np.arange(_FOLD)
    # By group to the left, middle or right; pixel that is read; and pixel that is written.
    taps = _FOLD * np.arange(-1, 2)[:, None, None] + pixels[:, None] - pixels + side // 2
    wide = tf.einsum("hwio,grcw->hgcori", kernel, tf.one_hot(taps, side))
    wide = tf.reverse(tf.reshape(wide, [side, 3, _FOLD * outputs, _FOLD * inputs]), [0, 1])
    grid = [count, height, width // _FOLD]
    y = tf.nn.conv2d_transpose(
        tf.reshape(x, [*grid, -1]), wide, [*grid, _FOLD * outputs], 1, "SAME"
    )
    return tf.reshape(y, [count, height, width, outputs])
