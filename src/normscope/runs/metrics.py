"""metrics.jsonl: one strict JSON object per logged step."""

import codecs
import json
import math
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from pydantic_core import from_json

from normscope.errors import warn_once
from normscope.files import write_text
from normscope.interface import Array
from normscope.runs.metrics_damage import LostRows

History = dict[int, dict[str, float]]
EXAMPLES_SEEN = "examples_seen"  # The tag of a second axis, in every row.
SCORED_SHARE = "scored_share"  # Below eval/ or test/, if trainer.eval_batches cut that pass short.


def in_percent(share: float) -> str:
    return f"{min(100 * share, 99):.2g}%"


def partial_scores(metrics: Mapping[str, float]) -> str:
    """A sentence, unless all were scored on their whole split."""
    parts = [
        f"{in_percent(metrics[f'{prefix}/{SCORED_SHARE}'])} of the {split} split"
        for prefix, split in (("eval", "validation"), ("test", "test"))
        if f"{prefix}/{SCORED_SHARE}" in metrics
    ]
    return f"Partial scores: trainer.eval_batches took {' and '.join(parts)}." if parts else ""


def to_json(value: float) -> float | str:
    """Strict JSON has no non-finite numbers, so they become "NaN", "Infinity" and "-Infinity"."""
    return value if math.isfinite(value) else json.dumps(value)


def read_rows(
    path: Path, damage: list[str] | None = None, resumed_at: int | None = None
) -> Iterator[tuple[int, list[str], Array]]:
    """Each row's step, tags and values. Lost rows draw a warning, and go into `damage`."""
    lost = LostRows(path)
    for line in _lines(path):
        row = _parsed(line)
        if row is None:
            lost.note_torn_line()
            row = _parsed(line[max(line.rfind(b'{"step"'), 0) :])  # One may follow the hole.
        if row is not None:
            lost.note_row(row[0])
            yield row
    found = lost.described(resumed_at)
    if found:
        warn_once(f"{path} is damaged. It has lost {'; '.join(found)}.")
        if damage is not None:
            damage += found


def _lines(path: Path) -> Iterator[bytes]:
    if path.exists():
        with path.open("rb") as file:
            yield from (line for line in file if line.strip())


def _parsed(line: bytes) -> tuple[int, list[str], Array] | None:
    try:
        row = from_json(line.removeprefix(codecs.BOM_UTF8))
        step = int(row.pop("step"))
        return step, list(row), np.fromiter(map(float, row.values()), np.float64, len(row))
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError):
        return None


def read_history(
    path: Path, damage: list[str] | None = None, resumed_at: int | None = None
) -> History:
    """The scalars by step."""
    history: History = {}
    for step, tags, values in read_rows(path, damage, resumed_at):
        history.setdefault(step, {}).update(zip(tags, values.tolist(), strict=True))
    return history


class MetricsFile:
    """Appends rows after `last_step`. Later rows of an earlier launch are about to be redone."""

    def __init__(self, path: Path, last_step: int) -> None:
        self._path = path
        self.damage: list[str] = []
        history = read_history(path, self.damage, last_step)
        if self.damage and path.exists() and not Path(f"{path}.damaged").exists():
            shutil.copyfile(path, f"{path}.damaged")
        self._rewrite({step: row for step, row in history.items() if step <= last_step})

    def write(self, step: int, scalars: Mapping[str, float]) -> None:
        if step == self._newest_step:
            history = read_history(self._path)
            history.setdefault(step, {}).update(scalars)
            self._rewrite(history)
            return
        with self._path.open("a", encoding="utf-8") as file:
            file.write(_line(step, scalars))
        self._newest_step: int | None = step
        self.rows += 1

    def sync(self) -> None:
        """Puts the rows on disk, so that no checkpoint is ever ahead of them."""
        with self._path.open("ab") as file:
            os.fsync(file.fileno())

    def _rewrite(self, history: History) -> None:
        write_text(self._path, "".join(_line(step, row) for step, row in history.items()))
        self._newest_step = max(history, default=None)
        self.rows = len(history)


def _line(step: int, scalars: Mapping[str, float]) -> str:
    row = {"step": step} | {tag: to_json(value) for tag, value in scalars.items()}
    return json.dumps(row, allow_nan=False) + "\n"
