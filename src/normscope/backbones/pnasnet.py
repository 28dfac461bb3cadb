"""PNASNet-5, mobile and large (Liu et al., 2018). ReLU comes before a convolution."""

from collections.abc import Iterator
from typing import Any, Literal

import keras
import tensorflow as tf

from normscope.backbones.base import pooled, require_side
from normscope.backbones.tf1 import (
    AuxiliaryHead,
    DropPath,
    NormedConv,
    Tf1Backbone,
    batch_norm,
    conv,
)
from normscope.interface import Tensor
from normscope.layers.composite import Composite
from normscope.layers.pooling import max_pool

# The first convolution's width, the cells' width, their number, and the drop-path rate.
_SIZES = {"mobile": (32, 54, 9, 0.0), "large": (96, 216, 12, 0.4)}
# Each row adds two sides. A side is a separable kernel's size or another op, and what it reads:
# the cell's last input `a`, the one before it `b`, or the sum of row 2.
_ROWS = (
    ((5, "b"), ("max", "b")),
    ((7, "a"), ("max", "a")),
    ((5, "a"), (3, "a")),
    ((3, 2), ("max", "a")),
    ((3, "b"), ("skip", "a")),
)
_DROP_PATH_RAMP = 250_000  # Steps.


class PnasNet(Tf1Backbone):
    """With `end_point="aux_logits"`, the auxiliary head follows the second stage's last cell."""

    name_rules = (
        (r"^conv0/norm/", "conv0_bn/"),
        (r"/(left|right)_(\d)/", r"/comb_iter_\2/\1/"),
        (r"/separable_(\w+)/norm/", r"/bn_sep_\1/"),
        (r"(left|right)/1x1/norm/", r"\1/bn_1/"),
        (r"/1x1/norm/", "/beginning_bn/"),
        (r"/prev_1x1/norm/", "/prev_bn/"),
        (r"/proj/norm/", "/aux_bn0/"),
        (r"/Conv/norm/", "/aux_bn1/"),
        (r"^(aux_\d)/", r"\1/aux_logits/"),
        (r"^FC/", "final_layer/FC/"),
        (r"/conv/", "/"),
        (r"kernel$", "weights"),
        (r"bias$", "biases"),
    )

    def __init__(self, *, size: Literal["mobile", "large"], **common: Any) -> None:
        super().__init__(**common)
        first_width, width, count, drop_rate = _SIZES[size]
        self.stem = NormedConv(conv(first_width, 3, 2, "valid"), self.momentum, name="conv0")
        layout = [("stem_0", width // 4, 2), ("stem_1", width // 2, 2)]
        for number in range(count):
            stage, place = divmod(number, count // 3)
            layout.append((str(number), width * 2**stage, 2 if stage and not place else 1))
        self.cells = [
            _Cell(
                *settings,
                previous_stride=layout[index - 1][2] if index else None,
                drop_rate=drop_rate * (index + 1) / len(layout),
                momentum=self.momentum,
            )
            for index, settings in enumerate(layout)
        ]
        tapped = 2 * count // 3 - 1
        self._before_auxiliary = f"Cell_{tapped}"
        narrow = NormedConv(conv(128, 1), self.momentum, name="proj")
        classifier = keras.layers.Dense(self.classes, name="FC")
        self.auxiliary = AuxiliaryHead(narrow, "Conv", classifier, name=f"aux_{tapped}")
        self.dropout = keras.layers.Dropout(0.5, name="dropout")
        self.classifier = keras.layers.Dense(self.classes, name="FC")

    def stages(self, images: Tensor, training: bool) -> Iterator[tuple[str, Tensor]]:
        x = previous = self.stem(images / 127.5 - 1)
        yield "conv0", x
        for cell in self.cells:
            x, previous = cell(x, previous), x
            name = {"cell_stem_0": "Stem_0", "cell_stem_1": "Stem"}.get(
                cell.name, cell.name.title()
            )
            yield name, x
            if name == self._before_auxiliary and self.end_point == "aux_logits":
                require_side(images, 67, "PNASNet's auxiliary head")
                yield "aux_logits", self.auxiliary(tf.nn.relu(x))
        if self.end_point is not None:
            x = pooled(tf.nn.relu(x))
            yield "pooled", x
            yield "logits", self.classifier(self.dropout(x, training=training))


class _Cell(Composite):
    def __init__(
        self,
        name: str,
        width: int,
        stride: int,
        *,
        previous_stride: int | None,
        drop_rate: float,
        momentum: float,
    ) -> None:
        super().__init__(name=f"cell_{name}")
        self._previous_stride = previous_stride
        self.beginning = NormedConv(conv(width, 1), momentum, name="1x1")
        if previous_stride == 2:
            halves = (width // 2, width - width // 2)
            self.paths = [conv(w, 1, name=f"path{n}_conv") for n, w in enumerate(halves, start=1)]
            self.paths_norm = batch_norm(momentum, "final_path_bn")
        elif previous_stride == 1:
            self.earlier = NormedConv(conv(width, 1), momentum, name="prev_1x1")
        self.rows = [
            [
                _Side(op, width, 1 if source == 2 else stride, momentum, f"{side}_{number}")
                for side, (op, source) in zip(("left", "right"), row, strict=True)
            ]
            for number, row in enumerate(_ROWS)
        ]
        self.drop_path = DropPath(drop_rate, ramp_steps=_DROP_PATH_RAMP)

    def call(self, x: Tensor, previous: Tensor) -> Tensor:
        values: dict[object, Tensor] = {
            "a": self.beginning(tf.nn.relu(x)),
            "b": self._fitted(previous),
        }
        for number, (row, sides) in enumerate(zip(_ROWS, self.rows, strict=True)):
            left, right = (
                side(values[source]) if op == "skip" else self.drop_path(side(values[source]))
                for (op, source), side in zip(row, sides, strict=True)
            )
            values[number] = left + right
        return tf.concat([values[number] for number in range(len(_ROWS))], axis=-1)

    def _fitted(self, previous: Tensor) -> Tensor:
        """The output before the last, at the last one's size and this cell's width."""
        if self._previous_stride is None:
            return previous
        x = tf.nn.relu(previous)
        if self._previous_stride == 1:
            return self.earlier(x)
        moved = tf.pad(x, [[0, 0], [0, 1], [0, 1], [0, 0]])[:, 1:, 1:]
        paths = [path(grid[:, ::2, ::2]) for path, grid in zip(self.paths, (x, moved), strict=True)]
        return self.paths_norm(tf.concat(paths, axis=-1))


class _Side(Composite):
    def __init__(self, op: object, width: int, stride: int, momentum: float, name: str) -> None:
        super().__init__(name=name)
        self._op, self._width, self._stride, self._momentum = op, width, stride, momentum

    def build(self, input_shape: Any) -> None:
        op, width, stride, momentum = self._op, self._width, self._stride, self._momentum
        self.convs = []
        if isinstance(op, int):
            for number, own_stride in enumerate((stride, 1), start=1):
                layer = keras.layers.SeparableConv2D(
                    width, op, own_stride, "same", use_bias=False, name="conv"
                )
                self.convs.append(NormedConv(layer, momentum, name=f"separable_{op}x{op}_{number}"))
        elif op == "skip" and stride > 1:
            self.convs.append(NormedConv(conv(width, 1, stride), momentum, name="1x1"))
        elif input_shape[-1] != width:
            self.convs.append(NormedConv(conv(width, 1), momentum, name="1x1"))

    def call(self, x: Tensor) -> Tensor:
        if self._op == "max":
            x = max_pool(x, 3, self._stride, "SAME")
        for layer in self.convs:
            x = layer(x if self._op == "max" else tf.nn.relu(x))
        return x
