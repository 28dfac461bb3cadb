"""VGG 11, 16 and 19."""

from collections.abc import Iterator
from typing import Any

import keras

from normscope.backbones.base import Backbone, require_side, standardize
from normscope.interface import Tensor
from normscope.layers.pooling import max_pool
from normscope.measuring.recorder import collect

_CONVS = {11: (1, 1, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}
_WIDTHS = (64, 128, 256, 512, 512)


class Vgg(Backbone):
    """Stages are `conv1`, `pool1` to `conv5`, `pool5`, then the convolutional head `fc6` to `fc8`.

    The truncated VGG is the one with `end_point="conv5"`.
    """

    def __init__(self, *, depth: int, **common: Any) -> None:
        super().__init__(**common)
        self.groups = [
            [_conv(width, 3, "same", f"conv{group}_{index + 1}") for index in range(count)]
            for group, (count, width) in enumerate(zip(_CONVS[depth], _WIDTHS, strict=True), 1)
        ]
        self.hidden = [_conv(4096, 7, "valid", "fc6"), _conv(4096, 1, "valid", "fc7")]
        self.dropout = keras.layers.Dropout(0.5, name="dropout")
        self.classifier = keras.layers.Conv2D(1000, 1, name="fc8")

    def stages(self, images: Tensor, training: bool) -> Iterator[tuple[str, Tensor]]:
        x = standardize(images)
        for group, convs in enumerate(self.groups, start=1):
            for conv in convs:
                x = collect("activations", f"{self.name}/{conv.name}", conv(x))
                collect("end_points", f"{self.name}/{conv.name}", x)
            yield f"conv{group}", x
            require_side(images, 2**group, f"VGG's pool{group}")
            x = max_pool(x, 2, 2, "VALID")
            yield f"pool{group}", x
        if str(self.end_point).startswith("fc"):
            require_side(images, 224, "VGG's fc6")
            for conv in self.hidden:
                x = conv(x)
                yield conv.name, x
                x = self.dropout(x, training=training)
            yield "fc8", self.classifier(x)


def _conv(width: int, kernel: int, padding: str, name: str) -> keras.Layer:
    return keras.layers.Conv2D(
        width, kernel, padding=padding, activation="relu", kernel_initializer="he_normal", name=name
    )
