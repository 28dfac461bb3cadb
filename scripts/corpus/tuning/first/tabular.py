"""Bugs in dense networks that are trained with `fit`."""

from dataclasses import replace

import keras
import numpy as np
from keras import ops
from keras.optimizers import SGD, Adam

from corpus.errors import error_rate
from corpus.program import Trial, bug
from corpus.tuning.first.common import classify, fit, mlp, regress
from corpus.tuning.first.data import Array, Data, binary, clusters, houses, regression


@bug("final_activation", only="watch")
def softmax_over_one_unit(trial: Trial) -> float:
    """A binary classifier ends in a softmax over its single unit, which is always 1."""
    model = mlp(1, "softmax" if trial.buggy else "sigmoid")
    return classify(trial, model, binary(trial), "adam", "binary_crossentropy", accuracy=True)


@bug("final_activation", only="watch")
def relu_for_signed_targets(trial: Trial) -> float:
    """A regression ends in a ReLU, though half of its targets are negative."""
    model = mlp(1, "relu" if trial.buggy else None)
    return regress(trial, model, regression(trial, 0.15), "adam", epochs=15)


@bug("loss_function", only="watch")
def broadcast_targets(trial: Trial) -> float:
    """A custom loss subtracts a row from a column, and so compares all pairs in the batch."""

    def loss(targets: Array, outputs: Array) -> Array:
        return ops.mean(ops.square(targets - (outputs[:, 0] if trial.buggy else outputs)))

    data = regression(trial, 0.35).with_targets(np.ravel)
    return regress(trial, mlp(), data, "adam", loss, epochs=12)


@bug("loss_function", only="watch")
def categorical_loss_for_one_unit(trial: Trial) -> float:
    """One sigmoid unit is trained with the categorical cross-entropy."""
    loss = "categorical_crossentropy" if trial.buggy else "binary_crossentropy"
    model = mlp(1, "sigmoid", (24,))
    return classify(trial, model, binary(trial, 1.3), "rmsprop", loss, validate=False)


@bug("loss_function", only="watch")
def squared_error_on_class_numbers(trial: Trial) -> float:
    """A softmax classifier is compiled with the squared error against class numbers."""
    loss = "mse" if trial.buggy else "sparse_categorical_crossentropy"
    data = clusters(trial).with_targets(lambda y: y[:, None])
    return classify(trial, mlp(5, "softmax"), data, "adam", loss, accuracy=True)


@bug("input_scale", only="watch")
def raw_features(trial: Trial) -> float:
    """Features in the tens of thousands go into the network as they are."""
    data = houses(trial, 0.3)
    return regress(trial, mlp(), data if trial.buggy else data.standardized(), "adam", epochs=15)


@bug("input_scale", only="watch")
def one_raw_column(trial: Trial) -> float:
    """A column of years was added after the others had been standardised."""
    data = clusters(trial, 4)
    mean, spread = np.zeros(12, "float32"), np.ones(12, "float32")
    if trial.buggy:
        mean[-1], spread[-1] = 2005, 10
    data = data.with_inputs(lambda x: x * spread + mean)
    return classify(trial, mlp(4, "softmax", activation="tanh"), data, SGD(0.05), validate=False)


@bug("target_scale", only="watch")
def prices_in_dollars(trial: Trial) -> float:
    """Targets of about 300,000 are further off than Adam's steps can carry the outputs."""
    data = regression(trial, 0.1)
    if trial.buggy:
        data = data.with_targets(lambda y: 300_000 + 80_000 * y)
    return regress(trial, mlp(), data, "adam", epochs=20)


@bug("target_scale", only="watch")
def large_targets_with_sgd(trial: Trial) -> float:
    """Targets in the thousands make plain SGD overshoot."""
    data = regression(trial, 0.3)
    if trial.buggy:
        data = data.with_targets(lambda y: 4000 + 1200 * y)
    return regress(trial, mlp(), data, SGD(0.02), epochs=10, validate=False)


@bug("labels", only="watch")
def classes_one_and_two(trial: Trial) -> float:
    """The binary cross-entropy gets labels 1 and 2."""
    data = binary(trial)
    coded = data.with_targets(lambda y: y + 1) if trial.buggy else data
    outputs = fit(trial, mlp(1, "sigmoid"), coded, "adam", "binary_crossentropy", accuracy=True)
    return error_rate(outputs, data.y_test)


