"""What all VQA models share: reading the batch, embedding the question, and the answer head."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from normscope.backbones.base import Backbone
from normscope.backbones.bert import Bert
from normscope.errors import UserError
from normscope.families.columns.encoding import FeatureColumns
from normscope.families.vqa.models.transformer import LayerSettings
from normscope.families.vqa.models.word_head import WordHead, WordSettings
from normscope.interface import Tensor, Tensors
from normscope.layers.composite import Composite
from normscope.layers.table import Table
from normscope.measuring.recorder import collect


class Inputs(NamedTuple):
    regions: Tensor  # [batch, regions, features]
    region_mask: Tensor | None  # [batch, regions]; None for a grid, which has no padding.
    words: Tensor  # [batch, tokens, hidden_dim]
    word_mask: Tensor  # [batch, tokens]

    def joint_mask(self) -> Tensor:
        """[batch, regions + tokens]: false at padding."""
        real = self.region_mask
        if real is None:
            real = tf.ones(tf.shape(self.regions)[:2], tf.bool)
        return tf.concat([real, self.word_mask], axis=1)


class VqaModel(Composite):
    """Maps a batch to `logits` [batch, num_answers], or with a `head` to a `WordHead`'s outputs.

    The batch has `question` (token ids, padded with 0) and one of: `regions` (detector features,
    padded with zero vectors), `features` (the backbone's cached output) or `image`. A table's
    further `columns` become one more word, before the question. With a `text_encoder`, the words
    are a projection of its output, or of that output cached as `question_features`.
    """

    def __init__(
        self,
        *,
        vocab_size: int,
        num_answers: int,
        hidden_dim: int,
        scale_embedding: bool,
        backbone: Backbone | None = None,
        text_encoder: Bert | None = None,
        head: WordSettings | None = None,
        answer_shape: Sequence[int] = (),
        columns: Sequence[Mapping[str, Any]] = (),
    ) -> None:
        super().__init__(name="vqa")
        self.hidden_dim = hidden_dim
        self.backbone = backbone
        self.text_encoder = text_encoder
        if text_encoder is None:
            self.embedding = WordEmbedding(vocab_size, hidden_dim, scaled=scale_embedding)
        else:
            text_encoder.make_word_table(vocab_size)
            self.word_projection = keras.layers.Dense(hidden_dim, name="word_projection")
        self.columns = FeatureColumns(columns, "columns") if columns else None
        if columns:
            self.column_word = keras.layers.Dense(hidden_dim, name="column_word")
        if head is None:
            self.head = keras.layers.Dense(num_answers, name="head")
        elif answer_shape:
            self.head = WordHead(head, *answer_shape)
        else:
            raise UserError("model.head writes words, so data.max_answer_words must be set.")

    def fuse(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """Returns one vector per example, and the attention over regions [batch, regions]."""
        raise NotImplementedError

    def call(self, batch: Tensors, training: bool = False) -> Tensors:
        if "regions" in batch:
            regions = batch["regions"]
            region_mask, grid = tf.reduce_any(regions != 0, axis=-1), regions.shape[1:2]
        else:
            features = batch["features"] if "features" in batch else self._encode(batch["image"])
            region_mask, grid = None, features.shape[1:3]
            regions = tf.reshape(features, [-1, grid.num_elements(), features.shape[-1]])
        inputs = Inputs(regions, region_mask, *self._words(batch))
        fused, attention = self.fuse(inputs)
        collect("end_points", "attention", tf.reshape(attention, [-1, *grid]))
        collect("end_points", "fused", fused)
        if not isinstance(self.head, WordHead):
            return {"logits": self.head(fused)}
        real, answer = inputs.joint_mask(), batch.get("answer_words")
        outputs, weights = self.head(fused, regions, inputs.words, real, answer, training=training)
        on_regions, on_words = tf.split(weights, [regions.shape[1], -1], axis=-1)
        on_grid = tf.reshape(on_regions, [-1, weights.shape[1], *grid])
        on_question = on_words[..., -batch["question"].shape[1] :]
        collect("end_points", "word_attention", on_grid)
        collect("end_points", "word_attention_on_question", on_question)
        return outputs

    def _words(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        ids = batch["question"]
        real = ids != 0
        if self.text_encoder is None:
            words = self.embedding(ids)
        else:
            cached = batch.get("question_features")
            words = self.word_projection(self.text_encoder(ids) if cached is None else cached)
            words *= tf.cast(real, words.dtype)[..., None]
        if self.columns is None:
            return words, real
        word = self.column_word(collect("norms", "columns", self.columns(batch)))[:, None]
        real = tf.pad(real, [[0, 0], [1, 0]], constant_values=True)
        return tf.concat([word, words], axis=1), real

    def _encode(self, images: Tensor) -> Tensor:
        if self.backbone is None:
            raise ValueError("The batch has raw images, so the model needs a backbone.")
        return self.backbone(images)


class TransformerVqa(VqaModel):
    """A model whose transformer layers share their `settings`."""

    def __init__(
        self,
        *,
        hidden_dim: int,
        filter_dim: int,
        num_heads: int,
        dropout: float,
        attention_dropout: float | None,
        relu_dropout: float | None,
        norm_position: str = "before",
        **common: Any,
    ) -> None:
        super().__init__(hidden_dim=hidden_dim, **common)
        self.settings = LayerSettings(
            hidden_dim,
            filter_dim,
            num_heads,
            dropout,
            attention_dropout,
            relu_dropout,
            norm_position,
        )


class WordEmbedding(Table):
    """Padding (id 0) maps to zero, so row 0 gets no gradient."""

    def __init__(self, vocab_size: int, width: int, *, scaled: bool) -> None:
        super().__init__(vocab_size, width, unit_norm_initializer(width), name="embedding")
        self._scale = width**0.5 if scaled else 1.0

    def call(self, ids: Tensor) -> Tensor:
        rows = self.rows(ids)
        return rows * (self._scale * tf.cast(ids != 0, rows.dtype))[..., None]


def unit_norm_initializer(width: int) -> Any:
    """Rows start with a norm of about 1."""
    return keras.initializers.RandomNormal(stddev=width**-0.5)
