"""The loss of Godard et al. 2019, written from its description. Images are in [0, 1]."""

from collections import defaultdict
from dataclasses import dataclass
from functools import reduce

import tensorflow as tf

from normscope.families.depth.geometry.resize import pyramid, reflected
from normscope.families.depth.geometry.warp import at_scale, motion_matrix, project, sample
from normscope.families.depth.losses.terms import as_terms, edge_aware, over_mean, overhang
from normscope.families.depth.snippets import by_scale, target_and_sources
from normscope.interface import Loss, LossTerm, Tensor, Tensors

# Added to the unwarped error, so that a tie goes to the warp, which has a gradient.
_TIE_BREAK = 1e-5


@dataclass(kw_only=True, eq=False)
class MinReprojection(Loss):
    """Each pixel is explained by the source that fits it best, or with `automask`, by no motion."""

    ssim: float
    smoothness: float
    overhang: float
    automask: bool
    minimum: bool
    full_size: bool

    def __call__(self, batch: Tensors, outputs: Tensors, training: bool) -> dict[str, LossTerm]:
        target, sources = target_and_sources(tf.cast(batch["frames"], tf.float32) / 255)
        disparities, motions = by_scale(outputs, "disparity"), motion_matrix(outputs["pose"])
        targets, *others = (pyramid(frame, len(disparities)) for frame in (target, *sources))
        terms: dict[str, Tensor] = defaultdict(float)
        for scale, disparity in enumerate(disparities):
            slopes = edge_aware(over_mean((disparity - 0.01) / 10), targets[scale])
            terms["smoothness"] += self.smoothness / 2**scale * slopes / len(disparities)
            if self.overhang:
                cost = self.overhang / 2**scale * overhang(disparity)
                terms["overhang"] += cost / len(disparities)
            level = 0 if self.full_size else scale
            if level != scale:
                disparity = tf.image.resize(disparity, target.shape[1:3])
            depth, intrinsics = 1 / disparity, at_scale(batch["intrinsics"], level)
            warped = [
                sample(source[level], project(depth, motions[:, index], intrinsics, 1e-7), "edge")
                for index, source in enumerate(others)
            ]
            errors = self._errors(warped, targets[level])
            if self.automask:
                unwarped = self._errors([source[level] for source in others], targets[level])
                errors = tf.minimum(errors, unwarped + _TIE_BREAK)
            terms["photometric"] += tf.reduce_mean(errors) / len(disparities)
        return as_terms(terms, target.shape[0])

    def _errors(self, images: list[Tensor], target: Tensor) -> Tensor:
        found = []
        for image in images:
            error = (1 - self.ssim) * tf.abs(image - target)
            if self.ssim:
                error += self.ssim * tf.clip_by_value((1 - ssim(image, target)) / 2, 0, 1)
            found.append(tf.reduce_mean(error, axis=-1))
        return reduce(tf.minimum, found) if self.minimum else tf.add_n(found) / len(found)


def ssim(a: Tensor, b: Tensor) -> Tensor:
    """At each pixel and channel, over 3x3 boxes."""
    mean_a, mean_b = _box_mean(a), _box_mean(b)
    product, squares = mean_a * mean_b, tf.square(mean_a) + tf.square(mean_b)
    covariance, variances = _box_mean(a * b) - product, _box_mean(a * a + b * b) - squares
    return (2 * product + 1e-4) * (2 * covariance + 9e-4) / ((squares + 1e-4) * (variances + 9e-4))


def _box_mean(x: Tensor) -> Tensor:
    return tf.nn.avg_pool2d(reflected(x), 3, 1, "VALID")
