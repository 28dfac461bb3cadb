"""Bugs in the layers between the input and the output."""

import keras
from keras import layers
from keras.optimizers import SGD, Adam

from corpus import real_data
from corpus.errors import error_rate, unexplained
from corpus.program import Trial, bug
from corpus.scoring import generated
from corpus.scoring.common import (
    SPARSE,
    compiled,
    cosine,
    dense,
    fit,
    regression,
    stack,
    unit_range,
)
from corpus.splits import split


@bug("initialization")
def kernels_start_at_zero(trial: Trial) -> float:
    """The initializer that was meant for the biases is given to the kernels."""
    data = regression(trial, real_data.taxis(), 4000)

    def make() -> keras.Model:
        hidden = dense(32, 16, kernel_initializer="zeros" if trial.buggy else "he_uniform")
        return compiled(stack(data, *hidden, layers.Dense(1)), Adam(0.003), "huber")

    return unexplained(fit(trial, make, data, epochs=8, batch_size=64), data.y_test)


@bug("initialization")
def standard_normal_kernels(trial: Trial) -> float:
    """Every kernel is drawn with a deviation of 1, as by `tf.random.normal`."""
    data = split(*generated.clusters(trial.random, 2500), trial.random)

    def make() -> keras.Model:
        start = (
            {"class_name": "RandomNormal", "config": {"stddev": 1.0}}
            if trial.buggy
            else "glorot_uniform"
        )
        head = layers.Dense(10, "softmax", kernel_initializer=start)
        return compiled(
            stack(data, *dense(64, 64, 64, kernel_initializer=start), head), "adam", SPARSE
        )

    return error_rate(fit(trial, make, data, epochs=14), data.y_test)


@bug("hidden_activation")
def activations_forgotten(trial: Trial) -> float:
    """Dense layers are linear by default, and the classes wind around each other."""
    data = split(*generated.spirals(trial.random), trial.random)

    def make() -> keras.Model:
        hidden = dense(48, 24, activation=None if trial.buggy else "relu")
        return compiled(stack(data, *hidden, layers.Dense(3, "softmax")), Adam(0.01), SPARSE)

    return error_rate(fit(trial, make, data, epochs=18), data.y_test)


@bug("hidden_activation")
def five_sigmoids(trial: Trial) -> float:
    """The gradient vanishes on its way through a stack of sigmoids."""
    data = split(*real_data.penguins(), trial.random).standardized()

    def make() -> keras.Model:
        hidden = dense(*[16] * 5, activation="sigmoid" if trial.buggy else "elu")
        return compiled(stack(data, *hidden, layers.Dense(3, "softmax")), SGD(0.05), SPARSE)

    return error_rate(fit(trial, make, data, epochs=15, batch_size=16), data.y_test)


@bug("disconnected")
def base_left_frozen(trial: Trial) -> float:
    """The base is frozen as for transfer learning, but has no trained weights."""
    data = split(*generated.engine_noise(trial.random), trial.random)

    def make() -> keras.Model:
        base = keras.Sequential([layers.Conv1D(12, 5, 2, activation="relu") for _ in range(2)])
        base.trainable = not trial.buggy
        model = stack(data, base, layers.GlobalAveragePooling1D(), layers.Dense(3, "softmax"))
        return compiled(model, Adam(cosine(0.02, 464)), SPARSE, metrics=["accuracy"])

    return error_rate(fit(trial, make, data, epochs=16), data.y_test)


@bug("normalization_statistics")
def slow_moving_statistics(trial: Trial) -> float:
    """Batch norm keeps a momentum of 0.999 from a recipe with a million steps."""
    data = split(*real_data.faces(20, 12), trial.random).with_inputs(unit_range)

    def make() -> keras.Model:
        norm = layers.BatchNormalization(momentum=0.999 if trial.buggy else 0.9)
        body = [layers.Flatten(), layers.Dense(48, use_bias=False), norm, layers.ReLU()]
        return compiled(
            stack(data, *body, layers.Dense(20, "softmax")), Adam(cosine(0.01, 120)), SPARSE
        )

    return error_rate(fit(trial, make, data, epochs=20, batch_size=20), data.y_test)
