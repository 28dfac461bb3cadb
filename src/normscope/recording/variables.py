"""The collections that describe variables: gradients, weights and updates."""

from collections.abc import Mapping

import tensorflow as tf

from normscope.interface import Tensor
from normscope.recording.recorder import collect, is_recording, l2_norm


def collect_gradients(gradients: Mapping[str, Tensor]) -> None:
    """Collects each gradient by name, and their joint norm as `global`."""
    _collect_with_global("gradients", gradients)


def collect_weights(weights: Mapping[str, Tensor]) -> None:
    """Collects each variable by name, and their joint norm as `global`."""
    _collect_with_global("weights", weights)


def collect_updates(before: Mapping[str, Tensor], after: Mapping[str, Tensor]) -> None:
    """Collects |after - before| / |before| by name. A variable that leaves zero counts as 1."""
    if not is_recording("updates"):
        return
    for name, old in before.items():
        change, size = l2_norm(tf.subtract(after[name], old)), l2_norm(old)
        collect("updates", name, tf.where(size > 0, change / size, tf.sign(change)))


def _collect_with_global(collection: str, tensors: Mapping[str, Tensor]) -> None:
    if not is_recording(collection):
        return
    for name, tensor in tensors.items():
        collect(collection, name, tensor)
    collect(collection, "global", tf.stack([l2_norm(tensor) for tensor in tensors.values()]))
