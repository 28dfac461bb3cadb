"""What a program of the corpus is, and how it is run.

A program is a function that takes a `Trial`, trains something, and returns its error on held-out
data. It is found in any module below `tuning/` or `scoring/`:

    @bug("learning_rate_low")
    def penguins_with_a_tiny_rate(trial: Trial) -> float:
        data = split(*real_data.penguins(), trial.random).standardized()

        def make() -> keras.Model:
            model = keras.Sequential([keras.Input((4,)), Dense(16, "relu"), Dense(3, "softmax")])
            model.compile(Adam(1e-5 if trial.buggy else 0.01), "sparse_categorical_crossentropy")
            return model

        outputs = trial.fit(
            make, data.x, data.y, data.x_test, epochs=20, validation_data=data.validation
        )
        return error_rate(outputs, data.y_test)

`split` is in `splits.py`, and `error_rate` in `errors.py`. A program without a bug is `@healthy()`.
A buggy program is run with `trial.buggy` on and off, and the second run is its twin. The bug counts
only if it does harm: see `is_harmful`. The causes are listed in `normscope.runs.findings`.

Each program is run in two ways, under `watch` and under `train`, and `fitting.py` says how they
differ. One that needs callbacks, a loop or a `train_step` of its own, or batches in a fixed order
says `only="watch"`, and may call `trial.watch` itself. One that calls `trial.train` says
`only="train"`. If `train` refuses a bug before the first step, that is counted apart.

A bug says `mendable=False` if no overrides could close four fifths of the gap to its twin, as when
most labels are wrong, the target leaks, or the error is measured against the faulty examples. A
model gave these labels by reading, before any repair was run. They count only for programs that
call `trial.fit`, since `normscope.repair` takes no others.

    scripts/diagnosis_study.py FOLDER --parts tuning --train penguins_with_a_tiny_rate

trains the program and prints its errors, and `--again` does so after an edit. FOLDER has a .log
with the console's text for each run.
"""

import importlib
import json
import math
import pkgutil
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

import normscope
from corpus import fitting
from normscope.startup import load_tensorflow

Way = Literal["watch", "train"]
WAYS: tuple[Way, ...] = ("watch", "train")
REFUSED = "refused"  # In place of a bug's error.

_SEEDS = {"tuning.first": 0, "tuning.second": 1, "tuning": 2, "scoring": 3}  # The first that fits.
_HARM = 1.5  # A bug counts if it multiplies the twin's error by this much.


@dataclass(frozen=True)
class Trial:
    buggy: bool
    way: Way
    seed: int
    directory: Path

    @property
    def random(self) -> np.random.Generator:
        """A new generator, so a bug and its twin draw the same data."""
        return np.random.default_rng(self.seed)

    def fit(
        self,
        make: Callable[[], Any],
        x: Any,
        y: Any,
        x_test: Any,
        *,
        overrides: Sequence[str] = (),
        **arguments: Any,
    ) -> Any:
        """Trains the compiled model that `make` returns, and gives its outputs for `x_test`.

        `make` may be called more than once. The inputs and targets are arrays, or lists or dicts
        of them. `arguments` are those of Keras' `fit`, and `overrides` count only under `train`.
        """
        if self.way == "watch":
            model = make()
            fitting.under_watch(model, self.watch(model), x, y, **arguments)
        else:
            settings = [f"seed={self.seed}", *overrides]
            model = fitting.under_train(make, self.directory, settings, x, y, **arguments)
        return fitting.outputs_of(model, x_test)

    def watch(self, model: Any, **arguments: Any) -> Any:
        self._require("watch")
        return normscope.watch(model, self.directory, logger="local", **arguments)

    def train(self, *overrides: str) -> dict[str, float]:
        """Runs one of normscope's own models, and returns its `eval/` and `test/` metrics."""
        self._require("train")
        _, outcome = fitting.run_job(self.directory, [f"seed={self.seed}", *overrides])
        return dict(outcome.metrics)

    def _require(self, way: Way) -> None:
        if self.way != way:
            raise RuntimeError(f'A program that calls trial.{way} must say only="{way}".')


Function = Callable[[Trial], float]
Result = dict[str, Any]  # The errors `healthy` and `bug`, and the `seconds` that both took.


@dataclass(frozen=True)
class Program:
    """A function in one way of running it."""

    function: Function
    cause: str | None  # None for a healthy program.
    way: Way
    mendable: bool

    @property
    def name(self) -> str:
        return f"{self.function.__module__.split('.', 1)[1]}.{self.function.__name__}.{self.way}"

    @property
    def seed(self) -> int:
        return next(seed for start, seed in _SEEDS.items() if self.name.startswith(f"{start}."))

    def directory(self, folder: Path, *, buggy: bool) -> Path:
        return folder / f"{self.name}.{'bug' if buggy else 'healthy'}"

    def result(self, folder: Path) -> Result | None:
        """That of an earlier `run`, if there was one."""
        path = folder / f"{self.name}.json"
        return json.loads(path.read_text()) if path.exists() else None

    def run(self, folder: Path) -> Result:
        path, started = folder / f"{self.name}.json", time.process_time()
        path.unlink(missing_ok=True)
        result: Result = {"healthy": self._run_once(folder, buggy=False)}
        if self.cause:
            try:
                result["bug"] = self._run_once(folder, buggy=True)
            except fitting.RefusedError as refusal:
                result["bug"] = REFUSED
                Path(f"{self.directory(folder, buggy=True)}.log").write_text(f"{refusal}\n")
        result["seconds"] = time.process_time() - started
        path.write_text(json.dumps(result))
        return result

    def error(self, trial: Trial) -> float:
        import keras

        keras.backend.clear_session()
        keras.utils.set_random_seed(self.seed)
        return float(self.function(trial))

    def _run_once(self, folder: Path, *, buggy: bool) -> float:
        directory = self.directory(folder, buggy=buggy)
        shutil.rmtree(directory, ignore_errors=True)
        with Path(f"{directory}.log").open("w") as log, redirect_stdout(log):
            return self.error(Trial(buggy, self.way, self.seed, directory))


_PROGRAMS: list[Program] = []


def bug(
    cause: str | None, only: Way | None = None, *, mendable: bool = True
) -> Callable[[Function], Function]:
    """Registers a buggy program with its true cause."""

    def register(function: Function) -> Function:
        ways = [only] if only else WAYS
        _PROGRAMS.extend(Program(function, cause, way, mendable) for way in ways)
        return function

    return register


def healthy(only: Way | None = None) -> Callable[[Function], Function]:
    return bug(None, only)


def programs(part: str) -> list[Program]:
    load_tensorflow()
    package = importlib.import_module(f"corpus.{part}")
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
    return [program for program in _PROGRAMS if program.name.startswith(f"{part}.")]


def is_harmful(result: Result) -> bool:
    if result["bug"] == REFUSED:
        return False
    return not math.isfinite(result["bug"]) or result["bug"] > _HARM * result["healthy"]
