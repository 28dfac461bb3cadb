"""What the user's code does to the model's outputs under a gradient tape, op by op."""

import math
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import tensorflow as tf

from normscope.interface import Tensor
from normscope.internals.keras import logits_for_losses
from normscope.internals.tensorflow import (
    current_graph,
    is_on_tape,
    is_under_tape,
    ops_reported_to,
)
from normscope.measuring.output_tracker import Output
from normscope.measuring.taps import Method

Sources = frozenset[tuple[str, int]]
"""Outputs of the model, each as its layer and its place among the results of a pass."""

_VIEWS = ("Identity", "Reshape", "Squeeze", "ExpandDims", "Cast", "EnsureShape")
_FUNCTIONS = {"Softmax": "softmax", "Sigmoid": "sigmoid", "Tanh": "tanh", "Relu": "relu"}
_SHAPES = ("Shape", "Size", "Rank")


class Op(NamedTuple):
    type: str
    inputs: tuple[Any, ...]  # In eager code, also arrays and Python's numbers.


class OpHistory:
    """Of one thread. It keeps the ops of `types`, from a forward pass until `pause`.

    It passes over those that run while `is_in_pass()`. `guard` keeps its errors from the user's op.
    """

    def __init__(
        self,
        is_in_pass: Callable[[], bool],
        guard: Callable[[Method], Method],
        types: Sequence[str],
    ) -> None:
        self._types, self._is_in_pass, self._guard = frozenset(types), is_in_pass, guard
        self._recording: ExitStack | None = None
        self._graph: Any = None
        # All are by the id of a tensor. The first three hold it, so that the id stays its own.
        self._ops: dict[int, tuple[Tensor, Op]] = {}
        self._outputs: dict[int, Output] = {}
        self._by_logits: dict[int, Output] = {}
        self._sources: dict[int, tuple[Callable[[], Tensor | None], Sources]] = {}

    def add_pass(self, outputs: Sequence[Output]) -> None:
        if self._recording is None or self._graph is not current_graph():
            self.clear()
            self._graph, self._recording = current_graph(), ExitStack()
            self._recording.enter_context(ops_reported_to(self._guard(self._note)))
        for place, output in enumerate(outputs):
            self._outputs[id(output.tensor)] = output
            self._by_logits[id(logits := logits_for_losses(output.tensor))] = output
            for tensor in (logits, output.tensor):
                self._note_sources(tensor, frozenset([(output.layer or "model", place)]))

    def pause(self) -> None:
        if self._recording:
            self._recording.close()
            self._recording = None

    def clear(self) -> None:
        self.pause()
        self._ops, self._outputs, self._by_logits, self._sources = {}, {}, {}, {}

    def op_of(self, tensor: Any) -> Op:
        """The op that made it. Its type is "View" if it kept the values, and "" if not known."""
        return self._ops.get(id(tensor), (None, Op("", ())))[1]

    def views_of(self, tensor: Any) -> list[Any]:
        """It, and each tensor of which it is a reshaped or cast copy. The original is last."""
        op = self.op_of(tensor)
        return [tensor, *(self.views_of(op.inputs[0]) if op.type == "View" else [])]

    def output_of(self, tensor: Any) -> Output | None:
        """If it is an output of the model, or one with another shape, type or activation."""
        return self._outputs.get(id(tensor))

    def output_by_example(self, tensor: Any) -> Output | None:
        """The same, unless a reshape has changed what a row is."""
        output = self.output_of(tensor)
        first = output and [view for view in self.views_of(tensor) if self.output_of(view)][-1]
        return output if output and _example_size(tensor) == _example_size(first) else None

    def output_made_of(self, logits: Tensor) -> Output | None:
        """The one that the model's last softmax or sigmoid has made of them."""
        return self._by_logits.get(id(logits))

    def sources_of(self, tensor: Any) -> Sources:
        return self._sources[id(tensor)][1] if not self.is_data(tensor) else frozenset()

    def is_data(self, tensor: Any) -> bool:
        """Whether it depends neither on the model nor on anything else that is trained."""
        return id(tensor) not in self._sources or self._sources[id(tensor)][0]() is not tensor

    def _note(self, op_type: str, inputs: Any, outputs: Any) -> None:
        # A tape is paused for the watcher's own ops, and for `tf.stop_gradient`.
        is_stopped = op_type == "StopGradient"
        if not (outputs and (is_stopped or is_under_tape())) or op_type in _SHAPES:
            return
        if current_graph() is not self._graph or self._is_in_pass():
            return
        inputs, result = tuple(inputs), outputs[0]
        tensors = [each for each in tf.nest.flatten(inputs) if isinstance(each, tf.Tensor)]
        for tensor in tensors:
            if self.is_data(tensor) and is_on_tape(tensor):
                self._note_sources(tensor, frozenset())
        if is_stopped or not all(map(self.is_data, tensors)):
            for tensor in outputs:
                self._note_sources(tensor, frozenset().union(*map(self.sources_of, tensors)))
        is_view = op_type in _VIEWS or (op_type == "StridedSlice" and _is_column(inputs[0], result))
        if is_view or op_type in self._types:
            self._ops[id(result)] = result, Op("View" if is_view else op_type, inputs)
        output = self.output_of(inputs[0]) if inputs else None
        if output and (is_view or op_type in _FUNCTIONS):
            functions = output.functions + (() if is_view else (_FUNCTIONS[op_type],))
            self._outputs[id(result)] = output._replace(tensor=result, functions=functions)

    def _note_sources(self, tensor: Tensor, sources: Sources) -> None:
        self._sources[id(tensor)] = weakref.ref(tensor), sources


def _example_size(tensor: Tensor) -> tuple[int, int]:
    """How many sizes after the first are not known, and the product of the others."""
    sizes = tensor.shape.as_list()[1:] if tensor.shape.rank else [None]
    return sizes.count(None), math.prod(size for size in sizes if size)


def _is_column(whole: Any, part: Tensor) -> bool:
    """As `outputs[:, 0]` is of outputs with one unit."""
    is_known = isinstance(whole, tf.Tensor) and whole.shape.rank and part.shape.rank
    return bool(is_known) and whole.shape.as_list() == [*part.shape.as_list(), 1]
