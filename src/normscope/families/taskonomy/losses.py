"""Losses on `prediction`. Each is logged under its option's name, times its `weight`."""

from typing import ClassVar

import tensorflow as tf

from normscope.families.taskonomy.colour_ops import soft_bins
from normscope.interface import Loss, LossTerm, Supervision, Tensor, Tensors


class WeightedLoss(Loss):
    name: ClassVar[str]

    def __init__(self, *, weight: float = 1.0) -> None:
        self._weight = weight

    def term(self, batch: Tensors, outputs: Tensors) -> LossTerm:
        raise NotImplementedError

    def __call__(self, batch: Tensors, outputs: Tensors, training: bool) -> dict[str, LossTerm]:
        total, count = self.term(batch, outputs)
        return {self.name: LossTerm(self._weight * total, count)}


def mean_term(costs: Tensor) -> LossTerm:
    return LossTerm(tf.reduce_sum(costs), tf.size(costs))


def masked_term(costs: Tensor, weights: Tensor) -> LossTerm:
    """As in the original, the divisor is the number of non-zero weights, not their sum."""
    copies = costs.shape.num_elements() // weights.shape.num_elements()
    return LossTerm(tf.reduce_sum(costs * weights), tf.math.count_nonzero(weights) * copies)


def safe_root(squares: Tensor) -> Tensor:
    """Its gradient at 0 is 0, where that of the plain root is infinite."""
    positive = squares > 0
    return tf.where(positive, tf.sqrt(tf.where(positive, squares, 1.0)), squares * 0)


def distances(first: Tensor, second: Tensor, threshold: float | None = None) -> Tensor:
    """Over the last axis. Past `threshold` they grow only logarithmically."""
    plain = safe_root(tf.reduce_sum(tf.square(first - second), axis=-1))
    if threshold is None:
        return plain
    tamed = threshold * (1 + tf.math.log(tf.maximum(plain, threshold) / threshold))
    return tf.where(plain > threshold, tamed, plain)


class SparseSoftmax(WeightedLoss):
    name = "sparse_softmax"
    supervision = Supervision("prediction", "label", "sparse")

    def term(self, batch: Tensors, outputs: Tensors) -> LossTerm:
        return mean_term(_label_costs(batch["label"], outputs["prediction"]))


class SoftSoftmax(WeightedLoss):
    name = "soft_softmax"
    supervision = Supervision("prediction", "distribution", "categorical", mask="mask")

    def term(self, batch: Tensors, outputs: Tensors) -> LossTerm:
        weighted = batch["distribution"] * tf.nn.log_softmax(outputs["prediction"])
        return masked_term(-tf.reduce_sum(weighted, axis=-1, keepdims=True), batch["mask"])


class MeanSquaredError(WeightedLoss):
    name = "mse"
    supervision = Supervision("prediction", "vector", "squared")

    def term(self, batch: Tensors, outputs: Tensors) -> LossTerm:
        return mean_term(tf.square(outputs["prediction"] - batch["vector"]))


class MeanAbsoluteError(WeightedLoss):
    name = "l1"
    supervision = Supervision("prediction", "vector", "absolute")

    def term(self, batch: Tensors, outputs: Tensors) -> LossTerm:
        return mean_term(tf.abs(outputs["prediction"] - batch["vector"]))


class L2Norm(WeightedLoss):
    name = "l2_norm"
    supervision = Supervision("prediction", "vector", "absolute")

    def __init__(self, *, threshold: float | None = None, weight: float = 1.0) -> None:
        super().__init__(weight=weight)
        self._threshold = threshold

    def term(self, batch: Tensors, outputs: Tensors) -> LossTerm:
        return mean_term(distances(outputs["prediction"], batch["vector"], self._threshold))


class RobustL2(L2Norm):
    name = "robust_l2"


class PoseTriplet(L2Norm):
    """The pose from view 1 to view 3, which follows from the other two, counts half."""

    name = "pose_triplet"

    def term(self, batch: Tensors, outputs: Tensors) -> LossTerm:
        ours, true = (tf.reshape(v, [-1, 3, 6]) for v in (outputs["prediction"], batch["vector"]))
        return mean_term(tf.reduce_sum(distances(ours, true, self._threshold) * [1, 0.5, 1], -1))


class MaskedL1(WeightedLoss):
    name = "masked_l1"
    supervision = Supervision("prediction", "map", "absolute", mask="mask")

    def term(self, batch: Tensors, outputs: Tensors) -> LossTerm:
        return masked_term(tf.abs(outputs["prediction"] - batch["map"]), batch["mask"])


class MaskedL2(WeightedLoss):
    name = "masked_l2"
    supervision = Supervision("prediction", "map", "squared", mask="mask")

    def term(self, batch: Tensors, outputs: Tensors) -> LossTerm:
        return masked_term(tf.square(outputs["prediction"] - batch["map"]), batch["mask"])


class PixelSoftmax(WeightedLoss):
    name = "pixel_softmax"
    supervision = Supervision("prediction", "label_map", "sparse", mask="mask")

    def term(self, batch: Tensors, outputs: Tensors) -> LossTerm:
        labels = tf.cast(batch["label_map"], tf.int64)  # Beside a GPU, int32 stays on the host.
        return masked_term(_label_costs(labels, outputs["prediction"]), batch["mask"])


class ColourSoftmax(WeightedLoss):
    """Cross-entropy against each pixel's nearest colour bins, times its weight in `mask`."""

    name = "colour_softmax"
    supervision = Supervision("prediction", "bin", "sparse", mask="mask")

    def term(self, batch: Tensors, outputs: Tensors) -> LossTerm:
        bins, shares = soft_bins(batch["colours"])
        logarithms = tf.gather(tf.nn.log_softmax(outputs["prediction"]), bins, batch_dims=3)
        return masked_term(-tf.reduce_sum(shares * logarithms, -1, keepdims=True), batch["mask"])


class PixelPair(WeightedLoss):
    """Pulls the vectors of two pixels together if they share a segment, and else apart."""

    name = "pixel_pair"

    def term(self, batch: Tensors, outputs: Tensors) -> LossTerm:
        segments = tf.cast(batch["segments"], tf.int64)  # Beside a GPU, int32 stays on the host.
        places, ids = segments[..., :2], segments[..., 2]
        vectors = tf.gather_nd(outputs["prediction"], places, batch_dims=1)
        # Centring changes no distance, and keeps the expanded square below from losing digits.
        vectors -= tf.stop_gradient(tf.reduce_mean(vectors, axis=1, keepdims=True))
        products = tf.matmul(vectors, vectors, transpose_b=True)
        lengths = tf.linalg.diag_part(products)
        squares = tf.clip_by_value(lengths[:, :, None] + lengths[:, None] - 2 * products, 0, 80)
        alike = tf.clip_by_value(2 * tf.sigmoid(-squares), 1e-7, 1 - 1e-7)
        return mean_term(-tf.math.log(tf.where(ids[:, :, None] == ids[:, None], alike, 1 - alike)))


def _label_costs(labels: Tensor, logits: Tensor) -> Tensor:
    return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
