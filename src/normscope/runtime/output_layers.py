"""The output layers of a model, found by following a forward pass op by op.

A matrix is an output layer's if its product reaches an output without another product with a
matrix. So names, wrappers and nesting do not matter, nor what is applied afterwards.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from normscope.interface import Tensor
from normscope.internals.tensorflow import ops_reported_to

_PRODUCT = re.compile(r"MatMul|Einsum|Conv[23]D|Conv$|DepthwiseConv|CudnnRNN")
_READ_SHAPES_ONLY = ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike")


class _Source(NamedTuple):
    tensor: Tensor  # Held, so that its id stays its own.
    matrices: frozenset[str]  # The last ones on each way to this tensor.
    is_weight: bool  # Perhaps cast, reshaped or adapted, but not yet multiplied.


def last_matrices(forward: Callable[[], Any], weights: Mapping[str, keras.Variable]) -> set[str]:
    """Of the `weights` with several axes, the last before any tensor that `forward` returns."""
    sources: dict[int, _Source] = {}
    for name, weight in weights.items():
        copies = tf.distribute.get_strategy().experimental_local_results(weight.value)
        for variable in copies if len(weight.shape) > 1 else ():
            for tensor in (variable, variable.handle):
                sources[id(tensor)] = _Source(tensor, frozenset([name]), True)

    def known(tensors: Any) -> list[_Source]:
        return [sources[id(t)] for t in tf.nest.flatten(tensors) if id(t) in sources]

    def is_adapted(source: _Source, output: Tensor) -> bool:
        """A kernel plus a low-rank update, or after a step of MAML, is still that kernel."""
        name, *others = source.matrices
        shape = weights[name].shape
        return not others and name.endswith("kernel") and output.shape[-len(shape) :] == shape

    def note(op_type: str, inputs: Any, outputs: Any) -> None:
        given = known(inputs)
        if not given or op_type in _READ_SHAPES_ONLY:
            return
        factors = [source for source in given if source.is_weight]
        for output in (output for output in outputs if output.dtype.is_floating):
            if _PRODUCT.search(op_type):
                last, is_weight = factors or given, False
            elif any(is_adapted(factor, output) for factor in factors):
                last, is_weight = factors, True
            else:
                last, is_weight = given, len(factors) == len(given)
            matrices = frozenset[str]().union(*(source.matrices for source in last))
            sources[id(output)] = _Source(output, matrices, is_weight)

    was_eager = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)  # A `tf.function` would be one op.
    try:
        with ops_reported_to(note):
            ends = forward()
    finally:
        tf.config.run_functions_eagerly(was_eager)
    return {name for source in known(ends) for name in source.matrices}
