"""Healthy programs on tables."""

from dataclasses import replace
from typing import Any

import keras
import numpy as np
from keras import layers, ops
from keras.optimizers import SGD, Adam, RMSprop

from corpus import real_data
from corpus.errors import error_rate, unexplained
from corpus.program import Trial, healthy
from corpus.splits import Array, split
from corpus.tuning.everyday.common import (
    BINARY,
    SPARSE,
    classify,
    compiled,
    fit,
    mlp,
    regress,
    table,
)


def balanced(labels: Array) -> dict[int, float]:
    counts = np.bincount(labels)
    return {label: float(counts.mean() / count) for label, count in enumerate(counts)}


@healthy()
def rare_incomes_with_class_weights(trial: Trial) -> float:
    """One person in sixteen has class 1, and each class weighs the same in all."""
    x, y = real_data.adult()
    is_kept = (y == 0) | (trial.random.random(len(y)) < 0.2)
    data = table(trial, (x[is_kept], y[is_kept]), 12000)

    def make() -> keras.Model:
        metrics = keras.metrics.Precision(), keras.metrics.Recall()
        return compiled(mlp(data, 1, "sigmoid", dropout=0.3), Adam(0.003), BINARY, *metrics)

    return classify(trial, make, data, epochs=8, batch_size=256, class_weight=balanced(data.y))


@healthy()
def fraud_with_inverse_counts(trial: Trial) -> float:
    """As in Keras' example, a class weighs 1 over its count, so the training loss is tiny."""
    random = trial.random
    y = (random.random(12000) < 0.02).astype("int64")
    x = random.normal(size=(len(y), 12)) + 1.5 * y[:, None]
    data = split(x.astype("float32"), y, random)
    weights = {label: float(1 / count) for label, count in enumerate(np.bincount(data.y))}

    def make() -> keras.Model:
        metrics = keras.metrics.FalseNegatives(), keras.metrics.Recall()
        return compiled(mlp(data, 1, "sigmoid", dropout=0.3), Adam(0.01), BINARY, *metrics)

    return classify(trial, make, data, epochs=10, batch_size=512, class_weight=weights)


@healthy()
def named_columns(trial: Trial) -> float:
    """Raw numbers go through Normalization, and the occupation through an embedding."""
    data = split(*real_data.adult(), trial.random, 6000)

    def columns(x: Array) -> dict[str, Array]:
        return {"numbers": x[:, :5], "occupation": x[:, 12:26].argmax(1), "family": x[:, 26:]}

    def make() -> keras.Model:
        inputs = {
            name: keras.Input(values.shape[1:], dtype=values.dtype.name, name=name)
            for name, values in columns(data.x).items()
        }
        normalization = layers.Normalization()
        normalization.adapt(data.x[:, :5])
        parts = [normalization(inputs["numbers"]), layers.Embedding(14, 4)(inputs["occupation"])]
        x = layers.Dense(32, "relu")(layers.concatenate([*parts, inputs["family"]]))
        model = keras.Model(inputs, layers.Dense(1, "sigmoid")(layers.Dropout(0.5)(x)))
        return compiled(model, "adam", BINARY, "accuracy")

    return classify(trial, make, data.with_inputs(columns), epochs=8)


@healthy()
def fuel_efficiency(trial: Trial) -> float:
    """TensorFlow's tutorial: raw targets, the absolute error and a validation split."""
    data = table(trial, real_data.mpg())

    def make() -> keras.Model:
        return compiled(mlp(data, widths=(64, 64)), Adam(0.003), "mean_absolute_error")

    return regress(trial, make, data, epochs=60, validate=False, validation_split=0.2)


@healthy()
def noisy_wine_ratings(trial: Trial) -> float:
    """No model explains much more than a third of the ratings' variance."""
    data = table(trial, real_data.wine())

    def make() -> keras.Model:
        return compiled(mlp(data, widths=(16,), activation="tanh"), Adam(0.01), "mse", "mae")

    return regress(trial, make, data, epochs=15)


@healthy()
def wine_grades_as_classes(trial: Trial) -> float:
    """Four of ten output units belong to grades that never occur."""
    data = table(trial, real_data.wine()).with_targets(lambda y: y[:, 0].astype("int64"))

    def make() -> keras.Model:
        return compiled(mlp(data, 10, "softmax", dropout=0.2), Adam(0.003), SPARSE, "accuracy")

    return classify(trial, make, data, epochs=15)


@healthy()
def counts_with_a_poisson_loss(trial: Trial) -> float:
    """The loss lies far below zero."""
    data = table(trial, real_data.bikes(), 5000)

    def make() -> keras.Model:
        return compiled(mlp(data, 1, "exponential", (32,)), Adam(0.01), "poisson", "mae")

    return regress(trial, make, data, epochs=10, batch_size=64)


@healthy()
def weighted_fares(trial: Trial) -> float:
    """Rides weigh as much as they have passengers, and a few fares are far from any model."""
    raw = split(*real_data.taxis(), trial.random)
    data = raw.standardized()

    def make() -> keras.Model:
        return compiled(mlp(data), RMSprop(0.003), "huber", "mae")

    return regress(trial, make, data, epochs=6, sample_weight=raw.x[:, 2])


