"""Reducing what was recorded to a few numbers that add up, and those to logged tags.

Summary ops do not run under XLA, so the step returns tallies and the host turns them into tags.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from normscope.interface import Tensor
from normscope.recording.histogram import Histogram, condense, count_bins
from normscope.recording.recorder import WHOLE_TENSOR_NORMS, Recorder

_MEAN_ONLY = (*WHOLE_TENSOR_NORMS, "updates", "losses")


class Tally(NamedTuple):
    sums: Tensor  # Total, count, zeros, then the histogram's bins if there is one.
    peaks: Tensor  # Maximum and negated minimum, so that both merge by taking the larger.


Tallies = dict[str, Tally]


class Summary(NamedTuple):
    scalars: dict[str, float]
    histograms: dict[str, Histogram]


def tally_recorded(recorder: Recorder, histograms: Collection[str]) -> Tallies:
    """Tallies each entry by tag, with bins for the collections in `histograms`."""
    tallies = {}
    for (collection, name), entry in recorder.entries.items():
        if collection in WHOLE_TENSOR_NORMS:
            if collection in histograms and name != "global":
                tallies[f"{collection}/{name}"] = _tally(entry.tensor, None, with_bins=True)
        elif collection != "updates":
            with_bins = collection in histograms
            tallies[f"{collection}/{name}"] = _tally(entry.value, entry.mask, with_bins)
    return tallies


def variable_scalars(recorder: Recorder) -> dict[str, Tensor]:
    """The entries that are one number per variable, by tag."""
    return {
        f"{collection}/{name}": entry.value
        for (collection, name), entry in recorder.entries.items()
        if collection in (*WHOLE_TENSOR_NORMS, "updates")
    }


def merge(first: Tallies, second: Tallies) -> Tallies:
    """The tallies of both parts together."""
    return {
        tag: Tally(tally.sums + second[tag].sums, tf.maximum(tally.peaks, second[tag].peaks))
        for tag, tally in first.items()
    }


def summarize(tallies: Mapping[str, Tally], prefix: str = "") -> Summary:
    """Turns tallies into tags, on the host. A fully masked tensor logs nothing."""
    summary = Summary({}, {})
    for tag, tally in tallies.items():
        collection, name = tag.split("/", 1)
        sums = np.asarray(tally.sums, np.float64)
        high, negated_low = np.asarray(tally.peaks).tolist()
        total, count, zeros = sums[:3].tolist()
        if not count:
            continue
        if collection == "activations":
            summary.scalars[f"{prefix}activations_zeros/{name}"] = zeros / count
        elif collection not in WHOLE_TENSOR_NORMS:
            summary.scalars[prefix + tag] = total / count
            if collection not in _MEAN_ONLY:
                summary.scalars[f"{prefix}{collection}_max/{name}"] = high
        if (histogram := condense(sums[3:], -negated_low, high)) is not None:
            summary.histograms[f"{prefix}histograms/{tag}"] = histogram
    return summary


def _tally(tensor: Tensor, mask: Tensor | None, with_bins: bool) -> Tally:
    values = tf.reshape(tf.cast(tf.stop_gradient(tensor), tf.float32), [-1])
    counted = tf.ones_like(values, tf.bool) if mask is None else tf.reshape(mask, [-1])
    # Selecting rather than multiplying, so that a NaN in the padding stays out.
    parts = [tf.where(counted, values, 0.0), counted, counted & tf.equal(values, 0)]
    sums = tf.stack([tf.reduce_sum(tf.cast(part, tf.float32)) for part in parts])
    if with_bins:
        sums = tf.concat([sums, count_bins(values, counted)], axis=0)
    peaks = [tf.reduce_max(tf.where(counted, side, -np.inf)) for side in (values, -values)]
    return Tally(sums, tf.stack(peaks))
