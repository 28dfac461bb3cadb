"""Plain Keras `fit`, optionally with its TensorBoard callback's weight histograms."""

import sys
import tempfile
import time
from itertools import pairwise
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from benchmarks import shapes
from benchmarks.keras_models import Depth, Vqa
from benchmarks.worker import serve


def main(shape: str, threads: str, precision: str, variant: str = "") -> None:
    tf.config.threading.set_intra_op_parallelism_threads(int(threads))
    keras.mixed_precision.set_global_policy(shapes.POLICIES[precision])
    model, batch = Vqa() if shape == "vqa" else Depth(), shapes.batch_of(shape)
    model(batch)
    model.compile(keras.optimizers.Adam(shapes.LEARNING_RATE), lambda _, loss: loss[None])
    data = tf.data.Dataset.from_tensors((batch, np.zeros(1, "float32"))).repeat()

    if shape == "vqa":
        losses = {float(model(batch, training=True)) for _ in range(2)}
        assert len(losses) == 2 and model._call_has_training_arg, "Dropout is off."

    def turn(count: int) -> dict[str, Any]:
        """An epoch. The histograms at its end count as one logging step's writing."""
        stamps: list[float] = []

        class Clock(keras.callbacks.Callback):
            def on_train_batch_end(self, *_: Any, **__: Any) -> None:
                stamps.append(time.perf_counter())

            on_epoch_begin = on_epoch_end = on_train_batch_end

        with tempfile.TemporaryDirectory() as folder:
            board = keras.callbacks.TensorBoard(folder, histogram_freq=1, write_graph=False)
            callbacks = [board, Clock()] if variant else [Clock()]
            model.fit(data, steps_per_epoch=count, callbacks=callbacks, verbose=0, shuffle=False)
        *steps, closing = (later - earlier for earlier, later in pairwise(stamps))
        return {"step": steps} | ({"writing": [closing]} if variant else {})

    serve(turn, parameters=sum(int(np.prod(weight.shape)) for weight in model.trainable_weights))


if __name__ == "__main__":
    main(*sys.argv[1:])
