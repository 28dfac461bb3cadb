"""A map from one image: the encoder, and a decoder without skip connections."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from normscope.errors import UserError
from normscope.families.taskonomy.models.base import EncoderModel
from normscope.interface import Tensor, Tensors
from normscope.layers.composite import Composite
from normscope.layers.normalization import BatchNorm
from normscope.measuring.recorder import collect_activation

_FIRST_LAYER = 2  # The original counts `compress` as 1.


class EncoderDecoder(EncoderModel):
    """A map of another size than the target's is resized to it, so any backbone fits."""

    def __init__(
        self,
        *,
        decoder_widths: Sequence[int],
        upsampling_layers: Sequence[int],
        final_tanh: bool,
        dropout: float,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self._final_tanh = final_tanh
        self.dropout = keras.layers.Dropout(dropout, name="dropout")
        self.decoder = Decoder(
            decoder_widths,
            upsampling_layers,
            self._target_shape[-1],
            self._target_shape[:2] if self._colorizes else None,
        )

    def predict(self, representations: list[Tensor], training: bool) -> Tensors:
        x = self.decoder(self.dropout(representations[0], training=training))
        if tuple(x.shape[1:3]) != self._target_shape[:2]:
            x = tf.image.resize(x, self._target_shape[:2])
        return {"prediction": tf.tanh(x) if self._final_tanh else x}


class Decoder(Composite):
    """3x3 layers `conv2`, `conv3`, ... Those in `upsampling` are `deconv<n>`, of stride 2.

    With `pixelwise_size`, the output layer is 1x1 and reads a map that is resized to that first,
    which makes hundreds of channels affordable.
    """

    def __init__(
        self,
        widths: Sequence[int],
        upsampling: Sequence[int],
        channels: int,
        pixelwise_size: Sequence[int] | None = None,
    ) -> None:
        super().__init__(name="decoder")
        self._size = pixelwise_size
        numbers = range(_FIRST_LAYER, _FIRST_LAYER + len(widths))
        if not set(upsampling) <= set(numbers):
            raise UserError(
                f"model.upsampling_layers is {list(upsampling)}, but model.decoder_widths has "
                f"the layers {numbers[0]} to {numbers[-1]}."
            )
        self.hidden = [
            _Layer(width, number, number in upsampling)
            for number, width in zip(numbers, widths, strict=True)
        ]
        self.last = keras.layers.Conv2D(
            channels, 1 if pixelwise_size else 3, padding="same", name="output"
        )

    def call(self, x: Tensor) -> Tensor:
        for layer in self.hidden:
            x = collect_activation(f"{self.name}/{layer.name}", layer(x))
        if self._size and tuple(x.shape[1:3]) != self._size:
            x = resized(x, self._size)
        return self.last(x)


def resized(x: Tensor, size: Sequence[int]) -> Tensor:
    """Where the map shrinks evenly, each pixel is the mean of those that it covers."""
    (rows, spare_rows), (columns, spare_columns) = map(divmod, x.shape[1:3], size)
    if spare_rows or spare_columns:
        return tf.image.resize(x, size)
    return tf.nn.avg_pool2d(x, (rows, columns), (rows, columns), "VALID")


class _Layer(Composite):
    def __init__(self, width: int, number: int, upsamples: bool) -> None:
        super().__init__(name=f"deconv{number}" if upsamples else f"conv{number}")
        kind = keras.layers.Conv2DTranspose if upsamples else keras.layers.Conv2D
        self.conv = kind(width, 3, 2 if upsamples else 1, "same", use_bias=False, name="conv")
        self.norm = BatchNorm(momentum=0.9, epsilon=1e-5, name="norm")

    def call(self, x: Tensor) -> Tensor:
        return tf.nn.leaky_relu(self.norm(self.conv(x)), 0.2)
