"""Remedies that change a run's settings. Their values are first guesses, and none was tried."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from normscope.config.overrides import written
from normscope.diagnosis import keras_layers
from normscope.diagnosis.evidence import Evidence
from normscope.diagnosis.wording import from_to
from normscope.runs import tags
from normscope.runs.examples import Example
from normscope.runs.findings import LEAVE_OUT, Remedy

# A tenth of an absurd rate is still absurd, so a new rate goes at least as far as these.
_HIGHEST_LOWERED_RATE, _LOWEST_RAISED_RATE = 0.01, 1e-4
_TIGHT_CLIPPING, _LARGE_EPSILON, _HIGH_MOMENTUM = 0.01, 1e-4, 0.98
_OUTLYING = 100  # Times the lowest of the highest losses.
_CLIPPING = ("optimizer.clip_global_norm", "optimizer.clip_variable_norm", "optimizer.clip_value")


def change(evidence: Evidence, sentence: str, values: Mapping[str, Any]) -> Remedy:
    """Overrides those keys of `values` that the run has with another value, and layers' keys."""
    settings = evidence.settings
    overrides = [
        f"{key}={_typed(value)}"
        for key, value in values.items()
        if (settings[key] != value if key in settings else key.startswith(keras_layers.PREFIX))
    ]
    return Remedy(sentence, overrides)


def possible(*alternatives: Remedy) -> list[Remedy]:
    """Those that have overrides. As words alone, they would only lengthen the advice."""
    return [remedy for remedy in alternatives if remedy.overrides]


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


def smaller_steps(evidence: Evidence) -> list[Remedy]:
    """A lower rate, unless a momentum near 1 or an unbounded recurrence is the likelier fault."""
    keys = ("optimizer.momentum", "optimizer.beta_1")
    high = [key for key in keys if (evidence.settings.get(key) or 0) > _HIGH_MOMENTUM]
    momentum = change(evidence, "Lower the momentum to 0.9.", dict.fromkeys(high, 0.9))
    tanh = keras_layers.bounded_recurrence(evidence)
    bounded = change(evidence, 'Give the recurrent layers activation="tanh".', tanh)
    return [*possible(momentum), lower_rate(evidence), *possible(bounded)]


def larger_steps(evidence: Evidence) -> list[Remedy]:
    """A higher rate, after whatever holds the steps down at any rate."""
    settings, optimizers, fixes = evidence.settings, evidence.task.optimizers, []
    if (settings.get("optimizer.epsilon") or 0) > _LARGE_EPSILON:
        fixes.append(
            change(evidence, "Lower the optimizer's epsilon.", {"optimizer.epsilon": 1e-7})
        )
    fixes.append(raise_rate(evidence))
    if limits := [optimizer.clipping for optimizer in optimizers if optimizer.clipping]:
        looser = {key: max(100.0 * settings[key], 1.0) for key in _CLIPPING if settings.get(key)}
        place = 0 if min(limits) < _TIGHT_CLIPPING else len(fixes)
        fixes.insert(place, change(evidence, "Loosen the clipping.", looser))
    if any(optimizer.kind in ("SGD", "Adadelta", "Adagrad", "Ftrl") for optimizer in optimizers):
        rate = adam_rate(evidence.outcome.steps)
        adam = ["optimizer=adam", f"optimizer.learning_rate={rate:g}"] if settings else []
        fixes.append(Remedy("Take Adam, whose steps do not depend on the gradient's size.", adam))
    return fixes


def adam_rate(steps: int, reach: float = 3) -> float:
    """Adam moves a weight by about its rate at each step, and by `reach` in the whole run."""
    return float(f"{min(max(reach / max(steps, 1), 0.001), 0.03):.1g}")


def change_schedule(evidence: Evidence, sentence: str, values: Mapping[str, Any]) -> Remedy:
    """The arguments of a Keras schedule mean other things, so that gives way to a constant rate."""
    changed = change(evidence, sentence, values)
    has_own_keys = changed.overrides and "schedule.keras_class" not in evidence.settings
    if has_own_keys or evidence.settings.get("choices.schedule", "constant") == "constant":
        return changed
    return Remedy("Keep the rate at the peak of its schedule.", ["schedule=constant"])


