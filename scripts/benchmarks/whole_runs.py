"""Figures from whole runs: the wait for data, the time to the first step, and memory."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil

from benchmarks.contest import SCRIPTS, failure, worker_environment

_FOLDERS = {"daquar": "daquar", "kitti": "kitti_raw", "omniglot": "omniglot"}
_RUNS = {
    "daquar": ["model=vqa_attention", "data=daquar", "data.shift=4"],
    "kitti": ["experiment=kitti_drive"],
    "omniglot": ["experiment=omniglot"],
}
_WAITING_STEPS, _SOAK_STEPS = 100, 20_000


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


def first_step_seconds(threads: int) -> float:
    started = time.perf_counter()
    with _training(f"hardware.threads={threads}") as (_, steps):
        if next(steps, None) is None:
            raise SystemExit("error: the default run ended before its first step.")
        return time.perf_counter() - started


def memory_by_step(threads: int) -> dict[int, int]:
    """Resident bytes of the default run and of W&B's process."""
    found = {}
    with _training(f"trainer.steps={_SOAK_STEPS}", f"hardware.threads={threads}") as (
        process,
        steps,
    ):
        for step in (step for step in steps if step % (_SOAK_STEPS // 10) == 0):
            members = (process, *process.children(recursive=True))
            found[step] = sum(member.memory_info().rss for member in members)
    if _SOAK_STEPS not in found:
        raise SystemExit(f"error: the run ended before step {_SOAK_STEPS}.")
    return found


@contextmanager
def _training(*overrides: str) -> Iterator[tuple[Any, Iterator[int]]]:
    """Yields the default command's process, and its steps as it prints them."""
    with tempfile.TemporaryDirectory() as folder:
        script = SCRIPTS.parent / "src" / "train.py"
        command = [sys.executable, "-u", str(script), *overrides, f"hydra.run.dir={folder}"]
        process = psutil.Popen(command, stdout=subprocess.PIPE, text=True, env=worker_environment())
        words = (line.split() for line in process.stdout if line.startswith("step "))
        try:
            yield process, (int(w[1].split("/")[0]) for w in words if "/" in w[1])
        finally:
            process.terminate()
            process.communicate()


def _share_spent_waiting(overrides: list[str]) -> float:
    """Of the real loop, without the two steps that compile, and without evaluation."""
    from normscope.commands import train
    from normscope.data.batches import TrainingBatches

    between, waits = TrainingBatches.between, []

    def timed(self: TrainingBatches, *arguments: Any) -> Generator[Any, None, None]:
        asked = time.perf_counter()
        for batch in between(self, *arguments):
            waits.append((asked, time.perf_counter()))
            yield batch
            asked = time.perf_counter()

    with tempfile.TemporaryDirectory() as folder, patch.object(TrainingBatches, "between", timed):
        length = [f"trainer.steps={_WAITING_STEPS}", "trainer.eval_batches=1"]
        train.main(
            [*overrides, *length, "trainer.monitor=eval/losses/total", f"hydra.run.dir={folder}"]
        )
    return sum(got - asked for asked, got in waits[2:]) / (waits[-1][1] - waits[2][0])


if __name__ == "__main__":
    print(_share_spent_waiting(sys.argv[1:]))
