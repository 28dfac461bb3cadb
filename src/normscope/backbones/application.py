"""Any model of `keras.applications` as a backbone."""

import inspect
import math
import sys
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import keras
import numpy as np

from normscope.backbones.base import Backbone
from normscope.errors import UserError, suggest
from normscope.interface import Array, Tensor


class KerasApplication(Backbone):
    """`stages` are layer names. By default they are the last layer at each resolution."""

    def __init__(
        self, *, application: str, stages: Sequence[str], weights: str | None, **common: Any
    ) -> None:
        super().__init__(**common)
        known = dict(inspect.getmembers(keras.applications, inspect.isfunction))
        if application not in known:
            raise UserError(
                f"model.backbone.application is {application}, which keras.applications lacks. "
                + suggest(application, known)
            )
        self._create, self._pretrained = known[application], weights
        self._preprocess = sys.modules[self._create.__module__].preprocess_input
        self._stage_names = tuple(stages)

    def build(self, input_shape: Any) -> None:
        self._image_shape = tuple(input_shape[1:])
        whole = self._whole(None)
        names = self._stage_names or _last_at_each_resolution(whole)
        layers = {layer.name: layer for layer in whole.layers}
        for name in (*names, *filter(None, [self.end_point])):
            if name not in layers:
                raise UserError(
                    f"model.backbone: {whole.name} has no layer {name}. {suggest(name, layers)}"
                )
        order = list(layers).index
        last = self.end_point or max(names, key=order)
        self._stage_names = (*sorted((n for n in names if order(n) < order(last)), key=order), last)
        outputs = [layers[name].output for name in self._stage_names]
        self.network = keras.Model(whole.input, outputs, name=whole.name)
        # Unnamed layers are numbered by a global counter, so a second copy is matched by position.
        weighted = [layer.name for layer in whole.layers if layer.weights]
        self._positions = tuple(weighted.index(x.name) for x in self.network.layers if x.weights)
        super().build(input_shape)

    def stages(self, images: Tensor, training: bool) -> Iterator[tuple[str, Tensor]]:
        outputs = self.network(self._preprocess(images), training=training)
        yield from zip(self._stage_names, keras.tree.flatten(outputs), strict=True)

    def load_pretrained(self) -> None:
        if not self._pretrained:
            return
        trained = _weights_by_layer(self._whole(self._pretrained))
        weighted = [layer for layer in self.network.layers if layer.weights]
        for layer, position in zip(weighted, self._positions, strict=True):
            layer.set_weights(trained[position])

    def _whole(self, weights: str | None) -> keras.Model:
        try:
            return self._create(include_top=False, weights=weights, input_shape=self._image_shape)
        except Exception as error:  # Keras reports a failed download as a bare Exception.
            key = "model.backbone.weights" if weights else "data.image_size"
            raise UserError(f"{key} does not suit {self._create.__name__}: {error}") from None


def _weights_by_layer(model: keras.Model) -> list[list[Array]]:
    """EfficientNet gains a Rescaling with its ImageNet weights. That goes into the variance before
    it, so that the network is the same with and without them, as restoring a checkpoint needs."""
    found = []
    for previous, layer in pairwise(model.layers):
        if layer.weights:
            found.append(layer.get_weights())
        elif isinstance(previous, keras.layers.Normalization) and hasattr(layer, "scale"):
            found[-1][1] = found[-1][1] / np.square(layer.scale)
    return found


def _last_at_each_resolution(model: keras.Model) -> list[str]:
    """Resolutions are counted in halvings, since unpadded convolutions shave off a few pixels."""
    last = {}
    for layer in model.layers[1:]:
        shape = layer.output.shape
        is_padding = isinstance(layer, keras.layers.ZeroPadding2D | keras.layers.Cropping2D)
        if len(shape) == 4 and not is_padding and shape[1] < model.input.shape[1]:
            last[round(math.log2(model.input.shape[1] / shape[1]))] = layer.name
    deepest = round(math.log2(model.input.shape[1] / model.output.shape[1]))
    return [name for halvings, name in last.items() if 0 < halvings < deepest] + [
        model.layers[-1].name
    ]
