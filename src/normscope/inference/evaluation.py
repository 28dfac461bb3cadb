"""Scoring a stored run."""

import numpy as np
import tensorflow as tf

from normscope.config.components import spec_of
from normscope.config.schema import Config, Which
from normscope.data.accounting import taking_account
from normscope.data.batches import evaluation_batches
from normscope.errors import UserError, some_of
from normscope.interface import Array, Arrays, DataSource
from normscope.runs.checkpoints import Checkpoint
from normscope.runs.directory import RunDirectory
from normscope.runtime.arrays import MisshapenError
from normscope.runtime.devices import Devices
from normscope.runtime.evaluator import PREFIXES, Evaluation, Evaluator
from normscope.runtime.example_scorer import ExampleScorer
from normscope.runtime.freezing import offer_frozen_encoders
from normscope.runtime.network import Network
from normscope.runtime.objective import Objective
from normscope.runtime.restoring import adopt_stored, example_batch, restored_network, stored_data
from normscope.runtime.stored_splits import data_to_score


def evaluate(
    run: RunDirectory,
    config: Config,
    split: str,
    which: Which | Checkpoint,
    devices: Devices | None = None,
    *,
    with_examples: bool = False,
) -> Evaluation:
    """Uses the run's own vocabularies, and its EMA weights if its evaluations did."""
    if split not in PREFIXES:
        raise UserError(f"split is {split!r}, but should be validation or test.")
    evaluator = Evaluator(*opened(run, config, split, which, devices))
    return evaluator(split, with_examples=with_examples, is_final=True)


def example_losses(run: RunDirectory, config: Config, split: str) -> Array:
    """Each example's own loss at the best checkpoint, without regularisation."""
    network, objective, data, devices = opened(run, config, split, "best")
    score, trainer = ExampleScorer(network, objective, devices), config.trainer
    batches = evaluation_batches(data.splits[split], trainer.batch_size, trainer.eval_batches)
    return np.concatenate([score(batch).losses for _, batch in batches])


def opened(
    run: RunDirectory,
    config: Config,
    split: str,
    which: Which | Checkpoint,
    devices: Devices | None = None,
) -> tuple[Network, Objective, DataSource, Devices]:
    stored, devices = stored_data(run), devices or Devices(config.hardware)
    with taking_account() as account:
        data = data_to_score(run, config, split, devices)
        adopt_stored(data, run)
        data.add_to_account()
    if not data.is_generated:
        account.report()
    if split not in data.splits:
        raise UserError(f"The data has no {split} split, only {some_of(data.splits)}.")
    example = example_batch(data)
    missing = stored["batch"].keys() - example.keys()
    if missing:
        raise UserError(
            f"The run's model takes {some_of(missing)}, but data={config.choices['data']} gives "
            f"{some_of(example)}. Choose other data with data=... data.root=..."
        )
    try:
        network = restored_network(run, config, devices, which, example)
    except (MisshapenError, ValueError, tf.errors.InvalidArgumentError):
        _refuse_other_shapes(run, config, example)
        raise
    offer_frozen_encoders(network, data)
    return network, Objective(config, network), data, devices


def _refuse_other_shapes(run: RunDirectory, config: Config, example: Arrays) -> None:
    """Words the failure to rebuild the model, if it comes from inputs of another size."""
    trained_on = run.config()["data"]
    changed = [
        f"data.{key} is {config.data[key]}, but the run's is {trained_on[key]}"
        for key in spec_of(config.data).kept
        if key in trained_on and config.data.get(key, trained_on[key]) != trained_on[key]
    ]
    changed = changed or [
        f"The data's {key} has shape {list(example[key].shape[1:])}, not {layout['shape']}"
        for key, layout in stored_data(run)["batch"].items()
        if list(example[key].shape[1:]) != layout["shape"]
    ]
    if changed:
        raise UserError(
            f"{'; '.join(changed)}. This model's weights fit only what it was trained on."
        ) from None
