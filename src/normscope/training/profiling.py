"""A profiler trace of chosen steps, for TensorBoard's Profile tab."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import tensorflow as tf


class Profiler:
    def __init__(self, steps: list[int] | None, folder: Path | None) -> None:
        self._steps = range(steps[0], steps[1] + 1) if steps and folder else range(0)
        self._folder = folder
        self._running = False

    @contextmanager
    def step(self, step: int) -> Iterator[None]:
        if step not in self._steps:
            self.close()
            yield
            return
        if not self._running:
            tf.profiler.experimental.start(str(self._folder))
            self._running = True
        with tf.profiler.experimental.Trace("train", step_num=step, _r=1):
            yield

    def close(self) -> None:
        if self._running:
            self._running = False
            tf.profiler.experimental.stop()
