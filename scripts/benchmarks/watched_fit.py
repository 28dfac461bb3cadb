"""Keras' own step on a MobileNet or a tiny dense net, with and without `normscope.watch`."""

import sys
import tempfile
from contextlib import ExitStack
from functools import partial

import keras
import numpy as np
import tensorflow as tf

import normscope
from benchmarks.shapes import LOG_EVERY
from benchmarks.worker import interval, serve

_BATCH, _SIDE = 32, 96


def main(size: str, variant: str, threads: str) -> None:
    tf.config.threading.set_intra_op_parallelism_threads(int(threads))
    if size == "mobilenet":
        model = keras.applications.MobileNet((_SIDE, _SIDE, 3), 0.5, weights=None, classes=10)
    else:
        dense = [keras.layers.Dense(64, "relu"), keras.layers.Dense(10, "softmax")]
        model = keras.Sequential([keras.Input([64]), *dense])
    model.compile("adam", "sparse_categorical_crossentropy")
    inputs = np.random.default_rng(0).random((_BATCH, *model.input_shape[1:]), np.float32)
    with ExitStack() as stack:
        watcher = None
        if variant != "plain":
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            added = ["geometry"] if variant == "geometry" else []
            watcher = stack.enter_context(normscope.watch(model, folder, collections=added))

        def step() -> None:
            loss = model.train_on_batch(inputs, np.arange(_BATCH) % 10)
            if watcher:
                watcher.step(loss)

        interval(step, LOG_EVERY + LOG_EVERY // 2)  # The watcher measures each of the first steps.
        serve(partial(interval, step), parameters=model.count_params())


if __name__ == "__main__":
    main(*sys.argv[1:])
