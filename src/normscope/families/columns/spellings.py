"""Spellings of one category, such as `Right`, `RIGHT` and `right.`."""

from collections.abc import Iterable, Mapping

import tensorflow as tf

from normscope.data import accounting
from normscope.errors import some_of
from normscope.families.columns.settings import Entry
from normscope.families.columns.texts import SHORTEST_WORD
from normscope.interface import Tensor

_WIDE, _WIDE_OVER_ASCII = (0xFF01, 0xFF5E), 0xFEE0


def folded(texts: Tensor) -> Tensor:
    """Without case, wide letters, repeated spaces and a full stop at the end."""
    signs = tf.strings.unicode_decode(texts, "UTF-8")
    is_wide = (signs.flat_values >= _WIDE[0]) & (signs.flat_values <= _WIDE[1])
    narrow = signs.with_flat_values(signs.flat_values - tf.where(is_wide, _WIDE_OVER_ASCII, 0))
    texts = tf.strings.regex_replace(tf.strings.unicode_encode(narrow, "UTF-8"), r"[\s\pZ]+", " ")
    texts = tf.strings.regex_replace(texts, r"(\pL)\.$", r"\1")
    is_a_word = tf.strings.length(texts, unit="UTF8_CHAR") >= SHORTEST_WORD
    return tf.where(is_a_word, tf.strings.lower(texts, encoding="utf-8"), texts)


def folded_texts(texts: Iterable[str]) -> list[str]:
    return [text.decode() for text in folded(tf.constant(list(texts), tf.string)).numpy()]


def usual_spellings(counts: Mapping[str, int], entry: Entry) -> dict[str, str]:
    """For each text, the commonest of its spellings."""
    texts = sorted(counts, key=lambda text: (-counts[text], text))
    if entry.settings.exact:
        return {text: text for text in texts}
    firsts: dict[str, str] = {}
    pairs = zip(texts, folded_texts(texts), strict=True)
    usual = {text: firsts.setdefault(key, text) for text, key in pairs}
    if others := [f"{text!r} for {own!r}" for text, own in usual.items() if text != own]:
        accounting.say(
            f"In {entry.source}, one spelling is taken for another: {some_of(others, 3)}. "
            f"{entry.override({'exact': True})} keeps them apart."
        )
    return usual
