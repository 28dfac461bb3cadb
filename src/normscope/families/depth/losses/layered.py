"""The view-synthesis loss of layered scene inference. Terms are summed over a pair's two views."""

from dataclasses import dataclass

import tensorflow as tf

from normscope.families.depth.losses.terms import as_terms, curvature
from normscope.interface import Loss, LossTerm, Tensor, Tensors


@dataclass(kw_only=True, eq=False)
class LayeredSynthesis(Loss):
    """Each setting but `margin` weighs the term of its name."""

    composite: float
    best_layer: float
    self_consistency: float
    ordering: float
    smoothness: float
    margin: float

    def __call__(self, batch: Tensors, outputs: Tensors, training: bool) -> dict[str, LossTerm]:
        images = tf.cast(batch["frames"], tf.float32) / 255
        count, views, height, width = images.shape[:4]
        blocks = tf.reshape(images[:, ::-1], [count * views, height, width, 3])
        others = tf.reshape(tf.nn.avg_pool2d(blocks, 2, 2, "VALID"), outputs["rendered"].shape)
        by_layer = tf.abs(self._inner(outputs["rendered_layers"] - others[:, :, None]))
        shares, disparities = outputs["shares"], outputs["disparities"]
        own = tf.reduce_sum(shares * tf.square(outputs["colours"] - images[:, :, None]), axis=2)
        backdrop = (1 - tf.reduce_sum(shares, axis=2)) * tf.square(1 - images)
        nearer = tf.nn.relu(disparities[:, :, 1:] - tf.stop_gradient(disparities[:, :, :-1]))
        largest = outputs["max_disparity"][0]
        means = {
            "composite": tf.reduce_mean(tf.abs(self._inner(outputs["rendered"] - others))),
            "best_layer": tf.reduce_mean(tf.reduce_min(tf.reduce_mean(by_layer, -1), axis=2)),
            "self_consistency": 0.5 * tf.reduce_mean(own + backdrop),
            "ordering": tf.reduce_sum(nearer) / max(nearer.shape.num_elements(), 1) / largest,
            "smoothness": curvature(tf.reshape(disparities, [-1, height, width, 1])) / largest**2,
        }
        return as_terms({k: views * getattr(self, k) * v for k, v in means.items()}, count)

    def _inner(self, images: Tensor) -> Tensor:
        """Without the margin, which often shows what the other view does not."""
        height, width = images.shape[-3:-1]
        rows, columns = round(self.margin * height), round(self.margin * width)
        return images[..., rows : height - rows, columns : width - columns, :]
