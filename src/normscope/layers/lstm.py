"""TensorFlow 1's LSTM cell, whose gate order and run-time forget bias differ from Keras'."""

import tensorflow as tf

from normscope.interface import Tensor


def lstm_step(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """The new cell and output, from the old cell [batch, width] and gates [batch, 4 * width]."""
    enter, new, forget, leave = tf.split(gates, 4, axis=-1)
    cell = tf.sigmoid(forget + 1) * cell + tf.sigmoid(enter) * tf.tanh(new)
    return cell, tf.sigmoid(leave) * tf.tanh(cell)
