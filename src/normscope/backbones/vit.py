"""Vision transformers: ViT (Dosovitskiy et al., 2021) and DINOv2 (Oquab et al., 2023)."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal

import keras
import numpy as np
import tensorflow as tf

from normscope.backbones.base import Backbone
from normscope.backbones.pixel_statistics import pixel_statistics
from normscope.backbones.safetensors_weights import load_transformers_weights
from normscope.errors import UserError
from normscope.interface import Array, Tensor
from normscope.layers.attention import freeze_all_but_adapters
from normscope.layers.encoder_block import EncoderBlock, EncoderSizes
from normscope.layers.normalization import LayerNorm
from normscope.measuring.recorder import collect

_CUBIC = -0.75  # The constant of PyTorch's bicubic kernel. TensorFlow's is -0.5.


class VisionTransformer(Backbone):
    """A stage is a grid of patches, without the class token.

    `normed` joins the normed outputs of `blocks`. `pooled` has, for each of them, the class token
    and the mean patch.
    """

    has_one_scale = True

    def __init__(
        self,
        *,
        style: Literal["vit", "dinov2"],
        hidden_dim: int,
        filter_dim: int,
        num_layers: int,
        num_heads: int,
        patch_size: int,
        pretrained_size: int,
        norm_epsilon: float,
        pixel_mean: Sequence[float] | None = None,
        pixel_std: Sequence[float] | None = None,
        blocks: Sequence[int] = (),
        lora_rank: int = 0,
        weights: str | None = None,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self._joined = tuple(blocks) or (num_layers,)
        if max(self._joined) > num_layers:
            raise UserError(
                f"model.backbone.blocks is {list(blocks)}, but the blocks are 1 to {num_layers}."
            )
        self._style, self._pretrained, self._patch_size = style, weights, patch_size
        self._pixel_mean, self._pixel_std = map(
            tuple, pixel_statistics(style, weights, pixel_mean, pixel_std)
        )
        sizes = EncoderSizes(hidden_dim, filter_dim, num_layers, num_heads, norm_epsilon)
        self._settings = dict(
            sizes._asdict(), patch_size=patch_size, pretrained_size=pretrained_size
        )
        self.patches = keras.layers.Conv2D(hidden_dim, patch_size, patch_size, name="patches")
        self.tokens = Tokens(pretrained_size // patch_size, hidden_dim)
        self.blocks = [
            EncoderBlock(
                sizes,
                norm_first=True,
                lora_rank=lora_rank,
                layer_scale=style == "dinov2",
                name=f"block{number}",
            )
            for number in range(1, max(self._joined) + 1)
        ]
        self.norm = LayerNorm(epsilon=norm_epsilon, name="norm")

    def build(self, input_shape: Any) -> None:
        if self._frozen:
            freeze_all_but_adapters(self)

    def stages(self, images: Tensor, training: bool) -> Iterator[tuple[str, Tensor]]:
        pixels = (self._in_whole_patches(images) / 255 - self._pixel_mean) / self._pixel_std
        patches = self.patches(pixels)
        x, chosen = self.tokens(patches), []

        def as_grid(tokens: Tensor) -> Tensor:
            return tf.reshape(tokens[:, 1:], [-1, *patches.shape[1:3], tokens.shape[-1]])

        yield "patches", patches
        for number, block in enumerate(self.blocks, start=1):
            x = block(x)
            yield block.name, as_grid(x)
            if number in self._joined:
                chosen.append(x)
        normed = self.norm(tf.stack(chosen, axis=2))  # [batch, tokens, blocks, hidden_dim]
        normed = tf.reshape(normed, [-1, x.shape[1], len(chosen) * x.shape[2]])
        collect("end_points", f"{self.name}/class_token", normed[:, 0])
        yield "normed", as_grid(normed)
        if self.end_point is not None:
            pooled = tf.concat([normed[:, 0], tf.reduce_mean(normed[:, 1:], axis=1)], axis=-1)
            yield "pooled", pooled[:, None, None]

    def load_pretrained(self) -> None:
        if self._pretrained:
            load_transformers_weights(self, self._pretrained, self._style, self._settings)

    @staticmethod
    def resolved(settings: Mapping[str, Any], pin: Callable[[str], str]) -> dict[str, Any]:
        weights = pin(settings["weights"]) if settings.get("weights") else None
        given = (settings.get("pixel_mean"), settings.get("pixel_std"))
        mean, std = pixel_statistics(settings["style"], weights, *given)
        return {"weights": weights, "pixel_mean": mean, "pixel_std": std}

    def _in_whole_patches(self, images: Tensor) -> Tensor:
        """Resized, since cropping would move a dense prediction against its target."""
        given, patch = tuple(images.shape[1:3]), self._patch_size
        size = tuple(patch * max(1, round(side / patch)) for side in given)
        return images if size == given else tf.cast(tf.image.resize(images, size), images.dtype)


class Tokens(keras.Layer):
    """From a grid of patches to a sequence: the class token, then the patches, with positions."""

    def __init__(self, side: int, width: int) -> None:
        super().__init__(name="tokens")
        self._side, self._width = side, width
        self.class_token, self.positions = (
            self.add_weight(
                name=name,
                shape=(1, length, width),
                initializer=keras.initializers.TruncatedNormal(stddev=0.02),
            )
            for name, length in (("class_token", 1), ("positions", 1 + side**2))
        )

    def call(self, patches: Tensor) -> Tensor:
        height, width = patches.shape[1:3]
        positions = tf.convert_to_tensor(self.positions)
        grid = tf.reshape(positions[0, 1:], [self._side, self._side, self._width])
        rows, columns = (
            tf.constant(bicubic_matrix(self._side, size), grid.dtype) for size in (height, width)
        )
        grid = tf.einsum("wx,hxc->hwc", columns, tf.einsum("hy,yxc->hxc", rows, grid))
        placed = tf.reshape(patches + grid, [-1, height * width, self._width])
        first = tf.convert_to_tensor(self.class_token) + positions[:, :1]
        return tf.concat([tf.tile(first, [tf.shape(placed)[0], 1, 1]), placed], axis=1)


def bicubic_matrix(old: int, new: int) -> Array:
    """[new, old]: resizes one axis, with pixel centres at halves and the edges repeated."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    distance = np.abs(taps - centres[:, None])
    near = np.polyval([_CUBIC + 2, -_CUBIC - 3, 0, 1], distance)
    far = _CUBIC * np.polyval([1, -5, 8, -4], distance)
    matrix = np.zeros((new, old))
    places = (np.arange(new)[:, None], taps.clip(0, old - 1))
    np.add.at(matrix, places, np.where(distance <= 1, near, far))
    return matrix
