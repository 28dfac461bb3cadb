"""Stable names for a model's layers and variables: the path of layer names that leads to each.

Keras' own `variable.path` drops the owners of a functional model, and depends on who called first.
"""

from typing import Any

import keras

from normscope.internals.keras import sublayers


def named_layers(model: keras.Layer, *, numbering: bool = False) -> dict[str, keras.Layer]:
    """Every layer below `model`, parents first. A shared layer keeps the first path to it.

    Two parts of one name are an error, unless `numbering` may tell them apart.
    """
    layers: dict[str, keras.Layer] = {}
    seen: set[int] = set()

    def visit(parent: keras.Layer, prefix: str) -> None:
        for layer in sublayers(parent):
            if id(layer) not in seen:
                seen.add(id(layer))
                visit(layer, _add(layers, prefix + layer.name, layer, numbering) + "/")

    visit(model, "")
    return layers


def named_weights(model: keras.Layer, *, numbering: bool = False) -> dict[str, keras.Variable]:
    """Trainable variables and statistics. Seed states are left out: the step sets them."""
    weights: dict[str, keras.Variable] = {}
    seen: set[int] = set()
    for path, layer in {"": model, **named_layers(model, numbering=numbering)}.items():
        inherited = {id(weight) for child in sublayers(layer) for weight in child.weights}
        for weight in layer.weights:
            if id(weight) not in inherited and id(weight) not in seen:
                seen.add(id(weight))
                _add(weights, f"{path}/{weight.name}".lstrip("/"), weight, numbering)
    return weights


def _add(named: dict[str, Any], name: str, value: Any, numbering: bool) -> str:
    if name in named and numbering:
        name = next(f"{name}_{n}" for n in range(1, len(named) + 1) if f"{name}_{n}" not in named)
    if name in named:
        raise ValueError(f"The model has two parts called {name}. Give each a name of its own.")
    named[name] = value
    return name
