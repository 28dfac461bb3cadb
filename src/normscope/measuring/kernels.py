"""A kernel as a matrix: which of its axes are summed over, and which count its units."""

import re
from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import keras
import tensorflow as tf

from normscope.interface import Tensor

TRANSPOSED_CONVOLUTIONS = (
    keras.layers.Conv1DTranspose,
    keras.layers.Conv2DTranspose,
    keras.layers.Conv3DTranspose,
)
_DEPTHWISE = (keras.layers.DepthwiseConv1D, keras.layers.DepthwiseConv2D)


class Layout(NamedTuple):
    """A kernel as a matrix, or as a stack of them if each position or expert has its own."""

    axes: tuple[int, ...]  # The kernel's, in the order of `shape`.
    shape: tuple[int, ...]  # [inputs, units], or [stack, inputs, units].

    @property
    def fan_in(self) -> int:
        return self.shape[-2]

    @property
    def units(self) -> int:
        return self.shape[-1]

    @property
    def stack(self) -> int:
        return prod(self.shape[:-2])

    def matrices(self, kernel: Tensor) -> Tensor:
        """The kernel, or its gradient, in `shape`."""
        return tf.reshape(self.ordered(kernel), self.shape)

    def ordered(self, kernel: Tensor) -> Tensor:
        return kernel if self.is_in_order else tf.transpose(kernel, self.axes)

    @property
    def is_in_order(self) -> bool:
        return list(self.axes) == sorted(self.axes)


def is_kernel(name: str, shape: Sequence[int]) -> bool:
    """As `kernel`, `recurrent_kernel` and `lora_kernel_a` are, and unlike a table or a bias."""
    return len(shape) > 1 and "kernel" in name.rpartition("/")[2]


def layout_of(name: str, shape: Sequence[int], layer: keras.Layer | None) -> Layout:
    """Of the variable `name` of `layer`. Without the layer, the name has to tell its kind.

    So [7, 7, 3, 32] of a convolution is [147, 32], and [64, 4, 16] of a query is [64, 64].
    """
    axes, own_name = list(range(len(shape))), name.rpartition("/")[2]
    if isinstance(layer, keras.layers.EinsumDense) and own_name == "kernel":
        given, own, result = re.split(",|->", layer.equation)
        stack = [axis for axis in axes if own[axis] in given and own[axis] in result]
        return cut(shape, [axis for axis in axes if own[axis] not in result], stack)
    if isinstance(layer, _DEPTHWISE) or own_name.endswith("depthwise_kernel"):
        return cut(shape, axes[:-2])  # Each channel times each multiple is a unit.
    if isinstance(layer, TRANSPOSED_CONVOLUTIONS):  # [*window, units, channels]
        return cut(shape, [*axes[:-2], axes[-1]])
    if layer is None and re.search("(query|key|value)/kernel$", name):
        return cut(shape, axes[:1])
    if layer is None and "depthwise" in name:
        return cut(shape, axes[:-2])
    return cut(shape, axes[:-1])


def cut(shape: Sequence[int], inputs: Sequence[int], stack: Sequence[int] = ()) -> Layout:
    """The layout in which the axes that are neither `inputs` nor `stack` count the units."""
    units = [axis for axis in range(len(shape)) if axis not in (*stack, *inputs)]
    parts = (stack, inputs, units) if stack else (inputs, units)
    sizes = tuple(prod(shape[axis] for axis in part) for part in parts)
    return Layout((*stack, *inputs, *units), sizes)
