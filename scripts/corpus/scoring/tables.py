"""Healthy programs on structured data."""

from typing import Any

import keras
import numpy as np
from keras import layers, ops
from keras.optimizers import SGD, Adam, AdamW, Nadam

from corpus import real_data
from corpus.errors import error_rate, unexplained
from corpus.program import Trial, healthy
from corpus.scoring import generated
from corpus.scoring.common import (
    BINARY,
    SPARSE,
    compiled,
    cosine,
    dense,
    fit,
    fit_columns,
    regression,
    stack,
)
from corpus.splits import split


@healthy()
def weighted_incomes(trial: Trial) -> float:
    """High incomes are thinned to one in fourteen, and class weights make up for that."""
    random, (x, y) = trial.random, real_data.adult()
    is_kept = (y == 0) | (random.random(len(y)) < 0.23)
    data = split(x[is_kept], y[is_kept], random, 12000).standardized()

    def make() -> keras.Model:
        model = stack(data, *dense(24), layers.Dropout(0.3), layers.Dense(1, "sigmoid"))
        metrics = [keras.metrics.Precision(), keras.metrics.Recall()]
        return compiled(model, Adam(0.005), BINARY, metrics=metrics)

    weights = {label: 1 / int(count) for label, count in enumerate(np.bincount(data.y))}
    outputs = fit(trial, make, data, epochs=12, batch_size=256, class_weight=weights)
    return sum(error_rate(outputs[data.y_test == c], np.array(c)) for c in (0, 1)) / 2


@healthy()
def rare_fraud(trial: Trial) -> float:
    """A focal loss finds the one case in thirty, and the output's bias starts at that share."""
    x, kinds = generated.clusters(trial.random, 6000, classes=30, spread=0.8)
    data = split(x, (kinds == 0).astype("float32")[:, None], trial.random)

    def make() -> keras.Model:
        head = layers.Dense(1, "sigmoid", bias_initializer=keras.initializers.Constant(-3.4))
        model = stack(data, *dense(32), layers.Dropout(0.2), head)
        return compiled(model, Adam(0.004), "binary_focal_crossentropy", metrics=["auc"])

    return unexplained(fit(trial, make, data, epochs=14, batch_size=128), data.y_test)


@healthy()
def gated_residual_network(trial: Trial) -> float:
    """A gated block with layer norm predicts incomes, from a logit."""
    data = split(*real_data.adult(), trial.random, 8000).standardized()

    def make() -> keras.Model:
        inputs = keras.Input(data.x.shape[1:])
        x = layers.Dense(16)(inputs)
        hidden = layers.Dropout(0.15)(layers.Dense(16, "elu")(x))
        gated = layers.Dense(16)(hidden) * layers.Dense(16, "sigmoid")(hidden)
        model = keras.Model(inputs, layers.Dense(1)(layers.LayerNormalization()(x + gated)))
        return compiled(model, AdamW(0.003), keras.losses.BinaryCrossentropy(from_logits=True))

    return error_rate(fit(trial, make, data, epochs=10, batch_size=128) + 0.5, data.y_test)


@healthy()
def fuel_efficiency(trial: Trial) -> float:
    """A normalization layer takes raw columns, and the absolute error is in miles per gallon."""
    data = split(*real_data.mpg(), trial.random)

    def make() -> keras.Model:
        normalization = layers.Normalization()
        normalization.adapt(data.x)
        return compiled(
            stack(data, normalization, *dense(64, 64), layers.Dense(1)), Adam(0.003), "mae"
        )

    return unexplained(fit(trial, make, data, epochs=30, batch_size=16), data.y_test)


@healthy()
def wine_with_uncertainty(trial: Trial) -> float:
    """The network gives a mean and a deviation, and the loss is the negative log-likelihood."""
    data = regression(trial, real_data.wine())

    def negative_log_likelihood(quality: Any, outputs: Any) -> Any:
        mean, deviation = outputs[:, :1], ops.softplus(outputs[:, 1:]) + 0.01
        return ops.log(deviation) + 0.5 * ((quality - mean) / deviation) ** 2

    def make() -> keras.Model:
        model = stack(data, *dense(8, activation="sigmoid"), layers.Dense(2))
        return compiled(model, Adam(0.01), negative_log_likelihood)

    return unexplained(fit(trial, make, data, epochs=15)[:, :1], data.y_test)


@healthy()
def wide_and_deep_prices(trial: Trial) -> float:
    """A linear and a deep part share the logarithm of a house's price, under Huber's loss."""
    x, prices = real_data.ames()
    data = regression(trial, (np.log1p(x), np.log(prices)))

    def make() -> keras.Model:
        inputs = keras.Input((8,))
        deep = keras.Sequential(dense(32, 16, kernel_regularizer=keras.regularizers.L2(1e-3)))
        outputs = layers.Dense(1)(layers.Concatenate()([inputs, deep(inputs)]))
        return compiled(keras.Model(inputs, outputs), SGD(0.02, 0.9, nesterov=True), "huber")

    return unexplained(fit(trial, make, data, epochs=20), data.y_test)


