"""The norms of gradients, weights and updates."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from normscope.interface import Tensor, Tensors
from normscope.internals.tensorflow import rarely, replica_copy, tapes_paused
from normscope.measuring.recorder import collect, is_recording, l2_norm
from normscope.measuring.together import half_squares, is_small, together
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
    norms = _l2_norms(tensors.values()) if tensors else tf.zeros([0])
    return dict(zip(tensors, tf.unstack(norms), strict=True)) | {"global": l2_norm(norms)}


def update_ratios(before: Mapping[str, Tensor], after: Mapping[str, Tensor]) -> Tensors:
    changes = _l2_norms([after[name] for name in before], before.values())
    sizes = _l2_norms(before.values())
    ratios = tf.where(sizes > 0, changes / sizes, tf.sign(changes))
    return dict(zip(before, tf.unstack(ratios), strict=True))


def dead_units(gradients: Mapping[str, Tensor]) -> Tensors:
    """A unit that no example of the batch switches on passes no gradient to its offset."""
    shares = {}
    for variable, gradient in gradients.items():
        layer, _, role = variable.rpartition("/")
        units = gradient.shape.num_elements() or 0  # That of a sparse gradient may be unknown.
        if layer and role in ("bias", "beta") and units >= _FEWEST_UNITS:
            shares[f"{tags.DEAD_UNITS}/{layer}"] = partial(_share_of_zeros, gradient)
    return dict(zip(shares, together(list(shares.values())), strict=True))


def _share_of_zeros(tensor: Tensor) -> Tensor:
    return tf.reduce_mean(tf.cast(tf.equal(tensor, 0), tf.float32))


def _l2_norms(*sides: Iterable[Tensor]) -> Tensor:
    """`l2_norm` of each tensor, or of each difference between two sides, as a vector.

    Large tensors take float64 only when float32 is not enough for one of them.
    """

    def norms_in(dtype: tf.DType, chosen: list[list[Tensor]]) -> Tensor:
        halves = together([partial(_half_squares_in, dtype, *ends) for ends in chosen])
        return tf.cast(tf.sqrt(2 * tf.stack(halves)), tf.float32)

    with tapes_paused():
        # This sums the repeated rows of a sparse gradient.
        rows = [list(map(tf.convert_to_tensor, ends)) for ends in zip(*sides, strict=True)]
        small = [index for index, ends in enumerate(rows) if is_small(ends[0])]
        others = sorted(set(range(len(rows))) - set(small))
        sizes = [rows[index][0].shape.num_elements() for index in others]
        if None not in sizes and sum(sizes) <= _FEW_VALUES:
            return norms_in(tf.float64, rows)
        large = [[_difference(*rows[index])] for index in others]
        quick = norms_in(tf.float32, large)
        is_doubtful = tf.reduce_any(tf.math.is_inf(quick) | (quick < _SMALLEST_QUICK_NORM))
        norms = rarely(is_doubtful, lambda: norms_in(tf.float64, large), lambda: quick)
        if small:
            norms = tf.concat([norms, norms_in(tf.float64, [rows[index] for index in small])], 0)
        return tf.gather(norms, np.argsort(others + small))


def _half_squares_in(dtype: tf.DType, *ends: Tensor) -> Tensor:
    return half_squares(tf.cast(_difference(*ends), dtype))


def _difference(tensor: Tensor, origin: Tensor | None = None) -> Tensor:
    return tensor if origin is None else tf.subtract(tensor, origin)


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
