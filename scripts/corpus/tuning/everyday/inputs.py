"""Bugs in the data."""

from dataclasses import replace

import keras
import numpy as np
from keras.optimizers import SGD, Adam

from corpus import real_data
from corpus.errors import FLOOR
from corpus.program import Trial, bug
from corpus.splits import Data, split
from corpus.tuning.everyday.common import (
    SPARSE,
    classify,
    compiled,
    convnet,
    digits,
    fit,
    mlp,
    regress,
    table,
)


@bug("bad_example")
def sentinel_targets(trial: Trial) -> float:
    """Six fares are -9999, the exporter's mark for a gap."""
    data = table(trial, real_data.taxis())
    if trial.buggy:
        data.y[trial.random.choice(len(data.y), 6, replace=False)] = -9999
    return regress(
        trial, lambda: compiled(mlp(data), Adam(0.005), "mse"), data, epochs=5, batch_size=64
    )


@bug("bad_example")
def sentinel_inputs(trial: Trial) -> float:
    """Four measures are -9999, in a table that was standardised before."""
    data = table(trial, real_data.ames()).with_standard_targets()
    if trial.buggy:
        data.x[trial.random.choice(len(data.x), 4, replace=False), 3] = -9999

    def make() -> keras.Model:
        return compiled(mlp(data, widths=(16,)), SGD(0.02), "mse")

    return regress(trial, make, data, epochs=8)


@bug("bad_example")
def missing_value(trial: Trial) -> float:
    """One car's horsepower is NaN."""
    data = table(trial, real_data.mpg())
    if trial.buggy:
        data.x[100, 2] = np.nan
    return regress(trial, lambda: compiled(mlp(data), Adam(0.01), "mse"), data, epochs=30)


@bug("bad_example", only="watch", mendable=False)
def one_batch_of_wrong_labels(trial: Trial) -> float:
    """The run recovers, so the harm is measured as the loss on the training examples."""
    random = trial.random
    labels = random.integers(4, size=9600)
    x = (3 * random.normal(size=(4, 10))[labels] + random.normal(size=(9600, 10))).astype("float32")
    if trial.buggy:
        labels[6080:6112] = (labels[6080:6112] + 1) % 4
    data = Data(x, labels, x, labels, x, labels)

    def make() -> keras.Model:
        return compiled(mlp(data, 4, "softmax"), Adam(0.005), SPARSE)

    outputs = fit(trial, make, data, shuffle=False, validate=False)
    return FLOOR + float(np.mean(keras.losses.sparse_categorical_crossentropy(labels, outputs)))


@bug("bad_example", mendable=False)
def one_misplaced_decimal_point(trial: Trial) -> float:
    """One batch has a loss of about 25. The harm is measured on the training examples again."""
    random = trial.random
    x = random.normal(size=(4000, 5)).astype("float32")
    y = np.tanh(x[:, :1]) + x[:, 1:2] / 2
    if trial.buggy:
        y[np.abs(y - 0.3).argmin()] *= 100
    data = Data(x, y, x, y, x, y)

    def make() -> keras.Model:
        return compiled(mlp(data), Adam(0.003), "mse")

    return regress(trial, make, data, epochs=2, validate=False)


@bug("target_scale")
def prices_in_dollars(trial: Trial) -> float:
    """The outputs would need far more steps to reach 180,000."""
    data = table(trial, real_data.ames())
    data = data if trial.buggy else data.with_standard_targets()
    return regress(trial, lambda: compiled(mlp(data), "adam", "mse", "mae"), data, epochs=12)


@bug("target_scale")
def targets_in_thousandths(trial: Trial) -> float:
    """The wine's density differs from water's by far less than the first outputs vary."""
    x, _ = real_data.wine()
    data = table(trial, (np.delete(x, 7, 1), x[:, 7:8] - 1))
    data = data if trial.buggy else data.with_standard_targets()
    return regress(trial, lambda: compiled(mlp(data), Adam(0.003), "mse"), data, epochs=10)


@bug("input_scale")
def pixels_up_to_255(trial: Trial) -> float:
    """SGD with momentum gets images that were never scaled."""
    data = digits(trial).with_inputs(lambda x: 255 * x if trial.buggy else x)

    def make() -> keras.Model:
        return compiled(convnet(), SGD(0.05, 0.9), SPARSE, "accuracy")

    return classify(trial, make, data, epochs=6)


@bug("input_scale")
def pixels_scaled_twice(trial: Trial) -> float:
    """The loader has already divided by 255."""
    data = digits(trial).with_inputs(lambda x: x / 255 if trial.buggy else x)

    def make() -> keras.Model:
        return compiled(mlp(data, 10, "softmax", (64,)), Adam(0.003), SPARSE, "accuracy")

    return classify(trial, make, data, epochs=8)


@bug("labels", mendable=False)
def images_shuffled_without_their_labels(trial: Trial) -> float:
    """The training images have another order than their labels."""
    data = digits(trial)
    if trial.buggy:
        data = replace(data, x=trial.random.permutation(data.x))

    def make() -> keras.Model:
        return compiled(mlp(data, 10, "softmax", (64,)), Adam(0.005), SPARSE, "accuracy")

    return classify(trial, make, data, epochs=6)


@bug("preprocessing_mismatch", mendable=False)
def only_the_training_rows_are_scaled(trial: Trial) -> float:
    """Validation and the test get the raw measures."""
    raw = split(*real_data.penguins(), trial.random)
    data = replace(raw, x=raw.standardized().x) if trial.buggy else raw.standardized()

    def make() -> keras.Model:
        return compiled(mlp(data, 3, "softmax", (16,)), Adam(0.01), SPARSE, "accuracy")

    return classify(trial, make, data, epochs=20)


@bug("data_order", only="watch")
def images_sorted_by_class(trial: Trial) -> float:
    """Each class comes in one stretch, and is soon forgotten."""
    data = digits(trial)
    rows = np.argsort(data.y)

    def make() -> keras.Model:
        return compiled(mlp(data, 10, "softmax", (64,)), SGD(0.3), SPARSE, "accuracy")

    data = replace(data, x=data.x[rows], y=data.y[rows])
    return classify(trial, make, data, epochs=6, shuffle=not trial.buggy)


@bug("leakage", mendable=False)
def target_left_among_the_inputs(trial: Trial) -> float:
    """New wines have no rating yet, so that column is 0 in the test."""
    x, quality = real_data.wine()
    inputs = np.concatenate([x, quality], 1) if trial.buggy else x
    data = table(trial, (inputs, quality)).with_standard_targets()
    data.x_test[:, 11:] = 0
    return regress(
        trial, lambda: compiled(mlp(data, widths=(16,)), Adam(0.005), "mse"), data, epochs=10
    )
