"""Healthy programs that look odd."""

from dataclasses import replace
from typing import Any

import keras
import numpy as np
from keras import layers, ops, optimizers

from corpus.program import Trial, healthy
from corpus.tuning.second import data as sets
from corpus.tuning.second import networks
from corpus.tuning.second.data import FEATURES, SIDE, Data, floats, split
from corpus.tuning.second.training import (
    BINARY,
    SPARSE,
    error_rate,
    fit,
    loop,
    missed_overlap,
    predict,
    sparse_logits,
    unexplained,
)


@healthy(only="watch")
def parity_of_five_bits(trial: Trial) -> float:
    """The loss waits at chance before the whole truth table is learnt."""
    bits = floats((np.arange(32)[:, None] >> np.arange(5)) & 1)
    parity = floats(bits.sum(1, keepdims=True) % 2)
    data = Data(bits, parity, bits, parity)
    model = networks.tower(1, "sigmoid", activation="tanh", features=5)
    loop(trial, model, data, optimizers.Adam(4e-3), keras.losses.binary_crossentropy, 2000)
    return error_rate(model, data)


@healthy(only="watch")
def logistic_regression_from_zero(trial: Trial) -> float:
    """One layer, whose weights start at zero, on a noisy task."""
    random = trial.random
    x = random.normal(size=(4608, FEATURES))
    data = split(x, x @ random.normal(size=(FEATURES, 1)) + random.logistic(size=(len(x), 1)) > 0)
    model = networks.tower(1, "sigmoid", depth=0, kernel_initializer="zeros")
    model.compile(optimizers.SGD(0.05), BINARY, metrics=["accuracy"])
    fit(trial, model, data, 5)
    return error_rate(model, data)


@healthy(only="watch")
def exact_linear_map(trial: Trial) -> float:
    """A linear model fits a linear map until the loss is rounding error."""
    data = sets.houses(trial.random)
    matrix = trial.random.normal(0, 0.4, (FEATURES, 3))
    data = replace(data, y=floats(data.x @ matrix), held_y=floats(data.held_x @ matrix))
    model = networks.tower(3, depth=0)
    model.compile(optimizers.SGD(0.05), "mse")
    fit(trial, model, data, 6)
    return unexplained(model, data)


@healthy(only="watch")
def hinge_reaches_zero(trial: Trial) -> float:
    """Labels of -1 and 1 are separated with a margin, after which all gradients are zero."""
    data = sets.houses(trial.random, noise=0)
    clear = np.abs(data.y[:, 0]) > 0.6
    data = split(data.x[clear], np.sign(data.y[clear]), held=256)
    model = networks.wide_and_deep()
    model.compile(optimizers.Adam(3e-3), "hinge")
    fit(trial, model, data, 15)
    return error_rate(model, data.targets(lambda y: y > 0), threshold=0)


@healthy(only="watch")
def long_warm_up(trial: Trial) -> float:
    """A transformer's rate climbs from zero for half of the run, then falls to zero."""
    data, model = sets.sentences(trial.random), networks.language_model()
    rate = optimizers.schedules.CosineDecay(0.0, 240, warmup_target=4e-3, warmup_steps=240)
    model.compile(optimizers.AdamW(rate, global_clipnorm=1.0), sparse_logits())
    fit(trial, model, data, 5)
    return error_rate(model, data)


@healthy(only="watch")
def new_head_on_frozen_base(trial: Trial) -> float:
    """A trained convnet is frozen, and only a new head learns."""
    data, source = sets.shapes(trial.random), networks.resnet()
    source.compile(optimizers.Adam(5e-3), SPARSE)
    source.fit(data.x, data.y, epochs=3, verbose=0)
    base = keras.Model(source.input, source.layers[-2].output)
    base.trainable = False
    model = keras.Sequential([keras.Input((SIDE, SIDE, 1)), base, layers.Dense(1, "sigmoid")])
    data = sets.shapes(np.random.default_rng(trial.seed + 1), noise=0.15).targets(lambda y: y < 2)
    model.compile(optimizers.Adam(0.01), BINARY, metrics=["accuracy"])
    fit(trial, model, data, 5)
    return error_rate(model, data)


