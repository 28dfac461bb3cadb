"""Timing contenders in turns, so that a drift in the machine's speed hits all alike."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from benchmarks.shapes import LOG_EVERY
from benchmarks.worker import REPLY

SCRIPTS = Path(__file__).resolve().parents[1]


def worker_environment() -> dict[str, str]:
    paths = os.pathsep.join(filter(None, [str(SCRIPTS), os.environ.get("PYTHONPATH")]))
    return os.environ | {
        "PYTHONPATH": paths,
        "WANDB_MODE": "offline",
        "PYTHONDONTWRITEBYTECODE": "",
    }


def release_environment(checkout: Path) -> dict[str, str]:
    """Python then imports the normscope of that checkout."""
    environment = worker_environment()
    paths = [str(checkout.absolute() / "src"), environment["PYTHONPATH"]]
    return environment | {"PYTHONPATH": os.pathsep.join(paths)}


def failure(code: int, errors: str) -> str:
    last = errors.strip().rpartition("\n")[2]
    return f"killed by signal {-code}" if code < 0 else f"exit code {code}: {last}"


class Contender:
    """Without figures, it was either `skipped` because it is not installed, or it `failed`."""

    def __init__(self, name: str, python: Path, module: str, *arguments: str) -> None:
        self.name, self.skipped = name, "" if python.exists() else f"{python} is not installed"
        self._command = [str(python), "-m", f"benchmarks.{module}", *arguments]
        self.failed = ""
        self._process: subprocess.Popen[str] | None = None
        self.seconds: dict[str, list[float]] = defaultdict(list)
        self._facts: dict[str, Any] = {}

    def ask(self, steps: int) -> None:
        if self.skipped or self.failed:
            return
        if self._process is None:
            self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115 - `close` closes it.
            self._process = subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                text=True,
                env=worker_environment(),
            )
        with suppress(BrokenPipeError):  # `listen` finds out why.
            print(steps, file=self._process.stdin, flush=True)

    def listen(self, *, counts: bool) -> None:
        if self.skipped or self.failed or self._process is None:
            return
        line = next((line for line in self._process.stdout or () if line.startswith(REPLY)), None)
        if line is None:
            self._errors.seek(0)
            reason = failure(self._process.wait(), self._errors.read())
            if re.search(r"No module named '(torch|jax|optax|tensor2tensor)'", reason):
                self.skipped = reason.split(": ")[-1]
            else:
                self.failed = reason
            return
        self._facts = json.loads(line.removeprefix(REPLY))
        for name, values in self._facts.pop("seconds").items():
            self.seconds[name] += values * counts

    def close(self) -> None:
        if self._process:
            self._process.communicate()
            self._errors.close()

    def figures(self) -> dict[str, Any]:
        """`seconds` is a median step plus its share of what a logging step adds."""
        if self.skipped or self.failed:
            return {"skipped": self.skipped} if self.skipped else {"failed": self.failed}
        steps, recorded = self.seconds["step"], self.seconds["recording"]
        added = [a - b for a, b in zip(recorded, steps, strict=False)]
        logging = sum(statistics.median(part) for part in (added, self.seconds["writing"]) if part)
        low, median, high = statistics.quantiles(steps, n=4)
        return {
            "seconds": median + max(logging, 0) / LOG_EVERY,
            "quiet_seconds": median,
            "quartiles": [low, high],
            "logging_seconds": max(logging, 0),
            "writing_seconds": statistics.median(self.seconds["writing"] or [0]),
            "recording_quartiles": statistics.quantiles(added, n=4)[::2] if added else None,
            "steps": len(steps),
            **self._facts,
        }


def contest(contenders: Sequence[Contender], repeats: int, steps: int) -> dict[str, dict[str, Any]]:
    with ExitStack() as stack:
        for contender in contenders:  # All compile at once, since nothing is timed yet.
            stack.enter_context(closing(contender)).ask(2)
        for contender in contenders:
            contender.listen(counts=False)
        for repeat in range(repeats):
            print(f"  round {repeat + 1} of {repeats}", file=sys.stderr)
            for contender in contenders[:: -1 if repeat % 2 else 1]:
                contender.ask(steps)
                contender.listen(counts=True)
    return {contender.name: contender.figures() for contender in contenders}
