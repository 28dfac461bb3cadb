"""What all VQA models share: reading the batch, embedding the question, and the answer head."""

from typing import Any, NamedTuple

import keras
import tensorflow as tf

from normscope.backbones.base import Backbone
from normscope.interface import Tensor, Tensors
from normscope.layers.composite import Composite
from normscope.recording.recorder import collect


class Inputs(NamedTuple):
    regions: Tensor  # [batch, regions, features]
    region_mask: Tensor | None  # [batch, regions]; None for a grid, which has no padding.
    words: Tensor  # [batch, tokens, hidden_dim]
    word_mask: Tensor  # [batch, tokens]


class VqaModel(Composite):
    """Maps a batch to `logits` [batch, num_answers].

    The batch has `question` (token ids, padded with 0) and one of: `regions` (detector features,
    padded with zero vectors), `features` (the backbone's cached output) or `image`.
    """

    def __init__(
        self,
        *,
        vocab_size: int,
        num_answers: int,
        hidden_dim: int,
        scale_embedding: bool,
        backbone: Backbone | None = None,
    ) -> None:
        super().__init__(name="vqa")
        self.hidden_dim = hidden_dim
        self.backbone = backbone
        self.embedding = WordEmbedding(vocab_size, hidden_dim, scaled=scale_embedding)
        self.head = keras.layers.Dense(num_answers, name="head")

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
        question = batch["question"]
        fused, attention = self.fuse(
            Inputs(regions, region_mask, self.embedding(question), question != 0)
        )
        collect("end_points", "attention", tf.reshape(attention, [-1, *grid]))
        collect("end_points", "fused", fused)
        return {"logits": self.head(fused)}

    def _encode(self, images: Tensor) -> Tensor:
        if self.backbone is None:
            raise ValueError("The batch has raw images, so the model needs a backbone.")
        return self.backbone(images)


class WordEmbedding(keras.Layer):
    """Padding (id 0) maps to zero, so row 0 gets no gradient."""

    def __init__(self, vocab_size: int, width: int, *, scaled: bool) -> None:
        super().__init__(name="embedding")
        self._scale = width**0.5 if scaled else 1.0
        self.table = self.add_weight(
            name="table", shape=(vocab_size, width), initializer=unit_norm_initializer(width)
        )

    def call(self, ids: Tensor) -> Tensor:
        rows = tf.gather(tf.convert_to_tensor(self.table), ids)
        return rows * (self._scale * tf.cast(ids != 0, rows.dtype))[..., None]


def unit_norm_initializer(width: int) -> Any:
    """Rows start with a norm of about 1."""
    return keras.initializers.RandomNormal(stddev=width**-0.5)
