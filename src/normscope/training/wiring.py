"""Finding the axes of a model's variables that a vocabulary indexes, for any Keras model.

Sizes alone cannot tell: a table may have three columns, three classes and three hidden units. So
one pass shows which layers read the batch directly, and which are the last before each output.
"""

from collections import defaultdict
from contextlib import closing
from typing import Any

import keras
import tensorflow as tf

from normscope.interface import Arrays, Vocabulary
from normscope.internals.keras import sublayers
from normscope.internals.tensorflow import ops_reported_to
from normscope.layers.table import Table
from normscope.measuring.taps import Method, Taps
from normscope.runtime.devices import as_tensors
from normscope.runtime.network import Network

# Where a tensor comes from, with no matrix on the way: ("batch", key), ("embedded", key) for what
# a table made of that entry, or ("layer", path).
Sources = frozenset[tuple[str, str]]
Axes = dict[str, int | None]  # By variable. None if it depends on the vocabulary in another way.

_FORGETS_ITS_INPUT = ("Shape", "Size", "ZerosLike", "OnesLike", "ArgMax")
_TRANSPOSED = (
    keras.layers.Conv1DTranspose,
    keras.layers.Conv2DTranspose,
    keras.layers.Conv3DTranspose,
)


class Wiring:
    def __init__(self, network: Network, example: Arrays) -> None:
        self._layers = {"": network.model, **network.layers}
        self._own: dict[str, dict[str, tuple[int, ...]]] = defaultdict(dict)  # Shapes, by layer.
        for name, weight in network.weights.items():
            self._own[name.rpartition("/")[0]][name] = tuple(weight.shape)
        self._reads: dict[str, Sources] = {}  # By layer.
        self._tables: set[str] = set()
        self._known: dict[int, tuple[Any, Sources]] = {}  # Tensors are held, to keep their ids.
        self._has_own_loss = network.loss_is_a_layer
        batch = as_tensors(example)
        for key, tensor in batch.items():
            self._mark(tensor, frozenset({("batch", key)}))
        self._taps = taps = Taps(network.model)
        with closing(taps), taps.observed_by(self._observe), ops_reported_to(self._note_op):
            self._outputs = network(batch, training=False)

    def axes(self, vocabulary: Vocabulary) -> Axes:
        size, found = len(vocabulary.names), Axes()
        is_placed = bool(vocabulary.output or vocabulary.ids or vocabulary.features)
        for key, output in self._outputs.items():
            width = output.shape[-1] if len(output.shape) > 1 else 0
            if key == vocabulary.output or (not is_placed and width == size):
                for kind, path in self._sources(output):
                    if kind == "layer":  # A head may have spare units.
                        found |= self._along(path, max(width, size), is_output=True)
        if vocabulary.output and self._has_own_loss:  # Such as a learnt centre for each class.
            for path in (path for path in self._own if path.partition("/")[0] == "loss"):
                found |= {name: None for name, shape in self._own[path].items() if size in shape}
        features = {(kind, key) for kind in ("batch", "embedded") for key in vocabulary.features}
        for path, sources in self._reads.items():
            reads_ids = ("batch", vocabulary.ids) in sources
            if path in self._tables:
                # A decoder's table may be fed nothing but the model's own words.
                may_read = not is_placed or (vocabulary.ids and vocabulary.output and not sources)
                for name, shape in self._own[path].items():
                    if len(shape) == 2 and (reads_ids or (may_read and shape[0] == size)):
                        found[name] = 0 if shape[0] >= size else None
            elif sources & features:
                found |= self._along(path, size, is_output=False)
            elif reads_ids:  # As one-hot vectors, or else only for a mask.
                axes = self._along(path, size, is_output=False)
                found |= {name: axis for name, axis in axes.items() if axis is not None}
        return found

    def _along(self, path: str, size: int, *, is_output: bool) -> Axes:
        """Keras' kernels are [..., inputs, outputs], and a bias goes with the outputs."""
        shapes = self._own[path]
        axis = -1 if is_output != isinstance(self._layers[path], _TRANSPOSED) else -2
        matrices = {name: shape for name, shape in shapes.items() if len(shape) > 1}
        found: Axes = {name: len(s) + axis for name, s in matrices.items() if s[axis] == size}
        if not matrices or (found and is_output):
            found |= {name: 0 for name, shape in shapes.items() if shape == (size,)}
        return found or dict.fromkeys(shapes)

    def _observe(self, layer: keras.Layer, call: Method, /, *args: Any, **kwargs: Any) -> Any:
        path, outputs = self._taps.paths()[id(layer)], call(*args, **kwargs)
        if not self._own[path]:
            return outputs
        sources = self._sources((args, kwargs))
        self._reads[path] = self._reads.get(path, frozenset()) | sources
        mixes = any(len(shape) > 1 for shape in self._own[path].values()) and not sublayers(layer)
        takes_ids = all(isinstance(a, tf.Tensor) and a.dtype.is_integer for a in args)
        if isinstance(layer, Table | keras.layers.Embedding) or (mixes and args and takes_ids):
            self._tables.add(path)
        for tensor in tf.nest.flatten(outputs):
            kept = frozenset() if mixes else self._sources(tensor)
            if path in self._tables:
                kept = frozenset(("embedded", key) for kind, key in sources if kind == "batch")
            self._mark(tensor, kept | {("layer", path)})
        return outputs

    def _note_op(self, op_type: str, inputs: Any, outputs: Any) -> None:
        sources = self._sources(inputs)
        if sources and op_type not in _FORGETS_ITS_INPUT:
            for tensor in outputs or ():
                self._mark(tensor, sources)

    def _mark(self, tensor: Any, sources: Sources) -> None:
        """A mask carries no values on."""
        if isinstance(tensor, tf.Tensor) and tensor.dtype != tf.bool:
            self._known[id(tensor)] = (tensor, sources)

    def _sources(self, tensors: Any) -> Sources:
        known = (self._known[id(t)][1] for t in tf.nest.flatten(tensors) if id(t) in self._known)
        return frozenset().union(*known)
