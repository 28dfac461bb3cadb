"""Healthy programs on images and point clouds."""

import keras
import numpy as np
from keras import layers, ops
from keras.optimizers import SGD, Adam, AdamW, RMSprop

from corpus import real_data
from corpus.errors import error_rate, unexplained
from corpus.program import Trial, healthy
from corpus.scoring import generated
from corpus.scoring.common import (
    BINARY,
    SPARSE,
    Positions,
    compiled,
    contrastive_loss,
    convolutions,
    cosine,
    dense,
    face_pairs,
    fit,
    fit_columns,
    one_hot,
    stack,
    transformer_block,
    unit_range,
)
from corpus.splits import split


@healthy()
def simple_convnet(trial: Trial) -> float:
    """Two convolutions and dropout tell three alphabets apart, from one-hot labels."""
    images, alphabets = real_data.alphabets(3, 16)
    data = split(images, one_hot(alphabets, 3), trial.random)

    def make() -> keras.Model:
        body = [layers.Rescaling(1 / 255), *convolutions(8, 16), layers.Dropout(0.4)]
        model = stack(data, *body, layers.Dense(3, "softmax"))
        return compiled(
            model, Adam(cosine(0.01, 400)), "categorical_crossentropy", metrics=["accuracy"]
        )

    return error_rate(fit(trial, make, data, epochs=14), data.y_test.argmax(1))


@healthy()
def augmented_characters(trial: Trial) -> float:
    """Random shifts make up for having 12 drawings of each character."""
    data = split(*real_data.characters(10, 16), trial.random).with_inputs(unit_range)

    def make() -> keras.Model:
        shift = layers.RandomTranslation(0.1, 0.1, fill_mode="constant")
        model = stack(data, shift, *convolutions(16, 24), layers.Dropout(0.5), layers.Dense(10))
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        return compiled(model, Adam(cosine(0.008, 450)), loss)

    return error_rate(fit(trial, make, data, epochs=30, batch_size=8), data.y_test)


@healthy()
def small_xception(trial: Trial) -> float:
    """A separable convolution with batch norm and a shortcut tells two alphabets apart."""
    data = split(*real_data.alphabets(2, 16), trial.random)

    def make() -> keras.Model:
        images = keras.Input((16, 16, 1))
        x = layers.Conv2D(16, 3, strides=2, use_bias=False)(layers.Rescaling(1 / 255)(images))
        x = layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x))
        branch = layers.SeparableConv2D(16, 3, padding="same", use_bias=False)(x)
        x = layers.ReLU()(x + layers.BatchNormalization(momentum=0.9)(branch))
        x = layers.Dropout(0.25)(layers.GlobalAveragePooling2D()(x))
        model = keras.Model(images, layers.Dense(1, "sigmoid")(x))
        return compiled(model, Adam(cosine(0.02, 300)), BINARY, metrics=["accuracy"])

    return error_rate(fit(trial, make, data, epochs=16), data.y_test)


@healthy()
def vision_transformer(trial: Trial) -> float:
    """One transformer block on nine overlapping patches, with AdamW and a warm-up."""
    data = split(*generated.shapes(trial.random, 3000), trial.random)

    def make() -> keras.Model:
        images = keras.Input((16, 16, 1))
        patches = layers.Conv2D(24, 8, strides=4)(layers.Rescaling(4, -1.4)(images))
        x = transformer_block(Positions()(layers.Reshape((9, 24))(patches)))
        model = keras.Model(images, layers.Dense(4)(layers.GlobalAveragePooling1D()(x)))
        rate = keras.optimizers.schedules.CosineDecay(0.0, 192, warmup_target=0.01, warmup_steps=40)
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        return compiled(model, AdamW(rate, weight_decay=1e-4), loss)

    return error_rate(fit(trial, make, data, epochs=8, batch_size=64), data.y_test)


@healthy()
def smoothed_labels(trial: Trial) -> float:
    """A dense network on 40 people's faces, with label smoothing and momentum."""
    images, people = real_data.faces(40, 16)
    data = split(unit_range(images), one_hot(people, 40), trial.random).standardized()

    def make() -> keras.Model:
        body = [layers.Flatten(), layers.Dense(96, "gelu"), layers.Dropout(0.2)]
        loss = keras.losses.CategoricalCrossentropy(label_smoothing=0.1)
        return compiled(stack(data, *body, layers.Dense(40, "softmax")), SGD(0.03, 0.9), loss)

    return error_rate(fit(trial, make, data, epochs=25), data.y_test.argmax(1))


