"""The one way of looking into a model whose code has no `collect`: a tap on each layer's `call`.

The taps show every call to the open `LayerRecorder`. One kind of recorder takes the norm of each
output, for `train` and `watch`; another looks for non-finite values, to locate a fault.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any, Self

import keras

from normscope.internals.keras import sublayers
from normscope.measuring.naming import named_layers
from normscope.measuring.recorder import Recorder

Method = Callable[..., Any]
Around = Callable[[Method, tuple[Any, ...], dict[str, Any]], Any]
"""Gets a method and its arguments, and returns what the method should."""

_OPEN: ContextVar[tuple["LayerRecorder", ...]] = ContextVar("layer_recorders", default=())


@contextmanager
def wrapped(owner: object, name: str, around: Around) -> Iterator[None]:
    """Routes one object's method through `around`. Keras' attribute tracking is bypassed."""
    earlier, method = vars(owner).get(name), getattr(owner, name)
    vars(owner)[name] = wraps(method)(lambda *args, **kwargs: around(method, args, kwargs))
    try:
        yield
    finally:
        vars(owner).pop(name, None)
        if earlier is not None:
            vars(owner)[name] = earlier


class Taps:
    """Taps the model and all layers below it, until `close` leaves them as they were.

    When a layer is called while no recorder is open, `new_pass` may open one for that call. It gets
    the layer, its arguments, and whether the call asks for training.
    """

    def __init__(
        self,
        model: keras.Layer,
        new_pass: Callable[[keras.Layer, Any, bool], AbstractContextManager[Any]] | None = None,
    ) -> None:
        self.model, self._new_pass = model, new_pass
        self._stack = ExitStack()
        self._tapped: set[int] = set()
        self._call_ranks: dict[int, int] = {}  # By layer id, in the order of first calls.
        self._paths: dict[int, str] = {}
        self._tap([model, *named_layers(model, numbering=True).values()])

    def close(self) -> None:
        self._stack.close()

    def paths(self) -> Mapping[int, str]:
        """Each layer's path, by its id. The model's own is ""."""
        if not self._paths:
            layers = named_layers(self.model, numbering=True)
            self._paths = {id(self.model): ""} | {id(layer): p for p, layer in layers.items()}
        return self._paths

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
                self._stack.enter_context(wrapped(layer, "call", partial(self._around, layer)))
                self._paths = {}

    def _around(self, layer: keras.Layer, call: Method, args: Any, kwargs: Any) -> Any:
        self._tap(sublayers(layer))  # Its `build` may only just have made them.
        self._call_ranks.setdefault(id(layer), len(self._call_ranks))
        recorder = next((r for r in _OPEN.get() if r.taps is self), None)
        if recorder is None and self._new_pass:
            with self._new_pass(layer, args, bool(kwargs.get("training"))):
                return self._around(layer, call, args, kwargs)
        # No tensor can leave a graph loop. Only the output of the layer that holds it is seen.
        if recorder is None or not recorder.is_in_own_graph():
            return call(*args, **kwargs)
        return recorder.around_call(layer, call, args, kwargs)


class LayerRecorder(Recorder):
    """A recorder that sees each layer's call as well as what `collect` marks."""

    def __init__(
        self,
        taps: Taps,
        collections: Iterable[str] = (),
        keep: Callable[[str], bool] = lambda tag: True,
    ) -> None:
        super().__init__(collections, keep)
        self.taps = taps

    def __enter__(self) -> Self:
        self._open_token = _OPEN.set((*_OPEN.get(), self))
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        _OPEN.reset(self._open_token)

    def around_call(self, layer: keras.Layer, call: Method, args: Any, kwargs: Any) -> Any:
        return call(*args, **kwargs)
