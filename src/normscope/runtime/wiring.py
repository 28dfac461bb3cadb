"""Which weights come first and last in a model, found by following a forward pass op by op.

So the names, classes and nesting of its layers do not matter. A matrix is any weight with several
axes. It mixes its input's channels, whereas a bias, a norm or an activation keeps them in place.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from normscope.interface import Tensor, Tensors
from normscope.internals.tensorflow import ops_reported_to

LOOKUP_OP = "LookupTableFindV2"  # Its inputs are a table, the keys and the default value.

_PRODUCT = re.compile(r"MatMul|Einsum|Conv[23]D|Conv$|DepthwiseConv|CudnnRNN")
_MAY_BROADCAST = ("Mul", "Sub", "SquaredDifference")
_FORGETS_ITS_INPUT = ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike", "ArgMax")
_KEEPS_ENTRIES = re.compile(
    r"ReadVariable|Identity|Cast|Reshape|Transpose|Gather|Slice|Tile|BroadcastTo|ExpandDims|Squeeze"
    r"|Concat|^AddV2$"
)


class Entry(NamedTuple):
    """Of the batch, or the ids that a lookup table gives."""

    key: str
    is_embedded: bool = False  # What a table has made of it.


class Use(NamedTuple):
    """Of a weight in a pass."""

    fan_in: int  # The terms of each sum that it takes part in.
    multiplier: float  # The constant by which it is multiplied beforehand.


def ids_from(table_handle: Tensor) -> Entry:
    return Entry(f"the table at {id(table_handle)}")


class _Origin(NamedTuple):
    tensor: Tensor  # Held, so that its id stays its own.
    weights: frozenset[str] = frozenset()  # On each way here, the last matrix and all after it.
    entries: frozenset[Entry] = frozenset()  # Those that no matrix has mixed on the way here.
    is_weight: bool = False  # Perhaps cast, reshaped or adapted, but not yet applied.
    multiples: Mapping[str, float] = {}  # If it is only entries of weights, times these constants.


class Wiring:
    """`forward` runs the model on `batch`, and returns tensors by name."""

    def __init__(
        self, forward: Callable[[], Tensors], batch: Tensors, weights: Mapping[str, keras.Variable]
    ) -> None:
        self.reads: dict[str, set[Entry]] = defaultdict(set)  # By weight.
        self.tables: set[str] = set()  # The weights whose rows are looked up.
        self.products: dict[str, list[Use]] = {}  # Empty for a weight that is changed beforehand.
        self.multipliers: dict[str, float] = {}  # Such as the root of the width, on an embedding.
        self._shapes = {name: tuple(weight.shape) for name, weight in weights.items()}
        self._origins = {id(t): _Origin(t, entries=frozenset([Entry(k)])) for k, t in batch.items()}
        for name, weight in weights.items():
            copies = tf.distribute.get_strategy().experimental_local_results(weight.value)
            for variable in copies if weight.shape else ():
                for tensor in (variable, variable.handle):
                    origin = _Origin(tensor, frozenset([name]), is_weight=True)
                    self._origins[id(tensor)] = origin._replace(multiples={name: 1.0})

        was_eager = tf.config.functions_run_eagerly()
        tf.config.run_functions_eagerly(True)  # A `tf.function` would be one op.
        try:
            with ops_reported_to(self._note, with_attributes=True):
                outputs = forward()
        finally:
            tf.config.run_functions_eagerly(was_eager)
        # By output: the weights that reach it without a product with another matrix.
        self.last = {key: _weights_of(self._known(output)) for key, output in outputs.items()}
        self.output_shapes = {key: tuple(np.shape(output)) for key, output in outputs.items()}
        self._origins.clear()

    def _note(
        self,
        op_type: str,
        inputs: Sequence[Any],
        outputs: Sequence[Tensor] | None,
        attributes: Mapping[str, Any],
    ) -> None:
        given = self._known(inputs)
        if op_type == LOOKUP_OP:
            given.append(_Origin(inputs[0], entries=frozenset([ids_from(inputs[0])])))
        if not given or not outputs or op_type in _FORGETS_ITS_INPUT:
            return
        applied = [origin for origin in given if origin.is_weight]
        matrices = [origin for origin in applied if self._matrices_of(origin)]
        entries = frozenset(entry for origin in given for entry in origin.entries)
        for name in _weights_of(applied):
            self.reads[name] |= entries
        multiples = self._multiples_after(op_type, inputs)
        self.multipliers |= {n: factor for n, factor in multiples.items() if factor != 1}
        is_backward = any(value for key, value in attributes.items() if key.startswith("grad_"))
        if _PRODUCT.search(op_type) and not is_backward:  # MAML's pass takes gradients.
            self._note_product(op_type, inputs, attributes, applied)
        for output in outputs:
            last, kept, is_weight = given, entries, len(applied) == len(given)
            if matrices and "Gather" in op_type:  # A table's rows, or the kernel of an expert.
                self.tables |= _weights_of(matrices)
                last, is_weight = matrices, any(map(self._kernel_of, matrices))
                kept = frozenset(Entry(entry.key, is_embedded=True) for entry in entries)
            elif _PRODUCT.search(op_type) or (not is_weight and _is_outer(op_type, inputs, output)):
                is_weight = False
                if matrices:  # A product of two activations, as in attention, hides nothing.
                    last, kept = matrices, frozenset()
            elif any(self._is_adapted(origin, output) for origin in matrices):
                last, kept, is_weight = matrices, frozenset(), True
            if output.dtype.is_floating:
                self._origins[id(output)] = _Origin(
                    output, _weights_of(last), kept, is_weight, multiples
                )
            elif output.dtype != tf.bool:  # Ids carry the batch on, but a mask carries nothing.
                self._origins[id(output)] = _Origin(output, entries=kept)

    def _multiples_after(self, op_type: str, inputs: Sequence[Any]) -> dict[str, float]:
        given = [each for each in self._known(inputs) if not each.tensor.dtype.is_integer]
        if not all(origin.multiples for origin in given):
            return {}
        factor: float | None = 1.0 if _KEEPS_ENTRIES.search(op_type) else None
        if op_type in ("Mul", "RealDiv") and len(given) == 1:
            is_first = given[0].tensor is inputs[0]
            factor = _constant(inputs[1 if is_first else 0])
            if op_type == "RealDiv":
                factor = 1 / factor if factor and is_first else None
        return (
            {n: m * factor for each in given for n, m in each.multiples.items()} if factor else {}
        )

    def _note_product(
        self,
        op_type: str,
        inputs: Sequence[Any],
        attributes: Mapping[str, Any],
        applied: list[_Origin],
    ) -> None:
        """Of two weights in one product, one is the other's input or its low-rank partner."""
        for origin in applied:
            for name in self._matrices_of(origin):
                self.products.setdefault(name, [])
            if len(applied) == 1 and (terms := _terms(op_type, inputs, attributes)):
                for name, multiple in origin.multiples.items():
                    self.products.setdefault(name, []).append(Use(terms, multiple))

    def _known(self, tensors: Any) -> list[_Origin]:
        return [self._origins[id(t)] for t in tf.nest.flatten(tensors) if id(t) in self._origins]

    def _matrices_of(self, origin: _Origin) -> list[str]:
        return [name for name in origin.weights if len(self._shapes[name]) > 1]

    def _kernel_of(self, origin: _Origin) -> str | None:
        name, *others = self._matrices_of(origin)
        return name if name.endswith("kernel") and not others else None

    def _is_adapted(self, origin: _Origin, output: Tensor) -> bool:
        """A kernel plus a low-rank update, or after a step of MAML, is still that kernel."""
        name = self._kernel_of(origin)
        return name is not None and output.shape[-len(self._shapes[name]) :] == self._shapes[name]


