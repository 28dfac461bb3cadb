"""The base of layers that are made of other layers."""

from typing import Any

import keras


class Composite(keras.Layer):
    """Its sublayers make their variables when first called.

    Without a `build`, Keras would trace `call` once more at every level of nesting to do the same.
    """

    def build(self, input_shape: Any) -> None:
        pass
