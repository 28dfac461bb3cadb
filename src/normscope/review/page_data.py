"""What the page's scripts are told: an overview, details of each run, and comparisons of layers."""

import base64
import json
import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from normscope.errors import UserError
from normscope.interface import Array
from normscope.loggers.repair_text import next_command, repair_result
from normscope.review import layer_names
from normscope.review.layer_comparison import CLEAR, Ranking, compare_runs, rank_layers
from normscope.review.loaded_run import LoadedRun
from normscope.review.report import Report, averaged_seeds
from normscope.review.tables import FORMATS, Table
from normscope.runs.directory import RunDirectory
from normscope.runs.examples import RANKING_FILE
from normscope.runs.findings import Finding
from normscope.runs.metrics import to_json
from normscope.runs.repairs import Repair
from normscope.runs.samples import read_samples

PICTURE_BYTES = 20_000_000  # For all the samples that are sent together.
TOLERANCES = {1: "nothing", 1.01: "1%", 1.1: "10%", 2: "2 times", 10: "10 times"}  # As factors.
# Pairs grow quadratically. These are all the pairs of 100 runs, and of 50 settings.
_MOST_RUN_PAIRS, _MOST_RANKINGS = 5000, 1250
_MOST_WINDOWS = 4  # Of one pair of settings. Each ends where the one before it begins.


def overview(report: Report, *, portable: bool = True) -> dict[str, Any]:
    """Runs with the same tags share a layout. A `portable` page has no path of this machine."""
    group_of = {index: group for group, members in enumerate(report.groups) for index in members}
    layouts: dict[str, int] = {}
    runs = []
    for index, (run, name) in enumerate(zip(report.runs, run_ids(report), strict=True)):
        layout = json.dumps({"tags": sorted(run.curves), "layers": list(run.layers.items())})
        runs.append(
            {
                "id": name,
                "version": run.version,
                "label": run.entry.label,
                "status": run.entry.status,
                "step": run.entry.step,
                "note": run.entry.note,
                "monitor": run.entry.settings.get("trainer.monitor"),
                "findings": [_for_the_page(finding, run.repair) for finding in run.findings],
                "repair": _repair_for_the_page(run),
                "command": _command_for_the_page(run, portable),
                "skipped": run.skipped_checks,
                "ranking": _ranking_for_the_page(run),
                "group": group_of[index],
                "layout": layouts.setdefault(layout, len(layouts)),
            }
        )
    return {
        "title": report.title,
        "runs": runs,
        "layouts": list(map(json.loads, layouts)),
        "groups": [
            {"label": label, "members": members}
            for label, members in zip(report.group_labels, report.groups, strict=True)
        ],
        "tables": {"runs": _table(report.runs_table), "seeds": _table(report.seeds_table)},
        "leading": layer_names.LEADING,
        "linear": layer_names.LINEAR,
        "meanings": list(layer_names.MEANINGS.items()),
        "tolerances": list(TOLERANCES.items()),
        "clear": CLEAR,
    }


def run_ids(report: Report) -> list[str]:
    """What an address calls each run. It stays the same when more runs appear below the paths."""
    given = [Path(os.path.normpath(path.expanduser().absolute())) for path in report.paths]
    root = os.path.commonpath([*given, *(entry.path.parent for entry in report.entries)])
    return [entry.path.relative_to(root).as_posix() for entry in report.entries]


def blocks(run: LoadedRun, tags: Collection[str]) -> list[dict[str, Any]]:
    """Thinned, to be drawn. `values` is [tags, steps]."""
    found = []
    for block in run.blocks:
        rows = [row for row, tag in enumerate(block.tags) if tag in tags]
        if rows:
            drawn = block.thinned()
            names, values = [drawn.tags[row] for row in rows], _as_float32(drawn.values[rows])
            found.append({"steps": drawn.steps.tolist(), "tags": names, "values": values})
    return found


def samples(run: LoadedRun, budget: int) -> dict[str, Any]:
    """At least one, and as many more as have pictures that fit into `budget` bytes."""
    folder = run.entry.path
    title, stored = read_samples(RunDirectory(folder)) if run.entry.settings else ("", [])
    items: list[dict[str, Any]] = []
    for path, fields, is_wrong in stored:
        picture = b""
        with suppress(OSError):
            # A link could put a file from outside the run into a page that is then passed on.
            is_own = path and path.resolve().is_relative_to(folder.resolve())
            picture = path.read_bytes() if path and is_own else b""
        budget -= len(picture)
        if items and budget < 0:
            title += f" ({len(items)} of {len(stored)})"
            break
        png = base64.b64encode(picture).decode()
        items.append({"png": png, "fields": to_json(fields), "wrong": is_wrong})
    return {"title": title, "items": items}


