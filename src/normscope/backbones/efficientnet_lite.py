"""EfficientNet-Lite 0 to 4: EfficientNet with ReLU6, and without squeeze-and-excitation."""

import math
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from normscope.backbones.base import pooled
from normscope.backbones.tf1 import DropPath, NormedConv, Tf1Backbone, conv
from normscope.interface import Tensor
from normscope.layers.composite import Composite

# By variant: the factors of width and of depth, and the dropout rate.
_VARIANTS = ((1.0, 1.0, 0.2), (1.0, 1.1, 0.2), (1.1, 1.2, 0.3), (1.2, 1.4, 0.3), (1.4, 1.8, 0.3))
# By stage: its blocks, their kernel, the first one's stride, the width, and its end point.
_STAGES = (
    (1, 3, 1, 16, "reduction_1"),
    (2, 3, 2, 24, "reduction_2"),
    (2, 5, 2, 40, "reduction_3"),
    (3, 3, 2, 80, None),
    (3, 5, 1, 112, "reduction_4"),
    (4, 5, 2, 192, None),
    (1, 3, 1, 320, "reduction_5"),
)
_STEM_WIDTH, _HEAD_WIDTH, _EXPANSION, _DROP_PATH = 32, 1280, 6, 0.2


class EfficientNetLite(Tf1Backbone):
    def __init__(self, *, variant: int, **common: Any) -> None:
        super().__init__(**common)
        self.name_rules = _name_rules(variant)
        widening, deepening, dropout = _VARIANTS[variant]
        self.stem = NormedConv(conv(_STEM_WIDTH, 3, 2), self.momentum, name="stem")
        layout, inputs, self._ends = [], _STEM_WIDTH, {}
        for stage, (count, kernel, stride, width, end) in enumerate(_STAGES):
            is_outer = stage in (0, len(_STAGES) - 1)
            for place in range(count if is_outer else math.ceil(count * deepening)):
                layout.append((inputs, _rounded(width * widening), kernel, 1 if place else stride))
                inputs = layout[-1][1]
            self._ends[len(layout) - 1] = end
        self.blocks = [
            _Block(number, *sizes, _DROP_PATH * number / len(layout), self.momentum)
            for number, sizes in enumerate(layout)
        ]
        self.head = NormedConv(conv(_HEAD_WIDTH, 1), self.momentum, name="head")
        self.dropout = keras.layers.Dropout(dropout, name="dropout")
        self.classifier = keras.layers.Dense(self.classes, name="dense")

    def stages(self, images: Tensor, training: bool) -> Iterator[tuple[str, Tensor]]:
        x = tf.nn.relu6(self.stem((images - 127) / 128))
        yield "stem", x
        for number, block in enumerate(self.blocks):
            x = block(x)
            end = self._ends.get(number)
            if end:
                yield end, x
        x = tf.nn.relu6(self.head(x))
        yield "head_1x1", x
        if self.end_point is not None:
            yield "pooled", pooled(x)
            yield "logits", self.classifier(self.dropout(pooled(x), training=training))


class _Block(Composite):
    """The first block does not expand its input."""

    def __init__(
        self,
        number: int,
        inputs: int,
        width: int,
        kernel: int,
        stride: int,
        drop_rate: float,
        momentum: float,
    ) -> None:
        super().__init__(name=f"blocks_{number}")
        start = keras.initializers.RandomNormal(stddev=2**0.5 / kernel)
        depthwise = keras.layers.DepthwiseConv2D(
            kernel, stride, "same", use_bias=False, depthwise_initializer=start, name="conv"
        )
        inner = {"expand": conv(_EXPANSION * inputs, 1)} if number else {}
        self.inner = [
            NormedConv(layer, momentum, name=name)
            for name, layer in (inner | {"depthwise": depthwise}).items()
        ]
        self.project = NormedConv(conv(width, 1), momentum, name="project")
        self.drop_path = DropPath(drop_rate) if (inputs, stride) == (width, 1) else None

    def call(self, x: Tensor) -> Tensor:
        branch = x
        for layer in self.inner:
            branch = tf.nn.relu6(layer(branch))
        branch = self.project(branch)
        return branch if self.drop_path is None else x + self.drop_path(branch)


def _rounded(width: float) -> int:
    nearest = int(width + 4) // 8 * 8
    return nearest + 8 if nearest < 0.9 * width else nearest


def _name_rules(variant: int) -> tuple[tuple[str, str], ...]:
    """The original numbers a block's layers in their order of use."""
    norm = "tpu_batch_normalization"
    return (
        (r"^blocks_0/depthwise/norm/", f"blocks_0/{norm}/"),
        (r"^blocks_0/project/norm/", f"blocks_0/{norm}_1/"),
        (r"^blocks_0/project/conv/", "blocks_0/conv2d/"),
        (r"depthwise/conv/kernel", "depthwise_conv2d/depthwise_kernel"),
        (r"depthwise/norm/", f"{norm}_1/"),
        (r"project/conv/", "conv2d_1/"),
        (r"project/norm/", f"{norm}_2/"),
        (r"(expand/)?conv/", "conv2d/"),
        (r"(expand/)?norm/", f"{norm}/"),
        (r"^dense/", "head/dense/"),
        (r"^", f"efficientnet-lite{variant}/"),
    )
