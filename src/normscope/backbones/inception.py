"""Inception v2 and v4, with TF-Slim's layer names."""

from collections.abc import Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from normscope.backbones.base import pooled, require_side
from normscope.backbones.tf1 import AuxiliaryHead, NormedConv, Tf1Backbone, conv
from normscope.interface import Tensor
from normscope.layers.composite import Composite
from normscope.layers.pooling import max_pool

# A branch is a row of steps. A convolution is `name:width`, whose name ends in the kernel's size,
# and `a+b` joins two of them on one input. After any step, `/2` is its stride and `V` no padding.
_V2_WIDTHS = {
    "3b": (64, 64, 64, 64, 96, 96, 32),
    "3c": (64, 64, 96, 64, 96, 96, 64),
    "4a": (128, 160, 64, 96, 96),
    "4b": (224, 64, 96, 96, 128, 128, 128),
    "4c": (192, 96, 128, 96, 128, 128, 128),
    "4d": (160, 128, 160, 128, 160, 160, 96),
    "4e": (96, 128, 192, 160, 192, 192, 96),
    "5a": (128, 192, 192, 256, 256),
    "5b": (352, 192, 320, 160, 224, 224, 128),
    "5c": (352, 192, 320, 192, 224, 224, 128),
}
_V2_PLAIN = "0a_1x1:{}; 0a_1x1:{} 0b_3x3:{}; 0a_1x1:{} 0b_3x3:{} 0c_3x3:{}; {pool} 0b_1x1:{}"
_V2_REDUCING = "0a_1x1:{} 1a_3x3:{}/2; 0a_1x1:{} 0b_3x3:{} 1a_3x3:{}/2; max/2"
_V4_STEM = ("1a_3x3:32/2V", "2a_3x3:32V", "2b_3x3:64")
_V4_MODULES = {
    "3a": "max/2V; 0a_3x3:96/2V",
    "4a": "0a_1x1:64 1a_3x3:96V; 0a_1x1:64 0b_1x7:64 0c_7x1:64 1a_3x3:96V",
    "5a": "1a_3x3:192/2V; max/2V",
    "5bcde": "0a_1x1:96; 0a_1x1:64 0b_3x3:96; 0a_1x1:64 0b_3x3:96 0c_3x3:96; avg 0b_1x1:96",
    "6a": "1a_3x3:384/2V; 0a_1x1:192 0b_3x3:224 1a_3x3:256/2V; max/2V",
    "6bcdefgh": "0a_1x1:384; 0a_1x1:192 0b_1x7:224 0c_7x1:256; "
    "0a_1x1:192 0b_7x1:192 0c_1x7:224 0d_7x1:224 0e_1x7:256; avg 0b_1x1:128",
    "7a": "0a_1x1:192 1a_3x3:192/2V; 0a_1x1:256 0b_1x7:256 0c_7x1:320 1a_3x3:320/2V; max/2V",
    "7bcd": "0a_1x1:256; 0a_1x1:384 0b_1x3:256+0c_3x1:256; "
    "0a_1x1:384 0b_3x1:448 0c_1x3:512 0d_1x3:256+0e_3x1:256; avg 0b_1x1:256",
}
_SLIM_RULES = (
    (r"/conv/kernel$", "/kernel"),
    (r"/norm/", "/BatchNorm/"),
    (r"kernel$", "weights"),
    (r"bias$", "biases"),
)


