"""Reducing what was recorded to a few numbers that add up, and those to logged tags.

Summary ops do not run under XLA, so the step returns aggregates and the host turns them into tags.
"""

import math
from collections.abc import Callable, Collection, Mapping
from functools import cache, partial

import numpy as np
import tensorflow as tf

from normscope.interface import Array, Tensor
from normscope.internals.tensorflow import tapes_paused
from normscope.measuring import signals
from normscope.measuring.recorder import WHOLE_TENSOR_NORMS, Collected, Recorder
from normscope.measuring.summary import Aggregate, Aggregates, Histogram, Summary
from normscope.measuring.together import is_stacking, together
from normscope.runs import tags

# A histogram has fixed bins, so that counts add up over replicas, slices and batches. A bin is a
# float32's sign, exponent and first four mantissa bits: 16 bins per power of two, from 2^-40 to
# 2^24, with one bin around zero. Larger values fall into the outermost bins.
_DROPPED_BITS = 23 - 4
_FIRST_CODE = (127 - 40) * 16
_BINS_PER_SIGN = (40 + 24) * 16
_NUM_BINS = 2 * _BINS_PER_SIGN + 1

_CODES = np.arange(_FIRST_CODE, _FIRST_CODE + _BINS_PER_SIGN + 1, dtype=np.int32)
_POSITIVE_EDGES = (_CODES << _DROPPED_BITS).view(np.float32).astype(np.float64)
_EDGES = np.concatenate([-_POSITIVE_EDGES[::-1], _POSITIVE_EDGES])

_SHOWN_BINS = 48
_INNER_MARKS = np.arange(1.0, _SHOWN_BINS)

Packed = dict[tuple[tuple[str, int], ...], tuple[Tensor, Tensor]]


def aggregate_recorded(
    recorder: Recorder, histograms: Collection[str], *, spreads: bool = False
) -> Aggregates:
    """An aggregate for each entry, by tag, with bins for the collections in `histograms`.

    With `spreads`, every norm gets its spread across the batch, and not only an embedding's.
    """
    calls: dict[str, partial[Aggregate]] = {}
    for (collection, name), entry in recorder.entries.items():
        tag, with_bins = f"{collection}/{name}", collection in histograms
        if entry.mask is None:
            calls[tag] = partial(_of_unmasked, collection, entry.tensor, with_bins=with_bins)
        else:
            calls[tag] = partial(
                _of_values, collection, entry.value, entry.mask, with_bins=with_bins
            )
        if collection == tags.NORMS and _is_embedding(name, entry):
            calls[f"signal:spread/{name}"] = partial(signals.direction_spread, entry.tensor)
        elif collection == tags.NORMS and spreads and (entry.tensor.shape.rank or 0) > 1:
            calls[f"signal:spread/{name}"] = partial(signals.spread, entry.tensor, entry.mask)
    with tapes_paused():
        return dict(zip(calls, together(list(calls.values())), strict=True))


def aggregate(
    tensor: Tensor, mask: Tensor | None = None, *, with_bins: bool, with_zeros: bool = False
) -> Aggregate:
    """Of the values of `tensor` at which `mask`, if there is one, is true."""
    values = tf.reshape(tf.cast(tensor, tf.float32), [-1])
    masks = [] if mask is None else [tf.reshape(mask, [-1])]
    if is_stacking():
        return _aggregate_vector(values, *masks, with_bins=with_bins, with_zeros=with_zeros)
    return _traced_aggregate(mask is not None, with_bins, with_zeros)(values, *masks)


def squares(norms: Collected) -> Aggregate:
    """The sum of an activation's squared entries, and their number, from its norms."""
    with tapes_paused():
        counted = tf.ones_like(norms.value, tf.bool) if norms.mask is None else norms.mask
        values = tf.cast(tf.where(counted, norms.value, 0.0), tf.float64)
        width = tf.shape(norms.tensor)[-1] if norms.tensor.shape.rank else 1
        count = tf.reduce_sum(tf.cast(counted, tf.float64)) * tf.cast(width, tf.float64)
        return Aggregate(tf.stack([2 * tf.nn.l2_loss(values), count]), tf.zeros(2))


