"""Taking the diagnosis' signals from the layers of any model, whatever they are called."""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from normscope.interface import Tensor
from normscope.measuring import signals
from normscope.measuring.aggregates import merge
from normscope.measuring.kernels import layout_of
from normscope.measuring.output_tracker import OutputTracker
from normscope.measuring.summary import Aggregate, Aggregates
from normscope.measuring.taps import Method, Taps, is_float_batch
from normscope.measuring.together import together

Plan = Callable[[], partial[Aggregate]]
"""Reads a signal's tensors, and gives the call that reduces them."""


class LayerSignals:
    """`observe` notes what to measure while the layers run, and adds no op. `aggregates` does."""

    def __init__(self, taps: Taps, tracker: OutputTracker) -> None:
        self._taps, self._tracker = taps, tracker
        self._planned: list[tuple[str, str, Plan]] = []  # Signal, layer, how.
        self._with_kernels: set[str] = set()

    def observe(self, layer: keras.Layer, call: Method, /, *args: Any, **kwargs: Any) -> Any:
        if args and is_float_batch(args[0]):
            self._plan_for_inputs(layer, args[0])
        return call(*args, **kwargs)

    def aggregates(self, keep: Callable[[str], bool]) -> Aggregates:
        """A layer's signals go with its norms, so `keep` is asked with `norms/<layer>`."""
        for tensor, layer, functions in self._tracker.layer_outputs:
            if layer and functions[-1:] in (("sigmoid",), ("tanh",)):
                self._plan("saturation", layer, signals.saturation, tensor, functions[-1])
        for layer, logits, weights in self._tracker.attention():
            self._plan("attention", layer, signals.attention, logits, weights)
        found: Aggregates = {}
        kept = [
            (signal, layer, plan) for signal, layer, plan in self._planned if keep(f"norms/{layer}")
        ]
        results = together([plan() for _, _, plan in kept])
        for (signal, layer, _), aggregate in zip(kept, results, strict=True):
            key = f"signal:{signal}/{layer}"
            if key not in found:
                found[key] = aggregate
            elif found[key].sums.shape == aggregate.sums.shape:  # A layer that is called again.
                found |= merge({key: aggregate}, found)
        return found

    def _plan(self, signal: str, layer: str, compute: Callable[..., Aggregate], *args: Any) -> None:
        self._planned.append((signal, layer, lambda: partial(compute, *args)))

    def _plan_for_inputs(self, layer: keras.Layer, inputs: Tensor) -> None:
        name = self._taps.name_of(layer)
        channels_last = inputs.shape[-1] and getattr(layer, "data_format", "") != "channels_first"
        if isinstance(layer, keras.layers.BatchNormalization):
            if channels_last and layer.axis in (-1, inputs.shape.rank - 1):
                self._planned.append(
                    ("normalization", name, partial(_normalization, layer, inputs))
                )
            return
        owner = layer.cell if isinstance(layer, keras.layers.RNN) else layer
        kernel = getattr(owner, "kernel", None)
        if not isinstance(kernel, keras.Variable) or len(kernel.shape) < 2:
            return
        is_given = any(inputs is given for given in tf.nest.flatten(self._tracker.arguments))
        if (is_given or not self._with_kernels) and channels_last:
            self._plan("inputs", name, signals.channels, inputs)
        if name not in self._with_kernels:
            self._with_kernels.add(name)
            self._planned.append(("kernel", name, partial(_kernel, layer, kernel)))


def _normalization(layer: keras.Layer, inputs: Tensor) -> partial[Aggregate]:
    mean, variance = layer.moving_mean.value, layer.moving_variance.value
    return partial(signals.normalization, inputs, mean, variance, layer.epsilon)


def _kernel(layer: keras.Layer, kernel: keras.Variable) -> partial[Aggregate]:
    layout = layout_of(kernel.name, kernel.shape, layer)
    return partial(signals.kernel, layout.ordered(kernel.value), layout.fan_in, layout.units)
