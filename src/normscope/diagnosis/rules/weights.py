"""Weights that start badly, that regularization holds down, or that are never trained."""

import math
from collections.abc import Iterator

import numpy as np

from normscope.diagnosis.evidence import Evidence, and_others
from normscope.diagnosis.outcome import first, late
from normscope.runs.findings import Finding

# A kernel's gain is the factor by which it scales an input. Keras' initializers give 0.3 to 1.5.
_LARGE_GAIN, _SMALL_GAIN, _FADED = 2.5, 0.3, 2e-3
_ALIKE = 0.01  # The share of a kernel that differs from unit to unit.
_SHRUNK = 0.5
_HEAVY_DROPOUT = 0.75
_KERAS_DEFAULT = 'kernel_initializer="glorot_uniform" or "he_normal"'


def identical_units(evidence: Evidence) -> Iterator[Finding]:
    """Equal units get equal gradients. One layer that starts at zero among random ones is fine."""
    start, end = evidence.at_start("kernel_spread"), evidence.at_end("kernel_spread")
    gains, trained = evidence.at_start("kernel_gain"), evidence.trained_layers
    hidden = [name for name in start if name in trained and name not in evidence.output_layers]
    alike = [name for name in hidden if start[name] < _ALIKE]
    if evidence.outcome.has_learnt or not alike:
        return
    lasting = [name for name in alike if end[name] < _ALIKE and evidence.outcome.steps >= 20]
    constant = [name for name in alike if gains[name] > 0]
    affected = lasting or constant or (alike if alike == hidden else [])
    if affected:
        where = affected[0]
        text = "Its kernel starts at 0" if gains[where] == 0 else "Its units all start alike"
        text += ", and they are still identical." if lasting else "."
        advice = "Start from random weights" + evidence.advice(
            train=".", watch=f": {_KERAS_DEFAULT}."
        )
        tag, text = f"kernel_spread/{where}", text + and_others(affected, where)
        yield Finding("identical_units", 1, where, text, advice, tag, cause="initialization")


def initial_scale(evidence: Evidence) -> Iterator[Finding]:
    outcome, gains = evidence.outcome, evidence.at_start("kernel_gain")
    gains = {name: gain for name, gain in gains.items() if name in evidence.trained_layers}
    if outcome.has_learnt or not gains:
        return
    large = [name for name, gain in gains.items() if gain > _LARGE_GAIN]
    small = [name for name, gain in gains.items() if 0 < gain < _SMALL_GAIN]
    is_normalized = any(
        layer.kind.endswith("Normalization") and layer.kind != "Normalization"
        for layer in evidence.task.layers.values()
    )
    start_skill = outcome.skill_between(0.0, 0.0)
    is_wild = start_skill < -2 or max(evidence.at_start("saturation").values(), default=0) > 0.3
    is_held_back = evidence.had_time and (outcome.is_poor or outcome.skill < 0.6)
    if large and (is_wild or (math.isnan(start_skill) and not is_normalized)):
        kind, affected, where = "large_weights", large, max(large, key=gains.__getitem__)
    elif math.prod(gains[name] for name in small) < _FADED and is_held_back and not is_normalized:
        kind, affected, where = "small_weights", small, min(small, key=gains.__getitem__)
    else:
        return
    text = f"At the start, it scales its input by {gains[where]:.2g}, where about 1 is usual."
    text += and_others(affected, where)
    advice = "Scale the initial weights by the number of inputs"
    advice += evidence.advice(train=".", watch=f": {_KERAS_DEFAULT}.")
    yield Finding(kind, 1, where, text, advice, f"kernel_gain/{where}", cause="initialization")


