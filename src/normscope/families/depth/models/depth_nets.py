"""From one image in 0..255 to disparities, the finest first."""

import math
from collections.abc import Sequence

import keras
import tensorflow as tf

from normscope.errors import UserError
from normscope.families.depth.geometry.resize import fitted, legacy_bilinear, reflected
from normscope.families.depth.models.blocks import (
    USUAL_DISPARITY,
    Conv,
    Encoder,
    decoder_width,
    disparity_of,
    linear,
    require_multiple,
)
from normscope.interface import Tensor
from normscope.layers.composite import Composite
from normscope.measuring.recorder import collect_activation, scope


class DispNet(Composite):
    """SfMLearner's. Each of the last stages also reads the disparity of the one before it."""

    def __init__(self, widths: Sequence[int], scales: int, dropout: float) -> None:
        super().__init__(name="depth_net")
        if len(widths) < scales:
            raise UserError(f"model.dispnet_widths needs a stage for each of {scales} scales.")
        stages = range(1, len(widths) + 1)
        self.encoder = Encoder(widths)
        self.dropout = keras.layers.Dropout(dropout, name="dropout")
        self.ups = [Conv(decoder_width(widths, j), 3, name=f"upcnv{j}", up=True) for j in stages]
        self.joins = [Conv(decoder_width(widths, j), 3, name=f"icnv{j}") for j in stages]
        self.heads = [linear(1, 3, f"disp{j}") for j in stages[:scales]]

    def call(self, images: Tensor, training: bool = False) -> list[Tensor]:
        require_multiple(images, 16, "DispNet")
        disparities: list[Tensor] = []
        with scope(self.name):
            *skips, x = self.encoder(tf.cast(images, self.compute_dtype) / 127.5 - 1)
            x = self.dropout(x, training=training)
            for level in reversed(range(len(self.ups))):
                size = (skips[level - 1] if level else images).shape[1:3]
                parts = [fitted(self.ups[level](x), size), *skips[level - 1 : level]]
                if disparities:
                    parts.append(tf.cast(legacy_bilinear(disparities[0], size), x.dtype))
                join = self.joins[level]
                x = collect_activation(join.name, join(tf.concat(parts, axis=-1)))
                if level < len(self.heads):
                    disparities.insert(0, disparity_of(self.heads[level](x)))
        return disparities


class BackboneDecoder(Composite):
    """A U-Net decoder in Monodepth2's layout. It joins the backbone's last stage of each size.

    Level i has the image's size over 2^i, and `widths[i]` channels, or the last of `widths`.
    """

    def __init__(self, widths: Sequence[int], scales: int, dropout: float) -> None:
        super().__init__(name="depth_net")
        widths = [*widths, *[widths[-1]] * 8]  # Those that the backbone does not need stay unbuilt.
        self.dropout = keras.layers.Dropout(dropout, name="dropout")
        self.ups = [keras.layers.Conv2D(w, 3, name=f"up{i}") for i, w in enumerate(widths)]
        self.joins = [keras.layers.Conv2D(w, 3, name=f"join{i}") for i, w in enumerate(widths)]
        self.heads = [_flat_head(f"disp{i}") for i in range(scales)]

    def call(self, stages: list[Tensor], images: Tensor, training: bool = False) -> list[Tensor]:
        height, width = images.shape[1:3]
        # Rounded, since unpadded backbones shave off a few pixels.
        by_level = {round(math.log2(width / x.shape[2])): x for x in stages}
        deepest = max(by_level)
        if deepest < len(self.heads):
            raise UserError(
                f"model.num_scales is {len(self.heads)}, but the backbone halves the image only "
                f"{deepest} times."
            )
        require_multiple(images, 2**deepest, "this backbone's decoder")
        x = self.dropout(by_level[deepest], training=training)
        disparities: list[Tensor] = []
        for level in reversed(range(deepest)):
            size = (height >> level, width >> level)
            parts = [tf.nn.elu(self.ups[level](reflected(x)))]
            parts += [by_level[level]] if level in by_level else []
            x = tf.concat([_nearest(part, size) for part in parts], axis=-1)
            x = tf.nn.elu(self.joins[level](reflected(x)))
            x = collect_activation(f"{self.name}/level{level}", x)
            if level < len(self.heads):
                disparities.insert(0, disparity_of(self.heads[level](reflected(x))))
        return disparities


def _flat_head(name: str) -> keras.Layer:
    """Starts smooth, because the quickest way to smooth a noisy map is to saturate it."""
    return keras.layers.Conv2D(
        1,
        3,
        kernel_initializer=keras.initializers.VarianceScaling(0.01),
        bias_initializer=keras.initializers.Constant(-math.log(10 / USUAL_DISPARITY - 1)),
        name=name,
    )


def _nearest(x: Tensor, size: tuple[int, int]) -> Tensor:
    height, width = x.shape[1:3]
    if (height, width) == size:
        return x
    if (2 * height, 2 * width) == size:
        return tf.nn.depth_to_space(tf.concat([x] * 4, axis=-1), 2)
    for axis, length in enumerate(size, start=1):
        x = tf.gather(x, (2 * tf.range(length) + 1) * x.shape[axis] // (2 * length), axis=axis)
    return x
