"""Placing a non-finite value from a run's logs, and telling an overflow from a fault."""

import numpy as np

from normscope.diagnosis.evidence import Evidence
from normscope.runs.findings import NON_FINITE, NON_FINITE_ADVICE, Cause, Finding

_GROWN = 1e3  # Times the first value.
_PLACED = "backward_fault/"
_TARGETS = "non_finite_targets/"


def logged_fault(evidence: Evidence) -> Finding | None:
    """For a run whose step could not be taken again: what its logs show of the divergence."""
    curves = evidence.curves
    steps, loss = curves["losses/total"]
    is_skipping = "optimizer/loss_scale" in curves  # Overflows are routine there.
    if evidence.state["status"] != "diverged" and (is_skipping or np.isfinite(loss[-1:]).all()):
        return None
    spoilt = curves.logged & ~np.isfinite(curves.values)
    trained = ("norms/", "losses/", "gradients/", "weights/")
    spoilt[:, [not tag.startswith(trained) for tag in curves.tags]] = False
    if not spoilt.any():
        text = "The run diverged, but logged no value that shows where."
        advice = f"{evidence.change_rate('Lower')}, or check that step's batch."
        return Finding(NON_FINITE, evidence.state["step"], "an unknown place", text, advice)
    rows = np.flatnonzero(spoilt.any(axis=1))
    # A mask may be -inf for a whole healthy run, so the search starts from the loss or a weight.
    vital = [tag.startswith(("losses/total", "gradients/", "weights/")) for tag in curves.tags]
    fatal = np.flatnonzero(spoilt[:, vital].any(axis=1))
    row = rows[-1] if is_skipping else (fatal if len(fatal) else rows)[0]
    is_new = spoilt[row] & ~spoilt[: 0 if is_skipping else row].any(axis=0)
    tags = [curves.tags[column] for column in np.flatnonzero(is_new)]
    logged = [curves.tags[column] for column in np.flatnonzero(curves.logged[row])]
    phase, tag = _first_in_the_step(evidence, tags, logged)
    step, where = int(curves.steps[row]), tag if phase == "loss" else tag.partition("/")[2]
    text = f"{tag} is the first logged value that is not finite."
    if tag.startswith(_PLACED):
        text = "The loss is finite, but this code turns a finite gradient into one that is not."
        where, tag = where.removeprefix("the "), "gradients/global"
    elif tag.startswith(_TARGETS):
        where, text = "targets", f"The targets of {where} are not finite."
        tag = "losses/total"
    before = steps[steps < step][-1:]
    if len(before) and before[0] + 1 < step:
        text += f" It may have begun at any step after {before[0]}."
    return Finding(NON_FINITE, step, where, text, NON_FINITE_ADVICE[phase], tag, phase)


def cause_of(fault: Finding, evidence: Evidence) -> Cause:
    """Apart from what other findings may explain."""
    if fault.phase == "input":
        return "bad_example"
    if _had_grown(evidence, fault.step):
        return "learning_rate_high"
    return "numerics" if fault.phase else "unknown"


def _first_in_the_step(evidence: Evidence, tags: list[str], logged: list[str]) -> tuple[str, str]:
    losses = [tag for tag in tags if tag.startswith("losses/")]
    in_order = [
        *(("input", tag) for tag in tags if "/input/" in f"{tag}/" and tag.startswith("norms/")),
        *(("input", tag) for tag in logged if tag.startswith(_TARGETS) and losses),
        *(("forward", f"norms/{name}") for name in evidence.activation_order),
        *(("forward", tag) for tag in tags if tag.startswith("norms/")),
        *(("loss", tag) for tag in sorted(losses, key="losses/total".__eq__)),
        *(("backward", tag) for tag in logged if tag.startswith(_PLACED)),
        *(("backward", f"gradients/{name}") for name in reversed(evidence.variable_order)),
        *(("update", f"weights/{name}") for name in evidence.variable_order),
        *(("backward" if tag.startswith("gradients/") else "update", tag) for tag in tags),
    ]
    known = {*tags, *(tag for tag in logged if tag.startswith((_PLACED, _TARGETS)))}
    return next(pair for pair in in_order if pair[1] in known)


def _had_grown(evidence: Evidence, step: int) -> bool:
    """An overflow announces itself. A root or a logarithm at zero strikes a calm run."""
    curves = evidence.curves.until(step)
    for tags in (("losses/total", "losses_max/total"), ("weights/global",)):
        values = np.abs(np.concatenate([curves[tag].values for tag in tags]))
        finite = values[np.isfinite(values)]
        if len(finite) and finite.max() > _GROWN * finite[0] > 0:
            return True
    updates = evidence.median_update
    return bool((updates.values[updates.steps <= step] > 1).any())
