"""First programs of the kind that public questions show: a few rows, a few units, many epochs."""

from dataclasses import replace
from typing import Any

import keras
import numpy as np
from keras import layers
from keras.optimizers import SGD, Adam

from corpus.program import Trial, bug, healthy
from corpus.tuning.first.common import SPARSE, classify, mlp, regress
from corpus.tuning.first.data import (
    VOCABULARY,
    Data,
    binary,
    clusters,
    regression,
    sentences,
    waves,
)


def whole(x: Any, y: Any) -> Data:
    """The same rows in every split."""
    x, y = np.asarray(x, "float32"), np.asarray(y, "float32")
    return Data(x, y, x, y, x, y)


def xor() -> Data:
    return whole([[0, 0], [0, 1], [1, 0], [1, 1]], [[0], [1], [1], [0]])


def sine() -> Data:
    x = np.linspace(-3, 3, 256)[:, None]
    return whole(x, np.sin(x))


@bug("hidden_activation", only="watch")
def xor_without_activation(trial: Trial) -> float:
    """The hidden layer is linear."""
    model = mlp(1, "sigmoid", (8,), None if trial.buggy else "tanh")
    return classify(trial, model, xor(), Adam(0.05), "mse", epochs=150, validate=False)


@bug("learning_rate_low", only="watch")
def xor_with_default_sgd(trial: Trial) -> float:
    """SGD's default rate gets nowhere in 200 steps."""
    model, optimizer = mlp(1, "sigmoid", (8,), "tanh"), SGD(0.01 if trial.buggy else 1.0)
    loss = "binary_crossentropy"
    return regress(trial, model, xor(), optimizer, loss, epochs=200, validate=False)


@bug("initialization", only="watch")
def sine_with_constant_kernels(trial: Trial) -> float:
    """Every weight starts at 0.1."""
    start = keras.initializers.Constant(0.1) if trial.buggy else "glorot_uniform"
    model = mlp(widths=(16, 16), kernel_initializer=start)
    return regress(trial, model, sine(), Adam(0.01), epochs=30, validate=False)


@bug("learning_rate_high", only="watch")
def sine_with_adam_at_one(trial: Trial) -> float:
    """Adam runs at 1."""
    model = mlp(widths=(16, 16), activation="tanh")
    return regress(trial, model, sine(), Adam(1.0 if trial.buggy else 0.01), epochs=30)


@bug("learning_rate_high", only="watch")
def restless_sgd(trial: Trial) -> float:
    """SGD with momentum at 0.4 keeps throwing away what it has learnt."""
    optimizer = SGD(0.4 if trial.buggy else 0.02, momentum=0.9)
    return classify(trial, mlp(5, "softmax"), clusters(trial), optimizer, epochs=6)


@bug("learning_rate_low", only="watch")
def a_twentieth_of_the_rate(trial: Trial) -> float:
    """Adam runs at 1e-4 in a short run."""
    optimizer = Adam(1e-4 if trial.buggy else 2e-3)
    return classify(trial, mlp(5, "softmax"), clusters(trial), optimizer, epochs=6)


@bug("input_scale", only="watch")
def line_through_raw_inputs(trial: Trial) -> float:
    """Inputs up to 100 make SGD's default rate unstable."""
    x = np.linspace(0, 100, 128)[:, None]
    data = whole(x if trial.buggy else x / 50 - 1, x / 50)
    return regress(trial, mlp(widths=()), data, "sgd", epochs=80, validate=False)


@bug("regularization", only="watch")
def dropout_as_keep_probability(trial: Trial) -> float:
    """The share to keep, 0.9, is given as the rate."""
    rate = 0.9 if trial.buggy else 0.1
    hidden = [layer for _ in range(2) for layer in (layers.Dense(32, "relu"), layers.Dropout(rate))]
    model = keras.Sequential([*hidden, layers.Dense(5, "softmax")])
    return classify(trial, model, clusters(trial), "adam", validate=False)


