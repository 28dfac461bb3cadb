"""Remedies that change a run's settings. Their values are first guesses, and none was tried."""

import json
from collections.abc import Mapping
from typing import Any

from normscope.diagnosis.evidence import Evidence
from normscope.diagnosis.wording import from_to
from normscope.runs import tags
from normscope.runs.findings import Remedy

# A tenth of an absurd rate is still absurd, so a new rate goes at least as far as these.
_HIGHEST_LOWERED_RATE, _LOWEST_RAISED_RATE = 0.01, 1e-4


def change(evidence: Evidence, sentence: str, values: Mapping[str, Any]) -> Remedy:
    """Overrides those keys of `values` that the run has, and has with another value."""
    overrides = [
        f"{key}={value:g}" if isinstance(value, float) else f"{key}={json.dumps(value)}"
        for key, value in values.items()
        if evidence.settings.get(key, value) != value
    ]
    return Remedy(sentence, overrides)


def scale(evidence: Evidence, sentence: str, factor: float, *keys: str) -> Remedy:
    """Multiplies those of `keys` that the run has set to a number."""
    values = {key: evidence.settings.get(key) for key in keys}
    scaled = {key: factor * old for key, old in values.items() if isinstance(old, int | float)}
    return change(evidence, sentence, scaled)


def lower_rate(evidence: Evidence) -> Remedy:
    rate = _learning_rate(evidence)
    return _change_rate(evidence, "Lower", rate, min(rate / 10, _HIGHEST_LOWERED_RATE))


def raise_rate(evidence: Evidence, factor: float = 10) -> Remedy:
    rate = _learning_rate(evidence)
    return _change_rate(evidence, "Raise", rate, max(rate * factor, _LOWEST_RAISED_RATE))


def clip_gradients(evidence: Evidence, usual_norm: float) -> Remedy:
    """At about three times the usual norm, which leaves ordinary steps as they are."""
    limit = float(f"{3 * usual_norm:.1g}") or 1.0
    limit = min(limit, evidence.settings.get("optimizer.clip_global_norm") or limit)
    return change(evidence, "Clip the gradients.", {"optimizer.clip_global_norm": limit})


def loosen_clipping(evidence: Evidence) -> list[Remedy]:
    """Empty for a run that does not clip."""
    if not any(optimizer.clipping for optimizer in evidence.task.optimizers):
        return []
    keys = ("optimizer.clip_global_norm", "optimizer.clip_variable_norm", "optimizer.clip_value")
    return [scale(evidence, "Loosen the clipping.", 100, *keys)]


def raise_weight_decay(evidence: Evidence) -> Remedy:
    sentence, penalty = "Raise the weight decay.", "optimizer.weight_decay_loss"
    keys = "optimizer.weight_decay", "optimizer.weight_decay_gradient", penalty
    raised = scale(evidence, sentence, 10, *keys)
    return raised if raised.overrides else change(evidence, sentence, {penalty: 1e-4})


def train_longer(evidence: Evidence) -> Remedy:
    key = "trainer.epochs" if evidence.settings.get("trainer.epochs") else "trainer.steps"
    return scale(evidence, "Train for longer.", 3, key)


def model_keys(evidence: Evidence, ending: str, value: Any) -> list[str]:
    """The keys of the model and its parts that have `value`, and a name that ends so."""
    keys = [key for key in evidence.settings if key.startswith("model.") and key.endswith(ending)]
    return [key for key in keys if evidence.settings[key] == value]


def _learning_rate(evidence: Evidence) -> float:
    """The peak of the schedule. A watched run has it only in its logs."""
    logged = evidence.curves[tags.LEARNING_RATE].values
    return float(evidence.settings.get("optimizer.learning_rate", logged.max(initial=0)))


def _change_rate(evidence: Evidence, verb: str, old: float, new: float) -> Remedy:
    """Groups that have a rate of their own keep its ratio to the main one."""
    sentence = f"{verb} the optimizer's learning_rate"
    if not old:  # It is 0, or was not logged.
        return change(evidence, f"{sentence}.", {"optimizer.learning_rate": new})
    optimizer_keys = [key for key in evidence.settings if key.startswith("optimizer.")]
    rates = sorted((key for key in optimizer_keys if key.endswith(".learning_rate")), key=len)
    return scale(evidence, f"{sentence} {from_to(old, new)}.", new / old, *rates)
