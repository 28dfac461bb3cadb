"""Getting numbers out of a graph that cannot return them: they wait in variables for the host.

That works eagerly, in a `tf.function` and under XLA. Each replica has variables of its own.
Bare ops read and empty them, since calling a `tf.function` takes a third of a small model's step.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import prod
from typing import Any

import numpy as np
import tensorflow as tf

from normscope.interface import Array, Arrays, Tensor, Tensors
from normscope.internals.tensorflow import current_graph, local_variable, rarely, tapes_paused
from normscope.measuring.summary import Aggregate, Aggregates

_MOST_EXAMPLES = 256
_USUAL_VALUES, MOST_VALUES = 2**18, 2**22  # Of one tensor's sample.
_PAGE = 32  # Numbers. The means of most steps fit into one variable of that size.


class Gate:
    """Lets the host decide, step by step, whether a part of the traced step runs."""

    def __init__(self) -> None:
        self.is_open = True
        self._variable = local_variable(1.0)
        with tf.init_scope():
            self._values = {False: tf.constant(0.0), True: tf.constant(1.0)}

    def set(self, is_open: bool) -> None:
        if is_open != self.is_open:
            self.is_open = is_open
            _assign(self._variable, self._values[is_open])

    def if_open(self, action: Callable[[], None], or_if: Tensor = False) -> None:
        def act() -> Tensor:
            action()
            return tf.constant(0.0)

        with tapes_paused():
            rarely(tf.logical_or(self._variable > 0, or_if), act, lambda: tf.constant(0.0))


class _Store:
    """A vector in float64. Each `take` sets it back to `empty`."""

    def __init__(self, empty: Array) -> None:
        self.variable, self.size = local_variable(empty), len(empty)
        with tf.init_scope():
            self._empty = tf.constant(empty)

    def take(self) -> Array:
        values = _read(self.variable)
        _assign(self.variable, self._empty)
        return values


class _Gathered(threading.local):
    def __init__(self) -> None:
        self.graph: Any = None
        self.values: Tensors | None = None  # Only inside `Means.together`.


class Means:
    """Numbers by tag, of which the host gets the means since it last asked."""

    def __init__(self) -> None:
        # By replica and tags: a store, and where in it their count begins. Their sums follow it.
        self._places: dict[tuple[int, tuple[str, ...]], tuple[_Store, int]] = {}
        self._filled: dict[_Store, int] = {}  # How much of each is given out.
        self._newest: dict[int, _Store] = {}  # By replica.
        self._gathered = _Gathered()

    def add(self, values: Tensors) -> None:
        waiting = self._gathered.values if self._gathered.graph is current_graph() else None
        if waiting is not None and waiting.keys().isdisjoint(values):
            waiting.update(values)
        elif values:
            store, start = self._place_of(tuple(values))
            with tapes_paused():
                numbers = tf.stack([1.0, *(tf.cast(v, tf.float32) for v in values.values())])
                padding = [[start, store.size - start - 1 - len(values)]]
                padded = tf.pad(tf.cast(numbers, tf.float64), padding)
                store.variable.assign_add(padded, read_value=False)

    @contextmanager
    def together(self) -> Iterator[None]:
        """What the block adds goes in when it ends, with the ops of one addition."""
        gathered = self._gathered
        values: Tensors = {}
        outer = gathered.graph, gathered.values
        gathered.graph, gathered.values = current_graph(), values
        try:
            yield
        finally:
            gathered.graph, gathered.values = outer
        self.add(values)

    def drain(self) -> dict[str, float]:
        taken = {store: store.take().tolist() for store in self._filled}
        sums: dict[str, float] = {}
        counts: dict[str, float] = {}
        for (_, tags), (store, start) in self._places.items():
            values = taken[store]
            if values[start]:
                for place, tag in enumerate(tags, start + 1):
                    sums[tag] = sums.get(tag, 0.0) + values[place]
                    counts[tag] = counts.get(tag, 0.0) + values[start]
        return {tag: total / counts[tag] for tag, total in sums.items()}

    def _place_of(self, tags: tuple[str, ...]) -> tuple[_Store, int]:
        key, size = (replica(), tags), 1 + len(tags)
        if key not in self._places:
            store = self._newest.get(replica())
            if store is None or self._filled[store] + size > store.size:
                store = self._newest[replica()] = _Store(np.zeros(max(size, _PAGE)))
            start = self._filled.get(store, 0)
            self._places[key], self._filled[store] = (store, start), start + size
        return self._places[key]


class Accumulator:
    """Aggregates that add up until they are drained."""

    def __init__(self) -> None:
        # By replica, and by the tags and sizes that are added together. Each store holds the
        # number of additions, then all sums, then all maxima.
        self._slots: dict[tuple[int, tuple[tuple[str, int], ...]], _Store] = {}

    def add(self, aggregates: Aggregates) -> None:
        if not aggregates:
            return
        key = replica(), tuple((tag, part.sums.shape[0]) for tag, part in aggregates.items())
        all_sums, all_maxima = zip(*aggregates.values(), strict=True)
        sums = tf.concat([tf.cast(part, tf.float64) for part in (tf.ones(1), *all_sums)], axis=0)
        maxima = tf.cast(tf.concat(all_maxima, axis=0), tf.float64)
        size = sums.shape[0]
        if key not in self._slots:
            self._slots[key] = _Store(np.append(np.zeros(size), np.full(maxima.shape[0], -np.inf)))
        variable = self._slots[key].variable
        held = variable.read_value()
        variable.assign(tf.concat([held[:size] + sums, tf.maximum(held[size:], maxima)], axis=0))

    def drain(self) -> Aggregates:
        """What was added since the last call, in NumPy."""
        found: Aggregates = {}
        for (_, layout), store in self._slots.items():
            values = store.take()
            if not values[0]:
                continue
            start, all_maxima = 1, values[-2 * len(layout) :].reshape(-1, 2)
            for (tag, size), maxima in zip(layout, all_maxima, strict=True):
                sums, start = values[start : start + size], start + size
                if tag in found and len(found[tag].sums) == size:
                    sums, maxima = sums + found[tag].sums, np.maximum(maxima, found[tag].maxima)
                found[tag] = Aggregate(sums, maxima)
        return found


class Samples:
    """The first examples of some tensors, as they were when they were last kept."""

    def __init__(self, usual_values: int = _USUAL_VALUES) -> None:
        self._usual_values = usual_values
        # XLA fixes a variable's size, so each holds a shape, and then values up to that size.
        self._slots: dict[tuple[str, int, int, int], tuple[_Store, tf.Variable]] = {}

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
                values = local_variable(tf.zeros(room, dtype))
            self._slots[key] = _Store(np.zeros(tensor.shape.rank)), values
        flat = tf.cast(tf.reshape(tensor, [-1])[:room], dtype)
        self._slots[key][0].variable.assign(tf.cast(tf.shape(tensor, tf.int64), tf.float64))
        padding = tf.zeros([room - tf.size(flat)], dtype)
        self._slots[key][1].assign(tf.ensure_shape(tf.concat([flat, padding], 0), room))

    def drain(self) -> Arrays:
        """Of the first replica that kept each name."""
        found: Arrays = {}
        for key in sorted(self._slots):
            (name, _, _, room), (kept_shape, values) = key, self._slots[key]
            examples, *shape = map(int, kept_shape.take())
            examples = min(examples, _MOST_EXAMPLES, room // max(prod(shape), 1))
            if examples and name not in found:
                found[name] = _read(values)[: examples * prod(shape)].reshape(examples, *shape)
        return found


def _read(variable: tf.Variable) -> Array:
    return tf.raw_ops.ReadVariableOp(resource=variable.handle, dtype=variable.dtype).numpy()


def _assign(variable: tf.Variable, value: Tensor) -> None:
    tf.raw_ops.AssignVariableOp(resource=variable.handle, value=value)


def replicas() -> int:
    return int(tf.distribute.get_strategy().num_replicas_in_sync)


def replica() -> int:
    context = tf.distribute.get_replica_context()
    if context is None or context.num_replicas_in_sync == 1:
        return 0
    return int(tf.get_static_value(context.replica_id_in_sync_group))
