"""What a finished search says: the changes, the command, and which findings it bears out."""

import shlex
from collections.abc import Iterator, Sequence

from normscope.loggers.console import command_line, short_path
from normscope.repairing.changes import Change, overrides_of
from normscope.repairing.code_lines import code_lines
from normscope.repairing.judge import Judge
from normscope.repairing.search import Search
from normscope.runs.directory import RunDirectory
from normscope.runs.findings import Finding, Verdict
from normscope.runs.repairs import Outcome, Repair, Tested


def conclude(
    repair: Repair, first: RunDirectory, findings: Sequence[Finding], search: Search, judge: Judge
) -> None:
    """Fills in the `repair`, which has its trials. `findings` are those of the `first` run."""
    best = search.best
    repair.changes = overrides_of(best.changes)
    repair.before = judge.value(judge.error(search.control))
    repair.after = judge.value(judge.error(best))
    if judge.score:
        repair.score, repair.higher_is_better = judge.score.label, judge.score.rises
    if findings:
        verdict = Verdict.of(findings)
        repair.findings = [_tested(each, search) for each in (verdict.primary, *verdict.others)]
    kept = {key for change in best.changes for key in change.keys}
    in_vain = [change for change in search.tried if not change.keys <= kept]
    repair.ruled_out = list(dict.fromkeys(map(_in_words, in_vain)))
    repair.notes += _remarks(search)
    if repair.changes:
        for trial in repair.trials:
            if trial.directory == best.run.path.name:
                trial.result = "kept"
            elif trial.result == "better" and {*repair.changes} < {*trial.changes}:
                trial.result = "unneeded"
        repair.best_run, repair.fork_step = best.run.path.name, best.start.step
        start = [f"fork={short_path(first.path)}", f"fork_step={repair.fork_step}"]
        repair.command = command_line("normscope", "train", *start, *repair.changes)
        repair.code = code_lines(repair.changes, first, best.run)
    repair.is_finished = True


def _tested(finding: Finding, search: Search) -> Tested:
    """By cause, since the general list may hold what a remedy meant."""
    advised = [{*remedy.overrides} for remedy in finding.remedies if remedy.overrides]

    def is_for_it(change: Change) -> bool:
        has_its_cause = change.cause == finding.cause != "unknown"
        return has_its_cause or any(remedy <= {*change.overrides} for remedy in advised)

    outcome: Outcome = "untested"
    sentence = "No setting can carry out its remedy."
    if kept := list(filter(is_for_it, search.best.changes)):
        outcome, sentence = "confirmed", f"It helped to set {shlex.join(overrides_of(kept))}."
    elif finding.cause in search.helpful - {"unknown"}:
        outcome, sentence = "confirmed", "Its remedy helped, but the kept changes do without it."
    elif tried := list(filter(is_for_it, search.tried)):
        attempts = " or by ".join(dict.fromkeys(shlex.join(each.overrides) for each in tried))
        outcome, sentence = "refuted", f"Nothing was gained by {attempts}."
    elif advised:
        sentence = "Its remedy was not tried."
    return Tested(kind=finding.kind, where=finding.where, outcome=outcome, sentence=sentence)


def _remarks(search: Search) -> Iterator[str]:
    for change in search.unchecked:
        yield f"No trial was left to see whether {shlex.join(change.overrides)} is needed."
    if search.proposer.has_nothing_to_gain:
        yield "The run has no finding, and next to nothing is left to gain on validation data."
    if step := search.best.start.step:
        yield f"The changes were tried from the checkpoint of step {step} on, not from the start."
    if search.best.changes:
        for finding in search.best.findings[:1]:
            yield f"With the changes, there is still a finding. {finding.message}"


def _in_words(change: Change) -> str:
    return f"{change.sentence.removesuffix('.')} ({shlex.join(change.overrides)})."
