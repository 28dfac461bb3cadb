"""End points that no model has to mark: every layer's output, and all attention weights."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import keras
import tensorflow as tf

from normscope.interface import Tensor, Tensors
from normscope.measuring.output_tracker import OutputTracker
from normscope.measuring.taps import Method, Taps


@contextmanager
def layer_end_points(model: keras.Layer, found: Tensors) -> Iterator[None]:
    """Adds to `found` when the block ends. Only a layer that gives one tensor has an end point.

    A layer that is called again, as at each recurrent step, gets `/call_<n>`.
    """
    calls: dict[str, list[Tensor]] = defaultdict(list)

    def observe(layer: keras.Layer, call: Method, /, *args: Any, **kwargs: Any) -> Any:
        output = call(*args, **kwargs)
        if layer is not model and isinstance(output, tf.Tensor) and output.shape.rank:
            calls[f"layers/{taps.name_of(layer)}"].append(output)
        return output

    with (
        closing(Taps(model)) as taps,
        taps.observed_by(observe),
        OutputTracker(taps).tracking() as tracker,
    ):
        yield
    for layer, _, weights in tracker.attention():
        calls[f"attention_weights/{layer}"].append(weights)
    for name, tensors in calls.items():
        for number, tensor in enumerate(tensors):
            found[f"{name}/call_{number}" if len(tensors) > 1 else name] = tensor
