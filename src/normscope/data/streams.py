"""Training batches from a `Stream`, by step, as `TrainingBatches` gives them from a split."""

import json
import threading
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np

from normscope.data.batches import Batches
from normscope.data.strings import size_in_bytes
from normscope.errors import UserError, some_of
from normscope.interface import Arrays, Stream

_KEPT_BYTES, _FEWEST_KEPT, _MOST_KEPT = 2**28, 8, 1000

Position = dict[str, Any]  # The number of the `pass`, and the stream's own position `within` it.


class StreamBatches(Batches):
    """Recent batches are kept, so that looking for a fault seldom reads the stream again."""

    def __init__(self, stream: Stream, **settings: Any) -> None:
        super().__init__(**settings)
        self._stream, self._lock = stream, threading.Lock()
        self._name = f"The stream {type(stream).__name__}"
        self._starts: dict[int, Position] = {0: {"pass": 0, "within": None}}  # After these steps.
        self._recent: dict[int, tuple[Arrays, Position]] = {}
        self._reader: Iterator[tuple[Arrays, Position]] | None = None
        self._last_read = 0

    def position_after(self, step: int) -> Position:
        return self._read(step)[1]

    def recall(self, step: int) -> Arrays | None:
        kept = self._recent.get(1 if self.first_batch_only else step)
        return kept[0] if kept else None

    def continue_from(self, step: int, position: Position | None) -> None:
        if position and step:
            # A stream that cannot go on where it was begins a new pass, with a new seed.
            number = position["pass"] + (position["within"] is None)
            self._starts[step] = position | {"pass": number}

    def _shards(self, step: int, replicas: Sequence[int]) -> dict[int, Arrays]:
        batch, size = self._read(step)[0], self.batch_size // self.replicas
        return {r: {k: v[r * size : (r + 1) * size] for k, v in batch.items()} for r in replicas}

    def _read(self, step: int) -> tuple[Arrays, Position]:
        step = 1 if self.first_batch_only else step
        with self._lock:
            if step in self._recent:
                return self._recent[step]
            start = max(known for known in self._starts if known < step)
            if self._reader is None or not start <= self._last_read < step:
                self._reader, self._last_read = self._passes(self._starts[start]), start
            while self._last_read < step:
                self._last_read += 1
                self._keep(self._last_read, *next(self._reader))
            return self._recent[step]

    def _keep(self, step: int, batch: Arrays, position: Position) -> None:
        self._recent.pop(step, None)
        self._recent[step] = batch, position
        size = sum(map(size_in_bytes, batch.values()))
        while len(self._recent) > np.clip(_KEPT_BYTES // size, _FEWEST_KEPT, _MOST_KEPT):
            del self._recent[next(iter(self._recent))]

    def _passes(self, start: Position) -> Iterator[tuple[Arrays, Position]]:
        within = start["within"]
        for number in count(start["pass"]):
            seed = int(np.random.default_rng([self.seed, number]).integers(2**31))
            is_empty = within is None
            for batch, position in self._stream.read(self.batch_size, seed, within):
                is_empty = False
                yield self._checked(batch), {"pass": number, "within": self._copied(position)}
            if is_empty:
                raise UserError(f"{self._name} gave no batch of {self.batch_size} examples.")
            within = None

    def _checked(self, batch: Arrays) -> Arrays:
        """Copied, since a stream may fill one buffer again and again."""
        arrays = {key: np.array(value) for key, value in batch.items()}
        if not arrays or any(v.shape[:1] != (self.batch_size,) for v in arrays.values()):
            found = some_of(f"{key} {list(value.shape)}" for key, value in arrays.items())
            raise UserError(
                f"{self._name} gave a batch with {found or 'nothing'}, but each entry should have "
                f"{self.batch_size} rows. Leave out a last, smaller batch."
            )
        return arrays

    def _copied(self, position: Any) -> Any:
        try:
            return json.loads(json.dumps(position))
        except TypeError as error:
            raise UserError(
                f"{self._name} gave a position that is no JSON value: {error}."
            ) from None
