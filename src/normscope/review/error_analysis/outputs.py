"""The columns of a run's predictions that belong to one output of its model, and their meaning."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import Any, Literal, NamedTuple

import numpy as np

from normscope.errors import UserError
from normscope.interface import Array
from normscope.review.entries import RunEntry
from normscope.review.error_analysis.intervals import Means, means_by
from normscope.review.result_columns import higher_is_better
from normscope.runs.predictions import Predictions

Rows = list[dict[str, Any]]
# One class; several labels; a class at each position; numbers; answers without a truth; or scores.
Kind = Literal["classes", "labels", "sequence", "amounts", "answers", "scores"]

NO_CLASS = -1
_SHARES = ("exact_match", "accuracy", "one_shot_accuracy")
_LEADING_SCORES = (*_SHARES, "abs_rel", "mae")


class Decisions(NamedTuple):
    """One for each example, label or position. `truths` and `answers` are places in `classes`."""

    classes: list[str]
    rows: Array
    truths: Array
    answers: Array


@dataclass
class Output:
    predictions: Predictions
    name: str  # Empty if the model has only one.
    score: str | None  # The column by which an example is judged.
    higher_is_better: bool

    def column(self, role: str) -> str | None:
        """The heading of this output's `target`, say, if the file has one."""
        heading = f"{self.name}/{role}" if self.name else role
        return heading if heading in self.predictions.columns else None

    @cached_property
    def kind(self) -> Kind:
        described = self.predictions.targets.get(self.name, {})
        task, axes = described.get("task"), len(described.get("shape", [1]))
        if not self.column("prediction"):
            return "scores"
        if not self.column("target") or not self.is_scored.any():
            return "scores" if task == "regression" or self.is_scored.any() else "answers"
        if task == "classification" and axes > 1:
            return "sequence"
        if self.column("exact_match"):
            return "labels" if axes == 1 else "scores"
        if self.score_name in _SHARES:
            return "classes"
        return "amounts" if self.column("mae") else "scores"

    @property
    def score_name(self) -> str:
        return (self.score or "").removeprefix(f"{self.name}/")

    @cached_property
    def scores(self) -> Array:
        """NaN for an example without one."""
        return self.numbers(self.score)

    @cached_property
    def is_scored(self) -> Array:
        return ~np.isnan(self.scores)

    @cached_property
    def is_right_or_wrong(self) -> bool:
        scores = self.scores[self.is_scored]
        return self.score_name in _SHARES and bool(np.isin(scores, (0, 1)).all())

    @cached_property
    def losses(self) -> Array:
        """Of all outputs together. NaN if there is none, and infinite if it is not finite."""
        if "loss" not in self.predictions.columns:
            return self.numbers(None)
        losses = self.numbers("loss").copy()
        unknown = np.flatnonzero(np.isnan(losses))
        losses[unknown] = [np.inf if c else np.nan for c in self.predictions.texts("loss", unknown)]
        return losses

    @cached_property
    def groups(self) -> Array | None:
        if "group" not in self.predictions.columns:
            return None
        return np.asarray(self.predictions.groups.dictionary_encode().indices, int)

    @property
    def is_ranked_by_loss(self) -> bool:
        return not self.name and not np.isnan(self.losses).all()

    @cached_property
    def worst_first(self) -> Array:
        """All rows. The loss is that of all outputs, so one of several goes by its own score."""
        merit = self.scores if self.higher_is_better else -self.scores
        return np.lexsort((-self.losses,) if self.is_ranked_by_loss else (-self.losses, merit))

    @cached_property
    def decisions(self) -> Decisions:
        places: dict[str, int] = {}

        def placed(column: str | None) -> Array:
            """Each row's place among the classes."""
            if column is None:
                return np.full(len(self.predictions), NO_CLASS)
            texts, codes = self.predictions.categories(column)
            return np.array([places.setdefault(text, len(places)) for text in texts], int)[codes]

        if self.kind in ("labels", "sequence"):
            return self._several_decisions()
        if self.kind == "answers":
            answers = placed(self.column("prediction"))
            return Decisions(list(places), np.arange(len(answers)), placed(None), answers)
        rows = np.flatnonzero(self.is_scored)
        truths, answers = (placed(self.column(role))[rows] for role in ("target", "prediction"))
        # Among several annotators, an answer can get the full score without being the commonest.
        answers = np.where(self.scores[rows] == 1, truths, answers)
        return Decisions(list(places), rows, truths, answers)

    @cached_property
    def amounts(self) -> tuple[Array, Array]:
        """The targets and the predictions, each [examples, values]."""
        headings = [self.column(role) or "" for role in ("target", "prediction")]
        truths, answers = map(self.predictions.vectors, headings)
        if truths.shape != answers.shape:
            raise UserError(
                f"{self.predictions.path}: a cell of {headings[0]} has up to {truths.shape[1]} "
                f"numbers, but one of {headings[1]} has {answers.shape[1]}. They should be as many."
            )
        return truths, answers

    def numbers(self, column: str | None) -> Array:
        if column is None:
            return np.full(len(self.predictions), np.nan)
        return self.predictions.numbers(column)

    def mean_scores(self, categories: Array, size: int) -> Means:
        """`categories` has one for each row, which is negative for a row that does not count."""
        rows = np.flatnonzero(self.is_scored & (categories >= 0))
        groups = None if self.groups is None else self.groups[rows]
        are_shares = self.score_name in _SHARES
        return means_by(categories[rows], size, self.scores[rows], groups, are_shares=are_shares)

    def examples(self, rows: Array) -> Rows:
        """What is shown of these examples."""
        file, columns = self.predictions, dict[str, Sequence[Any]]()
        columns["example"] = file.texts(file.name_column, rows)
        if "question" in file.columns:
            columns["question"] = file.texts("question", rows)
        for role in ("target", "prediction"):
            if heading := self.column(role):
                columns[role] = file.texts(heading, rows)
        numbers = {"probability": self.column("probability"), self.score_name: self.score}
        numbers["loss"] = "loss" if "loss" in file.columns else None
        for name, heading in numbers.items():
            if heading:
                columns[name] = file.numbers_or_blanks(heading, rows)
        return as_rows(columns)

    def _several_decisions(self) -> Decisions:
        """A cell lists its classes with spaces between them, and a class may have spaces too."""
        names = self.predictions.targets.get(self.name, {}).get("classes", [])
        spaced = sorted((name for name in names if " " in name), key=len, reverse=True)
        one_class = re.compile("|".join([*(rf"{re.escape(n)}(?!\S)" for n in spaced), r"\S+"]))
        places: dict[str, int] = {}
        found: list[tuple[int, int, int]] = []
        rows = np.flatnonzero(self.is_scored)
        cells = (
            self.predictions.texts(self.column(r) or "", rows) for r in ("target", "prediction")
        )
        for row, *both in zip(rows.tolist(), *cells, strict=True):
            truths, answers = (
                [places.setdefault(name, len(places)) for name in one_class.findall(cell)]
                for cell in both
            )
            if self.kind == "sequence":
                found += [(row, *pair) for pair in zip_longest(truths, answers, fillvalue=NO_CLASS)]
            else:
                found += [(row, one, one if one in answers else NO_CLASS) for one in truths]
                found += [(row, NO_CLASS, one) for one in answers if one not in truths]
        return Decisions(list(places), *np.array(found, int).reshape(-1, 3).T)


