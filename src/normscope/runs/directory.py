"""A run's folder: claiming it, and its config, state and data description."""

import json
import logging
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

import yaml

from normscope.config.components import model_file, spec_of
from normscope.config.fields import mapping_at
from normscope.config.option_files import SAFE_YAML
from normscope.config.trust import foreign_code, require_trust
from normscope.data.cache import digest
from normscope.errors import UserError, warn_once
from normscope.files import (
    DISK_FULL,
    local_path,
    remove_partial_files,
    replacing,
    write_json,
    write_text,
)
from normscope.runs import migrate
from normscope.runs.locking import HEARTBEAT, has_writer, locked
from normscope.runs.migrate import FORMAT, OLDEST_FORMAT

log = logging.getLogger(__name__)

_FIRST_STATE: dict[str, Any] = {"format": FORMAT, "status": "running", "step": 0, "metrics": {}}
_MODEL_FACTS = ("sizes", "batch", "assets")  # The parts of data.json that the weights go with.

Status = Literal["running", "finished", "stopped", "interrupted", "diverged", "failed"]
SUCCESSES = ("finished", "stopped")
Announce = Callable[[Path], object]  # Is told the folder of a run or a sweep, once that is known.

_OWN_NAMES = (
    "run.json",
    "config.yaml",
    "settled.yaml",
    "data.json",
    "splits.npz",
    "probe_batch.safetensors",
    "initial.keras",
    "metrics.jsonl",
    "layers.json",
    "task.json",
    "diagnosis.json",
    "examples.json",
    "highest_losses.csv",
    "uncommitted.diff",
    "user.diff",
    "checkpoints",
    "faults",
    "predictions",
    "samples",
    "tensorboard",
    "wandb",
)


