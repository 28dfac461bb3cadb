"""A model of a table's standardised numbers, as one that takes and gives the table's own."""

from collections.abc import Sequence

import keras
import numpy as np

from normscope.internals.keras import compile_arguments

Scale = Sequence[Sequence[float]]  # The means and the deviations, or nothing.


def in_own_units(model: keras.Layer, of_inputs: Scale, of_outputs: Scale) -> keras.Layer:
    """It shares the layers of `model`, between a `Normalization` at either end."""
    is_scaled = bool(of_inputs) and (any(of_inputs[0]) or set(of_inputs[1]) != {1})
    if not (is_scaled or of_outputs) or not of_inputs:
        return model
    values = inputs = keras.Input([len(of_inputs[0])], name="table_row")
    if is_scaled:
        values = _normalization(of_inputs, name="table_standardized")(values)
    is_a_graph = type(model).__name__ in ("Functional", "Sequential")
    values = model.call(values) if is_a_graph else model(values)
    if of_outputs:
        values = _normalization(of_outputs, name="table_units", invert=True)(values)
    whole = keras.Model(inputs, values, name=f"{model.name}_in_table_units")
    if is_a_graph and model.compiled:
        whole.compile(**compile_arguments(model))
    return whole


def _normalization(scale: Scale, *, name: str, invert: bool = False) -> keras.Layer:
    mean, variance = scale[0], np.square(scale[1]).tolist()
    return keras.layers.Normalization(
        mean=mean, variance=variance, invert=invert, name=name, dtype="float32"
    )
