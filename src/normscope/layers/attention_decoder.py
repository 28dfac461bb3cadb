"""TensorFlow 1's `embedding_attention_decoder`: an LSTM that writes symbols, and reads a memory.

The `legacy` variant is that of `legacy_seq2seq`. The `markup` one is im2latex's, which feeds its
last output back in place of what it read.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import keras
import tensorflow as tf

from normscope.interface import Tensor
from normscope.layers.attention import masked_softmax
from normscope.layers.composite import Composite
from normscope.layers.fast_cpu.dropout import Dropout
from normscope.layers.lstm import LstmCell
from normscope.layers.table import Table


@dataclass(frozen=True, kw_only=True)
class DecoderSettings:
    variant: Literal["legacy", "markup"]
    hidden_dim: int
    embedding_dim: int
    memory_dim: int
    num_heads: int = 1
    initial_attention: bool = False
    peepholes: bool = False
    dropout: float = 0.0


class Decoded(NamedTuple):
    logits: Tensor  # [batch, steps, symbols]
    attention: Tensor  # [batch, steps, heads, places]
    cells: Tensor  # [batch, steps, hidden_dim], as is the next.
    outputs: Tensor


class AttentionDecoder(Composite):
    def __init__(self, settings: DecoderSettings, symbols: int) -> None:
        super().__init__(name="decoder")
        dense, self._is_legacy = keras.layers.Dense, settings.variant == "legacy"
        self._initial_attention = settings.initial_attention
        start = keras.initializers.RandomUniform(-(3**0.5), 3**0.5)
        self.embedding = Table(symbols, settings.embedding_dim, start, name="embedding")
        self.heads = [
            _Head(settings.memory_dim, f"attention_{n}") for n in range(settings.num_heads)
        ]
        self.lstm = _Cell(settings.hidden_dim, peepholes=settings.peepholes)
        if self._is_legacy:
            self.mix = dense(settings.embedding_dim, name="input")
        else:
            self.mix = dense(settings.hidden_dim, "tanh", use_bias=False, name="output")
        self.dropout = Dropout(settings.dropout, name="dropout")
        self.classifier = dense(symbols, use_bias=self._is_legacy, name="logits")

    def call(
        self,
        memory: Tensor,
        real: Tensor | None,
        state: tuple[Tensor, Tensor],
        symbols: Tensor,
        *,
        steps: int,
    ) -> Decoded:
        """`memory` is [batch, places, memory_dim], and `state` the LSTM's cell and output.

        The steps are fed `symbols` [batch, 1 or more], and after those their own best symbol.
        """
        (cell, output), keys = state, [head.key(memory) for head in self.heads]

        def attend(cell: Tensor, output: Tensor) -> tuple[Tensor, Tensor]:
            query = tf.concat([cell, output], axis=-1)
            scores = [head(query, own) for head, own in zip(self.heads, keys, strict=True)]
            weights = masked_softmax(tf.stack(scores, 1), None if real is None else real[:, None])
            return tf.reshape(weights @ memory, [-1, len(keys) * memory.shape[-1]]), weights

        fed_back = tf.zeros_like(output)
        if self._is_legacy:
            zeros = tf.concat([tf.zeros_like(memory[:, 0])] * len(keys), axis=-1)
            fed_back = attend(cell, output)[0] if self._initial_attention else zeros
        given, found = tf.unstack(self.embedding(symbols), axis=1), list[Decoded]()
        for step in range(steps):
            word = given[step] if step < len(given) else self._best(found[-1].logits)
            x = tf.concat([word, fed_back], axis=-1)
            cell, output = self.lstm(self.mix(x) if self._is_legacy else x, cell, output)
            read, weights = attend(cell, output)
            both = tf.concat([output, read], axis=-1)
            fed_back = read if self._is_legacy else self.mix(both)
            logits = self.classifier(self.dropout(both if self._is_legacy else fed_back))
            found.append(Decoded(logits, weights, cell, output))
        return Decoded(*(tf.stack(parts, axis=1) for parts in zip(*found, strict=True)))

    def _best(self, logits: Tensor) -> Tensor:
        return self.embedding.rows(tf.argmax(logits, axis=-1, output_type=tf.int32))


class _Cell(LstmCell):
    def call(self, x: Tensor, cell: Tensor, output: Tensor) -> tuple[Tensor, Tensor]:
        return self.step(x, cell, output)


class _Head(Composite):
    """Additive attention."""

    def __init__(self, width: int, name: str) -> None:
        super().__init__(name=name)
        self.key = keras.layers.Dense(width, use_bias=False, name="key")
        self.query = keras.layers.Dense(width, name="query")
        self.score = keras.layers.Dense(1, use_bias=False, name="score")

    def call(self, query: Tensor, keys: Tensor) -> Tensor:
        return self.score(tf.tanh(keys + self.query(query)[:, None]))[..., 0]
