"""`vqa_self_attention`: one encoder per modality, one cross attention, and an MLP."""

from dataclasses import replace
from typing import Any

import keras
import tensorflow as tf

from normscope.errors import UserError
from normscope.families.vqa.models.base import Inputs, TransformerVqa
from normscope.families.vqa.models.transformer import (
    LayerSettings,
    Stack,
    encoder_norm_names,
    first_query_attention,
    layer_norm,
)
from normscope.interface import Tensor
from normscope.layers.attention import Attention, timing_signal
from normscope.layers.fast_cpu.dropout import Dropout
from normscope.measuring.recorder import collect

_COMBINERS = {
    "concat": lambda image, question: tf.concat([image, question], axis=-1),
    "sum": tf.add,
    "product": tf.multiply,
}


class SelfAttentionVqa(TransformerVqa):
    def __init__(
        self,
        *,
        num_encoder_layers: int,
        image_hidden_dim: int | None,
        image_filter_dim: int | None,
        project_regions: bool,
        encode_regions: bool,
        scale_attention: bool,
        combine: str,
        num_mlp_layers: int,
        mlp_dim: int,
        mlp_dropout: float | None,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        settings = replace(self.settings, scale_attention=scale_attention)
        self._image_width = image_hidden_dim or settings.hidden_dim
        self._combine = _COMBINERS[combine]
        self.region_projection = (
            keras.layers.Dense(self._image_width, name="region_projection")
            if project_regions
            else None
        )
        self.image_encoder = None
        if encode_regions:
            filter_dim = image_filter_dim or settings.filter_dim
            own = replace(settings, hidden_dim=self._image_width, filter_dim=filter_dim)
            self.image_encoder = _encoder(own, num_encoder_layers, "image_feat", "image_encoder")
        else:
            self.region_norm = layer_norm("region_norm")
        self.question_encoder = _encoder(settings, num_encoder_layers, "query", "question_encoder")
        self.attention = Attention(
            settings.hidden_dim,
            settings.num_heads,
            dropout=settings.rate(settings.attention_dropout),
            scaled=scale_attention,
            project_output=False,
            name="attention",
        )
        self.mlp = [keras.layers.Dense(mlp_dim, name=f"mlp_{i}") for i in range(num_mlp_layers)]
        self.mlp_norms = [layer_norm(f"mlp_norm_{i}") for i in range(num_mlp_layers)]
        self.dropout = Dropout(settings.dropout, name="dropout")
        self.mlp_dropout = Dropout(settings.rate(mlp_dropout), name="mlp_dropout")

    def fuse(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        regions, question = self._read_regions(inputs), self._read_question(inputs)
        memory = self.attention.remember(regions, inputs.region_mask)
        attended, weights = self.attention(question[:, None], *memory)
        image = collect("norms", "image_ave", attended[:, 0])
        z = self.mlp_dropout(collect("norms", "image_question", self._combine(image, question)))
        for index, (dense, norm) in enumerate(zip(self.mlp, self.mlp_norms, strict=True)):
            # In the original each layer overwrote this record, so the last keeps its name.
            name = "mlp_feature" if index == len(self.mlp) - 1 else f"mlp_feature_{index}"
            z = tf.nn.relu(norm(collect("norms", name, dense(z))))
            z = self.mlp_dropout(collect("activations", dense.name, z))
        return collect("norms", "output", z), first_query_attention(weights, regions.shape[1])

    def _read_regions(self, inputs: Inputs) -> Tensor:
        x, real = inputs.regions, inputs.region_mask
        if self.region_projection is not None:
            x = collect("norms", "image_feat_after_proj", self.region_projection(x), real)
        x = self.dropout(x)
        if self.image_encoder is None:
            return collect("norms", "image_feat_after_layer", self.region_norm(x), real)
        if x.shape[-1] != self._image_width:
            raise UserError(
                f"model.project_regions is false, so model.image_hidden_dim should be the regions' "
                f"width, {x.shape[-1]}, but is {self._image_width}."
            )
        return collect("norms", "image_feat_encoded", self.image_encoder(x, real=real)[0], real)

    def _read_question(self, inputs: Inputs) -> Tensor:
        real = inputs.word_mask
        words = collect("norms", "question_embedding", inputs.words, real)
        words = self.dropout(words + tf.constant(timing_signal(*words.shape[1:]), words.dtype))
        encoded = collect("norms", "query_encode", self.question_encoder(words, real=real)[0], real)
        pooled = tf.reduce_max(tf.where(real[..., None], encoded, encoded.dtype.min), axis=1)
        return collect("norms", "query_maxpool", pooled)


def _encoder(settings: LayerSettings, depth: int, prefix: str, name: str) -> Stack:
    return Stack(settings, depth, cross=False, norm_names=encoder_norm_names(prefix), name=name)
