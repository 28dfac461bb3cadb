"""What a step says of its own losses with `watcher.declare`."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from normscope.errors import UserError
from normscope.interface import Tensor, Tensors

_USAGE = 'Write watcher.declare(outputs, targets, loss), or watcher.declare(terms={"kl": kl}).'


class Declared(NamedTuple):
    """One output. Its `name` is None if it is the only one."""

    name: str | None
    outputs: Tensor
    tensors: Tensors  # The `targets`, and the `weights` if there are any.
    loss: Callable[..., Any] | None


class Declaration(NamedTuple):
    outputs: list[Declared]
    terms: Mapping[str, Any]


class FunctionLoss(keras.Loss):
    """A plain function of targets and outputs. Keras' own wrapper would adjust their shapes."""

    def __init__(self, function: Callable[..., Any] | None, name: str) -> None:
        super().__init__(name=name, reduction="mean_with_sample_weight", dtype="float32")
        self.fn, self.target_dtype = function, tf.float32

    def call(self, targets: Tensor, outputs: Tensor) -> Tensor:
        if self.fn is None:
            return tf.constant(math.nan)
        return tf.cast(self.fn(tf.cast(targets, self.target_dtype), outputs), tf.float32)


def declaration_of(outputs: Any, targets: Any, loss: Any, weights: Any, terms: Any) -> Declaration:
    """Checks the arguments of `watcher.declare`."""
    is_empty = outputs is None and (terms is None or loss is not None or weights is not None)
    if is_empty or (outputs is None) != (targets is None):
        missing = "outputs" if outputs is None else "targets"
        raise UserError(f"watcher.declare got no {missing}. {_USAGE}")
    if not isinstance(terms, Mapping | None):
        raise UserError(f"watcher.declare got {_described(terms)} for terms. {_USAGE}")
    for name, value in (terms or {}).items():
        if not isinstance(value, int | float) and not _is_numbers(value):
            raise UserError(
                f"watcher.declare got {_described(value)} for the term {name}, but wants its value."
            )
    declared = []
    if isinstance(outputs, Mapping):
        for name, output in outputs.items():
            given = {"targets": targets, "loss": loss, "weights": weights}
            parts = [_part(name, role, value) for role, value in given.items()]
            declared.append(_declared(str(name), output, *parts))
    elif outputs is not None:
        declared.append(_declared(None, outputs, targets, loss, weights))
    return Declaration(declared, terms or {})


def is_batch(value: Any) -> bool:
    """A dense array of numbers, and not a scalar."""
    return _is_numbers(value) and bool(tf.TensorShape(value.shape).rank)


def _declared(name: str | None, outputs: Any, targets: Any, loss: Any, weights: Any) -> Declared:
    of = f" of {name}" if name else ""
    tensors = {"targets": targets} | ({} if weights is None else {"weights": weights})
    for role, value in ({"outputs": outputs} | tensors).items():
        if not is_batch(value):
            raise UserError(
                f"watcher.declare got {_described(value)} for the {role}{of}, but wants a tensor "
                "of numbers with a row for each example. Several outputs go in a dict, by name."
            )
        if not tf.TensorShape(value.shape[:1]).is_compatible_with(outputs.shape[:1]):
            raise UserError(
                f"watcher.declare got outputs{of} for {outputs.shape[0]} examples, but {role} for "
                f"{value.shape[0]}."
            )
    outputs = tf.convert_to_tensor(outputs)
    if not outputs.dtype.is_floating:
        raise UserError(
            f"watcher.declare got outputs{of} of type {outputs.dtype.name}, but wants the floats "
            "that the loss is given. The outputs come first, and then the targets."
        )
    if isinstance(loss, type) or not (loss is None or callable(loss)):
        raise UserError(
            f"watcher.declare got {_described(loss)} for the loss{of}, but wants a Keras loss "
            'object or a function of targets and outputs. Its value goes in terms={"name": value}.'
        )
    return Declared(name, outputs, tensors, loss)


def _part(name: Any, role: str, given: Any) -> Any:
    """One loss and one set of weights may serve all outputs."""
    if not isinstance(given, Mapping):
        return given
    if role == "targets" and name not in given:
        raise UserError(f"watcher.declare got the output {name}, but targets for {list(given)}.")
    return given.get(name)


def _is_numbers(value: Any) -> bool:
    if isinstance(value, tf.Tensor):
        return bool(value.dtype != tf.string)
    return hasattr(value, "__array_interface__") and value.dtype.kind in "biuf"


def _described(value: Any) -> str:
    if isinstance(value, type):
        return f"the class {value.__name__}"
    if isinstance(value, tf.Tensor):
        return f"a {value.dtype.name} tensor of shape {value.shape}"
    return f"a value of type {type(value).__name__}"
