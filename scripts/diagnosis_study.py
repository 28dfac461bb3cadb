"""Trains the cases of `diagnosis_cases.py` that FOLDER lacks, and scores the diagnosis."""

import argparse
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import nullcontext, redirect_stdout
from itertools import groupby
from pathlib import Path

from diagnosis_cases import Case, all_cases
from diagnosis_scores import print_scores

from normscope.config.compose import Composer
from normscope.runs.directory import RunDirectory
from normscope.startup import load_tensorflow

_CASES_PER_PROCESS = 8


def train(case: Case, folder: Path) -> None:
    load_tensorflow()
    from planted_faults import Fault, planted

    from normscope.training.job import Job

    overrides = [*case.overrides, "logger=local", "logger.samples=0", "hardware.threads=1"]
    config = Composer().compose(overrides).config
    shutil.rmtree(folder / case.name, ignore_errors=True)  # What an earlier try left unfinished.
    with (
        RunDirectory.create(folder / case.name, config.model_dump(), overrides=overrides) as run,
        (run.path / "console.log").open("w") as log,
        redirect_stdout(log),
    ):
        job = Job(config, run)
        fault = Fault(case.kind, case.where, case.step, case.strength)
        with planted(job, fault) if case.strength else nullcontext():
            job.run()


def train_missing(cases: Sequence[Case], folder: Path) -> None:
    """A few cases share a process if they share the hardware, which saves TensorFlow's import."""
    missing = [case for case in cases if not _is_done(folder / case.name)]
    for _, group in groupby(missing, lambda case: "hardware=cpu_mirrored" in case.settings):
        names = [case.name for case in group]
        for start in range(0, len(names), _CASES_PER_PROCESS):
            some = names[start : start + _CASES_PER_PROCESS]
            subprocess.run([sys.executable, __file__, folder, "--train", *some], check=True)


def _is_done(path: Path) -> bool:
    run = RunDirectory(path)
    return (path / "run.json").exists() and run.state()["status"] in ("finished", "diverged")


def main() -> None:
    parts = ["tuning", "scoring", "non_finite"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--train", nargs="+", metavar="CASE", help="only train these, here")
    parser.add_argument("--no-training", action="store_true", help="score what FOLDER has")
    options = parser.parse_args()
    cases = [case for part in options.parts for case in all_cases() if case.part == part]
    for case in (case for case in cases if case.name in (options.train or ())):
        print(case.name, file=sys.stderr)
        train(case, options.folder)
    if not options.train:
        if not options.no_training:
            train_missing(cases, options.folder)
        print_scores(
            [case for case in cases if _is_done(options.folder / case.name)], options.folder
        )


if __name__ == "__main__":
    main()