@healthy()
def unet_segmentation(trial: Trial) -> float:
    """A U-Net of one level gives each pixel a class."""
    drawn = generated.scenes(trial.random, 500)
    data = split(drawn["images"], drawn["masks"], trial.random)

    def make() -> keras.Model:
        images = keras.Input((16, 16, 1))
        fine = layers.Conv2D(8, 3, padding="same", activation="relu")(images)
        coarse = layers.Conv2D(8, 3, padding="same", activation="relu")(layers.MaxPooling2D()(fine))
        x = layers.Concatenate()([fine, layers.UpSampling2D()(coarse)])
        model = keras.Model(images, layers.Conv2D(2, 1, activation="softmax")(x))
        return compiled(model, Adam(0.01), SPARSE)

    return error_rate(fit(trial, make, data, epochs=8, batch_size=8), data.y_test)


@healthy()
def super_resolution(trial: Trial) -> float:
    """A sub-pixel convolution doubles the size of grey photos of rooms."""
    photos = unit_range(real_data.room_depths(16, 24)[0]).mean(-1, keepdims=True)
    data = split(photos.reshape(-1, 8, 2, 12, 2, 1).mean((2, 4)), photos, trial.random)

    def make() -> keras.Model:
        arguments = {"padding": "same", "kernel_initializer": "orthogonal"}
        body = [
            layers.Conv2D(16, 3, activation="relu", **arguments),
            layers.Conv2D(4, 3, **arguments),
        ]
        shuffle = [layers.Reshape((8, 12, 2, 2)), layers.Permute((1, 3, 2, 4))]
        return compiled(
            stack(data, *body, *shuffle, layers.Reshape((16, 24, 1))), Adam(0.005), "mse"
        )

    return unexplained(fit(trial, make, data, epochs=20, batch_size=8), data.y_test)


@healthy()
def siamese_faces(trial: Trial) -> float:
    """One tower serves both portraits of a pair, under a contrastive loss."""
    data = face_pairs(trial, 1200)

    def make() -> keras.Model:
        tower = keras.Sequential([layers.Dropout(0.1), *dense(48), layers.Dense(12, "tanh")])
        left, right = keras.Input((144,)), keras.Input((144,))
        squares = ops.sum((tower(left) - tower(right)) ** 2, axis=1, keepdims=True)
        model = keras.Model([left, right], ops.sqrt(ops.maximum(squares, 1e-7)))
        return compiled(model, RMSprop(cosine(0.002, 760)), contrastive_loss)

    return error_rate(1 - fit_columns(trial, make, data, epochs=20), data.y_test)


@healthy()
def kind_and_box(trial: Trial) -> float:
    """Two heads with weighted losses give an object's class and its place."""
    drawn = generated.scenes(trial.random, 1500)
    images = drawn["images"]

    def make() -> keras.Model:
        inputs = keras.Input((16, 16, 1))
        x = keras.Sequential([*convolutions(8, 16), *dense(48)])(inputs)
        heads = {"kinds": layers.Dense(4, "softmax")(x), "boxes": layers.Dense(3, "sigmoid")(x)}
        losses, weights = {"kinds": SPARSE, "boxes": "mse"}, {"kinds": 1.0, "boxes": 20.0}
        return compiled(
            keras.Model(inputs, heads), Adam(cosine(0.012, 480)), losses, loss_weights=weights
        )

    targets = {name: drawn[name][:1200] for name in ("kinds", "boxes")}
    outputs = trial.fit(
        make, images[:1200], targets, images[1200:], epochs=16, validation_split=0.2
    )
    box_error = unexplained(outputs["boxes"], drawn["boxes"][1200:])
    return (error_rate(outputs["kinds"], drawn["kinds"][1200:]) + box_error) / 2


@healthy()
def point_net(trial: Trial) -> float:
    """Shared dense layers and a maximum tell spheres, cubes and cylinders apart."""
    random = trial.random
    kinds, points = random.integers(3, size=1200), random.normal(size=(1200, 24, 3))
    cylinder = np.maximum(np.linalg.norm(points[..., :2], axis=-1), abs(points[..., 2]))
    radii = np.stack([np.linalg.norm(points, axis=-1), abs(points).max(-1), cylinder])
    clouds = points / radii[kinds, np.arange(1200), :, None] + random.normal(0, 0.04, points.shape)
    data = split(clouds.astype("float32"), kinds, random)

    def make() -> keras.Model:
        shared = [layers.Conv1D(32, 1), layers.BatchNormalization(momentum=0.8), layers.ReLU()]
        head = [layers.GlobalMaxPooling1D(), *dense(32), layers.Dense(3, "softmax")]
        return compiled(stack(data, *shared, *head), Adam(cosine(0.01, 345)), SPARSE)

    return error_rate(fit(trial, make, data, epochs=15), data.y_test)
