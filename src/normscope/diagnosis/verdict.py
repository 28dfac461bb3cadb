"""All findings of a run, with one verdict: what the rules see, and which of it to act on."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from normscope.diagnosis.curves import Curves
from normscope.diagnosis.evidence import Evidence
from normscope.diagnosis.rules import (
    activations,
    balance,
    data,
    gradients,
    learning,
    losses,
    non_finite,
    outputs,
    updates,
    weights,
)
from normscope.runs.directory import RunDirectory
from normscope.runs.faults import fault_finding
from normscope.runs.findings import Finding
from normscope.runs.task import stored_task

Rule = Callable[[Evidence], Iterable[Finding]]

# A rule comes before those whose findings its own could explain.
_MISTAKES: tuple[Rule, ...] = (  # Seen in the setup itself, so no other finding explains them.
    outputs.rejected_label,
    outputs.mismatches,
    outputs.one_label,
    outputs.softmax_in_the_loss_too,
    data.leakage,
    data.input_scale,
    data.target_scale,
    weights.identical_units,
    weights.initial_scale,
    data.data_order,
    data.preprocessing_mismatch,
)
_CAUSES: tuple[Rule, ...] = (
    losses.unbounded_loss,
    activations.sharp_attention_at_the_start,
    activations.hidden_softmax,
    gradients.gradient_spike,
    weights.shrinking_weights,
    updates.large_updates,
    losses.rising_loss,
    activations.dead_output,
    weights.heavy_dropout,
    weights.untrained_layers,
    balance.one_player_wins,
    balance.vanished_term,
    balance.starved_head,
    balance.depth_collapse,
    activations.stale_statistics,
    activations.sharp_attention,
    activations.saturation,
    balance.embedding_collapse,
    activations.no_activation,
    data.unrelated_labels,
    losses.overfitting,
)
_SYMPTOMS: tuple[Rule, ...] = (  # Of no matter in a run that has learnt its task.
    activations.recurrent_growth,
    gradients.dead_units,
    gradients.no_gradient,
    gradients.exploding_gradients,
    gradients.vanishing_gradients,
    updates.stuck,
    learning.slow_learning,
    losses.loss_spike,
    learning.no_learning,
)
# A phase that another follows need not have got anywhere.
_OF_THE_END = (
    learning.slow_learning,
    learning.no_learning,
    weights.untrained_layers,
    activations.stale_statistics,
)
_MOST_PHASES = 8


def diagnose(
    run: RunDirectory,
    curves: Curves | None = None,
    *,
    has_ended: bool | None = None,
    fault: Finding | None = None,
) -> list[Finding]:
    """The primary finding comes first, and is the non-finite value if there is one.

    Until a run has ended, it is not blamed for what it has yet to learn. `fault` stands in for
    the one that the run has kept.
    """
    curves = curves or Curves(run.metrics_path)
    has_ended = run.status() != "running" if has_ended is None else has_ended
    whole = Evidence(
        curves, run.layer_order(), stored_task(run), run.config(), run.state(), has_ended
    )
    *earlier, last = _phases(whole)
    with np.errstate(all="ignore"):  # Zero over zero compares as false, which is right.
        fault = fault or fault_finding(run) or non_finite.logged_fault(whole)
        findings = _findings_of(last, fault)
        for phase in reversed(earlier):
            findings += _from_earlier_phase(phase, findings)
    return [replace(finding, primary=not index) for index, finding in enumerate(findings)]


def _findings_of(
    evidence: Evidence, fault: Finding | None, skipped: tuple[Rule, ...] = ()
) -> list[Finding]:
    """The first is the one to act on. Its effects take its cause, and give no other advice."""
    if not len(evidence.curves.steps):
        return [fault] if fault else list(outputs.rejected_label(evidence))
    mistakes = _apply(_MISTAKES, evidence)
    symptoms = () if evidence.outcome.has_learnt else _SYMPTOMS
    others = _apply([rule for rule in (*_CAUSES, *symptoms) if rule not in skipped], evidence)
    if fault:
        primary = _explained(fault, [*mistakes, *others], evidence)
    elif mistakes or others:
        primary = (mistakes or others).pop(0)
    else:
        return []
    same = [finding for finding in mistakes if finding.cause == primary.cause]
    advice = f"This may well follow from the trouble in {primary.where}, so mend that first."
    seen = {(primary.kind, primary.where)}
    effects = []
    for finding in sorted(others, key=lambda finding: finding.step):
        if (finding.kind, finding.where) not in seen:
            seen.add((finding.kind, finding.where))
            effects.append(replace(finding, cause=primary.cause, advice=advice))
    return [primary, *same, *effects, *(finding for finding in mistakes if finding not in same)]


def _explained(fault: Finding, findings: list[Finding], evidence: Evidence) -> Finding:
    """A non-finite value, with the cause and the advice of what led up to it."""
    cause = non_finite.cause_of(fault, evidence)
    if fault.cause != "unknown":  # Taking the step again has settled it.
        cause = fault.cause
    leads: tuple[str, ...] = ()
    if cause == "learning_rate_high":
        leads = ("labels", "loss_function", "input_scale", "target_scale", "initialization")
        leads += ("final_activation", "bad_example")
    elif cause == "numerics" and fault.phase in ("forward", "loss"):
        leads = ("labels", "final_activation", "input_scale", "initialization")
    for finding in findings:
        if finding.cause in leads and finding.step <= fault.step:
            return replace(fault, cause=finding.cause, advice=finding.advice)
    if cause == "learning_rate_high":
        return replace(fault, cause=cause, advice=f"{evidence.change_rate('Lower')}.")
    return replace(fault, cause=cause)


def _from_earlier_phase(phase: Evidence, later: list[Finding]) -> list[Finding]:
    known = {(finding.kind, finding.where) for finding in later}
    found = [
        finding
        for finding in _findings_of(phase, None, skipped=_OF_THE_END)
        if (finding.kind, finding.where) not in known
    ]
    if not later:
        return found
    # Its advice was for other settings, and could contradict that for the present ones.
    advice = f"This was before step {phase.curves.steps[-1] + 1}, when other layers were trained."
    return [replace(finding, advice=advice) for finding in found]


def _apply(rules: Iterable[Rule], evidence: Evidence) -> list[Finding]:
    return [finding for rule in rules for finding in rule(evidence)]


def _phases(evidence: Evidence) -> list[Evidence]:
    """A run's stretches with the same trainable variables, such as two fits."""
    curves = evidence.curves
    logged = curves.logged[:, [tag.startswith("weights/") for tag in curves.tags]]
    rows = np.flatnonzero(logged.any(axis=1))
    changes = np.flatnonzero((logged[rows[1:]] != logged[rows[:-1]]).any(axis=1))
    if not 0 < len(changes) < _MOST_PHASES:
        return [evidence]
    starts = [0, *curves.steps[rows[changes + 1]].tolist()]
    ends = [start - 1 for start in starts[1:]]
    earlier = [
        replace(evidence, curves=curves.until(end, since=start), has_ended=True)
        for start, end in zip(starts, ends, strict=False)
    ]
    return [*earlier, replace(evidence, curves=curves.until(curves.steps[-1], since=starts[-1]))]
