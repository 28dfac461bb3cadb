"""Keras' own step on a MobileNet or a tiny dense net, with and without `normscope.watch`.

The model `deep` is no contender: it takes one short `fit`, and the process ends.
"""

import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from benchmarks.shapes import LOG_EVERY
from benchmarks.worker import interval, mean_and_median, reply, serve

_BATCH, _SIDE, _CLASSES, _DEEP_LAYERS = 32, 96, 10, 200
_EPOCH_STEPS = {"mobilenet": 50, "dense": 250, "deep": 30}
_UNTIMED = LOG_EVERY + LOG_EVERY // 2  # The watcher measures each of the first steps.


class _Turns(keras.callbacks.Callback):
    """`serve` from inside `fit`. It has no hook after a batch, which would slow a plain `fit`."""

    def __init__(self) -> None:
        super().__init__()
        self._untimed, self._count = _UNTIMED, 0
        self._starts: list[float] = []

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._untimed -= 1
        if self._untimed >= 0:
            return
        self._starts.append(time.perf_counter())
        if len(self._starts) > self._count:
            if self._count:
                reply(mean_and_median(np.diff(self._starts).tolist()))
            line = sys.stdin.readline() or sys.exit()
            self._count, self._starts = int(line), [time.perf_counter()]


def _model(size: str) -> keras.Model:
    if size == "mobilenet":
        return keras.applications.MobileNet((_SIDE, _SIDE, 3), 0.5, weights=None, classes=_CLASSES)
    hidden = [
        keras.layers.Dense(64, "relu") for _ in range(_DEEP_LAYERS - 1 if size == "deep" else 1)
    ]
    return keras.Sequential([keras.Input([64]), *hidden, keras.layers.Dense(_CLASSES, "softmax")])


def main(subject: str, variant: str, threads: str) -> None:
    """`subject` is a model. With `_fit` after it, `fit` takes the steps, and else a loop does.

    With `_sgd` too, that replaces Adam, whose trace is most of a deep model's short `fit`.
    """
    size, *options = subject.split("_")
    has_fit = "fit" in options
    tf.config.threading.set_intra_op_parallelism_threads(int(threads))
    model = _model(size)
    model.compile("sgd" if "sgd" in options else "adam", "sparse_categorical_crossentropy")
    rows = _BATCH * (_EPOCH_STEPS[size] if has_fit else 1)
    inputs = np.random.default_rng(0).random((rows, *model.input_shape[1:]), np.float32)
    labels = np.arange(rows) % _CLASSES
    with ExitStack() as stack:
        watchers = []
        if variant != "plain":
            import normscope  # A plain process does not pay for this.

            folder = stack.enter_context(tempfile.TemporaryDirectory())
            added = ["geometry"] if variant == "geometry" else []
            watchers = [stack.enter_context(normscope.watch(model, folder, collections=added))]

        def step() -> None:
            loss = model.train_on_batch(inputs, labels)
            for watcher in watchers:
                watcher.step(loss)

        if size == "deep":
            model.fit(inputs, labels, _BATCH, verbose=0, callbacks=watchers)
        elif has_fit:
            model.fit(inputs, labels, _BATCH, 10**6, verbose=0, callbacks=[_Turns(), *watchers])
        else:
            interval(step, _UNTIMED)
            serve(partial(interval, step), parameters=model.count_params())


if __name__ == "__main__":
    main(*sys.argv[1:])
