"""Scores the diagnosis on the stored logs of the corpus. It trains nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from corpus.program import is_harmful
from diagnosis_cases import Case
from diagnosis_logs import Results, findings_along_the_way, stored_parts, unpack

from normscope.diagnosis.verdict import diagnose
from normscope.runs.directory import RunDirectory
from normscope.runs.findings import NON_FINITE, Finding


@dataclass
class Scores:
    bugs: int = 0
    flagged: int = 0  # Bugs with any finding.
    healthy: int = 0
    # By program, with the findings that it got.
    not_named: dict[str, list[Finding]] = field(default_factory=dict)
    false_alarms: dict[str, list[Finding]] = field(default_factory=dict)

    @property
    def named(self) -> int:
        """Bugs whose primary finding has the true cause."""
        return self.bugs - len(self.not_named)


def score(results: Results, folder: Path) -> Scores:
    """A bug that did no harm is left out, and its twin still counts."""
    scores = Scores()
    for name, result in results.items():
        scores.healthy += 1
        found = findings_along_the_way(RunDirectory(folder / f"{name}.healthy"))
        if found:
            scores.false_alarms[name] = found
        if result["cause"] and is_harmful(result):
            found = diagnose(RunDirectory(folder / f"{name}.bug"))
            scores.bugs += 1
            scores.flagged += bool(found)
            if not found or found[0].cause != result["cause"]:
                scores.not_named[name] = found
    return scores


def print_corpus_scores(part: str, results: Results, folder: Path) -> None:
    scores = score(results, folder)
    for name, result in results.items():
        if result["cause"] and not is_harmful(result):
            print(f"Left out, since it did no harm: {name}")
    for name, found in scores.false_alarms.items():
        _print_miss(f"False alarm: {name}", found)
    for name, found in scores.not_named.items():
        _print_miss(f"Not named: {name}, whose cause is {results[name]['cause']}", found)
    print(
        f"\n{part}: of {scores.bugs} bugs, {scores.flagged} were flagged and {scores.named} got "
        f"the true primary cause. Of {scores.healthy} healthy runs, {len(scores.false_alarms)} "
        "got a finding.\n"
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


def main() -> None:
    for part in stored_parts():
        with TemporaryDirectory() as folder:
            print_corpus_scores(part, unpack(part, Path(folder)), Path(folder))


if __name__ == "__main__":
    main()