def two_runs(first: LoadedRun, second: LoadedRun) -> Any:
    return to_json(compare_runs(first, second, list(TOLERANCES)))


def two_settings(ranking: Ranking) -> dict[str, Any]:
    """`counts` has, for all curves and for each collection: ranked, clear, and clear by chance."""
    collections = np.array([tag.partition("/")[0] for tag in ranking.tags], str)
    is_ranked, counts = ~np.isnan(ranking.score), {}
    for name in ("all", *layer_names.LEADING):
        rows = is_ranked if name == "all" else is_ranked & (collections == name)
        clear = (ranking.score[rows] >= CLEAR).sum()
        counts[name] = [int(rows.sum()), int(clear), float(ranking.chance[rows].sum())]
    columns = ranking.first_mean, ranking.second_mean, ranking.ratio, ranking.noise, ranking.score
    return {
        "since": ranking.since,
        "until": ranking.until,
        "tags": ranking.tags,
        "values": _as_float32(np.column_stack(columns)),
        "counts": counts,
    }


def comparisons(report: Report) -> dict[str, Any]:
    """Those that a file holds, where the tab asks for one at a time.

    A key names two rows of the runs' or the seeds' table. A ranking's tags index `tags`.
    """
    runs = {index: run for index, run in enumerate(report.runs) if run.layers}
    pairs = _nearest_pairs(report.runs_table, runs, _MOST_RUN_PAIRS)
    by_runs = {f"{a} {b}": two_runs(runs[a], runs[b]) for a, b in pairs}

    seeds = {
        row: averaged_seeds([runs[index] for index in group if index in runs])
        for row, group in enumerate(report.groups)
    }
    seeds = {row: own for row, own in seeds.items() if len(own) > 1}
    pairs = _nearest_pairs(report.seeds_table, seeds, _MOST_RANKINGS)
    by_settings, numbers = {}, dict[str, int]()
    for a, b in pairs:
        rankings = [rank_layers(seeds[a], seeds[b])]
        for _ in range(min(_MOST_WINDOWS, _MOST_RANKINGS // len(pairs)) - 1):
            rankings.append(rank_layers(seeds[a], seeds[b], rankings[-1].since))
        windows = [two_settings(one) for one in rankings if one.tags or one is rankings[0]]
        for window in windows:
            window["tags"] = [numbers.setdefault(tag, len(numbers)) for tag in window["tags"]]
        by_settings[f"{a} {b}"] = windows
    return {"runs": by_runs, "settings": by_settings, "tags": list(numbers)}


def _nearest_pairs(table: Table, rows: Iterable[int], most: int) -> list[tuple[int, int]]:
    """Of these rows of the table, the pairs that differ in the fewest settings."""
    columns = [i for i, c in enumerate(table.columns) if c.role == "setting" and not c.extra]

    def distance(pair: tuple[int, int]) -> int:
        first, second = (table.rows[row] for row in pair)
        return sum(first[column] != second[column] for column in columns)

    return sorted(combinations(rows, 2), key=distance)[:most]


def _as_float32(values: Array) -> str:
    """In base64."""
    with np.errstate(over="ignore"):
        return base64.b64encode(values.astype("<f4").tobytes()).decode()


def _for_the_page(finding: Finding, repair: Repair | None) -> dict[str, Any]:
    examples = [example.in_words for example in finding.examples]
    words = {"headline": finding.headline, "verdict": finding.cause_in_words, "examples": examples}
    tested = repair.tested(finding).model_dump() if repair else None
    return finding.to_json() | words | {"tested": tested}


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


def _ranking_for_the_page(run: LoadedRun) -> dict[str, Any] | None:
    if run.ranking is None:
        return None
    summary = f"{run.ranking.in_words} See {RANKING_FILE} in the run's folder."
    return {"summary": summary, "examples": [each.in_words for each in run.ranking.examples]}


def _table(table: Table) -> dict[str, Any]:
    return {
        "columns": [column._asdict() for column in table.columns],
        "rows": to_json(table.rows),
        "exports": {name: table.export(name)._asdict() for name in FORMATS},
    }
