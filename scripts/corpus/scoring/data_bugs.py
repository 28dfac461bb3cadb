"""Bugs in the data and in its preparation."""

from dataclasses import replace

import keras
import numpy as np
from keras import layers
from keras.optimizers import SGD, Adam, RMSprop

from corpus import real_data
from corpus.errors import error_rate, unexplained
from corpus.program import Trial, bug
from corpus.scoring import generated
from corpus.scoring.common import (
    BINARY,
    SPARSE,
    compiled,
    convolutions,
    cosine,
    dense,
    fit,
    hourly_rentals,
    regression,
    stack,
    windows,
)
from corpus.splits import Array, split


@bug("input_scale")
def pixels_up_to_255(trial: Trial) -> float:
    """The portraits are not rescaled."""
    data = split(*real_data.faces(15, 16), trial.random)
    data = data.with_inputs(
        lambda x: x.astype("float32") if trial.buggy else x / np.float32(127.5) - 1
    )

    def make() -> keras.Model:
        model = stack(data, *convolutions(8), layers.Dropout(0.3), layers.Dense(15, "softmax"))
        return compiled(model, SGD(0.03, 0.9), SPARSE, metrics=["accuracy"])

    return error_rate(fit(trial, make, data, epochs=18, batch_size=10), data.y_test)


@bug("input_scale")
def columns_in_their_own_units(trial: Trial) -> float:
    """Square feet in the thousands stand beside counts of bathrooms."""
    x, prices = real_data.ames()
    data = split(x, np.log(prices), trial.random).with_standard_targets()
    data = data if trial.buggy else data.standardized()

    def make() -> keras.Model:
        return compiled(stack(data, *dense(32, 16), layers.Dense(1)), Adam(0.002), "mse")

    return unexplained(fit(trial, make, data, epochs=15), data.y_test)


@bug("input_scale")
def rescaled_twice(trial: Trial) -> float:
    """The loader has already divided by 255 when the model does so."""
    data = split(*generated.shapes(trial.random), trial.random)
    data = data if trial.buggy else data.with_inputs(lambda x: 255 * x)

    def make() -> keras.Model:
        body = [layers.Rescaling(1 / 255), *convolutions(8, 16), *dense(32)]
        return compiled(
            stack(data, *body, layers.Dense(4, "softmax")), Adam(cosine(0.008, 480)), SPARSE
        )

    return error_rate(fit(trial, make, data, epochs=16), data.y_test)


@bug("target_scale")
def prices_in_dollars(trial: Trial) -> float:
    """The network must reach outputs in the hundreds of thousands."""
    data = split(*real_data.ames(), trial.random).standardized()
    data = data if trial.buggy else data.with_standard_targets()

    def make() -> keras.Model:
        return compiled(
            stack(data, *dense(64, 32), layers.Dense(1)), RMSprop(), "mse", metrics=["mae"]
        )

    return unexplained(fit(trial, make, data, epochs=15), data.y_test)


@bug("target_scale")
def displacements_in_metres(trial: Trial) -> float:
    """The targets are about a thousandth."""
    data = regression(trial, generated.friedman(trial.random))
    data = data.with_targets(lambda millimetres: millimetres / (1000 if trial.buggy else 1))

    def make() -> keras.Model:
        return compiled(stack(data, *dense(48, 48), layers.Dense(1)), Adam(0.004), "mse")

    return unexplained(fit(trial, make, data, epochs=20), data.y_test)


@bug("labels", mendable=False)
def images_shuffled_without_labels(trial: Trial) -> float:
    """The images are shuffled before the split, and the labels are not."""
    images, labels = generated.shapes(trial.random, 2000)
    data = split(trial.random.permutation(images) if trial.buggy else images, labels, None)

    def make() -> keras.Model:
        body = [*convolutions(8, 12), layers.Dropout(0.1)]
        return compiled(
            stack(data, *body, layers.Dense(4, "softmax")), Adam(cosine(0.012, 456)), SPARSE
        )

    return error_rate(fit(trial, make, data, epochs=12), data.y_test)


