"""Repairs the programs of `corpus/` that FOLDER lacks, and scores the repairs.

A program runs as it is written, but its `fit` is carried out by `normscope.repair` with ten trials.
It then measures the returned model on its own test data, which the repair never gets. The errors of
a bug and of its twin are those that the diagnosis study stored for Keras' own `fit`. Bugs that did
no harm there are left out. A program that trains without `trial.fit` cannot be given to the repair,
and is counted apart.

A bug is mended if the repair closes four fifths of the gap to its twin. The gap starts no higher
than the error of a constant prediction, which also stands in for NaN. Otherwise a model that has
learnt nothing would mend every bug that blows up. A repair that fails has mended nothing.

A healthy program comes out worse if its error exceeds that of Keras' `fit` under each of three
seeds, on the same data, by more than 0.01 plus 5%. That counts even if nothing was changed.

`--method random` puts the search of random_repair.py in place of the repair's choice of trials.
The study keeps to one core. Two can fill one FOLDER side by side, with --share 0/2 and --share 1/2.
A line for each program goes to stderr, and the summary, which names none, to stdout.
"""

import argparse
import os
import shutil
import sys
import time
import traceback
import zlib
from collections.abc import Callable, Sequence
from contextlib import nullcontext, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from corpus import fitting
from corpus.program import Program, Result, Trial, is_harmful, programs
from diagnosis_logs import stored_results
from random_repair import random_search
from repair_scores import SEEDS, Outcome, summary

import normscope
from normscope.startup import load_tensorflow

_TRIALS = 10

Fit = Callable[..., Any]  # From `make` and the arguments of `fit` to a trained model.


class OwnTrainingError(Exception):
    """The program trains without `trial.fit`."""


@dataclass(frozen=True)
class DelegatingTrial(Trial):
    trained_by: Fit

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
        model = self.trained_by(make, **fitting.for_fit(x, y, **arguments))
        return fitting.outputs_of(model, x_test)

    def watch(self, model: Any, **arguments: Any) -> Any:
        raise OwnTrainingError

    def __reduce__(self) -> tuple[Any, ...]:
        """A repair stores `make` with all that it refers to, which need not include the study."""
        return Trial, (self.buggy, self.way, self.seed, self.directory)


def error_of(program: Program, fit: Fit, *, buggy: bool = False) -> float:
    return program.error(DelegatingTrial(buggy, program.way, program.seed, Path(), fit))


def keras_fit(seed: int, make: Callable[[], Any], **arguments: Any) -> Any:
    import keras

    keras.utils.set_random_seed(seed)
    model = make()
    model.fit(**arguments)
    return model


def constant_fit(make: Callable[[], Any], y: Any, **_: Any) -> Any:
    """Answers with the mean target, or for class numbers with the share of each class."""
    model = make()

    def constant(x: Any, training: bool) -> Any:
        shape = tuple(model(x, training=training).shape)
        if y[0].size == np.prod(shape[1:]):
            return np.broadcast_to(y.mean(0).reshape(shape[1:]), shape)
        counts = np.bincount(y.ravel().astype(int), minlength=shape[-1])
        return np.broadcast_to(counts / y.size, shape)

    return constant


def study(program: Program, stored: Result, directory: Path) -> Outcome:
    outcome = Outcome(name=program.name, healthy=[stored["healthy"]], bug=stored.get("bug"))
    if program.cause:
        outcome.constant = error_of(program, constant_fit)

    def repair(make: Callable[[], Any], x: Any, y: Any, **arguments: Any) -> Any:
        result = normscope.repair(make, x, y, directory=directory, trials=_TRIALS, **arguments)
        outcome.changes, outcome.trials = list(result.changes), len(result.trials)
        outcome.cost = result.steps / result.planned_steps
        return result.model

    started = time.monotonic()
    try:
        outcome.repaired = error_of(program, repair, buggy=bool(program.cause))
    except OwnTrainingError:
        raise
    except Exception as error:
        traceback.print_exc()
        outcome.failure = " ".join(f"{type(error).__name__}: {error}".split())
    outcome.seconds = time.monotonic() - started
    while not program.cause and outcome.is_worse() and len(outcome.healthy) < SEEDS:
        seed = program.seed + len(outcome.healthy)
        outcome.healthy.append(error_of(program, partial(keras_fit, seed)))
    return outcome


