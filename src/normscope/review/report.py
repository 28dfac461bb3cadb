"""Runs side by side: the settings that differ, their results, and the results over seeds."""

import math
import os
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from normscope.review.entries import FAILURES, RunEntry, best_known, waiting_jobs
from normscope.review.labels import labels, telling_keys
from normscope.review.loaded_run import LoadedRun, load_run
from normscope.review.result_columns import result_columns, results_named
from normscope.review.settings import (
    AVERAGED,
    differing_keys,
    has_a_seed,
    incidental_keys,
    keys_to_average,
    setting_of,
    values_of,
)
from normscope.review.tables import Column, Table
from normscope.runs.directory import SUCCESSES
from normscope.runs.sweep import runs_under

_KEYS_OF_A_RUN = 4  # That its label has, if as many were swept.
_KEYS_OF_A_ROW = 3  # That name a row of means. Further ones follow its results.
COUNTS = ("n", "failed", "unfinished", "repeated")


class Report:
    """What the page, the tab, the tables and the figures take. It names and labels the runs.

    `over` are the whole keys that are averaged, and `results` those that the tables show.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        runs: list[LoadedRun],
        *,
        over: Sequence[str] = AVERAGED,
        results: Sequence[str] = (),
    ) -> None:
        entries = [run.entry for run in runs]
        self.paths, self.runs, self.entries = paths, runs, entries
        self.baseline = ""  # A filter, for the page to open with.
        self.checked_key: str | None = None  # Likewise, of a coordinate check.
        self.checked_step: int | None = None
        self.averaged_keys = list(over)
        self.asked_results = results_named(results, entries)
        self.results = result_columns(entries, self.asked_results)
        self.chosen, self._implied = differing_keys(entries)
        self.incidental = incidental_keys(entries, self.chosen, self._implied)
        ignored = {*self.incidental, *self.averaged_keys}
        self.group_keys = [key for key in self.chosen if key not in ignored]
        root = Path(os.path.commonpath([entry.path.parent for entry in entries]))
        keys = [key for key in self.chosen if key not in self.incidental]
        spare = [key for key in self.chosen if key in self.incidental]
        for entry, label in zip(entries, labels(entries, keys, _KEYS_OF_A_RUN, spare), strict=True):
            entry.name = entry.path.relative_to(root).as_posix()
            entry.label = f"{entry.name}: {label}" if label else entry.name
            entry.replicate = values_of(entry, self.averaged_keys) if has_a_seed(entry) else None

    @property
    def title(self) -> str:
        names = [path.resolve().name for path in self.paths]
        return ", ".join([*names[:3], "…"] if len(names) > 3 else names)

    def indices(self, runs: Iterable[LoadedRun]) -> list[int]:
        places = {run.entry.path: index for index, run in enumerate(self.runs)}
        return [places[run.entry.path] for run in runs]

    @cached_property
    def runs_table(self) -> Table:
        keys = [*self.chosen, *self._implied]
        columns = [Column("run", "run"), Column("status", "status"), *self.results]
        columns += [Column(key, "setting", key in self._implied) for key in keys]
        columns += [Column("step", "count"), Column("seconds", "count", extra=True)]
        rows = [
            [
                entry.name,
                entry.status,
                *(entry.metrics.get(column.name) for column in self.results),
                *(setting_of(entry, key) for key in keys),
                entry.step,
                entry.seconds,
                entry.note,
            ]
            for entry in self.entries
        ]
        if any(run.repair for run in self.runs):
            columns.insert(2, Column("outcome", "status"))
            for row, run in zip(rows, self.runs, strict=True):
                row.insert(2, run.repair.outcome(run.findings) if run.repair else None)
        return Table([*columns, Column("note", "note")], rows)

    @cached_property
    def groups(self) -> list[list[int]]:
        """For each row of `seeds_table`, the indices of the entries that are of its setting."""
        groups: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for index, entry in enumerate(self.entries):
            groups[values_of(entry, self.group_keys)].append(index)
        return list(groups.values())

    @property
    def has_seeds(self) -> bool:
        return len(self.groups) < len(self.entries)

    @cached_property
    def group_entries(self) -> list[RunEntry]:
        return [best_known(self.entries[index] for index in group) for group in self.groups]

    @cached_property
    def group_labels(self) -> list[str]:
        known = self.group_entries
        return [
            label or str(entry.settings.get("name") or entry.path.name)
            for label, entry in zip(labels(known, self.group_keys), known, strict=True)
        ]

    @cached_property
    def counted(self) -> list[list[LoadedRun]]:
        """Of each group, the runs whose results are averaged."""
        members = ([self.runs[index] for index in group] for group in self.groups)
        return [once([run for run in runs if run.entry.status in SUCCESSES]) for runs in members]

    @property
    def repeats(self) -> list[RunEntry]:
        """The finished runs that are not averaged."""
        counted = {run.entry.path for runs in self.counted for run in runs}
        return [e for e in self.entries if e.status in SUCCESSES and e.path not in counted]

    @cached_property
    def seeds_table(self) -> Table:
        """The spread is the sample deviation. As in page/means.js."""
        columns = []
        for result in self.results:
            columns.append(result._replace(name=f"{result.name} mean", heading=result.name))
            columns.append(Column(f"{result.name} std", "spread", result.extra))
        columns += [Column(name, "count") for name in COUNTS]
        rows = [
            [cell for result in self.results for cell in self.mean(group, result.name)]
            + self.counts(group)
            for group in range(len(self.groups))
        ]
        return self.with_settings(Table(columns, rows), range(len(self.groups)))

    def mean(self, group: int, result: str) -> list[float | None]:
        """With the standard deviation."""
        metrics = (run.entry.metrics for run in self.counted[group])
        values = [own[result] for own in metrics if result in own]
        has_spread = len(values) > 1 and all(map(math.isfinite, values))
        mean = sum(values) / len(values) if values else None
        return [mean, statistics.stdev(values) if has_spread else None]

    def counts(self, group: int) -> list[Any]:
        """Of the runs that are averaged, that failed, that are unfinished and that are repeats."""
        statuses = [self.entries[index].status for index in self.groups[group]]
        finished = sum(status in SUCCESSES for status in statuses)
        failed = sum(status in FAILURES for status in statuses)
        averaged = len(self.counted[group])
        return [averaged, failed, len(statuses) - finished - failed, finished - averaged]

    def with_settings(self, table: Table, groups: Iterable[int]) -> Table:
        """Adds the settings of the group that each row is about."""
        ignored = {*self.incidental, *self.averaged_keys}
        implied = [key for key in self._implied if key not in ignored and self._is_shared(key)]
        leading = self.group_keys
        if len(leading) > _KEYS_OF_A_ROW:
            leading = telling_keys(self.group_entries, leading)[:_KEYS_OF_A_ROW]
        rest = [key for key in self.group_keys if key not in leading] + implied
        columns = [*(Column(key, "setting") for key in leading), *table.columns]
        columns += [Column(key, "setting", key in implied) for key in rest]
        entries = [self.group_entries[group] for group in groups]
        rows = [
            [*(setting_of(entry, k) for k in leading), *row, *(setting_of(entry, k) for k in rest)]
            for entry, row in zip(entries, table.rows, strict=True)
        ]
        return table._replace(columns=columns, rows=rows)

    def _is_shared(self, key: str) -> bool:
        """By the runs of each group, unlike a key that follows from one that is averaged."""
        members = ([self.entries[index] for index in group] for group in self.groups)
        return all(len({values_of(e, [key]) for e in own if e.settings}) < 2 for own in members)


def load_report(
    paths: Sequence[Path], *, over: Sequence[str] = (), results: Sequence[str] = ()
) -> Report:
    found = runs_under(paths)
    runs = [*map(load_run, found), *map(LoadedRun, waiting_jobs(paths, found))]
    averaged = keys_to_average([run.entry for run in runs], over)
    return Report(paths, runs, over=averaged, results=results)


def averaged_seeds(runs: Sequence[LoadedRun]) -> list[LoadedRun]:
    """Of a setting's seeds, those that finished. Until one has, all that did not fail."""
    finished = [run for run in runs if run.entry.status in SUCCESSES]
    return once(finished or [run for run in runs if run.entry.status not in FAILURES])


def once(runs: Sequence[LoadedRun]) -> list[LoadedRun]:
    """A seed that was run twice is no second sample, so only its newest run counts."""
    by_age = sorted(runs, key=lambda run: run.entry.created)
    newest = {run.entry.replicate: run for run in by_age}
    return [run for run in runs if not run.entry.replicate or newest[run.entry.replicate] is run]
