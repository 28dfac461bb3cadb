"""Stepping in while a Keras model is being made: at its layers' constructors, and at its loaders.

Keras has no hooks for these, so its classes are patched for the length of a `with`. Other threads
get Keras' own behaviour meanwhile.
"""

import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import wraps
from typing import Any
from unittest.mock import patch

import keras
from keras.src.legacy.saving import legacy_h5_format
from keras.src.saving import saving_lib, serialization_lib
from keras.src.utils import file_utils

_PATCHING = threading.RLock()


@contextmanager
def routed(owner: Any, name: str, around: Callable[..., Any]) -> Iterator[None]:
    """Calls of a class's or a module's function go to `around(function, ...)`."""
    function, thread = getattr(owner, name), threading.current_thread()

    @wraps(function)
    def route(*args: Any, **kwargs: Any) -> Any:
        if threading.current_thread() is thread:
            return around(function, *args, **kwargs)
        return function(*args, **kwargs)

    route.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
    with _PATCHING, patch.object(owner, name, route):
        yield


@contextmanager
def changing_arguments(
    changes_for: Callable[[keras.Layer], dict[str, Any]], on_made: Callable[[keras.Layer], None]
) -> Iterator[None]:
    """`changes_for` sees each new layer before its constructor, and gives arguments to replace.

    `on_made` sees a changed layer after the constructor of each of its classes.
    """
    stack, pending, patched = ExitStack(), dict[int, dict[str, Any]](), set[type]()

    def new(keras_own: Callable[..., Any], kind: type, *args: Any, **kwargs: Any) -> keras.Layer:
        layer = keras_own(kind, *args, **kwargs)
        if changes := changes_for(layer):
            pending[id(layer)] = changes
            if getattr(layer, "_auto_config", None):  # What a default `get_config` returns.
                layer._auto_config.config.update(changes)
            for base in set(kind.__mro__) - patched:
                if issubclass(base, keras.Layer) and "__init__" in vars(base):
                    patched.add(base)
                    stack.enter_context(routed(base, "__init__", construct))
        return layer

    def construct(init: Callable[..., None], layer: keras.Layer, /, *args: Any, **kw: Any) -> None:
        """Of a layer's classes, the first whose constructor names an argument gets its change."""
        call, changes = (
            inspect.signature(init).bind_partial(layer, *args, **kw),
            pending.get(id(layer), {}),
        )
        for name in changes.keys() & call.signature.parameters.keys():
            call.arguments[name] = changes.pop(name)
        init(*call.args, **call.kwargs)
        if id(layer) in pending:
            on_made(layer)

    with routed(keras.Layer, "__new__", new), stack:
        yield


@contextmanager
def loading_no_weights(on_skip: Callable[..., None]) -> Iterator[None]:
    """For a model that its files may not fit. A loaded layer is built for the inputs it meets.

    `on_skip` gets the loader's arguments, among which is the layer.
    """

    def skip(*args: Any, **kwargs: Any) -> None:
        on_skip(*args)

    def defer_build(keras_own: Any, scope: Any, layer: Any, shapes: Any, compiled: Any) -> None:
        if isinstance(layer, keras.Sequential) and (inputs := input_layers(layer)):
            shapes = {"input_shape": inputs[0].batch_shape}
        keras_own(scope, layer, shapes if isinstance(layer, keras.Model) else None, compiled)

    with (
        routed(keras.Model, "load_weights", skip),
        routed(keras.Layer, "set_weights", skip),
        routed(legacy_h5_format, "load_weights_from_hdf5_group", skip),
        routed(saving_lib, "_raise_loading_failure", skip),  # It goes on to the vocabularies.
        routed(serialization_lib.DeferredBuildScope, "defer_build", defer_build),
    ):
        yield


def fetching_no_weights() -> AbstractContextManager[None]:
    """Keras' applications download their weights before they load them."""

    def get_file(keras_own: Callable[..., str], *args: Any, **kwargs: Any) -> str:
        return "" if kwargs.get("cache_subdir") == "models" else keras_own(*args, **kwargs)

    return routed(file_utils, "get_file", get_file)


def input_layers(model: keras.Model) -> list[keras.layers.InputLayer]:
    """Those that a Sequential or a functional model declares, in the order of its arguments."""
    if isinstance(model, keras.Sequential):
        return [layer for layer in model._layers[:1] if isinstance(layer, keras.layers.InputLayer)]
    return [tensor._keras_history[0] for tensor in getattr(model, "_inputs", ())]


def mark_trainable(layer: keras.Layer) -> None:
    """Unlike setting `trainable`, this leaves its variables and its sublayers as they are."""
    layer._trainable = True