@bug("labels", only="watch")
def labels_divided_like_inputs(trial: Trial) -> float:
    """Class numbers were scaled into [0, 1] along with the features."""
    data = clusters(trial, 6)
    scaled = data.with_targets(lambda y: y.astype("float32") / 5) if trial.buggy else data
    outputs = fit(trial, mlp(6, "softmax"), scaled, "adam", "sparse_categorical_crossentropy")
    return error_rate(outputs, data.y_test)


@bug("data_order", only="watch")
def sorted_by_class(trial: Trial) -> float:
    """The rows are sorted by class and never shuffled."""
    data = clusters(trial, 4, 1.2, size=6144)
    order = np.argsort(data.y)
    data = replace(data, x=data.x[order], y=data.y[order])
    model, optimizer = mlp(4, "softmax"), SGD(0.05, momentum=0.9)
    return classify(trial, model, data, optimizer, epochs=3, shuffle=not trial.buggy)


@bug("leakage", only="watch")
def label_among_features(trial: Trial) -> float:
    """A column is filled in after the outcome is known, and is empty in new data."""
    data = binary(trial, 1.6)

    def extended(x: Array, y: Array) -> Array:
        return np.hstack([x, 4 * y - 2 if trial.buggy else np.zeros_like(y)])

    data = replace(
        data,
        x=extended(data.x, data.y),
        x_validation=extended(data.x_validation, data.y_validation),
        x_test=extended(data.x_test, np.zeros_like(data.y_test)),
    )
    model = mlp(1, "sigmoid", (16,))
    return classify(trial, model, data, Adam(0.005), "binary_crossentropy", accuracy=True)


@bug("learning_rate_high", only="watch")
def sgd_overshoots(trial: Trial) -> float:
    """SGD at a rate of 1 blows up within a run of 32 steps."""
    optimizer = SGD(1.0 if trial.buggy else 0.1)
    data, model = regression(trial), mlp(widths=(64,))
    return regress(trial, model, data, optimizer, epochs=4, batch_size=256, validate=False)


@bug("learning_rate_low", only="watch")
def sgd_crawls(trial: Trial) -> float:
    """SGD is given a rate that was meant for Adam."""
    optimizer = SGD(1e-4 if trial.buggy else 0.03)
    return regress(trial, mlp(), regression(trial, 0.4), optimizer, epochs=15)


@bug("initialization", only="watch")
def zero_kernels(trial: Trial) -> float:
    """All kernels start at zero."""
    model = mlp(5, "softmax", kernel_initializer="zeros" if trial.buggy else "glorot_uniform")
    return classify(trial, model, clusters(trial), "adam", accuracy=True)


@bug("initialization", only="watch")
def tiny_kernels_in_a_deep_net(trial: Trial) -> float:
    """Six layers start with a deviation of 0.01, so the signal fades."""
    initializer = keras.initializers.RandomNormal(stddev=0.01) if trial.buggy else "he_normal"
    model = mlp(5, "softmax", [32] * 5, kernel_initializer=initializer)
    return classify(trial, model, clusters(trial), SGD(0.03), validate=False)


@bug("hidden_activation", only="watch")
def deep_sigmoids(trial: Trial) -> float:
    """Six sigmoid layers starve the first ones of gradient."""
    model = mlp(5, "softmax", [24] * 6, "sigmoid" if trial.buggy else "relu")
    return classify(trial, model, clusters(trial), SGD(0.05), epochs=12, accuracy=True)


@bug("hidden_activation", only="watch")
def softmax_in_hidden_layers(trial: Trial) -> float:
    """The hidden layers use a softmax."""
    model = mlp(activation="softmax" if trial.buggy else "relu")
    return regress(trial, model, regression(trial, 0.2), "adam", epochs=10)


@bug("regularization", only="watch")
def nothing_against_overfitting(trial: Trial) -> float:
    """A wide network without any penalty memorises 200 noisy rows."""
    random = trial.random
    x = random.normal(size=(300, 40))
    data = Data.split(x, 0.55 * (x[:, :1] + x[:, 1:2]) + random.normal(0, 0.6, (300, 1)))
    penalty = None if trial.buggy else keras.regularizers.L1(0.02)
    model = mlp(widths=(128,), kernel_regularizer=penalty)
    return regress(trial, model, data, Adam(0.003), epochs=30, batch_size=16)


@bug("bad_example", only="watch")
def missing_value(trial: Trial) -> float:
    """One feature of one row is NaN."""
    data = regression(trial, 0.2, size=6144)
    if trial.buggy:
        data.x[2900, 3] = np.nan
    return regress(trial, mlp(), data, "adam", epochs=4, shuffle=False)
