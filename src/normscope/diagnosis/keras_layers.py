"""The `model.layers` settings that carry out a remedy. Only `model=keras` gets any."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from normscope.config.fields import mapping_at
from normscope.diagnosis.evidence import Evidence
from normscope.runs.task import Layer

PREFIX = "model.layers."

# Kinds of layer. The parts of Keras' other layers are not the user's to set.
_HOLDERS = re.compile(
    "Sequential|Functional|Model|TimeDistributed|SpectralNormalization|Bidirectional|RNN|"
    "StackedRNNCells|Pipeline"
)
_PLAIN = re.compile("(Einsum)?Dense|(Separable|Depthwise)?Conv[123]D(Transpose)?")
_RECURRENT = re.compile("(SimpleRNN|LSTM|GRU)(Cell)?|ConvLSTM[123]D")
_ATTENTION = re.compile("(MultiHead|Group(ed)?Query)Attention")
_LEAK = 0.2  # That of Keras' leaky_relu.
_DEEP = 6  # ReLU layers. Glorot's scale halves the signal's variance in each.


def is_keras(evidence: Evidence) -> bool:
    layers = mapping_at(evidence.config, "model").get("layers")
    return bool(evidence.settings) and isinstance(layers, Mapping)


def settable(evidence: Evidence) -> dict[str, Layer]:
    """The layers that `model.layers` reaches, by path."""
    found: dict[str, Layer] = {}
    root = _root(evidence)
    for path, layer in evidence.task.layers.items() if is_keras(evidence) else ():
        parent = path.rpartition("/")[0]
        holder = found.get(parent)
        is_held = holder is not None and (holder.is_custom or _HOLDERS.fullmatch(holder.kind))
        if (parent == root or is_held) and path != "model" and layer.kind != "InputLayer":
            found[path] = layer
    return found


def owners(evidence: Evidence, names: Iterable[str]) -> dict[str, Layer]:
    """For layers or variables, the innermost settable layer that is or holds each."""
    layers = settable(evidence)
    chains = ([path for path in layers if f"{name}/".startswith(f"{path}/")] for name in names)
    return {chain[-1]: layers[chain[-1]] for chain in chains if chain}


def settings(evidence: Evidence, arguments: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Config keys for `arguments`, which are by path. A class stands for all of its layers."""
    layers, root, found = settable(evidence), _root(evidence), {}
    for path, own in arguments.items():
        kind = layers[path].kind
        # A class also matches its subclasses, and gives way to a setting for one layer.
        relatives = [p for p, other in layers.items() if kind in other.kind or other.is_custom]
        for name, value in own.items():
            is_set = any(k.startswith(PREFIX) and f".{name}" in k for k in evidence.settings)
            are_alike = all(arguments.get(p, {}).get(name, ...) == value for p in relatives)
            pattern = re.sub(r"[^\w/-]", "?", path.removeprefix(f"{root}/"))
            if len(relatives) > 1 and are_alike and not is_set:
                pattern = kind
            found[f"{PREFIX}{pattern}.{name}"] = value
    return found


def of_kind(evidence: Evidence, kind: str, **arguments: Any) -> dict[str, Any]:
    paths = [path for path, layer in settable(evidence).items() if layer.kind == kind]
    return _for_all(evidence, paths, **arguments)


def has_kernel(layer: Layer) -> bool:
    return bool(_PLAIN.fullmatch(layer.kind))


def takes_activation(layer: Layer) -> bool:
    return has_kernel(layer) or layer.kind == "Activation"


def hidden_relus(evidence: Evidence, *old: str) -> dict[str, Any]:
    """In place of the `old` activations. Recurrent layers and gates keep theirs."""
    paths = [
        path
        for path, layer in _hidden(evidence).items()
        if takes_activation(layer) and layer.activation in old and not layer.weighs_values
    ]
    return _for_all(evidence, paths, activation="relu")


def leaky_relus(evidence: Evidence) -> dict[str, Any]:
    """For all hidden ReLUs, since what kills one layer's units is at work in the others too."""
    arguments: dict[str, dict[str, Any]] = {}
    for path, layer in _hidden(evidence).items():
        if takes_activation(layer) and layer.activation == "relu":
            arguments[path] = {"activation": "leaky_relu"}
        elif layer.kind == "ReLU":
            arguments[path] = {"negative_slope": _LEAK}
    return settings(evidence, arguments)


def bounded_recurrence(evidence: Evidence) -> dict[str, Any]:
    paths = [
        path
        for path, layer in settable(evidence).items()
        if _RECURRENT.fullmatch(layer.kind) and layer.activation not in ("tanh", "sigmoid")
    ]
    return _for_all(evidence, paths, activation="tanh")


