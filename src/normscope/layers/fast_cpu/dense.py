"""A dense layer with more inputs than outputs."""

import keras
import tensorflow as tf

from normscope.interface import Tensor
from normscope.layers.fast_cpu.fusion import is_large, is_training_graph_on_cpu


class NarrowingDense(keras.layers.Dense):
    """Takes its kernel's gradient transposed: a CPU computes a wide product faster than a tall."""

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        if not (is_large(inputs) and self.use_bias and is_training_graph_on_cpu()):
            return super().call(inputs)
        rows = tf.reshape(inputs, [-1, inputs.shape[-1]])
        product = tf.matmul(rows, tf.transpose(self.kernel), transpose_b=True)
        outputs = self.activation(tf.nn.bias_add(product, self.bias))
        return tf.reshape(outputs, [*inputs.shape[:-1], self.units])
