"""A run's error analysis, as the page, `normscope errors` and `normscope.read` all get it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from normscope.errors import UserError
from normscope.interface import Array
from normscope.review.entries import RunEntry
from normscope.review.error_analysis import breakdowns
from normscope.review.error_analysis.breakdowns import Breakdown, Matrix
from normscope.review.error_analysis.intervals import interval_text
from normscope.review.error_analysis.outputs import Output, outputs_of
from normscope.review.loaded_run import LoadedRun
from normscope.runs.directory import RunDirectory

_HOW_TO_GET_IT = (
    "`normscope evaluate RUN --predictions DIR` writes a whole examples.csv. Copy it into the "
    "run's folder `predictions`."
)


@dataclass
class Analysis:
    """Of one output."""

    output: Output
    entry: RunEntry

    @cached_property
    def tables(self) -> dict[str, Breakdown]:
        """Those that suit the output and have rows, the main one first."""
        output, kind, tables = self.output, self.output.kind, []
        if kind in ("classes", "labels", "sequence"):
            tables += [breakdowns.by_class(output), breakdowns.confusions(output)]
        if kind == "answers":
            tables.append(breakdowns.given_answers(output))
        if kind == "amounts":
            tables.append(breakdowns.by_target_range(output))
        tables.append(breakdowns.by_type(output))
        if kind == "classes":
            tables.append(breakdowns.calibration(output))
        elif not output.is_right_or_wrong:
            tables.append(breakdowns.score_distribution(output))
        return {table.name: table for table in tables if table.rows}

    @cached_property
    def summary(self) -> dict[str, Any]:
        output = self.output
        means = output.mean_scores(np.zeros(len(output.predictions), int), 1)
        summary = {"examples": len(output.predictions), "scored": int(means.counts[0])}
        bins = self.tables.get("calibration")
        error = {"calibration_error": breakdowns.calibration_error(bins.rows) if bins else None}
        return summary | {"score": output.score} | means.cells(0, "mean") | error

    @cached_property
    def matrix(self) -> Matrix | None:
        has_one = self.output.kind in ("classes", "sequence") and "classes" in self.tables
        return breakdowns.confusion_matrix(self.output) if has_one else None

    def points(self, most: int) -> tuple[Array, Array, int]:
        """Targets and predictions to draw, and how many there are. The largest errors are kept."""
        truths, answers = (values.ravel() for values in self.output.amounts)
        finite = np.flatnonzero(np.isfinite(truths) & np.isfinite(answers))
        kept = finite
        if len(finite) > most:
            by_error = finite[np.argsort(-abs(answers[finite] - truths[finite]), kind="stable")]
            worst, others = np.split(by_error, [most // 10])
            spaced = np.linspace(0, len(others) - 1, most - len(worst)).astype(int)
            kept = np.concatenate([worst, others[spaced]])
        return truths[kept], answers[kept], len(finite)

    def worst(self) -> Breakdown:
        rows = breakdowns.rows_of(self.output, ["worst"])
        return Breakdown("worst", "Worst examples", self.order, self.output.examples(rows))

    @property
    def order(self) -> str:
        output = self.output
        if output.is_ranked_by_loss:
            return "The highest loss comes first."
        end = "lowest" if output.higher_is_better else "highest"
        return f"The {end} {output.score_name} comes first." if output.is_scored.any() else ""

    @property
    def verdict(self) -> str:
        summary, output = self.summary, self.output
        if not summary["scored"]:
            return f"{summary['examples']:,} test examples, without scores."
        text = f"{summary['scored']:,} test examples: {output.score} {_number(summary['mean'])}"
        if summary["mean_low"] is not None:
            text += f" ({interval_text(summary['mean_low'], summary['mean_high'])})"
        if output.is_right_or_wrong:
            text += f", {np.count_nonzero(output.scores == 0):,} wrong"
        if summary["calibration_error"] is not None:
            text += f", expected calibration error {summary['calibration_error']:.3g}"
        return f"{text}."

    @property
    def method(self) -> str:
        """Of the intervals."""
        if not self.summary["scored"]:
            return ""
        if self.output.groups is None:
            return "Intervals are at 95%."
        return (
            "Intervals are at 95%. They allow for examples that share an image, a scene or another "
            "group, and so need two groups or more."
        )

    @property
    def notes(self) -> list[str]:
        """On what is missing or in doubt."""
        output, summary, notes = self.output, self.summary, []
        file = f"predictions/{output.predictions.path.name}"
        wanted = {"answers": ("target", "probability"), "classes": ("probability",)}
        missing = [role for role in wanted.get(output.kind, ()) if not output.column(role)]
        if "loss" not in output.predictions.columns:
            notes.append(f"{file} has no {', no '.join([*missing, 'loss'])}. {_HOW_TO_GET_IT}")
        if summary["scored"] and (left_out := summary["examples"] - summary["scored"]):
            notes.append(
                f"Left out: {left_out:,} of {summary['examples']:,} examples, whose "
                f"{output.score} is blank or not a number."
            )
        if bins := self.tables.get("calibration"):
            unbinned = summary["scored"] - sum(row["count"] for row in bins.rows)
            if unbinned:
                notes.append(f"The calibration leaves out {unbinned:,} without a probability.")
        tested = self.entry.metrics.get(f"test/{output.score}")
        if output.kind == "classes" and tested is not None and abs(tested - summary["mean"]) > 1e-5:
            notes.append(
                f"The run's test/{output.score} is {tested:.6g}, but the rows of {file} give "
                f"{summary['mean']:.6g}. The file was edited, or has other examples than the test."
            )
        return notes


def analyses_of(run: LoadedRun) -> list[Analysis]:
    """One for each output. A run without predictions raises a `UserError` that says why."""
    entry = run.entry
    if run.predictions is not None:
        return [Analysis(output, entry) for output in outputs_of(run.predictions, entry)]
    if entry.status == "unreadable":
        raise UserError(f"The run {entry.name} is unreadable: {entry.note}")
    if entry.settings and RunDirectory(entry.path).state().get("watched"):
        reason = "normscope.watch does not keep them."
    elif entry.status == "finished":
        reason = f"If its data has a test split, {_HOW_TO_GET_IT}"
    else:
        reason = f"They are written when a run finishes, and its status is {entry.status}."
    raise UserError(f"The run {entry.name} has no test predictions. {reason}")


def _number(value: float | None) -> str:
    return "NaN" if value is None else f"{value:.4g}"
