"""How a verdict ends wherever it is shown: with the command that tests it, or with the outcome."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from normscope.loggers.console import command_line, short_path
from normscope.runs.directory import RunDirectory
from normscope.runs.findings import Finding, Verdict
from normscope.runs.repairs import Repair

_ABSOLUTE_PATH = re.compile(r"""(^|[\s='"\[,:])/""")  # Or a URL, which may hold a login.


class Command(NamedTuple):
    purpose: str
    line: str

    @property
    def in_words(self) -> str:
        return f"{self.purpose}: {self.line}"


def verdict_ending(
    run: RunDirectory, findings: Sequence[Finding], repair: Repair | None, *, portable: bool = False
) -> list[str]:
    """Its lines. There are none if the run has neither a finding nor a repair."""
    lines = []
    if repair and findings:
        primary, _, others = Verdict.of(findings)
        for finding in (primary, *others):
            tested = repair.tested(finding)
            subject = "The verdict" if finding is primary else finding.headline
            lines.append(f"{subject} is {tested.outcome}. {tested.sentence}")
    lines += repair_result(repair) if repair else []
    command = next_command(run, findings, repair, portable=portable)
    return [*lines, command.in_words] if command else lines


def repair_result(repair: Repair) -> list[str]:
    """The changes and the scores, a line each."""
    if not repair.changes:
        count = len(repair.trials)
        found = f"The repair found no change that helps, in {count} trial{'s' * (count != 1)}."
        kept = [] if repair.before is None else [f"{repair.score} stays at {repair.before:.4g}."]
        return [found, *kept]
    before, after = ("diverged" if v is None else f"{v:.4g}" for v in (repair.before, repair.after))
    return [
        f"Repaired by: {' '.join(repair.changes)}",
        f"{repair.score}: {before} before, {after} after.",
    ]


def next_command(
    run: RunDirectory, findings: Sequence[Finding], repair: Repair | None, *, portable: bool = False
) -> Command | None:
    """A `portable` one names no place on this machine, for a text that may be passed on."""
    if not (repair.changes if repair else findings):
        return None
    place, where = short_path(run.path), ""
    if portable and (Path(place).is_absolute() or Path.cwd() == Path(run.path.anchor)):
        place, where = run.path.name, ", in the folder that holds the run"

    def line(*arguments: str) -> str:
        if portable:
            return shlex.join(["normscope", *arguments])
        return command_line("normscope", *arguments)

    if repair is None:
        if run.state().get("watched"):
            purpose = "Test the verdict, with a function `make` that returns the compiled model"
            return Command(purpose, "normscope.repair(make, x, y, ...)")
        return Command(f"Test the verdict{where}", line("repair", place))
    if repair.command and not (portable and _ABSOLUTE_PATH.search(repair.command)):
        return Command("Train with the changes", repair.command)
    fork = line("train", f"fork={place}", f"fork_step={repair.fork_step}", *repair.changes)
    return Command(f"Train with the changes{where}", fork)
