"""Initialising a model from another run's weights, and accounting for every variable."""

import logging
import zlib
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from normscope.config.components import locate, spec_of
from normscope.config.fields import flatten
from normscope.config.schema import Config, InitConfig
from normscope.errors import UserError, some_of
from normscope.interface import Array, Arrays, DataSource, Vocabulary
from normscope.patterns import matches, require_matches
from normscope.runs.checkpoints import Checkpoint, find_checkpoint
from normscope.runs.directory import RunDirectory
from normscope.runtime.network import Network
from normscope.runtime.restoring import LoadReport
from normscope.training.wiring import Wiring

log = logging.getLogger(__name__)


class _Change(NamedTuple):
    """A vocabulary that the source run had in another form."""

    what: str
    vocabulary: Vocabulary
    earlier: list[str]

    def places(self) -> tuple[list[int], list[int]]:
        """Of the names that both have: here, and in the source run."""
        there = {name: place for place, name in enumerate(self.earlier)}
        shared = {place: there[n] for place, n in enumerate(self.vocabulary.names) if n in there}
        return list(shared), list(shared.values())

    def note(self, variables: list[str], loaded: list[str]) -> str:
        """What became of the `variables` that it indexes."""
        names, known = self.vocabulary.names, set(self.earlier)
        new = [name for name in names if name not in known]
        matched = [name for name in variables if name in loaded]
        if not matched:
            return f"The {self.what} differ from the source's. Left fresh: {some_of(variables)}."
        return (
            f"Of {len(names):,} {self.what}, {len(names) - len(new):,} are matched by name in "
            f"{some_of(matched, 4)}." + (f" Left fresh: {some_of(new)}." if new else "")
        )


def settle_assets(config: Config, data: DataSource) -> None:
    """Gives the data the source run's scales or, if that is asked for, all of its assets."""
    source = source_run(config.init)
    earlier = (source.data() or {}).get("assets") if source else None
    if config.init.assets:
        if not earlier:
            raise UserError(f"init.assets: {config.init.checkpoint} stores no vocabulary.")
        data.adopt(earlier)
    elif earlier and hasattr(module := _vocabulary_module(config), "with_earlier_scales"):
        own = data.assets()
        assets = module.with_earlier_scales(config.data, own, earlier)
        if assets != own:
            log.info("Numbers keep the source run's scales, under which its weights were learnt.")
            data.adopt(assets)


def warm_start(
    config: Config, network: Network, data: DataSource, example: Arrays
) -> tuple[Path, LoadReport, list[str]]:
    """Returns the checkpoint's path, what became of each variable, and what of each vocabulary.

    Patterns see the model's names, that is, the checkpoint's after renaming.
    """
    init, weights = config.init, network.weights
    checkpoint = find_checkpoint(Path(str(init.checkpoint)), init.which)
    stored = checkpoint.weights(ema=init.weights == "ema")
    sources = _renamed(stored, init.rename)
    require_matches("init.include", init.include, weights)
    require_matches("init.exclude", init.exclude, [*weights, *sources])

    changes = _changed_vocabularies(config, data, checkpoint)
    indexed: dict[str, list[tuple[int | None, _Change]]] = defaultdict(list)  # Axes, by variable.
    if changes:
        wiring = Wiring(network, example)
        for change in changes:
            for name, axis in wiring.axes(change.vocabulary).items():
                indexed[name].append((axis, change))

    report = LoadReport()
    for name, weight in weights.items():
        wanted = (not init.include or matches(name, init.include)) and name in sources
        is_foreign = any(axis is None or not change.places()[0] for axis, change in indexed[name])
        if not wanted or matches(name, init.exclude) or is_foreign:
            report.fresh.append(name)
            continue
        array = stored[sources.pop(name)]
        merged = _merged(np.array(weight.numpy()), array, indexed[name])
        if merged is None:
            report.add_misshapen(name, array.shape, weight.shape)
        else:
            weight.assign(merged)
            report.loaded.append(name)
    report.unused = sorted(sources.values())
    notes = []
    for change in changes:
        own = [name for name in weights if any(c is change for _, c in indexed[name])]
        notes += [change.note(own, report.loaded)] if own else []
    if not report.loaded:
        raise UserError(
            f"init.checkpoint loads nothing from {checkpoint.path}. It has "
            f"{some_of(report.misshapen or report.unused, 4)}; the model has "
            f"{some_of(weights, 4)}. "
            + (" ".join(notes) or "Check init.include, init.exclude and init.rename.")
        )
    return checkpoint.path, report, notes


