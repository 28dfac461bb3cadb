"""The baseline that ignores the image."""

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from normscope.interface import Tensors
from normscope.measuring.recorder import collect


class Constant(keras.Layer):
    """One trained tensor, repeated over the batch. It has nothing for `dropout` to act on."""

    def __init__(self, *, target: Mapping[str, Any], dropout: float = 0.0) -> None:
        super().__init__(name="model")
        shape = target["shape"] if len(target["shape"]) > 1 else [1, *target["shape"]]
        self.value = self.add_weight(name="constant", shape=shape, initializer="glorot_uniform")

    def call(self, batch: Tensors) -> Tensors:
        value = tf.convert_to_tensor(self.value)
        count = next(iter(batch.values())).shape[0]
        prediction = tf.repeat(value if value.shape.rank == 2 else value[None], count, axis=0)
        collect("end_points", "prediction", collect("norms", "prediction", prediction))
        return {"prediction": prediction}
