"""The folder of `normscope.repair`: a sweep, with the user's function and examples beside it."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from operator import call
from pathlib import Path
from shutil import rmtree
from types import ModuleType
from typing import Any

import cloudpickle
import numpy as np

from normscope.errors import UserError
from normscope.files import local_path, replacing
from normscope.interface import Arrays
from normscope.notebook.cells import digest_of_function, stored_function
from normscope.review.results import Place
from normscope.runs.directory import RunDirectory, new_folder
from normscope.runs.sweep import SweepDirectory, SweepJob
from normscope.sweeps.job import run_job

_DEFAULT = Path("outputs", "repairs")


class RepairFolder:
    def __init__(self, directory: Place | None) -> None:
        if directory is None:
            directory = new_folder(_DEFAULT / f"{datetime.now():%Y-%m-%d_%H-%M-%S}")
        self.sweep = SweepDirectory(local_path(directory, "directory"))
        self.path, self.data_path = self.sweep.path, self.sweep.path / "data.npz"
        self._is_new = not self.sweep.exists()
        entries = {entry.name for entry in self.path.glob("[!.]*")}
        if self.path.is_file() or (self._is_new and entries):
            raise UserError(
                f"directory is {self.path}, but should be a new folder, or that of an earlier call."
            )

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """A program that fails before its first step leaves the folder free for the next."""
        with self.sweep.claimed():
            try:
                yield
            except BaseException:
                if self._is_new and not any(self.path.glob("*/metrics.jsonl")):
                    for entry in self.path.glob("[!.]*"):
                        rmtree(entry) if entry.is_dir() else entry.unlink()
                raise

    def keep_function(self, make: Callable[[], Any]) -> str:
        """Returns its dotted name. The stored one has no parameters, so a run offers it nothing."""
        function = partial(call, make)
        try:
            with _own_modules_copied():
                return self._kept(function)
        except _NotStorableError:  # A module's function can go by its name.
            return self._kept(function)

    def keep_program(self, arrays: Arrays, overrides: Sequence[str]) -> None:
        if self._is_new:
            with replacing(self.data_path) as scratch, scratch.open("wb") as file:
                np.savez(file, allow_pickle=False, **arrays)
            self.sweep.write(self.sweep.new_plan(overrides, None))
            return
        with np.load(self.data_path) as stored:
            if set(stored) != set(arrays) or not all(
                _same(stored[k], a) for k, a in arrays.items()
            ):
                raise self._taken("other examples")
        if others := set(self.sweep.plan().overrides) - set(overrides):
            raise self._taken(f"other arguments ({' '.join(sorted(others))})")
        if self.sweep.plan().overrides != list(overrides):
            raise self._taken("other arguments")
        self.sweep.keep_only_the_jobs(overrides)

    def trained(self, name: str, overrides: Sequence[str]) -> RunDirectory:
        """Starts or continues the job of this name, unless it has ended."""
        plan = self.sweep.plan()
        job = next((job for job in plan.jobs if job.overrides == list(overrides)), None)
        if job is None:
            earlier = sum(job.name == name for job in plan.jobs)  # With other changes.
            folder = f"{name}-{earlier + 1}" if earlier else name
            job = SweepJob(
                number=len(plan.jobs), directory=folder, name=name, overrides=list(overrides)
            )
            plan.jobs.append(job)
            self.sweep.write(plan)
        self.sweep.wait_for(job)
        run_job(self.sweep, job.number, shown=False)
        return self.sweep.run(job)

    def _kept(self, function: Callable[[], Any]) -> str:
        try:
            module = self.path / f"make_{digest_of_function(function)}.py"
        except Exception as error:  # Each object that the function uses pickles itself.
            raise _NotStorableError(
                f"make uses an object that cannot be stored ({error}). Make that object inside it."
            ) from None
        if self._is_new:
            return stored_function("make", function, module)[0]
        if not module.exists():
            raise self._taken("another function")
        return f"{module.stem}.make"

    def _taken(self, what: str) -> UserError:
        return UserError(
            f"{self.path} holds the repair of {what}, which is never overwritten. Give another "
            "directory."
        )


class _NotStorableError(UserError):
    pass


def _same(one: Any, other: Any) -> bool:
    return np.array_equal(one, other, equal_nan=one.dtype.kind == other.dtype.kind == "f")


@contextmanager
def _own_modules_copied() -> Iterator[None]:
    """Inside, the user's modules are pickled as they are now.

    Importing one again might run a whole script, and would miss what was set in it since.
    """
    before = cloudpickle.list_registry_pickle_by_value()
    own = [m for name, m in sys.modules.copy().items() if name not in before and _is_own(name, m)]
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in own:
            with suppress(ValueError):
                cloudpickle.unregister_pickle_by_value(module)


def _is_own(name: str, module: Any) -> bool:
    if type(module) is not ModuleType or name.partition(".")[0] == "normscope":
        return False
    file = vars(module).get("__file__") or ""
    is_installed = "-packages" in file or name.partition(".")[0] in sys.stdlib_module_names
    return module.__name__ == name and file.endswith(".py") and not is_installed
