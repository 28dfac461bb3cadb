"""The shallow functions that lie between a frozen representation and a new task's head."""

import keras
import tensorflow as tf

from normscope.backbones.base import ConvNorm
from normscope.interface import Tensor
from normscope.layers.composite import Composite
from normscope.layers.normalization import BatchNorm
from normscope.measuring.recorder import collect_activation

_WIDTH, _MOMENTUM, _CLIP_DEVIATIONS = 8, 0.8, 5


class RepresentationTransfer(Composite):
    """Two branches of two convolutions each, joined into 16 channels."""

    def __init__(self) -> None:
        super().__init__(name="transfer")
        self.input_norm, self.output_norm = _norm("input_norm"), _norm("output_norm")
        self.branches = [
            [ConvNorm(_WIDTH, 3, momentum=_MOMENTUM, name=f"{side}_{i}") for i in (1, 2)]
            for side in ("first", "second")
        ]

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        x = self.input_norm(self._without_outliers(x) if training else x)
        joined = [tf.nn.relu(second(tf.nn.relu(first(x)))) for first, second in self.branches]
        return collect_activation("transfer", self.output_norm(tf.concat(joined, axis=-1)))

    def _without_outliers(self, x: Tensor) -> Tensor:
        values = tf.cast(x, tf.float32)
        mean = self.input_norm.batch_mean(values)
        reach = _CLIP_DEVIATIONS * tf.sqrt(self.input_norm.batch_mean(tf.square(values - mean)))
        return tf.cast(tf.clip_by_value(values, mean - reach, mean + reach), x.dtype)


class PixelTransfer(Composite):
    """The baseline that learns from scratch: as shallow, but on the image, down to `grid`."""

    def __init__(self, grid: int) -> None:
        super().__init__(name="transfer")
        self._grid = grid
        self.first = ConvNorm(4, 3, momentum=_MOMENTUM, name="pixels_1")
        self.second = keras.layers.Conv2D(_WIDTH, 3, 4, "same", use_bias=False, name="pixels_2")
        self.second_norm, self.output_norm = _norm("pixels_2_norm"), _norm("output_norm")

    def call(self, images: Tensor) -> Tensor:
        small = tf.image.resize(images, [4 * self._grid] * 2) / 127.5 - 1
        x = self.second_norm(self.second(tf.nn.relu(self.first(small))))
        return collect_activation("transfer", self.output_norm(tf.concat([x, x], axis=-1)))


def _norm(name: str) -> BatchNorm:
    return BatchNorm(momentum=_MOMENTUM, epsilon=1e-5, name=name)
