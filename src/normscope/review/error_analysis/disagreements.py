"""The test examples on which two runs disagree, and which of the runs is right."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow.compute as pc

from normscope.errors import UserError
from normscope.interface import Array
from normscope.review.error_analysis.analysis import analyses_of
from normscope.review.error_analysis.breakdowns import Breakdown
from normscope.review.error_analysis.outputs import Output, Rows, as_rows
from normscope.review.loaded_run import LoadedRun
from normscope.review.paired_examples import Examples
from normscope.runs.predictions import Predictions

_AGREEMENTS = ("both right", "both wrong, same answer", "same answer", "same score", "not scored")


@dataclass
class Comparison:
    """Of one output. `first_rows` and `second_rows` are where each shared example is."""

    first: Output
    second: Output
    first_rows: Array
    second_rows: Array

    @cached_property
    def outcomes(self) -> dict[str, Array]:
        """Each shared example is in one of them. The largest differences come first."""
        first, second = self._both("scores") if self._has_scores else (np.nan, np.nan)
        sign = 1 if self.first.higher_is_better else -1
        with np.errstate(invalid="ignore"):  # Both may be infinite.
            lead = np.broadcast_to(sign * (first - second), self.first_rows.shape)
            order = np.lexsort((-abs(np.subtract(*self._both("losses"))), -abs(lead)))
        is_tied, differs = np.equal(first, second), self._answers_differ
        is_unscored = np.isnan(first) | np.isnan(second)
        if not self._has_scores:
            masks = {"different answers": differs, "same answer": ~differs}
        elif self.first.is_right_or_wrong and self.second.is_right_or_wrong:
            masks = {
                "only the first right": lead > 0,
                "only the second right": lead < 0,
                "both wrong, different answers": is_tied & (first == 0) & differs,
                "both wrong, same answer": is_tied & (first == 0) & ~differs,
                "both right": is_tied & (first == 1),
            }
        else:
            masks = {"the first better": lead > 0, "the second better": lead < 0}
            if self._has_answers:
                masks["same score, different answers"] = is_tied & differs
            masks["same score"] = is_tied & ~differs
        if self._has_scores and is_unscored.any():
            masks["not scored"] = is_unscored
        return {name: order[mask[order]] for name, mask in masks.items()}

    @property
    def counts(self) -> Breakdown:
        total = len(self.first_rows)
        rows = [
            {"outcome": name, "count": len(places), "share": len(places) / total}
            for name, places in self.outcomes.items()
        ]
        method = f"They are judged by {self.first.score}." if self._has_scores else ""
        return Breakdown("outcomes", "Which run is right", method, rows, ("outcome",))

    @property
    def verdict(self) -> str:
        total, outcomes = len(self.first_rows), self.outcomes.items()
        count = sum(len(places) for name, places in outcomes if name not in _AGREEMENTS)
        text = f"The runs disagree on {count:,} of the {total:,} test examples that they share."
        sizes = len(self.first.predictions), len(self.second.predictions)
        if max(sizes) > total:
            text += f" The first was tested on {sizes[0]:,}, and the second on {sizes[1]:,}."
        return text

    def disagreements(self) -> Breakdown:
        rows = [
            {"outcome": outcome} | row
            for outcome in self.outcomes
            if outcome not in _AGREEMENTS
            for row in self.examples(outcome, None)
        ]
        method = "Within an outcome, the largest difference comes first."
        return Breakdown("disagreements", "Where the runs disagree", method, rows)

    def examples(self, outcome: str, most: int | None) -> Rows:
        places = self.outcomes[outcome][:most]
        first = self.first.examples(self.first_rows[places])
        second = self.second.examples(self.second_rows[places])
        columns: dict[str, Sequence[Any]] = {}
        for name in {**first[0], **second[0]} if first else ():
            sides = {"first": first, "second": second}
            cells = {s: [row[name] for row in own] for s, own in sides.items() if name in own[0]}
            if name in ("example", "question", "target"):
                columns[name] = next(iter(cells.values()))
            elif name != self.first.score_name or not self.first.is_right_or_wrong:
                # Otherwise the outcome tells both scores.
                columns |= {f"{side}_{name}": own for side, own in cells.items()}
        return as_rows(columns)

    @cached_property
    def _has_scores(self) -> bool:
        return _have_one_score(self.first, self.second)

    @cached_property
    def _has_answers(self) -> bool:
        return _have_answers(self.first, self.second)

    @cached_property
    def _answers_differ(self) -> Array:
        if not self._has_answers:
            return np.zeros(len(self.first_rows), bool)
        first, second = (
            output.predictions.columns.arrays[output.column("prediction") or ""].take(rows)
            for output, rows in ((self.first, self.first_rows), (self.second, self.second_rows))
        )
        return np.asarray(pc.not_equal(first, second))

    def _both(self, numbers: str) -> tuple[Any, Any]:
        first, second = getattr(self.first, numbers), getattr(self.second, numbers)
        return first[self.first_rows], second[self.second_rows]


def comparisons_of(first: LoadedRun, second: LoadedRun) -> list[Comparison]:
    """One for each output that both have. Runs that cannot be compared raise a `UserError`."""
    ours, theirs = ({a.output.name: a.output for a in analyses_of(run)} for run in (first, second))
    leading = [next(iter(outputs.values())) for outputs in (ours, theirs)]
    files = [output.predictions for output in leading]
    both = f"The runs {first.entry.name} and {second.entry.name}"
    if not _examples(leading[0]).can_be_joined(_examples(leading[1])):
        prints = [file.fingerprint or "unknown" for file in files]
        raise UserError(
            f"{both} cannot be compared by example, since that needs the same data and splits, or "
            "test examples of the same names and targets. "
            f"Their fingerprints in run.json are {prints[0]} and {prints[1]}."
        )
    tasks = [run.entry.settings.get("data.task") for run in (first, second)]
    if all(tasks) and tasks[0] != tasks[1]:  # Taskonomy's tasks can share their images.
        raise UserError(f"{both} cannot be compared: data.task is {tasks[0]} and {tasks[1]}.")
    first_rows, second_rows = _shared_rows(*files)
    if not len(first_rows):
        raise UserError(f"{both} have no test example of the same name.")
    comparisons = [
        Comparison(output, theirs[name], first_rows, second_rows)
        for name, output in ours.items()
        if name in theirs
        and (_have_one_score(output, theirs[name]) or _have_answers(output, theirs[name]))
    ]
    if not comparisons:
        scores = [", ".join(str(one.score) for one in own.values()) for own in (ours, theirs)]
        raise UserError(f"{both} share no score: one has {scores[0]}, and the other {scores[1]}.")
    return comparisons


def _examples(output: Output) -> Examples:
    file, heading = output.predictions, output.column("target")
    names = file.columns.arrays[file.name_column]
    order = pc.sort_indices(names)
    targets = file.columns.arrays[heading].take(order) if heading else None
    return Examples(names.take(order), targets, {file.fingerprint})


def _shared_rows(first: Predictions, second: Predictions) -> tuple[Array, Array]:
    """Where one file is of an earlier version, the other still has its column of names."""
    shared = [
        file.name_column
        for file, other in ((first, second), (second, first))
        if file.name_column in other.columns
    ]
    if not shared:
        return np.zeros(0, int), np.zeros(0, int)
    places = pc.index_in(first.columns.arrays[shared[0]], second.columns.arrays[shared[0]])
    return np.flatnonzero(places.is_valid()), places.drop_null().to_numpy()


def _have_one_score(first: Output, second: Output) -> bool:
    return first.score == second.score and bool(first.is_scored.any() & second.is_scored.any())


def _have_answers(first: Output, second: Output) -> bool:
    """That are either the same or not, unlike amounts."""
    return not {first.kind, second.kind} & {"amounts", "scores"}
