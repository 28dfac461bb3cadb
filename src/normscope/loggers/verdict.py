"""A run's findings on the console: one verdict, and nothing twice."""

from collections.abc import Sequence

from normscope.loggers.console import Console, short_path
from normscope.loggers.repair_text import verdict_ending
from normscope.runs.directory import RunDirectory
from normscope.runs.examples import ranking_path, stored_examples
from normscope.runs.findings import NON_FINITE, Finding, Verdict
from normscope.runs.repairs import stored_repair

_SHOWN_EXAMPLES = 8


class FindingsPrinter:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._told: dict[tuple[str, str, str], Finding] = {}
        self._told_examples: list[list[str]] = []

    def warnings(self, findings: Sequence[Finding]) -> None:
        """While a run goes on: each cause, once. Its effects wait for the verdict."""
        if findings:
            verdict = Verdict.of(findings)
            for finding in (verdict.primary, *verdict.others):
                if finding.kind == NON_FINITE or finding.cause not in self._told_causes():
                    self._tell(finding)

    def verdict(self, run: RunDirectory, findings: Sequence[Finding]) -> None:
        """What was told during the run is not printed again."""
        for cause in sorted(self._told_causes() - {finding.cause for finding in findings}):
            told = next(finding for finding in self._told.values() if finding.cause == cause)
            self._console.say(
                f"The rest of the run did not bear out the warning about {told.where}."
            )
        if findings:
            self._tell_verdict(findings)
        for line in verdict_ending(run, findings, stored_repair(run)):
            self._console.say(line)

    def ranking(self, run: RunDirectory) -> None:
        ranking = stored_examples(run).ranking
        if ranking:
            style = "yellow" if ranking.likely_wrong else None
            self._console.say(f"{ranking.in_words} See {short_path(ranking_path(run))}", style)

    def _tell_verdict(self, findings: Sequence[Finding]) -> None:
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
        for finding in findings:
            self._tell_examples(finding, f"  {finding.headline} has these examples:")

    def _tell(self, finding: Finding) -> None:
        if _key(finding) not in self._told:
            self._told[_key(finding)] = finding
            style = "bold red" if finding.kind == NON_FINITE else "bold yellow"
            self._console.say(finding.headline, style)
            self._console.say(f"  {finding.evidence}")
            self._tell_examples(finding)
            self._console.say(f"  {finding.advice}")

    def _tell_examples(self, finding: Finding, heading: str | None = None) -> None:
        """Two findings may have the same, and one may get them only after it was told."""
        lines = [f"    {example.in_words}" for example in finding.examples]
        if lines and lines not in self._told_examples:
            self._told_examples.append(lines)
            more = ["    diagnosis.json has more."] if len(lines) > _SHOWN_EXAMPLES else []
            for line in filter(None, [heading, *lines[:_SHOWN_EXAMPLES], *more]):
                self._console.say(line)

    def _told_causes(self) -> set[str]:
        return {finding.cause for finding in self._told.values()}


def _key(finding: Finding) -> tuple[str, str, str]:
    return finding.kind, finding.where, finding.cause
