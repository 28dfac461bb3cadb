"""For warm starts: which vocabularies differ from the source run's, and which axes they index."""

import logging
import zlib
from collections.abc import Mapping
from itertools import permutations
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np

from normscope.config.components import locate, spec_of
from normscope.config.fields import flatten
from normscope.config.schema import Config
from normscope.data.strings import as_texts, holds_strings
from normscope.errors import some_of
from normscope.interface import Array, Arrays, DataSource, Vocabulary
from normscope.internals.lookups import adapted_state, index_of, set_adapted_state
from normscope.runs.checkpoints import Checkpoint
from normscope.runs.directory import RunDirectory
from normscope.runtime.lookups import lookup_layers
from normscope.runtime.network import Network
from normscope.runtime.wiring import Entry, ids_from

log = logging.getLogger(__name__)

_TRANSPOSED = (
    keras.layers.Conv1DTranspose,
    keras.layers.Conv2DTranspose,
    keras.layers.Conv3DTranspose,
)


class Change(NamedTuple):
    """A vocabulary that the source run had in another form."""

    what: str
    names: list[str]
    earlier: list[str]
    axes: dict[str, int | None]  # By variable. None if it depends on the names in another way.

    def places(self) -> tuple[list[int], list[int]]:
        """Of the names that both have: here, and in the source run."""
        there = {name: place for place, name in enumerate(self.earlier)}
        shared = {place: there[name] for place, name in enumerate(self.names) if name in there}
        return list(shared), list(shared.values())

    def note(self, loaded: list[str]) -> str:
        """What became of the variables that it indexes."""
        known, matched = set(self.earlier), [name for name in loaded if name in self.axes]
        if not matched:
            return f"The {self.what} differ from the source's. Left fresh: {some_of(self.axes)}."
        new, count = [name for name in self.names if name not in known], len(self.names)
        return (
            f"Of {count:,} {self.what}, {count - len(new):,} are matched by name in "
            f"{some_of(matched, 4)}." + (f" Left fresh: {some_of(new)}." if new else "")
        )


def changed_vocabularies(
    network: Network, data: DataSource, source: RunDirectory | None, checkpoint: Checkpoint
) -> list[Change]:
    """This run's code reads the assets of both, so nothing that the source names is imported."""
    config = network.config
    own = _vocabularies(config, config.data, data.sizes(), data.assets())
    described = source.data() if source else None
    if source and described and described["assets"]:
        options = source.config()["data"]
        earlier = _vocabularies(config, options, described["sizes"], described["assets"])
    elif any(name.startswith("vocabularies/") for name in checkpoint.arrays):
        earlier = {
            what: vocabulary
            for what, vocabulary in own.items()
            if checkpoint.arrays.get(f"vocabularies/{what}") == _checksum(vocabulary)
        }
    else:
        if own:
            log.warning(
                "%s does not say what its %s were, so they are taken to be this data's.",
                *(checkpoint.path, some_of(own)),
            )
        return []
    changes = []
    for what, vocabulary in own.items():
        names, before = list(vocabulary.names), list(earlier.get(what, Vocabulary([])).names)
        if names != before and (axes := indexed_axes(network, vocabulary)):
            changes.append(Change(what, names, before, axes))
    return changes


def indexed_axes(network: Network, vocabulary: Vocabulary) -> dict[str, int | None]:
    """Sizes alone cannot tell: a table may have three columns, three classes and three units."""
    wiring, size = network.wiring, len(vocabulary.names)
    is_placed = bool(vocabulary.output or vocabulary.ids or vocabulary.features)
    found: dict[str, int | None] = {}
    for key, shape in wiring.output_shapes.items():
        width = shape[-1] if len(shape) > 1 else 0  # A head may have spare units.
        if key == vocabulary.output or (not is_placed and width == size):
            for name in wiring.last[key]:
                found[name] = _axis(network, name, max(width, size), is_output=True)
    features = {Entry(key, embedded) for key in vocabulary.features for embedded in (False, True)}
    for name, weight in network.weights.items():
        shape, entries = tuple(weight.shape), wiring.reads[name]
        reads_ids = Entry(vocabulary.ids or "") in entries
        if name in wiring.tables:
            # A decoder's table may be fed nothing but the model's own words.
            may_read = not is_placed or (vocabulary.ids and vocabulary.output and not entries)
            if reads_ids or (may_read and shape[0] == size):
                found[name] = 0 if shape[0] >= size else None
        elif entries & features:
            found[name] = _axis(network, name, size, is_output=False)
        elif reads_ids and (axis := _axis(network, name, size, is_output=False)) is not None:
            found[name] = axis  # The ids have become one-hot vectors, and not merely a mask.
        is_of_the_loss = network.loss_is_a_layer and name.startswith("loss/")
        if is_of_the_loss and vocabulary.output and size in shape:
            found[name] = None  # Such as a centre for each class.
    return {name: found[name] for name in network.weights if name in found}


