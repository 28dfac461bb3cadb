"""The collections that describe variables: gradients, weights and updates."""

from collections.abc import Mapping

import tensorflow as tf

from normscope.interface import Tensor
from normscope.measuring.recorder import Measured, collect, is_recording, l2_norms


def collect_gradients(gradients: Mapping[str, Tensor]) -> None:
    """Collects each gradient by name, and their joint norm as `global`."""
    _collect_with_global("gradients", gradients)


def collect_weights(weights: Mapping[str, Tensor]) -> None:
    """Collects each variable by name, and their joint norm as `global`."""
    _collect_with_global("weights", weights)


def collect_updates(before: Mapping[str, Tensor], after: Mapping[str, Tensor]) -> None:
    """Collects |after - before| / |before| by name. A variable that leaves zero counts as 1."""
    if not (is_recording("updates") and before):
        return
    changes = l2_norms(tf.subtract(after[name], old) for name, old in before.items())
    sizes = l2_norms(map(tf.convert_to_tensor, before.values()))
    ratios = tf.where(sizes > 0, changes / sizes, tf.sign(changes))
    for name, ratio in zip(before, tf.unstack(ratios), strict=True):
        collect("updates", name, ratio)


def _collect_with_global(collection: str, tensors: Mapping[str, Tensor]) -> None:
    if not is_recording(collection):
        return
    # This sums the repeated rows of a sparse gradient.
    dense = [tf.convert_to_tensor(tensor) for tensor in tensors.values()]
    norms = l2_norms(dense) if dense else tf.zeros([0])
    for name, tensor, norm in zip(tensors, dense, tf.unstack(norms), strict=True):
        collect(collection, name, Measured(tensor, norm))
    collect(collection, "global", norms)
