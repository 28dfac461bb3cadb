"""Trains the runs of the diagnosis study that FOLDER lacks, and scores the diagnosis on them.

`tuning` and `scoring` are the two halves of `corpus/`. `non_finite` has planted faults.
Two processes can fill one FOLDER side by side, with --share 0/2 and --share 1/2.
"""

import argparse
import shutil
import subprocess
import sys
import traceback
import zlib
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

from corpus.program import REFUSED, Program, is_harmful, programs
from diagnosis_cases import Case, all_cases
from diagnosis_logs import Results, store
from diagnosis_scores import print_corpus_scores, print_placements

from normscope.config.compose import Composer
from normscope.runs.directory import RunDirectory
from normscope.startup import load_tensorflow

_PARTS = ["tuning", "scoring", "non_finite"]


def train_case(case: Case, folder: Path) -> None:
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
        with planted(job, Fault(case.phase, case.where, case.step)):
            job.run()


def train_missing_cases(folder: Path) -> None:
    """Each model gets a process, since a second distribution strategy in one can crash."""
    missing = [case for case in all_cases() if not _has_diverged(folder / case.name)]
    for model in dict.fromkeys(case.model for case in missing):
        names = [case.name for case in missing if case.model == model]
        command = [sys.executable, __file__, str(folder), "--parts", "non_finite", "--train"]
        subprocess.run([*command, *names], check=True)


def train_programs(chosen: Sequence[Program], folder: Path) -> None:
    failed = []
    for program in chosen:
        try:
            result = program.run(folder)
        except Exception:
            print(f"{program.name} failed:\n{traceback.format_exc(-3)}", file=sys.stderr)
            failed.append(program.name)
            continue
        errors = ", ".join(f"{k} {v:.3g}" for k, v in result.items() if v != REFUSED)
        if program.cause and not is_harmful(result):
            errors += " (refused)" if result["bug"] == REFUSED else " (the bug does no harm)"
        print(f"{program.name}: {errors}", file=sys.stderr)
    if failed:
        sys.exit(f"These programs failed: {', '.join(failed)}")


def results_of(part: str, folder: Path) -> Results:
    """Of the programs that have been trained."""
    results: Results = {}
    for program in programs(part):
        result = program.result(folder)
        if result:
            del result["seconds"]
            results[program.name] = {"cause": program.cause, "way": program.way, **result}
    return results


def _has_diverged(path: Path) -> bool:
    return (path / "run.json").exists() and RunDirectory(path).state()["status"] == "diverged"


def _use_one_thread() -> None:
    """The programs are tiny, and two processes can then run side by side."""
    load_tensorflow()
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=_PARTS)
    parser.add_argument("--train", nargs="+", metavar="TEXT", help="only train runs named so")
    parser.add_argument("--again", action="store_true", help="also train what FOLDER has")
    parser.add_argument("--share", metavar="I/N", help="only train share I of N, from 0")
    parser.add_argument("--no-training", action="store_true", help="score what FOLDER has")
    parser.add_argument("--store", action="store_true", help="keep its logs in corpus/logs/")
    options = parser.parse_args()
    folder: Path = options.folder
    folder.mkdir(parents=True, exist_ok=True)

    def is_named(name: str) -> bool:
        return not options.train or any(text in name for text in options.train)

    def is_wanted(program: Program) -> bool:
        index, shares = map(int, (options.share or "0/1").split("/"))
        is_mine = zlib.crc32(program.name.encode()) % shares == index
        return is_mine and is_named(program.name) and (options.again or not program.result(folder))

    for part in options.parts:
        if part == "non_finite" and options.train:
            for case in all_cases():
                if is_named(case.name):
                    train_case(case, folder)
        elif part == "non_finite" and options.share:
            print("--share leaves out non_finite, which starts processes of its own.")
        elif part == "non_finite":
            if not options.no_training:
                train_missing_cases(folder)
            print_placements([c for c in all_cases() if _has_diverged(folder / c.name)], folder)
        else:
            _use_one_thread()
            if not options.no_training:
                train_programs([p for p in programs(part) if is_wanted(p)], folder)
            if options.train or options.share:
                continue
            print_corpus_scores(part, results_of(part, folder), folder)
            if options.store:
                store(part, results_of(part, folder), folder)


if __name__ == "__main__":
    main()
