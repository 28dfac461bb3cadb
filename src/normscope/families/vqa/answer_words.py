"""Answers as rows of word ids, for a head that writes them."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from normscope.families.vqa.questions import Question, plain
from normscope.families.vqa.vocabulary import PADDING

log = logging.getLogger(__name__)

END = 1
SET_SEPARATOR = ", "


@dataclass(frozen=True)
class AnswerWords:
    """Ids are positions in `words`. Id 0 pads, starts an answer, and stands for unknown words.

    With SET_SEPARATOR an answer is a set of items, which are written in alphabetical order.
    """

    words: list[str]
    steps: int  # The longest answer's words, and its end.
    separator: str

    @classmethod
    def count(cls, questions: Sequence[Question], longest: int, separator: str) -> "AnswerWords":
        answers = [split_answer(a, separator) for q in questions for a in q.answers]
        cut = [answer for answer in answers if len(answer) > longest]
        if cut:
            log.warning(
                "%d training answers are cut to data.max_answer_words=%d, such as %r.",
                *(len(cut), longest, separator.join(cut[0])),
            )
        words = sorted({word for answer in answers for word in answer[:longest]})
        steps = min(max(map(len, answers), default=0), longest) + 1
        return cls([PADDING, "<end>", *words], steps, separator)

    def ids(self, answer: str) -> list[int]:
        words = split_answer(answer, self.separator)[: self.steps - 1]
        ids = [*(self._ids.get(word, 0) for word in words), END]
        return ids + [0] * (self.steps - len(ids))

    def text(self, ids: Iterable[int]) -> str:
        return self.separator.join(self.words[number] for number in ids if number > END)

    def can_write(self, answer: str) -> bool:
        words = split_answer(answer, self.separator)
        return len(words) < self.steps and all(word in self._ids for word in words)

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.words) if number > END}


def split_answer(answer: str, separator: str) -> list[str]:
    words = plain(answer).split(separator)
    return sorted(set(words)) if separator == SET_SEPARATOR else words
