"""What Keras' lookup layers learn in `adapt`, which is in none of their variables.

The public `get_vocabulary` fails on a token that is not UTF-8, and `set_vocabulary` on a new size.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, wraps
from inspect import signature
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.src.backend.common import global_state
from keras.src.utils.naming import to_snake_case

from normscope.interface import Arrays

LOOKUPS = (keras.layers.TextVectorization, keras.layers.StringLookup, keras.layers.IntegerLookup)
ADAPTED = (*LOOKUPS, keras.layers.Discretization)

Listener = Callable[[keras.Layer], None]

_LISTENER: ContextVar[Listener | None] = ContextVar("lookup_listener", default=None)


def index_of(layer: keras.Layer) -> keras.Layer:
    """The layer that holds the table: a TextVectorization has a StringLookup for that."""
    return getattr(layer, "_lookup_layer", layer)


def adapted_state(layer: keras.Layer) -> Arrays:
    """Empty until it has any. The `tokens` are in the order of their ids, from `first_id` on."""
    if isinstance(layer, keras.layers.Discretization):
        boundaries = layer.bin_boundaries
        return {} if boundaries is None else {"bin_boundaries": np.array(boundaries, float)}
    index = index_of(layer)
    with tf.init_scope():
        if not index.lookup_table.size():
            return {}
        keys, values = (part.numpy() for part in index.lookup_table.export())
        ids, tokens = (keys, values) if index.invert else (values, keys)
        state = {"tokens": tokens[np.argsort(ids)], "first_id": np.array(ids.min())}
        if index.output_mode == "tf_idf":
            state["idf_weights"] = index.idf_weights_const.numpy()
    return state


def set_adapted_state(layer: keras.Layer, state: Arrays) -> None:
    if isinstance(layer, keras.layers.Discretization):
        layer.bin_boundaries = state["bin_boundaries"].tolist()
        return
    index = index_of(layer)
    with tf.init_scope():
        index.lookup_table = index._lookup_table_from_tokens(tf.constant(state["tokens"]))
        index._frozen_vocab_size = index.vocabulary_size()
        if "idf_weights" in state:
            index.idf_weights = tf.Variable(state["idf_weights"], trainable=False)
            index.idf_weights_const = index.idf_weights.value()
        if index.input_vocabulary is not None:  # A .keras file takes these from the config.
            with suppress(UnicodeDecodeError):  # Then Keras cannot write such a file anyway.
                index.input_vocabulary = np.array(index.get_vocabulary())
            if "idf_weights" in state:
                index.input_idf_weights = state["idf_weights"][: index.vocabulary_size()]


@contextmanager
def adapting_reported_to(listener: Listener) -> Iterator[None]:
    """Tells of each of the `ADAPTED` that this thread makes, adapts or gives a vocabulary.

    Unnamed ones are numbered afresh, so their names do not depend on those of a data pipeline.
    """
    _wrap_methods()
    counters = global_state.get_global_attribute("object_name_uids") or {}
    for kind in ADAPTED:
        counters.pop(to_snake_case(kind.__name__), None)
    with _listening(listener):
        yield


@contextmanager
def _listening(listener: Listener | None) -> Iterator[None]:
    token = _LISTENER.set(listener)
    try:
        yield
    finally:
        _LISTENER.reset(token)


@cache
def _wrap_methods() -> None:
    for kind in ADAPTED:
        for name in ("__init__", "finalize_state", "set_vocabulary"):
            if hasattr(kind, name):
                setattr(kind, name, _reporting(getattr(kind, name)))


def _reporting(method: Callable[..., None]) -> Callable[..., None]:
    @wraps(method)
    def report(layer: keras.Layer, /, *args: Any, **kwargs: Any) -> None:
        listener = _LISTENER.get()
        with _listening(None):  # These methods call each other.
            method(layer, *args, **kwargs)
        if listener:
            listener(layer)

    vars(report)["__signature__"] = signature(method)  # Keras reads that of a constructor.
    return report
