"""The words of free text. Training and the exported model find them with the same ops."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc
import tensorflow as tf
from scipy import sparse

from normscope.families.columns.kinds import WITHOUT_SPACES
from normscope.families.columns.texts import Texts, once_per_column
from normscope.interface import Tensor

_CELLS_AT_ONCE = 100_000


def words_in(texts: Tensor) -> tf.RaggedTensor:
    """[texts, words]: runs of letters and digits in lower case. An emoji is a word too."""
    texts = tf.strings.lower(texts, encoding="utf-8")
    texts = tf.strings.regex_replace(texts, "['\u2019]", "")  # So that "don't" is one word.
    texts = tf.strings.regex_replace(texts, rf"({WITHOUT_SPACES}|\p{{So}})", r" \1 ")
    return tf.strings.split(tf.strings.regex_replace(texts, r"[^\pL\pN\pM\p{So}]+", " "))


def words_by_cell(texts: Texts, gaps: Sequence[str]) -> tuple[list[str], sparse.csr_array]:
    """All words, and [cells, words], which is true where a cell has a word."""
    words, by_cell = _words_by_cell(texts)
    is_gap = texts.is_in(gaps)
    return words, by_cell.multiply(~is_gap[:, None]).tocsr() if is_gap.any() else by_cell


@once_per_column
def _words_by_cell(texts: Texts) -> tuple[list[str], sparse.csr_array]:
    """Those ops are slow, so they see a piece between spaces only once for many cells."""
    places: dict[str, int] = {}
    parts = []
    for start in range(0, len(texts), _CELLS_AT_ONCE):
        pieces = pc.ascii_split_whitespace(texts.cells.slice(start, _CELLS_AT_ONCE))
        flat = Texts(pieces.flatten())
        found = words_in(tf.constant(flat.distinct.tolist(), tf.string))
        ids = [places.setdefault(word.decode(), len(places)) for word in found.flat_values.numpy()]
        by_piece = _marks(ids, found.row_splits, len(places))
        parts.append(_marks(flat.codes, pieces.offsets, len(flat.distinct)) @ by_piece)
    for part in parts:
        part.resize(part.shape[0], len(places))
    return list(places), sparse.vstack(parts, "csr")


def _marks(ids: Any, starts: Any, width: int) -> sparse.csr_array:
    """Row `n` is true at `ids[starts[n] : starts[n + 1]]`."""
    places = np.asarray(ids, np.int32), np.asarray(starts, np.int32)
    return sparse.csr_array((np.ones(len(ids), bool), *places), (len(places[1]) - 1, width))
