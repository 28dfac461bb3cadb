"""A model of standardised numbers, as one that takes and gives the data's own."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np

from normscope.families.columns.column import Column, scales_of
from normscope.families.generic.compiled import overrides
from normscope.families.generic.entries import by_output
from normscope.families.generic.ports import Inputs, output_ports
from normscope.families.generic.scales import feature_count, is_prepared
from normscope.internals.keras import compile_arguments

Notes = Mapping[str, Any]  # Of an input or a target. They may have a `fill`, a `mean` and a `std`.


def in_own_units(
    model: keras.Layer, assets: Mapping[str, Any], inputs: Inputs, example: Mapping[str, Any]
) -> keras.Layer:
    """It shares the layers of `model`, between a `Normalization` at either end.

    `example` has a batch of each input, by the data's name for it.
    """
    of_inputs, of_outputs = assets.get("inputs", {}), by_output(assets.get("target", {}))
    of_outputs = {name: target for name, target in of_outputs.items() if _is_scaled(target)}
    is_a_row = bool(assets.get("columns"))
    if is_a_row:
        mean, std = scales_of([Column(**column) for column in assets["columns"]])
        of_inputs = {name: {"mean": mean, "std": std} for name in example}
    if not (of_outputs or any(_is_scaled(own) or "fill" in own for own in of_inputs.values())):
        return model

    given, values = {}, {}
    for name, batch in example.items():
        notes = of_inputs.get(name, {})
        declared = None if is_a_row else inputs.tensors.get(name)
        label = declared.name if declared is not None else name.replace("/", "_") or "input"
        given[name] = _input(declared, batch, notes, "table_row" if is_a_row else label)
        label = "table" if is_a_row else label
        values[name] = _prepared(given[name], notes, len(batch.shape) - 1, label)

    is_a_graph = type(model).__name__ in ("Functional", "Sequential")
    if "columns" in assets and is_a_graph and not any(of_outputs):
        outputs, arguments = _among_the_layers(model, inputs.arranged(values), of_outputs.get(""))
    else:
        outputs, arguments = _around(model, inputs.arranged(values), of_outputs)
    ending = "in_table_units" if "columns" in assets else "in_own_units"
    whole = keras.Model(inputs.arranged(given), outputs, name=f"{model.name}_{ending}")
    if arguments and not overrides(model, "compute_loss"):
        whole.compile(**arguments)
    return whole


def _is_scaled(notes: Notes) -> bool:
    return bool(notes.get("mean")) and (any(notes["mean"]) or set(notes["std"]) != {1})


def _input(declared: Any, batch: Any, notes: Notes, name: str) -> keras.KerasTensor:
    """As the model has `declared` it, or else as the `batch` is."""
    like = batch if declared is None else declared
    shape, dtype = list(like.shape[1:]), keras.backend.standardize_dtype(like.dtype)
    if feature_count(notes) > 1:
        shape[len(batch.shape) - 2] = batch.shape[-1]
    return keras.Input(shape, dtype="float32" if is_prepared(notes) else dtype, name=name)


def _prepared(values: Any, notes: Notes, axis: int, name: str) -> Any:
    """The model may have declared a further axis of size 1, after the features' `axis`."""
    if "fill" in notes:
        fill = _along(axis, values, notes["fill"])
        values = keras.ops.where(keras.ops.isfinite(values), values, fill)
    if _is_scaled(notes):
        values = _normalized(values, notes, axis, f"{name}_standardized")
    return values


def _among_the_layers(
    model: keras.Model, inputs: Any, target: Notes | None
) -> tuple[Any, dict[str, Any]]:
    """The outputs, and the arguments of `compile`. The layers keep their paths."""
    outputs, arguments = model.call(inputs), compile_arguments(model) if model.compiled else {}
    if target is None:
        return outputs, arguments
    outputs = _normalized(outputs, target, -1, "table_units", invert=True)
    # The lone output's layer is now another, so nothing may be keyed by its name.
    for key in ("loss", "loss_weights", "metrics", "weighted_metrics"):
        if isinstance(arguments.get(key), Mapping):
            (value,) = arguments[key].values()
            arguments[key] = keras.tree.flatten(value) if "metrics" in key else value
    return outputs, arguments


def _around(
    model: keras.Layer, inputs: Any, targets: Mapping[str, Notes]
) -> tuple[Any, dict[str, Any]]:
    """The same, with the whole model as one layer. The outputs keep their names."""
    outputs, ends = model(inputs), []
    ports = output_ports(model, outputs)
    for port, values in zip(ports, keras.tree.flatten(outputs), strict=True):
        name = port.layer or f"{port.name}_units"
        if target := targets.get(port.name if len(ports) > 1 else ""):
            ends.append(_normalized(values, target, -1, name, invert=True))
        else:
            ends.append(keras.layers.Identity(name=name, dtype="float32")(values))
    arguments = compile_arguments(model) if getattr(model, "compiled", False) else {}
    return keras.tree.pack_sequence_as(outputs, ends), arguments


def _normalized(values: Any, notes: Notes, axis: int, name: str, *, invert: bool = False) -> Any:
    mean, std = notes["mean"], notes["std"]
    if min(std) < keras.config.epsilon():  # A `Normalization` would take that in its place.
        mean, std = (_along(axis, values, own).astype(float) for own in (mean, std))
        scale, offset = (std, mean) if invert else (1 / std, -mean / std)
        layer = keras.layers.Rescaling(scale.tolist(), offset.tolist(), name=name, dtype="float32")
        return layer(values)
    variance: Any = np.square(std).tolist()
    own_axis: int | None = axis
    if len(mean) == 1 and values.shape[1:][-1:] != (1,):
        mean, variance, own_axis = mean[0], variance[0], None
    elif len(mean) == 1 or axis == len(values.shape) - 1:
        own_axis = -1
    layer = keras.layers.Normalization(own_axis, mean, variance, invert, name=name, dtype="float32")
    return layer(values)


def _along(axis: int, values: Any, numbers: Sequence[float]) -> Any:
    """`numbers`, in a shape that broadcasts along that axis of `values`."""
    later_axes = 0 if axis < 0 or len(numbers) == 1 else len(values.shape) - 1 - axis
    return np.array(numbers, np.float32).reshape(-1, *[1] * later_axes)
