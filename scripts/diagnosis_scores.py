"""Scoring the diagnosis on the trained runs of the study."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from corpus.program import Program, is_harmful
from diagnosis_cases import Case

from normscope.diagnosis.curves import Curves
from normscope.diagnosis.verdict import diagnose
from normscope.runs.directory import RunDirectory
from normscope.runs.findings import NON_FINITE, Finding

_LOOKS = 8  # At a healthy run while it is still going.


def alarms(run: RunDirectory) -> list[Finding]:
    """At the end of a run, and what its user would have been told along the way."""
    curves, findings = Curves(run.metrics_path), diagnose(run)
    for step in curves.steps[:: max(len(curves.steps) // _LOOKS, 1)]:
        findings += diagnose(run, curves.until(step), has_ended=False)
    return findings


def print_corpus_scores(part: str, programs: Sequence[Program], folder: Path) -> None:
    """A bug that did no harm on this machine is left out, and its twin still counts."""
    counts: Counter[str] = Counter()
    for program in programs:
        found = alarms(RunDirectory(program.directory(folder, buggy=False)))
        counts.update(healthy=1, alarmed=bool(found))
        if found:
            _print_miss(f"False alarm: {program.name}", found)
        if not program.cause:
            continue
        if not is_harmful(program.result(folder) or {}):
            print(f"Left out, since it did no harm: {program.name}")
            continue
        found = diagnose(RunDirectory(program.directory(folder, buggy=True)))
        is_right = any(finding.primary and finding.cause == program.cause for finding in found)
        counts.update(bugs=1, flagged=bool(found), right=is_right)
        if not is_right:
            _print_miss(f"Not named: {program.name}, whose cause is {program.cause}", found)
    print(
        f"\n{part}: of {counts['bugs']} bugs, {counts['flagged']} were flagged and "
        f"{counts['right']} got the true primary cause. Of {counts['healthy']} healthy runs, "
        f"{counts['alarmed']} got a finding.\n"
    )


def print_placements(cases: Sequence[Case], folder: Path) -> None:
    placed = 0
    for case in cases:
        found = diagnose(RunDirectory(folder / case.name))
        named = [(f.phase, f.step, f.where) for f in found if f.kind == NON_FINITE]
        if named == [(case.phase, case.step, case.where)]:
            placed += 1
        else:
            _print_miss(f"Not placed: {case.name}, in {case.where} at step {case.step}", found)
    print(f"non_finite: of {len(cases)} faults, {placed} were placed by phase, step and layer.")


def _print_miss(title: str, findings: Sequence[Finding]) -> None:
    print(title)
    by_kind = {finding.kind: finding for finding in reversed(findings)}
    for finding in reversed(by_kind.values()):
        print(f"    {finding.cause}: {finding.headline}. {finding.evidence}")
