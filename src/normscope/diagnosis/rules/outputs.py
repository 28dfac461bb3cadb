"""Outputs, targets and losses that do not fit together. Most of this is plain at step 1."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from normscope.diagnosis.evidence import Evidence
from normscope.diagnosis.rule import finding, rule
from normscope.runs import tags
from normscope.runs.findings import Cause, Finding
from normscope.runs.task import Term

_RANGES = {
    "sigmoid": (0.0, 1.0),
    "softmax": (0.0, 1.0),
    "tanh": (-1.0, 1.0),
    "relu": (0.0, math.inf),
    "relu6": (0.0, 6.0),
    "softplus": (0.0, math.inf),
    "exp": (0.0, math.inf),
    "elu": (-1.0, math.inf),
    "selu": (-1.76, math.inf),
    "log_softmax": (-math.inf, 0.0),
}
_SQUASHING = ("sigmoid", "softmax")
_CROSS_ENTROPIES = ("binary", "categorical", "sparse")
_MOST_CLASSES = 20  # Targets with more values than this are amounts, unless they are whole.
_SLACK = 1e-3


class _Mismatch(NamedTuple):
    kind: str
    cause: Cause
    evidence: str
    fix: str
    is_certain: bool = True  # Else a model may still learn its task well.


@rule(
    "unsuitable_loss",
    "shapes_broadcast",
    "invalid_labels",
    "unreachable_targets",
    "squashed_twice",
    "not_probabilities",
)
def mismatches(evidence: Evidence) -> Iterator[Finding]:
    """At most one for each loss term, since mending it may well mend the others."""
    for name, term in evidence.task.terms.items():
        found = (
            _of_the_loss(term)
            or _of_the_labels(term)
            or _squashed_twice(term, evidence, name)
            or _unreachable(term)
            or _no_probabilities(term, evidence)
        )
        if found and (found.is_certain or not evidence.outcome.has_learnt):
            where = term.layer if found.cause == "final_activation" else f"{tags.LOSSES}/{name}"
            tag = f"{tags.LOSSES_SAMPLED}/{name}"
            yield finding(found.kind, found.cause, 1, where, found.evidence, tag, found.fix)


@rule("invalid_labels")
def rejected_label(evidence: Evidence) -> Iterator[Finding]:
    """On a CPU, TensorFlow stops at such a label, before the step can be measured."""
    pattern = r"label value of (-?\d+) which is outside the valid range of \[0, (\d+)\)"
    match = re.search(pattern, evidence.state.get("error") or "")
    if match:
        text = f"A label is {match[1]}, but the output has {match[2]} units."
        step, fix = evidence.state["step"] + 1, _number_classes(int(match[2]))
        yield finding("invalid_labels", "labels", step, tags.LOSS, text, None, fix)


@rule("invalid_labels")
def one_label(evidence: Evidence) -> Iterator[Finding]:
    """Only at the end: the first batches of sorted or rare labels look the same."""
    outcome = evidence.outcome
    if outcome.has_blown_up or outcome.steps < 20:
        return
    for name, term in evidence.task.terms.items():
        is_same = term.targets.distinct == 1 and name in outcome.terms
        if is_same and evidence.had_time and len(evidence.task.terms) == 1:
            chance = outcome.curves_of(name)[1].values
            if term.kind != "other" and chance.max() < 0.05 and outcome.last_loss > -_SLACK:
                text = f"Every target that was looked at is {term.targets.low:.3g}."
                fix = "Check how the targets are read and converted."
                where = f"{tags.LOSSES}/{name}"
                yield finding("invalid_labels", "labels", 1, where, text, where, fix)


@rule("squashed_twice", reads=[tags.LOSS, tags.LOSS_MAX, tags.NORMS])
def softmax_in_the_loss_too(evidence: Evidence) -> Iterator[Finding]:
    """For a loss that is the user's own code: its curve shows the bounds of a second softmax."""
    outcome, curves = evidence.outcome, evidence.curves
    ends = [name for name in evidence.output_layers if _is_softmax(evidence, name)]
    if evidence.task.terms or not ends or not 0.6 < outcome.first_loss < 12:
        return
    classes = round(math.exp(outcome.first_loss))
    floor, ceiling = _lowest_loss(classes), math.log(classes - 1 + math.e)
    losses, peaks = curves[tags.LOSS].values, curves[tags.LOSS_MAX].values
    is_bounded = losses.min() > floor - 0.02 and max(*losses, *peaks) < ceiling
    # Training keeps a true cross-entropy near the entropy of the outputs.
    entropy = _highest_entropy(curves[f"{tags.NORMS}/{ends[0]}"].late_mean, classes)
    is_falling = len(losses) > 3 and outcome.last_loss < 0.95 * outcome.first_loss
    if is_bounded and is_falling and outcome.last_loss > entropy + 0.15:
        text = (
            f"Its softmax is sure enough for a loss of {entropy:.2g}, yet the loss stays between "
            f"{floor:.3g} and {ceiling:.3g}, the bounds of a second softmax over {classes} classes."
        )
        fix = "Give the loss logits: take the softmax out of that layer."
        yield finding("squashed_twice", "final_activation", 1, ends[0], text, tags.LOSS, fix)


