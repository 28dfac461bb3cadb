"""A toy family with strings in its batches and its outputs, and with each kind of lookup layer."""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from normscope import DataSource, Loss, LossTerm, Scorer, Split, Stream
from normscope.interface import Supervision

WORDS = (b"good", b"bad", b"film", b"plot", "naïve".encode(), b"caf\xe9")  # The last is no UTF-8.
CITIES = ("New York", "Łódź", "Oslo")


def table_size(layer):
    return layer.vocabulary_size()


class TextModel(keras.Model):
    """It adapts to the lines of `corpus` each time that it is made. Texts have any length."""

    def __init__(self, *, corpus):
        super().__init__()
        self.words = layers.TextVectorization(name="words")
        self.bag = layers.TextVectorization(output_mode="tf_idf")
        if corpus:
            for layer in (self.words, self.bag):
                layer.adapt(tf.constant(Path(corpus).read_bytes().splitlines()))
        size = table_size(self.words)
        self.embedding = layers.Embedding(size, 4, mask_zero=True, name="embedding")
        self.pool = layers.GlobalAveragePooling1D(name="pool")
        self.of_bag = layers.Dense(4, name="of_bag")
        self.head = layers.Dense(1, name="head")

    def build(self, input_shape):
        pass

    def call(self, batch, training=False):
        text = batch["input/text"]
        x = self.pool(self.embedding(self.words(text))) + self.of_bag(self.bag(text))
        return {"prediction/score": self.head(x), "prediction/echo": text + "!"}


class ColumnsModel(keras.Model):
    """Each token of `corpus` is also a year, by its length, and an amount."""

    def __init__(self, *, corpus):
        super().__init__()
        lengths = [len(token) for token in Path(corpus).read_bytes().split()]
        self.space = keras.utils.FeatureSpace(
            {"year": "integer_categorical", "amount": "float_discretized", "text": "string_hashed"},
            crosses=[("year", "text")],
            hashing_dim=4,
            crossing_dim=4,
            num_discretization_bins=3,
            name="space",
        )
        known = {"year": lengths, "amount": np.float32(lengths), "text": ["a"] * len(lengths)}
        self.space.adapt(known, verbose=0)
        self.city = layers.StringLookup(
            vocabulary=CITIES, num_oov_indices=0, output_mode="one_hot", name="city"
        )
        self.name_of = layers.StringLookup(vocabulary=CITIES, invert=True, name="name_of")
        self.head = layers.Dense(1, name="head")

    def build(self, input_shape):
        pass

    def call(self, batch, training=False):
        year, city = batch["year"], self.city(batch["city"])
        given = {"year": year, "amount": tf.cast(year, "float32"), "text": batch["input/text"]}
        x = tf.concat([self.space(given), tf.cast(city, self.compute_dtype)], axis=-1)
        return {
            "prediction/score": self.head(x),
            "prediction/echo": self.name_of(tf.argmax(city, axis=-1) + 1),
        }


class Squared(Loss):
    supervision = Supervision("prediction/score", "label/score", "squared")

    def __call__(self, batch, outputs, training):
        errors = outputs["prediction/score"] - batch["label/score"]
        return {"squared": LossTerm(tf.reduce_sum(errors**2), tf.size(errors))}


class AlikeByCity(Loss):
    """It compares the examples of each city, and reads strings of the batch and the outputs."""

    compares_examples = True

    def __call__(self, batch, outputs, training):
        scores, city = outputs["prediction/score"], batch["city"]
        weights = tf.cast(city[:, None] == city, "float32")
        weights *= tf.cast(tf.strings.length(outputs["prediction/echo"]), "float32") / 10
        gaps = weights * (scores - tf.transpose(scores) / 2) ** 2
        return {"gaps": LossTerm(tf.reduce_sum(gaps), tf.size(gaps))}


class Reviews(Split, Stream):
    def __init__(self, size, seed, spoilt=None):
        random = np.random.default_rng(seed)
        texts = [random.choice(np.array(WORDS, object), random.integers(1, 6)) for _ in range(size)]
        self.arrays = {
            "input/text": np.array([b" ".join(words) for words in texts], object),
            "city": random.choice(CITIES, size),
            "year": random.integers(2, 7, size),
            "label/score": np.float32([[np.mean(words == b"good")] for words in texts]),
        }
        if spoilt is not None:
            self.arrays["label/score"][spoilt] = np.nan

    def __len__(self):
        return len(self.arrays["year"])

    def load(self, indices, seeds):
        return {key: values[indices] for key, values in self.arrays.items()}

    def read(self, batch_size, seed, position):
        for start in range(position or 0, len(self) - batch_size + 1, batch_size):
            yield self.load(np.arange(start, start + batch_size), None), start + batch_size


class Echoes(Scorer):
    def __init__(self):
        self._right = []

    def update(self, indices, batch, outputs):
        self._right += list(outputs["prediction/echo"] == batch["input/text"] + b"!")

    def metrics(self):
        return {"echoed": float(np.mean(self._right))}


class ReviewData(DataSource):
    def __init__(self, *, streams, spoilt):
        self.splits = {"train": Reviews(32, 1, spoilt), "test": Reviews(8, 2)}
        self.stream = self.splits.pop("train") if streams else None
        self.fingerprint = "reviews"

    def scorer(self, split):
        return Echoes()
