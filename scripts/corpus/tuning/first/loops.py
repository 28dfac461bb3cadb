"""Bugs in custom training loops, among them those of siamese networks."""

from collections.abc import Callable, Iterable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops
from keras.optimizers import SGD, Adam

from corpus.errors import FLOOR, error_rate, unexplained
from corpus.program import Trial, bug
from corpus.tuning.first.common import batches, from_logits, mlp
from corpus.tuning.first.data import Array, Data, clusters, regression


def loop(
    trial: Trial,
    model: Any,
    optimizer: Any,
    objective: Callable[..., Any],
    stream: Iterable[tuple[Array, ...]],
) -> None:
    """Takes one step down `objective(*batch)` for each batch."""

    @tf.function
    def step(*batch: Any) -> Any:
        with tf.GradientTape() as tape:
            loss = objective(*batch)
        gradients = tape.gradient(loss, model.trainable_weights)
        optimizer.apply_gradients(zip(gradients, model.trainable_weights, strict=True))
        return loss

    with trial.watch(model, optimizer=optimizer) as watcher:
        for batch in stream:
            watcher.step(step(*batch))


def embedder() -> Any:
    model = mlp(8)
    model.build((None, 12))
    return model


def neighbour_error(model: Any, data: Data) -> float:
    """How often the nearest training example's embedding is of another class."""
    known, new = np.asarray(model(data.x)), np.asarray(model(data.x_test))
    if not np.isfinite(new).all():
        return float("nan")
    nearest = np.square(new[:, None] - known).sum(-1).argmin(1)
    return FLOOR + float(np.mean(data.y[nearest] != data.y_test))


@bug("final_activation", only="watch")
def softmax_twice(trial: Trial) -> float:
    """The model ends in a softmax, and the loss applies another."""
    data, model = clusters(trial, 10, 0.7), mlp(10, "softmax" if trial.buggy else None)
    model.build((None, 12))

    def objective(x: Any, y: Any) -> Any:
        logits = model(x, training=True)
        return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, logits))

    loop(trial, model, SGD(0.05), objective, batches(trial, data, 1000))
    return error_rate(model(data.x_test), data.y_test)


@bug("loss_function", only="watch")
def missing_minus(trial: Trial) -> float:
    """A cross-entropy that is written out lacks its minus sign."""
    data, model = clusters(trial), mlp(5)
    model.build((None, 12))

    def objective(x: Any, y: Any) -> Any:
        likelihood = ops.sum(ops.one_hot(y, 5) * ops.log_softmax(model(x, training=True)), -1)
        return ops.mean(likelihood if trial.buggy else -likelihood)

    loop(trial, model, Adam(), objective, batches(trial, data, 400))
    return error_rate(model(data.x_test), data.y_test)


@bug("disconnected", only="watch")
def rounded_features(trial: Trial) -> float:
    """Features are rounded without a straight-through gradient, so the encoder never trains."""

    def quantize(x: Any) -> Any:
        rounded = tf.round(8 * x) / 8
        return rounded if trial.buggy else x + tf.stop_gradient(rounded - x)

    data, loss = clusters(trial), from_logits()
    encoder = [keras.Input((12,)), layers.Dense(32, "relu"), layers.Dense(6, "tanh")]
    model = keras.Sequential([*encoder, layers.Lambda(quantize), layers.Dense(5)])
    stream = batches(trial, data, 600)
    loop(trial, model, Adam(0.003), lambda x, y: loss(y, model(x, training=True)), stream)
    return error_rate(model(data.x_test), data.y_test)


@bug("bad_example", only="watch")
def sentinel_target(trial: Trial) -> float:
    """One batch, late in the run, has -9999 for a missing target."""
    data, model, loss = regression(trial, 0.2), mlp(), keras.losses.MeanSquaredError()
    model.build((None, 8))
    stream = list(batches(trial, data, 800))
    if trial.buggy:
        stream[610][1][5] = -9999
    loop(trial, model, SGD(0.02), lambda x, y: loss(y, model(x, training=True)), stream)
    return unexplained(model(data.x_test), data.y_test)


@bug("numerics", only="watch")
def distance_without_epsilon(trial: Trial) -> float:
    """A contrastive loss takes the root of a distance that is zero when a pair is identical."""
    data, model = clusters(trial), embedder()

    def objective(left: Any, right: Any, same: Any) -> Any:
        squared = ops.sum((model(left, training=True) - model(right, training=True)) ** 2, -1)
        distance = ops.sqrt(squared if trial.buggy else squared + 1e-9)
        return ops.mean(ops.where(same, distance, ops.relu(1 - distance)))

    rows = trial.random.integers(len(data.x), size=(1000, 2, 64))
    pairs = ((data.x[a], data.x[b], data.y[a] == data.y[b]) for a, b in rows)
    loop(trial, model, Adam(0.002), objective, pairs)
    return neighbour_error(model, data)


@bug("loss_balance", only="watch")
def attraction_wins(trial: Trial) -> float:
    """The term that pushes classes apart has almost no weight, so the embedding collapses."""
    data, model = clusters(trial), embedder()

    def objective(x: Any, y: Any) -> Any:
        embeddings = model(x, training=True)
        squared = ops.sum((embeddings[:, None] - embeddings) ** 2, -1)
        apart = (0.001 if trial.buggy else 1) * ops.relu(1 - squared)
        return ops.mean(ops.where(y[:, None] == y, squared, apart))

    loop(trial, model, Adam(0.003), objective, batches(trial, data, 800))
    return neighbour_error(model, data)
