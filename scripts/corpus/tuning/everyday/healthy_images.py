"""Healthy programs on images."""

from dataclasses import replace

import keras
import numpy as np
from keras import layers
from keras.optimizers import SGD, Adam, AdamW
from keras.optimizers.schedules import CosineDecay

from corpus import real_data
from corpus.errors import error_rate
from corpus.program import Trial, healthy
from corpus.splits import Array, split
from corpus.tuning.everyday.common import (
    BINARY,
    CATEGORICAL,
    SIDE,
    SPARSE,
    Positions,
    classify,
    compiled,
    convnet,
    digits,
    faces,
    fit,
    mlp,
    one_hot,
    regress,
    transformer_block,
)


def unet(classes: int) -> keras.Model:
    """For photos of 12 by 16 pixels, as bytes."""
    inputs = keras.Input((12, 16, 3))
    fine = layers.Conv2D(8, 3, padding="same", activation="relu")(layers.Rescaling(1 / 255)(inputs))
    x = layers.Conv2D(16, 3, 2, "same", activation="relu")(fine)
    x = layers.Conv2D(16, 3, padding="same", activation="relu")(x)
    x = layers.concatenate([layers.Conv2DTranspose(8, 2, 2, activation="relu")(x), fine])
    return keras.Model(inputs, layers.Conv2D(classes, 3, padding="same", activation="softmax")(x))


@healthy()
def simple_convnet(trial: Trial) -> float:
    """Dropout keeps the training loss above the validation loss."""
    data = digits(trial).with_targets(one_hot)

    def make() -> keras.Model:
        return compiled(convnet(dropout=0.5), Adam(0.01), CATEGORICAL, "accuracy")

    return classify(
        trial, make, data, epochs=10, batch_size=64, validate=False, validation_split=0.1
    )


@healthy()
def beginners_quickstart(trial: Trial) -> float:
    """TensorFlow's first tutorial: one hidden layer, logits and no validation."""
    data = digits(trial)

    def make() -> keras.Model:
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        return compiled(mlp(data, 10, None, (128,), dropout=0.2), Adam(0.003), loss, "accuracy")

    return classify(trial, make, data, epochs=8, validate=False)


@healthy()
def smoothed_labels(trial: Trial) -> float:
    """Smoothing by 0.3 puts a floor of 1.3 under the loss."""
    data = digits(trial).with_targets(one_hot)

    def make() -> keras.Model:
        loss = keras.losses.CategoricalCrossentropy(label_smoothing=0.3)
        return compiled(mlp(data, 10, "softmax", (128,)), Adam(0.003), loss, "accuracy")

    return classify(trial, make, data, epochs=8)


@healthy()
def mixup(trial: Trial) -> float:
    """Training sees blends of two images and their labels, and validation plain ones."""
    data, random = digits(trial).with_targets(one_hot), trial.random
    first, second = random.integers(len(data.x), size=(2, 6000))
    shares = random.beta(1, 1, len(first)).astype("float32")

    def blend(values: Array) -> Array:
        return np.asarray((values[first].T * shares + values[second].T * (1 - shares)).T)

    def make() -> keras.Model:
        return compiled(convnet(), Adam(0.01), CATEGORICAL, "accuracy")

    data = replace(data, x=blend(data.x), y=blend(data.y))
    return classify(trial, make, data, epochs=3, batch_size=64)


@healthy()
def distillation(trial: Trial) -> float:
    """The student learns a teacher's probabilities, which a high temperature has made flat."""
    data = digits(trial)
    means = np.stack([data.x[data.y == label].mean(0) for label in range(10)])

    def teacher(images: Array) -> Array:
        odds = np.exp(-((images[:, None] - means) ** 2).sum((2, 3, 4)) / 4)
        return np.asarray(odds / odds.sum(1, keepdims=True))

    def make() -> keras.Model:
        return compiled(mlp(data, 10, "softmax", (32,)), Adam(0.003), CATEGORICAL)

    taught = replace(data, y=teacher(data.x), y_validation=teacher(data.x_validation))
    return classify(trial, make, taught, epochs=6)


@healthy()
def vision_transformer(trial: Trial) -> float:
    """AdamW with a warm-up and a cosine."""

    def make() -> keras.Model:
        inputs = keras.Input((SIDE, SIDE, 1))
        patches = layers.Reshape((9, 24))(layers.Conv2D(24, 6, 4)(inputs))
        x = layers.LayerNormalization()(transformer_block(Positions()(patches)))
        model = keras.Model(inputs, layers.Dense(10)(layers.Dropout(0.2)(layers.Flatten()(x))))
        rate = CosineDecay(0.0, 200, warmup_target=0.01, warmup_steps=30)
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        return compiled(model, AdamW(rate, weight_decay=1e-4), loss, "accuracy")

    return classify(trial, make, digits(trial), epochs=8, batch_size=64)


