"""The base of our embeddings. Parameter servers keep such a table's gradient sparse."""

from typing import Any

import keras
import tensorflow as tf

from normscope.interface import Tensor


class Table(keras.Layer):
    def __init__(self, count: int, width: int, initializer: Any, *, name: str) -> None:
        super().__init__(name=name)
        self.table = self.add_weight(name="table", shape=(count, width), initializer=initializer)

    def rows(self, ids: Tensor) -> Tensor:
        return tf.gather(tf.convert_to_tensor(self.table), ids)

    def call(self, ids: Tensor) -> Tensor:
        return self.rows(ids)
