"""End points that no model has to mark: every layer's output, and all attention weights."""

from collections import Counter
from typing import Any

import keras
import tensorflow as tf

from normscope.interface import Tensor, Tensors
from normscope.measuring.layer_signals import LayerSignals
from normscope.measuring.taps import Method, Taps


class LayerEndPoints(LayerSignals):
    """Also takes what `collect` marks. Only a layer that gives one tensor has an end point."""

    def __init__(self, taps: Taps) -> None:
        super().__init__(taps, ["end_points"], keep_layer=lambda tag: True)
        self._outputs: list[tuple[keras.Layer, Tensor]] = []

    def around_call(self, layer: keras.Layer, call: Method, args: Any, kwargs: Any) -> Any:
        output = super().around_call(layer, call, args, kwargs)
        if layer is not self.taps.model and isinstance(output, tf.Tensor) and output.shape.rank:
            self._outputs.append((layer, output))
        return output

    def end_points(self) -> Tensors:
        """A layer that is called again, as at each recurrent step, gets `/call_<n>`."""
        attention = [(layer, weights) for layer, _, weights in self.attention()]
        found = dict(self.found["end_points"])
        for prefix, seen in (("attention_weights", attention), ("layers", self._outputs)):
            calls, done = Counter(id(layer) for layer, _ in seen), Counter[int]()
            for layer, tensor in seen:
                name = f"{prefix}/{self.taps.paths()[id(layer)] or 'model'}"
                name += f"/call_{done[id(layer)]}" if calls[id(layer)] > 1 else ""
                found.setdefault(name, tensor)
                done[id(layer)] += 1
        return found
