"""Small models after Keras' own examples, each with generated data as `fit` takes it.

`make(NAME)` gives the compiled model, always with the same weights, and `examples(NAME, split)`
its inputs, targets and sample weights.
"""

from functools import cache

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

WORDS = ["good", "bad", "film", "plot", "très", "dull", "fine", "long"]
SIZES = {"train": 24, "validation": 8, "test": 13}
BATCH = 8


def sentences(random, count):
    return np.array([" ".join(random.choice(WORDS, random.integers(4, 7))) for _ in range(count)])


def padded(random, count, length=7):
    is_real = np.arange(length) < random.integers(3, length, (count, 1))
    return random.integers(1, 20, is_real.shape) * is_real


def words_layer():
    return layers.TextVectorization(vocabulary=WORDS, output_sequence_length=6, name="words")


def tickets():
    """The guide to the functional API: a text and an image in, and two heads out."""
    title = keras.Input((), dtype="string", name="title")
    image = keras.Input((8, 8, 3), name="image")
    text = layers.GlobalAveragePooling1D()(
        layers.Embedding(10, 4, mask_zero=True)(words_layer()(title))
    )
    pixels = layers.Flatten()(
        layers.Conv2D(2, 4, 4, "same", activation="tanh")(layers.Rescaling(1 / 255)(image))
    )
    both = layers.concatenate([text, pixels])
    heads = [
        layers.Dense(1, name="priority")(both),
        layers.Dense(3, "softmax", name="department")(both),
    ]
    return keras.Model([title, image], heads), {
        "loss": {"priority": keras.losses.Huber(0.5), "department": "categorical_crossentropy"},
        "loss_weights": {"priority": 0.3, "department": 2.0},
        "metrics": {"priority": ["mae"], "department": ["accuracy"]},
        "weighted_metrics": {"priority": [keras.metrics.RootMeanSquaredError(name="rmse")]},
    }


def tickets_data(random, n):
    x = {
        "title": sentences(random, n),
        "image": random.integers(256, size=(n, 8, 8, 3), dtype="u1"),
    }
    y = {"priority": random.normal(size=n), "department": np.eye(3)[random.integers(3, size=n)]}
    return x, y, random.uniform(0.2, 2, n)


class TwoTowers(keras.Model):
    def __init__(self):
        super().__init__()
        self.users, self.items = layers.Embedding(9, 3), layers.Embedding(9, 3)
        self.rating, self.click = layers.Dense(1), layers.Dense(1)

    def call(self, inputs):
        users, items = inputs
        both = self.users(users) * self.items(items) * 20
        return self.rating(both), self.click(both)


def recommender():
    """Collaborative filtering: a subclass, with tuples in and out, and weights for each head."""
    losses = ["mse", keras.losses.BinaryCrossentropy(from_logits=True)]
    return TwoTowers(), {"loss": losses, "loss_weights": [0.5, 1.5]}


