"""Resuming, diagnosing and reporting a run with a long, generated history."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from normscope.config.checks import parse_stored
from normscope.loggers.tensorboard import TensorBoardLogger
from normscope.runs.checkpoints import find_checkpoint, write_checkpoint
from normscope.runs.directory import RunDirectory
from normscope.runs.metrics import MetricsFile

_TAGS, _LOG_EVERY = 200, 25
_SMALL = ("model=constant", "data.rooms=3", "logger=tensorboard", "trainer.steps=1")
# The last line is the peak in KiB. The system's figure for a child would include its parent's.
_WITH_PEAK_MEMORY = """
import atexit, runpy
atexit.register(lambda: print(*[l for l in open("/proc/self/status") if "VmHWM" in l], end=""))
runpy.run_module("normscope", run_name="__main__")
"""


def long_runs() -> dict[str, Any]:
    """By the number of steps. The first has next to no history, for comparison."""
    return {str(steps): _measure(steps) for steps in (_LOG_EVERY, 100_000, 1_000_000)}


def _measure(steps: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        run = RunDirectory(Path(folder, "run"))
        _command("train", *_SMALL, "hardware.threads=1", f"hydra.run.dir={run.path}")
        _lengthen(run, steps)
        return {
            "diagnose": _command("diagnose", str(run.path)),
            "report": _command("report", str(run.path), "-o", f"{folder}/report.html"),
            "resume": _command(
                "train", f"resume={run.path}", f"trainer.steps={steps + 1}", until="Continuing"
            ),
        }


def _lengthen(run: RunDirectory, steps: int) -> None:
    tags = [f"gradients/encoder/layer_{number}/dense/kernel" for number in range(_TAGS)]
    file, generator = MetricsFile(run.metrics_path, 1), np.random.default_rng(0)
    board = TensorBoardLogger(parse_stored(run.config()), run, 1, None)
    for step in range(_LOG_EVERY, steps + 1, _LOG_EVERY):
        values = generator.uniform(1, 2, _TAGS + 1).astype(np.float32).tolist()
        row = dict(zip(["losses/total", *tags], values, strict=True))
        file.write(step, row)
        board.write(step, row, {})
    board.close("finished")
    checkpoint = find_checkpoint(run.path, "last")
    checkpoint.progress.step = steps
    write_checkpoint(run.checkpoints, checkpoint.arrays, checkpoint.progress)
    run.update_state(step=steps, logged_rows=file.rows, status="interrupted")


def _command(*arguments: str, until: str = "") -> dict[str, float]:
    """Seconds up to the first line that holds `until`, or to the end; and the peak memory."""
    start, seconds = time.perf_counter(), None
    with subprocess.Popen(
        [sys.executable, "-uc", _WITH_PEAK_MEMORY, *arguments], stdout=subprocess.PIPE, text=True
    ) as process:
        for line in process.stdout or ():
            if until and until in line and seconds is None:
                seconds = time.perf_counter() - start
    if process.returncode not in (0, 1):  # `diagnose` gives 1 for findings.
        raise SystemExit(f"error: normscope {json.dumps(arguments)} failed.")
    seconds = seconds or time.perf_counter() - start
    return {"seconds": round(seconds, 1), "megabytes": round(int(line.split()[1]) * 1.024 / 1000)}
