"""Rotation matrices from angles."""

import tensorflow as tf

from normscope.interface import Tensor


def about_axes(angles: Tensor) -> list[Tensor]:
    """Rx, Ry and Rz [..., 3, 3] for `angles` [..., 3], in radians."""
    (cx, cy, cz), (sx, sy, sz) = (
        tf.unstack(tf.cos(angles), 3, -1),
        tf.unstack(tf.sin(angles), 3, -1),
    )
    zero, one = tf.zeros_like(cx), tf.ones_like(cx)
    entries = (
        [one, zero, zero, zero, cx, -sx, zero, sx, cx],
        [cy, zero, sy, zero, one, zero, -sy, zero, cy],
        [cz, -sz, zero, sz, cz, zero, zero, zero, one],
    )
    return [tf.reshape(tf.stack(e, axis=-1), [*angles.shape[:-1], 3, 3]) for e in entries]
