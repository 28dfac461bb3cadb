"""Pieces that several losses share. Images are [batch, height, width, channels]."""

from collections.abc import Mapping

import tensorflow as tf

from normscope.interface import LossTerm, Tensor
from normscope.layers.fast_cpu.fusion import fused


def as_terms(means: Mapping[str, Tensor], count: int) -> dict[str, LossTerm]:
    """From means over a batch of `count` examples."""
    return {name: LossTerm(mean * count, count) for name, mean in means.items()}


def differences(x: Tensor) -> tuple[Tensor, Tensor]:
    """Along x and along y."""
    return x[:, :, 1:] - x[:, :, :-1], x[:, 1:] - x[:, :-1]


@fused()
def curvature(disparity: Tensor) -> Tensor:
    """The mean size of all four second differences. A plane has none."""
    squeezed = tf.squeeze(disparity, -1) if disparity.shape[-1] == 1 else disparity
    along_x, along_y = differences(squeezed)
    (xx, xy), yy = differences(along_x), differences(along_y)[1]
    return _mean(tf.abs(xx)) + 2 * _mean(tf.abs(xy)) + _mean(tf.abs(yy))


def edge_aware(disparity: Tensor, image: Tensor) -> Tensor:
    """The mean slope of the disparity, forgiven where the image in [0, 1] has an edge."""
    costs = [
        _mean(tf.abs(slope) * tf.exp(-tf.reduce_mean(tf.abs(edge), axis=-1, keepdims=True)))
        for slope, edge in zip(differences(disparity), differences(image), strict=True)
    ]
    return tf.add_n(costs)


def overhang(disparity: Tensor) -> Tensor:
    """By what log ratio pixels are nearer than those below them, which is rare above a ground."""
    return _mean(tf.nn.relu(-differences(tf.math.log(disparity))[1]))


def below_ground(disparity: Tensor, intrinsics: Tensor, camera_height: float) -> Tensor:
    """By what log ratio points lie beyond the ground under a level camera, on average."""
    rows = tf.range(disparity.shape[1], dtype=tf.float32)
    ground = (rows - intrinsics[:, 1, 2, None]) / intrinsics[:, 1, 1, None] / camera_height
    return _mean(tf.math.log(tf.maximum(ground[..., None, None] / disparity, 1)))


def over_mean(disparity: Tensor) -> Tensor:
    """Smoothness on this cannot be lowered by shrinking the scene."""
    return disparity / (tf.reduce_mean(disparity, axis=[1, 2], keepdims=True) + 1e-7)


def _mean(values: Tensor) -> Tensor:
    """0 for a map too small to have such differences."""
    return tf.reduce_sum(values) / max(values.shape.num_elements(), 1)
