"""`Vocabulary.word_ids` as TensorFlow ops, for exported models.

TensorFlow has no Unicode normalisation. So each character is looked up in a table of what
`split_words` makes of it, and words are compared with their accents as separate marks.
"""

import sys
import unicodedata

import tensorflow as tf

from normscope.families.vqa.vocabulary import Vocabulary, spaced
from normscope.interface import Tensor

_NO_LETTERS = ("Cn", "Co", "Cs")


class GraphTokenizer(tf.Module):
    def __init__(self, vocabulary: Vocabulary, length: int) -> None:
        super().__init__()
        self._length, self._unknown = length, vocabulary.unknown
        plain = vocabulary.tokenizer == "whitespace"
        numbered = reversed(list(enumerate(vocabulary.words))[1:])
        self._words = _table(
            {w if plain else _comparable(w): i for i, w in numbered}, self._unknown
        )
        self._characters = None if plain else _table(_replacements(), " ")

    def __call__(self, questions: Tensor) -> Tensor:
        """From strings [batch] to ids [batch, length]."""
        if self._characters is not None:
            characters = tf.strings.unicode_decode(questions, "UTF-8")
            replaced = tf.ragged.map_flat_values(self._characters.lookup, characters)
            questions = tf.strings.reduce_join(replaced, axis=-1)
            # A voicing mark belongs to the kana before it.
            questions = tf.strings.regex_replace(questions, " +([\u3099\u309a])", r"\1 ")
        ids = tf.ragged.map_flat_values(self._words.lookup, tf.strings.split(questions))
        padded = ids.to_tensor(0, shape=[None, self._length])
        is_first_of_none = (ids.row_lengths()[:, None] == 0) & (tf.range(self._length) == 0)
        return tf.where(is_first_of_none, self._unknown, padded)


def _replacements() -> dict[int, str]:
    characters = map(chr, range(sys.maxunicode + 1))
    known = (c for c in characters if unicodedata.category(c) not in _NO_LETTERS)
    return {ord(character): _comparable(spaced(character)) for character in known}


def _comparable(text: str) -> str:
    """Lower-casing gives a word's last sigma a form of its own, which a table cannot."""
    return unicodedata.normalize("NFD", text).replace("\u03c2", "\u03c3")


def _table(entries: dict[str, int] | dict[int, str], default: int | str) -> Tensor:
    pairs = tf.lookup.KeyValueTensorInitializer(list(entries), list(entries.values()))
    return tf.lookup.StaticHashTable(pairs, default)
