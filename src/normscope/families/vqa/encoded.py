"""A split's questions as arrays of ids."""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from normscope.families.vqa.answer_words import AnswerWords
from normscope.families.vqa.questions import Question
from normscope.families.vqa.visuals import Photos, Regions
from normscope.families.vqa.vocabulary import Vocabulary
from normscope.interface import Array, Arrays, Split


class EncodedQuestions(Split):
    """`columns` has the encoded rows of the table that the questions are from."""

    def __init__(
        self,
        questions: Sequence[Question],
        vocabulary: Vocabulary,
        max_length: int,
        image_rows: Mapping[str, int],
        visuals: Photos | Regions,
        answer_words: AnswerWords | None = None,
        columns: Arrays | None = None,
    ) -> None:
        word_ids, answer_id = cache(vocabulary.word_ids), cache(vocabulary.answer_id)
        self._words = _padded([word_ids(q.text)[:max_length] for q in questions])
        self._answers = _padded([list(map(answer_id, q.answers)) for q in questions])
        self._image_rows = np.array([image_rows[q.image] for q in questions])
        self._visuals, self._questions, self._answer_words = visuals, questions, answer_words
        self._columns, self._table_rows = columns or {}, np.array([q.row for q in questions])

    def __len__(self) -> int:
        return len(self._words)

    def load(self, indices: Array, seeds: Array | None) -> Arrays:
        batch = {
            "question": self._words[indices],
            "answers": self._answers[indices],
            **self._visuals.load(self._image_rows[indices], seeds),
            **{key: values[self._table_rows[indices]] for key, values in self._columns.items()},
        }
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


def _padded(rows: Sequence[Sequence[int]]) -> Array:
    array = np.zeros((len(rows), max(map(len, rows))), np.int32)
    for index, row in enumerate(rows):
        array[index, : len(row)] = row
    return array
