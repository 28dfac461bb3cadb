"""Small parts of a tensor, taken alike from every example, so that their sums add up."""

import numpy as np
import tensorflow as tf

from normscope.interface import Array, Tensor

_GOLDEN_RATIO = (5**0.5 - 1) / 2


def spread_out(count: int) -> Array:
    """Places from 0 to 1. An even stride could hit the same channel or column every time."""
    return np.sort(np.arange(count) * _GOLDEN_RATIO % 1)


def spread_rows(count: Tensor, most: Tensor) -> Tensor:
    """Indices below `count`: all of them, or one from each of `most` equal stretches."""
    places = tf.range(tf.minimum(count, most), dtype=tf.float64)
    stretch = tf.cast(count, tf.float64) / tf.cast(tf.size(places), tf.float64)
    starts, ends = tf.round(places * stretch), tf.round((places + 1) * stretch)
    return tf.cast(starts + tf.floor(places * _GOLDEN_RATIO % 1 * (ends - starts)), tf.int64)


def coordinates(tensor: Tensor, most: int) -> Tensor:
    """[batch, ...] becomes [batch, n], with a static n of at most `most`."""
    size = tensor.shape[1:].num_elements()
    if size is None:
        flat = tf.reshape(tensor, [tf.shape(tensor)[0], tf.reduce_prod(tf.shape(tensor)[1:])])
    else:
        flat = tf.reshape(tensor, [-1, size])
    return some_along(flat, 1, most)


def mask_of_coordinates(mask: Tensor, tensor: Tensor, most: int) -> Tensor:
    """For `coordinates(tensor, most)`, from a `mask` that lacks the tensor's last axis."""
    size = tensor.shape[1:].num_elements()
    if size is None or size <= most:
        whole = tf.broadcast_to(mask[..., None], tf.shape(tensor))
        return coordinates(tf.ensure_shape(whole, tensor.shape), most)
    places = (spread_out(most) * size).astype(np.int32) // tensor.shape[-1]
    return tf.gather(tf.reshape(mask, [-1, size // tensor.shape[-1]]), places, axis=1)


def positions(tensor: Tensor, most: int) -> Tensor:
    """[batch, ..., channels] becomes [rows, channels], with at most `most` rows per example."""
    channels = tensor.shape[-1]
    if tensor.shape.rank > 2:
        count = tensor.shape[1:-1].num_elements() or tf.reduce_prod(tf.shape(tensor)[1:-1])
        tensor = some_along(tf.reshape(tensor, [-1, count, channels]), 1, most)
    return tf.reshape(tensor, [-1, channels])


def some_along(tensor: Tensor, axis: int, most: int) -> Tensor:
    """An axis whose length is not static gives `most` entries, which may repeat."""
    length = tensor.shape[axis]
    if length is None:
        length = tf.shape(tensor)[axis]
        # One entry more, so that an empty axis can be read too.
        tensor = tf.pad(tensor, [[0, int(a == axis)] for a in range(tensor.shape.rank)])
        places = tf.cast(spread_out(most) * tf.cast(length, tf.float64), tf.int32)
        return tf.gather(tensor, places, axis=axis)
    if length <= most:
        return tensor
    return tf.gather(tensor, (spread_out(most) * length).astype(np.int32), axis=axis)
