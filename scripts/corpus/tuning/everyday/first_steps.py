"""Bugs as beginners post them: a few rows, a few units, many epochs, and seldom validation."""

from collections.abc import Callable

import keras
import numpy as np
from keras.optimizers import SGD, Adam

from corpus import real_data
from corpus.program import Trial, bug
from corpus.splits import Array, Data, split
from corpus.tuning.everyday.common import (
    BINARY,
    CATEGORICAL,
    SPARSE,
    classify,
    compiled,
    mlp,
    one_hot,
    regress,
    table,
)


def whole(x: Array, y: Array) -> Data:
    """The same rows in every split."""
    return Data(*[x.astype("float32"), y.astype("float32")] * 3)


def xor() -> Data:
    return whole(np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([[0], [1], [1], [0]]))


def curve(function: Callable[[Array], Array], low: float, high: float) -> Data:
    x = np.linspace(low, high, 200)[:, None]
    return whole(x, function(x))


@bug("initialization")
def xor_from_zeros(trial: Trial) -> float:
    """All kernels start at 0."""
    start = "zeros" if trial.buggy else "glorot_uniform"

    def make() -> keras.Model:
        model = mlp(xor(), 1, "sigmoid", (8,), "tanh", kernel_initializer=start)
        return compiled(model, SGD(1.0), BINARY, "accuracy")

    return regress(trial, make, xor(), epochs=120, validate=False)


@bug("learning_rate_low")
def xor_in_too_few_epochs(trial: Trial) -> float:
    """Twenty epochs are twenty steps."""

    def make() -> keras.Model:
        return compiled(mlp(xor(), 1, "sigmoid", (16,)), Adam(0.02), "mse", "binary_accuracy")

    return regress(trial, make, xor(), epochs=20 if trial.buggy else 120, validate=False)


@bug("final_activation")
def sine_through_a_sigmoid(trial: Trial) -> float:
    """Half of the targets are negative."""
    data = curve(np.sin, -3, 3)

    def make() -> keras.Model:
        model = mlp(data, 1, "sigmoid" if trial.buggy else None, (16,), "tanh")
        return compiled(model, Adam(0.03), "mse")

    return regress(trial, make, data, epochs=30, validate=False)


@bug("learning_rate_low")
def sine_with_plain_sgd(trial: Trial) -> float:
    """SGD at its default rate finds the straight line, and then crawls."""
    data = curve(lambda x: np.sin(2 * x), -2.5, 2.5)

    def make() -> keras.Model:
        optimizer = "sgd" if trial.buggy else Adam(0.02)
        return compiled(mlp(data, widths=(16, 16), activation="tanh"), optimizer, "mse")

    return regress(trial, make, data, epochs=40, validate=False)


@bug("hidden_activation")
def parabola_without_activations(trial: Trial) -> float:
    """Dense layers are linear by default."""
    data = curve(np.square, -2, 2)

    def make() -> keras.Model:
        return compiled(mlp(data, activation=None if trial.buggy else "relu"), Adam(0.01), "mse")

    return regress(trial, make, data, epochs=25, validate=False)


@bug("input_scale")
def sine_of_degrees(trial: Trial) -> float:
    """Angles up to 360 saturate every unit."""
    data = curve(lambda x: np.sin(np.radians(x)), 0, 360)
    data = data if trial.buggy else data.standardized()

    def make() -> keras.Model:
        return compiled(mlp(data, widths=(16,), activation="tanh"), Adam(0.02), "mse")

    return regress(trial, make, data, epochs=50, validate=False)


@bug("learning_rate_high")
def line_with_sgd_at_one(trial: Trial) -> float:
    """Each step overshoots further."""
    data = curve(lambda x: 2 * x - 1, -2, 2)

    def make() -> keras.Model:
        return compiled(mlp(data, widths=()), SGD(1.0 if trial.buggy else 0.05), "mse")

    return regress(trial, make, data, epochs=15, validate=False)


