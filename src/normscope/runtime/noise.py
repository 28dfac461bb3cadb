"""Random draws that bring no seed generator of the model's: they take the network's spare one.

`keras.random` and `tf.random` would otherwise draw from state that no checkpoint holds. The spare
generator is a variable, so a graph loop draws anew in each round, and the step reseeds it like all
others. Outside `drawing_from`, both libraries do as they always do.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import keras
import tensorflow as tf

from normscope.errors import some_of
from normscope.interface import Tensor
from normscope.internals.keras import as_global_generator, replace_next_seed
from normscope.internals.tensorflow import (
    current_graph,
    is_vectorizing,
    replace_generator_state,
    replace_random_op,
    report_op_seeds,
)
from normscope.measuring.context import context

log = logging.getLogger(__name__)

Function = Callable[..., Any]


@dataclass
class _Pass:
    spare: keras.random.SeedGenerator
    reseeded: Sequence[keras.Variable]
    graph: Any
    op_seed: int | None = None  # The `seed` argument of the `tf.random` call that is under way.


_OPEN: ContextVar[_Pass | None] = ContextVar("drawing", default=None)


@contextmanager
def drawing_from(
    spare: keras.random.SeedGenerator, reseeded: Sequence[keras.Variable]
) -> Iterator[None]:
    """`reseeded` are the states of the generators that the step sets, with that of `spare`."""
    _install()
    token = _OPEN.set(_Pass(spare, reseeded, current_graph()))
    try:
        with as_global_generator(spare):
            yield
    finally:
        _OPEN.reset(token)


def warn_of_hidden_state(graph_def: Any) -> None:
    """Names the random ops that are left in a step. All of them have the attribute `seed2`."""
    nodes = [*graph_def.node, *(n for f in graph_def.library.function for n in f.node_def)]
    ops = {node.op for node in nodes if "seed2" in node.attr or node.op.startswith("StatefulRand")}
    ops = {op for op in ops if not op.startswith("Cudnn")}  # Keras gives it no dropout.
    if ops:
        log.warning(
            "The step draws with %s, whose state TensorFlow keeps to itself. So a resumed run and "
            "the replay of a fault draw other numbers. To make them exact, use keras.random, or "
            "tf.random.stateless_* with a key from normscope.context().",
            some_of(sorted(ops)),
        )


@cache
def _install() -> None:
    replace_next_seed(_next_seed)
    replace_generator_state(_generator_state)
    report_op_seeds(_note_op_seed)
    for name, stateless in _STATELESS.items():
        replace_random_op(name, partial(_draw, stateless))


def _next_seed(keras_own: Function, generator: Any, ordered: bool = True) -> Tensor:
    """A generator that no layer holds, such as a global or a plain loss's, is not reseeded."""
    opened = _OPEN.get()
    if opened and not any(generator.state is state for state in opened.reseeded):
        generator = opened.spare
    return keras_own(generator, ordered)


def _generator_state(tf_own: Function, *args: Any, **kwargs: Any) -> Tensor:
    """Of a `tf.random.Generator`: two words of a counter, and a key."""
    opened = _OPEN.get()
    if not opened or is_vectorizing():
        return tf_own(*args, **kwargs)
    return tf.random.stateless_uniform([3], _key(opened), None, None, tf.int64, alg="philox")


def _note_op_seed(op_seed: int | None) -> None:
    if opened := _OPEN.get():
        opened.op_seed = op_seed


def _draw(stateless: Function, tf_own: Function, *args: Any, **kwargs: Any) -> Tensor:
    opened = _OPEN.get()
    if not opened or is_vectorizing():  # There, all examples would share one key.
        return tf_own(*args, **kwargs)
    if opened.op_seed is None or tf.executing_eagerly():
        key = _key(opened)
    elif current_graph() is opened.graph:
        # In a graph, ops of one seed draw alike, as for flipping an image along with its mask.
        key = context().example_keys(f"tf.random/{opened.op_seed}")[0]
    else:  # In a loop, they must also draw anew in each round.
        return tf_own(*args, **kwargs)
    own = {name: value for name, value in kwargs.items() if name not in ("seed", "seed2", "name")}
    return stateless(key, *args, **own)


def _key(opened: _Pass) -> Tensor:
    return tf.cast(opened.spare.next(), tf.int32)


def _for_each(shape: Tensor, parameters: Tensor) -> Tensor:
    return tf.concat([tf.cast(shape, tf.int32), tf.shape(parameters)], axis=0)


# By the function that makes the stateful op. After the key, each takes that function's arguments.
_STATELESS: dict[str, Function] = {
    "random_standard_normal": lambda key, shape, dtype: tf.random.stateless_normal(
        shape, key, dtype=dtype
    ),
    "truncated_normal": lambda key, shape, dtype: tf.random.stateless_truncated_normal(
        shape, key, dtype=dtype
    ),
    "random_uniform": lambda key, shape, dtype: tf.random.stateless_uniform(
        shape, key, dtype=dtype
    ),
    "random_uniform_int": lambda key, shape, minval, maxval: tf.random.stateless_uniform(
        shape, key, minval, maxval, maxval.dtype
    ),
    "multinomial": lambda key, logits, num_samples, output_dtype=tf.int64: (
        tf.random.stateless_categorical(logits, num_samples, key, output_dtype)
    ),
    "random_shuffle": lambda key, value: tf.random.experimental.stateless_shuffle(value, key),
    "random_gamma": lambda key, shape, alpha: tf.random.stateless_gamma(
        _for_each(shape, alpha), key, alpha, dtype=alpha.dtype
    ),
    "random_poisson_v2": lambda key, shape, rate, dtype=tf.int64: tf.random.stateless_poisson(
        _for_each(shape, rate), key, rate, dtype
    ),
}
