"""Bugs in loops whose losses are plain functions. Only the last one declares its loss."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from keras.optimizers import SGD, Adam

from corpus.errors import FLOOR, error_rate, unexplained
from corpus.program import Trial, bug
from corpus.tuning.first.common import batches, mlp
from corpus.tuning.first.data import clusters, factors, pointers, regression
from corpus.tuning.first.generative import LATENT, descend
from corpus.tuning.first.loops import loop


def cross_entropy(labels: Any, logits: Any) -> Any:
    return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))


class SelfAttention(keras.Layer):
    def __init__(self, width: int, scale: float) -> None:
        super().__init__()
        self.scale = scale
        self.query, self.key, self.value = (layers.Dense(width) for _ in range(3))

    def call(self, x: Any) -> Any:
        logits = self.scale * tf.matmul(self.query(x), self.key(x), transpose_b=True)
        return x + tf.matmul(tf.nn.softmax(logits), self.value(x))


@bug("final_activation", only="watch")
def relu_before_the_loss(trial: Trial) -> float:
    """The last layer has a ReLU, like those before it."""
    data, model = clusters(trial, 10, 0.7), mlp(10, "relu" if trial.buggy else None)
    model.build((None, 12))
    stream = batches(trial, data, 600)
    loop(trial, model, Adam(0.01), lambda x, y: cross_entropy(y, model(x, training=True)), stream)
    return error_rate(model(data.x_test), data.y_test)


@bug("loss_function", only="watch")
def flat_targets(trial: Trial) -> float:
    """Targets of shape (n,) meet outputs of shape (n, 1)."""
    data, model = regression(trial).with_targets(np.ravel), mlp()
    model.build((None, 8))

    def objective(x: Any, y: Any) -> Any:
        outputs = model(x, training=True)
        return tf.reduce_mean((y - (outputs if trial.buggy else outputs[:, 0])) ** 2)

    loop(trial, model, Adam(0.003), objective, batches(trial, data, 600))
    return unexplained(model(data.x_test), data.y_test)


@bug("attention_scale", only="watch")
def logits_times_the_root(trial: Trial) -> float:
    """Attention logits are multiplied by the root of the width, and not divided by it."""
    data, width = pointers(trial), 32
    tokens = int(data.x.max()) + 1
    placed = data.with_inputs(lambda x: x + tokens * np.arange(x.shape[1]))
    inputs = keras.Input(data.x.shape[1:], dtype="int64")
    embedded = layers.LayerNormalization()(layers.Embedding(tokens * 7, width)(inputs))
    attended = SelfAttention(width, width ** (0.5 if trial.buggy else -0.5))(embedded)
    model = keras.Model(inputs, layers.Dense(int(data.y.max()) + 1)(attended[:, 0]))
    stream = batches(trial, placed, 600)
    loop(trial, model, Adam(0.003), lambda x, y: cross_entropy(y, model(x, training=True)), stream)
    return error_rate(model(placed.x_test), placed.y_test)


@bug("loss_balance", only="watch")
def unwatched_discriminator_wins(trial: Trial) -> float:
    """It learns far faster than the generator, which alone is watched."""
    random = trial.random
    real = (1 + random.normal(size=(5120, 3)) @ random.normal(0, 0.4, (3, 6))).astype("float32")
    generator, discriminator = mlp(6, activation="leaky_relu"), mlp(activation="leaky_relu")
    generator.build((None, LATENT))
    discriminator.build((None, 6))
    rates = (1e-5, 1e-2) if trial.buggy else (5e-4, 1e-3)
    g_optimizer, d_optimizer = (Adam(rate, beta_1=0.5) for rate in rates)

    def entropy(label: float, logits: Any) -> Any:
        labels = label * tf.ones_like(logits)
        return tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels, logits))

    @tf.function
    def step(x: Any) -> None:
        with tf.GradientTape() as g_tape, tf.GradientTape() as d_tape:
            on_fakes = discriminator(generator(tf.random.normal((len(x), LATENT)), training=True))
            g_loss, d_loss = (
                entropy(1, on_fakes),
                entropy(0, on_fakes) + entropy(1, discriminator(x)),
            )
        descend(g_optimizer, g_tape, g_loss, generator)
        descend(d_optimizer, d_tape, d_loss, discriminator)

    with trial.watch(generator, optimizer=g_optimizer) as watcher:
        for rows in random.integers(4096, size=(1500, 64)):
            step(real[rows])
            watcher.step()
    fake, test = np.asarray(generator(random.normal(size=(1024, LATENT)))), real[4096:]
    directions = random.normal(size=(6, 64))
    gaps = np.sort(fake @ directions, 0) - np.sort(test @ directions, 0)
    return FLOOR + float(np.abs(gaps).mean() / (test @ directions).std(0).mean())


@bug("loss_balance", only="watch")
def kl_in_a_plain_sum(trial: Trial) -> float:
    """A VAE's reconstruction loss is averaged over features, while its KL term is summed."""
    data, model = factors(trial), keras.Model()
    model.encoder, model.decoder = mlp(2 * LATENT, widths=(32,)), mlp(32, "sigmoid", (32,))
    model.encoder.build((None, 32))
    model.decoder.build((None, LATENT))
    reduce = tf.reduce_mean if trial.buggy else tf.reduce_sum

    def objective(x: Any, _: Any) -> Any:
        mean, log_variance = tf.split(model.encoder(x), 2, -1)
        code = mean + tf.exp(log_variance / 2) * tf.random.normal(tf.shape(mean))
        reconstruction = tf.reduce_mean(reduce(tf.square(x - model.decoder(code)), -1))
        kl = -0.5 * tf.reduce_sum(1 + log_variance - mean**2 - tf.exp(log_variance), -1)
        return reconstruction + 0.2 * tf.reduce_mean(kl)

    loop(trial, model, Adam(0.003), objective, batches(trial, data, 1000))
    return unexplained(model.decoder(model.encoder(data.x_test)[:, :LATENT]), data.x_test)


@bug("final_activation", only="watch")
def softmax_before_a_declared_loss(trial: Trial) -> float:
    """The model ends in a softmax, and a cross-entropy that is written out applies another."""
    data, model = clusters(trial, 10, 0.7), mlp(10, "softmax" if trial.buggy else None)
    model.build((None, 12))
    optimizer = SGD(0.05)

    def losses(labels: Any, logits: Any) -> Any:
        return tf.reduce_logsumexp(logits, -1) - tf.gather(logits, labels, batch_dims=1)

    @tf.function
    def step(x: Any, y: Any) -> Any:
        with tf.GradientTape() as tape:
            outputs = model(x, training=True)
            loss = tf.reduce_mean(losses(y, outputs))
        watcher.declare(outputs, y, losses)
        descend(optimizer, tape, loss, model)
        return loss

    with trial.watch(model, optimizer=optimizer) as watcher:
        for batch in batches(trial, data, 600):
            watcher.step(step(*batch))
    return error_rate(model(data.x_test), data.y_test)
