"""All findings of a run: the fault that ended it, and what the rules see in its history."""

import numpy as np

from normscope.review.curves import Curves
from normscope.review.rules import activations, gradients, losses, updates
from normscope.review.rules.evidence import Evidence
from normscope.runs.directory import RunDirectory
from normscope.runs.faults import fault_finding
from normscope.runs.findings import NON_FINITE, Finding

_RULES = (
    updates.large_updates,
    gradients.exploding_gradients,
    gradients.vanishing_gradients,
    gradients.dead_units,
    gradients.no_gradient,
    updates.stuck,
    activations.recurrent_growth,
    activations.depth_collapse,
    activations.embedding_collapse,
    losses.loss_spike,
    losses.overfitting,
)


def diagnose(run: RunDirectory, curves: Curves | None = None) -> list[Finding]:
    """A non-finite value comes first, and the others by their onset, so causes precede effects."""
    curves = curves or Curves(run.metrics_path)
    evidence = Evidence(curves, run.layer_order())
    fault = fault_finding(run) or _logged_fault(
        evidence, run.state()["status"], run.state()["step"]
    )
    return [*filter(None, [fault]), *history_findings(evidence)]


def history_findings(evidence: Evidence) -> list[Finding]:
    with np.errstate(all="ignore"):  # Zero over zero compares as false, which is right.
        found = [finding for rule in _RULES for finding in rule(evidence)]
    return sorted(found, key=lambda finding: finding.step)


def _logged_fault(evidence: Evidence, status: str, last_step: int) -> Finding | None:
    """For a run whose step could not be taken again: what its logs show of the divergence."""
    curves = evidence.curves
    steps, loss = curves["losses/total"]
    is_skipping = "optimizer/loss_scale" in curves  # Overflows are routine there.
    if status != "diverged" and (is_skipping or np.isfinite(loss[-1:]).all()):
        return None
    spoilt = curves.logged & ~np.isfinite(curves.values)
    trained = ("norms/", "losses/", "gradients/", "weights/")
    spoilt[:, [not tag.startswith(trained) for tag in curves.tags]] = False
    advice = "Lower the learning rate, or check that step's batch."
    if not spoilt.any():
        text = "The run diverged, but logged no value that shows where."
        return Finding(NON_FINITE, last_step, "an unknown place", text, advice)
    rows = np.flatnonzero(spoilt.any(axis=1))
    row = rows[-1] if is_skipping else rows[0]
    tags = [curves.tags[column] for column in np.flatnonzero(spoilt[row])]
    in_order = [
        *(("input", tag) for tag in tags if f"{tag}/".startswith("norms/input/")),
        *(("forward", f"norms/{name}") for name in evidence.activation_order),
        *(("forward", tag) for tag in tags if tag.startswith("norms/")),
        *(("loss", t) for t in sorted(tags, key="losses/total".__eq__) if t.startswith("losses/")),
        *(("backward", f"gradients/{name}") for name in reversed(evidence.variable_order)),
        *(("update", f"weights/{name}") for name in evidence.variable_order),
        *(("backward" if tag.startswith("gradients/") else "update", tag) for tag in tags),
    ]
    phase, tag = next(pair for pair in in_order if pair[1] in tags)
    before = steps[steps < curves.steps[row]][-1:]
    text = f"{tag} is the first logged value that is not finite."
    if len(before) and before[0] + 1 < curves.steps[row]:
        text += f" It may have begun at any step after {before[0]}."
    if phase == "input":
        advice = "Repair or remove the examples in that step's batch."
    where = tag if phase == "loss" else tag.partition("/")[2]
    return Finding(NON_FINITE, int(curves.steps[row]), where, text, advice, tag, phase)
