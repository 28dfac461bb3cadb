"""Settings for what `train` would refuse before its first step, though `fit` might go on."""

from collections.abc import Iterator
from glob import escape
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from normscope.errors import UserError
from normscope.families.generic.class_values import plain_task
from normscope.families.generic.compiled import name_of
from normscope.families.generic.entries import as_described, entry, nested
from normscope.families.generic.model import KerasModel
from normscope.families.generic.ports import sources_by_output
from normscope.families.generic.rows import model_input
from normscope.families.generic.targets import are_flags, are_whole, squeezed
from normscope.interface import CROSS_ENTROPIES, Array, Arrays
from normscope.internals.keras import loss_arguments, rate_source
from normscope.measuring.loss_behaviour import LOSS_KINDS
from normscope.measuring.naming import named_layers
from normscope.notebook.fit_arguments import FitCall
from normscope.notebook.fit_arrays import FitData
from normscope.runtime.devices import as_tensors
from normscope.runtime.network import unwrapping_user_errors
from normscope.training.compiled_parts import as_typed

Mend = tuple[dict[str, Any], str]  # Settings by dotted key, and the sentence that gives the reason.

_USUAL_RATE = 0.001


def first_model(factory: str, folder: Path, data: FitData) -> KerasModel:
    """As a run would make it, and called once."""
    batch = _batch(data.x, np.zeros(2, int))
    with unwrapping_user_errors():
        model = KerasModel(
            factory=factory,
            folder=str(folder),
            arguments={},
            dropout=None,
            compiled=True,
            masks=True,
            target=as_described({}),
            batch_shapes={key: list(values.shape[1:]) for key, values in batch.items()},
        )
        if model.compiled_optimizer is None:
            raise UserError("make should return a compiled model. Call model.compile in it.")
        model.adapted_call(batch, training=False)
    return model


def constant_rate(model: KerasModel) -> float | None:
    source = rate_source(_optimizer(model))
    return as_typed(source.numpy()) if isinstance(source, keras.Variable) else None


def mends(model: KerasModel, call: FitCall) -> Iterator[Mend]:
    if "optimizer.learning_rate" not in call.settings:
        yield from _of_the_rate(model)
    if not model.user_model.trainable_weights:
        yield {"model.layers.*.trainable": True}, "No weight of the model was trainable."
    parts = list(filter(None, (call.train, call.validation)))
    if any(len(_rows_with_gaps(part)) for part in parts):
        if all(_bears_gaps(model, part) for part in parts):
            call.settings["data.allow_nan"] = True
        else:
            yield {"data.fill_gaps": True}, "The examples hold NaN or infinite values."
    for output, source in _sources(model, call.train).items():
        given = [part.y[source] for part in parts if source in part.y]
        if len({values[0].size for values in given}) == 1:
            values = np.concatenate([a.reshape(-1, *given[0].shape[1:]) for a in given])
            yield from _of_an_output(model, output, squeezed(values))


def weigh_classes(model: KerasModel, call: FitCall) -> None:
    """As a setting if the loop will see classes, and else as sample weights, like `fit`."""
    weights = {int(k): float(v) for k, v in (call.arguments.class_weight or {}).items()}
    if not weights:
        return
    if len(call.train.y) != 1:
        raise UserError("class_weight is for a model with one target. Give sample_weight instead.")
    values = squeezed(*call.train.y.values())
    if values.dtype.kind == "U":
        raise UserError("class_weight is by the classes' numbers, but y holds texts.")
    labels = values.argmax(axis=-1) if values.ndim > 1 else np.round(np.nan_to_num(values))
    kind = _loss_kind(model, "")
    are_classes = are_flags(values) and (values.ndim == 1 or (values.sum(axis=-1) == 1).all())
    if kind == "sparse" or (kind in CROSS_ENTROPIES and are_classes):
        call.settings["loss.class_weights"] = {k: w for k, w in weights.items() if k in labels}
    else:
        by_row = np.vectorize(lambda label: weights.get(label, 1.0))(labels)
        call.train = call.train._replace(sample_weight={"": by_row})


def _optimizer(model: KerasModel) -> keras.Optimizer:
    return getattr(model.compiled_optimizer, "inner_optimizer", model.compiled_optimizer)


def _of_the_rate(model: KerasModel) -> Iterator[Mend]:
    rate, is_constant = as_typed(_optimizer(model).learning_rate), constant_rate(model) is not None
    if rate < 0 or (is_constant and not rate):
        settings = {} if is_constant else {"schedule": "constant"}
        usable = {"optimizer.learning_rate": -rate or _USUAL_RATE}
        yield settings | usable, f"The learning rate was {rate:g}."


