"""Healthy programs on time series."""

import keras
import numpy as np
from keras import layers
from keras.optimizers import Adam

from corpus import real_data
from corpus.errors import error_rate, unexplained
from corpus.program import Trial, healthy
from corpus.scoring import generated
from corpus.scoring.common import (
    SPARSE,
    compiled,
    cosine,
    dense,
    fit,
    hourly_rentals,
    stack,
    windows,
)
from corpus.splits import split


@healthy()
def rentals_next_hour(trial: Trial) -> float:
    """An LSTM forecasts from the last 12 hours, and is validated on later weeks."""
    data = split(*windows(hourly_rentals()[3000:6000], 12), None)

    def make() -> keras.Model:
        return compiled(
            stack(data, layers.LSTM(16), layers.Dense(1)), Adam(cosine(0.02, 290)), "mse"
        )

    return unexplained(fit(trial, make, data, epochs=10, batch_size=64), data.y_test)


@healthy()
def airline_growth(trial: Trial) -> float:
    """A small network forecasts a month's growth from the year before, with 78 examples."""
    data = split(*windows(10 * np.diff(np.log(real_data.airline())), 12), None)

    def make() -> keras.Model:
        model = stack(data, layers.Flatten(), *dense(8, activation="tanh"), layers.Dense(1))
        return compiled(model, Adam(0.01), "mse")

    return unexplained(fit(trial, make, data, epochs=25, batch_size=8), data.y_test)


@healthy()
def engine_faults(trial: Trial) -> float:
    """A fully convolutional network with batch norm classifies vibrations."""
    data = split(*generated.engine_noise(trial.random), trial.random)

    def make() -> keras.Model:
        body = []
        for _ in range(2):
            body += [layers.Conv1D(12, 5), layers.BatchNormalization(momentum=0.9), layers.ReLU()]
        model = stack(data, *body, layers.GlobalAveragePooling1D(), layers.Dense(3, "softmax"))
        return compiled(model, Adam(cosine(0.01, 348)), SPARSE, metrics=["accuracy"])

    return error_rate(fit(trial, make, data, epochs=12), data.y_test)


@healthy()
def usual_days(trial: Trial) -> float:
    """A convolutional autoencoder learns what 24 hours of rentals look like, to find anomalies."""
    days = windows(hourly_rentals(), 24)[0][::13]
    data = split(days, days, trial.random)

    def make() -> keras.Model:
        encoder = [
            layers.Conv1D(12, 7, 2, "same", activation="relu"),
            layers.Conv1D(2, 7, 2, "same"),
        ]
        decoder = [
            layers.Conv1DTranspose(12, 7, 2, "same", activation="relu"),
            layers.Conv1DTranspose(1, 7, 2, "same"),
        ]
        return compiled(stack(data, *encoder, *decoder), Adam(0.006), "mse")

    return unexplained(fit(trial, make, data, epochs=14), data.y_test)
