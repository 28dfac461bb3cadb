"""Bugs in the rate, the length of the run and the size of the batch."""

import keras
import numpy as np
from keras import layers
from keras.initializers import RandomNormal
from keras.optimizers import SGD, Adam, RMSprop
from keras.optimizers.schedules import CosineDecay, ExponentialDecay

from corpus import real_data
from corpus.program import Trial, bug
from corpus.splits import split
from corpus.tuning.everyday.common import (
    BINARY,
    SPARSE,
    classify,
    compiled,
    convnet,
    digits,
    faces,
    mlp,
    regress,
    table,
    windows,
)


@bug("learning_rate_high")
def adam_at_a_tenth_on_faces(trial: Trial) -> float:
    """Most units die as the rate warms up, and the rest learn the training faces by heart."""
    data = faces(trial).with_inputs(lambda x: 2 * x - 1)

    def make() -> keras.Model:
        rate = CosineDecay(0.0, 225, warmup_target=0.1 if trial.buggy else 0.002, warmup_steps=15)
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        return compiled(mlp(data, 40, None, (192, 192)), Adam(rate), loss, "accuracy")

    return classify(trial, make, data, epochs=60, batch_size=64)


@bug("learning_rate_high")
def rmsprop_too_fast_for_a_convnet(trial: Trial) -> float:
    """The rate is 0.2."""

    def make() -> keras.Model:
        return compiled(convnet(), RMSprop(0.2 if trial.buggy else 0.01), SPARSE, "accuracy")

    return classify(trial, make, digits(trial), epochs=5)


@bug("learning_rate_high")
def batch_of_one(trial: Trial) -> float:
    """Single examples make SGD with momentum too noisy to settle."""
    data = table(trial, real_data.ames(), 700).with_standard_targets()

    def make() -> keras.Model:
        return compiled(mlp(data, widths=(16,), activation="tanh"), SGD(0.004, 0.9), "mse")

    epochs, size = (2, 1) if trial.buggy else (20, 32)
    return regress(trial, make, data, epochs=epochs, batch_size=size)


@bug("learning_rate_high")
def batch_of_one_with_adam(trial: Trial) -> float:
    """A rate that suits batches of 64 is kept for single images."""
    data = digits(trial)

    def make() -> keras.Model:
        return compiled(mlp(data, 10, "softmax", (64,)), Adam(0.02), SPARSE, "accuracy")

    epochs, size = (1, 1) if trial.buggy else (8, 64)
    return classify(trial, make, data, epochs=epochs, batch_size=size, validate=False)


@bug("learning_rate_low")
def negative_rate(trial: Trial) -> float:
    """A minus sign makes Adam climb the loss."""
    data = table(trial, real_data.penguins())

    def make() -> keras.Model:
        optimizer = Adam(-0.005 if trial.buggy else 0.005)
        return compiled(mlp(data, 3, "softmax", (16,)), optimizer, SPARSE, "accuracy")

    return classify(trial, make, data, epochs=25)


@bug("learning_rate_low")
def slope_that_starts_near_zero(trial: Trial) -> float:
    """Each tiny step is large beside the only weight."""
    x, fares = real_data.taxis()
    data = table(trial, (x[:, :1], fares), 2000).with_standard_targets()

    def make() -> keras.Model:
        model = mlp(data, widths=(), kernel_initializer=RandomNormal(stddev=1e-4))
        return compiled(model, SGD(2e-4 if trial.buggy else 0.02), "mse")

    return regress(trial, make, data, epochs=5)


@bug("learning_rate_low")
def head_that_starts_at_zero(trial: Trial) -> float:
    """The rate is a hundredth of what is needed, and the head still doubles within a few steps."""
    data = digits(trial)

    def make() -> keras.Model:
        model = mlp(data, 64, "relu", ())
        model.add(layers.Dense(10, "softmax", kernel_initializer="zeros"))
        return compiled(model, Adam(5e-5 if trial.buggy else 5e-3), SPARSE, "accuracy")

    return classify(trial, make, data, epochs=6)


@bug("learning_rate_low")
def convnet_stopped_after_two_epochs(trial: Trial) -> float:
    """The loss still falls steeply."""

    def make() -> keras.Model:
        return compiled(convnet(), Adam(0.005), SPARSE, "accuracy")

    return classify(trial, make, digits(trial), epochs=2 if trial.buggy else 12, batch_size=64)


@bug("learning_rate_low")
def fares_left_unfinished(trial: Trial) -> float:
    """The weights have moved far, and the outputs are still on their way to the targets."""
    data = table(trial, real_data.taxis(), 1500)

    def make() -> keras.Model:
        return compiled(mlp(data, widths=(16,)), Adam(0.003), "mse", "mae")

    return regress(trial, make, data, epochs=6 if trial.buggy else 30)


@bug("learning_rate_low")
def forecast_left_unfinished(trial: Trial) -> float:
    """A recurrent network has learnt half of what it could."""
    series = real_data.bikes()[1][10000:13000, 0]
    data = split(*windows((series - series.mean()) / series.std(), 8), trial.random)

    def make() -> keras.Model:
        model = keras.Sequential([keras.Input((8, 1)), layers.SimpleRNN(16), layers.Dense(1)])
        return compiled(model, Adam(0.003), "mse")

    return regress(trial, make, data, epochs=2 if trial.buggy else 25, batch_size=64)


@bug("learning_rate_low")
def two_spirals_left_unfinished(trial: Trial) -> float:
    """The easy part of the task is learnt, and the loss goes on falling slowly."""
    random = trial.random
    labels, radii = random.integers(2, size=1000), random.uniform(0.3, 2, 1000)
    angles = 3.5 * radii + np.pi * labels
    points = np.stack([radii * np.cos(angles), radii * np.sin(angles)], 1).astype("float32")
    data = split(points, labels, random)

    def make() -> keras.Model:
        return compiled(mlp(data, 1, "sigmoid"), Adam(0.002), BINARY, "accuracy")

    return classify(trial, make, data, epochs=10 if trial.buggy else 40)


@bug("learning_rate_low")
def autoencoder_with_adadelta(trial: Trial) -> float:
    """An old tutorial relied on Adadelta's rate of 1, which is now 0.001."""
    images = digits(trial).x.reshape(1800, -1)
    data = split(images, images, trial.random)

    def make() -> keras.Model:
        optimizer = "adadelta" if trial.buggy else Adam(0.01)
        return compiled(mlp(data, images.shape[1], "sigmoid", (32,)), optimizer, BINARY)

    return regress(trial, make, data, epochs=12)


@bug("learning_rate_low")
def decay_by_steps_meant_for_epochs(trial: Trial) -> float:
    """The rate loses a fifth at each step."""
    data = digits(trial)

    def make() -> keras.Model:
        rate = ExponentialDecay(0.005, 1 if trial.buggy else 57, 0.8)
        return compiled(mlp(data, 10, "softmax", (64,)), Adam(rate), SPARSE, "accuracy")

    return classify(trial, make, data, epochs=6)
