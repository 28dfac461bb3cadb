"""Ops for exported models: resizing as the training data was resized, and ranking."""

from collections.abc import Sequence

import tensorflow as tf

from normscope.interface import Tensor

_ONE = 2.0**22  # Pillow's weights are integers on this scale.


def image_spec(*leading: int) -> tf.TensorSpec:
    """8-bit RGB of any one size."""
    return tf.TensorSpec([None, *leading, None, None, 3], tf.uint8)


def to_eight_bits(images: Tensor, bit_depth: int) -> Tensor:
    """As in `data.bit_depth`, but an image that is too bright is clipped and not refused."""
    scaled = tf.round(tf.cast(images, tf.float64) * (255 / (2**bit_depth - 1)))
    return tf.cast(tf.minimum(scaled, 255), tf.uint8)


def resize_like_pillow(images: Tensor, size: Sequence[int]) -> Tensor:
    """Bilinear, from uint8 [..., height, width, 3] to the very bytes that Pillow gives.

    `tf.image.resize` differs by a grey level here and there, which would change the outputs.
    """
    x, height, width = tf.cast(images, tf.float64), tf.shape(images)[-3], tf.shape(images)[-2]

    def across(x: Tensor) -> Tensor:
        return _rounded(tf.einsum("...hwc,vw->...hvc", x, _weights(width, size[1])))

    def down(x: Tensor) -> Tensor:
        return _rounded(tf.einsum("...hwc,vh->...vwc", x, _weights(height, size[0])))

    # Each pass rounds, so their order shows. This is the order that Pillow 13 chooses.
    is_down_first = height - size[0] > tf.maximum(2 * (width - size[1]), 0)
    x = tf.cond(is_down_first, lambda: across(down(x)), lambda: down(across(x)))
    return tf.ensure_shape(tf.cast(x, tf.uint8), [*images.shape[:-3], *size, 3])


def ranked(logits: Tensor, names: Sequence[str], top: int, first: int = 0) -> tuple[Tensor, Tensor]:
    """The likeliest names from `first` on, and their probabilities."""
    _, order = tf.math.top_k(logits[:, first:], min(top, len(names) - first))
    probabilities = tf.gather(tf.nn.softmax(logits), order + first, batch_dims=1)
    return tf.gather(tf.constant(names), order + first), probabilities


def _weights(source: Tensor, length: int) -> Tensor:
    """[length, source]: a triangle that widens when the image shrinks."""
    scale = tf.cast(source, tf.float64) / length
    centres = (tf.range(length, dtype=tf.float64)[:, None] + 0.5) * scale
    distances = tf.cast(tf.range(source), tf.float64) - centres + 0.5
    weights = tf.nn.relu(1 - tf.abs(distances * (1 / tf.maximum(scale, 1))))
    return tf.floor(weights / tf.reduce_sum(weights, axis=1, keepdims=True) * _ONE + 0.5)


def _rounded(sums: Tensor) -> Tensor:
    return tf.clip_by_value(tf.floor(sums / _ONE + 0.5), 0, 255)
