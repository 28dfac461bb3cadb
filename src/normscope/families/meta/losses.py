"""The outer losses of MAML and of the learned optimizer."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from normscope.interface import Loss, LossTerm, Supervision, Tensors


class FewShotLoss(Loss):
    """The mean squared error, or the mean cross-entropy times the number of classes.

    That factor is the original's, and the published inner rates go with it.
    """

    def __init__(self, *, target: Mapping[str, Any]) -> None:
        self._key = target["kind"]
        self.supervision = Supervision(
            "prediction", self._key, "sparse" if self._key == "label" else "squared"
        )

    def __call__(self, batch: Tensors, outputs: Tensors, training: bool) -> dict[str, LossTerm]:
        truth, prediction = batch[self._key], outputs["prediction"]
        if self._key == "vector":
            errors = tf.square(prediction - truth)
            return {"mse": LossTerm(tf.reduce_sum(errors), tf.size(errors))}
        ways = prediction.shape[-1]
        chosen = tf.one_hot(truth, ways) * tf.nn.log_softmax(prediction)
        return {"cross_entropy": LossTerm(-ways * tf.reduce_sum(chosen), tf.size(truth))}


class MetaLoss(Loss):
    """The sum of a problem's losses along its whole path, the start included."""

    def __call__(self, batch: Tensors, outputs: Tensors, training: bool) -> dict[str, LossTerm]:
        path = outputs["path_losses"]
        return {"meta": LossTerm(tf.reduce_sum(path), tf.shape(path)[0])}
