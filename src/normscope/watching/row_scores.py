"""The compiled loss of each row of some arrays, without a change to the model."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from normscope.interface import Array, LossKind, LossTerm, Tensor
from normscope.internals.keras import (
    compiled_loss_weights,
    function_of,
    logits_behind,
    loss_arguments,
    mask_of,
    paired_loss,
    with_keras_attributes,
)
from normscope.internals.tensorflow import changes_state
from normscope.measuring.example_losses import ExampleLosses
from normscope.measuring.loss_behaviour import LOSS_KINDS
from normscope.measuring.ranking import finite_or_none, in_full_batches
from normscope.measuring.wrong_labels import Answers
from normscope.runs.examples import Example
from normscope.runtime.devices import as_tensor


class RowScorer:
    """`data` is (x, y, sample_weight). A stateless scope keeps weights, seeds and metrics."""

    def __init__(self, model: keras.Model, data: tuple[Any, ...], batch_size: int) -> None:
        self._model, self._data, self.batch_size = model, data, batch_size
        self._forward = tf.function(self._outputs)
        losses = [loss for loss, _ in compiled_loss_weights(model)]
        may_compare = any(kind_of(loss) == "other" for loss in losses)
        self._losses = ExampleLosses(self._terms, tf.function, may_compare=may_compare)
        is_lone = len(losses) == len(keras.tree.flatten(data[1])) == 1
        self.loss = losses[0] if is_lone else None

    def is_pure(self) -> bool:
        """A model or a loss may keep state outside Keras' variables, which a call would change."""
        x, y, sample_weight = self._batch(np.zeros(self.batch_size, int))
        weights = list(map(as_tensor, self._model.weights))
        whole = tf.function(lambda: self._terms((y, self._forward(x, weights), sample_weight)))
        return not changes_state(whole.get_concrete_function().graph)

    def __call__(self, rows: Array, weights: list[Tensor]) -> tuple[Array, Array, Array]:
        """The losses, and the first output with its targets."""
        x, y, sample_weight = self._batch(rows)
        outputs = self._forward(x, weights)
        losses = self._losses((y, outputs, sample_weight))
        targets, output = (keras.tree.flatten(nest)[0].numpy() for nest in (y, outputs["values"]))
        return losses, targets, output

    def _batch(self, rows: Array) -> tuple[Any, Any, list[Any]]:
        """The sample weights come in a list, which is empty if there are none."""
        x, y, sample_weight = (_rows_of(nest, rows) for nest in self._data)
        return x, y, [] if sample_weight is None else [sample_weight]

    def _outputs(self, x: Any, weights: list[Tensor]) -> dict[str, Any]:
        """With what Keras keeps on a tensor, by the output's place."""
        state = list(zip(self._model.weights, weights, strict=True))
        with keras.StatelessScope(state, collect_losses=True):
            values = self._model(x, training=False)
        flat = dict(enumerate(keras.tree.flatten(values)))
        return {
            "values": values,
            "masks": {n: mask_of(v) for n, v in flat.items() if mask_of(v) is not None},
            "logits": {n: logits_behind(v) for n, v in flat.items() if logits_behind(v) is not v},
        }

    def _terms(self, given: tuple[Any, dict[str, Any], list[Any]]) -> dict[str, LossTerm]:
        y, outputs, weights = given
        flat = [
            with_keras_attributes(v, mask=outputs["masks"].get(n), logits=outputs["logits"].get(n))
            for n, v in enumerate(keras.tree.flatten(outputs["values"]))
        ]
        found = keras.tree.pack_sequence_as(outputs["values"], flat)
        with keras.StatelessScope():
            value = paired_loss(self._model)(y, found, *weights)
        return {"total": LossTerm(tf.reduce_mean(value), 1)}


@dataclass
class RowScores:
    """Of these `rows` under the `weights` of one `step`."""

    scorer: RowScorer
    weights: list[Array]
    step: int
    rows: Array

    @property
    def has_finite_weights(self) -> bool:
        return bool(self.weights) and all(np.isfinite(weight).all() for weight in self.weights)

    @cached_property
    def found(self) -> tuple[Array, list[Answers]]:
        losses, answers = [], list[Answers]()
        for own, targets, outputs in self._batches(self.rows):
            losses.append(own)
            if loss := self.scorer.loss:
                from_logits = bool(loss_arguments(loss).get("from_logits"))
                answers = answers or [Answers(kind_of(loss), from_logits=from_logits)]
                answers[0].add(targets, outputs)
        return np.concatenate(losses), answers

    def described(self, places: Array) -> list[Example]:
        pairs = (
            pair for _, *own in self._batches(self.rows[places]) for pair in zip(*own, strict=True)
        )
        return [
            Example(
                name_of_row(self.rows[place]),
                finite_or_none(self.found[0][place]),
                self._in_words(*pair),
            )
            for place, pair in zip(places, pairs, strict=True)
        ]

    def _batches(self, rows: Array) -> Iterator[list[Array]]:
        weights = list(map(as_tensor, self.weights))
        for batch, count in in_full_batches(rows, self.scorer.batch_size):
            yield [part[:count] for part in self.scorer(batch, weights)]

    def _in_words(self, target: Array, output: Array) -> dict[str, str]:
        """For one class or one number an example."""
        if self.scorer.loss is None or output.ndim > 1:
            return {}
        if kind_of(self.scorer.loss) in ("sparse", "categorical"):
            target = np.array(target.argmax()) if target.size > 1 else target
            output = np.array(output.argmax())
        if target.size > 1 or output.size > 1:
            return {}
        return {"target": f"{target.item():g}", "prediction": f"{output.item():g}"}


def name_of_row(row: int) -> str:
    return f"row {row} of x"


def kind_of(loss: keras.Loss) -> LossKind:
    function = function_of(loss) or type(loss)
    is_from_keras = (getattr(function, "__module__", None) or "").startswith("keras.")
    return LOSS_KINDS.get(function.__name__, "other") if is_from_keras else "other"


def _rows_of(nest: Any, rows: Array) -> Any:
    def taken(array: Array | None) -> Tensor:
        if array is None:
            return None
        dtype = keras.config.floatx() if array.dtype.kind == "f" else None
        return as_tensor(np.asarray(array[rows], dtype))

    return keras.tree.map_structure(taken, nest)
