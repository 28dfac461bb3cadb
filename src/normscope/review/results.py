"""`normscope.read`: runs, settings and metrics as rows, each list ready for `pandas.DataFrame`."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

from normscope.errors import UserError, suggest
from normscope.patterns import matches
from normscope.review.report import Report, load_report
from normscope.runs.metrics import EXAMPLES_SEEN

Rows = list[dict[str, Any]]
Place = str | os.PathLike[str]


class Results:
    """Every row has `run`, by which the tables join."""

    def __init__(self, report: Report, tags: Sequence[str]) -> None:
        self._report, self._tags = report, tags
        names = (row[0] for row in report.runs_table.rows)
        self._named = list(zip(names, report.runs, strict=True))

    def __repr__(self) -> str:
        return f"<Results of {len(self._named)} runs: .runs, .settings, .metrics, .findings>"

    @cached_property
    def runs(self) -> Rows:
        """A row for each run: its state, its verdict, the settings that differ, and its results."""
        columns = [column.name for column in self._report.runs_table.columns]
        return [
            dict(zip(columns, row, strict=True))
            | {
                "cause": run.findings[0].cause if run.findings else None,
                "path": str(run.entry.path),
            }
            for row, run in zip(self._report.runs_table.rows, self._report.runs, strict=True)
        ]

    @cached_property
    def settings(self) -> Rows:
        """A row for each run, with all of its settings by their dotted keys."""
        return [{"run": name} | run.entry.settings for name, run in self._named]

    @cached_property
    def metrics(self) -> Rows:
        """A row for each run and logged step, with the tags that were logged at that step."""
        rows = []
        for name, run in self._named:
            by_step: dict[int, dict[str, float]] = defaultdict(dict)
            for tag, (steps, values) in run.curves.items():
                if not self._tags or tag == EXAMPLES_SEEN or matches(tag, self._tags):
                    for step, value in zip(steps.tolist(), values.tolist(), strict=True):
                        by_step[step][tag] = value
            steps_kept = (
                step for step in sorted(by_step) if by_step[step].keys() - {EXAMPLES_SEEN}
            )
            rows += [{"run": name, "step": step} | by_step[step] for step in steps_kept]
        return rows

    @cached_property
    def findings(self) -> Rows:
        return [{"run": name} | asdict(f) for name, run in self._named for f in run.findings]


def read(*paths: Place | Iterable[Place], tags: str | Sequence[str] = ()) -> Results:
    """Reads runs, sweeps or folders of them. `tags` are patterns for the columns of `metrics`."""
    lists = ([one] if isinstance(one, str | os.PathLike) else one for one in paths)
    given = [Path(path) for some in lists for path in some]
    if not given:
        raise UserError("normscope.read was given no path, but needs a run, a sweep or a folder.")
    report = load_report(given)
    patterns = [tags] if isinstance(tags, str) else list(tags)
    logged = sorted({tag for run in report.runs for tag in run.curves})
    for pattern in patterns:
        if not any(matches(tag, [pattern]) for tag in logged):
            raise UserError(
                f"tags has {pattern!r}, which no run logged. {suggest(pattern, logged)}"
            )
    return Results(report, patterns)
