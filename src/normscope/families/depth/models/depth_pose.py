"""A depth net on the middle frame of a snippet, and a pose net on all of it."""

from collections.abc import Sequence
from typing import Literal

import tensorflow as tf

from normscope.backbones.base import Backbone
from normscope.families.depth.models.blocks import collect_disparity
from normscope.families.depth.models.depth_nets import BackboneDecoder, DispNet
from normscope.families.depth.models.pose_net import Kind, PoseNet
from normscope.families.depth.snippets import target_and_sources
from normscope.interface import Tensor, Tensors
from normscope.layers.composite import Composite
from normscope.measuring.recorder import collect, scope


class DepthPose(Composite):
    """Maps `frames` [batch, length, height, width, 3] to `disparity_<scale>` and poses.

    With the forward-backward pose net, the depth net also runs on each source, which gives
    `source_disparity_<scale>` [batch, sources, ...].
    """

    def __init__(
        self,
        *,
        num_sources: int,
        backbone: Backbone,
        depth_net: Literal["decoder", "dispnet"],
        decoder_widths: Sequence[int],
        dispnet_widths: Sequence[int],
        pose_net: Kind,
        pose_widths: Sequence[int],
        norm_momentum: float,
        num_scales: int,
        dropout: float,
    ) -> None:
        super().__init__(name="model")
        self.backbone = backbone if depth_net == "decoder" else None
        self.depth_net = (
            BackboneDecoder(decoder_widths, num_scales, dropout)
            if depth_net == "decoder"
            else DispNet(dispnet_widths, num_scales, dropout)
        )
        self.pose_net = PoseNet(pose_net, pose_widths, num_sources, num_scales, norm_momentum)

    def call(self, batch: Tensors, training: bool = False) -> Tensors:
        target, sources = target_and_sources(batch["frames"])
        disparities = self._disparities(target, batch.get("features"))
        outputs = {f"disparity_{scale}": value for scale, value in enumerate(disparities)}
        outputs |= self.pose_net(target, sources)
        if "backward_pose" in outputs:
            others = []
            for index, source in enumerate(sources):
                with scope(f"source_{index}"):
                    others.append(self._disparities(source))
            for scale, values in enumerate(zip(*others, strict=True)):
                outputs[f"source_disparity_{scale}"] = tf.stack(values, axis=1)
        collect("norms", "pose/translation", outputs["pose"][..., :3])
        collect("norms", "pose/rotation", outputs["pose"][..., 3:])
        for name, value in outputs.items():
            collect("end_points", name, value)
        return outputs

    def _disparities(self, images: Tensor, features: Tensor | None = None) -> list[Tensor]:
        if self.backbone is None:
            disparities = self.depth_net(images)
        elif features is not None:  # Cached, of a backbone whose stages all have one size.
            disparities = self.depth_net([features], images)
        else:
            disparities = self.depth_net(self.backbone(images, all_stages=True), images)
        collect_disparity("disparity", disparities[0])
        return disparities
