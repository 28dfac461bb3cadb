"""Where each op of a graph would run beside a GPU, and which tensors would cross to the host.

The full `tensorflow` wheel registers its GPU kernels on any machine. This reads the graph as it is
traced: TensorFlow's optimiser may remove a copy that is reported here.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from graphlib import TopologicalSorter
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import kernels, op_def_registry

LARGE_BYTES = 2**16
# The runtime handles these itself, wherever their inputs are.
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_BRANCHES, _LOOPS = ("If", "StatelessIf"), ("While", "StatelessWhile")
_PASSED_ON = ("Identity", "IdentityN", "StopGradient", "EnsureShape")
_OF_THE_SHAPE = ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike")
_CONSTANT, _HOST, _DEVICE = "constant", "host", "device"


@dataclass
class Audit:
    ops: int = 0
    without_kernel: Counter[str] = field(default_factory=Counter)  # By op type.
    large_on_host: Counter[str] = field(default_factory=Counter)  # Bytes, by op type.
    waits: Counter[str] = field(default_factory=Counter)  # Ops that need a number from the device.


def has_gpu_kernels() -> bool:
    return bool(_gpu_kernels("MatMul"))


def audit(graph: Any) -> Audit:
    """Of a function's graph whose variables are on the GPU, and all arguments but int32 ones."""
    found = Audit()
    _walk(
        graph,
        [_HOST if t.dtype == tf.int32 else _DEVICE for t in graph.inputs],
        found,
    )
    return found


def _walk(graph: Any, given: list[str], found: Audit) -> list[str]:
    """Returns the place of each output. Ops that follow from constants alone are folded away."""
    places = {tensor.name: place for tensor, place in zip(graph.inputs, given, strict=True)}
    for op in (op for op in _needed(graph) if op.type != "Placeholder"):
        inputs = [places[tensor.name] for tensor in op.inputs]
        outputs = _place(op, inputs, found)
        places |= {t.name: place for t, place in zip(op.outputs, outputs, strict=True)}
    return [places[tensor.name] for tensor in graph.outputs]


def _place(op: Any, inputs: list[str], found: Audit) -> list[str]:
    if op.type in _CALLS:
        return _walk(_function(op, "f"), inputs, found)
    if op.type in _BRANCHES:
        found.waits.update([op.type] * (inputs[0] == _DEVICE))
        branches = [
            _walk(_function(op, b), inputs[1:], found) for b in ("then_branch", "else_branch")
        ]
        return [_DEVICE if _DEVICE in both else _HOST for both in zip(*branches, strict=True)]
    if op.type in _LOOPS:
        inputs = [_HOST if place == _CONSTANT else place for place in inputs]
        found.waits.update([op.type] * (_walk(_function(op, "cond"), inputs, found) == [_DEVICE]))
        outputs = _walk(_function(op, "body"), inputs, found)
        return [_HOST if place == _CONSTANT else place for place in outputs]
    if op.type in _PASSED_ON:
        return inputs
    is_static = op.type in _OF_THE_SHAPE and all(t.shape.is_fully_defined() for t in op.inputs)
    if is_static or (set(inputs) <= {_CONSTANT} and not op_def_registry.get(op.type).is_stateful):
        return [_CONSTANT] * len(op.outputs)
    found.ops += 1
    kernel = next((k for k in _gpu_kernels(op.type) if _fits(k, op)), None)
    if kernel is None:
        found.without_kernel[op.type] += 1
    definition = op_def_registry.get(op.type)
    takes, gives = (
        [kernel is None or name in kernel.host_memory_arg for name in _names(arguments, op)]
        for arguments in (definition.input_arg, definition.output_arg)
    )
    for tensor, is_on_host, place in zip(op.inputs, takes, inputs, strict=True):
        # A variable's handle is on the host, but not its numbers.
        if is_on_host and place == _DEVICE and tensor.dtype not in (tf.resource, tf.variant):
            found.waits[op.type] += 1
            if _bytes(tensor) >= LARGE_BYTES:
                found.large_on_host[op.type] += _bytes(tensor)
    for tensor, is_on_host in zip(op.outputs, gives, strict=True):
        if is_on_host and _bytes(tensor) >= LARGE_BYTES:
            found.large_on_host[op.type] += _bytes(tensor)
    return [_HOST if is_on_host else _DEVICE for is_on_host in gives]


def _needed(graph: Any) -> Iterator[Any]:
    """The ops that the outputs and side effects depend on, each after its inputs."""
    sources: dict[Any, list[Any]] = {}
    waiting = [*(tensor.op for tensor in graph.outputs), *graph.control_outputs]
    while waiting:
        op = waiting.pop()
        if op not in sources:
            sources[op] = [*(tensor.op for tensor in op.inputs), *op.control_inputs]
            waiting += sources[op]
    yield from TopologicalSorter(sources).static_order()


def _function(op: Any, attribute: str) -> Any:
    name, graph = op.get_attr(attribute).name, op.graph
    while graph._get_function(name) is None:
        graph = graph.outer_graph
    return graph._get_function(name).graph


@cache
def _gpu_kernels(op_type: str) -> list[Any]:
    """One for any device counts only where there is none for a GPU in particular."""
    registered = kernels.get_registered_kernels_for_op(op_type).kernel
    return [
        k
        for kind in ("GPU", "DEFAULT")
        for k in registered
        if k.device_type == kind and not k.label
    ]


def _fits(kernel: Any, op: Any) -> bool:
    return all(
        dtype.as_datatype_enum in constraint.allowed_values.list.type
        for constraint in kernel.constraint
        for dtype in tf.nest.flatten(op.get_attr(constraint.name))
    )


def _names(arguments: Any, op: Any) -> Iterator[str]:
    """The argument that each of the op's tensors belongs to."""
    for argument in arguments:
        count = op.get_attr(argument.number_attr) if argument.number_attr else 1
        count = len(op.get_attr(argument.type_list_attr)) if argument.type_list_attr else count
        yield from [argument.name] * count


def _bytes(tensor: Any) -> int:
    if tensor.dtype in (tf.resource, tf.variant, tf.string):
        return 0
    return (tensor.shape.num_elements() or 0) * tensor.dtype.size
