"""Layered scene inference: layers of colour and disparity, rendered into the other view."""

import math
from collections.abc import Sequence
from typing import Literal

import keras
import tensorflow as tf

from normscope.errors import UserError
from normscope.families.depth.geometry.splat import precedence, splat
from normscope.families.depth.models.blocks import (
    Conv,
    Encoder,
    collect_disparity,
    decoder_width,
    linear,
    require_multiple,
    slim_norm,
)
from normscope.interface import Tensor, Tensors
from normscope.layers.composite import Composite
from normscope.layers.fast_cpu.convolution import Conv2D
from normscope.measuring.recorder import collect, collect_activation, scope

_MOST_STAGES = 12


class Decoder(Composite):
    """Each stage j of `widths`, from the highest, doubles the size and joins `skips[j - 2]`."""

    def __init__(self, widths: dict[int, int], momentum: float, name: str) -> None:
        super().__init__(name=name)
        self._stages = tuple(sorted(widths, reverse=True))
        self.ups = [
            Conv(widths[j], 4, name=f"upcnv{j}", up=True, momentum=momentum) for j in self._stages
        ]
        self.joins = [
            Conv(widths[j], 3, name=f"upcnv{j}b", momentum=momentum) for j in self._stages
        ]

    def call(self, x: Tensor, skips: list[Tensor], first: int = _MOST_STAGES) -> Tensor:
        for j, up, join in zip(self._stages, self.ups, self.joins, strict=True):
            if j <= first:
                skip = skips[j - 2 : j - 1] if j > 1 else []
                joined = tf.concat([up(x), *skip], axis=-1)
                x = collect_activation(f"{self.name}/{join.name}", join(joined))
        return x


