"""Inputs and targets of the wrong size, in the wrong order, or unlike those of validation."""

import math
from collections.abc import Iterator

from normscope.diagnosis.evidence import Evidence
from normscope.diagnosis.rule import and_others, finding, rule
from normscope.runs import tags
from normscope.runs.findings import Finding

# Root mean squares. Initializers and default rates assume about 1.
_LARGE, _HUGE, _TINY = 10, 50, 0.02
_APART = 0.15  # Between the validation and training losses, as a share of the loss at chance.
_SORTED = 0.5  # The share of the targets' variance that lies between batches.
_SHIFTED, _RESCALED = 0.5, 2  # In standard deviations, and as their ratio.
_MOSTLY_UNKNOWN = 0.5  # The share of the tokens that a lookup layer gets.


@rule("large_inputs", "tiny_inputs", reads=[tags.INPUTS_RMS, tags.INPUTS_RMS_MAX])
def input_scale(evidence: Evidence) -> Iterator[Finding]:
    """Of what the first layer with a kernel gets, so scaling inside the model counts."""
    outcome = evidence.outcome
    if outcome.has_learnt and not (math.isnan(outcome.skill) and outcome.last_loss > _HUGE):
        return
    has_failed = outcome.has_blown_up or (outcome.is_poor and evidence.had_time)
    typical = evidence.at_start(tags.INPUTS_RMS)
    for layer, largest in evidence.at_start(tags.INPUTS_RMS_MAX).items():
        if largest > (_LARGE if has_failed else _HUGE):
            is_even = largest < _LARGE * typical[layer]
            if is_even and _is_normalized_next(evidence, layer) and not has_failed:
                continue
            kind, fix = "large_inputs", "Divide pixels by 255, and standardise other features"
            text = f"Its inputs have a root mean square of {typical[layer]:.3g}"
            if largest > 2 * typical[layer]:
                text += f", and {largest:.3g} in one feature"
        elif largest < _TINY and _are_tiny(evidence) and (evidence.had_time or largest < _TINY / 4):
            kind, fix = "tiny_inputs", "Check whether they are scaled twice. Standardise them"
            text = f"Its inputs have a root mean square of {typical[layer]:.2g}"
        else:
            continue
        text += f". Initial weights and learning rates assume about 1.{_first_loss(evidence)}"
        fix += ", for example with a Normalization layer and its adapt(x)."
        yield finding(kind, "input_scale", 1, layer, text, f"{tags.INPUTS_RMS}/{layer}", fix)
        return


@rule("large_targets", "tiny_targets")
def target_scale(evidence: Evidence) -> Iterator[Finding]:
    outcome = evidence.outcome
    if outcome.has_learnt:
        return
    has_failed = outcome.has_blown_up or (evidence.had_time and outcome.skill < 0)
    for name, term in evidence.task.terms.items():
        targets, outputs = term.targets, term.outputs
        size, reach = math.hypot(targets.mean, targets.std), math.hypot(outputs.mean, outputs.std)
        if term.kind not in ("squared", "absolute", "other") or outcome.skill_of(name) > 0.9:
            continue
        if term.kind == "other" and (targets.whole and term.output_shape != term.target_shape):
            continue  # Class numbers.
        if outcome.skill_of(name) > max(0.5, (term.linear_skill or 1) - 0.05):
            continue  # It got as far as a regression that scale cannot harm.
        is_large = size > (_LARGE if has_failed else 2 * _HUGE) and size > _LARGE * reach / 3
        is_tiny = has_failed and 0 < size < _TINY and reach > _LARGE * size
        if is_large or is_tiny:
            text = (
                f"The targets have mean {targets.mean:.3g} and deviation {targets.std:.3g}, while "
                f"the outputs begin at a size of {reach:.2g}.{_first_loss(evidence)}"
            )
            fix = "Standardise the targets for training, and scale the predictions back."
            kind, where = "large_targets" if is_large else "tiny_targets", f"{tags.LOSSES}/{name}"
            yield finding(kind, "target_scale", 1, where, text, where, fix)
            return


@rule("sorted_data")
def data_order(evidence: Evidence) -> Iterator[Finding]:
    outcome = evidence.outcome
    if outcome.is_adversarial or outcome.validation_skill > 0.8:
        return
    for name, term in evidence.task.terms.items():
        is_apart, where = outcome.validation_gap > _APART, f"{tags.LOSSES}/{name}"
        # A series is in order by nature, so there it must also do harm.
        are_classes = term.kind in ("sparse", "categorical", "binary")
        is_harmful = are_classes or (evidence.had_time and (is_apart or outcome.is_poor))
        if (term.drift or 0) > _SORTED and is_harmful:
            text = (
                f"{term.drift:.0%} of the targets' variance lies between batches. In shuffled data "
                "next to none does."
            )
            fix = "Shuffle the examples. With tf.data, the buffer must hold them all."
        elif (term.validation_offset or 0) > _SHIFTED and is_apart and are_classes:
            text = (
                "Validation has another mix of classes than training, off by "
                f"{term.validation_offset:.2g} standard deviations."
            )
            fix = "Shuffle before splitting. Keras' validation_split takes the last rows."
        else:
            continue
        yield finding("sorted_data", "data_order", 1, where, text, where, fix)
        return


