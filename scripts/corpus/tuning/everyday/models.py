"""Bugs in the layers and in the loss."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops
from keras.optimizers import SGD, Adam

from corpus import real_data
from corpus.errors import FLOOR
from corpus.program import Trial, bug
from corpus.splits import split
from corpus.tuning.everyday.common import (
    BINARY,
    SPARSE,
    classify,
    compiled,
    digits,
    fit,
    mlp,
    one_hot,
    regress,
    table,
)


def cross_entropy_of_logits(labels: Any, logits: Any) -> Any:
    return tf.nn.softmax_cross_entropy_with_logits(labels, logits)


@bug("final_activation")
def softmax_before_a_function_of_logits(trial: Trial) -> float:
    """The loss is a plain function, which takes a softmax of its own."""
    data = digits(trial).with_targets(one_hot)

    def make() -> keras.Model:
        model = mlp(data, 10, "softmax" if trial.buggy else None, (64,))
        return compiled(model, SGD(0.2), cross_entropy_of_logits, "accuracy")

    return classify(trial, make, data, epochs=8)


@bug("final_activation")
def relu_before_a_function_of_logits(trial: Trial) -> float:
    """No probability can fall under a half."""
    data = table(trial, real_data.adult(), 5000).with_targets(lambda y: np.float32(y[:, None]))

    def log_loss(labels: Any, logits: Any) -> Any:
        return ops.mean(ops.softplus(logits) - labels * logits, -1)

    def make() -> keras.Model:
        model = mlp(data, 1, "relu" if trial.buggy else None, (16,))
        return compiled(model, Adam(0.005), log_loss)

    logits = fit(trial, make, data, epochs=5, batch_size=64)
    return FLOOR + float(log_loss(data.y_test[:, 0], logits[:, 0]))


@bug("loss_function")
def function_that_broadcasts(trial: Trial) -> float:
    """A column minus a row compares every target with every output."""
    data = table(trial, real_data.mpg()).with_standard_targets()

    def squared_error(targets: Any, outputs: Any) -> Any:
        return ops.mean(ops.square(targets - (outputs[:, 0] if trial.buggy else outputs)), -1)

    return regress(trial, lambda: compiled(mlp(data), Adam(0.003), squared_error), data, epochs=20)


@bug("loss_function")
def dice_score_as_the_loss(trial: Trial) -> float:
    """The overlap is lowered, where it should be raised."""
    data = table(trial, real_data.penguins("sex")).with_targets(lambda y: np.float32(y[:, None]))

    def dice(labels: Any, outputs: Any) -> Any:
        overlap = (2 * ops.sum(labels * outputs) + 1) / (ops.sum(labels + outputs) + 1)
        return overlap if trial.buggy else 1 - overlap

    def make() -> keras.Model:
        return compiled(mlp(data, 1, "sigmoid", (12,)), Adam(0.01), dice, "binary_accuracy")

    return classify(trial, make, data, epochs=25)


@bug("numerics")
def logarithm_of_a_sure_guess(trial: Trial) -> float:
    """A cross-entropy written by hand meets a probability of exactly 1."""
    x, species = real_data.penguins()
    data = table(trial, (x, (species[:, None] == 2).astype("float32")))
    margin = 0 if trial.buggy else 1e-7

    def log_loss(labels: Any, outputs: Any) -> Any:
        sure = ops.clip(outputs, margin, 1 - margin)
        return -ops.mean(labels * ops.log(sure) + (1 - labels) * ops.log(1 - sure), -1)

    def make() -> keras.Model:
        return compiled(mlp(data, 1, "sigmoid"), Adam(0.03), log_loss)

    return classify(trial, make, data, epochs=20, validate=False)


@bug("final_activation")
def tanh_as_a_probability(trial: Trial) -> float:
    """Negative outputs are clipped, and pass no gradient."""
    data = digits(trial).with_targets(one_hot)

    def make() -> keras.Model:
        model = mlp(data, 10, "tanh" if trial.buggy else "sigmoid", (64,))
        return compiled(model, Adam(0.01), BINARY, "categorical_accuracy")

    return classify(trial, make, data, epochs=6)


@bug("regularization")
def dropout_of_four_fifths(trial: Trial) -> float:
    """Two narrow layers each lose 80% of their units."""
    data = digits(trial)

    def make() -> keras.Model:
        model = mlp(data, 10, "softmax", (48, 48), dropout=0.8 if trial.buggy else 0.2)
        return compiled(model, Adam(0.005), SPARSE, "accuracy")

    return classify(trial, make, data, epochs=8)


@bug("regularization")
def penalty_of_a_tenth(trial: Trial) -> float:
    """The penalty outweighs the task."""
    data = digits(trial)

    def make() -> keras.Model:
        penalty = keras.regularizers.L2(0.1 if trial.buggy else 1e-4)
        model = mlp(data, 10, "softmax", (64,), kernel_regularizer=penalty)
        return compiled(model, Adam(0.005), SPARSE, "accuracy")

    return classify(trial, make, data, epochs=6)


@bug("regularization")
def wide_network_on_few_wines(trial: Trial) -> float:
    """Nothing keeps it from learning 240 noisy ratings by heart."""
    data = table(trial, real_data.wine(), 400).with_standard_targets()

    def make() -> keras.Model:
        penalty = None if trial.buggy else keras.regularizers.L2(0.02)
        model = mlp(data, 1, None, (96, 96), "tanh", kernel_regularizer=penalty)
        return compiled(model, Adam(0.01), "mse")

    return regress(trial, make, data, epochs=70)


@bug("hidden_activation")
def four_sigmoid_layers(trial: Trial) -> float:
    """Little of the gradient reaches the first layers."""
    data = digits(trial)

    def make() -> keras.Model:
        model = mlp(data, 10, "softmax", [48] * 4, "sigmoid" if trial.buggy else "tanh")
        return compiled(model, SGD(0.1), SPARSE, "accuracy")

    return classify(trial, make, data, epochs=8)


@bug("initialization")
def kernels_from_a_unit_normal(trial: Trial) -> float:
    """The deviation is 1, whatever the number of inputs."""
    data = digits(trial)

    def make() -> keras.Model:
        start = keras.initializers.RandomNormal(stddev=1.0) if trial.buggy else "he_normal"
        model = mlp(data, 10, "softmax", (64, 64), kernel_initializer=start)
        return compiled(model, Adam(0.003), SPARSE, "accuracy")

    return classify(trial, make, data, epochs=6)


@bug("normalization_statistics")
def batch_norm_in_a_short_run(trial: Trial) -> float:
    """It scales the raw inputs. After 70 steps, its statistics are only half way there."""
    data = split(*real_data.penguins(), trial.random)

    def make() -> keras.Model:
        norm = layers.BatchNormalization(momentum=0.99 if trial.buggy else 0.85)
        hidden = [norm, layers.Dense(16, "relu")]
        model = keras.Sequential([keras.Input((4,)), *hidden, layers.Dense(3, "softmax")])
        return compiled(model, Adam(0.02), SPARSE, "accuracy")

    return classify(trial, make, data, epochs=14, batch_size=40)
