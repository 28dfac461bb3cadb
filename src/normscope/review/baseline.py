"""Each setting's difference from a baseline, over runs and examples. As in page/baseline.js."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from normscope.errors import UserError, some_of
from normscope.interface import Array
from normscope.review.entries import RunEntry
from normscope.review.filters import matching
from normscope.review.paired_examples import compare_examples, example_scores
from normscope.review.report import COUNTS, Report
from normscope.review.settings import FOLD, SEEDS, values_of
from normscope.review.significance import METHODS, Difference, holm, paired, welch
from normscope.review.tables import Column, Table

CAPTION = "Differences from the baseline have 95% intervals. Each p is adjusted by Holm's method."
SEVERAL_BASELINES = "Each setting is compared with the baseline that is otherwise like it."
_NOT_COMPARED = Difference("")


class Comparison(NamedTuple):
    """One result of one of a report's groups."""

    group: int
    baseline: int | None  # A baseline is its own.
    result: str
    over_runs: Difference = _NOT_COMPARED
    over_examples: Difference = _NOT_COMPARED


def comparisons(report: Report, baseline: str) -> list[Comparison]:
    """`baseline` is a filter."""
    scores = cache(lambda group, result: example_scores(report.counted[group], result))
    results, baselines = compared_results(report), baselines_of(report, baseline)
    found = []
    for result in results:
        for group, other in enumerate(baselines):
            row = Comparison(group, other, result)
            if other is not None and other != group:
                sides = [_entries_with(report, one, result) for one in (group, other)]
                if all(sides):
                    over_runs = _over_runs(*sides, result=result, averaged=report.averaged_keys)
                    examples = compare_examples(scores(group, result), scores(other, result))
                    row = row._replace(over_runs=over_runs, over_examples=examples)
            found.append(row)
    if not any(row.over_runs.method for row in found):
        raise UserError(_nothing_to_compare(report, baseline, found[0].result))
    return found


def _nothing_to_compare(report: Report, baseline: str, result: str) -> str:
    having = [
        label
        for group, label in enumerate(report.group_labels)
        if _entries_with(report, group, result)
    ]
    return (
        f"--baseline is {baseline!r}, but it and another setting both need finished runs with "
        f"{result}. There are such runs of {some_of(having) or 'no setting'}. "
        "--result chooses another result."
    )


def compared_results(report: Report) -> list[str]:
    """Those that were asked for, or else the leading one of the test."""
    leading = [column.name for column in report.results if not column.extra]
    if not leading:
        raise UserError("--baseline compares results, but no run has one yet.")
    return report.asked_results or [min(leading, key=lambda name: not name.startswith("test/"))]


def baselines_of(report: Report, baseline: str) -> list[int | None]:
    """For each group. Of several, it is the one that agrees in what tells those apart."""
    matched = set(report.indices(matching(report, baseline, "--baseline")))
    groups = [group for group, members in enumerate(report.groups) if matched & set(members)]
    if len(groups) == len(report.groups):
        raise UserError(
            f"--baseline is {baseline!r}, which matches every setting, so none is left to compare. "
            f"The settings are {some_of(report.group_labels)}."
        )
    entries = report.group_entries
    keys = [k for k in report.group_keys if len({values_of(entries[g], [k]) for g in groups}) > 1]
    by_values = {values_of(entries[group], keys): group for group in groups}
    found = [by_values.get(values_of(entry, keys)) for entry in entries]
    if all(other in (None, group) for group, other in enumerate(found)):
        raise UserError(
            f"--baseline is {baseline!r}, which matches {len(groups)} settings, and no other one "
            f"agrees with any of them in {', '.join(keys)}. Add a value for each of these keys."
        )
    return found


def baseline_table(report: Report, rows: Sequence[Comparison]) -> Table:
    """The tests over runs are one family for Holm's method, and those over examples another."""
    results = list(dict.fromkeys(row.result for row in rows))
    columns = [
        Column("role", "run", True),
        Column("result", "run", len(results) == 1),
        Column("mean", "metric", heading=results[0] if len(results) == 1 else None),
        Column("std", "spread"),
        *(Column(name, "count") for name in COUNTS),
        Column("baseline", "run", True),
        Column("difference", "difference", if_blank="role"),
        *_test_columns(""),
        Column("examples difference", "interval", heading="over examples"),
        *_test_columns("examples "),
    ]
    of_runs = _difference_cells([row.over_runs for row in rows])
    of_examples = _difference_cells([row.over_examples for row in rows])
    cells = [
        [
            {row.group: "baseline", None: "no baseline"}.get(row.baseline),
            row.result,
            *report.mean(row.group, row.result),
            *report.counts(row.group),
            None if row.baseline is None else report.group_labels[row.baseline],
            *over_runs,
            *over_examples,
        ]
        for row, over_runs, over_examples in zip(rows, of_runs, of_examples, strict=True)
    ]
    used = {one.method for row in rows for one in (row.over_runs, row.over_examples)}
    sentences = [text for method, text in METHODS.items() if method in used]
    if len({row.baseline for row in rows} - {None}) > 1:
        sentences.insert(0, SEVERAL_BASELINES)
    caption = " ".join([CAPTION, *sentences])
    return report.with_settings(Table(columns, cells, caption), [row.group for row in rows])


def _test_columns(prefix: str) -> list[Column]:
    return [
        Column(f"{prefix}low", "spread"),
        Column(f"{prefix}high", "spread"),
        Column(f"{prefix}p", "p", True),
        Column(f"{prefix}p adjusted", "p", heading="p"),
        Column(f"{prefix}method", "run", True),
    ]


def _difference_cells(differences: Sequence[Difference]) -> list[list[Any]]:
    return [
        [one.value, one.low, one.high, one.p, adjusted, one.method or None]
        for one, adjusted in zip(differences, holm([one.p for one in differences]), strict=True)
    ]


def _entries_with(report: Report, group: int, result: str) -> list[RunEntry]:
    return [run.entry for run in report.counted[group] if result in run.entry.metrics]


def _over_runs(*sides: Sequence[RunEntry], result: str, averaged: Sequence[str]) -> Difference:
    """Seeds are independent. Any other averaged key, such as the fold, pairs the runs."""
    entries = [entry for side in sides for entry in side]
    keys = [k for k in averaged if k not in SEEDS and len({values_of(e, [k]) for e in entries}) > 1]
    own, baseline = (_means_by(keys, side, result) for side in sides)
    shared = [values for values in own if values in baseline]
    if FOLD in keys and len({entry.settings.get("data.folds") for entry in entries}) > 1:
        shared = []  # The first of 5 folds is not the first of 10.
    with np.errstate(all="ignore"):
        if keys and shared:
            count = len({values_of(entry, [FOLD]) for entry in entries})
            folds = (entries[0].settings.get("data.folds") or count) if FOLD in keys else None
            a, b = (np.array([side[values] for values in shared]) for side in (own, baseline))
            return paired(a, b, folds)
        found = welch(*(_results(side, result) for side in sides))
    return Difference("too few", found.value) if FOLD in keys else found


def _means_by(keys: Sequence[str], entries: Sequence[RunEntry], result: str) -> dict[Any, float]:
    alike = defaultdict(list)
    for entry in entries:
        alike[values_of(entry, keys)].append(entry.metrics[result])
    return {values: sum(results) / len(results) for values, results in alike.items()}


def _results(entries: Sequence[RunEntry], result: str) -> Array:
    return np.array([entry.metrics[result] for entry in entries])
