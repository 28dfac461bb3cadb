"""`model=keras`: any Keras model that `fit` could train, as a model of batches."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from math import prod
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from normscope.data.strings import placeholder
from normscope.errors import UserError, some_of
from normscope.families.columns.encoding import FeatureColumns
from normscope.families.generic.compiled import Compiled
from normscope.families.generic.entries import by_output, entries_of, entry, nested
from normscope.families.generic.making import ModelMaker
from normscope.families.generic.output_loss import with_gradient_times
from normscope.families.generic.ports import Inputs, Port, output_ports
from normscope.families.generic.targets import fits
from normscope.families.generic.units import in_own_units
from normscope.interface import Tensor, Tensors
from normscope.internals.keras import logits_behind, mask_of, own_added_losses
from normscope.layers.composite import Composite
from normscope.measuring.output_tracker import Output, OutputTracker
from normscope.measuring.taps import Taps

_EDGE = 1e-7  # Keeps the logarithm of a probability finite.


class FirstPass(NamedTuple):
    """The first call, which is eager."""

    batch: Tensors
    inputs: Any  # These two are as the user's model takes and gives them.
    outputs: Any
    ports: list[Port]
    ends: dict[str, Output]  # By output: the layer and the activation that gave it.
    adds_losses: bool
    entries: Tensors


class KerasModel:
    """An `Adapter` from `input` or `image` to `prediction`, in which class scores are logits.

    Where there is one, `mask` is the output's Keras mask. A compiled model also gives what its
    losses and metrics take: its own `output`, and any `logits` behind that. See `entries` for
    several outputs. `making` are the arguments of a `ModelMaker`.
    """

    def __init__(
        self,
        *,
        compiled: bool,
        masks: bool,
        target: Mapping[str, Any],
        batch_shapes: Mapping[str, list[int]],
        batch_dtypes: Mapping[str, str] | None = None,
        columns: Sequence[Mapping[str, Any]] = (),
        widths: Any = None,
        **making: Any,
    ) -> None:
        self._targets = by_output(target)
        self._uses_compile, self.uses_masks = compiled, masks
        self._shapes = {n: tuple(shape) for n, shape in entries_of("input", batch_shapes).items()}
        self._kind, self._dtypes = "input" if self._shapes else "image", batch_dtypes or {}
        if columns:
            self._shapes = {"": (sum(part["width"] for part in columns),)}
        self._shapes = self._shapes or {"": tuple(batch_shapes["image"])}
        widths = widths or nested(
            {
                t.get("sources", [""])[0] if name else "": (t["shape"] or [1])[-1]
                for name, t in self._targets.items()
            }
        )
        self.maker = ModelMaker(**making)
        self.label = self.maker.label
        self.user_model = self.keras_model = self.maker(
            self._call_on_zeros,
            input_shape=nested(self._shapes),
            num_outputs=widths,
            num_classes=widths,
        )
        self.compiled_optimizer = getattr(self.user_model, "optimizer", None) if compiled else None
        self.inputs = Inputs(self.user_model, list(self._shapes), self.label)
        if columns:
            self.keras_model = _AfterColumns(FeatureColumns(columns, "input"), self.user_model)
        # The first call makes these known.
        self.first_pass: FirstPass
        self.names: list[str] = []  # Of the outputs.
        self.compiled = Compiled()
        # A loss may set this. It gets the batch, the model's inputs and outputs, and `training`.
        self.after_call: Callable[[Tensors, Any, Any, bool], None] | None = None

    def adapted_call(self, batch: Tensors, training: bool) -> Tensors:
        outputs = self._call(batch, training) if self.names else self._first_call(batch, training)
        if self.after_call:
            self.after_call(batch, self.inputs_in(batch), outputs, training)
        entries = {
            entry(kind, name): value
            for name, output in self.by_name(outputs).items()
            for kind, value in self._entries(name, output).items()
        }
        if not self.first_pass.entries:
            self.first_pass.entries.update(entries)
        return entries

    def standalone(self, assets: Mapping[str, Any]) -> keras.Layer:
        """The model for a .keras file, which takes and gives what the user's data holds."""
        if self.keras_model is not self.user_model:
            return self.keras_model
        return in_own_units(self.user_model, assets, self.inputs, self.taken(self.first_pass.batch))

    def inputs_in(self, batch: Tensors) -> Any:
        """As the user's model takes them. Bytes stay from 0 to 255: scaling is the model's part."""
        if isinstance(self.keras_model, _AfterColumns):
            return self.keras_model.columns(batch)
        return self.inputs.arranged(self.taken(batch))

    def taken(self, batch: Tensors) -> Tensors:
        """The model's inputs, by the data's names."""
        return {n: _bytes_as_floats(batch[entry(self._kind, n)]) for n in self.inputs.taken}

    def by_name(self, outputs: Any) -> Tensors:
        """Those of the model's outputs that have a row for each example."""
        pairs = zip(self.names, keras.tree.flatten(outputs), strict=True)
        return {name: value for name, value in pairs if tf.is_tensor(value) and value.shape.rank}

    def as_outputs(self, by_name: Tensors) -> Any:
        """Undoes `by_name`."""
        return keras.tree.pack_sequence_as(self.first_pass.outputs, [*map(by_name.get, self.names)])

    def _call_on_zeros(self, model: keras.Layer) -> None:
        zeros = {}
        for name, shape in self._shapes.items():
            layout = {"shape": shape, "dtype": self._dtypes.get(entry(self._kind, name), "float32")}
            zeros[name] = _bytes_as_floats(tf.constant(placeholder(layout, 2)))
        model(Inputs(model, list(zeros), self.label).arranged(zeros))

    def _call(self, batch: Tensors, training: bool) -> Any:
        takes_columns = isinstance(self.keras_model, _AfterColumns)
        return self.keras_model(
            batch if takes_columns else self.inputs_in(batch), training=training
        )

    def _first_call(self, batch: Tensors, training: bool) -> Any:
        model = self.user_model
        try:
            with closing(Taps(self.keras_model)) as taps, OutputTracker(taps).tracking() as tracker:
                outputs = self._call(batch, training)
        except (ValueError, TypeError, KeyError, tf.errors.OpError) as error:
            shapes = some_of(
                f"{name} {list(shape)}".strip() for name, shape in self._shapes.items()
            )
            raise UserError(
                f"The model of {self.label} fails on inputs of shape {shapes}: "
                f"{type(error).__name__}: {error}"
            ) from error
        ports = output_ports(model, outputs)
        self.names = [port.name for port in ports] if len(ports) > 1 else [""]
        ends = {name: tracker.look_up(output) for name, output in self.by_name(outputs).items()}
        if not ends or {n for n, t in self._targets.items() if t["kind"] != "y"} - ends.keys():
            given = some_of(filter(None, ends)) or type(outputs).__name__
            wanted = some_of(filter(None, self._targets)) or "its target"
            raise UserError(
                f"The model of {self.label} gives {given}, but should give a tensor for {wanted}."
            )
        adds_losses = bool(own_added_losses(model))
        if self._uses_compile:
            try:
                self.compiled = Compiled.of(model, outputs, self.names, adds_losses)
            except (ValueError, KeyError) as error:
                raise UserError(
                    f"The losses of {self.label} do not fit its outputs: {error}"
                ) from None
        inputs = self.inputs_in(batch)
        self.first_pass = FirstPass(batch, inputs, outputs, ports, ends, adds_losses, {})
        return outputs

    def _entries(self, name: str, output: Tensor) -> Tensors:
        """By kind."""
        found, target = {}, self._targets.get(name, {"kind": None})
        mask, logits = mask_of(output), logits_behind(output)
        if self.uses_masks and mask is not None:
            found["mask"] = tf.cast(mask, tf.float32)
        if self.compiled.is_compiled and logits is not output:
            found["logits"] = logits
        if "gradient_factors" in target:
            (mean, std), factors = target["scale"], target["gradient_factors"]
            output = with_gradient_times(tf.cast(output, tf.float32), factors) * std + mean
        if self.compiled.is_compiled:
            found["output"] = output
        found["prediction"] = output
        if target["kind"] in ("label", "labels"):
            found["prediction"] = self._logits(name, output)
        if target["kind"] not in (None, "y"):
            found["prediction"] = self._fitted(name, found["prediction"])
        return {k: tf.cast(v, tf.float32) if v.dtype.is_floating else v for k, v in found.items()}

    def _logits(self, name: str, output: Tensor) -> Tensor:
        """Keras' own activations remember theirs. Any other probability is inverted."""
        logits, target = logits_behind(output), self._targets[name]
        function = "".join(self.first_pass.ends[name].functions[-1:])
        if function not in ("softmax", "sigmoid") and target.get("is_probability"):
            is_one_of_many = target["kind"] == "label" and list(output.shape[1:])[-1:] > [1]
            function = "softmax" if is_one_of_many else "sigmoid"
        if logits is not output or function not in ("softmax", "sigmoid"):
            return logits
        shares = tf.clip_by_value(tf.cast(output, tf.float32), _EDGE, 1 - _EDGE)
        return tf.math.log(shares if function == "softmax" else shares / (1 - shares))

    def _fitted(self, name: str, output: Tensor) -> Tensor:
        """In the targets' shape. One unit for two classes becomes two."""
        kind, wanted = self._targets[name]["kind"], list(self._targets[name]["shape"])
        found = list(self.first_pass.ends[name].tensor.shape[1:])
        if not fits(kind, wanted, found):
            meaning = {"label": f"{wanted[-1]} classes", "labels": f"{wanted[-1]} labels"}.get(kind)
            advice = " If they are amounts, set data.task=regression." if prod(found) == 1 else ""
            if kind == "label" and found[-1:] == [wanted[-1] - 1]:
                advice += " Classes are numbered from 0."
            reading = f", since they are read as {meaning}.{advice}" if meaning else "."
            raise UserError(
                f"The model of {self.label} gives {found} for an example, but the targets "
                f"{f'of {name} ' if name else ''}need {wanted}{reading}"
            )
        if kind != "label":
            return output if found == wanted else tf.reshape(output, [-1, *wanted])
        if found in (wanted[:-1], [*wanted[:-1], 1]):
            odds = tf.reshape(output, [-1, *wanted[:-1], 1])
            return tf.concat([tf.zeros_like(odds), odds], axis=-1)
        return output


def _bytes_as_floats(values: Tensor) -> Tensor:
    return tf.cast(values, tf.float32) if values.dtype == tf.uint8 else values


class _AfterColumns(Composite):
    """The user's model, behind the embeddings of a table's columns."""

    def __init__(self, columns: FeatureColumns, model: keras.Layer) -> None:
        super().__init__(name="with_columns")
        self.columns, self.model = columns, model

    def call(self, batch: Tensors, training: bool = False) -> Any:
        return self.model(self.columns(batch), training=training)
