"""`collect` marks a tensor; `record` gathers the marked tensors of chosen collections."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, Self, TypeVar

import tensorflow as tf

from normscope.interface import Tensor, Tensors
from normscope.internals.keras import is_shape_inference
from normscope.internals.tensorflow import current_graph, rarely, tapes_paused

T = TypeVar("T")

WHOLE_TENSOR_NORMS = ("gradients", "weights")
_SMALLEST_QUICK_NORM = 1e-12  # Below it, squares that vanish in float32 could count.
_FEW_VALUES = 2**18  # Up to this many, float64 costs less than a choice between two branches.

# Context variables, because each replica of a mirrored strategy runs in a thread of its own.
_RECORDERS: ContextVar[tuple["Recorder", ...]] = ContextVar("recorders", default=())
_PREFIX: ContextVar[str] = ContextVar("prefix", default="")


class Collected(NamedTuple):
    """A collected tensor, what its collection holds for it, and the positions that count."""

    tensor: Tensor
    value: Tensor
    mask: Tensor | None


class Measured(NamedTuple):
    """For `collect`: a tensor together with the value that its collection would compute."""

    tensor: Tensor
    value: Tensor


class Recorder:
    """Holds what is collected inside its `with` block. `keep` filters `<collection>/<name>`."""

    def __init__(
        self, collections: Iterable[str], keep: Callable[[str], bool] = lambda tag: True
    ) -> None:
        self.found: dict[str, Tensors] = {collection: {} for collection in collections}
        self.entries: dict[tuple[str, str], Collected] = {}
        self.aggregates: dict[str, Any] = {}  # By tag: what a subclass has reduced in its own way.
        self._keep = keep

    def __enter__(self) -> Self:
        self._graph = current_graph()
        self._token = _RECORDERS.set((*_RECORDERS.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        _RECORDERS.reset(self._token)

    def is_in_own_graph(self) -> bool:
        """False inside a loop or function entered since, which no tensor can leave."""
        return current_graph() is self._graph

    def add(self, collection: str, name: str, tensor: Tensor, mask: Tensor | None) -> None:
        tag = f"{collection}/{name}"
        if collection not in self.found or not self._keep(tag):
            return
        if not self.is_in_own_graph():
            if is_shape_inference(current_graph()):
                return
            raise RuntimeError(
                f"{tag} was collected inside a tf.while_loop, tf.cond or tf.function that was "
                "entered after record(), and a tensor cannot leave such a graph. Unroll the loop "
                "with a Python `for`, collect the loop's result instead, or open record() inside "
                "the function and return what it found."
            )
        self._enter(collection, name, tensor, mask)

    def finish(self) -> None:
        """Called before the entries are aggregated, for what a subclass has put off until then."""

    def _enter(self, collection: str, name: str, tensor: Tensor, mask: Tensor | None) -> None:
        tag = f"{collection}/{name}"
        if name in self.found[collection]:
            raise ValueError(
                f"{tag} was collected twice. Give each call its own name, or put each call in "
                "`with normscope.scope(...)`."
            )
        if isinstance(tensor, Measured):
            tensor, value = tensor
        else:
            tensor = tf.convert_to_tensor(tensor)  # Sums the repeated rows of a sparse gradient.
            value = _held_value(collection, tensor)
        if mask is not None:
            mask = _fit_mask(tag, tf.convert_to_tensor(mask), value)
        self.found[collection][name] = value
        self.entries[collection, name] = Collected(tensor, value, mask)


@tf.autograph.experimental.do_not_convert
def collect(collection: str, name: str, tensor: T, mask: Tensor | None = None) -> T:
    """Offers `tensor` to a collection and returns it. Does nothing unless that collection is on.

    `mask` covers the leading axes. Positions where it is zero stay out of logged reductions.
    """
    for recorder in _RECORDERS.get():
        recorder.add(collection, _PREFIX.get() + name, tensor, mask)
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
    with Recorder(collections) as recorder:
        yield recorder.found


@contextmanager
def scope(name: str) -> Iterator[None]:
    """Puts `name/` before the names collected inside: one scope per call of a shared layer."""
    token = _PREFIX.set(f"{_PREFIX.get()}{name}/")
    try:
        yield
    finally:
        _PREFIX.reset(token)


def is_recording(collection: str) -> bool:
    """Whether `collection` is on, for callers that would compute something just to collect it."""
    return any(collection in recorder.found for recorder in _RECORDERS.get())


def l2_norm(tensor: Tensor, axis: int | None = None) -> Tensor:
    """In float32. The squares are float64, where no float32 value overflows or vanishes."""
    values = tf.cast(tf.stop_gradient(tf.convert_to_tensor(tensor)), tf.float64)
    if axis is None:  # Both take one pass, and store no squares.
        return tf.cast(tf.sqrt(2 * tf.nn.l2_loss(values)), tf.float32)
    return tf.cast(tf.math.reduce_euclidean_norm(values, axis), tf.float32)


def l2_norms(tensors: Iterable[Tensor]) -> Tensor:
    """`l2_norm` of each, as a vector. It takes float64 only when float32 is not enough for one."""
    values = list(tensors)

    def norms_of(parts: Iterable[Tensor]) -> Tensor:
        return tf.cast(tf.sqrt(2 * tf.stack([tf.nn.l2_loss(part) for part in parts])), tf.float32)

    def norms_in(dtype: tf.DType) -> Tensor:
        return norms_of(tf.cast(value, dtype) for value in values)

    with tapes_paused():
        sizes = [value.shape.num_elements() for value in values]
        is_uniform = None not in sizes and len({value.dtype for value in values}) == 1
        if is_uniform and sum(sizes) <= _FEW_VALUES:  # Their cost is the number of ops.
            return norms_of(tf.split(tf.cast(_joined(values), tf.float64), sizes))
        quick = norms_in(tf.float32)
        is_doubtful = tf.reduce_any(tf.math.is_inf(quick) | (quick < _SMALLEST_QUICK_NORM))
        return rarely(is_doubtful, lambda: norms_in(tf.float64), lambda: quick)


def joint_norm(tensors: Iterable[Tensor], *, branching: bool = True) -> Tensor:
    """Cheap enough for every step: it takes float64 only when float32 has overflowed.

    Without `branching` it never does, so a norm above 1e19 comes out as infinite.
    """
    values = [tf.cast(tf.convert_to_tensor(tensor), tf.float32) for tensor in tensors]
    quick = tf.sqrt(2 * tf.add_n([tf.nn.l2_loss(value) for value in values]))
    if not branching:
        return quick

    return rarely(tf.math.is_inf(quick), lambda: l2_norm(_joined(values)), lambda: quick)


def _joined(values: list[Tensor]) -> Tensor:
    flat = tf.constant([-1])
    return tf.concat([v if v.shape.rank == 1 else tf.reshape(v, flat) for v in values], axis=0)


def _held_value(collection: str, tensor: Tensor) -> Tensor:
    if collection == "norms":
        return l2_norm(tensor, axis=None if tensor.shape.rank == 0 else -1)
    return l2_norm(tensor) if collection in WHOLE_TENSOR_NORMS else tensor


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