class InceptionV2(Tf1Backbone):
    name_rules = (*_SLIM_RULES, (r"^Logits/", "Logits/Conv2d_1c_1x1/"), (r"^", "InceptionV2/"))

    def __init__(self, *, depth_multiplier: float, **common: Any) -> None:
        super().__init__(**common)

        def scaled(width: int) -> int:
            return max(int(width * depth_multiplier), 16)

        self.stem = keras.layers.SeparableConv2D(
            scaled(64),
            7,
            2,
            "same",
            depth_multiplier=min(scaled(64) // 3, 8),
            activation="relu",
            name="Conv2d_1a_7x7",
        )
        self.convs = [
            _Conv(step, self.momentum) for step in (f"2b_1x1:{scaled(64)}", f"2c_3x3:{scaled(192)}")
        ]
        self.modules = []
        for name, widths in _V2_WIDTHS.items():
            layout = _V2_REDUCING if name.endswith("a") else _V2_PLAIN
            branches = layout.format(*map(scaled, widths), pool="max" if name == "5c" else "avg")
            self.modules.append(_Mixed(branches, self.momentum, name))
        self.dropout = keras.layers.Dropout(0.2, name="dropout")
        self.classifier = keras.layers.Conv2D(self.classes, 1, name="Logits")

    def stages(self, images: Tensor, training: bool) -> Iterator[tuple[str, Tensor]]:
        x = self.stem(images / 127.5 - 1)
        yield self.stem.name, x
        x = _pool("max/2", x)
        for layer in self.convs:
            x = layer(x)
            yield layer.name, x
        x = _pool("max/2", x)
        for module in self.modules:
            x = module(x)
            yield module.name, x
        if self.end_point is not None:
            x = tf.nn.avg_pool2d(x, [min(side, 7) for side in x.shape[1:3]], 2, "VALID")
            yield "pooled", x
            yield "logits", self.classifier(self.dropout(x, training=training))


class InceptionV4(Tf1Backbone):
    """With `end_point="aux_logits"`, the auxiliary head follows Mixed_6h in place of the rest."""

    name_rules = (*_SLIM_RULES, (r"^Logits/", "Logits/Logits/"), (r"^", "InceptionV4/"))

    def __init__(self, **common: Any) -> None:
        super().__init__(**common)
        self.convs = [_Conv(step, self.momentum) for step in _V4_STEM]
        self.modules = [
            _Mixed(branches, self.momentum, names[0] + letter)
            for names, branches in _V4_MODULES.items()
            for letter in names[1:]
        ]
        narrow = _Conv("1b_1x1:128", self.momentum)
        classifier = keras.layers.Dense(self.classes, name="Aux_logits")
        self.auxiliary = AuxiliaryHead(narrow, "Conv2d_2a", classifier, name="AuxLogits")
        self.dropout = keras.layers.Dropout(0.2, name="dropout")
        self.classifier = keras.layers.Dense(self.classes, name="Logits")

    def stages(self, images: Tensor, training: bool) -> Iterator[tuple[str, Tensor]]:
        require_side(images, 75, "Inception v4")
        x = images / 127.5 - 1
        for layer in (*self.convs, *self.modules):
            x = layer(x)
            yield layer.name, x
            if layer.name == "Mixed_6h" and self.end_point == "aux_logits":
                require_side(images, 107, "Inception v4's auxiliary head")
                yield "aux_logits", self.auxiliary(x)
        if self.end_point is not None:
            yield "pooled", pooled(x)
            yield "logits", self.classifier(self.dropout(pooled(x), training=training))


class _Conv(NormedConv):
    """Its batch norm has no scale, and ReLU follows."""

    def __init__(self, step: str, momentum: float) -> None:
        name, width = step.removesuffix("V").removesuffix("/2").split(":")
        kernel = [int(side) for side in name.partition("_")[2].split("x")]
        layer = conv(int(width), kernel, *_stride_and_padding(step), start="he_normal")
        super().__init__(layer, momentum, scale=False, name=f"Conv2d_{name}")

    def call(self, x: Tensor) -> Tensor:
        return tf.nn.relu(super().call(x))


class _Branch(Composite):
    def __init__(self, steps: Sequence[str], momentum: float, name: str) -> None:
        super().__init__(name=name)
        self._pool = None if ":" in steps[0] else steps[0]
        self.convs = [[_Conv(s, momentum) for s in row.split("+")] for row in steps if ":" in row]

    def call(self, x: Tensor) -> Tensor:
        x = _pool(self._pool, x) if self._pool else x
        for side_by_side in self.convs:
            x = tf.concat([layer(x) for layer in side_by_side], axis=-1)
        return x


class _Mixed(Composite):
    def __init__(self, branches: str, momentum: float, name: str) -> None:
        super().__init__(name=f"Mixed_{name}")
        self.branches = [
            _Branch(steps.split(), momentum, f"Branch_{number}")
            for number, steps in enumerate(branches.split(";"))
        ]

    def call(self, x: Tensor) -> Tensor:
        return tf.concat([branch(x) for branch in self.branches], axis=-1)


def _stride_and_padding(step: str) -> tuple[int, str]:
    return 2 if "/2" in step else 1, "valid" if step.endswith("V") else "same"


def _pool(step: str, x: Tensor) -> Tensor:
    stride, padding = _stride_and_padding(step)
    pool = max_pool if step.startswith("max") else tf.nn.avg_pool2d
    return pool(x, 3, stride, padding.upper())
