"""Remedies for the last layers of a Keras model and for its loss, which must change together."""

import math
from typing import Any

from normscope.diagnosis import keras_layers
from normscope.diagnosis.evidence import Evidence
from normscope.diagnosis.remedies import change, possible
from normscope.diagnosis.task_kinds import Head, last_function, suiting_head, width_of
from normscope.runs.findings import Remedy
from normscope.runs.task import Layer

_LARGE_TARGETS = 10  # A root mean square.
_KEEPS_PROBABILITIES = ("Dropout", "Reshape", "Flatten", "Permute", "ReLU", "LeakyReLU")


def activate(evidence: Evidence, name: str, activation: str) -> Remedy:
    """Ends the output of the term `name` in that activation alone."""
    term = evidence.task.terms[name]
    sentence = f'Give {term.layer} activation="{activation}".'
    values = ending_in(evidence, name, activation)
    if activation == "linear":
        sentence = f"Take the {last_function(term)} out of {term.layer}."
    if values and activation == "linear" and term.kind in ("squared", "absolute", "other"):
        values |= _scale_if_large(evidence, name)
    return change(evidence, sentence, values or {})


def usual_head(evidence: Evidence, name: str) -> Remedy:
    return use(evidence, name, suiting_head(evidence.task.terms[name]))


def use(evidence: Evidence, name: str, head: Head) -> Remedy:
    """A last layer with its loss. The remedy has all of its overrides, or none."""
    term, key = evidence.task.terms[name], _loss_key(evidence, name)
    values = ending_in(evidence, name, head.activation, head.units)
    if values is None or key is None:
        return Remedy(head.sentence)
    from_logits = f"{key}.arguments.from_logits"
    if term.loss != head.loss:
        values[f"{key}.name"] = head.loss
    elif _is_own_loss(evidence, name):  # The class's name tells Keras' loss from its namesake.
        values[f"{key}.name"] = head.loss.title().replace("_", "")
    else:
        values[from_logits] = False
    if head.loss == "mean_squared_error" and term.kind in ("sparse", "categorical"):
        values["data.task"] = "regression"
    if head.activation == "linear":
        values |= _scale_if_large(evidence, name)
    return change(evidence, head.sentence, values)


def usual_heads(evidence: Evidence) -> list[Remedy]:
    """For the terms whose loss is not the usual one."""
    names = [
        name
        for name, term in evidence.task.terms.items()
        if term.loss != suiting_head(term).loss or _is_own_loss(evidence, name)
    ]
    return possible(*(usual_head(evidence, name) for name in names))


def take_logits(evidence: Evidence, name: str) -> list[Remedy]:
    """For a model whose last layer takes no activation."""
    values = {f"{_loss_key(evidence, name)}.arguments.from_logits": True}
    return possible(change(evidence, "Give the loss from_logits=True.", values))


def scale_targets(evidence: Evidence, name: str) -> Remedy:
    """A last activation goes too, since it would keep the outputs from the targets' mean."""
    values: dict[str, Any] = {}
    if not evidence.settings.get("data.scale_targets", True):
        values = (ending_in(evidence, name, "linear") or {}) | {"data.scale_targets": True}
    sentence = "Standardise the targets for training, and scale the predictions back."
    return change(evidence, sentence, values)


def robust_loss(evidence: Evidence) -> list[Remedy]:
    squared = [name for name, term in evidence.task.terms.items() if term.kind == "squared"]
    names = [name for name in squared if evidence.task.terms[name].loss != "huber"]
    values = {f"{_loss_key(evidence, name)}.name": "huber" for name in names}
    return possible(change(evidence, "Use the Huber loss, which an outlier moves less.", values))


def reweigh(evidence: Evidence, sentence: str, weak: str, strong: str, share: float) -> Remedy:
    """The term `weak` gets `share` of the gradient of `strong`. A weight under 1 is to blame."""
    weak_key, strong_key = (f"{_loss_key(evidence, name)}.weight" for name in (weak, strong))
    weak_weight, strong_weight = (evidence.settings.get(key) or 1 for key in (weak_key, strong_key))
    key, weight = strong_key, strong_weight * share
    if weak_weight < min(strong_weight, 1):
        key, weight = weak_key, weak_weight / share
    return change(evidence, sentence, {key: float(f"{weight:.1g}")})


