"""repair.json: what `normscope repair` has tried on a run, and what came of it.

A repair never writes into its run. It is a sweep in a folder beside it, and its trials are jobs.
"""

import json
import os
from collections.abc import Iterator, Sequence
from itertools import count, takewhile
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from normscope.files import write_json
from normscope.runs.directory import RunDirectory
from normscope.runs.findings import Finding

REPAIR_FILE = "repair.json"

Outcome = Literal["confirmed", "refuted", "untested"]
Purpose = Literal["control", "range_test", "remedy", "general", "without"]
Result = Literal[
    "kept", "unneeded", "better", "no better", "worse", "diverged", "failed", "measured"
]


class Trial(BaseModel):
    """A run that the repair has started."""

    directory: str  # Below the repair's.
    purpose: Purpose  # `without` leaves out a change that was kept, to see whether it is needed.
    reason: str  # A sentence.
    changes: list[str]  # All overrides by which it differs from the repaired run.
    fork_step: int = 0  # Of the checkpoint that it started from.
    step: int  # That it reached.
    score: float | None = None  # There. None if it diverged or failed.
    rival: float | None = None  # The score at that step of the best settings before it.
    result: Result
    remark: str = ""  # Such as why it failed, or the rate that a range test found.


class Tested(BaseModel):
    """What the trials say of one finding of the run."""

    kind: str
    where: str
    outcome: Outcome
    sentence: str


class Repair(BaseModel):
    run: str  # The folder, when the repair began.
    run_created: str | None  # These two tell whether it is still the same run.
    run_steps: int
    is_finished: bool = False
    score: str = ""  # The validation tag that trials are judged by.
    higher_is_better: bool = False
    changes: list[str] = []  # The fewest overrides that helped. Empty if nothing did.
    before: float | None = None  # None if the run diverged.
    after: float | None = None
    seed_spread: float | None = None  # How far the score differs between two seeds.
    trials: list[Trial] = []
    controls: list[Trial] = []  # The unchanged run, and repeats with another seed.
    findings: list[Tested] = []  # The verdict's comes first.
    ruled_out: list[str] = []  # Sentences.
    notes: list[str] = []  # Sentences.
    best_run: str | None = None  # The directory of the trial that has the `changes`.
    fork_step: int = 0  # Of the run's checkpoint from which they were tried.
    command: str | None = None  # That trains the run with them.
    code: list[str] = []  # For a Keras model: the same changes as lines of Python.
    steps: int = 0  # Of all trials and controls together.
    planned_steps: int = 0  # The length of the repaired run.

    def is_of(self, run: RunDirectory) -> bool:
        state = run.state()
        return (self.run_created, self.run_steps) == (state.get("created"), state["step"])

    def tested(self, finding: Finding) -> Tested:
        """Also of a finding that was made only after the repair."""
        kind, where = finding.kind, finding.where
        unknown = Tested(kind=kind, where=where, outcome="untested", sentence="No trial tested it.")
        return next((t for t in self.findings if (t.kind, t.where) == (kind, where)), unknown)

    def outcome(self, findings: Sequence[Finding]) -> str:
        """In a word or two: that of the verdict or, for a run without one, of the trials."""
        if findings:
            return self.tested(findings[0]).outcome
        return "improved" if self.changes else "nothing helped"


def repair_folder(run: RunDirectory) -> Path:
    """`RUN-repair`. If that is taken, as by a repair from before a resume, the next number."""
    return next(path for path in _folders(run) if not _exists(path) or _repair_of(run, path))


def repair_files(run: RunDirectory) -> list[Path]:
    """Where `stored_repair` may look. It reads none of them."""
    return [folder / REPAIR_FILE for folder in takewhile(_exists, _folders(run))]


def stored_repair(run: RunDirectory) -> Repair | None:
    """The finished repair of the run as it is now."""
    repair = _repair_of(run, repair_folder(run))
    return repair if repair and repair.is_finished else None


def with_outcome(finding: Finding, repair: Repair | None) -> dict[str, Any]:
    """The finding as JSON, which diagnosis.json has without the outcome."""
    return finding.to_json() | {"outcome": repair.tested(finding).outcome if repair else None}


def read_repair(folder: Path) -> Repair | None:
    """None if the file is missing or unreadable."""
    try:
        return Repair.model_validate(json.loads((folder / REPAIR_FILE).read_bytes()))
    except (OSError, ValueError):
        return None


def write_repair(folder: Path, repair: Repair) -> None:
    write_json(folder / REPAIR_FILE, repair.model_dump())


def _repair_of(run: RunDirectory, folder: Path) -> Repair | None:
    repair = read_repair(folder)
    return repair if repair and repair.is_of(run) else None


def _exists(path: Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110 - Path.exists raises on a very long name.


def _folders(run: RunDirectory) -> Iterator[Path]:
    path = run.path.resolve()
    yield path.with_name(f"{path.name}-repair")
    yield from (path.with_name(f"{path.name}-repair-{number}") for number in count(2))
