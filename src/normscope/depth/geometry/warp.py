"""Seeing a source image from the target's camera."""

import math
from typing import Literal

import tensorflow as tf

from normscope.interface import Tensor
from normscope.layers.rotations import about_axes


def motion_matrix(pose: Tensor) -> Tensor:
    """[..., 4, 4] from (tx, ty, tz, rx, ry, rz), with R = Rx Ry Rz."""
    x, y, z = about_axes(tf.clip_by_value(pose[..., 3:], -math.pi, math.pi))
    top = tf.concat([x @ y @ z, pose[..., :3, None]], axis=-1)
    bottom = tf.broadcast_to(tf.constant([0, 0, 0, 1], pose.dtype), [*pose.shape[:-1], 1, 4])
    return tf.concat([top, bottom], axis=-2)


def at_scale(intrinsics: Tensor, scale: int) -> Tensor:
    """For an image halved `scale` times. As in SfMLearner, without the half-pixel correction."""
    return intrinsics * tf.constant([[0.5**scale], [0.5**scale], [1]], intrinsics.dtype)


def pixel_grid(height: int, width: int) -> Tensor:
    """[height, width, 2]: each pixel's own (x, y)."""
    return tf.cast(tf.stack(tf.meshgrid(tf.range(width), tf.range(height)), axis=-1), tf.float32)


def transfer(motion: Tensor, intrinsics: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
    """K R K⁻¹ (x, y, 1) as [batch, height, width, 3], and K t as [batch, 1, 1, 3].

    A pixel at depth D lands at the homogeneous point D · first + second.
    """
    fx, fy, cx, cy = (intrinsics[:, i, j, None] for i, j in ((0, 0), (1, 1), (0, 2), (1, 2)))
    right = (tf.range(width, dtype=tf.float32) - cx) / fx
    down = (tf.range(height, dtype=tf.float32) - cy) / fy
    x, y, z, shift = tf.unstack((intrinsics @ motion[:, :3])[:, None, None], axis=-1)
    return x * right[:, None, :, None] + (y * down[:, :, None, None] + z), shift


def project(depth: Tensor, motion: Tensor, intrinsics: Tensor, epsilon: float = 1e-10) -> Tensor:
    """Where each pixel of `depth` [batch, height, width, 1] lies in the source, as (x, y).

    As in SfMLearner, a point behind the camera is mirrored like any other.
    """
    rays, shift = transfer(motion, intrinsics, *depth.shape[1:3])
    planar, distance = tf.split(rays * depth + shift, [2, 1], axis=-1)
    return planar / (distance + epsilon)


def inside(places: Tensor, height: int, width: int) -> Tensor:
    """[..., 1]: 1 where all four neighbours exist, so not on the last row or column."""
    x, y = tf.split(places, 2, axis=-1)
    return tf.cast((x >= 0) & (x < width - 1) & (y >= 0) & (y < height - 1), tf.float32)


def sample(image: Tensor, places: Tensor, outside: Literal["zero", "edge"] = "zero") -> Tensor:
    """Bilinear, from `image` [batch, height, width, channels] at `places` [batch, ..., ..., 2]."""
    count, height, width, channels = image.shape
    x, y = tf.unstack(places, axis=-1)
    x, y = tf.clip_by_value(x, 0, width - 1), tf.clip_by_value(y, 0, height - 1)
    # Clipped again as integers, because NaN survives the first clip and must stay a NaN pixel.
    left = tf.clip_by_value(tf.cast(x, tf.int32), 0, max(width - 2, 0))
    top = tf.clip_by_value(tf.cast(y, tf.int32), 0, max(height - 2, 0))
    first = (tf.range(count)[:, None, None] * height + top) * width + left
    pixels, right, down = tf.reshape(image, [-1, channels]), int(width > 1), width * (height > 1)
    a, b, c, d = (tf.gather(pixels, first + offset) for offset in (0, right, down, down + right))
    across = (x - tf.cast(left, tf.float32))[..., None]
    upper, lower = a + (b - a) * across, c + (d - c) * across
    values = upper + (lower - upper) * (y - tf.cast(top, tf.float32))[..., None]
    return values if outside == "edge" else values * inside(places, height, width)
