"""Compiling chains of cheap ops over large tensors into single passes, when training on a CPU.

There, XLA slows matrix products and convolutions down, but it saves the trips to memory between
elementwise ops. So only those chains are compiled, and only where that repays the compile time.
"""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar, cast

import tensorflow as tf

from normscope.interface import Tensor
from normscope.internals.tensorflow import has_tangents, is_under_tape, tapes_paused

F = TypeVar("F", bound=Callable[..., Any])

FEWEST_ELEMENTS = 2**16

_enabled = True


def set_enabled(enabled: bool) -> None:
    """For the whole process, like Keras' precision policy. It acts when a step is traced."""
    global _enabled
    _enabled = enabled


def is_large(tensor: Tensor) -> bool:
    return (tensor.shape.num_elements() or 0) >= FEWEST_ELEMENTS


def is_training_graph_on_cpu() -> bool:
    """Evaluation, export, eager debugging and GPUs keep the plain ops."""
    return not tf.executing_eagerly() and is_under_tape() and is_on_cpu()


def is_on_cpu() -> bool:
    """False also where `hardware.fast_cpu_ops` asks for the plain ops."""
    return _enabled and not tf.config.get_visible_devices("GPU")


def index_dtype() -> tf.DType:
    """For large tensors of indices. Beside a GPU, TensorFlow computes int32 on the host."""
    return tf.int32 if is_on_cpu() else tf.int64


def fused(learnt: int | None = None, *, whatever_the_size: bool = False) -> Callable[[F], F]:
    """For a pure function of tensors, whose other arguments are keywords.

    The first tensor's size decides, unless a loop of many small ops repays it `whatever_the_size`.
    Only the tensors `[:learnt]` get a gradient, by default all. It computes the function again,
    which costs less than keeping the intermediates in memory.
    """

    def decorate(function: F) -> F:
        @cache
        def compiled(settings: tuple[tuple[str, Any], ...]) -> Callable[..., Any]:
            return _compiled(lambda *tensors: function(*tensors, **dict(settings)), learnt)

        @wraps(function)
        def chosen(*tensors: Tensor, **settings: Any) -> Any:
            is_worth_it = whatever_the_size or is_large(tensors[0])
            if not (is_worth_it and is_training_graph_on_cpu()):
                return function(*tensors, **settings)
            values = [tf.convert_to_tensor(tensor) for tensor in tensors]
            if has_tangents(values):  # The compiled form has only a backward derivative.
                return function(*values, **settings)
            return compiled(tuple(settings.items()))(*values)

        return cast(F, chosen)

    return decorate


def _compiled(function: Callable[..., Any], learnt: int | None) -> Callable[..., Any]:
    @tf.function(jit_compile=True, autograph=False)
    def backward(tensors: tuple[Tensor, ...], upstream: tuple[Tensor, ...]) -> list[Tensor]:
        with tf.GradientTape() as tape:
            sources = tensors[:learnt]
            tape.watch(sources)
            outputs = tuple(tf.nest.flatten(function(*tensors)))
        return [*tape.gradient(outputs, sources, upstream), *[None] * (len(tensors) - len(sources))]

    forward = tf.function(function, jit_compile=True, autograph=False)

    @tf.custom_gradient
    def both(*tensors: Tensor) -> Any:
        traced = forward.get_concrete_function(*tensors)  # A tape inside it must not be paused.
        with tapes_paused():  # Else TensorFlow builds a gradient function of its own as well.
            outputs = traced(*tensors)
        return outputs, lambda *upstream: backward(tensors, upstream)

    return both
