"""Convolutions of large maps in fewer products: Winograd's F(4, k), down the rows.

Maps are [batch, height, width, channels], and padding is SAME. `before` is the number of pixels by
which a kernel starts ahead of the pixel that it writes.
"""

from functools import cache
from typing import Any

import numpy as np
import tensorflow as tf

from normscope.interface import Array, Tensor
from normscope.layers.fast_cpu.fusion import fused

TILE = 4
STRIDED_SIDE = 7  # At stride 2, a smaller kernel hardly repays the transforms.

_POINTS = (0, 1, -1, 2, -2, 1 / 2, -1 / 2, 3 / 4, -4 / 3)
_BLOCKS = 4  # Of 2 x 2 pixels, along a kernel of STRIDED_SIDE.


def winograd(x: Tensor, kernel: Tensor, before: int) -> Tensor:
    """At stride 1. Four rows take k + 3 one-row convolutions, not 4k."""
    side = kernel.shape[0]
    rows = tf.tensordot(tf.constant(_transforms(side)[1], kernel.dtype), kernel, 1)
    pairs = zip(_spread(x, side=side, before=before), tf.split(rows, rows.shape[0]), strict=True)
    return _gathered(*(convolved(part, row, (0, before)) for part, row in pairs), side=side)


def halving(x: Tensor, kernel: Tensor) -> Tensor:
    """At stride 2: a block of 2 x 2 pixels counts as one pixel, and on those the stride is 1."""
    return winograd(tf.nn.space_to_depth(x, 2), _on_blocks(kernel), before=1)


def doubling(x: Tensor, kernel: Tensor) -> Tensor:
    """The transpose of `halving`."""
    return tf.nn.depth_to_space(winograd(x, _mirrored(_on_blocks(kernel)), before=2), 2)


def convolved(x: Tensor, kernel: Tensor, before: tuple[int, int]) -> Tensor:
    """At stride 1, the input's gradient is a plain convolution too, and faster as one."""
    margins = [[n, side - 1 - n] for n, side in zip(before, kernel.shape[:2], strict=True)]
    padding = [[0, 0], *margins, [0, 0]]

    @tf.custom_gradient
    def forward(x: Tensor, kernel: Tensor) -> tuple[Tensor, Any]:
        def gradients(upstream: Tensor) -> tuple[Tensor, Tensor]:
            return (
                tf.nn.conv2d(upstream, _mirrored(kernel), 1, [pair[::-1] for pair in padding]),
                tf.compat.v1.nn.conv2d_backprop_filter(x, kernel.shape, upstream, [1] * 4, padding),
            )

        return tf.nn.conv2d(x, kernel, 1, padding), gradients

    return forward(x, kernel)


def _mirrored(kernel: Tensor) -> Tensor:
    """The kernel of the transposed map."""
    return tf.transpose(tf.reverse(kernel, [0, 1]), [0, 1, 3, 2])


def _on_blocks(kernel: Tensor) -> Tensor:
    """[7, 7, inputs, outputs] becomes [4, 4, 4 * inputs, outputs]."""
    outputs = kernel.shape[-1]
    even = tf.pad(kernel, [[0, 1], [0, 1], [0, 0], [0, 0]])
    by_block = tf.transpose(tf.reshape(even, [_BLOCKS, 2, _BLOCKS, -1, outputs]), [0, 2, 1, 3, 4])
    return tf.reshape(by_block, [_BLOCKS, _BLOCKS, -1, outputs])


@fused()
def _spread(x: Tensor, *, side: int, before: int) -> list[Tensor]:
    count, height, width, channels = x.shape
    spare = -(-(side - 1) // TILE)  # Tiles that a tile's window reaches beyond its own.
    padded = tf.pad(x, [[0, 0], [before, spare * TILE - before], [0, 0], [0, 0]])
    by_phase = tf.unstack(tf.reshape(padded, [count, -1, TILE, width, channels]), axis=2)
    window = [
        by_phase[row % TILE][:, row // TILE : (row + height) // TILE]
        for row in range(TILE + side - 1)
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
    size = TILE + side - 1
    points = np.array(_POINTS[: size - 1])[:, None]

    def powers(count: int) -> Array:
        return np.vstack([points ** np.arange(count), np.eye(count)[-1]])

    return np.linalg.inv(powers(size)).T, powers(side), powers(TILE).T
