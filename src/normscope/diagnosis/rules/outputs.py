"""Outputs, targets and losses that do not fit together. Most of this is plain at step 1."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from normscope.diagnosis import heads, keras_layers, remedies
from normscope.diagnosis.evidence import Evidence
from normscope.diagnosis.rule import finding, rule
from normscope.diagnosis.task_kinds import SLACK, Head, form_of, last_function, recoding, width_of
from normscope.diagnosis.wording import number, span
from normscope.interface import CROSS_ENTROPIES
from normscope.runs import tags
from normscope.runs.findings import Cause, Finding, Remedy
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
_BINARY = "binary_crossentropy"
_SQUASHING = ("sigmoid", "softmax")
_LIMITING = (*_SQUASHING, "tanh", "relu")


class _Mismatch(NamedTuple):
    kind: str
    cause: Cause
    evidence: str
    fixes: Sequence[Remedy | str]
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
            _of_the_loss(term, evidence, name)
            or _of_the_labels(term, evidence, name)
            or _squashed_twice(term, evidence, name)
            or _unreachable(term, evidence, name)
            or _no_probabilities(term, evidence, name)
        )
        if found and (found.is_certain or not evidence.outcome.has_learnt):
            where = term.layer if found.cause == "final_activation" else f"{tags.LOSSES}/{name}"
            tag = f"{tags.LOSSES_SAMPLED}/{name}"
            yield finding(found.kind, found.cause, None, where, found.evidence, tag, *found.fixes)


@rule("invalid_labels")
def rejected_label(evidence: Evidence) -> Iterator[Finding]:
    """On a CPU, TensorFlow stops at such a label, before the step can be measured."""
    pattern = r"label value of (-?\d+) which is outside the valid range of \[0, (\d+)\)"
    match = re.search(pattern, evidence.state.get("error") or "")
    if match:
        label, units = int(match[1]), int(match[2])
        cause: Cause = "labels"
        text = f"A label is {label}, but the output has {units} unit{'s' * (units > 1)}."
        fix = f"Number the classes from 0 to {units - 1}, or give the last layer a unit for each."
        if units == 1:
            cause, fix = "loss_function", "For two classes, use binary_crossentropy."
        step = evidence.state["step"] + 1
        yield finding("invalid_labels", cause, step, tags.LOSS, text, None, fix)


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
            if term.kind != "other" and chance.max() < 0.05 and outcome.last_loss > -SLACK:
                text = f"Every target that was looked at is {number(term.targets.low)}."
                fix = "Check how the targets are read and converted."
                where = f"{tags.LOSSES}/{name}"
                yield finding("invalid_labels", "labels", None, where, text, where, fix)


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
    is_bounded = losses.min() > floor - 0.02 and max([*losses, *peaks]) < ceiling
    # Training keeps a true cross-entropy near the entropy of the outputs.
    entropy = _highest_entropy(curves[f"{tags.NORMS}/{ends[0]}"].late_mean, classes)
    is_falling = len(losses) > 3 and outcome.last_loss < 0.95 * outcome.first_loss
    if is_bounded and is_falling and outcome.last_loss > entropy + 0.15:
        text = (
            f"Its softmax is sure enough for a loss of {number(entropy, 2)}, yet the loss stays "
            f"between {number(floor)} and {number(ceiling)}, the bounds of a second softmax over "
            f"{classes} classes."
        )
        last = keras_layers.owners(evidence, ends[:1]).items()
        linear = {path: {"activation": "linear"} for path, layer in last if layer.activation}
        sentence = f"Give the loss logits: take the softmax out of {ends[0]}."
        fix = remedies.change(evidence, sentence, keras_layers.settings(evidence, linear))
        yield finding("squashed_twice", "final_activation", None, ends[0], text, tags.LOSS, fix)


def _of_the_loss(term: Term, evidence: Evidence, name: str) -> _Mismatch | None:
    usual = heads.usual_head(evidence, name)
    shapes = f"Outputs have shape {tuple(term.output_shape)}, targets {tuple(term.target_shape)}"
    if term.kind in ("categorical", "sparse") and width_of(term) == 1:
        text = f"{term.loss} chooses among the units of the output, and there is only one."
        return _Mismatch("unsuitable_loss", "loss_function", text, [usual])
    is_elementwise = term.kind in ("squared", "absolute", "binary", "categorical")
    if is_elementwise and math.prod(term.output_shape) != math.prod(term.target_shape):
        text = f"{shapes}, and {_name(term)} broadcasts one over the other."
        if form_of(term) in ("dense", "amounts"):
            sentence = f"Give the output of {term.layer} the shape of the targets."
            usual = Remedy(sentence, usual.overrides)
        # A mask or a second copy of one target is possible, but not after a softmax.
        return _Mismatch("shapes_broadcast", "loss_function", text, [usual], bool(term.functions))
    if term.ignores_pairing:
        text = f"{shapes}. The loss stays the same when the examples swap their targets."
        fix = "Give both the same shape inside the loss, so that they are compared row by row."
        return _Mismatch(
            "shapes_broadcast", "loss_function", text, [fix, *remedies.possible(usual)]
        )
    # The user's own code may give a distance, which is meant to be small where the target is 1.
    may_be_a_distance = evidence.layer(term.layer).activation is None and not term.functions
    if term.prefers_errors and not may_be_a_distance:
        text = "The loss is higher for outputs that equal the targets than for wrong ones."
        fix = "Check the loss's sign. A score that should rise needs a minus."
        return _Mismatch("unsuitable_loss", "loss_function", text, [fix, *remedies.possible(usual)])
    return None


def _of_the_labels(term: Term, evidence: Evidence, name: str) -> _Mismatch | None:
    targets, width, form = term.targets, width_of(term), form_of(term)
    if term.kind == "sparse":
        is_valid = targets.whole and targets.low >= 0 and targets.high < width
        wanted = f"whole numbers from 0 to {width - 1}"
        are_labels = targets.whole or targets.distinct <= max(width, 2)
    elif term.kind in ("binary", "categorical"):
        is_valid = targets.low >= -SLACK and targets.high <= 1 + SLACK
        wanted, are_labels = "values from 0 to 1", targets.distinct <= 2
    else:
        return None
    if is_valid:
        return _of_several_labels(term, evidence, name)
    text = f"The targets {span(targets.low, targets.high)}"
    text += f"{'' if targets.whole else ' and are not whole'}, but {_name(term)} wants {wanted}."
    usual = heads.usual_head(evidence, name)
    fixes: list[Remedy | str] = [recoding(term), *remedies.possible(usual)]
    if are_labels:
        return _Mismatch("invalid_labels", "labels", text, fixes)
    if form == "dense" and term.kind == "binary":  # Such as the pixels of an autoencoder.
        return _Mismatch("invalid_labels", "target_scale", text, fixes)
    return _Mismatch("unsuitable_loss", "loss_function", text, [usual])


def _of_several_labels(term: Term, evidence: Evidence, name: str) -> _Mismatch | None:
    """Examples that are in several classes at once."""
    per_example = term.targets.mean * width_of(term)
    if width_of(term) == 1 or term.kind == "sparse" or per_example < 1.1:
        return None
    text = f"An example's targets add up to {number(per_example, 2)} on average, "
    if term.kind == "categorical":
        text += f"but {_name(term)} is for one class out of many."
        fix = heads.use(evidence, name, Head(term.layer, width_of(term), "sigmoid", _BINARY))
        return _Mismatch("unsuitable_loss", "loss_function", text, [fix])
    if last_function(term) == "softmax":
        text += "but the outputs of a softmax add up to 1."
        fix = heads.activate(evidence, name, "sigmoid")
        return _Mismatch("unreachable_targets", "final_activation", text, [fix])
    return None


def _squashed_twice(term: Term, evidence: Evidence, name: str) -> _Mismatch | None:
    *before, last = term.functions or [""]
    if last in _SQUASHING and before and before[-1] in _LIMITING:
        text = f"The output goes through a {before[-1]} and then a {last}."
        sentence = f"Take out the {before[-1]}, which limits what the {last} can give."
        fix = remedies.change(evidence, sentence, heads.ending_in(evidence, name, last) or {})
        is_certain = before[-1] in _SQUASHING
        return _Mismatch("squashed_twice", "final_activation", text, [fix], is_certain)
    if not term.from_logits or last not in _LIMITING:
        return None
    # Keras goes back to the logits if it can, and then no harm is done.
    losses = evidence.outcome.curves_of(name)[0].values
    floor = _lowest_loss(2 if term.kind == "binary" else width_of(term))
    if last in _SQUASHING and len(losses) and losses.min() < floor:
        return None
    text = f"The output has been through a {last}, but {_name(term)} takes it for logits."
    fixes = heads.activate(evidence, name, "linear"), heads.usual_head(evidence, name)
    shown = fixes[0], *remedies.possible(fixes[1])
    return _Mismatch("squashed_twice", "final_activation", text, shown, False)


def _unreachable(term: Term, evidence: Evidence, name: str) -> _Mismatch | None:
    function, targets, width = last_function(term), term.targets, width_of(term)
    are_shares = targets.low >= 0 and targets.high <= 1
    for_softmax = heads.activate(evidence, name, "sigmoid" if are_shares else "linear")
    if function == "softmax" and width == 1:
        text = "A softmax over one unit is always 1."
        return _Mismatch("unreachable_targets", "final_activation", text, [for_softmax])
    total = term.outputs.mean * width
    if function == "softmax" and term.kind in ("sparse", "categorical") and abs(total - 1) > 0.05:
        text = f"The softmax is over another axis: a row's outputs add up to {number(total, 2)}."
        sentence = f"Give the softmax in {term.layer} axis=-1."
        fix = remedies.change(evidence, sentence, heads.ending_in(evidence, name, "softmax") or {})
        return _Mismatch("not_probabilities", "final_activation", text, [fix])
    is_like_targets = math.prod(term.output_shape) == math.prod(term.target_shape)
    if function not in _RANGES or not is_like_targets or term.kind in CROSS_ENTROPIES:
        return None
    low, high = _RANGES[function]
    # A few outliers beyond the range cost little. The bulk of the targets must be.
    bulk_low = max(targets.low, targets.mean - 1.5 * targets.std)
    bulk_high = min(targets.high, targets.mean + 1.5 * targets.std)
    if max(low - bulk_low, bulk_high - high) > 0.1 * targets.std + SLACK:
        limit = f"above {high:g}" if bulk_high - high > low - bulk_low else f"below {low:g}"
        text = f"A {function} gives no value {limit}, but the targets "
        text += f"{span(targets.low, targets.high)}."
        fixes = [heads.activate(evidence, name, "linear")]
        if form_of(term) == "dense" and targets.low >= 0 and 200 < targets.high <= 255:
            divide = Remedy("Divide the targets by 255, as they seem to be pixels.")
            fixes = [divide, *remedies.possible(*fixes)]
        return _Mismatch("unreachable_targets", "final_activation", text, fixes, False)
    total = targets.mean * width
    if function == "softmax" and term.kind != "other" and abs(total - 1) > 0.1:
        text = f"The outputs of a softmax add up to 1, but an example's targets to {number(total)}."
        return _Mismatch("unreachable_targets", "final_activation", text, [for_softmax], False)
    return None


def _no_probabilities(term: Term, evidence: Evidence, name: str) -> _Mismatch | None:
    last, outputs = last_function(term), term.outputs
    if term.kind not in CROSS_ENTROPIES or term.from_logits or last in _SQUASHING:
        return None
    is_in_range = outputs.low >= -SLACK and outputs.high <= 1 + SLACK
    if is_in_range and evidence.layer(term.layer).activation is None:
        return None  # The user's code may well make probabilities in a way of its own.
    text = (
        f"{term.loss} wants probabilities, and clips all else. The output has "
        f"{f'a {last}' if last else 'no activation'}, and its first values "
        f"{span(outputs.low, outputs.high)}."
    )
    fixes = [heads.activate(evidence, name, "sigmoid" if term.kind == "binary" else "softmax")]
    if not fixes[0].overrides:
        fixes += heads.take_logits(evidence, name)
    # Logits in the place of probabilities are a mistake, even if the model learns by luck.
    are_logits = not last and not is_in_range
    return _Mismatch("not_probabilities", "final_activation", text, fixes, are_logits)


def _name(term: Term) -> str:
    return "your loss" if term.loss == "<lambda>" else term.loss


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
