"""A split's questions as arrays of ids."""

import hashlib
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import keras
import numpy as np

from normscope.data.cache import digest
from normscope.data.cached_rows import CachedRows, Chunk, Filled, cached_arrays
from normscope.families.vqa.answer_words import AnswerWords
from normscope.families.vqa.questions import Question
from normscope.families.vqa.visuals import Photos, Regions
from normscope.families.vqa.vocabulary import Vocabulary
from normscope.interface import Array, Arrays, FrozenEncoder, Split

log = logging.getLogger(__name__)

_ENCODED_AT_ONCE = 64


@dataclass(eq=False, repr=False)
class EncodedQuestions(Split):
    questions: Sequence[Question]
    vocabulary: Callable[[], Vocabulary]  # Asked late, so that a run's own can take its place.
    max_length: int
    image_rows: Array  # By question, its image's row in `visuals`.
    visuals: Photos | Regions
    answer_words: AnswerWords | None
    columns: Arrays  # By question, a table's further columns.
    key: str  # The ids are kept in the cache under it.
    # A text encoder's features and, by question, its row in them.
    features: tuple[CachedRows, Array] | None = None

    def __len__(self) -> int:
        return len(self.questions)

    @cached_property
    def ids(self) -> Arrays:
        """`words` [questions, tokens] and `answers` [questions, annotators], padded with 0."""
        vocabulary = self.vocabulary()
        word_ids, answer_id = cache(vocabulary.word_ids), cache(vocabulary.answer_id)

        def encode() -> Arrays:
            words = [word_ids(q.text, self.max_length) for q in self.questions]
            answers = [list(map(answer_id, q.answers)) for q in self.questions]
            return {
                "words": keras.utils.pad_sequences(words, padding="post"),
                "answers": keras.utils.pad_sequences(answers, padding="post"),
            }

        return cached_arrays("ids", digest(self.key, vocabulary.key, self.max_length), encode)

    def load(self, indices: Array, seeds: Array | None) -> Arrays:
        words = self.ids["words"][indices]
        batch = {
            "question": words,
            "answers": self.ids["answers"][indices],
            **self.visuals.load(self.image_rows[indices], seeds),
            **{key: values[indices] for key, values in self.columns.items()},
        }
        if self.features:
            cached, rows = self.features
            batch["question_features"] = cached.take(rows[indices])[:, : words.shape[1]]
        if self.answer_words:
            batch["answer_words"] = self._written(self.answer_words, indices, seeds)
        return batch

    def _written(self, words: AnswerWords, indices: Array, seeds: Array | None) -> Array:
        """Training draws one of the annotators. Evaluation takes their commonest answer."""
        rows = np.zeros((len(indices), words.steps), np.int32)
        for row, index in enumerate(indices.tolist()):
            answers = self.questions[index].answers
            if answers and seeds is None:
                rows[row] = words.ids(max(answers, key=answers.count))
            elif answers and seeds is not None:
                rows[row] = words.ids(answers[int(seeds[row]) % len(answers)])
        return rows


def cache_question_features(splits: Sequence[EncodedQuestions], encoder: FrozenEncoder) -> None:
    """Each wording is encoded once for all splits, so the cache outlasts another division."""
    words = [split.ids["words"] for split in splits]
    length = max(own.shape[1] for own in words)
    padded = [np.pad(own, [(0, 0), (0, length - own.shape[1])]) for own in words]
    distinct, places = np.unique(np.concatenate(padded), axis=0, return_inverse=True)

    def compute(filled: Filled) -> Iterator[Chunk]:
        log.info(
            "Computing the frozen text encoder's features of %d questions, once.", len(distinct)
        )
        for start in range(filled.rows, len(distinct), _ENCODED_AT_ONCE):
            yield Chunk(encoder.encode(distinct[start : start + _ENCODED_AT_ONCE]))

    key = digest(hashlib.sha256(distinct.tobytes()).hexdigest(), length, encoder.key)
    rows = CachedRows("features", key, compute, len(distinct))
    ends = np.cumsum([len(split) for split in splits])
    for split, own_places in zip(splits, np.split(places, ends[:-1]), strict=True):
        split.features = (rows, own_places)
