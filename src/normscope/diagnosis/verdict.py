"""All findings of a run, with one verdict: what the rules see, and which of it to act on."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from normscope.diagnosis.curves import Curves
from normscope.diagnosis.evidence import Evidence
from normscope.diagnosis.examples import with_examples
from normscope.diagnosis.outcome import Outcome
from normscope.diagnosis.rule import Rule
from normscope.diagnosis.rules import (
    activations,
    balance,
    data,
    examples,
    gradients,
    learning,
    losses,
    non_finite,
    outputs,
    spikes,
    updates,
    weights,
)
from normscope.runs import tags
from normscope.runs.directory import RunDirectory
from normscope.runs.examples import stored_examples
from normscope.runs.faults import fault_finding
from normscope.runs.findings import Finding
from normscope.runs.task import stored_task

# A rule comes before those whose findings its own could explain.
_MISTAKES = (  # Seen in the setup itself, so no other finding explains them.
    outputs.rejected_label,
    updates.negative_rate,
    outputs.mismatches,
    outputs.one_label,
    outputs.softmax_in_the_loss_too,
    weights.dropped_outputs,
    data.leakage,
    data.vocabulary_mismatch,
    examples.dominant_examples,
    data.input_scale,
    data.target_scale,
    weights.identical_units,
    weights.initial_scale,
    data.data_order,
    data.preprocessing_mismatch,
)
_CAUSES = (
    losses.unbounded_loss,
    activations.sharp_attention_at_the_start,
    activations.hidden_softmax,
    spikes.outlying_batch,
    spikes.gradient_spike,
    weights.shrinking_weights,
    updates.noisy_steps,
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
_SYMPTOMS = (  # Of no matter in a run that has learnt its task.
    activations.recurrent_growth,
    gradients.dead_units,
    gradients.no_gradient,
    gradients.exploding_gradients,
    gradients.vanishing_gradients,
    updates.stuck,
    learning.slow_learning,
    spikes.loss_spike,
    learning.unfinished,
    learning.no_learning,
)
RULES = (non_finite.logged_fault, *_MISTAKES, *_CAUSES, *_SYMPTOMS)
# A phase that another follows need not have got anywhere.
_ONLY_IN_LAST_PHASE = (
    learning.slow_learning,
    learning.unfinished,
    learning.no_learning,
    weights.untrained_layers,
    activations.stale_statistics,
)
_MISLED_BY_PRUNING = (
    weights.shrinking_weights,
    gradients.dead_units,
    gradients.no_gradient,
    gradients.vanishing_gradients,
)
_MOST_PHASES = 8


def diagnose(
    run: RunDirectory,
    curves: Curves | None = None,
    *,
    has_ended: bool | None = None,
    fault: Finding | None = None,
    until: int | None = None,
) -> list[Finding]:
    """The primary finding comes first, and is the non-finite value if there is one.

    Until a run has ended, it is not blamed for what it has yet to learn. One that was killed,
    interrupted or stopped on its way has not ended. `fault` stands in for the one that the run has
    kept. With `until`, the run is taken as it stood when it had stopped at that step.
    """
    with np.errstate(all="ignore"):  # Zero over zero compares as false, which is right.
        whole = read_evidence(run, curves, has_ended)
        if whole.state.get("model_unseen"):
            return []  # Its weights stand still, but nothing is wrong with it.
        if until is None:
            fault = fault or fault_finding(run) or next(iter(non_finite.logged_fault(whole)), None)
        else:
            whole = replace(whole.between(0, until), examples=whole.examples.until(until))
        *earlier, last = _phases(whole)
        findings = _findings_of(last, fault)
        for phase in reversed(earlier):
            findings += _from_earlier_phase(phase, findings)
    findings = [with_examples(finding, whole) for finding in findings]
    return [replace(finding, primary=not index) for index, finding in enumerate(findings)]


def read_evidence(
    run: RunDirectory, curves: Curves | None = None, has_ended: bool | None = None
) -> Evidence:
    curves, task, order = curves or Curves(run.metrics_path), stored_task(run), run.layer_order()
    return Evidence(
        curves,
        Outcome(curves, task),
        task,
        order.get("variables", ()),
        order.get("activations", ()),
        run.config(),
        run.state(),
        run.has_ended() if has_ended is None else has_ended,
        stored_examples(run),
    )


def _findings_of(
    evidence: Evidence, fault: Finding | None, skipped: tuple[Rule, ...] = ()
) -> list[Finding]:
    """The first is the one to act on. Its effects take its cause, and give no other advice."""
    if not len(evidence.curves.steps):
        return [non_finite.advised(fault, evidence)] if fault else outputs.rejected_label(evidence)
    mistakes = _apply(_MISTAKES, evidence)
    if weights.is_pruned(evidence):
        skipped += _MISLED_BY_PRUNING
    symptoms = () if evidence.outcome.has_learnt else _SYMPTOMS
    others = _apply([rule for rule in (*_CAUSES, *symptoms) if rule not in skipped], evidence)
    if fault:
        primary = non_finite.explained(fault, [*mistakes, *others], evidence)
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
            effects.append(replace(finding, cause=primary.cause, advice=advice, remedies=[]))
    return [primary, *same, *effects, *(finding for finding in mistakes if finding not in same)]


def _from_earlier_phase(phase: Evidence, later: list[Finding]) -> list[Finding]:
    known = {(finding.kind, finding.where) for finding in later}
    found = [
        finding
        for finding in _findings_of(phase, None, skipped=_ONLY_IN_LAST_PHASE)
        if (finding.kind, finding.where) not in known
    ]
    if not later:
        return found
    # Its advice was for other settings, and could contradict that for the present ones.
    advice = f"This was before step {phase.curves.steps[-1] + 1}, when other layers were trained."
    return [replace(finding, advice=advice, remedies=[]) for finding in found]


def _apply(rules: Iterable[Rule], evidence: Evidence) -> list[Finding]:
    return [finding for rule in rules for finding in rule(evidence)]


def _phases(evidence: Evidence) -> list[Evidence]:
    """A run's stretches with the same trainable variables, such as two fits."""
    curves = evidence.curves
    logged = curves.logged[:, [tag.startswith(f"{tags.WEIGHTS}/") for tag in curves.tags]]
    rows = np.flatnonzero(logged.any(axis=1))
    changes = np.flatnonzero((logged[rows[1:]] != logged[rows[:-1]]).any(axis=1))
    if not 0 < len(changes) < _MOST_PHASES:
        return [evidence]
    starts = [0, *curves.steps[rows[changes + 1]].tolist()]
    ends = [*(start - 1 for start in starts[1:]), int(curves.steps[-1])]
    return [evidence.between(start, end) for start, end in zip(starts, ends, strict=True)]
