"""From questions and images to splits of batches, for every VQA data set."""

import hashlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from normscope.data import accounting
from normscope.data.cache import cached_value, digest
from normscope.data.fingerprints import warn_of_shared_images
from normscope.data.pictures import captioned, enlarged
from normscope.errors import UserError
from normscope.families.columns.cells import Cells
from normscope.families.columns.column import Column, layout_of
from normscope.families.columns.encoded_rows import encoded_rows
from normscope.families.columns.encoding import ColumnEncoder
from normscope.families.columns.fitting import fitted_columns
from normscope.families.columns.settings import Entry
from normscope.families.vqa.answer_words import AnswerWords
from normscope.families.vqa.bottom_up import BottomUpFeatures
from normscope.families.vqa.encoded import EncodedQuestions, cache_question_features
from normscope.families.vqa.options import VqaOptions
from normscope.families.vqa.questions import Question, warn_of_shared_answers
from normscope.families.vqa.scoring import (
    VqaScorer,
    accuracy,
    answer_probabilities,
    predicted_answers,
)
from normscope.families.vqa.splits import plain_splits
from normscope.families.vqa.visuals import Photos, Regions, attention_panels
from normscope.families.vqa.vocabulary import (
    Vocabulary,
    WordPieces,
    read_word_pieces,
    stored_vocabulary,
)
from normscope.interface import Array, Arrays, DataSource, FrozenEncoder, Sample

_COUNTING_VERSION = 1  # Part of cache keys: raise it when words or answers get other ids.


