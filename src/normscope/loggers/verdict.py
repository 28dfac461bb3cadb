"""A run's findings on the console: one verdict, and nothing twice."""

from collections.abc import Sequence

from normscope.loggers.console import Console
from normscope.runs.findings import NON_FINITE, Finding, Verdict


class FindingsPrinter:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._told: dict[tuple[str, str, str], Finding] = {}

    def warnings(self, findings: Sequence[Finding]) -> None:
        """While a run goes on: each cause, once. Its effects wait for the verdict."""
        if findings:
            verdict = Verdict.of(findings)
            for finding in (verdict.primary, *verdict.others):
                if finding.kind == NON_FINITE or finding.cause not in self._told_causes():
                    self._tell(finding)

    def verdict(self, findings: Sequence[Finding]) -> None:
        """What was told during the run is not printed again."""
        for cause in sorted(self._told_causes() - {finding.cause for finding in findings}):
            told = next(finding for finding in self._told.values() if finding.cause == cause)
            self._console.say(
                f"The rest of the run did not bear out the warning about {told.where}."
            )
        if not findings:
            return
        primary, effects, others = Verdict.of(findings)
        above = " See above." if _key(primary) in self._told else ""
        self._console.say(f"Verdict: {primary.cause_in_words} ({primary.cause}).{above}", "bold")
        self._tell(primary)
        untold = [effect for effect in effects if _key(effect) not in self._told]
        if untold:
            self._console.say("  With the same cause:")
        for effect in untold:
            self._console.say(f"  - {effect.headline}. {effect.evidence}", "dim")
        for finding in others:
            self._tell(finding)

    def _tell(self, finding: Finding) -> None:
        if _key(finding) not in self._told:
            self._told[_key(finding)] = finding
            style = "bold red" if finding.kind == NON_FINITE else "bold yellow"
            self._console.say(finding.headline, style)
            self._console.say(f"  {finding.evidence}\n  {finding.advice}")

    def _told_causes(self) -> set[str]:
        return {finding.cause for finding in self._told.values()}


def _key(finding: Finding) -> tuple[str, str, str]:
    return finding.kind, finding.where, finding.cause