def _weights_of(origins: Sequence[_Origin]) -> frozenset[str]:
    return frozenset(name for origin in origins for name in origin.weights)


def _constant(tensor: Any) -> float | None:
    """The size of its entries if all have the same, apart from the zeros of a mask."""
    values = tf.get_static_value(tensor)
    sizes = set() if values is None else set(np.unique(np.abs(values).astype(float))) - {0}
    return float(sizes.pop()) if len(sizes) == 1 else None


def _terms(op_type: str, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> int | None:
    """How many products each entry of the result adds up."""
    shape = np.shape(inputs[0])
    if "MatMul" in op_type:
        return shape[-2 if attributes.get("transpose_a") or attributes.get("adj_x") else -1]
    if op_type != "Einsum":
        return None
    first, *others, result = re.split(",|->", tf.compat.as_str(attributes["equation"]))
    before, _, after = first.partition("...")
    sizes = dict(zip(before, shape, strict=False)) | dict(
        zip(after[::-1], shape[::-1], strict=False)
    )
    return prod(n for axis, n in sizes.items() if axis in "".join(others) and axis not in result)


def _is_outer(op_type: str, inputs: Sequence[Any], output: Tensor) -> bool:
    """A product by broadcasting, as of [batch, 1, width] and prototypes [classes, width]."""
    if op_type not in _MAY_BROADCAST or not output.shape.is_fully_defined():
        return False
    return all(tuple(np.shape(each)) != tuple(output.shape) for each in inputs)