def outputs_of(predictions: Predictions, entry: RunEntry) -> list[Output]:
    columns = predictions.columns
    names = [name for name in predictions.targets if any(c.startswith(f"{name}/") for c in columns)]
    names += [column.rpartition("/")[0] for column in columns if column.endswith("/prediction")]
    outputs = []
    for name in dict.fromkeys(names or [""]):
        score = _score_column(predictions, entry, name)
        is_higher = score is not None and higher_is_better(f"test/{score}", [entry])
        is_share = (score or "").rpartition("/")[2] in _SHARES
        outputs.append(Output(predictions, name, score, is_higher or is_share))
    return outputs


def number_columns(predictions: Predictions, entry: RunEntry) -> list[str]:
    """The others hold text, such as an id whose leading zeros matter."""
    own = ("loss", "probability", *_LEADING_SCORES, "mse")
    return [
        column
        for column in predictions.columns
        if column.rpartition("/")[2] in own or f"test/{column}" in entry.metrics
    ]


def as_rows(columns: dict[str, Sequence[Any]]) -> Rows:
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def _score_column(predictions: Predictions, entry: RunEntry, output: str) -> str | None:
    prefix = f"{output}/" if output else ""
    monitored = str(entry.settings.get("trainer.monitor")).removeprefix("eval/")
    tested = [c for c in (monitored, *predictions.columns) if f"test/{c}" in entry.metrics]
    candidates = [prefix + name for name in _LEADING_SCORES]
    candidates += [column for column in tested if column.startswith(prefix)]
    candidates += [f"{prefix}mse", "loss"]
    return next((column for column in candidates if column in predictions.columns), None)