class LayeredScene(Composite):
    """Takes `frames` [batch, 2, ...], `intrinsics`, and the `motion` from the first to the second.

    Outputs have the view on axis 1 and the layer on axis 2. `colours`, `disparities` and `shares`
    (how visible a layer is) are in the view itself. `rendered` and `rendered_layers` show the other
    view, at half the size.

    With `geometry_first`, the front layer has the input's colours, the layers start as planes, and
    the soft depth test passes no gradient, which would drown that of where a pixel lands. Unless
    `plain_heads`, the other layers predict a change to the input's colours, because a grey layer
    looks the same wherever it lands and so learns no disparity.
    """

    def __init__(
        self,
        *,
        trunk: Literal["unet", "plain"],
        widths: Sequence[int],
        code_dim: int,
        num_layers: int,
        own_stages: int,
        max_disparity: float,
        background_disparity: float,
        norm_momentum: float,
        dropout: float,
        geometry_first: bool = False,
        plain_heads: bool = False,
    ) -> None:
        super().__init__(name="model", autocast=False)  # Cameras stay float32 in mixed precision.
        if own_stages >= len(widths):
            raise UserError(f"model.own_stages should be below the {len(widths)} of model.widths.")
        self._own_stages, self._largest = own_stages, max_disparity
        self._background = background_disparity
        self._geometry_first, self._plain_heads = geometry_first, plain_heads
        self.encoder = Encoder(widths, norm_momentum)
        self.dropout = keras.layers.Dropout(dropout, name="dropout")
        simple = {j: widths[min(j, len(widths)) - 1] for j in range(1, _MOST_STAGES + 1)}
        shared = {j: decoder_width(widths, j) for j in range(own_stages + 1, len(widths) + 1)}
        self.decoder = Decoder(shared if trunk == "unet" else simple, norm_momentum, "decoder")
        sizes = enumerate((2 * code_dim, code_dim, code_dim) if trunk == "plain" else (), start=1)
        self.code = [
            [
                keras.layers.Dense(n, use_bias=False, name=f"fc_{i}"),
                slim_norm(norm_momentum, f"norm_{i}"),
            ]
            for i, n in sizes
        ]
        own = {j: simple[j] for j in range(1, own_stages + 1)}
        self.predictors = [
            [
                Decoder(own, norm_momentum, f"layer_{n}"),
                _flat_head(n) if geometry_first else linear(4, 3, f"pred_{n}"),
            ]
            for n in range(num_layers)
        ]

    def call(self, batch: Tensors, training: bool = False) -> Tensors:
        motion, intrinsics = batch["motion"], batch["intrinsics"]
        views = []
        for index, moved in enumerate((motion, _inverse(motion))):
            with scope(f"view_{index}"):
                layers = self._predicted(batch["frames"][:, index], training)
            views.append(self._rendered(layers, moved, intrinsics))
        outputs = {key: tf.stack([view[key] for view in views], axis=1) for key in views[0]}
        for name, value in outputs.items():
            collect("end_points", name, value)
        return outputs | {"max_disparity": tf.fill([motion.shape[0]], self._largest)}

    def _predicted(self, images: Tensor, training: bool) -> list[tuple[Tensor, Tensor]]:
        require_multiple(images, 2 ** len(self.encoder.stages), "layered_scene's model.widths")
        skips = self.encoder(tf.cast(images, self.compute_dtype) / 255)
        x = self.dropout(skips[-1], training=training)
        if self.code:
            x, skips = self._through_code(x, *images.shape[1:3]), []
        else:
            x = self.decoder(x, skips)
        layers: list[tuple[Tensor, Tensor]] = []
        for decoder, last in self.predictors:
            logits = tf.cast(last(decoder(x, skips)), tf.float32)
            if self._geometry_first and not self._plain_heads:
                logits = logits + _input_logits(images) if layers else _with_copied_border(logits)
            values = tf.sigmoid(logits)
            is_copied = self._geometry_first and not layers
            colours = tf.cast(images, tf.float32) / 255 if is_copied else values[..., :3]
            layers.append((colours, self._largest * values[..., -1:]))
            collect_disparity(f"{decoder.name}/disparity", layers[-1][1])
        return layers

    def _through_code(self, x: Tensor, height: int, width: int) -> Tensor:
        if height != width or height & (height - 1):
            raise UserError(
                f"data.image_size is {[height, width]}, but model.trunk=plain needs a square whose "
                "side is a power of two."
            )
        x = tf.reshape(x, [x.shape[0], -1])
        for dense, norm in self.code:
            x = collect_activation(dense.name, tf.nn.relu(norm(dense(x))))
        return self.decoder(x[:, None, None], [], first=int(math.log2(height)) - self._own_stages)

    def _rendered(
        self, layers: list[tuple[Tensor, Tensor]], motion: Tensor, intrinsics: Tensor
    ) -> Tensors:
        backdrop = precedence(tf.constant(self._background), self._largest)  # It is white.
        camera = (motion, intrinsics, self._largest)
        canvases = [
            splat(*layer, *camera, learn_depth_test=not self._geometry_first) + backdrop
            for layer in layers
        ]
        each, whole = tf.stack(canvases, axis=1), tf.add_n(canvases)
        colours, disparities = (tf.stack(part, axis=1) for part in zip(*layers, strict=True))
        weights = precedence(disparities, self._largest)
        weights = tf.stop_gradient(weights) if self._geometry_first else weights
        return {
            "colours": colours,
            "disparities": disparities,
            "shares": weights / (tf.reduce_sum(weights, axis=1, keepdims=True) + backdrop),
            "rendered_layers": each[..., :3] / each[..., 3:],
            "rendered": whole[..., :3] / whole[..., 3:],
        }


def _flat_head(layer: int) -> keras.Layer:
    """Each layer starts as a plane behind the last. Only the front one has no colours."""
    biases = [0.0, 0.0, 0.0, -0.5 - layer] if layer else [-0.5]
    return Conv2D(
        len(biases),
        3,
        padding="same",
        kernel_initializer=keras.initializers.VarianceScaling(0.001),
        bias_initializer=keras.initializers.Constant(biases),
        dtype="float32",  # In 16 bits, the biases would round a nearly flat map to a flat one.
        name=f"pred_{layer}",
    )


def _input_logits(images: Tensor) -> Tensor:
    """Of the three colours, and 0 for the disparity. Half a grey level keeps them finite."""
    levels = tf.cast(images, tf.float32)
    return tf.pad(tf.math.log((levels + 0.5) / (255.5 - levels)), [[0, 0], [0, 0], [0, 0], [0, 1]])


def _with_copied_border(maps: Tensor) -> Tensor:
    """The outermost pixels see zero padding, and mostly land in the margin that the loss omits."""
    return tf.pad(maps[:, 1:-1, 1:-1], [[0, 0], [1, 1], [1, 1], [0, 0]], "SYMMETRIC")


def _inverse(motion: Tensor) -> Tensor:
    turn = tf.linalg.matrix_transpose(motion[:, :3, :3])
    return tf.concat([turn, -turn @ motion[:, :3, 3:]], axis=-1)
