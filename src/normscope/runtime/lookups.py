"""The vocabularies of a model's lookup layers, which checkpoints keep beside the weights.

The code that makes a model may read them from a file that has changed since, or from a set. So a
layer gets the run's vocabulary as soon as it gets any, before the code sizes other layers by it.
"""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from traceback import walk_tb
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from normscope.config.schema import Config
from normscope.data.strings import holds_strings, packed
from normscope.errors import UserError, some_of
from normscope.interface import Array, Arrays
from normscope.internals.lookups import (
    ADAPTED,
    LOOKUPS,
    adapted_state,
    adapting_reported_to,
    index_of,
    set_adapted_state,
)
from normscope.internals.tensorflow import ops_reported_to, owner_of
from normscope.runs.checkpoints import Checkpoint
from normscope.runtime.devices import Devices, as_tensors
from normscope.runtime.network import Network
from normscope.runtime.wiring import LOOKUP_OP

log = logging.getLogger(__name__)

_HASHING = (keras.layers.Hashing, keras.layers.HashedCrossing)
_MISFITS = (ValueError, TypeError, RuntimeError, tf.errors.OpError)


def lookup_layers(network: Network) -> dict[str, keras.Layer]:
    """By path. A Discretization counts too, since its bins are a vocabulary of ranges."""
    found = {path: layer for path, layer in network.layers.items() if isinstance(layer, ADAPTED)}
    inner = {id(index_of(layer)) for layer in found.values() if index_of(layer) is not layer}
    return {path: layer for path, layer in found.items() if id(layer) not in inner}


def lookup_arrays(network: Network) -> Arrays:
    """What `Checkpoint.lookups` reads back."""
    states = {path: adapted_state(layer) for path, layer in lookup_layers(network).items()}
    return packed({f"lookups/{p}/{k}": v for p, state in states.items() for k, v in state.items()})


class Lookup(NamedTuple):
    """One reading of a table."""

    table: Any
    keys: Array
    is_unknown: Array


def lookups_of(network: Network, batch: Arrays) -> list[Lookup]:
    """All of a forward pass, also in tables that no layer of the model holds."""
    found = []

    def note(op_type: str, inputs: Any, outputs: Any) -> None:
        if op_type == LOOKUP_OP and tf.executing_eagerly() and (table := owner_of(inputs[0])):
            keys, default, values = map(np.asarray, (*inputs[1:], outputs[0]))
            found.append(Lookup(table, keys, values == default))

    statistics = network.read_statistics()
    with ops_reported_to(note):
        network(as_tensors(batch), training=False)
    network.restore_statistics(statistics)
    return found


def unknown_shares(network: Network, batch: Arrays) -> dict[str, float]:
    """By lookup layer: the share of the tokens that it gets from `batch`, but does not know."""
    layers = {p: index_of(v) for p, v in lookup_layers(network).items() if isinstance(v, LOOKUPS)}
    lookups, shares = lookups_of(network, batch) if layers else [], {}
    for path, index in layers.items():
        mask = index.mask_token
        padding = mask.encode() if isinstance(mask, str) else mask
        own = [each for each in lookups if each.table is index.lookup_table and not index.invert]
        misses = [miss for each in own for miss in each.is_unknown[each.keys != padding]]
        if misses:
            shares[path] = float(np.mean(misses))
    return shares


def network_with_lookups(
    config: Config,
    sizes: Mapping[str, Any],
    example: Arrays,
    devices: Devices,
    checkpoint: Checkpoint | None = None,
    *,
    is_warm_start: bool = False,
) -> Network:
    """With fresh weights, but with the vocabularies that the `checkpoint` was trained with."""
    with putting_back(checkpoint) as restorer:
        network = Network(config, sizes, example, devices)
    for path, layer in lookup_layers(network).items():  # It may be made on import, or share a name.
        restorer.put_back(layer, path)
    if checkpoint and restorer.resized and not is_warm_start:
        for name, weight in checkpoint.weights(ema=False).items():
            if name in network.weights and weight.shape != tuple(network.weights[name].shape):
                raise restorer.misfit(f"its {name} has another shape")
    if restorer.replaced and not is_warm_start:
        log.warning(
            "The model's code gives %s another vocabulary than in %s, so that one is put back.",
            *(some_of(restorer.replaced), checkpoint and checkpoint.path),
        )
    if config.hardware.xla and (parts := beyond_xla(network)):
        raise UserError(
            f"hardware.xla is true, but XLA can compile no strings and no lookups, as in "
            f"{some_of(parts)}. Set hardware.xla=false."
        )
    return network