def shrinking_weights(evidence: Evidence) -> Iterator[Finding]:
    outcome, curves = evidence.outcome, evidence.curves
    if outcome.has_learnt or outcome.has_blown_up or not evidence.had_time:
        return
    shares = {}
    for layer, tag in zip(evidence.updates.names, evidence.updates.tags, strict=True):
        norms = curves[tag.replace("updates/", "weights/", 1)]
        gains = curves[f"kernel_gain/{layer}"]  # Unlike the norm, its first value is before a step.
        sizes = gains if len(gains.steps) else norms
        shares[layer] = float(np.divide(late(sizes), first(sizes)))
    shrunk = [layer for layer, share in shares.items() if share < _SHRUNK]
    penalty = curves["losses/weight_decay"]
    decays = any(optimizer.weight_decay for optimizer in evidence.task.optimizers)
    if not shrunk or not (decays or penalty.values.any()):
        return
    # A penalty that only prunes leaves a model that fits its training data better than new data.
    underfits = outcome.skill < 0.7 and not outcome.validation_gap > 0.1
    data_loss = outcome.last_loss - late(penalty)
    is_outweighed = math.isnan(outcome.skill) and (
        late(penalty) > 3 * abs(data_loss) or (decays and np.median([*shares.values()]) < 0.2)
    )
    if not (outcome.is_poor or underfits or is_outweighed):
        return
    where = min(shrunk, key=shares.__getitem__)
    text = f"Its weights have shrunk to {shares[where]:.2g} of their first size."
    text += f"{and_others(shrunk, where)} {outcome.in_words()}"
    key = evidence.advice(train="optimizer.weight_decay", watch="the optimizer's weight_decay")
    if penalty.values.any():
        text += f" The penalty began at {first(penalty):.3g}."
        key = evidence.advice(train="optimizer.weight_decay_loss", watch="the kernel_regularizer")
    advice = f"Lower {key} by a factor of ten or more."
    tag = f"kernel_gain/{where}"
    steps, values = curves[tag]
    step = (
        int(steps[np.argmax(values < _SHRUNK * values[0])]) if len(steps) else evidence.first_step
    )
    yield Finding("shrinking_weights", step, where, text, advice, tag, cause="regularization")


def heavy_dropout(evidence: Evidence) -> Iterator[Finding]:
    outcome = evidence.outcome
    rates = {path: layer.rate or 0.0 for path, layer in evidence.task.layers.items()}
    heavy = [path for path, rate in rates.items() if rate >= _HEAVY_DROPOUT]
    is_held_back = outcome.is_poor or outcome.skill < 0.8 or outcome.skill_between(None) < 0.5
    if heavy and evidence.had_time and is_held_back and not outcome.has_learnt:
        where = max(heavy, key=rates.__getitem__)
        text = f"It drops {rates[where]:.0%} of its inputs.{and_others(heavy, where)}"
        text += f" {outcome.in_words()}"
        key = evidence.advice(train="model.dropout", watch="its rate")
        advice = f"Lower {key}, which is the share to drop and not to keep. 0.1 to 0.5 is usual."
        tag = "losses/total"
        yield Finding("heavy_dropout", 1, where, text, advice, tag, cause="regularization")


def untrained_layers(evidence: Evidence) -> Iterator[Finding]:
    """Freezing is mostly meant, so it is blamed only for a poor result."""
    outcome, curves = evidence.outcome, evidence.curves
    layers = list(evidence.at_start("kernel_gain"))
    is_blind = not curves.names("gradients") and bool(curves.names("weights"))
    collections = evidence.config.get("collections") or {}
    is_filtered = collections.get("include") or collections.get("exclude")
    is_filtered = is_filtered or "gradients" not in collections.get("names", ())
    if outcome.has_learnt or not evidence.had_time or is_blind or is_filtered:
        return
    untrained = [name for name in layers if name not in evidence.trained_layers]
    still = [name for name in untrained if np.ptp(curves[f"kernel_gain/{name}"].values) == 0]
    forgotten = [name for name in still if f"weights/{name}/kernel" in curves]
    is_held_back = (outcome.is_poor or outcome.skill < 0.5) and not evidence.travel < 0.03
    if outcome.steps < 20 or not (
        forgotten or (is_held_back and 2 * len(still) >= len(layers) > 0)
    ):
        return
    affected = forgotten or still
    text = "It is trainable, but no optimizer updates it." if forgotten else "It is frozen."
    text += f"{and_others(affected, affected[0])} {outcome.in_words()}"
    advice = evidence.advice(
        train="Take it out of trainer.freeze, unless its weights are pretrained for such data.",
        watch="Set trainable=True and compile again, unless it is pretrained for such data.",
    )
    if forgotten:
        advice = "Pass all of model.trainable_variables to the tape and to the optimizer."
    tag = f"kernel_gain/{affected[0]}"
    yield Finding("untrained_layers", 1, affected[0], text, advice, tag, cause="disconnected")