def ending_in(
    evidence: Evidence, name: str, activation: str, units: int | None = None
) -> dict[str, Any] | None:
    """The settings that leave an output with one activation. None if no settings can."""
    term, layers = evidence.task.terms[name], _last_layers(evidence, name)
    arguments: dict[str, dict[str, Any]] = {path: {} for path in layers}
    fixed = list(term.functions)  # Those of a Softmax layer or the user's code will remain.
    for path, layer in layers.items():
        function = "relu" if layer.kind == "ReLU" else layer.activation
        if function in fixed:
            fixed.remove(function)
        if keras_layers.takes_activation(layer):
            arguments[path]["activation"] = "linear"
        elif layer.kind == "ReLU":
            arguments[path]["negative_slope"] = 1
        elif layer.kind == "Dropout":
            arguments[path]["rate"] = 0.0
        elif layer.kind == "Softmax" and abs(term.outputs.mean * width_of(term) - 1) > 0.05:
            arguments[path]["axis"] = -1
    if not layers or fixed not in ([], [activation]):
        return None
    if not fixed and activation != "linear":
        last = next((p for p in layers if layers[p].kind not in _KEEPS_PROBABILITIES), "")
        if "activation" not in arguments.get(last, {}):
            return None
        arguments[last]["activation"] = activation
    if units not in (None, width_of(term)):
        path, layer = [*layers.items()][-1]
        if layer.kind != "Dense" and not layer.kind.startswith("Conv"):
            return None
        arguments[path]["units" if layer.kind == "Dense" else "filters"] = units
    for path, own in arguments.items():
        if own.get("activation", ...) == layers[path].activation:
            del own["activation"]
    return keras_layers.settings(evidence, dict(reversed(arguments.items())))


def _last_layers(evidence: Evidence, name: str) -> dict[str, Layer]:
    """From the one that gives the output back to the last one with a kernel."""
    terms, found = evidence.task.terms, {}
    end, others = terms[name].layer, {term.layer for term in terms.values()} - {terms[name].layer}
    called = [call.partition("/call_")[0] for call in evidence.activation_order]
    paths = called if end in called else list(evidence.task.layers)
    if end in paths and not any(path.startswith(f"{end}/") for path in paths) and end != "model":
        paths = paths[: paths.index(end) + 1]
    paths = [p for p in reversed(paths) if p in evidence.output_layers and p not in others]
    for path, layer in keras_layers.owners(evidence, paths).items():
        if layer.activation or not any(other.startswith(f"{path}/") for other in paths):
            found[path] = layer
        if keras_layers.has_kernel(layer):
            break
    return found


def _loss_key(evidence: Evidence, name: str) -> str | None:
    """The section that has the name, the arguments and the weight of a term's loss."""
    if f"loss.outputs.{name}.name" in evidence.settings:
        return f"loss.outputs.{name}"
    return "loss" if "loss.outputs" in evidence.settings and len(evidence.task.terms) == 1 else None


def _is_own_loss(evidence: Evidence, name: str) -> bool:
    """Whether it is not Keras' loss of that name."""
    term, key = evidence.task.terms[name], _loss_key(evidence, name)
    has_arguments = f"{key}.arguments.reduction" in evidence.settings  # As a compiled one has.
    lacks_one = "entropy" in term.loss and f"{key}.arguments.from_logits" not in evidence.settings
    return term.ignores_pairing or term.prefers_errors or (has_arguments and lacks_one)


def _scale_if_large(evidence: Evidence, name: str) -> dict[str, Any]:
    targets = evidence.task.terms[name].targets
    is_large = math.hypot(targets.mean, targets.std) > _LARGE_TARGETS
    return {"data.scale_targets": True} if is_large else {}
