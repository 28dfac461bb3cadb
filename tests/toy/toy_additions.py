"""A toy family with groups, a loss with variables, `context()`, `generate` and a stream."""

import itertools

import keras
import numpy as np
import tensorflow as tf

import normscope
from normscope import Loss, LossTerm, Stream
from toy_family import ToyData, ToyScorer, ToySplit


class NoisyModel(keras.Model):
    def __init__(self, *, num_targets, dropout):
        super().__init__()
        self.hidden = keras.layers.Dense(8, "tanh", name="hidden")
        self.dropout = keras.layers.Dropout(dropout, name="dropout")
        self.head = keras.layers.Dense(num_targets, name="head")

    def call(self, batch, training=False):
        context, code = normscope.context(), self.hidden(batch["features"])
        context.add_term("code_size", 0.01 * tf.cast(context.step, code.dtype) * code**2)
        noise = context.normal("noise", [8])
        shift = tf.cast(context.shared_key("shift")[0] % 100, tf.float32) / 100
        code += 0.1 * tf.cast(noise + shift, code.dtype)
        return {"prediction": self.head(self.dropout(code, training=training)), "noise": noise}

    def generate(self, batch):
        first = self.head(self.hidden(batch["features"]))[:, 0]
        return {"sign": tf.where(first > 0, "plus", "minus")}


class Adversarial(Loss, keras.Layer):
    """A least-squares critic tells predictions from targets."""

    def __init__(self):
        super().__init__(dtype="float32")
        self.critic = keras.layers.Dense(1, name="critic", dtype="float32")

    def call(self, batch, outputs, training):
        fake, real = self.critic(outputs["prediction"]), self.critic(batch["target"])
        error, count = outputs["prediction"] - batch["target"], tf.shape(fake)[0]
        return {
            "squared": LossTerm(
                tf.reduce_sum(batch["mask"] * error**2), tf.reduce_sum(batch["mask"])
            ),
            "fooling": LossTerm(tf.reduce_sum((fake - 1) ** 2), count),
            "critic_real": LossTerm(tf.reduce_sum((real - 1) ** 2), count),
            "critic_fake": LossTerm(tf.reduce_sum(fake**2), count),
        }


class Forgetful(Loss):
    def __init__(self):
        self.layers = [keras.layers.Dense(1)]

    def __call__(self, batch, outputs, training):
        return {"own": LossTerm(tf.reduce_sum(self.layers[0](outputs["prediction"])), 1)}


class ToyStream(Stream):
    """A pass has seven batches."""

    def __init__(self, restores, spoilt_batch):
        self._restores, self._spoilt_batch = restores, spoilt_batch

    def read(self, batch_size, seed, position):
        for number in itertools.islice(itertools.count(), position or 0, 7):
            batch = ToySplit(batch_size, [seed, number]).arrays
            if number + 1 == self._spoilt_batch:
                batch["features"][1, 0] = np.nan
            yield batch, number + 1 if self._restores else None


class SignScorer(ToyScorer):
    def __init__(self):
        super().__init__()
        self._signs, self._noise = [], []

    def update(self, indices, batch, outputs):
        super().update(indices, batch, outputs)
        self._signs += outputs["sign"].tolist()
        self._noise += outputs["noise"].tolist()

    def metrics(self):
        noise = {"noise_mean": np.mean(self._noise), "noise_std": np.std(self._noise)}
        return super().metrics() | noise | {"plus": self._signs.count(b"plus")}


class StreamData(ToyData):
    def __init__(self, *, restores, spoilt_batch):
        super().__init__(train_size=1, huge_example=None)
        del self.splits["train"]
        self.stream = ToyStream(restores, spoilt_batch)

    def scorer(self, split):
        return SignScorer()
