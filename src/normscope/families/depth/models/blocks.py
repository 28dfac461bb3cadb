"""The convolution and the encoder that all of this family's own networks are made of."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from normscope.errors import UserError
from normscope.interface import Tensor
from normscope.layers.composite import Composite
from normscope.layers.fast_cpu.convolution import Conv2D, Conv2DTranspose
from normscope.layers.normalization import BatchNorm
from normscope.measuring.recorder import collect, collect_activation, is_recording

KERNELS = (7, 5)  # Of the first stages. Later ones have 3.
USUAL_DISPARITY = 2.0  # Well below 10, where the sigmoid flattens and the map goes blank.


class Conv(Composite):
    """With ReLU. `up` makes it transposed, and `momentum` adds TF-Slim's unscaled batch norm."""

    def __init__(
        self,
        width: int,
        kernel: int,
        *,
        name: str,
        stride: int = 1,
        up: bool = False,
        momentum: float | None = None,
    ) -> None:
        super().__init__(name=name)
        kind = Conv2DTranspose if up else Conv2D
        biased = momentum is None
        self.conv = kind(width, kernel, 2 if up else stride, "same", use_bias=biased, name="conv")
        self.norm = None if momentum is None else slim_norm(momentum)

    def call(self, x: Tensor) -> Tensor:
        return tf.nn.relu(self.conv(x) if self.norm is None else self.norm(self.conv(x)))


def slim_norm(momentum: float, name: str = "norm") -> BatchNorm:
    return BatchNorm(scale=False, momentum=momentum, epsilon=1e-3, name=name)


def linear(width: int, kernel: int, name: str) -> keras.Layer:
    return Conv2D(width, kernel, padding="same", name=name)


def kernel_of(stage: int) -> int:
    """Stages count from 1."""
    return KERNELS[stage - 1] if stage <= len(KERNELS) else 3


class Encoder(Composite):
    """DispNet's: each stage halves the size in `cnv<j>`, and goes on in `cnv<j>b`."""

    def __init__(self, widths: Sequence[int], momentum: float | None = None) -> None:
        super().__init__(name="encoder")
        self.stages = [
            [
                Conv(width, kernel_of(j), name=f"cnv{j}{letter}", stride=stride, momentum=momentum)
                for letter, stride in (("", 2), ("b", 1))
            ]
            for j, width in enumerate(widths, start=1)
        ]

    def call(self, x: Tensor) -> list[Tensor]:
        outputs = []
        for first, second in self.stages:
            x = collect_activation(second.name, second(first(x)))
            outputs.append(x)
        return outputs


def decoder_width(widths: Sequence[int], stage: int) -> int:
    """DispNet's decoder stage is as wide as the encoder stage whose output it joins."""
    return widths[stage - 2] if stage > 1 else max(widths[0] // 2, 1)


def disparity_of(logits: Tensor) -> Tensor:
    """In float32, from 0.01 to 10.01."""
    return 10 * tf.sigmoid(tf.cast(logits, tf.float32)) + 0.01


def collect_disparity(name: str, disparity: Tensor) -> None:
    """The spread is each image's deviation over its mean. At 0, the depth map is blank."""
    if is_recording("norms"):
        mean, variance = tf.nn.moments(disparity, axes=[1, 2])
        collect("norms", f"{name}/mean", disparity)
        collect("norms", f"{name}/spread", tf.sqrt(variance) / mean)


def require_multiple(images: Tensor, multiple: int, needed_by: str) -> None:
    size = list(images.shape[-3:-1])
    if any(side % multiple for side in size):
        nearest = [max(round(side / multiple), 1) * multiple for side in size]
        raise UserError(
            f"data.image_size is {size}, but {needed_by} needs multiples of {multiple}, such as "
            f"{nearest}."
        )
