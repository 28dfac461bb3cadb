"""`normscope.read`: runs, settings and metrics as rows, each list ready for `pandas.DataFrame`."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any

from normscope.errors import UserError
from normscope.files import local_path
from normscope.patterns import matches, require_matches
from normscope.review.report import Report, load_report
from normscope.runs.tags import EXAMPLES_SEEN

Rows = list[dict[str, Any]]
Place = str | os.PathLike[str]


class Results:
    """Every row has `run`, by which the tables join."""

    def __init__(self, report: Report, tags: Sequence[str]) -> None:
        self._table, self._runs, self._tags = report.runs_table, report.runs, tags

    def __repr__(self) -> str:
        return f"<Results of {len(self._runs)} runs: .runs, .settings, .metrics, .findings>"

    @cached_property
    def runs(self) -> Rows:
        """A row for each run: its state, its verdict, the settings that differ, and its results."""
        columns, rows = [column.name for column in self._table.columns], []
        for cells, run in zip(self._table.rows, self._runs, strict=True):
            row = dict(zip(columns, cells, strict=True))
            cause = run.findings[0].cause if run.findings else None
            rows.append(row | {"cause": cause, "path": str(run.entry.path)})
        return rows

    @cached_property
    def settings(self) -> Rows:
        """A row for each run, with all of its settings by their dotted keys."""
        return [{"run": run.entry.name} | run.entry.settings for run in self._runs]

    @cached_property
    def metrics(self) -> Rows:
        """A row for each run and logged step, with the tags that were logged at that step."""
        rows = []
        for run in self._runs:
            by_step: dict[int, dict[str, float]] = defaultdict(dict)
            for tag, (steps, values) in run.curves.items():
                if not self._tags or tag == EXAMPLES_SEEN or matches(tag, self._tags):
                    for step, value in zip(steps.tolist(), values.tolist(), strict=True):
                        by_step[step][tag] = value
            for step, scalars in sorted(by_step.items()):
                if scalars.keys() - {EXAMPLES_SEEN}:
                    rows.append({"run": run.entry.name, "step": step} | scalars)
        return rows

    @cached_property
    def findings(self) -> Rows:
        return [{"run": run.entry.name} | asdict(f) for run in self._runs for f in run.findings]


def read(*paths: Place | Iterable[Place], tags: str | Sequence[str] = ()) -> Results:
    """Reads runs, sweeps or folders of them. `tags` are patterns for the columns of `metrics`."""
    lists = ([one] if isinstance(one, str | os.PathLike) else one for one in paths)
    given = [local_path(path) for some in lists for path in some]
    if not given:
        raise UserError("normscope.read was given no path, but needs a run, a sweep or a folder.")
    report = load_report(given)
    patterns = [tags] if isinstance(tags, str) else list(tags)
    logged = {tag for run in report.runs for tag in run.curves}
    require_matches("tags", patterns, logged, "logged tag")
    return Results(report, patterns)
