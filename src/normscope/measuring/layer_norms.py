"""The norm of every layer's output, for a model that does not mark its tensors itself."""

from collections import Counter
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from normscope.errors import warn_once
from normscope.interface import Tensor
from normscope.internals.keras import is_shape_inference, mask_of, set_masks_now
from normscope.internals.tensorflow import current_graph
from normscope.measuring.recorder import Recorder
from normscope.measuring.softmax import made_again
from normscope.measuring.taps import Method, Taps, is_float


class _Source(NamedTuple):
    collection: str
    owner: int | str  # A layer's id, or the name of a mark.


class _Seen(NamedTuple):
    source: _Source
    call: int
    place: tuple[str, ...]  # Within a structure of outputs.
    tensor: Tensor
    mask: Tensor | None


class LayerNorms:
    """Notes each layer's output as `norms/<path>`, beside whatever `collect` marks.

    What comes twice gets `/call_<n>`, so the names are known only after the pass. With
    `model_ends`, the model's own input and output are noted too.
    """

    def __init__(self, taps: Taps, *, model_ends: bool) -> None:
        self._taps, self._model_ends, self._graph = taps, model_ends, current_graph()
        self._seen: list[_Seen] = []
        self._calls: Counter[_Source] = Counter()
        self._depth = 0  # The number of calls that are under way.

    def note_mark(self, collection: str, name: str, tensor: Tensor, mask: Tensor | None) -> None:
        if is_shape_inference(current_graph()):
            return
        if current_graph() is self._graph:
            self._note(_Source(collection, name), [((), tensor)], mask)
        else:
            warn_once(f"{collection}/{name} is collected inside a graph loop, so it is not logged.")

    def observe(self, layer: keras.Layer, call: Method, /, *args: Any, **kwargs: Any) -> Any:
        is_model = layer is self._taps.model
        is_logged = self._model_ends if is_model else not _is_cell(layer)
        if is_logged and is_model and args:
            self._note(_Source("norms", "input"), _floats_in(args[0]))
        # The pass ends with its outermost call, which may be that of a part, such as an embedding.
        ends_pass, self._depth = not (self._depth or is_model), self._depth + 1
        mask = kwargs.get("mask")
        if ends_pass and args and mask is None:
            mask = keras.tree.map_structure(mask_of, args[0])
        outputs = call(*args, **kwargs)
        self._depth -= 1
        if ends_pass and args:
            set_masks_now(layer, args[0], outputs, mask)
        if is_logged:
            source = _Source("norms", "output" if is_model else id(layer))
            self._note(source, _floats_in(outputs), _mask_of_sequence(layer, kwargs.get("mask")))
        return outputs

    def add_to(self, recorder: Recorder) -> None:
        names, tensors = self._names(), {id(seen.tensor): seen.tensor for seen in self._seen}
        tensors = {key: made_again(tensor) for key, tensor in tensors.items()}
        for source, call, place, tensor, mask in self._seen:
            numbered = [f"call_{call}"] if self._calls[source] > 1 else []
            name = "/".join([names[source], *numbered, *place])
            if (source.collection, name) not in recorder.entries:
                recorder.add(source.collection, name, tensors[id(tensor)], mask)

    def _note(self, source: _Source, leaves: list[Any], mask: Tensor | None = None) -> None:
        for place, tensor in leaves:
            # The states that an RNN returns after its sequence have no time axis.
            is_state = place and tensor.shape.rank != leaves[0][1].shape.rank
            own = None if is_state else mask
            self._seen.append(_Seen(source, self._calls[source], place, tensor, own))
        self._calls[source] += 1

    def _names(self) -> dict[_Source, str]:
        """A layer keeps its path. A mark, or an end of the model, of the same name is numbered."""
        paths = self._taps.paths()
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
        if is_float(leaf)
    ]


def _mask_of_sequence(layer: keras.Layer, given: Any) -> Tensor | None:
    """Keras' RNNs obey a mask, but do not hand it on with the sequence that they return."""
    is_recurrent = isinstance(layer, keras.layers.RNN | keras.layers.Bidirectional)
    if not (is_recurrent and layer.return_sequences and isinstance(given, tf.Tensor)):
        return None
    return given[:, ::-1] if getattr(layer, "go_backwards", False) else given


def _is_cell(layer: keras.Layer) -> bool:
    """Its output would get a name for each time step."""
    return hasattr(layer, "state_size") and not isinstance(layer, keras.layers.RNN)
