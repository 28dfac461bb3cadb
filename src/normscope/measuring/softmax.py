"""Measuring a softmax that a model ends in, without making every step compute it.

Keras' cross-entropies use the logits, so TensorFlow leaves that softmax out of a training step,
unless a branch reads it. It then runs whether or not the branch is taken.
"""

import tensorflow as tf

from normscope.interface import Tensor
from normscope.internals.keras import copy_mask
from normscope.internals.tensorflow import current_graph


def made_again(tensor: Tensor) -> Tensor:
    """In a branch, a softmax from outside it is computed anew. All else is returned as it is."""
    if not _can_be_left_out(tensor) or tensor.graph is current_graph():
        return tensor
    # Written out, since oneDNN's softmax takes 0.15 ms however small the tensor is.
    logits = tensor.op.inputs[0]
    powers = tf.exp(logits - tf.reduce_max(logits, axis=-1, keepdims=True))
    again = powers / tf.reduce_sum(powers, axis=-1, keepdims=True)
    copy_mask(tensor, again)
    return again


def as_finite_as(tensor: Tensor) -> Tensor:
    """For a softmax, a number from its logits, of which a mask may make some minus infinity."""
    if not _can_be_left_out(tensor):
        return tensor
    logits = tensor.op.inputs[0]  # Under XLA, their maximum alone would pass over a NaN.
    total = tf.reduce_sum(logits - tf.reduce_max(logits, axis=-1, keepdims=True))
    return tf.where(tf.math.is_nan(total), total, tf.zeros_like(total))


def _can_be_left_out(tensor: Tensor) -> bool:
    """A softmax, unless it is in half precision: the loss casts that, which hides its logits."""
    is_traced = bool(tf.is_symbolic_tensor(tensor))
    return is_traced and tensor.op.type == "Softmax" and tensor.dtype.size >= 4
