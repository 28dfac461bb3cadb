"""What a step or an evaluation hands to the loggers. This loads no TensorFlow."""

from typing import NamedTuple

from normscope.interface import Array, Tensor


class Aggregate(NamedTuple):
    """A few numbers about a tensor, which merge over replicas, slices and batches."""

    sums: Tensor  # For a collection: total, count, zeros, then the histogram's bins if any.
    maxima: Tensor  # Maximum and negated minimum, so that both merge by taking the larger.


Aggregates = dict[str, Aggregate]


class Histogram(NamedTuple):
    counts: Array  # [bins]
    edges: Array  # [bins + 1]


class Summary(NamedTuple):
    scalars: dict[str, float]
    histograms: dict[str, Histogram]
