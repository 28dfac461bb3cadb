"""Keras' private interface."""

from typing import Any

import keras

from normscope.interface import Tensor


def sublayers(layer: keras.Layer) -> list[keras.Layer]:
    """The layer's direct children, which Keras lists publicly only for a Model."""
    return layer._flatten_layers(include_self=False, recursive=False)


def is_shape_inference(graph: Any) -> bool:
    """Keras may build a layer by tracing its `call` in a throwaway graph first."""
    return str(getattr(graph, "name", "")).startswith("scratch_graph")


def copy_mask(source: Tensor, target: Tensor) -> None:
    """Keras passes a padding mask on as an attribute of the tensor."""
    mask = getattr(source, "_keras_mask", None)
    if mask is not None:
        target._keras_mask = mask


def built_variables(optimizer: keras.Optimizer) -> list[keras.Variable]:
    """What `optimizer.apply` updates when it is given no variables."""
    return list(optimizer._trainable_variables) if optimizer.built else []


def adam_moments(
    optimizer: keras.Optimizer, variable: Any
) -> tuple[keras.Variable, keras.Variable]:
    index = optimizer._get_variable_index(variable)
    return optimizer._momentums[index], optimizer._velocities[index]


def slot_prefix(variable: keras.Variable) -> str:
    """An optimizer names a variable's slots `<this>_<slot>`."""
    return variable.path.replace("/", "_")
