"""Weights that start badly, that regularization holds down, or that are never trained."""

import math
from collections.abc import Iterator

import numpy as np

from normscope.diagnosis import keras_layers, remedies
from normscope.diagnosis.evidence import UPDATE_TAGS, Evidence, is_bias
from normscope.diagnosis.rule import finding, rule
from normscope.diagnosis.wording import and_others, number
from normscope.runs import tags
from normscope.runs.findings import Finding, Remedy

# A kernel's gain is the factor by which it scales an input. Keras' initializers give 0.3 to 1.5.
_LARGE_GAIN, _SMALL_GAIN, _FADED = 2.5, 0.3, 2e-3
_ALIKE = 0.01  # The share of a kernel that differs from unit to unit.
_SHRUNK = 0.5
_GRADIENT_DECAY = "optimizer.weight_decay_gradient"
_HEAVY_DROPOUT = 0.75
_KERAS_DEFAULT = 'kernel_initializer="glorot_uniform" or "he_normal"'


@rule("identical_units", reads=[tags.KERNEL_SPREAD, tags.KERNEL_GAIN, tags.GRADIENTS, tags.WEIGHTS])
def identical_units(evidence: Evidence) -> Iterator[Finding]:
    """Equal units get equal gradients. One layer that starts at zero among random ones is fine."""
    start, end = evidence.at_start(tags.KERNEL_SPREAD), evidence.at_end(tags.KERNEL_SPREAD)
    gains, trained = evidence.at_start(tags.KERNEL_GAIN), evidence.trained_layers
    hidden = [name for name in start if name in trained and name not in evidence.output_layers]
    alike = [name for name in hidden if start[name] < _ALIKE]
    if evidence.outcome.has_learnt:
        return
    if not alike:
        yield from _always_zero(evidence)
        return
    lasting = [name for name in alike if end[name] < _ALIKE and evidence.outcome.steps >= 20]
    constant = [name for name in alike if gains.get(name)]
    affected = lasting or constant or (alike if alike == hidden else [])
    if affected:
        where = affected[0]
        text = "Its kernel starts at 0" if gains.get(where) == 0 else "Its units all start alike"
        text += ", and they are still identical." if lasting else "."
        all_alike = [name for name in start if name in trained and start[name] < _ALIKE]
        fix = _start_afresh(evidence, f"Start from random weights: {_KERAS_DEFAULT}.", all_alike)
        tag, text = f"{tags.KERNEL_SPREAD}/{where}", text + and_others(affected, where)
        yield finding("identical_units", "initialization", None, where, text, tag, fix)


def _always_zero(evidence: Evidence) -> Iterator[Finding]:
    """Such as two embeddings that are multiplied, each of which keeps the other at 0."""
    names = [name for name in evidence.at_start(tags.WEIGHTS) if not is_bias(name)]
    zero = [name for name in names if not evidence.curves[f"{tags.WEIGHTS}/{name}"].values.any()]
    if zero and evidence.had_time and evidence.outcome.is_poor:
        text = f"It starts at 0, and has never left it.{and_others(zero, zero[0])}"
        fix = _start_afresh(evidence, f"Start {zero[0]} from random values.", zero)
        tag = f"{tags.WEIGHTS}/{zero[0]}"
        yield finding("identical_units", "initialization", None, zero[0], text, tag, fix)


def _start_afresh(evidence: Evidence, sentence: str, names: list[str]) -> Remedy:
    """With them go all kernels of an odd size and all large biases: one mistake made them so."""
    gains, norms = evidence.at_start(tags.KERNEL_GAIN), evidence.at_start(tags.WEIGHTS)
    odd = [name for name, gain in gains.items() if not _SMALL_GAIN < gain < _LARGE_GAIN]
    odd = [name for name in odd if name in evidence.trained_layers]
    biases = [name for name, norm in norms.items() if name.endswith("/bias") and norm > 1]
    values = keras_layers.usual_initializers(evidence, [*names, *odd])
    return remedies.change(evidence, sentence, values | keras_layers.zero_biases(evidence, biases))


