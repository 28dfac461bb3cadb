"""Keras' convolutions, rearranged for the shapes on which a CPU's kernels waste their time.

Each form is the same linear map of the same variables. They apply only in training on a CPU.
"""

from functools import cache

import keras
import numpy as np
import tensorflow as tf

from normscope.interface import Array, Tensor
from normscope.layers.fast_cpu.fusion import fused, is_training_graph_on_cpu

FEWEST_PRODUCTS, FEWEST_WEIGHTS, MANY_CHANNELS = 10**8, 2**18, 256
FEWEST_FOLDED = 2**19  # Elements of the input.

_MOST_PIXELS = 64
_VECTOR = 16  # Output channels that a kernel computes at once, whether or not they exist.
_FOLD = _TILE = 4
_POINTS = (0, 1, -1, 2, -2, 1 / 2, -1 / 2, 3 / 4, -4 / 3)


class Conv2D(keras.layers.Conv2D):
    def convolution_op(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        if _may_rearrange(self, inputs):
            (side, _, _, channels), (_, height, width, _) = kernel.shape, inputs.shape
            if _is_small_map(inputs, kernel, self.strides[0] ** 2):
                return _as_product(inputs, kernel, self.strides[0])
            products = inputs.shape.num_elements() * side**2 * channels
            is_thin = channels * _FOLD <= _VECTOR and channels < inputs.shape[-1]
            is_large = inputs.shape.num_elements() >= FEWEST_FOLDED
            if self.strides == (1, 1) and is_thin and is_large and not width % _FOLD:
                return _folded(inputs, kernel)
            if self.strides == (1, 1) and products >= FEWEST_PRODUCTS:
                # Two tiles repay the transforms only where the channels are many.
                tiles = 2 if inputs.shape[-1] >= MANY_CHANNELS else 4
                if channels > _VECTOR and height >= tiles * _TILE and not height % _TILE:
                    return _winograd(inputs, kernel)
        return super().convolution_op(inputs, kernel)


class Conv2DTranspose(keras.layers.Conv2DTranspose):
    def call(self, inputs: Tensor) -> Tensor:
        is_usual = self.output_padding is None and _may_rearrange(self, inputs)
        if not (is_usual and _is_small_map(inputs, self.kernel, 1)):
            return super().call(inputs)
        outputs = _as_transposed_product(inputs, tf.convert_to_tensor(self.kernel), self.strides[0])
        return self.activation(tf.nn.bias_add(outputs, self.bias) if self.use_bias else outputs)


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
    y = tf.reshape(patches, [-1, side**2 * inputs]) @ tf.reshape(kernel, [-1, outputs])
    return tf.reshape(y, [count, -(-height // stride), -1, outputs])


def _as_transposed_product(x: Tensor, kernel: Tensor, stride: int) -> Tensor:
    (count, height, width, inputs), (side, _, outputs, _) = x.shape, kernel.shape
    picker = _patch_picker(stride * height, stride * width, side, stride)
    patches = tf.matmul(*(tf.reshape(t, [-1, inputs]) for t in (x, kernel)), transpose_b=True)
    y = tf.matmul(picker.T, tf.reshape(patches, [count, -1, outputs]))
    return tf.reshape(y, [count, stride * height, stride * width, outputs])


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


def _winograd(x: Tensor, kernel: Tensor) -> Tensor:
    """Winograd's F(4, k) down the rows: four rows take k + 3 one-row convolutions, not 4k."""
    side = kernel.shape[0]
    rows = tf.tensordot(tf.constant(_transforms(side)[1], kernel.dtype), kernel, 1)
    pairs = zip(_spread(x, side=side), tf.split(rows, rows.shape[0]), strict=True)
    return _gathered(*(tf.nn.conv2d(part, row, 1, "SAME") for part, row in pairs), side=side)


@fused()
def _spread(x: Tensor, *, side: int) -> list[Tensor]:
    (count, height, width, channels), reach = x.shape, side // 2
    spare = -(-2 * reach // _TILE)  # Tiles that a tile's window reaches beyond its own.
    padded = tf.pad(x, [[0, 0], [reach, spare * _TILE - reach], [0, 0], [0, 0]])
    by_phase = tf.unstack(tf.reshape(padded, [count, -1, _TILE, width, channels]), axis=2)
    window = [
        by_phase[row % _TILE][:, row // _TILE : (row + height) // _TILE]
        for row in range(_TILE + side - 1)
    ]
    return _combined(_transforms(side)[0], window)


@fused()
def _gathered(*parts: Tensor, side: int) -> Tensor:
    count, _, width, channels = parts[0].shape
    rows = tf.stack(_combined(_transforms(side)[2], list(parts)), axis=2)
    return tf.reshape(rows, [count, -1, width, channels])


def _combined(matrix: Array, parts: list[Tensor]) -> list[Tensor]:
    return [
        tf.add_n([float(c) * part for c, part in zip(row, parts, strict=True) if abs(c) > 1e-9])
        for row in matrix
    ]


@cache
def _transforms(side: int) -> tuple[Array, Array, Array]:
    """Of the input, the kernel and the output: Toom-Cook at `_POINTS` and at infinity."""
    size = _TILE + side - 1
    points = np.array(_POINTS[: size - 1])[:, None]

    def powers(count: int) -> Array:
        return np.vstack([points ** np.arange(count), np.eye(count)[-1]])

    return np.linalg.inv(powers(size)).T, powers(side), powers(_TILE).T
