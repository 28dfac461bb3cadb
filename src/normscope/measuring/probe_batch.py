"""The probe batch: fixed examples on which activations are compared from step to step.

Its passes run in Keras' stateless scope, so they change no statistic, seed or other variable.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from normscope.blas import in_threads
from normscope.config.schema import CollectionsConfig
from normscope.errors import UserError, some_of, warn_once
from normscope.interface import Array, Arrays, Tensor, Tensors
from normscope.internals.tensorflow import changes_state
from normscope.measuring.excerpts import spread_rows
from normscope.measuring.measurer import Measurer
from normscope.measuring.naming import named_layers
from normscope.measuring.recorder import Collected
from normscope.measuring.spectra import effective_rank
from normscope.measuring.taps import Method
from normscope.runs import tags

PROBING = "Measuring the probe batch"
MOST_EXAMPLES = 256  # Of a training batch that serves as the probe batch.

_MOST_VALUES, _MOST_VALUES_OF_ALL = 2**20, 2**23  # Of one activation, and of the whole model.
_FEWEST_ROWS = 32
_ROUNDING = {tf.float16: 2.0**-10, tf.bfloat16: 2.0**-7}  # Relative.
_FULL_PRECISION_ROUNDING = 5e-7

Pass = Callable[[Tensors, bool], object]
"""Calls the model, or a part of it, on the inputs. The flag is `training`."""


class Subject(NamedTuple):
    """The measurer of a model, and how to run that model."""

    measurer: Measurer
    passes: Sequence[Pass]
    seed_states: Sequence[keras.Variable]
    is_eager: bool
    # Those weights for which `ProbeBatch.begin` may be given earlier values.
    weights: Mapping[str, keras.Variable] = {}
    renamed: Callable[[str], str] = str  # From an activation's present name to that in the run.


def needs_probe_batch(config: CollectionsConfig) -> bool:
    return tags.CHANGES in config.names or tags.SPECTRA in config.names


class ProbeBatch:
    """The model runs as in evaluation, but batch norm takes the batch's statistics, as in training.

    The moving statistics lag behind the weights, and would show as a change of their own.
    """

    def __init__(self, subject: Subject, inputs: Arrays) -> None:
        self.inputs = inputs
        self.first: Arrays = {}  # Rows of each activation at step 0.
        self._subject, self._measurer = subject, subject.measurer
        self._tensors = {key: tf.convert_to_tensor(value) for key, value in inputs.items()}
        self._normalizing = self._batch_norms_in_training()
        self._keys: dict[str, str] = {}  # By name, the first name of the same tensor.
        self._rounding: dict[str, float] = {}  # By those.
        self._run: Callable[..., Any] = self._rows
        if not subject.is_eager:
            self._run = _traced(self._rows, self._tensors, self._weights())
            if changes_state(self._run.graph):
                raise UserError(
                    "The model calls Python or changes a tf.Variable outside training, so a "
                    "further pass could change the run. It gets no `changes` or `effective_rank`."
                )

    def begin(self, weights: Tensors | None = None) -> None:
        """Takes the activations of step 0, with these `weights` or else with the present ones."""
        if tags.CHANGES in self._measurer.names:
            found = self._run(self._tensors, weights or self._weights())
            self.first = {self._subject.renamed(key): np.array(found[key][0]) for key in found}

    def measure(self) -> dict[str, float]:
        found = self._run(self._tensors, self._weights())
        count = sum(parts[0].shape.num_elements() for parts in found.values())
        numbers = in_threads(lambda k: self._change_and_rank(k, *found[k]), list(found), count)
        by_key, scalars, unknown = dict(zip(found, numbers, strict=True)), {}, []
        for name, key in self._keys.items():
            change, rank = by_key[key]
            if self._logs(tags.CHANGES, tags.CHANGES, name):
                if change is not None:
                    scalars[f"{tags.CHANGES}/{name}"] = change
                elif self._subject.renamed(key) not in self.first:
                    unknown.append(name)
            if rank is not None and self._logs(tags.SPECTRA, tags.EFFECTIVE_RANK, name):
                scalars[f"{tags.EFFECTIVE_RANK}/{name}"] = rank
        if unknown:
            warn_once(
                f"The run has not kept {some_of(unknown, 3)} as of step 0, so `changes` leaves "
                "that out. The collection must be on from the start of a run."
            )
        return scalars

    def _change_and_rank(
        self, key: str, tensor: Tensor, mask: Tensor | None = None
    ) -> tuple[float | None, float | None]:
        rows, counted = np.asarray(tensor), slice(None) if mask is None else np.asarray(mask)
        real, first = rows[counted], self.first.get(self._subject.renamed(key))
        change = rank = None
        if real.size and first is not None and first.shape == rows.shape:
            change = _rms(real - first[counted])
        if tags.SPECTRA in self._measurer.names and min(real.shape) > 1:
            rank = effective_rank(real, self._rounding[key])
        return change, rank

    def _logs(self, collection: str, tag: str, name: str) -> bool:
        return collection in self._measurer.names and self._measurer.keeps(f"{tag}/{name}")

    def _weights(self) -> Tensors:
        return {name: tf.convert_to_tensor(w.value) for name, w in self._subject.weights.items()}

    def _rows(self, inputs: Tensors, weights: Tensors) -> dict[str, list[Tensor]]:
        """By key: float32 [rows, channels] and, if there is padding, which rows count."""
        activations: dict[str, Collected] = {}
        for call in self._subject.passes:
            with (
                self._leaving_no_trace(weights),
                self._measurer.activations() as found,
                self._measurer.model.taps.observed_by(self._with_batch_statistics),
            ):
                call(inputs, False)
            activations = activations | found() | activations  # The first of a name counts.
        # All activations count here, so that the filters change no value.
        most = min(_MOST_VALUES, _MOST_VALUES_OF_ALL // max(len(activations), 1))
        rows: dict[str, list[Tensor]] = {}
        keys: dict[tuple[int, int], str] = {}
        for name, entry in activations.items():
            tensor, mask = entry.tensor, entry.mask
            key = keys.setdefault((id(tensor), id(mask)), name)
            is_logged = self._logs(tags.CHANGES, tags.CHANGES, name)
            if is_logged or self._logs(tags.SPECTRA, tags.EFFECTIVE_RANK, name):
                self._keys[name] = key
                self._rounding[key] = _ROUNDING.get(tensor.dtype, _FULL_PRECISION_ROUNDING)
                rows[key] = rows.get(key) or _some_rows(tensor, mask, most)
        return rows

    def _batch_norms_in_training(self) -> set[int]:
        """By id. The others are frozen, or are called with `training=False` in training too."""
        found: set[int] = set()
        taps = self._measurer.model.taps

        def note(layer: keras.Layer, call: Method, /, *args: Any, **kwargs: Any) -> Any:
            if isinstance(layer, keras.layers.BatchNormalization) and kwargs.get("training"):
                found.add(id(layer))
            return call(*args, **kwargs)

        def train(inputs: Tensors) -> None:
            for call in self._subject.passes:
                with self._leaving_no_trace({}), taps.observed_by(note):
                    call(inputs, True)

        layers = named_layers(taps.model, numbering=True).values()
        if any(isinstance(each, keras.layers.BatchNormalization) for each in layers):
            train(self._tensors) if self._subject.is_eager else _traced(train, self._tensors)
        return found

    def _with_batch_statistics(
        self, layer: keras.Layer, call: Method, /, *args: Any, **kwargs: Any
    ) -> Any:
        return call(
            *args, **(kwargs | {"training": True} if id(layer) in self._normalizing else kwargs)
        )

    def _leaving_no_trace(self, weights: Tensors) -> AbstractContextManager[Any]:
        """A layer that draws noise in evaluation too draws the same in every pass."""
        values = [(self._subject.weights[name], value) for name, value in weights.items()]
        values += [
            (state, tf.zeros(state.shape, state.dtype)) for state in self._subject.seed_states
        ]
        scope: AbstractContextManager[Any] = keras.StatelessScope(
            values, initialize_variables=False
        )
        return scope


def _traced(function: Callable[..., Any], *arguments: Any) -> Any:
    return tf.function(function, autograph=False).get_concrete_function(*arguments)


def _some_rows(tensor: Tensor, mask: Tensor | None, most_values: int) -> list[Tensor]:
    """A row is one position of one example. A vector holds one number for each example."""
    channels = tf.shape(tensor)[-1] if tensor.shape.rank > 1 else 1
    rows = tf.reshape(tensor, [-1, channels])
    count = tf.shape(rows)[0]
    parts = [tf.cast(rows, tf.float32)]
    if mask is not None:
        parts.append(tf.broadcast_to(tf.reshape(mask, [-1]), [count]))
    if (tensor.shape.num_elements() or math.inf) <= most_values:
        return parts
    chosen = spread_rows(count, tf.maximum(most_values // channels, _FEWEST_ROWS))
    return [tf.gather(part, chosen) for part in parts]


def _rms(values: Array) -> float:
    flat = values.astype(np.float64).ravel()  # The squares could overflow in float32.
    return math.sqrt(flat @ flat / flat.size)
