"""The trained Keras model as a .keras file, which is kept only if it loads back the same."""

import inspect
import logging
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import keras
import numpy as np
import tensorflow as tf

from normscope.errors import some_of
from normscope.files import full_disk_reason, replacing
from normscope.interface import Tensor, Tensors
from normscope.layers.serialized import LAMBDA, add_assets, brief_reason, custom_parts, saved_config
from normscope.measuring.naming import named_layers
from normscope.measuring.taps import wrapped
from normscope.runtime.network import Network

log = logging.getLogger(__name__)

NAME = "model.keras"

_ADVICE = (
    "A class of yours needs a `get_config` and a `build` that give the layers as they were "
    "trained, also those that model.layers has changed"
)


class _NotPortableError(Exception):
    """Its message completes "No .keras file is written, since"."""


def export_keras_file(
    folder: Path, network: Network, batch: Tensors, assets: Mapping[str, Any]
) -> None:
    """Says in one line what it wrote, or why it wrote nothing."""
    built = network.built
    try:
        model = built.standalone(assets) if hasattr(built, "standalone") else network.model
        _refuse_our_layers(model)
        with replacing(folder / NAME) as scratch, warnings.catch_warnings(action="ignore"):
            notes = _save(model, scratch, _example(model, network, batch))
            add_assets(scratch, assets)
    except _NotPortableError as error:
        log.info("No .keras file is written, since %s.", error)
    except Exception as error:  # The user's code may raise anything.
        if full_disk_reason(error):
            raise
        log.info("No .keras file is written, since Keras fails on it: %s", brief_reason(error))
    else:
        log.info("Wrote %s for keras.models.load_model.%s", folder / NAME, notes)


def _refuse_our_layers(model: keras.Layer) -> None:
    for layer in (model, *named_layers(model, numbering=True).values()):
        if type(layer).__module__.startswith("normscope."):
            raise _NotPortableError(f"Keras cannot load {type(layer).__name__} without normscope")


def _save(model: keras.Layer, path: Path, example: Any) -> str:
    """Returns the sentences that a reader of the file needs."""
    with _as_saved(model, compiled=False):
        needs, notes = custom_parts(keras.saving.serialize_keras_object(model)), ""
    try:
        lacking = custom_parts(keras.saving.serialize_keras_object(model)).keys() - needs.keys()
        obstacle = f"would need {some_of(sorted(lacking))}" if lacking else None
    except Exception:  # Such as a loss that is an object without a config.
        obstacle = "cannot be saved"
    if obstacle:
        notes += f" It is not compiled, since its compile settings {obstacle}."
    with _as_saved(model, compiled=not obstacle):
        keras.saving.save_model(model, path)
    parts = custom_parts(saved_config(path))
    is_safe = parts.pop(LAMBDA, None) is None
    known = {
        type(layer).__name__: type(layer)
        for layer in (model, *named_layers(model, numbering=True).values())
    }
    objects = {
        key: known.get(part.name) or getattr(sys.modules.get(part.module), part.name, None)
        for key, part in parts.items()
    }
    found = {key: value for key, value in objects.items() if value is not None}
    try:
        loaded = keras.saving.load_model(path, found, safe_mode=is_safe)
    except Exception as error:
        reason = brief_reason(error).split(". ")[0]
        raise _NotPortableError(f"Keras cannot load it back ({reason}). {_ADVICE}") from error
    _require_same(model, loaded, example)
    if parts:
        notes += f" Loading needs your {some_of(parts)} as custom_objects."
    if not is_safe:
        notes += " Loading needs safe_mode=False, since it holds a Python lambda."
    return notes


@contextmanager
def _as_saved(model: keras.Layer, *, compiled: bool) -> Iterator[None]:
    """The run never used these optimizers, so any state in them is that of earlier weights."""
    with ExitStack() as stack:
        for layer in (model, *named_layers(model, numbering=True).values()):
            if getattr(layer, "compiled", False):
                used = layer.optimizer if compiled else None
                fresh = used and type(used).from_config(used.get_config())
                stack.enter_context(patch.dict(vars(layer), compiled=compiled, optimizer=fresh))
        yield


def _example(model: keras.Layer, network: Network, batch: Tensors) -> Any:
    """Random inputs, laid out as the model gets them in the run, or as it declares them."""
    random, given = np.random.default_rng(0), []

    def like(value: Any) -> Tensor:
        dtype, shape = tf.as_dtype(value.dtype), [size or 2 for size in value.shape]
        if dtype == tf.string:
            return tf.constant(random.choice(["a", "b"], shape))
        return tf.cast(random.uniform(0, 2, shape), dtype)  # Any model has the ids 0 and 1.

    def note(call: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        given.append(inputs)
        return call(inputs, *args, **kwargs)

    with wrapped(model, "call", note):
        network(batch, training=False)
    if not given:
        given.append(model.inputs[0] if isinstance(model, keras.Sequential) else model.input)
    return keras.tree.map_structure(like, given[0])


def _require_same(model: keras.Layer, loaded: keras.Layer, example: Any) -> None:
    expected, again, found = (_outputs(each, example) for each in (model, model, loaded))
    if _settings(model) != _settings(loaded) or not _agree(model.weights, loaded.weights):
        raise _NotPortableError(f"it loads back with other layers or weights. {_ADVICE}")
    if _agree(expected, again) and not _agree(expected, found):  # A model may draw noise.
        raise _NotPortableError(f"it loads back with other outputs. {_ADVICE}")


def _outputs(model: keras.Layer, example: Any) -> list[Tensor]:
    return keras.tree.flatten(model(example, training=False))


def _settings(model: keras.Layer) -> list[dict[str, Any]]:
    """What the layers keep of their arguments. Some, such as a dropout rate, show in no output."""
    settings = []
    for layer in (model, *named_layers(model, numbering=True).values()):
        if not isinstance(layer, keras.layers.InputLayer):
            names = inspect.signature(type(layer).__init__).parameters.keys() - {"name", "seed"}
            kept = {name: getattr(layer, name, None) for name in names}
            settings.append({k: v for k, v in kept.items() if isinstance(v, int | float | str)})
    return settings


def _agree(some: list[Any], others: list[Any]) -> bool:
    def is_close(one: Any, other: Any) -> bool:
        one, other = np.asarray(one), np.asarray(other)
        if one.shape != other.shape or one.dtype.kind in "OSU":
            return np.array_equal(one, other)
        return np.allclose(one.astype(float), other.astype(float), 1e-5, 1e-6, equal_nan=True)

    return len(some) == len(others) and all(map(is_close, some, others))
