"""Bugs in networks for tables."""

from dataclasses import replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers, optimizers

from corpus.program import Trial, bug
from corpus.tuning.second.data import (
    FEATURES,
    churn,
    floats,
    houses,
    ratings,
    shops,
    species,
    split,
)
from corpus.tuning.second.networks import ShopModel, TwoTowers, residual_mlp, tower, wide_and_deep
from corpus.tuning.second.training import (
    BINARY,
    FLOOR,
    SPARSE,
    error_rate,
    fit,
    loop,
    sparse_logits,
    unexplained,
)


@bug("final_activation", only="watch")
def softmax_of_one_unit(trial: Trial) -> float:
    """A binary classifier ends in a softmax over its single unit."""
    data, model = churn(trial.random), wide_and_deep("softmax" if trial.buggy else "sigmoid")
    model.compile("adam", BINARY, metrics=["accuracy"])
    fit(trial, model, data, 5)
    return error_rate(model, data)


@bug("final_activation", only="watch")
def relu_on_signed_sales(trial: Trial) -> float:
    """The output is a ReLU, though half of the standardised targets are negative."""
    data, model = shops(trial.random), ShopModel("relu" if trial.buggy else None)
    model.compile("adam", "mse")
    fit(trial, model, data, 6)
    return unexplained(model, data)


@bug("loss_function", only="watch")
def column_minus_row(trial: Trial) -> float:
    """The loss subtracts flat targets from a column of outputs, which broadcasts to a square."""
    data, model = houses(trial.random).targets(np.ravel), residual_mlp(1)

    def squared_error(y: Any, output: Any) -> Any:
        return tf.square((output if trial.buggy else output[:, 0]) - y)

    loop(trial, model, data, optimizers.Adam(2e-3), squared_error, 600)
    return unexplained(model, data)


@bug("loss_function", only="watch")
def cross_entropy_for_regression(trial: Trial) -> float:
    """A regression keeps the binary cross-entropy of the example that it was copied from."""
    data, model = shops(trial.random), ShopModel()
    model.compile(optimizers.RMSprop(), BINARY if trial.buggy else "mse", metrics=["mae"])
    fit(trial, model, data, 4)
    return unexplained(model, data)


@bug("input_scale", only="watch")
def income_in_dollars(trial: Trial) -> float:
    """Age, income and balance go in as they were stored, beside columns of order one."""
    data, model = churn(trial.random, noise=0.3), wide_and_deep("sigmoid")
    if trial.buggy:
        spread = np.array([12, 1, 1, 18_000, 1, 2_500, 1, 1, 1, 1])
        data = data.inputs(lambda x: x * spread + 3 * (spread - 1))
    model.compile("adam", BINARY, metrics=["accuracy"])
    fit(trial, model, data, 10, batch_size=64)
    return error_rate(model, data)


@bug("target_scale", only="watch")
def prices_in_dollars(trial: Trial) -> float:
    """Prices of some hundred thousand are regressed as they are."""
    data, model = houses(trial.random), wide_and_deep()
    if trial.buggy:
        data = data.targets(lambda y: 320_000 + 70_000 * y)
    model.compile("adam", "mse", metrics=["mae"])
    fit(trial, model, data, 8)
    return unexplained(model, data)


@bug("labels", only="watch")
def classes_one_and_two(trial: Trial) -> float:
    """The two classes are coded 1 and 2 for a binary cross-entropy."""
    data, model = churn(trial.random), residual_mlp(1, "sigmoid")
    model.compile("adam", BINARY, metrics=["accuracy"])
    fit(trial, model, data.targets(lambda y: y + trial.buggy), 4, validate=False)
    return error_rate(model, data)


@bug("learning_rate_high", only="watch")
def momentum_overshoots(trial: Trial) -> float:
    """SGD with momentum runs at 0.3 on a squared error."""
    data, model = houses(trial.random), residual_mlp(1)
    model.compile(optimizers.SGD(0.3 if trial.buggy else 0.005, momentum=0.9), "mse")
    fit(trial, model, data, 5, batch_size=64)
    return unexplained(model, data)


@bug("learning_rate_low", only="watch")
def adams_rate_for_sgd(trial: Trial) -> float:
    """Plain SGD is given the rate of 1e-4 that had been chosen for Adam."""
    data, model = species(trial.random), tower(5, depth=3)
    loss = sparse_logits()
    loop(trial, model, data, optimizers.SGD(1e-4 if trial.buggy else 0.1), loss, 1500)
    return error_rate(model, data)


