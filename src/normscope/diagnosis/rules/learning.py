"""Runs that learn too slowly, or nothing at all."""

import math
from collections.abc import Iterator

import numpy as np

from normscope.diagnosis import heads, remedies
from normscope.diagnosis.evidence import UPDATE_TAGS, Evidence
from normscope.diagnosis.outcome import NO_LINK
from normscope.diagnosis.rule import finding, rule
from normscope.diagnosis.task_kinds import has_plain_features
from normscope.diagnosis.wording import course, number
from normscope.runs import tags
from normscope.runs.findings import Cause, Finding, Remedy

_FEWEST_STEPS, _ENOUGH_STEPS = 20, 100
_SMALL_TOTAL, _TINY_TOTAL = 0.25, 0.03  # All updates together, over the norm of the weights.
_SLOW = 5e-4  # One update, likewise.
_MUCH_LEFT, _WORTH_IT = 1 / 3, 0.1  # Skill that is missing, and that twice the steps would add.
_EXPERIMENT = "train on 32 examples until they are learnt by heart"


@rule("slow_learning", reads=[*UPDATE_TAGS, tags.LEARNING_RATE])
def slow_learning(evidence: Evidence) -> Iterator[Finding]:
    """Weights that have hardly moved cannot have learnt much, whatever else is true."""
    outcome, moved = evidence.outcome, evidence.total_update
    is_warming_up = _is_warming_up(evidence) and outcome.steps >= _ENOUGH_STEPS
    if not (_can_be_judged(evidence) or (is_warming_up and evidence.has_ended)):
        return
    if outcome.has_learnt or outcome.has_blown_up or outcome.is_adversarial:
        return
    if outcome.skill_between(0.0, 0.1) > 0.3 or outcome.skill > 0.8:
        return  # Fine-tuning is meant to move little.
    is_slow = moved < min(_SMALL_TOTAL, _SLOW * outcome.steps)
    is_far_behind = outcome.skill < outcome.probe_skill - 0.3
    is_slow = is_slow or (is_far_behind and moved < 2 * _SMALL_TOTAL)
    has_stalled = _has_decayed_early(evidence) and (moved < 2 * _SMALL_TOTAL or outcome.is_poor)
    is_unfinished = outcome.is_poor or outcome.recent_gain > 0.02
    if np.isnan(outcome.skill):
        is_unfinished = is_unfinished and (outcome.last_loss > outcome.first_loss / 2)
        is_slow = is_slow and (moved < _TINY_TOTAL or outcome.recent_gain > 0.02)
    if not ((is_slow and is_unfinished) or has_stalled):
        return
    text = outcome.in_words()
    if not math.isnan(moved):  # Updates are not always logged.
        text = (
            f"In {outcome.steps:,} steps, the median layer has moved by at most {number(moved, 2)} "
            f"of its norm. {text}"
        )
    fixes = remedies.larger_steps(evidence)
    if has_stalled:
        text += " The learning rate was under 1% of its peak for most of the run."
        slower = {"schedule.decay_until": None, "schedule.decay_steps": outcome.steps}
        fixes = [remedies.change_schedule(evidence, "Let the rate decay more slowly.", slower)]
    elif is_warming_up:
        text += " The run ended before its warm-up did."
        shorter = {"schedule.warmup_steps": outcome.steps // 10}
        fixes = [remedies.change_schedule(evidence, "Warm up for a tenth of the run.", shorter)]
    yield finding("slow_learning", "learning_rate_low", None, tags.LOSS, text, tags.LOSS, *fixes)


@rule("unfinished", reads=[tags.LEARNING_RATE])
def unfinished(evidence: Evidence) -> Iterator[Finding]:
    """A run that ended while it had much left to learn, and was learning it."""
    outcome, quarters = evidence.outcome, evidence.outcome.quarters
    if not (evidence.has_ended and evidence.had_time) or _is_warming_up(evidence):
        return
    if outcome.is_adversarial or evidence.state.get("stopped_early"):
        return
    falls = -np.diff(quarters)
    skill = np.fmax(outcome.skill, outcome.held_out_skill)
    left = quarters[-1] / outcome.scale if math.isnan(skill) else 1 - skill
    promise = 4 * outcome.recent_gain * left  # The skill that twice the steps would add.
    if not ((falls > 0).all() and quarters[-1] > 0 and left > _MUCH_LEFT):
        return
    # Every loss levels off, and falls a little at the end. This one has kept most of its pace.
    is_steady = falls[2] > falls[0] / 2 and promise > _WORTH_IT
    is_steep = promise > (2.5 if 0.75 < falls[2] / falls[1] < 2 else 5) * _WORTH_IT
    if not (is_steady or (is_steep and not outcome.beats_the_probes)):
        return
    text = f"From the third quarter to the last, the loss still fell by {outcome.recent_gain:.0%}."
    steps, validation = outcome.validation
    if len(steps) > 1:
        earlier = np.interp(0.75 * steps[-1], steps, validation)
        if not earlier - validation[-1] > falls[-1] / 3:
            return  # Only the training examples gain.
        text += f" The validation loss {course(earlier, validation[-1])}."
    elif outcome.validation_gap > 0.15:
        return
    text += f" {outcome.in_words()}"
    fixes = remedies.train_longer(evidence), remedies.raise_rate(evidence, factor=3)
    yield finding("unfinished", "learning_rate_low", None, tags.LOSS, text, tags.LOSS, *fixes)


@rule("no_learning", reads=[*UPDATE_TAGS, tags.LEARNING_RATE])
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
        text += " The weights move as usual. Ridge regression and nearest neighbours do no better."
        fixes = [
            "Look at a few examples beside their labels: were the two shuffled apart? If they "
            f"match, {_EXPERIMENT}. If that fails, the model is too simple."
        ]
    elif cause == "learning_rate_low":
        text += " It is still falling."
        fixes = [remedies.raise_rate(evidence), remedies.train_longer(evidence)]
    fixes += heads.usual_heads(evidence)
    fixes += remedies.possible(remedies.scale_odd_inputs(evidence, "Standardise the inputs."))
    yield finding("no_learning", cause, None, tags.LOSS, text, tags.LOSS, *fixes)


def _likely_cause(evidence: Evidence) -> Cause:
    outcome = evidence.outcome
    if outcome.recent_gain > 0.05 and outcome.skill < 0:
        return "learning_rate_low"
    are_unrelated = has_plain_features(evidence.task) and outcome.probe_skill < NO_LINK
    is_at_chance = abs(outcome.skill) < 0.1 and evidence.total_update > _TINY_TOTAL
    return "labels" if are_unrelated and is_at_chance else "unknown"


def _can_be_judged(evidence: Evidence) -> bool:
    is_long_enough = evidence.had_time and evidence.outcome.steps >= _FEWEST_STEPS
    return is_long_enough and not _is_warming_up(evidence) and not evidence.outcome.is_adversarial


def _is_warming_up(evidence: Evidence) -> bool:
    rates = evidence.curves[tags.LEARNING_RATE].values
    return len(rates) > 1 and bool(rates[-1] > rates[:-1].max())


def _has_decayed_early(evidence: Evidence) -> bool:
    rates = evidence.curves[tags.LEARNING_RATE].values
    return len(rates) > 3 and bool(np.mean(rates < 0.01 * rates.max()) > 0.7)
