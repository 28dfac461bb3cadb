"""Taking the diagnosis' signals from the layers of any model, whatever they are called.

Activation functions and attention are recognised by their TensorFlow ops, so it does not matter
whether a Keras layer or the user's own code applies them.
"""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from math import prod
from typing import Any, NamedTuple, Self

import keras
import tensorflow as tf

from normscope.interface import Tensor
from normscope.internals.tensorflow import ops_reported_to
from normscope.measuring import signals
from normscope.measuring.aggregates import merge
from normscope.measuring.summary import Aggregate
from normscope.measuring.taps import LayerRecorder, Method, Taps

_FUNCTIONS = {
    "Softmax": "softmax",
    "LogSoftmax": "log_softmax",
    "Sigmoid": "sigmoid",
    "Tanh": "tanh",
    "Relu": "relu",
    "Relu6": "relu6",
    "Softplus": "softplus",
    "Exp": "exp",
    "Elu": "elu",
    "Selu": "selu",
}
KEEPS_VALUES = ("Identity", "Reshape", "Squeeze", "ExpandDims", "Cast")
_WRAPPERS_OF_AN_OP = (keras.layers.Softmax, keras.layers.Activation)


class Origin(NamedTuple):
    """Where a tensor comes from."""

    tensor: Tensor  # Held, so that its id stays its own.
    layer: str | None  # The innermost layer that returned it.
    functions: tuple[str, ...]  # The activation functions that were applied last, in order.


