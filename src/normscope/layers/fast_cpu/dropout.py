"""Dropout whose mask is a hash of each element's position, and so needs no memory."""

import keras
import tensorflow as tf

from normscope.interface import Tensor
from normscope.layers.fast_cpu.fusion import fused, is_large, is_on_cpu


class Dropout(keras.layers.Dropout):
    def call(self, inputs: Tensor, training: bool = False, relu: bool = False) -> Tensor:
        """With `relu`, that comes first, in the same pass over the tensor."""
        is_hashed = self.noise_shape is None and is_large(inputs) and is_on_cpu()
        if not (training and self.rate and is_hashed):
            return super().call(tf.nn.relu(inputs) if relu else inputs, training=training)
        return _dropped(inputs, _key_from(self.seed_generator.next()), rate=self.rate, relu=relu)


@tf.function(jit_compile=True, autograph=False)
def _key_from(seed: Tensor) -> Tensor:
    """A function of its own, since it is some fifty ops that every layer would trace anew."""
    seed = tf.cast(seed, tf.int32)
    key = tf.random.stateless_uniform([2], seed, None, None, tf.int32, alg="philox")
    return tf.bitcast(key, tf.uint32)


@fused(learnt=1)
def _dropped(x: Tensor, key: Tensor, *, rate: float, relu: bool) -> Tensor:
    """The multipliers are those of Wellons' `lowbias32` hash."""
    bits = tf.bitcast(tf.range(x.shape.num_elements()), tf.uint32)
    for index, (shift, multiplier) in enumerate(((16, 0x7FEB352D), (15, 0x846CA68B))):
        bits ^= key[index]
        bits = (bits ^ tf.bitwise.right_shift(bits, shift)) * multiplier
    kept = tf.reshape(bits >= int(rate * 2**32), x.shape)
    return (tf.nn.relu(x) if relu else x) * (tf.cast(kept, x.dtype) * (1 / (1 - rate)))
