"""A split's questions as arrays of ids."""

import hashlib
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, cached_property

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


class EncodedQuestions(Split):
    """`columns` has the encoded rows of the table that the questions are from.

    `vocabulary` is asked only when ids are needed, so that a run's own can take its place first.
    The ids are kept in the cache, under the questions' `key`.
    """

    def __init__(
        self,
        questions: Sequence[Question],
        vocabulary: Callable[[], Vocabulary],
        max_length: int,
        image_rows: Mapping[str, int],
        visuals: Photos | Regions,
        answer_words: AnswerWords | None,
        columns: Arrays,
        key: str,
    ) -> None:
        self._key = key
        self._vocabulary, self._max_length = vocabulary, max_length
        self.features: Callable[[Array], Array] | None = None  # A text encoder's, by index.
        self._image_rows = np.array([image_rows[q.image] for q in questions])
        self._visuals, self._questions, self._answer_words = visuals, questions, answer_words
        self._columns, self._table_rows = columns, np.array([q.row for q in questions])

    def __len__(self) -> int:
        return len(self._questions)

    @property
    def words(self) -> Array:
        return self._ids["words"]

    @property
    def answers(self) -> Array:
        return self._ids["answers"]

    @cached_property
    def _ids(self) -> Arrays:
        vocabulary = self._vocabulary()
        word_ids, answer_id = cache(vocabulary.word_ids), cache(vocabulary.answer_id)

        def encode() -> Arrays:
            return {
                "words": _padded([word_ids(q.text, self._max_length) for q in self._questions]),
                "answers": _padded([list(map(answer_id, q.answers)) for q in self._questions]),
            }

        return cached_arrays("ids", digest(self._key, vocabulary.key, self._max_length), encode)

    def load(self, indices: Array, seeds: Array | None) -> Arrays:
        batch = {
            "question": self.words[indices],
            "answers": self.answers[indices],
            **self._visuals.load(self._image_rows[indices], seeds),
            **{key: values[self._table_rows[indices]] for key, values in self._columns.items()},
        }
        if self.features:
            batch["question_features"] = self.features(indices)[:, : self.words.shape[1]]
        if self._answer_words:
            batch["answer_words"] = self._written(self._answer_words, indices, seeds)
        return batch

    def _written(self, words: AnswerWords, indices: Array, seeds: Array | None) -> Array:
        """Training draws one of the annotators. Evaluation takes their commonest answer."""
        rows = np.zeros((len(indices), words.steps), np.int32)
        for row, index in enumerate(indices.tolist()):
            answers = self._questions[index].answers
            if answers and seeds is None:
                rows[row] = words.ids(max(answers, key=answers.count))
            elif seeds is not None and answers:
                rows[row] = words.ids(answers[int(seeds[row]) % len(answers)])
        return rows


def cache_question_features(splits: Sequence[EncodedQuestions], encoder: FrozenEncoder) -> None:
    """Each wording is encoded once for all splits, so the cache outlasts another division."""
    length = max(split.words.shape[1] for split in splits)
    padded = [np.pad(s.words, [(0, 0), (0, length - s.words.shape[1])]) for s in splits]
    distinct, places = np.unique(np.concatenate(padded), axis=0, return_inverse=True)

    def compute(filled: Filled) -> Iterator[Chunk]:
        log.info(
            "Computing the frozen text encoder's features of %d questions, once.", len(distinct)
        )
        for start in range(filled.rows, len(distinct), _ENCODED_AT_ONCE):
            yield Chunk(encoder.encode(distinct[start : start + _ENCODED_AT_ONCE]))

    key = digest(hashlib.sha256(distinct.tobytes()).hexdigest(), length, encoder.key)
    rows = CachedRows("features", key, compute, len(distinct))

    def reader(own_places: Array) -> Callable[[Array], Array]:
        return lambda indices: rows.take(own_places[indices])

    ends = np.cumsum([len(split) for split in splits])
    for split, own_places in zip(splits, np.split(places, ends[:-1]), strict=True):
        split.features = reader(own_places)


def _padded(rows: Sequence[Sequence[int]]) -> Array:
    array = np.zeros((len(rows), max(map(len, rows))), np.int32)
    for index, row in enumerate(rows):
        array[index, : len(row)] = row
    return array
