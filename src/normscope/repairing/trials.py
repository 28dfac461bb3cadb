"""Running trials as the jobs of a sweep, and reading them as they stood at a step.

A job is known by its overrides, so one that has run is not run again. That is how a repair resumes.
"""

import math
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from normscope.config.overrides import literal, merged
from normscope.diagnosis.curves import Curves
from normscope.diagnosis.evidence import Evidence
from normscope.diagnosis.verdict import diagnose, read_evidence
from normscope.loggers.console import Console
from normscope.repairing.changes import Changes
from normscope.runs import tags
from normscope.runs.directory import RunDirectory
from normscope.runs.findings import Finding
from normscope.runs.sweep import NOT_STARTED, SweepDirectory, SweepJob
from normscope.sweeps.job import run_job

TO_THE_END = 10**9  # As `trainer.stop_at`, it still keeps a run from the test split.
_QUIET = ("logger=local", "logger.dashboards=[]", "logger.samples=0", "trainer.keep_checkpoints=1")
_PROGRESS = re.compile(r"^step \d+/\d+ .*", re.MULTILINE)
_SECONDS_BETWEEN_REPORTS = 30
_OF_THE_FIRST_STEP, _ROUNDING = (tags.LOSS, tags.LEARNING_RATE), 1e-3


@dataclass(frozen=True)
class Start:
    """The run whose config a trial takes, and the step whose checkpoint. At 0, it starts afresh."""

    run: Path
    step: int = 0

    @property
    def overrides(self) -> list[str]:
        return [literal("fork", str(self.run.resolve())), f"fork_step={self.step}"]


@dataclass(frozen=True)
class Attempt:
    """A run as it stood when it had been trained up to `stop`."""

    changes: Changes
    start: Start
    run: RunDirectory
    stop: int

    @cached_property
    def _state(self) -> dict[str, object]:
        return self.run.state()

    @cached_property
    def curves(self) -> Curves:
        return Curves(self.run.metrics_path).until(self.stop)

    @property
    def step(self) -> int:
        return int(self.curves.steps[-1]) if len(self.curves.steps) else self.start.step

    @property
    def has_ended(self) -> bool:
        """Whether it has come to its last step, or could not go on."""
        diverges_there = self._state["status"] == "diverged" and self._state["step"] == self.stop
        return self.step < self.stop or diverges_there

    @property
    def has_diverged(self) -> bool:
        return self.has_ended and self._state["status"] == "diverged"

    @property
    def failure(self) -> str | None:
        has_failed = self.has_ended and self._state["status"] == "failed"
        return str(self._state.get("error")) if has_failed else None

    @cached_property
    def evidence(self) -> Evidence:
        return read_evidence(self.run, self.curves)

    @cached_property
    def findings(self) -> list[Finding]:
        until = None if self.has_ended else self.stop
        return diagnose(self.run, has_ended=True, until=until) if self.run.config() else []


class TrialRunner:
    """`shared` are the overrides that every job gets."""

    def __init__(self, sweep: SweepDirectory, shared: Sequence[str], console: Console) -> None:
        self._sweep, self._console = sweep, console
        self._shared = shared
        self._launched: set[int] = set()

    def run(self, start: Start, overrides: Sequence[str], stop: int) -> RunDirectory:
        """Starts or continues that job, unless it has got so far."""
        job = self._job(start, overrides)
        run = self._sweep.run(job)
        self._sweep.wait_for(job)
        if self._gets_another_try(job, stop) or not self._is_done(job, stop):
            self._launched.add(job.number)
            with self._reporting(job):
                run_job(self._sweep, job.number, shown=False, further=[f"trainer.stop_at={stop}"])
            if not self._is_done(job, stop):
                raise KeyboardInterrupt  # A signal has stopped it.
        return run

    def _job(self, start: Start, overrides: Sequence[str]) -> SweepJob:
        plan, whole = self._sweep.plan(), merged(start.overrides, _QUIET, self._shared, overrides)
        for job in plan.jobs:
            if sorted(job.overrides) == sorted(whole) and job.directory == str(job.number):
                return job
        number, name = len(plan.jobs), " ".join(overrides) or "control"
        plan.jobs.append(SweepJob(number=number, directory=str(number), name=name, overrides=whole))
        self._sweep.write(plan)
        return plan.jobs[-1]

    def _gets_another_try(self, job: SweepJob, stop: int) -> bool:
        """One that failed in an earlier repair, perhaps only for a full disk."""
        has_failed = self._sweep.status(job) == "failed" and job.number not in self._launched
        return has_failed and self._sweep.run(job).state()["step"] < stop

    def _is_done(self, job: SweepJob, stop: int) -> bool:
        status, run = self._sweep.status(job), self._sweep.run(job)
        if status in ("interrupted", "killed"):
            return bool(run.state()["step"] > stop)
        if status == "stopped":
            return bool(run.config()["trainer"]["stop_at"] >= stop)
        return status != NOT_STARTED

    @contextmanager
    def _reporting(self, job: SweepJob) -> Iterator[None]:
        """Passes on a long job's progress."""
        done, log = threading.Event(), self._sweep.log_path(job)

        def report() -> None:
            while not done.wait(_SECONDS_BETWEEN_REPORTS):
                for line in _PROGRESS.findall(log.read_text(errors="replace"))[-1:]:
                    self._console.say(f"    {line}", "dim")

        threading.Thread(target=report, daemon=True).start()
        try:
            yield
        finally:
            done.set()


def first_stop(length: int, eval_every: int) -> int:
    """Where a trial is first judged: at an evaluation, after about a quarter of the run."""
    stop = eval_every * math.ceil(max(length / 4, 50) / eval_every - 0.2)
    return stop if 0 < stop <= 0.6 * length else TO_THE_END


def is_whole(run: RunDirectory) -> bool:
    """Whether it went from its first step to its end under its own settings, as a control does."""
    state = run.state()
    return state["status"] in ("finished", "diverged") and not state.get("parent", {}).get("step")


def begin_alike(run: RunDirectory, again: RunDirectory) -> bool:
    """They do not if the code or the data has been edited, or a resume has changed the rate."""
    if run.state().get("fingerprint") not in (None, again.state().get("fingerprint")):
        return False
    ours, theirs = (Curves(each.metrics_path).until(1) for each in (run, again))
    values = [[curves[tag].first for tag in _OF_THE_FIRST_STEP] for curves in (ours, theirs)]
    return bool(np.allclose(values[0], values[1], _ROUNDING, 0, equal_nan=True))