def recommender_data(random, n):
    pairs = np.random.default_rng(0).permutation(81)[{24: 0, 8: 30, 13: 50}[n] :][:n]  # No copies.
    y = (random.integers(1, 6, n), random.integers(2, size=n))
    return (pairs // 9, pairs % 9), y, tuple(random.uniform(0.2, 2, (2, n)))


def tagger():
    """The guide to masking and padding."""
    parts = [layers.Embedding(20, 4, mask_zero=True), layers.Dense(4, "tanh")]
    model = keras.Sequential([keras.Input((7,), dtype="int32"), *parts, layers.Dense(3, "softmax")])
    return model, {"loss": "sparse_categorical_crossentropy", "metrics": ["accuracy"]}


def tagger_data(random, n):
    x = padded(random, n)
    return x, random.integers(3, size=x.shape) * (x > 0), random.uniform(0.2, 2, x.shape)


def sentiment():
    """Text classification from scratch."""
    parts = [words_layer(), layers.Embedding(10, 4), layers.GlobalMaxPooling1D()]
    model = keras.Sequential(
        [keras.Input((1,), dtype="string"), *parts, layers.Dense(1, "sigmoid")]
    )
    return model, {
        "loss": "binary_crossentropy",
        "metrics": ["accuracy", keras.metrics.AUC(name="auc")],
    }


def sentiment_data(random, n):
    return sentences(random, n), random.integers(2, size=n), None


def fraud():
    """Imbalanced classification, with the class weights that `CLASS_WEIGHTS` has."""
    hidden = layers.Dense(6, "relu", kernel_regularizer="l2", activity_regularizer="l1")
    model = keras.Sequential(
        [keras.Input((5,)), hidden, layers.BatchNormalization(), layers.Dense(1, "sigmoid")]
    )
    metrics = [keras.metrics.FalsePositives(name="fp"), keras.metrics.Recall(name="recall")]
    return model, {"loss": keras.losses.BinaryFocalCrossentropy(gamma=1.5), "metrics": metrics}


def fraud_data(random, n):
    return random.normal(size=(n, 5)), (np.arange(n) % 4 == 0).astype(int)[:, None], None


def autoencoder():
    """Image denoising."""
    parts = [
        layers.Conv2D(3, 3, 2, "same", activation="relu"),
        layers.Conv2DTranspose(1, 3, 2, "same", activation="sigmoid"),
    ]
    return keras.Sequential([keras.Input((8, 8, 1)), *parts]), {"loss": "binary_crossentropy"}


def autoencoder_data(random, n):
    clean = random.random((n, 8, 8, 1))
    return clean + random.normal(0, 0.1, clean.shape), clean, None


class Variational(keras.Model):
    """Its noise is a function of the input, so that `fit` draws the same."""

    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = layers.Dense(4), layers.Dense(6)
        self.divergence = keras.metrics.Mean(name="divergence")

    def call(self, x):
        mean, log_variance = ops.split(self.encoder(x), 2, axis=1)
        rebuilt = self.decoder(mean + ops.exp(log_variance / 2) * ops.sin(9 * x[:, :2]))
        each = ops.sum(ops.square(mean) + ops.exp(log_variance) - log_variance - 1, axis=1) / 2
        self.divergence.update_state(each)
        self.add_loss([ops.mean(each), keras.losses.MeanSquaredError()(x, rebuilt)])
        return rebuilt


def vae():
    """The guide to subclassing: no targets, and the whole loss from `add_loss`."""
    return Variational(), {}


def vae_data(random, n):
    return random.normal(size=(n, 6)), None, None


@cache
def first_stages():
    whole = keras.applications.MobileNet((32, 32, 3), 0.25, include_top=False, weights=None)
    return keras.Model(whole.input, whole.get_layer("conv_pw_1_relu").output, name="base")


def transfer():
    """The guide to transfer learning: a frozen application inside the model."""
    stages = first_stages()
    keras.utils.set_random_seed(1)
    base = keras.models.clone_model(stages)
    base.trainable = False
    images = keras.Input((32, 32, 3))
    pooled = layers.GlobalAveragePooling2D(name="pool")(base(images, training=False))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    metrics = [keras.metrics.SparseTopKCategoricalAccuracy(2, name="top_2")]
    return keras.Model(images, layers.Dense(4, name="head")(pooled)), {
        "loss": loss,
        "metrics": metrics,
    }


def transfer_data(random, n):
    return random.integers(256, size=(n, 32, 32, 3), dtype="u1"), np.arange(n) % 4, None


def segmenter():
    """Image segmentation, with 255 where a pixel has no label."""
    model = keras.Sequential([keras.Input((4, 4, 2)), layers.Conv2D(3, 3, padding="same")])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=255)
    iou = keras.metrics.MeanIoU(3, ignore_class=255, sparse_y_pred=False, name="iou")
    return model, {"loss": loss, "metrics": [iou]}


def segmenter_data(random, n):
    return random.normal(size=(n, 4, 4, 2)), random.choice([0, 1, 2, 255], (n, 4, 4)), None


