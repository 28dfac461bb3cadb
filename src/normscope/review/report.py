"""Runs side by side, as the page, the tab, the tables and the figures take them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from normscope.review.comparison import (
    FAILURES,
    differences,
    label_entries,
    runs_table,
    seed_groups,
    seeds_table,
    setting_labels,
)
from normscope.review.entries import waiting_jobs
from normscope.review.loaded_run import LoadedRun, load_run
from normscope.runs.sweep import runs_under


@dataclass
class Report:
    paths: Sequence[Path]
    runs: list[LoadedRun]

    def __post_init__(self) -> None:
        self.entries = [run.entry for run in self.runs]
        keys = differences(self.entries)
        label_entries(self.entries, keys.chosen)
        self.runs_table = runs_table(self.entries, keys)
        self.seeds_table = seeds_table(self.entries, keys)
        self.groups = seed_groups(self.entries, keys)  # For each row of that, indices of runs.
        self.group_labels = setting_labels(self.entries, self.groups, keys)

    @property
    def title(self) -> str:
        names = [path.resolve().name for path in self.paths]
        return ", ".join([*names[:3], "…"] if len(names) > 3 else names)

    @property
    def has_seeds(self) -> bool:
        return len(self.groups) < len(self.entries)


def load_report(paths: Sequence[Path]) -> Report:
    runs = runs_under(paths)
    return Report(paths, [*map(load_run, runs), *map(LoadedRun, waiting_jobs(paths, runs))])


def averaged_seeds(runs: Sequence[LoadedRun]) -> list[LoadedRun]:
    """Of a setting's seeds, those that finished. Until one has, all that did not fail."""
    finished = [run for run in runs if run.entry.status == "finished"]
    return finished or [run for run in runs if run.entry.status not in FAILURES]