def beyond_xla(network: Network) -> list[str]:
    """Entries of the batch, outputs and layers."""
    parts = [key for key, values in network.example.items() if holds_strings(values)]
    parts += [key for key, end in network.ends.items() if end.tensor.dtype == tf.string]
    parts += [path for path, layer in network.layers.items() if isinstance(layer, _HASHING)]
    return parts + [p for p, layer in lookup_layers(network).items() if isinstance(layer, LOOKUPS)]


class Restorer:
    """Gives lookup layers the vocabularies of a checkpoint, and notes which that changed."""

    def __init__(self, checkpoint: Checkpoint | None) -> None:
        self._checkpoint, self._stored = checkpoint, checkpoint.lookups() if checkpoint else {}
        self.seen: dict[int, keras.Layer] = {}
        self.replaced: dict[str, None] = {}
        self.resized: list[str] = []

    def note(self, layer: keras.Layer) -> None:
        """While the model is being made, a layer has a name, but no path yet."""
        self.seen[id(layer)] = layer
        paths = [path for path in self._stored if path.rpartition("/")[2] == layer.name]
        if len(paths) == 1 and adapted_state(layer):
            self.put_back(layer, paths[0])

    def put_back(self, layer: keras.Layer, path: str) -> None:
        own, stored = adapted_state(layer), self._stored.get(path, {})
        if _types_of(own) != _types_of(stored):
            return  # It is a new layer, or of another kind now, which the check batch will show.
        if stored:  # Even if it is the same, or else an export would copy the table's file.
            set_adapted_state(layer, stored)
        if all(np.array_equal(own[key], stored[key]) for key in own):
            return
        self.replaced[path] = None
        count, earlier = (len(s.get("tokens", s.get("bin_boundaries", ()))) for s in (own, stored))
        if count != earlier:
            self.resized.append(f"{path} ({count:,} entries, in place of {earlier:,})")

    def misfit(self, how: str) -> UserError:
        assert self._checkpoint is not None
        return UserError(
            f"The model's code now makes another vocabulary for {some_of(self.resized)}, and with "
            f"that of {self._checkpoint.path}, {how}. Put the earlier vocabulary back, or size the "
            "model by the layer's vocabulary_size(), and make that layer along with the model."
        )


@contextmanager
def putting_back(checkpoint: Checkpoint | None) -> Iterator[Restorer]:
    """Around the making of a model. Also words the errors that come from its vocabularies."""
    restorer = Restorer(checkpoint)
    try:
        with adapting_reported_to(restorer.note):
            yield restorer
    except (UserError, *_MISFITS) as error:
        cause = error.__cause__ if isinstance(error, UserError) else error
        if not isinstance(cause, _MISFITS):
            raise
        said = f"{type(cause).__name__}: {str(cause).strip().partition(chr(10))[0][:200]}"
        callers = [frame.f_locals.get("self") for frame, _ in walk_tb(cause.__traceback__)]
        running = [layer for layer in callers if isinstance(layer, ADAPTED) and layer.built]
        layers = running[:1] or restorer.seen.values()
        if unadapted := [layer.name for layer in layers if not adapted_state(layer)]:
            raise UserError(
                f"The model has no vocabulary in {some_of(unadapted)}. Where you make the model, "
                "call adapt() on the training examples, or pass vocabulary=[...]."
                + ("" if running else f" As it is, making it fails with {said}")
            ) from error
        if restorer.resized:
            raise restorer.misfit(f"it fails ({said})") from error
        raise


def _types_of(state: Arrays) -> dict[str, str]:
    return {key: values.dtype.kind for key, values in state.items()}
