"""A built model with its named variables, and which of them train."""

import hashlib
import json
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import cached_property
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from normscope.config.components import build, spec_of
from normscope.config.schema import Config
from normscope.errors import UserError, some_of
from normscope.interface import (
    Arrays,
    Encoder,
    FrozenEncoder,
    HasBackbone,
    Pretrained,
    Tensor,
    Tensors,
)
from normscope.patterns import matches, require_matches
from normscope.recording.layer_signals import LayerSignals
from normscope.recording.naming import named_layers, named_weights
from normscope.recording.taps import Taps
from normscope.runtime.devices import Devices


class Network:
    """Builds `config.model` for the data's `sizes`, by calling it once on an `example` batch."""

    def __init__(
        self, config: Config, sizes: Mapping[str, Any], example: Arrays, devices: Devices
    ) -> None:
        spec = spec_of(config.model)
        missing = [name for name in spec.sizes if name not in sizes]
        if missing:
            raise UserError(
                f"The model needs {some_of(missing)} from the data, which gives only: "
                f"{some_of(sizes) or 'nothing'}."
            )
        if devices.owns_process:
            keras.utils.set_random_seed(config.seed)
        self.model_config = config.model
        self.marks_norms = False  # Whether the model has a `collect("norms", ...)` of its own.
        self._pass = threading.local()
        with devices.strategy.scope():
            self.model = build("model", config.model, **{name: sizes[name] for name in spec.sizes})
            with (
                _unwrapping_user_errors(),
                closing(Taps(self.model)) as taps,
                LayerSignals(taps, ["norms"], self._note_mark, lambda layer: True) as seen,
            ):
                outputs = self(tf.nest.map_structure(tf.convert_to_tensor, example), training=False)
        self.ends = {name: seen.origin(tensor) for name, tensor in outputs.items()}
        self.layers = named_layers(self.model)
        for layer in (self.model, *self.layers.values()):
            # Keras keeps added losses on the layer, where the replicas' threads mix theirs up.
            layer.add_loss = lambda loss: self.added_losses().extend(tf.nest.flatten(loss))
        self.weights = named_weights(self.model)
        self.trainable = self._choose_trainable(config.trainer.train_only, config.trainer.freeze)
        self.variable_order = taps.in_call_order(self.trainable)
        if config.model.get(spec.dropout_key or "") == 0:
            for layer in self.layers.values():
                if isinstance(layer, keras.layers.Dropout):
                    layer.rate = 0.0
        if devices.replicas > 1:
            self._synchronize_batch_norms(config.hardware.xla)
        known = {id(weight) for weight in self.weights.values()}
        self._seed_states = [v for v in self.model.variables if id(v) not in known]
        self._statistics = [
            weight
            for name, weight in self.weights.items()
            if not weight.trainable
            and self.layers.get(name.rpartition("/")[0], self.model).trainable
        ]

    def __call__(self, batch: Tensors, *, training: bool) -> Tensors:
        """The model's outputs, with half precision raised to float32."""
        self.added_losses().clear()
        outputs = self.model(dict(batch), training=training)
        if not isinstance(outputs, Mapping):
            raise UserError(
                f"{self.model_config['_target_']} returned {type(outputs).__name__}, but a model "
                "should return a dict of tensors."
            )
        return {
            name: tf.cast(value, tf.float32) if value.dtype.is_floating else value
            for name, value in outputs.items()
        }

    def added_losses(self) -> list[Tensor]:
        """What layers passed to `add_loss` in this replica's last forward pass."""
        return vars(self._pass).setdefault("losses", [])

    @cached_property
    def taps(self) -> Taps:
        """Put in only when first needed, so that a loaded model stays as its author wrote it."""
        return Taps(self.model)

    def load_pretrained(self) -> None:
        for layer in (self.model, *self.layers.values()):
            if layer.built and isinstance(layer, Pretrained):
                layer.load_pretrained()

    def finish_loading(self) -> None:
        """Keras' Normalization layer works from a copy of its variables, which this renews."""
        for layer in self.layers.values():
            if isinstance(layer, keras.layers.Normalization) and layer.built:
                layer.finalize_state()

    def reseed(self, key: Tensor) -> None:
        """Makes all of the model's randomness a function of `key`, on the calling replica.

        Left alone, Keras draws the same dropout mask on every replica.
        """
        count = len(self._seed_states)
        # XLA generates other bits by default. Naming the algorithm keeps the seeds the same.
        seeds = tf.random.stateless_uniform([count, 2], key, 0, 2**30, tf.int32, alg="philox")
        for index, state in enumerate(self._seed_states):
            state.value.assign(tf.cast(seeds[index], state.dtype))

    def read_statistics(self) -> list[Tensor]:
        """What a training-mode forward pass changes, such as batch norm's moving averages."""
        return [tf.identity(weight.value) for weight in self._statistics]

    def restore_statistics(self, values: list[Tensor]) -> None:
        for weight, value in zip(self._statistics, values, strict=True):
            weight.value.assign(value)

    @property
    def batch_norms(self) -> dict[str, keras.Layer]:
        """Those that normalise by the batch in training."""
        return {
            path: layer
            for path, layer in self.layers.items()
            if isinstance(layer, keras.layers.BatchNormalization) and layer.trainable
        }

    def frozen_backbone(self) -> FrozenEncoder | None:
        """The model's `backbone`, if it has one and its features can never change."""
        backbone = self.model.backbone if isinstance(self.model, HasBackbone) else None
        own = {id(weight) for weight in getattr(backbone, "weights", ())}
        if backbone is None or not own:
            return None
        if backbone.trainable or own & set(map(id, self.trainable.values())):
            return None
        return _frozen(backbone, [self._backbone_settings()], backbone.weights)

    def frozen_encoder(self) -> FrozenEncoder | None:
        """The model's `encode`, for other runs to transfer from."""
        if not isinstance(self.model, Encoder) or self.model.backbone is None:
            return None
        settings = [self._backbone_settings(), "encode"]
        return _frozen(self.model.encode, settings, self.weights.values())

    def _backbone_settings(self) -> dict[str, Any]:
        """Stored runs hold keys that were made from these, so they must stay as they are."""
        settings = self.model_config.get("backbone", self.model_config)
        return {key: value for key, value in settings.items() if key != "weights"}

    def _note_mark(self, tag: str) -> bool:
        self.marks_norms = True
        return False

    def _choose_trainable(self, only: list[str], freeze: list[str]) -> dict[str, keras.Variable]:
        require_matches("trainer.train_only", only, self.weights)
        require_matches("trainer.freeze", freeze, self.weights)
        frozen = {
            id(weight)
            for name, weight in self.weights.items()
            if matches(name, freeze) or (only and not matches(name, only))
        }
        for layer in self.layers.values():
            learnt = layer.trainable_weights or layer.weights
            if learnt and all(id(weight) in frozen for weight in learnt):
                layer.trainable = False  # Batch norm then uses its statistics and keeps them.
        trainable = {
            name: weight
            for name, weight in self.weights.items()
            if weight.trainable and id(weight) not in frozen
        }
        if not trainable:
            raise UserError("trainer.train_only and trainer.freeze leave no variable to train.")
        return trainable

    def _synchronize_batch_norms(self, xla: bool) -> None:
        if xla and self.batch_norms:
            raise UserError(
                f"Batch norm ({some_of(self.batch_norms, 3)}) shares its statistics between "
                "replicas, which XLA cannot compile. Set hardware.xla=false, use one replica, "
                "or freeze those layers with trainer.freeze."
            )
        for layer in self.batch_norms.values():
            layer.synchronized = True


