"""Rebuilding the network of a stored run from its data.json, and opening data for a network."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import keras
import numpy as np

from normscope.config.checks import parse_stored
from normscope.config.components import build
from normscope.config.fields import flatten
from normscope.config.schema import Config, Which
from normscope.config.trust import foreign_code, is_changed_code_allowed, require_trust
from normscope.data.strings import dtype_name, placeholder
from normscope.errors import UserError, some_of
from normscope.interface import Arrays, DataSource, FrozenEncoder
from normscope.runs.checkpoints import Checkpoint, Probe, find_checkpoint
from normscope.runs.directory import RunDirectory
from normscope.runtime.arrays import load_stored
from normscope.runtime.code_check import changed_values, probe_settings
from normscope.runtime.devices import Devices
from normscope.runtime.freezing import frozen_encoder
from normscope.runtime.lookups import network_with_lookups
from normscope.runtime.network import Network

log = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass
class LoadReport:
    """What became of each variable when weights from elsewhere were loaded."""

    loaded: list[str] = field(default_factory=list)
    fresh: list[str] = field(default_factory=list)  # In the model, but not offered.
    unused: list[str] = field(default_factory=list)  # In the checkpoint, but not taken.
    misshapen: list[str] = field(default_factory=list)

    def add_misshapen(self, name: str, found: Any, wanted: Any) -> None:
        self.misshapen.append(f"{name} ({list(found)} in the checkpoint, {list(wanted)} here)")


def build_data(config: Config, devices: Devices) -> DataSource:
    data: DataSource = build("data", config.data)
    if "bit_depth" in config.data:  # So that every later command reads images alike.
        config.data["bit_depth"] = config.data["bit_depth"] or data.bit_depth
    data.use_earlier_runs(lambda path: source_encoder(path, devices)[1])
    return data


def adopt_stored(data: DataSource, run: RunDirectory) -> None:
    """A run without a checksum of its data.json is checked against its own data, if this is it."""
    state, assets = run.state(), stored_data(run)["assets"]
    is_own = state.get("fingerprint") == data.fingerprint and not run.config()["init"]["assets"]
    if is_own and "data_checksum" not in state:
        counted: dict[str, Any] = {}
        with suppress(UserError):  # The data may leave open what the run's model has settled.
            counted = flatten(data.assets())
        for key, names in flatten(assets).items():
            is_reordered = isinstance(names, list) and names != counted.get(key, names)
            if is_reordered and sorted(map(str, names)) == sorted(map(str, counted[key])):
                raise UserError(
                    f"{run.path / 'data.json'} has {key} in another order than the run's data "
                    "gives, so the model's outputs would get the wrong names. Put the file back."
                )
    data.adopt(assets)


def example_batch(data: DataSource) -> Arrays:
    if data.stream and not data.splits:
        return {key: np.asarray(v) for key, v in next(data.stream.read(2, 0, None))[0].items()}
    return next(iter(data.splits.values())).load(np.zeros(2, np.int64), None)


def sample_batch(data: DataSource, size: int) -> Arrays:
    """Examples from all over a split. A stream gives only its first two."""
    if not data.splits:
        return example_batch(data)
    split = next(iter(data.splits.values()))
    return split.load(np.unique(np.arange(size) * len(split) // size), None)


def describe_data(
    sizes: dict[str, Any], assets: dict[str, Any], example: Arrays, skipped: Sequence[Path] = ()
) -> dict[str, Any]:
    """The content of data.json: enough to rebuild the model without the data."""
    layout = {key: {"shape": v.shape[1:], "dtype": dtype_name(v)} for key, v in example.items()}
    description: dict[str, Any] = {"sizes": sizes, "batch": layout, "assets": assets}
    if skipped:
        description["skipped_files"] = list(map(str, skipped))
    return description


def stored_data(run: RunDirectory) -> dict[str, Any]:
    stored = run.data()
    if stored is None:
        raise UserError(f"{run.path} has no data.json, which the model is rebuilt from.")
    return stored


def rebuilt_network(
    run: RunDirectory,
    config: Config,
    devices: Devices,
    checkpoint: Checkpoint | None,
    example: Arrays | None = None,
) -> Network:
    """With fresh weights, and the checkpoint's vocabularies.

    Without an `example`, it is built on the check batch, which the model is known to take, or else
    on zeros of the stored layout.
    """
    stored = stored_data(run)
    if example is None:
        probe = checkpoint.probe() if checkpoint else None
        example = {key: placeholder(layout, 2) for key, layout in stored["batch"].items()}
        for key, values in probe.batch.items() if probe else ():
            if key in example and values[:2].shape == example[key].shape:
                example[key] = values[:2]
    return network_with_lookups(config, stored["sizes"], example, devices, checkpoint)


def restored_network(
    run: RunDirectory,
    config: Config,
    devices: Devices,
    which: Which | Checkpoint,
    example: Arrays | None = None,
) -> Network:
    """With the run's EMA weights if its evaluations used them.

    Whoever brings an `example` of the data will also compute the loss, so that is checked too.
    """
    checkpoint = which if isinstance(which, Checkpoint) else find_checkpoint(run.path, which)
    network = rebuilt_network(run, config, devices, checkpoint, example)
    ema = bool(config.optimizer.ema_decay) and config.trainer.eval_ema
    _load(network, checkpoint, ema=ema)
    check_code(run, checkpoint, network, ema=ema, with_loss=example is not None)
    return network


def check_code(
    run: RunDirectory, checkpoint: Checkpoint, network: Network, *, ema: bool, with_loss: bool
) -> bool:
    """Refuses a network that holds the checkpoint's weights, but computes something else.

    Returns whether the code has changed, which it may have if the user allows that.
    """
    probe = checkpoint.probe()
    if probe is None:
        return False

    def changes_of(probed: Network) -> list[str]:
        return changed_values(probed, probe, checkpoint.progress.step, ema=ema, with_loss=with_loss)

    shapes = {key: list(values.shape[1:]) for key, values in probe.batch.items()}
    try:
        if probe.settings == probe_settings(network.config) and shapes == network.batch_shapes:
            changed = changes_of(network)
        else:
            precision = probe.settings["hardware.precision"]
            changed = apart(precision, lambda: changes_of(_as_probed(run, checkpoint, probe, ema)))
        finding = f"gives other values for {some_of(changed, 4)}" if changed else None
    except UserError:
        raise
    except Exception as error:  # The user's code may raise anything.
        finding = f"fails with {error!r}"
    if finding is None:
        return False
    names = some_of(foreign_code([network.config.model, network.config.loss])) or "the model"
    problem = (
        f"The code of {names} has changed since {run.path} was trained: on the check batch of "
        f"{checkpoint.path.name}, it {finding}."
    )
    if not is_changed_code_allowed():
        raise UserError(
            f"{problem} {_place_of_the_code(run)} If you edited nothing, the code may depend on a "
            "file, or on a random constant that is no variable and has no seed. To put the old "
            "weights into the new code, pass --allow-changed-code, or allow_changed_code=True in "
            "Python."
        )
    log.warning("%s Going on with the new code, as asked.", problem)
    return True


def apart(precision: str, function: Callable[[], T]) -> T:
    """Keras keeps its precision policy, and the counters that name layers, per thread."""

    def under_policy() -> T:
        keras.config.set_dtype_policy(precision)
        return function()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(under_policy).result()


def source_encoder(path: Path, devices: Devices) -> tuple[Network, FrozenEncoder]:
    """The network of a run that another transfers from, at its best checkpoint, and its encoder."""
    run = RunDirectory(path)
    config = parse_stored(run.config_to_build())
    config.hardware.xla = False  # Nothing trains here, so batch norm needs no refusing.
    network = restored_network(run, config, devices, "best")
    encoder = frozen_encoder(network)
    if encoder is None:
        raise UserError(
            f"{path} has no encoder to transfer from. Its model should have a backbone and an "
            "`encode` method, as Taskonomy's have without model.decoder_only."
        )
    return network, encoder


def _load(network: Network, checkpoint: Checkpoint, *, ema: bool) -> None:
    load_stored(network.weights, checkpoint.weights(ema=ema), checkpoint.path)
    network.trained_steps = checkpoint.progress.step
    network.finish_loading()


def _as_probed(run: RunDirectory, checkpoint: Checkpoint, probe: Probe, ema: bool) -> Network:
    """A second network, with the settings and the input shapes that the probe was taken with."""
    config = parse_stored(run.config_to_build())
    for group, section in (("model", config.model), ("loss", config.loss)):
        section |= {key: probe.settings.get(f"{group}.{key}", section[key]) for key in section}
    require_trust(foreign_code([config.model, config.loss]), checkpoint.path)
    devices = Devices(config.hardware, owns_process=False)
    network = rebuilt_network(run, config, devices, checkpoint, probe.batch)
    _load(network, checkpoint, ema=ema)
    return network


def _place_of_the_code(run: RunDirectory) -> str:
    commit, diff = run.state().get("user_commit"), run.path / "user.diff"
    places = [f"your commit {commit}"] * bool(commit) + [f"the patch {diff}"] * diff.exists()
    if not places:
        return "Put the earlier version back; the run has no copy of it."
    return f"The run started with the code in {', plus '.join(places)}. Put that back."
