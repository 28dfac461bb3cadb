"""`model=keras`: the Keras model that a function of the user's returns."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from math import prod
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from normscope.errors import UserError
from normscope.families.columns.encoding import FeatureColumns
from normscope.families.generic.making import ModelMaker
from normscope.interface import DataSource, Tensor, Tensors
from normscope.internals.keras import logits_behind
from normscope.layers.composite import Composite
from normscope.measuring.output_tracker import OutputTracker
from normscope.measuring.taps import Taps

_EDGE = 1e-7  # Keeps the logarithm of a probability finite.


class KerasModel:
    """An `Adapter` from `input` or `image` to `prediction`. Class scores are logits."""

    def __init__(
        self,
        *,
        compiled: bool,
        target: Mapping[str, Any],
        batch_shapes: Mapping[str, list[int]],
        columns: Sequence[Mapping[str, Any]] = (),
        **making: Any,
    ) -> None:
        self._key = "input" if "input" in batch_shapes else "image"
        self._kind, self._shape = target["kind"], list(target["shape"])
        embedded = [sum(part["width"] for part in columns)]
        self._input_shape = tuple(embedded if columns else batch_shapes[self._key])
        make = ModelMaker(**making)
        self._label = make.label
        self._last_function: str | None = None  # Known after the first call.
        width = self._shape[-1]
        self.keras_model = make(input_shape=self._input_shape, num_outputs=width, num_classes=width)
        self.compiled_optimizer = getattr(self.keras_model, "optimizer", None) if compiled else None
        if columns:
            self.keras_model = _AfterColumns(FeatureColumns(columns, "input"), self.keras_model)

    @staticmethod
    def consult(settings: Mapping[str, Any], loss: Mapping[str, Any], data: DataSource) -> Any:
        making = {key: value for key, value in settings.items() if key != "compiled"}
        example = next(iter(data.splits.values()), None)
        if example is None:
            batch = next(data.stream.read(2, 0, None))[0]  # type: ignore[union-attr]
        else:
            batch = example.load(np.zeros(2, int), None)
        shape = batch["input" if "input" in batch else "image"].shape[1:]
        width = data.sizes()["target"]["shape"][-1]
        make = ModelMaker(**making)
        model = make(input_shape=shape, num_outputs=width, num_classes=width)
        make.report()
        return getattr(model, "optimizer", None) if settings["compiled"] else None

    def standalone(self) -> keras.Layer:
        """The model for a .keras file, which takes and gives what the user's data holds."""
        return self.keras_model

    def adapted_call(self, batch: Tensors, training: bool) -> Tensors:
        takes_columns = isinstance(self.keras_model, _AfterColumns)
        inputs = batch if takes_columns else batch[self._key]
        if not takes_columns and batch[self._key].dtype == tf.uint8:
            # Still from 0 to 255: scaling is the model's part.
            inputs = tf.cast(inputs, tf.float32)
        try:
            output = self._call(inputs, training)
        except (ValueError, tf.errors.InvalidArgumentError) as error:
            if not tf.executing_eagerly():  # The first call is eager, and shows a misfit.
                raise
            raise UserError(
                f"The model of {self._label} fails on inputs of shape {list(self._input_shape)}: "
                f"{error}"
            ) from error
        if not tf.is_tensor(output):
            raise UserError(
                f"The model of {self._label} gives {type(output).__name__}, but should give one "
                "tensor. For several outputs, write a model class as in docs/tutorial.md."
            )
        is_classified = self._kind in ("label", "labels")
        return {"prediction": self._fitted(self._logits(output) if is_classified else output)}

    def _call(self, inputs: Any, training: bool) -> Any:
        """The first call also finds the activation function that the output went through last."""
        if self._last_function is not None:
            return self.keras_model(inputs, training=training)
        with closing(Taps(self.keras_model)) as taps, OutputTracker(taps).tracking() as tracker:
            output = self.keras_model(inputs, training=training)
        functions = tracker.look_up(output).functions
        self._last_function = functions[-1] if functions else ""
        return output

    def _logits(self, output: Tensor) -> Tensor:
        """Keras' own activations remember theirs. Any other softmax or sigmoid is inverted."""
        logits = logits_behind(output)
        if logits is not output or self._last_function not in ("softmax", "sigmoid"):
            return logits
        shares = tf.clip_by_value(tf.cast(output, tf.float32), _EDGE, 1 - _EDGE)
        return tf.math.log(shares if self._last_function == "softmax" else shares / (1 - shares))

    def _fitted(self, output: Tensor) -> Tensor:
        """In the targets' shape. Spare classes are allowed, and one unit may stand for two."""
        found, (*places, width) = output.shape[1:].as_list(), self._shape
        if self._kind == "label":
            if width == 2 and found in (places, [*places, 1]):
                odds = tf.reshape(output, [-1, *places, 1])
                return tf.concat([tf.zeros_like(odds), odds], axis=-1)
            if found[:-1] == places and found and found[-1] >= width:
                return output
        elif [n for n in found if n != 1] == [n for n in self._shape if n != 1]:
            return output if found == self._shape else tf.reshape(output, [-1, *self._shape])
        meaning = {"label": f"{width} classes", "labels": f"{width} labels"}.get(self._kind)
        advice = " If they are amounts, set data.task=regression." if prod(found) == 1 else ""
        raise UserError(
            f"The model of {self._label} gives {found} for an example, but the targets need "
            f"{self._shape}" + (f", since they are read as {meaning}.{advice}" if meaning else ".")
        )


class _AfterColumns(Composite):
    """The user's model, behind the embeddings of a table's columns."""

    def __init__(self, columns: FeatureColumns, model: keras.Layer) -> None:
        super().__init__(name="with_columns")
        self.columns, self.model = columns, model

    def call(self, batch: Tensors, training: bool = False) -> Tensor:
        return self.model(self.columns(batch), training=training)
