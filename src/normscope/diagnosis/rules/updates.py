"""Updates that are far too large, and layers that do not move."""

from collections.abc import Iterator

import numpy as np

from normscope.diagnosis import remedies
from normscope.diagnosis.evidence import Evidence, first_row, start_of_stretch, sustained
from normscope.diagnosis.rule import and_others, finding, rule
from normscope.interface import Array
from normscope.runs import tags
from normscope.runs.findings import Finding, Remedy

# Shares of a variable's norm. A well-tuned step changes about 0.001.
_LASTING_MEDIAN, _SUDDEN_MEDIAN, _LASTING_LAYER = 0.02, 0.1, 0.5
_ABSURD_MEDIAN = 10
_STILL = 1e-6
_CONVERGED = 1e-3  # Of the first gradient norm.


@rule("large_updates", reads=[tags.UPDATES, tags.DEAD_UNITS, tags.LOSS_MAX, tags.LEARNING_RATE])
def large_updates(evidence: Evidence) -> Iterator[Finding]:
    """A small model may take large steps and thrive, so they must also be seen to do harm."""
    steps, names, main_tags, ratios = evidence.updates
    outcome = evidence.outcome
    if not len(steps) or outcome.has_learnt:
        return
    ratios = np.where(ratios == 1, 0, ratios)  # Exactly 1 is a variable that has just left zero.
    median = evidence.median_update.values
    signs = [sustained(ratios > _LASTING_LAYER), median > _ABSURD_MEDIAN]
    has_failed = outcome.is_poor and (evidence.had_time or outcome.has_blown_up)
    if has_failed:
        signs += [median > _SUDDEN_MEDIAN / 2, sustained(median > _LASTING_MEDIAN)]
    elif evidence.had_time:
        if len(names) > 1:  # A lone layer may rightly jump to its solution.
            signs.append(median > _LASTING_LAYER)
        if _had_a_setback(evidence):
            signs.append(median > _SUDDEN_MEDIAN)
        if np.median(median[len(median) // 2 :]) > _LASTING_MEDIAN and len(names) > 1:
            signs.append(sustained(median > _LASTING_MEDIAN))
    rows = [row for row in map(first_row, signs) if row is not None]
    if not rows:
        return
    row = min(rows)
    place = int(ratios[row].argmax())
    text = (
        f"One step changed it by {ratios[row, place]:.2g} times its norm, and the median layer by "
        f"{median[row]:.2g}. About 0.001 is usual."
    )
    if outcome.steps > 1:
        text += f" {outcome.in_words()}"
    step, where, fix = int(steps[row]), names[place], remedies.lower_rate(evidence)
    yield finding("large_updates", "learning_rate_high", step, where, text, main_tags[place], fix)


def _had_a_setback(evidence: Evidence) -> bool:
    """Whether the loss went far above its start, or most of some layer's units were lost."""
    peak = evidence.curves[tags.LOSS_MAX].values.max(initial=0)
    before, after = evidence.at_start(tags.DEAD_UNITS), evidence.at_end(tags.DEAD_UNITS)
    has_lost_units = any(after[name] > max(0.7, before[name] + 0.4) for name in after)
    return peak > 5 * abs(evidence.outcome.first_loss) or has_lost_units


@rule("stuck", reads=[tags.UPDATES, tags.GRADIENTS, tags.LEARNING_RATE])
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
    fixes = [remedies.raise_rate(evidence), *remedies.loosen_clipping(evidence)]
    if any(optimizer.kind == "SGD" for optimizer in evidence.task.optimizers):
        adam = ["optimizer=adam", "optimizer.learning_rate=0.001"] if evidence.settings else []
        fixes.append(Remedy("Take an adaptive optimizer, such as Adam.", adam))
    step, where = int(steps[onset]), names[place]
    yield finding("stuck", "learning_rate_low", step, where, text, main_tags[place], *fixes)


def _at_full_rate(evidence: Evidence, steps: Array) -> Array:
    """A schedule's warm-up and its tail are meant to move little."""
    logged, rates = evidence.curves[tags.LEARNING_RATE]
    if not len(rates):
        return np.ones(len(steps), bool)
    is_past_warm_up = np.diff(rates, prepend=rates[0]) <= 0
    is_full = is_past_warm_up & (rates >= 0.3 * np.maximum.accumulate(rates))
    return np.isin(steps, logged[is_full])
