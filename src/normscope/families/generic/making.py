"""Where the Keras model of `model=keras` comes from."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras

from normscope.errors import UserError, some_of
from normscope.families.generic.factories import Factory
from normscope.families.generic.layer_settings import is_own, parsed_settings, reachable_layers
from normscope.families.generic.model_file import ModelFile
from normscope.families.generic.remaking import made_with
from normscope.internals.keras import restart_automatic_names
from normscope.internals.keras_making import input_layers
from normscope.layers.serialized import brief_reason

log = logging.getLogger(__name__)


class ModelMaker:
    """Takes the keys of `model` that say which model it is."""

    def __init__(
        self,
        *,
        factory: str | None,
        folder: str,
        arguments: Mapping[str, Any],
        dropout: float | None,
        file: str | None = None,
        custom_objects: Sequence[str] = (),
        safe_mode: bool = True,
        layers: Mapping[str, Any] | None = None,
    ) -> None:
        self._dropout, self._settings = dropout, parsed_settings(layers or {})
        self._fresh: list[str] = []
        self.is_saved = file is not None  # Whether it was trained before, on data in its own units.
        self._source: Factory | ModelFile
        if file is not None:
            if arguments:
                raise UserError(
                    "model.arguments is for a factory, but the model comes from model.file. Change "
                    "its layers with model.layers.PATTERN.ARGUMENT=VALUE."
                )
            self._source = ModelFile(file, custom_objects, folder, safe_mode=safe_mode)
        elif factory is None or custom_objects or not safe_mode:
            raise UserError(
                "model.file is not set. Without it, model.factory must name a function, and "
                "model.custom_objects and model.safe_mode have no use."
            )
        else:
            self._source = Factory("model", factory, folder, arguments)
        self.assets = self._source.assets if isinstance(self._source, ModelFile) else {}
        self.label = self._source.label  # Names the model in a message.
        if dropout and not self.takes("dropout"):
            raise UserError(
                f"model.dropout is {dropout}, but {self.label} takes no `dropout`. To change its "
                f"Dropout layers, set model.layers.Dropout.rate={dropout}."
            )

    def takes(self, name: str) -> bool:
        """Whether the model depends on what is offered under this name."""
        return isinstance(self._source, Factory) and self._source.takes(name)

    def __call__(self, first_call: Callable[[keras.Layer], Any], /, **offered: Any) -> keras.Layer:
        """A new model, which may not be built yet. `offered` has sizes of the data.

        `first_call` runs a model on some inputs, in case that makes more of its layers.
        """
        if self._settings:
            model, self._fresh = made_with(
                self._settings, lambda: self._whole(self._make(offered), first_call)
            )
        else:
            model = self._make(offered)
        return model

    def review(self, model: keras.Layer) -> None:
        """For a new run: checks the last model, and says what it lacks of its source."""
        if self.is_saved:
            self._check_precision(model)
            log.info("Starting from the weights of %s.", self.label)
        if self._fresh:
            log.info("Under model.layers, these variables start afresh: %s.", some_of(self._fresh))

    def _make(self, offered: Mapping[str, Any]) -> keras.Layer:
        # A layer without a name must get the same one whenever this run is rebuilt.
        restart_automatic_names()
        if isinstance(self._source, ModelFile):
            model = self._source()
        else:
            dropout = {} if self._dropout is None else {"dropout": self._dropout}
            model = self._source(**offered, **dropout)
        if not isinstance(model, keras.Layer):
            found = type(model).__name__
            raise UserError(f"{self.label} returned {found}, but should return a Keras model.")
        return model

    def _whole(self, model: keras.Layer, first_call: Callable[[keras.Layer], Any]) -> keras.Layer:
        """Only a call shows the parts that a `build` makes, and what a nested model is given."""
        layers = [model, *reachable_layers(model).values()]
        waiting = [layer for layer in layers if is_own(layer) and not layer.built]
        if any(map(_has_own_build, waiting)) or (waiting and any(map(input_layers, layers[1:]))):
            try:
                first_call(model)
            except UserError:
                raise
            except Exception as error:  # The user's code may raise anything.
                raise UserError(
                    f"model.layers needs all layers of {self.label}, which fails in its first "
                    f"call. {brief_reason(error)}"
                ) from error
        return model

    def _check_precision(self, model: keras.Layer) -> None:
        wanted = keras.config.dtype_policy().name
        layers = [layer for layer in reachable_layers(model).values() if layer.weights]
        found = {layer.dtype_policy.name for layer in layers if not isinstance(layer, keras.Model)}
        # Half precision needs the loss scaling that only hardware.precision turns on.
        is_unscaled = "mixed_float16" in found and wanted != "mixed_float16"
        if is_unscaled or (found and wanted not in (*found, "float32")):
            raise UserError(
                f"hardware.precision is {wanted}, but the layers of {self.label} were saved with "
                f"{some_of(sorted(found))}. Set hardware.precision={max(found)}, or change them "
                f"with 'model.layers.*.dtype={wanted}'."
            )


def _has_own_build(layer: keras.Layer) -> bool:
    return not type(layer).build.__module__.startswith("keras.")
