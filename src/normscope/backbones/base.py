"""What every backbone has in common."""

from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from normscope.errors import UserError, suggest
from normscope.interface import Tensor
from normscope.layers.composite import Composite
from normscope.layers.normalization import BatchNorm
from normscope.measuring.recorder import collect

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class Backbone(Composite):
    """Maps RGB images [batch, height, width, 3] in 0..255 to a feature map.

    Each stage is collected in `norms` and `end_points` as `<name>/<stage>`. The output is the stage
    `end_point`, or the last; later stages are never built.
    """

    takes_one_channel = False  # Whether a grey image may come as it is, not as three copies.
    has_one_scale = False  # Whether all stages have the size of the last.

    def __init__(
        self, *, end_point: str | None = None, frozen: bool = False, name: str = "backbone"
    ) -> None:
        super().__init__(name=name)
        self.end_point, self._frozen = end_point, frozen

    def stages(self, images: Tensor, training: bool) -> Iterator[tuple[str, Tensor]]:
        """Prepares the images in the backbone's own way, and yields each stage's output."""
        raise NotImplementedError

    def load_pretrained(self) -> None:
        """Loads the configured weights, if any. The loop calls this once, before the first step."""

    def build(self, input_shape: Any) -> None:
        if self._frozen:
            self.trainable = False

    def call(self, images: Tensor, training: bool = False, all_stages: bool = False) -> Tensor:
        """With `all_stages`, returns the list of every stage's output."""
        names, outputs = [], []
        pixels = tf.cast(images, self.compute_dtype)
        for name, features in self.stages(pixels, bool(training) and self.trainable):
            names.append(name)
            outputs.append(features)
            for collection in ("norms", "end_points"):
                collect(collection, f"{self.name}/{name}", features)
            if name == self.end_point:
                break
        if self.end_point not in (None, names[-1]):
            raise UserError(
                f"model.backbone.end_point is {self.end_point}, which is not one of the stages "
                f"{', '.join(names)}. {suggest(str(self.end_point), names)}"
            )
        return outputs if all_stages else features


class ConvNorm(Composite):
    """A convolution without bias, then batch norm. Padding is the same on all sides."""

    def __init__(
        self,
        width: int,
        kernel: int,
        *,
        stride: int = 1,
        dilation: int = 1,
        momentum: float = 0.9,
        name: str,
    ) -> None:
        super().__init__(name=name)
        self._padding = kernel // 2 if stride > 1 else 0  # At stride 1, SAME is symmetric.
        self.conv = keras.layers.Conv2D(
            width,
            kernel,
            strides=stride,
            dilation_rate=dilation,
            padding="valid" if stride > 1 else "same",
            use_bias=False,
            kernel_initializer="he_normal",
            name="conv",
        )
        self.norm = BatchNorm(momentum=momentum, epsilon=1e-5, name="norm")

    def call(self, x: Tensor) -> Tensor:
        return self.norm(self.conv(pad_sides(x, self._padding)))


def require_side(images: Tensor, pixels: int, part: str) -> None:
    if min(images.shape[1:3]) < pixels:
        raise UserError(
            f"data.image_size is {list(images.shape[1:3])}, but {part} needs {pixels} pixels "
            "a side."
        )


def pooled(x: Tensor) -> Tensor:
    """[batch, 1, 1, channels]: every stage is a feature map."""
    return tf.reduce_mean(x, axis=[1, 2], keepdims=True)


def pad_sides(x: Tensor, size: int) -> Tensor:
    return tf.pad(x, [[0, 0], [size, size], [size, size], [0, 0]]) if size else x


def standardize(images: Tensor) -> Tensor:
    """Scales 0..255 by ImageNet's channel statistics."""
    return (images / 255 - IMAGENET_MEAN) / IMAGENET_STD
