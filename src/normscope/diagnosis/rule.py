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
        return [replace(f, step=evidence.first_step) if f.whole_run else f for f in findings]


def rule(*kinds: str, reads: Sequence[str] = ()) -> Callable[[Check], Rule]:
    return lambda check: Rule(check, kinds, tuple(reads))


def finding(
    kind: str,
    cause: Cause,
    step: int | None,
    where: str,
    text: str,
    tag: str | None,
    *fixes: Remedy | str,
) -> Finding:
    """`step` is None for what concerns the whole run.

    The best of `fixes` comes first. A string is a remedy that has no overrides.
    """
    remedies = [Remedy(fix) if isinstance(fix, str) else fix for fix in fixes]
    found = Finding(kind, step or 0, where, text, "", tag, cause=cause, whole_run=step is None)
    return found.with_remedies(remedies)
