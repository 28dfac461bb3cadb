"""Scoring a stored run."""

from typing import Literal

from normscope.config.components import build
from normscope.config.schema import Config
from normscope.errors import UserError, some_of
from normscope.interface import DataSource
from normscope.runs.checkpoints import find_checkpoint
from normscope.runs.directory import RunDirectory
from normscope.training.evaluation import Evaluation, Evaluator
from normscope.training.hardware import Devices
from normscope.training.network import Network, load_arrays
from normscope.training.objective import Objective
from normscope.training.preparation import example_batch


def evaluate(
    run: RunDirectory, config: Config, split: str, which: Literal["best", "last"]
) -> Evaluation:
    """Uses the run's own vocabularies, and its EMA weights if its evaluations did."""
    checkpoint = find_checkpoint(run.path, which)
    stored = run.data()
    if stored is None:
        raise UserError(f"{run.path} has no data.json, which the model is rebuilt from.")
    data: DataSource = build("data", config.data)
    data.adopt(stored["assets"])
    if split not in data.splits:
        raise UserError(f"The data has no {split} split, only {some_of(data.splits)}.")
    example = example_batch(data)
    if missing := stored["batch"].keys() - example.keys():
        raise UserError(
            f"The run's model takes {some_of(missing)}, but data={config.choices['data']} gives "
            f"{some_of(example)}. Choose other data with data=... data.root=..."
        )
    devices = Devices(config.hardware)
    network = Network(config, stored["sizes"], example, devices)
    ema = bool(config.optimizer.ema_decay) and config.trainer.eval_ema
    load_arrays(network.weights, checkpoint.weights(ema=ema), checkpoint.path)
    network.finish_loading()
    if encoder := network.frozen_encoder():
        data.precompute(encoder)
    return Evaluator(config, network, Objective(config, network), data, devices)(split)
