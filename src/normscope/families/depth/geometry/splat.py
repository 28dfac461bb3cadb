"""Rendering layers of colour and disparity into another camera, by forward splatting."""

import tensorflow as tf

from normscope.families.depth.geometry.warp import transfer_planes
from normscope.interface import Tensor
from normscope.layers.fast_cpu.fusion import index_dtype

_SHARPNESS, _SMALLEST_SHARE = 50, 1e-3


def precedence(disparity: Tensor, largest: float) -> Tensor:
    """A soft depth test: the weight grows by e^50 from the farthest point to the nearest."""
    weight = tf.exp(_SHARPNESS * (tf.clip_by_value(disparity / largest, 0, 1) - 0.5))
    return weight * tf.cast(disparity > 0, tf.float32)


def splat(
    colours: Tensor,
    disparity: Tensor,
    motion: Tensor,
    intrinsics: Tensor,
    largest: float,
    *,
    learn_depth_test: bool = True,
) -> Tensor:
    """One layer [batch, height, width, ...] on a canvas of half its size.

    The canvas has four channels: the sum of the weighted colours, and of the weights. Unless
    `learn_depth_test`, the disparity gets its gradient only from where the pixels land.
    """
    count, height, width = disparity.shape[:3]
    rows, columns = height // 2, width // 2
    planes = transfer_planes(motion, intrinsics, height, width)
    rays, shift = (tf.transpose(plane, [0, 2, 3, 1]) for plane in planes)
    x, y, z = tf.split(rays + shift * disparity, 3, axis=-1)
    z = tf.where(z == 0, 1e-8, z)
    weight = precedence(disparity / z, largest)
    weight = weight if learn_depth_test else tf.stop_gradient(weight)
    values = tf.concat([weight * colours, weight], axis=-1)
    across, down = (_neighbours(p / z / 2 - 0.25, n) for p, n in ((x, columns), (y, rows)))
    starts = tf.range(count, dtype=index_dtype())[:, None, None, None] * rows
    canvas = tf.zeros([count * rows * columns, 4])
    for column, column_share in across:
        for row, row_share in down:
            share = column_share * row_share
            share *= tf.cast(share > _SMALLEST_SHARE, tf.float32)
            pixels = ((starts + row) * columns + column)[..., 0]
            canvas += tf.math.unsorted_segment_sum(values * share, pixels, canvas.shape[0])
    return tf.reshape(canvas, [count, rows, columns, 4])


def _neighbours(place: Tensor, length: int) -> list[tuple[Tensor, Tensor]]:
    """The pixel on either side with its linear share, which is 0 off the canvas."""
    before = tf.floor(place)
    return [
        (
            tf.clip_by_value(tf.cast(pixel, index_dtype()), 0, length - 1),
            share * tf.cast((pixel >= 0) & (pixel < length), tf.float32),
        )
        for pixel, share in ((before, 1 - (place - before)), (before + 1, place - before))
    ]
