"""Single steps whose loss or gradient is far above that of the steps around them."""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from normscope.diagnosis import heads, remedies
from normscope.diagnosis.curves import Curve
from normscope.diagnosis.evidence import SUSTAINED, UPDATE_TAGS, Evidence, first_row
from normscope.diagnosis.rule import finding, rule
from normscope.diagnosis.wording import number
from normscope.interface import CROSS_ENTROPIES, Array
from normscope.runs import tags
from normscope.runs.findings import Cause, Finding, Remedy

_GRADIENT_SPIKE = 100  # Times the usual norm.
_ABOVE_CHANCE, _ABOVE_USUAL = 6, 20  # A batch that no model can have learnt, as factors of losses.
_RECENT_INTERVALS = 16
_STEPS_PER_INTERVAL = 25  # For a run that logs more often.
_SWINGS = 4
_SETBACK = 0.3  # Of the first loss, so that a hard batch near zero is no spike.
_FULL_BATCH = 32  # In a smaller one, a single hard example is enough for a high mean.
_OF_THE_LOSS = (tags.LOSS, tags.LOSS_MAX, tags.LOSS_MAX_STEP, tags.LOSS_MAX_SHARE)
_OF_THE_GRADIENT = (
    tags.GRADIENT_NORM,
    tags.GRADIENT_NORM_MAX,
    tags.GRADIENT_NORM_MAX_STEP,
    tags.GRADIENT_NORM_MAX_SHARE,
)
_FIND_THE_EXAMPLE = "Correct or remove the examples that are to blame."


@rule("loss_spike", reads=[*_OF_THE_LOSS, *UPDATE_TAGS, tags.LEARNING_RATE, tags.GRADIENT_NORM])
def outlying_batch(evidence: Evidence) -> Iterator[Finding]:
    """A batch that is far worse than chance, in a calm run. It counts even if the run recovers."""
    outcome, (logged, losses) = evidence.outcome, evidence.curves[tags.LOSS].finite()
    if outcome.is_adversarial or len(losses) < SUSTAINED:
        return
    level = max(_hard_batch_at_chance(evidence), np.median(losses))
    steps, peaks, shares = _peaks(evidence, *_OF_THE_LOSS)
    if not level > 0:
        return
    high = np.flatnonzero(peaks * shares > _ABOVE_CHANCE * level)
    for index in high:
        step, peak = int(steps[index]), peaks[index]
        before, after = losses[logged < step][-SUSTAINED:], losses[logged > step][:SUSTAINED]
        if len(before) < 2 or before.min() > level or _had_large_updates(evidence, step):
            continue
        is_calm = [abs(np.sort(part)[:1]) * _ABOVE_USUAL < peak for part in (before[-2:], after)]
        is_sudden = step - 1 in logged and abs(before[-1]) * _ABOVE_USUAL < peak
        is_to_blame = evidence.is_batch_to_blame(step)
        if is_to_blame is False and outcome.has_learnt:
            continue  # No example needs mending, and the run has got over it.
        if is_calm[0].any() and (is_calm[1].any() or is_sudden or is_to_blame):
            text = f"One batch had a loss of {number(peak)}, where "
            text += f"{number(before[-2:].min())} had been usual."
            yield _loss_spike(evidence, step, text, times=len(high))
            return


