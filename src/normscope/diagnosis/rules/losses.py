"""A training loss that spikes, rises or falls without end, and overfitting."""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from normscope.diagnosis import remedies
from normscope.diagnosis.curves import Curves
from normscope.diagnosis.evidence import SUSTAINED, Evidence, first_row, sustained
from normscope.diagnosis.rule import finding, rule
from normscope.interface import Array
from normscope.runs import tags
from normscope.runs.findings import Finding

_RECENT_INTERVALS = 16
_STEPS_PER_INTERVAL = 25  # For a run that logs more often.
_SPIKE_SWINGS = 4
_SPIKE_SETBACK = 0.3  # Of the first loss, so that a hard batch near zero is no spike.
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
        text = (
            f"The loss has fallen from {outcome.first_loss:.3g} to {losses[-1]:.3g}, with no end."
        )
        fix = "Check the loss's sign, and that its targets are in the range that it assumes."
        step, tag = int(steps[np.argmax(losses < 0)]), tags.LOSS
        yield finding("unbounded_loss", "loss_function", step, tag, text, tag, fix)


@rule("rising_loss", reads=[tags.LEARNING_RATE])
def rising_loss(evidence: Evidence) -> Iterator[Finding]:
    outcome = evidence.outcome
    steps, losses = outcome.losses.finite()
    if outcome.has_blown_up and len(losses) and losses[-1] > 10 * abs(outcome.first_loss):
        text = f"The loss has risen from {outcome.first_loss:.3g} to {losses[-1]:.3g}."
        fix, tag = remedies.lower_rate(evidence), tags.LOSS
        step = int(steps[np.argmax(losses > 10 * abs(outcome.first_loss))])
        yield finding("rising_loss", "learning_rate_high", step, tag, text, tag, fix)


@rule("loss_spike", reads=[tags.LOSS, tags.LOSS_MEAN, tags.LOSS_MAX, tags.LOSS_MAX_STEP])
def loss_spike(evidence: Evidence) -> Iterator[Finding]:
    means, peaks, peak_steps, tag = _intervals(evidence.curves)
    if len(means) < 3 or evidence.outcome.is_adversarial:
        return
    rises = peaks[1:] - means[:-1]  # How far each stretch's peak is above the stretch before.
    earlier = sliding_window_view(np.pad(rises, (_RECENT_INTERVALS - 1, 0)), _RECENT_INTERVALS)
    usual, excess = np.maximum(earlier.max(axis=1), (peaks - means)[1:])[:-1], rises[1:]
    spikes = 2 + np.flatnonzero(
        (excess > _SPIKE_SWINGS * usual) & (excess > _SPIKE_SETBACK * abs(means[0]))
    )
    if len(spikes):
        row = spikes[0]
        text = (
            f"The loss jumped to {peaks[row]:.3g}. In the steps before, it averaged "
            f"{means[row - 1]:.3g} and stayed below {peaks[row - 1]:.3g}."
        )
        if len(spikes) > 1:
            text += f" It spiked {len(spikes)} times in all."
        fix = (
            "Look at that step's batch. To tell whether it is to blame, shuffle with another seed: "
            "a spike that stays at this step comes from the learning rate."
        )
        yield finding("loss_spike", "bad_example", int(peak_steps[row]), tags.LOSS, text, tag, fix)


@rule("overfitting", reads=[tags.VALIDATION_LOSS])
def overfitting(evidence: Evidence) -> Iterator[Finding]:
    outcome, tag = evidence.outcome, tags.VALIDATION_LOSS
    steps, validation = evidence.curves[tag].finite()
    logged, losses = outcome.losses.finite()
    if len(steps) < 3 or not len(losses) or outcome.validation_skill > 0.8:
        return
    if outcome.is_adversarial:  # The total has both players' losses in it.
        return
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
    chance = outcome.chance
    setback = 0.1 * np.maximum(chance, abs(validation[best]))
    worsens = (validation - validation[best] > setback) & (fall > 0.05)
    stalls = (fall > 0.25) & (validation - training > 0.5 * np.maximum(chance, abs(training)))
    is_apart = validation - training > _GAP * (chance or abs(losses[0]))
    row = first_row(sustained((worsens | stalls) & is_apart, 2))
    if row is None:
        return
    last, onset = row + 1, best[row]
    text = (
        f"From there to step {steps[last]}, the training loss fell from {training[onset]:.3g} to "
        f"{training[last]:.3g}, while the validation loss went from {validation[onset]:.3g} to "
        f"{validation[last]:.3g}."
    )
    stop = remedies.change(evidence, "Use early stopping.", {"trainer.patience": 2})
    fixes = stop, remedies.raise_weight_decay(evidence), "Add data or dropout."
    yield finding("overfitting", "regularization", int(steps[onset]), tag, text, tag, *fixes)


def _intervals(curves: Curves) -> tuple[Array, Array, Array, str]:
    """The mean loss, the highest and its step, for the first step and for stretches after it."""
    tag = tags.LOSS_MAX
    steps, table = curves.table([tags.LOSS_MEAN, tags.LOSS_MAX, tags.LOSS_MAX_STEP])
    if not len(steps):
        steps, losses = curves[tags.LOSS].finite()
        tag, table = tags.LOSS, np.stack([losses, losses, steps], axis=1)
    if len(steps) < 2:
        return steps, steps, steps, tag
    # Fewer steps would show too little of the loss's usual swing.
    rows = int(np.ceil(_STEPS_PER_INTERVAL / np.median(np.diff(steps))))
    rows = max(rows, 1 if tag == tags.LOSS_MAX else SUSTAINED)
    parts = [table[:1], *(table[start : start + rows] for start in range(1, len(table), rows))]
    highest = np.array([part[part[:, 1].argmax()] for part in parts])
    return np.array([part[:, 0].mean() for part in parts]), highest[:, 1], highest[:, 2], tag
