"""Measuring many small tensors of one shape with the ops that one of them would take.

Tracing and optimising an op takes longer than running it a hundred times, and a deep model has
hundreds of tensors to measure.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

import tensorflow as tf

T = TypeVar("T")

FEWEST_STACKED = 16
_MOST_VALUES = 2**14  # Of a tensor. Copying a larger one into a stack costs more than its ops.
_IS_STACKING = ContextVar("is_stacking", default=False)


def together(calls: Sequence[partial[T]]) -> list[T]:
    """The result of each call. Those that differ only in their tensors' values become one."""
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for index, call in enumerate(calls):
        groups[_kind(call) or index].append(index)
    results: dict[int, T] = {}
    for indices in groups.values():
        alike = [calls[index] for index in indices]
        found = _as_one(alike) if len(alike) >= FEWEST_STACKED else [call() for call in alike]
        results.update(zip(indices, found, strict=True))
    return [results[index] for index in range(len(calls))]


def is_stacking() -> bool:
    """Then a call must do without the few ops that TensorFlow cannot map over a stack."""
    return _IS_STACKING.get()


def half_squares(tensor: tf.Tensor) -> tf.Tensor:
    """Half their sum, in one pass where that can be."""
    return tf.reduce_sum(tf.square(tensor)) / 2 if is_stacking() else tf.nn.l2_loss(tensor)


def is_small(tensor: tf.Tensor) -> bool:
    """A tensor whose shape is not static may be of any size."""
    return 0 < (tensor.shape.num_elements() or 0) <= _MOST_VALUES


def _kind(call: partial[Any]) -> Hashable:
    """What calls must share to become one, or None for a call that stays alone."""
    if tf.executing_eagerly() or not all(map(is_small, filter(tf.is_tensor, call.args))):
        return None
    arguments = [(a.dtype, *a.shape) if tf.is_tensor(a) else a for a in call.args]
    return (call.func, *arguments, *call.keywords.items())


def _as_one(calls: list[partial[T]]) -> list[T]:
    first = calls[0]
    places = [place for place, argument in enumerate(first.args) if tf.is_tensor(argument)]
    stacks = {place: tf.stack([call.args[place] for call in calls]) for place in places}

    def of_one(tensors: dict[int, tf.Tensor]) -> T:
        arguments = [tensors.get(place, given) for place, given in enumerate(first.args)]
        return first.func(*arguments, **first.keywords)

    token = _IS_STACKING.set(True)
    try:
        stacked = tf.vectorized_map(of_one, stacks)
    finally:
        _IS_STACKING.reset(token)
    parts = [tf.unstack(part, len(calls)) for part in tf.nest.flatten(stacked)]
    return [tf.nest.pack_sequence_as(stacked, own) for own in zip(*parts, strict=True)]