@rule("gradient_spike", reads=[*_OF_THE_GRADIENT, *UPDATE_TAGS, *_OF_THE_LOSS])
def gradient_spike(evidence: Evidence) -> Iterator[Finding]:
    """One step, maybe between two logged ones, that a calm run did nothing to bring about."""
    outcome, (logged, norms) = evidence.outcome, evidence.curves[tags.GRADIENT_NORM].finite()
    steps, peaks, shares = _peaks(evidence, *_OF_THE_GRADIENT)
    if len(logged) < 2:
        return
    limit = _GRADIENT_SPIKE * max(norms[0], np.median(norms)) * (10 if outcome.has_learnt else 1)
    early = norms[: len(norms) // 2]  # The spike may have wrecked the rest.
    limit = min(limit, 10 * _GRADIENT_SPIKE * max(norms[0], np.median(early)))
    row = first_row(peaks * shares > limit)
    if row is None or not limit or outcome.is_adversarial:
        return
    step = int(steps[row])
    before, after = norms[logged < step], norms[logged > step]
    has_recovered = len(after) and 0 < after[0] < limit / 10 and not outcome.learns_nothing
    was_calm = len(before) >= SUSTAINED and before[-1] < 10 * np.median(before)
    if not len(before) or _had_large_updates(evidence, step) or not (was_calm or has_recovered):
        return
    usual = float(np.median(before))
    text = f"The gradient norm reached {number(peaks[row])}, where {number(usual)} had been usual."
    cause: Cause = "bad_example"
    fix = remedies.leave_out(evidence, _FIND_THE_EXAMPLE)
    loss_steps, losses, _ = _peaks(evidence, *_OF_THE_LOSS)
    nearby = losses[abs(loss_steps - step) < _STEPS_PER_INTERVAL]
    if nearby.max(initial=0) < 3 * abs(outcome.first_loss):
        cause, text = "numerics", f"{text} The loss stayed calm."
        fix = Remedy("Look for a root, a logarithm or a division near zero.")
    tag = tags.GRADIENT_NORM_MAX if step not in logged else tags.GRADIENT_NORM
    clip = remedies.clip_gradients(evidence, usual)
    losses_instead = heads.usual_heads if cause == "numerics" else heads.robust_loss
    fixes = fix, clip, *losses_instead(evidence)
    yield finding("gradient_spike", cause, step, tags.GRADIENT_NORM, text, tag, *fixes)


@rule("loss_spike", reads=[*_OF_THE_LOSS, tags.LOSS_MEAN, tags.LEARNING_RATE, tags.GRADIENT_NORM])
def loss_spike(evidence: Evidence) -> Iterator[Finding]:
    """A smaller jump, which matters only in a run that does badly."""
    outcome = evidence.outcome
    if outcome.is_adversarial or not evidence.had_time or outcome.skill > 0.6:
        return
    means, peaks, peak_steps = _intervals(evidence)
    if len(means) < 3:
        return
    rises = peaks[1:] - means[:-1]  # How far each stretch's peak is above the stretch before.
    earlier = sliding_window_view(np.pad(rises, (_RECENT_INTERVALS - 1, 0)), _RECENT_INTERVALS)
    usual, excess = np.maximum(earlier.max(axis=1), (peaks - means)[1:])[:-1], rises[1:]
    spikes = 2 + np.flatnonzero((excess > _SWINGS * usual) & (excess > _SETBACK * abs(means[0])))
    if len(spikes):
        row = spikes[0]
        text = (
            f"The loss jumped to {number(peaks[row])}. In the steps before, it averaged "
            f"{number(means[row - 1])} and stayed below {number(peaks[row - 1])}."
        )
        yield _loss_spike(evidence, int(peak_steps[row]), text, times=len(spikes))


def _loss_spike(evidence: Evidence, step: int, text: str, *, times: int) -> Finding:
    if times > 1:
        text += f" It spiked at least {times} times."
    tag = tags.LOSS if step in evidence.curves[tags.LOSS].steps else tags.LOSS_MAX
    is_to_blame, lower = evidence.is_batch_to_blame(step), remedies.lower_rate(evidence)
    clip = remedies.clip_to_usual(evidence)
    if is_to_blame is False:
        return finding("loss_spike", "learning_rate_high", step, tags.LOSS, text, tag, lower, *clip)
    sentence = _FIND_THE_EXAMPLE
    if is_to_blame is None:
        sentence = (
            "Look for outliers among the examples. To tell whether one is to blame, shuffle with "
            "another seed: a spike that stays at this step comes from the learning rate."
        )
    fixes = remedies.leave_out(evidence, sentence), *clip, *heads.robust_loss(evidence)
    return finding("loss_spike", "bad_example", step, tags.LOSS, text, tag, *fixes)


def _hard_batch_at_chance(evidence: Evidence) -> float:
    """The loss that a constant gets on a hard batch of sound examples, or else the first loss."""
    outcome = evidence.outcome
    constants = [outcome.curves_of(term)[1].values for term in outcome.terms]
    if not constants:
        return abs(outcome.first_loss)
    if all(term.kind in CROSS_ENTROPIES for term in evidence.task.terms.values()):
        # A rare class may be missing from most batches, and have a large weight.
        loss = max(sum(values.max() for values in constants), np.log(2))
    else:  # Outliers among the targets raise the constant's loss too.
        loss = sum(np.quantile(values, 0.7) for values in constants)
    return float(outcome.term_weight * loss)


def _peaks(
    evidence: Evidence, plain: str, highest: str, its_step: str, its_share: str
) -> tuple[Array, Array, Array]:
    """Every step whose value is known, in order: the step, the value, and how much that counts.

    A small batch counts by its size, so a short last batch is no spike.
    """
    curves = evidence.curves
    rows, table = curves.table([highest, its_step])
    shares = dict(zip(*curves[its_share], strict=True))
    known = {
        int(step): (value, shares.get(row, 1.0))
        for row, (value, step) in zip(rows, table, strict=True)
    }
    for step, value in zip(*curves[plain].finite(), strict=True):
        known.setdefault(int(step), (value, 1.0))
    values, sizes = np.array([known[step] for step in sorted(known)]).reshape(-1, 2).T
    sizes = sizes * np.nan_to_num(evidence.outcome.batch_size, nan=_FULL_BATCH)
    return np.array(sorted(known)), values, np.minimum(sizes / _FULL_BATCH, 1)


def _intervals(evidence: Evidence) -> tuple[Array, Array, Array]:
    """The mean loss, the highest and its step, for the first step and for stretches after it."""
    curves = evidence.curves
    steps, table = curves.table([tags.LOSS_MEAN, tags.LOSS_MAX, tags.LOSS_MAX_STEP])
    fewest_rows = 1
    if not len(steps):
        steps, losses = curves[tags.LOSS].finite()
        table, fewest_rows = np.stack([losses, losses, steps], axis=1), SUSTAINED
    if len(steps) < 2:
        return steps, steps, steps
    short = np.isin(steps, curves[tags.LOSS_MAX_SHARE].steps)
    if short.any() and not short.all():  # That peak hides the usual one, which the other rows show.
        usual = Curve(steps[~short], (table[:, 1] - table[:, 0])[~short])
        table[short, 1] = table[short, 0] + np.interp(steps[short], *usual)
    # Fewer steps would show too little of the loss's usual swing.
    rows = max(int(np.ceil(_STEPS_PER_INTERVAL / np.median(np.diff(steps)))), fewest_rows)
    parts = [table[:1], *(table[start : start + rows] for start in range(1, len(table), rows))]
    highest = np.array([part[part[:, 1].argmax()] for part in parts])
    return np.array([part[:, 0].mean() for part in parts]), highest[:, 1], highest[:, 2]


def _had_large_updates(evidence: Evidence, step: int) -> bool:
    updates = evidence.median_update
    return bool((updates.values[updates.steps < step] > 0.1).any())
