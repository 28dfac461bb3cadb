"""Giving a spike or a non-finite value the examples that are to blame for it."""

from dataclasses import replace

from normscope.diagnosis.evidence import Evidence
from normscope.runs.examples import Blame
from normscope.runs.findings import NON_FINITE, Finding

_KINDS = ("loss_spike", "gradient_spike", NON_FINITE)


def with_examples(finding: Finding, evidence: Evidence) -> Finding:
    """The evidence gains a sentence. It holds nothing of the data, since it may go to W&B."""
    if finding.kind not in _KINDS or finding.whole_run:
        return finding
    blame = evidence.examples.behind(finding.step)
    if blame and blame.count:
        text = _of_some(blame, finding.step)
    elif finding.phase not in (None, "input", "loss"):
        return finding
    elif blame and blame.batch_size:
        text = f"{_scored_by(blame)}no example stands out in {_batch_of(blame, finding.step)}."
    elif blame and blame.weights_step is None:
        text = "All the training rows are finite."
    elif blame:
        text = (
            f"{_scored_by(blame)}no row stands out, and fit does not tell which were in the batch."
        )
    elif evidence.state.get("watched") and evidence.has_ended and finding.cause == "bad_example":
        text = "Its examples are not known: watch sees them only in a plain fit on arrays."
    else:
        return finding
    sentence = text[0].upper() + text[1:]
    examples = blame.examples if blame else []
    return replace(finding, evidence=f"{finding.evidence} {sentence}", examples=examples)


def _of_some(blame: Blame, step: int) -> str:
    verb = "stands" if blame.count == 1 else "stand"
    among = "the training rows"
    if blame.batch_size:
        among = f"the {blame.batch_size:,} examples in {_batch_of(blame, step)}"
    return f"{_scored_by(blame)}{blame.count:,} of {among} {verb} out."


def _scored_by(blame: Blame) -> str:
    if blame.weights_step is None:
        return ""
    weights = f"weights of step {blame.weights_step}" if blame.weights_step else "initial weights"
    return f"under the {weights}, "


def _batch_of(blame: Blame, step: int) -> str:
    return "its batch" if blame.step == step else f"the batch of step {blame.step}"