@bug("initialization", only="watch")
def towers_start_at_zero(trial: Trial) -> float:
    """Both embedding tables start at zero, so neither tower gives the other a gradient."""
    data, model = ratings(trial.random), TwoTowers("zeros" if trial.buggy else "uniform")
    model.compile(optimizers.Adam(5e-3), "mse")
    fit(trial, model, data, 6, batch_size=64)
    return unexplained(model, data)


@bug("hidden_activation", only="watch")
def activations_left_out(trial: Trial) -> float:
    """No hidden layer has an activation, so the network is linear."""
    data = species(trial.random)
    model = tower(5, "softmax", depth=3, activation=None if trial.buggy else "relu")
    model.compile("adam", SPARSE, metrics=["accuracy"])
    fit(trial, model, data, 6)
    return error_rate(model, data)


@bug("data_order", only="watch")
def table_sorted_by_class(trial: Trial) -> float:
    """The table is sorted by class, and the shuffle buffer holds only 64 rows."""
    data, model = species(trial.random), residual_mlp(5, "softmax")
    order = np.argsort(data.y, kind="stable")
    rows = tf.data.Dataset.from_tensor_slices((data.x[order], data.y[order]))
    model.compile(optimizers.Adam(3e-3), SPARSE, metrics=["accuracy"])
    model.fit(
        rows.shuffle(64 if trial.buggy else len(order)).batch(32),
        epochs=4,
        validation_data=(data.held_x, data.held_y),
        shuffle=False,
        callbacks=[trial.watch(model)],
        verbose=0,
    )
    return error_rate(model, data)


@bug("leakage", only="watch")
def outcome_among_the_features(trial: Trial) -> float:
    """The last column is only filled in after a customer has left, and is unknown in use."""
    data, model = churn(trial.random, noise=0.5), wide_and_deep("sigmoid", FEATURES + 1)
    in_use = data.inputs(lambda x: np.hstack([x, np.full((len(x), 1), -1)]))
    leaked = replace(
        data,
        x=floats(np.hstack([data.x, 2 * data.y - 1])),
        held_x=floats(np.hstack([data.held_x, 2 * data.held_y - 1])),
    )
    model.compile(optimizers.Adam(3e-3), BINARY, metrics=["accuracy"])
    fit(trial, model, leaked if trial.buggy else in_use, 6, batch_size=64)
    return error_rate(model, in_use)


@bug("regularization", only="watch")
def memorises_a_small_table(trial: Trial) -> float:
    """A wide network trains for long on 512 noisy rows with no penalty on its weights."""
    random = trial.random
    rows = random.normal(size=(1024, FEATURES))
    signal = rows @ random.normal(0, 0.3, (FEATURES, 1))
    data = split(rows, signal + random.normal(size=signal.shape))
    penalty = None if trial.buggy else keras.regularizers.L2(0.03)
    x = inputs = keras.Input((FEATURES,))
    for _ in range(2):
        x = layers.Dense(96, "relu", kernel_regularizer=penalty)(x)
    model = keras.Model(inputs, layers.Dense(1, kernel_regularizer=penalty)(x))
    model.compile(optimizers.Adam(5e-3), "mse")
    fit(trial, model, data, 40, validation_batch_size=512)
    return unexplained(model, split(rows, signal))  # Without the noise, which no model can explain.


@bug("bad_example", only="watch")
def sentinel_in_one_row(trial: Trial) -> float:
    """One row of the table has -99999 for its missing target."""
    data, model = shops(trial.random), ShopModel()
    if trial.buggy:
        data.y[2900] = -99_999
    model.compile(optimizers.Adam(3e-3), "mse")
    fit(trial, model, data, 2, batch_size=16, shuffle=False)
    return unexplained(model, data)


@bug("numerics", only="watch")
def distance_to_itself(trial: Trial) -> float:
    """A contrastive loss takes the root of all squared distances, the diagonal's zeros too."""
    data, model = species(trial.random), tower(8)

    def contrastive(y: Any, vectors: Any) -> Any:
        squared = tf.reduce_sum(tf.square(vectors[:, None] - vectors[None]), -1)
        distance = tf.sqrt(squared if trial.buggy else squared + 1e-6)
        return tf.where(y[:, None] == y[None], distance, tf.nn.relu(1 - distance))

    loop(trial, model, data, optimizers.Adam(3e-3), contrastive, 500)
    known, held = np.asarray(model(data.x)), np.asarray(model(data.held_x))
    centres = np.stack([known[data.y == label].mean(0) for label in range(5)])
    nearest = np.square(held[:, None] - centres).sum(-1).argmin(1)
    return FLOOR + float(np.mean(nearest != data.held_y))
