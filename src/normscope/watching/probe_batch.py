"""The probe batch of `watch`: what the model, or each of its parts, got in the first step."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from normscope.data.strings import as_bytes, holds_strings
from normscope.errors import UserError, some_of
from normscope.interface import Arrays, Tensor, Tensors
from normscope.internals.keras import mask_of, set_mask
from normscope.internals.tensorflow import current_graph
from normscope.measuring.measurer import Measurer
from normscope.measuring.probe_batch import MOST_EXAMPLES, ProbeBatch, Subject
from normscope.measuring.taps import Method
from normscope.runs.directory import RunDirectory
from normscope.runs.probe_batch import read_probe_batch
from normscope.watching.accumulator import MOST_VALUES, Gate, Samples, replica


@dataclass(frozen=True)
class _Input:
    """Stands for a tensor among the arguments of a call."""

    key: str
    dtype: tf.DType
    has_examples: bool  # Along its first axis. Any other tensor is kept as one example.
    mask: "_Input | None" = None  # The one that Keras had attached to the tensor.

    def from_batch(self, inputs: Tensors) -> Tensor:
        tensor = inputs[self.key] if self.has_examples else inputs[self.key][0]
        tensor = tf.cast(tensor, self.dtype)
        if self.mask:
            set_mask(tensor, self.mask.from_batch(inputs))
        return tensor


class FirstCalls:
    """Copies the arguments of each part that the step calls, until `open` has read them."""

    def __init__(self) -> None:
        self._gate, self._samples = Gate(), Samples(MOST_VALUES)
        self._calls: dict[int, tuple[keras.Layer, Any]] = {}  # By id: a layer and its arguments.
        self._depth: dict[int, int] = {}  # Of the layer calls that are under way, by replica.
        self._given: Arrays = {}
        self._is_eager = False

    def replace_with(self, model: keras.Layer, inputs: Any) -> None:
        """The probe batch is then the whole model's call on `inputs`, from `given_inputs`."""
        arrays = keras.tree.flatten(inputs)
        self._given = {f"0/{index}": values for index, values in enumerate(arrays)}
        stand_ins = [_Input(key, tf.as_dtype(v.dtype), True) for key, v in self._given.items()]
        self._calls = {
            id(model): (
                model,
                ((keras.tree.pack_sequence_as(inputs, stand_ins),), {"training": True}),
            )
        }

    def observe(self, layer: keras.Layer, call: Method, /, *args: Any, **kwargs: Any) -> Any:
        depth = self._depth.get(replica(), 0)
        if not depth:
            self._is_eager = current_graph() is None
        if not (depth or self._given):
            self._keep(layer, (args, kwargs))
        self._depth[replica()] = depth + 1
        try:
            return call(*args, **kwargs)
        finally:
            self._depth[replica()] = depth

    def open(
        self,
        measurer: Measurer,
        weights: dict[str, keras.Variable],
        earlier: RunDirectory | None,
        renamed: Callable[[str], str],
    ) -> ProbeBatch:
        """After a step. A run that is continued has its `earlier` probe batch."""
        self._gate.set(False)
        inputs, first = read_probe_batch(earlier) if earlier else ({}, {})
        model = measurer.model.taps.model
        known = {id(weight) for weight in model.weights}
        seed_states = [variable for variable in model.variables if id(variable) not in known]
        passes = [partial(_replay, *call) for call in self._calls.values()]
        subject = Subject(measurer, passes, seed_states, self._is_eager, weights, renamed)
        probe = ProbeBatch(subject, inputs or self._given or self._inputs())
        probe.first = first
        return probe

    def _keep(self, layer: keras.Layer, arguments: Any) -> None:
        leaves = keras.tree.flatten(arguments)
        sizes = [leaf.shape[0] for leaf in leaves if isinstance(leaf, tf.Tensor) and leaf.shape]
        self._calls.setdefault(id(layer), (layer, None))
        kept: Tensors = {}

        def stand_in(leaf: Any) -> Any:
            if not isinstance(leaf, tf.Tensor):
                return leaf
            key = f"{list(self._calls).index(id(layer))}/{len(kept)}"
            has_examples = bool(leaf.shape.rank) and leaf.shape[0] == sizes[0]
            kept[key] = leaf if has_examples else leaf[None]
            return _Input(key, leaf.dtype, has_examples, stand_in(mask_of(leaf)))

        def copy() -> None:
            for key, tensor in kept.items():
                self._samples.keep(f"{key}@{replica()}", tensor, _carrier(tensor.dtype))

        self._calls[id(layer)] = layer, keras.tree.map_structure(stand_in, arguments)
        self._gate.if_open(copy)

    def _inputs(self) -> Arrays:
        samples, inputs = self._samples.drain(), {}
        for _, arguments in self._calls.values():
            leaves = keras.tree.flatten(arguments)
            stand_ins = [leaf for leaf in leaves if isinstance(leaf, _Input)]
            stand_ins += [each.mask for each in stand_ins if each.mask]
            shards = {
                each.key: [v for name, v in samples.items() if name.startswith(f"{each.key}@")]
                for each in stand_ins
            }
            if not all(shards.values()) or any(map(tf.is_tensor, leaves)):
                raise UserError("The model's inputs are ragged, sparse or too large to keep.")
            batches = [shards[each.key] for each in stand_ins if each.has_examples]
            count = min((len(shard) for batch in batches for shard in batch), default=0)
            for each in stand_ins:
                own = shards[each.key]
                joined = (
                    np.concatenate([shard[:count] for shard in own])
                    if each.has_examples
                    else own[0]
                )
                inputs[each.key] = joined[:MOST_EXAMPLES]
        return inputs


