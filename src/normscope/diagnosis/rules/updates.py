"""Updates that are far too large, and layers that do not move."""

from collections.abc import Iterator

import numpy as np

from normscope.diagnosis import remedies
from normscope.diagnosis.evidence import (
    UPDATE_TAGS,
    Evidence,
    first_row,
    start_of_stretch,
    sustained,
)
from normscope.diagnosis.rule import finding, rule
from normscope.diagnosis.wording import and_others, number
from normscope.interface import Array
from normscope.runs import tags
from normscope.runs.findings import Finding, Remedy

# Shares of a variable's norm. A well-tuned step changes about 0.001.
_LASTING_MEDIAN, _SUDDEN_MEDIAN, _LASTING_LAYER = 0.02, 0.1, 0.5
_ABSURD_MEDIAN = 10
_OVERGROWN = 4  # Times a kernel's first size.
_FALLING = 0.1  # The share of the loss that went in the last quarter of the run.
_TOO_SURE = 0.3  # The validation skill of a model that fits its training data.
_TINY_BATCH = 4
_RESTLESS = 0.05  # The change of the skill from one validation to the next.
_STILL = 1e-6
_CONVERGED = 1e-3  # Of the first gradient norm.


@rule("negative_rate", reads=[tags.LEARNING_RATE])
def negative_rate(evidence: Evidence) -> Iterator[Finding]:
    """A schedule that has only just run past zero at the end has done no harm."""
    steps, rates = evidence.curves[tags.LEARNING_RATE]
    row = first_row(rates < -0.05 * rates.max(initial=0))
    if row is not None and not evidence.outcome.has_learnt:
        text = f"The learning rate is {number(rates[row])}, so each step raises the loss."
        fix = Remedy(f"Give the optimizer a positive learning_rate, such as {number(-rates[row])}.")
        if row:
            fix = remedies.change_schedule(evidence, "End the schedule at 0 or above.", {})
        step, tag = evidence.onset(steps[row]), tags.LEARNING_RATE
        yield finding("negative_rate", "learning_rate_low", step, tag, text, tag, fix)


