"""A convolutional GAN and VAE, each with its own `train_step`."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers, optimizers

from corpus.program import Trial, bug, healthy
from corpus.tuning.second.data import spots
from corpus.tuning.second.training import FLOOR, unexplained

_LATENT = 4


def _encoder(outputs: int) -> Any:
    return keras.Sequential(
        [
            keras.Input((8, 8, 1)),
            layers.Conv2D(8, 3, 2, "same", activation="leaky_relu"),
            layers.Conv2D(16, 3, 2, "same", activation="leaky_relu"),
            layers.Flatten(),
            layers.Dense(outputs),
        ],
        name="encoder" if outputs > 1 else "discriminator",
    )


def _decoder(name: str) -> Any:
    return keras.Sequential(
        [
            keras.Input((_LATENT,)),
            layers.Dense(128, "leaky_relu"),
            layers.Reshape((4, 4, 8)),
            layers.Conv2DTranspose(8, 4, 2, "same", activation="leaky_relu"),
            layers.Conv2D(1, 3, padding="same", activation="sigmoid"),
        ],
        name=name,
    )


def _judged(logits: Any, label: float) -> Any:
    labels = tf.fill(tf.shape(logits), label)
    return tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels, logits))


class Gan(keras.Model):
    def __init__(self, generator_rate: float, discriminator_rate: float) -> None:
        super().__init__()
        self.generator, self.discriminator = _decoder("generator"), _encoder(1)
        self.g_optimizer = optimizers.Adam(generator_rate, beta_1=0.5)
        self.d_optimizer = optimizers.Adam(discriminator_rate, beta_1=0.5)
        self.g_loss, self.d_loss = keras.metrics.Mean("g_loss"), keras.metrics.Mean("d_loss")

    def train_step(self, real: Any) -> dict[str, Any]:
        shape = (tf.shape(real)[0], _LATENT)
        fake = self.generator(tf.random.normal(shape))
        with tf.GradientTape() as tape:
            d_loss = _judged(self.discriminator(real), 1.0) + _judged(self.discriminator(fake), 0.0)
        weights = self.discriminator.trainable_weights
        self.d_optimizer.apply(tape.gradient(d_loss, weights), weights)
        with tf.GradientTape() as tape:
            g_loss = _judged(self.discriminator(self.generator(tf.random.normal(shape))), 1.0)
        weights = self.generator.trainable_weights
        self.g_optimizer.apply(tape.gradient(g_loss, weights), weights)
        return {"d_loss": self.d_loss(d_loss), "g_loss": self.g_loss(g_loss)}


class Vae(keras.Model):
    """`reduce` takes the reconstruction loss from pixels to images."""

    def __init__(self, reduce: Any) -> None:
        super().__init__()
        self.reduce = reduce
        self.encoder, self.decoder = _encoder(2 * _LATENT), _decoder("decoder")
        self.trackers = [
            keras.metrics.Mean(name) for name in ("loss", "reconstruction_loss", "kl_loss")
        ]

    @property
    def metrics(self) -> list[Any]:
        return self.trackers

    def call(self, images: Any) -> Any:
        return self.decoder(self.encoder(images)[:, :_LATENT])

    def train_step(self, images: Any) -> dict[str, Any]:
        with tf.GradientTape() as tape:
            mean, log_variance = tf.split(self.encoder(images), 2, axis=1)
            code = mean + tf.exp(log_variance / 2) * tf.random.normal(tf.shape(mean))
            pixels = keras.losses.binary_crossentropy(images, self.decoder(code))
            reconstruction = tf.reduce_mean(self.reduce(pixels, axis=(1, 2)))
            terms = tf.square(mean) + tf.exp(log_variance) - log_variance - 1
            divergence = tf.reduce_mean(tf.reduce_sum(terms, 1)) / 2
            loss = reconstruction + divergence
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        values = zip(self.trackers, (loss, reconstruction, divergence), strict=True)
        return {tracker.name: tracker(value) for tracker, value in values}


def _train_gan(trial: Trial, model: Gan, epochs: int) -> float:
    """Returns how far fakes are from their nearest real image, and the reverse."""
    data = spots(trial.random)
    model.compile()
    model.fit(data.x, epochs=epochs, callbacks=[trial.watch(model)], verbose=0)
    fakes = np.asarray(model.generator(trial.random.normal(size=(256, _LATENT))))
    distances = np.square(fakes[:, None] - data.held_x[None]).mean((2, 3, 4)) / data.held_x.var()
    return FLOOR + float(distances.min(0).mean() + distances.min(1).mean()) / 2


@bug("loss_balance", only="watch")
def discriminator_wins(trial: Trial) -> float:
    """The discriminator's learning rate is a hundred times the generator's."""
    return _train_gan(trial, Gan(4e-5, 4e-3) if trial.buggy else Gan(2e-3, 2e-3), 14)


@bug("loss_balance", only="watch")
def posterior_collapses(trial: Trial) -> float:
    """The reconstruction loss is a mean over pixels, so the summed KL term outweighs it."""
    data, model = spots(trial.random), Vae(tf.reduce_mean if trial.buggy else tf.reduce_sum)
    model.compile(optimizers.Adam(3e-3))
    model.fit(data.x, epochs=8, callbacks=[trial.watch(model)], verbose=0)
    return unexplained(model, data)


@healthy(only="watch")
def gan_with_two_time_scales(trial: Trial) -> float:
    """Neither loss of a balanced GAN falls, and its discriminator has twice the rate."""
    return _train_gan(trial, Gan(1.5e-3, 3e-3), 18)
