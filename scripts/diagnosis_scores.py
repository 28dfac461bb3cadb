"""Scores the diagnosis on the stored logs of the corpus. It trains nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from corpus.program import REFUSED, WAYS, is_harmful
from diagnosis_cases import Case
from diagnosis_logs import Results, findings_along_the_way, stored_parts, unpack

from normscope.diagnosis.verdict import diagnose
from normscope.runs.directory import RunDirectory
from normscope.runs.findings import NON_FINITE, Finding


@dataclass
class Scores:
    bugs: int = 0
    flagged: int = 0  # Bugs with any finding.
    refused: int = 0  # By `train`, before the first step. They are not among the `bugs`.
    healthy: int = 0
    # By program, with the findings that it got.
    not_named: dict[str, list[Finding]] = field(default_factory=dict)
    false_alarms: dict[str, list[Finding]] = field(default_factory=dict)

    @property
    def named(self) -> int:
        """Bugs whose primary finding has the true cause."""
        return self.bugs - len(self.not_named)

    def __add__(self, other: "Scores") -> "Scores":
        return Scores(
            bugs=self.bugs + other.bugs,
            flagged=self.flagged + other.flagged,
            refused=self.refused + other.refused,
            healthy=self.healthy + other.healthy,
            not_named=self.not_named | other.not_named,
            false_alarms=self.false_alarms | other.false_alarms,
        )

    def __str__(self) -> str:
        refused = f" {self.refused} more were refused." if self.refused else ""
        return (
            f"of {self.bugs} bugs, {self.flagged} were flagged and {self.named} got the true "
            f"primary cause.{refused} Of {self.healthy} healthy runs, {len(self.false_alarms)} got "
            "a finding."
        )


def score(results: Results, folder: Path) -> Scores:
    """A bug that did no harm is left out, and its twin still counts."""
    scores = Scores()
    for name, result in results.items():
        scores.healthy += 1
        found = findings_along_the_way(RunDirectory(folder / f"{name}.healthy"))
        if found:
            scores.false_alarms[name] = found
        scores.refused += result.get("bug") == REFUSED
        if result["cause"] and is_harmful(result):
            found = diagnose(RunDirectory(folder / f"{name}.bug"))
            scores.bugs += 1
            scores.flagged += bool(found)
            if not found or found[0].cause != result["cause"]:
                scores.not_named[name] = found
    return scores


def print_corpus_scores(part: str, results: Results, folder: Path) -> None:
    by_way = {w: score({n: r for n, r in results.items() if r["way"] == w}, folder) for w in WAYS}
    scores = sum(by_way.values(), Scores())
    for name, result in results.items():
        if result["cause"] and not is_harmful(result):
            reason = "train refused it" if result["bug"] == REFUSED else "it did no harm"
            print(f"Left out, since {reason}: {name}")
    for name, found in scores.false_alarms.items():
        _print_miss(f"False alarm: {name}", found)
    for name, found in scores.not_named.items():
        _print_miss(f"Not named: {name}, whose cause is {results[name]['cause']}", found)
    print()
    for way, of_the_way in by_way.items():
        print(f"{part}, under {way}: {of_the_way}")
    print(f"{part}: {scores}\n")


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