def _batch(inputs: Arrays, rows: Array) -> Any:
    converted = {name: model_input(a[rows], "x", name) for name, a in inputs.items()}
    return as_tensors({entry("input", name): values for name, values in converted.items()})


def _rows_with_gaps(data: FitData) -> Array:
    """The first few of each array."""
    floats = [a for part in (data.x, data.y) for a in part.values() if a.dtype.kind == "f"]
    found = [np.flatnonzero(~np.isfinite(a).reshape(len(a), -1).all(axis=1))[:8] for a in floats]
    return np.concatenate([np.zeros(0, int), *found])


def _bears_gaps(model: KerasModel, data: FitData) -> bool:
    """Whether the model and its loss deal with them, as a loss does that masks unknown targets."""
    rows, user_model = np.append(_rows_with_gaps(data), 0), model.user_model
    inputs = model.inputs_in(_batch(data.x, rows))
    try:
        targets = nested({name: tf.constant(a[rows], tf.float32) for name, a in data.y.items()})
        with tf.GradientTape() as tape:
            loss = user_model.compute_loss(inputs, targets, user_model(inputs, training=False))
        found = [loss, *tape.gradient(loss, user_model.trainable_weights)]
    except Exception:  # The user's code may raise anything.
        return False
    return all(np.isfinite(tf.convert_to_tensor(v)).all() for v in found if v is not None)


def _sources(model: KerasModel, data: FitData) -> dict[str, str]:
    """By output that has a loss of its own, the name of its target."""
    if model.compiled.made_by or not data.y:
        return {}
    ports, losses = model.first_pass.ports, model.compiled.losses
    found = sources_by_output(ports, list(data.y), losses, model.label, joins=False)
    return {output: (names or [""])[0] for output, names in found.items() if output in losses}


def _loss_kind(model: KerasModel, output: str) -> str:
    loss = model.compiled.losses.get(output)
    return LOSS_KINDS.get(name_of(loss), "other") if loss else "other"


def _of_an_output(model: KerasModel, output: str, values: Array) -> Iterator[Mend]:
    """A loss for one class of many needs classes, and a unit for each."""
    kind, end = _loss_kind(model, output), model.first_pass.ends[output]
    arguments = loss_arguments(model.compiled.losses[output])
    is_plain = arguments.get("ignore_class") is None and arguments.get("axis", -1) == -1
    if kind not in ("sparse", "categorical") or not is_plain or end.tensor.shape.rank != 2:
        return
    units, (last, squashing) = end.tensor.shape[-1], _last_layers(model, output)
    if values.dtype.kind == "f":
        values = values[np.isfinite(values).reshape(len(values), -1).all(axis=1)]
    if values.ndim > 2 or last is None or not len(values):
        return
    found, is_list_of_numbers = np.unique(values), values.ndim == 1 and values.dtype.kind != "U"
    if is_list_of_numbers and not output and _are_amounts(values, units < len(found)):
        settings: dict[str, Any] = {"data.task": "regression", "loss.name": "mean_squared_error"}
        settings |= {f"{last}.units": 1} if units > 1 else {}
        settings |= {f"{squashing}.activation": "linear"} if squashing and end.functions else {}
        yield settings, "The loss was one for classes, but the targets are amounts."
        return
    needed = classes = values.shape[1] if values.ndim == 2 else len(found)
    if is_list_of_numbers and 0 <= found[0] <= found[-1] < 2 * classes:
        needed = int(found[-1]) + 1
    is_binary = kind == "categorical" and values.ndim == 1 and (units, classes) == (1, 2)
    if (units < classes and not is_binary) or (values.ndim == 2 and units != classes):
        settings = {f"{last}.units": needed}
        if squashing and units == 1 and not arguments.get("from_logits"):
            settings[f"{squashing}.activation"] = "softmax"
        yield settings, f"The targets have {classes} classes, but the output had room for {units}."


def _are_amounts(numbers: Array, lack_units: bool) -> bool:
    return not are_whole(numbers) or (lack_units and plain_task(numbers) == "regression")


def _last_layers(model: KerasModel, output: str) -> tuple[str | None, str | None]:
    """The keys of the Dense layer behind an output, and of the layer that has its activation."""
    layers = named_layers(model.user_model, numbering=True)
    paths, end = list(layers), model.first_pass.ends[output].layer
    earlier = paths[: paths.index(end) + 1] if end in paths else paths
    dense = next((p for p in reversed(earlier) if isinstance(layers[p], keras.layers.Dense)), None)
    squashing = end if hasattr(layers.get(end or ""), "activation") else None
    last, squashing = (path and f"model.layers.{escape(path)}" for path in (dense, squashing))
    return last, squashing
