"""Which examples make up each batch. Training order and augmentation follow from (seed, step)."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np

from normscope.interface import Array, Arrays, Split

T = TypeVar("T")
U = TypeVar("U")

_ORDER, _AUGMENTATION = 0, 1
_PREFETCHED = 2


@dataclass(kw_only=True, eq=False)
class Batches(ABC):
    """The training batch of any step, counted from 1."""

    seed: int
    batch_size: int
    replicas: int = 1
    local_replicas: Sequence[int] = (0,)
    first_batch_only: bool = False
    left_out: Sequence[int] = ()  # Indices in the training split.

    def at(self, step: int) -> dict[int, Arrays]:
        """This worker's shards of a step's batch, by replica."""
        return self._shards(step, self.local_replicas)

    def everywhere(self, step: int) -> dict[int, Arrays]:
        """The shards of all workers."""
        others = [r for r in range(self.replicas) if r not in self.local_replicas]
        return dict(sorted((self.at(step) | self._shards(step, others)).items()))

    def recall(self, step: int) -> Arrays | None:
        """The whole batch of a past step, unless that would take a stream back."""
        return joined(self.everywhere(step))

    def examples_of(self, step: int) -> Array | None:
        """Their indices in the training split. None for a stream."""
        return None

    def examples_after(self, step: int) -> int:
        """How many the steps up to this one have trained on."""
        return step * self.batch_size

    def position_after(self, step: int) -> Any:
        """What a checkpoint must keep, beyond the step, for the batches to go on from there."""
        return None

    def continue_from(self, step: int, position: Any) -> None:  # noqa: B027
        """Takes back what `position_after` gave."""

    @abstractmethod
    def _shards(self, step: int, replicas: Sequence[int]) -> dict[int, Arrays]: ...


class TrainingBatches(Batches):
    """Epochs without end. A batch may span two, so only the examples `left_out` are dropped."""

    def __init__(self, split: Split, *, shuffle: bool = True, **settings: Any) -> None:
        super().__init__(**settings)
        self._split, self._shuffle = split, shuffle
        self._order = lru_cache(maxsize=2)(self._order_of)
        self._resized: dict[str, int] | None = None  # See `position_on_resizing`.

    def indices(self, step: int) -> Array:
        """The global batch of a step."""
        places = self.examples_after(step - 1) + np.arange(self.batch_size)
        epochs, offsets = np.divmod(places, len(self._split) - len(self.left_out))
        return np.concatenate(
            [self._order(int(e))[offsets[epochs == e]] for e in np.unique(epochs)]
        )

    def examples_of(self, step: int) -> Array:
        return self.indices(1 if self.first_batch_only else step)

    def examples_after(self, step: int) -> int:
        return _examples_after(step, self.batch_size, self._resized)

    def position_after(self, step: int) -> dict[str, int] | None:
        return self._resized

    def continue_from(self, step: int, position: dict[str, int] | None) -> None:
        self._resized = position

    def _order_of(self, epoch: int) -> Array:
        generator = np.random.default_rng([self.seed, _ORDER, epoch])
        order = self._split.shuffled(generator) if self._shuffle else np.arange(len(self._split))
        return order[~np.isin(order, self.left_out)]

    def _shards(self, step: int, replicas: Sequence[int]) -> dict[int, Arrays]:
        step = 1 if self.first_batch_only else step
        generator = np.random.default_rng([self.seed, _AUGMENTATION, step])
        seeds = generator.integers(2**63, size=self.batch_size).reshape(self.replicas, -1)
        indices = self.indices(step).reshape(self.replicas, -1)
        return {r: self._split.load(indices[r], seeds[r]) for r in replicas}


def position_on_resizing(
    step: int, batch_size: int, position: dict[str, int] | None
) -> dict[str, int]:
    """For `TrainingBatches` that take over after `step` from those of another `batch_size`."""
    return {"step": step, "examples": _examples_after(step, batch_size, position)}


def _examples_after(step: int, batch_size: int, resized: dict[str, int] | None) -> int:
    if resized is None or step < resized["step"]:
        return step * batch_size
    return resized["examples"] + (step - resized["step"]) * batch_size


def evaluation_batches(
    split: Split, batch_size: int, limit: int | None = None, workers: int = 1
) -> Iterator[tuple[Array, Arrays]]:
    """Yields indices and their batch, in order. The last batch may be smaller."""

    def load(start: int) -> tuple[Array, Arrays]:
        return without_stand_ins(split, np.arange(start, min(start + batch_size, len(split))))

    starts = range(0, len(split), batch_size)
    planned = starts[:limit]
    spare = starts[len(planned) :]  # Loaded only to make up for examples that cannot be read.
    parts = chain(prefetched(load, planned, workers), map(load, spare))
    return islice(_in_full_batches(parts, batch_size), limit)


def without_stand_ins(split: Split, indices: Array) -> tuple[Array, Arrays]:
    """Those of the `indices` that can be read, and their batch for evaluation."""
    batch = split.load(indices, None)
    is_own = np.array([index not in split.unread for index in indices.tolist()])
    return (indices, batch) if is_own.all() else _rows_of(indices, batch, is_own)


def stacked(examples: Sequence[Arrays]) -> Arrays:
    """A batch, from examples without a batch axis."""
    return {key: _stack([example[key] for example in examples]) for key in examples[0]}


def joined(shards: dict[int, Arrays]) -> Arrays:
    """The whole batch, from the parts that the replicas get."""
    parts = list(shards.values())
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def _stack(values: list[Any]) -> Array:
    """NumPy's own type for bytes would drop the zero bytes at their ends."""
    return np.array(values, object if isinstance(values[0], bytes) else None)


def _in_full_batches(
    parts: Iterable[tuple[Array, Arrays]], size: int
) -> Iterator[tuple[Array, Arrays]]:
    """Each further batch size would be traced and compiled anew."""
    waiting, rest = np.zeros(0, int), Arrays()
    for indices, batch in parts:
        if len(waiting):
            indices, batch = np.concatenate([waiting, indices]), joined({0: rest, 1: batch})
        elif len(indices) == size:
            yield indices, batch
            continue
        if len(indices) >= size:
            yield _rows_of(indices, batch, slice(size))
            indices, batch = _rows_of(indices, batch, slice(size, None))
        waiting, rest = indices, batch
    if len(waiting):
        yield waiting, rest


def _rows_of(indices: Array, batch: Arrays, rows: Array | slice) -> tuple[Array, Arrays]:
    return indices[rows], {key: values[rows] for key, values in batch.items()}


def prefetched(
    load: Callable[[T], U], items: Iterable[T], workers: int
) -> Generator[U, None, None]:
    """`load` of each item, in order. Other threads work a few items ahead."""
    with ThreadPoolExecutor(workers, "normscope-data") as pool:
        pending: deque[Future[U]] = deque()
        for item in items:
            pending.append(pool.submit(load, item))
            if len(pending) >= workers + _PREFETCHED:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
