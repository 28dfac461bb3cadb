"""Which layers give a model's outputs, and which weigh other values, by following its ops."""

import re
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from normscope.interface import Tensor
from normscope.measuring.taps import is_float

_PRODUCT = re.compile(r"MatMul|Einsum|Conv[23]D|Conv$|DepthwiseConv|CudnnRNN|While")


class _Way(NamedTuple):
    """How an activation came about, since the last product that mixed its channels."""

    layers: frozenset[str] = frozenset()
    softmaxes: frozenset[str] = frozenset()  # The layers that applied one.
    last: str | None = None


class LayerRoles:
    """Of one pass. `callers` are the paths of the layers that are running, the innermost last."""

    def __init__(self) -> None:
        self.weighing: set[str] = set()  # Their softmax is multiplied with other activations.
        # By id, for activations only. A pass without a tape must be able to free its tensors.
        self._ways: dict[int, tuple[weakref.ref[Tensor], _Way]] = {}

    def layers_behind(self, tensors: Iterable[Tensor]) -> set[str]:
        return {layer for way in self._ways_of(tensors) for layer in way.layers}

    def last_layer(self, tensor: Tensor) -> str | None:
        return next((way.last for way in self._ways_of([tensor])), None)

    def note_values(self, tensors: Iterable[Any], callers: Sequence[str]) -> None:
        """What the model is given, or what a layer returns."""
        for tensor in filter(is_float, tensors):
            way = next(iter(self._ways_of([tensor])), _Way())
            self._set(tensor, way._replace(layers=way.layers.union(callers)))

    def note_op(self, op_type: str, inputs: Any, outputs: Any, callers: Sequence[str]) -> None:
        ways = self._ways_of(inputs)
        if not ways:
            return
        is_product = bool(_PRODUCT.search(op_type))
        if len(ways) == 2 and (is_product or op_type == "Mul") and "While" not in op_type:
            self.weighing |= ways[0].softmaxes ^ ways[1].softmaxes
        kept = [] if is_product else ways
        layers = frozenset(callers).union(*(way.layers for way in kept))
        softmaxes = frozenset(callers[-1:] if op_type == "Softmax" else ())
        softmaxes = softmaxes.union(*(way.softmaxes for way in kept))
        way = _Way(layers, softmaxes, callers[-1] if callers else ways[0].last)
        for tensor in filter(is_float, outputs):
            self._set(tensor, way)

    def _set(self, tensor: Tensor, way: _Way) -> None:
        self._ways[id(tensor)] = weakref.ref(tensor), way

    def _ways_of(self, tensors: Iterable[Any]) -> list[_Way]:
        found = ((tensor, self._ways.get(id(tensor))) for tensor in tensors)
        return [known[1] for tensor, known in found if known and known[0]() is tensor]
