"""Training and scoring that the programs share."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from corpus.program import Trial
from corpus.tuning.second.data import Array, Data

FLOOR = 0.01  # Added to errors, so that two near-perfect runs count as equal.
SPARSE = "sparse_categorical_crossentropy"
BINARY = "binary_crossentropy"


def sparse_logits() -> Any:
    return keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def fit(
    trial: Trial, model: Any, data: Data, epochs: int, *, validate: bool = True, **arguments: Any
) -> None:
    model.fit(
        data.x,
        data.y,
        epochs=epochs,
        validation_data=(data.held_x, data.held_y) if validate else None,
        callbacks=[trial.watch(model), *arguments.pop("callbacks", [])],
        verbose=0,
        **arguments,
    )


def loop(
    trial: Trial,
    model: Any,
    data: Data,
    optimizer: Any,
    loss_of: Callable[[Any, Any], Any],
    steps: int,
) -> None:
    """A GradientTape loop over random batches. `loss_of` takes the targets and the outputs."""

    @tf.function
    def train_step(x: Any, y: Any) -> Any:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(loss_of(y, model(x, training=True)))
        gradients = tape.gradient(loss, model.trainable_weights)
        optimizer.apply_gradients(zip(gradients, model.trainable_weights, strict=True))
        return loss

    with trial.watch(model, optimizer=optimizer) as watcher:
        for rows in trial.random.integers(len(data.x), size=(steps, 64)):
            watcher.step(train_step(data.x[rows], data.y[rows]))


def predict(model: Any, x: Array) -> Array:
    return np.asarray(model(x, training=False))


def error_rate(model: Any, data: Data, threshold: float = 0.5) -> float:
    scores = predict(model, data.held_x)
    if not np.isfinite(scores).all():
        return float("nan")
    guesses = scores > threshold if scores.shape[-1] == 1 else scores.argmax(-1)
    return FLOOR + float(np.mean(guesses.ravel() != data.held_y.ravel()))


def unexplained(model: Any, data: Data) -> float:
    """The mean squared error over the targets' variance."""
    errors = predict(model, data.held_x).ravel().astype(float) - data.held_y.ravel()
    return FLOOR + float(np.mean(errors**2) / data.held_y.var())


def missed_overlap(model: Any, data: Data) -> float:
    """One minus the intersection over union of the predicted and the true masks."""
    found, true = predict(model, data.held_x) > 0.5, data.held_y > 0
    return FLOOR + 1 - float((found & true).sum() / (found | true).sum())
