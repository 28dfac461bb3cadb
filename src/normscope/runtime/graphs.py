"""A `tf.function` that is quicker to call."""

from collections.abc import Callable, Hashable
from typing import Any

import tensorflow as tf

from normscope.internals.tensorflow import call_unchecked


class Graph:
    """For a function of tensors, which may be in dicts, lists and tuples.

    `tf.function` takes 0.2 ms a call to find the trace that fits its arguments and to check them,
    which is longer than a small model's pass. Here the shapes and types lead straight to the trace.
    AutoGraph is off: it costs seconds at each start, and loops must be unrolled anyway.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = tf.function(function, autograph=False)
        self.get_concrete_function = self._function.get_concrete_function
        self._traces: dict[Hashable, Any] = {}  # By the layout of the arguments.

    def __call__(self, *arguments: Any) -> Any:
        tensors = tf.nest.flatten(arguments)
        is_plain = tf.executing_eagerly() and all(isinstance(t, tf.Tensor) for t in tensors)
        if not is_plain or tf.config.functions_run_eagerly():
            return self._function(*arguments)
        layout = layout_of(arguments)
        if layout not in self._traces:
            self._traces[layout] = self.get_concrete_function(*arguments)
        return call_unchecked(self._traces[layout], tensors)


def layout_of(nest: Any) -> Hashable:
    """Its keys, shapes and types. It may hold tensors or arrays."""
    if isinstance(nest, dict):
        return tuple((key, layout_of(value)) for key, value in nest.items())
    if isinstance(nest, list | tuple):
        return tuple(map(layout_of, nest))
    return tuple(nest.shape), nest.dtype
