"""The base of the models that read regions and words as one sequence, then decode one query."""

from typing import Any

import keras
import tensorflow as tf

from normscope.families.vqa.models.base import Inputs, TransformerVqa
from normscope.families.vqa.models.transformer import first_query_attention
from normscope.interface import Tensor
from normscope.layers.attention import timing_signal
from normscope.layers.fast_cpu.dense import NarrowingDense
from normscope.layers.fast_cpu.dropout import Dropout
from normscope.measuring.recorder import collect


class JointModel(TransformerVqa):
    times_words = True
    """Whether the words get their timing signal here, before the encoder."""

    def __init__(self, **common: Any) -> None:
        super().__init__(**common)
        hidden_dim = self.hidden_dim
        self.region_projection = NarrowingDense(hidden_dim, name="region_projection")
        self.dropout = Dropout(self.settings.dropout, name="dropout")
        limit = (3 / hidden_dim) ** 0.5
        self.query = self.add_weight(
            name="query",
            shape=(hidden_dim,),
            initializer=keras.initializers.RandomUniform(-limit, limit),
        )

    def decode(self, sequence: Tensor, query: Tensor, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """Returns the final query [batch, 1, hidden_dim] and its last weights on the sequence.

        `sequence` is [batch, regions + tokens, hidden_dim].
        """
        raise NotImplementedError

    def fuse(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        regions = self.region_projection(inputs.regions)
        collect("norms", "image_feat_after_proj", regions, inputs.region_mask)
        words = collect("norms", "question_embedding", inputs.words, inputs.word_mask)
        if self.times_words:
            words += tf.constant(timing_signal(*words.shape[1:]), words.dtype)
        query = self.hidden_dim**0.5 * tf.convert_to_tensor(self.query)
        sequence = self.dropout(tf.concat([regions, words], axis=1))
        query = self.dropout(tf.tile(query[None, None], [tf.shape(words)[0], 1, 1]))
        decoded, weights = self.decode(sequence, query, inputs)
        collect("norms", "decoder_output", decoded)
        return decoded[:, 0], first_query_attention(weights, regions.shape[1])