def vocabulary_checksums(config: Config, data: DataSource) -> Arrays:
    """For a checkpoint, which may be taken out of its run and so lose the names themselves."""
    own = _vocabularies(config, config.data, data.sizes(), data.assets())
    return {f"vocabularies/{what}": _checksum(vocabulary) for what, vocabulary in own.items()}


def source_run(init: InitConfig) -> RunDirectory | None:
    """The run that `init.checkpoint` is or lies in."""
    path = Path(str(init.checkpoint))
    for folder in (path, *path.parents[:2]):
        if (folder / "run.json").is_file():
            return RunDirectory(folder)
    return None


def _vocabulary_module(config: Config) -> Any:
    name = spec_of(config.data).vocabularies
    return locate("data.spec.vocabularies", name) if name else None


def _vocabularies(config: Config, *described: Mapping[str, Any]) -> dict[str, Vocabulary]:
    """`described` are the data's options, sizes and assets, of this run or another."""
    module = _vocabulary_module(config)
    return dict((module.vocabularies if module else _lists_of_names)(*described))


def _changed_vocabularies(
    config: Config, data: DataSource, checkpoint: Checkpoint
) -> list[_Change]:
    """This run's code reads the assets of both, so nothing that the source names is imported."""
    own = _vocabularies(config, config.data, data.sizes(), data.assets())
    source = source_run(config.init)
    described = source.data() if source else None
    if source and described and described["assets"]:
        found = _vocabularies(
            config, source.config()["data"], described["sizes"], described["assets"]
        )
        earlier = {what: list(vocabulary.names) for what, vocabulary in found.items()}
    elif any(name.startswith("vocabularies/") for name in checkpoint.arrays):
        earlier = {
            what: list(vocabulary.names)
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
    changes = [_Change(what, vocabulary, earlier.get(what, [])) for what, vocabulary in own.items()]
    return [change for change in changes if list(change.vocabulary.names) != change.earlier]


def _checksum(vocabulary: Vocabulary) -> Array:
    return np.array(zlib.crc32(ascii(list(vocabulary.names)).encode()), np.int64)


def _lists_of_names(
    data: object, sizes: object, assets: Mapping[str, Any]
) -> dict[str, Vocabulary]:
    """For data without `spec.vocabularies`. Each goes with outputs and tables of its size."""
    return {
        key: Vocabulary(names)
        for key, names in flatten(assets).items()
        if isinstance(names, list | tuple) and names and all(isinstance(n, str) for n in names)
    }


def _merged(fresh: Array, stored: Array, indexed: list[tuple[Any, _Change]]) -> Array | None:
    """`fresh`, with all that `stored` has a namesake for. None if the shapes do not fit."""
    if fresh.ndim != stored.ndim:
        return None
    if not indexed:
        return stored if fresh.shape == stored.shape else None
    here, there, changes = [], [], dict(indexed)
    for axis, (size, stored_size) in enumerate(zip(fresh.shape, stored.shape, strict=True)):
        places, sizes = (list(range(size)), list(range(size))), {size}
        if axis in changes:  # The model's size is either fixed, or grows with the vocabulary.
            change = changes[axis]
            places, count = change.places(), len(change.earlier)
            sizes = {max(size, count), size - len(change.vocabulary.names) + count}
        if stored_size not in sizes:
            return None
        here.append(places[0])
        there.append(places[1])
    fresh[np.ix_(*here)] = stored[np.ix_(*there)]
    return fresh


def _renamed(stored: Arrays, rules: list[str]) -> dict[str, str]:
    """Maps new names to stored ones. The first rule that fits a name applies."""
    pairs = [[side.strip("/") for side in rule.split(":")] for rule in rules]
    require_matches("init.rename", [old or "*" for old, _ in pairs], stored)
    moved: dict[str, str] = {}
    kept = {}
    for name in stored:
        for old, new in pairs:
            if not old or f"{name}/".startswith(f"{old}/"):
                target = f"{new}/{name.removeprefix(old).lstrip('/')}".strip("/")
                if target in moved:
                    raise UserError(
                        f"init.rename maps both {moved[target]} and {name} to {target}."
                    )
                moved[target] = name
                break
        else:
            kept[name] = name
    displaced = {f"{name} (replaced)": name for name in kept.keys() & moved.keys()}
    return kept | moved | displaced
