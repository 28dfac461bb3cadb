"""Runs side by side, as the page, the tab, the tables and the figures take them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from normscope.review.comparison import (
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


def load_report(paths: Sequence[Path], *, thinned: bool = True) -> Report:
    runs = runs_under(paths)
    loaded = [load_run(run, thinned=thinned) for run in runs]
    return Report(paths, [*loaded, *map(LoadedRun, waiting_jobs(paths, runs))])
