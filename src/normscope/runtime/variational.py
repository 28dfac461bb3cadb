"""Variational weights (Bayes by Backprop; Blundell et al., 2015), for any model.

A chosen variable holds the mean of a normal distribution, and gains `<name>_scale`, whose softplus
is the deviation sigma. Training draws the weights anew at each step. Evaluation takes the means.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext

import keras
import numpy as np
import tensorflow as tf

from normscope.config.schema import VariationalConfig
from normscope.errors import UserError
from normscope.interface import Tensor, Tensors
from normscope.internals.keras import Substituted
from normscope.measuring.context import context, uniform_from
from normscope.patterns import matches, require_matches

TERM = "divergence"


class Variational:
    """Does nothing without `means`. `examples` is the size of the training set."""

    def __init__(
        self, config: VariationalConfig, means: Mapping[str, keras.Variable], examples: int | None
    ) -> None:
        self.config, self.means, self._examples = config, means, config.examples or examples
        if means and not self._examples:
            raise UserError(
                "variational.examples is not set. It must be the number of training examples, "
                "which a stream does not tell."
            )
        start = config.initial_sigma + math.log(-math.expm1(-config.initial_sigma))
        self.scales = {
            f"{name}_scale": keras.Variable(
                np.full(mean.shape, start, np.float32),
                autocast=False,
                name=f"{name}_scale".replace("/", "_"),
            )
            for name, mean in means.items()
        }

    def __contains__(self, name: object) -> bool:
        return name in self.means or name in self.scales

    @contextmanager
    def applied(self, *, training: bool) -> Iterator[None]:
        """Around a forward pass. All replicas and slices of a step draw the same weights."""
        if not self.means:
            yield
            return
        noise, share = self.noise(), self.config.weight / (self._examples or 1)
        if training and self.config.warmup_steps:
            share *= tf.minimum(tf.cast(context().step, tf.float32) / self.config.warmup_steps, 1)
        context().add_term(TERM, share * self.divergence(noise))
        with self.drawn(noise) if training else nullcontext():
            yield

    def noise(self, draw: Tensor = 0) -> Tensors:
        """Standard normal, by variable."""
        return {
            name: tf.math.ndtri(uniform_from(context().shared_key(name) + draw, mean.shape))
            for name, mean in self.means.items()
        }

    def drawn(self, noise: Tensors) -> AbstractContextManager[None]:
        return Substituted([(v, self._weight(name, noise)) for name, v in self.means.items()])

    def divergence(self, noise: Tensors) -> Tensor:
        """From the prior, summed over all weights. Only the sampled form depends on `noise`."""
        parts = []
        for name, mean in self.means.items():
            sigma = self._sigma(name)
            if self.config.divergence == "analytic":
                (prior,), squares = self.config.prior_scales, sigma**2 + tf.square(mean)
                each = tf.math.log(prior / sigma) + squares / (2 * prior**2) - 0.5
            else:  # Both densities lack the same constant.
                posterior = -tf.math.log(sigma) - noise[name] ** 2 / 2
                each = posterior - self._log_prior(self._weight(name, noise))
            parts.append(tf.reduce_sum(each))
        return tf.add_n(parts)

    def scalars(self) -> Tensors:
        """By tag: each variable's mean sigma, and its mean of |mean| / sigma."""
        found = {}
        for name, mean in self.means.items():
            sigma = self._sigma(name)
            found[f"sigma/{name}"] = tf.reduce_mean(sigma)
            found[f"signal_to_noise/{name}"] = tf.reduce_mean(tf.abs(mean) / sigma)
        return found

    def _sigma(self, name: str) -> Tensor:
        return tf.nn.softplus(self.scales[f"{name}_scale"])

    def _weight(self, name: str, noise: Tensors) -> Tensor:
        return tf.convert_to_tensor(self.means[name]) + self._sigma(name) * noise[name]

    def _log_prior(self, weight: Tensor) -> Tensor:
        scales = np.array(self.config.prior_scales, np.float32)
        shares = np.array(self.config.prior_shares or np.ones_like(scales), np.float32)
        heights = np.log(shares / shares.sum() / scales)
        return tf.reduce_logsumexp(heights - tf.square(weight[..., None] / scales) / 2, axis=-1)


def chosen_means(
    config: VariationalConfig,
    trainable: Mapping[str, keras.Variable],
    batch_norms: Mapping[str, keras.Layer],
) -> dict[str, keras.Variable]:
    """`trainable` are the model's own variables. Those of batch norms stay as they are."""
    able = {
        name: variable
        for name, variable in trainable.items()
        if name.rpartition("/")[0] not in batch_norms and variable.dtype == "float32"
    }
    what = "trained variable of the model outside batch norm"
    require_matches("variational.variables", config.variables, able, what)
    chosen = {name: variable for name, variable in able.items() if matches(name, config.variables)}
    clashes = [name for name in chosen if f"{name}_scale" in trainable]
    if clashes:
        raise UserError(f"variational.variables: the model has a {clashes[0]}_scale of its own.")
    return chosen
