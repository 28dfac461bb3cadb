"""One training pass through a watched model, with checks at the edges of the user's own layers.

Keras' layers turn finite values into finite ones, short of an overflow. So these few checks, which
run at every step, are enough to notice a fault and to say in whose code it began.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from normscope.interface import Tensor
from normscope.internals.keras import copy_logits, copy_mask
from normscope.internals.tensorflow import current_graph, tapes_paused
from normscope.measuring.descriptions import is_custom
from normscope.measuring.layer_norms import LayerNorms
from normscope.measuring.layer_signals import Origin
from normscope.measuring.recorder import WHOLE_TENSOR_NORMS
from normscope.measuring.taps import Method, Taps

LOSS = "the loss"
_NOT_FROM_MARKS = ("end_points", "updates", *WHOLE_TENSOR_NORMS)


class GradientCheck(NamedTuple):
    source: str  # The layer whose code has just computed the gradient, or `LOSS`.
    total: Tensor  # The gradient's sum, which is finite if all its values are.
    graph: Any


class EveryCollection(dict[str, Any]):
    """In place of a recorder's `found`: under `watch`, no config lists the user's collections."""

    def __contains__(self, collection: object) -> bool:
        return collection not in _NOT_FROM_MARKS

    def __missing__(self, collection: str) -> Any:
        return self.setdefault(collection, {})


class TrainingPass(LayerNorms):
    def __init__(
        self, taps: Taps, keep: Callable[[str], bool], checks: list[GradientCheck]
    ) -> None:
        super().__init__(taps, [], keep, keep, model_ends=True)
        self.found = EveryCollection()
        self._gradient_checks = checks  # The backward pass appends to it, in its own order.
        self._totals: list[Tensor] = []
        self._custom_callers: list[str] = []
        self._depth = 0
        self.inputs: dict[str, Tensor] = {}
        self.ends: list[Origin] = []

    def is_spoilt(self) -> Tensor:
        with tapes_paused():
            return ~tf.math.is_finite(tf.add_n(self._totals)) if self._totals else False

    def around_call(self, layer: keras.Layer, call: Method, args: Any, kwargs: Any) -> Any:
        is_outermost = not self._depth
        if not (is_outermost or is_custom(layer)):
            return super().around_call(layer, call, args, kwargs)
        path = self.taps.paths()[id(layer)]
        if is_outermost:
            self.inputs = named_inputs(path, args)
            self._check_values(list(self.inputs.values()))
        caller = self._custom_callers[-1] if self._custom_callers else LOSS

        def checked_call(*args: Any, **kwargs: Any) -> Any:
            inputs = self._with_gradient_checks(args, path) if path else args
            return self._with_gradient_checks(call(*inputs, **kwargs), caller)

        self._depth += 1
        self._custom_callers.append(path or "model")
        try:
            outputs = super().around_call(layer, checked_call, args, kwargs)
        finally:
            self._depth -= 1
            self._custom_callers.pop()
        results = [leaf for leaf in tf.nest.flatten(outputs) if _is_float(leaf)]
        self._check_values(results)
        if is_outermost:
            self.ends = [self.origin(tensor) for tensor in results]
        return outputs

    def _check_values(self, tensors: Sequence[Tensor]) -> None:
        with tapes_paused():
            self._totals += [_total(tensor) for tensor in tensors if _is_float(tensor)]

    def _with_gradient_checks(self, structure: Any, source: str) -> Any:
        def check(gradient: Tensor) -> Tensor:
            values = gradient.values if isinstance(gradient, tf.IndexedSlices) else gradient
            self._gradient_checks.append(GradientCheck(source, _total(values), current_graph()))
            return gradient

        def checked(tensor: Any) -> Any:
            if not _is_float(tensor) or _is_bare_squashing(tensor):
                return tensor
            same = tf.custom_gradient(lambda x: (tf.identity(x), check))(tensor)
            copy_mask(tensor, same)
            copy_logits(tensor, same)
            self.treat_as_same(tensor, same)
            return same

        leaves = tf.nest.flatten(structure)
        if not any(map(_is_float, leaves)):
            return structure
        return tf.nest.pack_sequence_as(structure, [checked(leaf) for leaf in leaves])


def named_inputs(path: str, args: Sequence[Any]) -> dict[str, Tensor]:
    """The numbers that a layer was called on. The model's own are `input`, or `input/<key>`."""
    return {
        "/".join([*filter(None, [path]), "input", *map(str, place)]): leaf
        for place, leaf in keras.tree.flatten_with_path(args[0] if args else ())
        if isinstance(leaf, tf.Tensor)
        and leaf.shape.rank
        and (leaf.dtype.is_floating or leaf.dtype.is_integer)
    }


def _is_float(value: Any) -> bool:
    return isinstance(value, tf.Tensor) and value.dtype.is_floating


def _is_bare_squashing(tensor: Tensor) -> bool:
    """Keras' cross-entropies look for these two ops, so nothing may come between."""
    return tf.is_symbolic_tensor(tensor) and tensor.op.type in ("Softmax", "Sigmoid")


def _total(tensor: Tensor) -> Tensor:
    return tf.reduce_sum(tf.cast(tensor, tf.float32))
