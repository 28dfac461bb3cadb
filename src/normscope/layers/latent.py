"""The latent bridge of a sentence autoencoder (Bowman et al., 2016)."""

from typing import NamedTuple

import keras
import tensorflow as tf

from normscope.interface import Tensor
from normscope.layers.composite import Composite


class Bridge(Composite):
    """A dense layer, and a PReLU whose slopes start at 0."""

    def __init__(self, width: int, *, name: str) -> None:
        super().__init__(name=name)
        self.dense = keras.layers.Dense(width, name="dense")
        self.alpha = self.add_weight((width,), "zeros", name="alpha")

    def call(self, x: Tensor) -> Tensor:
        y = self.dense(x)
        return tf.nn.relu(y) + self.alpha * tf.minimum(y, 0)


class Posterior(NamedTuple):
    """In float32. `mixing` is the flow's lower triangle, or None."""

    mean: Tensor  # [batch, latent_dim], as is the next.
    log_variance: Tensor
    mixing: Tensor | None

    def sample(self, noise: Tensor) -> Tensor:
        z = self.mean + tf.exp(self.log_variance / 2) * noise
        return z if self.mixing is None else z @ self.mixing

    def divergences(self, noise: Tensor) -> Tensor:
        """From the standard normal, per dimension. With a flow it is estimated from one draw."""
        if self.mixing is None:
            return (self.mean**2 + tf.exp(self.log_variance) - self.log_variance - 1) / 2
        return (self.sample(noise) ** 2 - noise**2 - self.log_variance) / 2


class Latent(Composite):
    def __init__(self, width: int, *, flow: bool) -> None:
        super().__init__(name="latent")
        self.moments = Bridge(2 * width, name="moments")
        self.flow = None
        if flow:
            self.flow = self.add_weight((width, width), "zeros", autocast=False, name="flow")

    def call(self, x: Tensor) -> Posterior:
        mean, log_variance = tf.split(tf.cast(self.moments(x), tf.float32), 2, axis=-1)
        if self.flow is None:
            return Posterior(mean, log_variance, None)
        ones = tf.ones_like(self.flow[0])
        lower = tf.linalg.band_part(tf.convert_to_tensor(self.flow), -1, 0)
        return Posterior(mean, log_variance, tf.linalg.set_diag(lower, ones))
