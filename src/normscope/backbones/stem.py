"""A few convolutions, small enough to train from scratch on a CPU."""

from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from normscope.backbones.base import Backbone, ConvNorm
from normscope.interface import Tensor
from normscope.layers.pooling import max_pool
from normscope.measuring.recorder import collect


class Stem(Backbone):
    """Each stage is a convolution, batch norm, 2x2 max pooling and ReLU. The first also strides.

    Pooling learns easy-VQA's shapes several times as fast as strided convolutions do.
    """

    def __init__(self, *, widths: Sequence[int], **common: Any) -> None:
        super().__init__(**common)
        self.convs = [
            ConvNorm(width, 3, stride=1 if index else 2, name=f"stage{index + 1}")
            for index, width in enumerate(widths)
        ]

    def stages(self, images: Tensor, training: bool) -> Iterator[tuple[str, Tensor]]:
        x = images / 127.5 - 1
        for conv in self.convs:
            x = tf.nn.relu(max_pool(conv(x), 2, 2, "SAME"))
            yield conv.name, collect("activations", f"{self.name}/{conv.name}", x)
