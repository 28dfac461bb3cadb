"""Resizing feature maps [batch, height, width, channels] as TensorFlow 1 did."""

from collections.abc import Sequence

import tensorflow as tf

from normscope.interface import Tensor


def legacy_bilinear(x: Tensor, size: Sequence[int]) -> Tensor:
    """Corner pixels coincide at the top left, whereas TensorFlow 2 aligns the pixels' edges."""
    for axis, length in enumerate(size, start=1):
        source = x.shape[axis]
        before, remainder = tf.range(length) * source // length, tf.range(length) * source % length
        share = tf.reshape(tf.cast(remainder / length, x.dtype), [-1, *[1] * (3 - axis)])
        near, far = (
            tf.gather(x, i, axis=axis) for i in (before, tf.minimum(before + 1, source - 1))
        )
        x = near + (far - near) * share
    return x


def fitted(x: Tensor, size: Sequence[int]) -> Tensor:
    """The legacy nearest neighbour where a side shrinks by one, which drops its last entry."""
    return x if x.shape[1:3] == size else x[:, : size[0], : size[1]]


def pyramid(images: Tensor, scales: int) -> list[Tensor]:
    levels = [images]
    while len(levels) < scales:
        levels.append(tf.nn.avg_pool2d(levels[-1], 2, 2, "VALID"))
    return levels


def reflected(x: Tensor) -> Tensor:
    """Padded by one pixel. A side of one pixel has nothing to reflect, and repeats itself."""
    mode = "REFLECT" if min(x.shape[1:3]) > 1 else "SYMMETRIC"
    return tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]], mode)
