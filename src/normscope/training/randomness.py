"""Random keys as functions of the seed and the step, so that a checkpoint needs no RNG state."""

from enum import IntEnum

import tensorflow as tf

from normscope.interface import Tensor


class Purpose(IntEnum):
    MODEL = 0
    GRADIENT_NOISE = 1
    WEIGHT_NOISE = 2


def random_key(seed: int, step: Tensor, purpose: Purpose, index: Tensor) -> Tensor:
    """An int32 [2] key for stateless random ops. `index` tells a step's draws apart."""
    key = tf.stack([tf.constant(seed, tf.int32), tf.cast(step, tf.int32)])
    part = tf.cast(index, tf.int32) * len(Purpose) + purpose.value
    return tf.random.fold_in(key, part, alg="philox")
