"""Bugs in networks for images."""

from dataclasses import replace
from typing import Any

import keras
import numpy as np
from keras import layers, ops, optimizers

from corpus.program import Trial, bug
from corpus.tuning.second.data import SIDE, outlines, shapes
from corpus.tuning.second.networks import resnet, separable, unet, vision_transformer
from corpus.tuning.second.training import (
    BINARY,
    SPARSE,
    error_rate,
    fit,
    missed_overlap,
    sparse_logits,
)


@bug("final_activation", only="watch")
def relu_instead_of_softmax(trial: Trial) -> float:
    """The classifier's last layer has the same ReLU as the layers above it."""
    data, model = shapes(trial.random), separable("relu" if trial.buggy else "softmax")
    model.compile(optimizers.Adam(5e-3), SPARSE, metrics=["accuracy"])
    fit(trial, model, data, 5)
    return error_rate(model, data)


@bug("loss_function", only="watch")
def dice_maximised_wrongly(trial: Trial) -> float:
    """The Dice coefficient itself is minimised, where one minus it was meant."""
    data, model = outlines(trial.random), unet()

    def dice_loss(true: Any, found: Any) -> Any:
        dice = (2 * ops.sum(true * found) + 1) / (ops.sum(true) + ops.sum(found) + 1)
        return dice if trial.buggy else 1 - dice

    model.compile(optimizers.Adam(2e-3), dice_loss)
    fit(trial, model, data, 4, batch_size=16)
    return missed_overlap(model, data)


@bug("input_scale", only="watch")
def bytes_as_pixels(trial: Trial) -> float:
    """Pixels from 0 to 255 go into a convnet without normalisation."""
    data, model = shapes(trial.random), separable()
    if trial.buggy:
        data = data.inputs(lambda x: np.round(255 * x))
    model.compile(optimizers.SGD(0.03, momentum=0.9), SPARSE, metrics=["accuracy"])
    fit(trial, model, data, 10)
    return error_rate(model, data)


@bug("input_scale", only="watch")
def rescaled_twice(trial: Trial) -> float:
    """Images that were already in [0, 1] are divided by 255 again."""
    data, model = outlines(trial.random), unet()
    if trial.buggy:
        data = data.inputs(lambda x: x / 255)
    model.compile(optimizers.Adam(2e-3), BINARY)
    fit(trial, model, data, 4, batch_size=16, validate=False)
    return missed_overlap(model, data)


@bug("labels", only="watch")
def masks_of_255(trial: Trial) -> float:
    """The masks are 0 and 255, as they were in their files."""
    data, model = outlines(trial.random), unet()
    if trial.buggy:
        data = data.targets(lambda y: 255 * y)
    model.compile(optimizers.Adam(2e-3), BINARY, metrics=["accuracy"])
    fit(trial, model, data, 4, batch_size=16)
    return missed_overlap(model, data)


@bug("labels", only="watch")
def images_shuffled_alone(trial: Trial) -> float:
    """The training images are shuffled, and their labels are not."""
    data, model = shapes(trial.random), resnet()
    if trial.buggy:
        data = replace(data, x=trial.random.permutation(data.x))
    model.compile(optimizers.Adam(3e-3), SPARSE, metrics=["accuracy"])
    fit(trial, model, data, 5)
    return error_rate(model, data)


@bug("learning_rate_high", only="watch")
def transformer_at_a_tenth(trial: Trial) -> float:
    """A vision transformer trains with Adam at 0.1."""
    data, model = shapes(trial.random), vision_transformer()
    model.compile(optimizers.Adam(0.1 if trial.buggy else 2e-3), sparse_logits())
    fit(trial, model, data, 10)
    return error_rate(model, data)


@bug("initialization", only="watch")
def unit_normal_kernels(trial: Trial) -> float:
    """Every kernel of a U-Net is drawn with a standard deviation of 1."""
    data = outlines(trial.random)
    normal = keras.initializers.RandomNormal(stddev=1.0, seed=keras.random.SeedGenerator(1))
    model = unet(kernel_initializer=normal if trial.buggy else "he_normal")
    model.compile(optimizers.Adam(2e-3), BINARY)
    fit(trial, model, data, 4, batch_size=16)
    return missed_overlap(model, data)


@bug("preprocessing_mismatch", only="watch")
def only_training_is_standardised(trial: Trial) -> float:
    """The training images are standardised, and the validation images stay in [0, 1]."""
    raw, model = shapes(trial.random), resnet()
    data = raw.inputs(lambda x: (x - raw.x.mean()) / raw.x.std())
    if trial.buggy:
        data = replace(data, held_x=raw.held_x)
    model.compile(optimizers.Adam(3e-3), SPARSE, metrics=["accuracy"])
    fit(trial, model, data, 5)
    return error_rate(model, data)


@bug("normalization_statistics", only="watch")
def statistics_lag_behind(trial: Trial) -> float:
    """Batch norm has the momentum 0.9997 of an ImageNet recipe, in a run of 320 steps."""
    data, model = shapes(trial.random), resnet(momentum=0.9997 if trial.buggy else 0.9)
    model.compile(optimizers.SGD(0.03, momentum=0.9), SPARSE, metrics=["accuracy"])
    fit(trial, model, data, 5)
    return error_rate(model, data)


@bug("disconnected", only="watch")
def features_behind_stop_gradient(trial: Trial) -> float:
    """A stop_gradient from a linear probe stays in, though the convolutions are untrained."""
    data = shapes(trial.random)
    inputs = keras.Input((SIDE, SIDE, 1))
    x = layers.Conv2D(8, 3, activation="relu")(inputs)
    x = layers.GlobalMaxPooling2D()(layers.SeparableConv2D(16, 3, activation="relu")(x))
    if trial.buggy:
        x = layers.Lambda(ops.stop_gradient)(x)
    model = keras.Model(inputs, layers.Dense(4, "softmax")(layers.Dense(16, "relu")(x)))
    model.compile(optimizers.Adam(4e-3), SPARSE, metrics=["accuracy"])
    fit(trial, model, data, 5, validate=False)
    return error_rate(model, data)