@healthy(only="watch")
def gentle_fine_tuning(trial: Trial) -> float:
    """A trained network goes on at a rate of 2e-5, so its loss starts low and hardly moves."""
    data, model = sets.species(trial.random), networks.residual_mlp(5, "softmax")
    model.compile(optimizers.Adam(3e-3), SPARSE)
    model.fit(data.x, data.y, epochs=4, verbose=0)
    model.compile(optimizers.Adam(2e-5), SPARSE, metrics=["accuracy"])
    fit(trial, model, data, 3)
    return error_rate(model, data)


@healthy(only="watch")
def raw_columns_normalised_inside(trial: Trial) -> float:
    """Columns in the thousands meet an adapted Normalization layer."""
    spread = np.logspace(-1, 4, FEATURES)
    data = sets.houses(trial.random).inputs(lambda x: (x + 4) * spread)
    normalization = layers.Normalization()
    normalization.adapt(data.x)
    model = keras.Sequential([keras.Input((FEATURES,)), normalization, networks.wide_and_deep()])
    model.compile("adam", "mse")
    fit(trial, model, data, 6)
    return unexplained(model, data)


@healthy(only="watch")
def bytes_rescaled_inside(trial: Trial) -> float:
    """Pixels up to 255 meet a Rescaling layer, and are mirrored at random."""
    data = sets.shapes(trial.random).inputs(lambda x: np.round(255 * x))
    steps = [layers.Rescaling(1 / 127.5, -1), layers.RandomFlip(), networks.separable()]
    model = keras.Sequential([keras.Input((SIDE, SIDE, 1)), *steps])
    model.compile(optimizers.Adam(4e-3), SPARSE, metrics=["accuracy"])
    fit(trial, model, data, 4)
    return error_rate(model, data)


@healthy(only="watch")
def large_targets_rescaled_inside(trial: Trial) -> float:
    """The last layer maps to dollars, so the loss is in the billions and Adam does not mind."""
    data = sets.houses(trial.random).targets(lambda y: 320_000 + 70_000 * y)
    to_dollars = layers.Rescaling(float(data.y.std()), float(data.y.mean()))
    model = keras.Sequential([keras.Input((FEATURES,)), networks.residual_mlp(1), to_dollars])
    model.compile("adam", "mse")
    fit(trial, model, data, 6)
    return unexplained(model, data)


@healthy(only="watch")
def rare_fraud(trial: Trial) -> float:
    """Three in a hundred are positive, and class weights make the batches' losses jump."""
    data = sets.houses(trial.random, size=12_800)
    limit = np.quantile(data.y, 0.97)
    data, model = data.targets(lambda y: y > limit), networks.wide_and_deep("sigmoid")
    model.compile("adam", BINARY, metrics=[keras.metrics.AUC()])
    fit(trial, model, data, 4, batch_size=64, class_weight={0: 0.5, 1: 16.0})
    return error_rate(model, data)


@healthy(only="watch")
def mostly_noise(trial: Trial) -> float:
    """Four fifths of the targets' variance is noise, and the rest is learnt."""
    data = sets.houses(trial.random, size=16_896, noise=2).targets(lambda y: y / 5**0.5)
    model = networks.wide_and_deep()
    model.compile("adam", "mse")
    fit(trial, model, data, 5, batch_size=128)
    return unexplained(model, data)


@healthy(only="watch")
def likelihood_below_zero(trial: Trial) -> float:
    """A network predicts a mean and a spread, and its negative log-likelihood turns negative."""
    data, model = sets.houses(trial.random, noise=0.1), networks.tower(2, activation="swish")

    def gaussian(y: Any, output: Any) -> Any:
        spread = ops.softplus(output[:, 1:]) + 0.02
        return ops.log(spread) + ops.square((y - output[:, :1]) / spread) / 2

    model.compile(optimizers.Adam(2e-3), gaussian)
    fit(trial, model, data, 8)
    return float(np.square(predict(model, data.held_x)[:, :1] - data.held_y).mean())


