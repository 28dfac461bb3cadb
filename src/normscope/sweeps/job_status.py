"""What a sweep prints: each job's ending as it comes, and a table of all at the close."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from normscope.diagnosis.curves import Curves
from normscope.errors import UserError
from normscope.loggers.console import Console, command_line, resume_command, short_path
from normscope.loggers.repair_text import next_command
from normscope.review.entries import best_monitored
from normscope.runs.directory import SUCCESSES
from normscope.runs.findings import stored_findings
from normscope.runs.repairs import stored_repair
from normscope.runs.sweep import NOT_STARTED, SweepDirectory, SweepJob

_ENDINGS = (*SUCCESSES, "diverged", "failed", "interrupted")


class StatusPrinter:
    def __init__(self, sweep: SweepDirectory) -> None:
        self._sweep, self._console = sweep, Console()
        # A job that is to be continued still shows its earlier ending, until run.json changes.
        self._expected: dict[int, tuple[SweepJob, Any]] = {}
        self._begun: set[int] = set()

    def expect(self, jobs: Sequence[SweepJob]) -> None:
        self._expected = {job.number: (job, self._stamp(job)) for job in jobs}

    def still_expected(self) -> list[SweepJob]:
        return [job for job, _ in self._expected.values()]

    @contextmanager
    def in_turn(self, number: int) -> Iterator[None]:
        """Frames the output of a job that runs in the foreground."""
        self._console.say(f"\nJob {number}: {self._expected[number][0].name}", "bold cyan")
        self._begun.add(number)
        yield
        self.print_changes()

    def print_changes(self) -> None:
        for job, stamp in list(self._expected.values()):
            if self._stamp(job) == stamp:
                continue
            if job.number not in self._begun:
                self._begun.add(job.number)
                output = short_path(self._sweep.log_path(job))
                self._console.say(f"Job {job.number} ({job.name}) started. Its output: {output}")
            status = self._sweep.status(job)
            if status in _ENDINGS and not self._sweep.run(job).is_being_written():
                del self._expected[job.number]
                text = f"Job {job.number} ({job.name}) {status}. {_note(self._sweep, job)}"
                self._console.say(text.strip(), "green" if status in SUCCESSES else "bold red")

    def _stamp(self, job: SweepJob) -> int | None:
        try:
            return (self._sweep.run(job).path / "run.json").stat().st_mtime_ns
        except OSError:
            return None


def print_summary(sweep: SweepDirectory, *, unasked_trials: bool = False) -> bool:
    """Prints the table, and returns whether every job finished or reached trainer.stop_at."""
    jobs, console = sweep.plan().jobs, Console()
    statuses = [sweep.status(job) for job in jobs]
    rows: list[list[str]] = [["job", "settings", "status", "step", "best validation", "note"]]
    for job, status in zip(jobs, statuses, strict=True):
        step = score = ""
        if status not in (NOT_STARTED, "unreadable"):
            run = sweep.run(job)
            step = str(run.state()["step"])
            best = best_monitored(run.config(), Curves(run.metrics_path))
            if best:
                score = f"{best.tag.removeprefix('eval/')} {best.text}"
        rows.append([str(job.number), job.name, status, step, score, _note(sweep, job)])
    console.table(rows)
    _print_commands(console, sweep, jobs)
    counts = ", ".join(f"{count} {status}" for status, count in Counter(statuses).items())
    all_finished = bool(jobs) and set(statuses) <= set(SUCCESSES) and not unasked_trials
    console.say(f"{len(jobs)} jobs: {counts}.", "bold green" if all_finished else "bold red")
    console.say(f"Sweep: {short_path(sweep.path)}")
    if set(statuses) - {NOT_STARTED}:
        page = sweep.path / "report.html"
        console.say(f"Compare: {command_line('normscope', 'report', sweep.path, '-o', page)}")
    if unasked_trials or set(statuses) - {*SUCCESSES, "diverged"}:
        console.say(f"Continue with: {resume_command(sweep.path)}")
    return all_finished


def _print_commands(console: Console, sweep: SweepDirectory, jobs: Sequence[SweepJob]) -> None:
    """Those that test the verdicts, or that use a repair."""
    for job in jobs:
        with suppress(UserError):
            run = sweep.run(job)
            if command := next_command(run, stored_findings(run), stored_repair(run)):
                console.say(f"Job {job.number}. {command.in_words}")


def _note(sweep: SweepDirectory, job: SweepJob) -> str:
    run = sweep.run(job)
    try:
        error = run.state().get("error")
        if error:
            return str(error).strip().partition("\n")[0]
    except UserError as error:
        return "" if sweep.status(job) == NOT_STARTED else str(error)
    findings = stored_findings(run)
    more = f", and {len(findings) - 1} more" if len(findings) > 1 else ""
    note = f"{findings[0].headline}{more}." if findings else ""
    repair = stored_repair(run)
    return f"{note} Repair: {repair.outcome(findings)}.".strip() if repair else note
