"""Tallies that add up in variables, for a graph that cannot return them."""

import numpy as np
import tensorflow as tf

from normscope.errors import UserError
from normscope.interface import Tensor
from normscope.recording.tallies import Tallies, Tally

_MOST_TAGS = 2**14
_MOST_SUMS = 4 * _MOST_TAGS


class Accumulator:
    """The variables are made at once, since none can be made while a step is traced."""

    def __init__(self) -> None:
        self._no_sums = np.zeros(_MOST_SUMS, np.float32)
        self._no_peaks = np.full((_MOST_TAGS, 2), -np.inf, np.float32)
        self._sums = tf.Variable(self._no_sums, trainable=False)
        self._peaks = tf.Variable(self._no_peaks, trainable=False)
        self._places: dict[str, tuple[int, range]] = {}  # A row of peaks, and a stretch of sums.
        self._used_sums = 0
        self._take = tf.function(self._read_and_clear, autograph=False)

    def tags(self) -> list[str]:
        """In the order in which they were first added."""
        return list(self._places)

    def add(self, tallies: Tallies) -> None:
        if not tallies:
            return
        places = [self._place(tag, tally.sums.shape[0]) for tag, tally in tallies.items()]
        rows = np.array([row for row, _ in places])
        stretches = np.concatenate([stretch for _, stretch in places])
        sums = tf.concat([tally.sums for tally in tallies.values()], axis=0)
        peaks = tf.stack([tally.peaks for tally in tallies.values()])
        self._sums.scatter_nd_add(stretches[:, None], sums)
        self._peaks.scatter_nd_update(
            rows[:, None], tf.maximum(self._peaks.sparse_read(rows), peaks)
        )

    def drain(self) -> Tallies:
        """What was added since the last call, in NumPy."""
        sums, peaks = (tensor.numpy() for tensor in self._take())
        sums = sums[: self._used_sums].astype(np.float64)
        return {
            tag: Tally(sums[stretch.start : stretch.stop], peaks[row])
            for tag, (row, stretch) in self._places.items()
            if peaks[row, 1] != -np.inf  # As it is until something is added.
        }

    def _place(self, tag: str, size: int) -> tuple[int, range]:
        if tag not in self._places:
            start, self._used_sums = self._used_sums, self._used_sums + size
            if len(self._places) == _MOST_TAGS or self._used_sums > _MOST_SUMS:
                raise UserError(
                    f"normscope.watch follows at most {_MOST_TAGS:,} outputs and variables."
                )
            self._places[tag] = len(self._places), range(start, self._used_sums)
        return self._places[tag]

    def _read_and_clear(self) -> tuple[Tensor, Tensor]:
        found = tf.identity(self._sums), tf.identity(self._peaks)
        self._sums.assign(self._no_sums)
        self._peaks.assign(self._no_peaks)
        return found
