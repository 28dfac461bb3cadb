"""From a batch to its representations, for every model of the family."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any, Literal

import keras
import tensorflow as tf

from normscope.backbones.base import Backbone, ConvNorm
from normscope.errors import UserError
from normscope.families.taskonomy.colour_ops import lightness
from normscope.families.taskonomy.models.transfer import PixelTransfer, RepresentationTransfer
from normscope.interface import Tensor, Tensors
from normscope.internals.keras import sublayers
from normscope.layers.composite import Composite
from normscope.measuring.recorder import collect, collect_activation, scope


class EncoderModel(Composite):
    """A backbone and `compress` make an image's representation, and `predict` reads those.

    With several images the encoder is called once for each, under `tower_<i>/`. So in training,
    each call normalises over its own images and makes its own update of the moving statistics.
    """

    def __init__(
        self,
        *,
        target: Mapping[str, Any],
        backbone: Backbone,
        representation_dim: int,
        decoder_only: bool,
        transfer: Literal["none", "representation", "pixels"],
        pixels_grid: int,
        weight_decay: float,
    ) -> None:
        super().__init__(name="model")
        if transfer != "none" and not decoder_only:
            raise UserError(f"model.transfer is {transfer}, which needs model.decoder_only=true.")
        self.backbone = None if decoder_only else backbone
        self.compress = None if decoder_only else ConvNorm(representation_dim, 3, name="compress")
        self.transfer = RepresentationTransfer() if transfer == "representation" else None
        if transfer == "pixels":
            self.transfer = PixelTransfer(pixels_grid)
        self._reads_stored = decoder_only and transfer != "pixels"
        self._target_shape, self._weight_decay = tuple(target["shape"]), weight_decay
        self._colorizes, self._regularized = target.get("kind") == "colours", False

    def predict(self, representations: list[Tensor], training: bool) -> Tensors:
        raise NotImplementedError

    def weight_decay_of(self, part: keras.Layer) -> float:
        return self._weight_decay

    def encode(self, images: Tensor) -> Tensor:
        """The representation that other tasks transfer from."""
        assert self.backbone is not None
        if self._colorizes:
            images = 2.55 * lightness(images)  # In 0..255, as a backbone takes its pixels.
            images = images if self.backbone.takes_one_channel else tf.repeat(images, 3, axis=-1)
        return self._compressed(self.backbone(images))

    def call(self, batch: Tensors, training: bool = False) -> Tensors:
        key = self._input_key(batch)
        several = batch[key].shape.rank == 5
        representations = []
        for index, x in enumerate(tf.unstack(batch[key], axis=1) if several else [batch[key]]):
            with scope(f"tower_{index}") if several else nullcontext():
                if self.backbone is not None:
                    x = self._compressed(x) if key == "features" else self.encode(x)
                elif self._reads_stored:
                    collect_activation("representation", x)
                representations.append(x if self.transfer is None else self.transfer(x))
        outputs = self.predict(representations, training)
        for name, value in outputs.items():
            collect("end_points", name, collect("norms", name, value))
        self._regularize()
        return outputs

    def _compressed(self, features: Tensor) -> Tensor:
        assert self.compress is not None
        return collect_activation("representation", tf.nn.relu(self.compress(features)))

    def _input_key(self, batch: Tensors) -> str:
        if self._reads_stored and "representation" not in batch:
            raise UserError(
                "model.decoder_only is true, so data.representations must name the runs whose "
                "encoders it reads."
            )
        if "representation" in batch and not self._reads_stored:
            raise UserError(
                "data.representations is set, but the model reads images. Set "
                "model.decoder_only=true, with model.transfer=none or representation."
            )
        return next(k for k in ("representation", "features", "image", "images") if k in batch)

    def _regularize(self) -> None:
        """Kernels exist only after the first call, and any backbone's should decay."""
        if self._regularized:
            return
        self._regularized = True
        for part in sublayers(self):
            decay = self.weight_decay_of(part)
            if decay:
                for kernel in (weight for weight in part.weights if "kernel" in weight.name):
                    kernel.regularizer = kernel_decay(decay)


def kernel_decay(decay: float) -> keras.Regularizer:
    """`decay` times half the sum of squares."""
    return keras.regularizers.L2(decay / 2)
