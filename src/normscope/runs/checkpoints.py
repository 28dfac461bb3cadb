"""Checkpoint files: named arrays and the loop's progress in one safetensors file per step."""

import json
import logging
import re
import zlib
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from normscope.config.schema import Which, as_which
from normscope.data.strings import packed, unpacked
from normscope.errors import UserError, some_of
from normscope.files import replacing
from normscope.interface import Arrays
from normscope.runs import migrate
from normscope.runs.directory import RunDirectory
from normscope.runs.progress import Progress

log = logging.getLogger(__name__)

_FILE_NAME = re.compile(r"step-(\d+)\.safetensors")
_PROGRESS_FIELDS = [each.name for each in fields(Progress)]


@dataclass
class Probe:
    """What the user's code gave for a batch, with a checkpoint's weights. See `code_check.py`."""

    batch: Arrays
    settings: dict[str, Any]  # By dotted key.
    values: Arrays = field(default_factory=dict)  # As in `live/outputs/logits`, `ema/losses/total`.
    margins: dict[str, float] = field(default_factory=dict)  # How far each value may be off.

    def as_arrays(self) -> Arrays:
        notes = json.dumps({"settings": self.settings, "margins": self.margins})
        return {
            **{f"probe/batch/{key}": v for key, v in packed(self.batch).items()},
            **{f"probe/values/{name}": value for name, value in self.values.items()},
            "probe/json": np.frombuffer(notes.encode(), np.uint8),
        }


@dataclass(frozen=True)
class Checkpoint:
    """`arrays` are named `model/<variable>`, `ema/<variable>`, `optimizer/...` and so on."""

    path: Path
    arrays: Arrays
    progress: Progress
    missing_fields: list[str]  # Of `progress`, which has their defaults instead.

    def weights(self, *, ema: bool) -> Arrays:
        """The model's variables by name, with their moving averages in place if asked for."""
        if ema and not arrays_under(self.arrays, "ema/"):
            raise UserError(
                f"{self.path} has no EMA weights, since its run had no optimizer.ema_decay."
            )
        return weights_in(self.arrays, ema=ema)

    def lookups(self) -> dict[str, Arrays]:
        """By layer, the vocabulary that it was trained with. See `runtime/lookups.py`."""
        states: dict[str, Arrays] = {}
        for name, values in unpacked(arrays_under(self.arrays, "lookups/")).items():
            path, _, key = name.rpartition("/")
            states.setdefault(path, {})[key] = values
        return states

    def probe(self) -> Probe | None:
        """Only a run of the user's own model or loss has one."""
        if "probe/json" not in self.arrays:
            return None
        notes = json.loads(self.arrays["probe/json"].tobytes())
        batch, values = (
            arrays_under(self.arrays, "probe/batch/"),
            arrays_under(self.arrays, "probe/values/"),
        )
        return Probe(unpacked(batch), notes["settings"], values, notes["margins"])


class DamagedCheckpointError(UserError):
    pass


def weights_in(arrays: Arrays, *, ema: bool) -> Arrays:
    return arrays_under(arrays, "model/") | (arrays_under(arrays, "ema/") if ema else {})


def checkpoint_path(folder: Path, step: int) -> Path:
    return folder / f"step-{step:08d}.safetensors"


def saved_steps(folder: Path) -> list[int]:
    found = (_FILE_NAME.fullmatch(path.name) for path in folder.glob("*"))
    return sorted(int(match[1]) for match in found if match)


def write_checkpoint(folder: Path, arrays: Arrays, progress: Progress) -> None:
    state = json.dumps(asdict(progress))
    metadata = {"format": str(migrate.FORMAT), "progress": state}
    metadata["crc32"] = str(checksum(arrays, state))
    write_arrays(checkpoint_path(folder, progress.step), arrays, metadata)


def write_arrays(path: Path, arrays: Arrays, metadata: dict[str, str] | None = None) -> None:
    contiguous = {name: np.require(array, requirements="C") for name, array in arrays.items()}
    with replacing(path) as scratch:
        scratch.write_bytes(save(contiguous, metadata))