def usual_initializers(evidence: Evidence, names: Iterable[str]) -> dict[str, Any]:
    """For the layers that `names` lie in."""
    relus = sum(
        one.activation == "relu" or one.kind == "ReLU" for one in _hidden(evidence).values()
    )
    kernel = "he_normal" if relus >= _DEEP else "glorot_uniform"
    arguments = {}
    for path, layer in owners(evidence, names).items():
        usual: dict[str, str] = {}
        if layer.kind == "Embedding":
            usual = {"embeddings": "uniform"}
        elif layer.kind in ("BatchNormalization", "LayerNormalization", "GroupNormalization"):
            usual = {"gamma": "ones"}
        elif _RECURRENT.fullmatch(layer.kind):
            usual = {"kernel": "glorot_uniform", "recurrent": "orthogonal"}
        elif _ATTENTION.fullmatch(layer.kind):
            usual = {"kernel": "glorot_uniform"}
        elif has_kernel(layer):
            parts = {"Separable": ("depthwise", "pointwise"), "Depthwise": ("depthwise",)}
            usual = dict.fromkeys(parts.get(layer.kind.partition("Conv")[0], ["kernel"]), kernel)
        arguments[path] = {f"{part}_initializer": name for part, name in usual.items()}
    return settings(evidence, arguments)


def zero_biases(evidence: Evidence, names: Iterable[str]) -> dict[str, Any]:
    paths = [path for path, layer in owners(evidence, names).items() if has_kernel(layer)]
    return _for_all(evidence, paths, bias_initializer="zeros")


def dropout_rates(evidence: Evidence, names: Iterable[str], rate: float) -> dict[str, Any]:
    arguments = {}
    for path, layer in owners(evidence, names).items():
        if _RECURRENT.fullmatch(layer.kind) or _ATTENTION.fullmatch(layer.kind):
            arguments[path] = {"dropout": rate}
        elif "Dropout" in layer.kind:
            arguments[path] = {"rate": rate}
    return settings(evidence, arguments)


def dropouts_on_the_output(evidence: Evidence) -> list[str]:
    """Those that no layer with weights follows, in a model with one output."""
    layers, called = evidence.task.layers, list(evidence.activation_order)
    ends = [term.layer for term in evidence.task.terms.values()]
    weighted = [n for n, path in enumerate(called) if path in evidence.trained_layers]
    if len(ends) != 1 or not weighted or ends[0] not in called:
        return []
    after = [path for path in called[weighted[-1] + 1 :] if path in layers]
    return [path for path in after if layers[path].kind == "Dropout" and layers[path].rate]


def scaled_regularizers(evidence: Evidence, factor: float, *, of_outputs: bool) -> dict[str, Any]:
    """Those of the activity, or those of the weights. A `factor` of 0 takes them out."""
    arguments: dict[str, dict[str, Any]] = {}
    for path, layer in settable(evidence).items():
        for name, old in layer.regularizers.items():
            new = {norm: float(f"{factor * size:.3g}") for norm, size in old.items() if factor}
            if (name == "activity_regularizer") == of_outputs:
                arguments.setdefault(path, {})[name] = (
                    new["l2"] if [*new] == ["l2"] else new or None
                )
    return settings(evidence, arguments)


def unfrozen(evidence: Evidence, names: Iterable[str]) -> dict[str, Any]:
    """The outermost layers that hold them, so that a backbone takes one setting."""
    root, layers = _root(evidence), settable(evidence)
    held = owners(evidence, names)
    paths = [
        path
        for path in layers
        if path.rpartition("/")[0] == root and any(f"{p}/".startswith(f"{path}/") for p in held)
    ]
    return _for_all(evidence, paths, trainable=True)


def _for_all(evidence: Evidence, paths: Iterable[str], **arguments: Any) -> dict[str, Any]:
    return settings(evidence, dict.fromkeys(paths, arguments))


def _hidden(evidence: Evidence) -> dict[str, Layer]:
    return {p: layer for p, layer in settable(evidence).items() if p not in evidence.output_layers}


def _root(evidence: Evidence) -> str:
    """The path of the user's model. On a table it may stand behind the columns' embeddings."""
    kinds = {path: layer.kind for path, layer in evidence.task.layers.items() if "/" not in path}
    if "FeatureColumns" not in kinds.values():
        return ""
    return next((p for p, kind in kinds.items() if p != "model" and kind != "FeatureColumns"), "")