@rule(
    "large_weights",
    "small_weights",
    reads=[tags.KERNEL_GAIN, tags.SATURATION, tags.GRADIENTS, tags.WEIGHTS],
)
def initial_scale(evidence: Evidence) -> Iterator[Finding]:
    outcome, gains = evidence.outcome, evidence.at_start(tags.KERNEL_GAIN)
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
    saturation = max(evidence.at_start(tags.SATURATION).values(), default=0)
    starts_far_off = start_skill < -2 or saturation > 0.3
    is_held_back = evidence.had_time and (outcome.is_poor or outcome.skill < 0.6)
    # A few small kernels among ordinary ones are heads or residual branches, and are meant.
    fades = (
        len(small) >= max(len(gains) / 2, 2) and math.prod(gains[name] for name in small) < _FADED
    )
    if large and (starts_far_off or (math.isnan(start_skill) and not is_normalized)):
        kind, affected, where = "large_weights", large, max(large, key=gains.__getitem__)
    elif fades and is_held_back and not is_normalized:
        kind, affected, where = "small_weights", small, min(small, key=gains.__getitem__)
    else:
        return
    text = (
        f"At the start, it scales its input by {number(gains[where], 2)}, where about 1 is usual."
    )
    text += and_others(affected, where)
    sentence = f"Scale the initial weights by the number of inputs: {_KERAS_DEFAULT}."
    fix = _start_afresh(evidence, sentence, affected)
    yield finding(kind, "initialization", None, where, text, f"{tags.KERNEL_GAIN}/{where}", fix)


@rule("shrinking_weights", reads=[*UPDATE_TAGS, tags.WEIGHT_DECAY_LOSS])
def shrinking_weights(evidence: Evidence) -> Iterator[Finding]:
    outcome, curves = evidence.outcome, evidence.curves
    if outcome.has_learnt or outcome.has_blown_up or not evidence.had_time:
        return
    shares = {}
    for layer, tag in zip(evidence.updates.names, evidence.updates.tags, strict=True):
        norms = curves[tag.replace(tags.UPDATES, tags.WEIGHTS, 1)]
        gains = curves[f"{tags.KERNEL_GAIN}/{layer}"]  # Its first value is from before the step.
        sizes = gains if len(gains.steps) else norms
        shares[layer] = float(np.divide(sizes.late_mean, sizes.first))
    shrunk = [layer for layer, share in shares.items() if share < _SHRUNK]
    penalty = curves[tags.WEIGHT_DECAY_LOSS]
    decays = any(optimizer.weight_decay for optimizer in evidence.task.optimizers)
    decays = decays or bool(evidence.settings.get(_GRADIENT_DECAY))
    if not shrunk or not (decays or penalty.values.any()):
        return
    # A penalty that only prunes leaves a model that fits its training data better than new data.
    underfits = outcome.skill < 0.7 and not outcome.validation_gap > 0.1
    if outcome.beats_the_probes and outcome.skill > outcome.probe_skill + 0.15:
        return
    data_loss = outcome.last_loss - penalty.late_mean
    is_outweighed = math.isnan(outcome.skill) and (
        penalty.late_mean > 3 * abs(data_loss) or (decays and np.median([*shares.values()]) < 0.2)
    )
    if not (outcome.is_poor or underfits or is_outweighed):
        return
    where = min(shrunk, key=shares.__getitem__)
    text = f"Its weights have shrunk to {number(shares[where], 2)} of their first size."
    text += f"{and_others(shrunk, where)} {outcome.in_words()}"
    what = "the optimizer's weight_decay"
    if penalty.values.any():
        text += f" The penalty began at {number(penalty.first)}."
        what = "the penalty on the weights"
    elif evidence.settings.get(_GRADIENT_DECAY):
        what = "the weight decay"
    keys = "optimizer.weight_decay", "optimizer.weight_decay_loss", _GRADIENT_DECAY
    fixes = remedies.lower_penalty(evidence, what, *keys, of_outputs=False)
    tag = f"{tags.KERNEL_GAIN}/{where}"
    steps, values = curves[tag]
    step = int(steps[np.argmax(values < _SHRUNK * values[0])]) if len(steps) else None
    yield finding("shrinking_weights", "regularization", step, where, text, tag, *fixes)


def is_pruned(evidence: Evidence) -> bool:
    """Whether decay has shrunk some layer, in a model that is not far behind a linear one.

    Adam takes weights that the loss does not need all the way to 0, if the decay is in the
    gradient. Their steps then look large, and their gradients vanish. The margin is wide, since
    the linear skill is of a few batches.
    """
    curves, terms = evidence.curves, evidence.task.terms
    gains = [curves[f"{tags.KERNEL_GAIN}/{name}"] for name in curves.names(tags.KERNEL_GAIN)]
    has_shrunk = any(gain.values.min() < _SHRUNK * gain.first for gain in gains)
    keeps_up = all(
        evidence.outcome.skill_of(name) > (term.linear_skill or 0) / 2 - 0.05
        for name, term in terms.items()
    )
    return bool(evidence.settings.get(_GRADIENT_DECAY)) and has_shrunk and keeps_up


