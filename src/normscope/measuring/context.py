"""`normscope.context()`: what the loop tells a model or a loss of the pass that it is in."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

import tensorflow as tf

from normscope.errors import UserError
from normscope.interface import Loss, Tensor, Tensors
from normscope.internals.keras import is_shape_inference
from normscope.internals.tensorflow import current_graph

_LEVELS = 2**23
_OPEN: ContextVar["Context | None"] = ContextVar("context", default=None)


@dataclass
class Context:
    """Random numbers follow from the seed and a name, so one name gives the same within a pass.

    In training they change with the step. In evaluation an example always gets the same ones.
    """

    step: Tensor  # int32, from 1. Outside training, the step that the weights are from.
    training: bool
    _seed: int
    _rows: Tensor  # Each example's place in the whole batch, or in evaluation in its split.
    _loss: Callable[[], Loss]
    _terms: Tensors = field(default_factory=dict)
    added_losses: list[Tensor] = field(default_factory=list)  # What `add_loss` has got so far.

    @property
    def loss(self) -> Loss:
        """The configured loss, for a model that takes inner steps on it."""
        return self._loss()

    def shared_key(self, name: str) -> Tensor:
        """An int32 [2] seed for `tf.random.stateless_*`, the same on all replicas and slices."""
        step = tf.cast(self.step, tf.int32) if self.training else 0
        key = tf.stack([self._seed ^ (zlib.crc32(name.encode()) >> 1), -1 - step])
        # XLA generates other bits by default. Naming the algorithm keeps them the same.
        return tf.random.stateless_uniform([2], key, 0, 2**30, tf.int32, alg="philox")

    def example_keys(self, name: str) -> Tensor:
        """int32 [batch, 2]. An example's key does not depend on how the batch is cut up."""
        rows = tf.cast(self._rows, tf.int32)
        return self.shared_key(name) + tf.stack([tf.ones_like(rows), rows], axis=1)

    def normal(self, name: str, shape: Sequence[int] = ()) -> Tensor:
        """Standard normal float32 [batch, *shape], from each example's key."""
        return tf.math.ndtri(self.uniform(name, shape))

    def uniform(self, name: str, shape: Sequence[int] = ()) -> Tensor:
        """As `normal`, but between 0 and 1."""
        return tf.map_fn(
            lambda key: uniform_from(key, shape),
            self.example_keys(name),
            fn_output_signature=tf.TensorSpec(list(shape), tf.float32),
        )

    def add_term(self, name: str, values: Tensor) -> None:
        """Adds the mean of `values` to the loss, as `losses/<name>`. Terms of one name add up."""
        mean = tf.reduce_mean(tf.cast(values, tf.float32))
        self._terms[name] = self._terms[name] + mean if name in self._terms else mean


def uniform_from(key: Tensor, shape: Sequence[int]) -> Tensor:
    """Strictly between 0 and 1. XLA draws other floats, so these come from integers."""
    size = tf.constant(list(shape), tf.int32)
    integers = tf.random.stateless_uniform(size, key, 0, _LEVELS, tf.int32, alg="philox")
    return (tf.cast(integers, tf.float32) + 0.5) / _LEVELS


def context() -> Context:
    """For the `call` or `generate` of a model that normscope runs, and for a loss."""
    found = _OPEN.get()
    if is_shape_inference(current_graph()):  # Keras only wants shapes, for any number of examples.
        rows = tf.compat.v1.placeholder(tf.int32, [None])
        blank = found or Context(0, False, 0, rows, _no_loss)
        return replace(blank, step=tf.constant(0), _rows=rows, _terms={})
    if found is None:
        raise UserError(
            "normscope.context() is for a model or a loss while normscope runs it. To call a "
            "trained model yourself, call what normscope.load returns, not its `model`."
        )
    return found


def blank_context(seed: int, rows: int) -> Context:
    """For calling a model that no run holds yet."""
    return Context(tf.constant(0), False, seed, tf.range(rows), _no_loss)


def has_context() -> bool:
    return _OPEN.get() is not None


@contextmanager
def within(opened: Context) -> Iterator[None]:
    token = _OPEN.set(opened)
    try:
        yield
    finally:
        _OPEN.reset(token)


def _no_loss() -> Loss:
    raise UserError("context().loss is not known while a functional model is being put together.")
