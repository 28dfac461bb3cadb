"""What a step or an evaluation hands to the loggers. This loads no TensorFlow."""

from typing import NamedTuple

from normscope.interface import Array


class Histogram(NamedTuple):
    counts: Array  # [bins]
    edges: Array  # [bins + 1]


class Summary(NamedTuple):
    scalars: dict[str, float]
    histograms: dict[str, Histogram]