@rule(
    "large_updates",
    reads=[*UPDATE_TAGS, tags.DEAD_UNITS, tags.SATURATION, tags.LOSS_MAX, tags.LEARNING_RATE],
)
def large_updates(evidence: Evidence) -> Iterator[Finding]:
    """A small model may take large steps and thrive, so they must also be seen to do harm."""
    steps, names, main_tags, ratios = evidence.updates
    outcome = evidence.outcome
    # Overgrown weights make a model too sure, which shows only in its validation loss.
    is_too_sure = outcome.fits_training_data and outcome.validation_skill < _TOO_SURE
    if not len(steps) or (outcome.has_learnt and not is_too_sure):
        return
    median, harm = evidence.median_update.values, _harm(evidence)
    signs = [sustained(ratios > _LASTING_LAYER), median > _ABSURD_MEDIAN]
    stays_large = np.median(median[len(median) // 2 :]) > _LASTING_MEDIAN
    is_judged = evidence.had_time or outcome.has_blown_up
    if is_judged and len(names) > 1:  # A lone layer may rightly jump to its solution.
        signs.append(median > _LASTING_LAYER)
    if is_judged and outcome.is_poor:
        if harm or stays_large or outcome.has_blown_up:
            signs += [median > _SUDDEN_MEDIAN / 2, sustained(median > _LASTING_MEDIAN)]
    elif is_judged:
        if harm:
            has_failed = outcome.fails_validation or is_too_sure
            signs.append(median > (_LASTING_MEDIAN if has_failed else _SUDDEN_MEDIAN))
            signs.append(sustained(median > _LASTING_MEDIAN))
        if stays_large and len(names) > 1 and not outcome.recent_gain > _FALLING:
            signs.append(sustained(median > _LASTING_MEDIAN))
    rows = [row for row in map(first_row, signs) if row is not None]
    if not rows:
        return
    row = min(rows)
    place = int(ratios[row].argmax())
    text = f"One step changed it by {number(ratios[row, place], 2)} times its norm"
    if len(names) > 1:
        text += f", and the median layer by {number(median[row], 2)}"
    text += f". About 0.001 is usual.{harm}"
    if outcome.steps > 1:
        text += f" {outcome.in_words()}"
    step, tag, fixes = int(steps[row]), main_tags[place], remedies.smaller_steps(evidence)
    yield finding("large_updates", "learning_rate_high", step, names[place], text, tag, *fixes)


def _harm(evidence: Evidence) -> str:
    """A sentence on the marks that too large steps have left, if there are any."""
    for collection, what in ((tags.DEAD_UNITS, "dead"), (tags.SATURATION, "saturated")):
        before, after = evidence.at_start(collection), evidence.at_end(collection)
        if collection == tags.DEAD_UNITS and evidence.outcome.has_small_batches:
            continue  # Most units are off for all of a few examples.
        hidden = [name for name in after if name not in evidence.output_layers]
        for name in sorted(hidden, key=after.__getitem__, reverse=True):
            if after[name] > max(0.7, before[name] + 0.4):
                return f" {after[name]:.0%} of the units of {name} end {what}."
    peak = evidence.curves[tags.LOSS_MAX].values.max(initial=0)
    if peak > 5 * abs(evidence.outcome.first_loss):
        return f" The loss shot up to {number(peak)}."
    before, after = evidence.at_start(tags.KERNEL_GAIN), evidence.at_end(tags.KERNEL_GAIN)
    growth = [after[name] / max(gain, 1) for name, gain in before.items()]
    if len(growth) > 1 and np.median(growth) > _OVERGROWN / (1 + evidence.outcome.learns_nothing):
        return f" The median kernel has grown {number(np.median(growth), 2)}-fold."
    return ""


@rule("noisy_steps", reads=[tags.LEARNING_RATE])
def noisy_steps(evidence: Evidence) -> Iterator[Finding]:
    """Batches so small that each step undoes those before, and the loss stops falling."""
    outcome, size = evidence.outcome, evidence.outcome.batch_size
    if not (size <= _TINY_BATCH and evidence.had_time) or outcome.has_learnt:
        return
    if outcome.has_blown_up or outcome.recent_gain > _FALLING:
        return
    late = outcome.validation_skills.values[-5:]
    jumps = np.diff(late)
    is_restless = (jumps > _RESTLESS).any() and (jumps < -_RESTLESS).any()
    if is_restless or outcome.skill < outcome.probe_skill - 0.1:
        text = (
            f"With batches of {size:.0f}, the loss has nearly stopped falling. {outcome.in_words()}"
        )
        larger = remedies.change(evidence, "Use batches of 32.", {"trainer.batch_size": 32})
        fixes = larger, remedies.lower_rate(evidence)
        yield finding("noisy_steps", "learning_rate_high", None, tags.LOSS, text, tags.LOSS, *fixes)


@rule("stuck", reads=[*UPDATE_TAGS, tags.GRADIENTS, tags.LEARNING_RATE])
def stuck(evidence: Evidence) -> Iterator[Finding]:
    steps, names, main_tags, ratios = evidence.updates
    if evidence.outcome.skill_between(0.0, 0.1) > 0.3:  # Fine-tuning is meant to move little.
        return
    still = ratios < _STILL
    gradients = evidence.gradients
    if gradients.names and len(gradients.steps):
        # A layer without a gradient has its own finding, and a solved task needs none.
        rows = np.searchsorted(gradients.steps, steps).clip(max=len(gradients.steps) - 1)
        norms = gradients.values[rows]
        total = np.linalg.norm(norms, axis=1, keepdims=True)
        column = {name: index for index, name in enumerate(gradients.names)}
        for index, name in enumerate(names):
            if name in column:
                still[:, index] &= norms[:, column[name]] > 1e-5 * total[:, 0]
        still &= total >= _CONVERGED * total[:1]
    lasting = sustained(still & _at_full_rate(evidence, steps)[:, None])
    row = first_row(lasting)
    if row is None:
        return
    affected = np.flatnonzero(lasting[row])
    place = affected[-1]
    onset = start_of_stretch(still[:, place], row)
    text = (
        f"A step changes it by {ratios[row, place]:.1g} of its norm, where about 0.001 is usual."
        + and_others([names[i] for i in affected], names[place])
    )
    fixes = remedies.larger_steps(evidence)
    step, where = evidence.onset(steps[onset]), names[place]
    yield finding("stuck", "learning_rate_low", step, where, text, main_tags[place], *fixes)


def _at_full_rate(evidence: Evidence, steps: Array) -> Array:
    """A schedule's warm-up and its tail are meant to move little."""
    logged, rates = evidence.curves[tags.LEARNING_RATE]
    if not len(rates):
        return np.ones(len(steps), bool)
    is_past_warm_up = np.diff(rates, prepend=rates[0]) <= 0
    is_full = is_past_warm_up & (rates >= 0.3 * np.maximum.accumulate(rates))
    return np.isin(steps, logged[is_full])
