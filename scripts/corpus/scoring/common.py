"""What most programs share: small networks, the call of `fit`, and a few ways to prepare data."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import layers

from corpus import real_data
from corpus.program import Trial
from corpus.splits import Array, Data, split

SPARSE = "sparse_categorical_crossentropy"
BINARY = "binary_crossentropy"


def compiled(model: keras.Model, optimizer: Any, loss: Any, **arguments: Any) -> keras.Model:
    model.compile(optimizer, loss, **arguments)
    return model


def stack(data: Data, *parts: keras.Layer) -> keras.Model:
    dtype = {"i": "int32", "U": "string"}.get(data.x.dtype.kind, "float32")
    return keras.Sequential([keras.Input(data.x.shape[1:], dtype=dtype), *parts])


def dense(*widths: int, activation: Any = "relu", **arguments: Any) -> list[keras.Layer]:
    return [layers.Dense(width, activation, **arguments) for width in widths]


def convolutions(*widths: int, activation: str = "relu", **arguments: Any) -> list[keras.Layer]:
    """Each is followed by pooling, and the result is flattened."""
    parts = []
    for width in widths:
        parts.append(layers.Conv2D(width, 3, activation=activation, **arguments))
        parts.append(layers.MaxPooling2D())
    return [*parts, layers.Flatten()]


def transformer_block(x: Any, causal: bool = False) -> Any:
    width = x.shape[-1]
    attended = layers.MultiHeadAttention(2, width // 2)(x, x, use_causal_mask=causal)
    x = layers.LayerNormalization()(x + attended)
    return layers.LayerNormalization()(x + layers.Dense(width)(layers.Dense(2 * width, "gelu")(x)))


class Positions(layers.Layer):
    """Adds a learned vector to each position of [batch, length, width]."""

    def build(self, shape: Sequence[int]) -> None:
        self.table = self.add_weight(shape=shape[1:], initializer="random_normal", name="table")

    def call(self, x: Any) -> Any:
        return x + self.table


def cosine(rate: float, steps: int) -> Any:
    return keras.optimizers.schedules.CosineDecay(rate, steps)


def fit(trial: Trial, make: Callable[[], keras.Model], data: Data, **arguments: Any) -> Any:
    """Returns the outputs for the test examples."""
    arguments.setdefault("validation_data", data.validation)
    return trial.fit(make, data.x, data.y, data.x_test, **arguments)


def fit_columns(
    trial: Trial, make: Callable[[], keras.Model], data: Data, **arguments: Any
) -> Array:
    """As `fit`, for a model that takes each entry of the second axis as an input of its own."""
    x, validation, test = (list(x.swapaxes(0, 1)) for x in (data.x, data.x_validation, data.x_test))
    arguments["validation_data"] = validation, data.y_validation
    return trial.fit(make, x, data.y, test, **arguments)


def regression(trial: Trial, examples: real_data.Examples, most: int | None = None) -> Data:
    return split(*examples, trial.random, most).standardized().with_standard_targets()


def unit_range(images: Array) -> Array:
    return images.astype("float32") / 255


def one_hot(labels: Array, classes: int) -> Array:
    return np.eye(classes, dtype="float32")[labels]


def windows(series: Array, length: int) -> tuple[Array, Array]:
    """Each stretch of a series, as [examples, length, 1], and the value that follows it."""
    stretches = np.lib.stride_tricks.sliding_window_view(series.astype("float32"), length + 1)
    return stretches[:, :-1, None].copy(), stretches[:, -1:].copy()


def hourly_rentals() -> Array:
    """The square root of the bikes rented in each hour, standardised."""
    roots = np.sqrt(real_data.bikes()[1][:, 0])
    return (roots - roots.mean()) / roots.std()


def question_letters(random: np.random.Generator, count: int, length: int) -> Array:
    """Stretches of DAQUAR's questions. The letters are 1 to 26, and any other sign is 0."""
    text = " ".join(real_data.questions()[0]).lower()
    codes = np.array([ord(sign) - 96 if "a" <= sign <= "z" else 0 for sign in text])
    return codes[random.integers(len(codes) - length, size=(count, 1)) + np.arange(length)]


def face_pairs(trial: Trial, count: int, *, with_itself: bool = False) -> Data:
    """Pairs of flat portraits, with 1 for the same person. No portrait is in two splits."""
    random, faces = trial.random, unit_range(real_data.faces(20, 12)[0]).reshape(20, 10, -1)
    faces = (faces - faces.mean()) / faces.std()

    def draw(first: int, shots: int, size: int) -> tuple[Array, Array]:
        person, same = random.integers(20, size=size), random.integers(2, size=size)
        other = np.where(same, person, (person + random.integers(1, 20, size)) % 20)
        shot = random.integers(shots, size=size)
        other_shot = (shot + random.integers(0 if with_itself else 1, shots, size)) % shots
        pairs = np.stack([faces[person, first + shot], faces[other, first + other_shot]], axis=1)
        return pairs, same[:, None].astype("float32")

    return Data(*draw(0, 6, count), *draw(6, 2, count // 4), *draw(8, 2, count // 4))


def contrastive_loss(same: Any, distance: Any) -> Any:
    return same * distance**2 + (1 - same) * keras.ops.relu(1 - distance) ** 2
