"""Chaining two relative poses, differentiably. `taskonomy.geometry` has the frames."""

import tensorflow as tf

from normscope.families.taskonomy.geometry import Scale
from normscope.interface import Tensor
from normscope.layers.rotations import about_axes


def chained(first: Tensor, second: Tensor, scale: Scale) -> Tensor:
    """The standardised pose from view 1 to 3, from those [batch, 6] from 1 to 2 and 2 to 3."""
    (turn_12, move_12), (turn_23, move_23) = (
        _parts(tf.cast(pose, tf.float32) * scale.std + scale.mean) for pose in (first, second)
    )
    r, move = turn_23 @ turn_12, tf.linalg.matvec(turn_23, move_12) + move_23
    level = tf.sqrt(tf.square(r[:, 0, 0]) + tf.square(r[:, 1, 0]) + 1e-12)
    angles = [
        tf.atan2(r[:, 2, 1], r[:, 2, 2]),
        tf.atan2(-r[:, 2, 0], level),
        tf.atan2(r[:, 1, 0], r[:, 0, 0]),
    ]
    pose = tf.concat([tf.stack(angles, axis=-1), move], axis=-1)
    return tf.cast((pose - scale.mean) / scale.std, first.dtype)


def _parts(pose: Tensor) -> tuple[Tensor, Tensor]:
    x, y, z = about_axes(pose[:, :3])
    return z @ y @ x, pose[:, 3:]
