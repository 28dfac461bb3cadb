"""Asking a Keras model, before a new run, what it takes and how it is meant to be trained."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from normscope.errors import UserError
from normscope.families.columns.whole_columns import LONE_INPUT
from normscope.families.generic.compiled import is_from_keras, name_of, overrides
from normscope.families.generic.entries import as_described, entry, nested
from normscope.families.generic.expectations import Expectation
from normscope.families.generic.loss_settings import OutputSettings, key_of, named_loss
from normscope.families.generic.making import ModelMaker
from normscope.families.generic.model import KerasModel
from normscope.families.generic.ports import declared_inputs, sources_by_output
from normscope.families.generic.source import ArrayData
from normscope.families.generic.table import TableData
from normscope.interface import CROSS_ENTROPIES, Array, Arrays, DataSource, Loss
from normscope.internals.keras import loss_arguments
from normscope.measuring.loss_behaviour import LOSS_KINDS
from normscope.measuring.naming import named_layers
from normscope.measuring.taps import wrapped

_READERS_OF_TEXT = (keras.layers.TextVectorization, keras.layers.StringLookup)
_READERS_OF_EXACT_VALUES = (
    keras.layers.Embedding,
    keras.layers.IntegerLookup,
    keras.layers.CategoryEncoding,
    keras.layers.Hashing,
    keras.layers.HashedCrossing,
    keras.layers.Discretization,
    keras.layers.Masking,
)


class Consultant:
    """`model` and `loss` are those sections of the config. Each question makes the model anew."""

    def __init__(
        self, model: Mapping[str, Any], loss: Mapping[str, Any], build_loss: Callable[..., Loss]
    ) -> None:
        self._model, self._build_loss = model, build_loss
        self._is_keras_loss = str(loss["_target_"]).endswith(".KerasLoss")
        self._loss = loss if self._is_keras_loss else {}

    def named_inputs(self) -> dict[str, str]:
        maker = self._maker()
        if maker.takes("input_shape"):
            return {}
        model = maker(lambda _: None, num_outputs=2, num_classes=2)
        declared = declared_inputs(model)
        if not declared:
            return {LONE_INPUT: "text"} if isinstance(_first_layer(model), _READERS_OF_TEXT) else {}
        kinds = {port.name: _kind_of(tensor.dtype) for port, tensor in declared.items()}
        return kinds if len(kinds) > 1 or "text" in kinds.values() else {}

    def suit(self, data: DataSource, example: Callable[[], Arrays]) -> None:
        if isinstance(data, ArrayData):
            data.follow_export(self._maker().assets)
            self._suit_arrays(data, self._model_for(data))
        elif target := data.sizes().get("target"):  # Without one, the network says what it lacks.
            shapes = {key: list(value.shape[1:]) for key, value in example().items()}
            self._made(target=target, batch_shapes=shapes)

    @property
    def _settings(self) -> dict[str, Any]:
        """Read anew, since a recipe may change them between two questions."""
        return {key: v for key, v in self._model.items() if key not in ("_target_", "spec")}

    def _maker(self) -> ModelMaker:
        making = {k: v for k, v in self._settings.items() if k not in ("compiled", "masks")}
        making["layers"] = {}  # Those change no input, and may need a call.
        return ModelMaker(**making)

    def _made(self, **sizes: Any) -> KerasModel:
        model = KerasModel(**self._settings, **sizes)
        for method in ("train_step", "test_step"):
            if self._settings["compiled"] and overrides(model.user_model, method):
                raise UserError(
                    f"The model of {model.label} has a {method} of its own, which normscope's step "
                    "would not run. Keep your `fit`, and add normscope.watch(model) to its "
                    "callbacks (docs/watch.md). Or move the loss into compute_loss or add_loss, "
                    "or pass over that method with model.compiled=false."
                )
        model.maker.review(model.user_model)
        return model

    def _model_for(self, data: ArrayData) -> KerasModel:
        """Without targets, but with the widths that they suggest, and called once."""
        batch = {key: tf.convert_to_tensor(value) for key, value in data.first_inputs().items()}
        widths = data.likely_width([]) if data.target_names else None
        if len(data.target_names) > 1 and not isinstance(data, TableData):
            widths = nested({name: data.likely_width([name]) for name in data.target_names})
        model = self._made(
            target=as_described({}),
            batch_shapes={key: list(value.shape[1:]) for key, value in batch.items()},
            batch_dtypes={key: value.dtype.name for key, value in batch.items()},
            widths=widths,
            **data.input_sizes(),
        )
        model.adapted_call(batch, training=False)
        return model

    def _suit_arrays(self, data: ArrayData, model: KerasModel) -> None:
        compiled, first = model.compiled, model.first_pass
        needs_targets = compiled.losses or not (compiled.made_by or first.adds_losses)
        if self._is_keras_loss and needs_targets and not data.target_names:
            raise UserError(
                f"The data has no targets, but the model of {model.label} makes no loss without "
                "them. In an .npz file they are y_train. For an autoencoder, that is x_train again."
            )
        takes_own_units = model.maker.is_saved or _begins_with_a_fitted_scale(model.user_model)
        if isinstance(data, TableData) and takes_own_units:
            data.keep_units()
        has_raw_inputs = takes_own_units or "" not in model.inputs.taken
        data.take(model.inputs.taken, model.inputs.declared, partial(_reads_as_given, model))
        try:
            sources = sources_by_output(
                first.ports,
                data.target_names,
                compiled.losses,
                model.label,
                joins=isinstance(data, TableData),
            )
        except UserError:
            if compiled.made_by != "compute_loss":
                raise
            data.pass_targets_on()
        else:
            data.suit(
                {n: self._expectation(model, n, own, has_raw_inputs) for n, own in sources.items()}
            )

    def _expectation(
        self, model: KerasModel, name: str, sources: list[str], has_raw_inputs: bool
    ) -> Expectation:
        compiled, end = model.compiled, model.first_pass.ends[name]
        settings = OutputSettings.of(self._loss, name)
        is_kept = self._is_keras_loss and settings.keeps(compiled, name)
        loss = settings.compiled_loss(compiled, name) if is_kept else None
        if settings.name and not is_kept:
            loss = named_loss(settings.name, settings.arguments, key_of(name))
        arguments = loss_arguments(loss) if loss else settings.arguments
        kind = in_use = LOSS_KINDS.get(name_of(loss), "other") if loss else "other"
        if kind not in CROSS_ENTROPIES and not is_kept and name in compiled.losses:
            # Another loss does not change what the outputs stand for, unless it is for classes.
            meant = LOSS_KINDS.get(name_of(compiled.losses[name]), "other")
            kind = meant if meant in CROSS_ENTROPIES else kind
        is_compiled_for_classes = is_kept and kind in CROSS_ENTROPIES
        return Expectation(
            sources=sources,
            shape=list(end.tensor.shape[1:]),
            follows_the_data=model.maker.takes("num_outputs") or model.maker.takes("num_classes"),
            function="".join(end.functions[-1:]),
            is_compiled=compiled.is_compiled,
            says_the_task=compiled.name_for(name) is not None,
            loss=kind,
            is_cross_entropy=in_use in CROSS_ENTROPIES,
            is_hinge=loss is not None and is_from_keras(loss) and "hinge" in name_of(loss),
            is_own_loss=loss is None or not is_from_keras(loss),
            makes_own_loss=is_kept and compiled.made_by == "compute_loss",
            takes_probabilities=is_compiled_for_classes and not arguments.get("from_logits"),
            takes_distances=is_kept and kind in ("squared", "absolute"),
            has_classes_last=arguments.get("axis", -1) in (-1, end.tensor.shape.rank - 1),
            ignored=arguments.get("ignore_class"),
            ends_linearly=_ends_linearly(model, name),
            against_scaling=_against_scaling(model, name, has_raw_inputs),
            loss_of=self._loss_of_amounts(model, loss),
        )

    def _loss_of_amounts(
        self, model: KerasModel, loss: keras.Loss | None
    ) -> Callable[[Array, Array], float] | None:
        def by_keras(truth: Array, found: Array) -> float:
            assert loss is not None
            return float(tf.reduce_mean(loss.call(tf.constant(truth), tf.constant(found))))

        def by_a_loss_class(truth: Array, found: Array) -> float:
            own = self._build_loss(
                target={"kind": "vector", "shape": list(truth.shape[1:])}, model=model
            )
            batch = model.first_pass.batch | {"vector": tf.constant(truth)}
            batch["sample_weight"] = tf.ones(len(truth))
            terms = own(batch, {"prediction": tf.constant(found)}, training=False).values()
            return sum(float(total) / float(count) for total, count in terms if float(count))

        if not self._is_keras_loss:
            return by_a_loss_class
        return by_keras if loss else None


def _ends_linearly(model: KerasModel, name: str) -> bool:
    """A bias that is not 0 was trained, or set to the targets' mean."""
    layers = {"model": model.keras_model, **named_layers(model.keras_model, numbering=True)}
    last = layers.get(model.first_pass.ends[name].layer or "")
    bias = getattr(last, "bias", None)
    if bias is None or getattr(last, "activation", None) is not keras.activations.linear:
        return False
    return bias.trainable and not np.any(bias.numpy()) and not model.maker.is_saved