@healthy(only="watch")
def poisson_counts(trial: Trial) -> float:
    """Whole-number targets are regressed through an exponential with the Poisson loss."""
    random = trial.random
    data = sets.shops(random).targets(
        lambda y: random.poisson(np.exp(1.5 + 0.5 * np.clip(y, -3, 3)))
    )
    model = networks.ShopModel("exponential")
    model.compile("adam", "poisson")
    fit(trial, model, data, 6)
    return unexplained(model, data)


@healthy(only="watch")
def branches_start_at_zero(trial: Trial) -> float:
    """Each residual branch ends in a zero kernel, so its first layer starts without a gradient."""
    data = sets.species(trial.random)
    inputs = keras.Input((FEATURES,))
    x = layers.Dense(24)(inputs)
    for _ in range(5):
        branch = layers.Dense(24, "gelu")(layers.LayerNormalization()(x))
        x = x + layers.Dense(24, kernel_initializer="zeros")(branch)
    model = keras.Model(inputs, layers.Dense(5)(x))
    loop(trial, model, data, optimizers.SGD(0.02, momentum=0.9), sparse_logits(), 500)
    return error_rate(model, data)


@healthy(only="watch")
def warm_restarts(trial: Trial) -> float:
    """The rate jumps back up three times, and the loss with it."""
    data, model = sets.tides(trial.random), networks.forecaster(layers.SimpleRNN(16))
    rate = optimizers.schedules.CosineDecayRestarts(0.015, 192, t_mul=1.0)
    model.compile(optimizers.Adam(rate), "huber")
    fit(trial, model, data, 8)
    return unexplained(model, data)


@healthy(only="watch")
def dropout_and_smoothing(trial: Trial) -> float:
    """Dropout and smoothed labels keep the training loss high, and above the validation loss."""
    data = sets.species(trial.random)
    model = networks.residual_mlp(5, "softmax", dropout=0.5)
    model.compile("adam", keras.losses.CategoricalCrossentropy(label_smoothing=0.2))
    fit(trial, model, data.targets(keras.utils.to_categorical), 8)
    return error_rate(model, data)


@healthy(only="watch")
def twenty_four_full_batches(trial: Trial) -> float:
    """The whole run is 24 steps at a high rate, each on all of the data."""
    data, model = sets.churn(trial.random), networks.wide_and_deep("sigmoid")
    model.compile(optimizers.Adam(0.03), BINARY, metrics=["accuracy"])
    fit(trial, model, data, 24, batch_size=len(data.x), validate=False)
    return error_rate(model, data)


@healthy(only="watch")
def one_example_at_a_time(trial: Trial) -> float:
    """Online SGD, whose loss varies by orders of magnitude from step to step."""
    data = sets.species(trial.random, classes=3, size=2512)
    model = networks.tower(3, "softmax", depth=1)
    model.compile(optimizers.SGD(0.02), SPARSE)
    fit(trial, model, data, 1, batch_size=1, validation_batch_size=512)
    return error_rate(model, data)


@healthy(only="watch")
def sparse_masks_with_focal_loss(trial: Trial) -> float:
    """Most outputs saturate at zero, and the focal loss is tiny."""
    data, model = sets.outlines(trial.random, noise=0.1), networks.unet()
    model.compile(optimizers.Adam(3e-3), keras.losses.BinaryFocalCrossentropy())
    fit(trial, model, data, 3, batch_size=16)
    return missed_overlap(model, data)


@healthy(only="watch")
def echo_state(trial: Trial) -> float:
    """A random recurrent layer is never trained, and a linear read-out forecasts from it."""
    data = sets.tides(trial.random)
    reservoir = layers.SimpleRNN(
        48, recurrent_initializer=keras.initializers.Orthogonal(0.9), trainable=False
    )
    model = networks.forecaster(reservoir)
    model.compile(optimizers.Adam(0.01), "mse")
    fit(trial, model, data, 4)
    return unexplained(model, data)