def run(program: Program, stored: Result, folder: Path) -> None:
    """Leaves NAME.json, or NAME.skipped, beside the folder NAME with the runs and their log."""
    place = folder / program.name
    Path(f"{place}.json").unlink(missing_ok=True)
    shutil.rmtree(place, ignore_errors=True)
    place.mkdir(parents=True)
    try:
        with (place / "console.log").open("w") as log, redirect_stdout(log), redirect_stderr(log):
            outcome = study(program, stored, place / "run")
    except OwnTrainingError:
        shutil.rmtree(place)
        Path(f"{place}.skipped").touch()
    else:
        Path(f"{place}.json").write_text(outcome.model_dump_json())


def score_part(part: str, options: argparse.Namespace) -> None:
    folder, (share, shares) = options.folder / options.method, options.share
    stored = stored_results(part)
    outcomes: dict[str, list[Outcome]] = {"mendable": [], "other_bugs": [], "healthy": []}
    skipped = {"buggy": 0, "healthy": 0}
    missing = 0
    for program in programs(part):
        name, which = program.name, "buggy" if program.cause else "healthy"
        is_named = not options.only or any(text in name for text in options.only)
        if program.way != "watch" or not is_named or options.which not in (None, which):
            continue
        if program.cause and not is_harmful(stored[name]):
            continue
        path, marker = folder / f"{name}.json", folder / f"{name}.skipped"
        is_mine = zlib.crc32(name.encode()) % shares == share
        is_done = marker.exists() or (path.exists() and not options.again)
        if is_mine and not is_done and not options.no_training:
            run(program, stored[name], folder)
        if path.exists():
            outcome = Outcome.model_validate_json(path.read_text())
            print(outcome, file=sys.stderr)
            kind = "mendable" if program.mendable else "other_bugs"
            outcomes[kind if program.cause else "healthy"].append(outcome)
        elif marker.exists():
            skipped[which] += 1
        else:
            missing += 1
    print(f"\n{part}, by {options.method}:", *summary(**outcomes), sep="\n")
    print(
        f"{skipped['buggy']} harmful bugs and {skipped['healthy']} healthy programs train without "
        f"trial.fit. {missing} programs have not been run."
    )


def _share(text: str) -> tuple[int, int]:
    share, shares = map(int, text.split("/"))
    if not 0 <= share < shares:
        raise argparse.ArgumentTypeError(f"{text} should be I/N, with I from 0 to N - 1.")
    return share, shares


def _keep_to_one_core(number: int) -> None:
    """Jobs inherit this, and take as many threads as they have cores."""
    if hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, [cores[number % len(cores)]])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    parser.add_argument("--parts", nargs="+", choices=["tuning", "scoring"], required=True)
    parser.add_argument("--only", nargs="+", metavar="TEXT", help="only programs named so")
    parser.add_argument("--which", choices=["buggy", "healthy"], help="only such programs")
    parser.add_argument("--method", choices=["repair", "random"], default="repair")
    parser.add_argument("--share", type=_share, default="0/1", metavar="I/N", help="from 0")
    parser.add_argument("--again", action="store_true", help="also repair what FOLDER has")
    parser.add_argument("--no-training", action="store_true", help="score what FOLDER has")
    options = parser.parse_args()
    _keep_to_one_core(options.share[0])
    load_tensorflow()
    at_random = patch("normscope.notebook.repairing.repair_run", random_search)
    with (
        patch("normscope.notebook.repairing.shut_down"),  # One fork server serves all programs.
        at_random if options.method == "random" else nullcontext(),
    ):
        for part in options.parts:
            score_part(part, options)


if __name__ == "__main__":
    main()
