"""Runs side by side, as the page, the tab, the tables and the figures take them."""

from collections.abc import Sequence
from pathlib import Path

from normscope.review.comparison import FAILURES, Comparison
from normscope.review.entries import waiting_jobs
from normscope.review.loaded_run import LoadedRun, load_run
from normscope.runs.sweep import runs_under


class Report(Comparison):
    def __init__(self, paths: Sequence[Path], runs: list[LoadedRun]) -> None:
        super().__init__([run.entry for run in runs])
        self.paths, self.runs = paths, runs

    @property
    def title(self) -> str:
        names = [path.resolve().name for path in self.paths]
        return ", ".join([*names[:3], "…"] if len(names) > 3 else names)


def load_report(paths: Sequence[Path]) -> Report:
    runs = runs_under(paths)
    return Report(paths, [*map(load_run, runs), *map(LoadedRun, waiting_jobs(paths, runs))])


def averaged_seeds(runs: Sequence[LoadedRun]) -> list[LoadedRun]:
    """Of a setting's seeds, those that finished. Until one has, all that did not fail."""
    finished = [run for run in runs if run.entry.status == "finished"]
    return finished or [run for run in runs if run.entry.status not in FAILURES]
