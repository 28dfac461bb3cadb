"""Figures from whole runs: the wait for data, the time to the first step, and memory."""

import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil

from benchmarks.contest import SCRIPTS, failure, worker_environment
from benchmarks.worker import peak_bytes, timed

_FOLDERS = {"daquar": "daquar", "kitti": "kitti_raw", "omniglot": "omniglot"}
_RUNS = {
    "daquar": ["model=vqa_attention", "data=daquar", "data.shift=4"],
    "kitti": ["experiment=kitti_drive"],
    "omniglot": ["experiment=omniglot"],
}
_WAITING_STEPS, _SOAK_STEPS, _SWEEP_JOBS = 100, 20_000, 3
SHORT_JOB = ["trainer.steps=50", "trainer.eval_batches=4"]
_TRAIN, _ACCURACY = SCRIPTS.parent / "src" / "train.py", 0.995


def input_wait(data: Path | None, threads: int) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, overrides in _RUNS.items():
        if data is None or not (data / _FOLDERS[name]).is_dir():
            found[name] = {"skipped": f"--data has no {_FOLDERS[name]}/"}
            continue
        arguments = [
            *overrides,
            f"data.root={data / _FOLDERS[name]}",
            f"hardware.threads={threads}",
        ]
        command = [sys.executable, "-m", "benchmarks.whole_runs", *arguments]
        done = subprocess.run(command, env=worker_environment(), capture_output=True, text=True)
        found[name] = (
            {"failed": failure(done.returncode, done.stderr)}
            if done.returncode
            else {"share": float(done.stdout.split()[-1])}
        )
    return found


def start_up(threads: int, release: Path | None) -> dict[str, Any]:
    """Medians of three turns, after a short run that fills the caches."""
    scripts = {"first_step_seconds": _TRAIN} | (
        {"release_seconds": release / "src/train.py"} if release else {}
    )
    seconds = defaultdict(list)
    for script in scripts.values():
        _fill_caches(threads, script)
    for _ in range(3):
        seconds["import_seconds"].append(_import_seconds())
        for name, script in scripts.items():
            seconds[name].append(
                first_step(f"hardware.threads={threads}", script=script)["seconds"]
            )
    found = {name: round(statistics.median(each), 1) for name, each in seconds.items()}
    return found | {"first_step_over_import": found["first_step_seconds"] / found["import_seconds"]}


def _fill_caches(threads: int, script: Path) -> None:
    short = ["trainer.steps=3", "trainer.eval_batches=1", f"hardware.threads={threads}"]
    with _training(*short, script=script) as (process, _):
        process.communicate()


def first_step(*overrides: str, **options: Any) -> dict[str, float]:
    """The time from the command, and the peak memory until then."""
    started = time.perf_counter()
    with _training(*overrides, **options) as (process, lines):
        if next(_steps(lines), None) is None:
            raise SystemExit(f"error: train {' '.join(overrides)} ended before its first step.")
        seconds, peak = time.perf_counter() - started, peak_bytes(process.pid)
    return {"seconds": round(seconds, 1), "megabytes": round(peak / 1e6)}


def times_of_steps(*overrides: str, **options: Any) -> dict[int, float]:
    """When the command printed each logged step, in seconds."""
    with _training(*overrides, **options) as (process, lines):
        times = {step: time.perf_counter() for step in _steps(lines)}
        if process.wait():
            raise SystemExit(f"error: train {' '.join(overrides)} failed.")
    return times


def time_to_accuracy(threads: int, release: Path | None, seeds: int) -> dict[str, Any]:
    """Of the default run, from the command to 99.5% on validation."""
    scripts = {"now": _TRAIN} | ({"release": release / "src/train.py"} if release else {})
    found: dict[str, Any] = defaultdict(list)
    for seed, (name, script) in product(range(seeds), scripts.items()):
        started, reached = time.perf_counter(), dict[str, int]()  # Empty if it never gets there.
        with _training(f"seed={seed}", f"hardware.threads={threads}", script=script) as (_, lines):
            for words in (words for words in lines if words[2] == "eval/accuracy"):
                if float(words[3]) >= _ACCURACY:
                    reached = {
                        "seconds": round(time.perf_counter() - started),
                        "step": int(words[1]),
                    }
                    break
        found[name].append(reached)
    medians = [
        statistics.median(each.get("seconds", math.inf) for each in runs) for runs in found.values()
    ]
    return {**found, "over_release": medians[0] / medians[1] if release else None}


