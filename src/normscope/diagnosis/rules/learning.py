"""Runs that learn too slowly, or nothing at all."""

from collections.abc import Iterator

import numpy as np

from normscope.diagnosis.evidence import Evidence
from normscope.runs.findings import Cause, Finding

_FEWEST_STEPS, _ENOUGH_STEPS = 20, 100
_SHORT_WAY, _NO_WAY = 0.25, 0.03  # All updates together, over the norm of the weights.
_SLOW = 5e-4  # One update, likewise.
_EXPERIMENT = "train on 32 examples until they are learnt by heart"


def slow_learning(evidence: Evidence) -> Iterator[Finding]:
    """Weights that have hardly moved cannot have learnt much, whatever else is true."""
    outcome, travel = evidence.outcome, evidence.travel
    if not _can_be_judged(evidence) or outcome.has_learnt or outcome.has_blown_up:
        return
    if outcome.skill_between(0.0, 0.1) > 0.3 or outcome.skill > 0.8:
        return  # Fine-tuning is meant to move little.
    is_slow = travel < min(_SHORT_WAY, _SLOW * outcome.steps)
    has_stalled = _has_decayed_early(evidence) and travel < 2 * _SHORT_WAY
    is_unfinished = outcome.is_poor or outcome.recent_gain > 0.02
    if np.isnan(outcome.skill):
        is_unfinished = is_unfinished and (outcome.last_loss > outcome.first_loss / 2)
        is_slow = is_slow and (travel < _NO_WAY or outcome.recent_gain > 0.02)
    if not ((is_slow and is_unfinished) or has_stalled):
        return
    text = (
        f"In {outcome.steps:,} steps, the median layer has moved by at most {travel:.2g} of its "
        f"norm. {outcome.in_words()}"
    )
    advice = f"{evidence.change_rate('Raise')} by a factor of ten."
    if has_stalled:
        advice = "Let the rate decay more slowly. It was under 1% of its peak for most of the run."
    elif any(optimizer.clipping for optimizer in evidence.task.optimizers):
        advice += " Or loosen the clipping."
    where, step = "losses/total", evidence.first_step
    yield Finding("slow_learning", step, where, text, advice, where, cause="learning_rate_low")


def no_learning(evidence: Evidence) -> Iterator[Finding]:
    outcome = evidence.outcome
    is_a_baseline = len(evidence.variable_order) == 1 and not evidence.curves.names("kernel_gain")
    is_long_enough = outcome.steps >= _ENOUGH_STEPS or (outcome.terms and evidence.travel > 0.5)
    if not (_can_be_judged(evidence) and is_long_enough) or is_a_baseline:
        return
    if not outcome.learns_nothing or outcome.has_blown_up:
        return
    text, cause = outcome.in_words(), _likely_cause(evidence)
    advice = (
        f"The evidence does not decide why. To find out, {_EXPERIMENT}. If that fails, the model "
        "or the optimizer is at fault. If it works, the labels or the amount of data are."
    )
    if cause == "labels":
        text += " The weights move as usual, and a ridge regression on the inputs does no better."
        advice = (
            "Look at a few examples beside their labels: were the two shuffled apart? If they "
            f"match, {_EXPERIMENT}. If that fails, the model is too simple."
        )
    elif cause == "learning_rate_low":
        text += " It is still falling."
        advice = f"{evidence.change_rate('Raise')}, or train for longer."
    where = "losses/total"
    yield Finding("no_learning", evidence.first_step, where, text, advice, where, cause=cause)


def _likely_cause(evidence: Evidence) -> Cause:
    outcome, terms = evidence.outcome, evidence.task.terms.values()
    if outcome.recent_gain > 0.05 and outcome.skill < 0:
        return "learning_rate_low"
    are_unrelated = [term.linear_skill is not None and term.linear_skill < 0.03 for term in terms]
    is_at_chance = abs(outcome.skill) < 0.1 and evidence.travel > _NO_WAY
    return "labels" if are_unrelated and all(are_unrelated) and is_at_chance else "unknown"


def _can_be_judged(evidence: Evidence) -> bool:
    """Not before the warm-up is over."""
    rates = evidence.curves["optimizer/learning_rate"].values
    is_warming_up = len(rates) > 1 and rates[-1] > rates[:-1].max()
    is_long_enough = evidence.had_time and evidence.outcome.steps >= _FEWEST_STEPS
    return is_long_enough and not is_warming_up and not evidence.outcome.is_adversarial


def _has_decayed_early(evidence: Evidence) -> bool:
    rates = evidence.curves["optimizer/learning_rate"].values
    return len(rates) > 3 and bool(np.mean(rates < 0.01 * rates.max()) > 0.7)
