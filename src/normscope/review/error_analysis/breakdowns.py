"""The tables of an analysis: confusions, classes, types, calibration and ranges of the target."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from normscope.data.folders import natural_key
from normscope.interface import Array
from normscope.review.error_analysis.intervals import known, means_by
from normscope.review.error_analysis.outputs import NO_CLASS, Output, Rows

CALIBRATION_BINS = 10
_TARGET_RANGES, _MOST_SCORE_BINS = 8, 20
_MOST_GROUPS = 50  # More are images rather than scenes, with too few examples each for a score.
_MOST_MATRIX_CLASSES = 20
_OTHERS = "(others)"


class Breakdown(NamedTuple):
    name: str
    title: str
    method: str
    rows: Rows  # An interval of `x` is in `x_low` and `x_high`.
    keys: tuple[str, ...] = ()  # The columns by which `rows_of` finds the examples of a row.


class Matrix(NamedTuple):
    classes: list[str]
    counts: Array  # [targets, predictions]
    has_others: bool  # Whether the last row and column hold all rarer classes.


def confusions(output: Output) -> Breakdown:
    classes, _, truths, answers = output.decisions
    is_confused = (truths != answers) & (truths != NO_CLASS) & (answers != NO_CLASS)
    support = np.bincount(truths[truths != NO_CLASS], minlength=len(classes))
    pairs = truths[is_confused] * len(classes) + answers[is_confused]
    rows = []
    for pair, count in zip(*np.unique(pairs, return_counts=True), strict=True):
        truth, answer = divmod(pair, len(classes))
        names = {"target": classes[truth], "prediction": classes[answer]}
        rows.append(names | {"count": int(count), "share": float(count / support[truth])})
    rows.sort(key=lambda row: (-row["count"], row["target"], row["prediction"]))
    method = "The share is of all that have this target."
    return Breakdown("confusions", "Commonest confusions", method, rows, ("target", "prediction"))


def by_class(output: Output) -> Breakdown:
    classes, rows, truths, answers = output.decisions
    is_hit = (truths == answers) * 1.0
    # The positions of one sequence are not independent.
    groups = rows if output.groups is None else output.groups[rows]
    recall, precision = (
        means_by(own[kept], len(classes), is_hit[kept], groups[kept], are_shares=True)
        for own, kept in ((truths, truths != NO_CLASS), (answers, answers != NO_CLASS))
    )
    hits = np.bincount(truths[is_hit > 0], minlength=len(classes))
    table: Rows = []
    for place in np.flatnonzero(recall.counts + precision.counts).tolist():
        support, predicted = int(recall.counts[place]), int(precision.counts[place])
        row = {"class": classes[place], "support": support, "predicted": predicted}
        scores = precision.cells(place, "precision") | recall.cells(place, "recall")
        table.append(row | scores | {"f1": float(2 * hits[place] / (support + predicted))})
    table.sort(key=lambda row: (-row["support"], -row["predicted"], natural_key(row["class"])))
    method = "The support is how often a class is the target."
    if output.kind == "sequence":
        method += " Every position counts."
    if output.kind == "classes" and not output.is_right_or_wrong:
        method += " The target is the commonest answer. Any answer with the full score is a hit."
    return Breakdown("classes", "Scores by class", method, table, ("class",))


def given_answers(output: Output) -> Breakdown:
    classes, _, _, answers = output.decisions
    counts = np.bincount(answers, minlength=len(classes))
    rows = [
        {
            "prediction": classes[n],
            "count": int(counts[n]),
            "share": float(counts[n] / len(answers)),
        }
        for n in np.argsort(-counts, kind="stable")
    ]
    return Breakdown("answers", "Commonest answers", "", rows, ("prediction",))


def by_type(output: Output) -> Breakdown:
    columns = [column for column in output.predictions.columns if column.endswith("_type")]
    if output.groups is not None and 0 < output.groups.max() < _MOST_GROUPS:
        columns.append("group")
    rows: Rows = []
    for column in columns:
        values, codes = output.predictions.categories(column)
        means = output.mean_scores(codes, len(values))
        for place in np.argsort(-means.counts, kind="stable")[: np.count_nonzero(means.counts)]:
            row = {"by": column, "value": values[place], "count": int(means.counts[place])}
            rows.append(row | means.cells(place, output.score_name))
    return Breakdown("types", "Scores by type", "", rows, ("by", "value"))


def calibration(output: Output) -> Breakdown:
    probabilities, bins = _probability_bins(output)
    means = output.mean_scores(bins, CALIBRATION_BINS)
    rows: Rows = []
    for place in np.flatnonzero(means.counts).tolist():
        row = {"from": place / CALIBRATION_BINS, "to": (place + 1) / CALIBRATION_BINS}
        row["count"] = int(means.counts[place])
        row["probability"] = float(probabilities[bins == place].mean())
        rows.append(row | means.cells(place, "accuracy"))
    method = (
        f"The probability of each predicted class falls into one of {CALIBRATION_BINS} bins of "
        "equal width. The expected calibration error is the gap between a bin's mean probability "
        "and its accuracy, averaged over the examples."
    )
    return Breakdown("calibration", "Calibration", method, rows, ("from",))


def calibration_error(bins: Rows) -> float:
    gaps = [abs(row["accuracy"] - row["probability"]) for row in bins]
    return float(np.average(gaps, weights=[row["count"] for row in bins]))


def by_target_range(output: Output) -> Breakdown:
    ranges, rows = _target_ranges(output), Rows()
    truths, answers = (values[:, 0] for values in output.amounts)
    means = output.mean_scores(ranges, _TARGET_RANGES)
    for place in np.flatnonzero(means.counts).tolist():
        own = ranges == place
        row = {"from": float(truths[own].min()), "to": float(truths[own].max())}
        row["count"] = int(means.counts[place])
        with np.errstate(all="ignore"):
            bias = known((answers[own] - truths[own]).mean())
        rows.append(row | means.cells(place, output.score_name) | {"bias": bias})
    method = (
        "The ranges hold about equally many examples. The bias is the mean of the prediction "
        "minus the target."
    )
    return Breakdown("ranges", "Errors by the target's range", method, rows, ("from",))


def score_distribution(output: Output) -> Breakdown:
    finite = output.scores[np.isfinite(output.scores)]
    rows: Rows = []
    if len(finite):
        bins = min(math.isqrt(len(finite)), _MOST_SCORE_BINS)
        # Not `histogram`, which refuses a range that is too narrow for its bins.
        edges = np.linspace(finite.min(), finite.max(), bins + 1)
        counts = np.bincount(np.searchsorted(edges[1:-1], finite, "right"), minlength=bins)
        ends = zip(edges[:-1].tolist(), edges[1:].tolist(), counts.tolist(), strict=True)
        rows = [{"from": low, "to": high, "count": count} for low, high, count in ends]
    return Breakdown("distribution", f"Distribution of {output.score_name}", "", rows)


def confusion_matrix(output: Output) -> Matrix:
    classes, _, truths, answers = output.decisions
    is_pair = (truths != NO_CLASS) & (answers != NO_CLASS)
    truths, answers = truths[is_pair], answers[is_pair]
    support, predicted = (np.bincount(own, minlength=len(classes)) for own in (truths, answers))
    commonest = np.lexsort((-predicted, -support))[: np.count_nonzero(support + predicted)]
    shown = sorted(commonest[:_MOST_MATRIX_CLASSES], key=lambda n: natural_key(classes[n]))
    has_others = len(shown) < len(commonest)
    names = [classes[n] for n in shown] + [_OTHERS] * has_others
    places = np.full(len(classes), len(shown))
    places[shown] = range(len(shown))
    counts = np.bincount(places[truths] * len(names) + places[answers], minlength=len(names) ** 2)
    return Matrix(names, counts.reshape(len(names), len(names)), has_others)


def rows_of(output: Output, selection: Sequence[Any]) -> Array:
    """The examples behind a row of a table, worst first. `selection` is its name and its keys."""
    is_chosen = np.zeros(len(output.predictions), bool)
    match selection:
        case ["worst"]:
            is_chosen = output.is_scored | ~np.isnan(output.losses)
        case ["confusions" | "classes" | "answers" as table, *names]:
            is_chosen[_rows_of_classes(output, table, names)] = True
        case ["types", str(column), value] if column in output.predictions.columns:
            values, codes = output.predictions.categories(column)
            is_chosen = output.is_scored & (codes == _place(value, values))
        case ["calibration", int(start) | float(start)]:
            is_chosen = _probability_bins(output)[1] == round(start * CALIBRATION_BINS)
        case ["ranges", int(start) | float(start)] if output.kind == "amounts":
            ranges = _target_ranges(output)
            chosen = ranges[(output.amounts[0][:, 0] == start) & (ranges >= 0)]
            is_chosen = np.isin(ranges, chosen)
    return np.asarray(output.worst_first[is_chosen[output.worst_first]])


def _rows_of_classes(output: Output, table: str, names: Sequence[Any]) -> Array:
    if output.kind in ("amounts", "scores") or not names:
        return np.zeros(0, int)
    classes, rows, truths, answers = output.decisions
    has_target = truths == _place(names[0], classes)
    has_answer = answers == _place(names[-1], classes)
    if table == "confusions":
        return np.asarray(rows[has_target & has_answer])
    # A class that is never the target is known only by the examples that were taken for it.
    return np.asarray(rows[has_target if has_target.any() else has_answer])


def _place(text: Any, texts: list[str]) -> int:
    """Past the end if it is not among them."""
    return texts.index(text) if text in texts else len(texts)


def _probability_bins(output: Output) -> tuple[Array, Array]:
    """A bin includes its upper end. An example without a score or a probability has none: -1."""
    probabilities = output.numbers(output.column("probability"))
    bins = np.searchsorted(np.arange(1, CALIBRATION_BINS) / CALIBRATION_BINS, probabilities)
    return probabilities, np.where(output.is_scored & ~np.isnan(probabilities), bins, -1)


def _target_ranges(output: Output) -> Array:
    """Each example's, or -1. Equal targets share one, and an output of several values has none."""
    truths = output.amounts[0]
    counts = output.is_scored & np.isfinite(truths[:, 0]) & (truths.shape[1] == 1)
    if not counts.any():
        return np.full(len(truths), -1)
    shares = np.arange(1, _TARGET_RANGES) / _TARGET_RANGES
    edges = np.quantile(truths[counts, 0], shares, method="inverted_cdf")
    return np.where(counts, np.searchsorted(edges, truths[:, 0]), -1)
