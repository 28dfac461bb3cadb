"""Bugs in the last activation and the loss."""

from typing import Any

import keras
import tensorflow as tf
from keras import layers, ops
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
    dense,
    face_pairs,
    fit,
    fit_columns,
    one_hot,
    regression,
    stack,
    unit_range,
)
from corpus.splits import split


@bug("final_activation")
def softmax_of_one_unit(trial: Trial) -> float:
    """A softmax over a single unit always gives 1."""
    data = split(*real_data.penguins("sex"), trial.random).standardized()

    def make() -> keras.Model:
        model = stack(data, *dense(12), layers.Dense(1, "softmax" if trial.buggy else "sigmoid"))
        return compiled(model, Adam(0.01), BINARY, metrics=["accuracy"])

    return error_rate(fit(trial, make, data, epochs=15, batch_size=16), data.y_test)


@bug("final_activation")
def logits_as_probabilities(trial: Trial) -> float:
    """The last layer has no softmax, and the loss is named by a string."""
    data = split(*generated.shapes(trial.random), trial.random)

    def make() -> keras.Model:
        head = layers.Dense(4, None if trial.buggy else "softmax")
        return compiled(
            stack(data, *convolutions(8, 16), head), Adam(0.01), SPARSE, metrics=["accuracy"]
        )

    return error_rate(fit(trial, make, data, epochs=15), data.y_test)


@bug("final_activation")
def sigmoid_for_miles(trial: Trial) -> float:
    """A regression keeps the sigmoid of the classifier that it was copied from."""
    data = split(*real_data.mpg(), trial.random).standardized()

    def make() -> keras.Model:
        model = stack(data, *dense(32), layers.Dense(1, "sigmoid" if trial.buggy else None))
        return compiled(model, Adam(0.02), "mse")

    return unexplained(fit(trial, make, data, epochs=22, batch_size=16), data.y_test)


@bug("final_activation")
def relu_for_standard_targets(trial: Trial) -> float:
    """Rentals are never negative, but their standardised values are."""
    data = regression(trial, real_data.bikes(), 5000)

    def make() -> keras.Model:
        model = stack(data, *dense(48, 24), layers.Dense(1, "relu" if trial.buggy else None))
        return compiled(model, Adam(0.004), "mse", metrics=["mae"])

    return unexplained(fit(trial, make, data, epochs=10, batch_size=64), data.y_test)


@bug("final_activation", mendable=False)
def softmax_for_several_labels(trial: Trial) -> float:
    """Labels that may hold together are made to share a probability of 1.

    The softmax is a layer of its own, which no argument turns into a sigmoid.
    """
    data = split(*generated.abstracts(trial.random), trial.random)

    def make() -> keras.Model:
        head = [layers.Dense(6), layers.Softmax() if trial.buggy else layers.Activation("sigmoid")]
        return compiled(stack(data, *dense(32), *head), Adam(0.003), BINARY)

    return error_rate(fit(trial, make, data, epochs=12)[..., None], data.y_test)


@bug("final_activation")
def softmax_twice(trial: Trial) -> float:
    """A plain function takes the softmax of what already are probabilities."""
    images, people = real_data.faces(40, 12)
    data = split(unit_range(images), one_hot(people, 40), trial.random).standardized()

    def cross_entropy(labels: Any, logits: Any) -> Any:
        return tf.nn.softmax_cross_entropy_with_logits(labels, logits)

    def make() -> keras.Model:
        head = layers.Dense(40, "softmax" if trial.buggy else None)
        model = stack(data, layers.Flatten(), *dense(64), layers.Dropout(0.2), head)
        return compiled(model, SGD(0.03, 0.9), cross_entropy)

    return error_rate(fit(trial, make, data, epochs=18), data.y_test.argmax(1))


@bug("loss_function")
def categorical_loss_for_one_unit(trial: Trial) -> float:
    """A binary classifier is compiled with the cross-entropy for several classes."""
    words, labels = generated.opinions(trial.random)
    data = split(words, labels[:, None].astype("float32"), trial.random)

    def make() -> keras.Model:
        body = [layers.Embedding(60, 8), layers.GlobalAveragePooling1D(), *dense(8)]
        loss = "categorical_crossentropy" if trial.buggy else BINARY
        return compiled(stack(data, *body, layers.Dense(1, "sigmoid")), Adam(0.005), loss)

    return error_rate(fit(trial, make, data, epochs=10), data.y_test)


@bug("loss_function")
def squared_error_of_class_numbers(trial: Trial) -> float:
    """Three probabilities are compared with the number of the species."""
    data = split(*real_data.penguins(), trial.random).standardized()
    data = data.with_targets(lambda species: species[:, None])

    def make() -> keras.Model:
        model = stack(data, *dense(16, 8), layers.Dense(3, "softmax"))
        return compiled(model, RMSprop(0.005), "mse" if trial.buggy else SPARSE)

    return error_rate(fit(trial, make, data, epochs=14, batch_size=16), data.y_test)


@bug("loss_function")
def percentage_error_around_zero(trial: Trial) -> float:
    """The loss divides by targets that have been centred on zero."""
    data = regression(trial, generated.friedman(trial.random))

    def make() -> keras.Model:
        model = stack(data, *dense(32, 32), layers.Dense(1))
        return compiled(model, Adam(0.004), "mape" if trial.buggy else "mae")

    return unexplained(fit(trial, make, data, epochs=14), data.y_test)


@bug("numerics")
def logarithm_without_epsilon(trial: Trial) -> float:
    """A written-out cross-entropy takes the logarithm of a sigmoid that has reached 1."""
    x, kinds = generated.clusters(trial.random, classes=2, spread=1.2)
    data = split(x, kinds[:, None].astype("float32"), trial.random)

    def cross_entropy(labels: Any, chance: Any) -> Any:
        chance = chance if trial.buggy else ops.clip(chance, 1e-7, 1 - 1e-7)
        return -labels * ops.log(chance) - (1 - labels) * ops.log(1 - chance)

    def make() -> keras.Model:
        model = stack(data, *dense(32, 16), layers.Dropout(0.3), layers.Dense(1, "sigmoid"))
        return compiled(model, Adam(0.003), cross_entropy)

    return error_rate(fit(trial, make, data, epochs=8), data.y_test)


@bug("numerics")
def root_of_zero_distance(trial: Trial) -> float:
    """A portrait is sometimes paired with itself, and the distance has no epsilon.

    No setting adds one, but leaving out those pairs would do as well.
    """
    data = face_pairs(trial, 1000, with_itself=True)

    def distance(pair: Any) -> Any:
        squares = ops.sum((pair[0] - pair[1]) ** 2, axis=1, keepdims=True)
        return ops.sqrt(squares if trial.buggy else squares + 1e-7)

    def hinge(same: Any, distances: Any) -> Any:
        return same * distances + (1 - same) * ops.relu(2 - distances)

    def make() -> keras.Model:
        tower = keras.Sequential([*dense(32), layers.Dense(8)])
        pair = [keras.Input((144,)), keras.Input((144,))]
        model = keras.Model(pair, layers.Lambda(distance)([tower(face) for face in pair]))
        return compiled(model, Adam(0.002), hinge)

    return error_rate(1 - fit_columns(trial, make, data, epochs=14), data.y_test)