def clip_to_usual(evidence: Evidence) -> list[Remedy]:
    """By the gradient norm of the run's first steps. Empty if none was logged."""
    norms = evidence.curves[tags.GRADIENT_NORM].finite().values[:3]
    return possible(clip_gradients(evidence, float(norms.min()))) if len(norms) else []


def raise_weight_decay(evidence: Evidence) -> Remedy:
    """A new penalty starts at about the loss of a constant, within the range that is usual."""
    sentence, penalty = "Raise the weight decay.", "optimizer.weight_decay_loss"
    squares, chance = evidence.curves[tags.WEIGHT_NORM].last ** 2, evidence.outcome.chance or 1
    factor = chance * (min(max(2 / squares, 1e-4), 1e-2) if squares > 0 else 1e-3)
    keys = "optimizer.weight_decay", "optimizer.weight_decay_gradient", penalty
    raised = {key: 10.0 * evidence.settings[key] for key in keys if evidence.settings.get(key)}
    if not raised or raised.get(penalty, math.inf) < factor:
        raised[penalty] = float(f"{factor:.1g}")
    return change(evidence, sentence, raised)


def lower_penalty(evidence: Evidence, what: str, *keys: str, of_outputs: bool) -> list[Remedy]:
    """Of `keys` and the layers' regularizers: to a hundredth, or else to nothing."""
    fixes = []
    for factor, sentence in ((0.01, f"Lower {what} a hundredfold."), (0.0, f"Take out {what}.")):
        values = keras_layers.scaled_regularizers(evidence, factor, of_outputs=of_outputs)
        values |= {k: factor * evidence.settings[k] for k in keys if evidence.settings.get(k)}
        fixes.append(change(evidence, sentence, values))
    return [fixes[0], *possible(fixes[1])]


def scale_inputs(evidence: Evidence, sentence: str) -> Remedy:
    """A `Rescaling` in the model would spoil the standardised inputs again."""
    values = keras_layers.of_kind(evidence, "Rescaling", scale=1.0)
    return change(evidence, sentence, {"data.scale_inputs": True} | values)


def scale_odd_inputs(evidence: Evidence, sentence: str) -> Remedy:
    """It has overrides only if some input is far from size 1, and the model leaves it so."""
    sizes = [math.hypot(one.values.mean, one.values.std) for one in evidence.task.inputs.values()]
    is_seen_to = evidence.layers_of_kind("Rescaling", "Normalization", "Embedding")
    are_odd = any(not 0.1 < size < 3 for size in sizes) and not is_seen_to
    return scale_inputs(evidence, sentence) if are_odd else Remedy(sentence)


def leave_out(evidence: Evidence, sentence: str, examples: Sequence[Example] = ()) -> Remedy:
    """With `examples` go all that any step was blamed on, and the outliers among the losses."""
    kept = evidence.examples
    bad = [*examples, *(example for blame in kept.blames for example in blame.examples)]
    if bad and kept.ranking and kept.ranking.highest and kept.ranking.highest[-1] > 0:
        limit = max(_OUTLYING * kept.ranking.highest[-1], kept.ranking.mean_loss)
        bad += [one for one in kept.ranking.examples if one.loss is None or one.loss > limit]
    # An example that is drawn afresh has only its place in a batch.
    names = [one.name for one in bad if not re.fullmatch(r"place \d+ in the batch .*", one.name)]
    entries = [re.sub(r"^((?:row|line|example) \d+) of .*", r"\1", name) for name in names]
    earlier = evidence.settings.get(LEAVE_OUT) or []
    return change(evidence, sentence, {LEAVE_OUT: list(dict.fromkeys([*earlier, *entries]))})


def train_longer(evidence: Evidence) -> Remedy:
    key = "trainer.epochs" if evidence.settings.get("trainer.epochs") else "trainer.steps"
    return scale(evidence, "Train for longer.", 3, key)


def model_keys(evidence: Evidence, ending: str, value: Any) -> list[str]:
    """The keys of the model and its parts that have `value`, and a name that ends so."""
    keys = [key for key in evidence.settings if key.startswith("model.") and key.endswith(ending)]
    return [key for key in keys if evidence.settings[key] == value]


def _typed(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:g}"
    return value if isinstance(value, str) and value.isidentifier() else written(value)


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
