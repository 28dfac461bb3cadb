"""Bugs in the rate, the length of training and the regularization."""

import keras
from keras import layers
from keras.optimizers import SGD, Adam, RMSprop

from corpus import real_data
from corpus.errors import error_rate, unexplained
from corpus.program import Trial, bug
from corpus.scoring import generated
from corpus.scoring.common import (
    SPARSE,
    compiled,
    convolutions,
    cosine,
    dense,
    fit,
    hourly_rentals,
    regression,
    stack,
    unit_range,
    windows,
)
from corpus.splits import split


@bug("learning_rate_high")
def adam_at_a_tenth(trial: Trial) -> float:
    """A convolutional network gets a rate that would suit plain SGD."""
    data = split(*real_data.faces(20, 16), trial.random).with_inputs(unit_range).standardized()

    def make() -> keras.Model:
        model = stack(data, *convolutions(12), *dense(48), layers.Dense(20, "softmax"))
        return compiled(model, Adam(0.1 if trial.buggy else 0.002), SPARSE, metrics=["accuracy"])

    return error_rate(fit(trial, make, data, epochs=18, batch_size=16), data.y_test)


@bug("learning_rate_high")
def sgd_overshoots(trial: Trial) -> float:
    """A regression is trained at 0.3 with momentum."""
    data = regression(trial, real_data.mpg())

    def make() -> keras.Model:
        model = stack(data, *dense(64, 32), layers.Dense(1))
        return compiled(model, SGD(0.3 if trial.buggy else 0.01, 0.9), "mse")

    return unexplained(fit(trial, make, data, epochs=15), data.y_test)


@bug("learning_rate_high")
def recurrent_network_at_five_hundredths(trial: Trial) -> float:
    """RMSprop's steps are too large for a simple recurrent layer."""
    data = split(*windows(hourly_rentals()[8000:11000], 8), trial.random)

    def make() -> keras.Model:
        model = stack(data, layers.SimpleRNN(32, unroll=True), layers.Dense(1))
        return compiled(model, RMSprop(0.05 if trial.buggy else 0.002), "mse")

    return unexplained(fit(trial, make, data, epochs=15), data.y_test)


@bug("learning_rate_high")
def batch_of_one(trial: Trial) -> float:
    """The rate suits batches of 32, and each step sees one example."""
    data = regression(trial, real_data.mpg())

    def make() -> keras.Model:
        return compiled(stack(data, *dense(24), layers.Dense(1)), SGD(0.01, 0.9), "mse")

    return unexplained(
        fit(trial, make, data, epochs=12, batch_size=1 if trial.buggy else 32), data.y_test
    )


@bug("learning_rate_low")
def rate_for_fine_tuning(trial: Trial) -> float:
    """A network is trained from scratch at 1e-5."""
    data = split(*generated.engine_noise(trial.random), trial.random)

    def make() -> keras.Model:
        body = [layers.Conv1D(16, 7, activation="relu"), layers.GlobalMaxPooling1D(), *dense(16)]
        model = stack(data, *body, layers.Dense(3, "softmax"))
        return compiled(model, Adam(1e-5 if trial.buggy else 0.008), SPARSE, metrics=["accuracy"])

    return error_rate(fit(trial, make, data, epochs=15), data.y_test)


@bug("learning_rate_low")
def low_rate_with_a_small_head(trial: Trial) -> float:
    """The last kernel starts near zero, and the rate is a hundredth of a good one."""
    data = regression(trial, real_data.ames())

    def make() -> keras.Model:
        head = layers.Dense(1, kernel_initializer=keras.initializers.RandomNormal(stddev=1e-4))
        return compiled(
            stack(data, *dense(24, 24), head), Adam(2e-5 if trial.buggy else 2e-3), "mse"
        )

    return unexplained(fit(trial, make, data, epochs=20), data.y_test)