def read_checkpoint(path: Path) -> Checkpoint:
    """Only a file that is torn, or fails its checksum, is damaged. Its fields may be any."""
    try:
        with safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            migrate.require_known_checkpoint(metadata, path)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, FileNotFoundError) as error:
        raise DamagedCheckpointError(f"{path} is not a whole checkpoint ({error}).") from None
    except OSError as error:  # The file may be fine, so it must not be passed over.
        raise UserError(f"{path} cannot be read: {error}.") from None
    can_be_checked = "crc32" in metadata and "progress" in metadata
    if can_be_checked and metadata["crc32"] != str(checksum(arrays, metadata["progress"])):
        raise DamagedCheckpointError(f"{path} is not a whole checkpoint (its checksum is wrong).")
    stored = _stored_progress(path, metadata)
    missing = migrate.unrecorded_progress(stored, _PROGRESS_FIELDS)
    return Checkpoint(path, arrays, _progress(stored), missing)


def last_good_checkpoint(folder: Path) -> Checkpoint | None:
    for step in reversed(saved_steps(folder)):
        try:
            return read_checkpoint(checkpoint_path(folder, step))
        except DamagedCheckpointError as error:
            log.warning("%s Passing over it.", error)
    return None


def chosen_checkpoint(run: RunDirectory, given: object) -> Which:
    """What a user asked for, refused unless the run can give it. No checkpoint is read."""
    try:
        which = as_which(given)
    except ValueError as error:
        raise UserError(f"The checkpoint is {given!r}, but {error}.") from None
    kept = saved_steps(run.checkpoints)
    if isinstance(which, int) and which not in kept:
        raise UserError(
            f"{run.path} has no checkpoint of step {which}. The steps that it keeps are: "
            f"{some_of(map(str, kept), 100) or 'none'}. To keep more, train with a higher "
            "trainer.keep_checkpoints, and a trainer.checkpoint_every that divides the step."
        )
    return which


def find_checkpoint(path: Path, which: Which) -> Checkpoint:
    """Reads a checkpoint file, or one of a run's. Without validation, last is best."""
    if path.is_file():
        found = read_checkpoint(path)
        if which not in ("best", "last", found.progress.step):
            raise UserError(
                f"{path} is the checkpoint of step {found.progress.step}, but step {which} was "
                "asked for. Name the run's directory instead."
            )
        return found
    run = RunDirectory(path.parent if path.name == "checkpoints" else path)
    run.state()
    if isinstance(step := chosen_checkpoint(run, which), int):
        return read_checkpoint(checkpoint_path(run.checkpoints, step))
    last = last_good_checkpoint(run.checkpoints)
    if last is None:
        raise UserError(f"{run.path} has no checkpoint to load.")
    if which == "last" or last.progress.best_step in (None, last.progress.step):
        return last
    return read_checkpoint(checkpoint_path(run.checkpoints, last.progress.best_step or 0))


def prune(folder: Path, keep: int) -> None:
    """Keeps the last few, and whichever was best as of each, since any may be resumed from."""
    steps = saved_steps(folder)
    kept = set(steps[-keep:])
    for step in steps[-keep:]:
        path = checkpoint_path(folder, step)
        try:
            with safe_open(path, framework="numpy") as file:
                progress = _progress(_stored_progress(path, file.metadata() or {}))
        except (SafetensorError, UserError):
            return  # An older file may be the only good one.
        kept.update(filter(None, [progress.best_step, progress.scheduled_best_step]))
    for step in set(steps) - kept:
        checkpoint_path(folder, step).unlink()


def set_aside_after(folder: Path, step: int) -> None:
    """Renames the damaged checkpoints that a resumed run passed over."""
    for path in (checkpoint_path(folder, later) for later in saved_steps(folder) if later > step):
        path.replace(path.with_suffix(".damaged"))


def checksum(arrays: Arrays, state: str = "") -> int:
    crc = zlib.crc32(state.encode())
    for name in sorted(arrays):
        crc = zlib.crc32(arrays[name].tobytes(), zlib.crc32(name.encode(), crc))
    return crc


def _stored_progress(path: Path, metadata: dict[str, str]) -> dict[str, Any]:
    """The file's name also tells the step."""
    named = _FILE_NAME.fullmatch(path.name)
    try:
        return {"step": int(named[1]) if named else 0} | json.loads(metadata.get("progress", "{}"))
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} holds a progress that cannot be read: {error}.") from None


def _progress(stored: dict[str, Any]) -> Progress:
    upgraded = migrate.progress(stored)
    return Progress(**{name: upgraded[name] for name in _PROGRESS_FIELDS if name in upgraded})


def arrays_under(arrays: Arrays, prefix: str) -> Arrays:
    return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}