def _frozen(
    function: Callable[[Tensor], Tensor], settings: list[Any], weights: Iterable[keras.Variable]
) -> FrozenEncoder:
    """Layers that `function` calls are in inference mode, since nothing says otherwise."""
    precision = keras.config.dtype_policy().name
    digest = hashlib.sha256(json.dumps([*settings, precision], sort_keys=True).encode())
    for weight in weights:
        digest.update(weight.numpy().tobytes())
    forward = tf.function(lambda images: function(images), autograph=False)
    return FrozenEncoder(digest.hexdigest(), lambda images: np.asarray(forward(images), np.float32))


@contextmanager
def _unwrapping_user_errors() -> Iterator[None]:
    """Keras wraps an error from inside `call` in a dump of the call's arguments."""
    was_filtering = keras.config.is_traceback_filtering_enabled()
    keras.config.disable_traceback_filtering()
    try:
        yield
    finally:
        if was_filtering:
            keras.config.enable_traceback_filtering()


def load_arrays(variables: Mapping[str, keras.Variable], arrays: Arrays, source: object) -> None:
    """Assigns every variable from `arrays`, or none if one is missing or misshapen."""
    for name, variable in variables.items():
        if name not in arrays:
            raise UserError(f"{source} has no variable {name}, which the model needs.")
        if arrays[name].shape != tuple(variable.shape):
            raise UserError(
                f"{name} has shape {list(arrays[name].shape)} in {source}, but the model needs "
                f"{list(variable.shape)}."
            )
    for name, variable in variables.items():
        variable.assign(arrays[name])


def read_arrays(variables: Mapping[str, keras.Variable]) -> Arrays:
    return {name: np.array(variable.numpy()) for name, variable in variables.items()}


def non_finite_names(arrays: Arrays) -> list[str]:
    return [k for k, v in arrays.items() if v.dtype.kind == "f" and not np.isfinite(v).all()]
