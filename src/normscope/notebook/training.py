"""`normscope.train`: running the `train` command, showing its output, and reading its run.

The command gets a process of its own, as a sweep's job does. TensorFlow's devices and threads can
be set only before its first op, and a job changes seeds, the precision policy and signal handlers.
"""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from normscope.errors import UserError
from normscope.notebook.arguments import Overrides, as_arguments
from normscope.review.results import Place, Results, read
from normscope.runs.directory import RunDirectory
from normscope.runs.sweep import SweepDirectory
from normscope.stop_requests import STOP_SIGNALS
from normscope.sweeps.job import exit_in_words
from normscope.training.launch import EXIT_DIVERGED

_PROGRESS = re.compile(r"step \d+/\d+ ")


def train(
    *overrides: Overrides,
    config_dir: Place | None = None,
    trust: bool = False,
    allow_changed_code: bool = False,
    **settings: Any,
) -> Results:
    """Does what `normscope train` does, and returns the run as `normscope.read` gives it.

    Overrides are texts as on the command line, lists of them, dicts of values, or keywords:
    `train("trainer.steps=100", {"model.factory": make}, model="keras")`.
    """
    arguments = as_arguments([*overrides, settings])
    if config_dir is not None:
        arguments.append(f"--config-dir={os.fspath(config_dir)}")
    arguments += ["--trust"] * trust + ["--allow-changed-code"] * allow_changed_code
    with TemporaryDirectory() as scratch:
        reply_path = Path(scratch, "reply.json")
        code, was_interrupted = _run_command(arguments, reply_path)
        reply = json.loads(reply_path.read_text()) if reply_path.exists() else {}
    folder = reply.get("folder")
    if was_interrupted:
        if folder:
            print(f"In Python, continue with: normscope.train(resume={folder!r})")
        raise KeyboardInterrupt
    if "refusal" in reply:
        raise UserError(reply["refusal"])
    is_sweep = folder and SweepDirectory(Path(folder)).exists()  # Its rows tell of failed jobs.
    if not folder or not (is_sweep or code in (0, EXIT_DIVERGED) or code - 128 in STOP_SIGNALS):
        raise RuntimeError(_failure(code, folder))
    return read(folder)


def _run_command(arguments: Sequence[str], reply_path: Path) -> tuple[int, bool]:
    """Returns the exit code, and whether the caller was interrupted."""
    with subprocess.Popen(
        [sys.executable, "-Pm", "normscope.notebook.command", reply_path, *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=_environment(),
        encoding="utf-8",
        errors="replace",
    ) as process:
        assert process.stdout is not None
        try:
            _show(process.stdout)
            return process.wait(), False
        except KeyboardInterrupt:
            process.terminate()  # It ends its step, and saves a checkpoint.
            print("\nStopping. Interrupt again to stop at once, without a checkpoint.", flush=True)
            _show(process.stdout)
            return process.wait(), True
        finally:
            process.kill()


def _environment() -> dict[str, str]:
    """The command finds the modules that the caller finds, and writes plain lines."""
    path = os.pathsep.join(str(Path(folder).absolute()) for folder in sys.path)
    own = {"PYTHONPATH": path, "PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"}
    # Jupyter sets FORCE_COLOR, for which Rich would move a cursor that a cell does not have.
    return {name: value for name, value in os.environ.items() if name != "FORCE_COLOR"} | own


def _show(lines: Iterable[str]) -> None:
    """In a cell or a terminal, each line of progress takes the place of the one before."""
    overwrites, width = "ipykernel" in sys.modules or sys.stdout.isatty(), 0
    for line in lines:
        text = line.rstrip("\n").ljust(width)
        width = len(text) if overwrites and _PROGRESS.match(text) else 0
        print(text, end="\r" if width else "\n", flush=True)


def _failure(code: int, folder: str | None) -> str:
    reason = exit_in_words(code)
    if code > 0 and folder and Path(folder, "run.json").exists():
        reason = RunDirectory(folder).state().get("error") or reason
    if "device ran out of memory" in reason and "tensorflow" in sys.modules:
        reason += (
            " If this program has used the GPU, it holds all of its memory, unless "
            "TF_FORCE_GPU_ALLOW_GROWTH=true was set before."
        )
    return f"{f'The run {folder}' if folder else 'Training'} failed. {reason}"
