"""Small networks that several programs train."""

from typing import Any

import keras
from keras import layers, ops

from corpus.tuning.second.data import FEATURES, REGIONS, SIDE, WORDS


def tower(
    outputs: int,
    final: str | None = None,
    *,
    depth: int = 2,
    activation: Any = "relu",
    features: int = FEATURES,
    **dense: Any,
) -> Any:
    x = inputs = keras.Input((features,))
    for _ in range(depth):
        x = layers.Dense(32, activation, **dense)(x)
    return keras.Model(inputs, layers.Dense(outputs, final, **dense)(x))


def wide_and_deep(final: str | None = None, features: int = FEATURES) -> Any:
    inputs = keras.Input((features,))
    deep = layers.Dense(24, "relu")(layers.Dense(48, "relu")(inputs))
    return keras.Model(inputs, layers.Dense(1, final)(layers.Concatenate()([inputs, deep])))


def residual_mlp(outputs: int, final: str | None = None, dropout: float = 0.0) -> Any:
    inputs = keras.Input((FEATURES,))
    x = layers.Dense(32)(inputs)
    for _ in range(2):
        branch = layers.Dropout(dropout)(layers.Dense(32, "relu")(x))
        x = layers.Add()([x, layers.Dense(32)(branch)])
    return keras.Model(inputs, layers.Dense(outputs, final)(x))


class ShopModel(keras.Model):
    """Embeds the last column and joins it to the others."""

    def __init__(self, final: str | None = None) -> None:
        super().__init__()
        self.region = layers.Embedding(REGIONS, 4)
        self.first = layers.Dense(48, "relu")
        self.second = layers.Dense(24, "relu")
        self.sales = layers.Dense(1, final)

    def call(self, rows: Any) -> Any:
        region = self.region(ops.cast(rows[:, -1], "int32"))
        return self.sales(self.second(self.first(ops.concatenate([rows[:, :-1], region], 1))))


class TwoTowers(keras.Model):
    """Scores a user and an item by the dot product of their vectors."""

    def __init__(self, initializer: str = "uniform") -> None:
        super().__init__()
        self.user, self.item = (
            keras.Sequential(
                [layers.Embedding(64, 8, embeddings_initializer=initializer), layers.Dense(8)]
            )
            for _ in range(2)
        )

    def call(self, pairs: Any) -> Any:
        pairs = ops.cast(pairs, "int32")
        return ops.sum(self.user(pairs[:, 0]) * self.item(pairs[:, 1]), 1, keepdims=True)


def resnet(final: str | None = "softmax", momentum: float = 0.9) -> Any:
    def convolve(x: Any, strides: int = 1) -> Any:
        x = layers.Conv2D(12, 3, strides, "same", use_bias=False)(x)
        return layers.BatchNormalization(momentum=momentum)(x)

    inputs = keras.Input((SIDE, SIDE, 1))
    x = layers.ReLU()(convolve(inputs, 2))
    x = layers.ReLU()(layers.Add()([x, convolve(layers.ReLU()(convolve(x)))]))
    return keras.Model(inputs, layers.Dense(4, final)(layers.GlobalAveragePooling2D()(x)))


def separable(final: str | None = "softmax", activation: str = "relu") -> Any:
    inputs = keras.Input((SIDE, SIDE, 1))
    x = layers.Conv2D(8, 3, activation=activation)(inputs)
    x = layers.MaxPooling2D()(layers.SeparableConv2D(16, 3, activation=activation)(x))
    x = layers.GlobalMaxPooling2D()(layers.SeparableConv2D(24, 3, activation=activation)(x))
    return keras.Model(inputs, layers.Dense(4, final)(x))


def unet(final: str | None = "sigmoid", **convolution: Any) -> Any:
    def convolve(x: Any, width: int) -> Any:
        return layers.Conv2D(width, 3, padding="same", activation="relu", **convolution)(x)

    inputs = keras.Input((SIDE, SIDE, 1))
    skip = convolve(inputs, 6)
    low = convolve(convolve(layers.MaxPooling2D()(skip), 8), 8)
    x = convolve(layers.Concatenate()([skip, layers.UpSampling2D()(low)]), 6)
    return keras.Model(inputs, layers.Conv2D(1, 1, activation=final, **convolution)(x))


def conv1d(final: str | None = "softmax", activation: str = "relu", **arguments: Any) -> Any:
    x = inputs = keras.Input((32, 1))
    for strides in (1, 2, 1):
        x = layers.Conv1D(12, 5, strides, activation=activation, **arguments)(x)
    x = layers.GlobalAveragePooling1D()(x)
    return keras.Model(inputs, layers.Dense(4, final, **arguments)(x))


def forecaster(recurrent: Any, final: str | None = None) -> Any:
    inputs = keras.Input((16, 1))
    return keras.Model(inputs, layers.Dense(1, final)(recurrent(inputs)))


def reader(final: str | None = "sigmoid") -> Any:
    inputs = keras.Input((12,))
    x = layers.Bidirectional(layers.SimpleRNN(8))(layers.Embedding(WORDS, 8)(inputs))
    return keras.Model(inputs, layers.Dense(1, final)(x))


class Positions(layers.Layer):
    def build(self, shape: tuple[int, ...]) -> None:
        self.table = self.add_weight(shape=shape[1:], initializer="random_normal", name="table")

    def call(self, x: Any) -> Any:
        return x + self.table


class CausalAttention(layers.Layer):
    """One head, whose logits are multiplied by `scale`."""

    def __init__(self, width: int, scale: float) -> None:
        super().__init__()
        self.scale = scale
        self.query, self.key = layers.Dense(width), layers.Dense(width)
        self.value, self.mix = layers.Dense(32), layers.Dense(32)
        self.softmax = layers.Softmax()

    def call(self, x: Any) -> Any:
        logits = self.scale * ops.einsum("bqd,bkd->bqk", self.query(x), self.key(x))
        weights = self.softmax(logits, mask=ops.tri(x.shape[1], dtype="bool"))
        return self.mix(ops.matmul(weights, self.value(x)))


def _block(x: Any, attended: Any) -> Any:
    x = layers.LayerNormalization()(x + attended)
    return layers.LayerNormalization()(x + layers.Dense(x.shape[-1])(layers.Dense(32, "gelu")(x)))


def language_model(final: str | None = None, scale: float | None = None) -> Any:
    """A causal transformer, with Keras' attention unless a `scale` is given."""
    inputs = keras.Input((12,))
    x = layers.LayerNormalization()(Positions()(layers.Embedding(WORDS, 32)(inputs)))
    if scale is None:
        attended = layers.MultiHeadAttention(2, 8)(x, x, use_causal_mask=True)
    else:
        attended = CausalAttention(256, scale)(x)
    return keras.Model(inputs, layers.Dense(WORDS, final)(_block(x, attended)))


def vision_transformer() -> Any:
    inputs = keras.Input((SIDE, SIDE, 1))
    patches = layers.Conv2D(24, 6, 2, activation="gelu")(inputs)
    x = Positions()(layers.Reshape((16, 24))(patches))
    x = _block(x, layers.MultiHeadAttention(2, 8)(x, x))
    return keras.Model(inputs, layers.Dense(4)(layers.GlobalAveragePooling1D()(x)))
