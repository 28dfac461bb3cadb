"""Giving each of a sweep's parallel jobs on this machine a GPU of its own."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from filelock import FileLock, Timeout

from normscope.runs.sweep import SweepDirectory

_POLL_SECONDS = 0.2


@contextmanager
def own_gpu(sweep: SweepDirectory, gpus: Sequence[str]) -> Iterator[dict[str, str]]:
    """Waits until one is free, and yields the environment that hides the others."""
    while gpus and not sweep.is_stopping():
        for number, gpu in enumerate(gpus):
            lock = FileLock(sweep.path / f".gpu{number}.lock")
            try:
                lock.acquire(timeout=0)
            except Timeout:
                continue
            try:
                yield {"CUDA_VISIBLE_DEVICES": gpu}
            finally:
                lock.release()
            return
        time.sleep(_POLL_SECONDS)
    yield {}
