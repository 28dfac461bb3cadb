"""The words of free text. Training and the exported model find them with the same ops."""

from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc
import tensorflow as tf
from scipy import sparse

from normscope.families.columns.kinds import WITHOUT_SPACES
from normscope.families.columns.texts import Texts
from normscope.interface import Tensor


def words_in(texts: Tensor) -> tf.RaggedTensor:
    """[texts, words]: runs of letters and digits in lower case. An emoji is a word too."""
    texts = tf.strings.lower(texts, encoding="utf-8")
    texts = tf.strings.regex_replace(texts, "['\u2019]", "")  # So that "don't" is one word.
    texts = tf.strings.regex_replace(texts, rf"({WITHOUT_SPACES}|\p{{So}})", r" \1 ")
    return tf.strings.split(tf.strings.regex_replace(texts, r"[^\pL\pN\pM\p{So}]+", " "))


def words_by_cell(texts: Texts, gaps: Sequence[str]) -> tuple[list[str], sparse.csr_array]:
    """All words, and [cells, words] with a 1 where a cell has a word.

    Those ops are slow, so they see each piece between spaces only once.
    """
    pieces = pc.ascii_split_whitespace(pc.if_else(texts.is_in(gaps), "", texts.cells))
    all_pieces = Texts(pieces.flatten())
    found = words_in(tf.constant(all_pieces.distinct.tolist(), tf.string))
    words, ids = tf.unique(found.flat_values)
    by_cell = _ones(all_pieces.codes, pieces.offsets.to_numpy(), len(all_pieces.distinct))
    by_cell = by_cell @ _ones(ids.numpy(), found.row_splits.numpy(), len(words))
    by_cell.data[:] = 1
    return [word.decode() for word in words.numpy()], by_cell


def _ones(ids: np.ndarray, starts: np.ndarray, width: int) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(ids), "f"), ids, starts), (len(starts) - 1, width))
