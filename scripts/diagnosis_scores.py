"""Scoring the diagnosis on the trained cases of the study."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from diagnosis_cases import Case

from normscope.review.curves import Curves
from normscope.review.diagnosis import diagnose, history_findings
from normscope.review.rules.evidence import Evidence
from normscope.runs.directory import RunDirectory
from normscope.runs.findings import NON_FINITE, Finding

# A planted fault takes 60 steps to grow, and the history has every 25th step.
_LATEST_ONSET = 100
_WITHOUT_ONSET = ("overfitting",)
_NAMED_BY_THEIR_OUTPUT = ("depth_collapse", "embedding_collapse")


class Verdict(NamedTuple):
    found: bool  # For a healthy run: that it raised an alarm.
    placed: bool
    findings: list[Finding]


def judge(case: Case, run: RunDirectory) -> Verdict:
    findings = diagnose(run)
    if case.kind == "healthy":  # Also what a user would have been told along the way.
        curves, order = Curves(run.metrics_path), run.layer_order()
        for step in curves["eval/losses/total"].steps:
            findings += history_findings(Evidence(curves.until(step), order))
        return Verdict(bool(findings), False, findings)
    if case.part == "non_finite":
        named = [(f.phase, f.step, f.where) for f in findings if f.kind == NON_FINITE]
        return Verdict(bool(named), named == [(case.kind, case.step, case.where)], findings)
    matching = [finding for finding in findings if finding.kind == case.kind]
    return Verdict(bool(matching), any(_is_placed(case, f) for f in matching), findings)


def _is_placed(case: Case, finding: Finding) -> bool:
    is_timely = case.kind in _WITHOUT_ONSET or 0 <= finding.step - case.step <= _LATEST_ONSET
    is_anywhere = not case.where or case.kind in _NAMED_BY_THEIR_OUTPUT
    return is_timely and (is_anywhere or f"{case.where}/".startswith(f"{finding.where}/"))


def print_scores(cases: Sequence[Case], folder: Path) -> None:
    verdicts: dict[tuple[str, str], list[Verdict]] = defaultdict(list)
    for case in cases:
        verdict = judge(case, RunDirectory(folder / case.name))
        verdicts[case.part, case.kind].append(verdict)
        if verdict.found if case.kind == "healthy" else not verdict.placed:
            planted = f"{case.where} from step {case.step} {' '.join(case.settings)}".strip()
            print(f"{case.part} {case.name}: {planted}")
            for message in dict.fromkeys(f"{f.headline}. {f.evidence}" for f in verdict.findings):
                print(f"    {message}")
    print("\n| Part | Kind | Runs | Found, or alarms | Also placed |\n|---|---|---|---|---|")
    for (part, kind), some in verdicts.items():
        found, placed = sum(v.found for v in some), sum(v.placed for v in some)
        print(
            f"| {part} | {kind} | {len(some)} | {found} | {'' if kind == 'healthy' else placed} |"
        )