def _of_the_loss(term: Term) -> _Mismatch | None:
    shapes = f"Outputs have shape {tuple(term.output_shape)}, targets {tuple(term.target_shape)}"
    if term.kind in ("categorical", "sparse") and _width(term) == 1:
        text = f"{term.loss} chooses among the units of the output, and there is only one."
        fix = "Use binary_crossentropy with one sigmoid unit, or one unit for each class."
        return _Mismatch("unsuitable_loss", "loss_function", text, fix)
    is_elementwise = term.kind in ("squared", "absolute", "binary", "categorical")
    if is_elementwise and math.prod(term.output_shape) != math.prod(term.target_shape):
        text = f"{shapes}. {term.loss} broadcasts one over the other."
        fix = (
            "Give the last layer one unit for each target. For class numbers, use "
            "sparse_categorical_crossentropy."
        )
        # A mask or a second copy of one target is possible, but not after a softmax.
        return _Mismatch("shapes_broadcast", "loss_function", text, fix, _last(term) != "")
    if term.ignores_pairing:
        text = f"{shapes}. The loss stays the same when the examples swap their targets."
        fix = "Give both the same shape inside the loss, so that they are compared row by row."
        return _Mismatch("shapes_broadcast", "loss_function", text, fix)
    if term.prefers_errors:
        text = "The loss is higher for outputs that equal the targets than for wrong ones."
        fix = "Check the loss's sign. A score that should rise needs a minus."
        return _Mismatch("unsuitable_loss", "loss_function", text, fix)
    return None


def _of_the_labels(term: Term) -> _Mismatch | None:
    targets, width = term.targets, _width(term)
    span = f"The targets run from {targets.low:.3g} to {targets.high:.3g}"
    if term.kind == "sparse":
        is_valid = targets.whole and targets.low >= 0 and targets.high < width
        wanted, fix = f"whole numbers from 0 to {width - 1}", _number_classes(width)
    elif term.kind in ("binary", "categorical"):
        is_valid = targets.low >= -_SLACK and targets.high <= 1 + _SLACK
        wanted = "values from 0 to 1"
        fix = (
            "Code two classes as 0 and 1. For more, use one unit for each class and "
            "sparse_categorical_crossentropy."
        )
    else:
        return None
    if is_valid:
        return _of_several_labels(term)
    text = f"{span}{'' if targets.whole else ' and are not whole'}, but {term.loss} wants {wanted}."
    if math.prod(term.target_shape[1:]) > _MOST_CLASSES and targets.distinct > _MOST_CLASSES:
        if term.kind == "binary":  # Such as the pixels of an autoencoder.
            return _Mismatch("invalid_labels", "target_scale", text, "Scale them to that range.")
    elif targets.distinct > _MOST_CLASSES and (not targets.whole or term.kind != "sparse"):
        fix = "They are amounts, not classes. Use mean_squared_error and a linear output."
        return _Mismatch("unsuitable_loss", "loss_function", text, fix)
    return _Mismatch("invalid_labels", "labels", text, fix)


def _of_several_labels(term: Term) -> _Mismatch | None:
    """Examples that are in several classes at once."""
    per_example = term.targets.mean * _width(term)
    if _width(term) == 1 or term.kind == "sparse" or per_example < 1.1:
        return None
    text = f"An example's targets add up to {per_example:.2g} on average, "
    fix = "For several labels at once, use a sigmoid and binary_crossentropy."
    if term.kind == "categorical":
        text += f"but {term.loss} is for one class out of many."
        return _Mismatch("unsuitable_loss", "loss_function", text, fix)
    if _last(term) == "softmax":
        text += "but the outputs of a softmax add up to 1."
        return _Mismatch("unreachable_targets", "final_activation", text, fix)
    return None


