"""Inputs and targets of the wrong size, in the wrong order, or unlike those of validation."""

import math
from collections.abc import Iterator

from normscope.diagnosis.evidence import Evidence, and_others
from normscope.diagnosis.outcome import first
from normscope.runs.findings import Cause, Finding

# Root mean squares. Initializers and default rates assume about 1.
_LARGE, _HUGE, _TINY = 10, 50, 0.02
_APART = 0.15  # Between the validation and training losses, as a share of the loss at chance.
_SORTED = 0.5  # The share of the targets' variance that lies between batches.
_SHIFTED, _RESCALED = 0.5, 2  # In standard deviations, and as their ratio.


def input_scale(evidence: Evidence) -> Iterator[Finding]:
    """Of what the first layer with a kernel gets, so scaling inside the model counts."""
    outcome = evidence.outcome
    if outcome.has_learnt and not (math.isnan(outcome.skill) and outcome.last_loss > _HUGE):
        return
    has_failed = outcome.has_blown_up or (outcome.is_poor and evidence.had_time)
    typical = evidence.at_start("inputs_rms")
    for layer, largest in evidence.at_start("inputs_rms_max").items():
        if largest > (_LARGE if has_failed else _HUGE):
            is_even = largest < _LARGE * typical[layer]
            if is_even and _is_normalized_next(evidence, layer) and not has_failed:
                continue
            kind, advice = "large_inputs", "Divide pixels by 255, and standardise other features"
            text = f"Its inputs have a root mean square of {typical[layer]:.3g}"
            if largest > 2 * typical[layer]:
                text += f", and {largest:.3g} in one feature"
        elif largest < _TINY and _are_tiny(evidence) and (evidence.had_time or largest < _TINY / 4):
            kind, advice = "tiny_inputs", "Check whether they are scaled twice. Standardise them"
            text = f"Its inputs have a root mean square of {typical[layer]:.2g}"
        else:
            continue
        text += f". Initial weights and learning rates assume about 1.{_first_loss(evidence)}"
        advice += evidence.advice(
            train=" in the data.",
            watch=", for example with a Normalization layer and its adapt(x).",
        )
        yield Finding(kind, 1, layer, text, advice, f"inputs_rms/{layer}", cause="input_scale")
        return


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
            advice = "Standardise the targets for training, and scale the predictions back."
            kind, where = "large_targets" if is_large else "tiny_targets", f"losses/{name}"
            yield Finding(kind, 1, where, text, advice, where, cause="target_scale")
            return


def data_order(evidence: Evidence) -> Iterator[Finding]:
    outcome = evidence.outcome
    if outcome.is_adversarial or outcome.validation_skill > 0.8:
        return
    for name, term in evidence.task.terms.items():
        is_apart, where = outcome.validation_gap > _APART, f"losses/{name}"
        # A series is in order by nature, so there it must also do harm.
        are_classes = term.kind in ("sparse", "categorical", "binary")
        is_harmful = are_classes or (evidence.had_time and (is_apart or outcome.is_poor))
        if (term.drift or 0) > _SORTED and is_harmful:
            text = (
                f"{term.drift:.0%} of the targets' variance lies between batches. In shuffled data "
                "next to none does."
            )
            advice = "Shuffle the examples" + evidence.advice(
                train=".",
                watch=": arrays with fit(shuffle=True), tf.data with a buffer that holds it all.",
            )
        elif (term.validation_offset or 0) > _SHIFTED and is_apart and are_classes:
            text = (
                "Validation has another mix of classes than training, off by "
                f"{term.validation_offset:.2g} standard deviations."
            )
            advice = "Shuffle before splitting." + evidence.advice(
                train="", watch=" validation_split takes the last rows as they are."
            )
        else:
            continue
        yield Finding("sorted_data", 1, where, text, advice, where, cause="data_order")
        return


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
            advice = "Prepare both alike, with the statistics of the training data."
            tag = "eval/losses/total"
            step = int(evidence.curves[tag].steps[0])
            cause: Cause = "preprocessing_mismatch"
            yield Finding("validation_shift", step, name, text, advice, tag, cause=cause)
            return


