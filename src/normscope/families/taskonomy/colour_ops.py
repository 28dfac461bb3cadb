"""Colorization's input, target and answer, in TensorFlow ops."""

import numpy as np
import tensorflow as tf

from normscope.families.taskonomy import colours
from normscope.interface import Tensor


def lightness(images: Tensor) -> Tensor:
    """From 8-bit RGB to Lab's L [..., 1], in 0..100."""
    linear = tf.gather(np.float32(colours.LINEAR), tf.cast(images, tf.int32))
    y = tf.reduce_sum(linear * np.float32(colours.TO_XYZ[1]), axis=-1, keepdims=True)
    return 116 * tf.where(y > 0.008856, y ** (1 / 3), 7.787 * y + 16 / 116) - 16


def soft_bins(true_colours: Tensor) -> tuple[Tensor, Tensor]:
    """Each colour's nearest bins [..., 10], and their shares. The other bins have none."""
    a, b = (true_colours[..., n, None] - colours.BINS[:, n] for n in range(2))
    closeness, bins = tf.math.top_k(-tf.square(a) - tf.square(b), colours.NEIGHBOURS)
    # In int64, because beside a GPU TensorFlow computes int32 on the host.
    return tf.cast(bins, tf.int64), tf.nn.softmax(closeness / colours.SMOOTHING)


def target_colours(true_colours: Tensor) -> Tensor:
    """The mean of the soft target, which is what a perfect model would answer."""
    bins, shares = soft_bins(true_colours)
    return tf.reduce_sum(shares[..., None] * tf.gather(colours.BINS, bins), axis=-2)


def mean_colours(logits: Tensor) -> Tensor:
    return tf.tensordot(tf.nn.softmax(colours.SHARPNESS * logits), colours.BINS, 1)
