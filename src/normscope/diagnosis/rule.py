"""What a rule is, and how it words a finding. docs/diagnosis.md says how to add one."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from normscope.diagnosis.evidence import Evidence
from normscope.runs.findings import Cause, Finding, Remedy

Check = Callable[[Evidence], Iterable[Finding]]


@dataclass(frozen=True)
class Rule:
    check: Check
    kinds: tuple[str, ...]  # Of the findings that it gives.
    reads: tuple[str, ...]  # Tags and collections. It is shown no other curve.

    def __call__(self, evidence: Evidence) -> list[Finding]:
        findings = list(self.check(replace(evidence, curves=evidence.curves.only(self.reads))))
        undeclared = [found.kind for found in findings if found.kind not in self.kinds]
        if undeclared:
            raise ValueError(f"A rule that declares {self.kinds} gave the kind {undeclared[0]}.")
        return findings


def rule(*kinds: str, reads: Sequence[str] = ()) -> Callable[[Check], Rule]:
    return lambda check: Rule(check, kinds, tuple(reads))


def finding(
    kind: str, cause: Cause, step: int, where: str, text: str, tag: str | None, *fixes: Remedy | str
) -> Finding:
    """The best of `fixes` comes first. A string is a remedy that has no overrides."""
    remedies = [Remedy(fix) if isinstance(fix, str) else fix for fix in fixes]
    return Finding(kind, step, where, text, "", tag, cause=cause).with_remedies(remedies)


def and_others(names: Sequence[str], place: str) -> str:
    """A sentence about the layers that share the trouble of `place`, if any do."""
    others = [name for name in names if name != place]
    if not others:
        return ""
    if len(others) == 1:
        return f" The same holds for {others[0]}."
    return f" The same holds for {len(others)} more layers, from {others[0]} to {others[-1]}."
