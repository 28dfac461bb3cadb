"""Placing a non-finite value from a run's logs, and telling an overflow from a fault."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from normscope.diagnosis import heads, remedies
from normscope.diagnosis.evidence import Evidence
from normscope.diagnosis.rule import finding, rule
from normscope.runs import tags
from normscope.runs.findings import NON_FINITE, Cause, Finding, Remedy

_GROWN = 1e3  # Times the first value.
_MEASURED = (tags.NORMS, tags.LOSSES, tags.GRADIENTS, tags.WEIGHTS)
_MARKS = (tags.BACKWARD_FAULT, tags.NON_FINITE_TARGETS)
# The causes of earlier findings that can explain a fault in a calm run, and an overflow.
_BEFORE_A_FAULT = ("labels", "final_activation", "input_scale", "initialization")
_BEFORE_AN_OVERFLOW = (*_BEFORE_A_FAULT, "loss_function", "target_scale", "bad_example")
_FIX_BY_PHASE = {
    "input": "Repair or remove those examples, and check how they are prepared.",
    "forward": "Look in {} for a division, root, logarithm or exponential without a guard.",
    "loss": "Look in {} for a logarithm or a division without a guard.",
    "backward": "Look in {} for a root, norm or arc cosine at the edge of its domain, or for a "
    "`where` with a non-finite branch.",
    "update": "Raise the optimizer's epsilon, or clip the gradients.",
}


@rule(NON_FINITE, reads=[*_MEASURED, *_MARKS, tags.LOSS_SCALE, tags.LEARNING_RATE])
def logged_fault(evidence: Evidence) -> Iterator[Finding]:
    """For a run whose step could not be taken again: what its logs show of the divergence."""
    curves = evidence.curves
    steps, loss = curves[tags.LOSS]
    is_skipping = tags.LOSS_SCALE in curves  # Overflows are routine there.
    if evidence.state["status"] != "diverged" and (is_skipping or np.isfinite(loss[-1:]).all()):
        return
    measured = {tag: curves[tag] for tag in _under(curves.tags, *_MEASURED)}
    bad_steps = {tag: at[~np.isfinite(values)] for tag, (at, values) in measured.items()}
    bad_steps = {tag: at for tag, at in bad_steps.items() if len(at)}
    if not bad_steps:
        text = "The run diverged, but logged no value that shows where."
        step, where = evidence.state["step"], "an unknown place"
        fixes = remedies.lower_rate(evidence), "Check that step's batch."
        yield finding(NON_FINITE, "unknown", step, where, text, None, *fixes)
        return
    if is_skipping:
        step = int(max(at[-1] for at in bad_steps.values()))
        new = [tag for tag, at in bad_steps.items() if at[-1] == step]
    else:
        # A mask may be -inf for a whole healthy run, so the loss and the variables decide.
        vital = _under(bad_steps, tags.LOSS, tags.GRADIENTS, tags.WEIGHTS)
        step = int(min(bad_steps[tag][0] for tag in vital or bad_steps))
        new = [tag for tag, at in bad_steps.items() if at[0] == step]
    marks = [tag for tag in _under(curves.tags, *_MARKS) if step in curves[tag].steps]
    phase, tag = _first_in_the_step(evidence, new, marks)
    collection, _, name = tag.partition("/")
    where = tag if phase == "loss" else name
    text = f"{tag} is the first logged value that is not finite."
    if collection == tags.BACKWARD_FAULT:
        text = "The loss is finite, but this code turns a finite gradient into one that is not."
        where, tag = name.removeprefix("the "), tags.GRADIENT_NORM
    elif collection == tags.NON_FINITE_TARGETS:
        where, text, tag = "targets", f"The targets of {name} are not finite.", tags.LOSS
    before = steps[steps < step][-1:]
    if len(before) and before[0] + 1 < step:
        text += f" It may have begun at any step after {before[0]}."
    found = finding(
        NON_FINITE, "unknown", step, where, text, tag, _FIX_BY_PHASE[phase].format(where)
    )
    yield replace(found, phase=phase)


def explained(fault: Finding, findings: list[Finding], evidence: Evidence) -> Finding:
    """A non-finite value, with the cause and the remedies of what led up to it."""
    cause = _cause_of(fault, evidence)
    earlier_causes: tuple[str, ...] = ()
    if cause == "learning_rate_high":
        if _is_set_off_by_examples(fault, evidence):
            fix = remedies.leave_out(evidence, _FIX_BY_PHASE["input"])
            fixes = [fix, *remedies.clip_to_usual(evidence), *heads.robust_loss(evidence)]
            return replace(fault, cause="bad_example").with_remedies(fixes)
        earlier_causes = _BEFORE_AN_OVERFLOW
    elif cause == "numerics" and fault.phase in ("forward", "loss"):
        earlier_causes = _BEFORE_A_FAULT
    for earlier in findings:
        if earlier.cause == cause == "learning_rate_high":
            break  # It comes before those that it explains.
        explains = earlier.cause in earlier_causes or earlier.kind == "negative_rate"
        if explains and earlier.step <= fault.step:
            return replace(fault, cause=earlier.cause).with_remedies(earlier.remedies)
    return advised(replace(fault, cause=cause), evidence)


def advised(fault: Finding, evidence: Evidence) -> Finding:
    """A non-finite value, with the remedies for its own cause and phase."""
    if fault.cause == "learning_rate_high":
        return fault.with_remedies(remedies.smaller_steps(evidence))
    if fault.phase not in _FIX_BY_PHASE:
        return fault
    fixes = [Remedy(_FIX_BY_PHASE[fault.phase].format(fault.where))]
    is_float16 = evidence.settings.get("hardware.precision") == "mixed_float16"
    if fault.phase == "input":
        filled = remedies.change(evidence, "Fill the gaps in the data.", {"data.fill_gaps": True})
        fixes = [*remedies.possible(filled), remedies.leave_out(evidence, fixes[0].sentence)]
    elif fault.phase == "update":
        epsilon = max(1000 * (evidence.settings.get("optimizer.epsilon") or 0), 1e-7)
        fixes = [remedies.change(evidence, fixes[0].sentence, {"optimizer.epsilon": epsilon})]
    elif fault.phase in ("forward", "backward") and is_float16:
        wider = ["hardware.precision=mixed_bfloat16"]
        fixes.append(Remedy("Use bfloat16, since float16 ends at 65504.", wider))
    if fault.phase in ("loss", "backward"):
        fixes += heads.usual_heads(evidence)
    if fault.phase != "input" and evidence.is_batch_to_blame(fault.step):
        fixes += remedies.possible(remedies.leave_out(evidence, "Leave out the examples to blame."))
    return fault.with_remedies(fixes)


def _cause_of(fault: Finding, evidence: Evidence) -> Cause:
    """Apart from what other findings may explain."""
    if fault.cause != "unknown":  # Taking the step again has settled it.
        return fault.cause
    if fault.phase == "input":
        return "bad_example"
    if _had_grown(evidence, fault.step):
        return "learning_rate_high"
    return "numerics" if fault.phase else "unknown"


def _is_set_off_by_examples(fault: Finding, evidence: Evidence) -> bool:
    """Once the weights have grown, some example of any batch overflows first."""
    blame = evidence.examples.behind(fault.step)
    if not (blame and blame.count):
        return False
    was_calm = fault.cause == "unknown" and not _had_grown(evidence, fault.step - 1)
    return blame.step < fault.step or (was_calm and fault.step > evidence.first_step)


def _first_in_the_step(evidence: Evidence, new: list[str], marks: list[str]) -> tuple[str, str]:
    """The phase and the tag. `new` has the tags that have just become non-finite."""
    norms, losses = _under(new, tags.NORMS), _under(new, tags.LOSSES)
    variables = evidence.variable_order
    in_order = [
        *(("input", tag) for tag in norms if "/input/" in f"{tag}/"),
        *(("input", tag) for tag in _under(marks, tags.NON_FINITE_TARGETS) if losses),
        *(("forward", f"{tags.NORMS}/{name}") for name in evidence.activation_order),
        *(("forward", tag) for tag in norms),
        *(("loss", tag) for tag in sorted(losses, key=lambda tag: tag == tags.LOSS)),
        *(("backward", tag) for tag in _under(marks, tags.BACKWARD_FAULT)),
        *(("backward", f"{tags.GRADIENTS}/{name}") for name in reversed(variables)),
        *(("update", f"{tags.WEIGHTS}/{name}") for name in variables),
        *(("backward", tag) for tag in _under(new, tags.GRADIENTS)),
        *(("update", tag) for tag in new),
    ]
    return next((phase, tag) for phase, tag in in_order if tag in new or tag in marks)


def _under(names: Iterable[str], *scopes: str) -> list[str]:
    """Those of `names` that are one of `scopes`, or lie in one."""
    return [name for name in names if name in scopes or name.partition("/")[0] in scopes]


def _had_grown(evidence: Evidence, step: int) -> bool:
    """An overflow announces itself. A root or a logarithm at zero strikes a calm run."""
    curves = evidence.curves.until(step)
    for names in ((tags.LOSS, tags.LOSS_MAX), (tags.WEIGHT_NORM,)):
        values = np.abs(np.concatenate([curves[tag].values for tag in names]))
        finite = values[np.isfinite(values)]
        if len(finite) and finite.max() > _GROWN * finite[0] > 0:
            return True
    # Weights whose norm overflowed at an earlier step were huge, but still finite.
    if np.isinf(curves.until(step - 1)[tags.WEIGHT_NORM].values).any():
        return True
    updates = evidence.median_update
    return bool((updates.values[updates.steps <= step] > 1).any())
