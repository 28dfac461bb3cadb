"""Losses on unit `embeddings` [batch, 2, dim] and their `identities` [batch, 2].

Each first image is compared with every second image of the global batch. Its own partner has its
identity, and so may others by chance.
"""

import tensorflow as tf

from normscope.families.taskonomy.losses import WeightedLoss, masked_term, mean_term, safe_root
from normscope.interface import Loss, LossTerm, Tensor, Tensors


class Contrastive(Loss):
    """Hadsell, Chopra and LeCun's loss, with the two kinds of pair averaged apart."""

    compares_examples = True

    def __init__(self, *, margin: float, weight: float) -> None:
        self._margin, self._weight = margin, weight

    def __call__(self, batch: Tensors, outputs: Tensors, training: bool) -> dict[str, LossTerm]:
        cosines, same = _compared(batch, outputs)
        squares = tf.maximum(2 - 2 * cosines, 0)
        shortfalls = tf.square(tf.maximum(self._margin - safe_root(squares), 0))
        return {
            "contrastive_same": masked_term(self._weight * squares, same),
            "contrastive_different": masked_term(self._weight * shortfalls, 1 - same),
        }


class InBatch(WeightedLoss):
    """The cross-entropy of picking an image of one's own identity, in both directions."""

    name, compares_examples = "in_batch", True

    def __init__(self, *, temperature: float, weight: float) -> None:
        super().__init__(weight=weight)
        self._temperature = temperature

    def term(self, batch: Tensors, outputs: Tensors) -> LossTerm:
        cosines, same = _compared(batch, outputs)
        logits = tf.concat([cosines, tf.transpose(cosines)], axis=0) / self._temperature
        same = tf.concat([same, tf.transpose(same)], axis=0)
        wanted = tf.math.divide_no_nan(same, tf.reduce_sum(same, axis=-1, keepdims=True))
        return mean_term(-tf.reduce_sum(wanted * tf.nn.log_softmax(logits), axis=-1))


def _compared(batch: Tensors, outputs: Tensors) -> tuple[Tensor, Tensor]:
    """[first images, second images]: the cosines, and 1 where the identity is the same."""
    first, second = tf.unstack(outputs["embeddings"], axis=1)
    same = batch["identities"][:, :1] == batch["identities"][:, 1]
    return tf.matmul(first, second, transpose_b=True), tf.cast(same, tf.float32)