@healthy()
def residual_network(trial: Trial) -> float:
    """Batch norm and SGD with momentum at 0.1, which decays along a cosine."""

    def make() -> keras.Model:
        inputs = keras.Input((SIDE, SIDE, 1))
        stem = layers.Conv2D(16, 4, 2, use_bias=False)(inputs)
        stem = layers.ReLU()(layers.BatchNormalization(momentum=0.9)(stem))
        x = layers.BatchNormalization(momentum=0.9)(layers.Conv2D(16, 3, padding="same")(stem))
        x = layers.Flatten()(layers.AveragePooling2D(2)(layers.ReLU()(stem + x)))
        model = keras.Model(inputs, layers.Dense(10, "softmax")(x))
        return compiled(model, SGD(CosineDecay(0.1, 285), momentum=0.9), SPARSE, "accuracy")

    return classify(trial, make, digits(trial), epochs=5)


@healthy()
def nested_models(trial: Trial) -> float:
    """The last softmax lies inside a model inside a model, on a task that is far from solved."""
    images, alphabets = real_data.alphabets(4, SIDE)
    data = split(images / np.float32(128), alphabets, trial.random)

    def make() -> keras.Model:
        inputs = keras.Input((SIDE, SIDE, 1))
        body = keras.Sequential(convnet().layers[:-1], name="body")
        head = keras.Sequential([layers.Dense(4), layers.Activation("softmax")], name="head")
        return compiled(keras.Model(inputs, head(body(inputs))), Adam(0.005), SPARSE, "accuracy")

    return classify(trial, make, data, epochs=8)


@healthy()
def faint_gratings(trial: Trial) -> float:
    """The phase is random, so no linear model can tell the direction. The noise is strong."""
    random = trial.random
    labels = random.integers(4, size=4000)
    angles, (rows, columns) = labels[:, None, None] * np.pi / 4, np.mgrid[:SIDE, :SIDE]
    phases = random.uniform(0, 2 * np.pi, angles.shape)
    waves = np.sin(1.5 * (rows * np.sin(angles) + columns * np.cos(angles)) + phases)
    images = (0.3 * waves + random.normal(size=waves.shape))[..., None].astype("float32")

    def make() -> keras.Model:
        pooled = [layers.Conv2D(12, 5, activation="relu"), layers.GlobalAveragePooling2D()]
        model = keras.Sequential(
            [keras.Input(images.shape[1:]), *pooled, layers.Dense(4, "softmax")]
        )
        return compiled(model, Adam(0.02), SPARSE, "accuracy")

    return classify(trial, make, split(images, labels, random), epochs=5)


@healthy()
def squared_hinge(trial: Trial) -> float:
    """One against all, with targets of -1 and 1."""
    data = digits(trial).with_targets(lambda y: 2 * one_hot(y) - 1)

    def make() -> keras.Model:
        return compiled(mlp(data, 10, None, (64,)), Adam(0.005), "squared_hinge")

    return classify(trial, make, data, epochs=8)


@healthy()
def autoencoder_of_grey_pixels(trial: Trial) -> float:
    """Even a perfect copy has a binary cross-entropy close to that of the mean face."""
    images = real_data.faces(40, 16)[0].reshape(400, -1) / np.float32(255)
    data = split(images, images, trial.random)

    def make() -> keras.Model:
        return compiled(mlp(data, 256, "sigmoid", (32,), "elu"), Adam(0.003), BINARY)

    return regress(trial, make, data, epochs=60)


@healthy()
def denoising_autoencoder(trial: Trial) -> float:
    """Keras' example, with convolutions and a binary cross-entropy."""
    clean = faces(trial).x
    clean = np.concatenate([clean, clean[:, :, ::-1]])
    noisy = np.clip(clean + 0.2 * trial.random.normal(size=clean.shape), 0, 1).astype("float32")

    def make() -> keras.Model:
        down = layers.Conv2D(12, 3, 2, "same", activation="relu")
        up = layers.Conv2DTranspose(8, 3, 2, "same", activation="relu")
        last = layers.Conv2D(1, 3, padding="same", activation="sigmoid")
        model = keras.Sequential([keras.Input((16, 16, 1)), down, up, last])
        return compiled(model, Adam(0.01), BINARY)

    return regress(trial, make, split(noisy, clean, trial.random), epochs=12, batch_size=16)


@healthy()
def walls_and_floors(trial: Trial) -> float:
    """A small U-Net on a hard task, where the photos' bytes are scaled in the model."""
    photos, labels = real_data.room_labels(12, 16)
    data = split(photos, np.minimum(labels, 2), trial.random)

    def make() -> keras.Model:
        return compiled(unet(3), Adam(0.01), SPARSE, "accuracy")

    return error_rate(fit(trial, make, data, epochs=20, batch_size=16), data.y_test)