class VqaData(DataSource):
    """`given` holds the data set's own splits. Missing ones are carved from `train` by image.

    `images` finds an image's file from its name, or is a set of precomputed region features.
    `cells` are the table that `columns` chooses from. `separator` is between an answer's words.
    `always_trained` questions join `train` after the carving. `submission_keys` are what the data
    set's own evaluator calls a question's id and its answer. `groups` has the value of
    `data.group` for each row of a table. `keys` are the `VqaOptions`.
    """

    splits: dict[str, EncodedQuestions]

    def __init__(
        self,
        given: Mapping[str, Sequence[Question]],
        images: Callable[[str], Path] | BottomUpFeatures,
        *,
        separator: str = " ",
        cells: Cells | None = None,
        groups: Array | None = None,
        plain_columns: bool = False,
        always_trained: Sequence[Question] = (),
        submission_keys: tuple[str, str] | None = None,
        **keys: Any,
    ) -> None:
        self._options = options = VqaOptions(**keys)
        self._separator, self._submission_keys = separator, submission_keys
        self._groups = groups
        self.questions = plain_splits(
            given,
            options.validation_fraction,
            options.test_fraction,
            options.validation_by == "question",
        )
        if always_trained:
            self.questions["train"] = [*self.questions.get("train", ()), *always_trained]
        names = sorted({q.image for split in self.questions.values() for q in split})
        self._rows = {name: row for row, name in enumerate(names)}
        self._visuals: Photos | Regions
        if isinstance(images, BottomUpFeatures):
            self._visuals = Regions(images, names, blank=options.blank_images)
        else:
            paths = [images(name) for name in names]
            self._visuals = Photos(paths, options)
            self.bit_depth = self._visuals.bit_depth
            self._leave_out(self._visuals.skipped)
            shown = ({q.image for q in self.questions.get(s, ())} for s in ("train", "test"))
            train, test = ([paths[self._rows[name]] for name in own] for own in shown)
            warn_of_shared_images(train, test)
        # Whatever takes a pass over all words or answers is kept in the cache, under these keys.
        self._keys = {name: _cache_key(split) for name, split in self.questions.items()}
        content = cached_value(
            "questions", digest([*self._keys.items()]), lambda: _questions_digest(self.questions)
        )
        self.fingerprint = digest(self._visuals.fingerprint, content)
        training = self.questions.get("train", ())
        warn_of_shared_answers(training, self.questions.get("test", ()))
        self._answer_words: AnswerWords | None = None
        if options.max_answer_words:
            self._answer_words = AnswerWords.count(training, options.max_answer_words, separator)
        self._cells, self._columns = cells, list[Column]()
        if cells and options.columns:
            self._fit_columns(cells, options.columns, training, plain_columns)
        self._make_splits()

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """Unless `adopt` has set a run's own, which spares a resume the tokenizer's download."""
        options, training = self._options, self.questions.get("train", ())
        limits = (options.max_words, options.max_answers)
        key = digest(self._keys.get("train"), limits)
        counted = Vocabulary(
            **cached_value("vocabularies", key, lambda: vars(Vocabulary.count(training, *limits)))
        )
        tokenizer = options.tokenizer
        return read_word_pieces(tokenizer, counted.answers) if tokenizer else counted

    def scorer(self, split: str) -> VqaScorer:
        return VqaScorer(
            self.questions[split],
            self.vocabulary,
            self._answer_words,
            self._separator,
            self._submission_keys,
            self._groups,
        )

    def sizes(self) -> dict[str, Any]:
        words, answers = self.vocabulary.words, self.vocabulary.answers
        sizes: dict[str, Any] = {"vocab_size": len(words), "num_answers": len(answers)}
        if self._answer_words:
            sizes["answer_shape"] = [len(self._answer_words.words), self._answer_words.steps]
        if self._columns:
            sizes["columns"] = layout_of(self._columns)
        return sizes

    def assets(self) -> dict[str, Any]:
        assets: dict[str, Any] = {"vocabulary": asdict(self.vocabulary)}
        if self._answer_words:
            assets["answer_words"] = asdict(self._answer_words)
        if self._columns:
            assets["columns"] = [asdict(column) for column in self._columns]
        return assets

    def adopt(self, assets: Mapping[str, Any]) -> None:
        if self._answer_words and "answer_words" in assets:
            self._answer_words = AnswerWords(**assets["answer_words"])
        if "columns" in assets:
            self._columns = [Column(**column) for column in assets["columns"]]
        self.vocabulary = stored_vocabulary(assets)
        if self._options.tokenizer and not isinstance(self.vocabulary, WordPieces):
            # A run without a text encoder lends its answers, but the encoder needs its own words.
            self.vocabulary = read_word_pieces(self._options.tokenizer, self.vocabulary.answers)
        self._make_splits()

    def add_to_account(self) -> None:
        asked = [q for questions in self.questions.values() for q in questions]
        accounting.use("questions", len(asked))
        vocabulary, most = self.vocabulary, self._options.max_question_length

        def find_long() -> list[str]:
            return [text for text in {q.text for q in asked} if len(vocabulary.split(text)) > most]

        long = set(cached_value("long", digest(self._keys, vocabulary.key, most), find_long))
        cut = [q for q in asked if q.text in long]
        accounting.remark("questions", f"cut to data.max_question_length={most}", _named(cut))
        if not self._answer_words and "train" in self.questions:
            rows = np.flatnonzero(~self.splits["train"].ids["answers"].any(axis=1)).tolist()
            idle = [self.questions["train"][row] for row in rows]
            text = "in training with no answer that the model can give"
            accounting.remark("questions", text, _named(idle))

    def precompute(self, encoder: FrozenEncoder) -> None:
        if isinstance(self._visuals, Photos):
            self._visuals.precompute(encoder)

    def precompute_text(self, encoder: FrozenEncoder) -> None:
        cache_question_features(list(self.splits.values()), encoder)

    def samples(
        self, split: str, indices: Array, outputs: Arrays, end_points: Arrays
    ) -> list[Sample]:
        predictions = predicted_answers(outputs, self.vocabulary, self._answer_words)
        probabilities = answer_probabilities(outputs)
        samples = []
        for position, prediction in enumerate(predictions):
            question = self.questions[split][indices[position]]
            truth = max(question.answers, key=question.answers.count, default="")
            score = accuracy(prediction, question.answers, self._separator) if truth else np.nan
            fields: dict[str, str | float] = {
                "image": question.image,
                "question": question.text,
                "answer": truth,
                "prediction": prediction,
                "probability": float(probabilities[position]),
                "score": score,
            }
            picture, is_wrong = None, bool(score == 0) if question.answers else None
            if isinstance(self._visuals, Photos):
                (image,) = self._visuals.pixels(np.array([self._rows[question.image]]))
                found = {name: v[position] for name, v in end_points.items() if "attention" in name}
                written = prediction.split(self._separator) if prediction else []
                asked = self.vocabulary.split(question.text)
                panels, lines = attention_panels(enlarged(image), found, written, asked)
                verdict = f"model: {prediction} ({fields['probability']:.0%})    answer: {truth}"
                picture = captioned(panels, [*lines, question.text, verdict], is_wrong)
            samples.append(Sample(picture, fields, is_wrong))
        return samples

    def example_names(self, split: str, indices: Array) -> list[str]:
        questions = (self.questions[split][index] for index in indices)
        return [
            ("" if q.id is None else f"question {q.id}, ") + f"{q.text!r} on {q.image}"
            for q in questions
        ]

    def example_answers(self, batch: Arrays, outputs: Arrays) -> list[dict[str, str]]:
        """The target is the commonest answer. A model that writes its answer is not asked to."""
        if self._answer_words:
            return [{"target": self._answer_words.text(row)} for row in batch["answer_words"]]
        known = (row[row > 0] for row in batch["answers"])
        targets = (
            self.vocabulary.answers[np.bincount(r).argmax()] if len(r) else "" for r in known
        )
        predictions = predicted_answers(outputs, self.vocabulary, None)
        return [{"target": t, "prediction": p} for t, p in zip(targets, predictions, strict=True)]

    def _leave_out(self, skipped: Mapping[int, Path]) -> None:
        self.skipped_files = list(skipped.values())
        asked = (q for questions in self.questions.values() for q in questions)
        lost = [q for q in asked if self._rows[q.image] in skipped]
        accounting.leave_out("questions", "on a missing or damaged image", _named(lost))
        kept = {
            name: [q for q in questions if self._rows[q.image] not in skipped]
            for name, questions in self.questions.items()
        }
        self.questions = {name: questions for name, questions in kept.items() if questions}

    def _fit_columns(
        self, cells: Cells, columns: Mapping[str, Any], training: Sequence[Question], plain: bool
    ) -> None:
        sources = [Entry.of(cells, name, entry).source for name, entry in columns.items()]
        if "answer" in sources:
            raise UserError("data.columns has answer, which is what the model is to find.")
        for name in ("image", "question"):
            if name in columns:
                raise UserError(
                    f"data.columns.{name} is named like the model's own input. Use another name, "
                    f"as in data.columns.{name}_id.column={name}."
                )
        self.fingerprint = digest(self.fingerprint, [cells[s].tolist() for s in sources])
        if training:
            rows = np.array([q.row for q in training])
            self._columns = fitted_columns(cells, columns, rows, plain)

    def _make_splits(self) -> None:
        encoded = {}
        if self._columns:
            encoder = ColumnEncoder(self._columns, "columns")
            if self._cells is None:
                raise UserError(
                    f"The model takes {', '.join(encoder.sources())} from data.columns."
                )
            encoded = encoded_rows(encoder, self._cells)
        self.splits = {
            name: EncodedQuestions(
                questions,
                lambda: self.vocabulary,
                self._options.max_question_length,
                np.array([self._rows[q.image] for q in questions]),
                self._visuals,
                self._answer_words,
                {key: values[[q.row for q in questions]] for key, values in encoded.items()},
                self._keys[name],
            )
            for name, questions in self.questions.items()
        }


def _named(questions: Sequence[Question]) -> list[str]:
    """A question that stands in the data twice counts twice."""
    counts = Counter(f"{q.text!r} on {q.image}" for q in questions)
    return [f"{name} ({n + 1})" if n else name for name in counts for n in range(counts[name])]


def _cache_key(questions: Sequence[Question]) -> str:
    """Several times as fast as the fingerprint's digest, which stored runs hold and so stays."""
    columns = [
        [q.image for q in questions],
        [q.text for q in questions],
        [q.answers for q in questions],
    ]
    return digest(columns, _COUNTING_VERSION)


def _questions_digest(splits: Mapping[str, Sequence[Question]]) -> str:
    combined = hashlib.sha256()
    for name, questions in splits.items():
        for q in questions:
            combined.update(ascii((name, q.image, q.text, q.answers)).encode())
    return combined.hexdigest()
