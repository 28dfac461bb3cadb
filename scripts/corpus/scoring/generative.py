"""Healthy autoencoders and generative models."""

from typing import Any

import keras
import numpy as np
from keras import layers, ops
from keras.optimizers import Adam

from corpus import real_data
from corpus.errors import unexplained
from corpus.program import Trial, healthy
from corpus.scoring import generated
from corpus.scoring.common import BINARY, compiled, cosine, dense, fit, stack, unit_range
from corpus.splits import split


@healthy()
def denoised_characters(trial: Trial) -> float:
    """A convolutional autoencoder removes noise, under a cross-entropy with grey targets."""
    clean = unit_range(real_data.characters(30, 16)[0])
    noisy = (clean + trial.random.normal(0, 0.2, clean.shape)).clip(0, 1).astype("float32")
    data = split(noisy, clean, trial.random)

    def make() -> keras.Model:
        encoder = layers.Conv2D(12, 4, 2, "same", activation="relu")
        decoder = layers.Conv2DTranspose(1, 4, 2, "same", activation="sigmoid")
        return compiled(stack(data, encoder, decoder), Adam(0.015), BINARY)

    return unexplained(fit(trial, make, data, epochs=15, batch_size=16), data.y_test)


@healthy()
def variational_faces(trial: Trial) -> float:
    """A variational autoencoder whose sampling layer adds the KL term."""
    faces = unit_range(real_data.faces(40, 16)[0]).reshape(400, 256)
    faces = (faces - faces.mean()) / faces.std()
    data = split(faces, faces, trial.random)

    class Sampling(layers.Layer):
        def __init__(self) -> None:
            super().__init__()
            self.seeds = keras.random.SeedGenerator(0)

        def call(self, x: Any) -> Any:
            mean, log_variance = ops.split(x, 2, axis=1)
            divergence = 0.5 * (mean**2 + ops.exp(log_variance) - 1 - log_variance)
            self.add_loss(ops.mean(ops.sum(divergence, axis=1)))
            noise = keras.random.normal(ops.shape(mean), seed=self.seeds)
            return mean + ops.exp(log_variance / 2) * noise

    def summed_squares(pixels: Any, outputs: Any) -> Any:
        return ops.sum((pixels - outputs) ** 2, axis=1)

    def make() -> keras.Model:
        model = stack(data, *dense(48), layers.Dense(16), Sampling(), *dense(48), layers.Dense(256))
        return compiled(model, Adam(cosine(0.005, 450)), summed_squares)

    return unexplained(fit(trial, make, data, epochs=30, batch_size=16), data.y_test)


@healthy()
def diffusion_of_points(trial: Trial) -> float:
    """A denoising diffusion model predicts the noise that was mixed into points on spirals."""
    random = trial.random
    points, _ = generated.spirals(random, 8000)
    angle, noise = random.uniform(0.1, 1.4, (8000, 1)), random.normal(size=points.shape)
    x = np.hstack([np.cos(angle) * points + np.sin(angle) * noise, np.cos(angle), np.sin(angle)])
    data = split(x.astype("float32"), noise.astype("float32"), random)

    def make() -> keras.Model:
        head = layers.Dense(2, kernel_initializer="zeros")
        model = stack(data, *dense(48, 48, activation="swish"), head)
        return compiled(model, keras.optimizers.AdamW(0.004, weight_decay=1e-4), "mae")

    return unexplained(fit(trial, make, data, epochs=10, batch_size=128), data.y_test)