def _against_scaling(model: KerasModel, name: str, has_raw_inputs: bool) -> str | None:
    compiled = model.compiled
    if name:
        return "the model has several outputs"
    if not _ends_linearly(model, name):
        return "the model does not end in a fresh linear layer"
    if compiled.is_compiled and has_raw_inputs:
        return "the model takes the table's columns as they are, too"
    if compiled.is_compiled and (compiled.made_by or model.user_model.losses):
        return "the model has loss terms whose balance would change"
    return None


def _reads_as_given(model: KerasModel, name: str) -> bool:
    """Whether an input reaches a layer that needs the data's own numbers, such as ids."""
    if "float" not in model.inputs.declared.get(name, ("", "float32"))[1]:
        return True
    layers = named_layers(model.user_model, numbering=True).values()
    readers = [
        own
        for own in layers
        if isinstance(own, _READERS_OF_EXACT_VALUES) or _is_a_fitted_scale(own)
    ]
    batch, key = model.first_pass.batch, entry("input", name)

    def read_for(value: Any) -> list[bytes]:
        read: list[bytes] = []

        def note(call: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
            read.extend(tf.io.serialize_tensor(v).numpy() for v in keras.tree.flatten(inputs))
            return call(inputs, *args, **kwargs)

        with ExitStack() as stack:
            for layer in readers:
                stack.enter_context(wrapped(layer, "call", note))
            model.user_model(model.inputs_in(batch | {key: value}), training=False)
        return read

    try:
        return bool(readers) and read_for(tf.zeros_like(batch[key])) != read_for(
            tf.ones_like(batch[key])
        )
    except tf.errors.InvalidArgumentError:  # The model has no such id.
        return True


def _begins_with_a_fitted_scale(model: keras.Layer) -> bool:
    return _is_a_fitted_scale(_first_layer(model))


def _is_a_fitted_scale(layer: keras.Layer | None) -> bool:
    is_a_scale = isinstance(layer, keras.layers.Normalization) and not layer.invert
    return is_a_scale and bool(np.any(getattr(layer, "mean", None)))


def _first_layer(model: keras.Layer) -> keras.Layer | None:
    wrappers = (keras.layers.InputLayer, keras.Model)
    layers = named_layers(model, numbering=True).values()
    return next((layer for layer in layers if not isinstance(layer, wrappers)), None)


def _kind_of(dtype: str) -> str:
    return "text" if dtype == "string" else "integer" if "int" in dtype else "number"
