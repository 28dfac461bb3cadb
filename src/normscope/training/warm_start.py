"""Initialising a model from another run's weights, and accounting for every variable."""

from collections.abc import Mapping
from pathlib import Path

import keras

from normscope.config.schema import InitConfig
from normscope.errors import UserError, some_of
from normscope.interface import Arrays
from normscope.patterns import matches, require_matches
from normscope.runs.checkpoints import find_checkpoint
from normscope.runs.directory import RunDirectory
from normscope.runtime.restoring import LoadReport


def warm_start(init: InitConfig, weights: Mapping[str, keras.Variable]) -> tuple[Path, LoadReport]:
    """Patterns see the model's names, that is, the checkpoint's after renaming."""
    checkpoint = find_checkpoint(Path(str(init.checkpoint)), init.which)
    stored = checkpoint.weights(ema=init.weights == "ema")
    sources = _renamed(stored, init.rename)
    require_matches("init.include", init.include, weights)
    require_matches("init.exclude", init.exclude, [*weights, *sources])
    report = LoadReport()
    for name, weight in weights.items():
        wanted = (not init.include or matches(name, init.include)) and name in sources
        if not wanted or matches(name, init.exclude):
            report.fresh.append(name)
            continue
        array = stored[sources.pop(name)]
        if array.shape != tuple(weight.shape):
            report.add_misshapen(name, array.shape, weight.shape)
        else:
            weight.assign(array)
            report.loaded.append(name)
    report.unused = sorted(sources.values())
    if not report.loaded:
        raise UserError(
            f"init.checkpoint loads nothing from {checkpoint.path}. It has "
            f"{some_of(report.misshapen or report.unused, 4)}; the model has "
            f"{some_of(weights, 4)}. Check init.include, init.exclude and init.rename."
        )
    return checkpoint.path, report


def source_run(init: InitConfig) -> RunDirectory | None:
    """The run that `init.checkpoint` is or lies in."""
    path = Path(str(init.checkpoint))
    for folder in (path, *path.parents[:2]):
        if (folder / "run.json").is_file():
            return RunDirectory(folder)
    return None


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
