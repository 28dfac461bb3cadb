"""Bugs in programs with a loop or a `train_step` of their own."""

from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from keras.optimizers import Adam

from corpus import real_data
from corpus.errors import FLOOR, error_rate, unexplained
from corpus.program import Trial, bug
from corpus.scoring import generated
from corpus.scoring.common import cosine, dense, regression, stack, unit_range
from corpus.splits import Array, Data, split


def _batches(random: np.random.Generator, size: int, *arrays: Array) -> Iterator[list[Array]]:
    order = random.permutation(len(arrays[0]))
    for start in range(0, len(order) - size + 1, size):
        yield [values[order[start : start + size]] for values in arrays]


def _loop(
    trial: Trial,
    model: keras.Model,
    optimizer: Any,
    loss_of: Callable[[Any, Any], Any],
    data: Data,
    epochs: int,
) -> Array:
    """The loop of TensorFlow's guide. Returns the outputs for the test examples."""

    @tf.function
    def step(x: Any, y: Any) -> Any:
        with tf.GradientTape() as tape:
            loss = loss_of(y, model(x, training=True))
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
        return loss

    random = trial.random
    with trial.watch(model, optimizer=optimizer) as watcher:
        for _ in range(epochs):
            for x, y in _batches(random, 32, data.x, data.y):
                watcher.step(step(x, y))
            held_out = loss_of(data.y_validation, model(data.x_validation))
            watcher.log({"eval/losses/total": float(held_out)})
    return np.asarray(model(data.x_test))


def _cross_entropy(labels: Any, logits: Any) -> Any:
    return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))


@bug("final_activation", only="watch")
def relu_on_the_logits(trial: Trial) -> float:
    """The helper that makes the hidden layers also makes the last one."""
    data = split(*real_data.faces(20, 12), trial.random).with_inputs(lambda x: unit_range(x) - 0.25)
    head = layers.Dense(20, "relu" if trial.buggy else None)
    model = stack(data, layers.Flatten(), *dense(64), head)
    return error_rate(_loop(trial, model, Adam(0.01), _cross_entropy, data, 50), data.y_test)


@bug("loss_function", only="watch")
def column_minus_row(trial: Trial) -> float:
    """Outputs of shape [batch, 1] are subtracted from targets of shape [batch]."""
    data = regression(trial, real_data.ames()).with_targets(np.ravel)

    def squared_error(prices: Any, outputs: Any) -> Any:
        return tf.reduce_mean(tf.square(prices - (outputs if trial.buggy else outputs[:, 0])))

    model = stack(data, *dense(32), layers.Dense(1))
    return unexplained(_loop(trial, model, Adam(0.003), squared_error, data, 12), data.y_test)


@bug("attention_scale", only="watch")
def scores_times_the_root(trial: Trial) -> float:
    """Attention scores are multiplied by the root of the width, where they should be divided."""
    random = trial.random
    tokens = random.integers(12, size=(3000, 8))
    data = split(tokens, (tokens[:, 1:] == tokens[:, :1]).any(1).astype("int64"), None)

    class SelfAttention(layers.Layer):
        def __init__(self) -> None:
            super().__init__()
            self.query, self.key, self.value = dense(64, 64, 64, activation=None)

        def call(self, x: Any) -> Any:
            scores = tf.matmul(self.query(x[:, :1]), self.key(x[:, 1:]), transpose_b=True)
            weights = tf.nn.softmax(scores * 8 if trial.buggy else scores / 8)
            return x[:, 0] + tf.matmul(weights, self.value(x[:, 1:]))[:, 0]

    body = [layers.Embedding(12, 64), layers.LayerNormalization(), SelfAttention(), *dense(32)]
    model = stack(data, *body, layers.Dense(2))
    return error_rate(_loop(trial, model, Adam(0.002), _cross_entropy, data, 8), data.y_test)


@bug("disconnected", only="watch")
def embedding_outside_the_tape(trial: Trial) -> float:
    """The words are looked up before the tape opens, so their table gets no gradient."""
    data = split(*generated.opinions(trial.random, 3000), trial.random)
    embedding = layers.Embedding(60, 8)
    head = keras.Sequential([layers.GlobalAveragePooling1D(), layers.Dense(1, "sigmoid")])
    model, optimizer = stack(data, embedding, head), Adam(0.01)
    cross_entropy = keras.losses.BinaryCrossentropy()

    @tf.function
    def step(words: Any, labels: Any) -> Any:
        vectors = embedding(words) if trial.buggy else None
        with tf.GradientTape() as tape:
            loss = cross_entropy(labels, head(vectors if trial.buggy else embedding(words)))
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
        return loss

    random = trial.random
    with trial.watch(model, optimizer=optimizer) as watcher:
        for _ in range(12):
            for words, labels in _batches(random, 32, data.x, data.y[:, None]):
                watcher.step(step(words, labels))
    return error_rate(model(data.x_test), data.y_test)


