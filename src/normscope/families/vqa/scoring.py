"""Accuracy over a split, and the predictions file."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from normscope.families.vqa.answer_words import AnswerWords, split_answer
from normscope.families.vqa.official import vqa_accuracy
from normscope.families.vqa.questions import Question, plain
from normscope.families.vqa.vocabulary import Vocabulary
from normscope.interface import Array, Arrays, Columns, ColumnScorer

_TYPES = ("answer_type", "question_type")


def predicted_answers(
    outputs: Arrays, vocabulary: Vocabulary, words: AnswerWords | None
) -> list[str]:
    if words is not None and "words" in outputs:
        return [words.text(ids) for ids in outputs["words"].tolist()]
    best = outputs["logits"][:, 1:].argmax(axis=-1) + 1  # Class 0 is padding.
    return [vocabulary.answers[number] for number in best]


def answer_probabilities(outputs: Arrays) -> Array:
    """Of the predicted answers. That of a written one is the joint probability of its words."""
    if "words" in outputs:
        return outputs["probability"]
    logits = outputs["logits"].astype(np.float64)
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return np.asarray(np.exp(shifted[:, 1:].max(axis=-1)) / np.exp(shifted).sum(axis=-1))


def accuracy(prediction: str, answers: Sequence[str], separator: str = " ") -> float:
    """Exact match against one answer; the official VQA accuracy against several."""
    if len(answers) == 1:
        return float(split_answer(prediction, separator) == split_answer(answers[0], separator))
    return vqa_accuracy(prediction, answers)


@dataclass(eq=False, repr=False)
class VqaScorer(ColumnScorer):
    """Scores strings, so a question whose answer is outside the vocabulary counts as wrong."""

    questions: Sequence[Question]
    vocabulary: Vocabulary
    words: AnswerWords | None = None
    separator: str = " "
    submission_keys: tuple[str, str] | None = None
    groups: Array | None = None  # By the row of a table. Without one, the image is the group.
    _predictions: dict[int, str] = field(default_factory=dict, init=False)
    _probabilities: list[np.float32] = field(default_factory=list, init=False)

    def update(self, indices: Array, batch: Arrays, outputs: Arrays) -> None:
        if "words" not in outputs:
            self.words = None
        answers = predicted_answers(outputs, self.vocabulary, self.words)
        self._predictions.update(zip(indices.tolist(), answers, strict=True))

    def add_rows(self, indices: Array, batch: Arrays, outputs: Arrays) -> None:
        self._probabilities.extend(answer_probabilities(outputs).astype(np.float32))

    def metrics(self) -> dict[str, float]:
        values = defaultdict(list)
        for index, prediction in self._predictions.items():
            question = self.questions[index]
            scores = self._scores(question, prediction)
            for name, score in scores.items():
                values[name].append(score)
            for kind in _TYPES if scores else ():
                label = getattr(question, kind)
                if label:
                    values[f"accuracy/{kind}/{_tag_part(label)}"].append(scores["accuracy"])
        return {name: fmean(scores) for name, scores in values.items()}

    def example_columns(self) -> Columns:
        asked = [self.questions[index] for index in self._predictions]
        predictions = list(self._predictions.values())
        columns: Columns = {
            "question_id": [q.id for q in asked],
            "image": [q.image for q in asked],
            "question": [q.text for q in asked],
            "target": list(map(self._target, asked)),
            "prediction": predictions,
            "probability": self._probabilities,
        }
        scores: dict[str, list[float | None]] = defaultdict(lambda: [None] * len(asked))
        for row, own in enumerate(map(self._scores, asked, predictions)):
            for name, score in own.items():
                scores[name][row] = round(score, 7)  # Thirds would give 0.8999999999999999.
        columns |= {**scores, "group": list(map(self._group, asked))}
        columns |= {kind: [getattr(q, kind) for q in asked] for kind in _TYPES}
        return {name: cells for name, cells in columns.items() if any(c is not None for c in cells)}

    def files(self) -> dict[str, str]:
        """The format of the VQA evaluation server. Without ids, questions are numbered from 0.

        Where another evaluator wants other names for the id and the answer, it gets a second file.
        """
        rows = []
        for index, answer in self._predictions.items():
            own_id = self.questions[index].id
            rows.append({"question_id": index if own_id is None else own_id, "answer": answer})
        files = {"test.json": rows}
        if keys := self.submission_keys:
            files["submission.json"] = [dict(zip(keys, row.values(), strict=True)) for row in rows]
        return {name: json.dumps(own, ensure_ascii=False) + "\n" for name, own in files.items()}

    def _scores(self, question: Question, prediction: str) -> dict[str, float]:
        if not question.answers:
            return {}
        can_give = self.words.can_write if self.words else self.vocabulary.answer_id
        scores = {
            "accuracy": accuracy(prediction, question.answers, self.separator),
            "unanswerable": float(not any(map(can_give, question.answers))),
        }
        if len(question.answers) > 1:
            matches = [plain(answer) for answer in question.answers].count(plain(prediction))
            scores["match3"] = min(matches / 3, 1)
        return scores

    def _group(self, question: Question) -> str:
        return ("" if self.groups is None else self.groups[question.row]) or question.image

    def _target(self, question: Question) -> str | None:
        """The commonest answer, spelt as the model would give it."""
        answers = list(map(plain, question.answers))
        commonest = max(answers, key=answers.count, default=None)
        if self.words and commonest:
            return self.separator.join(split_answer(commonest, self.separator))
        return commonest


class SigmoidProbabilities(ColumnScorer):
    """Under a sigmoid loss, a logit stands for the accuracy that the model expects of an answer."""

    def __init__(self) -> None:
        self._probabilities: list[np.float32] = []

    def update(self, indices: Array, batch: Arrays, outputs: Arrays) -> None:
        pass

    def metrics(self) -> dict[str, float]:
        return {}

    def add_rows(self, indices: Array, batch: Arrays, outputs: Arrays) -> None:
        best = outputs["logits"][:, 1:].max(axis=-1).astype(float)  # Class 0 is padding.
        self._probabilities.extend(np.exp(-np.logaddexp(0, -best)).astype(np.float32))

    def example_columns(self) -> Columns:
        return {"probability": self._probabilities}


def _tag_part(label: str) -> str:
    return re.sub(r"\W+", "_", label.strip().lower())
