"""The BERT family of text encoders (Devlin et al., 2019)."""

from collections.abc import Callable, Mapping
from typing import Any

import keras
import tensorflow as tf

from normscope.backbones.safetensors_weights import load_transformers_weights
from normscope.errors import UserError
from normscope.interface import Tensor
from normscope.layers.attention import freeze_all_but_adapters
from normscope.layers.composite import Composite
from normscope.layers.encoder_block import EncoderBlock, EncoderSizes
from normscope.layers.fast_cpu.dropout import Dropout
from normscope.layers.normalization import LayerNorm
from normscope.layers.table import Table
from normscope.measuring.recorder import collect


class Bert(Composite):
    """Maps ids [batch, length], padded with 0, to [batch, length, hidden_dim]."""

    def __init__(
        self,
        *,
        hidden_dim: int,
        filter_dim: int,
        num_layers: int,
        num_heads: int,
        max_positions: int,
        norm_epsilon: float,
        dropout: float,
        frozen: bool = False,
        lora_rank: int = 0,
        weights: str | None = None,
    ) -> None:
        super().__init__(name="text_encoder")
        self._frozen, self._pretrained = frozen, weights
        sizes = EncoderSizes(hidden_dim, filter_dim, num_layers, num_heads, norm_epsilon)
        self._settings = sizes._asdict() | {"max_positions": max_positions}
        self._hidden_dim, self._max_positions = hidden_dim, max_positions
        self.positions = self._table(max_positions, "positions")
        self.segments = self._table(1, "segments")  # A question is all of the first segment.
        self.norm = LayerNorm(epsilon=norm_epsilon, name="norm")
        self.dropout = Dropout(dropout, name="dropout")
        self.blocks = [
            EncoderBlock(
                sizes, norm_first=False, lora_rank=lora_rank, dropout=dropout, name=f"block{number}"
            )
            for number in range(1, num_layers + 1)
        ]

    def make_word_table(self, vocab_size: int) -> None:
        """The model calls this, since only the data knows the size."""
        self.words = self._table(vocab_size, "words")

    def build(self, input_shape: Any) -> None:
        if input_shape[1] > self._max_positions:
            raise UserError(
                f"A question has {input_shape[1]} tokens, but the text encoder reads at most "
                f"{self._max_positions}. Lower data.max_question_length."
            )
        if self._frozen:
            freeze_all_but_adapters(self)

    def call(self, ids: Tensor, training: bool = False) -> Tensor:
        training, real = bool(training) and self.trainable, ids != 0
        places = tf.range(ids.shape[1])[None]
        x = self.words(ids) + self.segments(tf.zeros_like(places)) + self.positions(places)
        x = collect("norms", f"{self.name}/embeddings", self.norm(x), real)
        x = self.dropout(x, training=training)
        for block in self.blocks:
            x = block(x, real=real, training=training)
            collect("norms", f"{self.name}/{block.name}", x, real)
            collect("end_points", f"{self.name}/{block.name}", x)
        return x

    def load_pretrained(self) -> None:
        if self._pretrained:
            load_transformers_weights(self, self._pretrained, "bert", self._settings)

    @staticmethod
    def resolved(settings: Mapping[str, Any], pin: Callable[[str], str]) -> dict[str, Any]:
        return {"weights": pin(settings["weights"])} if settings.get("weights") else {}

    def _table(self, count: int, name: str) -> Table:
        initializer = keras.initializers.TruncatedNormal(stddev=0.02)
        return Table(count, self._hidden_dim, initializer, name=name)
