"""Bugs in recurrent networks and in attention."""

from typing import Any

import keras
from keras import layers, ops
from keras.optimizers import Adam

from corpus.program import Trial, bug
from corpus.tuning.first.common import classify, from_logits, regress
from corpus.tuning.first.data import VOCABULARY, pointers, sentences, waves

WIDTH = 32


class Embedding(layers.Layer):
    """The sum of a token's vector and its position's."""

    def __init__(self) -> None:
        super().__init__()
        self.tokens = layers.Embedding(VOCABULARY, WIDTH)
        self.positions = layers.Embedding(16, WIDTH)

    def call(self, tokens: Any) -> Any:
        return self.tokens(tokens) + self.positions(ops.arange(tokens.shape[1]))


class Attention(layers.Layer):
    """Self-attention with one head."""

    def __init__(self, scale: float) -> None:
        super().__init__()
        self.scale = scale
        self.query, self.key, self.value = (layers.Dense(WIDTH) for _ in range(3))

    def call(self, x: Any) -> Any:
        logits = ops.einsum("bqd,bkd->bqk", self.query(x), self.key(x)) * self.scale
        return ops.matmul(ops.softmax(logits), self.value(x))


def transformer(scale: float | None = None) -> Any:
    """One block for `pointers`, with Keras' attention, or with `Attention` if given a `scale`."""
    tokens = keras.Input((7,), dtype="int32")
    x = layers.LayerNormalization()(Embedding()(tokens))
    attended = layers.MultiHeadAttention(2, 16)(x, x) if scale is None else Attention(scale)(x)
    x = layers.LayerNormalization()(x + attended)
    x = layers.LayerNormalization()(x + layers.Dense(WIDTH)(layers.Dense(48, "relu")(x)))
    return keras.Model(tokens, layers.Dense(8)(x[:, 0]))


def reader(mask_zero: bool = False) -> Any:
    """An LSTM that gives logits for `sentences`."""
    embedding = layers.Embedding(VOCABULARY, 8, mask_zero=mask_zero)
    return keras.Sequential([embedding, layers.LSTM(16), layers.Dense(4)])


@bug("final_activation", only="watch")
def sigmoid_forecast(trial: Trial) -> float:
    """An LSTM forecasts a standardised series through a sigmoid."""
    model = keras.Sequential([layers.LSTM(16), layers.Dense(1, "sigmoid" if trial.buggy else None)])
    return regress(trial, model, waves(trial), Adam(0.005), epochs=6)


@bug("target_scale", only="watch")
def forecast_in_raw_units(trial: Trial) -> float:
    """An LSTM's inputs are standardised, but its targets are still around 150."""
    data = waves(trial)
    if trial.buggy:
        data = data.with_targets(lambda y: 150 + 20 * y)
    model = keras.Sequential([layers.LSTM(16), layers.Dense(1)])
    return regress(trial, model, data, Adam(0.003), epochs=8, validate=False)


@bug("learning_rate_low", only="watch")
def fine_tuning_rate_from_scratch(trial: Trial) -> float:
    """A new LSTM is trained at 2e-5."""
    optimizer = Adam(2e-5 if trial.buggy else 0.003)
    return classify(trial, reader(), sentences(trial), optimizer, from_logits(), epochs=6)


@bug("learning_rate_high", only="watch")
def hasty_transformer(trial: Trial) -> float:
    """A transformer is trained with Adam at 0.05, without warm-up."""
    optimizer = Adam(0.05 if trial.buggy else 0.002)
    data = pointers(trial)
    return classify(trial, transformer(), data, optimizer, from_logits(), epochs=6, accuracy=True)


@bug("attention_scale", only="watch")
def logits_multiplied_by_root(trial: Trial) -> float:
    """Attention logits are multiplied by the root of the width instead of divided by it."""
    model = transformer(WIDTH**0.5 if trial.buggy else WIDTH**-0.5)
    return classify(trial, model, pointers(trial), Adam(0.002), from_logits(), epochs=6)
