"""The loss of one output, with its mask and weights counted as Keras counts them."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from normscope.errors import UserError
from normscope.families.generic.compiled import Compiled, is_from_keras, name_of
from normscope.families.generic.entries import entry
from normscope.families.generic.loss_settings import OutputSettings, key_of, named_loss
from normscope.interface import LossKind, LossTerm, Supervision, Tensor, Tensors
from normscope.internals.keras import loss_arguments, mask_of, with_keras_attributes
from normscope.measuring.loss_behaviour import LOSS_KINDS

_USUAL = {
    "label": "sparse_categorical_crossentropy",
    "labels": "binary_crossentropy",
    "vector": "mean_squared_error",
}
_OF_THE_WHOLE_BATCH = ("dice", "tversky", "circle")
_UNREDUCED = (None, "none")


class OutputLoss:
    """A compiled loss gets the model's own output. Any other gets `prediction`: logits or amounts.

    `target` is the output's part of the data's sizes.
    """

    def __init__(
        self,
        output: str,
        target: Mapping[str, Any],
        settings: OutputSettings,
        compiled: Compiled,
        *,
        uses_masks: bool,
        has_one_unit: bool,
    ) -> None:
        self.output, self._target, self._kind = output, target, target["kind"]
        self._uses_masks = uses_masks
        kept, key = settings.compiled_loss(compiled, output), key_of(output)
        self.is_compiled = kept is not None
        if not self.is_compiled and self._kind not in _USUAL:
            raise UserError(
                f"{key}.name is {settings.name}, but only the compiled loss knows what these "
                "targets mean. Say so with data.task."
            )
        name = settings.name or _USUAL.get(self._kind, "")
        self.loss = kept if kept is not None else named_loss(name, settings.arguments, key)
        self.name = name_of(self.loss)
        self.weight = (
            compiled.weights.get(output, 1.0) if settings.weight is None else settings.weight
        )
        if self._kind == "vector" and self.name.startswith("sparse_") and not self.is_compiled:
            raise UserError(
                f"{key}.name is {name}, which is for classes, but the task is regression."
            )
        self.compares_examples = (
            not is_from_keras(self.loss)
            or self.name in _OF_THE_WHOLE_BATCH
            or self.loss.reduction in ("sum", *_UNREDUCED)
        )
        self._takes_numbers = self.name.startswith(("sparse_", "circle"))
        self._takes_numbers |= not is_from_keras(self.loss)
        is_by_unit = self.name.startswith("binary_") or self.name in ("hinge", "squared_hinge")
        self._takes_one_logit = has_one_unit and is_by_unit and self._kind == "label"

    def __call__(self, batch: Tensors, outputs: Tensors, weights: Tensor | None) -> LossTerm:
        """Without the loss's own weight."""
        truth, found = self._compared(batch, outputs)
        mask = outputs.get(entry("mask", self.output))
        if mask is not None and mask.shape.rank == found.shape.rank == truth.shape.rank:
            truth, found = truth[..., None], found[..., None]  # A loss averages the last axis.
        each = self.loss.call(tf.cast(truth, self.loss.dtype), found)
        rows = tf.shape(found)[0]
        if not each.shape.rank:
            return LossTerm(tf.reduce_sum(_weighted(tf.fill([rows], each), weights)), rows)

        counted = tf.ones_like(each)
        of_the_loss = mask_of(each) if self._uses_masks else None  # From `ignore_class`.
        if mask is not None or of_the_loss is not None:
            counted = _weighted(_weighted(counted, mask), of_the_loss)
            each *= counted
        total, count = tf.reduce_sum(_weighted(each, weights)), tf.reduce_sum(counted)
        if self.loss.reduction == "sum":
            return LossTerm(total * tf.cast(rows, total.dtype), rows)
        if self.loss.reduction == "mean_with_sample_weight":
            count = tf.reduce_sum(_weighted(counted, weights))
        if self.loss.reduction in _UNREDUCED:  # Keras reports the mean, and minimises the sum.
            total = with_gradient_times(total, count)
        return LossTerm(total, count)

    def supervision(self) -> Supervision:
        """Of the loss as the loop sees it: between an entry of the batch and an output."""
        is_given = self.is_compiled and self._target.get("keeps_given", False)
        return Supervision(
            entry("output" if self.is_compiled else "prediction", self.output),
            entry("y" if is_given else self._kind, self.output),
            self._loss_kind(is_given),
            mask=entry("mask", self.output),
            padding=self._target.get("ignored"),
            from_logits=not self.is_compiled or loss_arguments(self.loss).get("from_logits", False),
            name=self.name,
            logits=entry("logits", self.output) if self.is_compiled else None,
        )

    def _loss_kind(self, is_given: bool) -> LossKind:
        kind = LOSS_KINDS.get(self.name, "other")
        if not self.is_compiled and (self._gets_probabilities() or self.name == "kl_divergence"):
            return "other"  # The loop sees logits, which this loss does not compare.
        if self._kind == "y" and loss_arguments(self.loss).get("axis", -1) != -1:
            return "other"
        if self._kind == "label" and not (is_given or self._takes_numbers):
            return "sparse" if kind == "categorical" else "other"  # The loop sees class numbers.
        return kind

    def _compared(self, batch: Tensors, outputs: Tensors) -> tuple[Tensor, Tensor]:
        if self.is_compiled:
            found = keras_output(outputs, self.output)
            return keras_target(batch, self.output, self._kind, found, self._takes_numbers), found
        truth, found = (
            batch[entry(self._kind, self.output)],
            outputs[entry("prediction", self.output)],
        )
        if self._takes_one_logit:  # `prediction` has a 0 before it, for the first class.
            return truth[..., None], found[..., 1:]
        if self._kind == "label" and not self._takes_numbers:
            shares = batch.get(entry("y", self.output))
            has_shares = shares is not None and shares.shape[1:] == found.shape[1:]
            truth = shares if has_shares else tf.one_hot(truth, found.shape[-1])
        if self._gets_probabilities():
            return truth, tf.nn.softmax(found) if self._kind == "label" else tf.sigmoid(found)
        if loss_arguments(self.loss).get("from_logits") and self._kind == "vector":
            found = outputs.get(entry("logits", self.output), found)
        return truth, found

    def _gets_probabilities(self) -> bool:
        takes_scores = "from_logits" in loss_arguments(self.loss) or "hinge" in self.name
        return self._kind != "vector" and not takes_scores and self.name != "circle"