class LayerSignals(LayerRecorder):
    """Notes what to aggregate while the layers run. `finish` computes it, if it is called at all.

    `keep_layer` is asked with `norms/<layer>`. Without it, no signal is taken.
    """

    def __init__(
        self,
        taps: Taps,
        collections: Iterable[str],
        keep: Callable[[str], bool] = lambda tag: True,
        keep_layer: Callable[[str], bool] | None = None,
    ) -> None:
        super().__init__(taps, collections, keep)
        self._keep_layer = keep_layer
        self._callers: list[keras.Layer] = []
        self._origins: dict[int, Origin] = {}
        self._inputs: list[Tensor] = []
        self._results: list[Tensor] = []  # Of the outermost call.
        self._planned: list[tuple[str, keras.Layer, Callable[[], Aggregate]]] = []
        self._softmaxes: list[tuple[keras.Layer, Tensor, Tensor]] = []
        self._with_kernels: set[int] = set()

    def __enter__(self) -> Self:
        self._listening = ExitStack()
        if self._keep_layer:
            self._listening.enter_context(ops_reported_to(self._note_op))
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        self._listening.close()

    def origin(self, tensor: Tensor) -> Origin:
        return self._origins.get(id(tensor), Origin(tensor, None, ()))

    def treat_as_same(self, tensor: Tensor, same: Tensor) -> None:
        if id(tensor) in self._origins:
            self._origins[id(same)] = self.origin(tensor)._replace(tensor=same)

    def around_call(self, layer: keras.Layer, call: Method, args: Any, kwargs: Any) -> Any:
        if not self._keep_layer:
            return call(*args, **kwargs)
        if not self._callers:
            self._inputs = tf.nest.flatten(args)
        if args and _is_batch(args[0]):
            self._plan_for_inputs(layer, args[0])
        self._callers.append(layer)
        try:
            outputs = call(*args, **kwargs)
        finally:
            self._callers.pop()
        returned = [leaf for leaf in tf.nest.flatten(outputs) if _is_batch(leaf)]
        for tensor in returned:
            self._note_output(layer, tensor)
        if not self._callers:
            self._results = returned
        return outputs

    def attention(self) -> list[tuple[keras.Layer, Tensor, Tensor]]:
        """Each softmax over positions, with its layer, its logits and its weights."""
        ends = {
            self.origin(tensor).layer for tensor in self._results if self._ends_in_softmax(tensor)
        }
        # One that the model returns chooses a class.
        return [seen for seen in self._softmaxes if self.origin(seen[2]).layer not in ends - {None}]

    def finish(self) -> None:
        paths = self.taps.paths()
        for layer, logits, weights in self.attention():
            self._plan("attention", layer, partial(signals.attention, logits, weights))
        for signal, layer, compute in self._planned:
            name = paths.get(id(layer)) or "model"
            if self._keep_layer and self._keep_layer(f"norms/{name}"):
                key, aggregate = f"signal:{signal}/{name}", compute()
                if key in self.aggregates:  # A layer that is called again.
                    if self.aggregates[key].sums.shape != aggregate.sums.shape:
                        continue
                    aggregate = merge({key: aggregate}, self.aggregates)[key]
                self.aggregates[key] = aggregate

    def _plan(self, signal: str, layer: keras.Layer, compute: Callable[[], Aggregate]) -> None:
        self._planned.append((signal, layer, compute))

    def _plan_for_inputs(self, layer: keras.Layer, inputs: Tensor) -> None:
        channels_last = inputs.shape[-1] and getattr(layer, "data_format", "") != "channels_first"
        if isinstance(layer, keras.layers.BatchNormalization):
            if channels_last and layer.axis in (-1, inputs.shape.rank - 1):
                self._plan("normalization", layer, partial(_normalization, layer, inputs))
            return
        owner = layer.cell if isinstance(layer, keras.layers.RNN) else layer
        kernel = getattr(owner, "kernel", None)
        if not isinstance(kernel, keras.Variable) or len(kernel.shape) < 2:
            return
        is_first = not self._with_kernels or any(inputs is given for given in self._inputs)
        if is_first and channels_last:
            self._plan("inputs", layer, partial(signals.channels, inputs))
        if id(layer) not in self._with_kernels:
            self._with_kernels.add(id(layer))
            self._plan("kernel", layer, partial(_kernel, layer, kernel))

    def _note_output(self, layer: keras.Layer, tensor: Tensor) -> None:
        origin = self.origin(tensor)
        if origin.layer is not None:
            return
        self._origins[id(tensor)] = origin._replace(layer=self.taps.paths()[id(layer)] or "model")
        if origin.functions[-1:] in (("sigmoid",), ("tanh",)):
            self._plan(
                "saturation", layer, partial(signals.saturation, tensor, origin.functions[-1])
            )

    def _ends_in_softmax(self, tensor: Tensor) -> bool:
        return "softmax" in self.origin(tensor).functions

    def _note_op(self, op_type: str, inputs: Any, outputs: Any) -> None:
        if not (self._callers and inputs and outputs and self.is_in_own_graph()):
            return
        if op_type in KEEPS_VALUES:
            self.treat_as_same(inputs[0], outputs[0])
        elif op_type in _FUNCTIONS:
            functions = (*self.origin(inputs[0]).functions, _FUNCTIONS[op_type])
            self._origins[id(outputs[0])] = Origin(outputs[0], None, functions)
            if op_type == "Softmax" and (outputs[0].shape.rank or 0) > 2:
                owners = [c for c in self._callers if not isinstance(c, _WRAPPERS_OF_AN_OP)]
                self._softmaxes.append(((owners or self._callers)[-1], inputs[0], outputs[0]))


def _is_batch(value: Any) -> bool:
    return isinstance(value, tf.Tensor) and value.dtype.is_floating and (value.shape.rank or 0) > 0


def _normalization(layer: keras.Layer, inputs: Tensor) -> Aggregate:
    mean, variance = layer.moving_mean.value, layer.moving_variance.value
    return signals.normalization(inputs, mean, variance, layer.epsilon)


def _kernel(layer: keras.Layer, kernel: keras.Variable) -> Aggregate:
    """A kernel's last axis counts the units, except in the few layers that say otherwise."""
    shape = tuple(kernel.shape)
    fan_in, units = prod(shape[:-1]), shape[-1]
    if "Depthwise" in type(layer).__name__:
        fan_in, units = prod(shape[:-2]), prod(shape[-2:])
    elif "Transpose" in type(layer).__name__:
        fan_in = prod(shape[:-2]) * shape[-1]
    elif isinstance(layer, keras.layers.EinsumDense):
        fan_in = min(fan_in, shape[0] if shape[0] >= units else fan_in)
    return signals.kernel(kernel.value, fan_in, units)
