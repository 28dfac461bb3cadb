"""The changes that a run suggests: the remedies of its findings, and a short general list."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from normscope.diagnosis import heads, keras_layers, remedies
from normscope.diagnosis.curves import Curve
from normscope.diagnosis.evidence import Evidence
from normscope.diagnosis.rules.activations import is_linear_stack
from normscope.diagnosis.task_kinds import form_of, has_plain_features
from normscope.repairing.changes import Change
from normscope.repairing.range_test import RATE, rate_overrides
from normscope.runs import tags
from normscope.runs.findings import Cause, Finding, Remedy
from normscope.runs.task import Term

_AMOUNTS = ("amounts", "dense")
_ADAMS = ("Adam", "AdamW", "Nadam", "Muon")
_HIDDEN: Cause = "hidden_activation"
_BOLD_REACH = 8  # That gets a small network off a plateau.
_STILL_GAINING = 0.15  # Of the validation error, over the second half of the run.


def from_findings(findings: Sequence[Finding], *, is_whole: bool) -> Iterator[Change]:
    """The part of a run cannot show that the whole would learn too little."""
    for finding in findings:
        if is_whole or finding.cause != "learning_rate_low":
            steps = (0 if f.whole_run else f.step for f in findings if f.cause == finding.cause)
            onset = min(steps)
            for remedy in finding.remedies:
                if remedy.overrides:
                    overrides = tuple(remedy.overrides)
                    yield Change(remedy.sentence, overrides, finding.cause, finding.kind, onset)


def with_rate(evidence: Evidence, rate: float, sentence: str = "Take the rate") -> Change:
    overrides = tuple(rate_overrides(evidence.settings, rate))
    is_lower = rate < evidence.settings[RATE]
    cause: Cause = "learning_rate_high" if is_lower else "learning_rate_low"
    return Change(f"{sentence} {rate:.3g}.", overrides, cause)


def left_to_learn(evidence: Evidence) -> float:
    """From 1 at chance to 0 at perfection, on validation data. NaN if that is not known.

    An accuracy is coarse, and a loss may be the very thing that is wrong, so both count.
    """
    outcome = evidence.outcome
    if outcome.has_blown_up:
        return 1.0
    score = outcome.validation_score
    skills = np.array([outcome.validation_skill, score.skill if score else math.nan])
    known = skills[~np.isnan(skills)].clip(0, 1)
    return 1 - float(known.mean()) if len(known) else math.nan


def of_the_setup(evidence: Evidence) -> Iterator[Change]:
    """What is unusual, although no rule has blamed it."""
    if _has_odd_inputs(evidence):
        yield from _as_change(
            remedies.scale_inputs(evidence, "Standardise the inputs."), "input_scale"
        )
    for name, term in evidence.task.terms.items():
        if _has_odd_targets(term):
            yield from _as_change(heads.scale_targets(evidence, name), "target_scale")
    rates = evidence.curves[tags.LEARNING_RATE]
    if rates.mean_between(0.3, 1) < 0.1 * rates.values.max(initial=0):
        yield Change("Keep the rate constant.", ("schedule=constant",), "learning_rate_low")
    if evidence.settings.get("trainer.shuffle") is False:
        yield Change("Shuffle the examples.", ("trainer.shuffle=true",), "data_order")
    ranking = evidence.examples.ranking
    if evidence.settings["trainer.batch_size"] < 8 and ranking and ranking.size > 100:
        yield Change("Use batches of 32.", ("trainer.batch_size=32",), "learning_rate_high")


def adam(evidence: Evidence, rate: float) -> Iterator[Change]:
    if not any(optimizer.kind in _ADAMS for optimizer in evidence.task.optimizers):
        overrides = ("optimizer=adam", *rate_overrides(evidence.settings, rate))
        yield Change("Take Adam.", overrides, "learning_rate_low")


def all_at_once(evidence: Evidence, length: int, *, is_second_try: bool) -> list[Change]:
    """For a run that still fails, and may have several faults of which none shows alone."""
    changes = [*of_the_setup(evidence), *of_the_model(evidence)]
    if is_second_try or not changes:
        leaky = keras_layers.leaky_relus(evidence)
        changes += _as_change(remedies.change(evidence, "Use leaky ReLUs.", leaky), _HIDDEN)
    rate = remedies.adam_rate(length, _BOLD_REACH)
    if optimizer := list(adam(evidence, rate)):
        return changes + optimizer
    is_near = rate / 4 < evidence.settings[RATE] < 2 * rate
    return changes if is_near else [*changes, with_rate(evidence, rate)]


def of_the_model(evidence: Evidence) -> Iterator[Change]:
    """The usual choices, for a Keras model that has others.

    A loss says what the user wants, so it is only replaced if it fails, or is clearly a makeshift.
    """
    terms = evidence.task.terms.values()
    is_makeshift = all(t.kind != "other" and form_of(t) not in _AMOUNTS for t in terms)
    for head in heads.usual_heads(evidence) if is_makeshift or evidence.outcome.is_poor else ():
        yield from _as_change(head, "loss_function")
    old = ("sigmoid", "softmax", "hard_sigmoid", *["linear"] * is_linear_stack(evidence))
    relus = keras_layers.hidden_relus(evidence, *old)
    yield from _as_change(remedies.change(evidence, "Use a ReLU in hidden layers.", relus), _HIDDEN)
    heavy = [path for path, layer in evidence.task.layers.items() if (layer.rate or 0) > 0.5]
    rates = keras_layers.dropout_rates(evidence, heavy, 0.2)
    yield from _as_change(remedies.change(evidence, "Drop less.", rates), "regularization")
    if evidence.curves[tags.WEIGHT_DECAY_LOSS].last > 0.2 * evidence.outcome.last_loss:
        key = "optimizer.weight_decay_loss"
        lower = remedies.lower_penalty(evidence, "the penalty", key, of_outputs=False)
        yield from _as_change(lower[0], "regularization")


def longer(evidence: Evidence, errors: Curve) -> Iterator[Change]:
    """`errors` are on validation data. The last of them alone may be unlucky."""
    steps, values = errors
    if len(steps) > 1 and math.isfinite(errors.last):
        halfway = values[steps <= max(steps[-1] / 2, steps[0])].min()
        if errors.last < halfway and values[-2:].min() < halfway - _STILL_GAINING * abs(halfway):
            yield from _as_change(remedies.train_longer(evidence), "learning_rate_low")


def _as_change(remedy: Remedy, cause: Cause) -> Iterator[Change]:
    if remedy.overrides:
        yield Change(remedy.sentence, tuple(remedy.overrides), cause)


def _has_odd_inputs(evidence: Evidence) -> bool:
    if any(not 0.1 < size < 4 for size in evidence.at_start(tags.INPUTS_RMS_MAX).values()):
        return not evidence.layers_of_kind("Embedding")
    given = [entry.values for entry in evidence.task.inputs.values()]
    return has_plain_features(evidence.task) and any(abs(v.mean) > 2 * v.std for v in given)


def _has_odd_targets(term: Term) -> bool:
    targets = term.targets
    is_odd = not 0.1 < targets.std < 4 or abs(targets.mean) > 3 * targets.std
    return is_odd and form_of(term) in _AMOUNTS
