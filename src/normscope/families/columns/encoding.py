"""From a column's values to a batch to one vector. Training and an export run the same ops."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from normscope.families.columns.column import (
    CYCLES,
    WHOLE_NUMBER,
    ZERO_DECIMALS,
    Column,
    plain_name,
)
from normscope.families.columns.spelled_values import READERS
from normscope.families.columns.spellings import folded, folded_texts
from normscope.families.columns.words import words_in
from normscope.interface import Tensor, Tensors
from normscope.layers.composite import Composite
from normscope.layers.table import Table


class ColumnEncoder(tf.Module):
    """Gives `key` [rows, width], the numbers and one-hot counts of all columns in their order.

    An embedded column gives `ids_<name>` [rows, most values] instead, with -1 for none.
    """

    def __init__(self, columns: Sequence[Column], key: str) -> None:
        super().__init__()
        self.columns, self.key = tuple(columns), key
        self.tables = {plain_name(c.name): _table(c) for c in columns if c.categories}

    @classmethod
    def stored(cls, assets: Mapping[str, Any], key: str) -> "ColumnEncoder":
        return cls([Column(**values) for values in assets["columns"]], key)

    def signature(self) -> dict[str, Any]:
        return {plain_name(c.name): tf.TensorSpec([None], _type_of(c)) for c in self.columns}

    def sources(self) -> list[str]:
        return list(dict.fromkeys(column.source for column in self.columns))

    def __call__(self, raw: Tensors) -> Tensors:
        batch, parts = {}, []
        for column in self.columns:
            name = plain_name(column.name)
            values = raw[name]
            if column.kind in READERS:
                values = READERS[column.kind](column, _trimmed(values))
            elif values.dtype.is_floating:
                for gap in column.notation.missing_numbers:
                    values = tf.where(values == gap, tf.constant(math.nan, values.dtype), values)
            if not column.ids:
                parts.append(numbers_for(column, values))
            elif column.embedding:
                batch[f"ids_{name}"] = self.ids(column, values).to_tensor(-1)
            else:
                parts.append(_counts(column, self.ids(column, values)))
        return batch | ({self.key: tf.concat(parts, axis=1)} if parts else {})

    def ids(self, column: Column, values: Tensor) -> tf.RaggedTensor:
        """[rows, values], with -1 for what training did not have."""
        if column.kind == "buckets":
            passed = values[:, None] >= tf.constant(column.boundaries, tf.float64)
            ids = tf.reduce_sum(tf.cast(passed, tf.int32), axis=1)
            return tf.RaggedTensor.from_tensor(tf.where(tf.math.is_nan(values), -1, ids)[:, None])
        if column.kind in ("category", "text"):
            is_gap = _trimmed(values)[:, None] == tf.constant(column.notation.text_gaps)
            values = tf.where(tf.reduce_any(is_gap, axis=1), "", values)
        if column.kind == "text":
            parts = words_in(values)
        elif column.separator is not None:
            parts = tf.strings.split(values, column.separator)
        else:
            parts = tf.RaggedTensor.from_tensor(values[:, None])
        return parts.with_flat_values(self._id_of(column, _trimmed(parts.flat_values)))

    def _id_of(self, column: Column, texts: Tensor) -> Tensor:
        if column.categories:  # There, an empty cell may be a category of its own.
            texts = tf.strings.regex_replace(texts, ZERO_DECIMALS, r"\1")
            texts = folded(texts) if _is_folded(column) else texts
            return self.tables[plain_name(column.name)].lookup(texts)
        if column.kind == "hash":
            ids = tf.strings.to_hash_bucket_fast(texts, column.ids)
        else:
            texts = tf.where(tf.strings.regex_full_match(texts, WHOLE_NUMBER), texts, "")
            digits = tf.strings.regex_replace(tf.where(texts == "", "0", texts), r"[.]0*$", "")
            ids = tf.strings.to_number(digits, tf.int64) % column.ids
        return tf.where(texts == "", -1, tf.cast(ids, tf.int32))


def numbers_for(column: Column, values: Tensor) -> Tensor:
    """[rows, width]: the standardised value, a date's cycles, and perhaps a flag for a gap."""
    values, is_missing = tf.cast(values, tf.float64), tf.math.is_nan(values)
    found = [(values - column.mean) / column.std]
    for name in column.cycles:
        angle = 2 * math.pi * (values / CYCLES[name] % 1)
        found += [tf.sin(angle), tf.cos(angle)]
    filled = [tf.where(is_missing, column.fill, tf.cast(each, tf.float32)) for each in found]
    return tf.stack(filled + [tf.cast(is_missing, tf.float32)] * column.has_gaps, axis=1)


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


def _type_of(column: Column) -> tf.DType:
    if column.kind not in ("number", "buckets"):
        return tf.string
    # Boundaries may be as close as seconds.
    return tf.float64 if column.kind == "buckets" or column.needs_float64 else tf.float32


def _trimmed(texts: Tensor) -> Tensor:
    return tf.strings.regex_replace(texts, r"^[\s\pZ]+|[\s\pZ]+$", "")


def _counts(column: Column, ids: tf.RaggedTensor) -> Tensor:
    """[rows, ids]. A word counts once."""
    places = tf.stack([ids.value_rowids(), tf.cast(ids.flat_values + 1, tf.int64)], axis=1)
    shape = tf.stack([ids.nrows(), column.ids + 1])  # The first place gathers the unknown ones.
    counts = tf.scatter_nd(places, tf.ones_like(ids.flat_values, tf.float32), shape)[:, 1:]
    counts = tf.ensure_shape(counts, [None, column.ids])
    return tf.minimum(counts, 1) if column.kind == "text" else counts


def _is_folded(column: Column) -> bool:
    return column.kind == "category" and not column.notation.exact


def _table(column: Column) -> Any:
    keys = folded_texts(column.categories) if _is_folded(column) else list(column.categories)
    pairs = tf.lookup.KeyValueTensorInitializer(keys, tf.range(len(keys)))
    return tf.lookup.StaticHashTable(pairs, -1)
