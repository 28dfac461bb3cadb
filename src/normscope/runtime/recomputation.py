"""`keras.RematScope` in a traced step.

Keras hands such a layer to `tf.recompute_grad`, which takes no keyword arguments in a graph. The
second pass would also forget `training`, draw other dropout masks, and update statistics again.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

import keras
import tensorflow as tf

from normscope.errors import UserError
from normscope.interface import Tensor
from normscope.internals.keras import (
    call_state,
    copy_mask,
    is_substituted,
    replace_remat,
    set_call_state,
)
from normscope.internals.tensorflow import is_under_tape, replica_copy

Function = Callable[..., Any]

_OPEN: ContextVar[Function | None] = ContextVar("recomputed", default=None)


@contextmanager
def recomputing(count_added: Callable[[], int], seeds: Sequence[keras.Variable]) -> Iterator[None]:
    """Outside, Keras does as it always does.

    `count_added` counts the pass's added loss terms. Any layer may draw from the `seeds`.
    """
    _install()
    token = _OPEN.set(partial(_recomputed, count_added, seeds))
    try:
        yield
    finally:
        _OPEN.reset(token)


@cache
def _install() -> None:
    def remat(keras_own: Function, function: Function) -> Function:
        recomputed = _OPEN.get()
        return partial(recomputed, function) if recomputed else keras_own(function)

    replace_remat(remat)


def _recomputed(
    count_added: Callable[[], int],
    seeds: Sequence[keras.Variable],
    function: Function,
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    leaves = tf.nest.flatten((args, kwargs))
    floats = {i: x for i, x in enumerate(leaves) if _is_float(x)}
    if not (is_under_tape() and floats):
        return function(*args, **kwargs)
    layer = getattr(inspect.unwrap(function, stop=inspect.ismethod), "__self__", None)
    if any(map(is_substituted, getattr(layer, "weights", ()))):
        raise UserError(
            f"{getattr(layer, 'name', 'A layer')} is rematerialised, so its drawn weights would "
            "get no gradient. Leave it out of variational.variables, or out of the RematScope."
        )
    variables = layer.non_trainable_variables if isinstance(layer, keras.Layer) else []
    # Seeds and statistics.
    state = [replica_copy(variable.value) for variable in (*variables, *seeds)]
    before, calls = [variable.read_value() for variable in state], call_state()
    structures: list[Any] = []  # What each pass returned.

    def of_floats(*tensors: Tensor) -> list[Tensor]:
        given = dict(zip(floats, tensors, strict=True))
        for place, tensor in given.items():
            copy_mask(floats[place], tensor)
        packed = [given.get(place, leaf) for place, leaf in enumerate(leaves)]
        own_args, own_kwargs = tf.nest.pack_sequence_as((args, kwargs), packed)
        with _as_it_was(state, before, calls) if structures else nullcontext():
            structures.append(function(*own_args, **own_kwargs))
        return [leaf for leaf in tf.nest.flatten(structures[-1]) if _is_float(leaf)]

    added = count_added()
    results = iter(tf.nest.flatten(tf.recompute_grad(of_floats)(*floats.values())))
    if count_added() > added:
        raise UserError(
            f"{getattr(layer, 'name', 'A layer')} adds a loss term while it is rematerialised, and "
            'that term would get no gradient. Use RematScope("list_of_layers") for other layers.'
        )
    return tf.nest.map_structure(lambda x: next(results) if _is_float(x) else x, structures[0])


def _is_float(value: Any) -> bool:
    return tf.is_tensor(value) and value.dtype.is_floating


@contextmanager
def _as_it_was(state: list[tf.Variable], values: list[Tensor], calls: Any) -> Iterator[None]:
    present, present_calls = [variable.read_value() for variable in state], call_state()
    for variable, value in zip(state, values, strict=True):
        variable.assign(value)
    set_call_state(calls)
    try:
        yield
    finally:
        set_call_state(present_calls)
    for variable, value in zip(state, present, strict=True):
        variable.assign(value)
