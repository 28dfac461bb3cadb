"""Seeing a source image from the target's camera."""

import math
from typing import Literal

import tensorflow as tf

from normscope.interface import Tensor
from normscope.layers.fast_cpu.fusion import index_dtype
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


def project(depth: Tensor, motion: Tensor, intrinsics: Tensor, epsilon: float = 1e-10) -> Tensor:
    """Where each pixel of `depth` [batch, height, width, 1] lies in the source, as (x, y).

    As in SfMLearner, a point behind the camera is mirrored like any other.
    """
    return tf.stack(project_planes(depth, motion, intrinsics, epsilon), axis=-1)


def sample(image: Tensor, places: Tensor, outside: Literal["zero", "edge"] = "zero") -> Tensor:
    """Bilinear, from `image` [batch, height, width, channels] at `places` [batch, ..., ..., 2]."""
    return tf.stack(sample_planes(image, tf.unstack(places, axis=-1), outside), axis=-1)


# The same on lists of planes [batch, height, width], one per coordinate or channel. Arithmetic on
# those is several times as fast as along a last axis of two or three.


def project_planes(
    depth: Tensor, motion: Tensor, intrinsics: Tensor, epsilon: float = 1e-10
) -> list[Tensor]:
    _, height, width, _ = depth.shape
    rays, shift = transfer_planes(motion, intrinsics, height, width)
    *planar, distance = tf.unstack(rays * tf.reshape(depth, [-1, 1, height, width]) + shift, axis=1)
    return [plane / (distance + epsilon) for plane in planar]


def inside_planes(places: list[Tensor], height: int, width: int) -> Tensor:
    """1 where all four neighbours exist, so not on the last row or column."""
    x, y = places
    return tf.cast((x >= 0) & (x < width - 1) & (y >= 0) & (y < height - 1), tf.float32)


def sample_planes(
    image: Tensor, places: list[Tensor], outside: Literal["zero", "edge"]
) -> list[Tensor]:
    count, height, width, channels = image.shape
    x, y = tf.clip_by_value(places[0], 0, width - 1), tf.clip_by_value(places[1], 0, height - 1)
    # Clipped again as integers, because NaN survives the first clip and must stay a NaN pixel.
    left = tf.clip_by_value(tf.cast(x, index_dtype()), 0, max(width - 2, 0))
    top = tf.clip_by_value(tf.cast(y, index_dtype()), 0, max(height - 2, 0))
    first = (tf.range(count, dtype=top.dtype)[:, None, None] * height + top) * width + left
    right, down = int(width > 1), width if height > 1 else 0
    indices = tf.stack([first + offset for offset in (0, right, down, down + right)])
    corners = tf.transpose(tf.gather(tf.reshape(image, [-1, channels]), indices), [4, 0, 1, 2, 3])
    across, along = x - tf.cast(left, tf.float32), y - tf.cast(top, tf.float32)
    seen = 1.0 if outside == "edge" else inside_planes(places, height, width)
    planes = []
    for a, b, c, d in map(tf.unstack, tf.unstack(corners)):
        upper, lower = a + (b - a) * across, c + (d - c) * across
        planes.append((upper + (lower - upper) * along) * seen)
    return planes


def transfer_planes(
    motion: Tensor, intrinsics: Tensor, height: int, width: int
) -> tuple[Tensor, Tensor]:
    """K R K⁻¹ (x, y, 1) as [batch, 3, height, width], and K t as [batch, 3, 1, 1].

    A pixel at depth D lands at the homogeneous point D · first + second.
    """
    fx, fy, cx, cy = (intrinsics[:, i, j, None] for i, j in ((0, 0), (1, 1), (0, 2), (1, 2)))
    right = (tf.range(width, dtype=tf.float32) - cx) / fx
    down = (tf.range(height, dtype=tf.float32) - cy) / fy
    x, y, z, shift = tf.unstack((intrinsics @ motion[:, :3])[:, :, None, None], axis=-1)
    return x * right[:, None, None] + (y * down[:, None, :, None] + z), shift
