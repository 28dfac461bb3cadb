"""The best constant and the perfect output of Keras' losses and of users' own, against NumPy."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import losses

from normscope.measuring.best_constant import BestConstant
from normscope.measuring.labelled import Head, Labelled
from normscope.measuring.loss_behaviour import Formula, formula_of

RANDOM = np.random.default_rng(0)
LABELS = RANDOM.choice(3, 2000, p=[0.7, 0.2, 0.1])
ONE_HOT, SHARES = np.eye(3)[LABELS], np.bincount(LABELS) / len(LABELS)
RARE, AMOUNTS = ONE_HOT[:, 2:], RANDOM.lognormal(2, 1, (2000, 1))
GREY, VECTORS = RANDOM.uniform(size=(2000, 3)), RANDOM.normal(1, 1, (2000, 6))


def labelled(loss, y, width, weights=None):
    def on(data, outputs):
        truth, found = tf.constant(data["y"], tf.float32), tf.constant(outputs)
        return float(np.mean(loss(truth, found) * data["weights"]))

    data = {"y": y, "weights": np.ones(len(y), "f") if weights is None else weights.astype("f")}
    return Labelled(y, weights, (len(y), width), on, data)


def fitted(batch, kind="other", function=None, from_logits=False):
    head = Head("loss", kind, from_logits, "head", (function,) if function else ())
    outputs = np.full(batch.output_shape, 1 / batch.width if function else -0.3)
    constant = BestConstant(head, outputs)
    constant.fit(batch)
    return constant


def entropy(shares):
    return -np.sum(shares * np.log(shares), axis=-1)


def pinball(y, outputs):
    return tf.reduce_mean(tf.maximum(0.85 * (y - outputs), -0.15 * (y - outputs)), axis=-1)


def weighted_inside(y, logits):
    return tf.nn.weighted_cross_entropy_with_logits(y, logits, 20.0)[:, 0]


@pytest.mark.parametrize(
    ("loss", "y", "kind", "function", "tried"),
    [
        (losses.mean_absolute_error, AMOUNTS, "absolute", None, (0, 20)),
        (losses.huber, AMOUNTS / 5, "absolute", None, (0, 4)),
        (losses.mean_absolute_percentage_error, AMOUNTS, "other", None, (0, 10)),
        (losses.mean_squared_logarithmic_error, AMOUNTS, "other", None, (0, 20)),
        (losses.poisson, AMOUNTS.round(), "other", "exp", (1, 20)),
        (losses.hinge, RARE, "other", None, (-2, 2)),
        (losses.binary_focal_crossentropy, RARE, "binary", "sigmoid", (0, 1)),
        (losses.mean_squared_error, AMOUNTS - 30, "squared", "relu", (0, 5)),
        (pinball, AMOUNTS, "other", None, (0, 40)),
        (weighted_inside, RARE, "other", None, (-3, 3)),
        (weighted_inside, RARE * (np.arange(2000) < 400)[:, None], "other", "relu", (0, 3)),
    ],
)
def test_the_constant_is_the_best_one_that_the_output_can_give(loss, y, kind, function, tried):
    batch = labelled(loss, y, 1)
    best = min(batch.loss_of(value) for value in np.linspace(*tried, 41))
    assert fitted(batch, kind, function).loss_on(batch) == pytest.approx(best, rel=0.01)


def test_the_constant_is_fitted_with_the_weights_and_not_to_the_batch_that_it_scores():
    weights = 1 / (3 * SHARES[LABELS])
    batch = labelled(losses.sparse_categorical_crossentropy, LABELS, 3, weights)
    assert fitted(batch, "sparse", "softmax").loss_on(batch) == pytest.approx(np.log(3), rel=1e-3)
    constant = fitted(labelled(losses.binary_crossentropy, RARE, 1), "binary", "sigmoid")
    negatives = labelled(losses.binary_crossentropy, np.zeros((8, 1)), 1)
    assert constant.loss_on(negatives) == pytest.approx(-np.log(1 - SHARES[2]), rel=1e-3)
    assert constant.floor_on(negatives) is None


@pytest.mark.parametrize(
    ("loss", "y", "kind", "function", "constant", "floor"),
    [
        (
            losses.CategoricalCrossentropy(True, label_smoothing=0.2, reduction=None),
            ONE_HOT,
            "categorical",
            None,
            entropy(0.8 * SHARES + 0.2 / 3),
            entropy(np.array([0.8, 0, 0]) + 0.2 / 3),
        ),
        (
            losses.binary_crossentropy,
            GREY,
            "binary",
            "sigmoid",
            np.log(2),
            entropy(np.stack([GREY, 1 - GREY], -1)).mean(),
        ),
        (
            losses.cosine_similarity,
            VECTORS,
            "other",
            None,
            -np.linalg.norm(keras.utils.normalize(VECTORS).mean(axis=0)),
            -1,
        ),
        (
            losses.poisson,
            AMOUNTS,
            "other",
            "softplus",
            AMOUNTS.mean() * (1 - np.log(AMOUNTS.mean())),
            np.mean(AMOUNTS * (1 - np.log(AMOUNTS))),
        ),
        (losses.categorical_hinge, ONE_HOT, "other", "softmax", 2 * (1 - SHARES[0]), None),
        (losses.kl_divergence, ONE_HOT, "categorical", "softmax", entropy(SHARES), None),
    ],
)
def test_soft_targets_have_a_floor(loss, y, kind, function, constant, floor):
    batch = labelled(loss, y, y.shape[1])
    best = fitted(batch, kind, function, from_logits=kind == "categorical" and not function)
    assert best.loss_on(batch) == pytest.approx(constant, rel=0.02)
    assert best.floor_on(batch) == (floor and pytest.approx(floor, rel=1e-3))


def from_logits(y, logits):
    return tf.nn.sparse_softmax_cross_entropy_with_logits(tf.cast(y, tf.int32), logits)


@pytest.mark.parametrize(
    ("loss", "y", "width", "formula"),
    [
        (lambda y, z: 3 * from_logits(y, z), LABELS, 3, Formula("sparse", True)),
        (lambda y, z: from_logits(y, z) * tf.sign(y), LABELS, 3, Formula("sparse", True, True)),
        (lambda y, z: from_logits(y, z) * (1 + y), LABELS, 3, None),
        (lambda y, p: -tf.reduce_sum(y * tf.math.log(p), -1), ONE_HOT, 3, Formula("categorical")),
        (tf.nn.softmax_cross_entropy_with_logits, ONE_HOT, 3, Formula("categorical", True)),
        (losses.BinaryCrossentropy(True, reduction=None), ONE_HOT, 3, Formula("binary", True)),
        (losses.binary_crossentropy, RARE, 1, Formula("binary")),
        (lambda y, out: tf.square(y - out)[:, 0] / 2, AMOUNTS, 1, Formula("squared")),
        (lambda y, out: abs(y - out)[:, 0], AMOUNTS, 1, Formula("absolute")),
        (losses.huber, AMOUNTS / 5, 1, None),
        (losses.mean_absolute_percentage_error, AMOUNTS, 1, None),
        (weighted_inside, RARE, 1, None),
    ],
)
def test_a_loss_is_known_by_its_behaviour(loss, y, width, formula):
    assert formula_of(labelled(loss, y, width), "other") == formula