def changed_lookups(network: Network, stored: dict[str, Arrays], origin: Path) -> list[Change]:
    """The same for the model's lookup layers. `stored` has the source's, by this model's paths.

    Bins have no names to match, so a Discretization takes the source's boundaries instead.
    """
    layers = {path: layer for path, layer in lookup_layers(network).items() if adapted_state(layer)}
    if layers and not stored:
        log.warning(
            "%s does not say what the vocabularies of %s were, so they are taken to be the same.",
            *(origin, some_of(layers)),
        )
        return []
    new, gone = layers.keys() - stored.keys(), stored.keys() - layers.keys()
    if len(new) == len(gone) == 1:  # It has only been renamed.
        stored = stored | {new.pop(): stored[gone.pop()]}
    changes: list[Change] = []
    for path, layer in layers.items():
        own, earlier = adapted_state(layer), stored.get(path, {})
        if "bin_boundaries" in own:
            if len(earlier.get("bin_boundaries", ())) == len(own["bin_boundaries"]):
                set_adapted_state(layer, earlier)
            continue
        names, before = _token_names(own), _token_names(earlier)
        if names != before and (axes := _lookup_axes(network, layer, len(names))):
            changes.append(Change(f"tokens of {path}", names, before, axes))
    for one, other in permutations(changes, 2):  # Such as a table for the crossing of two.
        if (one.names, one.earlier) != (other.names, other.earlier):
            one.axes.update({n: None for n, axis in one.axes.items() if other.axes.get(n) == axis})
    return changes


def vocabulary_checksums(config: Config, data: DataSource) -> Arrays:
    """For a checkpoint, which may be taken out of its run and so lose the names themselves."""
    own = _vocabularies(config, config.data, data.sizes(), data.assets())
    return {f"vocabularies/{what}": _checksum(vocabulary) for what, vocabulary in own.items()}


def vocabulary_module(config: Config) -> Any:
    name = spec_of(config.data).vocabularies
    return locate("data.spec.vocabularies", name) if name else None


def _token_names(state: Arrays) -> list[str]:
    """By id. The first few ids stand for padding and for unknown tokens."""
    if "tokens" not in state:
        return []
    tokens = as_texts(state["tokens"]) if holds_strings(state["tokens"]) else state["tokens"]
    return [*(f"(reserved id {n})" for n in range(state["first_id"])), *map(str, tokens)]


def _lookup_axes(network: Network, layer: keras.Layer, size: int) -> dict[str, int | None]:
    """Of the variables that read its ids, or that make an output with a unit for each id."""
    wiring, index = network.wiring, index_of(layer)
    ids = ids_from(index.lookup_table.resource_handle)
    width = index.max_tokens if index.pad_to_max_tokens else size
    found: dict[str, int | None] = {}
    for name, weight in network.weights.items():
        if ids in wiring.reads[name] and name in wiring.tables:
            found[name] = 0 if weight.shape[0] >= size else None
        elif ids in wiring.reads[name]:
            found[name] = _axis(network, name, width, is_output=False)
    # An input's three categories and an output's three classes may be unrelated.
    is_for_outputs = not found or isinstance(layer, keras.layers.TextVectorization)
    for key, shape in wiring.output_shapes.items():
        if len(shape) > 1 and shape[-1] in (size, index.max_tokens):
            for name in wiring.last[key] - found.keys():
                axis = _axis(network, name, shape[-1], is_output=True)
                found[name] = axis if is_for_outputs else None
    return {name: found[name] for name in network.weights if name in found}


def _axis(network: Network, name: str, size: int, *, is_output: bool) -> int | None:
    """Keras' kernels are [..., inputs, outputs], and a transposed convolution's are reversed."""
    shape, layer = tuple(network.weights[name].shape), network.layers.get(name.rpartition("/")[0])
    if len(shape) == 2 and not name.endswith("kernel"):  # It may lie either way round.
        if shape.count(size) != 1:
            return None
        if is_output and 1 not in shape:
            return shape.index(size)
    is_last = len(shape) == 1 or is_output != isinstance(layer, _TRANSPOSED)
    axis = len(shape) - (1 if is_last else 2)
    return axis if shape[axis] == size else None


def _vocabularies(
    config: Config, options: Mapping[str, Any], sizes: Mapping[str, Any], assets: Mapping[str, Any]
) -> dict[str, Vocabulary]:
    """Without `spec.vocabularies`, each list of texts goes with outputs and tables of its size."""
    if module := vocabulary_module(config):
        return dict(module.vocabularies(options, sizes, assets))
    return {
        key: Vocabulary(names)
        for key, names in flatten(assets).items()
        if isinstance(names, list | tuple) and names and all(isinstance(n, str) for n in names)
    }


def _checksum(vocabulary: Vocabulary) -> Array:
    return np.array(zlib.crc32(ascii(list(vocabulary.names)).encode()), np.int64)
