"""metrics.jsonl: one strict JSON object per logged step."""

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path

from normscope.files import write_text

History = dict[int, dict[str, float]]


def to_json(value: float) -> float | str:
    """Strict JSON has no non-finite numbers, so they become "NaN", "Infinity" and "-Infinity"."""
    return value if math.isfinite(value) else json.dumps(value)


def read_history(path: Path) -> History:
    """Returns the scalars by step, passing over a line that a crash tore."""
    history: History = {}
    for line in path.read_bytes().splitlines() if path.exists() else ():
        try:
            row = json.loads(line)
            step = int(row.pop("step"))
            scalars = {tag: float(value) for tag, value in row.items()}
        except (ValueError, KeyError, TypeError, AttributeError):
            continue
        history.setdefault(step, {}).update(scalars)
    return history


class MetricsFile:
    """Appends rows after `last_step`. Later rows of an earlier launch are about to be redone."""

    def __init__(self, path: Path, last_step: int) -> None:
        self._path = path
        kept = {step: row for step, row in read_history(path).items() if step <= last_step}
        self._rewrite(kept)

    def write(self, step: int, scalars: Mapping[str, float]) -> None:
        if step == self._newest_step:
            history = read_history(self._path)
            history.setdefault(step, {}).update(scalars)
            self._rewrite(history)
            return
        with self._path.open("a", encoding="utf-8") as file:
            file.write(_line(step, scalars))
        self._newest_step: int | None = step

    def sync(self) -> None:
        """Puts the rows on disk, so that no checkpoint is ever ahead of them."""
        with self._path.open("ab") as file:
            os.fsync(file.fileno())

    def _rewrite(self, history: History) -> None:
        write_text(self._path, "".join(_line(step, row) for step, row in history.items()))
        self._newest_step = max(history, default=None)


def _line(step: int, scalars: Mapping[str, float]) -> str:
    row = {"step": step} | {tag: to_json(value) for tag, value in scalars.items()}
    return json.dumps(row, allow_nan=False) + "\n"