def keras_output(outputs: Tensors, name: str) -> Tensor:
    """The model's own output, with the mask and the logits that Keras keeps on a tensor."""
    mask = outputs.get(entry("mask", name))
    return with_keras_attributes(
        outputs[entry("output", name)],
        mask=None if mask is None else mask > 0,
        logits=outputs.get(entry("logits", name)),
    )


def keras_target(batch: Tensors, name: str, kind: str, output: Tensor, as_numbers: bool) -> Tensor:
    """As it was given. Classes that were names, or in another form, get the one that is wanted."""
    if entry("y", name) in batch:
        return batch[entry("y", name)]
    truth = batch[entry(kind, name)]
    has_a_unit_each = output.shape.rank > truth.shape.rank and output.shape[-1] > 1
    if kind == "label" and has_a_unit_each and not as_numbers:
        return tf.one_hot(truth, output.shape[-1])
    return truth


def with_gradient_times(value: Tensor, factor: Any) -> Tensor:
    constant = tf.stop_gradient(value)
    return constant + (value - constant) * tf.stop_gradient(tf.cast(factor, value.dtype))


def _weighted(values: Tensor, weights: Tensor | None) -> Tensor:
    """`weights` go with the leading axes of `values`."""
    if weights is None:
        return values
    weights = tf.cast(weights, values.dtype)
    while weights.shape.rank > values.shape.rank and weights.shape[-1] == 1:
        weights = weights[..., 0]
    while weights.shape.rank < values.shape.rank:
        weights = weights[..., None]
    return values * weights
