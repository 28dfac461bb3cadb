"""Accuracy over a split, and the predictions file."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from normscope.families.vqa.answer_words import AnswerWords, split_answer
from normscope.families.vqa.official import vqa_accuracy
from normscope.families.vqa.questions import Question, plain
from normscope.families.vqa.vocabulary import Vocabulary
from normscope.interface import Array, Arrays, Scorer


def predicted_answers(
    outputs: Arrays, vocabulary: Vocabulary, words: AnswerWords | None
) -> list[str]:
    if words is not None and "words" in outputs:
        return [words.text(ids) for ids in outputs["words"].tolist()]
    best = outputs["logits"][:, 1:].argmax(axis=-1) + 1  # Class 0 is padding.
    return [vocabulary.answers[number] for number in best]


def accuracy(prediction: str, answers: Sequence[str], separator: str = " ") -> float:
    """Exact match against one answer; the official VQA accuracy against several."""
    if len(answers) == 1:
        return float(split_answer(prediction, separator) == split_answer(answers[0], separator))
    return vqa_accuracy(prediction, answers)


@dataclass(eq=False, repr=False)
class VqaScorer(Scorer):
    """Scores strings, so a question whose answer is outside the vocabulary counts as wrong."""

    questions: Sequence[Question]
    vocabulary: Vocabulary
    words: AnswerWords | None = None
    separator: str = " "
    submission_keys: tuple[str, str] | None = None
    _predictions: dict[int, str] = field(default_factory=dict, init=False)

    def update(self, indices: Array, batch: Arrays, outputs: Arrays) -> None:
        if "words" not in outputs:
            self.words = None
        answers = predicted_answers(outputs, self.vocabulary, self.words)
        self._predictions.update(zip(indices.tolist(), answers, strict=True))

    def metrics(self) -> dict[str, float]:
        values = defaultdict(list)
        for index, prediction in self._predictions.items():
            question = self.questions[index]
            if not question.answers:
                continue
            score = accuracy(prediction, question.answers, self.separator)
            values["accuracy"].append(score)
            can_give = self.words.can_write if self.words else self.vocabulary.answer_id
            known = any(map(can_give, question.answers))
            values["unanswerable"].append(float(not known))
            if len(question.answers) > 1:
                matches = [plain(answer) for answer in question.answers].count(plain(prediction))
                values["match3"].append(min(matches / 3, 1))
            for kind in ("answer_type", "question_type"):
                label = getattr(question, kind)
                if label:
                    values[f"accuracy/{kind}/{_tag_part(label)}"].append(score)
        return {name: fmean(scores) for name, scores in values.items()}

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


def _tag_part(label: str) -> str:
    return re.sub(r"\W+", "_", label.strip().lower())