@bug("disconnected", only="watch")
def body_left_frozen(trial: Trial) -> float:
    """Untrained layers are frozen."""
    model = mlp(5, "softmax", (16, 8))
    for layer in model.layers[:-1]:
        layer.trainable = not trial.buggy
    return classify(trial, model, clusters(trial), Adam(0.003))


@bug("leakage", only="watch")
def attention_without_causal_mask(trial: Trial) -> float:
    """A language model can see the token that it is to predict."""
    steps = trial.random.integers(1, 3, (2048, 9))
    text = (trial.random.integers(12, size=(2048, 1)) + steps.cumsum(1)) % 12
    tokens = keras.Input((8,), dtype="int32")
    x = layers.Embedding(12, 24)(tokens)
    x = x + layers.Embedding(8, 24)(keras.ops.cumsum(keras.ops.ones_like(tokens), 1) - 1)
    x = layers.LayerNormalization()(x)
    x = x + layers.MultiHeadAttention(2, 12)(x, x, use_causal_mask=not trial.buggy)
    model = keras.Model(tokens, layers.Dense(12, "softmax")(layers.Dense(32, "relu")(x)))
    model.compile(Adam(0.005), SPARSE)
    model.fit(text[:, :-1], text[:, 1:], epochs=8, callbacks=[trial.watch(model)], verbose=0)
    hidden = np.pad(text[:256, :4], ((0, 0), (0, 4)))  # As when generating: the rest is unknown.
    return float(-np.log(np.asarray(model(hidden))[np.arange(256), 3, text[:256, 4]]).mean())


@healthy(only="watch")
def few_rows_many_epochs(trial: Trial) -> float:
    """A hundred rows are seen sixty times."""
    data = clusters(trial, 3, size=150)
    return classify(trial, mlp(3, "softmax", (8,)), data, Adam(0.005), epochs=60, batch_size=10)


@healthy(only="watch")
def unscaled_but_modest(trial: Trial) -> float:
    """Inputs around 5 and targets around 22 are used as they are."""
    data = regression(trial, 0.25).with_inputs(lambda x: 5 + 2 * x)
    return regress(trial, mlp(), data.with_targets(lambda y: 22 + 9 * y), Adam(0.01), epochs=15)


@healthy(only="watch")
def bold_adam_on_noisy_labels(trial: Trial) -> float:
    """Adam at 0.03 takes large steps, and the classes overlap much."""
    model, loss = mlp(1, "sigmoid", (64, 64)), "binary_crossentropy"
    return classify(trial, model, binary(trial, 1.8), Adam(0.03), loss, epochs=5)


@healthy(only="watch")
def sigmoid_network(trial: Trial) -> float:
    """Sigmoids, the squared error and SGD at a rate of 3, as in old textbooks."""
    data = binary(trial, 1.2)
    return classify(trial, mlp(1, "sigmoid", (12,), "sigmoid"), data, SGD(3.0), "mse", epochs=15)


@healthy(only="watch")
def one_short_epoch(trial: Trial) -> float:
    """Default Adam gets 64 steps, and is far from done."""
    model = mlp(5, "softmax", (128, 128))
    return classify(trial, model, clusters(trial), "adam", epochs=1)


@healthy(only="watch")
def series_in_order(trial: Trial) -> float:
    """A forecast is trained without shuffling, on targets that drift."""
    data = waves(trial)
    order = np.argsort(np.round(data.y[:, 0] * 2) % 3, kind="stable")
    data = replace(data, x=data.x[order], y=data.y[order])
    model = keras.Sequential([layers.GRU(12), layers.Dense(1)])
    return regress(trial, model, data, Adam(0.003), epochs=6, shuffle=False)


@healthy(only="watch")
def bag_of_embeddings(trial: Trial) -> float:
    """No activation stands between the embedding and the output."""
    pooled = [layers.Embedding(VOCABULARY, 8), layers.GlobalAveragePooling1D()]
    model = keras.Sequential([*pooled, layers.Dense(4, "softmax")])
    return classify(trial, model, sentences(trial), "adam", epochs=10)
