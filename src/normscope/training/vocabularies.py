"""For warm starts: which vocabularies differ from the source run's, and which axes they index."""

import logging
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import keras
import numpy as np

from normscope.config.components import locate, spec_of
from normscope.config.fields import flatten
from normscope.config.schema import Config
from normscope.errors import some_of
from normscope.interface import Array, Arrays, DataSource, Vocabulary
from normscope.runs.checkpoints import Checkpoint
from normscope.runs.directory import RunDirectory
from normscope.runtime.network import Network
from normscope.runtime.wiring import Entry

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


def vocabulary_checksums(config: Config, data: DataSource) -> Arrays:
    """For a checkpoint, which may be taken out of its run and so lose the names themselves."""
    own = _vocabularies(config, config.data, data.sizes(), data.assets())
    return {f"vocabularies/{what}": _checksum(vocabulary) for what, vocabulary in own.items()}


def vocabulary_module(config: Config) -> Any:
    name = spec_of(config.data).vocabularies
    return locate("data.spec.vocabularies", name) if name else None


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