def given_inputs(probe: Any, model: keras.Layer | None) -> Any:
    """`watch`'s argument, with a NumPy array for each input."""
    inputs = keras.tree.map_structure(np.array, probe)
    shapes = [values.shape for values in keras.tree.flatten(inputs)]
    if len({shape[:1] for shape in shapes}) != 1 or shapes[0][:1] < (2,):
        raise UserError(
            f"probe has the shapes {some_of(map(str, shapes), 3)}, but should be the "
            "model's inputs for two or more examples: an array, or a list or dict of arrays."
        )
    symbolic = keras.tree.flatten(getattr(model, "inputs", None))
    declared = [each.shape for each in symbolic if isinstance(each, keras.KerasTensor)]
    # Keras matches a dict by its keys, and lets an optional input be missing.
    if declared and not isinstance(inputs, Mapping) and not _fit(shapes, declared):
        raise UserError(
            f"probe has the shapes {some_of(map(str, shapes), 3)}, but the model takes "
            f"{some_of(map(str, declared), 3)}. Give its inputs only, without targets."
        )
    return keras.tree.map_structure(lambda v: as_bytes(v) if holds_strings(v) else v, inputs)


def _fit(shapes: Sequence[Any], declared: Sequence[Any]) -> bool:
    """Another rank is left to Keras, which adds or drops a last axis of 1."""
    return len(shapes) <= len(declared) and all(
        len(shape) != len(wanted) or tf.TensorShape(wanted[1:]).is_compatible_with(shape[1:])
        for shape, wanted in zip(shapes, declared, strict=False)
    )


def _replay(layer: keras.Layer, arguments: Any, inputs: Tensors, training: bool) -> None:
    args, kwargs = keras.tree.map_structure(
        lambda leaf: leaf.from_batch(inputs) if isinstance(leaf, _Input) else leaf, arguments
    )
    layer(*args, **(kwargs if training else kwargs | {"training": False}))


def _carrier(dtype: tf.DType) -> tf.DType:
    """A type for a variable on any device, which holds the values exactly."""
    if dtype in (tf.string, tf.float64):
        return dtype
    return tf.float32 if dtype.is_floating else tf.int64
