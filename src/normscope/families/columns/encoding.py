"""From cells to a batch to one vector. Training and the exported model run the same ops."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from normscope.errors import UserError, some_of
from normscope.families.columns.cells import Cells
from normscope.families.columns.column import WHOLE_NUMBER, ZERO_DECIMALS, Column, plain_name
from normscope.interface import Arrays, Tensor, Tensors
from normscope.layers.composite import Composite
from normscope.layers.table import Table

_TYPES = {"number": tf.float32, "buckets": tf.float64}  # Boundaries may be as close as seconds.


class ColumnEncoder(tf.Module):
    """Gives `key` [rows, width], the numbers and one-hot counts of all columns in their order.

    An embedded column gives `ids_<name>` [rows, most values] instead, with -1 for none.
    """

    def __init__(self, columns: Sequence[Column], key: str) -> None:
        super().__init__()
        self.columns, self._key = tuple(columns), key
        self.tables = {plain_name(c.name): _table(c.categories) for c in columns if c.categories}

    @classmethod
    def stored(cls, assets: Mapping[str, Any], key: str) -> "ColumnEncoder":
        return cls([Column(**values) for values in assets["columns"]], key)

    def signature(self) -> dict[str, Any]:
        return {
            plain_name(c.name): tf.TensorSpec([None], _TYPES.get(c.kind, tf.string))
            for c in self.columns
        }

    def sources(self) -> list[str]:
        return list(dict.fromkeys(column.source for column in self.columns))

    def of_tables(self, tables: Sequence[Cells]) -> Arrays:
        """The rows of all, one after the other."""
        for cells in tables:
            missing = [name for name in self.sources() if name not in cells.columns]
            if missing:
                raise UserError(f"{cells.path} lacks {some_of(missing)}, which the model takes.")
        raw = {
            plain_name(column.name): tf.constant(np.concatenate([*map(column.raw, tables)]))
            for column in self.columns
        }
        return {key: values.numpy() for key, values in self(raw).items()}

    def __call__(self, raw: Tensors) -> Tensors:
        batch, parts = {}, []
        for column in self.columns:
            name = plain_name(column.name)
            if column.kind == "number":
                parts.append(_standardized(column, raw[name]))
            elif column.embedding:
                batch[f"ids_{name}"] = self._ids(column, raw[name])
            else:
                parts.append(tf.reduce_sum(tf.one_hot(self._ids(column, raw[name]), column.ids), 1))
        return batch | ({self._key: tf.concat(parts, axis=1)} if parts else {})

    def _ids(self, column: Column, values: Tensor) -> Tensor:
        if column.kind == "buckets":
            passed = values[:, None] >= tf.constant(column.boundaries, tf.float64)
            ids = tf.reduce_sum(tf.cast(passed, tf.int32), axis=1)
            return tf.where(tf.math.is_nan(values), -1, ids)[:, None]
        texts = values[:, None]
        if column.separator is not None:
            texts = tf.strings.split(values, column.separator).to_tensor("")
        texts = tf.strings.regex_replace(texts, r"^[\s\pZ]+|[\s\pZ]+$", "")
        if column.kind == "category":  # There, an empty cell may be a category of its own.
            texts = tf.strings.regex_replace(texts, ZERO_DECIMALS.pattern, r"\1")
            return self.tables[plain_name(column.name)].lookup(texts)
        if column.kind == "hash":
            ids = tf.strings.to_hash_bucket_fast(texts, column.ids)
        else:
            texts = tf.where(tf.strings.regex_full_match(texts, WHOLE_NUMBER.pattern), texts, "")
            digits = tf.strings.regex_replace(tf.where(texts == "", "0", texts), r"[.]0*$", "")
            ids = tf.strings.to_number(digits, tf.int64) % column.ids
        return tf.where(texts == "", -1, tf.cast(ids, tf.int32))


class FeatureColumns(Composite):
    """TensorFlow 1's `input_from_feature_columns`: all columns of a batch as one vector.

    `layout` is `layout_of(columns)`, and `key` that of their `ColumnEncoder`.
    """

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


def _standardized(column: Column, values: Tensor) -> Tensor:
    is_missing = tf.math.is_nan(values)
    scaled = tf.cast((tf.cast(values, tf.float64) - column.mean) / column.std, tf.float32)
    both = [tf.where(is_missing, column.fill, scaled), tf.cast(is_missing, tf.float32)]
    return tf.stack(both[: 1 + column.has_gaps], axis=1)


def _table(categories: Sequence[str]) -> Any:
    pairs = tf.lookup.KeyValueTensorInitializer(list(categories), tf.range(len(categories)))
    return tf.lookup.StaticHashTable(pairs, -1)
