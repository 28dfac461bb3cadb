"""Runs that learn too slowly, or nothing at all."""

from collections.abc import Iterator

import numpy as np

from normscope.diagnosis import remedies
from normscope.diagnosis.evidence import Evidence
from normscope.diagnosis.rule import finding, rule
from normscope.runs import tags
from normscope.runs.findings import Cause, Finding, Remedy

_FEWEST_STEPS, _ENOUGH_STEPS = 20, 100
_SMALL_TOTAL, _TINY_TOTAL = 0.25, 0.03  # All updates together, over the norm of the weights.
_SLOW = 5e-4  # One update, likewise.
_EXPERIMENT = "train on 32 examples until they are learnt by heart"


@rule("slow_learning", reads=[tags.UPDATES, tags.LEARNING_RATE])
def slow_learning(evidence: Evidence) -> Iterator[Finding]:
    """Weights that have hardly moved cannot have learnt much, whatever else is true."""
    outcome, moved = evidence.outcome, evidence.total_update
    if not _can_be_judged(evidence) or outcome.has_learnt or outcome.has_blown_up:
        return
    if outcome.skill_between(0.0, 0.1) > 0.3 or outcome.skill > 0.8:
        return  # Fine-tuning is meant to move little.
    is_slow = moved < min(_SMALL_TOTAL, _SLOW * outcome.steps)
    has_stalled = _has_decayed_early(evidence) and moved < 2 * _SMALL_TOTAL
    is_unfinished = outcome.is_poor or outcome.recent_gain > 0.02
    if np.isnan(outcome.skill):
        is_unfinished = is_unfinished and (outcome.last_loss > outcome.first_loss / 2)
        is_slow = is_slow and (moved < _TINY_TOTAL or outcome.recent_gain > 0.02)
    if not ((is_slow and is_unfinished) or has_stalled):
        return
    text = (
        f"In {outcome.steps:,} steps, the median layer has moved by at most {moved:.2g} of its "
        f"norm. {outcome.in_words()}"
    )
    fixes = [remedies.raise_rate(evidence), *remedies.loosen_clipping(evidence)]
    if has_stalled:
        text += " The learning rate was under 1% of its peak for most of the run."
        slower = {"schedule.decay_until": None, "schedule.decay_steps": outcome.steps}
        fixes = [remedies.change(evidence, "Let the rate decay more slowly.", slower)]
    where, step = tags.LOSS, evidence.first_step
    yield finding("slow_learning", "learning_rate_low", step, where, text, where, *fixes)


@rule("no_learning", reads=[tags.UPDATES, tags.KERNEL_GAIN, tags.LEARNING_RATE])
def no_learning(evidence: Evidence) -> Iterator[Finding]:
    outcome, kernels = evidence.outcome, evidence.curves.names(tags.KERNEL_GAIN)
    is_a_baseline = len(evidence.variable_order) == 1 and not kernels
    has_moved_far = outcome.terms and evidence.total_update > 0.5
    is_long_enough = outcome.steps >= _ENOUGH_STEPS or has_moved_far
    if not (_can_be_judged(evidence) and is_long_enough) or is_a_baseline:
        return
    if not outcome.learns_nothing or outcome.has_blown_up:
        return
    text, cause = outcome.in_words(), _likely_cause(evidence)
    fixes: list[Remedy | str] = [
        f"To find out why, {_EXPERIMENT}. If that fails, the model or the optimizer is at fault. "
        "If it works, the labels or the amount of data are."
    ]
    if cause == "labels":
        text += " The weights move as usual, and a ridge regression on the inputs does no better."
        fixes = [
            "Look at a few examples beside their labels: were the two shuffled apart? If they "
            f"match, {_EXPERIMENT}. If that fails, the model is too simple."
        ]
    elif cause == "learning_rate_low":
        text += " It is still falling."
        fixes = [remedies.raise_rate(evidence), remedies.train_longer(evidence)]
    yield finding("no_learning", cause, evidence.first_step, tags.LOSS, text, tags.LOSS, *fixes)


def _likely_cause(evidence: Evidence) -> Cause:
    outcome, terms = evidence.outcome, evidence.task.terms.values()
    if outcome.recent_gain > 0.05 and outcome.skill < 0:
        return "learning_rate_low"
    are_unrelated = [term.linear_skill is not None and term.linear_skill < 0.03 for term in terms]
    is_at_chance = abs(outcome.skill) < 0.1 and evidence.total_update > _TINY_TOTAL
    return "labels" if are_unrelated and all(are_unrelated) and is_at_chance else "unknown"


def _can_be_judged(evidence: Evidence) -> bool:
    """Not before the warm-up is over."""
    rates = evidence.curves[tags.LEARNING_RATE].values
    is_warming_up = len(rates) > 1 and rates[-1] > rates[:-1].max()
    is_long_enough = evidence.had_time and evidence.outcome.steps >= _FEWEST_STEPS
    return is_long_enough and not is_warming_up and not evidence.outcome.is_adversarial


def _has_decayed_early(evidence: Evidence) -> bool:
    rates = evidence.curves[tags.LEARNING_RATE].values
    return len(rates) > 3 and bool(np.mean(rates < 0.01 * rates.max()) > 0.7)