def _squashed_twice(term: Term, evidence: Evidence, name: str) -> _Mismatch | None:
    before = term.functions[:-1]
    if _last(term) in _SQUASHING and before and before[-1] in (*_SQUASHING, "tanh", "relu"):
        text = f"The output goes through a {before[-1]} and then a {_last(term)}."
        fix = f"Take out the {before[-1]}, which limits what the {_last(term)} can give."
        is_certain = before[-1] in _SQUASHING
        return _Mismatch("squashed_twice", "final_activation", text, fix, is_certain)
    if not term.from_logits or _last(term) not in (*_SQUASHING, "tanh", "relu"):
        return None
    # Keras goes back to the logits if it can, and then no harm is done.
    losses = evidence.outcome.curves_of(name)[0].values
    floor = _lowest_loss(2 if term.kind == "binary" else _width(term))
    if _last(term) in _SQUASHING and len(losses) and losses.min() < floor:
        return None
    text = f"The output has been through a {_last(term)}, but {term.loss} takes it for logits."
    fix = f"Take the {_last(term)} out of that layer"
    fix += ", or give the loss from_logits=False." if _last(term) in _SQUASHING else "."
    return _Mismatch("squashed_twice", "final_activation", text, fix, is_certain=False)


def _unreachable(term: Term) -> _Mismatch | None:
    function, targets = _last(term), term.targets
    if function == "softmax" and _width(term) == 1:
        text = "A softmax over one unit is always 1."
        fix = 'Use activation="sigmoid" for a probability, or none for an amount.'
        return _Mismatch("unreachable_targets", "final_activation", text, fix)
    share = term.outputs.mean * _width(term)
    if function == "softmax" and term.kind in ("sparse", "categorical") and abs(share - 1) > 0.05:
        text = f"The softmax is over another axis: an example's outputs add up to {share:.2g}."
        return _Mismatch("not_probabilities", "final_activation", text, "Give it axis=-1.")
    is_like_targets = math.prod(term.output_shape) == math.prod(term.target_shape)
    if function not in _RANGES or not is_like_targets or term.kind in _CROSS_ENTROPIES:
        return None
    low, high = _RANGES[function]
    # A few outliers beyond the range cost little. The bulk of the targets must be.
    bulk_low = max(targets.low, targets.mean - 1.5 * targets.std)
    bulk_high = min(targets.high, targets.mean + 1.5 * targets.std)
    if max(low - bulk_low, bulk_high - high) > 0.1 * targets.std + _SLACK:
        text = (
            f"A {function} gives values from {low:.3g} to {high:.3g}, but the targets run from "
            f"{targets.low:.3g} to {targets.high:.3g}."
        )
        fix = f"Take the {function} out of that layer, or scale the targets to its range."
        return _Mismatch("unreachable_targets", "final_activation", text, fix, False)
    total = targets.mean * _width(term)
    if function == "softmax" and term.kind != "other" and abs(total - 1) > 0.1:
        text = f"The outputs of a softmax add up to 1, but an example's targets to {total:.3g}."
        fix = "Use a sigmoid for values from 0 to 1, or no activation."
        return _Mismatch("unreachable_targets", "final_activation", text, fix, False)
    return None


def _no_probabilities(term: Term, evidence: Evidence) -> _Mismatch | None:
    if term.kind not in _CROSS_ENTROPIES or term.from_logits or _last(term) in _SQUASHING:
        return None
    outputs, layer = term.outputs, evidence.layer(term.layer)
    is_in_range = outputs.low >= -_SLACK and outputs.high <= 1 + _SLACK
    if is_in_range and layer.activation is None:
        return None  # The user's code may well make probabilities in a way of its own.
    source = f"a {_last(term)}" if term.functions else "no activation"
    text = (
        f"{term.loss} wants probabilities, and clips all else. The output has {source}, and runs "
        f"from {outputs.low:.3g} to {outputs.high:.3g}."
    )
    wanted = "sigmoid" if term.kind == "binary" else "softmax"
    fix = f'Give that layer activation="{wanted}"'
    fix += "." if term.functions else ", or give the loss from_logits=True."
    return _Mismatch("not_probabilities", "final_activation", text, fix, is_certain=False)


def _is_softmax(evidence: Evidence, path: str) -> bool:
    layer = evidence.layer(path)
    return layer.activation == "softmax" or layer.kind == "Softmax"


def _lowest_loss(classes: int) -> float:
    """The cross-entropy of a one-hot vector that is taken for logits."""
    return math.log(1 + (classes - 1) / math.e)


def _highest_entropy(norm: float, classes: int) -> float:
    """Of probabilities with that norm: one class leads, and the others share the rest evenly."""
    lead = (1 + math.sqrt(max((classes - 1) * (classes * norm**2 - 1), 0))) / classes
    rest = max(1 - lead, 1e-9)
    return -lead * math.log(lead) - rest * math.log(rest / (classes - 1))


def _number_classes(units: int) -> str:
    return f"Number the classes from 0 to {units - 1}, or give the last layer one unit for each."


def _last(term: Term) -> str:
    return term.functions[-1] if term.functions else ""


def _width(term: Term) -> int:
    return term.output_shape[-1] if len(term.output_shape) > 1 else 1
