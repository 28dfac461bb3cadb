"""A whole table as a model's inputs. One-hot vectors stay sparse until a batch needs them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf
from scipy import sparse

from normscope.errors import Problems, UserError, some_of
from normscope.families.columns.cells import Cells
from normscope.families.columns.column import WHOLE_NUMBER, Column, plain_name
from normscope.families.columns.encoding import ColumnEncoder, numbers_for
from normscope.families.columns.fitting import WIDEST_ONE_HOT, parts_of
from normscope.families.columns.spellings import folded_texts
from normscope.families.columns.texts import Texts
from normscope.families.columns.values import KINDS_WITH_VALUES, read_values
from normscope.families.columns.words import words_by_cell
from normscope.interface import Array

_ROWS_AT_ONCE = 100_000


@dataclass(frozen=True)
class JoinedRows:
    """[rows, width] float32. Indexing it gives an array."""

    numbers: Array  # Of the columns without ids.
    counts: sparse.csr_array  # Of those with ids.
    is_number: Array  # For each place in the joined vector.
    rows: Array  # Those of `numbers` and `counts` that it has.

    def only(self, rows: Array) -> "JoinedRows":
        return replace(self, rows=self.rows[rows])

    def __getitem__(self, index: Any) -> Array:
        rows = self.rows[index]
        joined = np.empty((rows.size, len(self.is_number)), np.float32)
        joined[:, self.is_number] = self.numbers[rows]
        if not self.is_number.all():
            joined[:, ~self.is_number] = self.counts[rows.ravel()].toarray()
        return joined.reshape(*rows.shape, len(self.is_number))


def encoded_rows(encoder: ColumnEncoder, cells: Cells) -> dict[str, Any]:
    """What `encoder` gives for all rows."""
    require_columns(cells, encoder.sources())
    pa.default_memory_pool().release_unused()
    problems, batch, counts = Problems(), {}, []
    is_number = [not c.ids for c in encoder.columns if not c.embedding for _ in range(c.width)]
    numbers, start = np.empty((len(cells.lines), sum(is_number)), np.float32), 0
    for column in encoder.columns:
        with problems.noting():
            if not column.ids:
                _fill(numbers[:, start : start + column.width], column, cells)
                start += column.width
            elif column.embedding:
                ids, codes = _ids(encoder, column, cells)
                batch[f"ids_{plain_name(column.name)}"] = ids.to_tensor(-1).numpy()[codes]
            else:
                counts.append(_counts(encoder, column, cells))
    problems.refuse_if_any()
    cells.free_memory()
    if is_number:
        all_counts = sparse.hstack(counts, "csr") if counts else sparse.csr_array((0, 0))
        rows = np.arange(len(cells.lines))
        batch[encoder.key] = JoinedRows(numbers, all_counts, np.array(is_number), rows)
    return batch


def require_columns(cells: Cells, sources: Sequence[str]) -> None:
    if missing := [name for name in sources if name not in cells.labels]:
        raise UserError(f"{cells.path} lacks {some_of(missing)}, which the model takes.")


def unknown_cells(columns: Sequence[Column], cells: Cells) -> list[str]:
    """The categories that training did not have. The model gets zeros for them."""
    found: list[str] = []
    for column in columns:
        if column.kind == "category" and (column.embedding or column.ids < WIDEST_ONE_HOT):
            texts = cells[column.source].distinct.tolist()
            parts = {part for text in texts for part in parts_of(column, text)}
            others = sorted(parts - {*column.categories, ""})
            if others and not column.notation.exact:
                known = set(folded_texts(column.categories))
                pairs = zip(others, folded_texts(others), strict=True)
                others = [part for part, key in pairs if key not in known]
            found += (f"{part!r} in {column.source}" for part in others)
    return found


def _fill(numbers: Array, column: Column, cells: Cells) -> None:
    """In parts, since the ops hold several copies in float64."""
    values = _values(column, cells)
    for start in range(0, len(values), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        numbers[rows] = numbers_for(column, values[rows])


def _values(column: Column, cells: Cells) -> Array:
    return read_values(cells, column.source, column.kind, column.notation).values


def _ids(encoder: ColumnEncoder, column: Column, cells: Cells) -> tuple[tf.RaggedTensor, Array]:
    """Those of the different cells, and which of them each row has."""
    if column.kind in KINDS_WITH_VALUES:
        values = tf.constant(_values(column, cells))
        return encoder.ids(column, values), np.arange(len(cells.lines))
    texts = cells[column.source]
    if column.kind == "integer":
        _require_whole_numbers(column, cells)
    return encoder.ids(column, tf.constant(texts.distinct.tolist(), tf.string)), texts.codes


def _counts(encoder: ColumnEncoder, column: Column, cells: Cells) -> sparse.csr_array:
    """[rows, ids]."""
    if column.kind != "text":
        ids, codes = _ids(encoder, column, cells)
        return _as_counts(ids, column.ids)[codes]
    texts = cells[column.source]
    words, by_cell = words_by_cell(texts.distinct, column.notation.text_gaps)
    ids = encoder.tables[plain_name(column.name)].lookup(tf.constant(words, tf.string))
    by_word = _as_counts(tf.RaggedTensor.from_tensor(ids[:, None]), column.ids)
    return (by_cell @ by_word)[texts.codes]


def _as_counts(ids: tf.RaggedTensor, width: int) -> sparse.csr_array:
    rows, flat = ids.value_rowids().numpy().astype(np.int32), ids.flat_values.numpy()
    places = rows[flat >= 0], flat[flat >= 0]
    return sparse.csr_array((np.ones(len(places[0]), np.int16), places), (int(ids.nrows()), width))


def _require_whole_numbers(column: Column, cells: Cells) -> None:
    texts = cells[column.source]
    filled = np.flatnonzero(~texts.distinct.is_missing)
    parts = [(code, part) for code in filled for part in parts_of(column, texts.distinct[code])]
    is_whole = Texts.of([part for _, part in parts]).matches(WHOLE_NUMBER)
    if not is_whole.all():
        row = np.argmax(texts.codes == parts[is_whole.argmin()][0])
        raise UserError(
            f"{cells.where(column.source)}: should hold whole numbers, but line {cells.lines[row]} "
            f"has {texts[row]!r}. For any text, set data.columns.{column.name}.kind=hash."
        )
