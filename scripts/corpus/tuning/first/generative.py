"""A dense GAN and a dense VAE, each with its own `train_step`."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops
from keras.optimizers import Adam

from corpus.errors import FLOOR, unexplained
from corpus.program import Trial, bug, healthy
from corpus.tuning.first.common import mlp
from corpus.tuning.first.data import Array, factors

LATENT = 4


def descend(optimizer: Any, tape: Any, loss: Any, model: Any) -> None:
    optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)


class Gan(keras.Model):
    def __init__(self, features: int, generator_rate: float, discriminator_rate: float) -> None:
        super().__init__()
        self.generator = mlp(features, activation="leaky_relu")
        self.discriminator = mlp(widths=(48, 48), activation="leaky_relu")
        self.generator.build((None, LATENT))
        self.discriminator.build((None, features))
        self.g_optimizer = Adam(generator_rate, beta_1=0.5)
        self.d_optimizer = Adam(discriminator_rate, beta_1=0.5)
        self.g_loss = keras.metrics.Mean(name="g_loss")
        self.d_loss = keras.metrics.Mean(name="d_loss")

    def train_step(self, real: Any) -> dict[str, Any]:
        entropy = keras.losses.BinaryCrossentropy(from_logits=True)
        size = tf.shape(real)[0]
        ones, zeros = tf.ones((size, 1)), tf.zeros((size, 1))
        fake = self.generator(tf.random.normal((size, LATENT)))
        with tf.GradientTape() as tape:
            logits = self.discriminator(tf.concat([real, fake], 0))
            d_loss = entropy(tf.concat([ones, zeros], 0), logits)
        descend(self.d_optimizer, tape, d_loss, self.discriminator)
        with tf.GradientTape() as tape:
            fake = self.generator(tf.random.normal((size, LATENT)))
            g_loss = entropy(ones, self.discriminator(fake))
        descend(self.g_optimizer, tape, g_loss, self.generator)
        self.d_loss.update_state(d_loss)
        self.g_loss.update_state(g_loss)
        return {"d_loss": self.d_loss.result(), "g_loss": self.g_loss.result()}


class Vae(keras.Model):
    """`reduce` turns the squared errors of an example's features into its reconstruction loss."""

    def __init__(self, reduce: Any, beta: float) -> None:
        super().__init__()
        self.reduce, self.beta = reduce, beta
        self.encoder, self.decoder = mlp(2 * LATENT, widths=(32,)), mlp(32, "sigmoid", (32,))
        self.encoder.build((None, 32))
        self.decoder.build((None, LATENT))
        self.means = [keras.metrics.Mean(name=name) for name in ("loss", "reconstruction", "kl")]

    @property
    def metrics(self) -> list[Any]:
        return self.means

    def train_step(self, x: Any) -> dict[str, Any]:
        with tf.GradientTape() as tape:
            mean, log_variance = ops.split(self.encoder(x), 2, -1)
            code = mean + ops.exp(log_variance / 2) * tf.random.normal(tf.shape(mean))
            reconstruction = ops.mean(self.reduce(ops.square(x - self.decoder(code)), -1))
            kl = ops.mean(ops.sum(mean**2 + ops.exp(log_variance) - log_variance - 1, -1)) / 2
            loss = reconstruction + self.beta * kl
        descend(self.optimizer, tape, loss, self)
        for metric, value in zip(self.means, (loss, reconstruction, kl), strict=True):
            metric.update_state(value)
        return {metric.name: metric.result() for metric in self.means}


def train_gan(trial: Trial, real: Array, generator_rate: float, discriminator_rate: float) -> float:
    """Returns the sliced Wasserstein distance between generated and held-out samples."""
    random, features = trial.random, real.shape[1]
    train, test = np.split(real.astype("float32"), [len(real) - 1024])
    model = Gan(features, generator_rate, discriminator_rate)
    model.compile()
    model.fit(train, epochs=25, batch_size=64, callbacks=[trial.watch(model)], verbose=0)
    fake = np.asarray(model.generator(random.normal(size=(1024, LATENT))))
    directions = random.normal(size=(features, 64))
    gaps = np.sort(fake @ directions, 0) - np.sort(test @ directions, 0)
    return FLOOR + float(np.abs(gaps).mean() / (test @ directions).std(0).mean())


def train_vae(trial: Trial, model: Vae) -> float:
    data = factors(trial)
    model.compile(Adam(0.003))
    model.fit(data.x, epochs=15, callbacks=[trial.watch(model)], verbose=0)
    return unexplained(model.decoder(model.encoder(data.x_test)[:, :LATENT]), data.x_test)


@bug("loss_balance", only="watch")
def discriminator_wins(trial: Trial) -> float:
    """The discriminator learns far faster than the generator."""
    random = trial.random
    real = 1 + random.normal(size=(5120, 3)) @ random.normal(0, 0.4, (3, 6))
    return train_gan(trial, real, *((2e-5, 5e-3) if trial.buggy else (5e-4, 1e-3)))


@bug("loss_balance", only="watch")
def posterior_collapse(trial: Trial) -> float:
    """The reconstruction loss is averaged over features while the KL term is summed."""
    return train_vae(trial, Vae(ops.mean if trial.buggy else ops.sum, beta=0.2))


@healthy(only="watch")
def gan_on_a_ring(trial: Trial) -> float:
    """Neither player's loss falls."""
    random = trial.random
    angle = random.uniform(0, 2 * np.pi, 5120)
    ring = np.column_stack([np.cos(angle), np.sin(angle)]) + random.normal(0, 0.1, (5120, 2))
    return train_gan(trial, ring, 3e-4, 1e-3)


@healthy(only="watch")
def vae_with_a_spare_dimension(trial: Trial) -> float:
    """The KL term rises at first, and one latent dimension is not needed."""
    return train_vae(trial, Vae(ops.sum, beta=0.1))
