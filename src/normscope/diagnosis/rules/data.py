"""Inputs and targets of the wrong size, in the wrong order, or unlike those of validation."""

import math
from collections.abc import Iterator

import numpy as np

from normscope.diagnosis import heads, remedies
from normscope.diagnosis.evidence import Evidence
from normscope.diagnosis.outcome import NO_LINK
from normscope.diagnosis.rule import finding, rule
from normscope.diagnosis.task_kinds import has_images, has_plain_features
from normscope.diagnosis.wording import and_others, number
from normscope.interface import CROSS_ENTROPIES
from normscope.runs import tags
from normscope.runs.findings import Finding, Remedy
from normscope.runs.task import Values

# Root mean squares. Initializers and default rates assume about 1.
_LARGE, _HUGE, _TINY = 10, 50, 0.02
_OUTLIER = 10  # Standard deviations.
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
    for layer, first in evidence.at_start(tags.INPUTS_RMS_MAX).items():
        # The first batch may hold a bad example.
        largest = min(first, np.median(evidence.curves[f"{tags.INPUTS_RMS_MAX}/{layer}"].values))
        if largest > (_LARGE if has_failed else _HUGE):
            is_even = largest < _LARGE * typical[layer]
            if is_even and _is_normalized_next(evidence, layer) and not has_failed:
                continue
            kind = "large_inputs"
            text = f"Its inputs have a root mean square of {number(typical[layer])}"
            if largest > 2 * typical[layer]:
                text += f", and {number(largest)} in one feature"
        elif largest < _TINY and _are_tiny(evidence) and (evidence.had_time or largest < _TINY / 4):
            kind = "tiny_inputs"
            text = f"Its inputs have a root mean square of {number(typical[layer], 2)}"
        else:
            continue
        text += f". Initial weights and learning rates assume about 1.{_first_loss(evidence)}"
        sentence = _rescaling(evidence, are_large=kind == "large_inputs")
        fix = remedies.scale_inputs(evidence, sentence)
        yield finding(kind, "input_scale", None, layer, text, f"{tags.INPUTS_RMS}/{layer}", fix)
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
        farthest = max(targets.high - targets.mean, targets.mean - targets.low)
        if farthest > _OUTLIER * targets.std > abs(targets.mean) and size > 1:
            continue  # A few outliers make up their size.
        if outcome.skill_of(name) > max(0.5, (term.linear_skill or 1) - 0.05):
            continue  # It got as far as a regression that scale cannot harm.
        # Outputs can grow to some hundreds, so that is judged only once they have had the time.
        limit = _LARGE if has_failed else 100 if evidence.had_time else 1000
        is_large = size > limit and size > _LARGE * reach / 3
        is_tiny = has_failed and 0 < size < _TINY and reach > _LARGE * size
        if is_large or is_tiny:
            text = (
                f"The targets have {_moments(targets)}, while the outputs begin at a size of "
                f"{number(reach, 2)}.{_first_loss(evidence)}"
            )
            fix = heads.scale_targets(evidence, name)
            kind, where = "large_targets" if is_large else "tiny_targets", f"{tags.LOSSES}/{name}"
            yield finding(kind, "target_scale", None, where, text, where, fix)
            return


@rule("sorted_data")
def data_order(evidence: Evidence) -> Iterator[Finding]:
    outcome = evidence.outcome
    if outcome.is_adversarial or outcome.validation_skill > 0.8:
        return
    for name, term in evidence.task.terms.items():
        is_apart, where = outcome.validation_gap > _APART, f"{tags.LOSSES}/{name}"
        # A series is in order by nature, so there it must also do harm.
        are_classes = term.kind in CROSS_ENTROPIES
        is_harmful = are_classes or (evidence.had_time and (is_apart or outcome.is_poor))
        if (term.drift or 0) > _SORTED and is_harmful:
            text = (
                f"{term.drift:.0%} of the targets' variance lies between batches. In shuffled data "
                "next to none does."
            )
            sentence = "Shuffle the examples. With tf.data, the buffer must hold them all."
            fix = remedies.change(evidence, sentence, {"trainer.shuffle": True})
        elif (term.validation_offset or 0) > _SHIFTED and is_apart and are_classes:
            text = (
                "Validation has another mix of classes than training, off by "
                f"{number(term.validation_offset or 0, 2)} standard deviations."
            )
            fix = Remedy("Shuffle before splitting. Keras' validation_split takes the last rows.")
        else:
            continue
        yield finding("sorted_data", "data_order", None, where, text, where, fix)
        return


@rule("validation_shift")
def preprocessing_mismatch(evidence: Evidence) -> Iterator[Finding]:
    if not evidence.outcome.validation_gap > _APART:
        return
    for name, given in evidence.task.inputs.items():
        shift, own = given.shift, given.values
        if shift and (shift.offset > _SHIFTED or not 1 / _RESCALED < shift.scale < _RESCALED):
            text = (
                f"In training it has {_moments(own)}, in validation {_moments(shift.validation)}. "
                "The loss is far higher there."
            )
            fix = "Prepare both alike, with the statistics of the training data."
            tag = tags.VALIDATION_LOSS
            yield finding("validation_shift", "preprocessing_mismatch", None, name, text, tag, fix)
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
            yield finding("unknown_tokens", "preprocessing_mismatch", None, layer, text, None, fix)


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
        yield finding("leak", "leakage", None, where, text, f"{tags.LOSSES_SAMPLED}/{name}", fix)
        return


@rule("memorized_labels")
def unrelated_labels(evidence: Evidence) -> Iterator[Finding]:
    """The model can fit its training examples, and nothing of that holds for others."""
    outcome, skills = evidence.outcome, evidence.outcome.validation_skills.values
    if len(skills) < 2 or not evidence.had_time or not outcome.probe_skill < NO_LINK:
        return
    never_gains = skills.max() < NO_LINK and outcome.held_out_skill < 0.1 and skills[-1] < 0
    fitted = 1 - outcome.quarters[-1] / outcome.scale
    if never_gains and fitted > 0.01 and fitted - skills[-1] > 0.03 and outcome.recent_gain > 0:
        text = (
            f"The training loss falls to {number(outcome.last_loss)}, so the model can learn. But "
            "on validation data it is never better than a constant prediction."
        )
        if has_plain_features(evidence.task):
            text += " Nor are ridge regression and nearest neighbours."
        fix = (
            "Look at a few examples beside their labels. Were the two shuffled or sorted apart? If "
            "they do match, the model needs more data."
        )
        where, tag = f"{tags.LOSSES}/{outcome.terms[0]}", tags.VALIDATION_LOSS
        yield finding("memorized_labels", "labels", None, where, text, tag, fix)


def _moments(values: Values) -> str:
    return f"mean {number(values.mean)} and deviation {number(values.std)}"


def _rescaling(evidence: Evidence, *, are_large: bool) -> str:
    given = [entry.values for entry in evidence.task.inputs.values()]
    highest = max((values.high for values in given), default=math.nan)
    are_pixels = (
        bool(given) and all(values.low >= 0 for values in given) and has_images(evidence.task)
    )
    if are_pixels and are_large and highest <= 255:
        return "Divide the pixels by 255, for example with Rescaling(1 / 255)."
    if are_pixels and not are_large and highest <= 1.001:
        return "Divide the pixels by 255 only once. They seem to be divided twice."
    return "Standardise the inputs, for example with a Normalization layer and its adapt(x)."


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
            return f" The first loss is {number(loss)}, where a constant gets {number(chance)}."
    return ""