def merge(first: Aggregates, second: Aggregates) -> Aggregates:
    """The aggregates of both parts together, in a graph or in NumPy."""
    merged = {}
    for tag, (sums, maxima) in first.items():
        maximum = np.maximum if isinstance(maxima, np.ndarray) else tf.maximum
        merged[tag] = Aggregate(sums + second[tag].sums, maximum(maxima, second[tag].maxima))
    return merged


def packed(aggregates: Aggregates) -> Packed:
    """As two tensors, because fetching a tensor has a fixed cost. The key lists their parts."""
    if not aggregates:
        return {}
    sums, maxima = zip(*aggregates.values(), strict=True)
    layout = tuple((tag, part.shape[0]) for tag, part in zip(aggregates, sums, strict=True))
    return {layout: (tf.concat([tf.cast(s, tf.float64) for s in sums], 0), tf.stack(maxima))}


def unpacked(found: Packed) -> Aggregates:
    """On the host, in NumPy."""
    aggregates, start = {}, 0
    for layout, (all_sums, all_maxima) in found.items():
        sums = all_sums.numpy()
        for (tag, size), maxima in zip(layout, all_maxima.numpy(), strict=True):
            aggregates[tag] = Aggregate(sums[start : start + size], maxima)
            start += size
    return aggregates


@np.errstate(all="ignore")
def summarize(aggregates: Mapping[str, Aggregate], prefix: str = "") -> Summary:
    """Turns aggregates into tags, on the host. A fully masked tensor logs nothing."""
    summary = Summary({}, {})
    for tag, found in aggregates.items():
        collection, name = tag.split("/", 1)
        sums = np.asarray(found.sums, np.float64)
        if collection in signals.READERS:
            for kind, value in signals.READERS[collection](sums, np.asarray(found.maxima)).items():
                summary.scalars[f"{prefix}{kind}/{name}"] = float(value)
            continue
        high, negated_low = np.asarray(found.maxima).tolist()
        total, count, zeros = sums[:3].tolist()
        if not count:
            continue
        if collection == "activations":
            summary.scalars[f"{prefix}{tags.ACTIVATIONS_ZEROS}/{name}"] = zeros / count
        elif collection not in WHOLE_TENSOR_NORMS:
            summary.scalars[prefix + tag] = total / count
            if collection != tags.LOSSES:
                summary.scalars[f"{prefix}{collection}_max/{name}"] = high
        histogram = _condense(sums[3:], -negated_low, high)
        if histogram is not None:
            summary.histograms[f"{prefix}histograms/{tag}"] = histogram
    return summary


def _of_unmasked(collection: str, tensor: Tensor, *, with_bins: bool) -> Aggregate:
    return _of_values(collection, Collected(collection, tensor).value, None, with_bins=with_bins)


def _of_values(
    collection: str, values: Tensor, mask: Tensor | None, *, with_bins: bool
) -> Aggregate:
    return aggregate(values, mask, with_bins=with_bins, with_zeros=collection == "activations")


def _is_embedding(name: str, entry: Collected) -> bool:
    is_named = name.rpartition("/")[2] in ("embedding", "embeddings")
    shape = entry.tensor.shape
    return is_named and shape.rank == 2 and shape[1] is not None and entry.mask is None


@cache
def _traced_aggregate(
    is_masked: bool, with_bins: bool, with_zeros: bool
) -> Callable[..., Aggregate]:
    """Traced once for all lengths, since it is some fifty ops for each of many tensors."""
    dtypes = [tf.float32, tf.bool] if is_masked else [tf.float32]
    vectors = [tf.TensorSpec([None], dtype) for dtype in dtypes]
    of_vector = partial(_aggregate_vector, with_bins=with_bins, with_zeros=with_zeros)
    return tf.function(of_vector, autograph=False).get_concrete_function(*vectors)


