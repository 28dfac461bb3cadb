"""The norm of every layer's output, for a model that does not mark its tensors itself."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from normscope.interface import Tensor
from normscope.internals.keras import is_shape_inference
from normscope.internals.tensorflow import current_graph
from normscope.measuring.layer_signals import LayerSignals
from normscope.measuring.taps import Method, Taps

log = logging.getLogger(__name__)


class _Source(NamedTuple):
    collection: str
    owner: int | str  # A layer's id, or the name of a mark.


class _Seen(NamedTuple):
    source: _Source
    call: int
    place: tuple[str, ...]  # Within a structure of outputs.
    tensor: Tensor
    mask: Tensor | None


class LayerNorms(LayerSignals):
    """Collects each layer's output as `norms/<path>`, beside whatever `collect` marks.

    What comes twice gets `/call_<n>`, so the names are given only by `finish`. With
    `model_ends`, the model's own input and output are collected too.
    """

    def __init__(
        self,
        taps: Taps,
        collections: Iterable[str],
        keep: Callable[[str], bool] = lambda tag: True,
        keep_layer: Callable[[str], bool] | None = None,
        *,
        model_ends: bool = False,
    ) -> None:
        super().__init__(taps, collections, keep, keep_layer)
        self._model_ends = model_ends
        self._seen: list[_Seen] = []
        self._calls: Counter[_Source] = Counter()

    def add(self, collection: str, name: str, tensor: Tensor, mask: Tensor | None) -> None:
        if collection not in self.found or is_shape_inference(current_graph()):
            return
        if self.is_in_own_graph():
            self._note(_Source(collection, name), [((), tensor)], mask)
        else:
            _warn_of_loop(f"{collection}/{name}")

    def around_call(self, layer: keras.Layer, call: Method, args: Any, kwargs: Any) -> Any:
        is_model = layer is self.taps.model
        is_logged = self._model_ends if is_model else not _is_cell(layer)
        if not is_logged:
            return super().around_call(layer, call, args, kwargs)
        if is_model and args:
            self._note(_Source("norms", "input"), _floats_in(args[0]))
        outputs = super().around_call(layer, call, args, kwargs)
        self._note(_Source("norms", "output" if is_model else id(layer)), _floats_in(outputs))
        return outputs

    def finish(self) -> None:
        super().finish()
        names = self._names()
        for source, call, place, tensor, mask in self._seen:
            numbered = [f"call_{call}"] if self._calls[source] > 1 else []
            name = "/".join([names[source], *numbered, *place])
            is_new = name not in self.found[source.collection]
            if is_new and self._keep(f"{source.collection}/{name}"):
                self._enter(source.collection, name, tensor, mask)

    def _note(self, source: _Source, leaves: list[Any], mask: Tensor | None = None) -> None:
        for place, tensor in leaves:
            self._seen.append(_Seen(source, self._calls[source], place, tensor, mask))
        self._calls[source] += 1

    def _names(self) -> dict[_Source, str]:
        """A layer keeps its path. A mark, or an end of the model, of the same name is numbered."""
        paths = self.taps.paths()
        names = {s: paths.get(s.owner, "removed") for s in self._calls if isinstance(s.owner, int)}
        taken = set(names.values())
        for source in self._calls.keys() - names.keys():
            name, number = str(source.owner), 0
            while source.collection == "norms" and name in taken:
                number += 1
                name = f"{source.owner}_{number}"
            names[source] = name
        return names


def _floats_in(structure: Any) -> list[tuple[tuple[str, ...], Tensor]]:
    return [
        (tuple(map(str, place)), leaf)
        for place, leaf in keras.tree.flatten_with_path(structure)
        if isinstance(leaf, tf.Tensor) and leaf.dtype.is_floating
    ]


def _is_cell(layer: keras.Layer) -> bool:
    """Its output would get a name for each time step."""
    return hasattr(layer, "state_size") and not isinstance(layer, keras.layers.RNN)


@cache
def _warn_of_loop(tag: str) -> None:
    log.warning("%s is collected inside a graph loop, so it is not logged.", tag)
