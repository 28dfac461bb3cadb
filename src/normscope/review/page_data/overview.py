"""The overview of all runs, from which the page's scripts start."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from normscope.errors import UserError
from normscope.loggers.repair_text import next_command, repair_result
from normscope.review import layer_names
from normscope.review.coordinate_check import CHECKED, STEADY
from normscope.review.coordinate_summary import HOW_TO_READ
from normscope.review.fault_rows import fault_rows
from normscope.review.layer_comparison import CLEAR
from normscope.review.loaded_run import LoadedRun
from normscope.review.page_data import tables
from normscope.review.page_data.comparisons import TOLERANCES
from normscope.review.page_data.coordinates import offered_keys
from normscope.review.report import Report
from normscope.runs.batch_advice import ADVICE_TAGS, batch_advice
from normscope.runs.directory import RunDirectory
from normscope.runs.examples import RANKING_FILE
from normscope.runs.findings import Finding
from normscope.runs.metrics import to_json


def overview(report: Report, *, portable: bool = True) -> dict[str, Any]:
    """Runs with the same tags share a layout. A `portable` page has no path of this machine."""
    layouts: dict[str, int] = {}
    runs, described = [], tables.of_each_run(report)
    for index, (run, name) in enumerate(zip(report.runs, run_ids(report), strict=True)):
        layout = json.dumps({"tags": sorted(run.curves), "layers": list(run.layers.items())})
        runs.append(
            {
                "id": name,
                "version": run.version,
                "status": run.entry.status,
                "step": run.entry.step,
                "note": run.entry.note,
                "monitor": run.entry.settings.get("trainer.monitor"),
                "findings": [_for_the_page(finding, run) for finding in run.findings],
                "repair": _repair_for_the_page(run),
                "command": _command_for_the_page(run, portable),
                "skipped": run.skipped_checks,
                "batchAdvice": _batch_advice(run),
                "ranking": _ranking_for_the_page(run),
                **described[index],
                "layout": layouts.setdefault(layout, len(layouts)),
            }
        )
    return {
        "title": report.title,
        "runs": runs,
        "layouts": list(map(json.loads, layouts)),
        **tables.of_all_runs(report),
        "leading": layer_names.LEADING,
        "linear": layer_names.LINEAR,
        "meanings": list(layer_names.MEANINGS.items()),
        "tolerances": list(TOLERANCES.items()),
        "clear": CLEAR,
        "check": {
            "keys": offered_keys(report),
            "collections": CHECKED,
            "steady": STEADY,
            "reading": HOW_TO_READ,
        },
    }


def run_ids(report: Report) -> list[str]:
    """What an address calls each run. It stays the same when more runs appear below the paths."""
    given = [Path(os.path.normpath(path.expanduser().absolute())) for path in report.paths]
    root = os.path.commonpath([*given, *(entry.path.parent for entry in report.entries)])
    return [entry.path.relative_to(root).as_posix() for entry in report.entries]


def _for_the_page(finding: Finding, run: LoadedRun) -> dict[str, Any]:
    examples = [example.in_words for example in finding.examples]
    words = {"headline": finding.headline, "verdict": finding.cause_in_words, "examples": examples}
    tested = run.repair.tested(finding).model_dump() if run.repair else None
    fault = fault_rows(run, finding)
    return finding.to_json() | words | {"tested": tested, "fault": fault and fault._asdict()}


def _command_for_the_page(run: LoadedRun, portable: bool) -> dict[str, str] | None:
    with suppress(UserError):  # The run may have been removed since it was read.
        directory = RunDirectory(run.entry.path)
        if command := next_command(directory, run.findings, run.repair, portable=portable):
            return command._asdict()
    return None


def _repair_for_the_page(run: LoadedRun) -> dict[str, Any] | None:
    repair = run.repair
    if repair is None:
        return None

    def relative(text: str) -> str:
        """A sentence may name a trial's folder or log."""
        return re.sub(rf"(?<![\w./]){re.escape(str(Path(repair.run).parent))}/", "", text)

    trials = [
        trial.model_dump()
        | {
            "changes": " ".join(trial.changes),
            "reason": relative(trial.reason),
            "remark": relative(trial.remark),
        }
        for trial in (*repair.controls, *repair.trials)
    ]
    return {
        "outcome": repair.outcome(run.findings),
        "result": repair_result(repair),
        "score": repair.score,
        "trials": to_json(trials),
        "ruled_out": list(map(relative, repair.ruled_out)),
        "notes": list(map(relative, repair.notes)),
        "code": repair.code,
    }


def _batch_advice(run: LoadedRun) -> str | None:
    last = {tag: run.curves[tag].last for tag in ADVICE_TAGS if tag in run.curves}
    return None if run.entry.status == "diverged" else batch_advice(last)


def _ranking_for_the_page(run: LoadedRun) -> dict[str, Any] | None:
    if run.ranking is None:
        return None
    summary = f"{run.ranking.in_words} See {RANKING_FILE} in the run's folder."
    return {"summary": summary, "examples": [each.in_words for each in run.ranking.examples]}