@bug("final_activation")
def softmax_of_one_unit(trial: Trial) -> float:
    """The output is always 1."""
    data = table(trial, real_data.penguins("sex"))

    def make() -> keras.Model:
        model = mlp(data, 1, "softmax" if trial.buggy else "sigmoid", (12, 8))
        return compiled(model, Adam(0.005), BINARY, "accuracy")

    return classify(trial, make, data, epochs=15, batch_size=10, validate=False)


@bug("final_activation")
def relu_as_probabilities(trial: Trial) -> float:
    """The last layer copies the activation of the others."""
    data = table(trial, real_data.wine()).with_targets(lambda y: one_hot((y[:, 0] > 5) * 1, 2))

    def make() -> keras.Model:
        model = mlp(data, 2, "relu" if trial.buggy else "softmax", (12,))
        return compiled(model, SGD(0.1), CATEGORICAL, "accuracy")

    return classify(trial, make, data, epochs=10, validate=False)


@bug("loss_function")
def categorical_loss_on_one_unit(trial: Trial) -> float:
    """The loss is 0, whatever the output."""
    data = table(trial, real_data.penguins("sex")).with_targets(lambda y: y[:, None])

    def make() -> keras.Model:
        loss = CATEGORICAL if trial.buggy else BINARY
        return compiled(mlp(data, 1, "sigmoid", (12,)), Adam(0.01), loss, "accuracy")

    return classify(trial, make, data, epochs=25, validate=False)


@bug("loss_function")
def cross_entropy_for_amounts(trial: Trial) -> float:
    """The loss of a classifier was left in a regression."""
    data = table(trial, real_data.mpg())

    def make() -> keras.Model:
        return compiled(mlp(data), Adam(0.01), BINARY if trial.buggy else "mse")

    return regress(trial, make, data, epochs=30, validate=False)


@bug("input_scale")
def penguins_in_grams(trial: Trial) -> float:
    """One column lies in the thousands."""
    data = split(*real_data.penguins(), trial.random).with_targets(lambda y: one_hot(y, 3))
    data = data if trial.buggy else data.standardized()

    def make() -> keras.Model:
        return compiled(mlp(data, 3, "softmax", (8,)), "adam", CATEGORICAL, "accuracy")

    return classify(trial, make, data, epochs=20, batch_size=5, validate=False)


@bug("initialization")
def kernels_of_ones(trial: Trial) -> float:
    """All units of a layer stay alike."""
    data = table(trial, real_data.penguins())

    def make() -> keras.Model:
        start = "ones" if trial.buggy else "he_normal"
        model = mlp(data, 3, "softmax", (8, 8), kernel_initializer=start)
        return compiled(model, SGD(0.05), SPARSE, "accuracy")

    return classify(trial, make, data, epochs=30, validate=False)


@bug("hidden_activation")
def softmax_in_every_layer(trial: Trial) -> float:
    """The hidden layers copy the activation of the last."""
    data = table(trial, real_data.penguins())

    def make() -> keras.Model:
        model = mlp(data, 3, "softmax", (16, 16), "softmax" if trial.buggy else "relu")
        return compiled(model, SGD(0.1), SPARSE, "accuracy")

    return classify(trial, make, data, epochs=30, validate=False)


@bug("data_order", only="watch")
def validation_split_of_sorted_rows(trial: Trial) -> float:
    """The last rows, which `fit` holds out, include a whole species."""
    x, y = real_data.penguins()
    rows = np.arange(len(y)) if trial.buggy else trial.random.permutation(len(y))
    x, y = ((x - x.mean(0)) / x.std(0))[rows], y[rows]
    data = Data(x, y, x, y, x, y)

    def make() -> keras.Model:
        return compiled(mlp(data, 3, "softmax", (16,)), Adam(0.01), SPARSE, "accuracy")

    return classify(trial, make, data, epochs=20, validate=False, validation_split=0.25)
