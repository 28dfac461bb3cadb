"""`loss=keras`: the usual loss of the task, or any of Keras' losses by name."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from normscope.errors import UserError, suggest
from normscope.interface import Loss, LossKind, LossTerm, Supervision, Tensor, Tensors
from normscope.measuring.best_constant import LOSS_KINDS

_USUAL = {
    "label": "sparse_categorical_crossentropy",
    "labels": "binary_crossentropy",
    "vector": "mean_squared_error",
}
_OF_THE_WHOLE_BATCH = ("dice", "tversky", "circle")


class KerasLoss(Loss):
    """A loss for classes gets logits if it can take them, and otherwise probabilities."""

    def __init__(
        self,
        *,
        name: str | None,
        arguments: Mapping[str, Any],
        class_weights: Any,
        target: Mapping[str, Any],
        class_counts: Sequence[int] = (),
    ) -> None:
        self._key = target["kind"]
        self._name, self._function = _function(name or _USUAL[self._key], arguments, self._key)
        self._weights = _class_weights(class_weights, target, class_counts)
        self.compares_examples = self._name in _OF_THE_WHOLE_BATCH
        self._is_one_hot = self._key == "label" and not self._name.startswith(("sparse_", "circle"))
        self.supervision = Supervision("prediction", self._key, self._kind())

    def __call__(self, batch: Tensors, outputs: Tensors, training: bool) -> dict[str, LossTerm]:
        truth, prediction = batch[self._key], outputs["prediction"]
        wanted = tf.one_hot(truth, prediction.shape[-1]) if self._is_one_hot else truth
        each = self._function(wanted, prediction)
        if self._weights is not None:
            each *= tf.gather(self._weights, truth)
        return {self._name: LossTerm(tf.reduce_sum(each), tf.size(each))}

    def _kind(self) -> LossKind:
        """Of the loss as the loop sees it: between the batch's targets and logits or amounts."""
        kind = LOSS_KINDS.get(self._name, "other")
        if self._is_one_hot:
            return "sparse" if kind == "categorical" else "other"
        if self._key == "labels" and kind in ("squared", "absolute"):
            return "other"  # It compares the labels with the sigmoid of the outputs.
        return "other" if self._name == "kl_divergence" else kind  # That one takes no logits.


def _function(name: str, arguments: Mapping[str, Any], kind: str) -> tuple[str, Callable[..., Any]]:
    """Keras has each loss as a function and as a class. Either name will do, and so will `mse`."""
    functions = {
        key.replace("_", ""): value
        for key, value in vars(keras.losses).items()
        if inspect.isfunction(value) and "y_pred" in inspect.signature(value).parameters
    }
    function = functions.get(name.lower().replace("_", ""))
    try:
        function = function or keras.losses.get(name)
    except ValueError:
        function = None
    if not inspect.isfunction(function):
        known = sorted(each.__name__ for each in functions.values())
        raise UserError(f"loss.name is {name}, which is no Keras loss. {suggest(name, known)}")
    accepted = list(inspect.signature(function).parameters)[2:]
    unknown = [key for key in arguments if key not in accepted]
    if unknown:
        raise UserError(
            f"loss.arguments.{unknown[0]} is not an argument of {function.__name__}, which "
            f"takes: {', '.join(accepted) or 'none'}."
        )
    is_for_classes = "from_logits" in accepted
    if is_for_classes and kind == "vector" and function.__name__.startswith("sparse_"):
        raise UserError(f"loss.name is {name}, which is for classes, but the task is regression.")
    bound = partial(function, **({"from_logits": True} if is_for_classes else {}) | dict(arguments))
    takes_scores = is_for_classes or "hinge" in function.__name__ or function.__name__ == "circle"
    if kind == "vector" or takes_scores:
        return function.__name__, bound
    squash = tf.nn.softmax if kind == "label" else tf.sigmoid
    return function.__name__, lambda truth, logits: bound(truth, squash(logits))


def _class_weights(given: Any, target: Mapping[str, Any], counts: Sequence[int]) -> Tensor:
    """`balanced` gives every class the same weight in all, and an example 1 on average."""
    if given is None:
        return None
    classes = target["shape"][-1]
    if target["kind"] != "label":
        raise UserError("loss.class_weights is for classification, which this task is not.")
    if given == "balanced" and counts:
        shares = np.array(counts) * np.count_nonzero(counts) / sum(counts)
        return np.divide(1, shares, out=np.ones(classes), where=shares > 0).astype(np.float32)
    are_numbers = isinstance(given, list) and all(type(w) in (int, float) and w >= 0 for w in given)
    if not are_numbers or len(given) != classes:
        raise UserError(
            f"loss.class_weights is {given}, but should be a list of {classes} weights, or "
            "`balanced` for data whose classes can be counted."
        )
    return np.array(given, np.float32)
