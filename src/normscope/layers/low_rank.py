"""LoRA (Hu et al., 2021): a trainable update of low rank beside a frozen projection."""

import keras

from normscope.interface import Tensor
from normscope.internals.keras import sublayers
from normscope.layers.composite import Composite


class LowRank(Composite):
    """Starts at zero, so that an adapted model starts as the pretrained one."""

    def __init__(self, width: int, rank: int, *, name: str) -> None:
        super().__init__(name=name)
        self.down = keras.layers.Dense(rank, use_bias=False, name="down")
        self.up = keras.layers.Dense(width, use_bias=False, kernel_initializer="zeros", name="up")

    def call(self, x: Tensor) -> Tensor:
        return self.up(self.down(x))


def freeze_all_but_adapters(layer: keras.Layer) -> None:
    """A layer that holds an adapter must keep its variables in sublayers."""
    if not _holds_an_adapter(layer):
        layer.trainable = False
    elif not isinstance(layer, LowRank):
        for part in sublayers(layer):
            freeze_all_but_adapters(part)


def _holds_an_adapter(layer: keras.Layer) -> bool:
    return isinstance(layer, LowRank) or any(map(_holds_an_adapter, sublayers(layer)))
