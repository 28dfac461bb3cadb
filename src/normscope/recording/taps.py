"""Stepping in around the calls of layers whose code cannot be edited."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import wraps
from typing import Any

import keras

Around = Callable[[str, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]
"""Gets a layer's path, its own `call` and the arguments, and returns the layer's output."""


@contextmanager
def intercepted(layers: Mapping[str, keras.Layer], around: Around) -> Iterator[None]:
    """Routes each layer's `call` through `around`, and leaves the layers as they were."""
    earlier = {path: vars(layer).get("call") for path, layer in layers.items()}
    for path, layer in layers.items():
        vars(layer)["call"] = _routed(path, layer.call, around)
    try:
        yield
    finally:
        for path, layer in layers.items():
            del vars(layer)["call"]
            if earlier[path] is not None:
                vars(layer)["call"] = earlier[path]


@contextmanager
def call_order(layers: Mapping[str, keras.Layer]) -> Iterator[dict[str, int]]:
    """Yields the rank of each layer by its first call inside the block."""
    ranks: dict[str, int] = {}

    def note(path: str, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        ranks.setdefault(path, len(ranks))
        return call(*args, **kwargs)

    with intercepted(layers, note):
        yield ranks


def in_call_order(variables: Mapping[str, Any], ranks: Mapping[str, int]) -> list[str]:
    """Variable names, from the input to the output. Each goes with its nearest called owner."""

    def rank(name: str) -> int:
        while name and name not in ranks:
            name = name.rpartition("/")[0]
        return ranks.get(name, -1)

    return sorted(variables, key=rank)


def _routed(path: str, call: Callable[..., Any], around: Around) -> Callable[..., Any]:
    @wraps(call)
    def routed(*args: Any, **kwargs: Any) -> Any:
        return around(path, call, args, kwargs)

    return routed