@bug("learning_rate_low")
def decay_by_step_not_epoch(trial: Trial) -> float:
    """The rate should fall by a tenth in each epoch, and does so at each step."""
    data = split(*generated.spirals(trial.random), trial.random)

    def make() -> keras.Model:
        rate = keras.optimizers.schedules.ExponentialDecay(0.01, 1 if trial.buggy else 29, 0.9)
        return compiled(stack(data, *dense(32, 32), layers.Dense(3, "softmax")), Adam(rate), SPARSE)

    return error_rate(fit(trial, make, data, epochs=14), data.y_test)


@bug("learning_rate_low")
def three_epochs(trial: Trial) -> float:
    """Training stops while the loss still falls steadily."""
    data = regression(trial, real_data.bikes(), 6000)

    def make() -> keras.Model:
        return compiled(stack(data, *dense(48, 48), layers.Dense(1)), "adam", "mse")

    return unexplained(
        fit(trial, make, data, epochs=3 if trial.buggy else 22, batch_size=128), data.y_test
    )


@bug("learning_rate_low")
def schedule_runs_below_zero(trial: Trial) -> float:
    """A linear decay is written for fewer steps than the run has, so the rate turns negative."""
    data = split(*generated.clusters(trial.random, classes=6), trial.random)

    class LinearDecay(keras.optimizers.schedules.LearningRateSchedule):
        def __call__(self, step: int) -> float:
            return 0.005 * (1 - keras.ops.cast(step, "float32") / (200 if trial.buggy else 380))

    def make() -> keras.Model:
        return compiled(
            stack(data, *dense(32), layers.Dense(6, "softmax")), Adam(LinearDecay()), SPARSE
        )

    return error_rate(fit(trial, make, data, epochs=10), data.y_test)


@bug("regularization")
def dropout_as_share_to_keep(trial: Trial) -> float:
    """TensorFlow 1's `keep_prob=0.9` has become `Dropout(0.9)`."""
    data = split(*generated.clusters(trial.random), trial.random)

    def make() -> keras.Model:
        body = []
        for hidden in dense(48, 48):
            body += [hidden, layers.Dropout(0.9 if trial.buggy else 0.1)]
        return compiled(stack(data, *body, layers.Dense(10, "softmax")), Adam(0.005), SPARSE)

    return error_rate(fit(trial, make, data, epochs=15), data.y_test)


@bug("regularization")
def heavy_l2_penalty(trial: Trial) -> float:
    """Every kernel has a penalty of 0.1."""
    data = regression(trial, real_data.bikes(), 4000)

    def make() -> keras.Model:
        penalty = keras.regularizers.L2(0.1 if trial.buggy else 1e-4)
        model = stack(
            data,
            *dense(32, 32, kernel_regularizer=penalty),
            layers.Dense(1, kernel_regularizer=penalty),
        )
        return compiled(model, Adam(0.004), "mse", metrics=["mae"])

    return unexplained(fit(trial, make, data, epochs=12, batch_size=64), data.y_test)


@bug("regularization")
def wide_network_on_few_rows(trial: Trial) -> float:
    """Without a penalty, the network learns the noise of 240 rows by heart."""
    random = trial.random
    x = random.normal(size=(1200, 150)).astype("float32")
    y = x[:, :3].sum(1, keepdims=True) / 2 + random.normal(0, 0.5, (1200, 1)).astype("float32")

    def make() -> keras.Model:
        penalty = None if trial.buggy else keras.regularizers.L1(0.025)
        hidden = dense(64, kernel_regularizer=penalty)
        model = keras.Sequential(
            [keras.Input((150,)), *hidden, layers.Dense(1, kernel_regularizer=penalty)]
        )
        return compiled(model, Adam(cosine(0.01, 450)), "mse")

    validation = x[240:600], y[240:600]
    outputs = trial.fit(
        make, x[:240], y[:240], x[600:], epochs=30, batch_size=16, validation_data=validation
    )
    return unexplained(outputs, y[600:])
