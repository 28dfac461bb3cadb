"""Small models, ways to train them, and their errors."""

from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras import layers

from corpus.errors import error_rate, unexplained
from corpus.program import Trial
from corpus.tuning.first.data import Array, Data

SPARSE = "sparse_categorical_crossentropy"


def from_logits() -> Any:
    return keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def mlp(
    outputs: int = 1,
    final: str | None = None,
    widths: Sequence[int] = (32, 32),
    activation: str | None = "relu",
    **dense: Any,
) -> Any:
    hidden = [layers.Dense(width, activation, **dense) for width in widths]
    return keras.Sequential([*hidden, layers.Dense(outputs, final, **dense)])


def convnet(final: str | None = "softmax", momentum: float | None = None, **conv: Any) -> Any:
    """Classifies `pictures`. It has batch norm if a `momentum` is given."""
    model = keras.Sequential([keras.Input((12, 12, 1))])
    for width, pool in ((8, layers.MaxPooling2D()), (16, layers.GlobalMaxPooling2D())):
        model.add(layers.Conv2D(width, 3, **conv))
        if momentum is not None:
            model.add(layers.BatchNormalization(momentum=momentum))
        model.add(layers.ReLU())
        model.add(pool)
    model.add(layers.Dense(32, "relu"))
    model.add(layers.Dense(6, final))
    return model


def fit(
    trial: Trial,
    model: Any,
    data: Data,
    optimizer: Any,
    loss: Any,
    *,
    epochs: int = 8,
    validate: bool = True,
    accuracy: bool = False,
    **arguments: Any,
) -> Array:
    """Trains under the watcher, and returns the outputs for the test inputs."""
    model.compile(optimizer, loss, metrics=["accuracy"] if accuracy else None)
    model.fit(
        data.x,
        data.y,
        epochs=epochs,
        validation_data=(data.x_validation, data.y_validation) if validate else None,
        callbacks=[trial.watch(model)],
        verbose=0,
        **arguments,
    )
    return np.asarray(model(data.x_test))


def classify(
    trial: Trial, model: Any, data: Data, optimizer: Any, loss: Any = SPARSE, **arguments: Any
) -> float:
    return error_rate(fit(trial, model, data, optimizer, loss, **arguments), data.y_test)


def regress(
    trial: Trial, model: Any, data: Data, optimizer: Any, loss: Any = "mse", **arguments: Any
) -> float:
    return unexplained(fit(trial, model, data, optimizer, loss, **arguments), data.y_test)


def batches(trial: Trial, data: Data, steps: int, size: int = 32) -> Iterator[tuple[Array, Array]]:
    for rows in trial.random.integers(len(data.x), size=(steps, size)):
        yield data.x[rows], data.y[rows]
