"""Bugs in networks for signals and text."""

from typing import Any

import keras
import tensorflow as tf
from keras import layers, optimizers

from corpus.program import Trial, bug
from corpus.tuning.second.data import reviews, sentences, tides, vibrations
from corpus.tuning.second.networks import conv1d, forecaster, language_model, reader
from corpus.tuning.second.training import (
    BINARY,
    SPARSE,
    error_rate,
    fit,
    loop,
    sparse_logits,
    unexplained,
)


@bug("final_activation", only="watch")
def sigmoid_on_a_forecast(trial: Trial) -> float:
    """A forecast of values between -2 and 2 ends in a sigmoid."""
    data = tides(trial.random)
    model = forecaster(layers.GRU(12), "sigmoid" if trial.buggy else None)
    model.compile(optimizers.Adam(0.01), "mse")
    fit(trial, model, data, 5, batch_size=64, validate=False)
    return unexplained(model, data)


@bug("loss_function", only="watch")
def logits_read_as_probabilities(trial: Trial) -> float:
    """A language model gives logits to a cross-entropy that expects probabilities."""
    data, model = sentences(trial.random), language_model()
    model.compile(optimizers.Adam(3e-3), SPARSE if trial.buggy else sparse_logits())
    fit(trial, model, data, 4)
    return error_rate(model, data)


@bug("input_scale", only="watch")
def pressure_in_hectopascals(trial: Trial) -> float:
    """A recurrent net reads air pressures near 1013, though its targets are standardised."""
    data, model = tides(trial.random), forecaster(layers.SimpleRNN(16))
    if trial.buggy:
        data = data.inputs(lambda x: 1013 + 9 * x)
    model.compile(optimizers.RMSprop(2e-3), "mse")
    fit(trial, model, data, 5)
    return unexplained(model, data)


@bug("target_scale", only="watch")
def load_in_megawatts(trial: Trial) -> float:
    """The inputs of a GRU are standardised, and its targets stay near 900."""
    data, model = tides(trial.random, noise=0.2), forecaster(layers.GRU(12))
    if trial.buggy:
        data = data.targets(lambda y: 900 + 150 * y)
    model.compile(optimizers.Adam(0.01), "mae")
    fit(trial, model, data, 5, batch_size=64)
    return unexplained(model, data)


@bug("learning_rate_low", only="watch")
def decays_at_every_step(trial: Trial) -> float:
    """A schedule that was meant to halve the rate each epoch halves it each step."""
    data, model = reviews(trial.random), reader()
    rate = optimizers.schedules.ExponentialDecay(3e-3, 1 if trial.buggy else 96, 0.5)
    model.compile(optimizers.Adam(rate), BINARY, metrics=["accuracy"])
    fit(trial, model, data, 4)
    return error_rate(model, data)


@bug("initialization", only="watch")
def constant_filters(trial: Trial) -> float:
    """All weights of a 1-D convnet start at 0.05, so its filters are copies of each other."""
    data = vibrations(trial.random)
    constant = keras.initializers.Constant(0.05)
    model = conv1d(kernel_initializer=constant if trial.buggy else "glorot_uniform")
    model.compile(optimizers.SGD(0.02, momentum=0.9), SPARSE, metrics=["accuracy"])
    fit(trial, model, data, 3)
    return error_rate(model, data)


@bug("hidden_activation", only="watch")
def sigmoids_throughout(trial: Trial) -> float:
    """Every convolution is followed by a sigmoid, so little signal or gradient gets through."""
    data = vibrations(trial.random, noise=0.8)
    model = conv1d(activation="sigmoid" if trial.buggy else "relu")
    model.compile(optimizers.SGD(0.05), SPARSE, metrics=["accuracy"])
    fit(trial, model, data, 7)
    return error_rate(model, data)


@bug("attention_scale", only="watch")
def multiplied_by_the_root(trial: Trial) -> float:
    """The attention logits are multiplied by the root of the width, not divided by it."""
    data = sentences(trial.random)
    model = language_model(scale=256**0.5 if trial.buggy else 256**-0.5)
    model.compile(optimizers.Adam(3e-3), sparse_logits())
    fit(trial, model, data, 3)
    return error_rate(model, data)


@bug("numerics", only="watch")
def logarithm_of_certainty(trial: Trial) -> float:
    """A cross-entropy written by hand takes the logarithm of probabilities that reach zero."""
    data = vibrations(trial.random, noise=0.3).targets(keras.utils.to_categorical)
    model = conv1d("sigmoid")

    def cross_entropy(y: Any, probability: Any) -> Any:
        if not trial.buggy:
            probability = tf.clip_by_value(probability, 1e-6, 1 - 1e-6)
        return -y * tf.math.log(probability) - (1 - y) * tf.math.log(1 - probability)

    loop(trial, model, data, optimizers.Adam(5e-3), cross_entropy, 500)
    return error_rate(model, data.targets(lambda y: y.argmax(1)))
