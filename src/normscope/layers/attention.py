"""Multi-head attention, its low-rank adapters, and the sinusoidal timing signal."""

from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from normscope.interface import Array, Tensor
from normscope.internals.keras import sublayers
from normscope.layers.composite import Composite
from normscope.layers.fast_cpu.dropout import Dropout

_MASKED_SCORE = -1e9


class Memory(NamedTuple):
    """What is attended to, projected: a recurrence computes this once for all its steps."""

    keys: Tensor  # [batch, heads, length, head_dim]
    values: Tensor
    mask: Tensor | None  # [batch, length], true where a position is real.


class Attention(Composite):
    """Padded queries are computed like any other. `lora_rank` adapts queries and values."""

    def __init__(
        self,
        width: int,
        num_heads: int,
        *,
        dropout: float,
        scaled: bool = True,
        project_output: bool = True,
        use_bias: bool = False,
        lora_rank: int = 0,
        name: str,
    ) -> None:
        super().__init__(name=name)
        self._width, self._num_heads = width, num_heads
        self._scale = (width // num_heads) ** -0.5 if scaled else 1.0
        self.query = keras.layers.Dense(width, use_bias=use_bias, name="query")
        self.key = keras.layers.Dense(width, use_bias=use_bias, name="key")
        self.value = keras.layers.Dense(width, use_bias=use_bias, name="value")
        self.query_lora = LowRank(width, lora_rank, name="query_lora") if lora_rank else None
        self.value_lora = LowRank(width, lora_rank, name="value_lora") if lora_rank else None
        self.dropout = Dropout(dropout, name="dropout")
        self.merge = (
            keras.layers.Dense(width, use_bias=use_bias, name="output") if project_output else None
        )

    def remember(self, source: Tensor, mask: Tensor | None) -> Memory:
        keys, values = self._heads(self.key(source)), self.value(source)
        if self.value_lora is not None:
            values += self.value_lora(source)
        return Memory(keys, self._heads(values), mask)

    def call(
        self, x: Tensor, keys: Tensor, values: Tensor, key_mask: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Returns the result [batch, queries, width], and weights [batch, heads, queries, keys]."""
        queries = self.query(x)
        if self.query_lora is not None:
            queries += self.query_lora(x)
        scores = tf.matmul(self._heads(queries * self._scale), keys, transpose_b=True)
        weights = masked_softmax(scores, None if key_mask is None else key_mask[:, None, None, :])
        mixed = tf.transpose(tf.matmul(self.dropout(weights), values), [0, 2, 1, 3])
        mixed = tf.reshape(mixed, [-1, x.shape[1], self._width])
        return (mixed if self.merge is None else self.merge(mixed)), weights

    def _heads(self, x: Tensor) -> Tensor:
        shape = [-1, x.shape[1], self._num_heads, self._width // self._num_heads]
        return tf.transpose(tf.reshape(x, shape), [0, 2, 1, 3])


class LowRank(Composite):
    """LoRA (Hu et al., 2021): a trainable update of low rank beside a frozen projection.

    It starts at zero, so that an adapted model starts as the pretrained one.
    """

    def __init__(self, width: int, rank: int, *, name: str) -> None:
        super().__init__(name=name)
        self.down = keras.layers.Dense(rank, use_bias=False, name="down")
        self.up = keras.layers.Dense(width, use_bias=False, kernel_initializer="zeros", name="up")

    def call(self, x: Tensor) -> Tensor:
        return self.up(self.down(x))


def freeze_all_but_adapters(layer: keras.Layer) -> None:
    """A layer that holds an adapter must keep its variables in sublayers."""
    if not _holds_an_adapter(layer):
        layer.trainable = False
    elif not isinstance(layer, LowRank):
        for part in sublayers(layer):
            freeze_all_but_adapters(part)


def _holds_an_adapter(layer: keras.Layer) -> bool:
    return isinstance(layer, LowRank) or any(map(_holds_an_adapter, sublayers(layer)))


def masked_softmax(scores: Tensor, mask: Tensor | None) -> Tensor:
    """Over the last axis, in float32, since float16 cannot hold the masked score."""
    wide = tf.cast(scores, tf.float32)
    if mask is not None:
        wide += tf.where(mask, 0.0, _MASKED_SCORE)
    return tf.cast(tf.nn.softmax(wide), scores.dtype)


def timing_signal(length: int, channels: int) -> Array:
    """[length, channels]: all sines, then all cosines, then zeros if `channels` is odd."""
    half = channels // 2
    frequencies = 10_000.0 ** (-np.arange(half) / max(half - 1, 1))
    angles = np.arange(length)[:, None] * frequencies
    return np.hstack([np.sin(angles), np.cos(angles), np.zeros((length, channels % 2))])
