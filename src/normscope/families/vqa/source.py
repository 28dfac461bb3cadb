"""From questions and images to splits of batches, for every VQA data set."""

import hashlib
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

import numpy as np

from normscope.data.cache import digest
from normscope.data.fingerprints import warn_of_shared_images
from normscope.data.holdout import held_out
from normscope.data.pictures import captioned, enlarged, with_heat
from normscope.families.vqa.bottom_up import BottomUpFeatures
from normscope.families.vqa.questions import Question
from normscope.families.vqa.scoring import VqaScorer, accuracy, predicted_ids
from normscope.families.vqa.visuals import Photos, Regions
from normscope.families.vqa.vocabulary import Vocabulary, stored_vocabulary
from normscope.interface import Array, Arrays, DataSource, FrozenEncoder, Sample, Split

log = logging.getLogger(__name__)


class VqaData(DataSource):
    """`given` holds the data set's own splits. Missing ones are carved from `train` by image.

    `images` finds an image's file from its name, or is a set of precomputed region features.
    """

    def __init__(
        self,
        given: Mapping[str, Sequence[Question]],
        images: Callable[[str], Path] | BottomUpFeatures,
        *,
        image_size: Sequence[int],
        shift: int,
        flip: bool,
        blank_images: bool,
        validation_fraction: float,
        validation_by: Literal["image", "question"],
        max_question_length: int,
        max_words: int | None,
        max_answers: int | None,
        test_fraction: float = 0.0,
        skip_bad_images: bool = False,
    ) -> None:
        self.questions = _complete_splits(given, test_fraction, validation_fraction, validation_by)
        names = sorted({q.image for split in self.questions.values() for q in split})
        self._rows = {name: row for row, name in enumerate(names)}
        self._visuals: Photos | Regions
        if isinstance(images, BottomUpFeatures):
            self._visuals = Regions(images, names, blank=blank_images)
        else:
            paths = [images(name) for name in names]
            self._visuals = Photos(
                paths,
                image_size,
                shift=shift,
                flip=flip,
                blank=blank_images,
                skip_bad=skip_bad_images,
            )
            self._leave_out(self._visuals.skipped)
            train, test = (
                [paths[self._rows[q.image]] for q in self.questions.get(split, ())]
                for split in ("train", "test")
            )
            warn_of_shared_images(train, test)
        self.fingerprint = digest(self._visuals.fingerprint, _questions_digest(self.questions))
        self._max_question_length = max_question_length
        self._use(Vocabulary.count(self.questions.get("train", ()), max_words, max_answers))

    def scorer(self, split: str) -> VqaScorer:
        return VqaScorer(self.questions[split], self.vocabulary)

    def sizes(self) -> dict[str, Any]:
        words, answers = self.vocabulary.words, self.vocabulary.answers
        return {"vocab_size": len(words), "num_answers": len(answers)}

    def assets(self) -> dict[str, Any]:
        return {"vocabulary": asdict(self.vocabulary)}

    def adopt(self, assets: Mapping[str, Any]) -> None:
        self._use(stored_vocabulary(assets))

    def precompute(self, encoder: FrozenEncoder) -> None:
        if isinstance(self._visuals, Photos):
            self._visuals.precompute(encoder)

    def samples(
        self, split: str, indices: Array, outputs: Arrays, end_points: Arrays
    ) -> list[Sample]:
        logits, samples = outputs["logits"].astype(np.float64), []
        probabilities = np.exp(logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True))
        for position, answer_id in enumerate(predicted_ids(logits)):
            question = self.questions[split][indices[position]]
            prediction = self.vocabulary.answers[answer_id]
            truth = max(question.answers, key=question.answers.count, default="")
            fields: dict[str, str | float] = {
                "image": question.image,
                "question": question.text,
                "answer": truth,
                "prediction": prediction,
                "probability": float(probabilities[position, answer_id]),
                "score": accuracy(prediction, question.answers) if question.answers else np.nan,
            }
            picture, is_wrong = None, bool(fields["score"] == 0) if question.answers else None
            if isinstance(self._visuals, Photos):
                panels = [enlarged(self._visuals.pixels(np.array([self._rows[question.image]]))[0])]
                lines = []
                if "attention" in end_points:
                    panels.append(with_heat(panels[0], end_points["attention"][position]))
                    lines.append("image | in orange, where the model's attention lies")
                verdict = f"model: {prediction} ({fields['probability']:.0%})    answer: {truth}"
                picture = captioned(panels, [*lines, question.text, verdict], is_wrong)
            samples.append(Sample(picture, fields, is_wrong))
        return samples

    def _leave_out(self, skipped: Mapping[int, Path]) -> None:
        self.skipped_files = list(skipped.values())
        kept = {
            name: [q for q in questions if self._rows[q.image] not in skipped]
            for name, questions in self.questions.items()
        }
        self.questions = {name: questions for name, questions in kept.items() if questions}

    def _use(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.splits = {
            name: EncodedQuestions(
                questions, vocabulary, self._max_question_length, self._rows, self._visuals
            )
            for name, questions in self.questions.items()
        }


class EncodedQuestions(Split):
    def __init__(
        self,
        questions: Sequence[Question],
        vocabulary: Vocabulary,
        max_length: int,
        image_rows: Mapping[str, int],
        visuals: Photos | Regions,
    ) -> None:
        self._words = _padded([vocabulary.word_ids(q.text)[:max_length] for q in questions])
        self._answers = _padded([list(map(vocabulary.answer_id, q.answers)) for q in questions])
        self._image_rows = np.array([image_rows[q.image] for q in questions])
        self._visuals = visuals

    def __len__(self) -> int:
        return len(self._words)

    def load(self, indices: Array, seeds: Array | None) -> Arrays:
        return {
            "question": self._words[indices],
            "answers": self._answers[indices],
            **self._visuals.load(self._image_rows[indices], seeds),
        }


def _padded(rows: Sequence[Sequence[int]]) -> Array:
    array = np.zeros((len(rows), max(map(len, rows))), np.int32)
    for index, row in enumerate(rows):
        array[index, : len(row)] = row
    return array


def _complete_splits(
    given: Mapping[str, Sequence[Question]],
    test_fraction: float,
    validation_fraction: float,
    validation_by: str,
) -> dict[str, Sequence[Question]]:
    splits = {name: given.get(name, ()) for name in ("train", "validation", "test")}

    def carve(name: str, fraction: float, group: Callable[[Question], str]) -> None:
        if splits[name] or not fraction:
            return
        chosen = held_out(map(group, splits["train"]), fraction, name)
        splits[name] = [q for q in splits["train"] if group(q) in chosen]
        splits["train"] = [q for q in splits["train"] if group(q) not in chosen]
        if name == "test" and chosen:
            log.info(
                "The data has no test split, so %d of its images form one (data.test_fraction=%s).",
                len(chosen),
                fraction,
            )

    carve("test", test_fraction, lambda q: q.image)
    if validation_by == "image":
        carve("validation", validation_fraction, lambda q: q.image)
    else:
        carve("validation", validation_fraction, lambda q: q.paraphrases or f"{q.image}/{q.text}")
    return {name: questions for name, questions in splits.items() if questions}


def _questions_digest(splits: Mapping[str, Sequence[Question]]) -> str:
    combined = hashlib.sha256()
    for name, questions in splits.items():
        for q in questions:
            combined.update(ascii((name, q.image, q.text, q.answers)).encode())
    return combined.hexdigest()
