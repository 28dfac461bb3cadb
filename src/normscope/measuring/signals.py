"""The signals that the diagnosis needs besides norms: how each is aggregated, and its tags.

A variance is a difference of two large sums, so those sums are float64.
"""

import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from normscope.interface import Array, Tensor
from normscope.measuring.excerpts import coordinates, mask_of_coordinates, positions, some_along
from normscope.measuring.summary import Aggregate
from normscope.measuring.together import half_squares

_COORDINATES = 256
_POSITIONS = 16
_KERNEL_ROWS = 64
_QUERIES = 32
_MASKED_LOGIT = -1e4  # Masks add -1e9, or -3e4 in float16.
_FLAT_SLOPE = 0.04  # Of the steepest slope. A tanh is that flat from 2.3 on, a sigmoid from 4.6.


def spread(tensor: Tensor, mask: Tensor | None = None) -> Aggregate:
    """Of [batch, ...]: how much of its size differs from example to example.

    `mask` lacks the last axis. Padding may hold anything, and counts as zero.
    """
    values = coordinates(tensor, _COORDINATES)
    if mask is not None:
        counted = mask_of_coordinates(mask, tensor, _COORDINATES)
        values = tf.where(counted, values, tf.zeros([], values.dtype))
    return _vectors(values)


def direction_spread(vectors: Tensor) -> Aggregate:
    """The same for [batch, width], after each vector was scaled to length 1."""
    units = tf.math.l2_normalize(tf.cast(vectors, tf.float32), axis=-1)
    dead = tf.reduce_all(units == 0, axis=-1, keepdims=True)  # These all count as one direction.
    return _vectors(units + tf.cast(dead, tf.float32) * tf.one_hot(0, units.shape[-1]))


def kernel(value: Tensor, fan_in: int, units: int) -> Aggregate:
    """Half the sum of squares, the same of the rows' means, and the number of fans."""
    matrix = value if value.shape[1:] == [units] else tf.reshape(value, [-1, units])
    rows = tf.cast(some_along(matrix, 0, _KERNEL_ROWS), tf.float64)
    halves = [half_squares(rows), half_squares(tf.reduce_mean(rows, axis=1))]
    return Aggregate(tf.stack([*halves, rows.shape.num_elements() / fan_in]), _maxima(units))


def channels(tensor: Tensor) -> Aggregate:
    """Of [batch, ..., channels]: the count, then each channel's sum, then its sum of squares."""
    rows = tf.cast(positions(tensor, _POSITIONS), tf.float64)
    sums = tf.concat(
        [[_count(rows, 1)], tf.reduce_sum(rows, 0), tf.reduce_sum(tf.square(rows), 0)], axis=0
    )
    return Aggregate(sums, _maxima())


def normalization(inputs: Tensor, mean: Tensor, variance: Tensor, epsilon: float) -> Aggregate:
    """The moving statistics follow the batch's sums, times the count so that they add up too."""
    sums = channels(inputs).sums
    moving = tf.cast(tf.concat([mean, variance], axis=0), tf.float64)
    return Aggregate(tf.concat([sums, sums[0] * moving], axis=0), _maxima(epsilon))


def attention(logits: Tensor, weights: Tensor) -> Aggregate:
    """Both are [batch, ..., queries, keys]."""
    axis = logits.shape.rank - 2
    queries, keys = (size or tf.shape(logits)[a] for a, size in enumerate(logits.shape[-2:], -2))
    places = some_along(tf.range(queries), 0, _QUERIES)
    if logits.shape[-2] is None or logits.shape[-2] > _QUERIES:
        logits, weights = (tf.gather(t, places, axis=axis) for t in (logits, weights))
    logits, weights = tf.cast(logits, tf.float32), tf.cast(weights, tf.float32)
    is_next = (tf.range(keys) == places[:, None] + 1) & (queries == keys)
    sums = [
        tf.cast(_count(weights, axis + 1), tf.float32),
        -tf.reduce_sum(tf.math.xlogy(weights, weights)),
        tf.reduce_sum(tf.reduce_sum(weights, list(range(axis))) * tf.cast(is_next, tf.float32)),
    ]
    largest = tf.reduce_max(tf.where(logits > _MASKED_LOGIT, tf.abs(logits), 0.0))
    return Aggregate(tf.stack(sums), tf.stack([largest, 0.0]))


