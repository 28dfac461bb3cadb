"""What W&B is told of a run's findings and its repair: no example's name, and no code."""

import shlex
from collections.abc import Sequence
from typing import Any

from normscope.config.fields import as_list
from normscope.config.overrides import key_of, parse_override
from normscope.loggers.repair_text import next_command, verdict_ending
from normscope.loggers.wandb_client import examples_counted
from normscope.runs.directory import RunDirectory
from normscope.runs.findings import Finding
from normscope.runs.repairs import Repair, repair_files

FINDINGS_TABLE = "diagnosis/findings"
COLUMNS = ("kind", "step", "where", "message", "cause", "primary", "outcome", "trials")
_REPAIR_KEYS = ("outcome", "repair/changes", "repair/score", "repair/before", "repair/after")


def verdict_summary(
    run: RunDirectory, findings: Sequence[Finding], repair: Repair | None
) -> dict[str, Any]:
    if repair:  # Its own command repeats the user's command line.
        repair = repair.model_copy(update={"command": None})
    ending = verdict_ending(run, findings, repair, portable=True)
    command = next_command(run, findings, repair, portable=True)
    summary: dict[str, Any] = {
        "findings": len(findings),
        "cause": findings[0].cause if findings else None,
        "verdict": findings[0].cause_in_words if findings else "no findings",
        "diagnosis": "\n".join([*(finding.message for finding in findings), *ending]),
        "command": command.line if command else None,
    }
    if repair:
        changes = " ".join(repair.changes)
        values = repair.outcome(findings), changes, repair.score, repair.before, repair.after
        summary |= zip(_REPAIR_KEYS, values, strict=True)
    elif repair_files(run):  # The run has gone on since.
        summary |= dict.fromkeys(_REPAIR_KEYS)
    return {key: _without_names(value, findings, repair) for key, value in summary.items()}


def findings_rows(findings: Sequence[Finding], repair: Repair | None) -> list[list[Any]]:
    rows = []
    for f in findings:
        tested = repair.tested(f) if repair else None
        row = [f.kind, f.step, f.where, f.message, f.cause, f.primary]
        row += [tested.outcome, tested.sentence] if tested else ["", ""]
        rows.append([_without_names(cell, findings, repair) for cell in row])
    return rows


def _without_names(value: Any, findings: Sequence[Finding], repair: Repair | None) -> Any:
    """A text in which each override that leaves examples out says only how many."""
    if not isinstance(value, str):
        return value
    overrides = {o for finding in findings for remedy in finding.remedies for o in remedy.overrides}
    if repair:
        overrides.update(repair.changes, *(trial.changes for trial in repair.trials))
    for override in overrides:
        if key_of(override) == "trainer.leave_out":
            names = as_list(parse_override(override).value())
            counted = f"trainer.leave_out={examples_counted(names)}"
            value = value.replace(shlex.quote(override), shlex.quote(counted))
            value = value.replace(override, counted)
    return value
