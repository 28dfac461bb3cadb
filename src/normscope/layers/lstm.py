"""TensorFlow 1's LSTM cell, whose gate order and run-time forget bias differ from Keras'."""

from collections.abc import Callable, Sequence

import keras
import tensorflow as tf

from normscope.interface import Tensor
from normscope.layers.composite import Composite
from normscope.layers.normalization import LayerNorm

_NORMED_PARTS = ("input", "transform", "forget", "output", "state")


class LstmCell(Composite):
    """A subclass's `call` takes the steps. With `peepholes` the gates also see the cell."""

    def __init__(self, width: int, *, normed: bool = False, peepholes: bool = False) -> None:
        super().__init__(name="lstm")
        self.width = width
        self.gates = keras.layers.Dense(4 * width, use_bias=not normed, name="gates")
        self.norms = [LayerNorm(epsilon=1e-12, name=f"{p}_norm") for p in _NORMED_PARTS if normed]
        self.peepholes = [
            self.add_weight((width,), "glorot_uniform", name=f"w_{gate}_diag")
            for gate in "ifo"
            if peepholes
        ]

    def step(self, x: Tensor, cell: Tensor, output: Tensor) -> tuple[Tensor, Tensor]:
        gates = self.gates(tf.concat([x, output], axis=-1))
        return lstm_step(gates, cell, self.norms, self.peepholes)


def lstm_step(
    gates: Tensor,
    cell: Tensor,
    norms: Sequence[Callable[[Tensor], Tensor]] = (),
    peepholes: Sequence[Tensor] = (),
) -> tuple[Tensor, Tensor]:
    """The new cell and output, from the old cell [batch, width] and gates [batch, 4 * width]."""
    quarters = tf.split(gates, 4, axis=-1)
    if norms:
        quarters = [norm(quarter) for norm, quarter in zip(norms, quarters, strict=False)]
    enter, new, forget, leave = quarters
    if peepholes:
        enter, forget = enter + peepholes[0] * cell, forget + peepholes[1] * cell
    cell = tf.sigmoid(forget + 1) * cell + tf.sigmoid(enter) * tf.tanh(new)
    if norms:
        cell = norms[-1](cell)
    if peepholes:
        leave += peepholes[2] * cell
    return cell, tf.sigmoid(leave) * tf.tanh(cell)
