"""A few strided convolutions, small enough to train from scratch on a CPU."""

from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from normscope.backbones.base import Backbone, ConvNorm
from normscope.interface import Tensor
from normscope.recording.recorder import collect


class Stem(Backbone):
    """Each stage halves the height and width."""

    def __init__(self, *, widths: Sequence[int], **common: Any) -> None:
        super().__init__(**common)
        self.convs = [
            ConvNorm(width, 3, stride=2, name=f"stage_{number}")
            for number, width in enumerate(widths, start=1)
        ]

    def stages(self, images: Tensor, training: bool) -> Iterator[tuple[str, Tensor]]:
        x = images / 127.5 - 1
        for conv in self.convs:
            x = collect("activations", f"{self.name}/{conv.name}", tf.nn.relu(conv(x)))
            yield conv.name, x
