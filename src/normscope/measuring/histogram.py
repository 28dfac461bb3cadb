"""Histograms with fixed bins, so that counts add up over replicas, slices and batches.

A bin is a float32's sign, exponent and first four mantissa bits: 16 bins per power of two, from
2^-40 to 2^24, with one bin around zero. Larger values fall into the outermost bins.
"""

import numpy as np
import tensorflow as tf

from normscope.interface import Array, Tensor
from normscope.measuring.summary import Histogram

_DROPPED_BITS = 23 - 4
_FIRST_CODE = (127 - 40) * 16
_BINS_PER_SIGN = (40 + 24) * 16
NUM_BINS = 2 * _BINS_PER_SIGN + 1

_CODES = np.arange(_FIRST_CODE, _FIRST_CODE + _BINS_PER_SIGN + 1, dtype=np.int32)
_POSITIVE_EDGES = (_CODES << _DROPPED_BITS).view(np.float32).astype(np.float64)
_EDGES = np.concatenate([-_POSITIVE_EDGES[::-1], _POSITIVE_EDGES])

_SHOWN_BINS = 48


def count_bins(values: Tensor, counted: Tensor) -> Tensor:
    """Counts the finite float32 `values` [n] where `counted` [n] holds, into [NUM_BINS]."""
    codes = tf.bitwise.right_shift(tf.bitcast(tf.abs(values), tf.int32), _DROPPED_BITS)
    # In int64, because beside a GPU TensorFlow computes int32 on the host.
    distance = tf.clip_by_value(tf.cast(codes, tf.int64) - _FIRST_CODE + 1, 0, _BINS_PER_SIGN)
    bins = _BINS_PER_SIGN + tf.where(values < 0, -distance, distance)
    ones = tf.cast(counted & tf.math.is_finite(values), tf.int32)
    return tf.cast(tf.math.unsorted_segment_sum(ones, bins, NUM_BINS), tf.float32)


def condense(counts: Array, low: float, high: float) -> Histogram | None:
    """Joins neighbouring bins into a few dozen between `low` and `high`. Counts stay exact."""
    (filled,) = np.nonzero(counts)
    if not filled.size:
        return None
    counts = counts[filled[0] : filled[-1] + 1]
    edges = _EDGES[filled[0] : filled[-1] + 2].copy()
    if np.isfinite(low) and np.isfinite(high):
        edges[0], edges[-1] = low, high
    marks = np.linspace(edges[0], edges[-1], _SHOWN_BINS, endpoint=False)
    starts = np.unique([0, *(np.searchsorted(edges[:-1], marks[1:], side="right") - 1)])
    return Histogram(np.add.reduceat(counts, starts), np.append(edges[starts], edges[-1]))
