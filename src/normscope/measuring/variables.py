"""The norms of gradients, weights and updates."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import tensorflow as tf

from normscope.interface import Tensor, Tensors
from normscope.internals.tensorflow import rarely, replica_copy, tapes_paused
from normscope.measuring.recorder import collect, is_recording, l2_norm
from normscope.runs import tags

_SMALLEST_QUICK_NORM = 1e-12  # Below it, squares that vanish in float32 could count.
_FEW_VALUES = 2**18  # Up to this many, float64 costs less than a choice between two branches.
_FEWEST_UNITS = 4  # A narrower layer is an output, where one idle unit would be a large share.


def collect_gradients(gradients: Mapping[str, Tensor]) -> None:
    """Collects each gradient by name, and their joint norm as `global`."""
    _collect_norms(tags.GRADIENTS, gradients)


def collect_weights(weights: Mapping[str, Tensor]) -> None:
    """Collects each variable by name, and their joint norm as `global`."""
    _collect_norms(tags.WEIGHTS, weights)


def collect_updates(before: Mapping[str, Tensor], after: Mapping[str, Tensor]) -> None:
    """Collects |after - before| / |before| by name. A variable that leaves zero counts as 1."""
    if is_recording(tags.UPDATES) and before:
        for name, ratio in update_ratios(before, after).items():
            collect(tags.UPDATES, name, ratio)


def norms_by_name(tensors: Mapping[str, Tensor]) -> Tensors:
    """The norm of each tensor, and their joint norm as `global`."""
    # This sums the repeated rows of a sparse gradient.
    norms = l2_norms(map(tf.convert_to_tensor, tensors.values())) if tensors else tf.zeros([0])
    return dict(zip(tensors, tf.unstack(norms), strict=True)) | {"global": l2_norm(norms)}


def update_ratios(before: Mapping[str, Tensor], after: Mapping[str, Tensor]) -> Tensors:
    changes = l2_norms(tf.subtract(after[name], old) for name, old in before.items())
    sizes = l2_norms(map(tf.convert_to_tensor, before.values()))
    ratios = tf.where(sizes > 0, changes / sizes, tf.sign(changes))
    return dict(zip(before, tf.unstack(ratios), strict=True))


def dead_units(variable: str, gradient: Tensor) -> Tensors:
    """A unit that no example of the batch switches on passes no gradient to its offset."""
    layer, _, role = variable.rpartition("/")
    units = gradient.shape.num_elements() or 0  # That of a sparse gradient may be unknown.
    if layer and role in ("bias", "beta") and units >= _FEWEST_UNITS:
        is_dead = tf.cast(tf.equal(gradient, 0), tf.float32)
        return {f"{tags.DEAD_UNITS}/{layer}": tf.reduce_mean(is_dead)}
    return {}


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


def squared_norm(gradients: Iterable[Any]) -> Tensor:
    """Of all together, in float64. They may be sparse."""
    norm = joint_norm(map(without_repeats, gradients), branching=False)
    return tf.square(tf.cast(norm, tf.float64))


def without_repeats(gradient: Any) -> Tensor:
    """A sparse gradient's rows, with those of one index summed. A dense copy could be huge."""
    if not isinstance(gradient, tf.IndexedSlices):
        return gradient
    order = tf.argsort(gradient.indices)
    indices = tf.gather(gradient.indices, order)
    rows = tf.cumsum(tf.cast(indices != tf.roll(indices, 1, 0), tf.int32)) % tf.size(indices)
    return tf.math.unsorted_segment_sum(tf.gather(gradient.values, order), rows, tf.size(indices))


@contextmanager
def values_restored(variables: Iterable[tf.Variable]) -> Iterator[None]:
    """What the block does to the calling replica's copies is undone."""
    copies = [replica_copy(variable) for variable in variables]
    values = [copy.read_value() for copy in copies]
    try:
        yield
    finally:
        for copy, value in zip(copies, values, strict=True):
            copy.assign(value, read_value=False)


def _joined(values: list[Tensor]) -> Tensor:
    flat = tf.constant([-1])
    return tf.concat([v if v.shape.rank == 1 else tf.reshape(v, flat) for v in values], axis=0)


def _collect_norms(collection: str, tensors: Mapping[str, Tensor]) -> None:
    if is_recording(collection):
        for name, norm in norms_by_name(tensors).items():
            collect(collection, name, norm)
