"""The networks that MAML adapts. Each task of a batch has its own copy of their weights.

Inputs are [tasks, examples, ...], so that all tasks go through one batched product.
"""

from collections.abc import Sequence
from itertools import pairwise
from math import prod
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.lib.stride_tricks import sliding_window_view

from normscope.interface import Tensor
from normscope.layers.composite import Composite
from normscope.measuring.recorder import collect_activation

Weights = list[tuple[Tensor, ...]]  # By adapted layer: its variables, each [tasks, ...].

_KERNEL_SIDE, _STRIDE = 3, 2
_EPSILON = 1e-3


class TaskDense(keras.Layer):
    def __init__(self, inputs: int, width: int, initializer: Any, name: str) -> None:
        super().__init__(name=name)
        self.kernel = self.add_weight((inputs, width), initializer, autocast=False, name="kernel")
        self.bias = self.add_weight((width,), "zeros", autocast=False, name="bias")

    def call(self, x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
        return tf.matmul(x, kernel) + bias[:, None]


class TaskConv(keras.Layer):
    """3x3 with stride 2 and SAME padding. It has no bias, which the norm after it would cancel."""

    def __init__(self, inputs: int, width: int, name: str) -> None:
        super().__init__(name=name)
        shape = (_KERNEL_SIDE, _KERNEL_SIDE, inputs, width)
        self.kernel = self.add_weight(shape, "glorot_uniform", autocast=False, name="kernel")

    def call(self, x: Tensor, kernel: Tensor) -> Tensor:
        (tasks, examples), width = tf.unstack(tf.shape(x)[:2]), kernel.shape[-1]
        patches = _patches(tf.reshape(x, [-1, *x.shape[2:]]))
        rows, columns, depth = patches.shape[1:]
        y = tf.reshape(patches, [tasks, -1, depth]) @ tf.reshape(kernel, [-1, depth, width])
        return tf.reshape(y, [tasks, examples, rows, columns, width])


class SetNorm(keras.Layer):
    """Batch norm without a scale, always by the statistics of one task's set of images."""

    def __init__(self, width: int, name: str) -> None:
        super().__init__(name=name)
        self.beta = self.add_weight((width,), "zeros", autocast=False, name="beta")

    def call(self, x: Tensor) -> Tensor:
        # Not tf.nn.moments, which cuts a path that the second derivative needs.
        wide = tf.cast(x, tf.float32)
        centred = wide - tf.reduce_mean(wide, axis=[1, 2, 3], keepdims=True)
        variance = tf.reduce_mean(tf.square(centred), axis=[1, 2, 3], keepdims=True)
        return tf.cast(centred * tf.math.rsqrt(variance + _EPSILON) + self.beta, x.dtype)


class DenseLearner(Composite):
    def __init__(
        self, shape: Sequence[int], widths: Sequence[int], outputs: int, dropout: float
    ) -> None:
        super().__init__(name="learner")
        sizes = [prod(shape), *widths]
        hidden = [
            TaskDense(inputs, width, "glorot_uniform", f"dense{number}")
            for number, (inputs, width) in enumerate(pairwise(sizes), start=1)
        ]
        head = TaskDense(sizes[-1], outputs, "glorot_uniform", "head")
        self.adapted: list[keras.Layer] = [*hidden, head]
        self.dropout = keras.layers.Dropout(dropout, name="dropout")

    def call(self, inputs: Tensor, weights: Weights, training: bool = False) -> Tensor:
        flat = tf.concat([tf.shape(inputs)[:2], [inputs.shape[2:].num_elements()]], axis=0)
        x = tf.cast(tf.reshape(inputs, flat), self.compute_dtype)
        for layer, own in zip(self.adapted[:-1], weights, strict=False):
            x = collect_activation(layer.name, tf.nn.relu(layer(x, *own)))
        head = self.adapted[-1]
        return collect_activation(head.name, head(self.dropout(x, training=training), *weights[-1]))


class ConvLearner(Composite):
    """For images in 0..255. The norms' offsets do not adapt: only the outer step trains them."""

    def __init__(
        self,
        shape: Sequence[int],
        widths: Sequence[int],
        outputs: int,
        dropout: float,
        *,
        grey: bool,
        invert: bool,
    ) -> None:
        super().__init__(name="learner")
        self._grey, self._invert = grey, invert
        sizes = [1 if grey else shape[-1], *widths]
        convs = [
            TaskConv(inputs, width, f"conv{number}")
            for number, (inputs, width) in enumerate(pairwise(sizes), start=1)
        ]
        head = TaskDense(sizes[-1], outputs, keras.initializers.RandomNormal(stddev=1.0), "head")
        self.adapted: list[keras.Layer] = [*convs, head]
        self.norms = [SetNorm(width, f"norm{n}") for n, width in enumerate(widths, start=1)]
        self.dropout = keras.layers.Dropout(dropout, name="dropout")

    def call(self, inputs: Tensor, weights: Weights, training: bool = False) -> Tensor:
        x = tf.cast(inputs, self.compute_dtype) / 255
        if self._grey:
            x = tf.reduce_mean(x, axis=-1, keepdims=True)
        if self._invert:
            x = 1 - x
        for conv, norm, own in zip(self.adapted, self.norms, weights, strict=False):
            x = collect_activation(conv.name, tf.nn.relu(norm(conv(x, *own))))
        pooled, head = tf.reduce_mean(x, axis=[2, 3]), self.adapted[-1]
        logits = head(self.dropout(pooled, training=training), *weights[-1])
        return collect_activation(head.name, logits)


def _patches(x: Tensor) -> Tensor:
    """From [images, height, width, channels] to [images, rows, columns, 9 * channels].

    One gather of whole pixels takes a fraction of the time of nine strided slices.
    """
    images, (height, width, channels) = tf.shape(x)[0], x.shape[1:]
    # SAME pads an odd side at both ends, and an even one at its end only.
    numbers = np.arange(height * width, dtype=np.int32).reshape(height, width)
    padded = np.pad(numbers, [(height % 2, 1), (width % 2, 1)], constant_values=-1)
    taps = sliding_window_view(padded, (_KERNEL_SIDE, _KERNEL_SIDE))[::_STRIDE, ::_STRIDE]
    firsts = 1 + height * width * tf.range(images)[:, None]
    places = tf.where(taps.ravel() < 0, 0, firsts + taps.ravel())  # Place 0 is the padding.
    pixels = tf.concat([tf.zeros([1, channels], x.dtype), tf.reshape(x, [-1, channels])], axis=0)
    return tf.reshape(tf.gather(pixels, places), [-1, *taps.shape[:2], _KERNEL_SIDE**2 * channels])
