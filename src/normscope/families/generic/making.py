"""Where the Keras model of `model=keras` comes from."""

from collections.abc import Mapping
from typing import Any

import keras

from normscope.errors import UserError
from normscope.families.generic.factories import Factory
from normscope.internals.keras import restart_automatic_names


class ModelMaker:
    """Takes the keys of `model` that say which model it is."""

    def __init__(
        self, *, factory: str, folder: str, arguments: Mapping[str, Any], dropout: float | None
    ) -> None:
        self._factory, self._dropout = Factory("model", factory, folder, arguments), dropout
        self.label = self._factory.label  # Names the model in a message.
        self.is_saved = False  # Whether the model was trained before, on data in its own units.
        if dropout and not self.takes("dropout"):
            raise UserError(f"model.dropout is {dropout}, but {self.label} takes no `dropout`.")

    def takes(self, name: str) -> bool:
        """Whether the model depends on what is offered under this name."""
        return self._factory.takes(name)

    def __call__(self, **offered: Any) -> keras.Layer:
        """A new model, which may not be built yet. `offered` has sizes of the data."""
        # A layer without a name must get the same one whenever this run is rebuilt.
        restart_automatic_names()
        dropout = {} if self._dropout is None else {"dropout": self._dropout}
        model = self._factory(**offered, **dropout)
        if not isinstance(model, keras.Layer):
            found = type(model).__name__
            raise UserError(f"{self.label} returned {found}, but should return a Keras model.")
        return model
