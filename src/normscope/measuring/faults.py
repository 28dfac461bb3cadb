"""Locating the code that first made a value or a gradient non-finite, from the layers' edges.

`train` takes the failed step again and checks every layer. `watch` cannot repeat a step, so it
checks each one, but only at the user's own layers: Keras' layers keep finite values finite, short
of an overflow.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from normscope.interface import Tensor
from normscope.internals.keras import copy_logits, copy_mask
from normscope.measuring.taps import Method, Taps, is_custom, is_float

LOSS = "loss"


class Edge(NamedTuple):
    """The inputs or the outputs of one call of a layer. The model itself is the layer ""."""

    number: int  # In the order of the forward pass.
    layer: str
    caller: str | None  # The nearest checked layer that it runs in.
    is_input: bool


class Reading(NamedTuple):
    non_finite: int = 0
    size: int = 0
    largest: float = 0.0  # Among the finite magnitudes.

    def share(self) -> str:
        return f"{self.non_finite:,} of the {self.size:,} values"


class Place(NamedTuple):
    phase: str
    where: str
    evidence: str


class FiniteChecks:
    """Keeps the floats at each edge, and hands their gradients to `on_gradient` as they arrive.

    A gradient is seen through a copy of the tensor, which `on_copy` is told of.
    """

    def __init__(
        self,
        taps: Taps,
        on_gradient: Callable[[Edge, Tensor], None],
        on_copy: Callable[[Tensor, Tensor], None] = lambda tensor, copy: None,
        *,
        every_layer: bool,
    ) -> None:
        self.values: dict[Edge, list[Tensor]] = {}
        self._taps, self._every_layer = taps, every_layer
        self._on_gradient, self._on_copy = on_gradient, on_copy
        self._callers: list[str] = []

    def observe(self, layer: keras.Layer, call: Method, /, *args: Any, **kwargs: Any) -> Any:
        caller = self._callers[-1] if self._callers else None
        if not (self._every_layer or caller is None or is_custom(layer)):
            return call(*args, **kwargs)
        path = self._taps.paths()[id(layer)]
        if path:
            args, kwargs = self._check(Edge(len(self.values), path, caller, True), (args, kwargs))
        self._callers.append(path)
        try:
            outputs = call(*args, **kwargs)
        finally:
            self._callers.pop()
        return self._check(Edge(len(self.values), path, caller, False), outputs)

    def _check(self, edge: Edge, structure: Any) -> Any:
        def note(gradient: Tensor) -> Tensor:
            is_sparse = isinstance(gradient, tf.IndexedSlices)
            self._on_gradient(edge, gradient.values if is_sparse else gradient)
            return gradient

        def checked(tensor: Any) -> Any:
            if not is_float(tensor) or (not self._every_layer and _is_bare_squashing(tensor)):
                return tensor
            copy = tf.custom_gradient(lambda x: (tf.identity(x), note))(tensor)
            copy_mask(tensor, copy)
            copy_logits(tensor, copy)
            self._on_copy(tensor, copy)
            return copy

        self.values[edge] = [leaf for leaf in tf.nest.flatten(structure) if is_float(leaf)]
        return tf.nest.map_structure(checked, structure) if self.values[edge] else structure


def in_forward(values: Mapping[Edge, Reading], statistics: Sequence[str]) -> Place | None:
    """`statistics` names the variables that the forward pass has left non-finite."""
    received: dict[str, Reading] = {}
    for (_, layer, caller, is_input), reading in values.items():
        if is_input:
            received[layer] = reading
            if reading.non_finite:
                evidence = f"{reading.share()} that its own code passes to {layer} are not finite."
                return Place("forward", caller or "model", evidence)
            continue
        came = f"Its inputs were finite, up to {received[layer].largest:.3g}, but " if layer else ""
        if reading.non_finite:
            evidence = f"{came}{reading.share()} that it returns are not finite."
            return Place("forward", layer or "model", evidence)
        own = [name for name in statistics if name.rpartition("/")[0] == layer]
        if own:
            return Place("forward", layer or "model", f"{came}{own[0]} is not finite.")
    return None


def in_loss(losses: Mapping[str, float], outputs: Reading) -> Place | None:
    faulty = [name for name, value in losses.items() if not math.isfinite(value)]
    if not faulty:
        return None
    name = min(faulty, key=lambda name: name == "total")
    evidence = (
        f"The model's outputs were finite, up to {outputs.largest:.3g}, but this term is "
        f"{losses[name]}."
    )
    return Place("loss", f"losses/{name}", evidence)


def in_backward(gradients: Sequence[tuple[Edge, Reading]], faulty: Sequence[str]) -> Place | None:
    """`faulty` names the variables with non-finite gradients. Both begin at the loss."""
    if not faulty:
        return None  # A gradient that reaches no variable does no harm.
    first_calls = {edge.layer: edge for edge, _ in gradients if edge.is_input}
    sound = "The loss and the gradient that reaches it are finite, but"
    for edge, reading in gradients:
        layer, share = edge.layer, reading.share()
        if reading.non_finite and edge.caller is None and not edge.is_input:
            evidence = f"The loss is finite, but {share} of its gradient are not."
            return Place("backward", LOSS, evidence)
        if reading.non_finite:
            where, to = (layer, "its inputs") if edge.is_input else (edge.caller or "model", layer)
            return Place("backward", where, f"{sound} {share} of the gradient for {to} are not.")
        own = [name for name in faulty if name.rpartition("/")[0] == layer]
        if own and edge == first_calls.get(layer):  # Only now is a shared layer's sum whole.
            return Place("backward", layer, f"{sound} the gradient of {own[0]} is not.")
    where = faulty[0].rpartition("/")[0] or "model"
    return Place("backward", where, f"{sound} the gradient of {faulty[0]} is not.")


def _is_bare_squashing(tensor: Tensor) -> bool:
    """Keras' cross-entropies look for these two ops, so in real training nothing may follow one."""
    return tf.is_symbolic_tensor(tensor) and tensor.op.type in ("Softmax", "Sigmoid")
