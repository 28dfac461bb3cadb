"""DF-Net's losses for depth and pose, in both directions between the target and each source."""

from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from normscope.families.depth.geometry import warp
from normscope.families.depth.geometry.resize import pyramid
from normscope.families.depth.losses.terms import as_terms, edge_aware
from normscope.families.depth.snippets import by_scale, target_and_sources
from normscope.interface import Loss, LossTerm, Tensor, Tensors

_CENSUS_WEIGHTS, _CENSUS_RADII = (12.7, 4.35, 3.9, 3.4), (2, 2, 1, 1)  # By scale.
_GREY = (0.2989, 0.587, 0.114)


class _Side(NamedTuple):
    grey: Tensor  # In 0..255.
    depth: Tensor
    places: Tensor  # Of its pixels in the other frame.


@dataclass(kw_only=True, eq=False)
class ForwardBackward(Loss):
    compares_examples = True  # The consistency is divided by the whole batch's visible pixels.

    census: float
    consistency: float
    smoothness: float
    occlusion_test: bool

    def __call__(self, batch: Tensors, outputs: Tensors, training: bool) -> dict[str, LossTerm]:
        target, sources = target_and_sources(tf.cast(batch["frames"], tf.float32) / 255)
        own, theirs = by_scale(outputs, "disparity"), by_scale(outputs, "source_disparity")
        pyramids = [pyramid(frame, len(own)) for frame in (target, *sources)]
        motions = [warp.motion_matrix(outputs[key]) for key in ("pose", "backward_pose")]
        terms = dict.fromkeys(["census", "depth_consistency", "smoothness"], 0.0)
        for scale, images in enumerate(zip(*pyramids, strict=True)):
            disparities = [own[scale], *tf.unstack(theirs[scale], axis=1)]
            for disparity, image in zip(disparities, images, strict=True):
                terms["smoothness"] += self.smoothness * edge_aware(disparity, image)
            greys = [255 * tf.reduce_sum(image * _GREY, axis=-1, keepdims=True) for image in images]
            intrinsics = warp.at_scale(batch["intrinsics"], scale)
            for index in range(len(sources)):
                sides = [
                    _Side(
                        greys[n],
                        1 / disparities[n],
                        warp.project(1 / disparities[n], m[:, index], intrinsics),
                    )
                    for n, m in zip((0, index + 1), motions, strict=True)
                ]
                for a, b in (sides, sides[::-1]):
                    visible = self._visible(a, b)
                    warped = warp.sample(b.grey, a.places)
                    costs = census_costs(a.grey, warped, visible, _CENSUS_RADII[scale])
                    terms["census"] += self.census * _CENSUS_WEIGHTS[scale] * costs
                    gaps = tf.reduce_sum(visible * tf.abs(warp.sample(b.depth, a.places) - a.depth))
                    mean_gap = gaps / (tf.reduce_sum(visible) + 1e-3)
                    terms["depth_consistency"] += self.consistency * mean_gap
        return as_terms(terms, target.shape[0])

    def _visible(self, a: _Side, b: _Side) -> Tensor:
        height, width = a.depth.shape[1:3]
        within = (a.places >= 0) & (a.places <= [width - 1, height - 1])
        visible = tf.reduce_all(within, axis=-1)
        if self.occlusion_test:
            grid = warp.pixel_grid(height, width)
            there, back = a.places - grid, warp.sample(b.places - grid, a.places)
            miss, *lengths = (tf.reduce_sum(tf.square(v), -1) for v in (there + back, there, back))
            visible &= miss <= 0.01 * tf.add_n(lengths) + 0.5
        return tf.cast(visible, tf.float32)[..., None]


def census_costs(first: Tensor, second: Tensor, visible: Tensor, radius: int) -> Tensor:
    """The mean over all pixels. Hidden ones, and those within `radius` of the edge, cost 0."""
    side = 2 * radius + 1
    if min(first.shape[1:3]) < side:
        return tf.constant(0.0)
    # Each channel of this kernel gives one neighbour minus the centre.
    picks = tf.eye(side * side) - tf.one_hot(side * side // 2, side * side)[:, None]
    kernel = tf.reshape(picks, [side, side, 1, side * side])
    deltas = [tf.nn.conv2d(grey, kernel, 1, "VALID") for grey in (first, second)]
    signs = [delta * tf.math.rsqrt(0.81 + tf.square(delta)) for delta in deltas]
    errors = tf.square(signs[0] - signs[1])
    distance = tf.reduce_sum(errors / (0.1 + errors), axis=-1, keepdims=True)
    costs = visible[:, radius:-radius, radius:-radius] * (tf.square(distance) + 1e-6) ** 0.45
    return tf.reduce_sum(costs) / visible.shape.num_elements()
