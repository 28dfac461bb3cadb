"""`collect` marks a tensor; `record` gathers the marked tensors of chosen collections."""

from collections.abc import Callable, Container, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import tensorflow as tf

from normscope.interface import Tensor, Tensors
from normscope.internals.keras import is_shape_inference, mask_of
from normscope.internals.tensorflow import current_graph
from normscope.measuring.together import half_squares, is_stacking

T = TypeVar("T")

Listener = Callable[[str, str, Tensor, Tensor | None], None]
"""Gets the collection, the name, the tensor and the mask of a call of `collect`."""

WHOLE_TENSOR_NORMS = ("gradients", "weights")

# Context variables, because each replica of a mirrored strategy runs in a thread of its own.
_LISTENERS: ContextVar[tuple[tuple[Listener, Container[str]], ...]] = ContextVar(
    "listeners", default=()
)
_PREFIX: ContextVar[str] = ContextVar("prefix", default="")


@dataclass
class Collected:
    """A collected tensor, and the positions of its `value` that count."""

    collection: str
    tensor: Tensor
    mask: Tensor | None = None

    @cached_property
    def value(self) -> Tensor:
        """What the collection holds for the tensor."""
        if self.collection == "norms":
            return l2_norm(self.tensor, axis=None if self.tensor.shape.rank == 0 else -1)
        return l2_norm(self.tensor) if self.collection in WHOLE_TENSOR_NORMS else self.tensor


class Recorder:
    """Holds collected tensors. `keep` filters them by `<collection>/<name>`."""

    def __init__(self, keep: Callable[[str], bool] = lambda tag: True) -> None:
        self.entries: dict[tuple[str, str], Collected] = {}
        self.found: dict[str, Tensors] = {}  # By name, the values of the collections listed here.
        self._keep = keep

    def add(self, collection: str, name: str, tensor: Tensor, mask: Tensor | None) -> None:
        tag = f"{collection}/{name}"
        if not self._keep(tag):
            return
        if (collection, name) in self.entries:
            raise ValueError(
                f"{tag} was collected twice. Give each call its own name, or put each call in "
                "`with normscope.scope(...)`."
            )
        tensor = tf.convert_to_tensor(tensor)  # Sums the repeated rows of a sparse gradient.
        entry = Collected(collection, tensor)
        mask = _padding_mask(tensor) if mask is None else mask
        if mask is not None:
            entry.mask = _fit_mask(tag, tf.convert_to_tensor(mask), entry.value)
        if collection in self.found:
            self.found[collection][name] = entry.value
        self.entries[collection, name] = entry

    def recording(self, collections: Container[str]) -> AbstractContextManager[None]:
        """Inside, it takes what `collect` marks in these collections."""
        graph = current_graph()

        def add(collection: str, name: str, tensor: Tensor, mask: Tensor | None) -> None:
            tag = f"{collection}/{name}"
            if current_graph() is graph:
                self.add(collection, name, tensor, mask)
            elif self._keep(tag) and not is_shape_inference(current_graph()):
                raise RuntimeError(
                    f"{tag} was collected inside a tf.while_loop, tf.cond or tf.function that was "
                    "entered after record(), and a tensor cannot leave such a graph. Unroll the "
                    "loop with a Python `for`, collect the loop's result instead, or open record() "
                    "inside the function and return what it found."
                )

        return marks_sent_to(add, collections)


@tf.autograph.experimental.do_not_convert
def collect(collection: str, name: str, tensor: T, mask: Tensor | None = None) -> T:
    """Offers `tensor` to a collection and returns it. Does nothing unless that collection is on.

    `mask` covers the leading axes. Positions where it is zero stay out of logged reductions. By
    default it is the padding mask that Keras has given the tensor, if any.
    """
    for listener, collections in _LISTENERS.get():
        if collection in collections:
            listener(collection, _PREFIX.get() + name, tensor, mask)
    return tensor