def sweep_seconds(threads: int) -> dict[str, float]:
    """Per job, of short jobs of the default model, one after the other. Medians of three turns.

    The headline is the whole command over its jobs, so it includes a share of the one import.
    """
    _fill_caches(threads, _TRAIN)
    seconds = defaultdict(list)
    for _ in range(3):
        seconds["import_seconds"].append(_import_seconds())
        whole, further = short_sweep([str(_TRAIN)], threads)
        seconds["seconds_per_job"].append(whole / _SWEEP_JOBS)
        seconds["further_job_seconds"].append(further)
    found = {name: round(statistics.median(each), 2) for name, each in seconds.items()}
    return found | {"sweep_job_over_import": found["seconds_per_job"] / found["import_seconds"]}


def short_sweep(train: list[str], threads: int) -> tuple[float, float]:
    """The seconds of Python's `train` command, and those from one job's end to the next one's."""
    with tempfile.TemporaryDirectory() as folder:
        seeds = ",".join(map(str, range(_SWEEP_JOBS)))
        settings = [*SHORT_JOB, f"hardware.threads={threads}", f"hydra.sweep.dir={folder}/sweep"]
        command = [sys.executable, *train, "-m", f"seed={seeds}", *settings]
        seconds = timed(
            lambda: subprocess.run(
                command, env=worker_environment(), capture_output=True, check=True
            )
        )
        ends = [path.stat().st_mtime for path in Path(folder).glob("sweep/*/run.json")]
    return seconds, (max(ends) - min(ends)) / (_SWEEP_JOBS - 1)


def _import_seconds() -> float:
    command = [sys.executable, "-c", "import tensorflow, keras"]
    return timed(lambda: subprocess.run(command, capture_output=True, check=True))


def memory_by_step(threads: int) -> dict[int, int]:
    """Resident bytes of the default run and of W&B's process."""
    found = {}
    with _training(f"trainer.steps={_SOAK_STEPS}", f"hardware.threads={threads}") as (
        process,
        lines,
    ):
        for step in (step for step in _steps(lines) if step % (_SOAK_STEPS // 10) == 0):
            members = (process, *process.children(recursive=True))
            found[step] = sum(member.memory_info().rss for member in members)
    if _SOAK_STEPS not in found:
        raise SystemExit(f"error: the run ended before step {_SOAK_STEPS}.")
    return found


@contextmanager
def _training(
    *overrides: str, script: Path = _TRAIN, environment: Mapping[str, str] | None = None
) -> Iterator[tuple[Any, Iterator[list[str]]]]:
    """Yields the command's process, and the words of each line on a step as it prints them."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-u", str(script), *overrides, f"hydra.run.dir={folder}"]
        variables = {**worker_environment(), **(environment or {})}
        process = psutil.Popen(command, stdout=subprocess.PIPE, text=True, env=variables)
        try:
            yield process, (line.split() for line in process.stdout if line.startswith("step "))
        finally:
            if process.returncode is None:
                for member in (*process.children(recursive=True), process):
                    member.kill()
                process.communicate()


def _steps(lines: Iterator[list[str]]) -> Iterator[int]:
    return (int(words[1].split("/")[0]) for words in lines if "/" in words[1])


def _share_spent_waiting(overrides: list[str]) -> float:
    """Of the real loop, without the two steps that compile, and without evaluation."""
    from normscope.commands import train
    from normscope.data.batches import prefetched
    from normscope.startup import load_tensorflow

    load_tensorflow()
    waits = []

    def timed(*arguments: Any) -> Generator[Any, None, None]:
        asked = time.perf_counter()
        for batch in prefetched(*arguments):
            waits.append((asked, time.perf_counter()))
            yield batch
            asked = time.perf_counter()

    with (
        tempfile.TemporaryDirectory() as folder,
        patch("normscope.training.stepper.prefetched", timed),
    ):
        length = [f"trainer.steps={_WAITING_STEPS}", "trainer.eval_batches=1"]
        train.main(
            [*overrides, *length, "trainer.monitor=eval/losses/total", f"hydra.run.dir={folder}"]
        )
    return sum(got - asked for asked, got in waits[2:]) / (waits[-1][1] - waits[2][0])


if __name__ == "__main__":
    print(_share_spent_waiting(sys.argv[1:]))
