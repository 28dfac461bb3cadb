"""Rebuilding the model of a stored run, and borrowing its encoder."""

from pathlib import Path
from typing import Any, Literal

import numpy as np

from normscope.config.checks import parse_stored
from normscope.config.schema import Config
from normscope.errors import UserError
from normscope.interface import Arrays, FrozenEncoder
from normscope.runs.checkpoints import find_checkpoint
from normscope.runs.directory import RunDirectory
from normscope.runtime.devices import Devices
from normscope.runtime.network import Network, frozen_function, load_arrays


def restored_network(
    run: RunDirectory,
    config: Config,
    devices: Devices,
    which: Literal["best", "last"],
    example: Arrays | None = None,
) -> Network:
    """With the run's EMA weights if its evaluations used them."""
    checkpoint, stored = find_checkpoint(run.path, which), stored_data(run)
    if example is None:
        example = {k: np.zeros([1, *v["shape"]], v["dtype"]) for k, v in stored["batch"].items()}
    network = Network(config, stored["sizes"], example, devices)
    ema = bool(config.optimizer.ema_decay) and config.trainer.eval_ema
    load_arrays(network.weights, checkpoint.weights(ema=ema), checkpoint.path)
    network.finish_loading()
    return network


def stored_data(run: RunDirectory) -> dict[str, Any]:
    if (stored := run.data()) is None:
        raise UserError(f"{run.path} has no data.json, which the model is rebuilt from.")
    return stored


def encoder_of(path: Path, devices: Devices) -> FrozenEncoder:
    """The `encode` method of a run's model, at its best checkpoint."""
    return frozen_encoder(encoding_network(path, devices))


def frozen_encoder(network: Network) -> FrozenEncoder:
    backbone = network.model_config["backbone"]
    settings = [{k: v for k, v in backbone.items() if k != "weights"}, "encode"]
    return frozen_function(network.model.encode, settings, network.weights.values())


def encoding_network(path: Path, devices: Devices) -> Network:
    run = RunDirectory(path)
    config = parse_stored(run.config_to_build())
    config.hardware.xla = False  # Nothing trains here, so batch norm needs no refusing.
    network = restored_network(run, config, devices, "best")
    if not hasattr(network.model, "encode") or network.model.backbone is None:
        raise UserError(
            f"{path} has no encoder to transfer from. It should be a run of siamese, "
            "taskonomy_feedforward or taskonomy_dense, without model.decoder_only."
        )
    return network
