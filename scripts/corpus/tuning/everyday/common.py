"""The data, models and endings that several programs share."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import keras
import numpy as np
from keras import layers
from PIL import Image

from corpus import real_data
from corpus.errors import error_rate, unexplained
from corpus.program import Trial
from corpus.splits import Array, Data, split

SPARSE = "sparse_categorical_crossentropy"
BINARY = "binary_crossentropy"
CATEGORICAL = "categorical_crossentropy"
SIDE = 14  # Of `digits`.

Make = Callable[[], keras.Model]


def table(trial: Trial, examples: tuple[Array, Array], most: int | None = None) -> Data:
    return split(*examples, trial.random, most).standardized()


def digits(trial: Trial) -> Data:
    """In place of MNIST: 3,000 distorted drawings of ten characters, with pixels from 0 to 1."""
    return split(*_distorted_characters(), trial.random)


@cache
def _distorted_characters() -> tuple[Array, Array]:
    random = np.random.default_rng(0)
    drawings, labels = real_data.characters(10, 3 * SIDE)
    images = []
    for drawing in np.repeat(drawings[..., 0], 15, 0):
        angle, shift = random.uniform(-12, 12), tuple(random.uniform(-2, 2, 2))
        turned = Image.fromarray(drawing).rotate(angle, translate=shift)
        pixels = np.asarray(turned.resize((SIDE, SIDE), Image.Resampling.BILINEAR), "float32")
        images.append(pixels[..., None] / pixels.max())
    return np.stack(images), np.repeat(labels, 15)


def faces(trial: Trial, side: int = 16) -> Data:
    """Pixels are from 0 to 1."""
    images, people = real_data.faces(40, side)
    return split(images / np.float32(255), people, trial.random)


def tokens(texts: Array, length: int, words: int) -> Array:
    """Word numbers, padded with 0."""
    vectorizer = layers.TextVectorization(words, output_sequence_length=length)
    vectorizer.adapt(texts)
    return np.asarray(vectorizer(texts), "int32")


def questions(trial: Trial) -> Data:
    """12 tokens of 200, and one of 10 answers."""
    texts, answers = real_data.questions()
    return split(tokens(texts, 12, 200), answers, trial.random)


def windows(series: Array, length: int) -> tuple[Array, Array]:
    """Each stretch of a series, and the value that follows it."""
    stretches = np.lib.stride_tricks.sliding_window_view(series, length + 1).astype("float32")
    return stretches[:, :-1, None], stretches[:, -1:]


def one_hot(labels: Array, classes: int = 10) -> Array:
    return np.eye(classes, dtype="float32")[labels]


def mlp(
    data: Data,
    outputs: int = 1,
    final: str | None = None,
    widths: Sequence[int] = (32, 32),
    activation: str | None = "relu",
    dropout: float = 0.0,
    **dense: Any,
) -> keras.Sequential:
    model = keras.Sequential([keras.Input(data.x.shape[1:])])
    if data.x.ndim > 2:
        model.add(layers.Flatten())
    for width in widths:
        model.add(layers.Dense(width, activation, **dense))
        if dropout:
            model.add(layers.Dropout(dropout))
    model.add(layers.Dense(outputs, final, **dense))
    return model


def convnet(
    outputs: int = 10, final: str | None = "softmax", dropout: float = 0.25, **conv: Any
) -> keras.Sequential:
    """That of Keras' first example, for `digits`."""
    return keras.Sequential(
        [
            keras.Input((SIDE, SIDE, 1)),
            layers.Conv2D(12, 3, activation="relu", **conv),
            layers.MaxPooling2D(),
            layers.Conv2D(32, 3, activation="relu", **conv),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dropout(dropout),
            layers.Dense(outputs, final),
        ]
    )


class Positions(layers.Layer):
    """Adds a learnt vector to each position."""

    def build(self, shape: Any) -> None:
        self.vectors = self.add_weight(shape=shape[1:], initializer="random_normal", name="vectors")

    def call(self, x: Any) -> Any:
        return x + self.vectors


def transformer_block(x: Any) -> Any:
    width = x.shape[-1]
    normalized = layers.LayerNormalization()(x)
    x = x + layers.MultiHeadAttention(2, width // 2)(normalized, normalized)
    hidden = layers.Dense(2 * width, "gelu")(layers.LayerNormalization()(x))
    return x + layers.Dropout(0.1)(layers.Dense(width)(hidden))


def compiled(model: keras.Model, optimizer: Any, loss: Any, *metrics: Any) -> keras.Model:
    model.compile(optimizer, loss, metrics=list(metrics) or None)
    return model


def fit(trial: Trial, make: Make, data: Data, *, validate: bool = True, **arguments: Any) -> Any:
    """Returns the outputs for the test inputs."""
    if validate:
        arguments.setdefault("validation_data", data.validation)
    return trial.fit(make, data.x, data.y, data.x_test, **arguments)


def classify(trial: Trial, make: Make, data: Data, **arguments: Any) -> float:
    """The labels are numbers or one-hot rows."""
    outputs = fit(trial, make, data, **arguments)
    are_rows = outputs.shape == data.y_test.shape and outputs.shape[-1] > 1
    return error_rate(outputs, data.y_test.argmax(-1) if are_rows else data.y_test)


def regress(trial: Trial, make: Make, data: Data, **arguments: Any) -> float:
    return unexplained(fit(trial, make, data, **arguments), data.y_test)