def saturation(outputs: Tensor, function: str) -> Aggregate:
    values = tf.cast(coordinates(outputs, _COORDINATES), tf.float32)
    centred = values if function == "tanh" else 2 * values - 1
    flat = tf.cast(1 - tf.square(centred) < _FLAT_SLOPE, tf.float32)
    return Aggregate(tf.stack([tf.reduce_sum(flat), tf.cast(tf.size(flat), tf.float32)]), _maxima())


def _vectors(rows: Tensor) -> Aggregate:
    """Of [n, width]: n, the sum of all squares, and the sum of the rows."""
    wide = tf.cast(rows, tf.float64)
    totals = tf.stack([_count(wide, 1), 2 * half_squares(wide)])
    return Aggregate(tf.concat([totals, tf.reduce_sum(wide, axis=0)], axis=0), _maxima())


def _count(tensor: Tensor, axes: int) -> Tensor:
    """Of the entries on the first `axes`, in float64."""
    known = tensor.shape[:axes].num_elements()
    if known is None:
        return tf.cast(tf.reduce_prod(tf.shape(tensor)[:axes]), tf.float64)
    return tf.constant(known, tf.float64)


def _maxima(first: float = 0.0) -> Tensor:
    """A constant rides along as a maximum, which no merging changes."""
    return tf.constant([first, 0.0], tf.float32)


# On the host. Each of these maps an aggregate's sums and maxima to values by collection.

Values = dict[str, float]


def _varying_share(squares: float, common: float) -> float:
    return math.sqrt(max(1 - common / squares, 0)) if squares else 0.0


def _spread_values(sums: Array, maxima: Array) -> Values:
    count, squares = sums[:2]
    if count < 2:
        return {}
    return {"norms_spread": _varying_share(squares, sums[2:].dot(sums[2:]) / count)}


def _kernel_values(sums: Array, maxima: Array) -> Values:
    squares, common, fans = 2 * sums[0], 2 * maxima[0] * sums[1], sums[2]
    values = {"kernel_gain": np.sqrt(squares / fans)}
    if maxima[0] > 1:
        values["kernel_spread"] = _varying_share(squares, common)
    return values


def _input_values(sums: Array, maxima: Array) -> Values:
    means, squares = sums[1:].reshape(2, -1) / sums[0]
    values = {"inputs_rms": np.sqrt(squares.mean()), "inputs_rms_max": np.sqrt(squares.max())}
    if sums[0] > 1:
        values["inputs_std"] = np.sqrt(np.maximum(squares - means**2, 0).mean())
    return values


def _normalization_values(sums: Array, maxima: Array) -> Values:
    """How far a value normalised by the moving statistics is from one normalised by the batch."""
    mean, squares, moving_mean, moving_variance = sums[1:].reshape(4, -1) / sums[0]
    variance, epsilon = np.maximum(squares - mean**2, 0), maxima[0]
    moving, own = np.sqrt(moving_variance + epsilon), np.sqrt(variance + epsilon)
    errors = ((mean - moving_mean) / moving) ** 2 + variance * (1 / moving - 1 / own) ** 2
    return {"normalization_gap": np.sqrt(errors.mean())}


def _attention_values(sums: Array, maxima: Array) -> Values:
    rows, entropy, on_next = sums
    return {
        "attention_entropy": entropy / rows,
        "attention_logit_max": maxima[0],
        "attention_ahead": on_next / rows,
    }


READERS: dict[str, Callable[[Array, Array], Values]] = {
    "signal:rms": lambda sums, maxima: {"rms": np.sqrt(sums[0] / sums[1])} if sums[1] else {},
    "signal:spread": _spread_values,
    "signal:kernel": _kernel_values,
    "signal:inputs": _input_values,
    "signal:normalization": _normalization_values,
    "signal:attention": _attention_values,
    "signal:saturation": lambda sums, maxima: {"saturation": sums[0] / sums[1]},
}
"""By the first part of an aggregate's key. The colon sets these apart from any collection."""