class RunDirectory:
    """Reads a run, and writes it while `create` or `reopen` holds its lock."""

    def __init__(self, path: str | Path) -> None:
        self.path = local_path(path, "The run").absolute()
        self.metrics_path = self.path / "metrics.jsonl"
        self.settled_path = self.path / "settled.yaml"
        self.splits_path = self.path / "splits.npz"
        self.probe_batch_path = self.path / "probe_batch.safetensors"
        self.initial_model = self.path / "initial.keras"  # A copy of `model.file`.
        self.checkpoints = self.path / "checkpoints"
        self.tensorboard = self.path / "tensorboard"

    def state(self) -> dict[str, Any]:
        """The content of run.json or, if that is lost, what the other files tell of it."""
        try:
            state = self._stored_state()
        except UserError as error:
            if not (self._has_whole_config() or self._looks_watched()):
                raise
            warn_once(
                f"{str(error).rstrip('.')}. Its config, logs and checkpoints are used instead, and "
                "resuming writes it anew."
            )
            return self._recovered_state()
        migrate.require_known_format(state["format"], self.path / "run.json")
        return state

    def config(self) -> dict[str, Any]:
        stored_format = self.state()["format"]  # First, since a writer raises it last.
        return migrate.config(self._read("config.yaml"), stored_format)

    def config_to_build(self) -> dict[str, Any]:
        """The config, for a caller that will import the classes that it names."""
        if self.state().get("watched"):
            raise UserError(
                f"{self.path} was written by normscope.watch, which keeps norms but no model. "
                "It can be read by diagnose, report and dashboard."
            )
        config = self.config()
        if not isinstance(config.get("choices"), dict) or "hardware" not in config:
            raise UserError(f"{self.path / 'config.yaml'} is not the whole config of a run.")
        if self.initial_model.is_file():  # The original may have moved or changed.
            config = _with_model_file(config, str(self.initial_model))
        require_trust(foreign_code(config), self.path / "config.yaml")
        if "imported_from" in self.state():
            migrate.imported_config(config, self.data())
        return config

    def data(self) -> dict[str, Any] | None:
        """The data's sizes, assets and batch layout, or None if the run never got that far."""
        path = self.path / "data.json"
        if not path.exists():
            return None
        description = self._read("data.json")
        if not all(isinstance(description.get(key), dict) for key in _MODEL_FACTS):
            raise UserError(f"{path} should have {', '.join(_MODEL_FACTS)}. Put the file back.")
        if self.state().get("data_checksum") not in (None, _checksum(description)):
            raise UserError(
                f"{path} has changed since the run wrote it, so the model's inputs and outputs "
                "may get the wrong names or scales. Put the file back or, if the change is yours, "
                "remove data_checksum from run.json."
            )
        return migrate.data_description(description)

    def layer_order(self) -> dict[str, list[str]]:
        """The names of `activations` and of `variables` from input to output, if known."""
        return self._read("layers.json") if (self.path / "layers.json").exists() else {}

    def is_being_written(self) -> bool:
        """Whether a process is writing the run. Looking changes no file."""
        return has_writer(self.path)

    def status(self) -> str:
        """As in run.json, but `killed` for a run whose process ended without a last word."""
        status = self.state().get("status")
        if status != "running" or self.is_being_written():
            return str(status)
        status = self.state()["status"]  # It may have ended just now.
        return "killed" if status == "running" else str(status)

    def has_ended(self) -> bool:
        """A run that `trainer.stop_at` has stopped has ended only if it had no step left."""
        status = self.status()
        return status in ("finished", "diverged") or (
            status == "stopped" and bool(self.state().get("reached_end"))
        )

    def settled(self) -> tuple[dict[str, Any], dict[str, Any]] | None:
        """The config as it was asked for, and as the model and the data then completed it."""
        if not self.settled_path.exists():
            return None
        both = self._read(self.settled_path.name)
        return mapping_at(both, "asked"), mapping_at(both, "used")

    def write_settled(self, asked: dict[str, Any], used: dict[str, Any]) -> None:
        if asked != used:
            _write_yaml(self.settled_path, {"asked": asked, "used": used})

    def update_state(self, **changes: Any) -> None:
        state = self.state() | changes | {"updated": now()}
        if state.pop("recovered", False) and (self.path / "run.json").exists():
            shutil.copyfile(self.path / "run.json", self.path / "run.json.damaged")
        write_json(self.path / "run.json", state)

    def write_config(self, config: dict[str, Any]) -> None:
        """The format is raised afterwards, so that a kill never leaves an old config under it."""
        if model_file(mapping_at(config, "model")) == str(self.initial_model):
            config = _with_model_file(config, model_file(self.config()["model"]))
        _write_yaml(self.path / "config.yaml", config)
        self.update_state(format=FORMAT)

    def keep_model_file(self, config: dict[str, Any]) -> None:
        """Later commands rebuild the model from this copy, which is as private as the original."""
        file = model_file(config["model"])
        if file and Path(file).is_file() and os.access(file, os.R_OK):  # Or the model refuses it.
            with replacing(self.initial_model) as scratch:
                scratch.touch(Path(file).stat().st_mode & 0o666 | 0o600)
                shutil.copyfile(file, scratch)

    def write_data(self, description: dict[str, Any]) -> None:
        self.update_state(data_checksum=None)  # A kill may come between the two files.
        write_json(self.path / "data.json", description)
        self.update_state(data_checksum=_checksum(self._read("data.json")))

    @classmethod
    @contextmanager
    def create(
        cls, path: Path, config: dict[str, Any], *, numbered: bool = False, **state: Any
    ) -> Iterator["RunDirectory"]:
        """Starts a run at `path`; if `numbered`, at `path-2` and so on when that is taken.

        A run that is refused before its first step leaves nothing behind.
        """
        try:
            run = cls(new_folder(path) if numbered else path)
            existed = run.path.exists() and not numbered
            run.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(f"The run directory {path} cannot be made: {error.strerror}.") from None
        run.refuse_if_taken()
        with locked(run.path):
            run.refuse_if_taken()
            run.set_aside_another_config(config)
            try:
                _write_yaml(run.path / "config.yaml", config)
                write_json(run.path / "run.json", _FIRST_STATE | {"created": now()} | state)
                yield run
            except (UserError, OSError) as error:
                is_refusal = isinstance(error, UserError) or error.errno in DISK_FULL
                if is_refusal and not run.metrics_path.exists():
                    run.discard(keep_folder=existed)
                raise

    @classmethod
    @contextmanager
    def reopen(cls, path: str | Path) -> Iterator["RunDirectory"]:
        run = cls(path)
        run.state()
        with locked(run.path):
            remove_partial_files(run.path)
            yield run

    def refuse_if_taken(self) -> None:
        taken = [name for name in _OWN_NAMES if (self.path / name).exists()]
        can_resume = self._has_whole_config()
        # A config alone is what a launch leaves that is killed before it writes run.json.
        if taken and not (taken == ["config.yaml"] and can_resume):
            advice = "Continue it with resume=DIR, or choose" if can_resume else "Choose"
            raise UserError(
                f"{self.path} already holds {taken[0]}, and a run is never overwritten. {advice} "
                "another directory."
            )

    def set_aside_another_config(self, config: dict[str, Any]) -> None:
        path = self.path / "config.yaml"
        if path.exists() and self._read(path.name) != config:
            kept = path.replace(self.path / "config.unstarted.yaml")
            log.info("An earlier launch took no step here. Its config is kept as %s.", kept)

    def discard(self, keep_folder: bool) -> None:
        for entry in (self.path / name for name in (*_OWN_NAMES, ".lock", HEARTBEAT)):
            if entry.is_dir():
                shutil.rmtree(entry)
            else:
                entry.unlink(missing_ok=True)
        if not keep_folder and not any(self.path.iterdir()):
            self.path.rmdir()

    def _stored_state(self) -> dict[str, Any]:
        if not (self.path / "run.json").is_file():
            found = "has no run.json" if self.path.exists() else "does not exist"
            raise UserError(f"{self.path} {found}, but should be a run directory.")
        state = self._read("run.json")
        if isinstance(state.get("format"), int) and state["format"] > FORMAT:
            return state  # It may have other keys.
        for key, first in _FIRST_STATE.items():
            if not isinstance(state.get(key), type(first)):
                raise UserError(
                    f"{self.path / 'run.json'} is damaged: {key} is {state.get(key)!r}."
                )
        return state

    def _has_whole_config(self) -> bool:
        with suppress(UserError):
            return {"choices", "hardware", "trainer"} <= self._read("config.yaml").keys()
        return False

    def _looks_watched(self) -> bool:
        with suppress(UserError):
            keys = self._read("config.yaml").keys()
            return "collections" in keys and "hardware" not in keys and self.metrics_path.exists()
        return False

    def _recovered_state(self) -> dict[str, Any]:
        """As of a run that was killed after its last checkpoint."""
        steps = [path.stem.removeprefix("step-") for path in self.checkpoints.glob("*.safetensors")]
        last = max((int(step) for step in steps if step.isdecimal()), default=0)
        state = _FIRST_STATE | {"format": OLDEST_FORMAT, "step": last, "recovered": True}
        if self._looks_watched():
            state["watched"] = True
        with suppress(UserError):
            state["fingerprint"] = self._read("data.json").get("fingerprint")
        return state

    def _read(self, name: str) -> dict[str, Any]:
        path = self.path / name
        try:
            text = path.read_text(encoding="utf-8-sig")
            content = yaml.load(text, SAFE_YAML) if name.endswith(".yaml") else json.loads(text)
        except (OSError, ValueError, yaml.YAMLError) as error:
            raise UserError(f"{path} cannot be read: {error}") from None
        if not isinstance(content, dict):
            raise UserError(f"{path} holds {content!r}, but should hold keys and values.")
        return content


def _write_yaml(path: Path, content: dict[str, Any]) -> None:
    write_text(path, yaml.safe_dump(content, sort_keys=False, allow_unicode=True))


def _with_model_file(config: dict[str, Any], file: str | None) -> dict[str, Any]:
    model = mapping_at(config, "model")
    key = spec_of(model, "model").model_file
    return config | {"model": model | {key: file}} if model_file(model) else config


def _checksum(description: dict[str, Any]) -> str:
    """Of the values, so that an editor's layout and line ends change nothing."""
    return digest([description.get(key) for key in _MODEL_FACTS])


def new_folder(path: Path) -> Path:
    """Makes `path`, or the first of `path-2`, `path-3`, ... that no other process has made."""
    candidate, number = path, 1
    while True:
        try:
            candidate.mkdir(parents=True)
            return candidate
        except FileExistsError:
            if not candidate.exists():
                raise
        number += 1
        candidate = path.with_name(f"{path.name}-{number}")


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
