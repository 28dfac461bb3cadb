"""`fork=RUN`: the config of a new run from a stored one, and the state that it takes over."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from normscope.config.changes import as_asked, changed_keys
from normscope.config.checks import check_inputs
from normscope.config.cluster import find_worker
from normscope.config.compiled import given_keys
from normscope.config.compose import Composed, Composer
from normscope.config.fields import flatten
from normscope.config.overrides import is_under, key_of, merged, parse_override
from normscope.config.stored import resumable_keys, with_overrides
from normscope.config.trust import foreign_code, require_trust
from normscope.data.batches import position_on_resizing
from normscope.errors import UserError, some_of
from normscope.files import local_path
from normscope.runs import checkpoints
from normscope.runs.checkpoints import Checkpoint
from normscope.runs.directory import RunDirectory
from normscope.runs.metrics import MetricsFile, read_rows

_OWN_KEYS = ("fork", "fork_step", "hydra.run.dir")
_INHERITED_FILES = (
    "data.json",
    "splits.npz",
    "settled.yaml",
    "layers.json",
    "examples.json",
    "probe_batch.safetensors",
)

# Beyond what may change on resuming, these may in a fork from a checkpoint.
_FORKABLE = ("seed", "trainer", "optimizer", "schedule", "loss", "choices")
# But the stored state goes with these.
_FIXED = (
    *("trainer.train_only", "trainer.freeze", "optimizer.update_every", "optimizer.like_fit"),
    *("optimizer.earlier_steps", "optimizer.scale_init"),
    *("choices.model", "choices.data", "choices.loss"),
)
_FIXED_NAMES = ("_target_", "keras_class", "name", "variables", "minimizes")  # Optimizer and loss.
_SWITCHES = ("momentum", "amsgrad", "centered", "ema_decay")  # Each brings variables along.
_OF_THE_BATCHES = (
    *("seed", "trainer.batch_size", "trainer.shuffle"),
    *("trainer.leave_out", "trainer.overfit_batch"),
)
_OF_THE_LOSS = (
    *("loss", "optimizer.weight_decay_loss", "optimizer.weight_decay_loss_exclude"),
    "optimizer.weight_decay_in_total",
)
_OF_THE_SCORE = (
    "trainer.monitor",
    "trainer.monitor_mode",
    "trainer.eval_batches",
    "trainer.eval_ema",
)


@dataclass(frozen=True)
class Fork:
    composed: Composed
    parent: RunDirectory
    checkpoint: Checkpoint | None  # As the new run takes it. None at step 0.
    record: dict[str, Any]  # `parent` in run.json.

    @contextmanager
    def handed_over(self, run: RunDirectory) -> Iterator[None]:
        """Inside, the new `run` is like one that was interrupted at the checkpoint."""
        try:
            self._copy_to(run)
            yield
        except UserError:
            if "logged_rows" not in run.state():  # Without a history, a refused run is discarded.
                run.metrics_path.unlink(missing_ok=True)
            raise

    def _copy_to(self, run: RunDirectory) -> None:
        assert self.checkpoint is not None
        parent, progress = self.parent, self.checkpoint.progress
        for name in _INHERITED_FILES:
            if (parent.path / name).exists():
                shutil.copyfile(parent.path / name, run.path / name)
        history = MetricsFile(run.metrics_path, 0)
        for row in read_rows(parent.metrics_path, parse=lambda step: step <= progress.step):
            if row.step <= progress.step:
                kept = {tag: v for tag, v in row.scalars.items() if not tag.startswith("test/")}
                history.write(row.step, kept)
        state = parent.state()
        facts = {key: state[key] for key in ("fingerprint", "data_checksum") if key in state}
        run.update_state(step=progress.step, **facts)
        checkpoints.write_checkpoint(run.checkpoints, self.checkpoint.arrays, progress)
        for step in {progress.best_step, progress.scheduled_best_step} - {progress.step}:
            best = checkpoints.checkpoint_path(parent.checkpoints, step or 0)
            if step and best.exists():
                shutil.copyfile(best, run.checkpoints / best.name)


def plan_fork(arguments: Sequence[str], composer: Composer) -> Fork:
    """Reads the parent and checks the overrides. Nothing is written."""
    prepared = composer.prepare(arguments)
    own = {key_of(a): parse_override(a).value() for a in prepared if key_of(a) in _OWN_KEYS}
    overrides = [argument for argument in prepared if key_of(argument) not in _OWN_KEYS]
    if own.get("fork") is None:
        raise UserError("fork_step is set, but fork does not name a run.")
    parent = RunDirectory(str(own["fork"]))
    stored, state = parent.config_to_build(), parent.state()
    if "imported_from" in state:
        raise UserError(f"{parent.path} was imported. Train from it with init.checkpoint=RUN.")
    checkpoint = _checkpoint_at(parent, own.get("fork_step"))
    if checkpoint is None and (settled := parent.settled()):
        stored = as_asked(stored, *settled)
        require_trust(foreign_code(stored), parent.settled_path)
    _forget_the_launch(stored)
    earlier = state.get("parent") or {}
    first = merged(earlier.get("overrides", ()), state.get("overrides", ()))
    config = with_overrides(stored, overrides, None, composer, first)
    record = {"run": str(parent.path), "step": 0, "overrides": first}
    if checkpoint:
        if find_worker(config.hardware).count > 1:
            raise UserError(
                "Several workers cannot fork from a checkpoint. Fork on one machine, with "
                f"trainer.stop_at={checkpoint.progress.step}, and resume that run on all."
            )
        changed = _allowed_changes(stored, config.model_dump())
        record["step"] = step = checkpoint.progress.step
        is_reordered = any(is_under(key, _OF_THE_BATCHES) for key in changed)
        inherited = min(earlier.get("other_batches_until", 0), step)
        record["other_batches_until"] = step if is_reordered else inherited
        checkpoint = _after_changes(checkpoint, changed, stored["trainer"]["batch_size"])
    check_inputs(config, with_model_files=checkpoint is None)
    folder: object = own.get("hydra.run.dir")
    if folder is None:
        folder = f"outputs/{config.choices['model']}/{datetime.now():%Y-%m-%d_%H-%M-%S}"
    elif "${" in str(folder):
        folder = composer.unchecked([a for a in prepared if key_of(a) == "hydra.run.dir"])[1]
    path = local_path(str(folder), "hydra.run.dir")
    if path.resolve().is_relative_to(parent.path.resolve()):
        raise UserError(f"The fork's folder, {path}, should lie outside {parent.path}.")
    composed = Composed(config, path, "hydra.run.dir" not in own, [])
    return Fork(composed, parent, checkpoint, record)


def _checkpoint_at(parent: RunDirectory, step: Any) -> Checkpoint | None:
    kept = [saved for saved in checkpoints.saved_steps(parent.checkpoints) if saved]
    if step is None:
        last = checkpoints.last_good_checkpoint(parent.checkpoints)
        if last is None:
            raise UserError(f"{parent.path} has no checkpoint. To run it anew, add fork_step=0.")
        return last if last.progress.step else None
    if isinstance(step, bool) or step not in (0, *kept):
        raise UserError(
            f"fork_step is {step}, but {parent.path} has no checkpoint of that step. It can be "
            f"forked at: {some_of(map(str, [0, *kept]), 20)}."
        )
    path = checkpoints.checkpoint_path(parent.checkpoints, int(step))
    return checkpoints.read_checkpoint(path) if step else None


def _forget_the_launch(stored: dict[str, Any]) -> None:
    """Where the parent was to stop, and its place in a sweep, say nothing about the fork."""
    stored["trainer"]["stop_at"] = None
    wandb = stored["logger"]["wandb"]
    wandb["name"] = os.environ.get("WANDB_NAME")
    wandb["group"] = os.environ.get("WANDB_RUN_GROUP", wandb.get("group"))


def _allowed_changes(stored: dict[str, Any], wanted: dict[str, Any]) -> list[str]:
    """The keys that differ. It refuses those with which the checkpoint would lose its meaning."""
    old, new, changed = flatten(stored), flatten(wanted), changed_keys(stored, wanted)
    allowed = [*resumable_keys(stored), *_FORKABLE]
    is_unsettled = given_keys(wanted["optimizer"]) is not None

    def is_fixed(key: str) -> bool:
        name = key.rpartition(".")[2]
        is_switched = name in _SWITCHES and bool(old.get(key)) != bool(new.get(key))
        is_of_the_state = is_under(key, ["optimizer", "loss"]) and (
            name in _FIXED_NAMES or is_switched
        )
        return is_of_the_state or key in _FIXED or (is_unsettled and key.startswith("choices."))

    for key in changed:
        if is_fixed(key) or not is_under(key, allowed):
            raise UserError(
                f"{key.removeprefix('choices.')} cannot change from {old.get(key)} to "
                f"{new.get(key)} in a fork from a checkpoint, whose state goes with it. Start from "
                "the beginning with fork_step=0, or from the weights with init.checkpoint=RUN."
            )
    return changed


def _after_changes(checkpoint: Checkpoint, changed: Sequence[str], batch_size: int) -> Checkpoint:
    progress, arrays = checkpoint.progress, checkpoint.arrays
    if "trainer.batch_size" in changed:
        position = progress.stream_position
        if position and "examples" not in position:
            raise UserError(
                "trainer.batch_size cannot change in a fork from a checkpoint, since the data is a "
                "stream. Start from the beginning with fork_step=0."
            )
        progress.stream_position = position_on_resizing(progress.step, batch_size, position)
    has_other_loss = any(is_under(key, _OF_THE_LOSS) for key in changed)
    if has_other_loss:  # The probe would take its values for a sign of changed code.
        of_the_loss = ("probe/values/live/losses/", "probe/values/ema/losses/")
        arrays = {name: v for name, v in arrays.items() if not name.startswith(of_the_loss)}
        progress.noise_sums = []
    if has_other_loss or any(is_under(key, _OF_THE_SCORE) for key in changed):
        progress.forget_evaluations()
    return replace(checkpoint, arrays=arrays)
