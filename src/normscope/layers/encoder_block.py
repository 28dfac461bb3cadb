"""The transformer block of ViT, DINOv2 and BERT."""

from typing import NamedTuple

import keras
import tensorflow as tf

from normscope.interface import Tensor
from normscope.layers.attention import Attention
from normscope.layers.composite import Composite
from normscope.layers.fast_cpu.dropout import Dropout
from normscope.layers.normalization import LayerNorm


class EncoderSizes(NamedTuple):
    hidden_dim: int
    filter_dim: int
    num_layers: int
    num_heads: int
    norm_epsilon: float


class EncoderBlock(Composite):
    """With `norm_first`, each branch reads a normed input. Otherwise each sum is normed."""

    def __init__(
        self,
        sizes: EncoderSizes,
        *,
        norm_first: bool,
        lora_rank: int,
        layer_scale: bool = False,
        dropout: float = 0.0,
        name: str,
    ) -> None:
        super().__init__(name=name)
        self._norm_first = norm_first
        self.attention_norm = LayerNorm(epsilon=sizes.norm_epsilon, name="attention_norm")
        self.attention = Attention(
            sizes.hidden_dim,
            sizes.num_heads,
            dropout=dropout,
            use_bias=True,
            lora_rank=lora_rank,
            name="attention",
        )
        self.attention_scale = LayerScale(name="attention_scale") if layer_scale else None
        self.mlp_norm = LayerNorm(epsilon=sizes.norm_epsilon, name="mlp_norm")
        self.mlp_in = keras.layers.Dense(sizes.filter_dim, activation="gelu", name="mlp_in")
        self.mlp_out = keras.layers.Dense(sizes.hidden_dim, name="mlp_out")
        self.mlp_scale = LayerScale(name="mlp_scale") if layer_scale else None
        self.dropout = Dropout(dropout, name="dropout")

    def call(self, x: Tensor, real: Tensor | None = None, training: bool = False) -> Tensor:
        """Tokens [batch, length, hidden_dim], of which those that are not `real` are not read."""
        read = self.attention_norm(x) if self._norm_first else x
        attended, _ = self.attention(read, *self.attention.remember(read, real))
        x = self._joined(x, attended, self.attention_scale, self.attention_norm)
        read = self.mlp_norm(x) if self._norm_first else x
        return self._joined(x, self.mlp_out(self.mlp_in(read)), self.mlp_scale, self.mlp_norm)

    def _joined(
        self, x: Tensor, branch: Tensor, scale: keras.Layer | None, norm: keras.Layer
    ) -> Tensor:
        x += self.dropout(branch if scale is None else scale(branch))
        return x if self._norm_first else norm(x)


class LayerScale(keras.Layer):
    """A learnt factor for each channel."""

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.gamma = self.add_weight(name="gamma", shape=input_shape[-1:], initializer="ones")

    def call(self, x: Tensor) -> Tensor:
        return x * tf.convert_to_tensor(self.gamma)