@bug("loss_balance", only="watch")
def mean_pixels_against_summed_divergence(trial: Trial) -> float:
    """A variational autoencoder averages over pixels and sums over latents, so its code empties."""
    faces = unit_range(real_data.faces(40, 12)[0]).reshape(400, 144)
    faces = (faces - faces.mean(0)) / faces.std(0)
    data = split(faces, faces, trial.random)

    class Autoencoder(keras.Model):
        def __init__(self) -> None:
            super().__init__()
            self.encoder = keras.Sequential([keras.Input((144,)), *dense(48), layers.Dense(20)])
            self.decoder = keras.Sequential([keras.Input((10,)), *dense(48), layers.Dense(144)])
            self.means = [
                keras.metrics.Mean(name) for name in ("loss", "reconstruction_loss", "kl_loss")
            ]

        def train_step(self, x: Any) -> dict[str, Any]:
            with tf.GradientTape() as tape:
                mean, log_variance = tf.split(self.encoder(x), 2, axis=1)
                code = mean + tf.exp(log_variance / 2) * tf.random.normal(tf.shape(mean))
                over_pixels = tf.reduce_mean if trial.buggy else tf.reduce_sum
                reconstruction = tf.reduce_mean(over_pixels((x - self.decoder(code)) ** 2, axis=1))
                terms = mean**2 + tf.exp(log_variance) - 1 - log_variance
                divergence = tf.reduce_mean(tf.reduce_sum(terms, axis=1)) / 2
                loss = reconstruction + divergence
            self.optimizer.apply(
                tape.gradient(loss, self.trainable_weights), self.trainable_weights
            )
            for tracker, value in zip(self.means, (loss, reconstruction, divergence), strict=True):
                tracker.update_state(value)
            return {tracker.name: tracker.result() for tracker in self.means}

    model = Autoencoder()
    model.compile(Adam(cosine(0.005, 450)))
    model.fit(data.x, epochs=30, batch_size=16, verbose=0, callbacks=[trial.watch(model)])
    return unexplained(model.decoder(model.encoder(data.x_test)[:, :10]), data.x_test)


@bug("loss_balance", only="watch")
def discriminator_wins(trial: Trial) -> float:
    """The discriminator learns a hundred times as fast as the generator."""
    birds = real_data.penguins()[0]
    birds = (birds - birds.min(0)) / np.ptp(birds, axis=0) * 2 + 1
    data = split(birds, birds, trial.random)

    class Adversaries(keras.Model):
        def __init__(self) -> None:
            super().__init__()
            self.generator = keras.Sequential([keras.Input((4,)), *dense(24), layers.Dense(4)])
            hidden = dense(32, 32, activation="leaky_relu")
            self.discriminator = keras.Sequential([keras.Input((4,)), *hidden, layers.Dense(1)])
            self.d_optimizer = Adam(0.01 if trial.buggy else cosine(0.003, 1000), 0.5)
            self.g_optimizer = Adam(1e-4 if trial.buggy else cosine(0.003, 1000), 0.5)

        def train_step(self, real: Any) -> dict[str, Any]:
            with tf.GradientTape(persistent=True) as tape:
                on_fake = self.discriminator(self.generator(tf.random.normal(tf.shape(real))))
                d_loss = tf.reduce_mean(
                    tf.nn.softplus(-self.discriminator(real)) + tf.nn.softplus(on_fake)
                )
                g_loss = tf.reduce_mean(tf.nn.softplus(-on_fake))
            for network, optimizer, loss in (
                (self.discriminator, self.d_optimizer, d_loss),
                (self.generator, self.g_optimizer, g_loss),
            ):
                optimizer.apply(
                    tape.gradient(loss, network.trainable_weights), network.trainable_weights
                )
            return {"d_loss": d_loss, "g_loss": g_loss}

    model = Adversaries()
    model.compile()
    model.fit(np.tile(data.x, (16, 1)), epochs=10, verbose=0, callbacks=[trial.watch(model)])
    samples = np.asarray(model.generator(tf.random.normal((500, 4))))
    levels = np.linspace(0.05, 0.95, 19)
    gaps = np.quantile(samples, levels, axis=0) - np.quantile(data.x_test, levels, axis=0)
    return FLOOR + float(np.mean(abs(gaps) / data.x_test.std(0)))
