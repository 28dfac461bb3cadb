"""Initialising a model from another run's weights, and accounting for every variable."""

import logging
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from normscope.config.schema import Config, InitConfig
from normscope.errors import UserError, some_of
from normscope.interface import Array, DataSource
from normscope.patterns import matches, require_matches
from normscope.runs.checkpoints import find_checkpoint
from normscope.runs.directory import RunDirectory
from normscope.runtime.network import Network
from normscope.runtime.restoring import LoadReport
from normscope.training.vocabularies import (
    Change,
    changed_lookups,
    changed_vocabularies,
    vocabulary_module,
)

log = logging.getLogger(__name__)


def settle_assets(config: Config, data: DataSource) -> None:
    """Gives the data the source run's scales or, if that is asked for, all of its assets."""
    source = source_run(config.init)
    earlier = (source.data() or {}).get("assets") if source else None
    if config.init.assets:
        if earlier:
            data.adopt(earlier)
        elif not find_checkpoint(Path(str(config.init.checkpoint)), config.init.which).lookups():
            raise UserError(f"init.assets: {config.init.checkpoint} stores no vocabulary.")
    elif earlier and hasattr(module := vocabulary_module(config), "with_earlier_scales"):
        own = data.assets()
        assets = module.with_earlier_scales(config.data, own, earlier)
        if assets != own:
            log.info("Numbers keep the source run's scales, under which its weights were learnt.")
            data.adopt(assets)


def warm_start(network: Network, data: DataSource) -> tuple[Path, LoadReport, list[str]]:
    """Returns the checkpoint's path, what became of each variable, and what of each vocabulary.

    Patterns see the model's names, that is, the checkpoint's after renaming.
    """
    init, weights = network.config.init, network.weights
    checkpoint = find_checkpoint(Path(str(init.checkpoint)), init.which)
    stored = checkpoint.weights(ema=init.weights == "ema")
    olds = [rule.partition(":")[0].strip("/") or "*" for rule in init.rename]
    require_matches("init.rename", olds, [*stored, *checkpoint.lookups()])
    sources = _renamed(stored, init.rename)
    require_matches("init.include", init.include, weights)
    require_matches("init.exclude", init.exclude, [*weights, *sources])

    changes = changed_vocabularies(network, data, source_run(init), checkpoint)
    lookups = checkpoint.lookups()
    lookups = {new: lookups[old] for new, old in _renamed(lookups, init.rename).items()}
    changes += changed_lookups(network, lookups, checkpoint.path)

    report = LoadReport()
    for name, weight in weights.items():
        wanted = (not init.include or matches(name, init.include)) and name in sources
        by_axis = {change.axes[name]: change for change in changes if name in change.axes}
        is_foreign = None in by_axis or not all(change.places()[0] for change in by_axis.values())
        if not wanted or matches(name, init.exclude) or is_foreign:
            report.fresh.append(name)
            continue
        array = stored[sources.pop(name)]
        merged = _merged(np.array(weight.numpy()), array, by_axis)
        if merged is None:
            report.add_misshapen(name, array.shape, weight.shape)
        else:
            weight.assign(merged)
            report.loaded.append(name)
    report.unused = sorted(sources.values())
    notes = [change.note(report.loaded) for change in changes]
    if not report.loaded:
        raise UserError(
            f"init.checkpoint loads nothing from {checkpoint.path}. It has "
            f"{some_of(report.misshapen or report.unused, 4)}; the model has "
            f"{some_of(weights, 4)}. "
            + (" ".join(notes) or "Check init.include, init.exclude and init.rename.")
        )
    return checkpoint.path, report, notes


def source_run(init: InitConfig) -> RunDirectory | None:
    """The run that `init.checkpoint` is or lies in."""
    path = Path(str(init.checkpoint))
    for folder in (path, *path.parents[:2]):
        if (folder / "run.json").is_file():
            return RunDirectory(folder)
    return None


def _merged(fresh: Array, stored: Array, changes: dict[int | None, Change]) -> Array | None:
    """`fresh`, with all that `stored` has a namesake for. None if the shapes do not fit."""
    if fresh.ndim != stored.ndim:
        return None
    if not changes:
        return stored if fresh.shape == stored.shape else None
    here, there = [], []
    for axis, (size, stored_size) in enumerate(zip(fresh.shape, stored.shape, strict=True)):
        places, sizes = (list(range(size)), list(range(size))), {size}
        if axis in changes:  # The model's size is either fixed, or grows with the vocabulary.
            change = changes[axis]
            places, count = change.places(), len(change.earlier)
            sizes = {max(size, count), size - len(change.names) + count}
        if stored_size not in sizes:
            return None
        here.append(places[0])
        there.append(places[1])
    fresh[np.ix_(*here)] = stored[np.ix_(*there)]
    return fresh


def _renamed(stored: Iterable[str], rules: list[str]) -> dict[str, str]:
    """Maps new names to stored ones. The first rule that fits a name applies."""
    pairs = [[side.strip("/") for side in rule.split(":")] for rule in rules]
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