def collect_activation(name: str, tensor: Tensor) -> Tensor:
    """Offers a layer's output to all the collections that describe activations."""
    for collection in ("norms", "activations", "end_points"):
        collect(collection, name, tensor)
    return tensor


@contextmanager
def record(*collections: str) -> Iterator[dict[str, Tensors]]:
    """Turns collections on, and yields `found[collection][name]`.

    `norms` holds the L2 norm over the last axis at every position, `gradients` and `weights` the
    norm of the whole tensor, and any other collection the tensor itself. In a `tf.function`, open
    the block inside the function and return the dict.
    """
    recorder = Recorder()
    recorder.found = {collection: {} for collection in collections}
    with recorder.recording(collections):
        yield recorder.found


@contextmanager
def scope(name: str) -> Iterator[None]:
    """Puts `name/` before the names collected inside: one scope per call of a shared layer."""
    token = _PREFIX.set(f"{_PREFIX.get()}{name}/")
    try:
        yield
    finally:
        _PREFIX.reset(token)


@contextmanager
def marks_sent_to(listener: Listener, collections: Container[str]) -> Iterator[None]:
    """Turns collections on, and hands what `collect` marks in them to `listener`."""
    token = _LISTENERS.set((*_LISTENERS.get(), (listener, collections)))
    try:
        yield
    finally:
        _LISTENERS.reset(token)


def is_recording(collection: str) -> bool:
    """Whether `collection` is on, for callers that would compute something just to collect it."""
    return any(collection in collections for _, collections in _LISTENERS.get())


def l2_norm(tensor: Tensor, axis: int | None = None) -> Tensor:
    """In float32. The squares are float64, where no float32 value overflows or vanishes."""
    values = tf.cast(tf.stop_gradient(tf.convert_to_tensor(tensor)), tf.float64)
    if axis is None:  # Both take one pass, and store no squares.
        return tf.cast(tf.sqrt(2 * half_squares(values)), tf.float32)
    if is_stacking():
        return tf.cast(tf.sqrt(tf.reduce_sum(tf.square(values), axis)), tf.float32)
    return tf.cast(tf.math.reduce_euclidean_norm(values, axis), tf.float32)


def _padding_mask(tensor: Tensor) -> Tensor | None:
    """Keras' own, unless a layer has pooled or strided the tensor but passed the mask on."""
    mask = mask_of(tensor)
    if not isinstance(mask, tf.Tensor) or not 0 < (mask.shape.rank or 0) < (tensor.shape.rank or 0):
        return None
    leading = tensor.shape[: mask.shape.rank]
    if not mask.shape.is_compatible_with(leading):
        return None
    if mask.shape[1:].is_fully_defined() and leading[1:].is_fully_defined():
        return mask
    shape, flags = tf.shape(tensor)[: mask.shape.rank], tf.cast(mask, tf.bool)
    fits = tf.reduce_all(tf.shape(mask) == shape)
    return tf.cond(fits, lambda: flags, lambda: tf.ensure_shape(tf.ones(shape, tf.bool), leading))


def _fit_mask(tag: str, mask: Tensor, value: Tensor) -> Tensor:
    """Returns a boolean mask of the value's shape."""
    if mask.shape.rank == value.shape.rank + 1 and mask.shape[-1] == 1:
        mask = mask[..., 0]  # A dense target's mask usually keeps a channel axis.
    spare_axes = value.shape.rank - mask.shape.rank
    sizes = zip(mask.shape, value.shape, strict=False)
    if spare_axes < 0 or any(own not in (None, 1, size) and size for own, size in sizes):
        raise ValueError(
            f"{tag}: the mask has shape {mask.shape}, but must match the leading axes of "
            f"{value.shape}."
        )
    expanded = tf.cast(mask, tf.bool)[(..., *[None] * spare_axes)]
    return tf.broadcast_to(expanded, tf.shape(value))
