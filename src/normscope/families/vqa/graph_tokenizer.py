"""`Vocabulary.word_ids` as TensorFlow ops, for exported models.

TensorFlow has no Unicode normalisation. So each character is looked up in a table of what
`split_words` makes of it, and words are compared with their accents as separate marks.
"""

import sys
import unicodedata

import tensorflow as tf

from normscope.families.vqa.vocabulary import (
    END,
    LONGEST_WORD,
    START,
    Vocabulary,
    WordPieces,
    spaced,
)
from normscope.interface import Tensor

_NO_LETTERS = ("Cn", "Co", "Cs")
_SURROGATES = range(0xD800, 0xE000)
_UNCHANGED = "unchanged"
_BETWEEN = "xy"  # Letters, so that a word's end shows. No single character turns into these.
_ASKED_AT_ONCE = 2**12


def graph_tokenizer(vocabulary: Vocabulary, length: int) -> tf.Module:
    if isinstance(vocabulary, WordPieces):
        return GraphWordPieces(vocabulary, length)
    return GraphTokenizer(vocabulary, length)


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


class GraphWordPieces(tf.Module):
    """Cuts each word into its longest known start, and then its longest known continuations."""

    def __init__(self, vocabulary: WordPieces, length: int) -> None:
        super().__init__()
        ids = {word: number for number, word in enumerate(vocabulary.words)}
        self._length, self._unknown = length, vocabulary.unknown
        self._start, self._end, self._longest_piece = ids[START], ids[END], max(map(len, ids))
        self._pieces = _table(ids, -1)
        self._characters = _table(_bert_replacements(vocabulary), _UNCHANGED)

    def __call__(self, questions: Tensor) -> Tensor:
        """From strings [batch] to ids [batch, length]."""
        codes = tf.strings.unicode_decode(questions, "UTF-8")
        replaced = self._characters.lookup(codes.values)
        kept = tf.strings.unicode_split(questions, "UTF-8").values
        characters = codes.with_values(tf.where(replaced == _UNCHANGED, kept, replaced))
        words = tf.strings.split(tf.strings.reduce_join(characters, axis=-1))
        pieces = words.with_values(self._cut(words.values)).merge_dims(1, 2)
        column = tf.ones([tf.shape(questions)[0], 1], tf.int32)
        parts = [self._start * column, pieces[:, : max(self._length - 2, 0)], self._end * column]
        return tf.concat(parts, axis=1).to_tensor(0, shape=[None, self._length])

    def _cut(self, words: Tensor) -> Tensor:
        """From strings [words] to ragged ids [words, pieces]."""
        lengths = tf.strings.length(words, "UTF8_CHAR")
        sizes = tf.range(1, self._longest_piece + 1)[None]

        def next_piece(done: Tensor, failed: Tensor, ids: Tensor) -> tuple[Tensor, ...]:
            is_open = (done < lengths) & ~failed
            starts = tf.where(is_open, done, 0)[:, None]
            parts = tf.strings.substr(
                words[:, None], starts + 0 * sizes, sizes + 0 * starts, "UTF8_CHAR"
            )
            found = self._pieces.lookup(tf.where(starts > 0, "##" + parts, parts))
            fits = (found >= 0) & (starts + sizes <= lengths[:, None]) & is_open[:, None]
            size = tf.reduce_max(tf.where(fits, sizes, 0), axis=1)
            piece = tf.reduce_max(tf.where(fits & (sizes == size[:, None]), found, -1), axis=1)
            ids = tf.concat([ids, piece[:, None]], axis=1)
            return done + size, failed | (is_open & (size == 0)), ids

        _, failed, ids = tf.while_loop(
            lambda done, failed, _: tf.reduce_any((done < lengths) & ~failed),
            next_piece,
            (0 * lengths, lengths > LONGEST_WORD, 0 * lengths[:, None]),
            shape_invariants=tuple(map(tf.TensorShape, ([None], [None], [None, None]))),
        )
        # The first column is spare. It takes the id of a word that cannot be cut.
        first = tf.where(failed, self._unknown, -1)[:, None]
        ids = tf.concat([first, tf.where(failed[:, None], -1, ids[:, 1:])], axis=1)
        return tf.ragged.boolean_mask(ids, ids >= 0)


def _bert_replacements(vocabulary: WordPieces) -> dict[int, str]:
    """What BERT's tokenizer makes of each character that it changes, or sets apart by spaces.

    The library is asked, since its Unicode tables are of other versions than Python's. It gives
    only ids, so here it gets a model whose ids are the bytes of each word and of a closing space.
    """
    from tokenizers import models

    ids = {f"<0x{byte:02X}>": byte for byte in range(256)}
    pipeline = vocabulary.pipeline_for(
        models.BPE(ids, [], byte_fallback=True, end_of_word_suffix=" ")
    )
    replaced: dict[int, str] = {}
    for start in range(0, sys.maxunicode + 1, _ASKED_AT_ONCE):
        asked = [chr(n) for n in range(start, start + _ASKED_AT_ONCE) if n not in _SURROGATES]
        text = bytes(pipeline.encode(_BETWEEN.join(["", *asked, ""])).ids).decode()
        pairs = zip(asked, text.split(_BETWEEN)[1:-1], strict=True)
        replaced |= {ord(character): read for character, read in pairs if read != character}
    return replaced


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
