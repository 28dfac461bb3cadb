"""A vector from one or more images."""

from typing import Any

import keras
import tensorflow as tf

from normscope.families.taskonomy.models.base import EncoderModel
from normscope.interface import Tensor, Tensors
from normscope.layers.composite import Composite
from normscope.layers.normalization import BatchNorm
from normscope.measuring.recorder import collect_activation


class Head(Composite):
    """`num_layers` dense layers. All but the last have batch norm (or a bias), ReLU and dropout."""

    def __init__(
        self,
        outputs: int,
        *,
        num_layers: int,
        hidden_dim: int,
        dropout: float,
        norm: bool = True,
        name: str = "head",
    ) -> None:
        super().__init__(name=name)
        hidden = range(num_layers - 1)
        self.hidden = [_dense(hidden_dim, f"fc{i}", use_bias=not norm) for i in hidden]
        self.norms = [
            BatchNorm(momentum=0.9, epsilon=1e-5, name=f"norm{i}") for i in hidden if norm
        ]
        self.dropouts = [keras.layers.Dropout(dropout, name=f"dropout{i}") for i in hidden]
        self.last = _dense(outputs, "output", use_bias=True)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        for index, dense in enumerate(self.hidden):
            x = self.norms[index](dense(x)) if self.norms else dense(x)
            x = collect_activation(f"{self.name}/{dense.name}", tf.nn.relu(x))
            x = self.dropouts[index](x, training=training)
        return self.last(x)


class Feedforward(EncoderModel):
    """Flattens each representation, joins them in order, and applies the head."""

    def __init__(
        self,
        *,
        head_layers: int,
        hidden_dim: int,
        dropout: float,
        head_weight_decay: float | None,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self._head_weight_decay = head_weight_decay
        self.make_heads(
            common["target"], num_layers=head_layers, hidden_dim=hidden_dim, dropout=dropout
        )

    def make_heads(self, target: Any, **sizes: Any) -> None:
        self.head = Head(target["shape"][0], **sizes)

    def predict(self, representations: list[Tensor], training: bool) -> Tensors:
        return {"prediction": self.head(joined(representations))}

    def weight_decay_of(self, part: keras.Layer) -> float:
        if isinstance(part, Head) and self._head_weight_decay is not None:
            return self._head_weight_decay
        return super().weight_decay_of(part)


def joined(representations: list[Tensor]) -> Tensor:
    flat = [tf.reshape(x, [-1, x.shape[1:].num_elements()]) for x in representations]
    return tf.concat(flat, axis=-1)


def _dense(width: int, name: str, *, use_bias: bool) -> keras.Layer:
    initializer = keras.initializers.TruncatedNormal(stddev=0.01)
    return keras.layers.Dense(width, use_bias=use_bias, kernel_initializer=initializer, name=name)
