"""Marking a layer's output for all the collections that describe activations."""

from normscope.interface import Tensor
from normscope.measuring.recorder import collect


def collect_activation(name: str, tensor: Tensor) -> Tensor:
    for collection in ("norms", "activations", "end_points"):
        collect(collection, name, tensor)
    return tensor
