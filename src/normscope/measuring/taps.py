"""The one way of looking into a model whose code has no `collect`: a tap on each layer's `call`.

The taps pass every call through the observers that are open. One observer takes the norm of each
output, another notes the activation functions, and a third looks for non-finite values.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from normscope.internals.keras import has_bare_ops, sublayers
from normscope.internals.tensorflow import current_graph
from normscope.measuring.naming import named_layers

Method = Callable[..., Any]
Observer = Callable[..., Any]
"""Gets a layer, its `call` and then that call's arguments. It makes the call for the layer."""


class _Observation(NamedTuple):
    taps: "Taps"
    observer: Observer
    graph: Any


_OPEN: ContextVar[tuple[_Observation, ...]] = ContextVar("observations", default=())


@contextmanager
def wrapped(owner: object, name: str, around: Method) -> Iterator[None]:
    """Routes one object's method to `around(method, ...)`, past Keras' attribute tracking."""
    earlier, method = vars(owner).get(name), getattr(owner, name)
    vars(owner)[name] = wraps(method)(lambda *args, **kwargs: around(method, *args, **kwargs))
    try:
        yield
    finally:
        vars(owner).pop(name, None)
        if earlier is not None:
            vars(owner)[name] = earlier


class Taps:
    """Taps the model and all layers below it, until `close` leaves them as they were.

    When a layer is called while no observer is open, `new_pass` may open some for that call. It
    gets the layer, its arguments, and whether the call asks for training. `guard` wraps each tap.
    """

    def __init__(
        self,
        model: keras.Layer,
        new_pass: Callable[[keras.Layer, Any, bool], AbstractContextManager[Any]] | None = None,
        guard: Callable[[Method], Method] = lambda tap: tap,
    ) -> None:
        self.model, self._new_pass, self._guard = model, new_pass, guard
        self._stack = ExitStack()
        self._tapped: set[int] = set()
        self._call_ranks: dict[int, int] = {}  # By layer id, in the order of first calls.
        self._paths: dict[int, str] = {}
        self._tap([model, *named_layers(model, numbering=True).values()])

    def close(self) -> None:
        self._stack.close()

    @contextmanager
    def observed_by(self, observer: Observer) -> Iterator[None]:
        """An observer that is opened later runs inside the earlier ones, nearer to the layer."""
        token = _OPEN.set((*_OPEN.get(), _Observation(self, observer, current_graph())))
        try:
            yield
        finally:
            _OPEN.reset(token)

    def is_observed(self) -> bool:
        return any(observation.taps is self for observation in _OPEN.get())

    def paths(self) -> Mapping[int, str]:
        """Each layer's path, by its id. The model's own is ""."""
        if not self._paths:
            layers = named_layers(self.model, numbering=True)
            self._paths = {id(self.model): ""} | {id(layer): p for p, layer in layers.items()}
        return self._paths

    def name_of(self, layer: keras.Layer) -> str:
        """Its path, or `model` for the model itself."""
        return self.paths().get(id(layer)) or "model"

    def saw_a_call(self) -> bool:
        return bool(self._call_ranks)

    def in_call_order(self, variables: Iterable[str]) -> list[str]:
        """Variable names, from the input to the output. Each goes with its nearest called owner."""
        ranks = {self.paths().get(key): rank for key, rank in self._call_ranks.items()}

        def rank(name: str) -> int:
            while name and name not in ranks:
                name = name.rpartition("/")[0]
            return ranks.get(name, 0)

        return sorted(variables, key=rank)

    def _tap(self, layers: Iterable[keras.Layer]) -> None:
        for layer in layers:
            if id(layer) not in self._tapped:
                self._tapped.add(id(layer))
                tap = self._guard(partial(self._around, layer))
                self._stack.enter_context(wrapped(layer, "call", tap))
                self._paths = {}

    def _around(self, layer: keras.Layer, call: Method, /, *args: Any, **kwargs: Any) -> Any:
        self._tap(sublayers(layer))  # Its `build` may only just have made them.
        self._call_ranks.setdefault(id(layer), len(self._call_ranks))
        if self._new_pass and not self.is_observed():
            is_training = bool(kwargs.get("training"))
            # The first observer only keeps the layers below from starting passes of their own.
            with self.observed_by(_just_call), self._new_pass(layer, args, is_training):
                return self._around(layer, call, *args, **kwargs)
        for taps, observer, graph in reversed(_OPEN.get()):
            # No tensor can leave a graph loop. Only the output of the layer that holds it is seen.
            if taps is self and graph is current_graph():
                call = partial(observer, layer, call)
        return call(*args, **kwargs)


def is_custom(layer: keras.Layer) -> bool:
    """Keras' own layers keep finite values and gradients finite, short of an overflow."""
    parts = [type(layer), getattr(layer, "activation", None) or keras.activations.linear]
    modules = [getattr(part, "__module__", None) or "" for part in parts]
    is_from_keras = all(module.startswith("keras.") for module in modules)
    return not is_from_keras or isinstance(layer, keras.layers.Lambda) or has_bare_ops(layer)


def is_float(value: Any) -> bool:
    """A layer's arguments and results may hold anything."""
    return isinstance(value, tf.Tensor) and value.dtype.is_floating


def is_float_batch(value: Any) -> bool:
    return is_float(value) and bool(value.shape.rank)


def _just_call(layer: keras.Layer, call: Method, /, *args: Any, **kwargs: Any) -> Any:
    return call(*args, **kwargs)
