"""Everything a job needs, built from its config and checked before the first step."""

import logging
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from normscope.config.checks import check_batch_divides
from normscope.config.components import build
from normscope.config.schema import Config
from normscope.errors import UserError
from normscope.interface import Arrays, DataSource
from normscope.loggers.console import Console
from normscope.runs.checkpoints import Checkpoint, Progress, last_good_checkpoint, saved_steps
from normscope.runs.directory import RunDirectory
from normscope.runtime.devices import Devices
from normscope.runtime.network import Network, load_arrays
from normscope.runtime.objective import Objective
from normscope.runtime.restoring import encoder_of
from normscope.training.early_stopping import forget_closing_evaluation
from normscope.training.schedules import Schedule
from normscope.training.updates import Updater
from normscope.training.warm_start import source_assets, warm_start

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Parts:
    devices: Devices
    data: DataSource
    network: Network
    objective: Objective
    updater: Updater
    schedule: Schedule
    progress: Progress
    total_steps: int
    description: dict[str, Any]  # The content of data.json.


def prepare(config: Config, earlier: RunDirectory | None, console: Console) -> Parts:
    """Builds the parts, and restores them from the `earlier` run or warm-starts them."""
    devices = Devices(config.hardware)
    check_batch_divides(config, devices.replicas)
    data = _open_data(config, earlier, devices)
    example = example_batch(data)
    network = Network(config, data.sizes(), example, devices)
    checkpoint = _checkpoint_to_resume(earlier) if earlier else None
    if checkpoint is None:
        network.load_pretrained()
    if checkpoint is None and config.init.checkpoint:
        source, report = warm_start(config.init, network.weights)
        console.load_report(f"Warm start from {source}", **vars(report))
    updater = Updater(config, network, devices)
    if checkpoint:
        load_arrays(updater.state(), checkpoint.arrays, checkpoint.path)
    network.finish_loading()
    progress = checkpoint.progress if checkpoint else Progress()
    devices.require_agreement(int(data.fingerprint.encode().hex()[:15], 16), "the data")
    devices.require_agreement(progress.step, "the step to start from")

    trainer = config.trainer
    total_steps = trainer.steps or 0
    if trainer.epochs:
        total_steps = math.ceil(trainer.epochs * len(data.splits["train"]) / trainer.batch_size)
    if total_steps < progress.step:
        raise UserError(
            f"trainer.steps comes to {total_steps}, but the run is at step {progress.step}."
        )
    if total_steps > progress.step:
        forget_closing_evaluation(progress)
    if trainer.patience and "validation" not in data.splits:
        raise UserError("trainer.patience needs a validation split, and this data has none.")
    if encoder := network.frozen_encoder():
        data.precompute(encoder)
    objective, schedule = Objective(config, network), build("schedule", config.schedule)
    description = describe_data(data.sizes(), data.assets(), example)
    if data.skipped_files:
        description["skipped_files"] = list(map(str, data.skipped_files))
    return Parts(
        devices, data, network, objective, updater, schedule, progress, total_steps, description
    )


def build_data(config: Config, devices: Devices) -> DataSource:
    data: DataSource = build("data", config.data)
    data.use_earlier_runs(lambda path: encoder_of(path, devices))
    return data


def example_batch(data: DataSource) -> Arrays:
    return next(iter(data.splits.values())).load(np.zeros(2, np.int64), None)


def describe_data(sizes: dict[str, Any], assets: dict[str, Any], example: Arrays) -> dict[str, Any]:
    """The content of data.json: enough to rebuild the model without the data."""
    layout = {key: {"shape": v.shape[1:], "dtype": v.dtype.name} for key, v in example.items()}
    return {"sizes": sizes, "batch": layout, "assets": assets}


def _checkpoint_to_resume(run: RunDirectory) -> Checkpoint | None:
    """None restarts the run from its first step, which also drops its logs."""
    state = run.state()
    if state["step"] and state["status"] != "diverged" and not saved_steps(run.checkpoints):
        raise UserError(
            f"{run.checkpoints} is empty, but the run had reached step {state['step']}. Put its "
            "checkpoints back, or start a new run."
        )
    checkpoint = last_good_checkpoint(run.checkpoints)
    if checkpoint is None:
        log.info("The run has no checkpoint yet, so it starts from its first step.")
    return checkpoint


def _open_data(config: Config, earlier: RunDirectory | None, devices: Devices) -> DataSource:
    data = build_data(config, devices)
    if not len(data.splits.get("train", ())):
        raise UserError(f"data={config.choices['data']} has no training examples.")
    if earlier and (stored := earlier.data()):
        expected = earlier.state().get("fingerprint")
        if expected not in (None, data.fingerprint):
            raise UserError(
                f"{_origin(config)} holds other data than the run trained on: "
                f"its fingerprint is {data.fingerprint}, and the run's is {expected}."
            )
        data.adopt(stored["assets"])
    elif config.init.checkpoint:
        assets = source_assets(config.init)
        if config.init.assets:
            if not assets:
                raise UserError(f"init.assets: {config.init.checkpoint} stores no vocabulary.")
            data.adopt(assets)
        elif assets and assets != data.assets():
            log.warning(
                "%s has another vocabulary or other labels than this data, so loaded embeddings "
                "and heads would mean something else. Reuse them with init.assets=true, or leave "
                "those layers out with init.exclude.",
                Path(config.init.checkpoint),
            )
    return data


def _origin(config: Config) -> str:
    root = config.data.get("root")
    return f"data.root ({root})" if root else f"data={config.choices['data']}"
