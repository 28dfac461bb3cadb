"""`normscope.read`: runs, settings and metrics as rows, each list ready for `pandas.DataFrame`."""

import html
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from normscope.errors import UserError
from normscope.files import local_path
from normscope.patterns import matches, require_matches
from normscope.review.against_setting import against_setting, rows_of
from normscope.review.baseline import baseline_table, comparisons
from normscope.review.comparison_sides import two_sides
from normscope.review.comparison_summary import summary_of
from normscope.review.coordinate_check import coordinate_checks
from normscope.review.coordinate_summary import as_dict
from normscope.review.entries import RunEntry
from normscope.review.error_analysis.tables import disagreement_rows, error_rows, example_rows
from normscope.review.filters import filtered
from normscope.review.page_html import inline_page
from normscope.review.report import Report, load_report
from normscope.runs.repairs import with_outcome
from normscope.runs.tags import CHANGES, EXAMPLES_SEEN

Rows = list[dict[str, Any]]
Place = str | os.PathLike[str]


class Results:
    """One run or several. Every row has `run`, by which the tables join."""

    def __init__(self, report: Report, tags: Sequence[str]) -> None:
        self._report, self._runs, self._tags = report, report.runs, tags
        self._folders = [path.absolute() for path in report.paths]

    def __repr__(self) -> str:
        if len(self._runs) > 1:
            counts = Counter(run.entry.status for run in self._runs)
            states = ", ".join(f"{count} {status}" for status, count in counts.items())
            return f"<{len(self._runs)} runs, {states}: .runs, .settings, .metrics, .findings>"
        entry = self._runs[0].entry
        tags = [tag for tag in entry.headline_metrics if tag in entry.metrics]
        parts = [entry.status + (f" at step {entry.step}" if entry.step else "")]
        parts += [f"{tag} {entry.metrics[tag]:.4g}" for tag in tags]
        return f"<Run {entry.path}: {', '.join(parts)}. {entry.note or 'No findings'}>"

    def _repr_html_(self) -> str:
        """The line of text is what remains where a viewer removes frames, as GitHub does."""
        return f"<p><code>{html.escape(repr(self))}</code></p>{inline_page(self._report)}"

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def path(self) -> Path:
        """The run's directory, or the one folder from which several runs were read."""
        if len(self._runs) > 1 and len(self._folders) == 1:
            return self._folders[0]
        return self._only_run("path").path

    @property
    def status(self) -> str:
        return self._only_run("status").status

    @property
    def final_metrics(self) -> dict[str, float]:
        """The test's metrics, the last validation's, and the best value of the monitored one."""
        return dict(self._only_run("final_metrics").metrics)

    @cached_property
    def runs(self) -> Rows:
        """A row for each run: its state, its verdict, the settings that differ, and its results."""
        rows = []
        for row, run in zip(self._report.runs_table.as_dicts(), self._runs, strict=True):
            cause = run.findings[0].cause if run.findings else None
            rows.append(row | {"cause": cause, "path": str(run.entry.path)})
        return rows

    @cached_property
    def means(self) -> Rows:
        """A row for each setting: the mean and the spread of each result, and the runs counted."""
        return self._report.seeds_table.as_dicts()

    def differences(self, baseline: str) -> Rows:
        """A row for each setting and result, with its difference from those that match a filter."""
        return baseline_table(self._report, comparisons(self._report, baseline)).as_dicts()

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
        """A row for each finding. Of a run's findings, the primary one comes first."""
        return [
            {"run": run.entry.name} | with_outcome(finding, run.repair)
            for run in self._runs
            for finding in run.findings
        ]

    def against(self, key: str, tag: str | None = None, *, step: int | None = None) -> Rows:
        """A row for each point of a result or a tag against the setting `key`."""
        return rows_of(against_setting(self._report, key, tag, step=step))

    def coordinate_check(
        self, key: str | None = None, collection: str = CHANGES, *, step: int | None = None
    ) -> Rows:
        """A verdict and the layers' slopes against `key`, for each choice of other settings."""
        return list(map(as_dict, coordinate_checks(self._report, key, collection, step)))

    def compare(
        self,
        first: str | None = None,
        second: str | None = None,
        *,
        factor: float | None = None,
        step: int | None = None,
        collection: str | None = None,
    ) -> dict[str, Any]:
        """As `normscope compare --json`. Without two filters, it takes the two paths read."""
        sides = two_sides(self._report, [str(one) for one in (first, second) if one is not None])
        return summary_of(*sides, factor=factor, step=step, collection=collection).as_dict()

    @cached_property
    def examples(self) -> Rows:
        """A row for each run and test example, with the columns of predictions/examples.csv."""
        return [row for run in self._runs for row in example_rows(run)]

    @cached_property
    def errors(self) -> dict[str, Rows]:
        """The tables of the error analysis by name, such as `confusions` and `classes`."""
        return error_rows(self._runs)

    def disagreements(self, other: Place) -> Rows:
        """A row for each test example on which this run and the `other` disagree."""
        self._only_run("disagreements")
        others = load_report([local_path(other)]).runs
        if len(others) > 1:
            raise UserError(f"disagreements needs one other run, but {other} holds {len(others)}.")
        return disagreement_rows(self._runs[0], others[0])

    def _only_run(self, member: str) -> RunEntry:
        if len(self._runs) > 1:
            raise UserError(
                f"{member} is of one run, but these are {len(self._runs)}. Each has a row in "
                '`.runs`, and normscope.read(row["path"]) reads it alone.'
            )
        return self._runs[0].entry


def read(
    *paths: Place | Iterable[Place],
    tags: str | Sequence[str] = (),
    filter: str = "",
    over: str | Sequence[str] = (),
    results: str | Sequence[str] = (),
) -> Results:
    """Reads runs, sweeps or folders of them. `tags` are patterns for the columns of `metrics`.

    The other arguments are the options `--filter`, `--over` and `--result` of `normscope report`.
    """
    lists = ([one] if isinstance(one, str | os.PathLike) else one for one in paths)
    given = [local_path(path) for some in lists for path in some]
    if not given:
        raise UserError("normscope.read was given no path, but needs a run, a sweep or a folder.")
    report = filtered(load_report(given, over=_listed(over), results=_listed(results)), filter)
    patterns = _listed(tags)
    logged = {tag for run in report.runs for tag in run.curves}
    require_matches("tags", patterns, logged, "logged tag")
    return Results(report, patterns)


def _listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
