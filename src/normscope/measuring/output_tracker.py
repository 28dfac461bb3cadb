"""Finding out which layer gave a tensor, and which activation functions it went through last.

The functions are recognised by their TensorFlow ops, so it does not matter whether a Keras layer
or the user's own code applies them.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple, Self

import keras
import tensorflow as tf

from normscope.interface import Tensor, Tensors
from normscope.internals.tensorflow import current_graph, ops_reported_to
from normscope.measuring.layer_roles import LayerRoles
from normscope.measuring.taps import Method, Taps, is_float_batch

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
_KEEPS_VALUES = ("Identity", "Reshape", "Squeeze", "ExpandDims", "Cast", "Transpose")
_WRAPPERS_OF_AN_OP = (keras.layers.Softmax, keras.layers.Activation)


class Output(NamedTuple):
    tensor: Tensor  # Held, so that its id stays its own.
    layer: str | None  # The innermost layer that returned it.
    functions: tuple[str, ...]  # The activation functions that were applied last, in order.


class Attention(NamedTuple):
    layer: str
    logits: Tensor
    weights: Tensor


class OutputTracker:
    def __init__(self, taps: Taps) -> None:
        self.arguments: tuple[Any, ...] = ()  # Of the outermost call.
        self.results: list[Output] = []  # Of the outermost call.
        self.layer_outputs: list[Output] = []  # Each tensor once, however many layers pass it on.
        self.roles = LayerRoles()
        self._taps = taps
        self._callers: list[keras.Layer] = []
        self._known: dict[int, Output] = {}  # By the id of the tensor.
        self._softmaxes: list[Attention] = []
        self._weights: dict[int, Tensor] = {}  # By the id of a softmax's result, or of a copy.
        self._copies: list[Tensor] = []  # Held, so that their ids stay their own.
        self._mixing: set[int] = set()  # The ids of those that mix a sequence's vectors.

    @contextmanager
    def tracking(self) -> Iterator[Self]:
        self._graph = current_graph()
        with ops_reported_to(self._note_op), self._taps.observed_by(self._observe):
            yield self

    def look_up(self, tensor: Tensor) -> Output:
        return self._known.get(id(tensor), Output(tensor, None, ()))

    def end(self, tensor: Tensor) -> Output:
        """Also for what no layer returned, such as the logits inside one that has a softmax."""
        output = self.look_up(tensor)
        return output._replace(layer=output.layer or self.roles.last_layer(tensor))

    def output_layers(self) -> set[str]:
        """Those that give a result, hold one that does, or stand between it and its weights."""
        return self.roles.layers_behind(result.tensor for result in self.results)

    def note_copy(self, tensor: Tensor, copy: Tensor) -> None:
        if id(tensor) in self._known:
            self._known[id(copy)] = self.look_up(tensor)._replace(tensor=copy)

    def attention(self) -> list[Attention]:
        """Each softmax over positions. One that the model returns chooses a class instead."""
        heads = {result.layer for result in self.results if "softmax" in result.functions}
        found = []
        for seen in self._softmaxes:
            layer, logits, weights = seen
            is_head = self.look_up(weights).layer in heads
            is_mixing = id(weights) in self._mixing
            if weights.shape.rank > 2 and (is_mixing or not is_head):
                found.append(seen)
            elif is_mixing:  # It pools, with one query for each example.
                found.append(Attention(layer, logits[:, None], weights[:, None]))
        return found

    def _observe(self, layer: keras.Layer, call: Method, /, *args: Any, **kwargs: Any) -> Any:
        if not self._callers:
            self.arguments = args
            self.roles.note_values(tf.nest.flatten((args, kwargs)), ())
        self._callers.append(layer)
        paths = self._paths()
        try:
            outputs = call(*args, **kwargs)
        finally:
            self._callers.pop()
        returned = [leaf for leaf in tf.nest.flatten(outputs) if is_float_batch(leaf)]
        self.roles.note_values(returned, paths)
        for tensor in returned:
            if self.look_up(tensor).layer is None:
                output = self.look_up(tensor)._replace(layer=self._taps.name_of(layer))
                self._known[id(tensor)] = output
                self.layer_outputs.append(output)
        if not self._callers:
            self.results = [self.look_up(tensor) for tensor in returned]
        return outputs

    def _paths(self) -> list[str]:
        return [self._taps.name_of(layer) for layer in self._callers]

    def _note_op(self, op_type: str, inputs: Any, outputs: Any) -> None:
        if not (inputs and outputs and current_graph() is self._graph):
            return
        self.roles.note_op(op_type, inputs, outputs, self._paths())
        self._follow_weights(op_type, inputs, outputs[0])
        if op_type in _KEEPS_VALUES:
            self.note_copy(inputs[0], outputs[0])
        elif op_type == "Pack":  # As `TimeDistributed` joins the outputs of its layer.
            if len({self.look_up(part)[1:] for part in inputs}) == 1:
                self.note_copy(inputs[0], outputs[0])
        elif op_type in _FUNCTIONS and self._callers:
            functions = (*self.look_up(inputs[0]).functions, _FUNCTIONS[op_type])
            self._known[id(outputs[0])] = Output(outputs[0], None, functions)
            if op_type == "Softmax" and (outputs[0].shape.rank or 0) > 1:
                owners = [c for c in self._callers if not isinstance(c, _WRAPPERS_OF_AN_OP)]
                layer = self._taps.name_of((owners or self._callers)[-1])
                self._softmaxes.append(Attention(layer, inputs[0], outputs[0]))
                self._weights[id(outputs[0])] = outputs[0]

    def _follow_weights(self, op_type: str, inputs: Any, result: Tensor) -> None:
        for weights in [self._weights[id(each)] for each in inputs if id(each) in self._weights]:
            pools = op_type == "Mul" and weights.shape.rank == 2 and (result.shape.rank or 0) > 2
            if pools or op_type.startswith(("BatchMatMul", "Einsum")):
                self._mixing.add(id(weights))
            elif op_type in (*_KEEPS_VALUES, "StridedSlice"):
                self._weights[id(result)] = weights
                self._copies.append(result)


@contextmanager
def layer_end_points(model: keras.Layer, found: Tensors) -> Iterator[None]:
    """End points that no model has to mark: every layer's output, and all attention weights.

    Adds to `found` when the block ends. Only a layer that gives one tensor has an end point.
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