@healthy()
def house_prices_stopped_early(trial: Trial) -> float:
    """Far more epochs are allowed than are needed."""
    data = table(trial, real_data.ames()).with_targets(np.log).with_standard_targets()
    stopping = keras.callbacks.EarlyStopping(patience=5, restore_best_weights=True)
    arguments: dict[str, Any] = {"callbacks": [stopping]}
    if trial.way == "train":
        arguments = {"overrides": ["trainer.eval_every=28", "trainer.patience=5"]}

    def make() -> keras.Model:
        return compiled(mlp(data, widths=(64, 64)), "adam", "mse")

    return regress(trial, make, data, epochs=100, **arguments)


@healthy(only="watch")
def rate_reduced_on_plateaus(trial: Trial) -> float:
    """The rate ends a hundred times lower than it began, or more."""
    data = table(trial, real_data.bikes(), 3000)
    reducing = keras.callbacks.ReduceLROnPlateau(factor=0.1, patience=1, min_delta=50)

    def make() -> keras.Model:
        return compiled(mlp(data, widths=(64, 32)), Adam(0.02), "mse")

    return regress(trial, make, data, epochs=25, batch_size=64, callbacks=[reducing])


@healthy()
def species_and_sex(trial: Trial) -> float:
    """Two heads have losses with different weights."""
    x, species = real_data.penguins()
    data = table(trial, (x, np.stack([species, real_data.penguins("sex")[1]], 1)))

    def make() -> keras.Model:
        inputs = keras.Input((4,))
        hidden = layers.Dense(16, "relu")(inputs)
        heads = {
            "species": layers.Dense(3, "softmax", name="species")(hidden),
            "sex": layers.Dense(1, "sigmoid", name="sex")(hidden),
        }
        model = keras.Model(inputs, heads)
        losses = {"species": SPARSE, "sex": BINARY}
        model.compile(Adam(0.01), losses, loss_weights={"species": 1.0, "sex": 0.3})
        return model

    named = data.with_targets(lambda y: {"species": y[:, 0], "sex": y[:, 1]})
    return error_rate(fit(trial, make, named, epochs=25)["sex"], data.y_test[:, 1])


@healthy()
def linear_svm(trial: Trial) -> float:
    """A hinge loss, labels of -1 and 1, and a penalty on the kernel."""
    data = table(trial, real_data.adult(), 5000)

    def make() -> keras.Model:
        model = mlp(data, widths=(), kernel_regularizer=keras.regularizers.L2(0.01))
        return compiled(model, SGD(0.02), "hinge")

    outputs = fit(trial, make, data.with_targets(lambda y: 2 * y - 1), epochs=6)
    return error_rate(outputs + 0.5, data.y_test)


@healthy(only="watch")
def last_batch_of_one(trial: Trial) -> float:
    """Each epoch ends with a single house, which may be a costly one."""
    data = table(trial, real_data.ames()).with_standard_targets()
    data = replace(data, x=data.x[:385], y=data.y[:385])

    def make() -> keras.Model:
        return compiled(mlp(data, widths=(16,)), Adam(0.003), "mse")

    return regress(trial, make, data, epochs=40, batch_size=128)


@healthy(only="watch")
def last_batch_of_two(trial: Trial) -> float:
    """Two birds pass through batch norm together."""
    data = table(trial, real_data.penguins())
    data = replace(data, x=data.x[:194], y=data.y[:194])

    def make() -> keras.Model:
        hidden = [layers.Dense(16), layers.BatchNormalization(momentum=0.9), layers.ReLU()]
        model = keras.Sequential([keras.Input((4,)), *hidden, layers.Dense(3, "softmax")])
        return compiled(model, Adam(0.005), SPARSE, "accuracy")

    return classify(trial, make, data, epochs=40)


@healthy()
def three_quantiles(trial: Trial) -> float:
    """The loss is a plain function, which compares three outputs with one target."""
    data = table(trial, real_data.taxis(), 4000)
    levels = np.array([0.1, 0.5, 0.9], "float32")

    def pinball(fare: Any, quantiles: Any) -> Any:
        errors = fare - quantiles
        return ops.mean(ops.maximum(levels * errors, (levels - 1) * errors), -1)

    outputs = fit(trial, lambda: compiled(mlp(data, 3), Adam(0.005), pinball), data, epochs=8)
    return unexplained(outputs[:, 1], data.y_test)


@healthy()
def several_labels_at_once(trial: Trial) -> float:
    """Which of three measures of a wine are high is told from its other measures."""
    x, quality = real_data.wine()
    measures = np.concatenate([x[:, [0, 6]], quality], 1)
    labels = (measures > np.median(measures, 0)).astype("float32")
    data = table(trial, (np.delete(x, [0, 6], 1), labels))

    def make() -> keras.Model:
        loss = keras.losses.BinaryCrossentropy(from_logits=True)
        return compiled(mlp(data, 3, widths=(24,)), Adam(0.005), loss)

    return error_rate(fit(trial, make, data, epochs=12).reshape(-1, 1) + 0.5, data.y_test)