@rule("heavy_dropout")
def heavy_dropout(evidence: Evidence) -> Iterator[Finding]:
    outcome = evidence.outcome
    rates = {path: layer.rate or 0.0 for path, layer in evidence.task.layers.items()}
    heavy = [path for path, rate in rates.items() if rate >= _HEAVY_DROPOUT]
    is_held_back = outcome.is_poor or outcome.skill < 0.8 or outcome.skill_between(None) < 0.5
    if heavy and evidence.had_time and is_held_back and not outcome.has_learnt:
        where = max(heavy, key=rates.__getitem__)
        text = f"It drops {rates[where]:.0%} of its inputs.{and_others(heavy, where)}"
        text += f" {outcome.in_words()}"
        lower = dict.fromkeys(remedies.model_keys(evidence, "dropout", rates[where]), 0.2)
        sentence = f"Lower the rate of {where} to 0.5 or less. It is the share to drop."
        by_layer = keras_layers.dropout_rates(evidence, heavy, 0.2)
        fix = remedies.change(evidence, sentence, lower or by_layer)
        yield finding("heavy_dropout", "regularization", None, where, text, tags.LOSS, fix)


@rule("dropped_outputs", reads=[tags.GRADIENTS])
def dropped_outputs(evidence: Evidence) -> Iterator[Finding]:
    last = keras_layers.dropouts_on_the_output(evidence)
    if last and evidence.had_time and not evidence.outcome.has_learnt:
        text = "It comes after the last weights, so in training it sets predictions to 0 at random."
        rates = keras_layers.dropout_rates(evidence, last, 0.0)
        fix = remedies.change(evidence, f"Take {last[0]} out.", rates)
        yield finding("dropped_outputs", "regularization", None, last[0], text, tags.LOSS, fix)


@rule("untrained_layers", reads=[*UPDATE_TAGS, tags.GRADIENTS])
def untrained_layers(evidence: Evidence) -> Iterator[Finding]:
    """Freezing is mostly meant, so it is blamed only for a poor result."""
    outcome, curves = evidence.outcome, evidence.curves
    layers = list(evidence.at_start(tags.KERNEL_GAIN))
    lacks_gradients = not curves.names(tags.GRADIENTS) and bool(curves.names(tags.WEIGHTS))
    collections = evidence.config.get("collections") or {}
    is_filtered = collections.get("include") or collections.get("exclude")
    is_filtered = is_filtered or tags.GRADIENTS not in collections.get("names", ())
    if outcome.has_learnt or not evidence.had_time or lacks_gradients or is_filtered:
        return
    untrained = [name for name in layers if name not in evidence.trained_layers]
    still = [name for name in untrained if np.ptp(curves[f"{tags.KERNEL_GAIN}/{name}"].values) == 0]
    forgotten = [name for name in still if f"{tags.WEIGHTS}/{name}/kernel" in curves]
    is_held_back = (outcome.is_poor or outcome.skill < 0.5) and not evidence.total_update < 0.03
    is_half_frozen = 2 * len(still) >= len(layers) > 0
    if outcome.steps < 20 or not (forgotten or (is_held_back and is_half_frozen)):
        return
    affected = forgotten or still
    text = "It is trainable, but no optimizer updates it." if forgotten else "It is frozen."
    text += f"{and_others(affected, affected[0])} {outcome.in_words()}"
    unfrozen: dict[str, object] = {"trainer.freeze": [], "trainer.train_only": []}
    unfrozen |= dict.fromkeys(remedies.model_keys(evidence, ".frozen", True), False)
    if not any(evidence.settings.get(key) for key in unfrozen):
        unfrozen = keras_layers.unfrozen(evidence, affected)
    sentence = f"Make {affected[0]} trainable, unless its weights are pretrained for such data."
    fix = remedies.change(evidence, sentence, unfrozen)
    if forgotten:
        fix = Remedy("Pass all of model.trainable_variables to the tape and to the optimizer.")
    tag = f"{tags.KERNEL_GAIN}/{affected[0]}"
    yield finding("untrained_layers", "disconnected", None, affected[0], text, tag, fix)
