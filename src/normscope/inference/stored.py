"""A stored run's config, as this machine should use it. This loads no TensorFlow."""

import os
from collections.abc import Sequence
from typing import Any, Literal

from normscope.config.compose import Composer
from normscope.config.schema import Config, Which
from normscope.config.stored import evaluable_keys, with_overrides
from normscope.errors import UserError
from normscope.runs.checkpoints import chosen_checkpoint
from normscope.runs.directory import RunDirectory
from normscope.runs.migrate import meets_other_normals

Weights = Literal["live", "ema"] | None
ORIGIN_FILE = "checkpoint.json"


def config_for_use(
    run: RunDirectory,
    overrides: Sequence[str] = (),
    weights: Weights = None,
    config_dir: str | None = None,
) -> Config:
    """With `weights` None, the EMA weights are taken if the run's evaluations took them."""
    stored = run.config_to_build()
    # A run from any hardware is used on what this machine has, unless told otherwise.
    stored["hardware"] |= {"devices": "auto", "cpu_replicas": 1, "threads": None}
    stored["choices"]["hardware"] = "auto"
    stored["trainer"]["eval_batches"] = None  # That limit was to save time in training.
    config = with_overrides(stored, overrides, evaluable_keys(stored), Composer(config_dir))
    if meets_other_normals(stored["data"], config.data):
        raise UserError(
            "The run learnt normals with other axes than this data's: y and z point the other "
            "way. Score it on generated rooms with its own data.normal_axes, or fine-tune it "
            "with init.checkpoint=RUN."
        )
    if weights not in (None, "live", "ema"):
        raise UserError(f"weights is {weights!r}, but should be 'live' or 'ema'.")
    if weights == "ema" and not config.optimizer.ema_decay:
        raise UserError(f"{run.path} has no EMA weights, since it had no optimizer.ema_decay.")
    if weights:
        config.trainer.eval_ema = weights == "ema"
    return config


def run_and_checkpoint(given: str | os.PathLike[str]) -> tuple[RunDirectory, Which]:
    """From `RUN`, `RUN@STEP` or `RUN@last`. A folder may also have an @ in its own name."""
    run, which = RunDirectory(os.fspath(given)), "best"
    path, _, ending = os.fspath(given).rpartition("@")
    if path and not run.path.exists() and os.sep not in ending:
        run, which = RunDirectory(path), ending
    if run.state().get("watched"):
        raise UserError(
            f"{run.path} was written by normscope.watch, which keeps no weights. Give "
            "normscope.similarity the two Keras models and their inputs."
        )
    return run, chosen_checkpoint(run, which)


def origin(config: Config, step: int) -> dict[str, Any]:
    """Which of a run's weights a result comes from. A folder of results keeps it as a file."""
    is_averaged = config.optimizer.ema_decay and config.trainer.eval_ema
    return {"step": step, "weights": "ema" if is_averaged else "live"}
