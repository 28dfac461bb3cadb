"""SfMLearner's loss. Terms are summed over scales and sources."""

from collections import defaultdict
from dataclasses import dataclass

import tensorflow as tf

from normscope.families.depth.geometry import warp
from normscope.families.depth.geometry.resize import pyramid
from normscope.families.depth.losses.terms import (
    as_terms,
    below_ground,
    curvature,
    over_mean,
    overhang,
)
from normscope.families.depth.models.blocks import USUAL_DISPARITY
from normscope.families.depth.snippets import by_scale, explainability_logits, target_and_sources
from normscope.interface import Loss, LossTerm, Tensor, Tensors
from normscope.layers.fast_cpu.fusion import fused


@dataclass(kw_only=True, eq=False)
class SfmLearner(Loss):
    smoothness: float
    explainability: float
    normalize_disparity: bool
    scale_anchor: float
    overhang: float
    ground: float
    camera_height: float
    outside: str

    def __call__(self, batch: Tensors, outputs: Tensors, training: bool) -> dict[str, LossTerm]:
        target, sources = target_and_sources(tf.cast(batch["frames"], tf.float32) / 127.5 - 1)
        disparities, motions = by_scale(outputs, "disparity"), warp.motion_matrix(outputs["pose"])
        targets, *others = (pyramid(frame, len(disparities)) for frame in (target, *sources))
        terms: dict[str, Tensor] = defaultdict(float)
        for scale, disparity in enumerate(disparities):
            smoothed = over_mean(disparity) if self.normalize_disparity else disparity
            terms["smoothness"] += self.smoothness / 2**scale * curvature(smoothed)
            if self.scale_anchor:
                drift = tf.math.log(tf.reduce_mean(disparity, axis=[1, 2]) / USUAL_DISPARITY)
                terms["scale_anchor"] += self.scale_anchor * tf.reduce_mean(tf.square(drift))
            if self.overhang:
                terms["overhang"] += self.overhang / 2**scale * overhang(disparity)
            depth, intrinsics = 1 / disparity, warp.at_scale(batch["intrinsics"], scale)
            if self.ground:
                sunk = below_ground(disparity, intrinsics, self.camera_height)
                terms["ground"] += self.ground * sunk
            for index, source in enumerate(others):
                views = (intrinsics, source[scale], targets[scale])
                errors = _errors(depth, motions[:, index], *views, outside=self.outside)
                odds = explainability_logits(outputs, scale, index)
                if odds is not None:
                    errors *= tf.sigmoid(odds)
                    cost = self.explainability * tf.reduce_mean(tf.nn.softplus(-odds))
                    terms["explainability"] += cost
                terms["photometric"] += tf.reduce_mean(errors)
        return as_terms(terms, target.shape[0])


@fused(learnt=2)
def _errors(
    depth: Tensor,
    motion: Tensor,
    intrinsics: Tensor,
    source: Tensor,
    target: Tensor,
    *,
    outside: str,
) -> Tensor:
    """[batch, height, width, 1]: how far the warped source is from the target."""
    places = warp.project_planes(depth, motion, intrinsics)
    warped = warp.sample_planes(source, places, "zero" if outside == "grey" else "edge")
    pairs = zip(warped, tf.unstack(tf.transpose(target, [3, 0, 1, 2])), strict=True)
    errors = tf.add_n([tf.abs(ours - true) for ours, true in pairs]) / len(warped)
    if outside == "ignore":
        # Each image's mean over the rest, so that pushing pixels out gains nothing.
        seen = warp.inside_planes(places, *depth.shape[1:3])
        share = tf.reduce_mean(seen, axis=[1, 2], keepdims=True)
        errors *= tf.where(share > 0.5, tf.math.divide_no_nan(seen, share), 1.0)
    return errors[..., None]
