"""A model of a table's standardised numbers, as one that takes and gives the table's own."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np

from normscope.families.columns.column import Column, scales_of
from normscope.internals.keras import compile_arguments

Scale = Sequence[Sequence[float]]  # The means and the deviations, or nothing.


def in_own_units(model: keras.Layer, assets: Mapping[str, Any]) -> keras.Layer:
    """It shares the layers of `model`, between a `Normalization` at either end."""
    of_inputs = scales_of([Column(**column) for column in assets.get("columns", ())])
    target = assets.get("target", {})
    of_outputs = [target["mean"], target["std"]] if target.get("mean") else []
    if not (_is_scaled(of_inputs) or _is_scaled(of_outputs)):
        return model
    inputs = keras.Input([len(of_inputs[0])], name="table_row") if of_inputs else _inputs_of(model)
    values = inputs
    if _is_scaled(of_inputs):
        values = _normalization(of_inputs, name="table_standardized")(values)
    is_a_graph = type(model).__name__ in ("Functional", "Sequential")
    values = model.call(values) if is_a_graph else model(values)
    if _is_scaled(of_outputs):
        values = _normalization(of_outputs, name="table_units", invert=True)(values)
    whole = keras.Model(inputs, values, name=f"{model.name}_in_table_units")
    if is_a_graph and model.compiled:
        arguments = compile_arguments(model)
        whole.compile(**_without_names(arguments) if _is_scaled(of_outputs) else arguments)
    return whole


def _is_scaled(scale: Scale) -> bool:
    return bool(scale) and (any(scale[0]) or set(scale[1]) != {1})


def _without_names(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The lone output's layer is now another, so nothing may be keyed by its name."""
    plain = dict(arguments)
    for key in ("loss", "loss_weights", "metrics", "weighted_metrics"):
        if isinstance(plain[key], Mapping):
            (value,) = plain[key].values()
            plain[key] = keras.tree.flatten(value) if "metrics" in key else value
    return plain


def _inputs_of(model: keras.Layer) -> Any:
    """Of a model that takes columns whole. A subclass declares none, and so gets no file."""
    return model.inputs[0] if isinstance(model, keras.Sequential) else model.input


def _normalization(scale: Scale, *, name: str, invert: bool = False) -> keras.Layer:
    mean, variance = scale[0], np.square(scale[1]).tolist()
    return keras.layers.Normalization(
        mean=mean, variance=variance, invert=invert, name=name, dtype="float32"
    )
