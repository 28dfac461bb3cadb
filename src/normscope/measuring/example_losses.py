"""Each example's loss, from any loss that is written for a whole batch."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from normscope.interface import Array, LossTerm, Tensor
from normscope.internals.tensorflow import changes_state

Terms = Callable[[Any], Mapping[str, LossTerm]]

_ROUNDING = 1e-2  # A loss may be computed in half precision.
_REPEATED = 1e-6  # A GPU may add up in another order each time.
_MOST_VECTORIZED = 4096  # Numbers in an example.


class Losses(NamedTuple):
    values: Array
    is_counted: Array  # False for an example that no term counts, such as one without a label.


class ExampleLosses:
    """`terms_of` gives the loss's terms for a nest of tensors with a row for each example.

    An example's loss is that of a batch which holds it alone. If the loss `may_compare` examples,
    and those losses do not add up to the batch's, it is the jackknife's pseudo-value instead: n
    times the batch's loss, less n - 1 times the loss without that example. All of those are shifted
    alike, so that their mean is the batch's loss. For a mean, the two ways give the same.
    A loss that gives another value at each call gets no pseudo-values, which would multiply that
    noise by n. Examples that are scored at once share any noise, unless they go `in_turn`.
    """

    def __init__(
        self,
        terms_of: Terms,
        graph: Callable[..., Any],
        *,
        may_compare: bool,
        in_turn: bool = False,
    ) -> None:
        self._terms_of, self._may_compare, self._in_turn = terms_of, may_compare, in_turn
        self._whole = graph(self._table)
        self._alone = graph(partial(self._for_each, _only))
        self._without = graph(partial(self._for_each, _all_but))

    def __call__(self, given: Any) -> Array:
        return self.with_counts(given).values

    def is_pure(self, given: Any) -> bool:
        """Whether its graph shows that a call of the loss leaves nothing behind."""
        traced = self._whole if self._may_compare else self._alone
        with suppress(Exception):  # The loss may fail, and eager runs have no graph.
            return not changes_state(traced.get_concrete_function(given).graph)
        return False

    def with_counts(self, given: Any) -> Losses:
        size = len(tf.nest.flatten(given)[0])
        with np.errstate(all="ignore"):
            if not self._may_compare or size == 1:
                return _of_each(self._alone(given).numpy())
            table = self._whole(given).numpy()
            whole = _summed(table)
            with suppress(Exception):  # The user's loss may need two examples, and raise anything.
                alone = self._alone(given).numpy()
                sums = _summed(alone.sum(axis=0)), _summed(alone).sum()
                if not np.isfinite(whole) or np.isclose(sums, whole, _ROUNDING, 0).any():
                    return _of_each(alone)
                if not np.isclose(_summed(self._whole(given).numpy()), whole, _REPEATED, 0):
                    return _of_each(alone)
            without = _summed(self._without(given).numpy())
            usual = without[np.isfinite(without)].sum() / np.isfinite(without).sum()
            return Losses(whole + (size - 1) * (usual - without), np.full(size, table[:, 1].any()))

    def _table(self, given: Any) -> Tensor:
        """[terms, 2]: the totals and the counts."""
        terms = self._terms_of(given).values()
        rows = [[tf.cast(part, tf.float32) for part in term] for term in terms]
        return tf.stack(rows) if rows else tf.zeros([1, 2])

    def _for_each(self, rows_for: Callable[[Tensor, int], Tensor], given: Any) -> Tensor:
        size = tf.nest.flatten(given)[0].shape[0]

        def table_for(row: Tensor) -> Tensor:
            rows = rows_for(row, size)
            return self._table(tf.nest.map_structure(lambda part: tf.gather(part, rows), given))

        # A loop would take longer than a small model's step. With large examples it does not.
        numbers = sum(part.shape.num_elements() for part in tf.nest.flatten(given))
        is_small = rows_for is _only and numbers < _MOST_VECTORIZED * size
        if is_small and not (self._in_turn or tf.executing_eagerly()):
            with suppress(Exception):  # Not every op can be vectorized.
                return tf.vectorized_map(table_for, tf.range(size), warn=False)
        return tf.map_fn(table_for, tf.range(size), fn_output_signature=tf.float32)


def _only(row: Tensor, size: int) -> Tensor:
    return row[None]


def _all_but(row: Tensor, size: int) -> Tensor:
    return tf.range(size - 1) + tf.cast(tf.range(size - 1) >= row, tf.int32)


def _of_each(tables: Array) -> Losses:
    return Losses(_summed(tables), np.asarray(tables[..., 1].any(axis=-1)))


def _summed(tables: Array) -> Array:
    """The sum of the terms' means, from [..., terms, 2]."""
    totals, counts = np.moveaxis(tables.astype(float), -1, 0)
    return np.asarray(np.where(counts != 0, totals / counts, 0).sum(axis=-1))
