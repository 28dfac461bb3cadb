"""TensorFlow 1's `input_from_feature_columns`: all columns of a batch as one vector."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from normscope.interface import Tensor, Tensors
from normscope.layers.composite import Composite
from normscope.layers.table import Table


class FeatureColumns(Composite):
    """`layout` is `layout_of(columns)`, and `key` that of their `ColumnEncoder`."""

    def __init__(self, layout: Sequence[Mapping[str, Any]], key: str) -> None:
        super().__init__(name="columns")
        self._key, self._widths = key, tuple(part["width"] for part in layout)
        self._names = tuple(part.get("name") for part in layout)
        self.embeddings = {part["name"]: _Embedded(**part) for part in layout if "name" in part}

    def call(self, batch: Tensors) -> Tensor:
        parts, start = [], 0
        for name, width in zip(self._names, self._widths, strict=True):
            if name:
                parts.append(self.embeddings[name](batch[f"ids_{name}"]))
            else:
                parts.append(batch[self._key][:, start : start + width])
                start += width
        return tf.concat(parts, axis=1)


class _Embedded(Table):
    """Joins the rows of a cell's ids. A cell without any gives zeros."""

    def __init__(self, *, name: str, ids: int, width: int, combiner: str) -> None:
        start = keras.initializers.TruncatedNormal(stddev=width**-0.5)
        super().__init__(ids, width, start, name=name)
        self._power = {"sum": 0.0, "sqrtn": 0.5, "mean": 1.0}[combiner]

    def call(self, ids: Tensor) -> Tensor:
        rows = self.rows(tf.maximum(ids, 0))
        is_given = tf.cast(ids >= 0, rows.dtype)[..., None]
        counts = tf.maximum(tf.reduce_sum(is_given, axis=1), 1)
        return tf.reduce_sum(rows * is_given, axis=1) / counts**self._power
