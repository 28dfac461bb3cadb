"""`vqa_attention`: an LSTM reads the question, takes glimpses of the regions, and feeds an MLP."""

from typing import Any

import keras
import tensorflow as tf

from normscope.errors import UserError
from normscope.families.vqa.models.base import Inputs, VqaModel
from normscope.interface import Tensor
from normscope.layers.attention import masked_softmax
from normscope.layers.composite import Composite
from normscope.layers.fast_cpu.dropout import Dropout
from normscope.layers.lstm import LstmCell
from normscope.layers.normalization import BatchNorm
from normscope.measuring.recorder import collect


class AttentionVqa(VqaModel):
    def __init__(
        self,
        *,
        hidden_dim: int,
        region_dim: int | None,
        lstm_layer_norm: bool,
        max_question_length: int,
        attention_dim: int,
        num_glimpses: int,
        num_mlp_layers: int,
        mlp_dim: int,
        dropout: float,
        lstm_peepholes: bool = False,
        modulation: float = 0.0,
        **common: Any,
    ) -> None:
        super().__init__(hidden_dim=hidden_dim, **common)
        self._max_question_length = max_question_length
        self.region_projection = (
            keras.layers.Dense(region_dim, name="region_projection") if region_dim else None
        )
        self.region_norm = CentredL2Norm(name="region_norm")
        self.lstm = Lstm(hidden_dim, normed=lstm_layer_norm, peepholes=lstm_peepholes)
        self.region_key = keras.layers.Dense(attention_dim, use_bias=False, name="region_key")
        self.question_key = keras.layers.Dense(attention_dim, use_bias=False, name="question_key")
        self.glimpses = keras.layers.Dense(num_glimpses, use_bias=False, name="glimpses")
        self.mlp = [
            keras.layers.Dense(mlp_dim, activation="relu", name=f"mlp_{index}")
            for index in range(num_mlp_layers)
        ]
        self.dropout = Dropout(dropout, name="dropout")
        if modulation and not num_mlp_layers:
            raise UserError("model.modulation is set, but model.num_mlp_layers is 0.")
        self.modulation = Modulation(mlp_dim, modulation, dropout) if modulation else None

    def fuse(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        x, real = inputs.regions, inputs.region_mask
        if self.region_projection is not None:
            x = self.region_projection(x)
        x = self.region_norm(collect("norms", "image_feat_before_l2", x, real))
        x = self.dropout(collect("norms", "image_feat_after_l2", x, real))

        kept = slice(self._max_question_length + (self.columns is not None))
        kept = kept if self.text_encoder is None else slice(None)
        words = self.dropout(tf.tanh(inputs.words[:, kept]))
        question = collect("norms", "query", self.lstm(words, inputs.word_mask[:, kept]))

        keys = tf.nn.relu(self.region_key(x) + self.question_key(question)[:, None])
        scores = tf.transpose(
            self.glimpses(collect("activations", "attention", keys, real)), [0, 2, 1]
        )
        weights = masked_softmax(scores, None if real is None else real[:, None])
        # [batch, channels, glimpses], so that the glimpses interleave as in the original.
        glimpsed = tf.matmul(x, weights, transpose_a=True, transpose_b=True)
        image = tf.reshape(glimpsed, [-1, glimpsed.shape[1:].num_elements()])
        collect("norms", "image_ave", image)

        z = self.dropout(collect("norms", "image_question", tf.concat([image, question], axis=-1)))
        for dense in self.mlp:
            z = dense(z)
            if self.modulation is not None and dense is self.mlp[0]:
                z *= self.modulation(inputs.regions, tf.reduce_mean(weights, axis=1))
            z = self.dropout(collect("activations", dense.name, z))
        return collect("norms", "output", z), tf.reduce_mean(weights, axis=1)


class Modulation(Composite):
    """Factors from the attended regions, which start at 1.

    Photos of one kind share most of a pretrained encoder's features. Standardising those over
    the batch leaves what tells one image from another.
    """

    def __init__(self, width: int, strength: float, dropout: float) -> None:
        super().__init__(name="modulation")
        self._strength = strength
        self.norm = BatchNorm(scale=False, momentum=0.95, name="norm")
        self.dropout = Dropout(dropout, name="dropout")
        self.dense = keras.layers.Dense(width, kernel_initializer="zeros", name="dense")

    def call(self, regions: Tensor, weights: Tensor) -> Tensor:
        """From [batch, regions, features] and [batch, regions] to [batch, width]."""
        attended = tf.einsum("brf,br->bf", regions, weights)
        return 1 + self._strength * self.dense(self.dropout(self.norm(attended)))


class CentredL2Norm(keras.Layer):
    """Layer norm that divides by the root of the sum of squares, not of their mean."""

    def build(self, input_shape: Any) -> None:
        shape = input_shape[-1:]
        self.gamma = self.add_weight(name="gamma", shape=shape, initializer="ones", autocast=False)
        self.beta = self.add_weight(name="beta", shape=shape, initializer="zeros", autocast=False)

    def call(self, x: Tensor) -> Tensor:
        wide = tf.cast(x, tf.float32)
        centred = wide - tf.reduce_mean(wide, axis=-1, keepdims=True)
        squares = tf.reduce_sum(tf.square(centred), axis=-1, keepdims=True)
        return tf.cast(centred * tf.math.rsqrt(squares + 1e-6) * self.gamma + self.beta, x.dtype)


class Lstm(LstmCell):
    def call(self, words: Tensor, real: Tensor) -> Tensor:
        """Returns the output [batch, width] at each question's last real word."""
        cell = hidden = tf.zeros([tf.shape(words)[0], self.width], words.dtype)
        for word, is_real in zip(tf.unstack(words, axis=1), tf.unstack(real, axis=1), strict=True):
            cell, output = self.step(word, cell, hidden)
            # Padding is on the right, so the cell is never read again after it.
            hidden = tf.where(is_real[:, None], output, hidden)
        return hidden
