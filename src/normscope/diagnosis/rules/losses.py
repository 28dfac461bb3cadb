"""A training loss that rises or falls without end, and overfitting."""

from collections.abc import Iterator

import numpy as np

from normscope.diagnosis import heads, keras_layers, remedies
from normscope.diagnosis.evidence import Evidence, first_row, sustained
from normscope.diagnosis.rule import finding, rule
from normscope.diagnosis.wording import course, from_to
from normscope.runs import tags
from normscope.runs.findings import Finding

_GAP = 0.25  # Of the loss at chance, or else of the first loss.


@rule("unbounded_loss")
def unbounded_loss(evidence: Evidence) -> Iterator[Finding]:
    """A likelihood may be negative, but it levels off. This one falls as the outputs grow."""
    outcome = evidence.outcome
    steps, losses = outcome.losses.finite()
    if len(steps) < 4 or outcome.is_adversarial:
        return
    middle = losses[np.searchsorted(steps, steps[-1] / 2)]
    is_far_below = losses[-1] < -10 * max(abs(outcome.first_loss), 1)
    if is_far_below and losses[-1] - middle < 0.7 * (middle - outcome.first_loss):
        text = f"The loss has fallen {from_to(outcome.first_loss, losses[-1])}, with no end."
        fix = "Check the loss's sign, and that its targets are in the range that it assumes."
        step, tag = int(steps[np.argmax(losses < 0)]), tags.LOSS
        usual = heads.usual_heads(evidence)
        yield finding("unbounded_loss", "loss_function", step, tag, text, tag, fix, *usual)


@rule("rising_loss", reads=[tags.LEARNING_RATE])
def rising_loss(evidence: Evidence) -> Iterator[Finding]:
    outcome = evidence.outcome
    steps, losses = outcome.losses.finite()
    if outcome.has_blown_up and len(losses) and losses[-1] > 10 * abs(outcome.first_loss):
        text = f"The loss has risen {from_to(outcome.first_loss, losses[-1])}."
        fixes, tag = remedies.smaller_steps(evidence), tags.LOSS
        step = int(steps[np.argmax(losses > 10 * abs(outcome.first_loss))])
        yield finding("rising_loss", "learning_rate_high", step, tag, text, tag, *fixes)


@rule("overfitting", reads=[tags.VALIDATION_LOSS, tags.WEIGHT_NORM])
def overfitting(evidence: Evidence) -> Iterator[Finding]:
    outcome, tag = evidence.outcome, tags.VALIDATION_LOSS
    steps, validation = evidence.curves[tag].finite()
    logged, losses = outcome.losses.finite()
    if len(steps) < 3 or not len(losses) or outcome.validation_skill > 0.8:
        return
    if outcome.is_adversarial:  # The total has both players' losses in it.
        return
    if outcome.has_learnt and outcome.held_out_skill > 0.9:
        return  # It has only grown too sure of its few mistakes.
    is_set_back = (evidence.state.get("result_step") or steps[-1]) < steps[-1]
    if is_set_back or evidence.state.get("stopped_early"):
        return  # A callback has already done what would be advised.
    # The later half of the steps since the evaluation before.
    ends = np.searchsorted(logged, steps, "right").clip(1)
    starts = np.minimum((np.r_[0, ends[:-1]] + ends) // 2, ends - 1)
    training = np.array([losses[start:end].mean() for start, end in zip(starts, ends, strict=True)])
    # The last evaluation, as of each, that was clearly better than all before it.
    lowest_before = np.r_[np.inf, np.minimum.accumulate(validation)[:-1]]
    gains = validation < lowest_before - 0.02 * abs(validation)
    best = np.maximum.accumulate(np.where(gains, np.arange(len(steps)), 0))
    fall = (training[best] - training) / abs(training[best])
    chance = outcome.chance - outcome.floor
    setback = 0.1 * np.maximum(chance, abs(validation[best]))
    worsens = (validation - validation[best] > setback) & (fall > 0.05)
    stalls = (fall > 0.25) & (validation - training > 0.5 * np.maximum(chance, abs(training)))
    is_apart = validation - training > _GAP * (chance or abs(losses[0]))
    row = first_row(sustained((worsens | stalls) & is_apart, 2))
    if row is None:
        return
    last, onset = row + 1, best[row]
    text = (
        f"From there to step {steps[last]}, the training loss "
        f"{course(training[onset], training[last])}, while the validation loss "
        f"{course(validation[onset], validation[last])}."
    )
    stop = remedies.change(evidence, "Use early stopping.", {"trainer.patience": 2})
    light = [p for p in evidence.layers_of_kind("Dropout") if (evidence.layer(p).rate or 0) < 0.5]
    rates = keras_layers.dropout_rates(evidence, light, 0.5)
    dropout = remedies.change(evidence, "Add data or dropout.", rates)
    fixes = stop, remedies.raise_weight_decay(evidence), dropout
    yield finding("overfitting", "regularization", int(steps[onset]), tag, text, tag, *fixes)