def leakage(evidence: Evidence) -> Iterator[Finding]:
    for name, term in evidence.task.terms.items():
        leak, skill = term.leak, evidence.outcome.skill_of(name)
        if leak is None or not skill > 0.7:
            continue
        where = leak.input
        if leak.how == "feature":
            text = f"Its feature {leak.feature} follows the target with r = {leak.correlation:.3f}."
            advice = "Leave that feature out, unless it is known before the target is."
        elif leak.how == "same_tokens":
            text = "The labels are these very tokens, so the model only has to copy."
            advice = "To predict the next token, shift the labels by one position."
        else:
            ahead = [layer for layer, v in evidence.at_end("attention_ahead").items() if v > 0.01]
            ahead += [
                p for p, layer in evidence.task.layers.items() if layer.kind == "Bidirectional"
            ]
            ahead += [] if ahead or not _sees_ahead(evidence, name) else ["model"]
            if not ahead:
                continue
            where = ahead[0]
            text = f"Each label is the next token of {leak.input}, and this layer can see it."
            text += and_others(ahead, where)
            advice = (
                'Hide later positions: use_causal_mask=True for attention, padding="causal" for a '
                "convolution, and no Bidirectional."
            )
        text += f" {evidence.outcome.in_words()}"
        yield Finding("leak", 1, where, text, advice, f"losses_sampled/{name}", cause="leakage")
        return


def unrelated_labels(evidence: Evidence) -> Iterator[Finding]:
    """The model can fit its training examples, and nothing of that holds for others."""
    outcome, steps = evidence.outcome, evidence.curves["eval/losses/total"]
    if len(outcome.terms) != 1 or len(steps.values) < 2 or not evidence.had_time:
        return
    (name,) = outcome.terms
    term, best = evidence.task.terms.get(name), 1 - steps.values.min() / outcome.constant(name)
    if term is None or term.linear_skill is None or term.linear_skill > 0.03:
        return
    if best < 0.03 and outcome.skill_of(name) > 0.05 and outcome.validation_skill < 0:
        text = (
            f"The training loss falls to {outcome.last_loss:.3g}, but the validation loss is never "
            f"better than a constant's {outcome.constant(name):.3g}. A ridge regression finds no "
            "link between inputs and targets either."
        )
        advice = (
            "Look at a few examples beside their labels. Were the two shuffled or sorted apart? If "
            "they do match, the model needs more data."
        )
        where, tag = f"losses/{name}", "eval/losses/total"
        yield Finding("memorized_labels", 1, where, text, advice, tag, cause="labels")


def _sees_ahead(evidence: Evidence, term: str) -> bool:
    """With a convolution that is not causal, only the near-zero loss shows it."""
    has_convolution = any(layer.kind == "Conv1D" for layer in evidence.task.layers.values())
    return has_convolution and evidence.outcome.skill_of(term) > 0.85


def _is_normalized_next(evidence: Evidence, layer: str) -> bool:
    order = list(evidence.activation_order)
    following = order[order.index(layer) + 1 :][:1] if layer in order else []
    return any("Normalization" in evidence.layer(name).kind for name in following)


def _are_tiny(evidence: Evidence) -> bool:
    """The output of an embedding is small by design, and so is the mean of a sparse input."""
    given = [entry.values for entry in evidence.task.inputs.values()]
    has_embedding = any(layer.kind == "Embedding" for layer in evidence.task.layers.values())
    is_sparse = any(values.high > 30 * math.hypot(values.mean, values.std) for values in given)
    return not has_embedding and not is_sparse


def _first_loss(evidence: Evidence) -> str:
    """A sentence, if the first loss is far above chance."""
    for term in evidence.outcome.terms:
        loss = first(evidence.curves[f"losses_sampled/{term}"])
        chance = evidence.outcome.constant(term)
        if loss > 3 * chance > 0:
            return f" The first loss is {loss:.3g}, where a constant prediction gets {chance:.3g}."
    return ""
