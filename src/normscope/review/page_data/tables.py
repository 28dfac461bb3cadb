"""What the page needs to filter, group, colour, compare and export the runs that it shows."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from normscope.review import latex
from normscope.review.baseline import CAPTION, SEVERAL_BASELINES
from normscope.review.entries import RunEntry, best_known
from normscope.review.report import Report
from normscope.review.settings import AVERAGED, has_a_seed, setting_of
from normscope.review.significance import METHODS
from normscope.review.tables import escapes
from normscope.runs.metrics import to_json
from normscope.runs.sweep import SweepDirectory


def of_each_run(report: Report) -> list[dict[str, Any]]:
    """A job that has not started has no `name`."""
    folders: dict[Path, int] = {}
    return [
        {
            "name": str(entry.settings.get("name") or entry.path.name) if entry.settings else None,
            "folder": folders.setdefault(entry.path.parent, len(folders)),
            "created": entry.created,
            "age": age,
            "hasSeed": has_a_seed(entry),
            "folds": entry.settings.get("data.folds"),
            "fitted": entry.fitted,
            "results": entry.headline_metrics,
        }
        for entry, age in zip(report.entries, _order_of_age(report.entries), strict=True)
    ]


def of_all_runs(report: Report) -> dict[str, Any]:
    table = report.runs_table
    names = [column.name for column in table.columns]
    names += [f"{result.name} {end}" for result in report.results for end in ("mean", "std")]
    texts = dict.fromkeys([*names, *(v for row in table.rows for v in row if isinstance(v, str))])
    columns = [column._asdict() for column in table.columns]
    return {
        "tables": {"runs": {"columns": columns, "rows": to_json(table.rows)}},
        "common": to_json(_common_settings(report.entries, names)),
        "incidental": sorted(report.incidental),
        "over": ",".join(report.averaged_keys),
        "usuallyOver": ",".join(AVERAGED),
        "results": report.asked_results,
        "baseline": report.baseline,
        "baselineCaption": CAPTION,
        "severalBaselines": SEVERAL_BASELINES,
        "methods": list(METHODS.items()),
        "escapes": [(text, written) for text in texts if (written := escapes(text))],
        "beyondLatin": latex.BEYOND_LATIN,
    }


def _order_of_age(entries: Sequence[RunEntry]) -> list[int]:
    """Each entry's place, from the oldest. A sweep's jobs keep their order, however they start."""
    started = defaultdict(list)
    for entry in entries:
        started[entry.path.parent].append(entry.created or "later")
    sweeps = {f: min(times) for f, times in started.items() if SweepDirectory(f).exists()}
    times = [sweeps.get(entry.path.parent, entry.created) for entry in entries]
    places = {i: place for place, i in enumerate(sorted(range(len(times)), key=times.__getitem__))}
    return [places[index] for index in range(len(entries))]


def _common_settings(entries: Sequence[RunEntry], listed: Sequence[str]) -> list[tuple[str, Any]]:
    """Only numbers, switches and the groups' choices. Any other text may be private."""
    entry = best_known(entries)
    return [
        (key, setting_of(entry, key))
        for key, value in entry.settings.items()
        if key not in listed and (key in entry.groups or isinstance(value, int | float))
    ]