@healthy()
def quantiles_of_fares(trial: Trial) -> float:
    """The pinball loss gives three quantiles of a taxi's fare."""
    data = regression(trial, real_data.taxis())

    def pinball(fares: Any, quantiles: Any) -> Any:
        levels, errors = ops.array([0.1, 0.5, 0.9]), fares - quantiles
        return ops.mean(ops.maximum(levels * errors, (levels - 1) * errors), axis=-1)

    def make() -> keras.Model:
        return compiled(stack(data, *dense(32, 32), layers.Dense(3)), Nadam(0.002), pinball)

    return unexplained(fit(trial, make, data, epochs=10, batch_size=64)[:, 1], data.y_test)


@healthy()
def counts_of_rentals(trial: Trial) -> float:
    """Poisson's loss on counts in the hundreds, with an exponential output."""
    data = split(*real_data.bikes(), trial.random, 6000).standardized()

    def make() -> keras.Model:
        bias = keras.initializers.Constant(float(np.log(data.y.mean())))
        head = layers.Dense(1, "exponential", bias_initializer=bias)
        model = stack(data, *dense(32, 32, activation="swish"), head)
        return compiled(model, Adam(0.005), "poisson", metrics=["mae"])

    return unexplained(fit(trial, make, data, epochs=12, batch_size=64), data.y_test)


@healthy()
def collaborative_filtering(trial: Trial) -> float:
    """The product of two embeddings gives a rating from 0 to 1, under a cross-entropy."""
    random = trial.random
    pairs, tastes = random.integers(60, size=(6000, 2)), random.normal(size=(2, 60, 3))
    liking = (tastes[0, pairs[:, 0]] * tastes[1, pairs[:, 1]]).sum(1) + random.normal(0, 0.5, 6000)
    data = split(pairs, (2 + liking).round().clip(0, 4)[:, None].astype("float32") / 4, random)

    def make() -> keras.Model:
        user, film = keras.Input((), dtype="int32"), keras.Input((), dtype="int32")
        vectors = [
            layers.Embedding(60, 4, embeddings_regularizer=keras.regularizers.L2(1e-6))(x)
            for x in (user, film)
        ]
        rating = layers.Activation("sigmoid")(layers.Dot(1)(vectors))
        return compiled(keras.Model([user, film], rating), Adam(0.02), BINARY)

    return unexplained(fit_columns(trial, make, data, epochs=12, batch_size=64), data.y_test)


@healthy()
def species_and_sex(trial: Trial) -> float:
    """One network has two outputs for each penguin, and a loss for each."""
    x, species = real_data.penguins()
    labels = np.column_stack([species, real_data.penguins("sex")[1]])
    data = split(x, labels, trial.random).standardized()

    def make() -> keras.Model:
        inputs = keras.Input((4,))
        hidden = layers.Dense(16, "tanh")(inputs)
        heads = [layers.Dense(3, "softmax", name="species"), layers.Dense(1, "sigmoid", name="sex")]
        model = keras.Model(inputs, [head(hidden) for head in heads])
        return compiled(model, Adam(0.01), [SPARSE, BINARY])

    validation = data.x_validation, list(data.y_validation.T)
    outputs = trial.fit(
        make,
        data.x,
        list(data.y.T),
        data.x_test,
        epochs=20,
        batch_size=16,
        validation_data=validation,
    )
    return max(map(error_rate, outputs, data.y_test.T))


@healthy()
def mixup(trial: Trial) -> float:
    """A subclass around a nested classifier trains on blends of examples and of their labels."""
    random = trial.random
    data = split(*generated.clusters(random, 3000, classes=3), random)
    data = data.with_targets(lambda y: np.eye(3, dtype="float32")[y])
    share = random.beta(0.4, 0.4, (len(data.x), 1)).astype("float32")
    x, y = (share * values + (1 - share) * values[::-1] for values in (data.x, data.y))

    class Classifier(keras.Model):
        def __init__(self) -> None:
            super().__init__()
            self.head = keras.Sequential([layers.Dense(3, "softmax")])
            self.body = keras.Sequential(dense(32, 16))

        def call(self, inputs: Any) -> Any:
            return self.head(self.body(inputs))

    def make() -> keras.Model:
        return compiled(Classifier(), Adam(cosine(0.005, 570)), "categorical_crossentropy")

    outputs = trial.fit(make, x, y, data.x_test, epochs=10, validation_data=data.validation)
    return error_rate(outputs, data.y_test.argmax(1))