def pinball(truth, found):
    errors, levels = truth - found, np.array([0.1, 0.5, 0.9], "f4")
    return ops.mean(ops.maximum(levels * errors, (levels - 1) * errors), axis=-1)


def quantiles():
    """A function as the loss, and three outputs for one target that looks like a class."""
    return keras.Sequential([keras.Input((3,)), layers.Dense(3)]), {"loss": pinball}


def quantiles_data(random, n):
    return random.normal(size=(n, 3)), random.poisson(6, (n, 1)), None


class Distiller(keras.Model):
    def __init__(self):
        super().__init__()
        self.teacher = layers.Dense(3, trainable=False)
        self.student = layers.Dense(3, kernel_regularizer="l2")

    def call(self, x):
        self.teacher(x)
        self.add_loss(ops.mean(ops.square(self.student(x))))
        return self.student(x)

    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        own = keras.losses.SparseCategoricalCrossentropy(from_logits=True)(y, y_pred, sample_weight)
        taught = keras.losses.KLDivergence()(ops.softmax(self.teacher(x)), ops.softmax(y_pred))
        return own + taught + 0.3 * sum(self.losses)


def distiller():
    """Knowledge distillation, by `compute_loss`."""
    return Distiller(), {"metrics": [keras.metrics.SparseCategoricalAccuracy(name="right")]}


def distiller_data(random, n):
    return random.normal(size=(n, 4)), np.arange(n) % 3, random.uniform(0.2, 2, n)


def soft_labels():
    """MixUp's labels, under a loss that divides by the weights."""
    model = keras.Sequential([keras.Input((4,)), layers.Dense(3, "softmax")])
    loss = keras.losses.CategoricalCrossentropy(
        label_smoothing=0.1, reduction="mean_with_sample_weight"
    )
    return model, {"loss": loss, "weighted_metrics": ["accuracy"]}


def soft_labels_data(random, n):
    return random.normal(size=(n, 4)), random.dirichlet([1, 1, 1], n), random.uniform(0.2, 2, n)


def heart():
    """Structured data: a column for each input, with the model's own lookups and scales."""
    types = {"age": "float32", "sex": "int64", "thal": "string"}
    inputs = {name: keras.Input((1,), dtype=dtype, name=name) for name, dtype in types.items()}
    parts = [
        layers.Normalization(mean=50, variance=100)(inputs["age"]),
        layers.IntegerLookup(vocabulary=[1, 2], output_mode="one_hot")(inputs["sex"]),
        layers.StringLookup(vocabulary=WORDS, output_mode="one_hot")(inputs["thal"]),
    ]
    both = layers.concatenate([ops.cast(part, "float32") for part in parts])
    heads = {"ill": layers.Dense(1, "sigmoid")(both), "days": layers.Dense(1, "softplus")(both)}
    return keras.Model(inputs, heads), {"loss": {"ill": "binary_crossentropy", "days": "poisson"}}


def heart_data(random, n):
    x = {
        "age": random.uniform(30, 70, n),
        "sex": random.integers(1, 3, n),
        "thal": random.choice(WORDS, n),
    }
    return x, {"ill": random.integers(2, size=n), "days": random.poisson(3, n)}, None


CLASS_WEIGHTS = {"fraud": {0: 0.5, 1: 3.0}}


def make(name):
    keras.utils.set_random_seed(1)
    model, compiled = globals()[name]()
    model.compile(keras.optimizers.SGD(0.05, momentum=0.5), **compiled)
    return model


def examples(name, split):
    """With floats as float32, and without what the example lacks."""
    random = np.random.default_rng(list(SIZES).index(split))
    parts = [part for part in globals()[f"{name}_data"](random, SIZES[split]) if part is not None]
    return tf.nest.map_structure(lambda a: a.astype("f4") if a.dtype == float else a, tuple(parts))


def pipelines(name):
    return {s: tf.data.Dataset.from_tensor_slices(examples(name, s)).batch(BATCH) for s in SIZES}
