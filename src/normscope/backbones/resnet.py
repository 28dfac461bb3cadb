"""ResNet 18, 50, 101 and 152, in timm's layout or TF-Slim's. The two do not share weights."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

import keras
import tensorflow as tf

from normscope.backbones.base import Backbone, ConvNorm, pad_sides, pooled, standardize
from normscope.backbones.safetensors_weights import load_timm_resnet, timm_source
from normscope.errors import UserError
from normscope.interface import Tensor
from normscope.layers.composite import Composite
from normscope.layers.pooling import max_pool
from normscope.measuring.recorder import collect

_UNITS = {18: (2, 2, 2, 2), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}
_STEM_STRIDE = 4
_IMAGENET_CLASSES = 1000


class ResNet(Backbone):
    """timm strides in the first unit of stages 2 to 4; Slim in the last unit of stages 1 to 3.

    Once the strides multiply to `output_stride`, later units dilate instead. Weights are unchanged.
    Taskonomy's is Slim's without that dilation, on pixels scaled to [-1, 1].
    """

    def __init__(
        self,
        *,
        depth: int,
        style: Literal["timm", "slim", "taskonomy"] = "timm",
        output_stride: int = 32,
        weights: str | None = None,
        commit: str | None = None,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        if style != "timm" and weights:
            raise UserError(
                f"model.backbone.weights are in timm's layout, but its style is {style}. "
                "Set model.backbone.weights=null or model.backbone.style=timm."
            )
        self._depth, self._slim, self._pretrained = depth, style != "timm", weights
        self._commit = commit
        self._taskonomy = self.takes_one_channel = style == "taskonomy"
        self.stem = ConvNorm(64, 7, stride=2, name="conv1")
        self.units: list[list[Unit]] = []
        reached, dilation = _STEM_STRIDE, 1
        for stage, count in enumerate(_UNITS[depth], start=1):
            units = []
            for index in range(count):
                strides = (
                    index == count - 1 and stage < 4 if self._slim else index == 0 and stage > 1
                )
                stride = 2 if strides and reached < output_stride else 1
                dilates = strides and stride == 1 and not self._taskonomy
                dilations = (dilation, 2 * dilation if dilates else dilation)
                name = f"{self._stage_name(stage)}_{index}"
                units.append(Unit(32 * 2**stage, depth > 18, stride, dilations, index == 0, name))
                reached, dilation = reached * stride, dilations[1]
            self.units.append(units)
        self.classifier = keras.layers.Dense(_IMAGENET_CLASSES, name="fc")

    def stages(self, images: Tensor, training: bool) -> Iterator[tuple[str, Tensor]]:
        x = tf.nn.relu(self.stem(images / 127.5 - 1 if self._taskonomy else standardize(images)))
        yield "conv1", x
        x = max_pool(x, 3, 2, "SAME") if self._slim else _symmetric_pool(x)
        for stage, units in enumerate(self.units, start=1):
            for unit in units:
                x = unit(x)
                collect("activations", f"{self.name}/{unit.name}", x)
                collect("end_points", f"{self.name}/{unit.name}", x)
            yield self._stage_name(stage), x
        if self.end_point not in (None, self._stage_name(4)):
            x = pooled(x)
            yield "pooled", x
            yield "logits", self.classifier(x)

    def load_pretrained(self) -> None:
        if self._pretrained:
            load_timm_resnet(self, self._depth, self._pretrained, self._commit)

    @staticmethod
    def resolved(settings: Mapping[str, Any], pin: Callable[[str], str]) -> dict[str, Any]:
        if settings.get("weights") != "imagenet":
            return {}
        source = pin(timm_source(settings["depth"], settings.get("commit")))
        return {"commit": source.partition("@")[2]}

    def _stage_name(self, stage: int) -> str:
        return f"block{stage}" if self._slim else f"layer{stage}"


class Unit(Composite):
    """`dilations` are those up to and including the convolution that may stride, and after it."""

    def __init__(
        self,
        width: int,
        bottleneck: bool,
        stride: int,
        dilations: tuple[int, int],
        first: bool,
        name: str,
    ) -> None:
        super().__init__(name=name)
        self._stride = stride
        if bottleneck:
            self.convs = [
                ConvNorm(width, 1, name="conv1"),
                ConvNorm(width, 3, stride=stride, dilation=dilations[0], name="conv2"),
                ConvNorm(4 * width, 1, name="conv3"),
            ]
        else:
            self.convs = [
                ConvNorm(width, 3, stride=stride, dilation=dilations[0], name="conv1"),
                ConvNorm(width, 3, dilation=dilations[1], name="conv2"),
            ]
        widens = first and (bottleneck or width > 64)
        out = 4 * width if bottleneck else width
        self.shortcut = ConvNorm(out, 1, stride=stride, name="shortcut") if widens else None

    def call(self, x: Tensor) -> Tensor:
        branch = self.convs[0](x)
        for conv in self.convs[1:]:
            branch = conv(tf.nn.relu(branch))
        if self.shortcut is not None:
            x = self.shortcut(x)
        elif self._stride > 1:
            x = x[:, :: self._stride, :: self._stride]
        return tf.nn.relu(x + branch)


def _symmetric_pool(x: Tensor) -> Tensor:
    """Zeros can pad here, because the input is never negative."""
    return max_pool(pad_sides(x, 1), 3, 2, "VALID")