def _aggregate_vector(
    values: Tensor, mask: Tensor | None = None, *, with_bins: bool, with_zeros: bool
) -> Aggregate:
    """The minimum is needed only beside bins. What is not needed is left at 0."""

    def selected(numbers: Tensor, otherwise: float) -> Tensor:
        """Rather than multiplied by the mask, so that a NaN in the padding stays out."""
        return numbers if mask is None else tf.where(mask, numbers, otherwise)

    def counted(condition: Tensor) -> Tensor:
        return condition if mask is None else mask & condition

    def count(condition: Tensor) -> Tensor:
        return tf.reduce_sum(tf.cast(condition, tf.float64))

    size = tf.cast(tf.size(values, tf.int64), tf.float64) if mask is None else count(mask)
    zeros = count(counted(tf.equal(values, 0))) if with_zeros else 0.0
    total = tf.reduce_sum(tf.cast(selected(values, 0.0), tf.float64))  # float32 could overflow.
    sums = tf.stack([total, size, zeros])
    negated_low = 0.0
    if with_bins:
        sums = tf.concat([sums, _count_bins(values, counted(tf.math.is_finite(values)))], axis=0)
        negated_low = -tf.reduce_min(selected(values, np.inf))
    return Aggregate(sums, tf.stack([tf.reduce_max(selected(values, -np.inf)), negated_low]))


def _count_bins(values: Tensor, counted: Tensor) -> Tensor:
    """Counts the float32 `values` [n] where `counted` [n] holds, into [_NUM_BINS]."""
    codes = _leading_bits(tf.abs(values))
    # In int64, because beside a GPU TensorFlow computes int32 on the host.
    distance = tf.clip_by_value(tf.cast(codes, tf.int64) - _FIRST_CODE + 1, 0, _BINS_PER_SIGN)
    bins = _BINS_PER_SIGN + tf.where(values < 0, -distance, distance)
    # A stack's counts are reshaped, so they too cannot be int32. They are far below float32's 2^24.
    ones = tf.cast(counted, tf.float32 if is_stacking() else tf.int32)
    return tf.cast(tf.math.unsorted_segment_sum(ones, bins, _NUM_BINS), tf.float64)


def _leading_bits(sizes: Tensor) -> Tensor:
    """The exponent and first four mantissa bits of each float32, as one number."""
    if not is_stacking():
        return tf.bitwise.right_shift(tf.bitcast(sizes, tf.int32), _DROPPED_BITS)
    sizes = tf.where(sizes > 2.0**-50, tf.minimum(sizes, 2.0**50), 2.0**-50)  # Beyond all bins.
    # Next to a power of two, this may be off by one. Then the mantissa makes up for it.
    exponents = tf.floor(tf.math.log(sizes) / math.log(2)) + 127
    powers = tf.gather(np.float32(2.0 ** (127 - np.arange(200))), tf.cast(exponents, tf.int64))
    return 16 * (exponents - 1) + tf.floor(16 * sizes * powers)


def _condense(counts: Array, low: float, high: float) -> Histogram | None:
    """Joins neighbouring bins into a few dozen between `low` and `high`. Counts stay exact."""
    (filled,) = (counts != 0).nonzero()
    if not filled.size:
        return None
    counts = counts[filled[0] : filled[-1] + 1]
    edges = _EDGES[filled[0] : filled[-1] + 2].copy()
    if math.isfinite(low) and math.isfinite(high):
        edges[0], edges[-1] = low, high
    marks = _INNER_MARKS * ((edges[-1] - edges[0]) / _SHOWN_BINS) + edges[0]
    is_kept = np.zeros(len(edges), bool)
    is_kept[edges[:-1].searchsorted(marks, side="right") - 1] = is_kept[0] = is_kept[-1] = True
    (kept,) = is_kept.nonzero()
    return Histogram(np.add.reduceat(counts, kept[:-1]), edges[kept])
