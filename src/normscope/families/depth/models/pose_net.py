"""From a snippet to the motion of each source frame."""

from collections.abc import Sequence
from typing import Literal

import tensorflow as tf

from normscope.errors import UserError
from normscope.families.depth.geometry.resize import legacy_bilinear
from normscope.families.depth.models.blocks import Conv, kernel_of, linear, require_multiple
from normscope.interface import Tensor, Tensors
from normscope.layers.composite import Composite
from normscope.measuring.recorder import collect_activation

Kind = Literal["plain", "explainability", "batch_norm", "forward_backward"]

_MASKS_FROM = 5  # The stage that the masks' decoder starts from.
_BATCH_NORM_SIZE = (128, 416)


class PoseNet(Composite):
    """Gives `pose` [batch, sources, 6], from the target into each source.

    `forward_backward` adds `backward_pose`. `explainability` and `batch_norm` add `mask_<scale>`:
    two logits per source, of which the second stands for "explainable".
    """

    def __init__(
        self, kind: Kind, widths: Sequence[int], sources: int, scales: int, momentum: float
    ) -> None:
        super().__init__(name="pose_net")
        self._kind, self._sources = kind, sources
        normed = momentum if kind == "batch_norm" else None
        first = 1 if normed else 2  # The first stage's stride.
        self.convs = [
            Conv(w, kernel_of(j), name=f"cnv{j}", stride=2 if j > 1 else first, momentum=normed)
            for j, w in enumerate(widths, start=1)
        ]
        self.last = linear(6 * sources * (2 if kind == "forward_backward" else 1), 1, "pred")
        stages = range(1, _MASKS_FROM + 1) if kind in ("explainability", "batch_norm") else range(0)
        if len(widths) < len(stages):
            raise UserError(f"model.pose_net={kind} needs {len(stages)} model.pose_widths or more.")
        self.ups = [
            Conv(widths[j - 1], kernel_of(j), name=f"upcnv{j}", up=True, momentum=normed)
            for j in stages
        ]
        self.masks = [linear(2 * sources, kernel_of(j), f"mask{j}") for j in stages[:scales]]

    def call(self, target: Tensor, sources: list[Tensor]) -> Tensors:
        x = tf.cast(tf.concat([target, *sources], axis=-1), self.compute_dtype) / 127.5 - 1
        if self._kind == "batch_norm":
            x = legacy_bilinear(x, _BATCH_NORM_SIZE)
        elif self.masks:
            require_multiple(x, 2**_MASKS_FROM, "model.pose_net=explainability")
        stages = []
        for conv in self.convs:
            x = collect_activation(f"{self.name}/{conv.name}", conv(x))
            stages.append(x)
        vectors = 0.01 * tf.reduce_mean(tf.cast(self.last(x), tf.float32), axis=[1, 2])
        vectors = tf.reshape(vectors, [vectors.shape[0], self._sources, -1])
        outputs = {"pose": vectors[..., :6]}
        if self._kind == "forward_backward":
            outputs["backward_pose"] = vectors[..., 6:]
        x = stages[len(self.ups) - 1]
        for scale, up in reversed(list(enumerate(self.ups))):
            x = collect_activation(f"{self.name}/{up.name}", up(x))
            if scale < len(self.masks):
                outputs[f"mask_{scale}"] = self.masks[scale](x)
        return outputs
