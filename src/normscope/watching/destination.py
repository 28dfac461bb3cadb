"""Where a watched run goes: on in an earlier run, or into a new directory."""

import os
import re
from collections.abc import Iterable
from datetime import datetime
from glob import escape
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import keras

from normscope.errors import UserError
from normscope.files import local_path
from normscope.runs.directory import RunDirectory
from normscope.watching.resuming import (
    POINTS_FILE,
    Arrival,
    ResumePoint,
    is_cut_short,
    resume_point,
    run_that_ends_here,
)


class Trial(NamedTuple):
    name: str
    hyperparameters: dict[str, Any]


class Place(NamedTuple):
    folder: Path
    is_numbered: bool = False  # Whether it is `folder-2` and so on, if `folder` exists.
    point: ResumePoint | None = None  # Where the run in `folder` goes on. None for a new run.


class Destination:
    """It holds nothing but paths, so a watcher's copies share it."""

    def __init__(self, directory: str | os.PathLike[str] | None, name: str | None) -> None:
        self.directory = _checked(directory) if directory else None
        self._held_a_run = self.directory is not None and _has_run(self.directory)
        self._outputs = Path("outputs").absolute()
        self.trials = self.directory or self._outputs / _plain(name or "search") / _now()

    def may_continue(self, arrival: Arrival) -> bool:
        """Whether `place` could answer with anything but a new run."""
        if self.directory:
            return _has_run(self.directory)
        return bool(arrival.optimizer_step and run_that_ends_here(self._nearby(), arrival))

    def place(
        self, name: str, arrival: Arrival | None, last: Path | None, *, has_backup: bool
    ) -> Place:
        """`arrival` is None unless training resumes. `last` is this watcher's run before."""
        reason = "training does not resume here: it is at epoch 0, or its optimizer at step 0"
        named = last or self.directory
        found = arrival and run_that_ends_here([*filter(None, [named]), *self._nearby()], arrival)
        if found:
            return Place(found[0].path, point=found[1])
        if arrival and named and _has_run(named):
            try:
                return Place(named, point=resume_point(RunDirectory(named), arrival))
            except UserError as error:
                reason = str(error).rstrip(".")
        if self.directory is None:
            return Place(self._outputs / _plain(name) / _now(), is_numbered=True)
        if self._held_a_run and last is None and _has_run(self.directory):
            # A job that was killed before its first backup must be able to start again.
            if has_backup and is_cut_short(RunDirectory(self.directory)):
                return Place(self.directory)  # The writer takes a numbered sibling.
            raise UserError(
                f"{self.directory} already holds a run, and a run is never overwritten. It cannot "
                f"be continued, because {reason}. To continue it, restore its model and pass fit "
                "an initial_epoch above 0, or pass watch the optimizer of your own loop. "
                "Otherwise choose another directory."
            )
        return Place(self.directory)

    def place_of_trial(self, trial: Trial) -> Place:
        """Even a trial that resumes gets a new run: several may start from the same weights."""
        if _has_run(self.trials):
            raise UserError(
                f"{self.trials} holds a run, but a search needs a folder for its trials' runs. "
                "Choose another directory."
            )
        folders = (self.trials / _plain(trial.name) / f"execution_{n}" for n in count())
        return Place(next(folder for folder in folders if not folder.exists()))

    def _nearby(self) -> list[Path]:
        """The runs that this watcher or a copy of it could have begun, the newest first."""
        if self.directory:
            numbered = self.directory.parent.glob(f"{escape(self.directory.name)}-[0-9]*")
            files = [folder / POINTS_FILE for folder in (self.directory, *numbered)]
        else:
            files = list(self._outputs.glob(f"*/*/{POINTS_FILE}"))
        files = sorted(filter(os.path.isfile, files), key=os.path.getmtime, reverse=True)
        return [file.parent for file in files]


def has_backup(callbacks: Iterable[Any]) -> bool:
    return any(isinstance(callback, keras.callbacks.BackupAndRestore) for callback in callbacks)


def trial_among(callbacks: Iterable[Any]) -> Trial | None:
    """KerasTuner adds a callback of its own to each `fit`, which holds the trial."""
    for callback in callbacks:
        trial = getattr(callback, "trial", None)
        values = getattr(getattr(trial, "hyperparameters", None), "values", None)
        if trial is not None and isinstance(values, dict):
            return Trial(f"trial_{trial.trial_id}", dict(values))
    return None


def _checked(directory: str | os.PathLike[str]) -> Path:
    """Refuses a place where no run could ever be written. A full disk may get room."""
    path = local_path(directory, "directory").absolute()
    nearest = next(place for place in (path, *path.parents) if os.path.lexists(place))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise UserError(
            f"directory is {directory}, but {nearest} is no folder that you can write to."
        )
    run = RunDirectory(path)
    if not _has_run(path):
        run.refuse_if_taken()
    elif not run.state().get("watched"):
        raise UserError(
            f"{directory} already holds a run of `train`, and a run is never overwritten. Choose "
            "another directory."
        )
    return path


def _has_run(folder: Path) -> bool:
    return os.path.exists(folder / "run.json")  # noqa: PTH110 - It may not be readable.


def _plain(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", name)


def _now() -> str:
    return f"{datetime.now():%Y-%m-%d_%H-%M-%S}"
