"""A whole model family outside the package: proof that the loop knows nothing of VQA."""

import os
import signal
import sys
import threading

import keras
import numpy as np
import tensorflow as tf

from normscope import DataSource, Loss, LossTerm, Sample, Scorer, Split, collect
from normscope.serving.predictor import Predictor

FEATURES, TARGETS, TOKENS = 6, 3, 5


class ToyModel(keras.Model):
    """Plain Keras layers, which know nothing of replicas or checkpoints."""

    def __init__(self, *, num_targets, hidden_dim, dropout, batch_norm, penalties):
        super().__init__(name="toy")
        self._penalties = penalties
        self.embedding = keras.layers.Embedding(TOKENS, hidden_dim, name="embedding")
        self.hidden = keras.layers.Dense(hidden_dim, use_bias=not batch_norm, name="hidden")
        self.norm = (
            keras.layers.BatchNormalization(momentum=0.8, name="norm") if batch_norm else None
        )
        self.dropout = keras.layers.Dropout(dropout, name="dropout")
        regularizer = keras.regularizers.L2(0.01) if penalties else None
        self.head = keras.layers.Dense(num_targets, kernel_regularizer=regularizer, name="head")

    def build(self, input_shape):
        pass

    def call(self, batch, training=False):
        x = self.hidden(batch["features"]) + self.embedding(batch["token"])
        collect("norms", "hidden", x, batch["mask"][:, 0])
        if self.norm is not None:
            x = self.norm(x, training=training)
        x = collect("activations", "hidden", tf.nn.relu(x))
        if self._penalties:
            self.add_loss(0.1 * tf.reduce_mean(x))
        kept = self.dropout(tf.ones_like(x), training=training)
        collect("kept", "units", kept)
        return {"prediction": collect("end_points", "prediction", self.head(x * kept))}


class DrawingModel(ToyModel):
    """It draws without a seed generator, in evaluation too."""

    def call(self, batch, training=False):
        x = batch["features"]
        x += keras.random.normal(tf.shape(x)) + tf.random.normal(tf.shape(x))
        collect("kept", "coin", tf.round(tf.random.uniform([x.shape[0], 1])))
        return super().call(batch | {"features": x}, training=training)


class UnmarkedModel(keras.Model):
    """It has no `collect`, and calls one layer twice."""

    def __init__(self, *, num_targets, hidden_dim, dropout, batch_norm, penalties):
        super().__init__(name="unmarked")
        self.shared = keras.layers.Dense(FEATURES, "tanh", name="shared")
        self.head = keras.layers.Dense(num_targets, name="head")

    def call(self, batch):
        return {"prediction": self.head(self.shared(self.shared(batch["features"])))}


class ToyPredictor(Predictor):
    examples = signature = preprocessor = values = None


class MaskedSquaredError(Loss):
    """Two terms with different, uneven counts."""

    def __call__(self, batch, outputs, training):
        error, mask = outputs["prediction"] - batch["target"], batch["mask"]
        return {
            "squared": LossTerm(tf.reduce_sum(mask * error**2), tf.reduce_sum(mask)),
            "absolute": LossTerm(0.1 * tf.reduce_sum(tf.abs(error[:, 0])), tf.shape(error)[0]),
        }


class DrawingLoss(Loss):
    """Even its count is drawn, from a generator that no layer holds."""

    def __init__(self):
        self._generator = keras.random.SeedGenerator(1)

    def __call__(self, batch, outputs, training):
        errors = outputs["prediction"] - batch["target"]
        weights = keras.random.uniform(tf.shape(errors), seed=self._generator)
        return {"squared": LossTerm(tf.reduce_sum(weights * errors**2), tf.reduce_sum(weights))}


class RestlessLoss(Loss):
    """It draws a number from 0 to 1 for each example. A second term counts its calls."""

    compares_examples = True  # As is assumed of any Keras loss of the user's own.

    def __init__(self):
        self.calls = tf.Variable(0.0, trainable=False)

    def __call__(self, batch, outputs, training):
        drawn = tf.random.uniform(tf.shape(outputs["prediction"])[:1])
        return {
            "drawn": LossTerm(tf.reduce_sum(drawn), tf.size(drawn)),
            "calls": LossTerm(1e-9 * self.calls.assign_add(1), 1),
        }


class InBatchLoss(Loss):
    """Each prediction must pick its own target out of the batch."""

    compares_examples = True

    def __call__(self, batch, outputs, training):
        scores = tf.matmul(outputs["prediction"], batch["target"], transpose_b=True)
        own = tf.linalg.diag_part(tf.nn.log_softmax(scores))
        return {"in_batch": LossTerm(-tf.reduce_sum(own), tf.shape(own)[0])}


class ToySplit(Split):
    def __init__(self, size, seed, huge_example=None):
        random = np.random.default_rng(seed)
        features = random.normal(size=(size, FEATURES)).astype(np.float32)
        mixing = np.random.default_rng(0).normal(size=(FEATURES, TARGETS)).astype(np.float32)
        self.arrays = {
            "features": features,
            "token": random.integers(TOKENS, size=size).astype(np.int32),
            "target": np.tanh(features @ mixing),
            "mask": (random.random((size, TARGETS)) < random.random((size, 1))).astype(np.float32),
        }
        if huge_example is not None:
            self.arrays["target"][huge_example] = 1e7  # Its gradient overflows float16.
        self._loads = 0

    def __len__(self):
        return len(self.arrays["token"])

    def load(self, indices, seeds):
        batch = {key: value[indices] for key, value in self.arrays.items()}
        if seeds is not None:
            batch["features"] += (0.01 * (seeds % 7)[:, None]).astype(np.float32)
            self._signal_if_due()
        return batch

    def _signal_if_due(self):
        """TOY_SIGNAL=SIGKILL:12 strikes from the loading thread, as it loads its 12th batch."""
        if threading.current_thread() is threading.main_thread():
            return
        self._loads += 1
        if os.environ.get("TOY_SHOW_GPU") and self._loads == 1:
            print(f"On GPU {os.environ['CUDA_VISIBLE_DEVICES']}.", file=sys.stderr)
        name, _, due = os.environ.get("TOY_SIGNAL", "").partition(":")
        if due == str(self._loads):
            os.kill(os.getpid(), getattr(signal, name))


class ToyScorer(Scorer):
    def __init__(self):
        self._indices, self._errors = [], []

    def update(self, indices, batch, outputs):
        self._indices += indices.tolist()
        self._errors += np.abs(outputs["prediction"] - batch["target"]).mean(axis=1).tolist()

    def metrics(self):
        counts = {"seen": len(self._indices), "distinct": len(set(self._indices))}
        return {"error": float(np.mean(self._errors)), **counts}


class ToyData(DataSource):
    def __init__(self, *, train_size, huge_example):
        self.splits = {
            "train": ToySplit(train_size, 1, huge_example),
            "validation": ToySplit(21, 2),
            "test": ToySplit(37, 3),
        }
        self.fingerprint = f"{train_size}-{huge_example}"

    def scorer(self, split):
        return ToyScorer()

    def sizes(self):
        return {"num_targets": TARGETS}

    def samples(self, split, indices, outputs, end_points):
        picture = np.zeros((8, 8, 3), np.uint8)
        return [
            Sample(picture, {"first": float(row[0])}) for row in end_points.get("prediction", [])
        ]