@bug("labels", mendable=False)
def targets_off_by_one_row(trial: Trial) -> float:
    """A row is dropped from the inputs alone, so later rides get their neighbour's fare."""
    rides, fares = real_data.taxis()
    rides = np.delete(rides, 700, axis=0)
    data = regression(trial, (rides, fares[:-1] if trial.buggy else np.delete(fares, 700, axis=0)))

    def make() -> keras.Model:
        return compiled(stack(data, *dense(24, 12), layers.Dense(1)), Adam(0.003), "mse")

    return unexplained(fit(trial, make, data, epochs=8, batch_size=64), data.y_test)


@bug("bad_example")
def placeholders_among_targets(trial: Trial) -> float:
    """Four hours without a count have -999 in its place."""
    data = split(*real_data.bikes(), trial.random, 4000).standardized()
    data = data.with_targets(np.log1p)
    if trial.buggy:
        data.y[trial.random.choice(len(data.y), 4, replace=False)] = -999

    def make() -> keras.Model:
        return compiled(stack(data, *dense(32, 16), layers.Dense(1)), Adam(0.005), "mse")

    return unexplained(fit(trial, make, data, epochs=10), data.y_test)


@bug("bad_example")
def one_corrupt_reading(trial: Trial) -> float:
    """A sensor's overflow puts 999 into one row of standardised inputs."""
    data = regression(trial, generated.friedman(trial.random, 3000))
    if trial.buggy:
        data.x[1234, 3] = 999

    def make() -> keras.Model:
        return compiled(stack(data, *dense(32, 32), layers.Dense(1)), SGD(0.02, 0.9), "mse")

    return unexplained(fit(trial, make, data, epochs=12), data.y_test)


@bug("data_order", only="watch")
def sorted_by_class(trial: Trial) -> float:
    """The examples come folder by folder, and are not shuffled."""
    data = split(*generated.clusters(trial.random, 3000, classes=5, spread=1.3), trial.random)
    order = np.argsort(data.y, kind="stable")
    data = replace(data, x=data.x[order], y=data.y[order])

    def make() -> keras.Model:
        return compiled(
            stack(data, *dense(32, 32), layers.Dense(5, "softmax")), SGD(0.03, 0.9), SPARSE
        )

    return error_rate(fit(trial, make, data, epochs=6, shuffle=not trial.buggy), data.y_test)


@bug("preprocessing_mismatch", mendable=False)
def validation_not_standardised(trial: Trial) -> float:
    """The scaler is applied to the training rows alone."""
    raw = split(*real_data.penguins(), trial.random)
    data = replace(raw, x=raw.standardized().x) if trial.buggy else raw.standardized()

    def make() -> keras.Model:
        return compiled(stack(data, *dense(10), layers.Dense(3, "softmax")), Adam(0.01), SPARSE)

    return error_rate(fit(trial, make, data, epochs=15, batch_size=16), data.y_test)


@bug("preprocessing_mismatch", mendable=False)
def vocabulary_for_each_split(trial: Trial) -> float:
    """The tokenizer is fitted anew to the held-out reviews, so words change their numbers."""
    texts = split(*real_data.reviews(), trial.random)

    def encode(part: Array) -> Array:
        bag = layers.TextVectorization(400, output_mode="multi_hot", pad_to_max_tokens=True)
        bag.adapt(part if trial.buggy else texts.x)
        return np.asarray(bag(part), "float32")

    data = texts.with_inputs(encode)

    def make() -> keras.Model:
        head = layers.Dense(1, "sigmoid", kernel_regularizer=keras.regularizers.L2(1e-3))
        return compiled(stack(data, head), Adam(0.02), BINARY, metrics=["accuracy"])

    return error_rate(fit(trial, make, data, epochs=12), data.y_test)


@bug("leakage", mendable=False)
def window_holds_the_target(trial: Trial) -> float:
    """A slice is off by one, so it ends with the hour to forecast. In use, that is not known."""
    past, following = windows(hourly_rentals()[3000:6000], 24)
    data = split(past[..., 0], following, None)
    if trial.buggy:
        leaky = split(np.hstack([past[:, 1:, 0], following]), following, None)
        data = replace(leaky, x_test=data.x_test)

    def make() -> keras.Model:
        return compiled(stack(data, *dense(32), layers.Dense(1)), Adam(0.005), "mse")

    return unexplained(fit(trial, make, data, epochs=10), data.y_test)
