"""metrics.jsonl: one strict JSON object per logged step."""

import codecs
import json
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from pydantic_core import from_json

from normscope.files import write_text
from normscope.interface import Array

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


def read_rows(path: Path) -> Iterator[tuple[int, list[str], Array]]:
    """Each row's step, tags and values. A line that a crash tore is passed over."""
    if not path.exists():
        return
    for line in path.read_bytes().splitlines():
        try:
            row = from_json(line.removeprefix(codecs.BOM_UTF8))
            step = int(row.pop("step"))
            values = np.fromiter(map(float, row.values()), np.float64, len(row))
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError):
            continue
        yield step, list(row), values


def read_history(path: Path) -> History:
    """The scalars by step."""
    history: History = {}
    for step, tags, values in read_rows(path):
        history.setdefault(step, {}).update(zip(tags, values.tolist(), strict=True))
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