@rule("validation_shift", reads=[tags.VALIDATION_LOSS])
def preprocessing_mismatch(evidence: Evidence) -> Iterator[Finding]:
    if not evidence.outcome.validation_gap > _APART:
        return
    for name, given in evidence.task.inputs.items():
        shift, own = given.shift, given.values
        if shift and (shift.offset > _SHIFTED or not 1 / _RESCALED < shift.scale < _RESCALED):
            text = (
                f"In training it has mean {own.mean:.3g} and deviation {own.std:.3g}, in "
                f"validation {shift.validation.mean:.3g} and {shift.validation.std:.3g}. A typical "
                f"feature is off by {shift.offset:.2g} deviations, and the loss is far higher."
            )
            fix = "Prepare both alike, with the statistics of the training data."
            tag, step = tags.VALIDATION_LOSS, int(evidence.curves[tags.VALIDATION_LOSS].steps[0])
            yield finding("validation_shift", "preprocessing_mismatch", step, name, text, tag, fix)
            return


@rule("unknown_tokens")
def vocabulary_mismatch(evidence: Evidence) -> Iterator[Finding]:
    for layer, share in evidence.task.unknown_tokens.items():
        if share == 1 or (share > _MOSTLY_UNKNOWN and not evidence.outcome.has_learnt):
            text = f"{share:.0%} of the tokens in the first batch are not in its vocabulary."
            fix = (
                "Adapt it on the training examples of this input, with a max_tokens that is large "
                "enough. A vocabulary that you pass must be in lower case if the layer's texts are."
            )
            yield finding("unknown_tokens", "preprocessing_mismatch", 1, layer, text, None, fix)


@rule("leak", reads=[tags.ATTENTION_AHEAD])
def leakage(evidence: Evidence) -> Iterator[Finding]:
    for name, term in evidence.task.terms.items():
        leak, skill = term.leak, evidence.outcome.skill_of(name)
        if leak is None or not skill > 0.7:
            continue
        where = leak.input
        if leak.how == "feature":
            text = f"Its feature {leak.feature} follows the target with r = {leak.correlation:.3f}."
            fix = "Leave that feature out, unless it is known before the target is."
        elif leak.how == "same_tokens":
            text = "The labels are these very tokens, so the model only has to copy."
            fix = "To predict the next token, shift the labels by one position."
        else:
            weights = evidence.at_end(tags.ATTENTION_AHEAD)
            ahead = [layer for layer, weight in weights.items() if weight > 0.01]
            ahead += evidence.layers_of_kind("Bidirectional")
            # With a convolution that is not causal, only the near-zero loss shows it.
            if not ahead and evidence.layers_of_kind("Conv1D") and skill > 0.85:
                ahead = ["model"]
            if not ahead:
                continue
            where = ahead[0]
            text = f"Each label is the next token of {leak.input}, and this layer can see it."
            text += and_others(ahead, where)
            fix = (
                'Hide later positions: use_causal_mask=True for attention, padding="causal" for a '
                "convolution, and no Bidirectional."
            )
        text += f" {evidence.outcome.in_words()}"
        yield finding("leak", "leakage", 1, where, text, f"{tags.LOSSES_SAMPLED}/{name}", fix)
        return


@rule("memorized_labels", reads=[tags.VALIDATION_LOSS])
def unrelated_labels(evidence: Evidence) -> Iterator[Finding]:
    """The model can fit its training examples, and nothing of that holds for others."""
    outcome, validation = evidence.outcome, evidence.curves[tags.VALIDATION_LOSS].values
    if len(outcome.terms) != 1 or len(validation) < 2 or not evidence.had_time:
        return
    (name,) = outcome.terms
    term, best = evidence.task.terms.get(name), 1 - validation.min() / outcome.chance
    if term is None or term.linear_skill is None or term.linear_skill > 0.03:
        return
    if best < 0.03 and outcome.skill_of(name) > 0.05 and outcome.validation_skill < 0:
        text = (
            f"The training loss falls to {outcome.last_loss:.3g}, but the validation loss is never "
            f"better than a constant's {outcome.chance:.3g}. A ridge regression finds no "
            "link between inputs and targets either."
        )
        fix = (
            "Look at a few examples beside their labels. Were the two shuffled or sorted apart? If "
            "they do match, the model needs more data."
        )
        where, tag = f"{tags.LOSSES}/{name}", tags.VALIDATION_LOSS
        yield finding("memorized_labels", "labels", 1, where, text, tag, fix)


def _is_normalized_next(evidence: Evidence, layer: str) -> bool:
    order = list(evidence.activation_order)
    following = order[order.index(layer) + 1 :][:1] if layer in order else []
    return any("Normalization" in evidence.layer(name).kind for name in following)


def _are_tiny(evidence: Evidence) -> bool:
    """The output of an embedding is small by design, and so is the mean of a sparse input."""
    given = [entry.values for entry in evidence.task.inputs.values()]
    is_sparse = any(values.high > 30 * math.hypot(values.mean, values.std) for values in given)
    return not evidence.layers_of_kind("Embedding") and not is_sparse


def _first_loss(evidence: Evidence) -> str:
    """A sentence, if the first loss is far above chance."""
    for term in evidence.outcome.terms:
        loss = evidence.outcome.curves_of(term)[0].first
        chance = evidence.outcome.constant(term)
        if loss > 3 * chance > 0:
            return f" The first loss is {loss:.3g}, where a constant prediction gets {chance:.3g}."
    return ""
