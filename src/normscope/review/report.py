"""The report: one HTML file with its data, its scripts and its pictures inside."""

import base64
import json
import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from normscope import __version__
from normscope.errors import UserError
from normscope.review.comparison import (
    RunEntry,
    differences,
    label_entries,
    runs_table,
    seed_groups,
    seeds_table,
)
from normscope.review.curves import Curves
from normscope.review.diagnosis import diagnose
from normscope.review.entries import read_entry, waiting_jobs
from normscope.review.tables import Table
from normscope.runs.directory import RunDirectory, now
from normscope.runs.findings import Finding
from normscope.runs.samples import read_samples
from normscope.runs.sweep import runs_under

SIGNATURE = '<meta name="generator" content="normscope'
_PAGE = Path(__file__).with_name("page")
_SCRIPTS = ("basics.js", "table.js", "curves.js", "layers.js", "parting.js", "main.js")
_MOST_POINTS = 1000  # Of a curve.
_PICTURE_BYTES = 20_000_000  # For all runs together.


@dataclass
class Report:
    title: str
    entries: list[RunEntry]
    details: list[dict[str, Any]]  # What the page shows of each entry beyond its row.
    tags: list[str]
    findings: list[list[Finding]]

    def __post_init__(self) -> None:
        keys = differences(self.entries)
        label_entries(self.entries, keys.chosen)
        self.runs, self.seeds = runs_table(self.entries, keys), seeds_table(self.entries, keys)
        self._groups = seed_groups(self.entries, keys)

    def html(self) -> str:
        runs = [
            {"label": entry.label, "status": entry.status, "note": entry.note, **details}
            | {"findings": [_for_the_page(finding) for finding in findings]}
            for entry, details, findings in zip(
                self.entries, self.details, self.findings, strict=True
            )
        ]
        tables = {
            "runs": _table(self.runs, [[index] for index in range(len(runs))]),
            "seeds": _table(self.seeds, self._groups),
        }
        data = json.dumps({"runs": runs, "tags": self.tags, "tables": tables}, allow_nan=False)
        loader = jinja2.FileSystemLoader(_PAGE)
        return (
            jinja2.Environment(loader=loader, autoescape=True)
            .get_template("page.html")
            .render(
                title=self.title,
                version=__version__,
                written=now(),
                data=data.replace("<", "\\u003c"),  # So that no text can end the script element.
                style=(_PAGE / "style.css").read_text(encoding="utf-8"),
                plotly=_plotly_script(),
                script="\n".join((_PAGE / name).read_text(encoding="utf-8") for name in _SCRIPTS),
            )
        )


def gather(paths: Sequence[Path]) -> Report:
    """Reads one run at a time, and keeps only what the page needs of it."""
    runs = runs_under(paths)
    tags: dict[str, int] = {}
    entries, details, findings = [], [], []
    for run in runs:
        curves = Curves(run.metrics_path)
        entry, found = read_entry(run, curves), []
        shown: dict[str, Any] = {"blocks": _blocks(curves, tags)}
        if entry.status != "unreadable":
            with suppress(UserError):
                found = diagnose(run, curves)
                shown["order"] = run.layer_order()
            shown["monitor"] = entry.settings.get("trainer.monitor")
            shown["samples"] = _samples(run, _PICTURE_BYTES // len(runs))
        entry.note = entry.note or (found[0].headline if found else "")
        entries.append(entry)
        details.append(shown)
        findings.append(found)
    for entry in waiting_jobs(paths):
        entries.append(entry)
        details.append({"blocks": []})
        findings.append([])
    title = ", ".join(path.resolve().name for path in paths[:3])
    if len(paths) > 3:
        title += ", …"
    return Report(title, entries, details, list(tags), findings)


def _blocks(curves: Curves, numbers: dict[str, int]) -> list[dict[str, Any]]:
    """Tags that were logged at the same steps share a block of float32 values [tags, steps]."""
    alike: dict[bytes, list[int]] = defaultdict(list)
    for column, logged in enumerate(np.ascontiguousarray(curves.logged.T)):
        alike[logged.tobytes()].append(column)
    blocks = []
    for columns in alike.values():
        rows = np.flatnonzero(curves.logged[:, columns[0]])
        # A power of two, so that a longer run keeps steps that a shorter one has too.
        stride = 2 ** max(0, math.ceil(math.log2(len(rows) / _MOST_POINTS)))
        rows = np.union1d(rows[::stride], rows[-1:])
        with np.errstate(over="ignore"):
            values = curves.values[rows[:, None], columns].T.astype("<f4")
        blocks.append(
            {
                "steps": curves.steps[rows].tolist(),
                "tags": [numbers.setdefault(curves.tags[c], len(numbers)) for c in columns],
                "values": base64.b64encode(values.tobytes()).decode(),
            }
        )
    return blocks


def _samples(run: RunDirectory, budget: int) -> dict[str, Any]:
    title, samples = read_samples(run)
    items: list[dict[str, Any]] = []
    for path, fields in samples:
        picture = b""
        with suppress(OSError):
            # A link could put a file from outside the run into a page that is then passed on.
            is_own = path and path.resolve().is_relative_to(run.path.resolve())
            picture = path.read_bytes() if path and is_own else b""
        budget -= len(picture)
        if items and budget < 0:
            break
        items.append({"png": base64.b64encode(picture).decode(), "fields": _strict(fields)})
    return {"title": title, "items": items}


def _for_the_page(finding: Finding) -> dict[str, Any]:
    return finding.to_json() | {"headline": finding.headline, "verdict": finding.cause_in_words}


def _table(table: Table, members: list[list[int]]) -> dict[str, Any]:
    return {
        "columns": [column._asdict() for column in table.columns],
        "rows": _strict(table.rows),
        "members": members,
        "csv": table.csv_lines(),
        "md": table.markdown_lines(),
    }


def _strict(value: Any) -> Any:
    """With non-finite numbers as text, as JSON needs them."""
    if isinstance(value, list):
        return [_strict(item) for item in value]
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def _plotly_script() -> str:
    """Read from its package, whose Python side is slow to import and not needed."""
    spec = find_spec("plotly")
    if spec is None or spec.origin is None:
        raise UserError("The report needs plotly, which is not installed. Run scripts/setup.")
    return (Path(spec.origin).parent / "package_data" / "plotly.min.js").read_text(encoding="utf-8")
