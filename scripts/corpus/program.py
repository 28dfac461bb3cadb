"""What a program of the corpus is, and how it is run.

A program is a function that takes a `Trial`, trains something, and returns its error on held-out
data. A buggy program is run twice, with `trial.buggy` on and off. The second run is its twin.
"""

import importlib
import json
import math
import pkgutil
import shutil
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import normscope
from normscope.config.compose import Composer
from normscope.runs.directory import RunDirectory
from normscope.startup import load_tensorflow

_SEEDS = {"tuning": 0, "scoring": 1}
_HARM = 1.5  # A bug counts if it multiplies the twin's error by this much.


@dataclass(frozen=True)
class Trial:
    buggy: bool
    seed: int
    directory: Path

    @property
    def random(self) -> np.random.Generator:
        """A new generator, so a bug and its twin draw the same data."""
        return np.random.default_rng(self.seed)

    def watch(self, model: Any, **arguments: Any) -> Any:
        return normscope.watch(model, self.directory, logger="local", **arguments)

    def train(self, *overrides: str) -> dict[str, float]:
        """Runs one of normscope's own models, and returns its `eval/` and `test/` metrics."""
        from normscope.training.job import Job

        quiet = ["logger=local", "logger.samples=0", "hardware.threads=1"]
        config = Composer().compose([f"seed={self.seed}", *quiet, *overrides]).config
        with RunDirectory.create(self.directory, config.model_dump()) as run:
            return Job(config, run).run().metrics


Function = Callable[[Trial], float]


@dataclass(frozen=True)
class Program:
    function: Function
    cause: str | None  # None for a healthy program.

    @property
    def part(self) -> str:
        return self.function.__module__.split(".")[1]

    @property
    def name(self) -> str:
        return f"{self.function.__module__.split('.', 1)[1]}.{self.function.__name__}"

    def directory(self, folder: Path, *, buggy: bool) -> Path:
        return folder / f"{self.name}.{'bug' if buggy else 'healthy'}"

    def result(self, folder: Path) -> dict[str, float] | None:
        """The errors and the seconds of an earlier `run`, if there was one."""
        path = folder / f"{self.name}.json"
        return json.loads(path.read_text()) if path.exists() else None

    def run(self, folder: Path) -> dict[str, float]:
        started = time.monotonic()
        result = {"healthy": self._run_once(folder, buggy=False)}
        if self.cause:
            result["bug"] = self._run_once(folder, buggy=True)
        result["seconds"] = time.monotonic() - started
        (folder / f"{self.name}.json").write_text(json.dumps(result))
        return result

    def _run_once(self, folder: Path, *, buggy: bool) -> float:
        import keras

        directory, seed = self.directory(folder, buggy=buggy), _SEEDS[self.part]
        shutil.rmtree(directory, ignore_errors=True)
        keras.backend.clear_session()
        keras.utils.set_random_seed(seed)
        with Path(f"{directory}.log").open("w") as log, redirect_stdout(log):
            return float(self.function(Trial(buggy, seed, directory)))


_PROGRAMS: list[Program] = []


def bug(cause: str | None) -> Callable[[Function], Function]:
    """Registers a buggy program with its true cause."""

    def register(function: Function) -> Function:
        _PROGRAMS.append(Program(function, cause))
        return function

    return register


healthy = bug(None)


def programs(part: str) -> list[Program]:
    load_tensorflow()
    package = importlib.import_module(f"corpus.{part}")
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")
    return [program for program in _PROGRAMS if program.part == part]


def is_harmful(result: dict[str, float]) -> bool:
    return not math.isfinite(result["bug"]) or result["bug"] > _HARM * result["healthy"]
