"""Transformer layers, and stacks of them that record the original's norms."""

from collections.abc import Mapping
from dataclasses import dataclass

import keras
import tensorflow as tf

from normscope.interface import Tensor
from normscope.layers.attention import Attention, Memory
from normscope.layers.composite import Composite
from normscope.layers.fast_cpu.dense import NarrowingDense
from normscope.layers.fast_cpu.dropout import Dropout
from normscope.layers.normalization import LayerNorm
from normscope.measuring.recorder import collect, is_recording

NormNames = Mapping[str, tuple[str, str]]
"""By sublayer, the names of its branch and of the stream that it passes on."""


@dataclass(frozen=True)
class LayerSettings:
    hidden_dim: int
    filter_dim: int
    num_heads: int
    dropout: float  # On each branch, before it is added.
    attention_dropout: float | None
    relu_dropout: float | None
    norm_position: str  # Before each branch, or after each add.
    scale_attention: bool = True

    def rate(self, own: float | None) -> float:
        """A dropout rate of None follows `dropout`."""
        return self.dropout if own is None else own


def layer_norm(name: str) -> keras.Layer:
    return LayerNorm(epsilon=1e-6, name=name)


def final_norm(settings: LayerSettings) -> keras.Layer | None:
    """None where the last sublayer has just normalised the stream."""
    return None if settings.norm_position == "after" else layer_norm("norm")


class FeedForward(Composite):
    def __init__(self, settings: LayerSettings) -> None:
        super().__init__(name="ffn")
        self.inner = keras.layers.Dense(settings.filter_dim, name="inner")
        self.dropout = Dropout(settings.rate(settings.relu_dropout), name="dropout")
        self.outer = NarrowingDense(settings.hidden_dim, name="outer")

    def call(self, x: Tensor, real: Tensor | None, label: str) -> Tensor:
        hidden = self.inner(x)
        if is_recording("activations"):
            collect("activations", f"{label}/ffn", tf.nn.relu(hidden), real)
        return self.outer(self.dropout(hidden, relu=True))


class TransformerLayer(Composite):
    """Self attention, then optionally attention to a memory, then optionally a feed-forward net."""

    def __init__(
        self,
        settings: LayerSettings,
        *,
        cross: bool,
        feed_forward: bool = True,
        norm_names: NormNames | None = None,
        name: str,
    ) -> None:
        super().__init__(name=name)
        self._norm_names = dict(norm_names or {})
        self._norms_after = settings.norm_position == "after"
        shape = (settings.hidden_dim, settings.num_heads)
        rate = settings.rate(settings.attention_dropout)
        self.self_norm = layer_norm("self_norm")
        self.self_attention = Attention(
            *shape, dropout=rate, scaled=settings.scale_attention, name="self_attention"
        )
        if cross:
            self.cross_norm = layer_norm("cross_norm")
            self.cross_attention = Attention(*shape, dropout=rate, name="cross_attention")
        self.ffn_norm = layer_norm("ffn_norm") if feed_forward else None
        self.ffn = FeedForward(settings) if feed_forward else None
        self.dropout = Dropout(settings.dropout, name="dropout")

    def remember(self, source: Tensor | None, mask: Tensor | None) -> Memory | None:
        return None if source is None else self.cross_attention.remember(source, mask)

    def call(
        self, x: Tensor, real: Tensor | None, memory: Memory | None, label: str
    ) -> tuple[Tensor, Tensor | None]:
        """Returns the new stream and the weights on the memory.

        `real` [batch, length] is false at padding. `label` names this call's activations.
        """
        read = self._read(x, self.self_norm)
        branch, _ = self.self_attention(read, *self.self_attention.remember(read, real))
        x, weights = self._add("self", x, branch, self.self_norm, real), None
        if memory is not None:
            branch, weights = self.cross_attention(self._read(x, self.cross_norm), *memory)
            x = self._add("cross", x, branch, self.cross_norm, real)
        if self.ffn is not None:
            branch = self.ffn(self._read(x, self.ffn_norm), real=real, label=label)
            x = self._add("ffn", x, branch, self.ffn_norm, real)
        return x, weights

    def _read(self, x: Tensor, norm: keras.Layer) -> Tensor:
        """What a branch gets of the stream."""
        return x if self._norms_after else norm(x)

    def _add(
        self, sublayer: str, x: Tensor, branch: Tensor, norm: keras.Layer, real: Tensor | None
    ) -> Tensor:
        x += self.dropout(branch)
        if self._norms_after:
            x = norm(x)
        for name, tensor in zip(self._norm_names.get(sublayer, ()), (branch, x), strict=False):
            collect("norms", name, tensor, real)
        return x


class Stack(Composite):
    """Layers with weights of their own, and any final norm."""

    def __init__(
        self, settings: LayerSettings, depth: int, *, cross: bool, norm_names: NormNames, name: str
    ) -> None:
        super().__init__(name=name)
        self.blocks = [
            TransformerLayer(
                settings,
                cross=cross,
                norm_names={
                    k: (f"{a}_{index}", f"{b}_{index}") for k, (a, b) in norm_names.items()
                },
                name=f"layer_{index}",
            )
            for index in range(depth)
        ]
        self.norm = final_norm(settings)

    def call(
        self,
        x: Tensor,
        real: Tensor | None = None,
        source: Tensor | None = None,
        source_real: Tensor | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """Returns the result, and the last layer's weights on `source`."""
        for block in self.blocks:
            memory = block.remember(source, source_real)
            x, weights = block(x, real=real, memory=memory, label=f"{self.name}/{block.name}")
        return x if self.norm is None else self.norm(x), weights


def encoder_norm_names(prefix: str) -> NormNames:
    return {
        "self": (f"{prefix}_self_attention", f"{prefix}_self_attention_postprocess"),
        "cross": (f"{prefix}_decoder_attention", f"{prefix}_decoder_attention_post"),
        "ffn": (f"{prefix}_ffn", f"{prefix}_ffn_postprocess"),
    }


DECODER_NORM_NAMES: NormNames = {
    "self": ("decoder_self_attention", "decoder_self_attention_post"),
    "cross": ("decoder_encoder_attention", "decoder_encoder_attention_post"),
    "ffn": ("decoder_ffn", "decoder_ffn_post"),
}


def first_query_attention(weights: Tensor, num_regions: int) -> Tensor:
    """From [batch, heads, queries, keys], the heads' mean weight on each region."""
    return tf.reduce_mean(weights[:, :, 0, :num_regions], axis=1)
