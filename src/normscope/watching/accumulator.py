"""Getting numbers out of a graph that cannot return them: they wait in variables for the host.

That works eagerly, in a `tf.function` and under XLA. Each replica has variables of its own.
"""

from collections.abc import Callable
from math import prod

import numpy as np
import tensorflow as tf

from normscope.interface import Array, Arrays, Tensor, Tensors
from normscope.internals.tensorflow import local_variable, rarely, tapes_paused
from normscope.measuring.summary import Aggregate, Aggregates

_MOST_EXAMPLES = 256
_USUAL_VALUES, MOST_VALUES = 2**18, 2**22  # Of one tensor's sample.


class Gate:
    """Lets the host decide, step by step, whether a part of the traced step runs."""

    def __init__(self) -> None:
        self.is_open = True
        self._variable = local_variable(1.0)

    def set(self, is_open: bool) -> None:
        if is_open != self.is_open:
            self.is_open = is_open
            self._variable.assign(float(is_open))

    def if_open(self, action: Callable[[], None], or_if: Tensor = False) -> None:
        def act() -> Tensor:
            action()
            return tf.constant(0.0)

        with tapes_paused():
            rarely(tf.logical_or(self._variable > 0, or_if), act, lambda: tf.constant(0.0))


class Accumulator:
    """Aggregates that add up until they are drained."""

    def __init__(self) -> None:
        # By replica, and by the tags and sizes that are added together. Each variable holds the
        # number of additions, then all sums, then all maxima. Beside it is its empty value.
        self._slots: dict[tuple[int, tuple[tuple[str, int], ...]], tuple[tf.Variable, Array]] = {}
        self._take_all: Callable[[], Tensor] | None = None  # Traced anew when a slot is added.

    def add(self, aggregates: Aggregates) -> None:
        if not aggregates:
            return
        key = replica(), tuple((tag, part.sums.shape[0]) for tag, part in aggregates.items())
        all_sums, all_maxima = zip(*aggregates.values(), strict=True)
        sums = tf.concat([tf.cast(part, tf.float64) for part in (tf.ones(1), *all_sums)], axis=0)
        maxima = tf.cast(tf.concat(all_maxima, axis=0), tf.float64)
        size = sums.shape[0]
        if key not in self._slots:
            empty = np.append(np.zeros(size), np.full(maxima.shape[0], -np.inf))
            self._slots[key] = local_variable(empty), empty
            self._take_all = None
        variable = self._slots[key][0]
        held = variable.read_value()
        variable.assign(tf.concat([held[:size] + sums, tf.maximum(held[size:], maxima)], axis=0))

    def add_means(self, values: Tensors) -> None:
        """For numbers whose mean is all that is wanted. `means` reads them."""
        pairs = {tag: tf.stack([tf.cast(value, tf.float32), 1.0]) for tag, value in values.items()}
        self.add({tag: Aggregate(pair, tf.zeros(2)) for tag, pair in pairs.items()})

    def drain(self) -> Aggregates:
        """What was added since the last call, in NumPy."""
        found: Aggregates = {}
        if not self._slots:
            return found
        if self._take_all is None:
            self._take_all = tf.function(self._taken, autograph=False).get_concrete_function()
        unread = self._take_all().numpy()
        for (_, layout), (_, empty) in self._slots.items():
            values, unread = unread[: len(empty)], unread[len(empty) :]
            if not values[0]:
                continue
            start, all_maxima = 1, values[-2 * len(layout) :].reshape(-1, 2)
            for (tag, size), maxima in zip(layout, all_maxima, strict=True):
                sums, start = values[start : start + size], start + size
                if tag in found and len(found[tag].sums) == size:
                    sums, maxima = sums + found[tag].sums, np.maximum(maxima, found[tag].maxima)
                found[tag] = Aggregate(sums, maxima)
        return found

    def means(self) -> dict[str, float]:
        return {tag: float(sums[0] / sums[1]) for tag, (sums, _) in self.drain().items()}

    def _taken(self) -> Tensor:
        """One call for all slots, since each call from Python costs as much as a small step."""
        values = tf.concat([variable.read_value() for variable, _ in self._slots.values()], axis=0)
        for variable, empty in self._slots.values():
            variable.assign(empty, read_value=False)
        return values


class Samples:
    """The first examples of some tensors, as they were when they were last kept."""

    def __init__(self, usual_values: int = _USUAL_VALUES) -> None:
        self._usual_values = usual_values
        # XLA fixes a variable's size, so each holds a shape, and then values up to that size.
        self._slots: dict[tuple[str, int, int, int], tuple[tf.Variable, tf.Variable]] = {}

    def keep(self, name: str, tensor: Tensor, dtype: tf.DType = tf.float32) -> None:
        size = tensor.shape[1:].num_elements()  # Of one example.
        room = min(4 * self._usual_values, MOST_VALUES)
        if size is not None:
            room = size * int(np.clip(self._usual_values // max(size, 1), 1, _MOST_EXAMPLES))
        if not 0 < room <= MOST_VALUES:
            return
        key = name, replica(), tensor.shape.rank, room
        if key not in self._slots:
            with tf.init_scope():
                shape, values = tf.zeros(tensor.shape.rank, tf.int64), tf.zeros(room, dtype)
            self._slots[key] = local_variable(shape), local_variable(values)
        flat = tf.cast(tf.reshape(tensor, [-1])[:room], dtype)
        self._slots[key][0].assign(tf.shape(tensor, tf.int64))
        padding = tf.zeros([room - tf.size(flat)], dtype)
        self._slots[key][1].assign(tf.ensure_shape(tf.concat([flat, padding], 0), room))

    def drain(self) -> Arrays:
        """Of the first replica that kept each name."""
        found: Arrays = {}
        for key in sorted(self._slots):
            (name, _, _, room), (kept_shape, values) = key, self._slots[key]
            examples, *shape = kept_shape.numpy().tolist()
            if not examples:
                continue
            kept_shape.assign(np.zeros(len(shape) + 1, np.int64))
            examples = min(examples, _MOST_EXAMPLES, room // max(prod(shape), 1))
            if examples and name not in found:
                found[name] = values.numpy()[: examples * prod(shape)].reshape(examples, *shape)
        return found


def replicas() -> int:
    return int(tf.distribute.get_strategy().num_replicas_in_sync)


def replica() -> int:
    context = tf.distribute.get_replica_context()
    if context is None or context.num_replicas_in_sync == 1:
        return 0
    return int(tf.get_static_value(context.replica_id_in_sync_group))
