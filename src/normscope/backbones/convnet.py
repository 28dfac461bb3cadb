"""A plain convolutional net that halves the image at each stage."""

from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from normscope.backbones.base import Backbone, ConvNorm
from normscope.interface import Tensor
from normscope.measuring.recorder import collect


class ConvNet(Backbone):
    """A stage is `depths[i]` times convolution, batch norm and ReLU, of which the first strides."""

    def __init__(self, *, widths: Sequence[int], depths: Sequence[int], **common: Any) -> None:
        super().__init__(**common)
        self.groups = [
            [ConvNorm(width, 3, stride=1 if i else 2, name=f"stage{n}_{i}") for i in range(depth)]
            for n, (width, depth) in enumerate(zip(widths, depths, strict=True), start=1)
        ]

    def stages(self, images: Tensor, training: bool) -> Iterator[tuple[str, Tensor]]:
        x = images / 127.5 - 1
        for number, convs in enumerate(self.groups, start=1):
            for conv in convs:
                x = collect("activations", f"{self.name}/{conv.name}", tf.nn.relu(conv(x)))
            yield f"stage{number}", x
